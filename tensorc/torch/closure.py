"""What a wrapped function reads from outside itself. Its derivatives run it again, and must find that as it was."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import tensorc as tc

from ..tracing.environment import Environment


class Snapshot:
    def __init__(self, name: str, roots: list[Any]) -> None:
        self._name, self._roots, self._environment = name, roots, Environment(roots)
        self._holds: Callable[[], bool] = self._environment.guard() or (lambda: True)

    def renewed(self) -> Snapshot:
        return self if self._holds() else Snapshot(self._name, self._roots)

    def require_unchanged(self) -> None:
        """What was missing or None may have been filled in, as a cache is."""
        if self._holds():
            return
        before, gaps = self._environment.slots, [x.holder for x in self._environment.changes() if x.fills_gap]
        for slot in self._environment.stale_slots():
            old = before.get(slot, slot)
            is_equal = type(old) in (int, float, str) and type(slot.get()) is type(old) and slot.get() == old
            if not is_equal and not any(old is gap for gap in (None, *gaps)):
                raise tc.TraceError(
                    f"wrap: the derivative of {self._name} runs it again, but {slot.label} has changed since it was "
                    "called. Pass that as an argument, and return what is new"
                )
