"""What other installed packages offer through their entry points. Nothing is looked at until it is needed."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

T = TypeVar("T")
SUGGESTERS, RENDERERS = "tensorc.suggesters", "tensorc.renderers"


def offered(group: str) -> list[EntryPoint]:
    """The entry points of a group, in the order of their names."""
    if not _is_mentioned(group):
        return []
    from importlib.metadata import entry_points

    return sorted(entry_points(group=group), key=lambda entry: entry.name)


def _is_mentioned(group: str) -> bool:
    """It takes a tenth of the time of `importlib.metadata`, which every process would spend on its first result."""
    for folder in sys.path:
        with contextlib.suppress(OSError):
            for name in os.listdir(folder or "."):
                with contextlib.suppress(OSError):
                    is_package = name.endswith((".dist-info", ".egg-info"))
                    if is_package and group.encode() in Path(folder, name, "entry_points.txt").read_bytes():
                        return True
    return False


def load(entry: EntryPoint, kind: type[T], check: Callable[[T], None] = lambda found: None) -> T:
    """The instance that an entry point names, or one of the class that it names. `ImportError` says what failed."""
    try:
        found = entry.load()
        found = found() if isinstance(found, type) and issubclass(found, kind) else found
        if not isinstance(found, kind):
            raise TypeError(f"it is a {type(found).__name__}, not a tc.{kind.__name__}")
        check(found)
    except Exception as error:
        package = f" of the package {entry.dist.name}" if entry.dist else ""
        raise ImportError(
            f"the plug-in {entry.name!r} ({entry.value}){package} cannot be loaded: {type(error).__name__}: {error}"
        ) from error
    return found
