"""Settings that hold for a `with` block, in the current thread or task alone."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from typing import Any

_CHOICES = {"math": ("exact", "fast"), "search": ("greedy", "beam")}


@dataclasses.dataclass(frozen=True)
class Options:
    device: Any = None
    """Where new tensors go: a name or a device. None means `TENSORC_DEVICE`, and failing that "cpu"."""
    math: str = "exact"
    """Under "fast", the expressions built in the block may fuse multiplies with adds and use rougher functions."""
    search: str = "greedy"
    disable: frozenset[str] = frozenset()
    """Suggesters that plans made in the block do without."""
    verify: bool = False
    """Check the program after every pass, not only after those of other packages."""


_current: ContextVar[Options] = ContextVar("tensorc_options", default=Options())  # noqa: B039 - it is frozen
current = _current.get


@contextlib.contextmanager
def options(**settings: Any) -> Iterator[Options]:
    """Change settings for a block. Blocks nest, and an inner `disable` adds to the outer one.

    >>> import tensorc as tc
    >>> with tc.options(device="reference", disable=["loop_fusion"]):
    ...     tc.ones(2).device.name
    'reference'
    """
    known = [field.name for field in dataclasses.fields(Options)]
    for name, value in settings.items():
        if name not in known:
            raise TypeError(f"unknown option {name!r}; the options are {', '.join(known)}")
        if name in _CHOICES and value not in _CHOICES[name]:
            raise ValueError(f"{name}={value!r} is unknown; choose from {', '.join(_CHOICES[name])}")
    names: str | Iterable[str] = settings.get("disable", ())
    settings["disable"] = current().disable.union([names] if isinstance(names, str) else names)
    token = _current.set(dataclasses.replace(current(), **settings))
    try:
        yield current()
    finally:
        _current.reset(token)
