"""Finds all that a function can reach besides its arguments, by the names in its code."""

from __future__ import annotations

import array
import collections
import contextvars
import functools
import gc
import io
import itertools
import os
import sys
import threading
import types
import weakref
from collections.abc import Collection, Iterable, Iterator, MappingView
from typing import Any, NamedTuple

import numpy as np

from ..interop import scipy_sparse
from ..tensor.numbers import TracedNumber
from ..tensor.tensor import Tensor
from . import containers
from .arguments import Unread, is_array, is_number
from .bytecode import names_in
from .containers import Author, Kind, kind_of
from .generators import is_generator
from .state import MISSING, Memory, Slot, attributes, closure_slots, contents

_ATOMS = frozenset((int, float, complex, bool, str, bytes, type(None), range, Unread, TracedNumber))
_REFLECTION = frozenset(
    ("getattr", "setattr", "vars", "dir", "__dict__", "attrgetter", "asdict", "astuple", "fields", "eval", "deepcopy")
)
"""Code that names one of these may use any attribute."""
_MAKING = frozenset(("__init__", "__new__", "__post_init__", "__setstate__"))
_MAY_MAKE = frozenset(("type", "__class__", "replace", "copy", "deepcopy"))
"""Code that names one of these may make another instance of a class that it does not name."""
_NEVER_RUN = frozenset(("__repr__", "__init_subclass__"))
_CACHED_FUNCTION = type(functools.cache(len))


class Namespace(NamedTuple):
    """What holds more than a function names: a module, a class or an object."""

    holder: Any
    label: str
    parts: dict[str, Any]
    seen: set[str]

    def slot(self, name: str) -> Slot:
        holder = self.holder
        is_own = isinstance(holder, (type, threading.local)) or name in containers.slots(type(holder))
        return Slot(holder if is_own else vars(holder), name, f"{self.label}.{name}")


