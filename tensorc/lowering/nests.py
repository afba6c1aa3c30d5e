"""The statements of any kernel but a loop, whether it is a launch of its own or a loop calls it."""

from __future__ import annotations

import math

from ..ir.nest import Kernel
from ..ir.target import DeviceCapabilities
from ..ir.tiles import is_tiled, tile_counts
from . import cpu, gpu, sorting
from .emitter import Emitter
from .peepholes import with_peepholes
from .products import BlockTiles, TaskTiles


def write(out: Emitter, kernel: Kernel, device: DeviceCapabilities) -> int:
    """Returns the number of blocks or tasks."""
    if kernel.sort is not None:
        return sorting.write(out, kernel, device)
    if is_tiled(kernel):
        return (BlockTiles if device.gpu else TaskTiles)(out, kernel, device).write()
    return gpu.write(out, kernel, device) if device.gpu else cpu.write(out, with_peepholes(kernel, device))


def turns(kernel: Kernel, device: DeviceCapabilities) -> int:
    """How many times the block or the task of a loop must run them, to do it all."""
    return math.prod(tile_counts(kernel)) if is_tiled(kernel) else gpu.blocks(kernel) if device.gpu else 1
