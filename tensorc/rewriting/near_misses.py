"""Words for `explain()` on where a pattern nearly matched, and on what differed there."""

from __future__ import annotations

import enum
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from ..ir.graph import Node, Origin, describe
from ..ir.walk import walk
from .matching import core, is_like, is_same, orders, viewed
from .rewriter import beneath_spreads

_MOST_LISTED = 5
Pair = tuple[Node, Node]
"""A node of the pattern, and the program's in its place."""


class Nearness(enum.IntEnum):
    """How far an attempt to match came."""

    OPERATION = enum.auto()
    OPERANDS = enum.auto()
    SHAPE = enum.auto()
    DETAIL = enum.auto()
    CONDITION = enum.auto()


class Miss(NamedTuple):
    nearness: Nearness
    reason: Callable[[], str]
    """Most are never listed, so the words wait."""


class Misses:
    """The nearest miss at each operation. The views and casts around one count as the same place."""

    def __init__(self) -> None:
        self._nearest: dict[Node, Miss] = {}
        self._origins: dict[Node, Origin] = {}
        self._ignored: set[Node] = set()

    def add(self, node: Node, miss: Miss) -> None:
        place = core(node)
        self._nearest[place] = max(self._nearest.get(place, miss), miss, key=lambda each: each.nearness)
        if node.origin:
            self._origins.setdefault(place, node.origin)

    def ignore(self, nodes: Iterable[Node], but: Iterable[Node]) -> None:
        """They are part of a match, or of its replacement."""
        self._ignored |= {*map(core, nodes)}.difference(map(core, but))

    def lines(self) -> Iterator[str]:
        ranked = sorted(
            (x for x in self._nearest.items() if x[0] not in self._ignored), key=lambda pair: -pair[1].nearness
        )
        lines = list(dict.fromkeys(f"no match{_at(self._origins.get(x))}: {miss.reason()}" for x, miss in ranked))
        yield from lines[:_MOST_LISTED]
        if len(lines) > _MOST_LISTED:
            yield f"it nearly matches in {len(lines) - _MOST_LISTED} more places"


def _at(origin: Origin | None) -> str:
    return f" at {origin}" if origin else ""


class _Overlap(NamedTuple):
    alike: frozenset[Node]
    different: frozenset[Pair]


def outline_miss(outline: Node, node: Node) -> Miss | None:
    """Why an outline does not lie over a node, if just one operation differs and most of it is there."""

    @functools.cache
    def overlap(wanted: Node, found: Node, may_differ: bool) -> _Overlap:
        if wanted.kind == "input":
            return _Overlap(frozenset(), frozenset())
        is_alike = is_like(wanted, found)
        own = _Overlap(frozenset([wanted] * is_alike), frozenset([(wanted, found)] * (not is_alike)))
        if len(wanted.args) != len(found.args) or not (is_alike or may_differ):
            return own
        ways = [
            _joined(own, *(overlap(core(x), core(y), may_differ and is_alike) for x, y in zip(args, found.args)))
            for args in orders(wanted)
        ]
        return min(ways, key=lambda each: (len(each.different), -len(each.alike)))

    alike, different = overlap(top := core(outline), core(node), True)
    if not different:
        return Miss(Nearness.OPERANDS, lambda: "the pattern uses one tensor twice, where the program has two")
    (wanted, found), *others = different
    is_swap = wanted is not top and wanted.kind == found.kind and len(wanted.args) == len(found.args)
    if others or 2 * len(alike) + is_swap <= _operations(top):
        return None
    return Miss(Nearness.OPERATION, lambda: _contrast(_what(wanted), _what(found)))


def _joined(*parts: _Overlap) -> _Overlap:
    return _Overlap(frozenset().union(*(x.alike for x in parts)), frozenset().union(*(x.different for x in parts)))


def _operations(outline: Node) -> int:
    return sum(core(x) is x and x.kind != "input" for x in walk([outline]))


def _what(node: Node) -> str:
    if node.kind == "constant":
        return f"the constant {node.value}"
    if node.kind == "scalar":
        return "a number that may change between calls"
    return "an input" if node.kind == "input" else node.label


def _contrast(wanted: object, found: object) -> str:
    return f"the pattern has {wanted} where the program has {found}"


def detail_miss(built: Node, node: Node, arguments: Sequence[Node]) -> Miss:
    """For the pattern, as built from `arguments`, and a node that has its outline and yet differs."""
    nearness = Nearness.DETAIL if built.shape == node.shape else Nearness.SHAPE
    return Miss(nearness, lambda: _first_difference(built, node, arguments))


def _first_difference(built: Node, node: Node, arguments: Sequence[Node]) -> str:
    while True:
        own, other = viewed(built)[0], viewed(node)[0]
        if own.dtype is not other.dtype:
            return _contrast(own.dtype, other.dtype)
        if own is not other and own in arguments and is_like(own, other):
            return "the pattern uses one tensor twice, where the program has two"
        if not is_like(own, other):
            return _contrast(describe(own, placed=False), describe(other, placed=False))
        if own.kind == "constant" and own.attr != other.attr:
            return _contrast(_what(own), _what(other))
        if own is not other and own.kind in ("scalar", "loop", "external") and own not in arguments:
            return "the pattern holds a loop or a callback, and each of those is like no other"
        if own.kind in ("reduce", "scan") and _axes(own) != _axes(other):
            return _contrast(f"a {own.op} along {_axes(own)}", f"one along {_axes(other)}")
        if not (pairs := min((_unlike(own, args, arguments) for args in orders(other)), key=_distance)):
            break
        built, node = pairs[0]
    if built.shape != node.shape:
        return _contrast(f"the shape {built.shape}", node.shape)
    return f"the program takes the elements of its {describe(other)} in another way"


def _axes(node: Node) -> str:
    return f"the axes {node.attr.axes}" if node.kind == "reduce" else f"the axis {node.attr.axis}"


def _unlike(built: Node, args: Sequence[Node], arguments: Sequence[Node]) -> list[Pair]:
    pairs = zip(map(beneath_spreads, built.args), map(beneath_spreads, args))
    return [(x, y) for x, y in pairs if x is not y and not is_same(x, y, arguments)]


def _distance(pairs: Sequence[Pair]) -> tuple[int, int]:
    return sum(not is_like(core(x), core(y)) for x, y in pairs), len(pairs)
