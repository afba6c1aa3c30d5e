"""The transpose of a view: each element of its source gets the sum of the cotangents of those that read it.

The view's index is solved for the reader's position. That gives another view, summed over the variables that the
solution leaves free: none for a slice or a permutation, and the window for a sliding one.
"""

from __future__ import annotations

import math

from ..ir import graph, index, views
from ..ir.builders import is_reshape, where
from ..ir.dtypes import bool_, int64
from ..ir.graph import Node, Scatter
from ..ir.index import ZERO, Index, Shape
from ..ir.scalar import Expr
from ..ir.walk import walk
from ..ops.reductions import narrow
from .nodes import total, widen

_MOST_WASTE = 16
"""How many times its operands' size a sum of mostly zeros may be, before a scatter is the better way."""


def transpose_view(view: Node, cotangent: Node) -> Node:
    shape = view.args[0].shape
    if is_reshape(view):
        return views.reshape(cotangent, shape)
    cotangent, at = _sum_unused(cotangent, view.attr)
    terms = _solve(*_without_division(cotangent, at), shape)
    if terms.size > _MOST_WASTE * max(math.prod(shape), cotangent.size):
        return _scatter(cotangent, at, shape)
    return total(terms, range(len(shape), len(terms.shape)))


def _sum_unused(cotangent: Node, at: Index) -> tuple[Node, Index]:
    """Sum over the axes that a broadcast made."""
    used = {ZERO}.union(*(x.free for x in at))
    own = index.axes(cotangent.shape)
    summed = total(cotangent, [axis for axis, var in enumerate(own) if var not in used])
    return summed, index.substitute(at, dict(zip([var for var in own if var in used], index.axes(summed.shape))))


def _without_division(cotangent: Node, at: Index) -> tuple[Node, Index]:
    """Cut each axis that the index divides into two, the quotient and the remainder, in which it is affine."""
    while (atom := next(filter(_divides_one_axis, walk(at)), None)) is not None:
        dividend, divisor, own = atom.args[0], atom.attr, index.axes(cotangent.shape)
        parts, offset = index.terms(dividend)
        ((var, sign),) = parts.items()
        axis, (low, high) = own.index(var), (bound // divisor for bound in dividend.bounds)
        shape = (*cotangent.shape[:axis], high - low + 1, divisor, *cotangent.shape[axis + 1 :])
        cut = index.axes(shape)
        joined = ((cut[axis] + low) * divisor + cut[axis + 1] - offset) * sign
        old = (*cut[:axis], joined, *cut[axis + 2 :])
        cotangent, at = graph.view(cotangent, old, shape), index.substitute(at, dict(zip(own, old)))
    return cotangent, at


def _divides_one_axis(x: Expr) -> bool:
    if x.op not in ("div", "mod"):
        return False
    parts = index.terms(x.args[0])[0]
    return len(parts) == 1 and all(atom.op == "variable" and abs(factor) == 1 for atom, factor in parts.items())


def _solve(cotangent: Node, at: Index, shape: Shape) -> Node:
    """What reads each element of `shape`, along further axes: zero where the index does not come to it.

    An equation that fixes no variable must hold by itself. Its two sides' difference then indexes an axis of size 1.
    """
    reader = tuple(index.position(f"reader{axis}", size) for axis, size in enumerate(cotangent.shape))
    free = [var for var in reader if var is not ZERO]
    sides = index.substitute(at, dict(zip(index.axes(cotangent.shape), reader)))
    gaps = tuple(side - wanted for side, wanted in zip(sides, index.axes(shape)))
    for place in range(len(gaps)):
        steps = {var: step for var in free if (step := index.stride(gaps[place], var))}
        if steps:
            var = max(steps, key=index.extent)
            rest = (gaps[place] - var * steps[var]) * (-1 if steps[var] > 0 else 1)
            solution = {var: index.floor_div(rest, abs(steps[var]))}
            reader, gaps = index.substitute(reader, solution), index.substitute(gaps, solution)
            gaps = (*gaps[:place], index.modulo(rest, abs(steps[var])), *gaps[place + 1 :])
            free.remove(var)
    gaps = tuple(gap for gap in gaps if gap is not ZERO)
    whole = (*shape, *map(index.extent, free))
    names = dict(zip(free, index.axes(whole)[len(shape) :]))
    source = views.reshape(cotangent, cotangent.shape + (1,) * len(gaps))
    return views.reindex(source, index.substitute(reader + gaps, names), whole)


def _scatter(cotangent: Node, at: Index, shape: Shape) -> Node:
    inside = graph.view(graph.constant(True, bool_, shape), at, cotangent.shape)
    rows = where(inside, graph.iota(index.flatten(at, shape), cotangent.shape), graph.constant(-1, int64))
    updates = views.reshape(widen(cotangent), (cotangent.size, 1))
    target = graph.constant(0, updates.dtype, (math.prod(shape), 1))
    summed = graph.scatter(Scatter(adds=True), target, views.reshape(rows, (rows.size,)), updates)
    return views.reshape(narrow(summed, cotangent.dtype), shape)
