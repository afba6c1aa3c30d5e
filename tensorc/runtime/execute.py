"""From nodes to buffers: find or make the plan for a graph's structure, and run it on the graph's own inputs.

A constant is written into the kernels at first. Once an expression has been seen with another value in its place,
it is an argument from then on, so a changing number costs one more compile and not one for each value.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

from .. import registry, settings
from ..ir import graph
from ..ir.graph import Graph, Node
from ..ir.locks import lasting_lock
from ..ir.walk import walk
from ..passes.manager import PassManager
from . import segments
from .constants import History, Wiring, wiring
from .counters import totals
from .device import Buffer, Device, Runner, kernel_count
from .kernel_device import KernelDevice

T = TypeVar("T")
_VALUED = frozenset(("input", "scalar", "constant"))


class Prepared(NamedTuple):
    run: Runner
    leaves: list[Node]
    """The nodes that `run` takes a value for: inputs, scalars, and constants that the plan has as arguments."""


class _Recent(Generic[T]):
    """A table that forgets what was used least recently."""

    def __init__(self, capacity: int) -> None:
        self._entries: dict[Hashable, T] = {}
        self._capacity, self._lock = capacity, lasting_lock()

    def get(self, key: Hashable, make: Callable[[], T]) -> T:
        with self._lock:
            found = self._entries.pop(key, None)
            if found is not None:
                self._entries[key] = found
                return found
        made = make()
        with self._lock:
            self._entries[key] = made
            if len(self._entries) > self._capacity:
                del self._entries[next(iter(self._entries))]
        return made


Watcher = Callable[[Runner, Graph, list[Node], Device], Runner]
_watchers: list[Watcher] = []
_plans: _Recent[Runner] = _Recent(512)
_histories: _Recent[History] = _Recent(2048)


@contextlib.contextmanager
def watching(watcher: Watcher) -> Iterator[None]:
    """Plan afresh in this block, and show `watcher` each plan. It returns the runner to use."""
    _watchers.append(watcher)
    registry.version += 1
    try:
        yield
    finally:
        _watchers.remove(watcher)
        registry.version += 1


def prepare(outputs: Sequence[Node], device: Device, donated: Collection[Node] = ()) -> Prepared:
    """The plan may write over the inputs that are `donated`, and return their buffers as results."""
    nodes = walk(outputs)
    if isinstance(device.home, KernelDevice):
        if _has_program_passes() and (segments.is_long(nodes) or _has_varied(nodes, outputs)):
            # A user's rule must see the graph before it is cut, and before a constant in it becomes an argument.
            outputs = PassManager(device.home.target, settings.current()).run("program", Graph(tuple(outputs))).outputs
            nodes = walk(outputs)
        if segments.is_long(nodes):
            return _prepare_segments(nodes, outputs, device, donated)
    return _prepare_whole(nodes, outputs, device, donated)


def _prepare_segments(
    nodes: list[Node], outputs: Sequence[Node], device: Device, donated: Collection[Node]
) -> Prepared:
    """A constant may be an argument of one segment and written into another, so the whole takes none."""
    leaves = dict.fromkeys(node for node in nodes if node.kind in ("input", "scalar"))
    outputs, pieces = segments.split(nodes, outputs, donated)
    parts, fixed = [], {}
    for (stores, results, stand_ins), spent in pieces:
        run, needed = _prepare_whole(walk(results), results, device, spent)
        taken = [stand_ins[leaf] for leaf in spent if leaf in stand_ins]
        parts.append(segments.Part(run, [stand_ins.get(leaf, leaf) for leaf in needed], stores, taken))
        fixed.update({leaf: leaf_value(leaf) for leaf in needed if leaf not in leaves and leaf not in stand_ins})
    return Prepared(segments.SegmentRunner(parts, list(leaves), fixed, outputs, donated), list(leaves))


class Template(NamedTuple):
    """A graph, less the values that its plan takes as arguments."""

    key: Hashable
    """Graphs with the same one share a plan."""
    outputs: Sequence[Node]
    leaves: list[Node]
    spent: tuple[int, ...]
    """The places of the leaves that are donated."""

    def with_parameters(self) -> tuple[Graph, list[Node]]:
        """The graph to plan, and what stands in it for each leaf."""
        leaves = self.leaves
        parameters = [_parameter(leaf, place in self.spent) for place, leaf in enumerate(leaves)]
        spread = [x if x.shape == leaf.shape else graph.view(x, (), leaf.shape) for x, leaf in zip(parameters, leaves)]
        return Graph(graph.replace(self.outputs, dict(zip(leaves, spread)))), parameters


def template(
    nodes: list[Node], outputs: Sequence[Node], donated: Collection[Node], history: Callable[[Hashable], History]
) -> Template:
    outputs, nodes, wired, varying = _generalised(nodes, outputs, history)
    leaves = [node for node in nodes if node.kind in ("input", "scalar") or node in varying]
    given = set(leaves)
    details = tuple([(node.shape, None if node in given else node.attr) for node in nodes])
    spent = tuple([place for place, leaf in enumerate(leaves) if leaf in donated])
    return Template((wired, details, spent), outputs, leaves, spent)


def _history(outline: Hashable) -> History:
    return _histories.get(outline, History)


def _prepare_whole(nodes: list[Node], outputs: Sequence[Node], device: Device, donated: Collection[Node]) -> Prepared:
    found = template(nodes, outputs, () if _watchers else donated, _history)
    is_new = False

    def plan() -> Runner:
        nonlocal is_new
        is_new = True
        general, parameters = found.with_parameters()
        run = device.prepare(general, parameters)
        for watcher in _watchers:
            run = watcher(run, general, parameters, device)
        return run

    run = _plans.get((found.key, device, settings.current().for_plans(), registry.version), plan)
    if not is_new:
        totals.cache_hits += kernel_count(run)
    return Prepared(run, found.leaves)


def _has_program_passes() -> bool:
    return bool(settings.current().passes("program"))


def _has_varied(nodes: list[Node], outputs: Sequence[Node]) -> bool:
    general, _, _, varying = _generalised(nodes, outputs, _history)
    return general is not outputs or bool(varying)


def _generalised(
    nodes: list[Node], outputs: Sequence[Node], history: Callable[[Hashable], History]
) -> tuple[Sequence[Node], list[Node], Wiring, set[Node]]:
    """The outputs to plan, their nodes and wiring, and the constants among those that have been seen to vary."""
    wired = wiring(nodes, outputs)
    general, varying = history(wired.outline).observe(nodes, outputs)
    if general is not outputs:
        nodes = walk(general)
        wired = wiring(nodes, general)
    return general, nodes, wired, varying


def _parameter(leaf: Node, is_donated: bool) -> Node:
    if leaf.kind == "input":
        return graph.input_(graph.Donated() if is_donated else graph.Parameter(), leaf.shape, leaf.dtype)
    return graph.scalar(graph.Parameter(), leaf.dtype)


def leaf_value(leaf: Node) -> Any:
    """What a runner takes for a leaf that holds its own value."""
    if leaf.kind == "scalar":
        return leaf.attr.value
    return leaf.value.item() if leaf.kind == "constant" else leaf.attr


class _Known(NamedTuple):
    """A plan, and where in the graph's structure lie its leaves and the constants that are written into it."""

    run: Runner
    leaves: list[int]
    constants: list[tuple[int, bytes]]


