"""Operations whose code is the user's: a callback on the host, or a kernel's own source.

Passes cannot see into one. Its operands and results are stored, as a loop's are, and `vmap` only gives it rows.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from . import graph
from .builders import expand
from .extents import both
from .graph import External, Graph, Node

Array = np.ndarray[Any, Any]


@dataclass(frozen=True, kw_only=True)
class Callback(External):
    function: Callable[[list[Array]], list[Array]]
    """From one row's operands, which it may keep or change, to that row's results."""
    turn: int
    """When it was written, on the scale of the nodes' serials. It tells equal calls apart, and orders them."""


def externals(node: Node) -> tuple[External, ...]:
    """What the node is or, for a loop, holds."""
    return (node.attr,) if node.kind == "external" else node.attr.externals if node.kind == "loop" else ()


def first_turn(node: Node) -> int | None:
    """That of the first callback that the node is or holds."""
    return min((x.turn for x in externals(node) if isinstance(x, Callback)), default=None)


def host_calls(nodes: Iterable[Node]) -> list[Node]:
    """The callbacks among `nodes`, and the loops that hold some, in the order that they were written."""
    turns = {x: turn for x in nodes if x.kind in ("external", "loop") and (turn := first_turn(x)) is not None}
    return sorted(turns, key=turns.__getitem__)


def run_if(node: Node, condition: Node) -> Node:
    """The same operation, which does nothing unless a 0-d bool holds."""
    runs, *operands = node.args
    return graph.rebuild(node, (both(runs, expand(condition, range(len(runs.shape)), runs.shape)), *operands))


def rewritten(roots: Sequence[Node], rule: Callable[[Node], Node | None]) -> tuple[Node, ...]:
    """As `Graph.rewrite`, and within the loops that hold external operations too."""

    def visit(node: Node) -> Node | None:
        if node.kind == "loop" and node.attr.externals:
            return graph.loop(node.attr.with_roots(rewritten(node.attr.roots, rule)), node.args[0], node.args[1:])
        return rule(node)

    return Graph(tuple(roots)).rewrite(visit).outputs


def by_rows(call: External, function: Callable[[list[Array]], list[Array]], arrays: Sequence[Array]) -> list[Array]:
    """The results of a node whose arguments are `arrays`, given what it does for one row."""
    runs, *operands = arrays
    if not call.batch and runs:
        return function(operands)
    results = [np.zeros(call.batch + x.shape, x.dtype.dtype) for x in call.results]
    spread = [np.broadcast_to(x, call.batch + x.shape[len(call.batch) :]) for x in operands]
    for row in map(tuple, np.argwhere(np.broadcast_to(runs, call.batch))):
        for result, value in zip(results, function([np.array(x[row]) for x in spread])):
            result[row] = value
    return results
