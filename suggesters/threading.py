"""Threading."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

from tensorc.ir.kernel import Kernel, can_chain, trips
from tensorc.ir.target import DeviceCapabilities, Target
from tensorc.lowering.coarse import Coarse
from tensorc.planning.cost import THREADS_TO_FILL
from tensorc.planning.instructions import function_instructions, instructions, power_of_two
from tensorc.registry import Suggester, Suggestion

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
    subjects = (Kernel,)

    def suggest(self, kernel: Kernel, target: Target) -> Iterator[Suggestion]:
        device = target.capabilities
        if kernel.schedule.instruction != "fma" or kernel.in_order or kernel.repeat:
            return
        if not device.gpu:
            elements = kernel.rows * kernel.length
            work = kernel.flops if kernel.product else sum(trips(x.free) * instructions([x]) for x in kernel.exprs)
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
    if kernel.is_slight:
        team = _BLOCK if length <= 4 * _BLOCK else 4 * _BLOCK
    yield False, min(team, device.max_threads)
    if kernel.rows == 1:
        return
    if length >= 128 * _BLOCK and any(Coarse.find(kernel.exprs, sweep.position) for sweep in kernel.sweeps):
        return  # runs of elements share work, as random draws do, and only lanes along the row keep that
    wanted = power_of_two(device.units * 4 * THREADS_TO_FILL / kernel.rows)
    yield True, min(wanted, power_of_two(length / 16), max(device.max_threads // _WARP, 1))


def _scan_schedules(kernel: Kernel, device: DeviceCapabilities) -> Iterator[dict[str, Any]]:
    """A scan's vectors are its serial stretches, so they are chosen with its threads: longer where joining is dear."""
    block = min(_BLOCK, device.max_threads)
    joins = [scan.jumps[1] for scan in kernel.scans if scan.jumps]
    if len(joins) == len(kernel.scans) and kernel.is_slight and kernel.length <= 4 * block:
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
