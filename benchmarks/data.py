"""The inputs of a case, and the test that its answers must pass before they are timed."""

from __future__ import annotations

import functools
from typing import Any

import ml_dtypes  # noqa: F401 - teaches NumPy the name "bfloat16"
import numpy as np
from numpy.typing import NDArray

from .cases import Case
from .workloads import WORKLOADS

TOLERANCES = {"float32": 1e-4, "complex64": 1e-4, "bfloat16": 2e-2}
"""Of each element's size plus the typical one. The first is tight enough to refuse a product done in TF32."""
_PERIOD = 1_048_573  # a prime, so that no row or tile repeats another
_CHUNK = 1 << 16


class WrongAnswerError(Exception):
    pass


def inputs(case: Case) -> list[NDArray[Any]]:
    """Normal numbers. Large arrays repeat a long block of them, which takes far less time than drawing each."""
    shapes = WORKLOADS[case.workload].shapes(*case.size)
    return [np.resize(_block(seed, case.dtype), shape) for seed, shape in enumerate(shapes)]


@functools.cache
def _block(seed: int, dtype: str) -> NDArray[Any]:
    real, imaginary = np.random.default_rng(seed).standard_normal((2, _PERIOD), np.float32)
    return np.asarray(real + 1j * imaginary if np.dtype(dtype).kind == "c" else real, dtype)


def compare(ours: NDArray[Any], theirs: NDArray[Any]) -> float:
    """The largest relative difference between two answers. Raises if any element is beyond the tolerance, or NaN."""
    if (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
        raise WrongAnswerError(f"tensorc gave {ours.dtype} {ours.shape}, and the peer {theirs.dtype} {theirs.shape}")
    wide = np.complex64 if ours.dtype.kind == "c" else np.float32
    got, want = ours.reshape(-1), theirs.reshape(-1)
    typical = np.median(np.abs(want[:_CHUNK].astype(wide)))
    largest = 0.0
    for start in range(0, want.size, _CHUNK):
        mine, peers = (each[start : start + _CHUNK].astype(wide, copy=False) for each in (got, want))
        differences = np.abs(mine - peers) / (np.abs(peers) + typical)
        worst = differences.argmax()
        if not differences[worst] <= TOLERANCES[ours.dtype.name]:
            where = [int(each) for each in np.unravel_index(start + worst, ours.shape)]
            raise WrongAnswerError(f"at {where} tensorc gave {mine[worst]}, and the peer {peers[worst]}")
        largest = max(largest, float(differences[worst]))
    return largest
