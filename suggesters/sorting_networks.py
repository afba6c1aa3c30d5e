"""Sorting networks."""

from __future__ import annotations

import functools
from collections.abc import Iterator

from tensorc.ir.nest import Kernel
from tensorc.ir.networks import padded, registers
from tensorc.ir.target import Target
from tensorc.registry import Suggester, Suggestion
from tensorc.schedule.in_loop import SURE_GAIN

_BLOCK = 128
_LEAST_LANES = 4
_LEAST_TASK = 1 << 14


class SortingNetworks(Suggester):
    """Hold as much of a sorted row in registers as fits, and share the rest among a block's threads.

    Equal words cannot be told apart, so every network gives the same bits.
    """

    name = "sorting_networks"
    phase = "schedule_sort"
    order = 120
    trusted = True

    def suggest(self, kernel: Kernel, target: Target) -> Iterator[Suggestion]:
        assert kernel.sort is not None
        device, width = target.capabilities, padded(kernel.length)
        held = registers(kernel.sort.dtype, device)
        if device.gpu:
            team = min(max(width // held, 1), device.max_threads)
            threads = min(max(team, _BLOCK), device.max_threads, max(device.shared_bytes >> 8, team))
            changes = {"unroll": min(held, width), "row_threads": team, "threads": padded(threads + 1) // 2}
        else:
            lanes = min(device.vector_bytes // kernel.sort.dtype.itemsize, width // 2)
            lanes = lanes if lanes >= _LEAST_LANES else 1
            grain = max(_LEAST_TASK, kernel.rows * kernel.length // 128)
            changes = {"unroll": min(held, width // lanes), "lanes": lanes, "grain": grain}
        change = functools.partial(kernel.scheduled, **changes)
        yield Suggestion(f"a network with {change().schedule}", change, SURE_GAIN)
