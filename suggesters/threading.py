"""Threading."""

from __future__ import annotations

import functools
from collections.abc import Iterator

from tensorc.ir.kernel import Kernel
from tensorc.ir.target import DeviceCapabilities, Target
from tensorc.planning.cost import THREADS_TO_FILL, power_of_two
from tensorc.registry import Suggester, Suggestion

_BLOCK = 256
_WARP = 32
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
        if kernel.schedule.instruction != "fma":
            return
        if not device.gpu:
            elements = kernel.rows * kernel.length
            grain = max(_LEAST_TASK // max(kernel.flops // (8 * elements), 1), min(elements // 128, 1 << 19), 1)
            if elements > grain:
                yield Suggestion(f"tasks of {grain} elements", lambda: kernel.scheduled(grain=grain))
            return
        for across, team in _teams(kernel, device):
            threads = min(max(_BLOCK, team * (_WARP if across else 1)), device.max_threads)
            shape = f", {team} a row and neighbours {'across rows' if across else 'along it'}" * bool(kernel.sweeps)
            change = functools.partial(kernel.scheduled, threads=threads, across=across, row_threads=team)
            yield Suggestion(f"{threads} threads a block{shape}", change)


def _teams(kernel: Kernel, device: DeviceCapabilities) -> Iterator[tuple[bool, int]]:
    """Whether neighbouring threads take neighbouring rows, and how many share a row."""
    length = kernel.length
    if not kernel.sweeps or not kernel.commutes:
        yield True, 1
        return
    # Each thread of a warp takes one vector; past a warp, four; past a block of the usual size, eight.
    team = max(min(power_of_two(length / 4), _WARP), min(power_of_two(length / 16), _BLOCK), power_of_two(length / 32))
    yield False, min(team, device.max_threads)
    wanted = power_of_two(device.units * 4 * THREADS_TO_FILL / kernel.rows)
    yield True, min(wanted, power_of_two(length / 16), max(device.max_threads // _WARP, 1))
