"""Matrices that are hard to factor, and how far a factorisation is from exact, in rounding errors."""

import os

import numpy as np
import scipy.linalg

IS_LONG = os.environ.get("TENSORC_TEST_SEEDS", "1") != "1"


def normal(shape, dtype=np.float64, seed=0):
    real, imag = np.random.default_rng(seed).normal(size=(2, *shape))
    return (real + 1j * imag if np.dtype(dtype).kind == "c" else real).astype(dtype)


def adjoint(x):
    return np.conj(x).mT


def with_singular_values(values, m, n, dtype):
    u, v = (np.linalg.qr(normal((side, len(values)), np.result_type(dtype, float), side)).Q for side in (m, n))
    return u * values @ adjoint(v[::-1])


def hard(m, n, dtype):
    """A batch with one of each kind, and their names."""
    info, k, plain = np.finfo(dtype), min(m, n), normal((m, n), dtype).astype(np.result_type(dtype, float))
    eps, grades = float(info.eps), np.geomspace(1, float(info.eps) ** 2, m)[:, None]
    kinds = {
        "plain": plain,
        "ill-conditioned": with_singular_values(np.geomspace(1, 100 * eps, k), m, n, dtype),
        "clustered": with_singular_values(1 + 3 * eps * np.arange(k), m, n, dtype),
        "huge": plain * (float(info.max) / 16 / (m + n)),
        "tiny": plain * (float(info.smallest_normal) / eps),
        "graded": plain * grades,
        "graded upwards": plain * grades[::-1],
        "permutation": np.roll(np.eye(m, n), 1, axis=1),
        "rank-deficient": with_singular_values(np.arange(k) % 2, m, n, dtype),
        "ones": np.ones((m, n)),
        "nilpotent": np.eye(m, n, 1),
        "zero": np.zeros((m, n)),
    }
    return np.stack(list(kinds.values())).astype(dtype), list(kinds)


REGULAR = 8
"""So many of them come before the singular ones."""


def wide(x):
    return np.asarray(x).astype(np.clongdouble)


def errors(found, wanted, scale, dtype):
    """For each matrix, the largest difference, in units of eps times the largest element of `scale`."""
    largest = [abs(x).max(axis=(-2, -1), initial=0) for x in (wide(found) - wanted, wide(scale))]
    return largest[0] / np.where(largest[1] > 0, largest[1], 1) / np.finfo(dtype).eps


def departure(q):
    """From orthonormal columns."""
    identity = np.eye(q.shape[-1])
    return errors(adjoint(wide(q)) @ wide(q), identity, identity, np.asarray(q).dtype)


def assert_beside_lapack(measure, ours, lapack, a, names, *others):
    """Each error that `measure` finds is within a few times LAPACK's in that precision, or the matrix's side."""
    found = ours(a, *others)
    found = [np.asarray(x) for x in found] if isinstance(found, tuple) else [np.asarray(found)]
    rows = [lapack(*each) for each in zip(a, *others)]
    theirs = [np.stack(x) for x in zip(*rows)] if isinstance(rows[0], tuple) else [np.stack(rows)]
    assert [x.shape for x in found] == [x.shape for x in theirs]
    own, bounds = (np.array(measure(wide(a), *x, *others), float) for x in (found, theirs))
    is_good = (own <= 4 * np.maximum(np.nan_to_num(bounds), max(a.shape[-2:]))).all(axis=0)
    assert is_good.all(), {name: x.tolist() for name, x, good in zip(names, own.T, is_good) if not good}


def scipy_solve(a, b):
    return scipy.linalg.lu_solve(scipy.linalg.lu_factor(a), b)
