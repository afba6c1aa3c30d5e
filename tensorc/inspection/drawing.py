"""Draws a graph as SVG, at one scale however large it is.

Each node lies just above its first reader. A value keeps its column until its last reader, so no edge crosses a node.
"""

from __future__ import annotations

import collections
import itertools
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

from markupsafe import Markup

from ..ir.graph import Graph, Node
from .templates import render

MOST_NODES = 2000
WIDTH, HEIGHT = 112, 30
_COLUMN, _ROW = WIDTH + 10, HEIGHT + 16
_LETTERS = 17
_SHORT_TYPES = {"float": "f", "bfloat": "bf", "tfloat": "tf", "int": "i", "uint": "u", "complex": "c"}


class Mark(NamedTuple):
    style: str = ""
    badge: str = ""
    note: str = ""


def drawn_nodes(graph: Graph) -> list[Node]:
    """Constants are written into their readers."""
    return [node for node in graph.nodes() if node.kind != "constant" or node in graph.outputs]


def differing(graph: Graph, other: Graph) -> list[Node]:
    """The nodes that `other` has no like of. All that follows a change is a new node, so identity would not tell."""

    def look(node: Node) -> Hashable:
        return _labels(node), node.attr if node.kind == "view" else None, tuple(arg.kind == "view" for arg in node.args)

    shared = set(other.nodes())
    own = set(graph.nodes())
    left = collections.Counter(look(node) for node in drawn_nodes(other) if node not in own)
    found = []
    for node in (node for node in drawn_nodes(graph) if node not in shared):
        left[look(node)] -= 1
        found += [node] * (left[look(node)] < 0)
    return found


def draw(graph: Graph, marks: Mapping[Node, Mark]) -> Markup:
    everything = drawn_nodes(graph)
    nodes = everything[:MOST_NODES]
    rows = _rows(nodes)
    places = {node: (column * _COLUMN + 4, rows[node] * _ROW + 4) for node, column in _columns(nodes, rows).items()}
    edges = [_edge(places[arg], places[node]) for node in nodes for arg in dict.fromkeys(node.args) if arg in places]
    boxes = []
    for node in nodes:
        mark, labels = marks.get(node, Mark()), _labels(node)
        style = " ".join(filter(None, [mark.style, "leaf" * (not node.args), "result" * (node in graph.outputs)]))
        shown = [_shortened(labels[0], _LETTERS - len(mark.badge)), _shortened(labels[1], _LETTERS)]
        note = "\n".join(filter(None, [" ".join(labels) * (shown != list(labels)), _detail(node), mark.note]))
        boxes.append((*places[node], style, *shown, mark.badge, note))
    width, height = (max((place[axis] for place in places.values()), default=0) for axis in (0, 1))
    facts = {"width": width + WIDTH + 4, "height": height + HEIGHT + 4, "left_out": len(everything) - len(nodes)}
    return Markup(render("graph.svg.j2", boxes=boxes, edges="".join(edges), box=(WIDTH, HEIGHT), **facts))


def _rows(nodes: Sequence[Node]) -> dict[Node, int]:
    heights = dict.fromkeys(nodes, 0)
    for node in reversed(nodes):
        heights.update({arg: max(heights[arg], heights[node] + 1) for arg in node.args if arg in heights})
    top = max(heights.values(), default=0)
    return {node: top - height for node, height in heights.items()}


def _columns(nodes: Sequence[Node], rows: Mapping[Node, int]) -> dict[Node, int]:
    """Each node takes the free column that is nearest to its leftmost argument's."""
    last_read = dict(rows)
    for node in nodes:
        last_read.update({arg: max(last_read[arg], rows[node]) for arg in node.args if arg in rows})
    columns: dict[Node, int] = {}
    free_from: list[int] = []
    for node in sorted(nodes, key=lambda node: (rows[node], not any(arg in rows for arg in node.args))):
        wanted = min((columns[arg] for arg in node.args if arg in columns), default=0)
        free = [column for column, row in enumerate(free_from) if row <= rows[node]] or [len(free_from)]
        columns[node] = column = min(free, key=lambda column: abs(column - wanted))
        free_from[column : column + 1] = [max(last_read[node], rows[node] + 1)]
    return columns


def _edge(source: tuple[int, int], reader: tuple[int, int]) -> str:
    """Straight down, and across in the last gap."""
    gap, across = _ROW - HEIGHT, reader[0] - source[0]
    start = f"M{source[0] + WIDTH // 2} {source[1] + HEIGHT}"
    return f"{start}V{reader[1] - gap}c0 {gap} {across} 0 {across} {gap}" if across else f"{start}V{reader[1]}"


def _labels(node: Node) -> tuple[str, str]:
    numbers = [x.value for x in (node.args if node.kind == "map" else [node]) if x.kind == "constant"]
    words = ["matmul" if node.kind == "contract" else node.op]
    words += [f"{x.item():.4g}" if x.dtype.kind in "fc" else str(x) for x in numbers]
    letters = "".join(itertools.takewhile(str.isalpha, node.dtype.name))
    dtype = node.dtype.name.replace(letters, _SHORT_TYPES.get(letters, letters))
    if node.kind == "loop":
        return words[0], f"{len(node.attr.states)} states"
    return " ".join(words), f"{dtype}[{','.join(map(str, node.shape))}]"


def _detail(node: Node) -> str:
    if node.kind in ("reduce", "scan"):
        return f"along {node.attr.axes if node.kind == 'reduce' else node.attr.axis}"
    return f"at {node.attr}" if node.kind in ("view", "iota") else ""


def _shortened(text: str, letters: int) -> str:
    return text if len(text) <= letters else text[: letters - 1] + "…"
