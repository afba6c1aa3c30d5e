"""A long scan as three short ones: over each part, over the parts' totals, and over each part again."""

from __future__ import annotations

import dataclasses
import math

from ..ir import graph, index, scans, views
from ..ir.graph import AssociativeOperator, Node, Scan


def in_parts(pick: Node, part: int) -> Node:
    """One result of an associative scan, from parts of this length. The part that the scan ends in may be short."""
    (node,) = pick.args
    axis, length = node.attr.axis, node.shape[node.attr.axis]
    lead = -length % part if node.attr.reverse else 0
    shape = (math.ceil(length / part), *node.shape[:axis], part, *node.shape[axis + 1 :])
    number, *at = index.axes(shape)
    at[axis] = number * part + at[axis] - lead
    scan, args = scans.with_initial(node.attr, node.args)
    operands = [graph.view(x, tuple(at), shape) for x in args[: scan.count]]
    states = _scan_parts(dataclasses.replace(scan, axis=axis + 1), [*operands, *args[scan.count :]])
    whole = list(index.axes(node.shape))
    number, whole[axis] = index.floor_div(whole[axis] + lead, part), index.modulo(whole[axis] + lead, part)
    return graph.view(states[pick.attr], (number, *whole), node.shape)


def _scan_parts(scan: Scan, args: list[Node]) -> tuple[Node, ...]:
    """The operands' first axis counts the parts of a row. The other arguments are as they were for the whole row."""
    assert scan.operator is not None
    (operands, initial, captures), (lift, combine, advance) = scan.split(args), scan.operator
    shape, axis = operands[0].shape, scan.axis
    rows = shape[:axis] + shape[axis + 1 :]
    by_part = [views.broadcast(x, rows) if x.shape else x for x in captures]
    kept = (*shape[:axis], 1, *shape[axis + 1 :])
    spread = [views.broadcast(views.reshape(x, kept), shape) if x.shape else x for x in by_part]
    elements = [views.broadcast(x, shape) for x in lift(*operands, *spread)]
    operator = AssociativeOperator(scans.identity(scans.dtypes(elements), scans.dtypes(captures)), combine, combine)
    if scans.is_sum(scan):
        totals = tuple(graph.reduce_with("add", "sum", x, (axis,), -0.0) for x in elements)
    else:
        joining = Scan(scan.name, axis, scan.reverse, len(elements), False, combine, operator)
        totals = scans.last_states(graph.scan(joining, [*elements, *by_part]), axis, scan.reverse)
    passing = Scan(scan.name, 0, scan.reverse, len(totals), True, advance, operator._replace(advance=advance))
    after = graph.scan(passing, [*totals, *initial, *captures])
    shift, first = (1, rows[0] - 1) if scan.reverse else (-1, 0)
    is_first = graph.elementwise("equal", views.positions(rows, 0), graph.iota(index.literal(first), ()))
    earlier = [views.window(x, [range(shift, rows[0] + shift), *map(range, rows[1:])]) for x in after]
    before = [graph.elementwise("where", is_first, views.broadcast(x, rows), y) for x, y in zip(initial, earlier)]
    return graph.scan(scan, [*operands, *before, *by_part])
