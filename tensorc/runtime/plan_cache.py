"""The plan cache. One pass over a graph gives its structure, which has a plan for each way of taking its constants."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Hashable, Sequence
from typing import Any, NamedTuple

from .. import registry, settings
from ..ir import graph
from ..ir.graph import Graph, Node
from ..ir.walk import walk
from .constants import History, outline
from .device import Device, Runner

_VALUED = frozenset(("input", "scalar", "constant"))
_MOST_STRUCTURES, _MOST_VARIANTS = 512, 16


class Signature(NamedTuple):
    """How a plan takes a graph's values, by their places in its structure."""

    leaves: tuple[int, ...]
    """Its arguments: inputs, scalars, and the constants that vary."""
    constants: tuple[tuple[int, bytes], ...]
    """Those that are written into it."""


class Entry(NamedTuple):
    run: Runner
    signature: Signature
    suits_any: bool
    """Whether any values of its leaves would get this plan. A power or a user's rule may do something else for some."""


def structure(outputs: Sequence[Node], donated: Collection[Node]) -> tuple[list[Node], Hashable]:
    """The nodes, outputs first, and all of the graph that a plan depends on but for the values of the constants."""
    places: dict[Node, int] = {}
    found: list[Any] = []
    for node in outputs:
        found.append(places.setdefault(node, len(places)))
    nodes = list(places)
    for node in nodes:
        if args := node.args:
            found += node.kind, node.attr, node.shape, node.dtype.name
            for arg in args:
                if arg not in places:
                    places[arg] = len(nodes)
                    nodes.append(arg)
                found.append(places[arg])
        else:
            found += node.kind, None if node.kind in _VALUED else node.attr, node.shape, node.dtype.name
    if donated:
        found.append(frozenset(map(places.get, donated)))
    return nodes, tuple(found)


def signature(nodes: list[Node], leaves: Sequence[Node]) -> Signature:
    places = {node: place for place, node in enumerate(nodes)}
    arguments = tuple([places.pop(leaf) for leaf in leaves])
    return Signature(arguments, tuple([(place, x.attr) for x, place in places.items() if x.kind == "constant"]))


def entries(key: Hashable, device: Device) -> list[Entry]:
    """The plans of a structure under the current options, the latest first."""
    return _entries(key, device, settings.current().for_plans(), registry.version)


@functools.lru_cache(_MOST_STRUCTURES)
def _entries(*key: Hashable) -> list[Entry]:
    return []


def keep(among: list[Entry], entry: Entry) -> None:
    among[:] = [entry, *(x for x in among if x.signature != entry.signature)][:_MOST_VARIANTS]


class Template(NamedTuple):
    """A graph, less the values that its plan takes as arguments. Equal keys and signatures mean the same plan."""

    key: Hashable
    signature: Signature
    outputs: Sequence[Node]
    leaves: list[Node]
    donated: Collection[Node]

    def with_parameters(self) -> tuple[Graph, list[Node]]:
        """The graph to plan, and what stands in it for each leaf."""
        leaves = self.leaves
        parameters = [_parameter(leaf, leaf in self.donated) for leaf in leaves]
        spread = [x if x.shape == leaf.shape else graph.view(x, (), leaf.shape) for x, leaf in zip(parameters, leaves)]
        return Graph(graph.replace(self.outputs, dict(zip(leaves, spread)))), parameters


def template(
    nodes: list[Node], outputs: Sequence[Node], donated: Collection[Node], history: Callable[[Hashable], History]
) -> Template:
    """The constants that `history` has seen vary are among its leaves."""
    general, varying = history(outline(nodes, outputs)).observe(nodes, outputs)
    nodes = nodes if general is outputs else walk(general)
    leaves = [node for node in nodes if node.kind in ("input", "scalar") or node in varying]
    ordered, key = structure(general, donated)
    return Template(key, signature(ordered, leaves), general, leaves, donated)


def _parameter(leaf: Node, is_donated: bool) -> Node:
    if leaf.kind == "input":
        return graph.input_(graph.Donated() if is_donated else graph.Parameter(), leaf.shape, leaf.dtype)
    return graph.scalar(graph.Parameter(), leaf.dtype)
