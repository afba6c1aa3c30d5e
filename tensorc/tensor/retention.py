"""Which other lazy tensors a read stores, so that the next read does not compute them again.

There are two kinds: a costly one that the read passes through, and a loop's state. A state is computed from its
predecessor, a value that the program held at an earlier read and holds no more. A large broadcast is neither,
and at its first read nor is a product far larger than its operands, whose tiles may go straight into its readers.
"""

from __future__ import annotations

import threading
import weakref
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from ..ir.graph import OPAQUE, Node
from ..ir.walk import walk
from ..planning import segments
from ..runtime.device import Buffer, Device
from . import context
from .cells import Cell, recent

_COSTLY = 32
"""Operations an element, beyond which a store costs less than a repeat."""
_MOST_WORK = 1024
_LONG_HISTORY = 256
"""The depth of a predecessor whose successor is stored even if it is a broadcast."""
_SHARE_OF_MEMORY = 4
_SMALL_READER = 8
_EXPANSION, _LEAST_EXPANDED = 4, 1 << 19
_MOST_PINNED, _LEAST_PINNED_BYTES = 16, 4096


class _Cost(NamedTuple):
    work: float
    """Operations an element along the longest path from memory. A broadcast shares out those behind it."""
    spread: int
    """The most elements behind it that can differ."""
    history: int
    """The depth of the deepest predecessor behind it, plus one; or 0 without any."""
    is_traced: bool = False
    is_expanded: bool = False
    """It is such a product, or is made of one element for element."""


class _Held(NamedTuple):
    cells: list[weakref.ref[Cell]]
    cost: _Cost


class _Seen(threading.local):
    def __init__(self) -> None:
        self.pinned: weakref.WeakKeyDictionary[Buffer, list[weakref.ref[Cell]]] = weakref.WeakKeyDictionary()
        """Large buffers, and the small lazy cells that keep each alive."""
        self.nodes: weakref.WeakKeyDictionary[Node, _Held] = weakref.WeakKeyDictionary()


_seen = _Seen()
"""What the program held at earlier reads: lazy values, and states that were stored."""


def _is_lazy(cell: Cell) -> bool:
    return cell.node is not None and bool(cell.node.args) and cell.is_held


def _holders(node: Node, held: _Held) -> list[Cell]:
    return [cell for reference in held.cells if (cell := reference()) and cell.node is node and cell.is_held]


