"""The inverse of a gather, in terms of the one primitive that writes rows of a matrix."""

from __future__ import annotations

import math
from collections.abc import Sequence

from .. import settings
from ..ir import graph, index, views
from ..ir.builders import size_node, varying_axes
from ..ir.dtypes import int64, tfloat32
from ..ir.graph import Node, Scatter


def scatter_at(target: Node, positions: Sequence[Node], updates: Node, adds: bool, trusted: bool = False) -> Node:
    """`target` with each update added to, or put in the place of, the element that `graph.gather` would read for it.

    There is an int64 position for each axis of `target`, of the shape of `updates`. Of repeated assignments the last
    in row-major order wins. A position out of range is an `IndexError` when the result is read, unless all are
    `trusted` to be in range.
    """
    if updates.size == 0:
        return target
    whole = _whole_axes(target, positions)
    unique = updates.size == math.prod(target.shape[axis] for axis in whole)
    if unique and list(whole) != list(range(len(target.shape) - len(whole), len(target.shape))):
        whole = {}  # one column, say: turning the target to make it a row would copy all of it
    indexed = [axis for axis in range(len(target.shape)) if axis not in whole]
    listed = [axis for axis in range(len(updates.shape)) if axis not in whole.values()]
    sizes, columns = [target.shape[axis] for axis in indexed], math.prod(target.shape[axis] for axis in whole)
    rows = _rows([positions[axis] for axis in indexed], sizes, updates, listed, trusted)

    carried = target.dtype.accumulator if adds else target.dtype
    order = [*indexed, *whole]
    arranged = views.permute(graph.cast(target, carried), order)
    lines = views.permute(graph.cast(updates, carried), [*listed, *whole.values()])
    matrix = views.reshape(arranged, (math.prod(sizes), columns))
    attr = Scatter(adds, unique, fast=adds and settings.current().math == "fast")
    result = graph.scatter(attr, matrix, rows, views.reshape(lines, (rows.size, columns)))
    result = views.permute(views.reshape(result, arranged.shape), [order.index(axis) for axis in range(len(order))])
    return graph.cast(result, target.dtype, "cast" if target.dtype is tfloat32 else "narrow")


def checked(positions: Node, size: int) -> Node:
    """The positions counted from the front. One out of range is an `IndexError` when the result is read."""
    return graph.gather(views.positions((size,), 0), [positions])


def _whole_axes(target: Node, positions: Sequence[Node]) -> dict[int, int]:
    """The axes of `target` that an axis of the updates runs through in step, while no other position changes."""
    varying = [varying_axes(position) for position in positions]
    found = {}
    for axis, position in enumerate(positions):
        if position.kind == "iota" and position.attr.op == "variable":
            (own,) = varying[axis]
            if position.shape[own] == target.shape[axis] and sum(own in axes for axes in varying) == 1:
                found[axis] = own
    return found


def _rows(positions: Sequence[Node], sizes: Sequence[int], updates: Node, listed: Sequence[int], trusted: bool) -> Node:
    """The row-major place that `positions` name, for each index along the `listed` axes of the updates."""
    shape = tuple(updates.shape[axis] for axis in listed)
    own = dict(zip(listed, index.axes(shape)))
    at = tuple(own.get(axis, index.ZERO) for axis in range(len(updates.shape)))
    rows = None
    for position, size in zip(positions, sizes):
        own_rows = views.reindex(position, at, shape)
        is_inside = position.kind == "iota" and position.attr.bounds[0] >= 0 and position.attr.bounds[1] < size
        if not (trusted or is_inside):
            own_rows = checked(own_rows, size)
        if rows is not None:
            own_rows = graph.elementwise("add", graph.elementwise("multiply", rows, size_node(size)), own_rows)
        rows = own_rows
    return views.reshape(rows or graph.constant(0, int64, shape), (math.prod(shape),))
