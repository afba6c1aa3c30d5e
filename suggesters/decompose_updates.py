"""The decomposition of updates."""

from __future__ import annotations

from collections.abc import Collection, Iterator

from tensorc.ir import graph as graphs
from tensorc.ir import index, updates
from tensorc.ir.builders import beneath_reshapes
from tensorc.ir.extents import as_scatter
from tensorc.ir.graph import Donated, Graph, Node
from tensorc.ir.partition import is_loop_result
from tensorc.ir.target import Target
from tensorc.ir.walk import walk
from tensorc.registry import Suggester, Suggestion

_MOST_FUSED = 16
"""Each fused update costs a test for every element, so a longer run of small ones is worth storing its target."""
_LARGE = 1 << 18
"""Elements that take longer to pass over than a launch does."""


class DecomposeUpdates(Suggester):
    """Write each update as a scatter where it can work in place, and otherwise as a `where` that fuses.

    Both give the target with the region replaced. A put is always a scatter.
    """

    name = "decompose_updates"
    phase = "canonicalise"
    order = 10
    trusted = True

    def suggest(self, graph: Graph, target: Target) -> Iterator[Suggestion]:
        nodes = graph.nodes()
        if any(node.kind in ("update", "put", "loop") for node in nodes):
            donated = {node for node in nodes if type(node.attr) is Donated}
            yield Suggestion("write updates as scatters and selections", lambda: _decomposed(graph, donated))


def _decomposed(graph: Graph, owned: Collection[Node]) -> Graph:
    """The graph, and the loops in it, with no update. The inputs that are `owned` may be written over."""
    nodes = graph.nodes()
    starts, in_long_runs = _runs(nodes)
    done: dict[Node, Node] = {}
    for node in nodes:
        args = tuple([done[arg] for arg in node.args])
        if node.kind == "update":
            target, value = args
            stored = beneath_reshapes(target)
            is_stored = stored in owned or stored.kind == "scatter" or is_loop_result(stored)
            in_place = node in starts and (is_stored or node in in_long_runs or _copies_within(node))
            fused = None if in_place else updates.selected(target, value, node.attr)
            new = fused or updates.scattered(target, value, index.flatten(node.attr, node.shape))
            for part in walk([new], stop=lambda x: x.origin is not None):
                part.origin = part.origin or node.origin
        elif node.kind == "put":
            new = as_scatter(graphs.rebuild(node, args))
            for part in walk([new], stop=lambda x: x.origin is not None):
                part.origin = part.origin or node.origin
        elif node.kind == "loop":
            roots = _decomposed(Graph(node.attr.roots), node.attr.states).outputs
            new = graphs.loop(node.attr.with_roots(roots), args[0], args[1:])
            new.origin = new.origin or node.origin
        else:
            new = graphs.rebuild(node, args)
        done[node] = new
    return Graph(tuple([done[x] for x in graph.outputs]))


def _copies_within(update: Node) -> bool:
    """Whether it reads the result of another update, as a boundary condition does. Fused, that is computed twice."""
    target, value = update.args
    is_large = target.kind == "update" and target.size >= _LARGE
    return is_large and target in walk([value], stop=lambda x: x.depth <= target.depth)


def _runs(nodes: list[Node]) -> tuple[dict[Node, Node], set[Node]]:
    """The first of the unbroken run that each small update is in, and those whose run is long."""
    starts: dict[Node, Node] = {}
    lengths: dict[Node, int] = {}
    for node in nodes:
        if node.kind == "update" and updates.is_small(node):
            starts[node] = first = starts.get(beneath_reshapes(node.args[0]), node)
            lengths[first] = lengths.get(first, 0) + 1
    return starts, {node for node, first in starts.items() if lengths[first] > _MOST_FUSED}
