"""Rearranging elements, with views and concatenations, which move no data by themselves."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any

from ..ir import graph, index, views
from ..ir.dtypes import as_dtype, bool_
from ..ir.index import Index, Shape
from ..tensor.promotion import can_cast, shared_dtype
from ..tensor.tensor import Axes, Tensor, view, wrap
from .conversion import asarray, astype, computed, is_column_major, is_scalar
from .operands import (
    as_axes,
    as_axis,
    as_shape,
    broadcast,
    integers,
    is_several,
    reduced_axes,
    require_broadcastable,
    tensors,
)


def reindexed(x: Tensor, at: Index, shape: Shape, writeable: bool = True) -> Tensor:
    """The view of the elements `at`, an affine index over `index.axes(shape)`."""
    x = computed(x) if is_scalar(x) else x
    window = x._cell.layout.reindexed(at, shape)
    return view(x, window if writeable else window._replace(writeable=False), lambda y: views.reindex(y, at, shape))


def _axes_in_order(x: Tensor, order: str) -> Sequence[int]:
    """From the slowest axis to the fastest, under one of NumPy's orders."""
    axes, strides = range(x.ndim), x._cell.layout.strides
    if is_column_major(order) or (order == "A" and not x._cell.layout.is_dense and transpose(x)._cell.layout.is_dense):
        return axes[::-1]
    return sorted(axes, key=lambda axis: -abs(strides[axis]) or -math.inf) if order == "K" else axes


