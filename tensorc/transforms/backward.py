"""Reverse-mode differentiation of a graph: each node, last first, hands its cotangent on to its arguments.

A cotangent has its node's shape and dtype. That of a complex z is dL/d(real z) + i dL/d(imag z), as in PyTorch.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence

from ..errors import TensorcError
from ..ir import graph
from ..ir.graph import Node
from ..ir.pieces import built_since, expand, where
from .activity import active_nodes
from .gathers import added_to, is_sparse, without_views
from .nodes import Cotangents, convert, is_constant, widen

Rule = Callable[[Node, Cotangents, Sequence[bool]], Cotangents]
"""From a node, the cotangents of its results, and which arguments need one, to those of its arguments."""

_MOST_MASKS = 8


def backpropagate(
    seeds: Iterable[tuple[Node, Node | None]], leaves: Sequence[Node], rules: Mapping[str, Rule]
) -> list[Node | None]:
    """The cotangent of each of `leaves`, given those of some nodes that are computed from them."""
    given = [(node, seed) for node, seed in seeds if seed is not None]
    nodes = built_since(leaves, [node for node, _ in given])
    active = active_nodes(leaves, nodes)
    parts: dict[Node, list[Node]] = {}
    for node, seed in given:
        if node in active:
            parts.setdefault(node, []).append(seed)
    picked: dict[Node, list[Node | None]] = {}
    for node in reversed(nodes):
        if not node.args or not (node in parts or node in picked):
            continue
        if node.kind == "pick":
            (source,) = node.args
            picked.setdefault(source, [None] * len(source.attr.results))[node.attr] = accumulate(parts.pop(node))
            continue
        if node.kind not in rules:
            raise TensorcError(f"a {node.kind} has no derivative; give the function around it one with tc.custom_vjp")
        cotangents = picked.pop(node, None) or [accumulate(parts.pop(node))]
        if node.kind == "gather":
            origin, node = node.origin, without_views(node)
            node.origin = node.origin or origin
        elif node.kind == "loop":  # it adds to what its arguments have so far, in place
            cotangents += [accumulate(parts.pop(arg)) if arg in parts else None for arg in node.args]
        wanted = [arg in active for arg in node.args]
        for arg, is_wanted, part in zip(node.args, wanted, rules[node.kind](node, cotangents, wanted)):
            if is_wanted and part is not None:
                part.origin = part.origin or node.origin
                parts.setdefault(arg, []).append(part)
    return [accumulate(parts[leaf]) if leaf in parts else None for leaf in leaves]


def accumulate(parts: Sequence[Node]) -> Node:
    """The sum, rounded once, in the dtype of the first part and under the masks that they all share.

    Scatters into zeros go into the sum of the other parts instead.
    """
    masks: list[Node] = []
    while len(parts) > 1 and all(_is_masked(part) and part.args[0] is parts[0].args[0] for part in parts):
        masks.append(parts[0].args[0])
        parts = [expand(part.args[1], (), part.shape) for part in parts]
    first, *rest = sorted(parts, key=is_sparse)
    result = widen(first)
    for part in rest:
        result = added_to(result, part) if is_sparse(part) else graph.elementwise("add", result, widen(part))
    return masked(masks, convert(result, parts[0].dtype))


def _is_masked(x: Node) -> bool:
    return x.op == "where" and is_constant(x.args[2], 0)


def unmasked(cotangent: Node) -> tuple[list[Node], Node]:
    """The conditions outside which a cotangent is zero, and its value inside them.

    A map's rule works on the value and puts the masks back, so the side that a `where` did not take gives a zero
    even where its derivative is NaN.
    """
    masks: list[Node] = []
    while _is_masked(cotangent) and len(masks) < _MOST_MASKS:
        masks.append(cotangent.args[0])
        cotangent = expand(cotangent.args[1], (), cotangent.shape)
    return masks, cotangent


def masked(masks: Sequence[Node], cotangent: Node) -> Node:
    for mask in reversed(masks):
        cotangent = where(mask, cotangent)
    return cotangent
