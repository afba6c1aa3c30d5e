"""`grad` and `vmap` through Python's own loops and branches, against differences and a loop under NumPy."""

import math

import numpy as np
import pytest
from same_source import under_tensorc

import tensorc as tc

STARTS, COLUMNS = np.array([0, 2, 2, 5, 9]), np.arange(9) * 5 % 9


def triangle(x):
    total = 0.0
    for i in range(len(x)):
        for j in range(i):
            total += x[i] * x[j] ** 2 if x[j] > 0.3 else -math.sin(x[j])
    return total


def until_large(x):
    """It takes more rounds than a first record has room for."""
    while (x * x).sum() < 1e3:
        x = x * 1.005 + 0.001 * x[::-1]
    return x.sum()


def cholesky(x):
    a, low = x.reshape(3, 3) @ x.reshape(3, 3).T + np.eye(3), np.zeros((3, 3))
    for i in range(3):
        for j in range(i + 1):
            rest = a[i, j] - low[i, :j] @ low[j, :j]
            low[i, j] = np.sqrt(rest) if i == j else rest / low[j, j]
    return (low**3).sum()


def compacted(x):
    total = 0.0
    for k in range(9):
        x = x[x > 0.1 * k] * 1.05
        total += x.sum()
    return total


def guarded_roots(x):
    """A path that is not taken would give NaN."""
    total = 0.0
    for v in x:
        if v > 0.9:
            break
        if v > 0.5:
            total += np.sqrt(v - 0.5) * (1 + total)
    return total


def sorted_in_place(x):
    x = x.copy()
    for i in range(1, len(x)):
        key, j = x[i], i - 1
        while j >= 0 and x[j] > key:
            x[j + 1] = x[j]
            j -= 1
        x[j + 1] = key
    return x @ np.arange(9.0)


def sparse_rows(x):
    y = np.zeros(4)
    for i in range(4):
        y[i] = x[STARTS[i] : STARTS[i + 1]] @ x[COLUMNS[STARTS[i] : STARTS[i + 1]]]
    return y @ y


ROWS = np.random.default_rng(0).random((3, 9))


def slopes(function):
    return [[(function(x + d) - function(x - d)) / 2e-6 for d in np.eye(9) * 1e-6] for x in ROWS]


@pytest.mark.parametrize(
    "function", [triangle, until_large, cholesky, compacted, guarded_roots, sorted_in_place, sparse_rows]
)
def test_gradients_and_batches_in_either_order(function):
    own, expected = under_tensorc(function), slopes(function)
    with tc.options(device="reference"):
        np.testing.assert_allclose(tc.vmap(tc.jit(own))(ROWS), list(map(function, ROWS)), 1e-10)
        np.testing.assert_allclose(tc.grad(tc.jit(own))(ROWS[0]), expected[0], 1e-5, 1e-6)
        np.testing.assert_allclose(tc.jit(tc.grad(lambda x: tc.vmap(own)(x).sum()))(ROWS), expected, 1e-5, 1e-6)
        forward = tc.jit(lambda x, t: tc.jvp(tc.vmap(own), (x,), (t,))[1])(ROWS, ROWS[::-1])
        np.testing.assert_allclose(forward, np.vecdot(expected, ROWS[::-1]), 1e-5, 1e-6)


def test_a_batch_of_gradients_runs_on_every_device(device):
    found = tc.jit(tc.vmap(tc.grad(under_tensorc(guarded_roots))))(ROWS)
    np.testing.assert_allclose(found, slopes(guarded_roots), 1e-5, 1e-6)


def test_cond_takes_one_side():
    def pick(x, i):
        return tc.cond(i < 3, lambda: x[i], lambda: -x[0])

    with tc.options(device="reference"):
        x = tc.asarray([1.0, 2.0, 4.0])
        assert [pick(x, 2).item(), pick(x, 7).item()] == [4, -1]
        assert tc.vmap(pick, (None, 0))(x, tc.asarray([1, 9])).tolist() == [2, -1]
        assert tc.grad(lambda v: tc.cond(v > 0, tc.sqrt, tc.negative, v))(-4.0).item() == -1
        with pytest.raises(TypeError, match="pred must be one number"):
            tc.cond(x > 1, tc.sin, tc.cos, x)


def test_lambdas_of_one_line_that_differ_only_in_their_parameters_are_told_apart():
    functions = lambda a, b: a - b, lambda b, a: a - b
    with tc.options(device="reference"):
        assert [tc.jit(function)(ROWS, 0 * ROWS)[0, 0] > 0 for function in functions] == [True, False]
