"""What a function could reach before it was traced, and so what it has changed, and whether a trace still holds."""

from __future__ import annotations

import functools
import operator
import types
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from ..errors import TraceError
from ..tensor import context
from ..tensor.cells import Cell
from ..tensor.tensor import Tensor
from . import containers
from .containers import kind_of
from .inputs import Source, overlap
from .reach import Reach
from .state import MISSING, Edit, Slot, attributes, contents


class Change(NamedTuple):
    label: str
    holder: Any
    edit: Edit
    values: list[Any]
    fills_gap: bool = False
    """It sets only what was missing or None."""


class Environment(Reach):
    _accepted: Mapping[Slot, Any] = types.MappingProxyType({})

    def require_no_stream(self, name: str) -> None:
        for label, way in self.streams:
            if self.is_named(way) or "next" in self.names:
                file, line = context.user_line()
                raise TraceError(
                    f"{file}:{line}: {name} uses {label or 'an argument'}, an iterator or a queue from outside it. It "
                    "is traced once, so every run would repeat the same items. Take them outside, and pass them in"
                )

    @property
    def names_random(self) -> bool:
        return any("rand" in name for name in self.names)

    def label_of_cell(self, cell: Cell) -> str | None:
        return next((self.label_of(x) for x, _ in self.tensors if cell in (x._cell, x._cell.base)), None)

    def mutable_objects(self) -> list[Any]:
        return [x for x in self.reached.values() if kind_of(type(x)) or type(x) is set]

    def overlapping(self, source: Source) -> list[Any]:
        """The tensors and arrays that a write to `source` may change."""
        tensors = [x for x, _ in self.tensors if overlap(x._cell, source)]
        return tensors + [x.array for x in self.memories if type(x.array) is not Tensor and overlap(x.view(), source)]

    def accept(self, values: Mapping[Slot, Any]) -> None:
        """Take these for what the skipped slots held, so that a change to them is one of the `changes`."""
        self._accepted = dict(values)
        for _, x, parts in self.containers:
            parts.update({slot.key: value for slot, value in values.items() if slot.holder is x and slot.key in parts})

    def forget_accepted(self) -> None:
        """Holding their values would keep a call's arguments alive."""
        self.accept(dict.fromkeys(self._accepted))
        self._accepted = {}

    def _watched(self) -> dict[Slot, Any]:
        """With the attributes that the code names, and that are new."""
        in_containers = {id(x) for _, x, _ in self.containers}
        added = {
            space.slot(name): MISSING
            for space in self.namespaces.values()
            for name, value in attributes(space.holder).items()
            if name not in space.parts and self.may_read(name) and type(value) is not types.ModuleType
        }
        return added | self.slots | {x: y for x, y in self._accepted.items() if id(x.holder) not in in_containers}

    def stale_slots(self) -> list[Slot]:
        """Those whose value is another now, or has other contents."""
        stale = [slot for slot, value in self.slots.items() if slot.get() is not value]
        changed = [x for x, version in self.tensors if (x._cell.base or x._cell).version != version]
        changed += [memory.array for memory in self.memories if not memory.is_unchanged()]
        for label, x, parts in self.containers:
            edit = Edit.between(parts, contents(x))
            if edit and (edit.removed or not set(edit.keys) <= set(parts) or not kind_of(type(x))):
                changed += [] if self.only_holds_logs(x) else [x]
            elif edit:
                stale += [Slot(x, key, label + containers.step(type(x), key)) for key in edit.keys]
        return stale + [slot for x in changed for slot in self.ways_to(x)]

    def only_holds_logs(self, x: Any) -> bool:
        return isinstance(x, dict) and self._is_only_appended_to(x, is_item=True)

    def changes(self) -> list[Change]:
        """What has been assigned since the walk."""
        found = []
        for slot, value in self._watched().items():
            if (now := slot.get()) is MISSING and value is not MISSING:
                found.append(Change(slot.label, slot.holder, Edit((slot.key,), ()), []))
            elif now is not value:
                is_gap = value is MISSING or value is None
                found.append(Change(slot.label, slot.holder, Edit((), (slot.key,)), [now], is_gap))
        for label, x, parts in self.containers:
            if edit := Edit.between(parts, after := contents(x)):
                step = containers.step(dict, (*edit.keys, *edit.removed)[0])
                is_gap = isinstance(x, dict) and not edit.removed and parts.keys().isdisjoint(edit.keys)
                found.append(Change(label + step, x, edit, [after[key] for key in edit.keys], is_gap))
        for label, log, length in self.logs.values():
            found += [Change(label, log, Edit((), (), appends=True), log[length:])] * (len(log) > length)
        return found

    def restore(self) -> None:
        """Undo the `changes`."""
        for slot, value in self._watched().items():
            if slot.get() is not value:
                slot.set(value)
        for _, x, parts in self.containers:
            if edit := Edit.between(contents(x), parts):
                edit.apply(x, [parts[key] for key in edit.keys])
        for _, log, length in self.logs.values():
            del log[length:]

    def guard(self) -> Callable[[], bool] | None:
        """Tells whether all is still as the walk found it. A new attribute may hide a class's, so those are counted."""
        entries, others = list[tuple[Mapping[Any, Any], Any, Any]](), list[Callable[[], bool]]()
        cells = [(slot.holder, x) for slot, x in self.slots.items() if type(slot.holder) is types.CellType]
        for slot, value in self.slots.items():
            if type(slot.holder) is dict or isinstance(slot.holder, type):
                entries.append((slot.holder if type(slot.holder) is dict else vars(slot.holder), slot.key, value))
            elif type(slot.holder) is not types.CellType:
                others.append(functools.partial(_still_holds, slot, value))
        sizes = []
        for holder, _, parts, _ in self.namespaces.values():
            if not type(holder).__dictoffset__ or containers.slots(type(holder)):
                others.append(functools.partial(_has_as_many, holder, len(parts)))
            elif type(holder) is not types.FunctionType:
                sizes.append((vars(holder), len(parts)))
        for _, x, parts in self.containers:
            others.append(functools.partial(_has_parts, x, parts, {slot.key for slot in self.met if slot.holder is x}))
        others += [memory.is_unchanged for memory in self.memories]
        others += [functools.partial(_has_results, *cache) for cache in self.caches]
        versions = [(x._cell.base or x._cell, version) for x, version in self.tensors]

        def holds() -> bool:
            for mapping, key, value in entries:
                if mapping.get(key, MISSING) is not value:
                    return False
            for cell, value in cells:
                try:
                    if cell.cell_contents is not value:
                        return False
                except ValueError:
                    if value is not MISSING:
                        return False
            for mapping, size in sizes:
                if len(mapping) != size:
                    return False
            for base, version in versions:
                if base.version != version:
                    return False
            return not others or all(check() for check in others)

        return holds if entries or cells or sizes or versions or others else None


def _still_holds(slot: Slot, value: Any) -> bool:
    return slot.get() is value


def _has_results(function: Any, count: int) -> bool:
    return bool(function.cache_info().currsize == count)


def _has_as_many(holder: Any, count: int) -> bool:
    return len(attributes(holder)) == count


def _has_parts(x: Any, parts: dict[Any, Any], lifted: set[Any]) -> bool:
    if type(x) is list and not lifted:
        return len(x) == len(parts) and all(map(operator.is_, x, parts.values()))
    now = contents(x)
    if list(now) != list(parts):
        return False
    if not lifted:
        return all(map(operator.is_, now.values(), parts.values()))
    return all(value is parts[key] or key in lifted for key, value in now.items())
