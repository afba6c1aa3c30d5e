"""The ragged tensor: a view, with lengths that are data, of an ordinary one that is as large as they can get."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn, final

from ...ir import graph, index, views
from ...ir.builders import expand
from ...ir.dtypes import DType, bool_, int64
from ...ir.extents import ALWAYS, both, guarded, needed
from ...ir.graph import Node
from ...ir.index import Shape
from ...runtime.device import Device
from ...tensor import context, intervals, windows
from ...tensor.checks import BeyondTrace, checking
from ...tensor.linear import Linear, active, linear, number, steps_in
from ...tensor.tensor import Tensor, wrap, write
from ..scans import cumulative_sum
from . import positions

if TYPE_CHECKING:
    from .methods import Methods
else:
    Methods = object


class Extent(NamedTuple):
    """An axis of `length` elements, in room for `bound`. They come first, or else lie where `flags` are true."""

    length: Node
    bound: int
    flags: Node | None = None

    @classmethod
    def of(cls, length: Linear, bound: int) -> Extent | int:
        """For a length that is never negative."""
        if length.value is not None or bound == 0:
            return min(length.offset, bound) if bound else 0
        return cls(length_node(length), bound)

    @classmethod
    def selecting(cls, flags: Node) -> Extent | int:
        count = graph.reduce_with("add", "sum", _where(flags, graph.constant(1, int64)), (0,), 0)
        intervals.note(count, 0, flags.size)
        return cls(count, flags.size, flags) if flags.size else 0

    def mask(self, shape: Shape, axis: int) -> Node:
        """Which elements of a shape are inside it, if it is that axis."""
        if self.flags is None:
            return graph.elementwise("below", views.positions(shape, axis), self.length)
        return expand(self.flags, [other for other in range(len(shape)) if other != axis], shape)

    def is_like(self, other: Extent | int) -> bool:
        return not isinstance(other, int) and other.length is self.length and other.flags is self.flags

    def compacted(self) -> Extent:
        return self if self.flags is None else Extent(graph.elementwise("irregular", self.length), self.bound)

    def ranks(self, device: Device) -> Node:
        """For a selection: how many selected elements come before each one that is."""
        assert self.flags is not None
        counts = cumulative_sum(Tensor(_where(self.flags, graph.constant(1, int64)), device)).node
        return guarded(self.flags, needed(self.flags, graph.elementwise("subtract", counts, number(1))))

    def order(self, device: Device) -> Node:
        """Its inverse: where each selected element lies."""
        assert self.flags is not None
        blank, places = graph.constant(0, int64, (self.bound,)), views.positions((self.bound,), 0)
        return graph.put(blank, places, self.flags, [self.ranks(device)], graph.Put(covers=True))


Extents = tuple[Extent | int, ...]


def length_node(length: Linear) -> Node:
    """It is zero in the steps that the loops around do not take, and is marked if it follows from data."""
    node = length.node()
    if not all(intervals.count_of(x) or x.kind == "scalar" for x in _leaves(node)):
        node = graph.elementwise("irregular", node)
    return guarded(active(node), node)


def _leaves(node: Node) -> Iterator[Node]:
    """What a length is computed from by arithmetic."""
    if node.kind == "map" and node.op not in ("floor_divide", "cast"):
        for arg in node.args:
            yield from _leaves(arg)
    elif node.op == "floor_divide" and not node.args[1].args and node.args[1].kind != "input":
        yield from _leaves(node.args[0])
    elif node.kind not in ("constant", "iota"):
        yield node


def _where(mask: Node, x: Node) -> Node:
    return graph.elementwise("where", mask, x, graph.constant(0, x.dtype))


def bound_of(extent: Extent | int) -> int:
    return extent if isinstance(extent, int) else extent.bound


def size_of(extent: Extent | int) -> Linear:
    return Linear(extent) if isinstance(extent, int) else linear(extent.length)


def mask_of(extents: Extents, selections: bool = True) -> Node:
    """Which elements count. It is 0-d if all do."""
    shape = tuple(map(bound_of, extents))
    ragged = [(axis, x) for axis, x in enumerate(extents) if not isinstance(x, int)]
    return both(*(x.mask(shape, axis) for axis, x in ragged if selections or x.flags is None))


class Place(NamedTuple):
    """The positions `start + step * i` along an axis of the source, as `i` runs along `axis` of the view."""

    start: Linear = positions.ZERO
    step: Linear = Linear(1)
    axis: int | None = None
    inside: Node = ALWAYS
    """Whether a single position is in range."""
    order: Node | None = None
    """The positions are looked up in this."""


@final
class Ragged(Methods):
    """It acts as a tensor for the functions of `ragged.functions`. Any other asks for its lengths, and is refused."""

    def __init__(self, source: Tensor, extents: Extents, places: Sequence[Place] | None = None) -> None:
        self.source, self.extents = source, extents
        self.places = tuple(Place(axis=axis) for axis in range(source.ndim)) if places is None else tuple(places)

    @property
    def dtype(self) -> DType:
        return self.source.dtype

    @property
    def device(self) -> Device:
        return self.source.device

    @property
    def ndim(self) -> int:
        return len(self.extents)

    @property
    def bounds(self) -> Shape:
        return tuple(map(bound_of, self.extents))

    @property
    def shape(self) -> tuple[Any, ...]:
        return tuple(x if isinstance(x, int) else Tensor(x.length, self.device, weak=True) for x in self.extents)

    @property
    def size(self) -> Any:
        return functools.reduce(lambda a, b: a * b, self.shape) if self.ndim else 1

    def __repr__(self) -> str:
        return f"Tensor(traced, shape={describe(self.extents)}, dtype={self.dtype})"

    def refuse(self, *_: Any, **__: Any) -> NoReturn:
        file, line = context.user_line()
        raise context.NoValue(
            f"{file}:{line} needs the shape of a tensor, and that depends on data: it is {describe(self.extents)}. "
            "Keep the shape with tc.where(mask, x, 0), or do this step outside jit",
            [x.length for x in self.extents if not isinstance(x, int)],
        )

    node = property(refuse)
    __len__ = __iter__ = __bool__ = __array__ = __index__ = __float__ = __int__ = refuse

    def _located(self, window: windows.Window, cell: Shape) -> tuple[Shape, list[Node]]:
        return positions.located(window, cell, [self._positions(x) for x in self.places], self.bounds)

    def _positions(self, place: Place) -> Node:
        shape, moving = self.bounds, place.start - place.start.offset
        at = index.ZERO if place.axis is None else index.axes(shape)[place.axis]
        extent = 1 if place.axis is None else self.extents[place.axis]
        start, step = moving.node() if moving.terms else None, place.step.value or place.step.node()
        found = positions.stepped(start, step, at, place.start.offset, shape)
        if found.kind == "iota" and place.inside is ALWAYS and place.order is None:
            return found
        if isinstance(extent, int):
            found = guarded(both(place.inside, active(found)), found)
        else:
            others = active(found, but=steps_in([extent.length]))
            found = guarded(both(extent.mask(shape, place.axis or 0), place.inside, others), found)
        if place.order is None:
            return found
        is_set = place.inside if isinstance(extent, int) else extent.mask(shape, place.axis or 0)
        return graph.elementwise("guarded", is_set, graph.gather(place.order, [found], trusted=True), number(0))

    def _whole(self) -> tuple[windows.Window, Node, bool]:
        """The window and the node that its positions count in, and whether that is the base's."""
        cell = self.source._cell
        base = (cell.base or cell).current()
        if positions.is_plain(cell.layout, base):
            return cell.layout, base, True
        return windows.whole(cell.shape, cell.dtype), cell.current(), False

    def padded(self) -> Tensor:
        """Its elements now, in the shape of its bounds. The others are anything."""
        if 0 in self.bounds or not self.source.size:
            return Tensor(graph.constant(0, self.dtype, self.bounds), self.device)
        window, cell, _ = self._whole()
        node = positions.taken(cell, *self._located(window, cell.shape), self.bounds)
        return wrap(needed(mask_of(self.extents, False), node) if node.kind == "gather" else node, self.device)

    def assign(self, value: Node) -> None:
        """Give it the elements of a node of its dtype, in the shape of its bounds."""
        self.source._cell.require_writable()
        if not value.size or not self.source.size:
            return
        window, cell, is_base = self._whole()
        keep = both(mask_of(self.extents), *(x.inside for x in self.places))
        frame, at = self._located(window, cell.shape)
        is_same = [x.attr if x.kind == "iota" else None for x in at] == list(index.axes(frame)) and frame == value.shape
        if is_same and any(not isinstance(x, int) and x.flags for x in self.extents):
            node = views.reshape(graph.elementwise("where", keep, value, views.reshape(cell, frame)), cell.shape)
        else:
            node = positions.replaced(cell, frame, value, keep, at)
        base = self.source._cell.base or self.source._cell
        base.write(node) if is_base else write(self.source, node)

    def compacted(self, axes: Sequence[int] | None = None) -> Ragged:
        """The same view, with the selected elements first along these axes."""
        extents, places = list(self.extents), list(self.places)
        for axis, extent in enumerate(self.extents):
            if not isinstance(extent, int) and extent.flags is not None and (axes is None or axis in axes):
                extents[axis], order = extent.compacted(), extent.order(self.device)
                places = [x._replace(order=order) if x.axis == axis else x for x in places]
        return Ragged(self.source, tuple(extents), places)


