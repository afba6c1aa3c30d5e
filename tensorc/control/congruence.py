"""Optimistic value numbering: a loop's integers that start alike and change alike are one.

Arrays that one mask compacts in each round then have one length, and share its ranks.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence

from ..ir import graph
from ..ir.graph import Node
from ..ir.partition import is_loop_result
from ..ir.walk import walk


def with_equal_states_shared(
    states: Sequence[Node], initial: Sequence[Node | None], roots: Sequence[Node], since: int
) -> tuple[list[Node], dict[int, int]]:
    """The `roots`, which begin with the states' results, and for each integer state the first that equals it."""
    classes: dict[int, Hashable] = {place: x for place, x in enumerate(initial) if x and _is_integer(x)}
    while True:
        firsts = {key: place for place, key in reversed(classes.items())}
        equal = {place: firsts[key] for place, key in classes.items()}
        found = _substituted(roots, {states[x]: states[y] for x, y in equal.items() if x != y}, since)
        classes = {place: (first, found[place]) for place, first in equal.items()}
        if len(set(classes.values())) == len(firsts):
            return found, equal


def _is_integer(x: Node) -> bool:
    return not x.shape and x.dtype.kind == "i"


def _substituted(roots: Sequence[Node], values: Mapping[Node, Node], since: int) -> list[Node]:
    """In what has been built `since` a serial. The loops within may then have equal states of their own."""
    if not values:
        return list(roots)
    done, equal = dict(values), dict[Node, dict[int, int]]()
    for x in walk(roots, stop=lambda x: x in values or x.serial < since):
        if x in done or x.serial < since or (args := tuple(done[arg] for arg in x.args)) == x.args:
            done.setdefault(x, x)
        elif x.kind == "loop" and not x.attr.batch:
            done[x], equal[x] = _inner(x, args)
        elif is_loop_result(x) and x.attr in equal.get(x.args[0], ()):
            done[x] = graph.pick(args[0], equal[x.args[0]][x.attr])
        else:
            done[x] = graph.rebuild(x, args)
    return [done[x] for x in roots]


def _inner(node: Node, args: tuple[Node, ...]) -> tuple[Node, dict[int, int]]:
    loop, firsts = node.attr, dict[Node, Node]()
    same = {x: firsts.setdefault(value, x) for x, value in zip(loop.captures, args[1:]) if _is_integer(value)}
    loop = loop.with_roots(_substituted(loop.roots, {x: y for x, y in same.items() if x is not y}, 0))
    roots, equal = with_equal_states_shared(loop.states, loop.initial, loop.roots, 0)
    found = graph.loop(loop.with_roots(roots), args[0], args[1:])
    found.origin = found.origin or node.origin
    return found, equal
