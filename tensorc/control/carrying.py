"""What a loop carries from round to round. Its body is traced to a fixed point, and then gives the states."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ..ir import graph
from ..ir.dtypes import bool_, int64
from ..ir.extents import ALWAYS
from ..ir.graph import Node
from ..ir.walk import walk
from ..runtime.device import Device
from ..tensor import context, intervals
from ..tensor.cells import Cell
from ..tensor.checks import PASSED
from ..tensor.linear import active
from ..tracing import containers, pytree
from ..tracing.state import Slot
from ..transforms.nodes import like
from . import aliases, regions
from .conditions import NEVER, also, either, selected
from .values import Layout, Leaf, Mismatch, Snapshot

_MOST_TRACES = 8
_SMALL, _DRIFT, _LONGEST = 2**60, 2**56, 2**46
"""A Python int that a loop only counts up starts below the first, and in all the rounds that anyone would wait for
moves by less than the second. So adding to it needs no check."""
_NARROW = 2**40


class FirstRoundDiffers(Exception):
    """It is to be run by itself. If that does not help, this says what the trouble is."""


class State(NamedTuple):
    placeholder: Node
    initial: Node
    result: Node


Round = Callable[[], tuple[Node, Callable[[], Any]]]
"""It gives a new step, and the code of the round that has it."""
Part = tuple[Slot, int]
"""One leaf of a variable."""


class Carried:
    def __init__(self, functions: Sequence[Any], dead: Sequence[Slot], hints: set[Any], device: Device) -> None:
        self._functions, self._dead, self._hints, self._device = functions, dead, hints, device
        self._own, self._first = regions.variables(functions), graph.next_serial()
        self._entries: dict[Slot, Snapshot] = {}
        self._layouts: dict[Slot, Layout] = {}
        self._cells: dict[Cell, None] = {}
        self._ranges: dict[tuple[Slot, int], tuple[int, int] | None] = {}
        """What is assumed of each integer among a variable's nodes."""
        for label, forms in (x for x in hints if type(x) is tuple and x[0] in self._own):
            self._take_hint(self._own[label], forms)

    def _take_hint(self, slot: Slot, places: frozenset[int]) -> None:
        entry = Snapshot.of(slot.get(), self._device)
        if entry.is_set is ALWAYS and slot not in self._dead:
            parts = [x.form if place in places and x.form else x for place, x in enumerate(entry.leaves)]
            self._entries[slot], self._layouts[slot] = entry, Layout.of(entry)._replace(parts=tuple(parts))

    def find_fixed_point(self, round_: Round, bound: Callable[[], int | None]) -> None:
        for _ in range(_MOST_TRACES):
            self._trace(round_)
            if not (self._learn() | self._learn_ranges(bound())):
                self._hints |= {(slot.label, frozenset(x.forms())) for slot, x in self._layouts.items()}
                self._hints |= {label for cell, label in self.outcome.reached.items() if cell in self._cells}
                return
        names = ", ".join(slot.label for slot, x in self._layouts.items() if any(y.shape for y in x.forms().values()))
        raise regions.refusal(f"{names or 'a variable'} grows from round to round")

    def _trace(self, round_: Round) -> None:
        self._initial = {slot: x.nodes(self._entries[slot], self._device) for slot, x in self._layouts.items()}
        self.step, call = round_()
        self._states = {slot: [like(x) for x in nodes] for slot, nodes in self._initial.items()}
        given, self._stand_ins = dict[Slot, Any](), dict[Part, Cell]()
        for slot, layout in self._layouts.items():
            for place, (state, start) in enumerate(zip(self._states[slot], self._initial[slot])):
                if found := _is_counter(state) and self._ranges.setdefault((slot, place), _assumed(start)):
                    intervals.note(state, *found)
            given[slot], cells = layout.built(iter(self._states[slot]), self._device, slot.label)
            self._stand_ins |= {(slot, place): cell for place, cell in cells.items()}

        def choose(reached: dict[Cell, str]) -> dict[Cell, Node]:
            own = {cell: cell.current() for cell in self._stand_ins.values()}
            self._cells |= {cell: None for cell, label in reached.items() if label in self._hints and cell not in own}
            return own | {cell: context.placeholder(cell.shape, cell.dtype) for cell in self._cells}

        self.outcome = regions.trace(call, self._functions, self._device, self._dead, given, choose)

    def _learn(self) -> bool:
        """Whether the last trace changed something that it took to be fixed."""
        own = set(self._stand_ins.values())
        cells = dict.fromkeys(x for x in self.outcome.written if x not in self._cells and x not in own)
        self._cells |= cells
        is_news = bool(cells)
        for slot, end in self.outcome.values.items():
            entry = self._entries.setdefault(slot, Snapshot.of(slot.get(), self._device))
            before = self._layouts.get(slot) or Layout.of(entry)
            self._layouts[slot] = after = self._joined(slot, before, entry, end)
            if after.key != before.key:
                self._ranges, is_news = {x: y for x, y in self._ranges.items() if x[0] != slot}, True
        holders = {id(slot.holder) for slot in self._layouts}
        for slot in self._layouts:
            if any(id(x) in holders for x in _containers(slot.get())):
                raise FirstRoundDiffers(f"{slot.label} is both changed in place and replaced")
        return is_news

    def _joined(self, slot: Slot, before: Layout, entry: Snapshot, end: Snapshot) -> Layout:
        label = "the result" if slot.label == "<result>" else slot.label
        if end.problem:
            raise context.NoValue(end.problem)
        try:
            after = before.joined(end, is_lenient=False)
        except Mismatch:
            guessed = before._replace(
                parts=tuple(x.form or x if type(x) is Leaf and x.node else x for x in before.parts)
            )
            if guessed.key != before.key:  # a mask that was known in this trace will be data in the next
                return guessed
            raise FirstRoundDiffers(f"{label} changes from {entry} to {end}") from None
        if not after.is_sure and slot not in self._own.values():
            raise FirstRoundDiffers(f"{label} is not set in every round")
        for place, form in after.forms().items() if entry.leaves and end.leaves else ():
            first, last = entry.leaves[place].form, end.leaves[place].form
            assert first is not None and last is not None
            is_strong = not isinstance(last.kind, type)
            is_exact = form.kind is last.kind and (isinstance(first.kind, type) or first.kind is last.kind)
            is_dropped = (
                first.is_array and not form.is_array and not self._cells.keys().isdisjoint(entry.leaves[place].sharing)
            )
            is_late = is_strong and form.is_mixed and not last.is_mixed and isinstance(first.kind, type)
            if (is_strong and not is_exact) or is_dropped or is_late:
                raise FirstRoundDiffers(f"{label} changes from {first} to {last}")
        return after

    def _learn_ranges(self, bound: int | None) -> bool:
        """Give up what does not hold of the integers, and if there are checks, use what else does."""
        is_news, self._last_ranges = False, dict[Node, tuple[int, int]]()
        for slot, layout in self._layouts.items():
            if (slot, 0) not in self._ranges and not any(key[0] == slot for key in self._ranges):
                continue
            results = layout.nodes(self.outcome.values[slot], self._device)
            for place, (state, start, result) in enumerate(zip(self._states[slot], self._initial[slot], results)):
                if not _is_counter(state):
                    continue
                (low, high), first = intervals.interval(result), intervals.interval(start)
                assumed = self._ranges[slot, place]
                hull = min(low, first[0]), max(high, first[1])
                drift = max(-low - _SMALL, high - _SMALL, 0) * min(bound or _LONGEST, _LONGEST)
                if max(map(abs, hull)) < _NARROW and active(start, result, but=[self.step]) is ALWAYS:
                    self._last_ranges[state] = hull
                    if (assumed is None or assumed[1] == _SMALL) and self.outcome.code is not PASSED:
                        self._ranges[slot, place], is_news = hull, True
                elif assumed and (drift > _DRIFT or assumed[1] != _SMALL):
                    self._ranges[slot, place], is_news = None, True
                elif assumed:
                    self._last_ranges[state] = -_SMALL - drift, _SMALL + drift
        return is_news

    @property
    def gives_numbers(self) -> bool:
        """Whether some of Python's own numbers are traced afterwards."""
        return any(isinstance(y.kind, type) for x in self._layouts.values() for y in x.forms().values())

    @property
    def is_on_host(self) -> bool:
        """Whether it only computes Python's numbers from each other."""
        forms = [y for x in self._layouts.values() for y in x.forms().values()]
        if self.outcome.written or not all(isinstance(x.kind, type) for x in forms):
            return False
        own = {self.step, *(x.placeholder for x in self.states)}
        roots = [self.outcome.code, *(y for x in self.states for y in x[1:]), *self.outcome_nodes()]
        return all(x.kind != "input" or x in own for x in walk(roots))

    def outcome_nodes(self) -> list[Node]:
        return [x.node for x in self.outcome.returned.leaves if x.node]

    def gather(self, since: int) -> None:
        """Find the `states`. Arrays that are newer than the serial `since` have no other names."""
        outcome, device = self.outcome, self._device
        self._written = [cell for cell in self._cells if cell in outcome.written]
        self.states = [State(outcome.stand_ins[x], x.current(), outcome.written[x]) for x in self._written]
        for slot, layout in self._layouts.items():
            results = layout.nodes(outcome.values[slot], device)
            self.states += map(State, self._states[slot], self._initial[slot], results)
        self._identities = _Identities(self, since)
        self.states += self._identities.states
        self.unchanged = {outcome.stand_ins[x]: x.current() for x in self._cells if x not in outcome.written}
        """The stand-ins of cells that it does not write after all."""

    def finish(self, last: Sequence[Node]) -> None:
        """Give the cells and the variables the last states."""
        for state, node in zip(self.states, last):
            if state.placeholder in self._last_ranges and node.args:
                low, high = self._last_ranges[state.placeholder]
                intervals.note(node, low, high)
        nodes, made = iter(last), dict[Part, Cell]()
        for cell in self._written:
            cell.write(next(nodes))
        for slot, layout in self._layouts.items():
            value, cells = layout.built(nodes, self._device, slot.label)
            slot.set(value)
            made |= {(slot, place): cell for place, cell in cells.items()}
        self._identities.finish(made, dict(zip((x.placeholder for x in self.states), last)))

    def leaves(self, part: Part) -> tuple[Leaf, Leaf]:
        """What it is before the loop, and after a round."""
        slot, place = part
        first, last = (
            x.leaves[place] if x.leaves else Leaf(None) for x in (self._entries[slot], self.outcome.values[slot])
        )
        return first, last


