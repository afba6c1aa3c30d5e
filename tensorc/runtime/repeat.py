"""Runs loops: a resident one in slices, so that Ctrl-C is heard, and any other by replaying its launches."""

from __future__ import annotations

import collections
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ..ir.dtypes import bool_, int32
from ..planning.plan import Replay, Steps
from .counters import totals
from .device import Buffer

if TYPE_CHECKING:
    from .kernel_device import KernelDevice, Launcher
    from .runner import PlanRunner

SLICE_SECONDS = 0.08
ENDLESS = 2**62
_RECORDED_STEPS = 16
_EMULATION = 100
"""How much slower than the cost model a processor is that stands in for a GPU."""
Allocate = Callable[[int], Buffer]


class _Pace:
    """How many steps fill a slice: by the cost model at first, and then by the clock."""

    def __init__(self, device: KernelDevice, steps: Steps) -> None:
        is_emulated = device.capabilities.gpu and not device.is_accelerator
        self._seconds = steps.seconds * (_EMULATION if is_emulated else 1)

    @property
    def steps(self) -> int:
        return max(int(SLICE_SECONDS / self._seconds), 1)

    def note(self, steps: int, started: float) -> None:
        """Steps can grow dearer, so slices grow slowly."""
        self._seconds = max((time.perf_counter() - started) / steps, self._seconds / 4)


class Slices:
    """Launches a resident loop. Its states lie in its results between slices, so their length changes no bit."""

    def __init__(self, device: KernelDevice, launcher: Launcher, steps: Steps) -> None:
        self._device, self._launcher, self._pace = device, launcher, _Pace(device, steps)

    def __call__(self, arguments: list[Any], count: int, more: Buffer | None, may_wait: bool) -> None:
        """A conditional loop sets `more` if it has not ended. The host waits for each slice but the last, if it may."""
        device, first = self._device, 0
        if more and not may_wait:
            return self._launcher(*arguments, 0, count)
        while True:
            end, started = min(first + self._pace.steps, count), time.perf_counter()
            self._launcher(*arguments, first, end)
            if end >= count or (more and not device.download(more, (), int32)):
                return None
            if may_wait:
                device.synchronize()
                self._pace.note(end - first, started)
            if more:
                device.clear(more)
            first = end
            totals.launches += 1


class Replayer:
    def __init__(
        self, device: KernelDevice, replay: Replay, setup: PlanRunner, advance: PlanRunner, is_timed: bool = False
    ) -> None:
        self._device, self._replay, self.setup, self.advance = device, replay, setup, advance
        self._may_record = replay.body.base is not None and not any(isinstance(x, Replay) for x in replay.advance.steps)
        self._may_record &= not is_timed
        self._pace = _Pace(device, replay.steps)

    def __call__(self, captured: Sequence[Any], count: int, flag: Buffer | None) -> list[Buffer]:
        """The last states. `flag` is set by any index out of range."""
        device, body = self._device, self._replay.body
        begun = iter(self.setup.within_loop(captured, flag, device.allocate))
        states = [next(begun) if x else device.allocate(y.nbytes) for x, y in zip(body.initial, body.states)]
        run = _Run(device, self.advance, states, captured, flag, body.base is not None, self._may_record)
        if self._replay.steps.count is None:
            self._advance_while_true(run)
        else:
            self._advance_to(run, count)
        return run.states

    def _advance_to(self, run: _Run, count: int) -> None:
        """A GPU is waited for now and then: Ctrl-C is not heard while the host waits for a long queue."""
        while (steps := self._pace.steps) < count - run.taken:
            started = time.perf_counter()
            run.advance(steps - steps % _RECORDED_STEPS or steps)
            self._device.synchronize()
            self._pace.note(steps, started)
        run.advance(count - run.taken)

    def _advance_while_true(self, run: _Run) -> None:
        """A GPU is asked ever more seldom whether to go on. Steps past the end change nothing."""
        device, is_gpu = self._device, self._device.capabilities.gpu
        goes_on = is_gpu or np.all(device.download(run.states[-1], (), bool_))
        while goes_on:
            most, started = self._pace.steps, time.perf_counter()
            steps = min(max(run.taken, 8), most) if is_gpu else 1
            run.advance(steps)
            goes_on = np.all(device.download(run.states[-1], (), bool_))
            if time.perf_counter() - started > 2 * SLICE_SECONDS or steps == most:
                self._pace.note(steps, started)


class _Run:
    """One run of a replayed loop."""

    def __init__(
        self,
        device: KernelDevice,
        body: PlanRunner,
        states: list[Buffer],
        captured: Sequence[Any],
        flag: Buffer | None,
        has_base: bool,
        may_record: bool,
    ) -> None:
        self._device, self._body, self._flag, self._may_record = device, body, flag, may_record
        self.states, self.taken = states, 0
        self._base, self._based_at = [device.allocate(8) for _ in range(has_base)], 0
        for buffer in self._base:
            device.clear(buffer)
        self._given = [*captured, *self._base]
        self._recording: Callable[[int], None] | None = None
        self._kept = _Kept(device)

    def advance(self, count: int) -> None:
        if self._may_record and not self._recording and count >= 4 * _RECORDED_STEPS:
            self._home, launched = self.states, totals.launches
            self._recording = self._device.record(self._take_recorded_steps, self._base[0])
            self._launches, totals.launches = totals.launches - launched, launched
        while self._recording and count >= _RECORDED_STEPS:
            self._go_home()
            self._recording(self.taken)
            self._based_at, self.taken, count = self.taken, self.taken + _RECORDED_STEPS, count - _RECORDED_STEPS
            totals.launches += self._launches
        for _ in range(count):
            self._step(self.taken - self._based_at, self._device.allocate)
            self.taken += 1

    def _step(self, number: int, allocate: Allocate) -> None:
        self.states = self._body.within_loop([number, *self.states, *self._given], self._flag, allocate)

    def _take_recorded_steps(self) -> None:
        for number in range(_RECORDED_STEPS):
            self._step(number, self._kept.allocate)
        self._go_home()

    def _go_home(self) -> None:
        """Bring the states to the buffers that the recording starts from. Some may lie in each other's."""
        moves = [(home, state) for home, state in zip(self._home, self.states) if home is not state]
        spare = [self._kept.allocate(x.nbytes) if x in self._home else x for _, x in moves]
        for target, source in [*zip(spare, (x for _, x in moves)), *zip((home for home, _ in moves), spare)]:
            if target is not source:
                self._device.copy(target, source)
        self.states = self._home


class _Kept:
    """Memory that recorded launches use again and again, and that nothing else may have meanwhile."""

    def __init__(self, device: KernelDevice) -> None:
        self._device = device
        self._idle: collections.defaultdict[int, list[Buffer]] = collections.defaultdict(list)

    def allocate(self, nbytes: int) -> Buffer:
        idle = self._idle[nbytes]
        own = idle.pop() if idle else self._device.allocate(nbytes)
        return Buffer(self._device, nbytes, own.handle, own, idle.append)
