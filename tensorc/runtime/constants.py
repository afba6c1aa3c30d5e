"""Which constants of an expression have changed since it was first seen, and so should be arguments.

Equal constants are one node, so each use is followed by itself: in `x * step + 2`, a step of 2 is nothing new.
"""

from __future__ import annotations

import collections
import functools
from collections.abc import Hashable, Sequence

from ..ir import graph
from ..ir.dtypes import bool_
from ..ir.graph import Node

Use = tuple[Node, int]
"""A node, and the place of a constant among its arguments."""

PLAIN_EXPONENTS = (0, 1, 2, 3, 4, -1, 0.5)
"""A power has its own formula for these, so they always stay constants: its bits must not depend on what ran before."""
_MANY_ROUNDS = 16
_FEW_USES = 4


def outline(nodes: Sequence[Node], outputs: Sequence[Node]) -> Hashable:
    """What a graph does, without its shapes and numbers. It takes all constants of one dtype for the same."""
    places: dict[Node, int] = {}
    steps: list[Hashable] = []
    for node in nodes:
        if node.kind != "constant":
            places[node] = len(steps)
            steps.append((node.op, node.dtype.name, *[places.get(x, x.dtype.name) for x in node.args]))
    return (*steps, *[places.get(x, x.dtype.name) for x in outputs])


class History:
    """For each use of a constant in one outline: its first value, or once it has changed, the number of its group.

    The uses in a group have always been equal, and share an argument.
    """

    def __init__(self) -> None:
        self._states: list[bytes | int] = []

    def observe(self, nodes: Sequence[Node], outputs: Sequence[Node]) -> tuple[Sequence[Node], set[Node]]:
        """The outputs, with scalars where a constant is only by chance equal to another; and the rest that vary."""
        nodes = [*nodes, graph.make("outputs", tuple(outputs), None, (), bool_)]  # being an output is a use too
        uses = [(node, place) for node in nodes for place, arg in enumerate(node.args) if arg.kind == "constant"]
        values = [node.args[place].attr for node, place in uses]
        groups: dict[tuple[bytes | int, bytes], int] = {}
        states = self._states = [
            value if state == value else groups.setdefault((state, value), len(groups))
            for state, value in zip(self._states or _first_states(nodes, uses), values)
        ]
        if not groups:
            return outputs, set()
        pinned = pinned_uses(nodes)
        changed = {use: state for use, state in zip(uses, states) if isinstance(state, int) and use not in pinned}
        seen: dict[Node, set[int | None]] = {}
        for node, place in uses:
            seen.setdefault(node.args[place], set()).add(changed.get((node, place)))
        varying = {constant for constant, found in seen.items() if len(found) == 1 and None not in found}
        apart = {(node, place): group for (node, place), group in changed.items() if node.args[place] not in varying}
        return _with_scalars(nodes, apart).args if apart else outputs, varying


@functools.lru_cache(2048)
def history(outline: Hashable) -> History:
    """That of this process."""
    return History()


def _first_states(nodes: Sequence[Node], uses: Sequence[Use]) -> list[bytes | int]:
    """Numbers that seem to follow the counter of a Python loop count as changed from the start.

    Many of them take the same place in the same operation, each is seldom used, and as many operations that may not
    fuse stand between them. Written into the code, they would cost a compile for each round.
    """
    constants = [node.args[place] for node, place in uses]
    counts, alike = collections.Counter(constants), collections.defaultdict[Hashable, set[Node]](set)
    if sum(node.kind not in ("map", "pick") for node in nodes if node.args) > _MANY_ROUNDS:
        for (node, place), constant in zip(uses, constants):
            if counts[constant] <= _FEW_USES:
                alike[node.op, place, constant.dtype.name].add(constant)
    changed = {constant for group in alike.values() if len(group) > _MANY_ROUNDS for constant in group}
    return [0 if constant in changed else constant.attr for constant in constants]


def pinned_uses(nodes: Sequence[Node]) -> set[Use]:
    """The uses whose value decides what code is written."""
    pinned = {(node, len(node.args) - 1) for node in nodes if node.op == "philox"}
    for node, place in [(node, 1) for node in nodes if node.op == "pow"]:
        while node.args[place].kind == "view":
            node, place = node.args[place], 0
        if node.args[place].kind == "constant" and node.args[place].value in PLAIN_EXPONENTS:
            pinned.add((node, place))
    return pinned


def _with_scalars(nodes: Sequence[Node], groups: dict[Use, int]) -> Node:
    """The last of `nodes`, with a scalar for each group of uses."""
    scalars: dict[tuple[Node, int], Node] = {}
    for (node, place), group in groups.items():
        constant = node.args[place]
        scalar = graph.scalar(graph.Number(constant.value.item()), constant.dtype)
        scalars.setdefault((constant, group), graph.view(scalar, (), constant.shape) if constant.shape else scalar)
    done: dict[Node, Node] = {}
    for node in nodes:
        args = [
            scalars[arg, groups[node, place]] if (node, place) in groups else done[arg]
            for place, arg in enumerate(node.args)
        ]
        done[node] = graph.rebuild(node, tuple(args))
    return done[nodes[-1]]