def reshape(x: Any, /, shape: int | Sequence[int], order: str = "C", *, copy: bool | None = None) -> Tensor:
    """The same elements in another shape, by rows, or with order "F", by columns. One size may be -1, for the rest.

    It is a view wherever NumPy's is. `copy=False` raises `ValueError` elsewhere.
    """
    x, wanted = asarray(x), integers(shape)
    x = x.copy() if copy else x
    if order != "C" and _axes_in_order(x, "A" if order == "K" else order) != range(x.ndim):
        return transpose(reshape(transpose(x), wanted[::-1], copy=copy))
    if order == "F" and len(wanted) > 1:
        return transpose(reshape(x, wanted[::-1], copy=copy))
    known = math.prod(size for size in wanted if size != -1)
    sizes = tuple(x.size // known if size == -1 and known else size for size in wanted)
    if wanted.count(-1) > 1 or any(size < 0 for size in sizes) or math.prod(sizes) != x.size:
        raise ValueError(f"reshape: the {x.size} elements of shape {x.shape} do not make the shape {wanted}")
    if is_scalar(x):
        return wrap(views.reshape(x.node, sizes), x.device)
    if (window := x._cell.layout.reshaped(sizes)) is not None:
        return view(x, window, lambda y: views.reshape(y, sizes))
    if copy is False:
        raise ValueError(f"reshape: this view of shape {x.shape} takes the shape {sizes} only as a copy")
    return wrap(views.reshape(x.node, sizes), x.device)


def ravel(x: Any, /, order: str = "C") -> Tensor:
    """The elements in one row: a view if they lie one after another in that order."""
    x = asarray(x)
    x = x if order == "C" else permute_dims(x, _axes_in_order(x, order))
    return reshape(x, -1, copy=not x._cell.layout.is_dense)


def permute_dims(x: Any, /, axes: int | Sequence[int]) -> Tensor:
    """`x` with its axes in the given order."""
    x = asarray(x)
    order = as_axes("permute_dims", axes, x.ndim)
    if len(order) != x.ndim:
        raise ValueError(f"permute_dims: {axes} is no order for the {x.ndim} axes of shape {x.shape}")
    if is_scalar(x):
        return computed(x)
    shape = tuple(x.shape[axis] for axis in order)
    at = dict(zip(order, index.axes(shape)))
    return reindexed(x, tuple(at[axis] for axis in range(x.ndim)), shape)


def transpose(x: Any, /, axes: Axes = None) -> Tensor:
    """`x` with its axes in the given order, or reversed."""
    x = asarray(x)
    return permute_dims(x, range(x.ndim)[::-1] if axes is None else axes)


def matrix_transpose(x: Any, /) -> Tensor:
    """`x` with its last two axes exchanged."""
    x = asarray(x)
    if x.ndim < 2:
        raise ValueError(f"matrix_transpose needs at least two axes, and the shape is {x.shape}")
    return swapaxes(x, -1, -2)


def swapaxes(x: Any, /, axis1: int, axis2: int) -> Tensor:
    """`x` with two axes exchanged."""
    x = asarray(x)
    first, second = as_axis("swapaxes", axis1, x.ndim), as_axis("swapaxes", axis2, x.ndim)
    return permute_dims(x, [{first: second, second: first}.get(axis, axis) for axis in range(x.ndim)])


def moveaxis(x: Any, /, source: int | Sequence[int], destination: int | Sequence[int]) -> Tensor:
    """`x` with some axes moved to new places; the others keep their order."""
    x = asarray(x)
    moved, places = as_axes("moveaxis", source, x.ndim), as_axes("moveaxis", destination, x.ndim)
    if len(moved) != len(places):
        raise ValueError(f"moveaxis: the source {source} and the destination {destination} differ in length")
    order = [axis for axis in range(x.ndim) if axis not in moved]
    for place, axis in sorted(zip(places, moved)):
        order.insert(place, axis)
    return permute_dims(x, order)


def expand_dims(x: Any, /, axis: int | Sequence[int] = 0) -> Tensor:
    """`x` with new axes of size 1, at these places in the result."""
    x = asarray(x)
    ndim = x.ndim + len(integers(axis))
    added, sizes = as_axes("expand_dims", axis, ndim), iter(x.shape)
    return reshape(x, [1 if place in added else next(sizes) for place in range(ndim)])


def squeeze(x: Any, /, axis: Axes = None) -> Tensor:
    """`x` without the given axes of size 1, or without all of them."""
    x = asarray(x)
    axes = reduced_axes("squeeze", axis, x.ndim)
    if axis is not None and any(x.shape[each] != 1 for each in axes):
        raise ValueError(f"squeeze: axis {axis} of shape {x.shape} does not have size 1")
    return reshape(x, [size for place, size in enumerate(x.shape) if size != 1 or place not in axes])


def broadcast_to(x: Any, /, shape: int | Sequence[int]) -> Tensor:
    """`x` repeated along new axes and those of size 1, as a read-only view."""
    x, target = asarray(x), as_shape("broadcast_to", shape)
    require_broadcastable("broadcast_to", x.shape, target)
    return reindexed(x, views.broadcast_index(x.shape, target), target, writeable=False)


def broadcast_shapes(*shapes: int | Sequence[int]) -> Shape:
    """The shape that an elementwise operation on these shapes has."""
    return broadcast("broadcast_shapes", [as_shape("broadcast_shapes", shape) for shape in shapes])


def broadcast_arrays(*arrays: Any) -> tuple[Tensor, ...]:
    """The tensors, each broadcast to the shape that they share."""
    found = tensors("broadcast_arrays", arrays)
    shape = broadcast("broadcast_arrays", [x.shape for x in found])
    return tuple(x if x.shape == shape else broadcast_to(x, shape) for x in found)


def flip(x: Any, /, axis: Axes = None) -> Tensor:
    """`x` reversed along some axes, or along all."""
    x = asarray(x)
    axes = as_axes("flip", axis, x.ndim)
    at = [size - 1 - i if place in axes else i for place, (i, size) in enumerate(zip(index.axes(x.shape), x.shape))]
    return reindexed(x, tuple(at), x.shape) if x.ndim else computed(x)


def roll(x: Any, /, shift: int | Sequence[int], axis: Axes = None) -> Tensor:
    """`x` shifted along axes, or as one row; what leaves at one end comes back at the other."""
    x = asarray(x)
    if axis is None:
        return reshape(roll(ravel(x), shift, 0), x.shape)
    shifts, axes = integers(shift), [as_axis("roll", each, x.ndim) for each in integers(axis)]
    (count,) = broadcast("roll", [(len(shifts),), (len(axes),)])
    at = list(index.axes(x.shape))
    for step in range(count if x.size else 0):
        place = axes[step % len(axes)]
        at[place] = index.modulo(at[place] + -shifts[step % len(shifts)] % x.shape[place], x.shape[place])
    return wrap(views.reindex(x.node, tuple(at), x.shape), x.device)


def concat(arrays: Iterable[Any], /, axis: int | None = 0, *, dtype: Any = None) -> Tensor:
    """The tensors joined along an axis that they have, or with None, as one row."""
    pieces = tensors("concat", arrays)
    if not pieces:
        raise ValueError("concat needs at least one tensor")
    if axis is None:
        pieces, axis = [ravel(piece) for piece in pieces], 0
    first, natural = pieces[0], shared_dtype(pieces)
    dtype = natural if dtype is None else as_dtype(dtype)
    if not can_cast(natural, dtype, "same_kind"):
        raise TypeError(f"concat: elements of dtype {natural} do not fit in {dtype}")
    if not first.ndim:
        raise ValueError("concat: a 0-d tensor has no axis to be joined along; use stack")
    axis = as_axis("concat", axis, first.ndim)
    for piece in pieces:
        differing = {place for place, (a, b) in enumerate(zip(first.shape, piece.shape)) if a != b}
        if piece.ndim != first.ndim or differing - {axis}:
            raise ValueError(f"concat: the shapes {first.shape} and {piece.shape} differ outside axis {axis}")
    return wrap(graph.concat([astype(piece, dtype, copy=False).node for piece in pieces], axis), first.device)


def stack(arrays: Iterable[Any], /, axis: int = 0, *, dtype: Any = None) -> Tensor:
    """Tensors of one shape, joined along a new axis."""
    pieces = tensors("stack", arrays)
    if not pieces:
        raise ValueError("stack needs at least one tensor")
    for piece in pieces:
        if piece.shape != pieces[0].shape:
            raise ValueError(f"stack: the shapes {pieces[0].shape} and {piece.shape} differ")
    axis = as_axis("stack", axis, pieces[0].ndim + 1)
    return concat([expand_dims(piece, axis) for piece in pieces], axis, dtype=dtype)


def unstack(x: Any, /, axis: int = 0) -> tuple[Tensor, ...]:
    """The slices of `x` along an axis, which they lack."""
    x = asarray(x)
    axis = as_axis("unstack", axis, x.ndim)
    return tuple(x[(slice(None),) * axis + (place,)] for place in range(x.shape[axis]))


def split(x: Any, /, indices_or_sections: Any, axis: int = 0) -> list[Tensor]:
    """`x` cut along an axis, into so many equal parts or at the given positions."""
    x = asarray(x)
    axis = as_axis("split", axis, x.ndim)
    size = x.shape[axis]
    if is_several(indices_or_sections):
        cuts = integers(indices_or_sections)
    else:
        parts = indices_or_sections
        if parts == 0:
            raise ZeroDivisionError("split: the number of parts is zero")
        if parts < 0 or size % parts:
            raise ValueError(f"split: axis {axis} of shape {x.shape} does not divide into {parts} equal parts")
        cuts = tuple(size // int(parts) * part for part in range(1, int(parts)))
    return [x[(slice(None),) * axis + (slice(start, stop),)] for start, stop in zip((0, *cuts), (*cuts, size))]


def tile(x: Any, /, reps: int | Sequence[int]) -> Tensor:
    """The whole of `x`, repeated so many times along each axis."""
    x, counts = asarray(x), as_shape("tile", reps)
    sizes = (1,) * (len(counts) - x.ndim) + x.shape
    pairs = list(zip((1,) * (len(sizes) - len(counts)) + counts, sizes))
    spaced = reshape(x, [n for size in sizes for n in (1, size)])
    return reshape(broadcast_to(spaced, [n for pair in pairs for n in pair]), [a * b for a, b in pairs], copy=True)


def sliding_window_view(x: Any, /, window_shape: int | Sequence[int], axis: Axes = None) -> Tensor:
    """Every window of this shape over the given axes, or over all. The windows' own axes come last.

    >>> import tensorc as tc
    >>> tc.sliding_window_view(tc.arange(4, device="reference"), 3).tolist()
    [[0, 1, 2], [1, 2, 3]]
    """
    name = "sliding_window_view"
    x, window = asarray(x), as_shape(name, window_shape)
    axes = range(x.ndim) if axis is None else [as_axis(name, each, x.ndim) for each in integers(axis)]
    if len(axes) != len(window):
        raise ValueError(f"{name}: the window {window} does not have a size for each of the axes {tuple(axes)}")
    starts = list(x.shape)
    for each, size in zip(axes, window):
        if size > starts[each]:
            raise ValueError(f"{name}: the window {window} does not fit in axis {each} of shape {x.shape}")
        starts[each] -= size - 1
    at = index.axes((*starts, *window))
    source = list(at[: x.ndim])
    for each, offset in zip(axes, at[x.ndim :]):
        source[each] += offset
    return reindexed(x, tuple(source), (*starts, *window), writeable=False)


def diff(x: Any, /, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Tensor:
    """Each element less the one before it along an axis, `n` times over, once the ends are joined on."""
    (count,) = as_shape("diff: n", n)
    given = [each for each in (prepend, x, append) if each is not None]
    pieces = tensors("diff", given)
    x = pieces[prepend is not None]
    if not count:
        return asarray(x)
    if not x.ndim:
        raise ValueError("diff needs at least one axis, and the shape is ()")
    axis = as_axis("diff", axis, x.ndim)
    end = (*x.shape[:axis], 1, *x.shape[axis + 1 :])
    result: Tensor = concat([piece if piece.ndim else broadcast_to(piece, end) for piece in pieces], axis)
    for _ in range(count):
        later, earlier = (result[(slice(None),) * axis + (part,)] for part in (slice(1, None), slice(-1)))
        result = later != earlier if result.dtype is bool_ else later - earlier
    return result
