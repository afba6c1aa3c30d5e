"""Writing a region of a tensor: the `update` node, and the two forms in which kernels can run it.

A `where` over the whole tensor fuses with what is around it. A scatter touches only the region, if it may write over
its target.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

from . import graph, index, views
from .builders import beneath_reshapes, size_node
from .dtypes import bool_
from .graph import Node, Scatter
from .index import Index, Shape
from .scalar import Expr

Shifts = Sequence[tuple[Node, int]]
"""Each is a 0-d int64 position that moves a region, and how many elements one step of it is."""

LEAST_SIZE = 1 << 14
_LEAST_RATIO = 4


def updated(target: Node, value: Node, at: Index) -> Node:
    """`target` with each element of `value` in the place that `graph.view(target, at, value.shape)` reads it from."""
    if not value.size:
        return target
    whole = selected(target, value, at) if value.size == target.size else None
    return whole or graph.update(target, value, at)


def is_small(write: Node) -> bool:
    """Whether an update or a scatter changes so little of so much that a launch of its own costs less than a copy."""
    return write.size >= max(LEAST_SIZE, _LEAST_RATIO * write.args[-1].size)


def beneath_small_writes(node: Node) -> Node:
    """What a run of small writes and reshapes starts from."""
    while (node := beneath_reshapes(node)).kind in ("update", "scatter") and is_small(node):
        node = node.args[0]
    return node


def selected(target: Node, value: Node, at: Index) -> Node | None:
    """The update as a `where`, if its region is a box in the target, or in some reshape of it."""
    if _is_box(at):
        return _select_box(target, value, at)
    flat = index.flatten(at, target.shape)
    cuts = [target.size, *sorted(map(abs, index.terms(flat)[0].values()), reverse=True)[:-1], 1]
    if any(outer % inner for outer, inner in itertools.pairwise(cuts)):
        return None
    shape = tuple(outer // inner for outer, inner in itertools.pairwise(cuts))
    at = index.unflatten(flat, shape)
    return views.reshape(_select_box(views.reshape(target, shape), value, at), target.shape) if _is_box(at) else None


def _is_box(at: Index) -> bool:
    """Whether each axis is one position, or runs through a range with a variable of its own."""
    parts = [index.terms(x)[0] for x in at]
    atoms = [atom for part in parts for atom in part]
    return all(len(x) <= 1 for x in parts) and all(x.op == "variable" for x in atoms) and len(set(atoms)) == len(atoms)


def _select_box(target: Node, value: Node, at: Index) -> Node:
    """Outside the box, padded views of the value and of a mask read zero."""
    solved, tests, sizes = {index.ZERO: index.ZERO}, list[Expr](), list[int]()
    for position, x in zip(index.axes(target.shape), at):
        parts, start = index.terms(x)
        var, step = next(iter(parts.items()), (index.ZERO, 1))
        distance = position - start if step > 0 else start - position
        tests.append(index.floor_div(distance, abs(step)))
        sizes.append(index.extent(var))
        if parts:
            solved[var] = tests[-1]
        if abs(step) > 1:
            tests.append(index.modulo(distance, abs(step)))
            sizes.append(1)
    spread = views.reindex(value, tuple(solved[var] for var in index.axes(value.shape)), target.shape)
    if value.size == target.size:
        return spread
    inside = graph.view(graph.constant(True, bool_, tuple(sizes)), tuple(tests), target.shape)
    return graph.elementwise("where", inside, _uniform(value) or spread, target)


def _uniform(value: Node) -> Node | None:
    """The one number that a tensor is made of."""
    while value.kind == "view" and not views.is_padded(value):
        value = value.args[0]
    if value.kind == "constant":
        return graph.make("constant", (), value.attr, (), value.dtype)
    return None if value.shape else value


def shifted(flat: Expr, shape: Shape, shifts: Shifts) -> Node:
    """The row-major positions `flat` as data, moved by `shifts`."""
    terms = [x if step == 1 else graph.elementwise("multiply", x, size_node(step)) for x, step in shifts]
    positions = views.broadcast(terms.pop(), shape) if terms and flat is index.ZERO else graph.iota(flat, shape)
    for term in terms:
        positions = graph.elementwise("add", positions, term)
    return positions


def scattered(target: Node, value: Node, flat: Expr, shifts: Shifts = ()) -> Node:
    """The update at the row-major positions `flat` as a scatter, whose rows are the region's aligned runs."""
    at, (steps, start) = index.axes(value.shape), index.terms(flat)
    listed, columns = len(at), 1
    while listed and (at[listed - 1] is index.ZERO or index.stride(flat, at[listed - 1]) == columns):
        outer = [step for atom, step in steps.items() if atom not in at[listed - 1 :]]
        longer = columns * value.shape[listed - 1]
        if math.gcd(target.size, start, *outer, *(step for _, step in shifts)) % longer:
            break
        listed, columns = listed - 1, longer
    (first,) = index.substitute([flat], dict.fromkeys(at[listed:], index.ZERO))
    rows = shifted(index.floor_div(first, columns), value.shape[:listed], [(x, n // columns) for x, n in shifts])
    matrix, lines = (views.reshape(x, (x.size // columns, columns)) for x in (target, value))
    written = graph.scatter(Scatter(adds=False, unique=True), matrix, views.reshape(rows, (rows.size,)), lines)
    return views.reshape(written, target.shape)
