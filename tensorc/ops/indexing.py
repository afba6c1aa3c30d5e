"""Reading, assigning and adding by index. Slices are views and `where`s; integer arrays are gathers and scatters."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..ir import graph, index, views
from ..ir.dtypes import bool_, int64, uint64
from ..ir.graph import Node
from ..ir.index import Shape
from ..ir.pieces import size_node
from ..tensor import context
from ..tensor.errstate import raising
from ..tensor.promotion import NUMBERS
from ..tensor.tensor import Tensor, wrap
from .conversion import asarray, cast, first_lazy, host_array
from .float_errors import check_accumulation
from .manipulation import expand_dims, ravel
from .operands import as_axis, as_shape, broadcast, common_device, in_range, require_broadcastable
from .scatters import scatter_at
from .searching import true_places, unravelled
from .ufuncs import takes_out

Item = int | range | Tensor | None
"""One part of an index, checked against its axis. None adds an axis."""
_LONG_CHAIN = 256
_KINDS = {"b": 0, "u": 1, "i": 1, "f": 2, "c": 3}


def select(x: Tensor, key: Any) -> Tensor:
    """x[key], by NumPy's rules."""
    x, parts = _without_flags(x, _parts(key))
    items, adjacent = _parse(x, parts)
    if not any(isinstance(item, Tensor) for item in items):
        result = wrap(_sliced(x.node, items), x.device)
        if result.shape:
            result._is_slice = True
        return result
    return _gather(x, _selected(items, adjacent))


def _selected(items: Sequence[Item], adjacent: bool) -> list[Node]:
    """For each axis of `x`, the position that each element of x[key] has along it."""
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
    return positions


def updated(x: Tensor, key: Any, value: Any) -> Tensor:
    """What `x` is after x[key] = value."""
    new = asarray(value, x.dtype, device=common_device("assignment", (x, value))).node
    grown, parts = _without_flags(x, _parts(key))
    if grown is not x:
        return updated(grown, tuple(parts), Tensor(new, x.device)).reshape(x.shape)
    arrays = [part for part in parts if isinstance(part, (Tensor, np.ndarray))]
    if len(arrays) == 1 and _is_mask(mask := arrays[0]):
        if len(parts) == 1 and len(new.shape) > 1 and mask.ndim == x.ndim:
            raise TypeError(f"assignment through a mask takes one value or a row of them, not the shape {new.shape}")
        if (result := _masked(x, parts, mask, new)) is not None:
            return result
    items, adjacent = _parse(x, parts)
    is_in_python_loop = x.node.depth > _LONG_CHAIN and not context.tracing.get()
    if is_in_python_loop and not arrays and 0 < 8 * math.prod(_region(items)) <= x.size:
        # With the place as data, the rounds of a Python loop are alike, and share their plans.
        items = [asarray(item, device=x.device) if isinstance(item, int) else item for item in items]
    if any(isinstance(item, Tensor) for item in items):
        return _scatter("assignment", x, _selected(items, adjacent), new, adds=False)
    region = _region(items)
    new = _fitted("assignment", new, region)
    if 0 in region:
        return x
    ranges = [range(item, item + 1) if isinstance(item, int) else item for item in items if item is not None]
    return wrap(place(new, region, [steps for steps in ranges if isinstance(steps, range)], x.node), x.device)


def _fitted(name: str, value: Node, shape: Shape) -> Node:
    """`value` without the leading axes of size 1 that would stop it broadcasting to `shape`."""
    while len(value.shape) > len(shape) and value.shape[0] == 1:
        value = views.reshape(value, value.shape[1:])
    require_broadcastable(name, value.shape, shape)
    return value


def _scatter(name: str, x: Tensor, positions: Sequence[Node], values: Node, adds: bool) -> Tensor:
    shape, positions = positions[0].shape, in_range(x, positions)
    before, updates = x.node, views.broadcast(_fitted(name, values, shape), shape)
    result = wrap(scatter_at(before, positions, updates, adds), x.device)
    if adds and raising():
        check_accumulation(name, result, [before, updates], lambda a, b: scatter_at(a, positions, b, adds))
    return result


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


