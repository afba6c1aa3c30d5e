"""Loads stay inside their arrays, and chains of index maps are planned in polynomial time."""

import tracemalloc

import numpy as np
import pytest
from joined_programs import Joins
from numpy_answers import FACTOR

import tensorc as tc
from tensorc.ir import index, interpret
from tensorc.ir.iteration import as_conditional
from tensorc.ir.lockstep import predicated

SEEDS = {"reference": 2, "cpu": 3, "opencl": 1, "cuda": 60}
LONG = 5_000_000
CHAINS = {
    "shuffles": lambda m, x: m.roll(x.reshape(2, -1).T.reshape(-1), 1) + 1,
    "views alone": lambda m, x: m.roll(x.reshape(2, -1).T.reshape(-1), 1),
    "joins": lambda m, x: m.concatenate([x[1::2], x[::2]]),
    "pads": lambda m, x: m.pad(x.reshape(32, 32).T, 1)[:32, :32].reshape(-1) + 1,
}


def test_slices_under_joins_are_exact(device):
    for seed in range(SEEDS[device] * FACTOR):
        Joins(seed).check()


@pytest.mark.parametrize("device", ["cpu", "cuda"], indirect=True)
def test_trusted_positions_are_not_followed_past_the_ends_of_their_gather(device):
    values, places = np.arange(100.0), np.array([7, -3, 250])
    x, start, long = tc.asarray(values), tc.asarray(3), tc.asarray(np.ones(LONG))
    piece, assigned = tc.dynamic_slice(x, [start], [12]), long.copy()
    assigned[-12:] = piece
    for whole in (tc.concat([long, piece]), tc.pad(piece, (LONG, 0)), assigned):
        np.testing.assert_array_equal(whole.numpy()[-12:], values[3:15])
    taken = tc.take(x, tc.asarray(places), mode="wrap")
    np.testing.assert_array_equal(tc.concat([taken, long]).numpy()[:4], [7, 97, 50, 1])


def test_a_joined_dynamic_slice_is_still_read_in_whole_vectors():
    x, start = tc.asarray(np.zeros((50, 9000), np.float32)), tc.asarray(np.array(3))
    piece = tc.dynamic_slice(x, [start, start], [1, 8000])[0]
    source = tc.source(tc.concat([x[0], piece]), target="c")
    assert "load_masked" in source
    assert "load_by" not in source


def test_a_loop_that_is_stepped_past_its_end_reads_no_row_past_the_last():
    xs = np.arange(3.0)
    node = as_conditional(tc.scan(lambda total, x: (total + x, None), tc.asarray(0.0), xs)[0].node.args[0])
    loop = predicated(node.attr)
    given = {capture: np.resize(xs, capture.shape) for capture in loop.captures}
    ended = {loop.step: 3, loop.states[0]: 5.0, loop.states[1]: False}
    assert interpret.evaluate(loop.results, given | ended) == [5.0, False]


def test_reference_builds_only_the_window_that_is_asked_for():
    x = tc.asarray(np.arange(6000.0), device="reference")
    tracemalloc.start()
    piece = tc.dynamic_slice(x, [tc.asarray(5, device="reference")], [3000]).numpy()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_array_equal(piece, np.arange(5, 3005))
    assert peak < 2 << 20


@pytest.mark.parametrize("name", CHAINS)
@pytest.mark.parametrize("start", [tc.arange, lambda count: tc.asarray(np.arange(count))], ids=["iota", "input"])
def test_chained_index_maps_give_short_kernels(name, start):
    with tc.options(device="cpu"):
        x, expected = start(1024), np.arange(1024)
        for _ in range(40):
            x, expected = CHAINS[name](tc, x), CHAINS[name](np, expected)
        assert max(len(kernel.source) for kernel in tc.compile(x).kernels) < 80_000
        if name == "shuffles":
            np.testing.assert_array_equal(x.numpy(), expected)


def test_the_text_of_an_index_does_not_repeat_what_it_shares():
    at = index.position("i", 1024)
    for _ in range(300):
        at = (at // 2 + at % 2 * 512 + 1) % 1024
    assert len(repr(at)) < 1000
