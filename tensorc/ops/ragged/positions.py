"""Indices and slices that are traced, as positions in a tensor that is no view."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

from ...ir import graph, index, views
from ...ir.builders import expand, seldom
from ...ir.dtypes import int64, uint64
from ...ir.extents import ALWAYS, positions_read, unmarked
from ...ir.graph import Node
from ...ir.index import Shape
from ...ir.scalar import Expr
from ...ir.updates import LEAST_SIZE
from ...ir.walk import walk
from ...runtime.device import Device
from ...tensor import intervals
from ...tensor.checks import checking
from ...tensor.linear import Linear, chosen, consulted, is_negative, larger, linear, number, smaller, steps_in
from ...tensor.numbers import TracedNumber, known, number_node
from ...tensor.tensor import Tensor
from ...tensor.windows import Window

ZERO = Linear()
_LONG_LINE = 128


def as_linear(x: Any) -> Linear:
    """An integer of any kind."""
    x = known(x)
    if type(x) is TracedNumber:
        return linear(number_node(x.tape.record(operator.index, x), int64))
    if type(x) is not Tensor:
        return Linear(max(min(operator.index(x), 2**62), -(2**62)))
    if x.shape or x.dtype.kind not in ("biu" if x._is_weak else "iu"):
        raise TypeError(f"only a 0-d tensor of integers is an index, not {x.dtype} of shape {x.shape}")
    node = graph.elementwise("minimum", x.node, graph.constant(2**62, uint64)) if x.dtype is uint64 else x.node
    consulted.update(steps_in([node]))
    return linear(graph.cast(node, int64))


def checked(at: Linear, size: Linear, device: Device, message: str) -> tuple[Linear, Node]:
    """An index counted from the front, and whether that is in range. If it is not, that is an `IndexError`."""
    wrapped = chosen(seldom(is_negative(at)), at + size, at)
    may_precede = at.least() < 0 and (at + size).least() < 0
    may_follow = (at - size).greatest() >= 0 and at.greatest() >= 0
    if not (may_precede or may_follow):
        return wrapped, ALWAYS
    ends = [graph.cast(x.node(), uint64 if may_precede else int64) for x in (size, wrapped)]  # one test for both
    outside = seldom(graph.elementwise("less_equal", *ends) if may_follow else is_negative(wrapped))
    with checking(device) as checks:
        checks.add(outside, IndexError, message)
    return wrapped, graph.elementwise("bitwise_invert", outside)


class Span(NamedTuple):
    """What a slice takes of an axis. Its start may be anything if it takes nothing."""

    start: Linear
    step: Linear
    length: Linear
    bound: int


def span(part: slice, size: Linear, bound: int, device: Device) -> Span:
    """The slice of an axis whose `size` is at most `bound`, clipped as NumPy does."""
    start, stop, given = (None if x is None else as_linear(x) for x in (part.start, part.stop, part.step))
    step = given or Linear(1)
    if step.value == 0:
        raise ValueError("slice step cannot be zero")
    if step.least() <= 0 <= step.greatest():
        with checking(device) as checks:
            checks.add(graph.elementwise("equal", step.node(), number(0)), ValueError, "slice step cannot be zero")
    is_back = is_negative(step)

    def end(at: Linear, least: int) -> Linear:
        return chosen(is_negative(at), larger(at + size, Linear(least)), at)

    def run(back: bool) -> tuple[Linear, Linear]:
        if back:
            first = size - 1 if start is None else smaller(end(start, -1), size - 1)
            return first, first - (Linear(-1) if stop is None else end(stop, -1))
        first = ZERO if start is None else end(start, 0)
        return first, (size if stop is None else smaller(end(stop, 0), size)) - first

    ways = [bool(is_back.value)] * 2 if is_back.kind == "constant" else [True, False]
    first, distance = (chosen(is_back, a, b) for a, b in zip(*map(run, ways)))
    pace = larger(chosen(is_back, step * -1, step), Linear(1))
    length = steps(larger(distance, ZERO), pace)
    bound = min(bound, distance.greatest())
    if start and stop and not any(ways) and (stop.least() >= 0 or (stop - start).least() >= 0):
        bound = min(bound, (stop - start).greatest())
    return Span(first, step, length, max(-(-bound // max(pace.least(), 1)), 0))


def steps(distance: Linear, pace: Linear) -> Linear:
    """How many steps of a positive `pace` start within a `distance`."""
    if distance.value is not None and pace.value is not None:
        return Linear(-(-distance.value // pace.value))
    if pace.value == 1:
        return distance
    return linear(graph.elementwise("floor_divide", (distance - 1).node(), pace.node())) + 1


def stepped(start: Node | None, step: Node | int, at: Expr, offset: int, shape: Shape) -> Node:
    """The positions `start + offset + step * at`, in one form for each value."""
    if not isinstance(step, int):
        rest = stepped(start, 0, at, offset, shape)
        return graph.elementwise("add", graph.elementwise("multiply", graph.iota(at, shape), step), rest)
    own = at * step + offset
    if start is None:
        return graph.iota(own, shape)
    return expand(start, (), shape) if own is index.ZERO else graph.elementwise("add", graph.iota(own, shape), start)


def located(window: Window, cell: Shape, at: Sequence[Node], shape: Shape) -> tuple[Shape, list[Node]]:
    """Some elements of a window, in the cell or else in the cell as one row: its shape, and their positions there.

    `at` has their positions along each axis of the window.
    """
    frame = cell if _moves(window, cell) is not None else (math.prod(cell),)
    moves = _moves(window, frame, is_sure=True)
    assert moves is not None
    given, found = dict(zip(index.axes(window.shape), at)), []
    for place, shifts in zip(index.unflatten(window.flat, frame), moves):
        parts, offset = index.terms(place)
        static = index.combine([(given[x].attr, c) for x, c in parts.items() if given[x].kind == "iota"], offset)
        data = [(given[x], c) for x, c in parts.items() if given[x].kind != "iota"] + shifts
        terms = [x if c == 1 else graph.elementwise("multiply", x, number(c)) for x, c in data]
        terms = [graph.iota(static, shape)] * (static is not index.ZERO or not terms) + terms
        total = functools.reduce(functools.partial(graph.elementwise, "add"), terms)
        found.append(total if total.shape == shape else expand(total, (), shape))
    return frame, found


def _moves(window: Window, frame: Shape, is_sure: bool = False) -> list[list[tuple[Node, int]]] | None:
    """The window's shifts along each axis of a frame, if no step of it carries from one axis into another."""
    places, moves = index.unflatten(window.flat, frame), [list[tuple[Node, int]]() for _ in frame]
    for shift, stride in window.shifts:
        sizes = (math.prod(frame[axis + 1 :]) for axis in range(len(frame)))
        axis, size = next(((n, size) for n, size in enumerate(sizes) if frame[n] > 1 and not stride % size), (0, 0))
        moves[axis] += [(shift, stride // size)] if stride and size else []
    for place, shifts, size in zip(places, moves, frame) if not is_sure else ():
        reaches = [c * (intervals.noted(shift) or (0, size))[1] for shift, c in shifts]
        low, high = (bound + sum(pick(x, 0) for x in reaches) for bound, pick in zip(place.bounds, (min, max)))
        if index.divisions([place]) or low < 0 or high >= size:
            return None
    return moves


def taken(cell: Node, frame: Shape, positions: Sequence[Node], shape: Shape) -> Node:
    """The elements at trusted positions. Those that were just written there are not read again."""
    source = views.reshape(cell, frame)
    if source.kind == "put" and source.args[2] is ALWAYS and source.args[3:] == tuple(positions) and source.attr.unique:
        return source.args[1]
    if all(x.kind == "iota" for x in positions):
        return views.reindex(source, tuple(x.attr for x in positions), shape)
    return graph.gather(source, positions, trusted=True)


def replaced(cell: Node, frame: Shape, value: Node, keep: Node, positions: Sequence[Node], unique: bool = True) -> Node:
    """`cell` with `value` at trusted positions."""
    target = views.reshape(cell, frame)
    if target.kind == "put" and target.args[2:] == (keep, *positions) and unique and not _reads(value, target):
        target = target.args[0]
    if unmarked(value).args[:1] == (target,) and positions_read(unmarked(value)) == tuple(positions):
        return views.reshape(target, cell.shape)
    return views.reshape(graph.put(target, value, keep, positions, graph.Put(unique)), cell.shape)


def _reads(value: Node, source: Node) -> bool:
    return source in walk([value], stop=lambda x: x.serial <= source.serial)


def is_plain(window: Window, cell: Node) -> bool:
    return bool(window.size and cell.shape) and window.part is None and window.dtype is cell.dtype


def read(window: Window, cell: Node) -> Node:
    """As `Window.read`, with a position for each axis of the cell, so that a loop can tell its rounds apart."""
    if not is_plain(window, cell) or (not window.shifts and 2 * window.size > cell.size):
        return window.read(cell)
    return taken(cell, *located(window, cell.shape, _own(window), window.shape), window.shape)


def written(window: Window, cell: Node, value: Node) -> Node:
    """The same for `Window.written`. It costs what the window holds."""
    if not is_plain(window, cell) or window.size == cell.size:
        return window.written(cell, value)
    if _is_stencil(window, cell, value):
        return window.written(cell, value)
    frame, positions = located(window, cell.shape, _own(window), window.shape)
    return replaced(cell, frame, value, ALWAYS, positions)


def _is_stencil(window: Window, cell: Node, value: Node) -> bool:
    """Whether most of a large cell is made from its other elements.

    In place that takes two passes, through a temporary. A new cell takes one, with masks at the ends of its lines.
    """
    if window.shifts or 2 * window.size <= cell.size or cell.size < LEAST_SIZE or window.shape[-1] < _LONG_LINE:
        return False
    own = window.read(cell)
    fused = walk([value], stop=lambda x: x.serial <= cell.serial or x.kind not in ("map", "view", "concat"))
    return any(x.kind == "view" and x.args[0] is cell and x is not own and 2 * x.size > cell.size for x in fused)


def _own(window: Window) -> list[Node]:
    return [graph.iota(var, window.shape) for var in index.axes(window.shape)]
