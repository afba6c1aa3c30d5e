"""Which tiles a mask rules out, and which it leaves whole, from the ranges of the positions that it compares.

A tile is ruled out if, with the mask as it is there, every term of every fold is its identity. Zero times anything is
taken to be zero, and -inf plus anything -inf, so what a masked score or a masked operand holds does not matter.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Iterable
from typing import NamedTuple

from ...ir import index
from ...ir.dtypes import INDEX, bool_, int32, int64
from ...ir.nest import is_dot, is_staged
from ...ir.scalar import FALSE, TRUE, Expr, rebuild, select, variable
from ...ir.tiles import Tiled
from ...ir.walk import walk
from ...mathlib.recognition import is_operation, scaled, unrounded

_ORDERS = ("less", "less_equal", "below")
_LARGEST_FACTOR = 1 << 16
"""So that the ends of a range that overflows change places, and do not go round twice."""


class Range(NamedTuple):
    """The least and greatest value in a tile: for a bool, whether it always holds and whether it ever may."""

    low: Expr
    high: Expr
    is_valid: Expr = TRUE
    """Whether no integer wraps on the way."""


class Masks:
    """Its conditions are in the variables `rows` and `columns`, the first and last positions of a tile."""

    def __init__(self, nest: Tiled) -> None:
        self.nest = nest
        self.rows, self.columns = (
            Range(*(variable(f"#{end}_{name}", INDEX, index.extent(var)) for end in ("first", "last")))
            for name, var in (("row", nest.m), ("column", nest.n))
        )
        self._ranges: dict[Expr, Range | None] = {nest.m: self.rows, nest.n: self.columns}
        terms = [*(x for fold in nest.folds for x in fold.args), *(x for each in nest.carried for x in each.a)]
        choices = (x for x in walk(terms, stop=lambda x: x.op == "pick") if x.op == "select" and x.dtype.kind == "f")
        self.open: dict[Expr, Expr] = {}
        """Each mask, and its value where it lets the terms through."""
        self.is_needed, self.is_whole = TRUE, TRUE
        for mask in dict.fromkeys(x.args[0] for x in choices if nest.n in x.args[0].free):
            closed = next((value for value in (FALSE, TRUE) if self._rules_out(mask, value)), None)
            always, ever, _ = self._range(mask) or Range(FALSE, TRUE)
            if closed is not None and (always is not FALSE or ever is not TRUE):
                self.open[mask] = ~closed
                self.is_needed &= ever if closed is FALSE else ~always
                self.is_whole &= always if closed is FALSE else ~ever

    @functools.cached_property
    def is_stored(self) -> Expr:
        """Whether the guards of a map's stores may let any of a tile through, as a ragged slice's do."""
        ranges = [self._range(store.guard) for store in self.nest.stores]
        return functools.reduce(operator.or_, (x.high if x else TRUE for x in ranges), FALSE)

    @property
    def favour_last_rows(self) -> bool:
        """Whether they are known to rule out the last column of the first row, as a causal mask does."""
        last = index.literal(index.extent(self.nest.n) - 1)
        corner = dict.fromkeys(self.rows[:2], index.ZERO) | dict.fromkeys(self.columns[:2], last)
        return index.substitute([self.is_needed], corner)[0] is FALSE

    def occur_in(self, exprs: Iterable[Expr]) -> bool:
        return not self.open.keys().isdisjoint(exprs)

    def _rules_out(self, mask: Expr, value: Expr) -> bool:
        @functools.cache
        def known(x: Expr) -> float | None:
            """A constant that it comes to."""
            x = unrounded(x)
            if x.op == "not_equal" and known(x.args[0]) == known(x.args[1]) is not None:
                return False
            if x.op == "constant" or x.dtype.kind != "f" or x.op == "pick":
                return x.attr if x.op == "constant" else None
            if x.op == "select":
                yes, no = map(known, x.args[1:])
                return (yes if value is TRUE else no) if x.args[0] is mask else yes if yes == no else None
            return _absorbed(x, [known(arg) for arg in x.args])

        pairs = [pair for fold in self.nest.folds for pair in zip(*fold.attr.split(fold.args)[:2])]
        pairs += [(x, x.lift(0)) for product in self.nest.carried for x in product.a]
        return all(known(term) == known(identity) is not None for term, identity in pairs)

    def _range(self, x: Expr) -> Range | None:
        if x not in self._ranges:
            self._ranges[x] = self._new_range(x)
        return self._ranges[x]

    def _new_range(self, x: Expr) -> Range | None:
        if x.free.isdisjoint((self.nest.m, self.nest.n)):
            return None if any(is_dot(y) or is_staged(y) for y in walk([x])) else Range(x, x)
        if x.dtype is bool_:
            return self._logic(x)
        if x.dtype not in (INDEX, int32, int64):
            return None
        is_magnitude = x.op == "select" and is_operation("abs", x, x.args[2])
        args = list(filter(None, map(self._range, own := x.args[2:] if is_magnitude else x.args)))
        ends = _ends(x, args, is_magnitude) if len(args) == len(own) else None
        if ends is None:
            return None
        is_valid = functools.reduce(operator.and_, (each.is_valid for each in args))
        return Range(*ends, is_valid if x.dtype is INDEX else is_valid & (ends[0] <= ends[1]))

    def _logic(self, x: Expr) -> Range | None:
        if x.op == "select":
            return self._range((x.args[0] & x.args[1]) | (~x.args[0] & x.args[2]))
        if x.op in ("and", "or", "not"):
            args = [self._range(arg) or Range(FALSE, TRUE) for arg in x.args]
            low, high = (rebuild(x, tuple(each[end] for each in args)) for end in range(2))
            return Range(high, low) if x.op == "not" else Range(low, high)
        a, b = map(self._range, x.args) if x.op in (*_ORDERS, "equal", "not_equal") else (None, None)
        if a is None or b is None:
            return None
        if x.op in _ORDERS:
            always, ever = rebuild(x, (a.high, b.low)), rebuild(x, (a.low, b.high))
        else:
            always, ever = (a.high <= b.low) & (b.high <= a.low), (a.low <= b.high) & (b.low <= a.high)
            always, ever = (always, ever) if x.op == "equal" else (~ever, ~always)
        is_valid = a.is_valid & b.is_valid
        return Range(always & is_valid, ever | ~is_valid)


def _absorbed(x: Expr, args: list[float | None]) -> float | None:
    """The result, if it follows from an operand that is zero or infinite."""
    multiple = scaled(x)
    infinities = [value for value in args if value is not None and math.isinf(value)]
    if multiple and infinities and math.isfinite(multiple[1]):
        return infinities[0] * multiple[1]
    if x.op == "multiply" or is_operation("divide", x):
        return 0 if 0 in args[: 1 + (x.op == "multiply")] else None
    if x.op in ("add", "subtract", "negative") and all(value == 0 for value in args):
        return 0
    if x.op in ("add", "subtract") and len(infinities) == 1:
        return -infinities[0] if x.op == "subtract" and args[1] == infinities[0] else infinities[0]
    return 0 if args == [-math.inf] and is_operation("exp", x) else None


def _ends(x: Expr, args: list[Range], is_magnitude: bool) -> tuple[Expr, Expr] | None:
    """For an integer that rises or falls with each of its arguments."""
    if is_magnitude:
        ((low, high, _),) = args
        return select(low > 0, low, select(high < 0, -high, 0)), select(high > -low, high, -low)
    factor = next((arg.attr for arg in x.args if arg.op == "constant"), None)
    if x.op == "affine":
        signs = [c > 0 for c in x.attr[0]]
    elif x.op in ("add", "subtract", "negative", "div", "cast"):
        signs = {"add": [True, True], "subtract": [True, False], "negative": [False]}.get(x.op, [True])
    elif x.op == "shift_right" and x.args[1].op == "constant":
        signs = [True, True]
    elif x.op == "multiply" and x.dtype is int64 and factor is not None and abs(factor) <= _LARGEST_FACTOR:
        signs = [factor > 0] * 2
    else:
        return None
    least, most = (tuple(each[end == rises] for each, rises in zip(args, signs)) for end in (False, True))
    return rebuild(x, least), rebuild(x, most)
