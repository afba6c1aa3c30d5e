"""The rule of reverse-mode differentiation for each kind of node."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence

from ..ir import graph, index, views
from ..ir.builders import beneath_reshapes, expand, is_below, where
from ..ir.dtypes import int64
from ..ir.extents import as_scatter
from ..ir.graph import AssociativeOperator, Function, Node, Scan, Scatter
from ..ops.reductions import narrow
from ..ops.scans import build_scan
from . import markers
from .backward import Rule
from .checkpoints import checkpoint_cotangents
from .derivatives import map_cotangents
from .gathers import gather_cotangents
from .loops import loop_cotangents
from .nodes import Cotangents, along, convert, cotangent_dtype, total, widen, zeros_for
from .recurrences import scan_cotangents
from .transposes import transpose_view
from .unused import without_unused


def _single(rule: Callable[[Node, Node], Cotangents]) -> Rule:
    """For a node with one result, whose arguments' cotangents cost nothing to build."""
    return lambda node, cotangents, wanted: rule(node, cotangents[0] or zeros_for(node))


def _conjugate(x: Node) -> Node:
    return graph.elementwise("conj", x) if x.dtype.kind == "c" else x


def _concat(node: Node, cotangent: Node) -> Cotangents:
    edges = itertools.accumulate([piece.shape[node.attr] for piece in node.args], initial=0)
    return [along(cotangent, node.attr, range(start, stop)) for start, stop in itertools.pairwise(edges)]


def _contract(node: Node, cotangent: Node) -> Cotangents:
    """The backward products take the operands' dtype, as the forward one does, so the same instructions apply."""
    a, b = node.args
    if 1 in (*a.shape[1:], b.shape[2]):
        return _with_vector(a, b, cotangent)
    cotangent = convert(cotangent, a.dtype)
    operands = without_unused(a, cotangent, 2), without_unused(b, cotangent, 1)
    a_adjoint, b_adjoint = (views.permute(_conjugate(x), (0, 2, 1)) for x in operands)
    products = graph.contract(cotangent, b_adjoint), graph.contract(a_adjoint, cotangent)
    return [narrow(x, cotangent_dtype(a.dtype)) for x in products]


def _with_vector(a: Node, b: Node, cotangent: Node) -> Cotangents:
    """A product with a vector uses no matrix instruction, so it can afford to keep the cotangent's zeros."""
    shape = (*cotangent.shape, a.shape[2])
    batch, m, n, k = index.axes(shape)
    spread = graph.view(widen(convert(cotangent, a.dtype)), (batch, m, n), shape)

    def summed(other: Node, at: index.Index, axis: int) -> Node:
        terms = graph.elementwise("strong_multiply", spread, graph.view(widen(_conjugate(other)), at, shape))
        return narrow(total(terms, [axis]), cotangent_dtype(a.dtype))

    return [summed(b, (batch, k, n), 2), views.permute(summed(a, (batch, m, k), 1), (0, 2, 1))]


def _scatter(node: Node, cotangent: Node) -> Cotangents:
    """An update gets its row's cotangent, unless it was dropped or a later one took its place."""
    _, rows, updates = node.args
    counts = is_below(rows, node.shape[0])
    safe_rows = where(counts, rows)

    def at_rows(x: Node) -> Node:
        shape = (rows.size, x.shape[1])
        return graph.gather(x, [expand(safe_rows, [1], shape), views.positions(shape, 1)], trusted=True)

    may_be_replaced = not (node.attr.adds or node.attr.unique) and rows.size > 1
    if may_be_replaced and rows.size**2 <= node.shape[0]:
        counts = graph.elementwise("bitwise_and", counts, _is_last(rows))
    elif may_be_replaced:
        turns = views.positions((rows.size, 1), 0)
        last = graph.scatter(Scatter(adds=False), graph.constant(-1, int64, (node.shape[0], 1)), rows, turns)
        stays = views.reshape(graph.elementwise("equal", at_rows(last), turns), rows.shape)
        counts = graph.elementwise("bitwise_and", counts, stays)
    of_updates = where(expand(counts, [1], updates.shape), at_rows(cotangent))
    if node.attr.adds:
        return [cotangent, None, of_updates]
    return [
        None if node.attr.covers else graph.scatter(node.attr, cotangent, rows, zeros_for(updates)),
        None,
        of_updates,
    ]


def _is_last(rows: Node) -> Node:
    """Whether no later one of a few rows is the same."""
    pairs = (rows.size, rows.size)
    differs = graph.elementwise("not_equal", expand(rows, [1], pairs), expand(rows, [0], pairs))
    is_earlier = graph.elementwise("less_equal", views.positions(pairs, 1), views.positions(pairs, 0))
    return graph.reduce_with("bitwise_and", "all", graph.elementwise("bitwise_or", differs, is_earlier), (1,), True)


def _loop(node: Node, cotangents: Cotangents, wanted: Sequence[bool]) -> Cotangents:
    rules: dict[str, Rule] = {**ADJOINTS, "gather": functools.partial(gather_cotangents, in_place=True)}
    return loop_cotangents(node, cotangents, wanted, rules)


def _marker(node: Node, cotangents: Cotangents, wanted: Sequence[bool]) -> Cotangents:
    if isinstance(node.attr, markers.Forward):
        return checkpoint_cotangents(node, cotangents, wanted, ADJOINTS)
    return markers.marker_cotangents(node, cotangents, wanted)


