"""Which nodes are stored, and which kernel computes each.

The walk runs from the outputs to the inputs. Each group remembers where it reads the nodes that are still
undecided, as indices in its own variables. When a node's turn comes, all its readers are known, and each either
computes it in place, which passes the reads on to its arguments, or loads it from the group that stores it.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence

from ..ir import index, views
from ..ir.builders import beneath_reshapes
from ..ir.dtypes import INDEX
from ..ir.graph import OPAQUE, Node
from ..ir.index import Index
from ..ir.nest import trips
from ..ir.partition import (
    SHORT,
    SWEPT,
    Group,
    Partition,
    Root,
    is_opaque_result,
    operand_index,
    piece_indices,
    product_axes,
    reduced_length,
    row_index,
    variables,
)
from ..ir.scalar import Expr, Role, raw
from ..ir.target import Target
from ..ir.walk import post_order

FREE = ("constant", "iota", "view", "pick")
"""Kinds that cost nothing to compute in place."""


class Partitioner:
    """Gives every operation a kernel of its own. A subclass fuses them by overriding `place`."""

    def __init__(self, partition: Partition, target: Target) -> None:
        self.graph, self.stored, self.target = partition.graph, partition.stored, target
        self.partition, self.nodes, self.recomputed = partition, partition.nodes(), partition.recomputed or frozenset()
        self.groups: list[Group] = []
        self.readers: dict[Node, dict[Group, None]] = {node: {} for node in self.nodes}
        self.picks: dict[Node, list[Node]] = {}
        self.awaited: dict[Node, list[Group]] = {}
        """The loops that take each node."""
        self.reasons: dict[Node, str] = {}

    def run(self) -> Partition:
        outputs = set(self.graph.outputs)
        for node in reversed(self.nodes):
            if node.kind in ("input", "scalar"):
                continue
            if node.kind == "pick":
                self.picks.setdefault(node.args[0], []).append(node)
            if node.kind in OPAQUE:
                self.store_loop(node)
            elif node.size and not is_opaque_result(node) and (node in outputs or node in self.awaited):
                self.visit(node, is_output=True)
            elif node.size and not is_opaque_result(node) and self.readers[node]:
                self.visit(node, is_output=False)
        self.finish()
        groups = post_order(reversed(self.groups), lambda group: group.needs)
        return dataclasses.replace(self.partition, groups=tuple(groups), reasons=self.reasons)

    def visit(self, node: Node, is_output: bool) -> None:
        if (node.kind in FREE or node.op == "after") and node not in self.stored:
            if is_output:
                self.start(node)
            for group in list(self.readers[node]):
                self.compute(node, group)
        elif node.kind == "concat" and len(node.args) > SHORT and node not in self.partition.fused:
            self.store_pieces(node)
        elif node.kind == "scatter":
            self.store_scatter(node)
        elif node in self.recomputed:
            for group in list(self.readers[node]):
                self.compute(node, group)
        elif node.kind == "reduce" and node.args[0] in self.recomputed:
            self.store(node, self.start(node))
        else:
            self.place(node, is_output)

    def place(self, node: Node, is_output: bool) -> None:
        """Decide who computes an operation, and whether it is stored."""
        self.store(node, self.start(node))

    def finish(self) -> None:
        """A last look at the groups, once every node is placed."""

    def start(self, node: Node) -> Group:
        """A new group that stores `node`, or those of its results that are used."""
        at = index.axes(node.shape)
        stored = self.picks.get(node, [node])
        for reader in list(self.readers[node]) if node in self.picks else ():
            reader.roots = [root for root in reader.roots if root.node not in stored]
            if not reader.roots:
                self.discard(reader)
                for loop in (group for each in stored for group in self.awaited.get(each, ())):
                    loop.needs.pop(reader, None)
        group = self._add([Root(each, at, each, at) for each in stored], node, at)
        group.computed.update(dict.fromkeys(self.picks.get(node, ())))
        return group

    def _add(self, roots: list[Root], node: Node, at: Index) -> Group:
        group = Group([var for var in at if var is not index.ZERO], roots)
        self.groups.append(group)
        self.read(group, node, at, node.size)
        self._serve_loops(group, [root.node for root in roots])
        return group

    def _serve_loops(self, group: Group, nodes: Sequence[Node]) -> None:
        for node in nodes:
            for loop in self.awaited.get(node, ()):
                loop.needs[group] = None

    def store_loop(self, node: Node) -> None:
        group = Group([], [], loop=node, closed=True)
        self.groups.append(group)
        self._serve_loops(group, self.picks[node])
        for reader in (reader for pick in self.picks[node] for reader in self.readers[pick]):
            reader.needs[group] = None
        for value in map(beneath_reshapes, node.args):
            if value.kind != "constant":
                self.awaited.setdefault(value, []).append(group)
        if node.kind == "external":
            sources = [x.args[0] if x.kind == "pick" else x for x in map(beneath_reshapes, node.args)]
            self.reasons |= dict.fromkeys([node, *sources], f"{node.attr.name} is opaque, and fuses with nothing")

    def discard(self, group: Group) -> None:
        self.groups.remove(group)
        for node in group.reads:
            del self.readers[node][group]

    def store(self, node: Node, home: Group) -> None:
        """`home` computes `node`, and every other reader loads it."""
        for group in [group for group in self.readers[node] if group is not home]:
            group.needs[home] = None
            for pick in self.picks.get(node, ()):
                group.computed.pop(pick, None)
        self.compute(node, home)

    def store_pieces(self, node: Node) -> None:
        """Fill a concat by a kernel for each piece, where choosing among them for each element would be slow."""
        readers, axis, start = list(self.readers[node]), node.attr, 0
        for piece in node.args:
            at = index.axes(piece.shape)
            group = self._add([Root(node, (*at[:axis], at[axis] + start, *at[axis + 1 :]), piece, at)], piece, at)
            start += piece.shape[axis]
            for reader in readers:
                reader.needs[group] = None

    def store_scatter(self, node: Node) -> None:
        """Copy the target, and then write the updates over it."""
        target, rows, updates = node.args
        at = index.axes(updates.shape)
        group = self._add([Root(node, at, updates, at, scatters=True)], updates, at)
        group.closed = not node.attr.unique
        self.read(group, rows, at[:1], rows.size)
        for reader in self.readers[node]:
            reader.needs[group] = None
        if not node.attr.covers:
            target = beneath_reshapes(target)  # its own axes spare it divisions
            own = index.axes(target.shape)
            at = index.unflatten(index.flatten(own, target.shape), node.shape)
            group.needs[self._add([Root(node, at, target, own)], target, own)] = None

    def read(self, group: Group, node: Node, at: Index, count: int) -> None:
        uses = group.reads.setdefault(node, {})
        uses[at] = max(count, uses.get(at, 0))
        self.readers[node][group] = None

    def compute(self, node: Node, group: Group) -> None:
        """Have `group` compute `node` wherever it reads it."""
        if not self.recomputed.isdisjoint(node.args):
            group.closed = group.recomputes = True
        if node.kind == "contract" and node not in self.recomputed:
            self._become_product(node, group)
        elif node.kind == "reduce" and self.is_stage(node, group):
            group.rows = variables(next(iter(group.reads[node])))
        elif node.kind in SWEPT:
            group.rows = variables(row_index(node, next(iter(group.reads[node]))))
            group.closed |= node.kind == "sort"
        group.computed[node] = None
        del self.readers[node][group]
        for at, count in group.reads.pop(node).items():
            for arg, arg_at, arg_count in self._argument_reads(node, at, count, group):
                if arg.size:
                    self.read(group, arg, arg_at, arg_count)

    def is_stage(self, node: Node, group: Group) -> bool:
        """Whether `group` runs this reduction as a stage of its rows, not as a loop within an element."""
        return reduced_length(node) > SHORT and not node.attr.is_fallback

    def _become_product(self, node: Node, group: Group) -> None:
        """Turn the group's variables into the batch, m and n of a contraction that it reads once an element."""
        (at,) = group.reads[node]
        order = index.digits(index.flatten(at, node.shape))
        assert order is not None
        axes = product_axes(node)[:3]
        used = [var if index.extent(var) > 1 else index.ZERO for var in axes]
        values = index.unflatten(index.flatten(used, node.shape), tuple(map(index.extent, order)))
        group.rename(dict(zip(order, values)), axes)
        group.product = node

    def _argument_reads(self, node: Node, at: Index, count: int, group: Group) -> Iterator[tuple[Node, Index, int]]:
        if node.kind == "view":
            yield node.args[0], views.look_through(node, at), count
        elif node.kind == "concat":
            yield from ((piece, piece_at, count) for piece, piece_at in piece_indices(node, at))
        elif node.kind == "gather":
            source, *positions = node.args
            yield from ((position, at, count) for position in positions)
            yield source, tuple(_gathered(*pair, at) for pair in zip(positions, source.shape)), count
        elif node.kind == "contract":
            batch, m, n, k = product_axes(node, Role.OPERAND)
            term = index.position("k", index.extent(k), Role.SERIAL)
            for arg, of_tile, own in zip(
                node.args, ((batch, m, k), (batch, k, n)), ((*at[:2], term), (at[0], term, at[2]))
            ):
                yield arg, own if arg in self.recomputed else of_tile, arg.size
        elif node.kind == "scan":
            yield from ((arg, at, count) for arg in node.args[: node.attr.count])
            rows = trips(variables(row_index(node, at)))
            yield from ((arg, row_index(node, at) if arg.shape else (), rows) for arg in node.args[node.attr.count :])
        elif node.kind == "reduce":
            inside = operand_index(node, at, self._fold_positions(node, at, group))
            count = trips(variables(at)) if variables(at) == group.rows else count
            yield from ((arg, inside, count * reduced_length(node)) for arg in node.args[: node.attr.count])
            yield from ((arg, at if arg.shape else (), count) for arg in node.args[node.attr.count :])
        else:
            yield from ((arg, at if arg.shape else (), count) for arg in node.args)

    def _fold_positions(self, node: Node, at: Index, group: Group) -> Index:
        """A stage borrows the variables of the stores beside it, so that what both read counts as one read."""
        taken, positions = set(variables(at)), []
        for axis in node.attr.axes:
            length = node.args[0].shape[axis]
            choices = [index.position(f"k{len(taken)}", length, None if node.attr.commutative else Role.SERIAL)]
            if variables(at) == group.rows and length > 1 and node.attr.commutative:
                choices[:0] = [var for var in group.axes if index.extent(var) == length]
                choices[-1:-1] = [index.position(f"i{axis}", length)]
            positions.append(next((var for var in choices if var not in taken), index.ZERO))
            taken.add(positions[-1])
        return tuple(positions)


def _gathered(position: Node, size: int, at: Index) -> Expr:
    """What is known of a gather's position before any data is: all of it for an iota, else only its variables."""
    if position.kind == "iota":
        return views.iota_value(position, at)
    return raw("data", at, INDEX, position.serial, (0, max(size - 1, 0)))
