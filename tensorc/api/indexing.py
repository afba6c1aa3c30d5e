"""Reading and assigning by index. Slices are views, integer arrays are gathers, and assignment is a `where`."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..ir import graph, index, views
from ..ir.dtypes import bool_, int64
from ..ir.graph import Node
from ..ir.index import Shape
from .conversion import asarray, cast, host_array
from .manipulation import ravel
from .operands import as_axis, broadcast, common_device, require_broadcastable
from .tensor import Tensor, wrap

Item = int | range | Tensor | None
"""One part of an index, checked against its axis. None adds an axis."""


def select(x: Tensor, key: Any) -> Tensor:
    """x[key], by NumPy's rules."""
    items, adjacent = _parse(x, key)
    if not any(isinstance(item, Tensor) for item in items):
        return wrap(_sliced(x.node, items), x.device)

    picked = [item for item in items if isinstance(item, (int, Tensor))]
    block = _broadcast_indices([item.shape for item in picked if isinstance(item, Tensor)])
    kept = _region(items)
    start = next(place for place, item in enumerate(items) if isinstance(item, (int, Tensor))) if adjacent else 0
    shape = (*kept[:start], *block, *kept[start:])
    at = index.axes(shape)
    others, end = iter(at[:start] + at[start + len(block) :]), start + len(block)
    positions = []
    for item in items:
        if isinstance(item, Tensor):
            own = tuple(index.ZERO if n == 1 else i for i, n in zip(at[end - item.ndim : end], item.shape))
            positions.append(views.reindex(item.node, own, shape))
        elif isinstance(item, int):
            positions.append(graph.iota(index.literal(item), shape))
        elif item is None:
            next(others)
        else:
            positions.append(graph.iota(next(others) * item.step + item.start, shape))
    return _gather(x, positions)


def updated(x: Tensor, key: Any, value: Any) -> Tensor:
    """What `x` is after x[key] = value."""
    new = asarray(value, x.dtype, device=common_device("assignment", (x, value))).node
    if isinstance(key, (Tensor, np.ndarray)) and key.dtype == bool_:
        return _masked(x, asarray(key, device=common_device("assignment", (x, key))).node, new)
    items, _ = _parse(x, key)
    if any(isinstance(item, Tensor) for item in items):
        raise NotImplementedError("assignment takes integers, slices or one mask; for index arrays, use tc.where")
    region = _region(items)
    while len(new.shape) > len(region) and new.shape[0] == 1:
        new = views.reshape(new, new.shape[1:])
    require_broadcastable("assignment", new.shape, region)
    if 0 in region:
        return x
    ranges = [range(item, item + 1) if isinstance(item, int) else item for item in items if item is not None]
    return wrap(place(new, region, [steps for steps in ranges if isinstance(steps, range)], x.node), x.device)


def place(value: Node, region: Shape, ranges: Sequence[range], background: Node) -> Node:
    """`background` with `value`, broadcast to `region`, at `ranges`: padded views of it and of a mask."""
    sizes = tuple(len(steps) for steps in ranges)
    distances = [
        i - steps.start if steps.step > 0 else steps.start - i for i, steps in zip(index.axes(background.shape), ranges)
    ]
    at = tuple(index.floor_div(distance, abs(steps.step)) for distance, steps in zip(distances, ranges))
    if value.shape or sizes == background.shape:
        value = views.reindex(views.reshape(views.broadcast(value, region), sizes), at, background.shape)
    if sizes == background.shape:
        return value
    gaps = tuple(index.modulo(x, abs(steps.step)) for x, steps in zip(distances, ranges) if abs(steps.step) > 1)
    inside = graph.view(graph.constant(True, bool_, sizes + (1,) * len(gaps)), at + gaps, background.shape)
    return graph.elementwise("where", inside, value, background)


def _masked(x: Tensor, mask: Node, value: Node) -> Tensor:
    _check_mask(mask.shape, x.shape[: len(mask.shape)])
    rest = x.shape[len(mask.shape) :]
    if len(value.shape) > len(rest) and value.shape[0] != 1:
        raise NotImplementedError("assignment through a mask takes one value for all that it selects; use tc.where")
    require_broadcastable("assignment", value.shape, (1, *rest))
    value = views.reshape(value, value.shape[1:]) if len(value.shape) > len(rest) else value
    chosen = views.broadcast(views.reshape(mask, mask.shape + (1,) * len(rest)), x.shape)
    value = views.broadcast(value, x.shape) if value.shape else value
    return wrap(graph.elementwise("where", chosen, value, x.node), x.device)


def take(x: Any, indices: Any, /, axis: int | None = None) -> Tensor:
    """The slices of `x` at `indices` along an axis, or with None, the elements of `x` as one row."""
    x = asarray(x, device=common_device("take", (x, indices)))
    x = ravel(x) if axis is None else x
    axis = as_axis("take", 0 if axis is None else axis, x.ndim)
    return select(x, (slice(None),) * axis + (indices,))


