"""Graphs that say one kind of scan or reduction in terms of another."""

from __future__ import annotations

import math
from collections.abc import Sequence

from . import graph, index, views
from .dtypes import DType, bool_
from .graph import AssociativeOperator, Function, Node, Reduction, Scan


def arguments(*groups: Sequence[DType]) -> list[tuple[Node, ...]]:
    """The parameters of a function, in groups."""
    places = iter(range(sum(map(len, groups))))
    return [tuple(graph.argument(next(places), dtype) for dtype in group) for group in groups]


def dtypes(nodes: Sequence[Node]) -> list[DType]:
    return [node.dtype for node in nodes]


def identity(operands: Sequence[DType], captures: Sequence[DType]) -> Function:
    own, captured = arguments(operands, captures)
    return Function((*own, *captured), own)


def last_states(states: Sequence[Node], axis: int, reverse: bool) -> tuple[Node, ...]:
    """A scan's final states, as a reduction that keeps the one marked position, and so fuses into the scan's sweep."""
    shape = states[0].shape
    end = graph.iota(index.literal(0 if reverse else shape[axis] - 1), ())
    operands = [graph.elementwise("equal", views.positions(shape, axis), end), *states]
    earlier, later = arguments(dtypes(operands), dtypes(operands))
    keep = Function(
        (*earlier, *later), tuple(graph.elementwise("where", later[0], b, a) for a, b in zip(earlier, later))
    )
    blanks = [graph.constant(0, x.dtype) for x in operands]
    return graph.reduce(Reduction("last", (axis,), keep, commutative=True), operands, blanks)[1:]


def reduce_in_order(node: Node) -> tuple[Node, ...]:
    """The results of a reduction that does not commute, as the last states of a scan."""
    reduction, count, shape = node.attr, node.attr.count, node.args[0].shape
    axes = sorted(reduction.axes)
    place = axes[-1] - len(axes) + 1
    kept = [axis for axis in range(len(shape)) if axis not in axes]
    merged = (*node.shape[:place], math.prod(shape[axis] for axis in axes), *node.shape[place:])
    operands = [
        views.reshape(views.permute(x, [*kept[:place], *axes, *kept[place:]]), merged) for x in node.args[:count]
    ]
    operator = AssociativeOperator(
        identity(dtypes(operands), dtypes(node.args[2 * count :])), reduction.combine, reduction.combine
    )
    scan = Scan(reduction.name, place, False, count, True, reduction.combine, operator)
    return last_states(graph.scan(scan, [*operands, *node.args[count:]]), place, reverse=False)


def is_sum(scan: Scan) -> bool:
    parameters, sums = scan.step.parameters, scan.step.results
    plain = scan.operator is not None and scan.step == scan.operator.combine == scan.operator.advance
    pairs = zip(sums, parameters, parameters[len(sums) :])
    return (
        plain and len(parameters) == 2 * len(sums) and all(x.op == "add" and set(x.args) == {a, b} for x, a, b in pairs)
    )


def with_initial(scan: Scan, args: Sequence[Node]) -> tuple[Scan, list[Node]]:
    """The same scan from an initial state. Its states may gain a last part, which says whether it has begun."""
    operands, initial, captures = scan.split(args)
    if initial:
        return scan, list(args)
    assert scan.operator is not None
    step, blanks = (
        scan.step,
        [graph.constant(complex(-0.0, -0.0) if x.dtype.kind == "c" else -0.0, x.dtype) for x in operands],
    )
    if not is_sum(scan):
        state, (begun,), own, captured = arguments(dtypes(operands), [bool_], dtypes(operands), dtypes(captures))
        moved = [graph.elementwise("where", begun, y, x) for x, y in zip(own, scan.step(*state, *own, *captured))]
        step = Function((*state, begun, *own, *captured), (*moved, graph.constant(True, bool_)))
        blanks.append(graph.constant(False, bool_))
    started = Scan(scan.name, scan.axis, scan.reverse, scan.count, True, step, scan.operator._replace(advance=step))
    return started, [*operands, *blanks, *captures]
