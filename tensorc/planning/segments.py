"""A long graph, cut into segments that are planned one by one.

Such a graph comes from a Python loop. The cuts follow the order in which it was built, and fall at the same point of
each round, so that most segments are alike and share one plan.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

from ..fusion.kernels import Binding
from ..ir import graph
from ..ir.builders import beneath_reshapes
from ..ir.graph import Node
from ..ir.target import Target
from ..ir.updates import beneath_small_writes
from ..ir.walk import walk
from .commands import CallCommand, Command, CopyCommand, Plan

MOST_WHOLE = 1024
"""A graph with more operations than this is cut, and so is a concat of more pieces."""
_GROUP = 64
"""The pieces of such a concat that one segment joins."""
_SHORTEST, _LONGEST = 128, 256
_SPARE_BYTES = 1 << 29
"""What the cuts may keep in memory at once, beyond a few copies of the largest input or result."""
_LANDMARK = 8
"""The operations before a cut that tell one point of a round from another."""


class Segment(NamedTuple):
    stores: list[Node]
    """The nodes of the whole graph that it computes, for later segments or as results."""
    outputs: tuple[Node, ...]
    """The same, computed from stand-ins for what earlier segments store."""
    stand_ins: dict[Node, Node]
    """The node of the whole graph that each stands for."""


Prepare = Callable[[list[Node], Sequence[Node], Collection[Node]], tuple[Any, list[Node]]]
"""From a segment's nodes, outputs and donated inputs, to its callee and the leaves that are its arguments."""


def plan(
    target: Target, nodes: list[Node], outputs: Sequence[Node], donated: Collection[Node], prepare: Prepare
) -> Plan:
    """A call for each segment. A constant may be an argument of one and written into another, so the whole takes none.

    A call may give one buffer for two results, or pass an input on, so a copy on write guards what another updates.
    """
    parameters = dict.fromkeys(node for node in nodes if node.kind in ("input", "scalar"))
    outputs, groups = _with_groups(nodes, outputs)
    pieces = cut(walk(outputs) if groups else nodes, outputs, alone=groups)
    results = {x: x if x.args else graph.input_(graph.Parameter(), x.shape, x.dtype) for x in outputs}
    commands: list[Command] = []
    numbers = {}
    for (stores, own_outputs, stand_ins), spent in zip(pieces, _written_over(pieces, outputs, donated)):
        callee, leaves = prepare(walk(own_outputs), own_outputs, spent)
        reads = tuple(stand_ins.get(x, x) for x in leaves if x.kind == "input")
        scalars = tuple(x for x in leaves if x.kind != "input")
        binding = Binding(reads, tuple(results.get(x, x) for x in stores), scalars, None)
        commands += [CopyCommand(Binding((stand_ins.get(x, x),), (), (), None)) for x in spent]
        commands.append(CallCommand(binding, tuple(stand_ins.get(x, x) for x in leaves), callee))
        numbers.update({x: graph.leaf_value(x) for x in scalars if x not in parameters})
    held, given = tuple(results[x] for x in outputs), frozenset(x for x in donated if x in parameters)
    return Plan(target, tuple(parameters), tuple(commands), held, numbers=numbers, donated=given)


def operations(nodes: Sequence[Node]) -> list[Node]:
    """In the order that they were built. Views are none, since any segment can have them for nothing."""
    found = [node for node in nodes if node.args and node.kind != "view"]
    return sorted(found, key=lambda node: (node.args[0] if node.kind == "pick" else node).serial)


def is_long(nodes: Sequence[Node]) -> bool:
    return len(nodes) > MOST_WHOLE and (len(operations(nodes)) > MOST_WHOLE or any(map(_is_wide, nodes)))


def _is_wide(node: Node) -> bool:
    return node.kind == "concat" and len(node.args) > MOST_WHOLE


def _with_groups(nodes: Sequence[Node], outputs: Sequence[Node]) -> tuple[Sequence[Node], set[Node]]:
    """The outputs with each wide concat joined from groups of its pieces, and those groups.

    Each piece is planned as a kernel of its own, while groups that are alike share one plan.
    """
    groups: set[Node] = set()
    if not any(map(_is_wide, nodes)):
        return outputs, groups
    done: dict[Node, Node] = {}
    for node in sorted(nodes, key=lambda node: node.serial):
        args = tuple([done[arg] for arg in node.args])
        if _is_wide(node):
            own = [graph.concat(args[start : start + _GROUP], node.attr) for start in range(0, len(args), _GROUP)]
            groups.update(group for group in own if group.kind == "concat")
            done[node] = graph.concat(own, node.attr)
        else:
            done[node] = graph.rebuild(node, args)
    return [done[output] for output in outputs], groups


