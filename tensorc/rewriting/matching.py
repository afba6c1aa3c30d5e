"""Lays a pattern's outline over a graph, and tells whether two expressions are one."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator, Sequence

from ..ir import index, views
from ..ir.builders import beneath_reshapes
from ..ir.graph import Node
from ..ir.index import Index, Shape
from ..ir.ops import OPS
from ..ir.scalar import Expr
from .rewriter import beneath_spreads

Choices = dict[Node, tuple[Node, ...]]
"""For each of the pattern's parameters, the nodes that it may stand for."""
_MOST_COMPOSED, _MOST_UNLIKELY = 8, 2


def layers(node: Node) -> list[Node]:
    """`node` and what lies under its views and casts, innermost first. Which it has depends on shapes and dtypes."""
    found = [node]
    while found[0].kind == "view" or found[0].op in ("cast", "narrow"):
        found.insert(0, found[0].args[0])
    return found


def core(node: Node) -> Node:
    return layers(node)[0] if node.kind in ("view", "map") else node


def orders(node: Node) -> list[tuple[Node, ...]]:
    """`maximum` and `minimum` count, though their order decides between 0.0 and -0.0."""
    commutes = node.kind == "map" and (OPS[node.op].commutative or node.op in ("maximum", "minimum", "hypot", "fma"))
    return [node.args, (*node.args[1::-1], *node.args[2:])] if commutes else [node.args]


def is_like(wanted: Node, found: Node) -> bool:
    return wanted.op == found.op and len(wanted.args) == len(found.args)


def _readings(outline: Node, operand: Node, reader: Node | None) -> tuple[Node, ...]:
    """The likeliest first: the innermost, but not from under a slice or a transpose if the outline has none.

    A 0-d operand of a map is also that number spread to the map's shape, and a product's batch of one is a matrix.
    """
    found, is_factor = layers(operand), reader is not None and reader.kind == "contract"
    moves = [place for place, x in enumerate(found) if _moves_elements(x)]
    first = 0 if len(moves) <= is_factor or any(map(_moves_elements, layers(outline))) else moves[-1 - is_factor]
    if reader and reader.kind == "map" and reader.shape and not operand.shape:
        found.append(views.broadcast(operand, reader.shape))
    elif is_factor and operand.shape[0] == 1 and not _is_matrix(operand):
        found.insert(max(len(found) - 1, first), views.reshape(operand, operand.shape[1:]))
    return (*found[first:], *reversed(found[:first][-_MOST_UNLIKELY:]))


def _is_matrix(factor: Node) -> bool:
    return factor.kind == "view" and factor.args[0].shape == factor.shape[1:] and not _moves_elements(factor)


def may_end_at(outline: Node, node: Node) -> bool:
    """Whether a match may take in the views on top of `node`. A product has up to two that depend on its shapes."""
    wanted, found = ([x for x in layers(each) if x.kind == "view"] for each in (outline, node))
    if core(node).kind != "contract":
        return bool(wanted) or not found
    is_whole = node.size == core(node).size or outline.size != core(outline).size
    is_reshaped = node.kind == "view" and beneath_reshapes(node).kind == "contract"  # it matched there, if at all
    return is_whole and not is_reshaped and len(found) <= len(wanted) + 2


def _moves_elements(node: Node) -> bool:
    return node.kind == "view" and node.attr != views.broadcast_index(node.args[0].shape, node.shape)


def likeliest(choices: Sequence[Sequence[Node]]) -> Iterator[tuple[Node, ...]]:
    """Every way to take one of each, by the sum of their places, so that one early mistake does not come up often."""

    def with_sum(rest: Sequence[Sequence[Node]], total: int) -> Iterator[tuple[Node, ...]]:
        if total <= sum(len(nodes) - 1 for nodes in rest):
            for place, node in enumerate(rest[0][: total + 1]) if rest else ():
                yield from ((node, *others) for others in with_sum(rest[1:], total - place))
            yield from [()] * (not rest)

    for total in range(sum(map(len, choices))):
        yield from with_sum(choices, total)


def match(outline: Node, node: Node) -> list[Choices]:
    """Each way to lay the outline over `node`. A pattern may use a value many times, so each pair is tried once."""
    known: dict[tuple[Node, Node], list[Choices]] = {}

    def ways(outline: Node, node: Node, reader: Node | None) -> list[Choices]:
        if (wanted := core(outline)).kind == "input":
            return [{wanted: _readings(outline, node, reader)}]
        if not is_like(wanted, found := core(node)):
            return []
        key = wanted, found
        if key not in known:
            every: list[Choices] = []
            for args in orders(found):
                so_far: list[Choices] = [{}]
                for pair in zip(wanted.args, args):
                    so_far = so_far and agreed(so_far, ways(*pair, found))
                every += so_far
            known[key] = list({frozenset(choices.items()): choices for choices in every}.values())
        return known[key]

    return ways(outline, node, None)


def agreed(firsts: list[Choices], seconds: list[Choices]) -> list[Choices]:
    """The pairs that leave each parameter something to stand for."""
    joined = [
        first | {x: tuple(node for node in nodes if node in first.get(x, nodes)) for x, nodes in second.items()}
        for first, second in itertools.product(firsts, seconds)
    ]
    return [choices for choices in joined if all(choices.values())]


def viewed(node: Node) -> tuple[Node, Shape, Expr]:
    """What a stack of views reads, its shape, and where in that each element lies. Passes fold such stacks."""
    source, stack = node, list[tuple[Shape, Index]]()
    while source.kind == "view" and len(stack) < _MOST_COMPOSED and not _pads(source):
        stack.append((source.shape, source.attr))
        source = source.args[0]
    return source, node.shape, _composed(tuple(stack), source.shape)


def _pads(view: Node) -> bool:
    return any(x.bounds[0] < 0 or x.bounds[1] >= size for x, size in zip(view.attr, view.args[0].shape))


@functools.lru_cache(4096)
def _composed(stack: tuple[tuple[Shape, Index], ...], source: Shape) -> Expr:
    at = index.axes(stack[0][0] if stack else source)
    for shape, own in stack:
        at = index.substitute(own, dict(zip(index.axes(shape), at)))
    return index.flatten(at, source)


def is_same(built: Node, node: Node, arguments: Sequence[Node]) -> bool:
    """Whether the two are one expression of `arguments`, but for stacked views and the order of what commutes."""

    @functools.cache
    def same(built: Node, node: Node) -> bool:
        if built is node:
            return True
        if "view" in (built.kind, node.kind):
            (own, *own_window), (other, *window) = viewed(built), viewed(node)
            if own is not built or other is not node:
                return own_window == window and own.shape == other.shape and same(own, other)
        if built in arguments or built.dtype is not node.dtype or not is_like(built, node):
            return False
        if node.kind == "map":
            operands = [beneath_spreads(arg) for arg in built.args]
            return any(all(map(same, operands, map(beneath_spreads, args))) for args in orders(node))
        is_alike = built.attr == node.attr and (built.shape == node.shape or node.kind == "constant")
        return is_alike and all(map(same, built.args, node.args))

    return built.shape == node.shape and same(built, node)
