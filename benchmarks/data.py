"""The inputs of a case, and the test that its answers must pass before they are timed."""

from __future__ import annotations

import functools
import itertools
from typing import Any

import ml_dtypes  # noqa: F401 - teaches NumPy the name "bfloat16"
import numpy as np
from numpy.typing import NDArray

from .cases import Case
from .workloads import WORKLOADS

TOLERANCES = {
    **dict.fromkeys(("float32", "complex64"), 1e-4),
    **dict.fromkeys(("float64", "complex128"), 1e-10),
    **{"tfloat32": 1e-3, "float16": 3e-3, "bfloat16": 2e-2, "int8": 0.0},
}
"""Of each element's size plus the typical one. The first is tight enough to refuse a product done in TF32."""
_PERIOD = 1_048_573  # a prime, so that no row or tile repeats another
_SHIFT = 324_503  # between the starts of two inputs
_CHUNK = 1 << 16


class WrongAnswerError(Exception):
    pass


def inputs(case: Case) -> list[Any]:
    """Normal numbers. Large arrays repeat a long block of them, which takes far less time than drawing each."""
    workload = WORKLOADS[case.workload]
    blocks = (np.roll(_block(case.dtype), _SHIFT * number) for number in itertools.count())
    return workload.prepare(*(np.resize(block, shape) for shape, block in zip(workload.shapes(*case.size), blocks)))


@functools.cache
def _block(dtype: str) -> NDArray[Any]:
    real, imaginary = np.random.default_rng(0).standard_normal((2, _PERIOD), np.float32)
    if dtype == "tfloat32":  # numbers that it holds exactly, so that it does not matter how a library rounds
        return (real.view(np.int32) & -(1 << 13)).view(np.float32)
    if np.dtype(dtype).name in ("float64", "complex128"):  # fill the low bits too, so that sums have to round
        real, imaginary = real / np.float64(1.1), imaginary / np.float64(1.1)
    return np.asarray(real + 1j * imaginary if np.dtype(dtype).kind == "c" else real, dtype)


def tolerance(case: Case) -> float:
    return TOLERANCES[case.dtype] * WORKLOADS[case.workload].slack


def check(case: Case, inputs: list[Any], ours: Any, theirs: Any) -> float:
    """The largest difference in what the case's workload says must agree."""
    return max(compare(*pair, tolerance(case)) for pair in WORKLOADS[case.workload].pairs(inputs, ours, theirs))


def compare(ours: NDArray[Any], theirs: NDArray[Any], tolerance: float) -> float:
    """The largest relative difference between two answers. Raises if any element is beyond the tolerance, or NaN."""
    if (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
        raise WrongAnswerError(f"tensorc gave {ours.dtype} {ours.shape}, and the peer {theirs.dtype} {theirs.shape}")
    wide = np.promote_types(ours.dtype, np.float32)
    got, want = ours.reshape(-1), theirs.reshape(-1)
    typical = np.median(np.abs(want[:_CHUNK].astype(wide))) or 1
    largest = 0.0
    for start in range(0, want.size, _CHUNK):
        mine, peers = (each[start : start + _CHUNK].astype(wide, copy=False) for each in (got, want))
        differences = np.abs(mine - peers) / (np.abs(peers) + typical)
        worst = differences.argmax()
        if not differences[worst] <= tolerance:
            where = [int(each) for each in np.unravel_index(start + worst, ours.shape)]
            raise WrongAnswerError(f"at {where} tensorc gave {mine[worst]}, and the peer {peers[worst]}")
        largest = max(largest, float(differences[worst]))
    return largest
