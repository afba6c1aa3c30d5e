"""The adjoint of a scan, which is a linear scan in the other direction.

With state[t] = step(state[t - 1], x[t]), the cotangent of a state is its own plus what the next step hands back:
adjoint[t] = cotangent[t] + slopes[t + 1] @ adjoint[t + 1]. The slopes are the transposed Jacobian of `step`, and only
those that are neither always zero nor always one are carried. Nothing is divided, so zeros in a product do no harm.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from ..ir import graph, views
from ..ir.builders import expand, size_node, where
from ..ir.dtypes import DType
from ..ir.graph import AssociativeOperator, Function, Node, Scan
from ..ir.ops import OPS
from ..ir.walk import walk
from ..ops.conversion import cast
from ..ops.scans import build_scan
from ..tensor.promotion import promote
from .backward import accumulate, backpropagate
from .derivatives import map_cotangents
from .nodes import Cotangents, along, is_constant, is_inexact, total

_MAPS = {"map": map_cotangents}

Slopes = dict[tuple[int, int], Node]
"""A sparse matrix, by row and column."""


class _Part(NamedTuple):
    """One number of the adjoint: a whole state, or the "real" or "imag" half of a complex one."""

    state: int
    half: str | None = None

    def of(self, x: Node) -> Node:
        return graph.elementwise(self.half, x) if self.half else x


def scan_cotangents(
    scan: Scan, args: Sequence[Node], states: Sequence[Node], cotangents: Cotangents, wanted: Sequence[bool]
) -> Cotangents:
    """The cotangents of a scan's arguments, given its results `states` and their cotangents."""
    shape, axis, ahead = args[0].shape, scan.axis, -1 if scan.reverse else 1
    operands, initial, captures = scan.split([x if x.shape in ((), shape) else expand(x, [axis], shape) for x in args])
    is_first, is_last = _is_end(args[0], axis, -ahead), _is_end(args[0], axis, ahead)
    following = [where(is_last, x, _shifted(x, axis, ahead)) for x in operands]
    adjoints = _adjoints(scan, [*states, *following, *captures], cotangents, is_last)

    before = [where(is_first, start, _shifted(x, axis, -ahead)) for start, x in zip(initial or states, states)]
    pulled = _pull_step(scan.step, [*before, *operands, *captures], adjoints)
    of_states, of_operands = pulled[: len(states)], pulled[len(states) : len(states) + scan.count]
    of_captures = pulled[len(states) + scan.count :]
    if initial:
        at_start = range(shape[axis])[::ahead][:1]
        of_rest = [*(x and along(x, axis, at_start) for x in of_states), *of_captures]
    else:  # the first operands are the first states, and no step was taken there
        is_later = graph.elementwise("bitwise_invert", is_first)
        of_operands = [_choose(is_first, is_later, own, stepped) for own, stepped in zip(adjoints, of_operands)]
        of_rest = [x and where(is_later, x) for x in of_captures]
    sums = [
        total(x, [axis] if arg.shape else range(len(shape))) if x and is_wanted else None
        for x, arg, is_wanted in zip(of_rest, args[scan.count :], wanted[scan.count :])
    ]
    return [*of_operands, *sums]


def _choose(is_first: Node, is_later: Node, first: Node | None, later: Node | None) -> Node | None:
    if first is None or later is None:
        return where(is_first, first) if first else later and where(is_later, later)
    return first if first is later else where(is_first, first, later)


def _is_end(x: Node, axis: int, side: int) -> Node:
    return graph.elementwise("equal", views.positions(x.shape, axis), size_node((x.shape[axis] - 1) * (side > 0)))


def _shifted(x: Node, axis: int, distance: int) -> Node:
    return along(x, axis, range(distance, x.shape[axis] + distance))


def _pull_step(step: Function, values: Sequence[Node], cotangents: Cotangents) -> list[Node | None]:
    """The cotangents of all that `step` takes, at `values`, given those of its results."""
    given = [(result, x) for result, x in zip(step.results, cotangents) if x is not None]
    seeds = [graph.argument(len(values) + place, x.dtype) for place, (_, x) in enumerate(given)]
    leaves = list(filter(is_inexact, step.parameters))
    pulled = backpropagate(zip([result for result, _ in given], seeds), leaves, _MAPS)
    found = {leaf: x for leaf, x in zip(leaves, pulled) if x is not None}
    results = Function((*step.parameters, *seeds), tuple(found.values()))(*values, *(x for _, x in given))
    spread = {leaf: expand(x, (), values[0].shape) for leaf, x in zip(found, results)}
    return [spread.get(parameter) for parameter in step.parameters]


