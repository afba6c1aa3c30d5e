"""Online reductions: sums whose terms read other folds of their row, written so that one pass can take them all.

A factor that is constant along the row moves out of the sum. So does most of the shift h in exp(u - h): the terms
become exp(u - m), where m is the maximum of u, and the sum is multiplied by exp(m - h). Changing m to m' changes every
such term by exp(m - m'), which is the fold's `repair`, so the maximum so far can stand in for m.

m is kept finite. A stretch of -inf then adds zeros, and it is the last factor that gives the plain form's NaN.

Other terms are divided by the largest of them so far, in the same way, since without their factor they could overflow
or underflow.
"""

from __future__ import annotations

import dataclasses
import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from .. import mathlib
from ..ir import index
from ..ir.dtypes import DType
from ..ir.index import Index
from ..ir.nest import Combiner, Fold, is_dot, is_staged
from ..ir.scalar import TRUE, Expr, rebuild, routine, select, variable
from ..ir.walk import walk
from ..mathlib.recognition import is_operation, scaled, unrounded
from .inline import sweep_position


class _Factored(NamedTuple):
    """A term is `rest * scale`, and only `rest` changes along the row."""

    rest: Expr
    scale: Expr
    repair: Combiner | None = None
    leader: Expr | None = None
    kept: Expr = TRUE
    """Where this is false the term is zero, even if the scale is NaN."""


def with_online_folds(exprs: Sequence[Expr]) -> Index:
    """The same values, with each sum that the rule fits rewritten."""
    done: dict[Expr, Expr] = {}
    extremes: list[Expr] = []
    for x in walk(exprs):
        done[x] = rebuild(x, tuple(done[arg] for arg in x.args))
        if x.op == "pick" and done[x].args[0].op == "fold" and x.dtype.kind == "f":
            extremes += [done[x]] * (is_staged(done[x].args[0]) and direction(done[x].args[0]) != 0)
            online = _online(done[x].args[0], extremes)
            done[x] = done[x] if online is None else online
    return tuple(done[x] for x in exprs)


def _combines_by(op: str, fold: Expr) -> bool:
    combine = fold.attr.combine
    return (
        len(combine.results) == 1
        and len(combine.parameters) == 2
        and is_operation(op, *combine.results, *combine.parameters)
    )


def direction(fold: Expr) -> int:
    """1 for a maximum, -1 for a minimum, and otherwise 0."""
    return _combines_by("maximum", fold) - _combines_by("minimum", fold)


def _reads_folds(x: Expr) -> bool:
    return any(map(is_staged, walk([x], stop=is_staged)))


def _online(fold: Expr, extremes: Sequence[Expr]) -> Expr | None:
    """The result of a sum or a dot, if its terms read folds and the rule fits them."""
    if not _combines_by("add", fold) or not (is_dot(fold) or is_staged(fold)):
        return None
    sides = [side for side in range(1 + is_dot(fold)) if _reads_folds(fold.args[side])]
    if len(sides) != 1:
        return None
    args, (side,) = list(fold.args), sides
    found = _Factoring(fold.attr.position, extremes).factor(args[side])
    if found is not None and found.repair is None:
        found = _Factoring(fold.attr.position, extremes, normalises=True).factor(args[side])
    if found is None:
        return None
    args[side] = found.rest
    if is_dot(fold) and fold.attr.dtype is not found.rest.dtype:
        if not _is_bounded(found.rest):
            return None  # without its scale, it might not fit a short float
        (args[side],) = mathlib.round_to((found.rest,), fold.attr.dtype)
    leader = [] if found.leader is None else [found.leader]
    (total,) = dataclasses.replace(fold.attr, repair=found.repair)(*args, *leader)
    return select(_anywhere(found.kept, fold.attr.position), _times(total, found.scale), total)


def _folded(name: str, combine: Callable[[Expr, Expr], Expr], x: Expr, position: Expr) -> Expr:
    """Along the row, from zero."""
    along, (a, b) = sweep_position(index.extent(position)), (variable(name, x.dtype) for name in ("#a", "#b"))
    fold = Fold(name, along, Combiner((a, b), (combine(a, b),)), commutative=True)
    return fold(*index.substitute([x], {position: along}), x.lift(0))[0]


def _anywhere(condition: Expr, position: Expr) -> Expr:
    return _folded("any", operator.or_, condition, position) if position in condition.free else condition


def _larger_magnitude(a: Expr, b: Expr) -> Expr:
    return mathlib.apply("maximum", [(abs(a),), (abs(b),)], a.dtype, a.dtype)[0]


def _repair(dtype: DType, factor: Callable[[Expr, Expr], Expr]) -> Combiner:
    old, new = (variable(name, dtype) for name in ("#old", "#new"))
    return Combiner((old, new), (factor(old, new),))


def _is_bounded(x: Expr) -> bool:
    """Whether it is an exponential, some of which may be dropped."""
    if x.op == "select":
        return all(side is x.lift(0) or _is_bounded(side) for side in x.args[1:])
    if x.op == "multiply":
        return any(_is_bounded(a) and _is_flag(b) for a, b in (x.args, x.args[::-1]))
    return is_operation("exp", x)


