"""From nodes to buffers: find or make the plan for a graph's structure, and run it on the graph's own inputs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from ..ir import graph
from ..ir.graph import Graph, Node
from ..ir.walk import walk
from .device import Buffer, Device, Runner


class Prepared(NamedTuple):
    run: Runner
    leaves: list[Node]
    """The nodes that `run` takes a value for: inputs, scalars, and constants that the plan has as arguments."""


def prepare(outputs: Sequence[Node], device: Device) -> Prepared:
    leaves = [node for node in walk(outputs) if node.kind in ("input", "scalar")]
    parameters = [graph.make(leaf.kind, (), graph.Parameter(), leaf.shape, leaf.dtype) for leaf in leaves]
    return Prepared(device.prepare(Graph(graph.replace(outputs, dict(zip(leaves, parameters)))), parameters), leaves)


def leaf_value(leaf: Node) -> Any:
    """What a runner takes for a leaf that holds its own value."""
    return leaf.value.item() if leaf.kind == "constant" else leaf.attr


def execute(outputs: Sequence[Node], device: Device) -> list[Buffer]:
    """Launch the kernels that compute `outputs`, whose inputs all hold buffers."""
    run, leaves = prepare(outputs, device)
    return run([leaf_value(leaf) for leaf in leaves])
