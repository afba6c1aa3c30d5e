"""From a graph to its kernels, unscheduled and in order. A program and the body of a loop both go this way."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence

from ..errors import SuggesterError
from ..fusion.partitioner import Partitioner
from ..ir import graph as graphs
from ..ir import scans
from ..ir.builders import beneath_reshapes
from ..ir.graph import OPAQUE, Graph, Node, describe
from ..ir.networks import longest_row
from ..ir.partition import SHORT, Partition, reduced_length
from ..ir.target import Target
from ..ir.walk import post_order
from ..passes.manager import Decision, PassManager
from .bufferize import Dispatch, in_launches, in_place, kernel_dispatch
from .chains import in_chains
from .handwritten import for_target, with_arrays_stored, with_plain_code
from .loop_simplification import trim_loops, with_early_reads


def make_dispatches(
    manager: PassManager, graph: Graph, owned: Collection[Node], of_loop: Callable[[Node], Dispatch]
) -> tuple[list[Dispatch], tuple[Node, ...]]:
    """The dispatches, and the nodes that hold the results. They may write over the inputs that are `owned`."""
    graph = manager.optimise(graph)
    if (decomposed := manager.run("decompose", trim_loops(graph))) != graph:
        graph = trim_loops(manager.optimise(decomposed))
    if (chosen := for_target(manager, graph)) != graph:  # a pass of these phases has brought in a custom kernel
        graph = with_plain_code(manager, manager.run("decompose", trim_loops(chosen)))
    _require_decomposed(graph, manager.target)
    graph = graph.rewrite(lambda node: _in_order(node) or with_arrays_stored(node))
    graph = Graph(tuple(map(_as_result, (with_early_reads(graph) if owned or _has_run(graph) else graph).outputs)))
    partition = manager.run("fuse", Partition(graph))
    partition = Partitioner(partition, manager.target).run() if partition.groups is None else partition
    _require_fused(partition, manager.decisions)
    dispatches = {
        group: of_loop(group.loop) if group.loop else kernel_dispatch(group) for group in partition.groups or ()
    }

    def may_change(node: Node) -> bool:
        return (node.kind != "input" or node in owned) and node not in graph.outputs

    ordered, results = in_place(dispatches, graph.outputs, may_change)
    return [each for dispatch in in_chains(manager, ordered, results) for each in in_launches(dispatch)], results


def _require_decomposed(graph: Graph, target: Target) -> None:
    is_parallel = target.capabilities.gpu and target.scope == "device"
    for node in graph.nodes():
        may_collide = is_parallel and node.kind == "scatter" and node.attr.is_in_order and node.args[2].size
        has_no_network = node.kind == "sort" and node.size and not 1 < node.shape[1] <= longest_row(node.dtype, target)
        if node.kind in ("update", "put", "select") or may_collide or has_no_network:
            phase = "canonicalise" if node.kind in ("update", "put") else "decompose"
            raise SuggesterError(
                f"no kernel for {target.name} runs this {node.kind}, and no pass of the phase {phase!r} has replaced "
                "it; is one disabled?"
            )


def _require_fused(partition: Partition, decisions: Sequence[Decision]) -> None:
    for node in partition.unfused():
        changes = ((each.suggester, each.change[1]) for each in decisions if each.change)
        name = next(name for name, after in changes if isinstance(after, Partition) and node in after.fused)
        usual = "it is always stored" if node.kind in ("scatter", *OPAQUE) else "its reader takes it from memory"
        origin = next(filter(None, (x.origin for x in post_order([node], partition.readers)[::-1])), None)
        what = describe(node, placed=False) + f" at {origin}" * bool(origin)
        raise SuggesterError(f"{name!r} cannot fuse the {what}: {partition.reasons.get(node, usual)}")


def _has_run(graph: Graph) -> bool:
    """Whether some scatter writes into the result of another."""
    return any(x.kind == "scatter" and beneath_reshapes(x.args[0]).kind == "scatter" for x in graph.nodes())


def _in_order(node: Node) -> Node | None:
    """Lanes and threads fold a row in any order, so a reduction that does not commute is run as a scan."""
    source = node.args[0] if node.kind == "pick" else node
    if node.kind != "pick" or source.kind != "reduce" or source.attr.commutative or reduced_length(source) <= SHORT:
        return None
    return scans.reduce_in_order(source)[int(node.attr)] if node.size and not source.attr.is_fallback else None


def _as_result(node: Node) -> Node:
    """A result that only reshapes another node is that node's buffer. A scalar has none, so a kernel writes it out."""
    node = beneath_reshapes(node)
    return graphs.view(node, (), ()) if node.kind == "scalar" else node
