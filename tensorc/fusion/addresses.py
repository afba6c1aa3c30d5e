"""Addresses that follow from data. A slice that starts at data still steps evenly, so its lanes read adjacent elements.

This comes after all other index algebra, which relies on the bounds of whole positions.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence

from ..ir import index
from ..ir.dtypes import INDEX, int64
from ..ir.nest import Store
from ..ir.scalar import TRUE, Expr, make, rebuild, select
from ..ir.walk import walk

_STRICT = ("affine", "div", "mod", "bounded", "cast", "add", "subtract", "multiply", "negative", "guarded")
"""Their results are of no use if one of their operands is of none."""


def with_affine_addresses(stores: Sequence[Store]) -> list[Store]:
    """The mask of a `guarded` position becomes the guard of each access through it, if it differs between elements."""
    exprs = walk(x for store in stores for x in store.exprs)
    if not any(x.op in ("bounded", "guarded") for x in exprs):
        return list(stores)
    done: dict[Expr, Expr] = {}

    def address(at: Expr, guard: Expr) -> tuple[Expr, Expr]:
        own, masks = dict[Expr, Expr](), list[Expr]()
        for x in walk([at], stop=lambda x: x.op not in _STRICT or not _varies(x)):
            if x.op not in _STRICT or not _varies(x):
                own[x] = done[x]
            elif x.op == "guarded" and _varies(x.args[0]):
                own[x] = own[x.args[1]]
                masks.append(done[x.args[0]])
            else:
                own[x] = _rebuilt(x, tuple(own[arg] for arg in x.args)) if x.op != "guarded" else done[x]
        parts, offset = index.terms(own[at])
        at = index.combine([(_opened(atom), c) for atom, c in parts.items()], offset)
        return at, functools.reduce(operator.and_, dict.fromkeys([done[guard], *masks]), TRUE)

    for x in exprs:
        args = address(*x.args) if x.op == "load" else tuple(done[arg] for arg in x.args)
        done[x] = _rebuilt(x, args)
    return [
        Store(x.array, at, tuple(done[part] for part in x.value), _once_each(guard))
        for x in stores
        for at, guard in [address(x.at, x.guard)]
    ]


def _rebuilt(x: Expr, args: tuple[Expr, ...]) -> Expr:
    return select(*args) if x.op == "guarded" else rebuild(x, args)


def _once_each(condition: Expr) -> Expr:
    parts = [x for x in walk([condition], stop=lambda x: x.op != "and") if x.op != "and"]
    return functools.reduce(operator.and_, parts)


def _varies(x: Expr) -> bool:
    return any(var.dtype is INDEX for var in x.free)


def _opened(atom: Expr) -> Expr:
    """A position from data, as the steps that it takes with the loops and the place where those are all zero."""
    if atom.op != "bounded":
        return atom
    steps, rest = _split(atom.args[0])
    if steps is index.ZERO:
        return atom
    return steps if rest is None else steps + index.bounded(rest, atom.attr)


def _split(x: Expr) -> tuple[Expr, Expr | None]:
    """An int64 as the sum of an index and of the rest, if there is any."""
    if x.dtype is not int64 or not _varies(x):
        return index.ZERO, x
    if x.op == "cast" and x.args[0].dtype is INDEX:
        offset = index.literal(index.terms(x.args[0])[1])
        return x.args[0] - offset, None if offset is index.ZERO else offset.cast(int64)
    if x.op in ("add", "subtract"):
        (a, a_rest), (b, b_rest) = map(_split, x.args)
        if b_rest is not None:
            b_rest = make(x.op, (a_rest, b_rest), int64) if a_rest is not None else b_rest if x.op == "add" else -b_rest
        return make(x.op, (a, b), INDEX), a_rest if b_rest is None else b_rest
    if x.op == "multiply":
        for term, factor in (x.args, x.args[::-1]):
            if (known := factor.cast(INDEX)).op == "constant":
                steps, rest = _split(term)
                return steps * known, None if rest is None else rest * factor
    return index.ZERO, x
