"""How much work a graph is, before it is planned."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

from ..ir.extents import ragged_nodes
from ..ir.graph import Node
from ..ir.ops import OPS
from ..ir.walk import walk

_COSTS = {"gather": 2, "concat": 1, "update": 1, "put": 2, "scatter": 2, "sort": 200, "select": 200, "contract": 2}


class Work(NamedTuple):
    instructions: float
    depth: float
    """Those that must follow each other, however many threads there are."""


def work(roots: Iterable[Node], steps: Callable[[Node], float]) -> Work:
    """`steps` says how many a loop takes."""
    instructions = depth = 0.0
    nodes = walk(roots)
    ragged = ragged_nodes(nodes)
    for node in nodes:
        if node.kind == "loop":
            each, count = work(node.attr.results, steps), min(steps(node), node.attr.most or math.inf)
            instructions += each.instructions * count * math.prod(node.attr.batch)
            depth += (each.depth + 1) * count
        elif cost := _cost(node):
            is_sparse = any(ragged.get(x) for x in (node, *node.args))
            instructions += cost * (math.sqrt(_elements(node)) if is_sparse else _elements(node))
            depth += cost * (1 + 4 * (node.kind != "map"))
    return Work(instructions, depth)


def instructions(node: Node) -> int:
    """Of one node that is no loop."""
    return _cost(node) * _elements(node)


def _cost(node: Node) -> int:
    if node.kind == "map":
        return OPS[node.op].cost * (3 if node.args[-1].dtype.kind == "c" else 1)
    if node.kind in ("reduce", "scan"):
        function = node.attr.combine if node.kind == "reduce" else node.attr.step
        return sum(map(_cost, walk(function.results))) * (1 if node.kind == "reduce" else 4)
    return _COSTS.get(node.kind, 0)


def _elements(node: Node) -> int:
    if node.kind == "contract":
        return node.size * node.args[0].shape[2]
    if node.kind == "select":
        return node.args[0].size
    if node.kind == "put":
        return node.args[1].size
    return node.args[2 * (node.kind == "scatter")].size if node.kind in ("reduce", "scatter") else node.size
