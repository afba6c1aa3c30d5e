"""Stacks whose pieces share their work are unrolled, and chains of such maps run a tile at a time."""

import numpy as np
import pytest

import tensorc as tc

compiled = pytest.mark.parametrize("device", ["cpu", "opencl", "cuda"], indirect=True)


def stage(xp, x):
    """Mix the thirds of each row, and interleave the results."""
    a, b, c = xp.unstack(x.reshape(len(x), 3, -1), axis=1)
    mixed = xp.stack([a + b + c, a - b + c, a + b - c], axis=2).reshape(x.shape)
    return tc.materialize(mixed) if xp is tc else mixed


def whole_numbers(*shape):
    return np.random.default_rng(0).integers(-9, 9, shape).astype(np.float32)


def kernels(y, target="c"):
    return len(tc.compile(y, target=target).kernels)


@compiled
def test_a_chain_is_one_kernel_though_its_last_tile_and_vector_are_uneven(device):
    x, rows = whole_numbers(131, 63), np.arange(131)[::-1].copy()
    found, expected = (stage(xp, stage(xp, xp.asarray(x)[rows]) * xp.arange(63, dtype="f4")) for xp in (tc, np))
    assert kernels(found, None) == 1
    np.testing.assert_array_equal(found, expected)
    with pytest.raises(IndexError):
        stage(tc, stage(tc, tc.asarray(x)[tc.asarray(rows + 1)]) * tc.arange(63, dtype="f4")).numpy()


def test_rows_that_do_not_fit_are_cut_where_their_digits_allow():
    x = whole_numbers(1, 3**11)
    found, expected = (stage(xp, stage(xp, xp.asarray(x))) for xp in (tc, np))
    assert kernels(found) == kernels(found, "cuda:sm_90") == 1
    np.testing.assert_array_equal(found, expected)


def test_a_chain_ends_where_its_rows_meet_or_its_values_are_needed():
    first = stage(tc, tc.asarray(whole_numbers(768, 768)))
    assert kernels(stage(tc, first)) == 1
    assert kernels(stage(tc, tc.roll(first, 1))) == kernels(stage(tc, first[::-1, ::-1])) == 2
    assert kernels((first, stage(tc, first))) == 2


def test_materialize_ends_fusion_and_has_a_gradient():
    x = tc.asarray([1.0, 2.0], device="reference")
    assert kernels(tc.materialize(x * x) + 1) == 2
    assert tc.grad(lambda x: tc.sum(tc.materialize(x * x)))(x).tolist() == [2, 4]


def test_a_roll_that_runs_backwards_is_read_in_vectors():
    x = whole_numbers(3, 74).view(np.complex64)
    found = tc.roll(tc.asarray(x, device="cpu")[:, ::-1], 5, 1) * 2
    assert "load_real_reversed" in tc.source(found)
    np.testing.assert_array_equal(found, np.roll(x[:, ::-1], 5, 1) * 2)


def test_prefetching_the_next_tile_changes_nothing():
    x = whole_numbers(2048, 300)
    found = stage(tc, stage(tc, tc.asarray(x, device="cpu")))
    assert "prefetch_ahead" in tc.source(found)
    np.testing.assert_array_equal(found, stage(np, stage(np, x)))