def cut(nodes: Sequence[Node], outputs: Sequence[Node], alone: Collection[Node] = ()) -> list[Segment]:
    """The segments of a graph whose `nodes` these are. The last one gives the outputs that no other has stored.

    Each operation in `alone` has a segment to itself, if memory allows.
    """
    steps, wanted = operations(nodes), set(outputs)
    last_reads = _last_reads(nodes, steps, outputs)
    given = [node.nbytes for node in (*outputs, *nodes) if node.kind == "input" or node in wanted]
    kept, most_bytes = _kept_bytes(steps, last_reads, wanted), _SPARE_BYTES + 4 * max(given)
    beside = [place for place in range(1, len(steps)) if steps[place - 1] in alone or steps[place] in alone]
    ends = sorted({place for place in (*_ends(steps, kept), *beside) if kept[place] <= most_bytes})
    segments: list[Segment] = []
    stand_ins: dict[Node, Node] = {}
    for start, end in itertools.pairwise([0, *ends]):
        stores = [node for node in steps[start:end] if last_reads[node] >= end]
        segments.append(_segment(stores, stand_ins))
        stand_ins |= {node: graph.input_(graph.Parameter(), node.shape, node.dtype) for node in stores}
    return [*segments, _segment([node for node in dict.fromkeys(outputs) if node not in stand_ins], stand_ins)]


def _segment(stores: list[Node], stand_ins: dict[Node, Node]) -> Segment:
    done = rebuilt(stores, stand_ins.get)
    used = {stand_ins[node]: node for node in done if node in stand_ins}
    return Segment(stores, tuple([done[node] for node in stores]), used)


def rebuilt(roots: Sequence[Node], replacement: Callable[[Node], Node | None]) -> dict[Node, Node]:
    """What each node down to the replaced ones becomes. The new nodes are built in the order of the old."""
    done: dict[Node, Node] = {}
    above, waiting = set[Node](), list(roots)
    while waiting:
        node = waiting.pop()
        if (found := replacement(node)) is not None:
            done[node] = found
        elif node not in above:
            above.add(node)
            waiting += node.args
    for node in sorted(above, key=lambda node: node.serial):
        done[node] = graph.rebuild(node, tuple([done[arg] for arg in node.args]))
    return done


def _last_reads(nodes: Sequence[Node], steps: list[Node], outputs: Sequence[Node]) -> dict[Node, int]:
    """The place of the last step that reads each node, itself or through views. Outputs are read after them all."""
    beneath: dict[Node, Node] = {}
    for node in nodes:
        beneath[node] = beneath[node.args[0]] if node.kind == "view" else node
    found = {beneath[arg]: place for place, node in enumerate(steps) for arg in node.args}
    return found | {beneath[output]: len(steps) for output in outputs}


def _kept_bytes(steps: list[Node], last_reads: dict[Node, int], outputs: set[Node]) -> list[float]:
    """What a cut before each step would have to store. None can part a node from the picks of its results."""
    changes = [0] * (len(steps) + 2)
    for place, node in enumerate(steps):
        if node not in outputs:
            changes[place + 1] += node.nbytes
            changes[last_reads[node] + 1] -= node.nbytes
    return [math.inf if node.kind == "pick" else kept for node, kept in zip(steps, itertools.accumulate(changes))]


def _ends(steps: list[Node], kept: list[float]) -> list[int]:
    """Each is the cheapest cut within reach of the one before.

    The last segment is never very short, so that it reads all the states of a loop.
    """
    names, ends, start = [node.op for node in steps], [], 0
    while start + _LONGEST + _SHORTEST // 2 < len(steps):
        choices = range(start + _LONGEST, start + _SHORTEST, -1)
        start = min(choices, key=lambda place: (kept[place], names[place - _LANDMARK : place]))
        ends.append(start)
    return ends


def _written_over(pieces: Sequence[Segment], outputs: Sequence[Node], donated: Collection[Node]) -> list[list[Node]]:
    """For each segment, the inputs that it changes only a little of, and that nothing reads after it."""
    found, needed = [], set(outputs)
    for _, results, stand_ins in reversed(pieces):
        targets = dict.fromkeys(beneath_small_writes(x) for x in results if beneath_reshapes(x).args)
        found.append([x for x in targets if (x in stand_ins or x in donated) and stand_ins.get(x, x) not in needed])
        needed.update(stand_ins.get(x, x) for x in walk(results) if x.kind == "input")
    return found[::-1]
