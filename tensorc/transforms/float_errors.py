"""Floating-point errors of derivatives. In a backward pass each rule is one operation, on the forward one's line."""

from __future__ import annotations

import collections
import functools
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from ..ir import graph
from ..ir.builders import any_of, where
from ..ir.graph import Node
from ..ops.float_errors import add_errors, non_finite
from ..tensor import context
from ..tensor.checks import PASSED, Checks
from ..tensor.errstate import raising
from . import markers
from .backward import Rule, backpropagate
from .nodes import Cotangents, is_inexact

_POLES = ("divide", "sqrt", "pow", "log", "log1p", "log2", "log10", "asin", "acos", "acosh", "atanh")
"""The operations whose infinite derivative is a division by zero."""


def checked_backpropagate(
    seeds: Iterable[tuple[Node, Node | None]], leaves: Sequence[Node], rules: Mapping[str, Rule], checks: Checks
) -> list[Node | None]:
    """`backpropagate`, with its errors added to `checks`.

    They count only if some gradient is not finite, since a later rule may discard what an earlier one has made.
    """
    own, parts = Checks(), collections.defaultdict[Node, list[Node]](list)

    def check_sum(node: Node, total: Node | None) -> None:
        if total is not None and len(parts[node]) > 1:
            found = _errors(total, parts.pop(node), "over", elementwise=True)
            add_errors(
                own, f"the sum of the gradients of {'an argument' if node in leaves else node.op}", found, node.origin
            )

    def watched(rule: Rule, node: Node, cotangents: Cotangents, wanted: Sequence[bool]) -> Cotangents:
        check_sum(node, cotangents[0])
        given = [*filter(None, cotangents), *node.args]
        with np.errstate(all="ignore"):
            pulled = rule(node, cotangents, wanted)
        for arg, is_wanted, part in zip(node.args, wanted, pulled):
            if is_wanted and part is not None:
                parts[arg].append(part)
                found = _errors(part, given, _infinity(node), node.kind == "map")
                add_errors(
                    own, f"the gradient of {'matmul' if node.kind == 'contract' else node.op}", found, node.origin
                )
        return pulled

    gradients = backpropagate(seeds, leaves, {kind: functools.partial(watched, rule) for kind, rule in rules.items()})
    for leaf, gradient in zip(leaves, gradients):
        check_sum(leaf, gradient)
    if (code := own.code()) is not PASSED and any(gradients):
        is_spoilt = any_of(*[_anywhere(_is_not_finite(x)) for x in gradients if x is not None])
        checks.include(where(is_spoilt, code, PASSED), own.errors)
    return gradients


def check_derivatives(label: str, derivatives: Cotangents, given: Sequence[Node], checks: Checks) -> None:
    """All that leads from `given` to these counts as one operation."""
    for x in filter(None, derivatives if raising() else ()):
        found = _errors(x, given, "over" if "over" in raising() else "divide", elementwise=False)
        add_errors(checks, label, found, context.user_line())


def _infinity(node: Node) -> str:
    """Which error an infinite derivative is. That of a whole loop or of a user's rule may be either."""
    is_either = node.kind in ("loop", markers.KIND)
    return "divide" if node.op in _POLES or (is_either and "over" not in raising()) else "over"


def _errors(result: Node, given: Sequence[Node], infinity: str, elementwise: bool) -> dict[str, Node]:
    def anywhere(flags: Iterable[Node]) -> Node:
        return any_of(*[x if elementwise and x.shape == result.shape else _anywhere(x) for x in flags])

    given = list(filter(is_inexact, given))
    was_finite = graph.elementwise("bitwise_invert", anywhere(map(_is_not_finite, given)))
    return non_finite(result, anywhere(graph.elementwise("isnan", x) for x in given), was_finite, infinity)


def _is_not_finite(x: Node) -> Node:
    return graph.elementwise("bitwise_invert", graph.elementwise("isfinite", x))


def _anywhere(flags: Node) -> Node:
    return (
        graph.reduce_with("bitwise_or", "any", flags, tuple(range(len(flags.shape))), False) if flags.shape else flags
    )
