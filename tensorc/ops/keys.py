"""What stands between the brackets of an index, checked against a tensor's axes."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..interop import pytorch
from ..ir import graph, index, views
from ..ir.builders import size_node
from ..ir.dtypes import int64, uint64
from ..ir.graph import Node
from ..ir.index import Index, Shape
from ..tensor.numbers import TracedNumber, number_node
from ..tensor.tensor import Tensor
from ..tensor.windows import Window
from .conversion import asarray, cast, first_lazy, host_array
from .manipulation import expand_dims
from .operands import broadcast, common_device, in_range
from .scatters import checked
from .searching import true_places, unravelled

Item = int | range | Tensor | None
"""One part of an index, checked against its axis. None adds an axis."""


class Basic(NamedTuple):
    """An index of integers, slices, None and an ellipsis."""

    at: Index
    shape: Shape
    starts: dict[int, Node]
    """Along some axes, a position that is data is added to `at`."""
    unchecked: frozenset[int]
    """The axes whose start may be negative, or out of range."""

    def read(self, x: Node) -> Node:
        if not self.starts:
            return views.reindex(x, self.at, self.shape)
        if 0 in self.shape:
            return graph.constant(0, x.dtype, self.shape)
        places = [graph.iota(i, self.shape) for i in self.at]
        for axis, start in self.starts.items():
            is_one = self.at[axis] is index.ZERO
            places[axis] = (
                views.broadcast(start, self.shape) if is_one else graph.elementwise("add", places[axis], start)
            )
        return graph.gather(x, places, trusted=not self.unchecked)

    def window(self, x: Tensor) -> Window:
        outer = x._cell.layout
        window = outer.reindexed(self.at, self.shape)
        if not self.starts:
            return window
        starts = {axis: checked(i, x.shape[axis]) if axis in self.unchecked else i for axis, i in self.starts.items()}
        return window._replace(shifts=(*outer.shifts, *((i, outer.strides[axis]) for axis, i in starts.items())))


def is_integer(part: Any) -> bool:
    """A 0-d tensor of integers is one, unless it stands for an array."""
    if type(part) is Tensor:
        return not part.shape and part.dtype.kind in "iu" and not part._cell.is_array
    return isinstance(part, (int, np.integer))


def is_array(part: Any) -> bool:
    return isinstance(part, (Tensor, np.ndarray)) and not is_integer(part)


def is_basic(given: Sequence[Any]) -> bool:
    return not any(map(is_array, given))


def basic(x: Tensor, given: Sequence[Any]) -> Basic:
    """Under `jit`, an argument that is an index, or starts a slice, is data: a new one is no new trace."""
    items: list[Item] = []
    starts: dict[int, Node] = {}
    unchecked: set[int] = set()
    for part, axis in _spelt_out(x, given):
        if type(part) is Tensor:
            starts[axis], part = as_positions(x, axis, part).node, 0
            unchecked.add(axis)
        elif type(part) is TracedNumber:
            _check_bounds(x, axis, part)
            starts[axis], part = number_node(_clamped(part, x.shape[axis]), int64), 0
        elif type(part) is slice and type(part.start) is TracedNumber and (part.step is None or part.step > 0):
            size = x.shape[axis]
            first, last = _clamped(part.start, size), size if part.stop is None else _clamped(part.stop, size)
            starts[axis], part = number_node(first, int64), slice(0, max(last - first, 0), part.step)
        items.append(_item(x, axis, part))
    if unchecked:
        places = in_range(x, [starts[axis] if axis in unchecked else size_node(0) for axis in range(x.ndim)])
        starts |= {axis: places[axis] for axis in unchecked}
    shape = _region(items)
    own = iter(index.axes(shape))
    at = []
    for item in items:
        if isinstance(item, int):
            at.append(index.literal(item))
        elif isinstance(item, range):
            at.append(next(own) * item.step + item.start)
        else:
            next(own)
    return Basic(tuple(at), shape, starts, frozenset(unchecked))


def _as_int(number: Any) -> Any:
    return number.tape.record(operator.index, number) if type(number) is TracedNumber else operator.index(number)


def _clamped(bound: Any, size: int) -> Any:
    bound = _as_int(bound)
    bound = bound + size if bound < 0 else bound
    return 0 if bound < 0 else size if bound > size else bound


def positions(x: Tensor, given: Sequence[Any]) -> list[Node]:
    """For each axis of `x`, the position that each element of x[key] has along it, if the key holds arrays."""
    items, adjacent = _parse(x, given)
    picked = [item for item in items if isinstance(item, (int, Tensor))]
    block = broadcast_indices([item.shape for item in picked if isinstance(item, Tensor)])
    kept = _region(items)
    start = next(place for place, item in enumerate(items) if isinstance(item, (int, Tensor))) if adjacent else 0
    shape = (*kept[:start], *block, *kept[start:])
    at = index.axes(shape)
    others, end = iter(at[:start] + at[start + len(block) :]), start + len(block)
    found = []
    for item in items:
        if isinstance(item, Tensor):
            own = tuple(index.ZERO if n == 1 else i for i, n in zip(at[end - item.ndim : end], item.shape))
            found.append(views.reindex(item.node, own, shape))
        elif isinstance(item, int):
            found.append(graph.iota(index.literal(item), shape))
        elif item is None:
            next(others)
        else:
            found.append(graph.iota(next(others) * item.step + item.start, shape))
    return found


def broadcast_indices(shapes: Sequence[Shape]) -> Shape:
    try:
        return broadcast("indexing", shapes)
    except ValueError as error:
        raise IndexError(*error.args) from None


def _region(items: Sequence[Item]) -> Shape:
    """The sizes of the axes that slices keep and None adds."""
    return tuple(1 if item is None else len(item) for item in items if item is None or isinstance(item, range))


def parts(key: Any) -> list[Any]:
    found = [_as_part(part) for part in (key if isinstance(key, tuple) else (key,))]
    if sum(part is ... for part in found) > 1:
        raise IndexError("an index can have only one ellipsis")
    return found


def _width(part: Any) -> int:
    """How many axes a part of an index takes, if it is no ellipsis."""
    return part.ndim if is_mask(part) else part is not None and part is not ...


def first_axes(x: Tensor, parts: Sequence[Any]) -> list[int]:
    """The axis of `x` at which each part begins."""
    spare = x.ndim - sum(map(_width, parts))
    return [0, *itertools.accumulate(spare if part is ... else _width(part) for part in parts)]


def without_flags(x: Tensor, parts: list[Any]) -> tuple[Tensor, list[Any]]:
    """A 0-d mask acts as a mask of one element, on a new axis of size 1."""
    flags = [place for place, part in enumerate(parts) if is_mask(part) and not part.ndim]
    if not flags:
        return x, parts
    axes = first_axes(x, parts)
    added = [axes[place] + earlier for earlier, place in enumerate(flags)]
    return expand_dims(x, added), [part[None] if place in flags else part for place, part in enumerate(parts)]


def _spelt_out(x: Tensor, given: Sequence[Any]) -> list[tuple[Any, int]]:
    """Each part and the axis at which it begins, with slices for the ellipsis and for the axes that are left."""
    spare = x.ndim - sum(map(_width, given))
    if spare < 0:
        raise IndexError(f"too many indices: {x.ndim - spare} for a tensor of shape {x.shape}")
    place = next((place for place, part in enumerate(given) if part is ...), len(given))
    whole = [*given[:place], *[slice(None)] * spare, *given[place + 1 :]]
    return list(zip(whole, itertools.accumulate(map(_width, whole), initial=0)))


def _item(x: Tensor, axis: int, part: Any) -> Item:
    if part is None:
        return None
    if isinstance(part, slice):
        steps = range(x.shape[axis])[part]
        return steps if len(steps) > 1 else range(steps[0], steps[0] + 1) if steps else range(0)
    _check_bounds(x, axis, part)
    return operator.index(part) % x.shape[axis]


def _parse(x: Tensor, given: Sequence[Any]) -> tuple[list[Item], bool]:
    """An item for each axis of `x` and each new one, and whether the integers and arrays stand side by side."""
    picked = [place for place, part in enumerate(given) if is_integer(part) or is_array(part)]
    items: list[Item] = []
    for part, axis in _spelt_out(x, given):
        if is_mask(part):
            check_mask(part.shape, x.shape[axis : axis + part.ndim])
            mask = asarray(part, device=common_device("indexing", (x, part)))
            items += unravelled(true_places("x[mask]", mask), mask.shape)
        else:
            is_data = isinstance(part, (Tensor, np.ndarray))
            items.append(as_positions(x, axis, part) if is_data else _item(x, axis, part))
    return items, not picked or picked[-1] - picked[0] < len(picked)


def _as_part(part: Any) -> Any:
    if part is None or part is ... or isinstance(part, slice):
        return part
    if isinstance(part, (int, np.integer)) and not isinstance(part, bool):
        return part if issubclass(type(part), TracedNumber) else operator.index(part)
    return as_index_array(part)


def as_index_array(part: Any) -> Tensor | np.ndarray[Any, Any]:
    if isinstance(part, Tensor):
        return part
    if pytorch.is_tensor(part):
        raise pytorch.mixed("indexing")
    if not isinstance(part, (list, tuple, range, np.ndarray, np.generic, int)):
        raise IndexError(f"an index is made of integers, slices, None, ... and arrays, not {type(part).__name__}")
    if isinstance(part, (list, tuple)) and type(first_lazy(part)) is Tensor:
        return asarray(part)
    if np.asarray(part).dtype.kind not in "biufc":
        raise IndexError(f"an index array holds integers, not {np.asarray(part).dtype}")
    found = host_array(part)
    return found.astype(np.int64) if found.size == 0 and not isinstance(part, np.ndarray) else found


def is_mask(part: Any) -> bool:
    return isinstance(part, (Tensor, np.ndarray)) and part.dtype.kind == "b"


def check_mask(shape: Shape, covered: Shape) -> None:
    if shape != covered:
        raise IndexError(f"a mask of shape {shape} does not match the axes {covered} that it indexes")


def _check_bounds(x: Tensor, axis: int, *positions: Any) -> None:
    for position in positions:
        if not -x.shape[axis] <= position < x.shape[axis]:
            raise IndexError(f"index {position} is out of range for axis {axis} of shape {x.shape}")


def as_positions(x: Tensor, axis: int, indices: Tensor | np.ndarray[Any, Any]) -> Tensor:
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