def _adjoints(scan: Scan, values: Sequence[Node], cotangents: Cotangents, is_last: Node) -> list[Node | None]:
    """The whole cotangent of each state. `values` are what the step after each position takes."""
    step, shape = scan.step, values[0].shape
    parts, slopes = _slopes(step, [place for place, x in enumerate(cotangents) if x is not None])
    dtype = promote(*(part.of(step.results[part.state]).dtype for part in parts))
    zero = graph.constant(0, dtype, shape)
    own = [cast(part.of(x), dtype) if (x := cotangents[part.state]) else zero for part in parts]
    varying = _carried(slopes, len(parts))
    at_values = dict(zip(slopes, Function(step.parameters, tuple(slopes.values()))(*values)))
    entries = [where(is_last, zero, cast(at_values[key], dtype)) if key in slopes else zero for key in varying]
    if slopes:
        ones = [key for key in slopes if key not in varying]
        linear = _linear_scan(len(parts), varying, ones, dtype, scan.axis, not scan.reverse)
        own = list(build_scan(linear, [*own, *entries, *[graph.constant(0, dtype)] * len(parts)]))
    solved = dict(zip(parts, own))

    def whole(state: int) -> Node | None:
        found = solved.get(_Part(state))
        if _Part(state, "real") in solved:
            found = graph.elementwise("complex", solved[_Part(state, "real")], solved[_Part(state, "imag")])
        return found and cast(found, step.results[state].dtype)

    return [whole(state) for state in range(len(step.results))]


def _slopes(step: Function, seeded: Sequence[int]) -> tuple[list[_Part], Slopes]:
    """The numbers of the adjoint that the seeded states reach, and how much of each (column) goes to each (row)."""
    states = {x: place for place, x in enumerate(step.parameters[: len(step.results)]) if is_inexact(x)}
    splits = not _is_analytic(step, list(states))

    def parts_of(state: int) -> list[_Part]:
        halves = ("real", "imag") if splits and step.results[state].dtype.kind == "c" else (None,)
        return [_Part(state, half) for half in halves]

    parts = [part for state in seeded for part in parts_of(state)]
    slopes: Slopes = {}
    for column, part in enumerate(parts):  # which grows as more states are reached
        result = step.results[part.state]
        seed = graph.constant(1j if part.half == "imag" else 1, result.dtype)
        for state, slope in zip(states.values(), backpropagate([(result, seed)], list(states), _MAPS)):
            if slope is not None:
                parts += [each for each in parts_of(state) if each not in parts]
                slopes.update({(parts.index(each), column): each.of(slope) for each in parts_of(state)})
    return parts, slopes


def _is_analytic(step: Function, states: Sequence[Node]) -> bool:
    """Whether the states are complex, and each slope between two of them is one complex factor."""
    reached = dict.fromkeys(states)
    for node in walk(step.results):
        if is_inexact(node) and any(arg in reached for arg in node.args):
            reached[node] = None
    return all(x.dtype.kind == "c" and (not x.args or (x.kind == "map" and OPS[x.op].analytic)) for x in reached)


def _carried(slopes: Slopes, count: int) -> list[tuple[int, int]]:
    """The entries that vary in a product of such matrices: all that a path leads to, but for ones that stay ones."""
    reached = set(slopes)
    for middle, row, column in itertools.product(range(count), repeat=3):
        if (row, middle) in reached and (middle, column) in reached:
            reached.add((row, column))
    in_cycles = {row for row, column in reached if row != column and (column, row) in reached}
    ones = {(row, row) for row in range(count) if row not in in_cycles and is_constant(slopes.get((row, row)), 1)}
    return sorted(reached - ones)


def _linear_scan(
    count: int,
    varying: Sequence[tuple[int, int]],
    ones: Sequence[tuple[int, int]],
    dtype: DType,
    axis: int,
    reverse: bool,
) -> Scan:
    """state = offsets + matrix @ state, whose operands are `count` offsets and then the matrix's varying entries."""
    width = count + len(varying)
    arguments = tuple(graph.argument(place, dtype) for place in range(2 * width))
    one = graph.constant(1, dtype)

    def matrix(element: Sequence[Node]) -> Slopes:
        return {**dict(zip(varying, element[count:])), **dict.fromkeys(ones, one)}

    def products(left: Slopes, row: int, column: Sequence[Node | None]) -> list[Node]:
        pairs = [(left[row, place], x) for place, x in enumerate(column) if x and (row, place) in left]
        return [b if a is one else a if b is one else graph.elementwise("strong_multiply", b, a) for a, b in pairs]

    def advance(state: Sequence[Node], element: Sequence[Node]) -> tuple[Node, ...]:
        return tuple(accumulate([*products(matrix(element), row, state), element[row]]) for row in range(count))

    earlier, later = arguments[:width], arguments[width:]
    columns = [[matrix(earlier).get((row, column)) for row in range(count)] for column in range(count)]
    terms = [products(matrix(later), row, columns[column]) for row, column in varying]
    joined = [accumulate(each) if each else graph.constant(0, dtype) for each in terms]
    combine = Function(arguments, (*advance(earlier[:count], later), *joined))
    step = Function(arguments[: count + width], advance(arguments[:count], arguments[count : count + width]))
    operator = AssociativeOperator(Function(earlier, earlier), combine, step)
    return Scan("adjoint_scan" if varying else "cumsum", axis, reverse, width, True, step, operator)
