"""From nodes to buffers: find or make the plan for a graph's structure, and run it on the graph's own inputs.

A constant is written into the kernels at first. Once an expression has been seen with another value in its place,
it is an argument from then on, so a changing number costs one more compile and not one for each value.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Collection, Iterator, Sequence

from .. import registry, settings
from ..ir.graph import Graph, Node, leaf_value
from ..ir.walk import walk
from ..passes.manager import PassManager
from ..planning import segments
from . import constants, plan_cache
from .counters import totals
from .device import Buffer, Device, Runner, kernel_count
from .kernel_device import KernelDevice
from .runner import PlanRunner

Prepared = tuple[Runner, list[Node]]
"""A runner, and the nodes that it takes values for: inputs, scalars, and the constants that are its arguments."""
Watcher = Callable[[Runner, Graph, list[Node], Device], Runner]
_watchers: list[Watcher] = []
_RUN = 4
"""What it costs to find a plan and run it, in operations."""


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


def execute(outputs: Sequence[Node], device: Device, donated: Collection[Node] = ()) -> list[Buffer]:
    """Launch the kernels that compute `outputs`, whose inputs all hold buffers."""
    run, leaves = prepare(outputs, device, donated)
    results, history = run(list(map(leaf_value, leaves))), 0
    for leaf in leaves:
        if leaf.kind == "input" and leaf.attr.history > history:
            history = leaf.attr.history
    for node, result in zip(outputs, results):
        result.history = history + node.depth + _RUN
    return results


def prepare(outputs: Sequence[Node], device: Device, donated: Collection[Node] = ()) -> Prepared:
    """The plan may write over the `donated` inputs and return them. A repeat costs one pass over the graph."""
    nodes, key = plan_cache.structure(outputs, donated)
    entries = plan_cache.entries(key, device)
    for run, (places, written), suits_any in entries:
        for place, value in written:
            suits_any = suits_any and nodes[place].attr == value
        if suits_any:
            totals.cache_hits += kernel_count(run)
            return run, list(map(nodes.__getitem__, places))
    run, leaves = _prepare_anew(outputs, device, donated)
    if _suits_any(nodes, leaves) and set(leaves) <= set(nodes):
        plan_cache.keep(entries, plan_cache.Entry(run, plan_cache.signature(nodes, leaves), suits_any=True))
    return run, leaves


def _prepare_anew(outputs: Sequence[Node], device: Device, donated: Collection[Node]) -> Prepared:
    nodes, home = walk(outputs), device.home
    if not isinstance(home, KernelDevice):
        return _prepare_whole(device, nodes, outputs, donated)
    manager = PassManager(home.target, settings.current())
    if _has_program_passes() and (segments.is_long(nodes) or _has_varied(nodes, outputs)):
        # A user's rule must see the graph before it is cut, and before a constant in it becomes an argument.
        outputs = manager.run("program", Graph(tuple(outputs))).outputs
        nodes = walk(outputs)
    with manager.continued():
        if not segments.is_long(nodes):
            return _prepare_whole(device, nodes, outputs, donated)
        plan = segments.plan(home.target, nodes, outputs, donated, functools.partial(_prepare_whole, device))
    return PlanRunner(home, plan), list(plan.parameters)


def _prepare_whole(device: Device, nodes: list[Node], outputs: Sequence[Node], donated: Collection[Node]) -> Prepared:
    template = plan_cache.template(nodes, outputs, () if _watchers else donated, constants.history)
    entries = plan_cache.entries(template.key, device)
    for entry in entries:
        if entry.signature == template.signature:
            totals.cache_hits += kernel_count(entry.run)
            return entry.run, template.leaves
    general, parameters = template.with_parameters()
    run = device.prepare(general, parameters)
    for watcher in _watchers:
        run = watcher(run, general, parameters, device)
    plan_cache.keep(entries, plan_cache.Entry(run, template.signature, _suits_any(nodes, template.leaves)))
    return run, template.leaves


def _suits_any(nodes: list[Node], leaves: list[Node]) -> bool:
    is_chosen = any(x.op == "pow" for x in nodes) or _has_program_passes()
    return not (is_chosen and any(leaf.kind == "constant" for leaf in leaves))


def _has_program_passes() -> bool:
    return bool(settings.current().passes("program"))


def _has_varied(nodes: list[Node], outputs: Sequence[Node]) -> bool:
    general, varying = constants.history(constants.outline(nodes, outputs)).observe(nodes, outputs)
    return general is not outputs or bool(varying)
