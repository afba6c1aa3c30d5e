"""Cheaper arithmetic for swept tiles. Most is for those that are rounded to 16 bits, and cannot show its errors."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Sequence

from .. import mathlib
from ..ir.dtypes import float32
from ..ir.index import Index
from ..ir.nest import Combiner, is_dot, is_staged
from ..ir.scalar import Expr, rebuild, routine, select
from ..ir.walk import transform, walk
from ..mathlib.recognition import is_operation, scaled
from .online import direction

_ORDINARY = 1e6


def is_rough(exprs: Sequence[Expr]) -> bool:
    return any(is_dot(x) and x.attr.dtype.itemsize == 2 and any(map(is_dot, walk(x.args))) for x in walk(exprs))


def with_rough_terms(exprs: Sequence[Expr]) -> Index:
    """The folds take fast exponentials and reciprocals. A factor leaves an extreme, to join the exponential's own."""
    inside = set(walk(x for x in walk(exprs) if x.op == "fold"))

    def rough(old: Expr, x: Expr) -> Expr:
        if old in inside and is_operation("exp", x):
            return mathlib.apply("exp", [x.args], x.dtype, x.dtype, fast=True)[0]
        x = _by_one_factor(x) if old in inside else x
        return _factor_outside(x) if old in inside or x.op == "pick" else x

    return _rewritten(exprs, rough)


def with_rough_quotients(exprs: Sequence[Expr]) -> Index:
    """Those that end a row. No routine hides them from the online rule, so this comes after it."""
    inside = set(walk(x for x in walk(exprs) if x.op == "fold"))
    return _rewritten(
        exprs, lambda old, x: near_quotient(*x.args) if old not in inside and is_operation("divide", x) else x
    )


def with_either_zero(exprs: Sequence[Expr]) -> Index:
    """Tiles regroup an extreme, so it may as well take either of two zeros. This also comes after the online rule."""

    def loosened(_: Expr, x: Expr) -> Expr:
        if x.op != "pick" or not is_staged(fold := x.args[0]) or not direction(fold):
            return x
        parameters = fold.attr.combine.parameters
        combine = Combiner(parameters, ((greater_of if direction(fold) > 0 else lesser_of)(*parameters),))
        return dataclasses.replace(fold.attr, combine=combine)(*fold.args)[0]  # type: ignore[no-any-return]

    return _rewritten(exprs, loosened)


@routine
def greater_of(a: Expr, b: Expr) -> Expr:
    """NaN if either is."""
    return select((b < a) | a.ne(a), a, b)


@routine
def lesser_of(a: Expr, b: Expr) -> Expr:
    """NaN if either is."""
    return select((a < b) | a.ne(a), a, b)


@routine
def near_quotient(a: Expr, b: Expr) -> Expr:
    """A renderer may let it be 2 ulp off."""
    return a / b


def _rewritten(exprs: Sequence[Expr], rule: Callable[[Expr, Expr], Expr]) -> Index:
    """`rule` is given each float32, before and after its arguments were rewritten."""

    def visit(x: Expr, args: Index) -> Expr:
        return rule(x, rebuild(x, args)) if x.dtype is float32 and x.op != "fold" and args else rebuild(x, args)

    done = transform(exprs, visit)
    return tuple(done[x] for x in exprs)


def _by_one_factor(x: Expr) -> Expr:
    """A division by a constant as a product, joined with any constant factor before it."""
    value, factor = (x.op != "negative" and scaled(x)) or (x, 0.0)
    if not 1 / _ORDINARY < factor < _ORDINARY:
        return x
    inner = _multiple(value)
    return (
        inner[0] * (factor * inner[1].attr)
        if inner and factor <= 1 and 1 / _ORDINARY < inner[1].attr <= 1
        else value * factor
    )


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
