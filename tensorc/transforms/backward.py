"""Reverse-mode differentiation of a graph: each node, last first, hands its cotangent on to its arguments.

A cotangent has its node's shape and dtype. That of a complex z is dL/d(real z) + i dL/d(imag z), as in PyTorch.
Its zeros are strong: the rules scale it by `strong_multiply` and `strong_divide`, so they stay zero whatever the slope.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence

from ..errors import TensorcError
from ..ir import graph
from ..ir.builders import built_since
from ..ir.graph import Node
from ..ir.walk import walk
from .activity import active_nodes
from .gathers import added_to, is_sparse, without_views
from .magnitudes import without_magnitude
from .nodes import Cotangents, convert, widen
from .shifts import idle_extremes

Rule = Callable[[Node, Cotangents, Sequence[bool]], Cotangents]
"""From a node, the cotangents of its results, and which arguments need one, to those of its arguments."""


def backpropagate(
    seeds: Iterable[tuple[Node, Node | None]], leaves: Sequence[Node], rules: Mapping[str, Rule]
) -> list[Node | None]:
    """The cotangent of each of `leaves`, given those of some nodes that are computed from them."""
    given = [(node, seed) for node, seed in seeds if seed is not None]
    nodes = built_since(leaves, [node for node, _ in given])
    active = active_nodes(leaves, nodes)
    active -= idle_extremes(nodes, [node for node, _ in given]) - set(leaves)
    parts: dict[Node, list[Node]] = {}
    for node, seed in given:
        if node in active:
            parts.setdefault(node, []).append(seed)
    picked: dict[Node, list[Node | None]] = {}
    while nodes:
        node = nodes.pop()
        if not node.args or not (node in parts or node in picked):
            continue
        if node.kind == "pick":
            (source,) = node.args
            picked.setdefault(source, [None] * len(source.attr.results))[node.attr] = accumulate(parts.pop(node))
            continue
        if smooth := without_magnitude(node):
            same, starts = smooth
            steps = [x for x in walk([same], stop=starts.__contains__) if x not in starts]
            for step in steps:
                step.origin = step.origin or node.origin
            active |= active_nodes(active.intersection(starts), steps)
            nodes += steps
            if same in active:
                parts.setdefault(same, []).extend(parts[node])
            del parts[node]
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
    """The sum, rounded once, in the dtype of the first part. Scatters into zeros go into the sum of the others."""
    first, *rest = sorted(parts, key=is_sparse)
    result = widen(first)
    for part in rest:
        result = added_to(result, part) if is_sparse(part) else graph.elementwise("add", result, widen(part))
    return convert(result, parts[0].dtype)
