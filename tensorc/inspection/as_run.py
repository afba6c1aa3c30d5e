"""The plan that running a graph makes: a long one is cut, and donated inputs are written over."""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Collection, Hashable, Sequence

from ..ir import graph as graphs
from ..ir.graph import Donated, Graph, Node
from ..ir.target import Target
from ..passes.manager import Decision
from ..planning import segments
from ..planning.commands import CallCommand, Plan
from ..planning.plan import Planner
from ..runtime import plan_cache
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
    graph = Graph(graphs.replace(graph.outputs, own)) if own else graph
    leaves = [node for node in graph.nodes() if node.kind in ("input", "scalar")]
    return Planner(target, distinct_names=True).program(graph, leaves)


def _in_segments(planner: Planner, graph: Graph, donated: Collection[Node]) -> Plan:
    histories = collections.defaultdict[Hashable, History](History)
    plans: dict[Hashable, Plan] = {}
    manager, whole, earlier = planner.manager, planner.manager.decisions, tuple(planner.manager.decisions)

    def shared_plan(nodes: list[Node], outputs: Sequence[Node], spent: Collection[Node]) -> tuple[Plan, list[Node]]:
        template = plan_cache.template(nodes, outputs, spent, histories.__getitem__)
        if (key := (template.key, template.signature)) in plans:
            planner.launches += len(list(plans[key].launches()))
        else:
            manager.decisions = list(earlier)  # a pass that applies once does so in each segment
            plans[key] = planner.program(*template.with_parameters())
            whole.extend(manager.decisions[len(earlier) :])
            manager.decisions = whole
        return plans[key], template.leaves

    plan = segments.plan(planner.target, graph.nodes(), graph.outputs, donated, shared_plan)
    calls = sum(isinstance(command, CallCommand) for command in plan.commands)
    note = f"the graph is long, so it runs as {counted(calls, 'segment')} that share {counted(len(plans), 'plan')}"
    decisions = Decision("segments", note, False), *whole, *manager.silences()
    return dataclasses.replace(plan, decisions=decisions)
