"""Small pieces of graph that the rules share."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence

from ..ir import graph, views
from ..ir.builders import built_since
from ..ir.dtypes import DType, float32, tfloat32
from ..ir.graph import Node
from ..ir.walk import post_order
from ..ops.reductions import narrow
from ..tensor import context

Cotangents = Sequence[Node | None]
"""One for each result, or for each argument. None is zero."""
Tangents = Cotangents


def is_inexact(node: Node) -> bool:
    return node.dtype.kind in "fc"


def cotangent_dtype(dtype: DType) -> DType:
    """TF32 is a rounding for products to use, so gradients pass through it whole."""
    return float32 if dtype is tfloat32 else dtype


def zeros_for(node: Node) -> Node:
    return graph.constant(0, cotangent_dtype(node.dtype), node.shape)


def is_constant(node: Node | None, value: int) -> bool:
    return node is not None and node.kind == "constant" and bool(node.value == value)


def convert(x: Node, dtype: DType) -> Node:
    """A cast that undoes a widening, rather than follow it."""
    if x.op == "cast" and x.args[0].dtype is dtype and dtype.accumulator is x.dtype:
        return x.args[0]
    return graph.cast(x, dtype)


def widen(x: Node) -> Node:
    return graph.cast(x, x.dtype.accumulator)


def total(x: Node, axes: Iterable[int]) -> Node:
    """The sum along `axes`, in the dtype of `x`."""
    axes = tuple(axes)
    return narrow(graph.reduce_with("add", "sum", widen(x), axes, 0), x.dtype) if axes else x


def along(x: Node, axis: int, steps: range) -> Node:
    """The positions `steps` of one axis, with zeros past its ends."""
    return views.window(x, [steps if each == axis else range(size) for each, size in enumerate(x.shape)])


def closed_over(parameters: Sequence[Node], results: Sequence[Node]) -> list[Node]:
    """The values from outside that the code between `parameters` and `results` reads."""
    inside = dict.fromkeys(parameters)
    for node in built_since(parameters, results):
        if any(arg in inside for arg in node.args):
            inside[node] = None
    used = dict.fromkeys([*results, *(arg for node in inside for arg in node.args)])
    return [node for node in used if node not in inside and node.kind not in ("constant", "iota")]


def exchanged(roots: Sequence[Node], others: Mapping[Node, Node]) -> list[Node]:
    """As `graph.replace`, but also within the nodes that it puts in."""
    if not others:
        return list(roots)
    done: dict[Node, Node] = {}
    for node in post_order(roots, lambda x: (others[x],) if x in others else x.args):
        same = others.get(node)
        done[node] = done[same] if same else graph.rebuild(node, tuple([done[arg] for arg in node.args]))
    return [done[root] for root in roots]


def like(node: Node) -> Node:
    return context.placeholder(node.shape, node.dtype)


def replaced(nodes: Cotangents, values: Mapping[Node, Node]) -> list[Node | None]:
    done = iter(graph.replace([x for x in nodes if x], values))
    return [x and next(done) for x in nodes]


def computed_from(leaves: Collection[Node], roots: Iterable[Node]) -> set[Node]:
    return derived_from(leaves, built_since(leaves, roots))


def derived_from(leaves: Iterable[Node], nodes: Iterable[Node]) -> set[Node]:
    """The `leaves`, and those of `nodes` that are computed from them. Arguments come before their readers."""
    found = set(leaves)
    for node in nodes:
        if not found.isdisjoint(node.args):
            found.add(node)
    return found
