"""Python loops that index a tensor again and again. Planning their rounds would cost far more than running them.

Such a tensor joins a `HotLoop`, as does what is computed from it. Their operations run eagerly, by strided kernels,
until one of them has done so much work at one size that a plan for it pays.
"""

from __future__ import annotations

import threading
import time
import weakref
from collections.abc import Hashable, Sequence
from types import FrameType

from .. import settings
from ..ir.graph import Node
from ..ir.walk import walk
from ..runtime.device import Buffer
from ..runtime.eager import interpreter
from . import context
from .advice import MANY_OPERATIONS, advise_jit
from .errstate import raising

_PLAN = 1 << 24
"""Elements that a kernel visits in about the time that it takes to make a plan."""
_NODE = 1 << 13
"""What interpreting a node costs besides its elements."""
_HOT, _AFTER_A_RUN, _LARGE_VIEW = 64, 8, 1 << 18
"""Each index warms a tensor by 1: by more if something has run since the last, with a plan of its own; and by less if
the view is so large that it has much to gain from fusion."""
_MOST_SIZES = 4096
_MOST_STEPS, _MOST_DERIVED = 8, 1 << 20
"""The depth and the size of a lazy tensor that is worth computing whole in each round."""
_SLOWEST = 2e-4
"""Seconds. A loop whose small operations come further apart spends its time on other work, and needs no jit."""


class _Progress(threading.local):
    runs = 0
    """How often this thread has run something."""


progress = _Progress()
live: set[weakref.ref[HotLoop]] = set()


def may_run_eagerly() -> bool:
    """Checks, a fixed order of sums and the user's passes all need the graph."""
    if context.tracing.get() or raising():
        return False
    options = settings.current()
    return not (options.batch_invariant or options.rewrites())


class Heat:
    """How one tensor has been indexed. Only code that comes round again counts."""

    def __init__(self) -> None:
        self.loop: HotLoop | None = None
        self._seen: dict[Hashable, set[Hashable]] = {}
        self._degrees, self._runs = 0.0, progress.runs

    def add(self, frame: FrameType, place: Hashable | None, size: int) -> bool:
        """Whether it is now hot. An index of `size` elements counts if it is at a new `place`, or if none is given."""
        places = self._seen.setdefault((id(frame.f_code), frame.f_lasti), set())
        if places and (place is None or place not in places):
            self._degrees += _AFTER_A_RUN if self._runs != progress.runs else 1 if size < _LARGE_VIEW else 1 / 8
        places.add(place)
        self._runs = progress.runs
        return self._degrees >= _HOT


_derived: weakref.WeakKeyDictionary[Buffer, dict[Hashable, Heat]] = weakref.WeakKeyDictionary()


def heat_of_source(node: Node, frame: FrameType) -> Heat | None:
    """What the lazy tensors share that one instruction indexes, and that are each made anew from one buffer."""
    if node.depth > _MOST_STEPS or node.size > _MOST_DERIVED:
        return None
    source = next((x.attr for x in walk([node]) if type(x.attr) is Buffer), None)
    if source is None:
        return None
    return _derived.setdefault(source, {}).setdefault((id(frame.f_code), frame.f_lasti), Heat())


class HotLoop:
    def __init__(self) -> None:
        self._operations, self._started = 0, time.process_time()
        self._spent: dict[Hashable, float] = {}
        live.add(weakref.ref(self, live.discard))

    def admits(self, work: float, size: Hashable, overhead: int = 0) -> bool:
        """Whether to do so much `work` eagerly, given all that has been done at this `size`."""
        if len(self._spent) > _MOST_SIZES:
            self._spent.clear()
        spent = self._spent.get(size, 0) + work
        self._spent[size] = spent + overhead
        return spent <= _PLAN

    def interprets(self, nodes: Sequence[Node]) -> bool:
        self.count()
        return self.admits(interpreter.work(nodes), interpreter.structure(nodes), _NODE * len(nodes))

    def count(self) -> None:
        """Note a small operation."""
        progress.runs += 1
        self._operations += 1
        if self._operations == MANY_OPERATIONS:
            started, self._started, self._operations = self._started, time.process_time(), 0
            if self._started - started < MANY_OPERATIONS * _SLOWEST:
                advise_jit()


def loop_of(nodes: Sequence[Node]) -> HotLoop | None:
    """That of the first input which has one."""
    return next((x.attr.loop for x in nodes if type(x.attr) is Buffer and x.attr.loop), None)
