"""Times one kernel under many schedules. Another takes the default's place only if it is faster and agrees with it."""

from __future__ import annotations

import contextlib
import dataclasses
import math
import statistics
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ...errors import TensorcError
from ...ir import graph
from ...ir.dtypes import int64, uint8
from ...ir.graph import Node
from ...ir.nest import Kernel
from ...ir.schedule import Schedule
from ...planning.commands import LaunchCommand, Steps, alone
from ...schedule.autotune.neighbours import neighbours, suggested
from ...settings import Options
from .. import debug
from ..device import Array, Buffer
from ..launchers import Launchers
from ..runner import PlanRunner
from .database import Record, Records
from .validate import disagreement

if TYPE_CHECKING:
    from ..kernel_device import KernelDevice

_LEAST_WORK = 1 << 12
"""Elements, below which a launch costs more than any schedule."""
_LEAST_GAIN = 1.03
_ROUNDS = 2
_SAMPLE_SECONDS = 1e-3
_MOST_STEPS = 1 << 15


def zeros(device: KernelDevice, nbytes: int) -> Buffer:
    buffer = device.allocate(nbytes)
    device.clear(buffer)
    return buffer


def _may_fail(is_allowed: bool) -> contextlib.suppress:
    return contextlib.suppress(*(TensorcError, MemoryError) * is_allowed)


def _difference(old: Schedule, new: Schedule) -> str:
    changed = {name: value for name, value in vars(new).items() if value != getattr(old, name)}
    return ", ".join(f"{name}={value} (was {getattr(old, name)})" for name, value in changed.items())


@dataclasses.dataclass(eq=False)
class _Candidate:
    kernel: Kernel
    runner: PlanRunner
    seconds: float = math.inf
    """The least so far."""


class Tuner:
    """`values` holds what the command reads, and what it changes in place. A loop takes at most `count` steps."""

    def __init__(
        self, device: KernelDevice, command: LaunchCommand, values: dict[Node, Any], count: int, records: Records
    ) -> None:
        self._device, self._records, self._count = device, records, count
        self._steps = graph.scalar(graph.Parameter(), int64)
        self._command = dataclasses.replace(command, steps=command.steps and Steps(self._steps, 1e-15))  # in one slice
        self._given = values
        self._values: dict[Node, Any] = {
            node: values.get(node) for node in (*command.binding.reads, *command.binding.scalars)
        }
        self._values |= dict.fromkeys(command.binding.writes) | {self._steps: 1}
        self._flag = zeros(device, 4)
        self._expected: list[Array] | None = None

    def run(self, options: Options) -> Record:
        kernel, target = self._command.kernel, self._device.target
        work = kernel.terms or kernel.rows * kernel.length
        if work < _LEAST_WORK and not kernel.repeat:
            return Record(kernel, 0, 0, 0)
        field = [kernel, *suggested(kernel, target, options), *neighbours(kernel, target, options)]
        tried = {each.schedule: each for each in field}
        if len(tried) == 1:
            return Record(kernel, 0, 0, 0)
        default, *others = self._enter(list(tried.values()))
        self._reset()
        self._choose_steps(default)
        best, gain, timed = default, 1.0, 1
        for remaining in reversed(range(_ROUNDS)):
            timed += len(others)
            winner, margin = self._winner(best, others, default)
            if winner is best:
                break
            best, gain = winner, gain * margin
            if remaining:
                field = neighbours(best.kernel, target, options)
                others = self._enter([each for each in field if tried.setdefault(each.schedule, each) is each])
        if best is not default:
            change = _difference(kernel.schedule, best.kernel.schedule)
            debug.logger().info(f"tuned   {kernel.name}: {gain:.2f}x with {change}, of {timed} schedules")
        return Record(best.kernel, timed, default.seconds, default.seconds / gain)

    def _enter(self, kernels: Sequence[Kernel]) -> list[_Candidate]:
        """Compile them side by side. One that the target refuses drops out, unless it is the default."""
        commands, candidates = [], []
        for kernel in kernels:
            with contextlib.suppress(TensorcError):
                commands.append(self._records.rescheduled(self._command, kernel))
        with contextlib.suppress(TensorcError):
            self._device.load([command.launch for command in commands])
        for command in commands:
            with _may_fail(command is not self._command):
                launchers = Launchers({command: self._device.load([command.launch])[0]})
                plan = alone(command, self._device.target, self._values)
                candidates.append(_Candidate(command.kernel, PlanRunner(self._device, plan, launchers, in_loop=True)))
        return candidates

    def _reset(self) -> None:
        """Give the kernel results of its own: zeros, or a copy of what it changes in place."""
        device = self._device
        for node in self._command.binding.writes:
            self._values[node], given = None, self._given.get(node)
            before = given and device.download(given, (node.nbytes,), uint8, own=False)
            self._values[node] = zeros(device, node.nbytes) if before is None else device.upload(before)

    def _choose_steps(self, default: _Candidate) -> None:
        """Enough steps of a loop that starting it counts for little."""
        most = min(self._count, _MOST_STEPS)
        self._time(default)
        while self._values[self._steps] < most and self._time(default) < 4 * _SAMPLE_SECONDS:
            self._values[self._steps] = min(4 * self._values[self._steps], most)
        default.seconds = math.inf

    def _time(self, candidate: _Candidate) -> float:
        device, values = self._device, list(self._values.values())
        repeats = math.ceil(_SAMPLE_SECONDS / candidate.seconds) or 1
        device.synchronize()
        started = time.perf_counter()
        for _ in range(repeats):
            candidate.runner(values, flag=self._flag)
        device.synchronize()
        seconds = (time.perf_counter() - started) / repeats
        candidate.seconds = min(candidate.seconds, seconds)
        return seconds

    def _winner(self, best: _Candidate, others: list[_Candidate], default: _Candidate) -> tuple[_Candidate, float]:
        """They take turns, and the slow drop out. Any luck in that is gone from the duel that a winner must win too."""
        field = [best, *others]
        for slack in (8, 2, 1.3, 1.15, 1.1):
            for candidate in field:
                with _may_fail(candidate is not best):
                    self._time(candidate)
            fastest = min(each.seconds for each in field)
            field = [each for each in field if each is best or each.seconds <= slack * fastest]
        duels = 0
        for candidate in sorted(field, key=lambda each: each.seconds):
            if candidate.seconds * _LEAST_GAIN > best.seconds or duels == 2:
                break
            margin = statistics.median(self._time(best) / self._time(candidate) for _ in range(7))
            if margin < _LEAST_GAIN:
                duels += 1
            elif self._agrees(candidate, default):
                return candidate, margin
        return best, 1.0

    def _agrees(self, candidate: _Candidate, default: _Candidate) -> bool:
        self._expected = self._expected or self._answers(default)
        return all(disagreement(*pair) is None for pair in zip(self._answers(candidate), self._expected))

    def _answers(self, candidate: _Candidate) -> list[Array]:
        self._reset()
        buffers = candidate.runner(list(self._values.values()), flag=self._flag)
        return [self._device.download(y, x.shape, x.dtype) for x, y in zip(self._command.binding.writes, buffers)]
