"""The schedules that tuning times: where the suggestions lead, and the neighbours of the fastest so far.

A move belongs to a pass, and is not made while that pass is disabled.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from ..errors import VerificationError
from ..ir import index
from ..ir.kernel import Kernel
from ..ir.legality import verify_schedule
from ..ir.schedule import Schedule
from ..ir.target import DeviceCapabilities, Target
from ..settings import Options
from .invariance import regroups
from .product_cost import shared_bytes
from .search import Search

Changes = Iterator[dict[str, Any]]
_HOPELESS = 6
"""A suggestion that the cost model thinks so many times slower than the best is not worth waiting for."""
_MOST_SUGGESTED = 8
_MOST_SLOTS = 128
"""Elements that a GPU thread takes in one step."""


def suggested(kernel: Kernel, target: Target, options: Options) -> list[Kernel]:
    found = Search(target, options).finalists(kernel.scheduled(**vars(Schedule())))[:_MOST_SUGGESTED]
    return [each.kernel for each in found if each.cost <= found[0].cost + _HOPELESS * abs(found[0].cost)]


def neighbours(kernel: Kernel, target: Target, options: Options) -> list[Kernel]:
    """The kernel under each schedule that is one move away, and legal."""
    active, found = {each.name for each in options.passes(Kernel)}, []
    for name, move in _moves(kernel).items():
        for changes in move(kernel, target.capabilities) if name in active else ():
            with contextlib.suppress(VerificationError):
                verify_schedule(changed := kernel.scheduled(**changes), target)
                found.append(changed)
    return [each for each in found if not (options.batch_invariant and regroups(each, target.capabilities))]


def _moves(kernel: Kernel) -> dict[str, Callable[[Kernel, DeviceCapabilities], Iterable[dict[str, Any]]]]:
    if kernel.repeat:
        return {"resident_loops": _loop}
    if kernel.product:
        return {"tiling": _product} if kernel.schedule.instruction == "fma" else {"tensor_core": _matrix_tiles}
    return {"threading": _threads, "vectorising": _lanes, "unrolling": _unroll, "tiling": _tiles, "staging": _staging}


def _around(number: int, factor: int = 2, least: int = 1) -> list[int]:
    return [each for each in (number // factor, number * factor) if each >= least]


def _threads(kernel: Kernel, device: DeviceCapabilities) -> Changes:
    schedule, elements = kernel.schedule, kernel.rows * kernel.length
    if not device.gpu:
        grains = _around(schedule.grain, 4) if schedule.grain else [elements // device.units]
        yield from ({"grain": grain * (grain < elements)} for grain in grains if kernel.rows > 1)
        return
    shares_block = schedule.row_threads == schedule.threads
    if not shares_block:
        yield from ({"threads": threads} for threads in _around(schedule.threads, least=32))
    for team in _around(schedule.row_threads) if kernel.sweeps else ():
        threads = max(team, 32) if shares_block else max(team, schedule.threads)
        # A row that is held in registers must still fit them.
        unroll = math.ceil(schedule.unroll * schedule.row_threads / team) if schedule.staged else schedule.unroll
        if team <= kernel.length and unroll * schedule.lanes <= _MOST_SLOTS:
            yield {"row_threads": team, "threads": threads, "unroll": unroll}


def _lanes(kernel: Kernel, device: DeviceCapabilities) -> Changes:
    schedule = kernel.schedule
    for lanes in _around(schedule.lanes, least=1 if device.gpu else 4):
        is_kept = schedule.staged if device.gpu else bool(kernel.sweeps) and schedule.across and schedule.unroll > 1
        unroll = math.ceil(schedule.unroll * schedule.lanes / lanes) if is_kept else schedule.unroll
        yield {"lanes": lanes, "unroll": unroll}


def _unroll(kernel: Kernel, device: DeviceCapabilities) -> Changes:
    schedule = kernel.schedule
    if not device.gpu and kernel.sweeps and schedule.across:
        counts = [1, *_around(schedule.unroll, 4)] if schedule.unroll > 1 else [4, 64 // schedule.lanes * 4]
    elif device.gpu or not kernel.sweeps or any(sweep.folds and sweep.scan is None for sweep in kernel.sweeps):
        counts = [count for count in _around(schedule.unroll) if count * schedule.lanes <= _MOST_SLOTS]
    else:
        counts = []
    yield from ({"unroll": count} for count in counts)


def _tiles(kernel: Kernel, device: DeviceCapabilities) -> Changes:
    if device.gpu or kernel.sweeps or len(kernel.axes) < 2:
        return
    if any(index.stride(at, kernel.axes[-1]) not in (0, 1, -1) for _, at in kernel.accesses):
        yield from ({"tile": tile} for tile in ((), (256, 64), (64, 16), (1024, 16), (32, 256), (256, 256)))


def _staging(kernel: Kernel, device: DeviceCapabilities) -> Changes:
    schedule = kernel.schedule
    if schedule.staged:
        yield {"staged": False, "unroll": min(schedule.unroll, 4)}
    elif len(kernel.sweeps) > 1 and not device.gpu and not schedule.across:
        yield {"staged": True}


def _loop(kernel: Kernel, device: DeviceCapabilities) -> Changes:
    schedule = kernel.schedule
    if device.gpu:
        for threads in _around(schedule.threads, least=32):
            yield {"threads": threads, "row_threads": 1 if schedule.across else threads}
    elif kernel.rows > 1:
        if schedule.lanes > 4:
            yield {"lanes": schedule.lanes // 2, "grain": schedule.grain // 2}
        if 0 < 4 * schedule.grain <= kernel.rows:
            yield {"grain": 4 * schedule.grain}


def _product(kernel: Kernel, device: DeviceCapabilities) -> Changes:
    assert kernel.product is not None
    schedule, (_, whole_m, whole_n, whole_k) = kernel.schedule, kernel.product.shape
    if not schedule.tile:
        return
    (m, n, k), (rows, columns) = schedule.tile, schedule.registers
    slabs = [{"tile": (m, n, depth)} for depth in _around(k, least=4) if min(depth, k) < whole_k]
    if device.gpu:
        for changes in (*slabs, *_product_blocks(schedule)):
            if not schedule.staged or shared_bytes(kernel.scheduled(**changes)) <= device.shared_bytes:
                yield changes
        return
    yield from slabs

    def fitted(m: int, n: int, rows: int = rows, columns: int = columns) -> dict[str, Any]:
        tile = math.ceil(m / rows) * rows, math.ceil(n / columns) * columns, k
        return {"tile": tile, "registers": (rows, columns)}

    yield from (fitted(height, n) for height in _around(m) if min(height, m) < whole_m)
    yield from (fitted(m, width) for width in _around(n) if min(width, n) < whole_n)
    vectors, sums = columns // schedule.lanes, device.vector_registers * 3 // (4 * kernel.product.dtype.parts)
    for count in (vectors - 1, vectors + 1):
        if 1 <= count <= sums:
            yield fitted(m, n, min(sums // count, 12), count * schedule.lanes)


def _product_blocks(schedule: Schedule) -> Changes:
    """Half of the tile, more or fewer teams, and the other number of slabs in flight."""
    m, n, k = schedule.tile
    for tile in ((m // 2, n, k), (m, n // 2, k)):
        yield {"tile": tile, "threads": schedule.threads // 2}
    for teams in _around(schedule.row_threads):
        yield {"row_threads": teams, "threads": schedule.threads // schedule.row_threads * teams}
    if schedule.staged:
        yield {"pipeline": 3 - schedule.pipeline}


def _matrix_tiles(kernel: Kernel, device: DeviceCapabilities) -> Changes:
    """The pass suggests each tile that the copy engine can fill, so only what goes with that tile moves."""
    schedule = kernel.schedule
    m, n, k = schedule.tile
    if schedule.pipeline > 1:
        yield from [{"cluster": 1}] * (schedule.cluster > 1)
        yield from [{"pipeline": schedule.pipeline - 1}] * (schedule.pipeline > 3)
        return
    for tile, (rows, columns) in (((128, 64), (32, 32)), ((64, 128), (32, 32)), ((128, 64), (64, 32))):
        if tile != (m, n) or (rows, columns) != schedule.registers:
            yield {
                "tile": (*tile, k),
                "registers": (rows, columns),
                "threads": 32 * math.prod(tile) // (rows * columns),
            }
