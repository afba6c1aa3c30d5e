"""Roots of unity, the constants of every transform. Each is rounded once, from a wider float."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

import tensorc as tc

TABLES = 64
"""How many of each kind stay on their devices."""
_QUARTER_TURNS = np.array([1, -1j, -1, 1j], np.complex64)


def roots(steps: NDArray[np.int64], n: int, dtype: tc.DType) -> NDArray[Any]:
    """exp(-2 pi i steps / n). Whole quarter turns are taken out in integers, so the symmetries are exact."""
    wide = np.float64 if dtype is tc.complex64 else np.longdouble
    quarters = (8 * steps + n) // (2 * n)
    angles = (quarters * n - 4 * steps).astype(wide) * (2 * np.arctan(wide(1)) / n)
    rotated: NDArray[Any] = (np.cos(angles) + 1j * np.sin(angles)).astype(dtype.dtype) * _QUARTER_TURNS[quarters % 4]
    return rotated


@functools.lru_cache(TABLES)
def twiddles(rows: int, columns: int, n: int, dtype: tc.DType, device: Any) -> tc.Tensor:
    """The twiddle factors exp(-2 pi i j k / n), at row j and column k."""
    return tc.asarray(roots(np.outer(np.arange(rows), np.arange(columns)), n, dtype), device=device)


@functools.lru_cache(TABLES)
def chirp(n: int, dtype: tc.DType, device: Any) -> tc.Tensor:
    """exp(-pi i k^2 / n) for each k below n."""
    return tc.asarray(roots(np.arange(n) ** 2 % (2 * n), 2 * n, dtype), device=device)
