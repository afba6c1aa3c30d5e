"""Algebra and constant folding."""

from __future__ import annotations

from collections.abc import Iterator

from tensorc.ir import graph
from tensorc.ir.builders import before_widening
from tensorc.ir.graph import Graph, Node
from tensorc.ir.interpret import evaluate_map
from tensorc.ir.ops import OPS
from tensorc.ir.target import Target
from tensorc.registry import Suggester, Suggestion

_NEUTRAL = {"multiply": 1, "divide": 1, "add": -0.0, "subtract": 0, "bitwise_or": 0, "bitwise_xor": 0}
"""The right operand that changes nothing. Adding +0.0 does: it turns -0.0 into +0.0."""
_OWN_INVERSES = ("negative", "conj", "bitwise_invert")


class Algebra(Suggester):
    """Compute what depends on constants alone, and drop operations that change nothing.

    Every rule keeps each bit of the result, for NaN, infinities and signed zeros too. So math functions are left to
    the device, and complex products to themselves: (inf + 0j) * 1 has a NaN in it.
    """

    name = "algebra"
    phase = "optimise"
    order = 10
    trusted = True

    def suggest(self, subject: Graph, target: Target) -> Iterator[Suggestion]:
        yield Suggestion("fold constants and drop neutral operations", lambda: subject.rewrite(_simplify))


def _simplify(node: Node) -> Node | None:
    if node.kind != "map" or node.op == "materialise":
        return None
    simpler = _fold(node) or _drop_neutral(node) or _drop_inverse(node) or _decide(node)
    if simpler is not None and simpler.shape != node.shape:
        return graph.view(simpler, (), node.shape)
    return simpler


def _fold(node: Node) -> Node | None:
    inexact = OPS[node.op].libm is not None or (node.args[-1].dtype.kind == "c" and node.op != "cast")
    if inexact or node.op == "fma" or not OPS[node.op].folds or any(arg.kind != "constant" for arg in node.args):
        return None
    return graph.constant(evaluate_map(node, [arg.value for arg in node.args]), node.dtype, node.shape)


def _drop_neutral(node: Node) -> Node | None:
    if node.op not in _NEUTRAL or node.dtype.kind == "c":
        return None
    neutral = graph.constant(_NEUTRAL[node.op], node.dtype).attr
    for x, other in [node.args, node.args[::-1]][: 1 + OPS[node.op].commutative]:
        if other.kind == "constant" and other.attr == neutral:
            return x
    return None


def _drop_inverse(node: Node) -> Node | None:
    inner = node.args[0]
    if node.op in _OWN_INVERSES and inner.op == node.op:
        return inner.args[0]
    if node.op in ("real", "imag") and inner.op == "complex":
        return inner.args[node.op == "imag"]
    return before_widening(inner, node.dtype) if node.op == "cast" else None


def _decide(node: Node) -> Node | None:
    if node.op == "surrogate":  # derivatives have been taken by now
        return node.args[1]
    if node.op != "where":
        return None
    condition, yes, no = node.args
    return (yes if condition.value else no) if condition.kind == "constant" else yes if yes is no else None
