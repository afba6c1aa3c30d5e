"""Tuples, lists and dicts of tensors."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any


def mapped(function: Callable[[Any], Any], tree: Any) -> Any:
    """The same pytree with `function` of each leaf. None holds no leaf."""
    if isinstance(tree, dict):
        return {key: mapped(function, child) for key, child in tree.items()}
    if isinstance(tree, (tuple, list)):
        children = [mapped(function, child) for child in tree]
        return type(tree)(*children) if hasattr(tree, "_fields") else type(tree)(children)
    return None if tree is None else function(tree)


def leaves(tree: Any) -> list[Any]:
    found: list[Any] = []
    mapped(found.append, tree)
    return found


def refilled(tree: Any, values: Iterable[Any]) -> Any:
    """The same pytree with these in the place of its leaves."""
    remaining = iter(values)
    return mapped(lambda _: next(remaining), tree)


def described(tree: Any, skipped: int = 0) -> str:
    """The dtype and shape of each tensor, without so many leading axes."""

    def form(x: Any) -> str:
        return f"{x.dtype}[{', '.join(['rows'] * skipped + list(map(str, x.shape[skipped:])))}]"

    return repr(mapped(form, tree)).replace("'", "")
