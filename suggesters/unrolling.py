"""Unrolling."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from typing import Any

from tensorc.ir.nest import Kernel
from tensorc.ir.target import DeviceCapabilities, Target
from tensorc.registry import Suggester, Suggestion
from tensorc.schedule.autotune.neighbours import MOST_SLOTS, around
from tensorc.schedule.in_loop import SURE_GAIN

_MOST_VECTORS = 8
_LONGER_CODE = 0.85
"""The cost model counts neither registers nor the size of the code, so more of both must gain clearly."""


class Unrolling(Suggester):
    """Take more vectors in one step, so that more loads are in flight and the loop itself costs less.

    The elements of a map are independent. Along a row, each vector of a step has its own total, which regroups sums.
    """

    name = "unrolling"
    phase = ("schedule", "schedule_in_loop")
    order = 140
    trusted = True

    def suggest(self, kernel: Kernel, target: Target) -> Iterator[Suggestion]:
        if target.scope != "device":
            if target.scope == "team" and not (kernel.repeat or kernel.schedule.tile):
                yield from _in_loop(kernel, target.capabilities)
            return
        schedule = kernel.schedule
        if kernel.dots or kernel.repeat or kernel.scans or kernel.in_order or kernel.is_small:
            return
        if kernel.sweeps and schedule.across and not target.capabilities.gpu:
            return  # there it sets the width of a strip of rows
        each = kernel.length // schedule.row_threads if kernel.sweeps else kernel.rows
        for unroll in (2 * schedule.unroll, 4 * schedule.unroll):
            if unroll <= min(_MOST_VECTORS, each // schedule.lanes):
                yield Suggestion(
                    f"{unroll} vectors a step", functools.partial(kernel.scheduled, unroll=unroll), _LONGER_CODE
                )

    def neighbours(self, kernel: Kernel, target: Target) -> Iterator[dict[str, Any]]:
        if kernel.form in ("map", "row"):
            yield from _other_counts(kernel, target.capabilities)


def _other_counts(kernel: Kernel, device: DeviceCapabilities) -> Iterator[dict[str, Any]]:
    schedule = kernel.schedule
    if not device.gpu and kernel.sweeps and schedule.across:
        counts = [1, *around(schedule.unroll, 4)] if schedule.unroll > 1 else [4, 64 // schedule.lanes * 4]
    elif device.gpu or not kernel.sweeps or any(sweep.folds and sweep.scan is None for sweep in kernel.sweeps):
        counts = [count for count in around(schedule.unroll) if count * schedule.lanes <= MOST_SLOTS]
    else:
        counts = []
    yield from ({"unroll": count} for count in counts)


def _in_loop(kernel: Kernel, device: DeviceCapabilities) -> Iterator[Suggestion]:
    """Up to four of a GPU thread's vectors at once."""
    schedule = kernel.schedule
    if not device.gpu or kernel.scans or (kernel.sweeps and schedule.across):
        return
    each = kernel.length / schedule.row_threads if kernel.sweeps else kernel.rows / schedule.threads
    if (unroll := min(math.ceil(each / schedule.lanes), 4)) > 1:
        yield Suggestion(f"{unroll} vectors a step", lambda: kernel.scheduled(unroll=unroll), SURE_GAIN)
