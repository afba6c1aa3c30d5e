"""Small pieces of graph that the rules share."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from ..api.reductions import narrow
from ..ir import graph, index, views
from ..ir.dtypes import DType, float32, int64, tfloat32
from ..ir.graph import Node
from ..ir.index import Shape
from ..ir.walk import walk

Cotangents = Sequence[Node | None]
"""One for each result, or for each argument. None is zero."""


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


def expand(x: Node, axes: Sequence[int], shape: Shape) -> Node:
    """`x` repeated along `axes` of `shape`, which it lacks; or along them all, if it is 0-d."""
    if x.kind == "constant":
        return graph.make("constant", (), x.attr, shape, x.dtype)
    at = tuple(i for axis, i in enumerate(index.axes(shape)) if axis not in axes)
    return views.reindex(x, at if x.shape else (), shape)


def along(x: Node, axis: int, steps: range) -> Node:
    """The positions `steps` of one axis, with zeros past its ends."""
    return views.window(x, [steps if each == axis else range(size) for each, size in enumerate(x.shape)])


def where(condition: Node, yes: Node, no: Node | None = None) -> Node:
    return graph.elementwise("where", condition, yes, no or graph.constant(0, yes.dtype))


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


def closed_over(parameters: Sequence[Node], results: Sequence[Node]) -> list[Node]:
    """The values from outside that the code between `parameters` and `results` reads."""
    inside = dict.fromkeys(parameters)
    for node in built_since(parameters, results):
        if any(arg in inside for arg in node.args):
            inside[node] = None
    used = dict.fromkeys([*results, *(arg for node in inside for arg in node.args)])
    return [node for node in used if node not in inside and node.kind not in ("constant", "iota")]
