"""The rule of `vmap` for each kind of node: the same node with one more axis, which comes first."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping, Sequence

from ..errors import TensorcError
from . import graph, index, views
from .builders import built_since, expand, is_below, is_reshape, where
from .dtypes import int64
from .graph import Node
from .index import Shape
from .iteration import until_counted


class Batch:
    """The batched form of each node that differs from row to row. All other nodes stay as they are.

    With `in_place`, a scatter keeps the layout of its target, so that it can write over it.
    """

    def __init__(self, size: int, leaves: Mapping[Node, Node], roots: Sequence[Node], in_place: bool = False) -> None:
        self.size, self.done, self.in_place = size, dict(leaves), in_place
        for node in built_since(leaves, roots):
            if not any(arg in self.done for arg in node.args):
                continue
            if node.kind not in RULES:
                raise TensorcError(f"vmap: a {node.kind} cannot be mapped over an axis")
            self.done[node] = batched = RULES[node.kind](self, node)
            batched.origin = batched.origin or node.origin

    def shape(self, node: Node) -> Shape:
        return (self.size, *node.shape)

    def rows(self, node: Node) -> Node:
        """`node` with the new axis, repeated along it if need be."""
        if node in self.done:
            return self.done[node]
        if node.kind == "iota":
            return graph.iota(views.iota_value(node, index.axes(self.shape(node))[1:]), self.shape(node))
        return expand(node, [0], self.shape(node))

    def operand(self, node: Node, shape: Shape) -> Node:
        """An argument that must be 0-d or have the new axis and then `shape`."""
        if node.shape:
            return self.rows(node)
        return expand(self.done[node], range(1, len(shape) + 1), (self.size, *shape)) if node in self.done else node


def _map(batch: Batch, node: Node) -> Node:
    operands = tuple(batch.operand(arg, node.shape) for arg in node.args)
    return graph.make("map", operands, node.attr, batch.shape(node), node.dtype)


def _view(batch: Batch, node: Node) -> Node:
    source, shape = batch.rows(node.args[0]), batch.shape(node)
    if is_reshape(node):
        return views.reshape(source, shape)
    row, *at = index.axes(shape)
    return graph.view(source, (row, *views.look_through(node, tuple(at))), shape)


def _update(batch: Batch, node: Node) -> Node:
    target, value = map(batch.rows, node.args)
    row, *at = index.axes(value.shape)
    region = index.substitute(node.attr, dict(zip(index.axes(node.args[1].shape), at)))
    return graph.update(target, value, (row, *region)) if batch.size else target


def _concat(batch: Batch, node: Node) -> Node:
    return graph.concat([batch.rows(piece) for piece in node.args], node.attr + 1)


def _gather(batch: Batch, node: Node) -> Node:
    source, positions = node.args[0], [batch.rows(x) for x in node.args[1:]]
    if not batch.size:
        return graph.constant(0, node.dtype, batch.shape(node))
    if source not in batch.done:
        return graph.gather(source, positions, node.attr)
    return graph.gather(batch.rows(source), [views.positions(batch.shape(node), 0), *positions], node.attr)


def _put(batch: Batch, node: Node) -> Node:
    target, value, keep, *positions = node.args
    rows = views.positions(batch.shape(value), 0)
    places = [rows, *map(batch.rows, positions)]
    return graph.put(batch.rows(target), batch.rows(value), batch.operand(keep, value.shape), places, node.attr)


def _contract(batch: Batch, node: Node) -> Node:
    """Against a shared operand, the rows of the batch make one larger product."""
    a, b = node.args
    a_labels, b_labels = "v" * (a in batch.done) + "bmk", "v" * (b in batch.done) + "bkn"
    return views.product(batch.done.get(a, a), a_labels, batch.done.get(b, b), b_labels, "vbmn")


def _reduce(batch: Batch, node: Node) -> Node:
    count = node.attr.count
    args = (*map(batch.rows, node.args[:count]), *(batch.operand(x, node.shape) for x in node.args[count:]))
    reduction = dataclasses.replace(node.attr, axes=tuple(axis + 1 for axis in node.attr.axes))
    return graph.make("reduce", args, reduction, batch.shape(node), node.dtype)


def _scan(batch: Batch, node: Node) -> Node:
    count, axis = node.attr.count, node.attr.axis
    row = node.shape[:axis] + node.shape[axis + 1 :]
    args = (*map(batch.rows, node.args[:count]), *(batch.operand(x, row) for x in node.args[count:]))
    return graph.make("scan", args, dataclasses.replace(node.attr, axis=axis + 1), batch.shape(node), node.dtype)


def _scatter(batch: Batch, node: Node) -> Node:
    """Shared rows take the batch as more columns. Otherwise the targets are stacked, and each row stays in its own."""
    (size, columns), count = node.shape, node.args[1].size
    target, rows, updates = map(batch.rows, node.args)
    if node.args[1] not in batch.done and not batch.in_place:
        target, updates = (
            views.reshape(views.permute(x, (1, 0, 2)), (x.shape[1], batch.size * columns)) for x in (target, updates)
        )
        wide = graph.scatter(node.attr, target, node.args[1], updates)
        return views.permute(views.reshape(wide, (size, batch.size, columns)), (1, 0, 2))
    starts = graph.iota(index.axes(rows.shape)[0] * size, rows.shape)
    rows = where(is_below(rows, size), graph.elementwise("add", rows, starts), graph.constant(-1, int64))
    target = views.reshape(target, (batch.size * size, columns))
    updates = views.reshape(updates, (batch.size * count, columns))
    attr = node.attr._replace(unique=node.attr.unique or count == 1)
    stacked = graph.scatter(attr, target, views.reshape(rows, (rows.size,)), updates)
    return views.reshape(stacked, batch.shape(node))


def _sort(batch: Batch, node: Node) -> Node:
    """Or a selection. The batch gives it more rows."""
    rows = batch.size * node.shape[0]
    args = tuple(views.reshape(batch.rows(x), (rows, x.shape[1])) for x in node.args)
    return views.reshape(graph.make(node.kind, args, node.attr, (rows, node.shape[1]), node.dtype), batch.shape(node))


def _pick(batch: Batch, node: Node) -> Node:
    return graph.make("pick", (batch.done[node.args[0]],), node.attr, batch.shape(node), node.dtype)


def _loop(batch: Batch, node: Node) -> Node:
    """The body stays that of one row. Where the rows' counts differ, each row's own condition ends it."""
    count, *captured = node.args
    loop, lead = node.attr, (1,) * len(node.attr.batch)
    args = [batch.rows(x) if x in batch.done else views.reshape(x, (1, *x.shape)) for x in captured]
    if count in batch.done:
        loop, count, own = until_counted(loop), graph.UNCOUNTED, batch.rows(count)
        args.append(views.reshape(own, (batch.size, *lead)))
    return graph.loop(dataclasses.replace(loop, batch=(batch.size, *loop.batch)), count, args)


def _external(batch: Batch, node: Node) -> Node:
    runs, *operands = [batch.rows(x) if x in batch.done else views.reshape(x, (1, *x.shape)) for x in node.args]
    return graph.external(dataclasses.replace(node.attr, batch=(batch.size, *node.attr.batch)), runs, operands)


RULES: dict[str, Callable[[Batch, Node], Node]] = {
    "map": _map,
    "view": _view,
    "update": _update,
    "put": _put,
    "concat": _concat,
    "gather": _gather,
    "contract": _contract,
    "reduce": _reduce,
    "scan": _scan,
    "scatter": _scatter,
    "sort": _sort,
    "select": _sort,
    "pick": _pick,
    "loop": _loop,
    "external": _external,
}
