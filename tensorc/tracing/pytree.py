"""Containers of tensors, taken apart into leaves and a hashable structure. None holds no leaf.

An object is a container if it is a dataclass or holds an array. Its attributes that hold no number are structure.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeAlias

import numpy as np

from ..tensor.limits import MOST_NESTED
from ..tensor.promotion import NUMBERS
from ..tensor.tensor import Tensor
from . import containers
from .containers import Attribute, Kind, kind_of

Structure: TypeAlias = "tuple[type, tuple[Any, ...], tuple[Structure, ...]] | None"
"""A container's type, its keys and its children's structures; or None, for a leaf."""


class Fixed:
    """A value that is part of a structure. It stands for itself alone, so it need not be hashable."""

    __slots__ = ("value",)

    def __init__(self, value: Any) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return type(other) is Fixed and other.value is self.value


def flatten(tree: Any, numbers: tuple[type, ...] = NUMBERS) -> tuple[list[Any], Structure]:
    """The leaves from left to right, and what `unflatten` needs to put others in their places.

    An attribute that is a number is a leaf only if it is one of these `numbers`.

    >>> leaves, structure = flatten({"a": (1, 2), "b": None})
    >>> leaves, unflatten(structure, "xy")
    ([1, 2], {'a': ('x', 'y'), 'b': None})
    """
    leaves: list[Any] = []
    return leaves, _take_apart(tree, leaves, (), numbers)


def require_shallow(depth: int) -> None:
    if depth > MOST_NESTED:
        raise ValueError(f"these tuples, lists or dicts hold themselves, or nest more than {MOST_NESTED} deep")


def _take_apart(tree: Any, leaves: list[Any], above: tuple[Any, ...], numbers: tuple[type, ...]) -> Structure:
    kind = type(tree)
    if tree is None:
        return kind, (), ()
    if not _is_container(tree):
        leaves.append(tree)
        return None
    require_shallow(len(above))
    if kind_of(kind) is Kind.OBJECT and any(tree is x for x in above):
        return Fixed, (Fixed(tree),), ()
    above = (*above, tree)
    if kind is tuple or kind is list:
        return kind, (), tuple([_take_apart(child, leaves, above, numbers) for child in tree])
    parts = containers.items(tree)
    children: list[Structure] = [
        (Fixed, (Fixed(child),), ())
        if _is_fixed(kind, key, child, numbers)
        else _take_apart(child, leaves, above, numbers)
        for key, child in parts.items()
    ]
    return kind, tuple(parts), tuple(children)


def _is_container(x: Any) -> bool:
    kind = kind_of(type(x))
    return kind is not None and (kind is not Kind.OBJECT or dataclasses.is_dataclass(x) or _holds_array(x))


def _holds_array(x: Any) -> bool:
    return any(isinstance(leaf, (Tensor, np.ndarray)) for leaf in reachable(x))


def _is_fixed(kind: type, key: Any, child: Any, numbers: tuple[type, ...]) -> bool:
    if type(key) is Attribute:
        return not _holds_array(child)
    if kind_of(kind) is not Kind.OBJECT:
        return False
    is_number = isinstance(child, numbers) and not isinstance(child, bool)
    return not (is_number or _holds_array(child))


def reachable(tree: Any) -> list[Any]:
    """What is no container, in any containers, which may hold themselves."""
    found, seen, waiting = [], set(), [tree]
    while waiting:
        x = waiting.pop()
        if kind_of(type(x)) is None:
            found.append(x)
        elif id(x) not in seen:
            seen.add(id(x))
            waiting += reversed(x if type(x) in (tuple, list) else containers.items(x).values())
    return found


def objects_in(tree: Any) -> list[Any]:
    """The outermost containers that are objects."""
    kind = kind_of(type(tree))
    if kind is Kind.OBJECT or kind is None:
        return [tree] if _is_container(tree) else []
    return [x for part in containers.items(tree).values() for x in objects_in(part)]


def unflatten(structure: Structure, leaves: Iterable[Any]) -> Any:
    return _put_together(structure, iter(leaves))


def _put_together(structure: Structure, leaves: Iterator[Any]) -> Any:
    if structure is None:
        return next(leaves)
    kind, keys, parts = structure
    children = [_put_together(part, leaves) for part in parts]
    if kind is tuple or kind is list:
        return kind(children)
    if kind is type(None) or kind is Fixed:
        return keys[0].value if keys else None
    return containers.build(kind, keys, children)


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    leaves, structure = flatten(tree)
    return unflatten(structure, [function(leaf) for leaf in leaves])


def paths(structure: Structure) -> list[str]:
    """How each leaf is reached, such as "[0]['weights']"."""
    if structure is None:
        return [""]
    kind, keys, parts = structure
    return [containers.step(kind, key) + path for key, x in zip(keys or range(len(parts)), parts) for path in paths(x)]


def describe(tree: Any) -> str:
    """A pytree with a dtype and a shape for each tensor."""
    shown = map_leaves(lambda x: f"{x.dtype}{list(x.shape)}" if hasattr(x, "dtype") else x, tree)
    return repr(shown).replace("'", "")


def align(tree: Any, structure: Structure, spreads: bool = False) -> list[Any] | None:
    """What `tree` holds for each leaf of `structure`, or None if they are nested differently.

    A None in `tree` stands for all the leaves in its place, and with `spreads` any leaf does. A list may stand for a
    tuple, and a dict's keys may come in any order.
    """
    if structure is None:
        return None if _is_container(tree) else [tree]
    kind, keys, parts = structure
    if kind is Fixed:
        return [] if spreads or tree is None or tree is keys[0].value or tree == keys[0].value else None
    own = kind_of(type(tree))
    if tree is None or (own is None and (spreads or kind is type(None))):
        children = [tree] * len(parts)
    else:
        is_listed = kind_of(kind) in (Kind.TUPLE, Kind.SEQUENCE, None)
        if own is None or (own in (Kind.TUPLE, Kind.SEQUENCE)) != is_listed:
            return None
        given, wanted = containers.items(tree), keys or range(len(parts))
        if _plain_keys(given) != _plain_keys(wanted):
            return None
        children = [given.get(key) for key in wanted]
    leaves: list[Any] = []
    for child, part in zip(children, parts):
        found = align(child, part, spreads)
        if found is None:
            return None
        leaves += found
    return leaves


def _plain_keys(keys: Iterable[Any]) -> set[Any]:
    return {key for key in keys if type(key) is not Attribute}
