"""The cost model: a roofline over the target's capabilities, good for ranking the schedules of one kernel."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable

from ..ir import index
from ..ir.dtypes import INDEX
from ..ir.kernel import Kernel, Product, trips
from ..ir.scalar import Expr, Routine
from ..ir.target import DeviceCapabilities, Target
from ..ir.walk import walk

_INSTRUCTIONS = {"divide": 6, "sqrt": 6, "quotient": 20, "modulo": 20, "div": 10, "mod": 10, "libm": 4}
_FREE = ("constant", "variable", "affine", "bitcast", "pick", "fold")
THREADS_TO_FILL = 512
"""The threads that keep one multiprocessor busy."""


def instructions(exprs: Iterable[Expr]) -> int:
    """Roughly what it takes to compute each of these once, given its arguments."""
    return sum(
        _routine_instructions(x.attr, tuple(arg.dtype for arg in x.args))
        if x.op == "call"
        else _INSTRUCTIONS.get(x.op, x.op not in _FREE)
        for x in exprs
    )


@functools.cache
def _routine_instructions(routine: Routine, dtypes: tuple[object, ...]) -> int:
    return instructions(walk([routine.body(dtypes)[1]]))


def widest(exprs: Iterable[Expr], along: Iterable[Expr]) -> int:
    """The bytes in the widest of `exprs` that differs from lane to lane, when the lanes run `along` these."""
    varying = set(along)
    return max([4, *(x.dtype.itemsize for x in exprs if x.dtype is not INDEX and not varying.isdisjoint(x.free))])


def neighbours(kernel: Kernel, across: bool) -> set[Expr]:
    """The variables that differ between neighbouring lanes or threads."""
    return set(kernel.axes[-1:]) if across else {sweep.position for sweep in kernel.sweeps}


def roofline(kernel: Kernel, target: Target) -> float:
    """Seconds. Memory and arithmetic add up, since they never overlap fully and a gain in either should count."""
    device = target.capabilities
    if kernel.product and kernel.schedule.tile:
        return _tiled_product(kernel, kernel.product, device)
    schedule = kernel.schedule
    along = neighbours(kernel, schedule.across)
    elements = kernel.rows * kernel.length
    extent = max((index.extent(var) for var in along), default=1)
    work = sum(trips(x.free) * instructions([x]) for x in kernel.exprs) + elements
    work += 2 * math.prod(kernel.product.shape) if kernel.product else 0
    width = (1 if schedule.across else schedule.row_threads) if device.gpu else schedule.lanes
    joining = 0 if schedule.across else 4 * len(kernel.sweeps) * width * math.log2(2 * width)
    issued = work * math.ceil(extent / width) * width / extent + kernel.rows * joining
    if device.gpu:
        issued += 8 * elements / (schedule.lanes * schedule.unroll)
    else:
        issued *= device.vector_bytes / 4 / schedule.lanes
    # Each sweep of a row that is not staged reads it again, from a cache.
    traffic = kernel.bytes * (1 if schedule.staged else 1 + max(len(kernel.sweeps) - 1, 0) / 8)
    for array, at in kernel.accesses:
        count = trips(at.free)
        steps = [index.stride(at, var) for var in along & at.free]
        if any(step not in (1, -1) for step in steps):
            reach = min(64, array.dtype.itemsize * max(abs(step or 64) for step in steps))
            traffic += count * reach * min(1, kernel.length / 64)
            issued += count * (4 if device.gpu else device.vector_bytes / 4)
    if kernel.product:
        traffic += math.prod(kernel.product.shape) * kernel.product.dtype.itemsize

    if device.gpu:
        threads = kernel.rows * schedule.row_threads * min(schedule.threads / 32, 1)
        busy = min(1, threads / (device.units * THREADS_TO_FILL))
    else:
        busy = min(1, math.ceil(elements / (schedule.grain or elements)) / device.units)
    return (traffic / device.bandwidth + 2 * issued / device.flops) / busy


def _tiled_product(kernel: Kernel, product: Product, device: DeviceCapabilities) -> float:
    schedule = kernel.schedule
    batch, m, n, k = product.shape
    (tile_m, tile_n, _), (rows, columns) = schedule.tile, schedule.registers
    tiles = batch * math.ceil(m / (tile_m * schedule.cluster)) * schedule.cluster * math.ceil(n / tile_n)
    rates = {each.name: each.flops for each in device.matrix_instructions if each.dtype is product.dtype}
    rate = rates.get(schedule.instruction, device.flops)
    if schedule.instruction == "fma":
        rate /= 1 + (1 if schedule.staged else 3) * (rows + columns / schedule.lanes) * schedule.lanes / (
            rows * columns
        )
    arithmetic = 2 * tile_m * tile_n * k * product.dtype.parts**2 / rate
    # Tiles that run together share their operands through the cache, which is several times as fast as memory.
    loading = (tile_m + tile_n / schedule.cluster) * k * product.dtype.itemsize / (3 * device.bandwidth)
    turns = math.ceil(tiles / device.units) * device.units if device.gpu else max(tiles, 1)
    return turns * (arithmetic + loading) + kernel.bytes / device.bandwidth


def power_of_two(at_least: float) -> int:
    """The least one that is no less. Schedules round sizes so, which keeps the distinct kernels few."""
    return 1 << (max(math.ceil(at_least), 1) - 1).bit_length()
