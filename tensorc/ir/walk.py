"""Interning and iterative walks, shared by graph nodes and scalar expressions."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Hashable, Iterable
from typing import Generic, Protocol, Self, TypeVar

from .locks import lasting_lock


class _HasArgs(Hashable, Protocol):
    @property
    def args(self) -> tuple[Self, ...]: ...


T = TypeVar("T", bound=_HasArgs)
K = TypeVar("K", bound=Hashable)


class _Entry(weakref.ref[T]):
    __slots__ = ("key",)
    key: Hashable


class Interned(Generic[T]):
    """A weak table that keeps one object for each key, so that equality is identity.

    Every operation that a user writes adds to it, and `WeakValueDictionary` would double what that costs.
    """

    def __init__(self) -> None:
        self._table: dict[Hashable, _Entry[T]] = {}
        self._lock = lasting_lock()

    def get(self, key: Hashable) -> T | None:
        entry = self._table.get(key)
        return None if entry is None else entry()

    def add(self, key: Hashable, fresh: T) -> T:
        entry = _Entry(fresh, self._forget)
        entry.key = key
        with self._lock:
            first = self._table.setdefault(key, entry)()
            if first is None:  # it has died, and not been forgotten yet
                self._table[key] = entry
        return fresh if first is None else first

    def _forget(self, entry: _Entry[T]) -> None:
        with self._lock:
            if self._table.get(entry.key) is entry:
                del self._table[entry.key]


def post_order(roots: Iterable[K], children: Callable[[K], Iterable[K]]) -> list[K]:
    """Everything that `roots` reach, once each, children first and from left to right."""
    order: list[K] = []
    seen: set[K] = set()
    for root in roots:
        if root in seen:
            continue
        seen.add(root)
        stack = [(root, iter(children(root)))]
        while stack:
            for child in stack[-1][1]:
                if child not in seen:
                    seen.add(child)
                    stack.append((child, iter(children(child))))
                    break
            else:
                order.append(stack.pop()[0])
    return order


def walk(roots: Iterable[T], stop: Callable[[T], bool] | None = None) -> list[T]:
    """`roots` and their arguments, arguments first. An item that `stop` accepts is listed but not entered."""
    if stop is None:
        return post_order(roots, lambda item: item.args)
    return post_order(roots, lambda item: () if stop(item) else item.args)


def transform(roots: Iterable[T], visit: Callable[[T, tuple[T, ...]], T]) -> dict[T, T]:
    """Map every item to `visit(item, its arguments already mapped)`."""
    done: dict[T, T] = {}
    for item in walk(roots):
        done[item] = visit(item, tuple([done[arg] for arg in item.args]))
    return done
