"""The time and shared memory of tiled products. A GPU takes its tiles in whole turns, one on each multiprocessor."""

from __future__ import annotations

import math
from typing import NamedTuple

from ..ir import index
from ..ir.instructions import MatrixInstruction
from ..ir.nest import Kernel
from ..ir.strided import is_streamed
from ..ir.target import DeviceCapabilities
from ..ir.tiles import carried_width, tile_counts, tiled
from ..ir.walk import walk
from .instructions import instructions

_BUSY_THREADS = 384
_K_TILE_SECONDS = 0.3e-6
"""The least that a block takes for one k-tile, since it waits for its loads."""


class _Multiplication(NamedTuple):
    """A loop over k that a block or a task runs so many `times`, into a tile of this `width`."""

    width: int
    k: int
    times: int = 1


def _multiplications(kernel: Kernel, instruction: MatrixInstruction | None, gpu: bool) -> list[_Multiplication]:
    nest, width = tiled(kernel), kernel.schedule.tile[1]
    times = math.ceil(index.extent(nest.n) / width) if nest.is_swept else 1
    own = _Multiplication(width * len(nest.products), nest.products[0].shape[3], times)
    if not nest.carried:
        return [own]
    carried = carried_width(kernel, instruction) if gpu else nest.carried[0].shape[2]
    return [own, _Multiplication(carried * len(nest.carried), min(width, index.extent(nest.n)), times)]


def seconds(kernel: Kernel, device: DeviceCapabilities) -> float:
    schedule, nest = kernel.schedule, tiled(kernel)
    (tile_m, tile_n, _), (rows, columns), dtype = schedule.tile, schedule.registers, nest.products[0].dtype
    (batch, down, across), instruction = tile_counts(kernel), device.matrix_instruction(schedule.instruction, dtype)
    tiles = batch * math.ceil(down / schedule.cluster) * schedule.cluster * across
    turns, moving = math.ceil(tiles / device.units), kernel.bytes / device.bandwidth
    steps = _multiplications(kernel, instruction, device.gpu)
    if device.gpu and instruction is None:
        return sum(_by_multiply_adds(kernel, step, turns, device) for step in steps) + moving
    spare = (1 if schedule.staged else 3) * (rows * schedule.lanes + columns) / (rows * columns)
    rate = instruction.flops if instruction else device.flops / (1 + spare * (not nest.is_swept))
    arithmetic = sum(2 * tile_m * x.width * x.k * x.times for x in steps) * dtype.parts**2 / rate
    # Tiles that run together share their operands through the cache, which is several times as fast as memory.
    loaded = sum((tile_m + x.width / schedule.cluster) * x.k * x.times for x in steps)
    each = arithmetic + loaded * dtype.itemsize / (3 * device.bandwidth)
    if not device.gpu:
        return max(tiles, 1) * each + moving
    roots = [
        *nest.folds,
        *(x for product in nest.carried for x in product.a),
        *(x for y in nest.stores for x in y.value),
    ]
    elementwise = instructions(walk(roots, stop=lambda x: x.op == "pick"))
    ending = 2 * tile_m * tile_n * steps[0].times * elementwise / device.flops
    if schedule.pipeline > 2 and 4 * rows == tile_m:  # each half of a block ends a tile while the other multiplies
        return device.units * (turns * max(each, each / 2 + ending) + 2 * ending) + moving
    return device.units * turns * (each + ending) + moving


def _by_multiply_adds(kernel: Kernel, step: _Multiplication, turns: int, device: DeviceCapabilities) -> float:
    """Reading a thread's operands, and staging the block's, add to each multiply-add. The weights fit an H100."""
    schedule = kernel.schedule
    (tile_m, tile_n, depth), rows = schedule.tile, schedule.registers[0]
    columns, k_tiles = schedule.registers[1] * step.width / tile_n, math.ceil(step.k / depth)
    reading = (0.6 if schedule.staged else 8) * (rows + columns) / (rows * columns)
    staging = 6 * (tile_m + step.width) / (tile_m * step.width)
    terms = tile_m * step.width * (k_tiles * depth + 4 * schedule.row_threads) * kernel.dots[0].attr.dtype.parts ** 2
    busy = turns * device.units * 2 * terms * (1 + reading + staging) / device.flops
    if tiled(kernel).is_swept and is_streamed(tiled(kernel)):  # its few warps may not hide each other's waits
        busy /= min(turns * schedule.threads / _BUSY_THREADS, 1)
    waves = math.ceil(turns * schedule.threads / (512 if rows * columns >= 32 else 1024))
    return step.times * math.hypot(busy, waves * k_tiles * _K_TILE_SECONDS)


def register_words(kernel: Kernel, instruction: MatrixInstruction | None = None) -> int:
    """What the sums take of each GPU thread's registers."""
    nest, schedule = tiled(kernel), kernel.schedule
    columns = sum(x.width for x in _multiplications(kernel, instruction, gpu=True))
    words = sum(max(x.dtype.itemsize // 4, 1) for x in nest.products[0].total)
    return schedule.tile[0] * columns * words * schedule.row_threads // schedule.threads
