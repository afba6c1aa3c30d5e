"""Extents that are data. A tensor keeps its static bound as its shape, and four maps say how much of it counts.

| op | meaning |
|---|---|
| `below(position, length)` | a mask. A loop that does nothing where it is false runs only to `length` |
| `guarded(mask, position, other)` | a `where` of positions. What is read where its mask is false is never used |
| `needed(mask, x)` | `x`, whose elements are never used where the mask is false, and so are not stored |
| `irregular(length)` | a length that is mostly far below its bound, as that of a sparse matrix's row is |

So such a graph means the same to every transformation and device, whether or not it makes use of them.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

from . import graph, index, views
from .builders import beneath_reshapes, expand, size_node
from .dtypes import bool_, int64
from .graph import Node, Scatter

ALWAYS = graph.constant(True, bool_)
_MARKS = ("below", "guarded", "needed")


def both(*conditions: Node) -> Node:
    """Whether all hold. Each is 0-d or has one shape."""
    found = [x for x in dict.fromkeys(conditions) if x is not ALWAYS]
    return functools.reduce(functools.partial(graph.elementwise, "bitwise_and"), found) if found else ALWAYS


def conjuncts(condition: Node) -> list[Node]:
    """The inverse of `both`."""
    is_split = condition.op == "bitwise_and"
    return [y for x in condition.args for y in conjuncts(x)] if is_split else [condition] * (condition is not ALWAYS)


def guarded(mask: Node, position: Node) -> Node:
    return position if mask is ALWAYS else graph.elementwise("guarded", mask, position, graph.constant(0, int64))


def needed(mask: Node, x: Node) -> Node:
    return graph.elementwise("needed", mask, unmarked(x)) if mask.shape else x


def unmarked(x: Node) -> Node:
    return x.args[1] if x.op == "needed" else x


def kept_if(put: Node, condition: Node) -> Node:
    """The put that writes nothing unless `condition` holds."""
    target, value, keep, *positions = put.args
    return graph.put(target, value, both(keep, condition), positions, put.attr)


def positions_read(read: Node) -> Sequence[Node] | None:
    """Where a trusted gather, or a view that does not pad, reads its source."""
    if read.kind == "view" and not views.is_padded(read):
        return tuple(graph.iota(x, read.shape) for x in read.attr)
    return read.args[1:] if read.kind == "gather" and read.attr else None


def as_scatter(put: Node) -> Node:
    """One that adds, if the put only adds to the elements that are there. It then needs no copy of those."""
    target, value, keep, *positions = put.args
    flat, stride = None, 1
    for position, size in reversed(list(zip(positions, target.shape))):
        term = position if stride == 1 else graph.elementwise("multiply", position, size_node(stride))
        flat, stride = term if flat is None else graph.elementwise("add", term, flat), stride * size
    rows = graph.elementwise("guarded", keep, flat or graph.iota(index.ZERO, value.shape), graph.constant(-1, int64))
    addend = _addend(put) if put.attr.unique and put.dtype is put.dtype.accumulator and value.shape else None
    matrix, lines = (views.reshape(x, (x.size, 1)) for x in (target, needed(keep, addend or value)))
    attr = Scatter(addend is not None, put.attr.unique, put.attr.covers)
    return views.reshape(graph.scatter(attr, matrix, views.reshape(rows, (rows.size,)), lines), target.shape)


def _addend(put: Node) -> Node | None:
    target, value = put.args[0], unmarked(put.args[1])
    if value.op not in ("add", "subtract") or value.dtype is bool_:
        return None
    old, term = unmarked(value.args[0]), value.args[1]
    if not old.args or old.args[0] is not target or positions_read(old) != put.args[3:]:
        return None
    term = term if term.shape else expand(term, (), value.shape)
    return term if value.op == "add" else graph.elementwise("negative", term)


def is_partial(node: Node) -> bool:
    """Whether only some of its elements would be stored."""
    return beneath_reshapes(node).op == "needed"


def ragged_nodes(nodes: Sequence[Node]) -> dict[Node, bool]:
    """Those of `nodes` whose work follows a true length, and whether that is irregular. Arguments come first."""
    found: dict[Node, bool] = {}
    irregular: set[Node] = set()
    for node in nodes:
        if node.op == "irregular" or (node.op in ("guarded", "view") and not irregular.isdisjoint(node.args)):
            irregular.add(node)
        is_elementwise = node.kind in ("map", "view", "gather") and node.op != "materialise"
        if is_elementwise and node.shape and (node.op in _MARKS or any(x in found for x in node.args)):
            found[node] = any(found.get(x) or (node.op == "below" and x in irregular) for x in node.args)
    if not found:
        return found
    shared: set[Node] = set()
    for node in reversed(nodes):
        for arg in node.args:
            if node not in found or arg.size != node.size:
                shared.add(arg)
    for node in reversed(nodes):
        for arg in node.args if node in found else ():
            if arg not in shared and arg.kind in ("map", "gather") and arg.op != "materialise":
                found.setdefault(arg, found[node])
    return found