class Reach:
    def __init__(self, roots: Iterable[Any], kinds: Iterable[type] = (), skipped: Collection[Slot] = ()) -> None:
        """`kinds` are the classes of objects that the function is given. The walk stops at the `skipped` slots."""
        self.slots: dict[Slot, Any] = {}
        self.containers: list[tuple[str, Any, dict[Any, Any]]] = []
        self.logs: dict[int, tuple[str, list[Any], int]] = {}
        """The lists that it only appends to, and their lengths."""
        self.namespaces: dict[int, Namespace] = {}
        self.tensors: list[tuple[Tensor, int]] = []
        self.memories: list[Memory] = []
        self.generators: dict[str, Any] = {}
        self.streams: list[tuple[str, Slot | None]] = []
        """Iterators and queues."""
        self.caches: list[tuple[Any, int]] = []
        """Functions under `lru_cache`, and how many results each has."""
        self.names: set[str] = set()
        self.reached: dict[int, Any] = {}
        self.met: set[Slot] = set()
        """Those of the skipped slots that it came to."""
        self.users_of_id: dict[int, dict[str, Any]] = {}
        """The globals of the code that calls `id`."""
        self._ways: dict[int, list[Slot | None]] = collections.defaultdict(list)
        self._labels: dict[int, str] = {}
        self._variables: set[Slot] = set()
        self._read: set[str] = set()
        self._attributes: set[str] = set()
        self._users_attributes: set[str] = set()
        self._makers: list[Any] = []
        self._waiting: list[tuple[str, Any, Slot | None]] = [("", x, None) for x in roots]
        self._skipped, self._packages = skipped, {_package(getattr(x, "func", x)) for _, x, _ in self._waiting}
        for kind in itertools.filterfalse(scipy_sparse.is_sparse_class, kinds):
            self._packages.add(_package(kind))
            self._enter_class(kind)
        self._walk()

    @property
    def is_reflective(self) -> bool:
        return not _REFLECTION.isdisjoint(self.names)

    def may_read(self, attribute: str) -> bool:
        return attribute in self._attributes or self.is_reflective

    def only_appends_to(self, attribute: str) -> bool:
        """Or does not use it at all. What code appends to by name is taken not to be read by a computed one."""
        return attribute not in self._read and (attribute in self._attributes or not self.is_reflective)

    def is_named(self, way: Slot | None) -> bool:
        """Whether the code surely means it, and it is not just one of all the attributes that it might read."""
        return way is None or way in self._variables or way not in self.slots or way.key in self._attributes

    def ways_to(self, x: Any) -> list[Slot]:
        """The slots that hold `x`, themselves or in tuples."""
        return [way for way in self._ways.get(id(x), []) if way is not None]

    def label_of(self, x: Any) -> str:
        return self._labels[id(x)]

    def _walk(self) -> None:
        while True:
            while self._waiting:
                self._visit(*self._waiting.pop())
            for space in list(self.namespaces.values()):
                self._enter_names(space)
            for label, log, _ in list(self.logs.values()):
                if not self._is_only_appended_to(log):
                    del self.logs[id(log)]
                    self._enter_container(label, log)
            if not _MAY_MAKE.isdisjoint(self.names):
                self._waiting += [("", self._makers.pop(), None) for _ in range(len(self._makers))]
            if "environ" in self.names or "getenv" in self.names:
                self._visit("os.environ", vars(os.environ)["_data"], None)
            if not self._waiting:
                return

    def _is_only_appended_to(self, x: Any, is_item: bool = False) -> bool:
        """For a list, as in `log.append(y)`, or for the dict that it is an item of, as in `logs["loss"].append(y)`."""
        for way in self._ways[id(x)]:
            if way is None or way.get() is not x:
                return False
            if way in self._variables:
                holds = way.label not in self._read
            elif way in self.slots:
                holds = self.only_appends_to(way.key)
            else:
                holds = not is_item and isinstance(way.holder, dict) and self._is_only_appended_to(way.holder, True)
            if not holds:
                return False
        return True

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
            self._enter_class(kind)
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
            self._enter_class(x, is_named=True)
        elif issubclass(kind, (Tensor, np.ndarray, array.array, memoryview)) or hasattr(kind, "__dlpack__"):
            self._enter_array(x)
        elif is_generator(x):
            self.generators[label] = x
        elif scipy_sparse.is_sparse(x):
            self._enter_sparse(x, label)
        else:
            self._enter_other(x, label, way)

    def _enter_other(self, x: Any, label: str, way: Slot | None) -> None:
        kind = type(x)
        if kind is list:
            self.logs[id(x)] = label, x, len(x)
        elif kind_of(kind) in (Kind.SEQUENCE, Kind.MAPPING) or kind in (set, bytearray, types.MappingProxyType):
            self._enter_container(label, x)
            self._enter_class(kind)
        elif kind is contextvars.ContextVar:
            self._follow(Slot(x, None, label), x.get(MISSING))
        elif kind is _CACHED_FUNCTION:
            self._enter_cache(x, label)
        elif _is_stream(kind):
            self.streams.append((label, way))
        elif containers.has_attributes(kind) or issubclass(kind, threading.local):
            self._enter_namespace(x, label)
            self._enter_class(kind)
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

    def _enter_cache(self, function: Any, label: str) -> None:
        """Only the garbage collector is shown its results. An unbounded cache has them in its table."""
        self._waiting.append((label, function.__wrapped__, None))
        if containers.module_author(sys.modules.get(function.__module__)) is Author.USER:
            held = [x for x in gc.get_referents(function) if x is not vars(function)]
            table = next(x for x in reversed(held) if type(x) is dict)
            held = (
                list(table.values()) if function.cache_info().maxsize is None else [x for x in held if x is not table]
            )
            self._waiting += [(f"{label}()", x, None) for x in held if kind_of(type(x)) or is_array(x)]
            self.caches.append((function, function.cache_info().currsize))

    def _enter_array(self, x: Any) -> None:
        if type(x) is not Tensor:
            self.memories += [] if _never_changes(x) else [Memory(x)]
            return
        base = x._cell.base or x._cell
        self.tensors.append((x, base.version))
        if base.still_shared():
            self.memories.append(Memory(x))

    def _enter_sparse(self, matrix: Any, label: str) -> None:
        """SciPy's code reads its arrays and its shape, and nothing else that changes."""
        if scipy_sparse.holds_objects(matrix):
            self.memories.append(Memory(matrix))
            return
        space = Namespace(matrix, label, attributes(matrix), set())
        for name, value in space.parts.items():
            if type(value) is not bool:  # it notes whether its indices are sorted when it first needs to know
                self._follow(space.slot(name), value)

    def _enter_function(self, function: types.FunctionType, label: str) -> None:
        code, scope = function.__code__, function.__globals__
        author = containers.author(code.co_filename)
        cells = closure_slots(function)
        if author is Author.PLATFORM:
            held = [*(slot.get() for slot in cells), *vars(function).get("registry", {}).values()]
            self._waiting += [(label, part, None) for x in held for part in _callables(x)]
            return
        names = names_in(code)
        self.names |= names.variables | names.attributes
        self._attributes |= names.attributes
        self._read |= names.read
        self._variables.update(cells, [Slot(scope, name, name) for name in names.variables])
        for slot in cells:
            self._follow(slot, slot.get())
        is_users = author is Author.USER or scope.get("__name__", "").partition(".")[0] in self._packages
        self._users_attributes |= names.attributes if is_users else set()
        for name in sorted(names.variables):
            value = scope.get(name, MISSING)
            if name == "id" and value is MISSING:
                self.users_of_id[id(scope)] = scope
            elif (is_users or _is_data(value)) and (value is not MISSING or name in names.assigned):
                self._follow(Slot(scope, name, name), value)
        parameters = code.co_varnames[: code.co_argcount][::-1]
        defaults = [*zip(parameters, (function.__defaults__ or ())[::-1]), *(function.__kwdefaults__ or {}).items()]
        self._waiting += [(name, value, None) for name, value in defaults]
        self._waiting += [(name, sys.modules.get(name), None) for name in names.modules if is_users]
        self._enter_namespace(function, label or function.__name__)

    def _enter_class(self, kind: type, is_named: bool = False) -> None:
        """Its special methods run unnamed. Those that make an instance do so only if the code can get at the class."""
        for base in kind.__mro__:
            if containers.is_platforms(base) or (id(base) in self.namespaces and not is_named):
                continue
            self._enter_namespace(base, base.__name__)
            for name, x in vars(base).items():
                if name in _MAKING and not is_named:
                    self._makers.append(x)
                elif name.startswith("__") and name not in _NEVER_RUN and callable(x):
                    self._waiting.append(("", x, None))

    def _enter_names(self, space: Namespace) -> None:
        holder, parts = space.holder, space.parts
        wanted = self._attributes & parts.keys()
        if isinstance(holder, types.ModuleType):
            is_named = holder.__name__.partition(".")[0] in self._packages
            if not is_named and containers.module_author(holder) is not Author.USER:
                wanted &= self._users_attributes  # or each name in a large library would lead to more of it
            wanted |= {name for name, x in parts.items() if _is_data(x)} if self.is_reflective else set()
        elif self.is_reflective:
            wanted |= parts.keys()
        if containers.has_attributes(type(holder)) and type(holder).__module__ in containers.PLAIN_IN_STDLIB:
            wanted |= parts.keys()  # its own methods read them
            self._read |= parts.keys()
        for name in sorted(wanted - space.seen):
            space.seen.add(name)
            if name in self._attributes or not name.startswith("__"):
                self._follow(space.slot(name), parts[name])
                if isinstance(parts[name], classmethod):
                    self.names.add("__class__")

    def _enter_namespace(self, holder: Any, label: str) -> None:
        if id(holder) not in self.namespaces:
            self.namespaces[id(holder)] = Namespace(holder, label, attributes(holder), set())