def describe(extents: Extents) -> str:
    sizes = [str(x) if isinstance(x, int) else f"at most {x.bound}" for x in extents]
    return f"({', '.join(sizes)}{',' * (len(sizes) == 1)})"


def made(padded: Tensor, extents: Sequence[Extent | int]) -> Any:
    """The result of an operation, which is an ordinary tensor if no extent is data."""
    if all(isinstance(x, int) for x in extents):
        return padded
    node = views.broadcast(padded.node, tuple(map(bound_of, extents)))
    return Ragged(wrap(needed(mask_of(tuple(extents), False), node), padded.device), tuple(extents))


def extents_of(x: Tensor | Ragged) -> Extents:
    return x.extents if type(x) is Ragged else x.shape


def common(name: str, operands: Sequence[Extents]) -> Extents:
    """The extents that these broadcast to. `fitted` checks those that are data."""
    found: list[Extent | int] = []
    for place in range(max(map(len, operands)), 0, -1):
        own = [x[-place] for x in operands if len(x) >= place and x[-place] != 1]
        sizes = {x for x in own if isinstance(x, int)}
        ragged = sorted((x for x in own if not isinstance(x, int)), key=lambda x: (x.bound == 1, x.bound))
        if len(sizes) > 1:
            raise ValueError(f"{name}: the shapes {' and '.join(map(describe, operands))} do not broadcast together")
        if sizes or not ragged:
            found.append(min(sizes, default=1))
        else:
            found.append(ragged[0] if all(map(ragged[0].is_like, ragged)) else ragged[0].compacted())
    return tuple(found)


