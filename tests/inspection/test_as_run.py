"""`tc.compile` shows the kernels that run, for long graphs and donated arguments too."""

import numpy as np
import pytest
from saved_programs import run_in_c

import tensorc as tc
from tensorc.planning import segments


@pytest.fixture
def short_segments(monkeypatch):
    for name, value in {"MOST_WHOLE": 16, "_SHORTEST": 8, "_LONGEST": 16}.items():
        monkeypatch.setattr(segments, name, value)


def descend(x):
    for number in range(30):
        x = x - x.sum() / (number + 100)
        x[2] = number
    return x


def test_a_long_graph_shows_each_of_its_kernels_once(short_segments, tmp_path):
    start = np.arange(50.0)
    result = descend(tc.asarray(start, device="cpu"))
    program = tc.compile(result)
    launches = [each.launch for each in program._plan.launches()]
    assert [kernel.name for kernel in program.kernels] == list(dict.fromkeys(each.name for each in launches))
    assert len(program.kernels) < len(launches) / 2 and "times" in program.source
    assert "a segment of the graph ends here" in program.explain()

    before = tc.stats().launches
    np.testing.assert_allclose(result.numpy(), descend(start))
    assert tc.stats().launches - before == len(launches)
    status, (saved,) = run_in_c(program.save(tmp_path), [start])
    assert status == 0
    np.testing.assert_allclose(saved, descend(start))
    assert "Measured on cpu" in program.report(tmp_path / "report.html").read_text()


def test_a_donated_argument_is_shown_updated_in_place():
    @tc.jit
    def mark(table, value):
        table[3] = value

    table = tc.asarray(np.zeros((4096, 8), np.float32), device="cpu")
    program, before = tc.compile(mark, table, 1.0), tc.stats().launches
    mark(table, 1.0)
    assert tc.stats().launches - before == len(program.kernels) == 1
    assert program.kernels[0].bytes == 8 * 4
    assert program.source.startswith("// table is donated")


def overwrite(table):
    """The first segment only passes `table` on, and later ones update both names."""
    same, total = table.T.T * 1, table[0]
    for _ in range(20):
        total = total * 3 % 7 + 1
    table[1] = total
    for _ in range(20):
        total = total * 3 % 7 + 1
    same[2] = total
    return same


def test_a_segment_copies_what_another_name_still_holds(short_segments, tmp_path):
    start = np.arange(4096 * 8).reshape(4096, 8)
    table, expected_table = tc.asarray(start, device="cpu"), start.copy()
    expected = overwrite(expected_table)
    folder = tc.compile(overwrite, table).save(tmp_path)
    np.testing.assert_array_equal([tc.jit(overwrite)(table).numpy(), table.numpy()], [expected, expected_table])
    status, saved = run_in_c(folder, [start])
    assert status == 0
    np.testing.assert_array_equal(saved, [expected, expected_table])


def test_written_views_of_one_tensor_are_one_input():
    def step(keys, values, row):
        keys[3], values[3] = row, 2 * row
        return keys.sum() + values.sum()

    cache = tc.asarray(np.zeros((2, 64, 8), np.float32), device="cpu")
    program = tc.compile(step, cache[0], cache[1], tc.ones(8, tc.float32, device="cpu"))
    assert [port.label for port in program._interface.inputs] == ["keys.base", "row"] and not cache.any()
