"""Tensors that follow from their shape. They take no memory until they are read."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..ir import graph, index, views
from ..ir.dtypes import as_dtype, float64, int64, round_to
from ..runtime.device import Device
from ..runtime.devices import resolve
from ..tensor.numbers import concrete
from ..tensor.promotion import integer_range, promote, type_of
from ..tensor.tensor import Tensor, as_array, wrap
from .conversion import asarray, astype
from .elementwise import equal, floor, where
from .manipulation import broadcast_arrays, broadcast_to, moveaxis, reshape
from .operands import as_shape, tensors

Place = Device | str | None
Sizes = int | Sequence[int]


def full(shape: Sizes, fill_value: Any, dtype: Any = None, order: str = "C", *, device: Place = None) -> Tensor:
    """One value everywhere. It gives the dtype, unless that is named."""
    value, sizes = asarray(fill_value, dtype, device=device), as_shape("full", shape)
    if value.node.kind == "constant" and not value.shape and order == "C":
        return as_array(wrap(graph.constant(value.node.value, value.dtype, sizes), value.device))
    return broadcast_to(value, sizes).copy(order)


def zeros(shape: Sizes, dtype: Any = None, order: str = "C", *, device: Place = None) -> Tensor:
    """Zeros, as float64 unless the dtype is named."""
    return full(shape, 0.0, dtype, order, device=device)


def ones(shape: Sizes, dtype: Any = None, order: str = "C", *, device: Place = None) -> Tensor:
    """Ones, as float64 unless the dtype is named."""
    return full(shape, 1.0, dtype, order, device=device)


def empty(shape: Sizes, dtype: Any = None, order: str = "C", *, device: Place = None) -> Tensor:
    """A tensor whose elements are yet to be assigned."""
    return zeros(shape, dtype, order, device=device)


def full_like(
    x: Any, /, fill_value: Any, dtype: Any = None, *, shape: Sizes | None = None, device: Place = None
) -> Tensor:
    """One value everywhere, with the dtype, shape and device of `x`, unless they are named."""
    x = asarray(x)
    dtype = x.dtype if dtype is None else dtype
    return full(x.shape if shape is None else shape, fill_value, dtype, device=device or x.device)


def zeros_like(x: Any, /, dtype: Any = None, *, shape: Sizes | None = None, device: Place = None) -> Tensor:
    """See `full_like`."""
    return full_like(x, 0, dtype, shape=shape, device=device)


def ones_like(x: Any, /, dtype: Any = None, *, shape: Sizes | None = None, device: Place = None) -> Tensor:
    """See `full_like`."""
    return full_like(x, 1, dtype, shape=shape, device=device)


def empty_like(x: Any, /, dtype: Any = None, *, shape: Sizes | None = None, device: Place = None) -> Tensor:
    """See `full_like`."""
    return zeros_like(x, dtype, shape=shape, device=device)


def _counting(count: int, device: Place) -> Tensor:
    return wrap(views.positions((count,), 0), resolve(device))


def arange(start: Any = None, stop: Any = None, step: Any = 1, dtype: Any = None, *, device: Place = None) -> Tensor:
    """Evenly spaced values from `start`, or from 0, that stop short of `stop`.

    >>> import tensorc as tc
    >>> tc.arange(5, 0, -2, device="reference").tolist()
    [5, 3, 1]
    """
    if start is None and stop is None:
        raise TypeError("arange needs a stop")
    start, stop = (0, start) if stop is None else (0 if start is None else start, stop)
    bounds = start, stop, 1 if step is None else step
    start, stop, step = (x.item() if isinstance(x, (Tensor, np.generic)) else x for x in map(concrete, bounds))
    if step == 0:
        raise ZeroDivisionError("arange: the step is zero")
    natural = promote(int, *map(type_of, (start, stop, step)))
    dtype = natural if dtype is None else as_dtype(dtype)
    if natural.kind == "f" and not math.isfinite((stop - start) / step):
        raise ValueError(f"arange: from {start} to {stop} in steps of {step} is no finite length")
    count = max(0, -((start - stop) // step) if natural is int64 else math.ceil((stop - start) / step))
    if dtype.kind in "biu":
        first, delta = int(start), int(start + step) - int(start)
        if count and dtype.kind != "b" and not integer_range(dtype)[0] <= first <= integer_range(dtype)[1]:
            raise OverflowError(f"arange: the start {first} is out of bounds for {dtype}")
        if abs(first) + abs(delta) * (count + 1) < 2**31:
            (position,) = index.axes((count,))
            return astype(wrap(graph.iota(position * delta + first, (count,)), resolve(device)), dtype)
        return astype(_counting(count, device) * delta, dtype) + first
    if natural is int64:
        return astype(arange(start, stop, step, device=device), dtype)
    origin, following = round_to([start, start + step], dtype).astype(dtype.accumulator.dtype).tolist()
    return astype(astype(_counting(count, device), dtype.accumulator) * (following - origin) + origin, dtype)


def linspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
    *,
    device: Place = None,
) -> Any:
    """`num` evenly spaced values from `start` to `stop`, which is the last one unless `endpoint` is false.

    With `retstep` it gives the values and their spacing.
    """
    (count,) = as_shape("linspace", operator.index(num))
    if device is None and Tensor in (type(start), type(stop)):
        device = (start if type(start) is Tensor else stop).device
    start, stop = (asarray(x, device=device) if isinstance(x, (list, tuple)) else x for x in (start, stop))
    natural = promote(float, type_of(start), type_of(stop))
    first, last = (asarray(x, natural, device=device) for x in (start, stop))
    positions = reshape(_counting(count, device), (count,) + (1,) * max(first.ndim, last.ndim))
    step = (last - first) / max(count - endpoint, 1)
    values = astype(positions, natural) * step + first
    if endpoint and count > 1:
        values = where(equal(positions, count - 1), last, values)
    dtype = natural if dtype is None else as_dtype(dtype)
    values = moveaxis(astype(floor(values) if dtype.kind in "iu" else values, dtype), 0, axis)
    return (values, step if count > endpoint else step * math.nan) if retstep else values


def _above_diagonal(shape: tuple[int, ...], k: int, device: Device) -> Tensor:
    """How far each element of the last two axes lies to the right of diagonal `k`."""
    *_, row, column = index.axes(shape)
    return wrap(graph.iota(column - row - operator.index(k), shape), device)


def eye(N: int, M: int | None = None, k: int = 0, dtype: Any = None, *, device: Place = None) -> Tensor:
    """A matrix with ones on diagonal `k`, counted upward from the main one, and zeros elsewhere."""
    shape = as_shape("eye", (N, N if M is None else M))
    return astype(equal(_above_diagonal(shape, k, resolve(device)), 0), float64 if dtype is None else dtype)


def _triangle(name: str, x: Any, k: int) -> Tensor:
    x = asarray(x)
    if x.ndim == 0:
        raise TypeError(f"{name} needs a matrix, and the shape is ()")
    distance = _above_diagonal(x.shape * 2 if x.ndim == 1 else x.shape, k, x.device)
    return where(distance <= 0 if name == "tril" else distance >= 0, x, False)


def tril(x: Any, /, k: int = 0) -> Tensor:
    """The matrices of `x` with zeros above diagonal `k`."""
    return _triangle("tril", x, k)


def triu(x: Any, /, k: int = 0) -> Tensor:
    """The matrices of `x` with zeros below diagonal `k`."""
    return _triangle("triu", x, k)


def meshgrid(*arrays: Any, indexing: str = "xy", sparse: bool = False, copy: bool = True) -> tuple[Tensor, ...]:
    """Coordinate grids from rows of coordinates. Under "xy" the first two axes are exchanged; "ij" keeps them.

    `sparse` grids are left to broadcast. Without `copy` they are views of the rows.
    """
    if indexing not in ("xy", "ij"):
        raise ValueError(f'meshgrid: indexing is "xy" or "ij", not {indexing!r}')
    places = list(range(len(arrays)))
    if indexing == "xy":
        places[:2] = places[:2][::-1]
    shapes = [[-1 if axis == place else 1 for axis in range(len(arrays))] for place in places]
    grids = tuple(map(reshape, tensors("meshgrid", arrays), shapes))
    grids = grids if sparse else broadcast_arrays(*grids)
    return tuple(x.copy() for x in grids) if copy else grids
