"""A branch on a traced condition. A cheap side becomes selections and masked writes, any other a loop of one step."""

from __future__ import annotations

import collections
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from ..ir import graph, views
from ..ir.builders import beneath_reshapes
from ..ir.dtypes import bool_, int64
from ..ir.extents import kept_if
from ..ir.graph import Node
from ..ir.iteration import build_loop
from ..ir.walk import walk
from ..ops.conversion import cast
from ..runtime.device import Device
from ..schedule.work import instructions
from ..tensor import context, intervals
from ..tensor.cells import Cell
from ..tensor.checks import PASSED, checking, collecting
from ..tensor.tensor import Tensor
from ..tracing.state import MISSING, Slot
from ..transforms import markers
from . import aliases, regions
from .conditions import NEVER, also, negated, selected
from .values import Layout, Mismatch, Snapshot, Unsure

_CHEAP = 256
"""Instructions that cost less than to skip them does."""
_SELECTING = 4
"""Elements that are selected in the time of one instruction."""

Side = Callable[[], Any]
Part = tuple[Slot | None, int]
"""One leaf of a variable, or of the result."""


def truth(x: Any) -> Any:
    """`bool(x)`, which is a weak tensor if it is not known yet."""
    if type(x) is Tensor and x.size == 1 and x._is_traced():
        return Tensor(cast(views.reshape(x.node, ()), bool_), x.device, weak=True)
    return bool(x)


def branch(test: Any, yes: Side, no: Side, functions: Sequence[Any], dead: Iterable[str] = ()) -> Any:
    """`yes() if test else no()`, with the effects of the one that is taken. `functions` are what those two run."""
    if type(test := truth(test)) is bool:
        return yes() if test else no()
    own, conditions = regions.variables(functions), (test.node, negated(test.node))
    unused, traces = [own[name] for name in dead if name in own], []
    for condition, side, other in zip(conditions, (yes, no), (no, yes)):
        step = context.placeholder((), int64)
        try:
            traces.append(_Trace(condition, step, regions.trace(side, functions, test.device, unused)))
        except Exception as error:
            fail_if(condition, error, test.device)
        else:
            continue
        return other()
    returned = _Meeting(traces, test.device, set(own.values())).finish()
    for slot in unused:
        slot.set(MISSING)
    return returned


def fail_if(condition: Node, error: Exception, device: Device) -> None:
    """What follows may take it that the condition is false."""
    with checking(device) as checks:
        checks.add(condition, *regions.deferred(error))
    scope = context.tracing.get()
    assert scope is not None
    scope.alive = also(regions.alive(), negated(condition))


class _Trace(NamedTuple):
    condition: Node
    step: Node
    """All that the side has built is newer."""
    outcome: regions.Outcome


