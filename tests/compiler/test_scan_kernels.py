"""Scans at the sizes where their schedule changes, and what fuses with them."""

import numpy as np
import pytest
from random_programs import compose

import tensorc as tc

RNG = np.random.default_rng(0)
TARGETS = ("c", "opencl", "cuda:sm_90")


def affine_maps(shape):
    """Odd factors never wear down to zero, so a wrapped product of them remembers every element and their order."""
    return RNG.integers(2**31, size=shape, dtype=np.uint32) * 2 + 1, RNG.integers(2**32, size=shape, dtype=np.uint32)


def recurrence(a, b, axis, reverse, start=0):
    """h = a h + b modulo 2^32, from the inverses of the running products."""
    order = slice(None, None, -1 if reverse else 1)
    a, b = (np.moveaxis(x, axis, 0)[order] for x in (a, b))
    products = inverses = np.cumprod(a, axis=0, dtype=np.uint32)
    for _ in range(4):
        inverses = inverses * (2 - products * inverses)
    states = products * (np.cumsum(b * inverses, axis=0, dtype=np.uint32) + np.uint32(start))
    return np.moveaxis(states[order], 0, axis)


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize(
    ("shape", "axis"),
    [
        ((3, 2), 1),
        ((70, 37), 1),
        ((5, 4096), 1),
        ((3, 10_001), 1),
        ((300, 70), 0),
        ((2, 9001, 3), 1),
        ((1 << 19,), 0),
        ((2, 300_007), 1),
    ],
)
def test_elements_keep_their_order(device, shape, axis, reverse):
    a, b = affine_maps(shape)
    _, states = tc.associative_scan(compose, (a, b), axis, reverse)
    np.testing.assert_array_equal(states.numpy(), recurrence(a, b, axis, reverse))


@pytest.mark.parametrize(("shape", "reverse"), [((9, 1001), True), ((2, 300_007), False), ((200_000,), True)])
def test_a_state_starts_from_init(device, shape, reverse):
    a, b = affine_maps(shape)
    states = tc.associative_scan(compose, (a, b), reverse=reverse, init=7, apply=lambda h, x: x[0] * h + x[1])
    np.testing.assert_array_equal(states.numpy(), recurrence(a, b, -1, reverse, 7))


def test_a_row_of_more_tiles_than_two_digits_count(device):
    values = RNG.integers(100, size=4_300_001, dtype=np.int32)
    np.testing.assert_array_equal(tc.cumulative_sum(tc.asarray(values)).numpy(), np.cumsum(values))


@pytest.mark.parametrize("shape", [(40, 1000), (2, 300_007)])
def test_a_reduction_keeps_its_order(device, shape):
    a, b = affine_maps(shape)
    np.testing.assert_array_equal(tc.reduce(compose, (a, b), (1, 0))[1].numpy(), recurrence(a, b, 1, False)[:, -1])


@pytest.mark.parametrize(("shape", "axis"), [((1 << 22,), 0), ((20, 100_000), 1), ((50_000, 40), 0)])
def test_long_cumulative_sums_do_not_drift(device, shape, axis):
    values = np.full(shape, 0.1, np.float32)
    result = tc.cumulative_sum(tc.asarray(values), axis=axis).numpy()
    np.testing.assert_allclose(result, np.cumsum(values, axis, np.float64), rtol=3e-6)


def test_cumulative_sums_keep_infinities_nan_and_signed_zeros(device):
    values = np.ones((4, 300), np.float32)
    values[0], values[1, 100], values[2, 50], values[3, 50], values[3, 200] = -0.0, np.nan, np.inf, np.inf, -np.inf
    result = tc.cumulative_sum(tc.asarray(values), axis=1).numpy()
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(result, np.cumsum(values, axis=1))
    assert np.signbit(result[0]).all()


def test_a_long_row_has_the_same_bits_on_every_run(device):
    x = tc.asarray(RNG.standard_normal(3_000_001).astype(np.float32))
    runs = [tc.cumulative_sum(x).numpy().tobytes() for _ in range(2 if device == "reference" else 10)]
    assert len(set(runs)) == 1


def both_ways(m, x):
    """Maps before and after, a reduction, and scans in both directions."""
    weights = m.exp(x - m.max(x, axis=1, keepdims=True))
    before = m.cumsum(weights, axis=1)
    if m is np:
        after = np.cumsum((before * weights)[:, ::-1], axis=1)[:, ::-1]
    else:
        after = tc.associative_scan(tc.add, before * weights, reverse=True)
    return m.sqrt(after + before) / m.sum(after, axis=1, keepdims=True)


@pytest.mark.parametrize("shape", [(50, 7), (5, 1000), (3, 20_001)])
def test_the_stages_of_a_row_are_one_kernel(device, shape):
    values = RNG.standard_normal(shape)
    result = both_ways(tc, tc.asarray(values))
    assert [len(tc.compile(result, target=target).kernels) for target in TARGETS] == [1, 1, 1]
    np.testing.assert_allclose(result.numpy(), both_ways(np, values), rtol=1e-10)


def test_few_long_rows_are_shared_out():
    result = tc.exp(tc.cumulative_sum(tc.asarray(np.zeros(1_000_003, np.float32)) * 2))
    (kernel,) = tc.compile(result, target="cuda:sm_90").kernels
    assert kernel.schedule.chained
    for target in ("c", "opencl"):
        program = tc.compile(result, target=target)
        assert "split_scan" in program.applied
        assert len(program.kernels) == 3


def test_many_updates_of_one_row_do_not_drift(device):
    total = tc.segment_sum(tc.asarray(np.full(200_000, 0.1, np.float32)), tc.zeros(200_000, dtype=tc.int32), 2)
    np.testing.assert_allclose(total.numpy(), [200_000 * np.float64(np.float32(0.1)), 0], rtol=3e-6)
