"""Vectorising."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from typing import Any

from tensorc.ir import index
from tensorc.ir.narrowing import narrowed
from tensorc.ir.nest import SMALL, Kernel, stores_lines
from tensorc.ir.target import DeviceCapabilities, Target
from tensorc.ir.walk import walk
from tensorc.lowering.hoisting import Hoisted
from tensorc.lowering.vectors import is_wide, row_skew
from tensorc.registry import Suggester, Suggestion
from tensorc.schedule.autotune.neighbours import around
from tensorc.schedule.cost import THREADS_TO_FILL, WHOLE_LINE, neighbours
from tensorc.schedule.in_loop import SURE_GAIN
from tensorc.schedule.instructions import power_of_two, widest

_SHIFTED_ROW = _SHORT_ROW = 1024
_MANY_ELEMENTS = 1 << 14
_NARROW_LINE = 256
"""Elements. A shorter line loses more in the partial vector at its end than narrow lanes gain in the whole ones."""
_FULLER_STEPS = 1.5
"""The cost model does not see how long a thread waits for its loads."""
_FEWER_LINES = 1.2
"""The cost model does not count what it takes to start and end a line."""


class Vectorising(Suggester):
    """Take adjacent elements together: in SIMD lanes on a CPU, in wide loads and stores on a GPU.

    Lanes that run along a row regroup its reductions and scans. Lanes across rows change nothing.
    """

    name = "vectorising"
    phase = ("schedule", "schedule_in_loop")
    order = 130
    trusted = True

    def suggest(self, kernel: Kernel, target: Target) -> Iterator[Suggestion]:
        if target.scope != "device":
            if target.scope == "team" and not (kernel.repeat or kernel.schedule.tile):
                yield from _in_loop(kernel, target.capabilities)
            return
        device = target.capabilities
        if kernel.schedule.instruction != "fma" or kernel.repeat or (device.gpu and (kernel.dots or kernel.scans)):
            return
        if kernel.in_order and not stores_lines(kernel):
            yield Suggestion("the updates of a scatter may collide, so they are taken one at a time")
            return
        for across, lanes, unroll in _for_gpu(kernel, device) if device.gpu else _for_cpu(kernel, device):
            where = (" across rows" if across else " along the row") * bool(kernel.sweeps)
            change = functools.partial(kernel.scheduled, across=across, lanes=lanes, unroll=unroll)
            yield Suggestion(f"{lanes} lanes{where}, {unroll} vector{'s' * (unroll > 1)} a step", change)
            if device.gpu and (team := _fewer_threads(change(), device)):
                change = functools.partial(change, row_threads=team, threads=min(256, device.max_threads), unroll=4)
                yield Suggestion(f"{lanes} lanes{where}, 4 vectors a step of {team} threads", change, _FULLER_STEPS)
        if not device.gpu and (lanes := _lanes_over_lines(kernel, device)):
            change = functools.partial(kernel.scheduled, lanes=lanes, joined=True)
            yield Suggestion(f"{lanes} lanes, which run on from one short line into the next", change, _FEWER_LINES)

    def neighbours(self, kernel: Kernel, target: Target) -> Iterator[dict[str, Any]]:
        if kernel.form in ("map", "row"):
            yield from _other_lanes(kernel, target.capabilities)


def _lanes_over_lines(kernel: Kernel, device: DeviceCapabilities) -> int:
    """0 unless it is a large map whose lines would leave half of a vector empty."""
    if kernel.form != "map" or kernel.in_order or len(kernel.axes) < 2 or kernel.rows < _MANY_ELEMENTS:
        return 0
    lanes = device.vector_bytes // widest(kernel.exprs, kernel.axes)
    return lanes * (2 * kernel.shape[-1] < lanes)


def _for_cpu(kernel: Kernel, device: DeviceCapabilities) -> Iterator[tuple[bool, int, int]]:
    def lanes(across: bool) -> int:
        varying = neighbours(kernel, across)
        most = device.vector_bytes // widest(kernel.exprs, varying)
        extent = index.extent(kernel.axes[-1]) if across else kernel.length
        has_outer_loop = len(kernel.axes) > across and not kernel.dots and not kernel.is_small
        is_long = extent >= _NARROW_LINE or not has_outer_loop
        if is_long and (narrow := narrowed(kernel, device.vector_bytes)):
            return device.vector_bytes // narrow[1].itemsize
        return min(most, max(power_of_two(extent), 4)) if has_outer_loop else most

    if kernel.sweeps and all(scan.operator for scan in kernel.scans):
        yield False, lanes(False), 4 if kernel.is_small or kernel.length >= 16 * lanes(False) else 1
    if kernel.axes:
        strip = next((wide for wide in (1024, 512) if kernel.rows > wide * (device.units // 2 - 1)), 256)
        if len(kernel.sweeps) == 1 and len(kernel.axes) > 1 and kernel.shape[-1] > 1024 and kernel.rows > 16 * strip:
            strip = min(power_of_two(kernel.shape[-1]), WHOLE_LINE)
        is_adjacent = any(index.stride(at, kernel.axes[-1]) == 1 and len(at.free) > 1 for _, at in kernel.accesses)
        in_strips = kernel.sweeps and is_adjacent and not _has_lengths_from_data(kernel)
        yield True, lanes(True), strip // lanes(True) if in_strips else 1


def _has_lengths_from_data(kernel: Kernel) -> bool:
    """A strip of such rows would run to their bound."""
    lengths = [kernel.limits[x.position].length for x in kernel.sweeps if x.position in kernel.limits]
    return any(x.op == "load" and kernel.axes[-1] in x.free for x in walk(lengths))


def _for_gpu(kernel: Kernel, device: DeviceCapabilities) -> Iterator[tuple[bool, int, int]]:
    """Vectors if what is stored, or else something that is read, is aligned; otherwise more single elements."""
    schedule = kernel.schedule
    if kernel.sweeps and kernel.is_small and not schedule.across:
        yield False, 1, 4 if kernel.length <= 4 * schedule.row_threads else 8
        return
    along = neighbours(kernel, across=not kernel.sweeps)
    has_own_row = bool(kernel.sweeps) and schedule.row_threads == 1
    moving = [(array, at, var) for array, at in kernel.accesses for var in along & at.free]
    itemsize = max((array.dtype.itemsize for array, _, _ in moving), default=4)
    lanes = min(device.vector_bytes // itemsize, 8)
    # A long row is worth shifting its vectors to where they are aligned.
    skew = row_skew(kernel, lanes) if kernel.length >= _SHIFTED_ROW else index.ZERO
    stored = [is_wide(at - skew, var, lanes) for array, at, var in moving if array.written]
    if stored and not all(stored) and lanes > 2 and not kernel.sweeps:  # an even width still moves in pairs
        lanes, stored = 2, [is_wide(at, var, 2) for array, at, var in moving if array.written]
    aligned = all(stored) if stored else any(is_wide(at - skew, var, lanes) for _, at, var in moving)
    if not aligned or (kernel.sweeps and schedule.across and not has_own_row):
        lanes = 1
    runs = [hoisted.run for var in along if (hoisted := Hoisted.find(kernel.exprs, var))]
    lanes = max([lanes, *runs]) if not (kernel.sweeps and schedule.across) else lanes
    if not kernel.sweeps:
        yield True, lanes, 4 if lanes * itemsize < 8 else 2 if (lanes, itemsize) == (2, 4) else 1
    else:
        steps = power_of_two(kernel.length / (schedule.row_threads * lanes))
        yield schedule.across, lanes, min(steps, 8 if lanes == 1 else 4)


def _fewer_threads(kernel: Kernel, device: DeviceCapabilities) -> int:
    """For very many short rows of narrow elements, of which the usual team would ask for too few at once. Else 0."""
    schedule = kernel.schedule
    if (
        len(kernel.sweeps) != 1
        or kernel.sweeps[0].stores
        or schedule.across
        or schedule.lanes < 8
        or kernel.length > _SHORT_ROW
    ):
        return 0
    team = min(max(power_of_two(kernel.length / (4 * schedule.lanes)), 4), 32)
    return team * (team < schedule.row_threads and kernel.rows * team >= 2 * device.units * THREADS_TO_FILL)


def _other_lanes(kernel: Kernel, device: DeviceCapabilities) -> Iterator[dict[str, Any]]:
    schedule = kernel.schedule
    for lanes in around(schedule.lanes, least=1 if device.gpu else 4):
        is_kept = schedule.staged if device.gpu else bool(kernel.sweeps) and schedule.across and schedule.unroll > 1
        unroll = math.ceil(schedule.unroll * schedule.lanes / lanes) if is_kept else schedule.unroll
        yield {"lanes": lanes, "unroll": unroll}


def _in_loop(kernel: Kernel, device: DeviceCapabilities) -> Iterator[Suggestion]:
    if device.gpu:
        if (lanes := _lanes_in_block(kernel)) > 1:
            yield Suggestion(f"{lanes} lanes", functools.partial(kernel.scheduled, lanes=lanes), SURE_GAIN)
        return
    for across in [True] * bool(kernel.axes) + [False] * (
        bool(kernel.sweeps) and all(x.operator for x in kernel.scans)
    ):
        extent = index.extent(kernel.axes[-1]) if across else kernel.length
        lanes = min(device.vector_bytes // widest(kernel.exprs, neighbours(kernel, across)), power_of_two(extent))
        unroll = 4 if not across and extent >= 16 * lanes else 1
        change = functools.partial(kernel.scheduled, across=across, lanes=lanes, unroll=unroll)
        yield Suggestion(str(change().schedule), change, SURE_GAIN)


def _lanes_in_block(kernel: Kernel) -> int:
    schedule, along = kernel.schedule, neighbours(kernel, across=not kernel.sweeps)
    if not all(scan.operator for scan in kernel.scans):
        return 4
    if kernel.sweeps and schedule.across:
        return 1
    moving = [(at, var) for array, at in kernel.accesses for var in along & at.free if array.size > SMALL]
    if not kernel.sweeps:
        is_worth = any(is_wide(at, var, 4) for at, var in moving) or any(Hoisted.find(kernel.exprs, x) for x in along)
        return 4 if math.ceil(kernel.rows / schedule.threads) >= 4 and is_worth else 1
    each = math.ceil(kernel.length / schedule.row_threads)
    if kernel.scans:
        return min(power_of_two(each), 8)
    return 4 if each >= 4 and all(is_wide(at, var, 4) for at, var in moving if index.stride(at, var)) else 1
