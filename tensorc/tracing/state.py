"""The places outside a function that it can read and write: variables, attributes, items, and the memory of arrays."""

from __future__ import annotations

import contextvars
import threading
import types
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ..interop import borrowing, scipy_sparse
from ..tensor.tensor import Tensor
from . import containers

MISSING: Any = type("Missing", (), {})()


class Slot:
    """A global, a closure's cell, an attribute or an item."""

    __slots__ = ("holder", "key", "label")

    def __init__(self, holder: Any, key: Any, label: str) -> None:
        self.holder, self.key, self.label = holder, key, label

    def __hash__(self) -> int:
        return hash((id(self.holder), self.key))

    def __eq__(self, other: object) -> bool:
        return type(other) is Slot and other.holder is self.holder and other.key == self.key

    def get(self) -> Any:
        holder, kind = self.holder, type(self.holder)
        try:
            if kind is dict or kind is list:
                return holder[self.key]
            if kind is types.CellType:
                return holder.cell_contents
            if kind is contextvars.ContextVar:
                return holder.get()
            return (vars(holder) if issubclass(kind, type) else contents(holder))[self.key]
        except (LookupError, ValueError):
            return MISSING

    def set(self, value: Any) -> None:
        is_gone = value is MISSING
        if not is_gone or self.get() is not MISSING:
            Edit((self.key,) * is_gone, (self.key,) * (not is_gone)).apply(self.holder, [value])


def closure_slots(function: types.FunctionType) -> list[Slot]:
    return [Slot(cell, None, name) for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ())]


def attributes(holder: Any) -> dict[str, Any]:
    """Those of its own: of an object, a class, a module, or this thread's of a `threading.local`."""
    has_dict = isinstance(holder, (type, types.ModuleType, threading.local))
    return dict(vars(holder)) if has_dict else containers.attributes(holder)


def contents(holder: Any) -> Mapping[Any, Any]:
    if isinstance(holder, (set, bytearray)):
        return {x: x for x in holder} if isinstance(holder, set) else dict(enumerate(holder))
    if isinstance(holder, threading.local):
        return vars(holder)
    return holder if type(holder) in (dict, types.MappingProxyType) else containers.items(holder)


class Edit(NamedTuple):
    """What a function did to one holder: the keys that it deleted, and those that it set."""

    removed: tuple[Any, ...]
    keys: tuple[Any, ...]
    appends: bool = False
    """The values go at the end of a list, however long that is."""

    @classmethod
    def between(cls, before: Mapping[Any, Any], after: Mapping[Any, Any]) -> Edit | None:
        kept = [key for key in before if key in after]
        if kept != list(after)[: len(kept)] and not any(type(key) is containers.Attribute for key in kept):
            return cls(tuple(before), tuple(after))
        removed = tuple(key for key in before if key not in after)
        keys = tuple(key for key, value in after.items() if before.get(key, MISSING) is not value)
        return cls(removed, keys) if removed or keys else None

    def apply(self, holder: Any, values: list[Any]) -> None:
        parts = dict(zip(self.keys, values))
        if self.appends:
            holder.extend(values)
        elif type(holder) is types.CellType:
            setattr(holder, "cell_contents", values[0]) if parts else delattr(holder, "cell_contents")
        elif type(holder) is contextvars.ContextVar:
            for value in values:
                holder.set(value)
        elif isinstance(holder, threading.local):
            containers.fill(vars(holder), parts, self.removed)
        elif isinstance(holder, type):
            for name in self.removed:
                type.__delattr__(holder, name)
            for name, value in parts.items():
                type.__setattr__(holder, name, value)
        elif isinstance(holder, set):
            holder.difference_update(self.removed)
            holder.update(self.keys)
        elif isinstance(holder, bytearray):
            del holder[len(holder) - len(self.removed) :]
            for place, value in parts.items():
                holder[place : place + 1] = [value]
        else:
            containers.fill(holder, parts, self.removed)


class Memory:
    """A copy of an array's elements, to tell whether its owner has written to it."""

    def __init__(self, array: Any) -> None:
        self.array = array
        self._copy = self.view().copy(order="K")

    def view(self) -> np.ndarray[Any, Any]:
        x = self.array
        if scipy_sparse.is_sparse(x):
            return scipy_sparse.as_bytes(x)
        if not isinstance(x, (Tensor, np.ndarray)) and borrowing.has_memory(x):
            x = borrowing.in_place(x.detach() if hasattr(x, "requires_grad") else x)
        if isinstance(x, np.ndarray) and hasattr(x, "mask"):
            return np.stack([np.asarray(x), np.broadcast_to(x.mask, x.shape)])
        return np.asarray(x)

    def is_unchanged(self) -> bool:
        now, then = self.view(), self._copy
        if (now.shape, now.dtype) != (then.shape, then.dtype):
            return False
        if now.nbytes < 1 << 14 or now.dtype.hasobject or now.itemsize not in (1, 2, 4, 8):
            return now.tobytes() == then.tobytes()
        return np.array_equal(now.view(f"u{now.itemsize}"), then.view(f"u{now.itemsize}"))

    def restore(self) -> None:
        if not self.is_unchanged() and self.view().shape == self._copy.shape and not scipy_sparse.is_sparse(self.array):
            np.copyto(self.view(), self._copy)
