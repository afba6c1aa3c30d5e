"""Which values a gradient can pass through: the floats and complex numbers that vary with what is differentiated."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from ..ir.graph import Loop, Node
from ..ir.ops import OPS
from ..ir.walk import walk
from . import markers
from .nodes import is_inexact


def active_nodes(leaves: Iterable[Node], nodes: Sequence[Node]) -> set[Node]:
    """`leaves`, and those of `nodes` that vary with them. Arguments come before their readers."""
    active = set(leaves)
    states: dict[Node, set[int]] = {}
    for node in nodes:
        if not node.size or active.isdisjoint(varies_with(node)):
            continue
        if node.kind == "loop":
            states[node] = active_states(node.attr, [arg in active for arg in node.args[1:]])
        elif node.args[0] in states and node.attr not in states[node.args[0]]:
            continue
        if is_inexact(node) or hasattr(node.attr, "results"):
            active.add(node)
    return active


def varies_with(node: Node) -> Sequence[Node]:
    if node.kind == markers.KIND:
        _, inputs, closed, _ = node.attr.split(node.args)
        return (*inputs, *closed)
    return () if node.kind == "map" and OPS[node.op].is_stepwise else node.args


def active_states(loop: Loop, wanted: Sequence[bool]) -> set[int]:
    """The places of the states that, at some step, vary with the `wanted` captures."""
    nodes, places = walk(loop.roots), set[int]()
    captures = [capture for capture, is_wanted in zip(loop.captures, wanted) if is_wanted]
    while True:
        active = active_nodes([*captures, *(loop.states[place] for place in places)], nodes)
        found = {place for place, pair in enumerate(zip(loop.initial, loop.results)) if not active.isdisjoint(pair)}
        if found == places:
            return places
        places = found
