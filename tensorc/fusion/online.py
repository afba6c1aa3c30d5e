"""Online reductions: sums whose terms read other folds of their row, written so that one pass can take them all.

A factor that is constant along the row moves out of the sum. So does most of the shift h in exp(u - h): the terms
become exp(u - m), where m is the maximum of u, and the sum is multiplied by exp(m - h). Changing m to m' changes every
such term by exp(m - m'), which is the fold's `repair`, so the maximum so far can stand in for m.

m is kept finite. A stretch of -inf then adds zeros, and it is the last factor that gives the plain form's NaN.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .. import mathlib
from ..ir import index
from ..ir.dtypes import DType, bfloat16, float16, tfloat32
from ..ir.index import Index
from ..ir.nest import Combiner, is_dot, is_staged
from ..ir.scalar import Expr, rebuild, routine, select, variable
from ..ir.walk import walk


class _Factored(NamedTuple):
    """A term is `rest * scale`, and only `rest` changes along the row."""

    rest: Expr
    scale: Expr
    repair: Combiner | None = None
    leader: Expr | None = None


def with_online_folds(exprs: Sequence[Expr]) -> Index:
    """The same values, with each sum that the rule fits rewritten."""
    done: dict[Expr, Expr] = {}
    extremes: list[Expr] = []
    for x in walk(exprs):
        done[x] = rebuild(x, tuple(done[arg] for arg in x.args))
        if x.op == "pick" and done[x].args[0].op == "fold" and x.dtype.kind == "f":
            extremes += [done[x]] * (is_staged(done[x].args[0]) and _direction(done[x].args[0]) != 0)
            online = _online(done[x].args[0], extremes)
            done[x] = done[x] if online is None else online
    return tuple(done[x] for x in exprs)


def _is(op: str, x: Expr, *operands: Expr) -> bool:
    """Whether `x` is this operation of these operands, precise or fast."""
    if any(operand.dtype is not x.dtype for operand in operands):
        return False
    return any(x is mathlib.apply(op, [(y,) for y in operands], x.dtype, x.dtype, fast)[0] for fast in (False, True))


def _combines_by(op: str, fold: Expr) -> bool:
    combine = fold.attr.combine
    return len(combine.results) == 1 and len(combine.parameters) == 2 and _is(op, *combine.results, *combine.parameters)


def _direction(fold: Expr) -> int:
    return _combines_by("maximum", fold) - _combines_by("minimum", fold)


def _unrounded(x: Expr) -> Expr:
    """What it was before it was rounded to a short float, if it was."""
    inner = (*x.args[:1], *(y for arg in x.args[:1] for y in arg.args[:1]))
    pairs = ((y, dtype) for y in inner if y.dtype is x.dtype for dtype in (float16, bfloat16, tfloat32))
    found = (y for y, dtype in pairs if dtype.register is y.dtype and mathlib.round_to((y,), dtype)[0] is x)
    earlier = next(found, None)
    return x if earlier is None else _unrounded(earlier)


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
    if found is None:
        return None
    args[side] = found.rest
    if is_dot(fold) and fold.attr.dtype is not found.rest.dtype:
        if not (found.rest.args and _is("exp", found.rest, found.rest.args[0])):
            return None  # without its scale, it might not fit a short float
        (args[side],) = mathlib.round_to((found.rest,), fold.attr.dtype)
    leader = [] if found.leader is None else [found.leader]
    (total,) = dataclasses.replace(fold.attr, repair=found.repair)(*args, *leader)
    return _times(total, found.scale)


def _times(a: Expr, b: Expr) -> Expr:
    return b if a is a.lift(1) else a if b is b.lift(1) else a * b


@routine
def nearest_finite(x: Expr) -> Expr:
    """NaN stays NaN."""
    highest = float(np.finfo(x.dtype.dtype).max)
    return select(x < -highest, -highest, select(x > highest, highest, x))


class _Factoring:
    def __init__(self, position: Expr, extremes: Sequence[Expr]) -> None:
        self.position, self.extremes = position, extremes

    def factor(self, x: Expr) -> _Factored | None:
        if not _reads_folds(x):
            return _Factored(x, x.lift(1))
        if self.position not in x.free:
            return _Factored(x.lift(1), x)
        x = _unrounded(x)
        if len(x.args) == 1 and _is("exp", x, *x.args):
            return self._exponential(x)
        if len(x.args) != 2 or not (x.op == "multiply" or _is("divide", x, *x.args)):
            return None
        a, b = map(self.factor, x.args)
        if a is None or b is None or (b.repair and (a.repair or x.op != "multiply")):
            return None
        leading = a if a.repair else b
        if x.op == "multiply":
            return leading._replace(rest=_times(a.rest, b.rest), scale=_times(a.scale, b.scale))
        rest, scale = (p if q is q.lift(1) else p / q for p, q in zip((a.rest, a.scale), (b.rest, b.scale)))
        return leading._replace(rest=rest, scale=scale)

    def _exponential(self, x: Expr) -> _Factored | None:
        """For the exponential of a constant times a difference."""
        gap, rate = _unrounded(x.args[0]), 1.0
        while (scaled := _scaled(gap)) is not None:
            gap, rate = _unrounded(scaled[0]), rate * scaled[1]
        if gap.op != "subtract":
            return None
        (u, shift), rate = (gap.args, rate) if self.position in gap.args[0].free else (gap.args[::-1], -rate)
        leader = next((each for each in self.extremes if self._leads(each.args[0], u, rate)), None)
        if leader is None or self.position in shift.free or _reads_folds(u):
            return None

        def term(u: Expr, shift: Expr) -> Expr:
            return rebuild(x, (_times(u - shift, u.lift(rate)),))

        old, new = (variable(name, x.dtype) for name in ("#old", "#new"))
        repair = Combiner((old, new), (term(nearest_finite(old), nearest_finite(new)),))
        return _Factored(term(u, nearest_finite(leader)), term(nearest_finite(leader), shift), repair, leader)

    def _leads(self, fold: Expr, u: Expr, rate: float) -> bool:
        """Whether it finds the `u` whose term is largest."""
        own = fold.attr.position
        is_same = index.extent(own) == index.extent(self.position)
        return (
            is_same and _direction(fold) * rate > 0 and index.substitute([u], {self.position: own})[0] is fold.args[0]
        )


def _scaled(x: Expr) -> tuple[Expr, float] | None:
    """What `x` is a finite multiple of, and which."""
    if x.op == "negative":
        return x.args[0], -1.0
    for value, number in (x.args, x.args[::-1])[: 1 + (x.op == "multiply")] if x.op in ("multiply", "divide") else ():
        if number.op == "constant" and _is_ordinary(number.attr, x.dtype):
            return value, number.attr if x.op == "multiply" else 1 / number.attr
    return None


def _is_ordinary(number: float, dtype: DType) -> bool:
    """Whether it keeps the gap between an ordinary number and the largest one out of the range of exp."""
    return bool(np.finfo(dtype.dtype).eps < abs(number) < 1 / np.finfo(dtype.dtype).eps)
