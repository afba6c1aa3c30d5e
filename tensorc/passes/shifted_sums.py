"""Finds a sum of views of a product, along axes that both operands have: it is one product, with a longer k.

The gradient of a convolution's input is one. It would otherwise store a window for each of its elements.
Where a view pads, its zeros move into the factors, and so the product needs a fallback.
"""

from __future__ import annotations

import collections
import math
from collections.abc import Container, Sequence
from typing import NamedTuple

from ..ir import graph, index, views
from ..ir.builders import expand, where
from ..ir.dtypes import DType, bool_
from ..ir.graph import Graph, Node
from ..ir.index import Shape
from ..ir.partition import variables
from .fallbacks import products, with_fallback

_LEAST_SIDE = 8


def shifted_sums(subject: Graph) -> set[Node]:
    """Each is such a sum, or the part of one that is used. Nothing else reads their products."""
    nodes = subject.nodes()
    if not any(x.kind == "contract" for x in nodes):
        return set()
    readers = collections.Counter([*subject.outputs, *(x for node in nodes for x in node.args)])
    shared = {x for x, count in readers.items() if count > 1}
    found = {x for x in nodes if with_longer_k(x, shared)}
    return found - {part for x in found if x.kind != "pick" for part in (x.args[0], _beneath(x))}


def with_longer_k(node: Node, shared: Container[Node] = ()) -> Node | None:
    """Unless one of the values that it would spare is `shared`."""
    total = _beneath(node) if node.kind == "view" or node.op == "narrow" else node
    if total.kind != "pick" or total.args[0].op != "sum" or total.args[0].attr.count != 1 or node.dtype.kind != "f":
        return None
    if node.kind != "view":
        return None if total is not node and total in shared else _as_product(total, node.dtype, shared)
    if node.size >= total.size or views.is_padded(node) or node.args[0] in shared or total in shared:
        return None
    terms, axes = total.args[0].args[0], total.args[0].attr.axes
    shape = (*node.shape, *(terms.shape[axis] for axis in axes))
    own = index.axes(shape)
    summed, kept = dict(zip(axes, own[len(node.shape) :])), iter(node.attr)
    at = tuple(summed[axis] if axis in summed else next(kept) for axis in range(len(terms.shape)))
    part = graph.reduce_with("add", "sum", graph.view(terms, at, shape), tuple(range(len(node.shape), len(shape))), 0)
    return _as_product(part, node.dtype, shared)


def _beneath(node: Node) -> Node:
    return node.args[0].args[0] if node.args[0].op == "narrow" else node.args[0]


def _reading(view: Node, axes: Sequence[int]) -> list[int]:
    """Those of its own axes that move along these of its source."""
    used = variables(tuple(view.attr[axis] for axis in axes))
    return [axis for axis, var in enumerate(index.axes(view.shape)) if var in used]


class _Factor(NamedTuple):
    """One operand of a product, with these of the result's axes, and then k."""

    node: Node
    axes: Sequence[int]

    def through(self, view: Node) -> _Factor:
        own, axes = index.axes(view.shape), _reading(view, self.axes)
        shape = (*(view.shape[axis] for axis in axes), self.node.shape[-1])
        *places, k = index.axes(shape)
        at = index.substitute([view.attr[x] for x in self.axes], {own[x]: place for x, place in zip(axes, places)})
        return _Factor(graph.view(self.node, (*at, k), shape), axes)

    def spread(self, shape: Shape) -> Node:
        """Over all of the result's axes, and then k."""
        *places, k = index.axes(shape)
        return graph.view(self.node, (*(places[axis] for axis in self.axes), k), shape)


def _as_product(node: Node, dtype: DType, shared_nodes: Container[Node]) -> Node | None:
    summed, steps, product = node.args[0], list[Node](), node.args[0].args[0]
    while product not in shared_nodes and (product.kind == "view" or product.op == "narrow" or is_widened(product)):
        steps, product = [product] * (product.kind == "view") + steps, product.args[0]
    if product.kind != "contract" or product in shared_nodes or product.attr or product.dtype is not node.dtype:
        return None
    if summed.args[1].kind != "constant" or summed.args[1].value != 0:
        return None
    a, b = _Factor(product.args[0], (0, 1)), _Factor(views.permute(product.args[1], (0, 2, 1)), (0, 2))
    batch = [0]
    for view in steps:
        if any(x is not index.ZERO for axis, x in enumerate(view.attr) if axis not in (*a.axes, *b.axes)):
            return None
        a, b, batch = a.through(view), b.through(view), _reading(view, batch)
    shape, shared = summed.args[0].shape, {*a.axes} & {*b.axes}
    inner = {axis for axis in summed.attr.axes if shape[axis] > 1}
    kept = [axis for axis, n in enumerate(shape) if n > 1 and axis not in inner]
    if (
        not inner
        or not inner <= shared - {*batch}
        or not {*kept} <= {*a.axes, *b.axes}
        or math.prod(shape) > 2 * product.size
    ):
        return None
    if any(math.prod(shape[axis] for axis in {*x.axes} - shared) < _LEAST_SIDE for x in (a, b)):
        return None
    left, right = (views.permute(x.node, (len(x.axes), *range(len(x.axes)))) for x in (a, b))
    fast = views.reshape(views.product(left, [-1, *a.axes], right, [-1, *b.axes], kept), node.shape)
    fast = graph.cast(fast, dtype, "narrow")
    if not any(map(views.is_padded, steps)):
        return fast
    inside, whole = graph.constant(True, bool_, product.shape), (*shape, left.shape[0])
    for view in steps:
        inside = graph.view(inside, view.attr, view.shape)
    terms = where(expand(inside, [len(shape)], whole), products(a.spread(whole), b.spread(whole)))
    return with_fallback(fast, terms, (*summed.attr.axes, len(shape)))


def is_widened(x: Node) -> bool:
    return x.op == "cast" and x.args[0].dtype.accumulator is x.dtype
