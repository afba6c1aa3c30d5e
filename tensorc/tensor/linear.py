"""Linear forms of integers, and their bounds. Unlike intervals, they know that `j < i` in `for j in range(i)`.

What they prove holds in the steps that a loop takes. Lanes and GPUs may run others, to no effect, so a position that
was proved goes to memory only through `active`.
"""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

from ..ir import graph, index, views
from ..ir.builders import size_node
from ..ir.dtypes import bool_, int64
from ..ir.extents import both, guarded
from ..ir.graph import Node
from ..ir.index import Index
from ..ir.scalar import Expr
from ..ir.walk import walk
from . import intervals

Atom: TypeAlias = "Node | Expr | tuple[Node, Index]"
"""One number, a part of an element's own index, or an element of a tensor."""

_DEEPEST, _MOST_CASES = 48, 6
_DIVISIONS = {"floor_divide": index.floor_div, "remainder": index.modulo}
_LITERAL = 8
"""Larger numbers are mostly sizes, which kernels take as arguments."""

consulted: weakref.WeakSet[Node] = weakref.WeakSet()
"""The steps that some position has been computed from."""


class Linear:
    """A constant plus multiples of atoms."""

    __slots__ = ("offset", "terms")

    def __init__(self, offset: int = 0, terms: dict[Atom, int] | None = None) -> None:
        self.offset, self.terms = offset, terms or {}

    def __add__(self, other: Linear | int) -> Linear:
        if isinstance(other, int):
            return Linear(self.offset + other, self.terms)
        terms = {atom: self.terms.get(atom, 0) + other.terms.get(atom, 0) for atom in (*self.terms, *other.terms)}
        return Linear(self.offset + other.offset, {atom: c for atom, c in terms.items() if c})

    def __mul__(self, factor: int) -> Linear:
        return Linear(self.offset * factor, {atom: c * factor for atom, c in self.terms.items() if factor})

    def __sub__(self, other: Linear | int) -> Linear:
        return self + other * -1

    def __eq__(self, other: object) -> bool:
        return type(other) is Linear and (self.offset, self.terms) == (other.offset, other.terms)

    def __hash__(self) -> int:
        return hash((self.offset, frozenset(self.terms.items())))

    @property
    def value(self) -> int | None:
        return None if self.terms else self.offset

    def only(self, wanted: Callable[[Any], bool]) -> Linear:
        """Its terms whose atoms are `wanted`, without the constant."""
        return Linear(0, {atom: c for atom, c in self.terms.items() if wanted(atom)})

    def as_index(self) -> Expr | None:
        """If it depends on no data."""
        terms = [(atom, c) for atom, c in self.terms.items() if type(atom) is Expr]
        return index.combine(terms, self.offset) if len(terms) == len(self.terms) else None

    def node(self) -> Node:
        """The same for equal forms. Its atoms are 0-d."""
        parts: list[tuple[Any, int]] = sorted(self.terms.items(), key=lambda term: (term[1] < 0, term[0].serial))  # type: ignore[union-attr]
        terms = [(x if abs(c) == 1 else graph.elementwise("multiply", x, number(abs(c))), c > 0) for x, c in parts]
        if self.offset or not terms:
            terms.insert(0 if terms and not terms[0][1] else len(terms), (number(abs(self.offset)), self.offset >= 0))
        total = terms[0][0] if terms[0][1] else graph.elementwise("negative", terms[0][0])
        for term, adds in terms[1:]:
            total = graph.elementwise("add" if adds else "subtract", total, term)
        return total

    def greatest(self, cases: int = _MOST_CASES) -> int:
        """Inner counters are bounded by outer ones, so the latest atom goes first."""
        for atom in sorted((x for x in self.terms if type(x) is Node), key=lambda x: -x.serial):
            c = self.terms[atom]
            rest = self - Linear(0, {atom: c})
            if (count := intervals.count_of(atom)) is not None and c > 0 and count is not graph.UNCOUNTED:
                return min((rest + (linear(count) - 1) * c).greatest(cases), self._by_intervals())
            if atom.op == "floor_divide" and (by := linear(atom.args[1]).value or 0) > 0 and c > 0 and not c % by:
                return min((rest + linear(atom.args[0]) * (c // by)).greatest(cases), self._by_intervals())
            if atom.op in ("minimum", "maximum", "where") and cases:
                sides = [(rest + linear(x) * c).greatest(cases - 1) for x in atom.args[-2:]]
                is_either = atom.op == ("minimum" if c > 0 else "maximum")
                return min(min(sides) if is_either else max(sides), self._by_intervals())
        return self._by_intervals()

    def least(self) -> int:
        return -(self * -1).greatest()

    def _by_intervals(self) -> int:
        return self.offset + sum(c * _interval(atom)[c > 0] for atom, c in self.terms.items())


def _interval(atom: Atom) -> tuple[int, int]:
    return atom.bounds if type(atom) is Expr else intervals.interval(atom[0] if isinstance(atom, tuple) else atom)  # type: ignore[arg-type]


def number(value: int) -> Node:
    return size_node(value) if _LITERAL < value < 2**30 else graph.constant(value, int64)


def _of_index(x: Expr) -> Linear:
    parts, offset = index.terms(x)
    return Linear(offset, dict[Atom, int](parts.items()))


def _is_small(x: Expr) -> bool:
    return max(map(abs, x.bounds)) < 2**30


def linear(node: Node) -> Linear:
    """Of an int64 node. If it has axes, they are those of `index.axes`."""

    @functools.cache
    def form(x: Node, at: Index, depth: int) -> Linear:
        at = at if x.shape else ()
        if x.kind == "constant":
            return Linear(int(x.value))
        if x.kind == "iota":
            return _of_index(views.iota_value(x, at))
        if depth and x.kind == "view" and x.shape and not views.is_padded(x):
            return form(x.args[0], views.look_through(x, at), depth - 1)
        if depth and x.op in ("guarded", "needed", "irregular"):
            return form(x.args[x.op != "irregular"], at, depth - 1)
        if depth and x.op in ("add", "subtract", "negative", "multiply"):
            a, b = (form(y, at, depth - 1) for y in (x.args[0], x.args[-1]))
            if x.op != "multiply":
                return a + b if x.op == "add" else a - b if x.op == "subtract" else a * -1
            if a.value is not None or b.value is not None:
                return b * a.offset if a.value is not None else a * b.offset
        if depth and x.op in _DIVISIONS and x.shape:
            a, b = (form(y, at, depth - 1) for y in x.args)
            if (dividend := a.as_index()) is not None and 0 < (b.value or 0) < 2**30 and _is_small(dividend):
                return _of_index(_DIVISIONS[x.op](dividend, b.offset))
        return Linear(0, {(x, at) if x.shape else x: 1})

    return form(node, index.axes(node.shape), _DEEPEST)


def smaller(a: Linear, b: Linear) -> Linear:
    gap = a - b
    if gap.greatest() <= 0:
        return a
    return b if gap.least() >= 0 else linear(graph.elementwise("minimum", a.node(), b.node()))


def larger(a: Linear, b: Linear) -> Linear:
    gap = a - b
    if gap.least() >= 0:
        return a
    return b if gap.greatest() <= 0 else linear(graph.elementwise("maximum", a.node(), b.node()))


def is_negative(x: Linear) -> Node:
    """A constant, where the bounds tell."""
    if x.least() >= 0 or x.greatest() < 0:
        return graph.constant(x.least() < 0, bool_)
    return graph.elementwise("less", x.node(), number(0))


def chosen(condition: Node, yes: Linear, no: Linear) -> Linear:
    if condition.kind == "constant" or yes == no:
        return yes if yes == no or condition.value else no
    return linear(graph.elementwise("where", condition, yes.node(), no.node()))


def steps_in(nodes: Iterable[Node]) -> list[Node]:
    """The steps of the loops around that these are computed from."""
    first = intervals.first_step()
    found = [x for x in walk(nodes, stop=lambda x: x.serial <= first) if intervals.count_of(x) is not None]
    return sorted(found, key=lambda x: x.serial)


def active(*nodes: Node, but: Iterable[Node] = ()) -> Node:
    """Whether the steps that `nodes` are computed from are among those that their loops take."""
    counts = {x: intervals.count_of(x) for x in steps_in(nodes) if x not in but}
    return both(*(graph.elementwise("below", x, n) for x, n in counts.items() if n and not _is_shared(n)))


def _is_shared(count: Node) -> bool:
    """Whether all rows take so many steps, so that none takes one too many."""
    return count.kind in ("scalar", "constant", "iota")


def proved(position: Node, *conditions: Node) -> Node:
    """A position that is in range if `conditions` hold, as one that always is."""
    return guarded(both(*conditions, active(position)), position)
