"""The whole pipeline in one function: a graph goes in, and rendered kernels come out in the order that they run."""

from __future__ import annotations

import collections
import dataclasses
from dataclasses import dataclass

from .. import registry, settings
from ..errors import DeviceError
from ..ir import graph as graphs
from ..ir import index, scans, views
from ..ir.dtypes import float64
from ..ir.graph import Graph, Node
from ..ir.kernel import Kernel
from ..ir.launch import Launch
from ..ir.target import Target
from .expand import expand
from .kernels import Binding, build_kernel
from .partition import SHORT, reduced_length
from .search import Decision, Search


@dataclass(frozen=True)
class Step:
    kernel: Kernel
    binding: Binding
    launch: Launch


@dataclass(frozen=True)
class Plan:
    target: Target
    outputs: tuple[Node, ...]
    """The nodes whose buffers are the results: each is an input, is empty, or is written by a step."""
    steps: tuple[Step, ...]
    decisions: tuple[Decision, ...]


def make_plan(graph: Graph, target: Target, distinct_names: bool = False) -> Plan:
    """Plan under the current options. With `distinct_names`, the kernels can stand together in one file."""
    search = Search(target, settings.current())
    graph = search.simplify(graph)
    if (expanded := expand(graph, target.capabilities)) != graph:
        graph = search.simplify(expanded)
    graph = Graph(tuple(map(_without_reshapes, graph.rewrite(_in_order).outputs)))
    renderer = registry.renderer(target.renderer)
    seen: collections.Counter[str] = collections.Counter()
    steps = []
    for number, group in enumerate(search.partition(graph).groups or ()):
        kernel, binding = build_kernel(group)
        _require_dtypes(kernel, target)
        seen[kernel.name] += 1
        if distinct_names and seen[kernel.name] > 1:
            kernel = dataclasses.replace(kernel, name=f"{kernel.name}_{seen[kernel.name]}")
        kernel = search.schedule(kernel, number)
        steps.append(Step(kernel, binding, renderer.render(kernel, target)))
    return Plan(target, graph.outputs, tuple(steps), tuple(search.decisions))


def _in_order(node: Node) -> Node | None:
    """Lanes and threads fold a row in any order, so a reduction that does not commute is run as a scan."""
    source = node.args[0] if node.kind == "pick" else node
    if node.kind != "pick" or source.kind != "reduce" or source.attr.commutative or reduced_length(source) <= SHORT:
        return None
    return scans.reduce_in_order(source)[int(node.attr)] if node.size else None


def _without_reshapes(node: Node) -> Node:
    """A result that only reshapes another node is that node's buffer."""
    while node.kind == "view" and node.size == node.args[0].size and not views.is_padded(node):
        if index.flatten(node.attr, node.args[0].shape) is not index.flatten(index.axes(node.shape), node.shape):
            break
        node = node.args[0]
    # A scalar is passed by value, so a kernel must write it out.
    return graphs.view(node, (), ()) if node.kind == "scalar" else node


def _require_dtypes(kernel: Kernel, target: Target) -> None:
    if not target.capabilities.float64 and any(x.dtype is float64 for x in kernel.exprs):
        raise DeviceError(
            f"this {target.name} device has no float64, which {kernel.name} needs; cast to float32, or use the cpu"
        )
