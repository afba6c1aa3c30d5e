"""A tiled product's time and shared memory. A GPU takes its tiles in whole turns, one on each multiprocessor."""

from __future__ import annotations

import math

from ..ir.dtypes import DType
from ..ir.nest import Kernel, Product
from ..ir.schedule import Schedule
from ..ir.target import DeviceCapabilities
from ..ir.walk import walk
from .instructions import instructions

_K_TILE_SECONDS = 0.3e-6
"""The least that a block takes for one k-tile, since it waits for its loads."""


def seconds(kernel: Kernel, product: Product, device: DeviceCapabilities) -> float:
    schedule, (batch, m, n, k) = kernel.schedule, product.shape
    (tile_m, tile_n, _), (rows, columns) = schedule.tile, schedule.registers
    tiles = batch * math.ceil(m / (tile_m * schedule.cluster)) * schedule.cluster * math.ceil(n / tile_n)
    moving = kernel.bytes / device.bandwidth
    if device.gpu and schedule.instruction == "fma":
        return _by_multiply_adds(kernel, product, math.ceil(tiles / device.units), device) + moving
    rates = {each.name: each.flops for each in device.matrix_instructions if each.dtype is product.dtype}
    rate = rates.get(schedule.instruction, device.flops)
    if schedule.instruction == "fma":
        rate /= 1 + (1 if schedule.staged else 3) * (rows * schedule.lanes + columns) / (rows * columns)
    arithmetic = 2 * tile_m * tile_n * k * product.dtype.parts**2 / rate
    # Tiles that run together share their operands through the cache, which is several times as fast as memory.
    loading = (tile_m + tile_n / schedule.cluster) * k * product.dtype.itemsize / (3 * device.bandwidth)
    if not device.gpu:
        return max(tiles, 1) * (arithmetic + loading) + moving
    turns, each = math.ceil(tiles / device.units), arithmetic + loading
    ending = 2 * tile_m * tile_n * instructions(walk(x for store in kernel.stores for x in store.value)) / device.flops
    if schedule.pipeline > 2 and 4 * rows == tile_m:  # each half of a block ends a tile while the other multiplies
        return device.units * (turns * max(each, each / 2 + ending) + 2 * ending) + moving
    return device.units * turns * (each + ending) + moving


def _by_multiply_adds(kernel: Kernel, product: Product, turns: int, device: DeviceCapabilities) -> float:
    """Reading a thread's operands, and staging the block's, add to each multiply-add. The weights fit an H100."""
    schedule = kernel.schedule
    (tile_m, tile_n, depth), (rows, columns) = schedule.tile, schedule.registers
    k_tiles = math.ceil(product.shape[3] / depth)
    reading = (0.6 if schedule.staged else 8) * (rows + columns) / (rows * columns)
    staging = 6 * (tile_m + tile_n) / (tile_m * tile_n)
    terms = tile_m * tile_n * (k_tiles * depth + 4 * schedule.row_threads) * product.dtype.parts**2
    busy = turns * device.units * 2 * terms * (1 + reading + staging) / device.flops
    waves = math.ceil(turns * schedule.threads / (512 if rows * columns >= 32 else 1024))
    return math.hypot(busy, waves * k_tiles * _K_TILE_SECONDS)


def tile_pitch(length: int, dtype: DType) -> int:
    """The lines of a tile are padded, so that its columns fall in different banks."""
    return length + max(16 // dtype.itemsize, 4)


def shared_bytes(kernel: Kernel) -> int:
    """What a product by multiply-adds declares, if its tiles are staged."""
    assert kernel.product is not None
    schedule, dtype = kernel.schedule, kernel.product.total[0].dtype
    *sides, depth = schedule.tile
    tiles = schedule.pipeline * depth * sum(tile_pitch(side, dtype) for side in sides)
    joined = rows_joined_at_once(schedule) * schedule.registers[1] * schedule.threads * (schedule.row_threads > 1)
    return (tiles + joined) * max(dtype.itemsize, 4) * len(kernel.product.total)


def rows_joined_at_once(schedule: Schedule) -> int:
    """Of each thread's sums, where teams share k. One team finishes each of these rows."""
    return math.gcd(schedule.registers[0], schedule.row_threads, 4)
