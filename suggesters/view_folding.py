"""View folding."""

from __future__ import annotations

from collections.abc import Iterator

from tensorc.ir import graph, index, views
from tensorc.ir.builders import materialised
from tensorc.ir.graph import Graph, Node
from tensorc.ir.target import Target
from tensorc.registry import Suggester, Suggestion

_MOST_DIVISIONS = 12
_MOST_IN_AN_IOTA = 32
_MOST_STORED = 16
"""How many times as large as its view an iota may be, and still be stored."""
_MOST_STACKED = 16


class ViewFolding(Suggester):
    """Make one view of a view of a view, and none of a view of a constant or an iota, or of one that changes nothing.

    A view that pads is kept whole: its zeros begin at the edge of its own source, which folding would lose.
    Where reshapes and transposes do not cancel, and the index would take many divisions, the inner view is stored.
    So is one beneath many that pad, each of which adds a test to every read.
    """

    name = "view_folding"
    phase = "optimise"
    order = 20
    trusted = True

    def suggest(self, subject: Graph, target: Target) -> Iterator[Suggestion]:
        yield Suggestion("compose the indices of stacked views", lambda: subject.rewrite(_fold))


def _stacked(node: Node) -> int:
    count = 0
    while node.kind == "view":
        node, count = node.args[0], count + 1
    return count


def _of_a_copy(view: Node) -> Node:
    return graph.view(materialised(view.args[0]), view.attr, view.shape)


def _fold(node: Node) -> Node | None:
    if node.kind != "view" or node.size == 0:
        return None
    if views.is_padded(node):
        return _of_a_copy(node) if _stacked(node) > _MOST_STACKED else None
    (source,) = node.args
    if source.kind == "constant":
        return graph.make("constant", (), source.attr, node.shape, node.dtype)
    if source.kind == "iota":
        value = views.iota_value(source, node.attr)
        is_long = index.divisions([value]) > _MOST_IN_AN_IOTA and source.size <= _MOST_STORED * node.size
        return _of_a_copy(node) if is_long else graph.iota(value, node.shape)
    if source.kind == "view":
        composed = views.look_through(source, node.attr)
        if index.divisions(composed) > _MOST_DIVISIONS:
            return _of_a_copy(node)
        return views.reindex(source.args[0], composed, node.shape)
    return source if source.shape == node.shape and node.attr == index.axes(node.shape) else None
