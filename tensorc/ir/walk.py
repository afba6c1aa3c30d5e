"""Interning and iterative walks, shared by graph nodes and scalar expressions."""

from __future__ import annotations

import weakref
from _weakref import _remove_dead_weakref  # type: ignore[attr-defined]
from collections.abc import Callable, Hashable, Iterable
from typing import Generic, Protocol, Self, TypeVar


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
        table: dict[Hashable, _Entry[T]] = {}
        self._table, self._forget = table, lambda entry, remove=_remove_dead_weakref: remove(table, entry.key)

    def get(self, key: Hashable) -> T | None:
        entry = self._table.get(key)
        return None if entry is None else entry()

    def add(self, key: Hashable, fresh: T) -> T:
        """The object that has the key from now on: `fresh`, unless there is one. Each step is atomic."""
        entry = _Entry(fresh, self._forget)
        entry.key = key
        while (first := self._table.setdefault(key, entry)()) is None:  # it has died, and not been forgotten yet
            _remove_dead_weakref(self._table, key)
        return first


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