def take_along_axis(x: Any, indices: Any, /, axis: int | None = -1) -> Tensor:
    """For each line of `x` along an axis, the elements at the matching line of `indices`."""
    x = asarray(x, device=common_device("take_along_axis", (x, indices)))
    x = ravel(x) if axis is None else x
    axis = as_axis("take_along_axis", 0 if axis is None else axis, x.ndim)
    chosen = _positions(x, axis, _as_index_array(indices))
    if chosen.ndim != x.ndim:
        raise ValueError(f"take_along_axis: the shapes {x.shape} and {chosen.shape} differ in their number of axes")
    shape = _broadcast_indices([(*x.shape[:axis], 1, *x.shape[axis + 1 :]), chosen.shape])
    positions = [graph.iota(index.ZERO if n == 1 else i, shape) for i, n in zip(index.axes(shape), x.shape)]
    positions[axis] = views.broadcast(chosen.node, shape)
    return _gather(x, positions)


def _gather(x: Tensor, positions: Sequence[Node]) -> Tensor:
    if positions[0].size == 0:
        return wrap(graph.constant(0, x.dtype, positions[0].shape), x.device)
    return wrap(graph.gather(x.node, positions), x.device)


def _broadcast_indices(shapes: Sequence[Shape]) -> Shape:
    try:
        return broadcast("indexing", shapes)
    except ValueError as error:
        raise IndexError(*error.args) from None


def _region(items: Sequence[Item]) -> Shape:
    """The sizes of the axes that slices keep and None adds."""
    return tuple(1 if item is None else len(item) for item in items if item is None or isinstance(item, range))


def _sliced(node: Node, items: Sequence[Item]) -> Node:
    shape = _region(items)
    at, source = iter(index.axes(shape)), []
    for item in items:
        if isinstance(item, int):
            source.append(index.literal(item))
        elif isinstance(item, range):
            source.append(next(at) * item.step + item.start)
        else:
            next(at)
    return views.reindex(node, tuple(source), shape)


def _parse(x: Tensor, key: Any) -> tuple[list[Item], bool]:
    """An item for each axis of `x` and each new one, and whether the integers and arrays stand side by side."""
    parts = [_as_part(part) for part in (key if isinstance(key, tuple) else (key,))]
    picked = [place for place, part in enumerate(parts) if isinstance(part, (int, Tensor, np.ndarray))]
    used = sum(part.ndim if _is_mask(part) else part is not None and part is not ... for part in parts)
    ellipses = sum(part is ... for part in parts)
    if ellipses > 1:
        raise IndexError("an index can have only one ellipsis")
    if used > x.ndim:
        raise IndexError(f"too many indices: {used} for a tensor of shape {x.shape}")
    items: list[Item] = []
    for part in parts if ellipses else [*parts, ...]:
        axis = sum(item is not None for item in items)
        if part is None:
            items.append(None)
        elif part is ...:
            items += [range(size) for size in x.shape[axis : axis + x.ndim - used]]
        elif isinstance(part, slice):
            steps = range(x.shape[axis])[part]
            items.append(steps if len(steps) > 1 else range(steps[0], steps[0] + 1) if steps else range(0))
        elif isinstance(part, int):
            _check_bounds(x, axis, part)
            items.append(part % x.shape[axis])
        elif _is_mask(part):
            _check_mask(part.shape, x.shape[axis : axis + part.ndim])
            items += [asarray(positions, device=x.device) for positions in np.nonzero(part)]
        else:
            items.append(_positions(x, axis, part))
    return items, not picked or picked[-1] - picked[0] < len(picked)


def _as_part(part: Any) -> Any:
    if part is None or part is ... or isinstance(part, slice):
        return part
    if isinstance(part, (int, np.integer)) and not isinstance(part, bool):
        return operator.index(part)
    found = _as_index_array(part)
    if found.dtype == bool_ and (isinstance(found, Tensor) or not found.ndim):
        raise NotImplementedError(
            "the shape of x[mask] depends on the mask's elements; use tc.where(mask, x, 0), or x[mask.numpy()]"
        )
    return found


def _as_index_array(part: Any) -> Tensor | np.ndarray[Any, Any]:
    if isinstance(part, Tensor):
        return part
    if not isinstance(part, (list, tuple, range, np.ndarray, np.generic, int)):
        raise IndexError(f"an index is made of integers, slices, None, ... and arrays, not {type(part).__name__}")
    found = host_array(part)
    return found.astype(np.int64) if found.size == 0 and not isinstance(part, np.ndarray) else found


def _is_mask(part: Any) -> bool:
    return isinstance(part, np.ndarray) and part.dtype == np.bool_


def _check_mask(shape: Shape, covered: Shape) -> None:
    if shape != covered:
        raise IndexError(f"a mask of shape {shape} does not match the axes {covered} that it indexes")


def _check_bounds(x: Tensor, axis: int, *positions: int) -> None:
    for position in positions:
        if not -x.shape[axis] <= position < x.shape[axis]:
            raise IndexError(f"index {position} is out of range for axis {axis} of shape {x.shape}")


def _positions(x: Tensor, axis: int, indices: Tensor | np.ndarray[Any, Any]) -> Tensor:
    """An index array as int64 beside `x`. One that is still on the host has its range checked now."""
    if indices.dtype.kind not in "iu":
        raise IndexError(f"an index array holds integers, not {indices.dtype}")
    if indices.size and isinstance(indices, np.ndarray):
        _check_bounds(x, axis, int(indices.min()), int(indices.max()))
    elif indices.size and x.shape[axis] == 0:
        raise IndexError(f"every index is out of range for axis {axis} of shape {x.shape}")
    device = common_device("indexing", (x, indices))
    return Tensor(cast(asarray(indices, device=device).node, int64), device)
