"""The transpose of a gather: a scatter that adds into zeros, or in place into the cotangent that is there."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from ..ir import graph, index, views
from ..ir.builders import beneath_reshapes, expand, is_reshape, size_node
from ..ir.dtypes import int64
from ..ir.extents import both, needed
from ..ir.graph import Node, Scatter
from ..ir.index import Shape
from ..ir.scalar import Expr
from ..ir.walk import walk
from ..ops.reductions import narrow
from ..ops.scatters import checked, scatter_at
from .nodes import Cotangents, is_constant, widen

_MOST_WASTE = 4
"""How many times the size of its source, and of what is gathered, a view may be and still get a cotangent."""


def gather_cotangents(node: Node, cotangents: Cotangents, wanted: Sequence[bool], in_place: bool = False) -> Cotangents:
    """With `in_place` the scatter keeps the layout of the source, even where whole rows of another would be faster."""
    (cotangent,), (source, *positions) = cotangents, node.args
    assert cotangent is not None
    zeros, distinct = graph.constant(0, node.dtype.accumulator, source.shape), _is_distinct(node)
    summed = scatter_at(zeros, positions, widen(cotangent), True)
    by_rows = beneath_reshapes(summed)
    keeps_layout = by_rows.kind == "scatter"
    mask = both(*(x.args[0] for x in positions if x.op == "guarded" and x.args[0].shape))
    if (in_place and not keeps_layout) or (distinct and not (keeps_layout and by_rows.attr.unique)) or mask.shape:
        place = index.flatten(index.axes(source.shape), source.shape)
        (rows,) = _evaluate([place], source.shape, _in_range(node))
        if mask.shape:  # it then runs only to the true length
            rows = graph.elementwise("guarded", mask, rows, graph.constant(-1, int64))
        target, updates = (views.reshape(x, (x.size, 1)) for x in (zeros, needed(mask, widen(cotangent))))
        flat = graph.scatter(Scatter(adds=True, unique=distinct), target, views.reshape(rows, (rows.size,)), updates)
        summed = views.reshape(flat, source.shape)
    elif node.attr and keeps_layout:
        summed = views.reshape(_unchecked(by_rows, positions), source.shape)
    return [narrow(summed, cotangent.dtype)]


def _unchecked(scatter: Node, positions: Sequence[Node]) -> Node:
    """The scatter whose rows are computed from `positions` without checking them."""
    (target, rows, updates), given = scatter.args, {x: x for x in positions}
    found = [x for x in walk([rows], stop=given.__contains__) if x.kind == "gather" and x not in given]
    checks = {x: _evidently_inside(x.args[1], x.args[0].size) for x in found}
    return graph.scatter(scatter.attr, target, graph.replace([rows], {**given, **checks})[0], updates)


def without_views(node: Node) -> Node:
    """The same gather from beneath the views of its source, if their cotangents would be mostly zeros."""
    chain = []
    source = node.args[0]
    while source.kind == "view" and source.args[0].shape and not views.is_padded(source):
        chain.append(source)
        source = source.args[0]
    while chain and is_reshape(chain[-1]):
        source = chain.pop()
    if not chain or not (node.args[0].size > _MOST_WASTE * max(source.size, node.size) or _is_distinct(node)):
        return node
    positions = _in_range(node)
    for view in chain:
        positions = _evaluate(view.attr, view.shape, positions)
    return graph.gather(source, positions, trusted=True)


def is_sparse(part: Node) -> bool:
    """Whether a cotangent is scatters that add into zeros."""
    return bool(_scatters(part))


def added_to(total: Node, part: Node) -> Node:
    """The sum with a sparse `part`, at the cost of its updates alone. `total` has the accumulator's dtype."""
    summed = total
    for scatter in reversed(_scatters(part)):
        summed = graph.scatter(scatter.attr, views.reshape(beneath_reshapes(summed), scatter.shape), *scatter.args[1:])
    return views.reshape(summed, total.shape)


def _scatters(part: Node) -> list[Node]:
    found, node = [], beneath_reshapes(part)
    node = beneath_reshapes(node.args[0]) if node.op == "narrow" else node
    while node.kind == "scatter" and node.attr.adds:
        found.append(node)
        node = beneath_reshapes(node.args[0])
    return found if is_constant(node, 0) and node.dtype is part.dtype.accumulator else []


def _in_range(gather: Node) -> list[Node]:
    """Its positions, counted from the front."""
    source, *positions = gather.args
    inside = _evidently_inside if gather.attr else checked
    return [x if _is_inside(x, size) else inside(x, size) for x, size in zip(positions, source.shape)]


def _evidently_inside(position: Node, size: int) -> Node:
    """A trusted position. If it is one number it is clipped, which costs nothing and lets sharding see its range."""
    if position.kind != "view" or position.args[0].shape:
        return position
    least = graph.elementwise("maximum", position.args[0], graph.constant(0, int64))
    return expand(graph.elementwise("minimum", least, size_node(size - 1)), (), position.shape)


def _is_inside(position: Node, size: int) -> bool:
    return position.kind == "iota" and 0 <= position.attr.bounds[0] <= position.attr.bounds[1] < size


def _evaluate(exprs: Sequence[Expr], shape: Shape, positions: Sequence[Node]) -> list[Node]:
    """Index expressions over `index.axes(shape)`, at positions that are data. Those of iotas alone stay iotas."""
    given, own = dict(zip(index.axes(shape), positions)), positions[0].shape
    known = {var: x.attr for var, x in given.items() if x.kind == "iota" and var is not index.ZERO}
    done: dict[Expr, Node] = {}
    for x in walk(exprs):
        if x.free <= known.keys():
            done[x] = graph.iota(index.substitute([x], known)[0], own)
        elif x.op == "variable":
            done[x] = given[x]
        elif x.op == "affine":
            terms = [_times(done[arg], factor) for arg, factor in zip(x.args, x.attr[0])]
            terms += [expand(size_node(x.attr[1]), (), own)] * bool(x.attr[1])
            done[x] = functools.reduce(functools.partial(graph.elementwise, "add"), terms)
        else:
            op = {"div": "floor_divide", "mod": "remainder"}[x.op]
            done[x] = graph.elementwise(op, done[x.args[0]], size_node(x.attr))
    return [done[x] for x in exprs]


def _times(x: Node, factor: int) -> Node:
    if x.kind == "iota":
        return graph.iota(x.attr * factor, x.shape)
    return x if factor == 1 else graph.elementwise("multiply", x, size_node(factor))


def _is_distinct(gather: Node) -> bool:
    """Whether it surely reads no element twice, as a slice does not: each of its axes alone moves some position."""
    source, *positions = gather.args
    moves = [_movement(x) for x, size in zip(positions, source.shape) if gather.attr or _is_inside(x, size)]
    alone = {atom for x in moves if x is not None and len(atoms := index.terms(x)[0]) == 1 for atom in atoms}
    return alone >= set(index.axes(gather.shape)) - {index.ZERO}


def _movement(position: Node, depth: int = 6) -> Expr | None:
    """A position as an index expression, but for an offset that all its elements share."""
    if position.kind == "iota":
        found: Expr = position.attr
        return found
    if position.size == 1 or (position.kind == "view" and not any(x.free for x in position.attr)):
        return index.ZERO
    if not depth or position.kind not in ("map", "view") or (position.kind == "view" and views.is_padded(position)):
        return None
    parts = [_movement(arg, depth - 1) for arg in position.args]
    if all(part is index.ZERO for part in parts):
        return index.ZERO
    return parts[0] + parts[1] if position.op == "add" and parts[0] is not None and parts[1] is not None else None
