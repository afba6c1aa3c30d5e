"""NumPy's shorthands for joining, cutting and turning tensors."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

import tensorc as tc

from ...tensor.tensor import Tensor
from ..operands import as_axes, as_axis, is_several, tensors

__all__ = [
    *("append", "apply_along_axis", "array_split", "ascontiguousarray", "atleast_1d", "atleast_2d", "atleast_3d"),
    *("block", "column_stack", "copy", "dstack", "fliplr", "flipud", "hsplit", "hstack", "ndim", "rot90", "shape"),
    *("size", "vsplit", "vstack"),
]


def shape(a: Any) -> tuple[int, ...]:
    """The shape that `asarray` would give."""
    return a.shape if isinstance(a, (Tensor, np.ndarray)) else tc.asarray(a).shape


def ndim(a: Any) -> int:
    """The number of axes."""
    return len(shape(a))


def size(a: Any, axis: int | Sequence[int] | None = None) -> int:
    """The number of elements, in all or along some axes."""
    sizes = shape(a)
    return math.prod(sizes[each] for each in as_axes("size", axis, len(sizes)))


def copy(a: Any, order: str = "K") -> Tensor:
    """A new tensor with the same elements."""
    return tc.array(a, order=order)


def ascontiguousarray(a: Any, dtype: Any = None) -> Tensor:
    """`asarray`, row-major and with at least one axis."""
    return tc.array(a, dtype, copy=None, order="C", ndmin=1)


def _each(function: Callable[[Tensor], Tensor], arrays: Sequence[Any]) -> Any:
    results = tuple(function(tc.asarray(x)) for x in arrays)
    return results[0] if len(results) == 1 else results


def atleast_1d(*arrays: Any) -> Any:
    """Each with at least one axis."""
    return _each(lambda x: tc.array(x, copy=None, ndmin=1), arrays)


def atleast_2d(*arrays: Any) -> Any:
    """Each with at least two axes: a row becomes (1, n)."""
    return _each(lambda x: tc.array(x, copy=None, ndmin=2), arrays)


def atleast_3d(*arrays: Any) -> Any:
    """Each with at least three axes: a row becomes (1, n, 1), and a matrix (m, n, 1)."""
    return _each(lambda x: x if x.ndim > 2 else atleast_2d(x)[..., None], arrays)


def vstack(tup: Iterable[Any], *, dtype: Any = None) -> Tensor:
    """The rows of all, one below another."""
    return tc.concat([atleast_2d(x) for x in tensors("vstack", tup)], dtype=dtype)


def hstack(tup: Iterable[Any], *, dtype: Any = None) -> Tensor:
    """The columns of all side by side, or rows end to end."""
    pieces = [atleast_1d(x) for x in tensors("hstack", tup)]
    return tc.concat(pieces, 1 if pieces and pieces[0].ndim > 1 else 0, dtype=dtype)


def dstack(tup: Iterable[Any]) -> Tensor:
    """All joined along the third axis."""
    return tc.concat([atleast_3d(x) for x in tensors("dstack", tup)], 2)


def column_stack(tup: Iterable[Any]) -> Tensor:
    """All side by side, with each row turned into a column."""
    return tc.concat([x.reshape(x.size, 1) if x.ndim < 2 else x for x in tensors("column_stack", tup)], 1)


def _blocks(nest: Any, depth: int = 0) -> list[tuple[Any, int]]:
    if isinstance(nest, tuple):
        raise TypeError("block takes nested lists, not tuples")
    if not isinstance(nest, list):
        return [(nest, depth)]
    if not nest:
        raise ValueError("block: a list is empty")
    return [found for part in nest for found in _blocks(part, depth + 1)]


def block(arrays: Any) -> Tensor:
    """One tensor from nested lists of blocks. The innermost lists run along the last axis."""
    leaves, depths = zip(*_blocks(arrays))
    if len(set(depths)) > 1:
        raise ValueError(f"block: the lists are nested to different depths, {sorted(set(depths))}")
    found = tensors("block", leaves)
    axes = max(depths[0], *(x.ndim for x in found))
    pieces = (tc.array(x, ndmin=axes) for x in found)

    def join(nest: Any, axis: int) -> Tensor:
        return tc.concat([join(part, axis + 1) for part in nest], axis) if axis else next(pieces)

    return join(arrays, -depths[0])


def append(arr: Any, values: Any, axis: int | None = None) -> Tensor:
    """`values` joined on at the end of an axis, or with None, of one row."""
    return tc.concat((arr, values), axis)


def array_split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Tensor]:
    """As `split`, but where the parts cannot be equal, the first ones are longer by one."""
    x = tc.asarray(ary)
    if is_several(indices_or_sections):
        return tc.split(x, indices_or_sections, axis)
    parts = int(indices_or_sections)
    if parts <= 0:
        raise ValueError(f"array_split: the number of parts is {parts}, and must be positive")
    each, spare = divmod(x.shape[as_axis("array_split", axis, x.ndim)], parts)
    return tc.split(x, [each * part + min(part, spare) for part in range(1, parts)], axis)


def _with_axes(name: str, x: Any, count: int) -> Tensor:
    found = tc.asarray(x)
    if found.ndim < count:
        raise ValueError(f"{name} needs {count} or more axes, and the shape is {found.shape}")
    return found


def vsplit(ary: Any, indices_or_sections: Any) -> list[Tensor]:
    """`split` between rows."""
    return tc.split(_with_axes("vsplit", ary, 2), indices_or_sections)


def hsplit(ary: Any, indices_or_sections: Any) -> list[Tensor]:
    """`split` between columns."""
    x = _with_axes("hsplit", ary, 1)
    return tc.split(x, indices_or_sections, min(x.ndim - 1, 1))


def flipud(m: Any) -> Tensor:
    """The rows in reverse."""
    return tc.flip(_with_axes("flipud", m, 1), 0)


def fliplr(m: Any) -> Tensor:
    """The columns in reverse."""
    return tc.flip(_with_axes("fliplr", m, 2), 1)


def rot90(m: Any, k: int = 1, axes: Sequence[int] = (0, 1)) -> Tensor:
    """`m` after `k` quarter turns from the first of two axes toward the second."""
    x = tc.asarray(m)[...]
    first, second = as_axes("rot90", axes, x.ndim)
    for _ in range(k % 4):
        x = tc.swapaxes(tc.flip(x, second), first, second)
    return x


def apply_along_axis(func1d: Callable[..., Any], axis: int, arr: Any, *args: Any, **keywords: Any) -> Tensor:
    """The function of each line along an axis, in a Python loop. `tc.vmap` does the same in one pass."""
    x = tc.asarray(arr)
    axis = as_axis("apply_along_axis", axis, x.ndim)
    lines = tc.moveaxis(x, axis, -1)
    if 0 in lines.shape[:-1]:
        raise ValueError(f"apply_along_axis: shape {x.shape} has no lines along axis {axis}")
    found = [func1d(lines[at], *args, **keywords) for at in itertools.product(*map(range, lines.shape[:-1]))]
    stacked = tc.asarray(found, device=x.device)
    result = stacked.reshape(lines.shape[:-1] + stacked.shape[1:])
    return tc.moveaxis(result, range(x.ndim - 1, result.ndim), range(axis, axis + stacked.ndim - 1))