class _Meeting:
    """Where two sides meet again."""

    def __init__(self, traces: Sequence[_Trace], device: Device, own: set[Slot]) -> None:
        self._traces, self._device = traces, device
        self._cells = {cell: cell.current() for x in traces for cell in x.outcome.written}
        self._entries = dict(self._cells)
        self._values: dict[Slot | None, list[Snapshot]] = {None: [x.outcome.returned for x in traces]}
        for slot in (slot for x in traces for slot in x.outcome.values):
            self._values[slot] = [x.outcome.values.get(slot) or self._left_alone(slot, x) for x in traces]
        self._layouts: dict[Slot | None, Layout] = {}
        self._problems: dict[Slot, str] = {}
        for place, (a, b) in self._values.items():
            problem = a.problem or b.problem or self._join(place, a, b, place in own)
            if problem and place in own and place is not None:
                self._problems[place] = problem
            elif problem:
                raise context.NoValue(problem)
        self._links = self._find_links()

    def _left_alone(self, slot: Slot, trace: _Trace) -> Snapshot:
        """A variable after a side that does not set it, and may write to its arrays."""
        before = {cell: cell.node for cell in trace.outcome.written}
        for cell, node in trace.outcome.written.items():
            cell.restate(node)
        try:
            return Snapshot.of(slot.get(), self._device)
        finally:
            for cell, old in before.items():
                cell.restate(old)

    def _join(self, slot: Slot | None, a: Snapshot, b: Snapshot, may_be_unset: bool) -> str | None:
        file, line = context.user_line()
        label = "the result" if slot is None or slot.label == "<result>" else slot.label
        try:
            first, second = (b, a) if a.is_set is NEVER else (a, b)
            layout = Layout.of(first).joined(second, is_lenient=True)
        except Mismatch:
            return f"{file}:{line}: {label} is {a} on one path and {b} on the other, and data chooses between them"
        if not (layout.is_sure or may_be_unset):
            return f"{file}:{line}: {label} is set on only one path, and data chooses the path"
        self._layouts[slot] = layout
        return None

    def finish(self) -> Any:
        device, (first, second) = self._device, self._traces
        a, b = (self._nodes(side) for side in range(2))
        is_old = [x.serial < first.step.serial or not x.args for x in b]
        starts = [y if old else graph.constant(0, y.dtype, y.shape) for y, old in zip(b, is_old)]
        met, is_selected = self._apply(first, a, starts)
        fresh = [place for place, old in enumerate(is_old) if not old]
        found, are_selected = self._apply(second, [b[n] for n in fresh], [met[n] for n in fresh])
        met = [x if is_selected or not old else selected(first.condition, x, y) for x, y, old in zip(met, b, is_old)]
        for place, x in zip(fresh, found):
            met[place] = x if are_selected else selected(first.condition, met[place], x)
        for x, *sides in zip(met, a, b):
            if x.kind == "pick" and x.dtype.kind in "iu" and not x.shape:
                lows, highs = zip(*map(intervals.interval, sides))
                intervals.note(x, min(0, *lows), max(0, *highs))
        for cell, node in self._cells.items():
            cell.write(node)
        nodes, made = iter(met), dict[Slot | None, dict[int, Cell]]()
        for slot, layout in self._layouts.items():
            value, made[slot] = layout.built(nodes, device, slot.label if slot else "")
            if slot is None:
                returned = value
            else:
                slot.set(value)
        for slot, problem in self._problems.items():
            slot.set(Unsure(None, NEVER, slot.label, problem))
        self._link(made, nodes)
        return returned

    def _nodes(self, side: int) -> list[Node]:
        """A number that must fit a dtype need do so only on its own path."""
        with collecting() as own:
            nodes = [
                x for slot, form in self._layouts.items() for x in form.nodes(self._values[slot][side], self._device)
            ]
        with checking(self._device) as checks:
            checks.include(selected(self._traces[side].condition, own.code(), PASSED), own.errors)
        return nodes + [x[side] or NEVER for x in self._links.values() if all(x)]

    def _apply(self, trace: _Trace, values: list[Node], others: list[Node]) -> tuple[list[Node], bool]:
        """Give the cells the writes of one side. It returns its `values`, and whether `others` stand in elsewhere."""
        condition, step, outcome = trace
        cells, since = list(outcome.written), step.serial
        roots = [*values, *outcome.written.values(), outcome.code]
        now = {self._entries[cell]: node for cell, node in self._cells.items() if node is not self._entries[cell]}
        stand_ins = {outcome.stand_ins[cell]: cell for cell in cells}
        if is_cheap := self._is_cheap(trace, roots, values, others):
            roots = regions.substituted(roots, now | {self._entries[y]: x for x, y in stand_ins.items()}, since)
            for place, cell in enumerate(cells, len(values)):
                roots[place] = _predicated(roots[place], outcome.stand_ins[cell], condition)
            found = regions.substituted(roots, {x: self._cells[cell] for x, cell in stand_ins.items()}, since)
            found[-1] = selected(condition, found[-1], PASSED)
        else:
            states = [*(context.placeholder(x.shape, x.dtype) for x in others), *stand_ins]
            states.append(context.placeholder((), PASSED.dtype))
            initial = [*others, *(self._cells[cell] for cell in cells), PASSED]
            old = {x: state for x, state in zip(others, states) if x.shape and x.kind != "constant"}
            roots = regions.substituted(roots, now | old | {self._entries[y]: x for x, y in stand_ins.items()}, since)
            loop = build_loop(graph.cast(condition, int64), step, states, initial, roots, most=1)
            loop.origin = loop.origin or context.user_line()
            found = [graph.pick(markers.stripped(loop), place) for place in range(len(roots))]
            found[-1] = PASSED if outcome.code is PASSED else found[-1]
        self._cells |= zip(cells, found[len(values) :])
        with checking(self._device) as checks:
            checks.include(found[-1], outcome.errors)
        return found[: len(values)], not is_cheap

    def _is_cheap(self, trace: _Trace, roots: list[Node], values: list[Node], others: list[Node]) -> bool:
        """So is a side that writes nothing, and takes no longer than its condition does."""
        nodes = [x for x in walk(roots, stop=lambda x: x.serial < trace.step.serial) if x.serial > trace.step.serial]
        if any(x.kind in graph.OPAQUE for x in nodes):
            return False
        selections = sum(x.size for x, y in zip(values, others) if x is not y) // _SELECTING
        work = sum(map(instructions, nodes)) + selections + sum(x.size for x in nodes if x.kind == "scatter")
        tested = walk([trace.condition], stop=lambda x: x.kind not in ("map", "pick") or bool(x.shape))
        allowed = 0 if trace.outcome.written else 4 * sum(instructions(x) for x in tested if x.kind == "reduce")
        return work <= _CHEAP + allowed

    def _find_links(self) -> dict[tuple[Part, Part | Cell], list[Node | None]]:
        """On each side, whether a new array is an older one, or the same as another new one."""
        found: dict[tuple[Part, Part | Cell], list[Node | None]] = collections.defaultdict(lambda: [NEVER, NEVER])
        for side, trace in enumerate(self._traces):
            parts = {
                (slot, place): self._values[slot][side].leaves[place].sharing
                for slot, layout in self._layouts.items()
                for place, form in layout.forms().items()
                if form.is_array and self._values[slot][side].leaves
            }
            for part, sharing in parts.items():
                older = [x for x in sharing if x.serial < trace.step.serial]
                for cell in older[:1] if older[:1] == [*sharing][:1] else older:  # its own cell leads to the others
                    found[part, cell][side] = sharing[cell]
            for a, b in itertools.combinations(parts, 2):
                if (holds := aliases.same(parts[a], parts[b])) is not NEVER:
                    found[a, b][side] = holds
        return found

    def _link(self, made: dict[Slot | None, dict[int, Cell]], conditions: Iterator[Node]) -> None:
        links, (file, line) = aliases.current(), context.user_line()
        for ((slot, place), other), sides in self._links.items():
            label = f"{slot.label if slot else 'the result'} of {file}:{line}"
            holds = next(conditions) if all(sides) else None
            if isinstance(other, Cell):
                links.link_through(made[slot][place], other, holds, label, self._traces[0].step.serial)
            else:
                links.link(made[slot][place], made[other[0]][other[1]], holds, label)


def _predicated(node: Node, before: Node, condition: Node) -> Node:
    """The elements of `before` unless the condition holds."""
    chain, start = [], beneath_reshapes(node)
    while start.kind == "put" and not start.attr.covers:
        chain.append(start)
        start = beneath_reshapes(start.args[0])
    if start is not before:
        return selected(condition, node, before)
    done: dict[Node, Node] = {}
    for x in walk([node], stop=lambda x: x.serial < before.serial):
        rebuilt = x if x.serial < before.serial else graph.rebuild(x, tuple(done[arg] for arg in x.args))
        done[x] = kept_if(rebuilt, condition) if x in chain else rebuilt
    return done[node]
