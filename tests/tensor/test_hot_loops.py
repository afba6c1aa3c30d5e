"""Python loops without jit: NumPy's answers, and no plan for a new place or length."""

import inspect
import os
import warnings

import numpy as np
import pytest
from view_programs import compiled, program

import tensorc as tc
from tensorc.runtime import execute
from tensorc.tensor import advice

SCALE = int(os.environ.get("TENSORC_TEST_SEEDS", "1"))


@pytest.fixture(autouse=True)
def _on_the_cpu():
    with tc.options(device="cpu"):
        yield


@pytest.fixture
def plans():
    made = []
    with execute.watching(lambda run, *_: made.append(run) or run):
        yield made


def hot(array, copy=True):
    x = tc.asarray(array, copy=copy)
    for _ in range(70):
        x[...]
    return x


def substitute(xp, a, x):
    for row in reversed(range(len(x))):
        x[row] = (x[row] - a[row, row + 1 :] @ x[row + 1 :]) * 0.01


def pivot(xp, a, x):
    for k in range(len(x)):
        best = k + xp.argmax(a[k:, k])
        kept = a[k].copy()
        a[k] = a[best]
        a[best] = kept


def select(xp, a, x):
    for k in range(len(x)):
        column, chosen = a[::-1, k], a[k] < x[k]
        column[chosen] -= column[chosen].sum()


def gather(xp, a, x):
    order = xp.asarray(np.arange(len(x)) * 7 % len(x) - 9)
    for k in range(1, len(x)):
        a[k, order[:k]] = x[order[:k]] - a[order[:k], k].mean()


def join(xp, a, x):
    for k in range(1, len(x)):
        a[:, k] = xp.concatenate([x[k:], xp.cumsum(x[:k] * xp.arange(k))])


@pytest.mark.parametrize("loop", [substitute, pivot, select, gather, join])
def test_new_places_and_lengths_need_no_plans(loop, plans):
    rng = np.random.default_rng(0)
    arrays = rng.random((70, 70)), rng.random(70)
    tensors = [hot(x) for x in arrays]
    loop(tc, *tensors)
    loop(np, *arrays)
    for got, expected in zip(tensors, arrays):
        np.testing.assert_allclose(got, expected, rtol=1e-9, atol=1e-12)
    assert len(plans) <= 1


@pytest.mark.parametrize("made", [lambda x: x, lambda x: x * 1], ids=["one_tensor", "a_new_one_each_round"])
def test_a_loop_that_reads_in_each_round_is_found_within_ten(made, plans):
    x, lengths = tc.asarray(np.arange(40_000.0)), range(40, 200)
    assert [made(x)[n : 2 * n].sum().item() for n in lengths] == [sum(range(n, 2 * n)) for n in lengths]
    assert len(plans) <= 10


@pytest.mark.parametrize("copy", [True, False], ids=["tensor", "borrowed"])
def test_random_views_and_writes(copy):
    for seed in range((12 if copy else 3) * SCALE):
        source, start = program(seed, [(4, 6), (12,), (2, 3, 4)][seed % 3], "float64")
        expected = compiled(source)(np, start.copy(), 1)
        for got, wanted in zip(compiled(source)(tc, hot(start, copy), 1), expected, strict=True):
            assert np.array_equal(got, wanted), source
        assert copy or np.array_equal(start, expected[0]), source


def test_a_write_changes_nothing_that_was_made_before_it():
    x, double = hot(np.arange(4.0)), tc.jit(lambda y: y + y)
    for step in range(2):
        earlier = [np.asarray(x), tc.array(x), tc.roll(x, 4), tc.array(x[:])]
        x[0] = 7 + step
        assert [y.tolist() for y in earlier] == [[7 * step, 1, 2, 3]] * 4
        assert double(x[:2]).tolist() == [14 + 2 * step, 2]


def test_a_small_write_to_a_large_tensor_is_in_place():
    x = tc.zeros(1 << 17)
    for place in range(100):
        x[place] = x[place - 1] + 1
    before = tc.stats().allocated_bytes
    for place in range(100, 200):
        x[place] = x[place - 1] + 1
    assert tc.stats().allocated_bytes - before < x.nbytes and x[199].item() == 200


def test_large_work_at_one_size_is_fused():
    """A tensor that is filled element by element, and is then stepped as a whole."""
    u, expected = tc.zeros(1 << 20), np.zeros(1 << 20)
    for x in (u, expected):
        for place in range(100):
            x[place] = place
        for _ in range(30):
            before = tc.stats().launches
            x[1:] = x[1:] + x[:-1] + 1
            tc.realize(x)
        assert tc.stats().launches - before <= 1
    assert np.array_equal(u, expected)


def test_a_long_float32_sum_does_not_drift():
    x = tc.asarray(np.full((1 << 12, 1 << 10), 0.1, np.float32))
    for row in range(70):
        x[row]
    assert x[1:].sum().item() == pytest.approx(0.1 * (x.size - 1024), rel=3e-6)


def test_errors_are_those_of_the_lazy_operations():
    x = hot(np.arange(4.0))
    with pytest.raises(IndexError, match="index 4 is out of range for axis 0"):
        x[4]
    with pytest.raises(IndexError, match="out of range"):
        x[tc.asarray([0, -5])].numpy()
    with pytest.raises(ValueError, match="do not broadcast"):
        x[:2] + x[:3]
    with pytest.raises(ValueError, match="does not broadcast"):
        x[:2] = x[:3]
    with pytest.raises(ValueError, match="read-only"):
        tc.broadcast_to(x, (2, 4))[0] = 1


def indexing_loop(x):
    for _ in range(advice.MANY_OPERATIONS):
        x[1:], x[:1]


def lazy_loop(x):
    for _ in range(125):
        for _ in range(256):
            x = x + 1
        tc.realize(x)


@pytest.mark.parametrize("loop", [indexing_loop, lazy_loop])
def test_a_long_loop_of_small_operations_is_told_of_jit_once(loop, monkeypatch):
    monkeypatch.setattr(advice, "_has_warned", False)
    with warnings.catch_warnings(record=True, action="always") as seen:
        loop(tc.zeros(4))
        indexing_loop(tc.zeros(4))
    (told,) = seen
    assert told.category is tc.PerformanceWarning and "tc.jit" in str(told.message)
    assert (told.filename, told.lineno) == (__file__, inspect.getsourcelines(loop)[1] + 1)
