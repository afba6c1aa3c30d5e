"""Where the rows of a batch lie in a tensor, and whether an index keeps each element in its own row."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import NamedTuple

from . import graph, index, views
from .builders import is_below
from .dtypes import int64
from .graph import Node
from .index import Index, Shape
from .scalar import Expr

_DEEPEST = 24
"""Positions that take more operations than this are not looked into."""


class Rows(NamedTuple):
    """Along `axis`, position p belongs to the row p // stride % length. So a reshape may merge it with other axes."""

    axis: int
    stride: int = 1


class Span(NamedTuple):
    """`size` rows from `start` on, of a batch of `length`."""

    length: int
    start: int
    size: int

    def shape(self, whole: Shape, rows: Rows) -> Shape:
        """That of the span's part of a tensor."""
        return tuple(n // self.length * self.size if axis == rows.axis else n for axis, n in enumerate(whole))

    def in_whole(self, whole: Shape, rows: Rows) -> Index:
        """Where each element of the span's part lies in the whole tensor."""
        at = list(index.axes(self.shape(whole, rows)))
        outer, row, inner = _digits(at[rows.axis], rows.stride, self.size)
        at[rows.axis] = (outer * self.length + row + self.start) * rows.stride + inner
        return tuple(at)

    def in_part(self, position: Expr, stride: int) -> Expr:
        """Where a position along the whole tensor's axis of rows lies in the span's part."""
        outer, row, inner = _digits(position, stride, self.length)
        return (outer * self.size + row - self.start) * stride + inner


def _digits(position: Expr, stride: int, length: int) -> Index:
    row = index.modulo(index.floor_div(position, stride), length)
    return index.floor_div(position, stride * length), row, index.modulo(position, stride)


class Position(NamedTuple):
    """What is known of positions that may be data: each lies from `least` to `least + spread`."""

    least: Expr
    spread: int = 0

    def is_below(self, size: int) -> bool:
        return bool(self.least.bounds[0] >= 0 and self.least.bounds[1] + self.spread < size)


Known = Mapping[Node, Position | None]
"""What is known of the values that a loop has captured."""


def own_rows(position: Position, shape: Shape, stride: int, length: int, others: Index = ()) -> Rows | None:
    """The rows of a tensor of this shape, if each element's position lies in its own row of an axis with this stride.

    Neither the place within that row nor the `others` of an index may then depend on which row it is.
    """
    row, at = index.position("row", length), index.axes(shape)
    for axis in (axis for axis, var in enumerate(at) if var in position.least.free and not shape[axis] % length):
        for own in divisors(shape[axis] // length):
            outer, inner = index.position("outer", shape[axis] // length // own), index.position("inner", own)
            least, *rest = index.substitute([position.least, *others], {at[axis]: (outer * length + row) * own + inner})
            before, found, within = _digits(least, stride, length)
            stays = found is row and within.bounds[1] + position.spread < stride
            if stays and not any(row in x.free for x in (before, within, *rest)):
                return Rows(axis, own)
    return None


def divisors(n: int) -> list[int]:
    small = [k for k in range(1, math.isqrt(n) + 1) if not n % k]
    return sorted({*small, *(n // k for k in small)})


def known_position(node: Node, given: Known, may_drop: bool = False, depth: int = _DEEPEST) -> Position | None:
    """What indexing and `vmap` make positions of: iotas, plus data that is checked against a size or clipped to it.

    With `may_drop` some may be -1 instead, which a scatter drops.
    """
    if node in given:
        return given[node]
    if node.kind == "iota":
        return Position(node.attr)
    if node.kind == "constant" and node.dtype.kind == "i":
        return Position(index.literal(int(node.value)))
    if not depth or node.dtype is not int64:
        return None
    if node.kind == "view" and not views.is_padded(node):
        found = known_position(node.args[0], given, may_drop, depth - 1)
        moved = dict(zip(index.axes(node.args[0].shape), node.attr))
        return found and found._replace(least=index.substitute([found.least], moved)[0])
    if node.kind == "gather" and len(node.args) == 2 and node.args[0] is views.positions(node.args[0].shape, 0):
        found, size = known_position(node.args[1], given, False, depth - 1), node.args[0].size
        return found if found and found.is_below(size) else Position(index.ZERO, size - 1)
    if node.op == "where":
        return _guarded(node, given, may_drop, depth - 1)
    if node.op == "minimum" and node.args[0].op == "maximum":
        return _clipped(node.args[0].args[1], node.args[1], given, depth - 1)
    if node.op not in ("add", "multiply"):
        return None
    a, b = (known_position(arg, given, False, depth - 1) for arg in node.args)
    if a is None or b is None:
        return None
    if node.op == "add":
        return Position(a.least + b.least, a.spread + b.spread)
    is_factor = b.least.op == "constant" and not b.spread and b.least.attr >= 0
    return Position(a.least * b.least.attr, a.spread * b.least.attr) if is_factor else None


def _clipped(low: Node, high: Node, given: Known, depth: int) -> Position | None:
    least, most = (known_position(x, given, False, depth) for x in (low, high))
    if not (least and most) or least.least.bounds[0] < 0 or most.least.bounds[0] < 0:
        return None
    return Position(index.ZERO, most.least.bounds[1] + most.spread)


def _guarded(node: Node, given: Known, may_drop: bool, depth: int) -> Position | None:
    """where(0 <= x < size, ...), if that surely holds; or a scatter's rows under `vmap`, which are x + starts or -1."""
    condition, inside, outside = node.args
    if condition.op != "bitwise_and" or condition.args[1].op != "less":
        return None
    x, limit = condition.args[1].args
    size = limit.attr.bounds[0] if limit.kind == "iota" else 0
    if condition is not is_below(x, size):
        return None
    if (found := known_position(x, given, False, depth)) and found.is_below(size):
        return known_position(inside, given, may_drop, depth)
    is_moved = inside.op == "add" and inside.args[0] is x and inside.args[1].kind == "iota"
    drops = may_drop and outside is graph.constant(-1, node.dtype)
    return Position(inside.args[1].attr, size - 1) if is_moved and drops else None
