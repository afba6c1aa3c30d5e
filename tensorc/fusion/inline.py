"""Turns the nodes of a group into scalar expressions: "what is this node at this index?", asked all the way down."""

from __future__ import annotations

from collections.abc import Generator, Sequence

from .. import mathlib
from ..ir import index, views
from ..ir.dtypes import INDEX, DType, bool_, int32, int64
from ..ir.graph import Function, Node
from ..ir.index import Index
from ..ir.nest import FAULT, Array, Combiner, Dot, Fold, Recurrence, Value, check, load
from ..ir.ops import CONVERSIONS
from ..ir.partition import Group, operand_index, piece_indices, reduced_length, row_index, variables
from ..ir.scalar import TRUE, UNBOUNDED, Expr, Role, constant, raw, select, variable
from ..ir.walk import walk
from .compensated_sums import scan_results

Request = tuple[Node, Index]
Steps = Generator[Request, Value, Value]
"""Yields what it needs, is sent the value of each, and returns its own: recursion without Python's stack."""


def sweep_position(length: int) -> Expr:
    """The position along a row."""
    return index.position("j", length, Role.SWEEP)


def zero(dtype: DType) -> Value:
    return (constant(0, dtype.register),) * dtype.parts


def scalar_variables(name: str, dtype: DType) -> Value:
    """The arguments in which a kernel takes one number."""
    suffixes = ("_real", "_imag") if dtype.kind == "c" else ("",)
    return tuple(variable(name + suffix, int32 if dtype is bool_ else dtype.register) for suffix in suffixes)


def apply(node: Node, operands: Sequence[Value], exact: bool = True) -> Value:
    """A map's value. Unless it is `exact`, a 16-bit float keeps the precision of its register."""
    if node.op == "narrow" and not exact and node.args[0].dtype.register is node.dtype.register:
        return operands[0]
    value = mathlib.apply(node.op, operands, node.args[-1].dtype, node.dtype, node.attr.fast)
    loose = node.dtype.kind == "f" and (node.attr.fast or not exact)
    if node.op in CONVERSIONS or mathlib.is_rounded(node.op) or loose:
        return value
    return mathlib.round_to(value, node.dtype)


def combiner(function: Function) -> Combiner:
    """`function` in the scalar language, with each complex value as two."""
    values: dict[Node, Value] = {}
    for place, node in enumerate(function.parameters):
        values[node] = tuple(variable(f"#{place}.{part}", node.dtype.register) for part in range(node.dtype.parts))
    for node in walk(function.results):
        if node.kind == "constant":
            values[node] = mathlib.literal(node.value, node.dtype)
        elif node not in values:
            values[node] = apply(node, [values[arg] for arg in node.args])
    parameters, results = (
        [x for node in nodes for x in values[node]] for nodes in (function.parameters, function.results)
    )
    return Combiner(tuple(parameters), tuple(results))


def dot(position: Expr, dtype: DType) -> Dot:
    """The sum over `position` of products of this dtype."""
    register = dtype.accumulator.register
    a, b, total = (tuple(variable(f"#{side}.{part}", register) for part in range(dtype.parts)) for side in range(3))
    add = Combiner(a + b, tuple(map(mathlib.add_terms, a, b)))
    multiply_add = Combiner(total + a + b, mathlib.multiply_add(a, b, total))
    return Dot("dot", position, add, commutative=True, dtype=dtype, multiply_add=multiply_add)


def product_heights(group: Group) -> dict[Node, int]:
    """How many of the group's products lead to each of its nodes, one after another."""
    heights: dict[Node, int] = {}
    if any(node.kind == "contract" for node in group.computed):
        for node in walk(group.computed, stop=lambda x: x not in group.computed):
            if node in group.computed:
                heights[node] = max((heights.get(x, 0) for x in node.args), default=0) + (node.kind == "contract")
    return heights


