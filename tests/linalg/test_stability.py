"""Residuals and orthogonality beside LAPACK's, on matrices that are hard to factor."""

import functools

import numpy as np
import pytest
import scipy.linalg
from hard_matrices import (
    IS_LONG,
    REGULAR,
    adjoint,
    assert_beside_lapack,
    departure,
    errors,
    hard,
    normal,
    scipy_solve,
    wide,
)

import tensorc as tc


def check_solve(m, n, dtype):
    a, names = hard(n, n, dtype)
    b = (a @ normal((n, 2), dtype))[:REGULAR]

    def measure(a, x, b):
        return [errors(a @ x, b, abs(a) @ abs(wide(x)), dtype)]

    assert_beside_lapack(measure, tc.linalg.solve, scipy_solve, a[:REGULAR], names, b)


def check_cholesky(m, n, dtype):
    a, names = hard(n, n, dtype)
    sizes = abs(wide(a)).max(axis=(1, 2), keepdims=True) + (abs(a).max(axis=(1, 2), keepdims=True) == 0)
    gram = wide(a) @ adjoint(wide(a)) / sizes / n
    definite = (gram if dtype in "FD" else gram.real) + 8 * n * np.finfo(dtype).eps * sizes * np.eye(n)

    def measure(a, lower):
        assert np.array_equal(lower, np.tril(lower))
        return [errors(wide(lower) @ adjoint(lower), a, a, dtype)]

    lapack = functools.partial(scipy.linalg.cholesky, lower=True)
    assert_beside_lapack(measure, tc.linalg.cholesky, lapack, definite.astype(dtype), names)


def check_qr(m, n, dtype):
    def measure(a, q, r):
        assert np.array_equal(r, np.triu(r))
        return errors(wide(q) @ r, a, a, dtype), departure(q)

    assert_beside_lapack(measure, lambda a: tc.linalg.qr(a, "complete"), scipy.linalg.qr, *hard(m, n, dtype))


def check_eigh(m, n, dtype):
    def measure(a, values, vectors):
        assert (np.diff(values) >= 0).all()
        return errors(a @ vectors, wide(vectors) * values[:, None], a, dtype), departure(vectors)

    a, names = hard(n, n, dtype)
    assert_beside_lapack(measure, tc.linalg.eigh, scipy.linalg.eigh, (a + adjoint(a)) / 2, names)


def check_svd(m, n, dtype):
    def measure(a, u, s, vh):
        k = s.shape[-1]
        assert (np.diff(s) <= 0).all() and (s >= 0).all()
        return errors(wide(u[..., :k]) * s[:, None] @ vh[:, :k], a, a, dtype), departure(u), departure(vh)

    assert_beside_lapack(measure, tc.linalg.svd, scipy.linalg.svd, *hard(m, n, dtype))


def check_eig(m, n, dtype):
    def measure(a, values, vectors):
        np.testing.assert_allclose(np.linalg.norm(vectors, axis=1), 1, rtol=1e-5)
        total = errors(wide(values).sum(-1)[:, None, None], np.trace(a, 0, 1, 2)[:, None, None], a, dtype)
        return errors(a @ vectors, wide(vectors) * values[:, None], a, dtype), total / n

    assert_beside_lapack(measure, tc.linalg.eig, scipy.linalg.eig, *hard(n, n, dtype))


CHECKS = {x.__name__[6:]: x for x in (check_solve, check_cholesky, check_qr, check_eigh, check_svd, check_eig)}


@pytest.mark.usefixtures("on_reference")
@pytest.mark.parametrize("name", CHECKS)
@pytest.mark.parametrize(("m", "n", "dtype"), [(4, 3, "F"), *[(4, 5, "d")] * IS_LONG])
def test_small_matrices(name, m, n, dtype):
    CHECKS[name](m, n, dtype)


@pytest.mark.usefixtures("on_reference")
def test_blocks():
    a = normal((66, 66), "D")
    definite = a @ adjoint(a)
    np.testing.assert_allclose(tc.linalg.solve(a, a[0]), np.linalg.solve(a, a[0]))
    np.testing.assert_allclose(tc.linalg.cholesky(definite), np.linalg.cholesky(definite))
    np.testing.assert_allclose(tc.linalg.qr(a).Q, np.linalg.qr(a).Q)


@pytest.mark.parametrize("name", CHECKS)
def test_compiled(device, name):
    is_long = device == "cuda" or IS_LONG
    if device == "reference" or not (is_long or (device, name) == ("cpu", "eigh")):
        pytest.skip("it takes long to compile; set TENSORC_TEST_SEEDS")
    for case in [(9, 7, "f"), *[(12, 13, "D"), (130, 150, "d")] * is_long]:
        CHECKS[name](*case)


@pytest.mark.skipif(not IS_LONG, reason="it takes long to compile; set TENSORC_TEST_SEEDS")
def test_sweeps_do_not_stall_within_roundings_of_the_identity():
    a = np.float32(np.eye(6) + 2.0**-23 * np.random.default_rng(0).integers(-4, 5, (20_000, 6, 6)))
    np.testing.assert_allclose(tc.linalg.svdvals(a), np.linalg.svdvals(a), rtol=3e-6)
