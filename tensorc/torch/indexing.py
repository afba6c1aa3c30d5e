"""ATen's slices, gathers and scatters. Their parameters have ATen's names, by which a graph may pass them."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import tensorc as tc

Key = tuple[Any, ...]
Sizes = Sequence[int]


def _along(x: tc.Tensor, dim: int, part: Any) -> Key:
    return *[slice(None)] * (dim % max(x.ndim, 1)), part


def _assigned(x: tc.Tensor, key: Key, value: Any) -> tc.Tensor:
    x = x.copy()
    x[key] = value
    return x


def _from_the_front(places: tc.Tensor, size: int) -> tc.Tensor:
    """A negative place is out of range here, and does not count from the end."""
    return tc.where(places < 0, size, places.astype(tc.int64))


def expand(x: tc.Tensor, size: Sizes, implicit: bool = False) -> tc.Tensor:
    return tc.broadcast_to(x, tuple(x.shape[axis - len(size)] if n == -1 else n for axis, n in enumerate(size)))


def sliced(x: tc.Tensor, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1) -> tc.Tensor:
    return x[_along(x, dim, slice(start, end, step))]


def select(x: tc.Tensor, dim: int, index: int) -> tc.Tensor:
    return x[_along(x, dim, index)]


def split(x: tc.Tensor, split_sizes: Sizes, dim: int = 0) -> list[tc.Tensor]:
    return [sliced(x, dim, *bounds) for bounds in itertools.pairwise([0, *itertools.accumulate(split_sizes)])]


def _counters(shape: Sequence[int]) -> list[tc.Tensor]:
    """Each axis's positions, which broadcast to `shape`."""
    return [tc.arange(size).reshape(size, *[1] * (len(shape) - 1 - axis)) for axis, size in enumerate(shape)]


def _strided(x: tc.Tensor, size: Sizes, stride: Sizes, start: int | None, order: Key | None) -> tuple[Any, Any]:
    """`x` as it lies in PyTorch's memory, and the places there of a view."""
    if order is None or (start or 0) + sum((n - 1) * step for n, step in zip(size, stride)) >= x.size:
        raise NotImplementedError("it reaches the memory around its operand")
    places = sum((along * step for along, step in zip(_counters(size), stride)), tc.asarray(start or 0))
    return tc.permute_dims(x, order), places


def as_strided(x: tc.Tensor, size: Sizes, stride: Sizes, start: int | None = None, *, order: Key | None) -> Any:
    memory, places = _strided(x, size, stride, start, order)
    return memory.ravel()[places]


def as_strided_scatter(
    x: tc.Tensor, src: tc.Tensor, size: Sizes, stride: Sizes, start: int | None = None, *, order: Key | None
) -> tc.Tensor:
    memory, places = _strided(x, size, stride, start, order)
    return tc.moveaxis(_assigned(memory.ravel(), (places,), src).reshape(memory.shape), range(x.ndim), order or ())


def concatenate(tensors: Sequence[tc.Tensor], dim: int = 0, *, dtype: tc.DType) -> tc.Tensor:
    """A tensor of shape (0,) goes with any."""
    pieces = [x.astype(dtype) for x in tensors if x.shape != (0,)]
    return tc.concat(pieces, axis=dim) if pieces else tensors[0]


def pad(x: tc.Tensor, pad: Sizes, value: Any = 0) -> tc.Tensor:
    """The widths are pairs from the last axis back, and a negative one crops."""
    widths = [(0, 0)] * (x.ndim - len(pad) // 2) + list(zip(pad[::2], pad[1::2]))[::-1]
    x = tc.pad(x, [(max(before, 0), max(after, 0)) for before, after in widths], constant_values=value)
    return x[tuple(slice(max(-before, 0), min(after, 0) or None) for before, after in widths)]


def slice_scatter(
    x: tc.Tensor, src: tc.Tensor, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1
) -> tc.Tensor:
    return _assigned(x, _along(x, dim, slice(start, end, step)), src.astype(x.dtype))


def select_scatter(x: tc.Tensor, src: tc.Tensor, dim: int, index: int) -> tc.Tensor:
    return _assigned(x, _along(x, dim, index), src.astype(x.dtype))


def diagonal_scatter(x: tc.Tensor, src: tc.Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> tc.Tensor:
    places = tc.arange(src.shape[-1])
    key = ..., places + max(-offset, 0), places + max(offset, 0)
    return tc.moveaxis(_assigned(tc.moveaxis(x, (dim1, dim2), (-2, -1)), key, src), (-2, -1), (dim1, dim2))


def masked_scatter(x: tc.Tensor, mask: tc.Tensor, source: tc.Tensor) -> tc.Tensor:
    x, mask = tc.broadcast_arrays(x, mask)
    places = tc.where(mask, tc.cumsum(mask.ravel()).reshape(x.shape) - 1, 0)
    return tc.where(mask, source.ravel()[places], x)


def take(x: tc.Tensor, dim: int, places: tc.Tensor) -> tc.Tensor:
    return x[_along(x, dim, _from_the_front(places, x.shape[dim]))]


def _grid(x: tc.Tensor, dim: int, places: tc.Tensor) -> Key:
    """`places` along one axis, and along each other the element's own position."""
    key = _counters(places.shape)
    key[dim] = _from_the_front(places, x.shape[dim])
    return tuple(key)


def gather(x: tc.Tensor, dim: int, index: tc.Tensor, sparse_grad: bool = False) -> tc.Tensor:
    return x[_grid(x, dim, index)]


def scatter(x: tc.Tensor, dim: int, index: tc.Tensor, src: Any, reduce: str | None = None) -> tc.Tensor:
    if reduce not in (None, "add"):
        raise NotImplementedError(f"reduce={reduce!r}")
    src = src[tuple(map(slice, index.shape))] if isinstance(src, tc.Tensor) else tc.asarray(src, x.dtype)
    return (tc.scatter_add if reduce else _assigned)(x, _grid(x, dim, index), src)


def scatter_reduce(
    x: tc.Tensor, dim: int, index: tc.Tensor, src: tc.Tensor, reduce: str, include_self: bool = True
) -> tc.Tensor:
    if reduce not in ("sum", "mean"):
        raise NotImplementedError(f"reduce={reduce!r}")
    counts = scatter(tc.full(x.shape, int(include_self)), dim, index, 1, "add")
    totals = scatter(x if include_self else tc.where(counts > 0, 0, x), dim, index, src, "add")
    if reduce == "sum":
        return totals
    counts = tc.maximum(counts, 1)
    return totals / counts.astype(x.dtype) if x.dtype.kind in "fc" else totals // counts


def _key(indices: Sequence[tc.Tensor | None]) -> Key:
    if any(x is not None and x.dtype in (tc.bool, tc.uint8) for x in indices):
        raise NotImplementedError("a mask selects as many elements as its data say")
    return tuple(slice(None) if x is None else x for x in indices)


def index(x: tc.Tensor, indices: Sequence[tc.Tensor | None]) -> tc.Tensor:
    return x[_key(indices)]


def index_put(
    x: tc.Tensor, indices: Sequence[tc.Tensor | None], values: tc.Tensor, accumulate: bool = False
) -> tc.Tensor:
    *before, last = indices
    if last is not None and last.dtype == tc.bool and values.size == 1 and all(part is None for part in before):
        mask = last.reshape(*last.shape, *[1] * (x.ndim - len(before) - last.ndim))
        return tc.where(mask, x + values.reshape(()) if accumulate else values.reshape(()), x)
    return (tc.scatter_add if accumulate else _assigned)(x, _key(indices), values)
