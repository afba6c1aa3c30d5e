"""Serial loops in Numba, with the rows shared among its threads."""

from __future__ import annotations

from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray


@numba.njit(parallel=True, fastmath=True, cache=True)
def green_diagonal(a: NDArray[Any], b: NDArray[Any], c: NDArray[Any], z: np.complex64) -> NDArray[Any]:
    """A continued fraction from each end, in complex64. The result holds the first until the second comes back."""
    rows, length = a.shape
    green = np.empty((rows, length), np.complex64)
    for row in numba.prange(rows):
        left = np.complex64(0)
        for i in range(length - 1):
            green[row, i] = left
            left = b[row, i] * c[row, i] / (a[row, i] - z - left)
        green[row, length - 1] = left
        right = np.complex64(0)
        for i in range(length - 1, -1, -1):
            pivot = a[row, i] - z - right
            green[row, i] = np.complex64(1) / (pivot - green[row, i])
            if i:
                right = b[row, i - 1] * c[row, i - 1] / pivot
    return green


@numba.njit(parallel=True, fastmath=True, cache=True)
def recurrence(a: NDArray[Any], b: NDArray[Any]) -> NDArray[Any]:
    states = np.empty_like(b)
    for row in numba.prange(a.shape[0]):
        h = np.float32(0)
        for i in range(a.shape[1]):
            h = a[row, i] * h + b[row, i]
            states[row, i] = h
    return states
