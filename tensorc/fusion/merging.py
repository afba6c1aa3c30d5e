"""Joins groups: two that read one node element for element, or a chain in which each reads the ones before."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from ..ir import index
from ..ir.dtypes import INDEX
from ..ir.graph import Node
from ..ir.index import Index
from ..ir.nest import trips
from ..ir.partition import Group, Partition, variables
from ..ir.scalar import Expr, variable
from ..ir.walk import post_order, walk


class Alignment(NamedTuple):
    values: dict[Expr, Expr]
    """The second group's variables, in the first's."""
    axes: list[Expr]
    rows: frozenset[Expr] | None


def counting_order(group: Group, node: Node) -> Index | None:
    """If the group reads each element of `node` at one place, and once: the variables that count through them."""
    uses = group.reads[node]
    order = index.digits(index.flatten(next(iter(uses)), node.shape)) if len(uses) == 1 else None
    return order if order is not None and trips(order) == node.size else None


def can_have_rows(group: Group, rows: frozenset[Expr]) -> bool:
    """Whether all that the group stores can be told apart by these axes, and its reductions use no others."""
    shared = all(rows <= variables(root.at) for root in group.roots)
    return (group.is_open or (group.rows == rows and not group.closed)) and shared


def align(first: Group, second: Group, node: Node, as_rows: bool) -> Alignment | None:
    """How the two can share one index space. With `as_rows`, each element of `node` is to be a row of it."""
    own, other = counting_order(first, node), counting_order(second, node)
    if own is None or other is None or first.product or second.product or first.closed or second.closed:
        return None
    extents = tuple(map(index.extent, other))
    if first.rows is None and second.rows is None and (set(own), set(other)) == (set(first.axes), set(second.axes)):
        if first.awaits and second.awaits and first.awaits is not second.awaits:
            return None
        return Alignment(
            dict(zip(other, index.unflatten(index.flatten(own, tuple(map(index.extent, own))), extents))),
            first.axes,
            None,
        )
    if tuple(map(index.extent, own)) != extents:
        return None
    values = dict(zip(other, own))
    if second.rows is not None and not second.rows <= set(other):
        return None
    rows = frozenset(values[var] for var in second.rows) if second.rows is not None else first.rows
    rows = frozenset(own) if rows is None and as_rows else rows
    if rows is None or not rows <= set(own) or not can_have_rows(first, rows):
        return None
    if not can_have_rows(second, frozenset(var for var in other if values[var] in rows)):
        return None
    axes = list(dict.fromkeys([*first.axes, *(values[var] for var in second.axes if var in values)]))
    for var in (var for var in second.axes if var not in values):
        alike = (x for x in axes if index.extent(x) == index.extent(var) and x not in values.values())
        values[var] = next(alike, variable(f"i{len(axes)}+", INDEX, index.extent(var)))
        axes += [values[var]] * (values[var] not in axes)
    return Alignment(values, axes, rows)


def joined(chain: Sequence[Group]) -> Group:
    """The last group, computing all that the others stored for it. A product that reads another is taken by rows."""
    last = chain[-1]
    computed = {node: None for group in reversed(chain) for node in group.computed}
    needs = {each: None for group in chain for each in group.needs if each not in chain}
    reads = {node: uses for group in chain for node, uses in group.reads.items() if node not in computed}
    whole = dataclasses.replace(last, computed=computed, needs=needs, reads=reads, parts=1)
    operands = walk(last.product.args, stop=lambda x: x not in computed) if last.product else ()
    if last.rows is None and any(x.kind == "contract" and x in computed for x in operands):
        whole.axes = [var for var in last.axes if index.extent(var) > 1]
        whole.rows = frozenset(last.axes[:2])
    return whole


def by_rows(group: Group, recomputed: Collection[Node]) -> Group:
    """A group that reads recomputed values, with rows for tiles to sweep. A product's are those of that operand."""
    swept = dataclasses.replace(group, recomputes=False)
    if group.product:
        batch, *sides = group.axes
        row, column = sides if group.product.args[0] in recomputed else sides[::-1]
        swept.axes, swept.rows = [var for var in (batch, row, column) if index.extent(var) > 1], frozenset((batch, row))
    return swept


def side_by_side(first: Group, second: Group) -> Group | None:
    """One group that stores what both do, taking their rows in order. The second may need the first."""
    own, other = ([var for var in group.axes if var in (group.rows or ())] for group in (first, second))
    if trips(own) != trips(other):
        return None
    if len(own) < len(other):
        return side_by_side(second, first)
    at = index.unflatten(index.flatten(own, tuple(map(index.extent, own))), tuple(map(index.extent, other)))
    values = dict(zip(other, at))
    columns = {var: variable(f"{var.attr[0]}+", INDEX, index.extent(var)) for var in second.axes if var not in values}
    moved = dataclasses.replace(second, reads=dict(second.reads))
    moved.rename(values | columns, [*first.axes, *columns.values()])
    return dataclasses.replace(
        moved,
        roots=first.roots + moved.roots,
        rows=first.rows,
        parts=1,
        product=first.product or second.product,
        computed=first.computed | second.computed,
        reads=first.reads | moved.reads,
        needs=first.needs | second.needs,
    )


def replacing(partition: Partition, chains: Mapping[Group, Sequence[Group]]) -> Partition:
    """The partition with each of these groups in the place of those that it joins."""
    new = {group: dataclasses.replace(group) for group in partition.groups or ()}
    new |= {group: whole for whole, chain in chains.items() for group in chain}
    groups = list(dict.fromkeys(new.values()))
    for group in groups:
        group.needs = dict.fromkeys(new[each] for each in group.needs if new[each] is not group)
    gone = {node for chain in chains.values() for group in chain[:-1] for node in group.computed}
    gone -= {root.node for group in groups for root in group.roots}
    reasons = {node: reason for node, reason in partition.reasons.items() if node not in gone}
    return dataclasses.replace(partition, groups=tuple(post_order(groups, lambda group: group.needs)), reasons=reasons)
