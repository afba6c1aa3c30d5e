"""Recognises a variable that a loop only accumulates into, and gives its last value as a reduction."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

from ..ir import graph
from ..ir.builders import expand
from ..ir.dtypes import DType, bool_, greatest
from ..ir.extents import unmarked
from ..ir.graph import Node
from ..tensor.promotion import integer_range
from .conditions import selected

_NAMES = {"add": "sum", "multiply": "prod", "maximum": "max", "minimum": "min"}
_NAMES |= {"bitwise_or": "any", "bitwise_and": "all", "bitwise_xor": "xor"}
_DEEPEST = 64


class Accumulation(NamedTuple):
    """`op(state, term)`. Without a term, it is the state."""

    op: str | None = None
    term: Node | None = None
    skips_nan: bool = False
    """As Python's `max` does, and `if x > best`."""

    def identity(self, dtype: DType) -> Any:
        if self.op in ("maximum", "minimum"):
            limits = (-greatest(dtype), greatest(dtype)) if dtype.kind == "f" else (False, True)
            return (integer_range(dtype) if dtype.kind in "iu" else limits)[self.op == "minimum"]
        if self.op == "bitwise_and":
            return True if dtype is bool_ else -1 if dtype.kind == "i" else integer_range(dtype)[1]
        return int(self.op == "multiply")

    def total(self, initial: Node, terms: Node, mask: Node | None) -> Node:
        """`terms` has one more axis, which comes first."""
        assert self.op is not None
        identity = self.identity(terms.dtype)
        if mask is not None:
            terms = graph.elementwise("where", mask, terms, graph.constant(identity, terms.dtype))
        reduced = graph.reduce_with(self.op, _NAMES[self.op], terms, (0,), identity)
        if not self.skips_nan:
            return graph.elementwise(self.op, initial, reduced)
        wins = graph.elementwise("less", *(initial, reduced)[:: 1 if self.op == "maximum" else -1])
        return graph.elementwise("where", wins, reduced, initial)


def accumulation(state: Node, result: Node, derived: Collection[Node]) -> Accumulation | None:
    """`derived` are the nodes that are computed from the state. Floats of 16 bits round too coarsely to regroup."""
    if state.dtype is not state.dtype.accumulator and state.dtype.kind in "fc":
        return None

    @functools.cache
    def split(x: Node, depth: int) -> Accumulation | None:
        x = unmarked(x)
        if x is state:
            return Accumulation()
        own = [arg for arg in x.args if arg in derived]
        if x.kind != "map" or x.dtype is not state.dtype or x.shape != state.shape or not depth or not own:
            return None
        if x.op == "where":
            return _choice(x, derived, lambda y: split(y, depth - 1))
        op = "add" if x.op == "subtract" and own[0] is x.args[0] else x.op
        if op not in _NAMES or len(own) > 1 or (op in ("maximum", "minimum") and x.dtype.kind == "c"):
            return None
        term = x.args[own[0] is x.args[0]]
        term = graph.elementwise("negative", term) if x.op == "subtract" else term
        return _then(
            split(own[0], depth - 1), Accumulation(op, expand(term, (), x.shape) if term.shape != x.shape else term)
        )

    return split(result, _DEEPEST)


def _then(first: Accumulation | None, second: Accumulation) -> Accumulation | None:
    if first is None or first.term is None:
        return first and second
    if first[::2] != second[::2] or second.op is None or second.term is None:
        return None
    return second._replace(term=graph.elementwise(second.op, first.term, second.term))


def _choice(x: Node, derived: Collection[Node], split: Callable[[Node], Accumulation | None]) -> Accumulation | None:
    condition, yes, no = x.args
    if condition in derived:
        if condition.op not in ("less", "less_equal") or yes in derived or {*condition.args} != {yes, no}:
            return None
        found = Accumulation("maximum" if condition.args[0] is no else "minimum", yes, x.dtype.kind == "f")
        if found.skips_nan:
            worst = graph.constant(found.identity(x.dtype), x.dtype)
            found = found._replace(term=graph.elementwise("where", graph.elementwise("isnan", yes), worst, yes))
        return _then(split(no), found) if yes.shape == x.shape else None
    a, b = split(yes), split(no)
    if a is None or b is None or (a.term and b.term and a[::2] != b[::2]):
        return None
    found = a if a.term else b
    if found.term is None:
        return found
    identity = graph.constant(found.identity(x.dtype), x.dtype, x.shape)
    return found._replace(term=selected(condition, a.term or identity, b.term or identity))
