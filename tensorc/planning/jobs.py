"""From a graph to its kernels, unscheduled and in order, with scatters writing over what nothing needs any more."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import NamedTuple

from ..ir import graph as graphs
from ..ir import scans
from ..ir.graph import Graph, Node
from ..ir.kernel import Kernel
from ..ir.pieces import beneath_reshapes
from ..ir.walk import post_order
from .bodies import trim_loops, with_early_reads
from .expand import expand
from .kernels import Binding, build_kernel
from .partition import SHORT, Group, reduced_length
from .search import Search


class Job(NamedTuple):
    kernel: Kernel | None
    """A loop that is replayed has none."""
    binding: Binding
    loop: Node | None = None
    takeovers: tuple[tuple[Node, Node], ...] = ()
    """Each is a node that it reads only to copy it, and the copy. If nothing later reads the first, they can be one."""

    @classmethod
    def of_loop(cls, node: Node) -> Job:
        values = dict.fromkeys(x for x in map(beneath_reshapes, node.args) if x.kind != "constant")
        reads, scalars = (tuple(x for x in values if (x.kind == "scalar") == wanted) for wanted in (False, True))
        writes = tuple(graphs.pick(node, place) for place in range(len(node.attr.states)))
        return cls(None, Binding(reads, writes, scalars, node.origin), node)


def make_jobs(
    search: Search, graph: Graph, owned: Collection[Node], of_loop: Callable[[Node], Job], in_turn: int = 0
) -> tuple[list[Job], tuple[Node, ...]]:
    """The jobs, and the nodes that hold the results. They may write over the inputs that are `owned`."""
    graph = search.simplify(graph)
    if (expanded := expand(trim_loops(graph), search.target.capabilities, in_turn)) != graph:
        graph = search.simplify(expanded)
    graph = graph.rewrite(_in_order)
    graph = Graph(tuple(map(_as_result, (with_early_reads(graph) if owned or _has_run(graph) else graph).outputs)))
    jobs = {group: of_loop(group.loop) if group.loop else _job(group) for group in search.partition(graph).groups or ()}

    def may_change(node: Node) -> bool:
        return (node.kind != "input" or node in owned) and node not in graph.outputs

    return _in_place(jobs, graph.outputs, may_change)


def _has_run(graph: Graph) -> bool:
    """Whether some scatter writes into the result of another."""
    return any(x.kind == "scatter" and beneath_reshapes(x.args[0]).kind == "scatter" for x in graph.nodes())


def _in_order(node: Node) -> Node | None:
    """Lanes and threads fold a row in any order, so a reduction that does not commute is run as a scan."""
    source = node.args[0] if node.kind == "pick" else node
    if node.kind != "pick" or source.kind != "reduce" or source.attr.commutative or reduced_length(source) <= SHORT:
        return None
    return scans.reduce_in_order(source)[int(node.attr)] if node.size else None


def _as_result(node: Node) -> Node:
    """A result that only reshapes another node is that node's buffer. A scalar has none, so a kernel writes it out."""
    node = beneath_reshapes(node)
    return graphs.view(node, (), ()) if node.kind == "scalar" else node


def _job(group: Group) -> Job:
    kernel, binding = build_kernel(group)
    root = group.roots[0]
    is_target = len(group.roots) == 1 and root.node.kind == "scatter" and not root.scatters
    is_copy = is_target and binding.reads == (beneath_reshapes(root.source),)
    return Job(kernel, binding, takeovers=((binding.reads[0], root.node),) if is_copy else ())


def _in_place(
    jobs: dict[Group, Job], outputs: tuple[Node, ...], may_change: Callable[[Node], bool]
) -> tuple[list[Job], tuple[Node, ...]]:
    """Put each node's other readers before the job that would take it over, and if they all can be, let it."""
    same: dict[Node, Node] = {}
    for group, job in jobs.items():
        for old, new in job.takeovers:
            others = [other for other in jobs if other is not group and old in jobs[other].binding.reads]
            if may_change(old) and not any(other.reaches(group) for other in others):
                group.needs.update(dict.fromkeys(others))
                same[new] = same.get(old, old)

    def renamed(nodes: tuple[Node, ...]) -> tuple[Node, ...]:
        return tuple(same.get(node, node) for node in nodes)

    ordered = [jobs[group] for group in post_order(jobs, lambda group: group.needs)]
    kept = [job for job in ordered if job.loop or not any(new in same for _, new in job.takeovers)]
    bindings = [
        job.binding._replace(reads=renamed(job.binding.reads), writes=renamed(job.binding.writes)) for job in kept
    ]
    return [job._replace(binding=binding) for job, binding in zip(kept, bindings)], renamed(outputs)
