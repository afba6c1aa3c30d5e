"""All that a function can reach besides its arguments, found by the names in its code, as it was before a trace."""

from __future__ import annotations

import collections
import functools
import io
import operator
import sys
import types
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from ..errors import TraceError
from ..tensor import context
from ..tensor.cells import Cell
from ..tensor.numbers import TracedNumber
from ..tensor.tensor import Tensor
from . import containers
from .arguments import Unread, is_number
from .bytecode import names_in
from .containers import Author, Kind, kind_of
from .generators import is_generator
from .inputs import Source, overlap
from .state import MISSING, Edit, Memory, Slot, contents

_ATOMS = frozenset((int, float, complex, bool, str, bytes, type(None), range, Unread, TracedNumber))
_REFLECTION = frozenset(
    ("getattr", "setattr", "vars", "dir", "__dict__", "attrgetter", "asdict", "astuple", "fields", "eval", "deepcopy")
)
"""Code that names one of these may use any attribute."""
_NO_STATE = frozenset(("__init__", "__new__", "__init_subclass__", "__post_init__", "__repr__", "__setstate__"))
"""Methods that using an instance does not run."""


class Change(NamedTuple):
    label: str
    holder: Any
    edit: Edit
    values: list[Any]
    only_adds: bool
    """Nothing that was there is gone."""


class _Namespace(NamedTuple):
    """What holds more than a function names: a module, a class or an object."""

    holder: Any
    label: str
    parts: dict[str, Any]
    seen: set[str]


