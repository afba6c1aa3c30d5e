"""The square of a magnitude is smooth at zero, though the magnitude is not, so the chain rule must go around it."""

from __future__ import annotations

from ..ir import graph
from ..ir.builders import where
from ..ir.graph import Node

_MAGNITUDES = ("abs", "hypot", "sqrt")


def without_magnitude(node: Node) -> tuple[Node, list[Node]] | None:
    """A map that squares a magnitude, as an equal one that does not, and the values that this starts from."""
    if node.op == "pow" and node.args[0].op in _MAGNITUDES:
        root, power = node.args
        if power.kind == "constant" and power.value != 2:
            return None
        is_zero = graph.elementwise("equal", root, graph.constant(0, root.dtype))
        is_square = graph.elementwise("equal", power, graph.constant(2, power.dtype))
        is_smooth = graph.elementwise("bitwise_and", is_zero, is_square)
        elsewhere = graph.elementwise("pow", where(is_smooth, graph.constant(1, root.dtype), root), power)
        return where(is_smooth, _squared(root), elsewhere), [*root.args, root, power]
    for root, other in (node.args, node.args[::-1]) if node.op == "multiply" else ():
        if root.op in _MAGNITUDES and other is root:
            return _squared(root), [*root.args]
        if root.op in _MAGNITUDES and other.op == "multiply" and root in other.args:
            factor = other.args[other.args[0] is root]
            return graph.elementwise("multiply", factor, _squared(root)), [*root.args, factor]
    return None


def _squared(root: Node) -> Node:
    if root.op == "sqrt":
        return root.args[0]
    parts = root.args
    if parts[0].dtype.kind == "c":
        parts = tuple(graph.elementwise(half, parts[0]) for half in ("real", "imag"))
    first, *rest = (graph.elementwise("multiply", x, x) for x in parts)
    return graph.elementwise("add", first, *rest) if rest else first
