"""Computing lazy cells: when they are read, in place where that is safe, and before they grow without bound."""

from __future__ import annotations

import collections
import weakref
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from ..ir import graph
from ..ir.builders import beneath_reshapes
from ..ir.graph import Node
from ..ir.updates import beneath_small_writes
from ..ir.walk import walk
from ..planning import segments
from ..runtime import execute, interrupts
from ..runtime.device import Buffer, Device
from ..runtime.donation import Transfer
from ..runtime.eager.interpreter import Interpreter
from ..runtime.kernel_device import KernelDevice
from . import advice, context, hot_loops, once, retention
from .cells import Cell, in_place
from .hot_loops import HotLoop

MAX_DEPTH = 4096
"""Outside a trace, a longer chain of operations is computed without being asked for."""

_computed: dict[Device, weakref.WeakKeyDictionary[Node, Node]] = collections.defaultdict(weakref.WeakKeyDictionary)
"""The buffers of computed nodes, for as long as other tensors, such as a loop's other states, still lead to those."""


def compute(cells: Iterable[Cell], loop: HotLoop | None = None) -> list[Buffer]:
    """The buffer of each cell. One plan on each device computes those that are lazy, unless a hot `loop` asks."""
    cells = list(cells)
    if len(cells) == 1:
        return [buffer] if (buffer := cells[0].buffer) else _compute_group(cells, cells[0].device, loop)
    found: dict[Cell, Any] = {cell: cell.buffer for cell in cells}
    pending: dict[Device, list[Cell]] = {}
    for cell, buffer in found.items():
        if buffer is None:
            pending.setdefault(cell.device, []).append(cell)
    for device, group in pending.items():
        found.update(zip(group, _compute_group(group, device, loop)))
    return [found[cell] for cell in cells]


def _compute_group(wanted: list[Cell], device: Device, loop: HotLoop | None) -> list[Buffer]:
    hot_loops.progress.runs += 1
    nodes = {}
    for cell in wanted:
        nodes[cell] = cell.current()
    context.require_values(nodes.values())
    survey = None if context.tracing.get() else retention.Retention(nodes, device)
    if survey:
        for cell in survey.kept:
            nodes[cell] = cell.current()
        if donors := _donors(nodes.values(), device):
            nodes |= {cell: cell.current() for cell in survey.small_readers(donors)}
            if (buffers := _compute_in_place(nodes, donors, device, loop)) is not None:
                _finish(survey, {})
                return buffers[: len(wanted)]
    outputs = list(dict.fromkeys(nodes.values()))
    results, buffers = _results(outputs, device, loop), []
    for cell, node in nodes.items():
        buffers.append(results[node])
        if cell.node is node or cell.node is None:
            cell.store(results[node])
    if survey and survey.has_findings:
        _finish(survey, results)
    return buffers[: len(wanted)]


def _interpreter(outputs: list[Node], device: Device, donors: list[Node], loop: HotLoop | None) -> Interpreter | None:
    """A graph that reads what a hot loop has computed is interpreted, for as long as that costs less than a plan."""
    if hot_loops.live and isinstance(device, KernelDevice) and hot_loops.may_run_eagerly():
        nodes = walk(outputs)
        if (loop := loop or hot_loops.loop_of(nodes)) and loop.interprets(nodes):
            return Interpreter(device, nodes, outputs, donors, loop)
    return None


def _results(outputs: list[Node], device: Device, loop: HotLoop | None) -> dict[Node, Buffer]:
    """The buffers of `outputs`, and of any other nodes that must not be computed again."""
    if once.has_externals(outputs):
        return once.computed(outputs, device)
    return dict(zip(outputs, _execute(outputs, device, loop)))


def _execute(outputs: list[Node], device: Device, loop: HotLoop | None) -> list[Buffer]:
    interpreter = _interpreter(outputs, device, [], loop)
    buffers = execute.execute(outputs, device) if interpreter is None else interpreter(())
    advice.note_read(outputs, buffers)
    return buffers


def _finish(survey: retention.Retention, results: Mapping[Node, Buffer]) -> None:
    if survey.has_findings:
        stored = {x: graph.input_(buffer, x.shape, x.dtype) for x, buffer in results.items() if x.args}
        compute(survey.finish(stored))


