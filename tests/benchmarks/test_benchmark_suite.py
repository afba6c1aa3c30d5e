"""The benchmarks at tiny sizes, for their answers and their handling of failure. Nothing here asserts a speed."""

import importlib
import os
import subprocess
import time
from concurrent.futures.process import BrokenProcessPool

import numpy as np
import pytest
from control.same_source import assert_same

import tensorc as tc
from benchmarks import cases, compare, contenders, results, sampling, seat, suite
from benchmarks.__main__ import main
from benchmarks.arena import Arena
from benchmarks.cases import Case
from benchmarks.loops import __main__ as loops
from benchmarks.worker import Worker
from benchmarks.workloads import spins

pytestmark = pytest.mark.slow


def run(tmp_path, *arguments):
    status = main([*arguments, "--tiny", "--keep-caches", "--json", str(tmp_path / "results.json")])
    (saved,) = results.load(tmp_path / "results.json")
    return status, saved


@pytest.mark.parametrize("device", ["cpu", "cuda"], indirect=True)
@pytest.mark.parametrize("groups", ["arrays products networks overheads", "programs scans quasim spins"])
def test_every_answer_agrees_with_a_peer(device, groups, tmp_path, capsys, monkeypatch):
    """On the CPU, at the last of each workload's sizes, which is the odd one."""
    monkeypatch.setattr(cases, "CPU", list({case.name: case for case in cases.CPU}.values()))
    status, saved = run(tmp_path, *groups.split(), "--device", device, "--peers", "numpy,dwave")
    table = capsys.readouterr().out
    assert status == 0, table
    chosen = cases.select(device, groups.split(), tiny=True)
    assert {case.name for case in chosen} - {row.case.name for row in saved.rows} <= set(cases.GROUPS["spins"])
    assert all(row.ratio() for row in saved.rows), table
    assert saved.machine["device"] in table


def test_jax_agrees_on_the_scans_and_on_the_spin_rows_of_a_gpu():
    pytest.importorskip("jax")
    names = ["bk_core", "green_blocks", "recurrence", "gillespie", "sparse_events", "ising", "propensities"]
    with Arena("cpu", timeout=90, tiny=True, keep_caches=True) as arena:
        for case in {case.name: case for case in cases.select("cuda", names, tiny=True)}.values():
            case = Case(case.workload, case.dtype, (3, 9)) if case.name in ("bk_core", "recurrence") else case
            row = suite.measure(case, ["jax.jit"], arena)
            assert row.ratio("jax.jit"), row


@pytest.mark.parametrize("name", cases.GROUPS["cliffs"])
def test_a_cliff_is_measured_beside_a_plainer_job(name):
    size = next(case.size for case in cases.CPU if case.name == name)
    row = sampling.pair(Case(name, "int8", (*(8,) * (len(size) - 1), 2)), "reference", True, None)
    assert row.ratio("plain") and "updates a nanosecond" in row.note


