"""Sums over the components of short vectors."""

from __future__ import annotations

from collections.abc import Iterator

from tensorc.ir import graph, index, views
from tensorc.ir.graph import Graph, Node
from tensorc.ir.partition import SHORT, reduced_length, variables
from tensorc.ir.target import Target
from tensorc.ir.walk import walk
from tensorc.registry import Suggester, Suggestion

_MOST_COMPONENTS = 4
_LEAST_TERMS = 1 << 16


class Components(Suggester):
    """Reduce each component of a short vector apart, where they share a computed factor, as a force's three do.

    The reductions then fuse into one sweep, which computes the factor once. Each still has the terms that it had.
    """

    name = "components"
    phase = "optimise"
    order = 50
    trusted = True

    def suggest(self, subject: Graph, target: Target) -> Iterator[Suggestion]:
        yield Suggestion("reduce a short vector's components side by side", lambda: subject.rewrite(_apart))


def _apart(pick: Node) -> Node | None:
    node = pick.args[0] if pick.kind == "pick" else pick
    if pick.kind != "pick" or node.kind != "reduce" or node.attr.count != 1 or any(x.shape for x in node.args[1:]):
        return None
    terms = node.args[0]
    if terms.size < _LEAST_TERMS or reduced_length(node) <= SHORT:
        return None
    kept = [axis for axis in range(len(terms.shape)) if axis not in node.attr.axes]
    axis = next((x for x in kept if 1 < terms.shape[x] <= _MOST_COMPONENTS and _shares_work(terms, x)), None)
    if axis is None:
        return None
    inside = walk([terms], stop=lambda x: x.kind not in ("map", "view"))
    (terms,) = graph.replace([terms], {x: _written_out(x) for x in inside if _is_over_components(x, terms)})
    result = None
    for number in range(terms.shape[axis]):
        (own,) = graph.reduce(node.attr, [_component(terms, axis, number)], node.args[1:])
        own = views.broadcast(own, pick.shape)
        position, wanted = views.positions(pick.shape, kept.index(axis)), graph.iota(index.literal(number), ())
        is_own = graph.elementwise("equal", position, wanted)
        result = own if result is None else graph.elementwise("where", is_own, own, result)
    return result


def _component(x: Node, axis: int, number: int) -> Node:
    return views.window(
        x, [range(number, number + 1) if place == axis else range(n) for place, n in enumerate(x.shape)]
    )


def _is_over_components(pick: Node, terms: Node) -> bool:
    """Whether it is a sum such as a squared distance, of the same pairs as `terms`."""
    node = pick.args[0] if pick.kind == "pick" else pick
    if pick.kind != "pick" or node.op != "sum" or len(node.args) != 2 or len(node.attr.axes) != 1:
        return False
    return node.args[0].shape == terms.shape and reduced_length(node) <= _MOST_COMPONENTS and not node.args[1].shape


def _written_out(pick: Node) -> Node:
    """As additions, whose terms the components can then share."""
    (terms, total), (axis,) = pick.args[0].args, pick.args[0].attr.axes
    for number in range(terms.shape[axis]):
        total = graph.elementwise("add", total, views.reshape(_component(terms, axis, number), pick.shape))
    return total


def _shares_work(terms: Node, axis: int) -> bool:
    """Whether a value is computed for every position but along `axis`, and then repeated along that."""
    var, size = index.axes(terms.shape)[axis], terms.size // terms.shape[axis]
    return any(
        x.kind == "view" and x.args[0].kind == "map" and x.args[0].size == size and var not in variables(x.attr)
        for x in walk([terms], stop=lambda x: x.kind != "map")
        if x.shape == terms.shape
    )
