"""Paces loops, so that Ctrl-C is heard: a resident one is launched in slices, and any other replays its commands."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ..ir.dtypes import bool_, int32
from ..planning.commands import Steps
from .counters import totals
from .device import Allocate, Buffer
from .recording import Arena, Recording, record

if TYPE_CHECKING:
    from .kernel_device import KernelDevice, Launcher

SLICE_SECONDS = 0.08
_RECORDED_STEPS = 16
_EMULATION = 100
"""How much slower than the cost model a processor is that stands in for a GPU."""


class Pace:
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


def launch_in_slices(
    device: KernelDevice,
    launcher: Launcher,
    arguments: list[Any],
    pace: Pace,
    count: int,
    more: Buffer | None,
    may_wait: bool,
) -> None:
    """A resident loop's states lie in its results between slices, so their length changes no bit.

    A conditional loop sets `more` if it has not ended. The host waits for each slice but the last, if it may.
    """
    if more and not may_wait:
        return launcher(*arguments, 0, count)
    first = 0
    while True:
        end, started = min(first + pace.steps, count), time.perf_counter()
        launcher(*arguments, first, end)
        if end >= count or (more and not device.download(more, (), int32)):
            return None
        if may_wait:
            device.synchronize()
            pace.note(end - first, started)
        if more:
            device.clear(more)
        first = end
        totals.launches += 1


class Replay:
    """One run of a replayed loop. `flag` is set by any index out of range."""

    def __init__(
        self,
        device: KernelDevice,
        body: Callable[[Sequence[Any], Allocate, Buffer | None], list[Buffer]],
        states: list[Buffer],
        captured: Sequence[Any],
        flag: Buffer | None,
        has_base: bool,
        may_record: bool,
    ) -> None:
        self._device, self._body, self._flag, self._may_record = device, body, flag, may_record
        self.states, self._taken = states, 0
        self._base, self._based_at = [device.allocate(8) for _ in range(has_base)], 0
        for buffer in self._base:
            device.clear(buffer)
        self._given = [*captured, *self._base]
        self._recording: Recording | None = None

    def until(self, count: int, pace: Pace) -> None:
        """A GPU is waited for now and then: Ctrl-C is not heard while the host waits for a long queue."""
        while (steps := pace.steps) < count - self._taken:
            started = time.perf_counter()
            self._advance(steps - steps % _RECORDED_STEPS or steps)
            self._device.synchronize()
            pace.note(steps, started)
        self._advance(count - self._taken)

    def while_true(self, pace: Pace, may_overrun: bool) -> None:
        """If it `may_overrun`, the device is asked ever more seldom whether to go on: such steps change nothing."""
        device = self._device
        goes_on = may_overrun or np.all(device.download(self.states[-1], (), bool_))
        while goes_on:
            most, started = pace.steps, time.perf_counter()
            steps = min(max(self._taken, 8), most) if may_overrun else 1
            self._advance(steps)
            goes_on = np.all(device.download(self.states[-1], (), bool_))
            if time.perf_counter() - started > 2 * SLICE_SECONDS or steps == most:
                pace.note(steps, started)

    def _advance(self, count: int) -> None:
        if self._may_record and count >= 4 * _RECORDED_STEPS:
            self._home, self._arena = self.states, Arena(self._device, [])
            self._recording = record(self._device, self._take_recorded_steps, self._base[0])
            self.states, self._may_record = self._home, False
        while self._recording and count >= _RECORDED_STEPS:
            self._go_home()
            self._recording.replay(self._taken)
            self._based_at, self._taken, count = self._taken, self._taken + _RECORDED_STEPS, count - _RECORDED_STEPS
        for _ in range(count):
            self._step(self._taken - self._based_at, self._device.allocate)
            self._taken += 1

    def _step(self, number: int, allocate: Allocate) -> None:
        self.states = self._body([number, *self.states, *self._given], allocate, self._flag)

    def _take_recorded_steps(self) -> None:
        for number in range(_RECORDED_STEPS):
            self._step(number, self._arena.allocate)
        self._go_home()

    def _go_home(self) -> None:
        """Bring the states to the buffers that the recording starts from. Some may lie in each other's."""
        moves = [(home, state) for home, state in zip(self._home, self.states) if home is not state]
        spare = [self._arena.allocate(x.nbytes) if x in self._home else x for _, x in moves]
        for target, source in [*zip(spare, (x for _, x in moves)), *zip((home for home, _ in moves), spare)]:
            if target is not source:
                self._device.copy(target, source)
        self.states = self._home