def _is_counter(state: Node) -> bool:
    return not state.shape and state.dtype.kind in "iu"


def _assumed(start: Node) -> tuple[int, int] | None:
    is_small = max(map(abs, intervals.interval(start))) <= _SMALL + 2 * _DRIFT
    return (-_SMALL, _SMALL) if is_small and start.dtype is int64 else None


def _containers(value: Any) -> list[Any]:
    """The lists, dicts and objects in a value, as the holders of slots."""
    if pytree.flatten(value)[1] is None or value is None:
        return []
    parts = containers.items(value).values()
    return [value, getattr(value, "__dict__", value), *(y for x in parts if x is not value for y in _containers(x))]


class _Identities:
    """Which array each variable names. A loop carries elements, so a swap or a write must reach the arrays too."""

    def __init__(self, carried: Carried, since: int) -> None:
        self._carried, outcome, stand_ins = carried, carried.outcome, carried._stand_ins
        self._starts, self._ends = ({part: carried.leaves(part)[side].sharing for part in stand_ins} for side in (0, 1))
        self._parts = {cell: part for part, cell in stand_ins.items()}
        self._written = self._connected({part for part, cell in stand_ins.items() if cell in outcome.written})
        self._require_apart(since)
        self.states: list[State] = []
        self._holds: dict[tuple[Part, Cell], Node | None] = {}
        self._shadows: dict[Cell, Node | None] = {}
        self._unknown: set[Cell] = set()
        for cell in dict.fromkeys(x for each in (self._starts, self._ends) for found in each.values() for x in found):
            if cell.serial < carried.step.serial:
                self._follow(cell)

    def _connected(self, parts: set[Part], forward_only: bool = False) -> set[Part]:
        """With the variables that arrays pass to from these, or from which they come."""
        edges = [
            (self._parts[cell], part) for part, found in self._ends.items() for cell in found if cell in self._parts
        ]
        edges += [] if forward_only else [(b, a) for a, b in edges]
        while more := {b for a, b in edges if a in parts} - parts:
            parts = parts | more
        return parts

    def _require_apart(self, since: int) -> None:
        """An array that the loop writes to may have only one name in it, if a variable carries it."""
        carried, outcome = self._carried, self._carried.outcome
        roots = [outcome.code, *(x.result for x in carried.states), *carried.outcome_nodes()]
        used = set(walk(roots, stop=lambda x: x.serial < carried.step.serial))
        for part, stand_in in carried._stand_ins.items():
            label, is_owner = part[0].label, part in self._written
            others = [x for x in carried._stand_ins if x != part]
            is_read = not used.isdisjoint(walk([outcome.stand_ins[stand_in]], stop=lambda x: x.op != "needed"))
            for cell, holds in self._starts[part].items():
                is_shared = cell in outcome.reached or any(_is_own(cell, self._starts[x]) for x in others)
                is_partial = holds is None and cell.serial < since
                if (is_read and cell in outcome.written) or (is_owner and (is_shared or is_partial)):
                    raise FirstRoundDiffers(f"{label} shares elements with another array, and one is assigned into")
            for cell, holds in self._ends[part].items():
                is_outer = cell.serial < carried.step.serial
                is_shared = is_outer or (holds is None and cell in self._parts)
                is_shared |= any(_is_own(cell, self._ends[x]) for x in others)
                if (is_read and is_outer and cell in outcome.written) or (is_owner and is_shared):
                    raise regions.refusal(
                        f"{label} comes to share elements with an array that is assigned into; copy it"
                    )

    def _follow(self, cell: Cell) -> None:
        """A state for each variable that may come to name an array from before the loop: whether it does."""
        sources = {part for part in self._starts if cell in self._starts[part] or cell in self._ends[part]}
        parts = [part for part in self._starts if part in self._connected(sources, forward_only=True)]
        conditions = [x[cell] for part in parts for x in (self._starts[part], self._ends[part]) if cell in x]
        conditions += [y for part in parts for x, y in self._ends[part].items() if x in self._parts]
        is_known = all(x is not None for x in conditions)
        holds = {part: context.placeholder((), bool_) for part in parts}
        for part in parts:
            result = _sure(self._ends[part].get(cell, NEVER))
            for other, condition in self._ends[part].items():
                result = either(result, also(_sure(condition), holds.get(self._parts.get(other), NEVER)))  # type: ignore[arg-type]
            self.states.append(State(holds[part], _sure(self._starts[part].get(cell, NEVER)), result))
            self._holds[part, cell] = holds[part]
        if not is_known:
            self._unknown.add(cell)
        owners = [part for part in parts if part in self._written and _is_own(cell, self._starts[part])]
        if owners and is_known:
            self._shadows[cell] = self._shadow(cell, holds)

    def _shadow(self, cell: Cell, holds: dict[Part, Node]) -> Node | None:
        """A state that keeps the elements of an array for after the variables have let go of it, if they may."""
        carried = self._carried
        kept = {self._parts.get(x) for part in holds for x, y in self._ends[part].items() if y is ALWAYS}
        if kept >= set(holds):
            return None
        result = shadow = context.placeholder(cell.shape, cell.dtype)
        for part, condition in holds.items():
            own = carried._stand_ins[part]
            result = selected(condition, carried.outcome.written.get(own) or carried.outcome.stand_ins[own], result)
        self.states.append(State(shadow, cell.current(), result))
        return shadow

    def finish(self, made: dict[Part, Cell], last: dict[Node, Node]) -> None:
        holds = {key: last[x] for key, x in self._holds.items() if x}
        for cell, shadow in self._shadows.items():
            node = last[shadow] if shadow else None
            for (part, other), condition in holds.items():
                if other is cell:
                    node = selected(condition, made[part].current(), node) if node else made[part].current()
            assert node is not None
            cell.write(node)
        file, line = context.user_line()
        links, since = aliases.current(), self._carried.step.serial
        for (part, cell), condition in holds.items():
            label = f"{part[0].label} of {file}:{line}"
            links.link_through(made[part], cell, None if cell in self._unknown else condition, label, since)
        pairs = list(itertools.combinations(self._starts, 2))
        sides = self._starts, self._ends
        shared = [(a, b) for a, b in pairs if any(aliases.same(x[a], x[b]) is not NEVER for x in sides)]
        for first, second in shared:
            later = (self._connected({x}, forward_only=True) for x in (first, second))
            for a, b in itertools.product(*later):
                links.link(made[a], made[b], NEVER if a == b else None, f"{a[0].label} of {file}:{line}")


def _is_own(cell: Cell, sharing: aliases.Sharing) -> bool:
    return next(iter(sharing), None) is cell


def _sure(condition: Node | None) -> Node:
    """Where it is unknown, it may hold."""
    return condition or ALWAYS