def _package(x: Any) -> str:
    return str(getattr(x, "__module__", None)).partition(".")[0]


def _is_data(x: Any) -> bool:
    return is_number(x) or type(x) in (bool, str, Tensor, np.ndarray)


def _is_stream(kind: type) -> bool:
    if kind in weakref.ProxyTypes or issubclass(kind, io.IOBase):
        return False
    is_queue = any(base.__module__.lstrip("_").startswith(("queue", "multiprocessing.queues")) for base in kind.__mro__)
    return is_queue or (issubclass(kind, Iterator) and not containers.has_attributes(kind))


def _never_changes(x: Any) -> bool:
    """A read-only array can change only through the one that it is a view of."""
    while isinstance(x, np.ndarray) and not x.flags.writeable and not hasattr(x, "mask"):
        if x.base is None or getattr(x, "mode", None) == "r":
            return True
        x = x.base
    return type(x) is bytes


def _wrapped(x: Any) -> Iterator[tuple[str | None, Any]]:
    """What one of Python's or tensorc's own objects calls, and what it passes on."""
    kind = type(x)
    if issubclass(kind, (weakref.ref, *weakref.ProxyTypes)):
        yield None, x() if issubclass(kind, weakref.ref) else x.__repr__.__self__
    elif issubclass(kind, functools.partial):
        yield from ((None, x.func), ("args", x.args), *x.keywords.items())
    elif kind in (types.MethodType, types.BuiltinMethodType):
        yield from (("self" if kind is types.MethodType else None, x.__self__), (None, getattr(x, "__func__", None)))
    elif issubclass(kind, property):
        yield from ((None, part) for part in (x.fget, x.fset, x.fdel))
    elif issubclass(kind, (staticmethod, classmethod)):
        yield None, x.__func__
    elif issubclass(kind, MappingView):
        yield from ((None, part) for part in gc.get_referents(x))
    elif callable(x) or issubclass(kind, functools.cached_property):
        yield from ((None, part) for value in containers.attributes(x).values() for part in _callables(value))


def _callables(x: Any) -> list[Any]:
    return [part for part in (x if type(x) is tuple else [x]) if callable(part)]