def test_numpy_stands_in_for_a_missing_peer(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(contenders.JaxJit, "library", "not_installed")
    status, saved = run(tmp_path, "cold_chain", "anneal", "--device", "cpu", "--peers", "jax.jit")
    assert (status, [list(row.timed) for row in saved.rows]) == (0, [["tensorc", "numpy"]])
    printed = capsys.readouterr().out
    assert "jax.jit is not installed" in printed and "Left out, as it needs dwave: anneal" in printed


def test_a_wrong_answer_is_not_timed():
    class Mistaken(Arena):
        def _step(self, row, name, step, *arguments):
            if name == "numpy" and step is seat.enter:
                arguments = (name, "cpu", Case("layer_norm", "float32", (8, 8)), True)
            return super()._step(row, name, step, *arguments)

    with Mistaken("reference", timeout=90, tiny=True, keep_caches=True) as arena:
        row = arena.measure(Case("softmax", "float32", (8, 8)), ["numpy"])
    assert "tensorc gave" in row.error
    assert not any(cell.seconds for cell in row.cells.values())


def test_a_failing_row_does_not_stop_the_rest(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(cases, "CPU", [Case("softmax", "float32", size) for size in ((-1, 4), (4, 4))])
    status, saved = run(tmp_path, "--device", "reference", "--peers", "numpy")
    assert (status, [bool(row.ratio()) for row in saved.rows]) == (1, [False, True])
    assert "FAILED: ValueError" in capsys.readouterr().out


def test_what_is_forgotten_is_compiled_again():
    case = cases.select("cpu", ["call"], tiny=True)[0]
    with Arena("cpu", timeout=90, tiny=True, keep_caches=False) as arena:
        arena.measure(case, [])
        arena.forget("tensorc")
        arena.measure(case, [])
        stats = arena.worker("tensorc").call(tc.stats)
    assert stats.compiles and not stats.cache_hits


def test_a_worker_outlives_a_crash_and_a_hang():
    with Worker(timeout=1) as worker:
        with pytest.raises(BrokenProcessPool):
            worker.call(os._exit, 1)
        with pytest.raises(TimeoutError, match="no answer in 1 seconds"):
            worker.call(time.sleep, 60)
        assert worker.call(abs, -3) == 3


def test_a_sweep_has_every_shape(tmp_path):
    status, saved = run(tmp_path, "sum_rows", "--sweep", "--device", "reference")
    assert (status, [row.note for row in saved.rows]) == (0, ["square", "tall", "wide", "tiny", "prime", "large"])


def test_a_comparison_runs_the_other_revisions_code(tmp_path, monkeypatch, capsys):
    """The earlier revision's `tanh` is wrong."""
    repository = tmp_path / "repository"
    repository.mkdir()
    subprocess.run(["cp", "-R", *(compare.CHECKOUT / part for part in compare._PARTS), repository], check=True)
    with (repository / "tensorc" / "__init__.py").open("a") as file:
        file.write("\ntanh = exp\n")
    for command in ("init", "add .", "-c user.name=tests -c user.email=tests@example.org commit -m wrong"):
        subprocess.run(["git", "-C", repository, *command.split()], check=True, capture_output=True)
    monkeypatch.setattr(compare, "CHECKOUT", repository)
    status, saved = run(tmp_path, "chain", "sum_all", "--device", "reference", "--compare", "HEAD")
    assert status == 1, capsys.readouterr().out
    assert {(row.case.name, bool(row.error)) for row in saved.rows} == {("chain", True), ("sum_all", False)}
    with pytest.raises(SystemExit, match="cannot read nowhere"):
        main(["--compare", "nowhere"])


def test_tiny_sizes_stay_round_or_odd():
    sizes = [case.size for case in cases.select("cuda", ["product"], tiny=True) if case.dtype == "bfloat16"]
    assert sizes[:3] == [(128, 128, 128), (120, 136, 104), (127, 129, 131)]


def test_scale_multiplies_the_last_size_and_the_memory(tmp_path):
    _, saved = run(tmp_path, "cumulative_sum", "--scale", "10", "--device", "cpu", "--peers", "numpy")
    assert [(row.case.size, row.cells["tensorc"].peak_bytes) for row in saved.rows] == [((1280,), 5120)]
    assert [case.size for case in cases.select("cpu", ["bk_core"], tiny=False, scale=10)] == [(16, 40960)]


def test_an_instance_comes_from_its_folder_or_is_said_to_be_random(tmp_path):
    (tmp_path / "G22").write_text("3 2\n1 2 5\n2 3 1\n")
    given, drawn = spins.max_cut(2000, 19_990, tmp_path), spins.max_cut(2000, 19_990, None)
    assert (given.name, given.statistic(np.array([[1, -1, -1]]))) == ("G22", 5)
    assert (drawn.name, drawn.model.n, len(drawn.arrays[0])) == ("a seeded random graph", 2000, 19_990)


def test_bad_arguments(capsys, tmp_path):
    for arguments, message in [
        (["softmin"], "no workload 'softmin'; choose from chain"),
        (["--peers", "abacus"], "no peer 'abacus'; choose from numpy"),
        (["--peers", "numpy", "--tuning"], "take no --peers"),
        (["--scale", "0"], "--scale must be 1 or more"),
        (["--instances", str(tmp_path)], "has no G22"),
        (["--json", str(tmp_path)], "--json takes a file"),
    ]:
        with pytest.raises(SystemExit):
            main(arguments)
        assert message in capsys.readouterr().err
    with pytest.raises(SystemExit, match="abacus"):
        main(["--device", "abacus"])


def test_the_looping_programs_are_checked_and_timed(capsys):
    assert loops.main(["checksum", "--without-numba"]) == 0
    assert "| `checksum` |" in capsys.readouterr().out


@pytest.mark.parametrize("name", loops.PROGRAMS)
def test_each_looping_program_gives_numpys_answer(name):
    module = importlib.import_module(loops.PROGRAMS[name])
    with tc.options(device="cpu"):
        assert_same(getattr(module, name), module.INPUTS[name](np.random.default_rng(0)), rtol=1e-7)