def _donors(outputs: Collection[Node], device: Device) -> list[Node]:
    """The inputs that some output changes only a little of. Ctrl-C has to wait, so the plan must be a short one."""
    written = []
    for node in outputs:
        if node.kind != "map" and (node := beneath_reshapes(node)).kind in ("update", "scatter"):
            written.append(node)
    if not written:
        return []
    donors = [x for x in dict.fromkeys(map(beneath_small_writes, written)) if x.kind == "input"]
    if not donors or not isinstance(device.home, KernelDevice):
        return []
    largest = max(x.size for x in donors)
    return [] if any(x.kind in graph.OPAQUE or x.size > largest for x in walk(outputs)) else donors


def _compute_in_place(
    nodes: dict[Cell, Node], donors: list[Node], device: Device, loop: HotLoop | None
) -> list[Buffer] | None:
    """Compute over the memory of those donors that nothing else holds. With none, it leaves `nodes` to be computed."""
    with in_place:
        if any(cell.node not in (node, None) for cell, node in nodes.items()):  # another thread was first
            return None
        loop = loop or hot_loops.loop_of(donors)
        _donate(nodes, donors)
        if not donors:
            return None
        outputs = list(dict.fromkeys(nodes.values()))
        try:
            _set_nodes(dict.fromkeys(nodes))
            interpreter = _interpreter(outputs, device, donors, loop)
            run, leaves = execute.prepare(outputs, device, donors) if interpreter is None else (interpreter, [])
        except BaseException:
            _set_nodes(nodes)
            raise
        with interrupts.deferred():
            results = dict(zip(outputs, run(list(map(graph.leaf_value, leaves)))))
            for cell, node in nodes.items():
                cell.store(results[node])
    return [results[node] for node in nodes.values()]


def _donate(nodes: dict[Cell, Node], donors: list[Node]) -> None:
    """Move the cells to fresh buffers over the donors' memory, and leave in `donors` those that had no other holder."""
    donors[:] = [x for x in donors if _is_only_input(x, nodes)]
    with interrupts.deferred():
        transfers = [Transfer(x.attr) for x in donors]
        fresh = [graph.input_(transfer.fresh, x.shape, x.dtype) for transfer, x in zip(transfers, donors)]
        _exchange(nodes, dict(zip(donors, fresh)))
        donors.clear()
        owners = [graph.input_(transfer.finish(), x.shape, x.dtype) for transfer, x in zip(transfers, fresh)]
        if owners != fresh:
            _exchange(nodes, dict(zip(fresh, owners)))
        donors += [x for x in owners if x in fresh]


def _is_only_input(donor: Node, nodes: dict[Cell, Node]) -> bool:
    """Whether the graph reads the donor's memory under no other shape."""
    return sum(x.kind == "input" and x.attr is donor.attr for x in walk(nodes.values())) == 1


def _exchange(nodes: dict[Cell, Node], inputs: dict[Node, Node]) -> None:
    """Put the cells on other inputs with the same elements."""
    done = segments.rebuilt(list(nodes.values()), inputs.get)
    nodes.update({cell: done[node] for cell, node in nodes.items()})
    _set_nodes(nodes)


def _set_nodes(nodes: Mapping[Cell, Node | None]) -> None:
    for cell in sorted(nodes, key=lambda cell: cell.base is not None):
        cell.restate(nodes[cell])


def writable_buffer(cell: Cell) -> Buffer:
    """The buffer of a cell that is no view, once a write to it can change no other tensor."""
    if (result := cell.take_sole_result()) is not None:
        return result
    if cell.buffer is None:
        compute([cell])
    if cell.node is not None and not cell.take_sole_hold():
        compute(retention.small_readers([cell.node]))
        if not cell.take_sole_hold():
            cell.move_to_copy()
    return compute([cell])[0]


def limit_depth(cell: Cell) -> None:
    """Compute the older part of a long chain. The last segment stays lazy: it may be far too large to store."""
    if context.tracing.get():
        return
    node, computed = cell.current(), _computed[cell.device]
    node = segments.rebuilt([node], computed.get)[node]
    if node.depth > MAX_DEPTH // 2:
        context.require_values([node])
        if older := list(segments.cut(walk([node]), [node])[-1].stand_ins.values()):
            found = {x: graph.input_(y, x.shape, x.dtype) for x, y in _results(older, cell.device, None).items()}
            computed.update(found)
            node = segments.rebuilt([node], found.get)[node]
    cell.node = node
    if node.depth > MAX_DEPTH // 2:
        compute([cell])
