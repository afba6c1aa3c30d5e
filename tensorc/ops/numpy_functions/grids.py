"""NumPy's shorthands for making ranges, grids and index arrays."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

import tensorc as tc

from ...tensor.promotion import NUMBERS, promote
from ...tensor.tensor import Tensor
from ..conversion import computed, is_column_major
from ..operands import as_shape, common_device, is_several, refuse_if, tensors
from ..searching import unravelled

__all__ = [
    *("c_", "fromfunction", "fromiter", "geomspace", "indices", "ix_", "logspace", "mgrid", "ogrid", "r_"),
    *("ravel_multi_index", "unravel_index"),
]


def logspace(
    start: Any, stop: Any, num: int = 50, endpoint: bool = True, base: Any = 10.0, dtype: Any = None, axis: int = 0
) -> Tensor:
    """`base` to the powers that `linspace` gives."""
    if is_several(base):
        start, stop, base = tc.broadcast_arrays(*tensors("logspace", (start, stop, base)))
    return tc.asarray(tc.moveaxis(tc.pow(base, tc.linspace(start, stop, num, endpoint)), 0, axis), dtype)


def geomspace(start: Any, stop: Any, num: int = 50, endpoint: bool = True, dtype: Any = None, axis: int = 0) -> Tensor:
    """`num` values in a constant ratio, whose ends are exact."""
    ends = tensors("geomspace", (start, stop))
    first, last = (x.astype(promote(tc.float64, *(end.dtype for end in ends))) for x in ends)
    refuse_if((first == 0) | (last == 0), ValueError("geomspace: neither end can be zero"))
    sign = tc.sign(first)
    values = sign * logspace(tc.log10(first / sign), tc.log10(last / sign), num, endpoint)
    if endpoint:
        values[-1:] = last
    values[:1] = first
    return tc.asarray(tc.moveaxis(values, 0, axis), dtype)


def indices(dimensions: Sequence[int], dtype: Any = int, sparse: bool = False) -> Any:
    """Each element's position along each axis: stacked, or if `sparse`, a tuple that is left to broadcast."""
    ranges = [tc.arange(size, dtype=dtype) for size in as_shape("indices", dimensions)]
    grids = tc.meshgrid(*ranges, indexing="ij", sparse=sparse)
    return grids if sparse else tc.stack(grids) if grids else tc.zeros(0, dtype)


def fromfunction(function: Callable[..., Any], shape: Sequence[int], *, dtype: Any = float, **keywords: Any) -> Any:
    """The function of the grids that `indices` gives."""
    return function(*indices(shape, dtype), **keywords)


def fromiter(iter: Iterable[Any], dtype: Any, count: int = -1) -> Tensor:
    """A row of the numbers that an iterator gives."""
    return tc.asarray(np.fromiter(iter, np.dtype(dtype), count), dtype)


def ix_(*rows: Any) -> tuple[Tensor, ...]:
    """Rows of indices or masks, each along an axis of its own, so that they select their cross product."""
    found = tensors("ix_", rows)
    if any(x.ndim != 1 for x in found):
        raise ValueError(f"ix_ takes rows, not the shapes {[x.shape for x in found]}")
    found = [tc.nonzero(x)[0] if x.dtype is tc.bool else x if x.size else x.astype(tc.int64) for x in found]
    return tc.meshgrid(*found, indexing="ij", sparse=True, copy=False)


def _as_integers(name: str, x: Tensor) -> Tensor:
    if x.dtype.kind not in "biu":
        raise TypeError(f"{name} takes integers, not {x.dtype}")
    return computed(x.astype(tc.int64))


def unravel_index(indices: Any, shape: Sequence[int], order: str = "C") -> tuple[Tensor, ...]:
    """Places in one row, as a position along each axis of `shape`."""
    places, sizes = _as_integers("unravel_index", tc.asarray(indices)), as_shape("unravel_index", shape)
    error = ValueError(f"unravel_index: an index is out of range for the shape {sizes}")
    refuse_if((places < 0) | (places >= math.prod(sizes)), error)
    step = -1 if is_column_major(order) else 1
    return unravelled(places, sizes[::step])[::step]


def ravel_multi_index(
    multi_index: Iterable[Any], dims: Sequence[int], mode: str | Sequence[str] = "raise", order: str = "C"
) -> Tensor:
    """A position along each axis of the shape `dims`, as places in one row.

    `mode`, for all the axes or for each, is what a position outside does: "raise", "wrap" or "clip".
    """
    name = "ravel_multi_index"
    positions, sizes = [_as_integers(name, x) for x in tensors(name, multi_index)], as_shape(name, dims)
    if len(positions) != len(sizes) or not sizes:
        raise ValueError(f"{name}: {len(positions)} positions do not match the shape {sizes}")
    modes = [mode] * len(sizes) if isinstance(mode, str) else list(mode)
    if len(modes) != len(sizes) or not {*modes} <= {"raise", "wrap", "clip"}:
        raise ValueError(f'{name}: mode is "raise", "wrap" or "clip", or one of them for each axis, not {mode!r}')
    places = tc.zeros((), tc.int64, device=positions[0].device)
    for position, size, own in list(zip(positions, sizes, modes))[:: -1 if is_column_major(order) else 1]:
        if own != "raise":
            position = position % size if own == "wrap" else position.clip(0, size - 1)
        refuse_if((position < 0) | (position >= size), ValueError(f"{name}: a position is outside the shape {sizes}"))
        places = places * size + position
    return places


def _steps(part: slice, device: Any = None) -> Any:
    """A slice as a range. An imaginary step is a number of values, and then the stop is the last of them."""
    start = 0 if part.start is None else part.start
    if isinstance(part.step, complex):
        return tc.linspace(start, part.stop, int(abs(part.step)), device=device)
    return tc.arange(start, part.stop, part.step, device=device)


class _Grid:
    """`mgrid[0:3, 0:1:5j]` stacks the coordinates of a grid, and `ogrid` leaves them to broadcast."""

    def __init__(self, sparse: bool) -> None:
        self._sparse = sparse

    def __getitem__(self, key: slice | tuple[slice, ...]) -> Any:
        if isinstance(key, slice):
            return _steps(key)
        ranges = [_steps(part) for part in key]
        grids = tc.meshgrid(*(x.astype(tc.result_type(*ranges)) for x in ranges), indexing="ij", sparse=self._sparse)
        return grids if self._sparse else tc.stack(grids)


class _Joiner:
    """`r_[0, x, 1:4]` joins numbers, tensors and ranges end to end, and `c_` joins them as columns."""

    def __init__(self, columns: bool) -> None:
        self._columns = columns

    def __getitem__(self, key: Any) -> Tensor:
        parts = key if isinstance(key, tuple) else (key,)
        device = common_device("c_" if self._columns else "r_", parts)
        parts = tuple(_steps(x, device) if isinstance(x, slice) else x for x in parts)
        dtype = tc.result_type(*(x if isinstance(x, NUMBERS) else tc.asarray(x, device=device) for x in parts))
        pieces = [tc.array(x, dtype, device=device, ndmin=1) for x in parts]
        if not self._columns:
            return tc.concat(pieces)
        return tc.concat([x[:, None] if x.ndim == 1 else x for x in pieces], -1)


mgrid, ogrid = _Grid(sparse=False), _Grid(sparse=True)
r_, c_ = _Joiner(columns=False), _Joiner(columns=True)
