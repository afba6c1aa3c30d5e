"""The schedules of the kernels that a loop calls. They follow from what its row has: a thread, lanes or a block."""

from __future__ import annotations

import math

from ..ir import index
from ..ir.dtypes import INDEX
from ..ir.kernel import SMALL, Array, Kernel, stores_lines
from ..ir.scalar import Expr
from ..ir.target import DeviceCapabilities
from ..planning.cost import neighbours, roofline
from ..planning.instructions import power_of_two, widest
from ..planning.loop_cost import by_row, largest, varying
from .coarse import Coarse
from .vectors import is_wide

_WARP = 32


def lanes_across(kernel: Kernel, device: DeviceCapabilities) -> int:
    """How many rows of a loop one vector takes."""
    assert kernel.repeat is not None
    return device.vector_bytes // _widest_varying(kernel, by_row(kernel.repeat))


def _widest_varying(kernel: Kernel, known: list[Array]) -> int:
    assert kernel.repeat is not None
    differing, found = varying(kernel.repeat, known), 4
    for call in kernel.repeat.calls:
        own = {array for array, given in zip(call.kernel.arrays, call.arrays) if given in differing}
        if inner := call.kernel.repeat:
            windows = (*inner.captures, *inner.states)
            found = max(found, _widest_varying(call.kernel, [x.array for x in windows if x.whole in own]))
            continue
        seen: set[Expr] = set()
        for x in call.kernel.exprs:
            if (x.op == "load" and x.attr[0] in own) or not seen.isdisjoint(x.args):
                seen.add(x)
        # What a step only loads, stores or converts costs little at twice the width.
        arithmetic = [y for x in seen if x.op not in ("load", "cast") for y in (x, *x.args) if y in seen]
        if call in kernel.repeat.body:
            found = max([found, *(x.dtype.itemsize for x in arithmetic if x.dtype is not INDEX)])
    return found


def takes_a_row_each(kernel: Kernel, width: int) -> bool:
    """Whether the `width` threads or lanes of a row should each take a row of this loop within it."""
    return kernel.rows > 1 and (largest(kernel) <= SMALL // 4 or kernel.rows >= min(width, largest(kernel)))


def is_serial(kernel: Kernel, device: DeviceCapabilities) -> bool:
    """Whether there is nothing to share. What stores one number is run by every thread, since each keeps it."""
    gathers_one = any(store.array.size == 1 for store in kernel.stores) and kernel.rows > 1
    is_ordered = kernel.in_order and (device.gpu or not stores_lines(kernel))
    has_one_row = kernel.rows == 1 and (kernel.length <= 4 or not all(scan.jumps for scan in kernel.scans))
    return gathers_one or is_ordered or has_one_row or (not device.gpu and kernel.rows * kernel.length < 4)


def for_lanes(kernel: Kernel, device: DeviceCapabilities) -> Kernel:
    choices = []
    for across in [True] * bool(kernel.axes) + [False] * (bool(kernel.sweeps) and all(x.jumps for x in kernel.scans)):
        extent = index.extent(kernel.axes[-1]) if across else kernel.length
        lanes = min(device.vector_bytes // widest(kernel.exprs, neighbours(kernel, across)), power_of_two(extent))
        unroll = 4 if not across and extent >= 16 * lanes else 1
        choices.append(kernel.scheduled(across=across, lanes=lanes, unroll=unroll))
    return min(choices, key=lambda choice: roofline(choice, device))


def for_block(kernel: Kernel, threads: int, device: DeviceCapabilities) -> Kernel:
    """All of it in one pass where that fits, so that its loads wait for memory together."""
    if not all(scan.jumps for scan in kernel.scans):
        return kernel.scheduled(threads=threads, lanes=4)
    along = neighbours(kernel, across=not kernel.sweeps)
    moving = [(array, at, var) for array, at in kernel.accesses for var in along & at.free if array.size > SMALL]
    each = math.ceil(kernel.rows * kernel.length / threads)
    if not kernel.sweeps:
        is_worth = any(is_wide(at, var, 4) for _, at, var in moving) or any(Coarse.find(kernel.exprs, x) for x in along)
        lanes = 4 if each >= 4 and is_worth else 1
        return kernel.scheduled(threads=threads, lanes=lanes, unroll=min(math.ceil(each / lanes), 4))
    team = min(max(threads // power_of_two(kernel.rows), 1), power_of_two(kernel.length))
    team = min(team, power_of_two(kernel.length / 4)) if kernel.scans and team > _WARP else team
    if device.shuffle_width and kernel.length <= (8 if kernel.scans else 16) * _WARP:
        team = min(team, _WARP)  # which needs no barrier
    each = math.ceil(kernel.length / team)
    if kernel.scans:
        lanes = min(power_of_two(each), 8)
        return kernel.scheduled(
            across=False, threads=threads, row_threads=team, lanes=lanes, staged=team * lanes >= kernel.length
        )
    lanes = 4 if each >= 4 and all(is_wide(at, var, 4) for _, at, var in moving if index.stride(at, var)) else 1
    steps = math.ceil(each / lanes)
    return kernel.scheduled(
        across=False, threads=threads, row_threads=team, lanes=lanes, unroll=min(steps, 4), staged=steps <= 4
    )
