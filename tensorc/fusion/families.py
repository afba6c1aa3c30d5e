"""A family is some products, and all that is made of them element for element."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable

from ..ir.graph import Node
from ..ir.partition import SHORT, reduced_length

Family = frozenset[Node]
_EXPANSION, _LEAST_ELEMENTS = 4, 1 << 20
"""How much larger than its operands, and how large, a product must be."""
_SHALLOW, _LARGE_BYTES = 128, 1 << 26
"""With a longer k it takes more time than it saves, which only so much memory is worth."""


def swept_families(
    nodes: Iterable[Node], is_source: Callable[[Node], bool], kept: Collection[Node]
) -> dict[Family, list[Node]]:
    """Those that only reductions and products read, and of which nothing is to be `kept`; with their readers."""
    members: dict[Node, set[Node]] = {}
    readers: list[Node] = []
    for node in nodes:
        parents = [x for x in node.args if x in members]
        if parents and node.kind in ("map", "view") and node.op != "materialise" and node.size == parents[0].size:
            family = {node}.union(*(members[x] for x in parents))
            members |= dict.fromkeys(family, family)
        elif parents:
            readers.append(node)
        elif node.kind == "contract" and is_source(node):
            members[node] = {node}
    families = dict.fromkeys(frozenset(family) for family in members.values() if family.isdisjoint(kept))
    found = {family: [x for x in readers if not family.isdisjoint(x.args)] for family in families}
    return {family: own for family, own in found.items() if all(map(_sweeps, own))}


def is_expanded(node: Node) -> bool:
    """Whether a product is better multiplied again than stored."""
    if node.attr or node.size < _LEAST_ELEMENTS:
        return False
    is_cheap = node.args[0].shape[2] <= _SHALLOW and node.size >= _EXPANSION * sum(x.size for x in node.args)
    return is_cheap or (node.nbytes >= _LARGE_BYTES and node.size > sum(x.size for x in node.args))


def _sweeps(reader: Node) -> bool:
    return reader.kind == "contract" or (reader.kind == "reduce" and reduced_length(reader) > SHORT)


def swept_length(reader: Node) -> int:
    return reader.args[0].shape[2] if reader.kind == "contract" else reduced_length(reader)


def carried_columns(reader: Node, family: Family) -> int:
    """How many sums each row of the family has in a product that reads it."""
    return reader.shape[2 if reader.args[0] in family else 1]
