"""Catches a loop's body that assigns into a tensor from outside itself, which one trace cannot mean."""

from __future__ import annotations

import contextlib
import functools
import types
from collections.abc import Iterator
from typing import Any

from ..errors import TraceError
from ..ir.walk import post_order
from ..runtime.device import Buffer
from ..tensor import context
from ..tensor.tensor import Tensor

_MOST_ITEMS = 256
"""A longer list or dict is taken for data, and is not searched."""


@contextlib.contextmanager
def unchanged_around(name: str, *functions: Any) -> Iterator[None]:
    """If this block assigns into a tensor that `functions` can name, put its contents back and raise."""
    before = [(label, x, x.node) for label, x in _reachable(functions) if type(x) is Tensor]
    try:
        yield
    finally:  # a tensor that was only computed holds a buffer now
        changed = [(label, x, node) for label, x, node in before if x.node is not node and not _is_computed(x)]
        for _, x, node in changed:
            x.node = node
    if changed:
        file, line = context.user_line()
        raise TraceError(
            f"{file}:{line}: the body of {name} assigns into {changed[0][0]}, a tensor from outside it. The body is "
            "traced once, so make that tensor part of the state, and return it"
        )


def _is_computed(x: Tensor) -> bool:
    return isinstance(x.node.attr, Buffer)


def _reachable(functions: tuple[Any, ...]) -> list[tuple[str, Any]]:
    """What the functions close over, with its name: through nests, and through their own modules' code and objects."""
    found = {id(x): ("", x) for x in functions}
    modules = {getattr(getattr(x, "func", x), "__module__", None) for x in functions}

    def parts(key: int) -> Iterator[int]:
        for label, part in _parts(*found[key], modules):
            found.setdefault(id(part), (label, part))
            yield id(part)

    return [found[key] for key in post_order(list(found), parts)]


def _parts(label: str, x: Any, modules: set[str | None]) -> Iterator[tuple[str, Any]]:
    kind = type(x)
    if issubclass(kind, (tuple, list, dict)):
        items = x.items() if issubclass(kind, dict) else enumerate(x)
        yield from ((f"{label}[{key!r}]", part) for key, part in items) if len(x) <= _MOST_ITEMS else ()
    elif kind is types.MethodType:
        yield from (("self", x.__self__), (label, x.__func__))
    elif kind is functools.partial:
        yield from ((label, x.func), ("args", x.args), *x.keywords.items())
    elif kind is types.FunctionType and x.__module__ in modules:
        for name, cell in zip(x.__code__.co_freevars, x.__closure__ or ()):
            with contextlib.suppress(ValueError):  # it has no value yet
                yield name, cell.cell_contents
        yield from ((name, x.__globals__[name]) for name in x.__code__.co_names if name in x.__globals__)
    elif kind.__module__ in modules and kind is not Tensor:
        yield from ((f"{label or 'self'}.{name}", part) for name, part in getattr(x, "__dict__", {}).items())
