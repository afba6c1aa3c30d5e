"""The graphs inside a loop, made ready to be planned like any other."""

from __future__ import annotations

import collections
import functools
from typing import NamedTuple

from ..ir import graph as graphs
from ..ir import views
from ..ir.builders import beneath_reshapes, materialised
from ..ir.dtypes import int64
from ..ir.graph import Graph, Loop, Node, Parameter
from ..ir.iteration import as_conditional, trimmed
from ..ir.lockstep import in_lockstep, predicated
from ..ir.partition import is_loop_result
from ..ir.target import DeviceCapabilities
from ..ir.walk import transform, walk


class Body(NamedTuple):
    """A loop with inputs and scalars in the place of its arguments."""

    step: Node
    states: tuple[Node, ...]
    captures: tuple[Node, ...]
    initial: tuple[Node | None, ...]
    results: tuple[Node, ...]
    base: Node | None = None
    """An input that is added to `step`, so that launches which were recorded once can take other steps."""
    is_branch: bool = False
    """It takes one step or none."""


def body_of(loop: Loop, captured: tuple[Node, ...], has_base: bool = False) -> Body:
    def parameter(x: Node, by_value: bool) -> Node:
        return graphs.scalar(Parameter(), x.dtype) if by_value else graphs.input_(Parameter(), x.shape, x.dtype)

    own = {x: parameter(x, False) for x in loop.states}
    own |= {x: parameter(x, beneath_reshapes(value).kind == "scalar") for x, value in zip(loop.captures, captured)}
    step, base = parameter(loop.step, True), parameter(loop.step, False) if has_base else None
    shaped = {x: given if given.shape == x.shape else graphs.view(given, (), x.shape) for x, given in own.items()}
    shaped[loop.step] = graphs.elementwise("add", base, step) if base else step
    bound = loop.with_roots(graphs.replace(loop.roots, shaped))
    states, captures = (tuple(own[x] for x in group) for group in (loop.states, loop.captures))
    return Body(step, states, captures, bound.initial, bound.results, base, loop.most == 1)


def replayed_body(node: Node, device: DeviceCapabilities) -> Body:
    """One that steps all the rows, and keeps each state in a buffer of its own. A GPU may overrun any but a branch."""
    loop = in_lockstep(node.attr, tuple(x.shape for x in node.args[1:]))
    is_guarded = not loop.conditional or not device.gpu or node.attr.batch or loop.most == 1
    body = body_of(loop if is_guarded else predicated(loop), node.args[1:], "graphs" in device.features)
    taken, results = set(body.captures), list[Node]()
    for result in body.results:
        results.append(_own_copy(result, len(results)) if beneath_reshapes(result) in taken else result)
        taken.add(beneath_reshapes(result))
    initial = [x and _own_copy(x, place) for place, x in enumerate(body.initial)]
    return body._replace(initial=tuple(initial), results=tuple(results))


def _own_copy(node: Node, place: int) -> Node:
    """Each place's has another shape, since interning would make equal copies one."""
    return materialised(views.reshape(node, (*[1] * place, node.size)))


def trim_loops(graph: Graph) -> Graph:
    """Write captured constants into their loops, and drop the states and captures that no result needs."""
    while True:
        wanted = collections.defaultdict(set)
        for pick in filter(is_loop_result, graph.nodes()):
            wanted[pick.args[0]].update([pick.attr] * bool(pick.size))
        done = transform(graph.outputs, functools.partial(_trim, wanted, {})) if wanted else {}
        before, graph = graph, Graph(tuple(done.get(x, x) for x in graph.outputs))
        if graph == before:
            return graph


def _trim(wanted: dict[Node, set[int]], places: dict[Node, dict[int, int]], node: Node, args: tuple[Node, ...]) -> Node:
    if is_loop_result(node):
        if not node.size:  # so a loop with no rows is never planned
            return graphs.constant(0, node.dtype, node.shape)
        return graphs.pick(args[0], places[node.args[0]][node.attr])
    rebuilt = graphs.rebuild(node, args)
    if node.kind != "loop":
        return rebuilt
    count = beneath_reshapes(args[0])
    if count.kind in ("scalar", "constant"):
        rebuilt = graphs.rebuild(
            rebuilt, (count if not count.shape else graphs.constant(count.value, int64), *args[1:])
        )
    else:
        rebuilt = as_conditional(rebuilt)
    values = zip(rebuilt.attr.captures, map(beneath_reshapes, rebuilt.args[1:]))
    known = {x: graphs.make("constant", (), y.attr, x.shape, x.dtype) for x, y in values if y.kind == "constant"}
    rebuilt, places[node] = trimmed(rebuilt, wanted[node], known)
    rebuilt.origin = rebuilt.origin or node.origin
    return rebuilt


def with_early_reads(graph: Graph) -> Graph:
    """Store what is read from a scatter's target and used after the scatter, so that it can write over that target."""
    nodes, early = graph.nodes(), set()
    for writer in (node for node in nodes if node.kind in ("scatter", "loop")):
        for target in map(beneath_reshapes, _started_from(writer) if writer.kind == "loop" else writer.args[:1]):
            if target.kind in ("input", "scatter") or is_loop_result(target):
                early.update(_read_early(nodes, writer, target))

    def visit(node: Node, args: tuple[Node, ...]) -> Node:
        rebuilt = graphs.rebuild(node, args)
        return materialised(rebuilt) if node in early else rebuilt

    done = transform(graph.outputs, visit)
    return Graph(tuple(done[x] for x in graph.outputs))


def _started_from(node: Node) -> list[Node]:
    """The captured values that a loop's states begin as."""
    starts = {beneath_reshapes(x) for x in node.attr.initial if x}
    return [value for capture, value in zip(node.attr.captures, node.args[1:]) if capture in starts]


def _read_early(nodes: list[Node], writer: Node, target: Node) -> list[Node]:
    """The last small values that are computed from `target` before `writer`, and used by or after it."""
    after, used = {writer}, list[Node]()
    before = {target: target.size}
    """For each, the fewest elements from which it can be computed later."""
    for node in nodes:
        if node in after or not after.isdisjoint(node.args):
            after.add(node)
            used += node.args * (node.kind != "loop")
        elif not before.keys().isdisjoint(node.args) and node.op not in ("materialise", "scatter", "loop"):
            before[node] = min(node.size, sum(before.get(x, 0) for x in set(node.args)))

    def is_small(x: Node) -> bool:
        """A write's mask must stay in its own kernel, to shorten its loops or to be a branch.

        Of a broadcast or an outer product, the operands are the less to store.
        """
        is_masked = beneath_reshapes(x).op == "guarded"
        is_broadcast = x.size > 2 * before[x] or (x.kind == "view" and x.size > x.args[0].size)
        return x.size < target.size and not is_masked and not is_broadcast

    return [x for x in walk(used, stop=lambda x: x not in before or is_small(x)) if x in before and is_small(x)]
