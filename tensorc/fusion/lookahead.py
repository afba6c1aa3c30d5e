"""What fusion must know about a node's arguments before its walk from the outputs has reached them."""

from __future__ import annotations

import heapq
from typing import NamedTuple

from ..ir import index, views
from ..ir.graph import OPAQUE, Node
from ..ir.ops import OPS
from ..ir.partition import SHORT, SWEPT, reduced_length
from ..ir.walk import walk

LOAD = 8
"""The instructions that reading one element is worth."""
_HEAVIEST = 1 << 20


class Weight(NamedTuple):
    instructions: int
    """To compute one element from what is in memory. What its arguments share is counted for each of them."""
    follows_reduction: bool
    """It is computed from the results of a reduction with as many elements, as a row's statistics are."""
    scan_axis: int | None = None
    """It is a map of the results of a scan or a sort along this axis."""


def weights(nodes: list[Node]) -> dict[Node, Weight]:
    found: dict[Node, Weight] = {}
    for node in nodes:
        below = sum(found[arg].instructions for arg in node.args)
        follows = any(found[arg].follows_reduction and arg.size == node.size for arg in node.args)
        if node.kind == "reduce":
            length = reduced_length(node)
            below, follows = (below + 1) * length if length <= SHORT else LOAD, True
        elif node.kind in ("input", "contract", *SWEPT, "scatter", *OPAQUE) or node.op == "materialise":
            below, follows = LOAD, False
        elif node.kind == "map":
            below += OPS[node.op].cost * (3 if node.args[-1].dtype.kind == "c" else 1)
            if node.op == "where" and node.args[0].kind == "map":  # a side that the condition tests is there already
                below -= sum(found[side].instructions for side in {*node.args[1:]} & {*node.args[0].args})
        elif node.kind in ("concat", "gather"):  # even of iotas, or a chain of them would be read 2^n times
            below = max(below, len(node.args))
        inherited = [found[arg].scan_axis for arg in node.args if node.kind in ("map", "pick") and arg.shape]
        axis = node.attr.axis if node.kind in SWEPT else next((x for x in inherited if x is not None), None)
        found[node] = Weight(min(below, _HEAVIEST), follows, axis)
    return found


def unpacked(nodes: list[Node]) -> set[Node]:
    """The values that are made element by element of given bytes, each of which holds one number or a few."""
    found = {x for x in nodes if x.kind == "input" and x.dtype.itemsize == 1 and x.dtype.kind != "b"}
    for node in nodes:
        is_elementwise = node.kind in ("map", "view", "concat")
        if is_elementwise and any(x in found and node.size <= x.size * len(node.args) for x in node.args):
            found.add(node)
    return found


def fallbacks(nodes: list[Node]) -> set[Node]:
    """Those reductions, and the maps that make their terms of views."""
    found = [x for x in nodes if x.kind == "reduce" and x.attr.is_fallback]
    return {*found, *(x for x in walk([x.args[0] for x in found], lambda x: x.kind != "map") if x.kind == "map")}


def epilogue_ends(nodes: list[Node]) -> dict[Node, Node]:
    """The maps at which a product's epilogue can end, each with that product: all of its uses lead through them."""
    places = {node: place for place, node in enumerate(nodes)}
    users: dict[Node, set[int]] = {node: set() for node in nodes}
    for node, place in places.items():
        for arg in node.args:
            users[arg].add(place)
    ends: dict[Node, Node] = {}
    for product in (node for node in nodes if node.kind == "contract"):
        waiting, seen = sorted(users[product]), set(users[product])
        while waiting and _keeps_elements(node := nodes[heapq.heappop(waiting)], product):
            if not waiting and node.kind == "map":
                ends[node] = product
            for place in users[node] - seen:
                seen.add(place)
                heapq.heappush(waiting, place)
    return ends


def _keeps_elements(node: Node, product: Node) -> bool:
    if node.size != product.size or node.kind not in ("map", "view"):
        return False
    return node.kind == "map" or (
        not views.is_padded(node) and index.digits(index.flatten(node.attr, node.args[0].shape)) is not None
    )