def _is_flag(x: Expr) -> bool:
    return x.op == "select" and all(side.op == "constant" and side.attr in (0, 1) for side in x.args[1:])


def _times(a: Expr, b: Expr) -> Expr:
    return b if a is a.lift(1) else a if b is b.lift(1) else a * b


@routine
def nearest_finite(x: Expr) -> Expr:
    """NaN stays NaN."""
    highest = float(np.finfo(x.dtype.dtype).max)
    return select(x < -highest, -highest, select(x > highest, highest, x))


@routine
def nearest_divisor(x: Expr) -> Expr:
    """The nearest positive number that is normal, and has a normal reciprocal."""
    tiny = float(np.finfo(x.dtype.dtype).tiny)
    return select(x < tiny, tiny, select(x > 1 / tiny, 1 / tiny, x))


class _Factoring:
    def __init__(self, position: Expr, extremes: Sequence[Expr], normalises: bool = False) -> None:
        self.position, self.extremes, self.normalises = position, extremes, normalises

    def factor(self, x: Expr) -> _Factored | None:
        if self.position not in x.free:
            return _Factored(x.lift(1), x)
        if not _reads_folds(x):
            return _Factored(x, x.lift(1))
        x = unrounded(x)
        if is_operation("exp", x):
            return self._exponential(x)
        if x.op == "select":
            return self._dropped(*x.args)
        if x.op != "multiply" and not is_operation("divide", x):
            return None
        a, b = map(self.factor, x.args)
        if (
            a is None
            or b is None
            or (a.repair and b.repair)
            or (x.op != "multiply" and (b.repair or b.kept is not TRUE))
        ):
            return None
        if self.normalises and not (a.repair or b.repair):
            a, b = (self._normalised(a), b) if b.rest is x.lift(1) or x.op != "multiply" else (a, self._normalised(b))
        leading = (a if a.repair else b)._replace(kept=a.kept & b.kept)
        if x.op == "multiply":
            return leading._replace(rest=_times(a.rest, b.rest), scale=_times(a.scale, b.scale))
        rest, scale = (p if q is q.lift(1) else p / q for p, q in zip((a.rest, a.scale), (b.rest, b.scale)))
        return leading._replace(rest=rest, scale=scale)

    def _dropped(self, condition: Expr, yes: Expr, no: Expr) -> _Factored | None:
        """For a choice between a term and zero."""
        kept, term, other = (condition, yes, no) if no is no.lift(0) else (~condition, no, yes)
        found = self.factor(term) if other is other.lift(0) and not _reads_folds(condition) else None
        return found and found._replace(rest=select(kept, found.rest, 0), kept=kept & found.kept)

    def _normalised(self, term: _Factored) -> _Factored:
        if self.position not in term.rest.free:
            return term
        leader = _folded("largest", _larger_magnitude, term.rest, self.position)
        repair = _repair(leader.dtype, lambda old, new: nearest_divisor(old) / nearest_divisor(new))
        unit = nearest_divisor(leader)
        return _Factored(term.rest * (1 / unit), _times(unit, term.scale), repair, leader, term.kept)

    def _exponential(self, x: Expr) -> _Factored | None:
        """For the exponential of `rate * u`, plus what is constant along the row. `u` must have a leader."""
        u, rate, steps = x.args[0], 1.0, []
        while (leader := next((each for each in self.extremes if self._leads(each.args[0], u, rate)), None)) is None:
            u = unrounded(u)
            sides = [side for side, arg in enumerate(u.args) if self.position in arg.free]
            multiple = scaled(u)
            if len(sides) != 1 or not (multiple or u.op in ("add", "subtract")):
                return None
            rate *= multiple[1] if multiple else -1 if u.op == "subtract" and sides[0] else 1
            steps.append((u, sides[0]))
            u = u.args[sides[0]]
        if _reads_folds(u) or not _is_ordinary(rate, x.dtype):
            return None

        def term(u: Expr, shift: Expr) -> Expr:
            return rebuild(x, (_times(u - shift, u.lift(rate)),))

        largest = shift = nearest_finite(leader)
        for step, side in reversed(steps):
            largest = rebuild(step, (*step.args[:side], largest, *step.args[side + 1 :]))
        repair = _repair(x.dtype, lambda old, new: term(nearest_finite(old), nearest_finite(new)))
        return _Factored(term(u, shift), rebuild(x, (largest,)), repair, leader)

    def _leads(self, fold: Expr, u: Expr, rate: float) -> bool:
        """Whether it finds the `u` whose term is largest."""
        own = fold.attr.position
        is_same = index.extent(own) == index.extent(self.position)
        return is_same and direction(fold) * rate > 0 and index.substitute([u], {self.position: own})[0] is fold.args[0]


def _is_ordinary(number: float, dtype: DType) -> bool:
    """Whether it keeps the gap between an ordinary number and the largest one out of the range of exp."""
    return bool(np.finfo(dtype.dtype).eps < abs(number) < 1 / np.finfo(dtype.dtype).eps)
