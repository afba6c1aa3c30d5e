"""Work past an adapter's limits is split, or else is an error by name."""

import functools

import numpy as np
import pytest
from loop_programs import PROGRAMS
from numpy_answers import FACTOR

import tensorc as tc
from tensorc.renderers.wgsl import pausing
from tensorc.renderers.wgsl.target import SHORT_LOOPS

pytestmark = pytest.mark.usefixtures("webgpu")
RNG = np.random.default_rng(0)
LONG = 70_001
WORDS = RNG.integers(0, 2**32, LONG, np.uint32)


def horner(words):
    return functools.reduce(lambda total, word: (total * 3 + word) % 2**32, words.tolist(), 0)


def test_more_workgroups_than_one_dispatch_takes():
    with tc.options(disable=["threading", "vectorising"]):  # so each element has a workgroup
        np.testing.assert_array_equal(tc.asarray(WORDS) * 3, WORDS * 3)


def test_more_buffers_than_a_stage_takes(webgpu):
    arrays = RNG.integers(0, 100, (webgpu.capabilities.max_buffers + 5, 9), np.int32)
    np.testing.assert_array_equal(sum(map(tc.asarray, arrays)), arrays.sum(0))


def test_a_kernel_that_cannot_be_split_gathers_its_buffers(altered):
    arrays = [RNG.integers(-9, 9, (3, 21)).astype(dtype) for dtype in ("int8", "int64", "float32", "complex64")]
    with altered(max_buffers=3):
        sums = tc.associative_scan(lambda a, b: tuple(x + y for x, y in zip(a, b)), tuple(map(tc.asarray, arrays)))
        assert "gathered" in tc.source(sums)
        for got, array in zip(tc.realize(sums), arrays):
            np.testing.assert_array_equal(got, array.cumsum(1, array.dtype))


def test_one_buffer_may_be_read_and_written(webgpu):
    from tensorc.ir.graph import Graph
    from tensorc.planning.plan import make_plan

    (step,) = make_plan(Graph((tc.asarray(WORDS)[::-1].copy().node,)), webgpu.target).commands
    (reverse,), buffer = webgpu.load([step.launch]), webgpu.upload(WORDS)
    reverse(buffer.handle, buffer.handle)
    np.testing.assert_array_equal(buffer.read(WORDS.shape, tc.uint32), WORDS[::-1])


def test_a_buffer_past_the_binding_size_is_an_error_by_name(webgpu):
    with pytest.raises(tc.DeviceError, match="maxStorageBufferBindingSize"):
        tc.realize(tc.arange(webgpu.largest_buffer // 4 + 1, dtype=tc.int32) + 1)
    assert (tc.arange(3) + 1).tolist() == [1, 2, 3]


def test_a_long_serial_fold():
    with tc.options(disable=["threading", "vectorising"]):
        assert tc.sum(tc.asarray(WORDS), dtype=tc.uint32).item() == WORDS.sum(dtype=np.uint32)


def test_a_long_product():
    a, b = WORDS.reshape(1, -1), np.stack([WORDS, ~WORDS], axis=1)
    with tc.options(disable=["split_reduction", "tiling"]):
        np.testing.assert_array_equal(tc.asarray(a) @ tc.asarray(b), a @ b)


def test_a_long_loop():
    words = tc.asarray(WORDS)
    assert tc.fori_loop(0, LONG, lambda i, total: total * 3 + words[i], words[0] * 0).item() == horner(WORDS)


def test_long_loops_of_single_threads_among_a_blocks_barriers():
    """One thread runs far longer than the others, which wait for it and then share its result."""
    counts, words = np.array([5, LONG, 0, 300, *range(60)]), tc.asarray(WORDS)

    def step(_, state):
        own = tc.vmap(lambda count: tc.fori_loop(0, count, lambda i, total: total * 3 + words[i], state[0]))
        totals = own(tc.asarray(counts))
        return totals + tc.sum(totals, dtype=tc.uint32)

    got, expected = tc.fori_loop(0, 2, step, tc.zeros(len(counts), tc.uint32)), np.zeros(len(counts), np.uint32)
    for _ in range(2):
        totals = np.array([horner(np.append(expected[0], WORDS[:count])) for count in counts], np.uint32)
        expected = totals + totals.sum(dtype=np.uint32)
    np.testing.assert_array_equal(got, expected)


@pytest.mark.parametrize("name", [x for x in PROGRAMS if "newton" not in x] if FACTOR > 1 else ["matrix_powers"])
def test_pausing_at_every_turn_changes_nothing(name, altered, monkeypatch):
    for setting, value in {"_SAFE": 0, "_SHORT": 3, "_FUEL": {True: 20, False: 10}, "_SAVED_WORDS": 1}.items():
        monkeypatch.setattr(pausing, setting, value)
    with altered(features=frozenset({SHORT_LOOPS})):
        got, expected = PROGRAMS[name]()
        assert "pause_site" in tc.source(got) or name == "no_steps"
        for tensor, array in zip(*(x if isinstance(x, tuple) else (x,) for x in (tc.realize(got), expected))):
            np.testing.assert_allclose(tensor.numpy(), array, rtol=2e-5 * (tensor.dtype.kind in "fc"), atol=1e-5)
