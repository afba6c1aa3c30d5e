"""Small pieces of graph that the rules share."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from ..ir import graph, views
from ..ir.builders import built_since
from ..ir.dtypes import DType, float32, tfloat32
from ..ir.graph import Node
from ..ops.reductions import narrow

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
