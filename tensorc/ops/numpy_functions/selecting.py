"""Choosing, ordering, adding and dropping elements by their values or their positions."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

import tensorc as tc

from ...tensor import context
from ...tensor.tensor import Tensor
from ..operands import as_axis, common_device, integers, refuse_if, tensors
from ..searching import true_places
from ..sets import counted_runs, runs
from ..sorting import on_rows, split_at
from ..ufuncs import takes_out, writable

__all__ = [
    *("argpartition", "argwhere", "compress", "copyto", "delete", "flatnonzero", "insert", "intersect1d", "lexsort"),
    *("partition", "put_along_axis", "setdiff1d", "union1d", "unique"),
]

_LEAST_SPLIT = 1 << 16


def _along(name: str, x: Tensor, axis: int | None) -> tuple[Tensor, int]:
    """`x` and an axis of it. None means `x` as one row."""
    return (x.ravel(), 0) if axis is None else (x, as_axis(name, axis, x.ndim))


def flatnonzero(a: Any) -> Tensor:
    """Where the elements that are not zero lie, counted in one row."""
    return true_places("flatnonzero(x)", tc.asarray(a, bool))


def argwhere(a: Any) -> Tensor:
    """A row for each element that is not zero, which holds its position."""
    x = tc.asarray(a)
    return tc.stack(tc.nonzero(x), 1) if x.ndim else argwhere(x[None])[:, :0]


@takes_out
def compress(condition: Any, a: Any, axis: int | None = None) -> Tensor:
    """The slices along an axis for which a row of conditions holds."""
    flags, x = tensors("compress", (condition, a))
    if flags.ndim != 1:
        raise ValueError(f"compress: the condition is one row, not the shape {flags.shape}")
    x, axis = _along("compress", x, axis)
    refuse_if(flags[x.shape[axis] :], IndexError(f"compress: the condition holds past the end of shape {x.shape}"))
    return x.take(flatnonzero(flags), axis)


def lexsort(keys: Iterable[Any], axis: int = -1) -> Tensor:
    """The positions that sort by the last key, then by the one before it, and so on."""
    found = tensors("lexsort", keys)
    if not found:
        raise TypeError("lexsort needs at least one key")
    if any(key.shape != found[0].shape for key in found):
        raise ValueError(f"lexsort: the keys have different shapes, {[key.shape for key in found]}")
    if not found[0].ndim:
        return tc.argmax(found[0])
    order = tc.argsort(found[0], axis)
    for key in found[1:]:
        order = tc.take_along_axis(order, tc.argsort(tc.take_along_axis(key, order, axis), axis), axis)
    return order


def _partitioned(name: str, a: Any, kth: Any, axis: int | None) -> tuple[Tensor, int, int | None]:
    """With the one rank that its lines are to be split at, unless sorting them is as fast."""
    x, axis = _along(name, tc.asarray(a), axis)
    if x.size and not all(-x.shape[axis] <= each < x.shape[axis] for each in integers(kth)):
        raise ValueError(f"{name}: kth {kth} is out of range for axis {axis} of shape {x.shape}")
    ranks = {each % x.shape[axis] for each in integers(kth)} if x.size else set()
    is_split = len(ranks) == 1 and x.shape[axis] >= _LEAST_SPLIT and x.dtype.kind != "c"
    return x, axis, ranks.pop() if is_split else None


def partition(a: Any, kth: Any, axis: int | None = -1) -> Tensor:
    """`a` with the elements at `kth` in their sorted places, and the lesser ones before them."""
    x, axis, rank = _partitioned("partition", a, kth, axis)
    return tc.sort(x, axis) if rank is None else on_rows(x, axis, lambda rows: split_at(rows, rank, rows))


def argpartition(a: Any, kth: Any, axis: int | None = -1) -> Tensor:
    """The positions that give `partition`."""
    x, axis, rank = _partitioned("argpartition", a, kth, axis)
    if rank is None:
        return tc.argsort(x, axis)
    return on_rows(x, axis, lambda rows: split_at(rows, rank, tc.arange(rows.shape[1], device=x.device)))


def unique(
    ar: Any,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
    sorted: bool = True,
) -> Any:
    """The distinct elements in order, or slices along an axis, and those parts of `unique_all` that are asked for.

    `sorted=False` allows any order, and gives the same.
    """
    x = tc.asarray(ar)
    context.require_static_shape("unique(x)", [x.node])
    if axis is None and not (return_index or return_inverse):
        found = counted_runs(x, equal_nan)
        return tuple(found) if return_counts else found.values
    if axis is None:
        values, first, inverse, counts = runs(x.ravel(), tc.argsort(x, None), equal_nan)
        inverse = inverse.reshape(x.shape)
    else:
        rows = tc.moveaxis(x, axis, 0)
        columns = rows.reshape(len(rows), math.prod(rows.shape[1:])).T
        order = lexsort(columns[::-1]) if len(columns) else tc.arange(len(rows), device=x.device)
        values, first, inverse, counts = runs(rows, order, equal_nan and x.ndim == 1)
        values = tc.moveaxis(values, 0, axis)
    extras = [
        part for part, wanted in zip((first, inverse, counts), (return_index, return_inverse, return_counts)) if wanted
    ]
    return (values, *extras) if extras else values


def union1d(ar1: Any, ar2: Any) -> Any:
    """The distinct elements of both, in order."""
    return unique(tc.concat((ar1, ar2), None))


def intersect1d(ar1: Any, ar2: Any, assume_unique: bool = False, return_indices: bool = False) -> Any:
    """The distinct elements that both have, in order, and with `return_indices`, where each has them first."""
    a, b = tensors("intersect1d", (ar1, ar2))
    values, in_a = unique(a.astype(tc.result_type(a, b)), return_index=True)
    shared = flatnonzero(tc.isin(values, b))
    if not return_indices:
        return values[shared]
    others, in_b = unique(b.astype(values.dtype), return_index=True)
    return values[shared], in_a[shared], in_b[tc.searchsorted(others, values[shared])]


def setdiff1d(ar1: Any, ar2: Any, assume_unique: bool = False) -> Any:
    """The distinct elements that only the first has: in order, or with `assume_unique`, as they come."""
    a, b = tensors("setdiff1d", (ar1, ar2))
    values = a.ravel() if assume_unique else unique(a)
    return values[tc.isin(values, b, invert=True)]


def delete(arr: Any, obj: Any, axis: int | None = None) -> Tensor:
    """`arr` without the slices along an axis that an integer, a slice, indices or a mask name."""
    x, axis = _along("delete", tc.asarray(arr, device=common_device("delete", (arr, obj))), axis)
    kept = tc.ones(x.shape[axis], bool, device=x.device)
    if not isinstance(obj, slice) and (named := tc.asarray(obj)).dtype is tc.bool and named.shape != kept.shape:
        raise ValueError(f"delete: a mask of shape {named.shape} does not match axis {axis} of shape {x.shape}")
    kept[list(obj) if isinstance(obj, tuple) else obj] = False
    return x.take(true_places("delete(x, indices)", kept), axis)


def insert(arr: Any, obj: Any, values: Any, axis: int | None = None) -> Tensor:
    """`arr` with `values` put before the slices along an axis that an integer, a slice or indices name."""
    device = common_device("insert", (arr, obj, values))
    x, axis = _along("insert", tc.asarray(arr, device=device), axis)
    size, new = x.shape[axis], tc.array(values, x.dtype, device=device, ndmin=x.ndim)
    at = tc.asarray(range(size)[obj] if isinstance(obj, slice) else obj, device=device)
    if at.ndim > 1 or (at.size and at.dtype.kind not in "iu"):
        raise (ValueError if at.ndim > 1 else TypeError)(f"insert takes a row of integers, not {at.dtype} {at.shape}")
    refuse_if((at < -size) | (at > size), IndexError(f"insert: an index is out of range for shape {x.shape}"))
    new = new if at.ndim else tc.moveaxis(new, 0, axis)
    count = new.shape[axis] if at.size == 1 else at.size
    at = tc.broadcast_to(tc.where(at < 0, at + size, at).astype(tc.int64), count)
    pieces = [tc.broadcast_to(new, (*x.shape[:axis], count, *x.shape[axis + 1 :])), x]
    return tc.concat(pieces, axis).take(tc.argsort(tc.concat([at, tc.arange(size, device=device)])), axis)


def put_along_axis(arr: Tensor, indices: Any, values: Any, axis: int | None) -> None:
    """Assign to the elements that `take_along_axis` reads."""
    x, chosen = tensors("put_along_axis", (writable("put_along_axis", arr), indices))
    if chosen.ndim != (1 if axis is None else x.ndim):
        raise ValueError(f"put_along_axis: the shapes {x.shape} and {chosen.shape} differ in their number of axes")
    if axis is None:
        x.flat[chosen] = values
        return
    key = list(tc.meshgrid(*(tc.arange(size, device=x.device) for size in x.shape), indexing="ij", sparse=True))
    key[as_axis("put_along_axis", axis, x.ndim)] = chosen
    x[tuple(key)] = values


def copyto(dst: Tensor, src: Any, casting: str = "same_kind", where: Any = True) -> None:
    """Give `dst` the elements of `src`, where a condition holds."""
    target = writable("copyto", dst)
    dtype = tc.result_type(target, src) if src.__class__ in (int, float, complex) else None
    source = tc.asarray(src, dtype, device=common_device("copyto", (target, src)))
    if not tc.can_cast(source, dst.dtype, casting):
        raise TypeError(f"copyto: elements of dtype {source.dtype} do not fit in {dst.dtype}")
    dst[...] = tc.where(where, source.astype(dst.dtype), dst)