def _masked(x: Tensor, parts: Sequence[Any], mask: Any, value: Node) -> Tensor | None:
    """If all that a mask selects get one value, that needs no count of them, and is a `where`."""
    place_of_mask = [part is mask for part in parts].index(True)
    key = (*parts[:place_of_mask], *[slice(None)] * mask.ndim, *parts[place_of_mask + 1 :])
    region = select(x, key)
    dropped = sum(isinstance(part, int) - (part is None) for part in parts[:place_of_mask])
    start = _first_axes(x, parts)[place_of_mask] - dropped
    _check_mask(mask.shape, region.shape[start : start + mask.ndim])
    rest = region.shape[start + mask.ndim :]
    if math.prod(value.shape[: max(len(value.shape) - len(rest), 0)]) != 1:
        return None
    flags = asarray(mask, device=common_device("assignment", (x, mask))).node
    chosen = views.broadcast(views.reshape(flags, mask.shape + (1,) * len(rest)), region.shape)
    value = _fitted("assignment", value, rest)
    value = views.broadcast(value, region.shape) if value.shape else value
    return updated(x, key, wrap(graph.elementwise("where", chosen, value, region.node), x.device))


@takes_out
def take(x: Any, /, indices: Any, axis: int | None = None, *, mode: str = "raise") -> Tensor:
    """The slices of `x` at `indices` along an axis, or with None, the elements of `x` as one row.

    An index out of range is an `IndexError`, unless `mode` is "clip" or "wrap".
    """
    x = asarray(x, device=common_device("take", (x, indices)))
    x = ravel(x) if axis is None or not x.ndim else x
    axis = as_axis("take", 0 if axis is None else axis, x.ndim)
    if mode not in ("raise", "clip", "wrap"):
        raise ValueError(f'take: mode is "raise", "clip" or "wrap", not {mode!r}')
    chosen = _as_index_array(indices)
    if chosen.dtype.kind not in "biu":
        raise TypeError(f"take: the indices are integers, not {chosen.dtype}")
    chosen = chosen.astype(np.int64) if chosen.dtype.kind == "b" else chosen
    if mode == "raise" or not x.size:
        return select(x, (slice(None),) * axis + (chosen,))
    given = asarray(chosen, device=x.device)
    chosen, last = _positions(x, axis, given), Tensor(size_node(x.shape[axis] - 1), x.device)
    if given.dtype.bits == 32 and x.shape[axis] < 2**31:  # twice as many fit in a vector
        chosen, last = given, last.astype(given.dtype)
    chosen = chosen.clip(0 if given.dtype.kind == "i" else None, last) if mode == "clip" else chosen % (last + 1)
    return _gather(x, _selected(*_parse(x, (slice(None),) * axis + (chosen,))), trusted=True)


def take_along_axis(x: Any, /, indices: Any, axis: int | None = -1) -> Tensor:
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


def scatter_add(x: Any, indices: Any, updates: Any, /, axis: int = 0) -> Tensor:
    """`x` with `updates` added at `indices` along an axis. As in `np.add.at`, a repeated index adds each time.

    `indices` is an array, or a tuple that indexes the axes from `axis` on. The sums have the same bits on every run.

    >>> import tensorc as tc
    >>> tc.scatter_add(tc.zeros(3, device="reference"), [0, 2, 0], [1.0, 2.0, 3.0]).tolist()
    [4.0, 0.0, 2.0]
    """
    parts = indices if isinstance(indices, tuple) else (indices,)
    x = asarray(x, device=common_device("scatter_add", (x, *parts, updates)))
    key = _parts((slice(None),) * as_axis("scatter_add", axis, x.ndim) + parts)
    return _scatter("scatter_add", x, _selected(*_parse(x, key)), _addends(updates, x), adds=True)


def _addends(updates: Any, x: Tensor) -> Node:
    """`updates` in the dtype of `x`, which as for `+=` must be of their kind or a wider one."""
    given = asarray(updates, device=x.device)
    if given.size and _KINDS[given.dtype.kind] > _KINDS[x.dtype.kind]:
        raise TypeError(f"scatter_add: updates of dtype {given.dtype} do not fit in {x.dtype}")
    return asarray(updates if isinstance(updates, NUMBERS) else given, x.dtype, device=x.device).node


