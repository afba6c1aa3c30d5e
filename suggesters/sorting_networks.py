"""Sorting networks."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

from tensorc.ir.nest import Kernel, runs_along
from tensorc.ir.networks import padded, registers
from tensorc.ir.scalar import Expr
from tensorc.ir.target import DeviceCapabilities, Target
from tensorc.registry import Suggester, Suggestion
from tensorc.schedule.in_loop import SURE_GAIN

_BLOCK = 128
_LEAST_LANES = 4
_LEAST_TASK = 1 << 14
_LONGEST_GATHERED, _LONGEST_ADJACENT = 32, 2048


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
        device = target.capabilities
        changes = (_for_gpu if device.gpu else _for_cpu)(kernel, kernel.sort.args[0], device)
        change = functools.partial(kernel.scheduled, **changes)
        yield Suggestion(f"a network with {change().schedule}", change, SURE_GAIN)


def _for_gpu(kernel: Kernel, word: Expr, device: DeviceCapabilities) -> dict[str, Any]:
    """Short rows share a block."""
    held, most = min(registers(word.dtype, device), padded(kernel.length)), padded(device.max_threads + 1) // 2
    team = min(padded(kernel.length) // held, most)
    return {"unroll": held, "row_threads": team, "threads": min(max(team, _BLOCK), most)}


def _for_cpu(kernel: Kernel, word: Expr, device: DeviceCapabilities) -> dict[str, Any]:
    """Lanes take a row each if the rows are short, or lie side by side in memory."""
    width, lanes = padded(kernel.length), device.vector_bytes // word.dtype.itemsize
    grain, held = max(_LEAST_TASK, kernel.rows * kernel.length // 128), registers(word.dtype, device)
    if kernel.axes and kernel.shape[-1] >= lanes:
        is_adjacent = runs_along((word,), kernel.axes[-1])
        if width <= (_LONGEST_ADJACENT if is_adjacent else _LONGEST_GATHERED):
            return {"across": True, "lanes": lanes, "unroll": min(held, width), "grain": grain}
    lanes = min(lanes, width // 2)
    lanes = lanes if lanes >= _LEAST_LANES else 1
    return {"across": False, "lanes": lanes, "unroll": min(held, width // lanes), "grain": grain}