def fitted(name: str, x: Tensor | Ragged, extents: Extents, broadcasts: bool = True) -> Tensor:
    """`x` laid out as the last of these extents are, but for the axes of size 1 that it broadcasts along."""
    extents = extents[len(extents) - x.ndim :]
    differing = [
        axis
        for axis, (own, wanted) in enumerate(zip(extents_of(x), extents))
        if not ((own == 1 and broadcasts) or own == wanted or (not isinstance(own, int) and own.is_like(wanted)))
    ]
    x = x.compacted(differing) if type(x) is Ragged else x
    for axis in differing:
        _require_equal(name, x, axis, extents, broadcasts)
    shape = [1 if own == 1 and broadcasts else bound_of(wanted) for own, wanted in zip(extents_of(x), extents)]
    node = (x.padded() if type(x) is Ragged else x).node
    for axis in differing:
        wanted = extents[axis]
        if not isinstance(wanted, int) and wanted.flags is not None:
            node = _spread(_resized(node, axis, wanted.bound), axis, wanted, x.device)
    return Tensor(views.window(node, [range(n) for n in shape]), x.device)


def _resized(node: Node, axis: int, size: int) -> Node:
    return views.window(node, [range(size if place == axis else n) for place, n in enumerate(node.shape)])


def _spread(node: Node, axis: int, selection: Extent, device: Device) -> Node:
    at = [views.positions(node.shape, place) for place in range(len(node.shape))]
    at[axis] = expand(selection.ranks(device), [place for place in range(len(at)) if place != axis], node.shape)
    return graph.gather(node, at, trusted=True) if node.size else node


def _require_equal(name: str, x: Tensor | Ragged, axis: int, extents: Extents, broadcasts: bool) -> None:
    own, wanted = extents_of(x)[axis], extents[axis]
    a, b = size_of(own), size_of(wanted)
    if a == b:
        return
    message = f"{name}: the shapes {describe(extents_of(x))} and {describe(extents)} differ along an axis"
    if a.value is not None and b.value is not None:
        raise ValueError(message)
    differs = graph.elementwise("not_equal", a.node(), b.node())
    with checking(x.device) as checks:
        if broadcasts:
            ones = [graph.elementwise("equal", size.node(), number(1)) for size in (a, b)]
            is_one = graph.elementwise("bitwise_or", *ones)
            checks.add(both(differs, is_one), BeyondTrace, f"{message}, and a length that is data is not broadcast")
        checks.add(differs, ValueError, message)


def any_of(mask: Node) -> Node:
    """Whether any element holds. It goes axis by axis, so that each loop runs to its own length."""
    while mask.shape:
        mask = graph.reduce_with("bitwise_or", "any", mask, (len(mask.shape) - 1,), False)
    return graph.cast(mask, bool_)


def is_traced(x: Any) -> bool:
    return type(x) is Ragged or (type(x) is Tensor and x._is_traced())