def _external(node: Node, cotangents: Cotangents, wanted: Sequence[bool]) -> Cotangents:
    place = f"{node.origin.file}:{node.origin.line}: " if node.origin else ""
    raise TypeError(
        f"{place}{node.attr.name} has no derivative, since it is a callback or a custom kernel without plain code. "
        "Give the function around it one with tc.custom_vjp, or pass it tc.stop_gradient(x)"
    )


def _scan(node: Node, cotangents: Cotangents, wanted: Sequence[bool]) -> Cotangents:
    states = [graph.pick(node, place) for place in range(len(cotangents))]
    return scan_cotangents(node.attr, node.args, states, cotangents, wanted)


def _sum(node: Node, cotangent: Node) -> Cotangents:
    return [expand(cotangent, node.attr.axes, node.args[0].shape)]


def _extreme(node: Node, cotangent: Node) -> Cotangents:
    """The elements that tie share equally."""
    x, axes = node.args[0], node.attr.axes
    ties = graph.elementwise("equal", x, expand(graph.pick(node, 0), axes, x.shape))
    count = graph.cast(total(graph.cast(ties, x.dtype.real), axes), x.dtype)
    return [where(ties, expand(graph.elementwise("divide", cotangent, count), axes, x.shape))]


def _as_rows(node: Node, x: Node) -> Node:
    """An operand of a reduction with the reduced axes as one, last."""
    rows = views.permute(x, _row_order(node))
    return views.reshape(rows, (*node.shape, math.prod(rows.shape[len(node.shape) :])))


def _from_rows(node: Node, rows: Node) -> Node:
    order, shape = _row_order(node), node.args[0].shape
    apart = views.reshape(rows, tuple(shape[axis] for axis in order))
    return views.permute(apart, [order.index(axis) for axis in range(len(shape))])


def _row_order(node: Node) -> list[int]:
    return sorted(range(len(node.args[0].shape)), key=lambda axis: axis in node.attr.axes)


def _running(node: Node, reverse: bool = False) -> Scan:
    """The scan whose last state is the reduction's result. It takes the same arguments, as rows."""
    count, combine = node.attr.count, node.attr.combine
    captures = [graph.argument(count + place, x.dtype) for place, x in enumerate(combine.parameters[2 * count :])]
    lift = Function((*combine.parameters[:count], *captures), combine.parameters[:count])
    return Scan("scan", len(node.shape), reverse, count, True, combine, AssociativeOperator(lift, combine, combine))


def _product(node: Node, cotangent: Node) -> Cotangents:
    """The product of the elements before each one, times that of those after it."""
    rows, one, axis = _as_rows(node, node.args[0]), node.args[1], len(node.shape)
    length, result = rows.shape[axis], expand(cotangent, [axis], rows.shape)
    for shift in (-1, 1):
        steps = range(shift, length + shift)
        inside = is_below(graph.iota(views.positions(rows.shape, axis).attr + shift, rows.shape), length)
        (others,) = build_scan(_running(node, shift > 0), [where(inside, along(rows, axis, steps), one), one])
        result = graph.elementwise("strong_multiply", result, _conjugate(others))
    return [_from_rows(node, result)]


_REDUCTIONS = {"sum": _single(_sum), "prod": _single(_product), "max": _single(_extreme), "min": _single(_extreme)}


def _reduce(node: Node, cotangents: Cotangents, wanted: Sequence[bool]) -> Cotangents:
    if node.op in _REDUCTIONS:
        return _REDUCTIONS[node.op](node, cotangents, wanted)
    count, axis, scan = node.attr.count, len(node.shape), _running(node)
    args = [*(_as_rows(node, x) for x in node.args[:count]), *node.args[count:]]
    length = args[0].shape[axis]
    if not length:
        starts = [x and (x if start.shape else total(x, range(axis))) for x, start in zip(cotangents, args[count:])]
        return [*[None] * count, *starts]
    at_end = [x and along(views.reshape(x, (*x.shape, 1)), axis, range(1 - length, 1)) for x in cotangents]
    found = scan_cotangents(scan, args, build_scan(scan, args), at_end, wanted)
    return [*(x and _from_rows(node, x) for x in found[:count]), *found[count:]]


def _put(node: Node, cotangent: Node) -> Cotangents:
    _, value, keep, *positions = node.args
    cleared = graph.put(cotangent, zeros_for(value), keep, positions, node.attr)
    if node.attr.unique:
        return [cleared, where(keep, graph.gather(cotangent, positions, trusted=True))]
    of_lines = _scatter(beneath_reshapes(as_scatter(node)), views.reshape(cotangent, (node.size, 1)))[2]
    return [cleared, of_lines and views.reshape(of_lines, value.shape)]


def _update(node: Node, cotangent: Node) -> Cotangents:
    value = node.args[1]
    return [graph.update(cotangent, zeros_for(value), node.attr), graph.view(cotangent, node.attr, value.shape)]


ADJOINTS: dict[str, Rule] = {
    "map": map_cotangents,
    "view": _single(lambda node, cotangent: [transpose_view(node, cotangent)]),
    "update": _single(_update),
    "put": _single(_put),
    "concat": _single(_concat),
    "gather": gather_cotangents,
    "contract": _single(_contract),
    "reduce": _reduce,
    "scan": _scan,
    "scatter": _single(_scatter),
    "loop": _loop,
    "external": _external,
    markers.KIND: _marker,
}
"""A rule may leave out its last arguments. The other kinds have no arguments, or give integers."""