def _untrusted(position: Expr, size: int) -> Expr:
    """A trusted position of an element that may lie past its gather's ends, as under a concat, where it is anything.

    An index keeps its true bounds, by which loads are guarded. Data is tested by its value and not by where the element
    lies, so that a position which the lanes share stays shared.
    """
    known = position.cast(INDEX)
    if known.bounds != UNBOUNDED:
        return known
    if position.op == "cast" and position.args[0].dtype is int32 and size < 2**31:
        (position,) = position.args
    length = index.literal(size).cast(position.dtype)
    return index.bounded(select((position >= 0) & (position < length), position, 0), size)


class Inliner:
    def __init__(self, group: Group) -> None:
        self.group = group
        self.arrays: dict[Node, Array] = {}
        self.scalars: dict[Node, Value] = {}
        self._heights = product_heights(group)
        self._sorts = any(node.kind == "sort" for node in group.computed)
        """Then that is the only stage, and a short reduction is a loop within each element."""
        self._values: dict[Request, Value] = {}
        self._depths: dict[Expr, int] = {}
        """How many serial folds lie around the terms that each position counts."""

    def value(self, node: Node, at: Index) -> Value:
        """The element `at` of `node`. Past the node's ends it is some harmless number."""
        stack = [((node, at), self._steps(node, at))]
        answer: Value | None = None
        while stack:
            request, steps = stack[-1]
            try:
                needed = next(steps) if answer is None else steps.send(answer)
            except StopIteration as done:
                answer = self._values[request] = done.value
                stack.pop()
                continue
            answer = self._values.get(needed)
            if answer is None:
                stack.append((needed, self._steps(*needed)))
        return self._values[node, at]

    def _steps(self, node: Node, at: Index) -> Steps:
        if node.size == 0:
            return zero(node.dtype)
        if node.kind == "scalar":
            return self._scalar(node)
        if node not in self.group.computed:
            return self._load(node, at)
        if node.kind == "constant":
            return mathlib.literal(node.value, node.dtype)
        if node.kind == "iota":
            return (views.iota_value(node, at).cast(int64),)
        value: Value = yield from getattr(self, f"_{node.kind}")(node, at)
        return value

    def _load(self, node: Node, at: Index) -> Value:
        array = self.arrays.setdefault(node, Array(f"x{len(self.arrays)}", node.dtype, node.size))
        flat = index.flatten(at, node.shape)
        guard = index.within([flat], (node.size,))
        return tuple(mathlib.decode(load(array, flat, part, guard), node.dtype) for part in range(node.dtype.parts))

    def _scalar(self, node: Node) -> Value:
        parts = self.scalars.setdefault(node, scalar_variables(f"scalar{len(self.scalars)}", node.dtype))
        return (parts[0].ne(0),) if node.dtype is bool_ else parts

    def _each(self, nodes: Sequence[Node], at: Index) -> Generator[Request, Value, list[Value]]:
        values = []
        for node in nodes:
            values.append((yield node, at if node.shape else ()))
        return values

    def _map(self, node: Node, at: Index) -> Steps:
        operands = yield from self._each(node.args, at)
        in_epilogue = (self.group.rows is None or self.group.product or self.group.closed) and self._heights.get(node)
        is_fixed = self.group.product is not None and self.group.product.attr  # its bits must not depend on fusion
        return apply(node, operands, exact=is_fixed or not in_epilogue)

    def _view(self, node: Node, at: Index) -> Steps:
        source, source_at = node.args[0], views.look_through(node, at)
        value = yield source, source_at
        if not views.is_padded(node):
            return value
        return tuple(select(index.within(source_at, source.shape), part, 0) for part in value)

    def _concat(self, node: Node, at: Index) -> Steps:
        value: Value = ()
        for piece, piece_at in piece_indices(node, at):
            own = yield piece, piece_at
            value = tuple(select(piece_at[node.attr] < 0, a, b) for a, b in zip(value, own)) if value else own
        return value

    def _gather(self, node: Node, at: Index) -> Steps:
        source, *positions = node.args
        source_at, checks, inside = [], [], index.within(at, node.shape)
        for (position,), size in zip((yield from self._each(positions, at)), source.shape):
            known = position.cast(INDEX)
            if node.attr:
                known = index.bounded(position, size) if inside is TRUE else _untrusted(position, size)
            elif known.bounds[0] < 0 or known.bounds[1] >= size:
                if position.op == "cast" and position.args[0].dtype is int32 and size < 2**31:
                    (position,) = position.args  # twice as many fit in a vector
                length = index.literal(size).cast(position.dtype)
                wrapped = select(position < 0, position + length, position)
                outside = (wrapped < 0) | (wrapped >= length)
                failed = outside & inside
                checks.append(check(select(outside, 0, wrapped), failed, FAULT))
                known = index.bounded(checks[-1], size)
            source_at.append(known)
        value = yield source, tuple(source_at)
        for safe in checks:  # a source that is the same all along an axis does not ask for the position
            value = tuple(part if safe in walk([part]) else check(part, safe.args[1], FAULT) for part in value)
        return value

    def _pick(self, node: Node, at: Index) -> Steps:
        source = node.args[0]
        start = sum(result.dtype.parts for result in source.attr.results[: node.attr])
        return (yield source, at)[start : start + node.dtype.parts]

    def _reduce(self, node: Node, at: Index) -> Steps:
        reduction, length, outer = node.attr, reduced_length(node), variables(at)
        staged = self.group.rows is not None and outer <= self.group.rows and reduction.commutative and not self._sorts
        position = sweep_position(length) if staged else self._serial_position(outer, length)
        rest = [x for value in (yield from self._each(node.args[reduction.count :], at)) for x in value]
        combine = combiner(reduction.combine)
        identities, captures = rest[: len(combine.results)], rest[len(combine.results) :]
        if length == 0:
            return tuple(identities)
        extents = tuple(node.args[0].shape[axis] for axis in reduction.axes)
        inside = operand_index(node, at, index.unflatten(position, extents))
        values = [x for value in (yield from self._each(node.args[: reduction.count], inside)) for x in value]
        if length == 1:
            return combine(*identities, *values, *captures)
        fold = Fold(reduction.name, position, combine, reduction.commutative, is_fallback=reduction.is_fallback)
        return fold(*values, *rest)

    def _serial_position(self, outer: frozenset[Expr], length: int) -> Expr:
        depth = max((self._depths[var] for var in outer if var.role is Role.SERIAL), default=0)
        position = index.position(f"q{depth or ''}", length, Role.SERIAL)
        self._depths[position] = depth + 1
        return position

    def _scan(self, node: Node, at: Index) -> Steps:
        scan, position, parts = node.attr, at[node.attr.axis], []
        assert position is sweep_position(node.shape[scan.axis])
        for args, where in zip(scan.split(node.args), (at, row_index(node, at), row_index(node, at))):
            parts.append(tuple(x for value in (yield from self._each(args, where)) for x in value))
        operator = scan.operator and (
            combiner(scan.operator.lift),
            combiner(scan.operator.combine),
            combiner(scan.operator.advance),
        )
        recurrence = Recurrence(scan.name, scan.reverse, len(parts[0]), scan.has_initial, combiner(scan.step), operator)
        return scan_results(recurrence, parts[0], parts[1], parts[2], position)

    def _sort(self, node: Node, at: Index) -> Steps:
        assert at[1] is sweep_position(node.shape[1])
        (word,) = yield node.args[0], at
        return (raw("sort", (word, at[1]), word.dtype, node.attr),)

    def _contract(self, node: Node, at: Index) -> Steps:
        if node.args[0].size == 0:
            return zero(node.dtype)
        k = variable(f"k{self._heights[node] - 1 or ''}", INDEX, node.args[0].shape[2], Role.SERIAL)
        (batch, m, n), term, self._depths[k] = at, k if index.extent(k) > 1 else index.ZERO, 0
        a = yield node.args[0], (batch, m, term)
        b = yield node.args[1], (batch, term, n)
        return mathlib.round_to(dot(k, node.args[0].dtype)(*a, *b), node.dtype)
