"""One plan with all the launches that running a graph makes: a long one is cut, and donated inputs are written over."""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Collection, Hashable

from ..ir import graph as graphs
from ..ir.graph import Donated, Graph, Node, Number, Parameter
from ..ir.target import Target
from ..ir.walk import walk
from ..passes.manager import Decision
from ..planning.plan import Plan, Planner, Replay, Step
from ..runtime import execute, segments
from ..runtime.constants import History
from .text import counted


def plan_as_run(graph: Graph, target: Target, donated: Collection[Node] = ()) -> Plan:
    """Its kernels have distinct names. A long graph's constants are arguments where a first run would make them so."""
    if segments.is_long(graph.nodes()):
        planner = Planner(target, distinct_names=True, shares_names=True)
        rewritten = planner.manager.run("program", graph)
        if segments.is_long(rewritten.nodes()):
            return _in_segments(planner, rewritten, donated)
    own = {x: graphs.input_(Donated(), x.shape, x.dtype) for x in donated}
    return Planner(target, distinct_names=True).program(Graph(graphs.replace(graph.outputs, own)) if own else graph)


def _in_segments(planner: Planner, graph: Graph, donated: Collection[Node]) -> Plan:
    outputs, pieces = segments.split(graph.nodes(), graph.outputs, donated)
    histories = collections.defaultdict[Hashable, History](History)
    plans: dict[Hashable, tuple[Plan, list[Node]]] = {}
    holders: dict[Node, Node] = {}
    """The node of the joined plan whose buffer holds each that a segment has stored."""
    shared = {x for x in graph.nodes() if x.kind == "input" and x not in donated}
    written = set[Node]()
    steps: list[Step | Replay] = []
    for (stores, results, stand_ins), spent in pieces:
        given = {own: holders[node] for own, node in stand_ins.items()}
        spent = [x for x in spent if given.get(x, x) not in shared]
        found = execute.template(walk(results), results, spent, histories.__getitem__)
        if found.key in plans:
            planner.launches += len(list(plans[found.key][0].launches()))
        else:
            general, parameters = found.with_parameters()
            plans[found.key] = planner.program(general), parameters
        plan, parameters = plans[found.key]
        names = {own: given.get(leaf) or _as_argument(leaf) for own, leaf in zip(parameters, found.leaves)}
        for node in (x for step in plan.steps for x in step.binding.writes if x not in names):
            names[node] = graphs.input_(Parameter(), node.shape, node.dtype) if node in written else node
            written.add(node)
        steps += [_rebound(step, names) for step in plan.steps]
        held = [names.get(x, x) for x in plan.outputs]
        holders.update(zip(stores, held))
        passed_on = set(given.values()) - {given.get(x) for x in spent}
        shared.update(x for x, count in collections.Counter(held).items() if count > 1 or x in passed_on)
    note = (
        f"the graph is long, so it runs as {counted(len(pieces), 'segment')} that share {counted(len(plans), 'plan')}"
    )
    decisions = Decision("segments", note, False), *planner.manager.decisions
    return Plan(
        planner.target, tuple(holders[x] for x in outputs), tuple(steps), decisions, frozenset(holders.values())
    )


def _as_argument(leaf: Node) -> Node:
    return graphs.scalar(Number(execute.leaf_value(leaf)), leaf.dtype) if leaf.kind == "constant" else leaf


def _rebound(step: Step | Replay, names: dict[Node, Node]) -> Step | Replay:
    def renamed(nodes: tuple[Node, ...]) -> tuple[Node, ...]:
        return tuple(names.get(node, node) for node in nodes)

    old = step.binding
    binding = old._replace(reads=renamed(old.reads), writes=renamed(old.writes), scalars=renamed(old.scalars))
    step = dataclasses.replace(step, binding=binding)
    if step.steps and step.steps.count in names:
        step = dataclasses.replace(step, steps=dataclasses.replace(step.steps, count=names[step.steps.count]))
    return dataclasses.replace(step, captured=renamed(step.captured)) if isinstance(step, Replay) else step