class Environment:
    def __init__(self, roots: Iterable[tuple[str, Any]], kinds: Iterable[type] = (), skipped: Collection[Slot] = ()):
        """`kinds` are the classes of objects that the function is given. The walk stops at the `skipped` slots."""
        self.slots: dict[Slot, Any] = {}
        self.containers: list[tuple[str, Any, dict[Any, Any]]] = []
        self.tensors: list[tuple[Tensor, int]] = []
        self.memories: list[Memory] = []
        self.generators: dict[str, Any] = {}
        self.iterators: list[str] = []
        self.names: set[str] = set()
        self.reached: dict[int, Any] = {}
        self.met: set[Slot] = set()
        """Those of the skipped slots that it came to."""
        self._ways: dict[int, list[Slot | None]] = collections.defaultdict(list)
        self._accepted: dict[Slot, Any] = {}
        self._labels: dict[int, str] = {}
        self._variables: set[Slot] = set()
        self._read: set[str] = set()
        self._attributes: set[str] = set()
        self._logs: dict[int, tuple[str, list[Any], int]] = {}
        self._namespaces: dict[int, _Namespace] = {}
        self._skipped, self._packages = skipped, set[str]()
        self._waiting: list[tuple[str, Any, Slot | None]] = [(label, x, None) for label, x in roots]
        for _, root, _ in self._waiting:
            self._packages.add(_package(getattr(root, "func", root)))
        for kind in kinds:
            self._packages.add(_package(kind))
            self._enter_class(kind, kind.__name__, all_methods=False)
        self._walk()

    @property
    def is_reflective(self) -> bool:
        return not _REFLECTION.isdisjoint(self.names)

    def may_read(self, attribute: str) -> bool:
        return attribute in self._attributes or self.is_reflective

    def only_appends_to(self, attribute: str) -> bool:
        return attribute not in self._read and not self.is_reflective

    def require_no_iterator(self, name: str) -> None:
        if self.iterators and ("next" in self.names or not self.is_reflective):
            file, line = context.user_line()
            raise TraceError(
                f"{file}:{line}: {name} uses {self.iterators[0]}, an iterator from outside it. It is traced once, so "
                "every run would repeat the same items. Take them outside, and pass them in"
            )

    @property
    def names_random(self) -> bool:
        return any("rand" in name for name in self.names)

    def _walk(self) -> None:
        while True:
            while self._waiting:
                self._visit(*self._waiting.pop())
            for space in list(self._namespaces.values()):
                self._enter_names(space)
            for label, log, _ in list(self._logs.values()):
                if not all(map(self._only_appends_through, self._ways[id(log)])):
                    del self._logs[id(log)]
                    self._enter_container(label, log)
            if not self._waiting:
                return

    def _only_appends_through(self, way: Slot | None) -> bool:
        if way in self._variables:
            return way is not None and way.label not in self._read
        return way is not None and way in self.slots and self.only_appends_to(way.key)

    def _follow(self, slot: Slot, value: Any) -> None:
        if slot in self._skipped:
            self.met.add(slot)
        elif slot not in self.slots:
            self.slots[slot] = value
            self._waiting.append((slot.label, value, slot))

    def _visit(self, label: str, x: Any, way: Slot | None) -> None:
        kind = type(x)
        if kind in _ATOMS or x is MISSING:
            return
        if issubclass(kind, (tuple, frozenset)):
            self._waiting += [(f"{label}[{place}]", y, way) for place, y in enumerate(x) if type(y) not in _ATOMS]
            if kind not in (tuple, frozenset):
                self._enter_class(kind, label, all_methods=False)
            return
        self._ways[id(x)].append(way)
        if id(x) in self.reached:
            return
        self.reached[id(x)], self._labels[id(x)] = x, label
        if kind is types.FunctionType:
            self._enter_function(x, label)
        elif issubclass(kind, types.ModuleType):
            if containers.module_author(x) is not Author.PLATFORM:
                self._enter_namespace(x, label)
        elif issubclass(kind, type):
            self._enter_class(x, label, all_methods=True)
        elif kind is Tensor or issubclass(kind, np.ndarray) or hasattr(kind, "__dlpack__"):
            self._enter_array(x)
        elif is_generator(x):
            self.generators[label] = x
        else:
            self._enter_other(x, label, way)

    def _enter_other(self, x: Any, label: str, way: Slot | None) -> None:
        kind = type(x)
        if kind is list and way is not None and id(self.slots.get(way)) == id(x):
            self._logs[id(x)] = label, x, len(x)
        elif kind_of(kind) in (Kind.SEQUENCE, Kind.MAPPING) or kind in (set, bytearray, types.MappingProxyType):
            self._enter_container(label, x)
            self._enter_class(kind, label, all_methods=False)
        elif containers.has_attributes(kind):
            self._enter_namespace(x, label)
            self._enter_class(kind, label, all_methods=False)
        elif issubclass(kind, Iterator) and not issubclass(kind, io.IOBase):
            self.iterators.append(label)
        else:
            self._waiting += [(name or label, part, None) for name, part in _wrapped(x)]

    def _enter_container(self, label: str, x: Any) -> None:
        parts = dict(contents(x))
        self.containers.append((label, x, parts))
        self._waiting += [(label, key, None) for key in parts if type(key) not in _ATOMS]
        for key, value in parts.items():
            if type(value) not in _ATOMS or self._skipped:
                slot = Slot(x, key, label + containers.step(type(x) if kind_of(type(x)) else dict, key))
                if slot in self._skipped:
                    self.met.add(slot)
                else:
                    self._waiting.append((slot.label, value, slot))

    def _enter_array(self, x: Any) -> None:
        if type(x) is not Tensor:
            self.memories += [] if _never_changes(x) else [Memory(x)]
            return
        base = x._cell.base or x._cell
        self.tensors.append((x, base.version))
        if base.still_shared():
            self.memories.append(Memory(x))

    def _enter_function(self, function: types.FunctionType, label: str) -> None:
        code, author = function.__code__, containers.author(function.__code__.co_filename)
        cells = [Slot(cell, None, name) for name, cell in zip(code.co_freevars, function.__closure__ or ())]
        if author is Author.PLATFORM:
            self._waiting += [(label, part, None) for slot in cells for part in _callables(slot.get())]
            return
        names = names_in(code)
        self.names |= names.variables | names.attributes
        self._attributes |= names.attributes
        self._read |= names.read
        self._variables.update(cells, [Slot(function.__globals__, name, name) for name in names.variables])
        for slot in cells:
            self._follow(slot, slot.get())
        is_users = author is Author.USER or function.__globals__.get("__name__", "").partition(".")[0] in self._packages
        for name in sorted(names.variables):
            value = function.__globals__.get(name, MISSING)
            is_data = is_number(value) or type(value) in (Tensor, np.ndarray)
            if (is_users or is_data) and (value is not MISSING or name in names.assigned):
                self._follow(Slot(function.__globals__, name, name), value)
        parameters = code.co_varnames[: code.co_argcount][::-1]
        defaults = [*zip(parameters, (function.__defaults__ or ())[::-1]), *(function.__kwdefaults__ or {}).items()]
        self._waiting += [(name, value, None) for name, value in defaults]
        self._waiting += [(name, sys.modules.get(name), None) for name in names.modules if is_users]
        self._enter_namespace(function, label or function.__name__)

    def _enter_class(self, kind: type, label: str, all_methods: bool) -> None:
        """Its special methods run unnamed, and so do those that make an instance, if the class itself is reached."""
        for base in kind.__mro__:
            if containers.is_platforms(base) and base.__module__ != "collections":
                continue
            self._enter_namespace(base, base.__name__)
            special = {name: x for name, x in vars(base).items() if name.startswith("__") and callable(x)}
            self._waiting += [(label, x, None) for name, x in special.items() if all_methods or name not in _NO_STATE]

    def _enter_names(self, space: _Namespace) -> None:
        holder, parts = space.holder, space.parts
        is_open = self.is_reflective and type(holder) is not types.ModuleType
        wanted = {name for name in parts if not name.startswith("__")} if is_open else self._attributes & parts.keys()
        for name in sorted(wanted - space.seen):
            space.seen.add(name)
            has_own = isinstance(holder, type) or name in containers.slots(type(holder))
            self._follow(Slot(holder if has_own else vars(holder), name, f"{space.label}.{name}"), parts[name])

    def _enter_namespace(self, holder: Any, label: str) -> None:
        if id(holder) not in self._namespaces:
            self._namespaces[id(holder)] = _Namespace(holder, label, _attributes(holder), set())

    # After the walk.

    def ways_to(self, x: Any) -> list[Slot]:
        """The slots that hold `x`, themselves or in tuples."""
        return [way for way in self._ways.get(id(x), []) if way is not None]

    def label_of(self, x: Any) -> str:
        return self._labels[id(x)]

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

    def _watched(self) -> dict[Slot, Any]:
        in_containers = {id(x) for _, x, _ in self.containers}
        return (
            self._added() | self.slots | {x: y for x, y in self._accepted.items() if id(x.holder) not in in_containers}
        )

    def stale_slots(self) -> list[Slot]:
        """Those whose value is another now, or has other contents."""
        stale = [slot for slot, value in self.slots.items() if slot.get() is not value]
        changed = [x for x, version in self.tensors if (x._cell.base or x._cell).version != version]
        changed += [memory.array for memory in self.memories if not memory.is_unchanged()]
        for label, x, parts in self.containers:
            edit = Edit.between(parts, contents(x))
            if edit and (edit.removed or not set(edit.keys) <= set(parts) or not kind_of(type(x))):
                changed.append(x)
            elif edit:
                stale += [Slot(x, key, label + containers.step(type(x), key)) for key in edit.keys]
        return stale + [slot for x in changed for slot in self.ways_to(x)]

    def _added(self) -> dict[Slot, Any]:
        """The attributes that the code names, and that are new."""
        found = {}
        for holder, label, parts, _ in self._namespaces.values():
            for name in _attributes(holder).keys() - parts.keys():
                if self.may_read(name) and not isinstance(getattr(holder, name), types.ModuleType):
                    has_own = isinstance(holder, type) or name in containers.slots(type(holder))
                    found[Slot(holder if has_own else vars(holder), name, f"{label}.{name}")] = MISSING
        return found

    def changes(self) -> list[Change]:
        """What has been assigned since the walk."""
        found = []
        for slot, value in self._watched().items():
            if (now := slot.get()) is not value:
                edit = Edit((slot.key,), ()) if now is MISSING else Edit((), (slot.key,))
                found.append(
                    Change(
                        slot.label, slot.holder, edit, [now] * (now is not MISSING), value is MISSING or value is None
                    )
                )
        for label, x, parts in self.containers:
            if change := Edit.between(parts, after := contents(x)):
                step = containers.step(dict, (*change.keys, *change.removed)[0])
                only_adds = not change.removed and parts.keys().isdisjoint(change.keys)
                found.append(Change(label + step, x, change, [after[key] for key in change.keys], only_adds))
        for label, log, length in self._logs.values():
            found += [Change(label, log, Edit((), (), True), log[length:], True)] * (len(log) > length)
        return found

    def restore(self) -> None:
        """Undo the `changes`."""
        for slot, value in self._watched().items():
            if slot.get() is not value:
                slot.set(value)
        for _, x, parts in self.containers:
            if edit := Edit.between(contents(x), parts):
                edit.apply(x, [parts[key] for key in edit.keys])
        for _, log, length in self._logs.values():
            del log[length:]

    def guard(self) -> Callable[[], bool] | None:
        """Tells whether all is still as the walk found it."""
        entries, others = list[tuple[Mapping[Any, Any], Any, Any]](), list[Callable[[], bool]]()
        cells = [(slot.holder, x) for slot, x in self.slots.items() if type(slot.holder) is types.CellType]
        for slot, value in self.slots.items():
            if type(slot.holder) is dict or isinstance(slot.holder, type):
                entries.append((slot.holder if type(slot.holder) is dict else vars(slot.holder), slot.key, value))
            elif type(slot.holder) is not types.CellType:
                others.append(functools.partial(_still_holds, slot, value))
        for holder, _, parts, _ in self._namespaces.values():  # a new attribute may hide that of a class
            if kind_of(type(holder)) is Kind.OBJECT and type(holder).__dictoffset__:
                others.append(functools.partial((self._attributes - parts.keys()).isdisjoint, vars(holder)))
        others += [functools.partial(_has_parts, x, parts, self._lifted_keys(x)) for _, x, parts in self.containers]
        others += [memory.is_unchanged for memory in self.memories]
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
            for base, version in versions:
                if base.version != version:
                    return False
            return not others or all(check() for check in others)

        return holds if entries or cells or versions or others else None

    def _lifted_keys(self, holder: Any) -> set[Any]:
        return {slot.key for slot in self.met if slot.holder is holder}


