"""Threading."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from typing import Any

from tensorc.ir.nest import Kernel, can_chain, trips
from tensorc.ir.target import DeviceCapabilities, Target
from tensorc.lowering.hoisting import Hoisted
from tensorc.registry import Suggester, Suggestion
from tensorc.schedule.autotune.neighbours import MOST_SLOTS, around
from tensorc.schedule.cost import THREADS_TO_FILL
from tensorc.schedule.in_loop import SURE_GAIN
from tensorc.schedule.instructions import function_instructions, instructions, power_of_two

_BLOCK = 256
_WARP = 32
_CHEAP_JOIN = 8
_LEAST_TASK = 1 << 15
"""Elements of plain work that repay waking a thread."""


class Threading(Suggester):
    """Share the rows among a CPU's threads, or among the blocks and threads of a GPU.

    Rows are independent. A CPU task takes whole rows, so the number of threads changes no sum.
    """

    name = "threading"
    phase = ("schedule", "schedule_in_loop")
    order = 120
    trusted = True

    def suggest(self, kernel: Kernel, target: Target) -> Iterator[Suggestion]:
        if target.scope != "device":
            if target.scope == "team" and not (kernel.repeat or kernel.schedule.tile):
                yield from _in_loop(kernel, target.capabilities)
            return
        device = target.capabilities
        if kernel.schedule.instruction != "fma" or kernel.in_order or kernel.repeat:
            return
        if not device.gpu:
            elements = kernel.rows * kernel.length
            work = kernel.flops if kernel.dots else sum(trips(x.free) * instructions([x]) for x in kernel.usual_exprs)
            grain = max(_LEAST_TASK // max(work // (8 * elements), 1), min(elements // 128, 1 << 19), 1)
            if elements > grain:
                yield Suggestion(f"tasks of {grain} elements", lambda: kernel.scheduled(grain=grain))
            return
        if kernel.scans:
            for changes in _scan_schedules(kernel, device):
                yield Suggestion(
                    str(kernel.scheduled(**changes).schedule), functools.partial(kernel.scheduled, **changes)
                )
            return
        for across, team in _teams(kernel, device):
            threads = min(max(_BLOCK, team * (_WARP if across else 1)), device.max_threads)
            shape = f", {team} a row and neighbours {'across rows' if across else 'along it'}" * bool(kernel.sweeps)
            change = functools.partial(kernel.scheduled, threads=threads, across=across, row_threads=team)
            yield Suggestion(f"{threads} threads a block{shape}", change)

    def neighbours(self, kernel: Kernel, target: Target) -> Iterator[dict[str, Any]]:
        if kernel.form in ("map", "row"):
            yield from _other_threads(kernel, target.capabilities)


def _teams(kernel: Kernel, device: DeviceCapabilities) -> Iterator[tuple[bool, int]]:
    """Whether neighbouring threads take neighbouring rows, and how many share a row."""
    length = kernel.length
    if not kernel.sweeps:
        yield True, 1
        return
    # Each thread of a warp takes one vector; past a warp, four; past a block of the usual size, eight.
    team = max(min(power_of_two(length / 4), _WARP), min(power_of_two(length / 16), _BLOCK), power_of_two(length / 32))
    if len(kernel.sweeps) == 1 and length < 128 * _BLOCK and kernel.rows >= 8 * device.units:
        team = min(team, _BLOCK)  # there is no row to hold, and the last step of a smaller team is fuller
    if kernel.is_small:
        team = _BLOCK if length <= 4 * _BLOCK else 4 * _BLOCK
    yield False, min(team, device.max_threads)
    if kernel.rows == 1:
        return
    if length >= 128 * _BLOCK and any(Hoisted.find(kernel.exprs, sweep.position) for sweep in kernel.sweeps):
        return  # runs of elements share work, as random draws do, and only lanes along the row keep that
    wanted = power_of_two(device.units * 4 * THREADS_TO_FILL / kernel.rows)
    yield True, min(wanted, power_of_two(length / 16), max(device.max_threads // _WARP, 1))


def _scan_schedules(kernel: Kernel, device: DeviceCapabilities) -> Iterator[dict[str, Any]]:
    """A scan's vectors are its serial stretches, so they are chosen with its threads: longer where joining is dear."""
    block = min(_BLOCK, device.max_threads)
    joins = [scan.operator[1] for scan in kernel.scans if scan.operator]
    if len(joins) == len(kernel.scans) and kernel.is_small and kernel.length <= 4 * block:
        yield {"across": False, "threads": block, "row_threads": block, "lanes": 4}
        return
    yield {"threads": min(block, 64), "lanes": 4}
    if len(joins) < len(kernel.scans):
        return
    is_dear = max(map(function_instructions, joins)) > _CHEAP_JOIN
    lanes = 8 if is_dear or not device.shuffle_width else 4
    steps = 1 if lanes == 8 else min(power_of_two(kernel.length / (lanes * block)), 4)
    team = min(power_of_two(kernel.length / (lanes * steps)), block * (1 + is_dear), device.max_threads)
    along = {"across": False, "threads": max(team, block), "row_threads": team, "lanes": lanes, "unroll": steps}
    yield along
    if can_chain(kernel, device) and kernel.rows < 2 * device.units and kernel.length > 4 * team * lanes * steps:
        # While a block waits for those before it, only its registers keep memory busy: fill them if a state is small.
        fewer = 2 if steps == 4 and len(joins[0].results) == 1 else 1
        yield along | {
            "chained": True,
            "threads": block // fewer,
            "row_threads": block // fewer,
            "unroll": steps * fewer,
        }
    team = min(power_of_two(device.units * THREADS_TO_FILL / kernel.rows), power_of_two(kernel.length / 16), block // 8)
    if team > 1:
        yield {"threads": block, "row_threads": team, "lanes": 8}


def _other_threads(kernel: Kernel, device: DeviceCapabilities) -> Iterator[dict[str, Any]]:
    schedule, elements = kernel.schedule, kernel.rows * kernel.length
    if not device.gpu:
        grains = around(schedule.grain, 4) if schedule.grain else [elements // device.units]
        yield from ({"grain": grain * (grain < elements)} for grain in grains if kernel.rows > 1)
        return
    shares_block = schedule.row_threads == schedule.threads
    if not shares_block:
        yield from ({"threads": threads} for threads in around(schedule.threads, least=32))
    for team in around(schedule.row_threads) if kernel.sweeps else ():
        threads = max(team, 32) if shares_block else max(team, schedule.threads)
        # A row that is held in registers must still fit them.
        unroll = math.ceil(schedule.unroll * schedule.row_threads / team) if schedule.staged else schedule.unroll
        if team <= kernel.length and unroll * schedule.lanes <= MOST_SLOTS:
            yield {"row_threads": team, "threads": threads, "unroll": unroll}


def _in_loop(kernel: Kernel, device: DeviceCapabilities) -> Iterator[Suggestion]:
    """All the rows in one pass of the loop's block where that fits, so that their loads wait for memory together."""
    if not (device.gpu and kernel.sweeps and all(scan.operator for scan in kernel.scans)):
        return
    team = min(max(kernel.schedule.threads // power_of_two(kernel.rows), 1), power_of_two(kernel.length))
    team = min(team, power_of_two(kernel.length / 4)) if kernel.scans and team > _WARP else team
    if device.shuffle_width and kernel.length <= (8 if kernel.scans else 16) * _WARP:
        team = min(team, _WARP)  # which needs no barrier
    yield Suggestion(f"{team} threads a row", lambda: kernel.scheduled(across=False, row_threads=team), SURE_GAIN)
