"""Tuples, lists and dicts of tensors."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any


def mapped(function: Callable[[Any], Any], nest: Any) -> Any:
    """The same nest with `function` of each leaf. None holds no leaf."""
    if isinstance(nest, dict):
        return {key: mapped(function, child) for key, child in nest.items()}
    if isinstance(nest, (tuple, list)):
        children = [mapped(function, child) for child in nest]
        return type(nest)(*children) if hasattr(nest, "_fields") else type(nest)(children)
    return None if nest is None else function(nest)


def leaves(nest: Any) -> list[Any]:
    found: list[Any] = []
    mapped(found.append, nest)
    return found


def refilled(nest: Any, values: Iterable[Any]) -> Any:
    """The same nest with these in the place of its leaves."""
    remaining = iter(values)
    return mapped(lambda _: next(remaining), nest)


def described(nest: Any, skipped: int = 0) -> str:
    """The dtype and shape of each tensor, without so many leading axes."""

    def form(x: Any) -> str:
        return f"{x.dtype}[{', '.join(['rows'] * skipped + list(map(str, x.shape[skipped:])))}]"

    return repr(mapped(form, nest)).replace("'", "")
