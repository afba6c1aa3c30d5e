"""Small pieces of graph, and questions about them, that the passes and the transformations share."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Sequence
from typing import Any

from . import graph, index, views
from .dtypes import DType, bool_, int64
from .graph import Node
from .index import Index, Shape
from .scalar import TRUE
from .walk import walk


def expand(x: Node, axes: Sequence[int], shape: Shape) -> Node:
    """`x` repeated along `axes` of `shape`, which it lacks; or along them all, if it is 0-d."""
    if x.kind == "constant":
        return graph.make("constant", (), x.attr, shape, x.dtype)
    at = tuple(i for axis, i in enumerate(index.axes(shape)) if axis not in axes)
    return views.reindex(x, at if x.shape else (), shape)


def spread_operands(product: Node) -> tuple[Node, Node]:
    """A contraction's, as views with all of its batch, m, n and k."""
    (a, b), (batch, m, n, k) = product.args, index.axes(shape := (*product.shape, product.args[0].shape[2]))
    return graph.view(a, (batch, m, k), shape), graph.view(b, (batch, k, n), shape)


def where(condition: Node, yes: Node, no: Node | None = None) -> Node:
    return graph.elementwise("where", condition, yes, no or graph.constant(0, yes.dtype))


def seldom(condition: Node) -> Node:
    return condition if condition.shape or condition.kind == "constant" else graph.elementwise("seldom", condition)


def compare(op: str, x: Node, number: Any) -> Node:
    return graph.elementwise(op, x, graph.constant(number, x.dtype))


def all_of(*conditions: Node) -> Node:
    return functools.reduce(functools.partial(graph.elementwise, "bitwise_and"), conditions)


def any_of(*conditions: Node) -> Node:
    return functools.reduce(functools.partial(graph.elementwise, "bitwise_or"), conditions)


def size_node(value: int) -> Node:
    """A size as data, which kernels take as an argument."""
    return graph.iota(index.literal(value), ())


def is_below(positions: Node, size: int) -> Node:
    """Whether int64 positions are in `range(size)`."""
    above = graph.elementwise("less_equal", graph.constant(0, int64), positions)
    return graph.elementwise("bitwise_and", above, graph.elementwise("less", positions, size_node(size)))


def is_reshape(view: Node) -> bool:
    source, flat = view.args[0], index.flatten(index.axes(view.shape), view.shape)
    return source.size == view.size and view.attr == index.unflatten(flat, source.shape)


def built_since(leaves: Iterable[Node], roots: Iterable[Node]) -> list[Node]:
    """The nodes behind `roots`, arguments first, without entering those too old to be computed from `leaves`."""
    first = min((leaf.serial for leaf in leaves), default=graph.next_serial())
    return walk(roots, stop=lambda node: node.serial < first)


def beneath_reshapes(node: Node) -> Node:
    """The node that has the same elements in the same order, and is no view."""
    while node.kind == "view" and _is_reshape(node.attr, node.args[0].shape, node.shape):
        node = node.args[0]
    return node


@functools.lru_cache(4096)
def _is_reshape(at: Index, source: Shape, shape: Shape) -> bool:
    if math.prod(source) != math.prod(shape) or (0 not in shape and index.within(at, source) is not TRUE):
        return False
    return index.flatten(at, source) is index.flatten(index.axes(shape), shape)


def beneath_scatters(node: Node) -> Node:
    """What a run of scatters, puts and reshapes starts from."""
    while (node := beneath_reshapes(node)).kind in ("scatter", "put"):
        node = node.args[0]
    return node


def varying_axes(root: Node) -> set[int]:
    """The axes along which a node may change."""
    found: dict[Node, set[int]] = {}
    for node in walk([root], stop=lambda node: node.kind not in ("map", "view")):
        if node.kind == "map":
            found[node] = {axis for arg in node.args for axis in found[arg]}
            continue
        at = used = index.axes(node.shape)
        if node.kind == "view":
            used = node.attr if views.is_padded(node) else tuple(node.attr[axis] for axis in found[node.args[0]])
        elif node.kind in ("iota", "constant"):
            used = (node.attr,) if node.kind == "iota" else ()
        found[node] = {axis for axis, var in enumerate(at) if any(var in x.free for x in used)}
    return found[root]


def checks_indices(roots: Sequence[Node]) -> bool:
    """Whether computing them may turn out to be an `IndexError`."""
    inner = (x.attr.roots for x in walk(roots) if x.kind == "loop")
    return any(x.kind == "gather" and not x.attr for x in walk(roots)) or any(map(checks_indices, inner))


def materialised(node: Node) -> Node:
    """A copy that is always stored."""
    return graph.elementwise("materialise", node, dtype=node.dtype)


def token(nodes: Sequence[Node | None]) -> Node:
    """A stored bool that cannot be had before these are."""
    computed = [x for x in nodes if x is not None and x.size and x.kind != "constant"]
    corners = [graph.cast(graph.view(x, (index.ZERO,) * len(x.shape), ()), bool_) for x in computed]
    return materialised(any_of(*corners)) if corners else graph.constant(False, bool_)


def after(token: Node, x: Node) -> Node:
    """A single number is not worth computing again, and may have to stay what it is, as the count of a loop."""
    return graph.elementwise("after", token, x) if x.shape and x.size and x.kind != "constant" else x


def row_at(x: Node, position: Node) -> Node:
    """x[position], for a 0-d position that is in range."""
    shape = x.shape[1:]
    if not x.size:
        return graph.constant(0, x.dtype, shape)
    return graph.gather(x, [expand(position, (), shape), *(graph.iota(i, shape) for i in index.axes(shape))], True)


def with_row(x: Node, position: Node, row: Node) -> Node:
    """`x` with `row` at a 0-d position."""
    if not x.size:
        return x
    rows, updates = views.reshape(position, (1,)), views.reshape(row, (1, row.size))
    written = graph.scatter(
        graph.Scatter(adds=False, unique=True), views.reshape(x, (x.shape[0], row.size)), rows, updates
    )
    return views.reshape(written, x.shape)


def before_widening(x: Node, dtype: DType) -> Node | None:
    """`x`, if it is a cast from this narrower dtype or a view of one, in that dtype."""
    if x.kind == "view":
        source = before_widening(x.args[0], dtype)
        return source and graph.view(source, x.attr, x.shape)
    is_wider = x.dtype.kind == dtype.kind and x.dtype.itemsize > dtype.itemsize and x.dtype.name != "tfloat32"
    return x.args[0] if x.op == "cast" and x.args[0].dtype is dtype and is_wider else None
