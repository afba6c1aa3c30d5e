"""Nests of tuples, lists and dicts, taken apart into leaves and a hashable structure. None holds no leaf."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeAlias

from ..tensor.limits import MOST_NESTED

Structure: TypeAlias = "tuple[type, tuple[Any, ...], tuple[Structure, ...]] | None"
"""A container's type, its keys and its children's structures; or None, for a leaf."""


def flatten(tree: Any) -> tuple[list[Any], Structure]:
    """The leaves from left to right, and what `unflatten` needs to put others in their places.

    >>> leaves, structure = flatten({"a": (1, 2), "b": None})
    >>> leaves, unflatten(structure, "xy")
    ([1, 2], {'a': ('x', 'y'), 'b': None})
    """
    leaves: list[Any] = []
    return leaves, _take_apart(tree, leaves, 0)


def _take_apart(tree: Any, leaves: list[Any], depth: int) -> Structure:
    if depth > MOST_NESTED:
        raise ValueError(f"these tuples, lists or dicts hold themselves, or nest more than {MOST_NESTED} deep")
    kind = type(tree)
    if kind is tuple or kind is list or (issubclass(kind, tuple) and hasattr(kind, "_fields")):
        return kind, (), tuple([_take_apart(child, leaves, depth + 1) for child in tree])
    if issubclass(kind, dict):
        children = tuple([_take_apart(child, leaves, depth + 1) for child in tree.values()])
        return kind if kind is OrderedDict else dict, tuple(tree), children
    if tree is None:
        return kind, (), ()
    leaves.append(tree)
    return None


def unflatten(structure: Structure, leaves: Iterable[Any]) -> Any:
    return _put_together(structure, iter(leaves))


def _put_together(structure: Structure, leaves: Iterator[Any]) -> Any:
    if structure is None:
        return next(leaves)
    kind, keys, parts = structure
    children = [_put_together(part, leaves) for part in parts]
    if kind is tuple or kind is list:
        return kind(children)
    return kind(zip(keys, children)) if issubclass(kind, dict) else kind(*children)


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    leaves, structure = flatten(tree)
    return unflatten(structure, [function(leaf) for leaf in leaves])


def paths(structure: Structure) -> list[str]:
    """How each leaf is reached, such as "[0]['weights']"."""
    if structure is None:
        return [""]
    kind, keys, parts = structure
    steps = [f".{name}" for name in getattr(kind, "_fields", ())] or [f"[{x!r}]" for x in keys or range(len(parts))]
    return [step + path for step, part in zip(steps, parts) for path in paths(part)]


def describe(tree: Any) -> str:
    """A nest with a dtype and a shape for each tensor."""
    shown = map_leaves(lambda x: f"{x.dtype}{list(x.shape)}" if hasattr(x, "dtype") else x, tree)
    return repr(shown).replace("'", "")


def align(tree: Any, structure: Structure, spreads: bool = False) -> list[Any] | None:
    """What `tree` holds for each leaf of `structure`, or None if they are nested differently.

    A None in `tree` stands for all the leaves in its place, and with `spreads` any leaf does. A list may stand for a
    tuple, and a dict's keys may come in any order.
    """
    is_nest = isinstance(tree, (tuple, list, dict))
    if structure is None:
        return None if is_nest else [tree]
    kind, keys, parts = structure
    if tree is None or (not is_nest and (spreads or kind is type(None))):
        children = [tree] * len(parts)
    elif not is_nest or isinstance(tree, dict) != issubclass(kind, dict) or len(tree) != len(parts):
        return None
    elif isinstance(tree, dict):
        if set(tree) != set(keys):
            return None
        children = [tree[key] for key in keys]
    else:
        children = list(tree)
    leaves: list[Any] = []
    for child, part in zip(children, parts):
        found = align(child, part, spreads)
        if found is None:
            return None
        leaves += found
    return leaves