def segment_sum(data: Any, segment_ids: Any, num_segments: int | None = None) -> Tensor:
    """The sum of the rows of `data` that have each id in `range(num_segments)`. Any other id is an `IndexError`.

    The ids come in any order. Without `num_segments` the greatest id is read, which a traced function cannot do.

    >>> import tensorc as tc
    >>> tc.segment_sum(tc.asarray([1, 2, 3], device="reference"), [2, 0, 2]).tolist()
    [2, 0, 4]
    """
    data = asarray(data, device=common_device("segment_sum", (data, segment_ids)))
    ids = _as_index_array(segment_ids)
    if ids.dtype.kind not in "iu":
        raise TypeError(f"segment_sum: the ids are integers, not {ids.dtype}")
    if ids.shape != data.shape[: ids.ndim]:
        raise ValueError(f"segment_sum: ids of shape {ids.shape} do not match the first axes of shape {data.shape}")
    if num_segments is None:
        num_segments = max(int(ids.max()) + 1, 0) if ids.size else 0
    shape = as_shape("segment_sum", (num_segments, *data.shape[ids.ndim :]))
    if isinstance(ids, Tensor):  # a negative id must not count from the end
        ids = ids.astype(int64)
        past_end = graph.iota(index.literal(shape[0]), ())
        ids = Tensor(graph.elementwise("where", (ids < 0).node, past_end, ids.node), ids.device)
    elif ids.size and ids.min() < 0:
        raise IndexError(f"segment_sum: id {ids.min()} is out of range for {shape[0]} segments")
    dtype = int64 if data.dtype is bool_ else data.dtype
    return scatter_add(Tensor(graph.constant(0, dtype, shape), data.device), ids, data)


def _gather(x: Tensor, positions: Sequence[Node], trusted: bool = False) -> Tensor:
    if positions[0].size == 0:
        return wrap(graph.constant(0, x.dtype, positions[0].shape), x.device)
    return wrap(graph.gather(x.node, positions if trusted else in_range(x, positions), trusted), x.device)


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


def _parts(key: Any) -> list[Any]:
    parts = [_as_part(part) for part in (key if isinstance(key, tuple) else (key,))]
    if sum(part is ... for part in parts) > 1:
        raise IndexError("an index can have only one ellipsis")
    return parts


def _width(part: Any) -> int:
    """How many axes a part of an index takes, if it is no ellipsis."""
    return part.ndim if _is_mask(part) else part is not None and part is not ...


def _first_axes(x: Tensor, parts: Sequence[Any]) -> list[int]:
    """The axis of `x` at which each part begins."""
    spare = x.ndim - sum(map(_width, parts))
    return [0, *itertools.accumulate(spare if part is ... else _width(part) for part in parts)]


def _without_flags(x: Tensor, parts: list[Any]) -> tuple[Tensor, list[Any]]:
    """A 0-d mask acts as a mask of one element, on a new axis of size 1."""
    flags = [place for place, part in enumerate(parts) if _is_mask(part) and not part.ndim]
    if not flags:
        return x, parts
    axes = _first_axes(x, parts)
    added = [axes[place] + earlier for earlier, place in enumerate(flags)]
    return expand_dims(x, added), [part[None] if place in flags else part for place, part in enumerate(parts)]


def _parse(x: Tensor, parts: Sequence[Any]) -> tuple[list[Item], bool]:
    """An item for each axis of `x` and each new one, and whether the integers and arrays stand side by side."""
    picked = [place for place, part in enumerate(parts) if isinstance(part, (int, Tensor, np.ndarray))]
    used = sum(map(_width, parts))
    if used > x.ndim:
        raise IndexError(f"too many indices: {used} for a tensor of shape {x.shape}")
    items: list[Item] = []
    for part in parts if any(part is ... for part in parts) else [*parts, ...]:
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
            mask = asarray(part, device=common_device("indexing", (x, part)))
            items += unravelled(true_places("x[mask]", mask), mask.shape)
        else:
            items.append(_positions(x, axis, part))
    return items, not picked or picked[-1] - picked[0] < len(picked)


def _as_part(part: Any) -> Any:
    if part is None or part is ... or isinstance(part, slice):
        return part
    if isinstance(part, (int, np.integer)) and not isinstance(part, bool):
        return operator.index(part)
    return _as_index_array(part)


def _as_index_array(part: Any) -> Tensor | np.ndarray[Any, Any]:
    if isinstance(part, Tensor):
        return part
    if not isinstance(part, (list, tuple, range, np.ndarray, np.generic, int)):
        raise IndexError(f"an index is made of integers, slices, None, ... and arrays, not {type(part).__name__}")
    if isinstance(part, (list, tuple)) and type(first_lazy(part)) is Tensor:
        return asarray(part)
    if np.asarray(part).dtype.kind not in "biufc":
        raise IndexError(f"an index array holds integers, not {np.asarray(part).dtype}")
    found = host_array(part)
    return found.astype(np.int64) if found.size == 0 and not isinstance(part, np.ndarray) else found


def _is_mask(part: Any) -> bool:
    return isinstance(part, (Tensor, np.ndarray)) and part.dtype.kind == "b"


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
    node = asarray(indices, device=device).node
    if node.dtype is uint64:  # or the largest would wrap, and count from the end
        node = graph.elementwise("minimum", node, graph.constant(2**62, uint64))
    return Tensor(cast(node, int64), device)
