"""Loops that update shrinking parts of a matrix, as factorisations do."""

import numpy as np
import pytest

import tensorc as tc


def eliminate(side):
    def step(number, a):
        block, later = slice(number * side, (number + 1) * side), slice((number + 1) * side, None)
        a[later, later] -= a[later, block] @ a[block, later]
        return a

    return step


def by_rank_one(k, a):
    a[k + 1 :, k + 1 :] -= a[k + 1 :, k, None] * a[k, k + 1 :] / a[k, k]
    return a


def repeated(step, count, a):
    a = a.copy()
    for number in range(count):
        a = step(number, a)
    return a


def test_a_product_is_subtracted_in_its_own_epilogue_and_only_where_the_slice_lies(device):
    a = np.random.default_rng(0).normal(size=(320, 320)) / 20
    found = tc.fori_loop(0, 5, eliminate(64), a)
    if device == "cpu":
        program = tc.compile(found)
        assert ["matmul" in x.name for x in program.kernels if "scatter" in x.name] == [True]
        assert "if (is_stored)" in program.source
    np.testing.assert_allclose(found, repeated(eliminate(64), 5, a), atol=1e-12)


def test_lanes_and_threads_each_take_a_small_matrix(device):
    a = np.random.default_rng(0).normal(size=(3 if device == "reference" else 4099, 7, 7)) + 9 * np.eye(7)
    found = tc.vmap(lambda a: tc.fori_loop(0, 7, by_rank_one, a))(a)
    if device == "cpu":
        source = tc.source(found)
        assert "zip_low" in source and "load_by" not in source and "fault" not in source
    np.testing.assert_allclose(found.numpy()[-3:], [repeated(by_rank_one, 7, x) for x in a[-3:]], atol=1e-12)


@pytest.mark.parametrize("dtype", ["complex128", "float32", "int32"])
def test_lanes_that_each_multiply_their_own_matrices_take_register_tiles(dtype):
    """No tile divides these sides, and the product's epilogue writes over the state that it reads."""
    x, y = (np.random.default_rng(n).integers(-2, 3, (37, side, 7)).astype(dtype) for n, side in enumerate((9, 7)))
    y = y * (1 + 1j) if dtype == "complex128" else y

    def run(x, y):
        return tc.fori_loop(0, 3, lambda i, s: (s[0] @ y, s[1] + x @ s[0][:7]), (x, x))

    with tc.options(device="cpu"):
        found = tc.vmap(run)(x, y)
        assert "register_tiling" in tc.compile(*found).applied
    wanted = x @ y @ y @ y, x + x @ (x + x @ y + x @ y @ y)[:, :7]
    for got, want in zip(tc.realize(*found), wanted):
        np.testing.assert_array_equal(got, want)