class Retention:
    """The survey of one read. `kept` are the cells to compute beside the wanted ones."""

    def __init__(self, wanted: Collection[Cell], device: Device) -> None:
        self.kept: list[Cell] = []
        self._states: list[Cell] = []
        self._others: dict[Cell, _Cost] = {}
        young: dict[Node, list[Cell]] = {}
        for cell in recent.cells.take():
            if cell not in wanted and _is_lazy(cell):
                if cell.device is device:
                    young.setdefault(cell.current(), []).append(cell)
                else:
                    recent.cells.add(cell)
        if young or _seen.nodes:
            self._survey({cell.current() for cell in wanted}, young, device.memory_bytes // _SHARE_OF_MEMORY)

    @property
    def has_findings(self) -> bool:
        return bool(self._others or self._states)

    def _survey(self, wanted: set[Node], young: dict[Node, list[Cell]], room: int) -> None:
        seen = _seen.nodes
        costs: dict[Node, _Cost] = {}
        way = dict.fromkeys(walk(wanted))
        for node in way | dict.fromkeys(walk(young, stop=lambda x: x in way or x in seen)):
            held = seen.get(node)
            older = _holders(node, held) if held else []
            cells = young.get(node, []) + older
            if held is not None and not cells and node not in wanted:
                costs[node] = _Cost(_MOST_WORK, node.size, node.depth + 1)
                continue
            costs[node] = cost = held.cost if held is not None and node not in way else _cost(node, costs)
            if not (cells and node.args) or cost.is_traced:
                continue
            is_state = cost.history > 0 and (4 * cost.spread >= node.size or cost.history > _LONG_HISTORY)
            is_costly = node in way and cost.work >= _COSTLY and (bool(older) or not cost.is_expanded)
            if node in wanted or ((is_state or is_costly) and node.nbytes <= room):
                room -= node.nbytes
                self.kept += cells
                self._states += cells * is_state
                costs[node] = _Cost(0, node.size, 0)
            elif node in young:
                self._others |= dict.fromkeys(young[node], cost)

    def small_readers(self, inputs: Collection[Node]) -> list[Cell]:
        return _small_readers(self._others, inputs)

    def finish(self, stored: Mapping[Node, Node]) -> list[Cell]:
        """Note what is held, once the cells that stay lazy read the `stored` values from memory.

        It returns the small cells to compute next, if they keep many large buffers alive, as a history of probes does.
        """
        lazy = {cell: cell.current() for cell in self._others if _is_lazy(cell)}
        if lazy and stored:
            oldest = min(node.serial for node in stored)
            done = segments.rebuilt(list(lazy.values()), lambda x: x if x.serial < oldest else stored.get(x))
            for cell, node in lazy.items():
                cell.node = done[node]
        for cell in lazy:
            _note_pinned(cell)
            _note(cell, self._others[cell])
        for cell in self._states:
            if cell.node is not None:
                _note(cell, _Cost(0, cell.node.size, 0))
        if len(_seen.pinned) < _MOST_PINNED:
            return []
        pinning = [y for cells in list(_seen.pinned.values()) for x in cells if (y := x()) and _is_lazy(y)]
        _seen.pinned.clear()
        return pinning


def _note_pinned(cell: Cell) -> None:
    node = cell.current()
    inputs = [x for x in walk([node], stop=lambda x: x in _seen.nodes) if type(x.attr) is Buffer]
    largest = max(inputs, key=lambda x: x.nbytes, default=None)
    if largest and largest.nbytes >= max(_LEAST_PINNED_BYTES, _SMALL_READER * node.nbytes):
        _seen.pinned.setdefault(largest.attr, []).append(weakref.ref(cell))


def _note(cell: Cell, cost: _Cost) -> None:
    node = cell.current()
    held = _seen.nodes.setdefault(node, _Held([], cost))
    held.cells[:] = [weakref.ref(x) for x in {*_holders(node, held), cell}]


def _cost(node: Node, costs: Mapping[Node, _Cost]) -> _Cost:
    size = node.size
    if not node.args:
        return _Cost(0, size, 0, context.is_placeholder(node))
    work, spread, history, is_traced = 0.0, 0, 0, False
    for arg in node.args:
        own = costs[arg]
        share = arg.size / (size or 1)
        work = max(work, (own.work + (node.kind != "view")) * (share if node.kind == "reduce" else min(share, 1)))
        spread = spread + own.spread if node.kind == "concat" else max(spread, own.spread)
        history, is_traced = max(history, own.history), is_traced or own.is_traced
    is_stored_anyway = node.kind in ("contract", "scan", "scatter", "sort", "select", "update")
    if is_stored_anyway or (node.kind == "pick" and node.args[0].kind in OPAQUE):
        work = _MOST_WORK
    if node.kind == "contract":
        is_expanded = size >= max(_EXPANSION * sum(arg.size for arg in node.args), _LEAST_EXPANDED)
    else:
        is_expanded = not is_stored_anyway and any(costs[arg].is_expanded and arg.size == size for arg in node.args)
    return _Cost(min(work, _MOST_WORK), size if work >= _COSTLY else min(spread, size), history, is_traced, is_expanded)


def small_readers(inputs: Collection[Node]) -> list[Cell]:
    """The held lazy cells that keep these inputs from being written over, and cost far less than a copy of them."""
    older = [cell for node, held in list(_seen.nodes.items()) for cell in _holders(node, held)]
    return _small_readers(filter(_is_lazy, (*recent.cells.peek(), *older)), inputs)


def _small_readers(cells: Iterable[Cell], inputs: Collection[Node]) -> list[Cell]:
    limit = max(x.nbytes for x in inputs) // _SMALL_READER
    small: Sequence[Cell] = [cell for cell in dict.fromkeys(cells) if cell.current().nbytes <= limit]
    buffers, readers, traced = {x.attr for x in inputs}, set[Node](), set[Node]()
    for node in walk([cell.current() for cell in small]):
        if (node.kind == "input" and node.attr in buffers) or not readers.isdisjoint(node.args):
            readers.add(node)
        if not traced.isdisjoint(node.args) if node.args else context.is_placeholder(node):
            traced.add(node)
    return [cell for cell in small if cell.node in readers and cell.node not in traced]