_known: dict[Hashable, _Known] = {}
_MOST_KNOWN = 512


def execute(outputs: Sequence[Node], device: Device, donated: Collection[Node] = ()) -> list[Buffer]:
    """Launch the kernels that compute `outputs`, whose inputs all hold buffers. A repeat costs one pass over them."""
    return bind(outputs, device, donated)()


def bind(outputs: Sequence[Node], device: Device, donated: Collection[Node] = ()) -> Callable[[], list[Buffer]]:
    """All of `execute` that may fail with the inputs untouched. It returns the rest."""
    nodes, structure = _structure(outputs)
    key = (device, settings.current(), registry.version, len(outputs), *structure, *map(nodes.index, donated))
    known = _known.get(key)
    if known is not None and all(nodes[place].attr == value for place, value in known.constants):
        totals.cache_hits += kernel_count(known.run)
        return functools.partial(known.run, [leaf_value(nodes[place]) for place in known.leaves])
    run, leaves = prepare(outputs, device, donated)
    places = {node: place for place, node in enumerate(nodes)}
    if _is_reusable(nodes, leaves):
        if len(_known) >= _MOST_KNOWN:
            _known.clear()
        given = set(leaves)
        fixed = [(places[x], x.attr) for x in nodes if x.kind == "constant" and x not in given]
        _known[key] = _Known(run, [places[leaf] for leaf in leaves], fixed)
    return functools.partial(run, [leaf_value(leaf) for leaf in leaves])


def _is_reusable(nodes: list[Node], leaves: list[Node]) -> bool:
    """Whether the plan suits any values of its leaves. A power or a user's rule may do something else for some."""
    is_chosen = any(x.op == "pow" for x in nodes) or _has_program_passes()
    return set(leaves) <= set(nodes) and not (is_chosen and any(leaf.kind == "constant" for leaf in leaves))


def _structure(outputs: Sequence[Node]) -> tuple[list[Node], list[Any]]:
    """The nodes, outputs first, and all that a plan depends on but for the values of the constants."""
    nodes = list(outputs)
    structure: list[Any] = []
    places = dict(zip(nodes, range(len(nodes))))
    for node in nodes:
        structure += node.kind, None if node.kind in _VALUED else node.attr, node.shape, node.dtype.name
        for arg in node.args:
            place = places.setdefault(arg, len(nodes))
            if place == len(nodes):
                nodes.append(arg)
            structure.append(place)
    return nodes, structure
