"""Cheaper arithmetic, whose errors a tile cannot show once it is rounded to 16 bits to be multiplied again."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from .. import mathlib
from ..ir.dtypes import float32
from ..ir.index import Index
from ..ir.nest import is_dot, is_staged
from ..ir.scalar import Expr, rebuild, routine, select
from ..ir.walk import walk
from ..mathlib.recognition import is_operation
from .online import direction


def is_rough(exprs: Sequence[Expr]) -> bool:
    return any(is_dot(x) and x.attr.dtype.itemsize == 2 and any(map(is_dot, walk(x.args))) for x in walk(exprs))


def with_rough_terms(exprs: Sequence[Expr]) -> Index:
    """The folds take fast exponentials, and a factor of an extreme's terms leaves it, to join the exponential's own."""
    inside = set(walk(x for x in walk(exprs) if x.op == "fold"))

    def rough(old: Expr, x: Expr) -> Expr:
        if old in inside and is_operation("exp", x):
            return mathlib.apply("exp", [x.args], x.dtype, x.dtype, fast=True)[0]
        return _factor_outside(x) if old in inside or x.op == "pick" else x

    return _rewritten(exprs, rough)


def with_rough_quotients(exprs: Sequence[Expr]) -> Index:
    """Those that end a row. No routine hides them from the online rule, so this comes after it."""
    inside = set(walk(x for x in walk(exprs) if x.op == "fold"))
    return _rewritten(
        exprs, lambda old, x: near_quotient(*x.args) if old not in inside and is_operation("divide", x) else x
    )


@routine
def near_quotient(a: Expr, b: Expr) -> Expr:
    """A renderer may let it be 2 ulp off."""
    return a / b


def _rewritten(exprs: Sequence[Expr], rule: Callable[[Expr, Expr], Expr]) -> Index:
    """`rule` is given each float32, before and after its arguments were rewritten."""
    done: dict[Expr, Expr] = {}
    for x in walk(exprs):
        done[x] = rebuild(x, tuple(done[arg] for arg in x.args))
        done[x] = rule(x, done[x]) if x.dtype is float32 and x.op != "fold" and x.args else done[x]
    return tuple(done[x] for x in exprs)


def _factor_outside(x: Expr) -> Expr:
    """Of a choice between a multiple and an infinity, or of the extreme of multiples. Rounding keeps their order."""
    if x.op == "select":
        for side, other in ((1, 2), (2, 1)):
            if _is_infinite(x.args[other]) and (found := _multiple(x.args[side])):
                return select(x.args[0], *(found[0], x.args[other])[:: other - side]) * found[1]
    if x.op == "pick" and x.args[0].op == "fold" and is_staged(fold := x.args[0]) and direction(fold):
        found = _multiple(fold.args[0])
        if found and _is_infinite(fold.args[1]):
            return fold.attr(found[0], fold.args[1])[0] * found[1]  # type: ignore[no-any-return]
    return x


def _multiple(x: Expr) -> tuple[Expr, Expr] | None:
    """A value, and the positive constant that multiplies it."""
    pairs = (x.args, x.args[::-1]) if x.op == "multiply" else ()
    return next(((a, b) for a, b in pairs if b.op == "constant" and 0 < b.attr < math.inf), None)


def _is_infinite(x: Expr) -> bool:
    return x.op == "constant" and math.isinf(x.attr)