def _attributes(holder: Any) -> dict[str, Any]:
    return dict(vars(holder)) if isinstance(holder, (type, types.ModuleType)) else containers.attributes(holder)


def _still_holds(slot: Slot, value: Any) -> bool:
    return slot.get() is value


def _has_parts(x: Any, parts: dict[Any, Any], lifted: set[Any]) -> bool:
    if type(x) is list and not lifted:
        return len(x) == len(parts) and all(map(operator.is_, x, parts.values()))
    now = contents(x)
    if list(now) != list(parts):
        return False
    if not lifted:
        return all(map(operator.is_, now.values(), parts.values()))
    return all(value is parts[key] or key in lifted for key, value in now.items())


def _package(x: Any) -> str:
    return str(getattr(x, "__module__", None)).partition(".")[0]


def _never_changes(array: Any) -> bool:
    """A read-only array can change only through the one that it is a view of."""
    while isinstance(array, np.ndarray) and not array.flags.writeable and not hasattr(array, "mask"):
        if array.base is None or getattr(array, "mode", None) == "r":
            return True
        array = array.base
    return type(array) is bytes


def _wrapped(x: Any) -> Iterator[tuple[str | None, Any]]:
    """What one of Python's or tensorc's own objects calls, and what it passes on."""
    if isinstance(x, functools.partial):
        yield from ((None, x.func), ("args", x.args), *x.keywords.items())
    elif isinstance(x, (types.MethodType, types.BuiltinMethodType)):
        yield from (("self" if type(x) is types.MethodType else None, x.__self__), (None, getattr(x, "__func__", None)))
    elif isinstance(x, property):
        yield from ((None, part) for part in (x.fget, x.fset, x.fdel))
    elif isinstance(x, (staticmethod, classmethod)):
        yield None, x.__func__
    elif callable(x) or isinstance(x, functools.cached_property):
        yield from ((None, part) for value in containers.attributes(x).values() for part in _callables(value))


def _callables(x: Any) -> list[Any]:
    return [part for part in (x if type(x) is tuple else [x]) if callable(part)]
