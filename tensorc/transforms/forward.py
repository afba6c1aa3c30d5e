"""Forward-mode differentiation of a graph: each node, first to last, makes its tangent from those of its arguments.

A tangent has its node's shape, and the dtype that a cotangent would have.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from ..ir import graph
from ..ir.builders import built_since
from ..ir.graph import Node
from ..ir.walk import post_order
from . import markers
from .activity import varies_with
from .magnitudes import without_magnitude
from .nodes import Tangents, is_inexact
from .shifts import idle_extremes


class Pushed(NamedTuple):
    tangents: Tangents
    same: Mapping[Node, Node] = {}
    """The results of loops, as the loops that compute the tangents give them too."""


Rule = Callable[[Node, Tangents], Pushed]
"""From a node and the tangents of its arguments to those of its results."""


def push_forward(seeds: Mapping[Node, Node], roots: Sequence[Node], rule: Rule) -> Pushed:
    """The tangent of each of `roots`, given those of some nodes that they are computed from."""
    first = min((leaf.serial for leaf in seeds), default=graph.next_serial())
    idle = idle_extremes(built_since(seeds, roots), roots)

    @functools.cache
    def sources(node: Node) -> Sequence[Node]:
        """What its tangent is made from."""
        has_tangent = (is_inexact(node) and node.size) or hasattr(node.attr, "results")
        if node in seeds or node.serial < first or node in idle or not has_tangent:
            return ()
        if isinstance(node.attr, markers.Forward):
            return node.attr.split(node.args)[0]
        return [smooth[0]] if (smooth := without_magnitude(node)) else varies_with(node)

    found: dict[Node, Tangents] = {leaf: [tangent] for leaf, tangent in seeds.items()}
    same: dict[Node, Node] = {}
    for node in post_order(roots, sources):
        given = {x: found[x] for x in sources(node) if x in found}
        if not given:
            continue
        if node.kind == "pick":
            tangents: Tangents = [given[node.args[0]][node.attr]]
        elif without_magnitude(node):
            (tangents,) = given.values()
        else:
            tangents, shared = rule(node, [given[x][0] if x in given else None for x in node.args])
            same.update(shared)
        for tangent in filter(None, tangents):
            tangent.origin = tangent.origin or node.origin
            found[node] = tangents
    return Pushed([found[root][0] if root in found else None for root in roots], same)
