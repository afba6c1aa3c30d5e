"""Staging, in shared memory, registers or scratch."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

from tensorc.ir.nest import Kernel
from tensorc.ir.target import DeviceCapabilities, Target
from tensorc.lowering.promotion import is_costly, is_slow, shared_values
from tensorc.lowering.vectors import row_span
from tensorc.registry import Suggester, Suggestion
from tensorc.schedule.in_loop import SURE_GAIN
from tensorc.schedule.instructions import power_of_two

_ROW_REGISTERS = 64
"""The 32-bit registers that a GPU thread may fill with its share of a row."""
_SCRATCH_BYTES = 1 << 19
_LANE_BYTES = 1 << 10
"""Of a row that one SIMD lane takes."""


class Staging(Suggester):
    """Keep near what is used again: a product's tiles in shared memory, and a row between its sweeps.

    The values are the same as if they were loaded or computed anew.
    """

    name = "staging"
    phase = ("schedule", "schedule_in_loop")
    order = 160
    trusted = True

    def suggest(self, kernel: Kernel, target: Target) -> Iterator[Suggestion]:
        if target.scope != "device":
            if target.scope == "team" and not (kernel.repeat or kernel.schedule.tile):
                yield from _in_loop(kernel, target.capabilities)
            return
        schedule, device = kernel.schedule, target.capabilities
        if kernel.dots and schedule.tile:
            if not schedule.staged:
                yield Suggestion(
                    "pass the operands' tiles through shared memory", lambda: kernel.scheduled(staged=True)
                )
            return
        values = shared_values(kernel, is_slow if device.gpu or schedule.across else is_costly)
        if not values:
            return
        # What a sweep keeps mostly takes the place of what it was computed from.
        kept = [[x for x, first in values.items() if first == place] for place in set(values.values())]
        element_bytes = max(sum(max(x.dtype.itemsize, 4) for x in each) for each in kept)
        if device.gpu and kernel.scans:
            if kernel.length <= schedule.row_threads * schedule.lanes * schedule.unroll:
                yield Suggestion("hold the row in registers", lambda: kernel.scheduled(staged=True))
        elif device.gpu:
            needed = math.ceil(row_span(kernel, schedule.lanes) / (schedule.row_threads * schedule.lanes))
            step = max(power_of_two(needed) // 8, 1)
            steps = math.ceil(needed / step) * step
            is_fixed = kernel.is_small and not schedule.across
            steps = schedule.unroll if is_fixed else steps
            if needed > steps or steps * schedule.lanes * element_bytes > 4 * _ROW_REGISTERS * min(
                1, 512 / schedule.threads
            ):
                yield Suggestion("the row is too long for its threads' registers, so each sweep reads it again")
            else:
                yield Suggestion("hold the row in registers", lambda: kernel.scheduled(staged=True, unroll=steps))
        elif kernel.length * element_bytes <= (
            _LANE_BYTES * (schedule.unroll == 1) if schedule.across else _SCRATCH_BYTES
        ):
            yield Suggestion("hold what the sweeps share in scratch", lambda: kernel.scheduled(staged=True))

    def neighbours(self, kernel: Kernel, target: Target) -> Iterator[dict[str, Any]]:
        if kernel.form in ("map", "row"):
            yield from _other_staging(kernel, target.capabilities)


def _other_staging(kernel: Kernel, device: DeviceCapabilities) -> Iterator[dict[str, Any]]:
    schedule = kernel.schedule
    if schedule.staged:
        yield {"staged": False, "unroll": min(schedule.unroll, 4)}
    elif len(kernel.sweeps) > 1 and not device.gpu and not schedule.across:
        yield {"staged": True}


def _in_loop(kernel: Kernel, device: DeviceCapabilities) -> Iterator[Suggestion]:
    schedule = kernel.schedule
    if device.gpu and not schedule.across and kernel.length <= schedule.row_threads * schedule.lanes * schedule.unroll:
        yield Suggestion("hold the row in registers", lambda: kernel.scheduled(staged=True), SURE_GAIN)
