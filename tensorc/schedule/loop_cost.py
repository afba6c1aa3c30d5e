"""What one step of a resident loop costs, when lanes or threads take a row each and when they share one."""

from __future__ import annotations

import math
from collections.abc import Collection

from ..ir import index
from ..ir.nest import SMALL, Array, Call, Kernel, Repeat, is_direct, trips
from ..ir.scalar import Expr
from ..ir.target import DeviceCapabilities
from ..ir.tiles import tiled
from ..ir.walk import walk
from .instructions import function_instructions, instructions
from .team_tiles import is_worth_tiling

INNER_STEPS = 16
"""What a loop within a loop is taken to run."""
_CYCLE = 0.5e-9
_WAIT = 4
"""Cycles from one instruction of a GPU thread to its next."""
_BARRIER = 60
_LANES_A_UNIT = 64
_RAGGED_LINE = 40
"""What its masked tail costs. A masked store also holds up the next load of those elements."""


def varying(repeat: Repeat, known: Collection[Array]) -> set[Array]:
    """The arrays of a row that differ between the rows of one vector, given those that are `known` to."""
    found = set(known)
    while True:
        count = len(found)
        for call in repeat.calls:
            found.update(_varying_results(call, found))
        if repeat.conditional and repeat.states[-1].array in found:
            found.update(state.array for state in repeat.states)
        if len(found) == count:
            return found


def _varying_results(call: Call, found: set[Array]) -> list[Array]:
    kernel = call.kernel
    own = {array for array, given in zip(kernel.arrays, call.arrays) if given in found}
    if not own:
        return []
    if inner := kernel.repeat:
        states = varying(inner, [x.array for x in (*inner.captures, *inner.states) if x.whole in own])
        return [call.arrays[kernel.arrays.index(x.whole)] for x in inner.states if x.array in states]

    def differs(x: Expr) -> bool:
        return x.op == "pick" or (x.op == "load" and x.attr[0] in own)

    differing = [store.array for store in kernel.stores if any(map(differs, walk(store.exprs)))]
    return [call.arrays[kernel.arrays.index(array)] for array in differing]


def by_row(repeat: Repeat) -> list[Array]:
    """The arrays that lie elsewhere for each row."""
    return [window.array for window in (*repeat.captures, *repeat.states) if window.start is not index.ZERO]


def largest(kernel: Kernel) -> int:
    """The most elements that one call of a loop takes at once."""
    assert kernel.repeat is not None
    calls = [call.kernel for call in kernel.repeat.body]
    return max((each.rows * (largest(each) if each.repeat else each.length) for each in calls), default=1)


def _work(kernel: Kernel) -> int:
    """The instructions of one thread that does it all. A length that is data is taken to be half its bound."""
    if kernel.repeat:
        return kernel.rows * INNER_STEPS * (1 + sum(_work(call.kernel) for call in kernel.repeat.body))
    steps = sum(function_instructions(scan.step) for scan in kernel.scans) + 2
    products = 2 * kernel.terms
    whole = sum(trips(x.free) * instructions([x]) for x in kernel.usual_exprs) + kernel.rows * kernel.length * steps
    return (whole >> len(kernel.limits)) + products


def most_work(kernel: Kernel) -> float:
    """The same if every loop takes all the steps that it may."""
    if not kernel.repeat:
        return _work(kernel)
    setup, body = (sum(most_work(x.kernel) for x in calls) for calls in (kernel.repeat.setup, kernel.repeat.body))
    return kernel.rows * (setup + (kernel.repeat.most or math.inf) * (1 + body))


def _scattered(repeat: Repeat, differing: set[Array], apart: Collection[Array]) -> int:
    """Accesses in a step that rows cannot make together: at indices that differ, or in arrays that lie `apart`."""
    count = 0
    for call in repeat.body:
        kernel, given = call.kernel, dict(zip(call.kernel.arrays, call.arrays))
        if kernel.repeat:
            windows = (*kernel.repeat.captures, *kernel.repeat.states)
            inner, far = ([x.array for x in windows if given[x.whole] in group] for group in (differing, apart))
            count += kernel.rows * INNER_STEPS * _scattered(kernel.repeat, varying(kernel.repeat, inner), far)
            continue
        for array, at in kernel.accesses:
            is_data = any(x.op == "load" and given[x.attr[0]] in differing for x in walk([at]))
            count += trips(at.free) * (is_data or given[array] in apart)
    return count


def gathers(kernel: Kernel) -> bool:
    """Whether neighbouring rows or positions read or write at places that follow from data."""
    if kernel.repeat:
        return bool(_scattered(kernel.repeat, varying(kernel.repeat, by_row(kernel.repeat)), ()))
    inner = [*kernel.axes[-1:], *(sweep.position for sweep in kernel.sweeps)]
    return any(not is_direct(at, index.ZERO, var) for _, at in kernel.accesses for var in inner)


def _shared_work(kernel: Kernel, width: int, gpu: bool) -> float:
    """The instructions of each of `width` lanes or threads that share a kernel."""
    if kernel.repeat and kernel.rows == 1:
        return INNER_STEPS * sum(_shared_work(call.kernel, width, gpu) for call in kernel.repeat.body)
    elements = kernel.rows * kernel.length
    used = 1 if kernel.in_order or (gathers(kernel) and not gpu) else min(width, elements)
    waits = (_BARRIER // _WAIT if gpu else 10) * (elements > 1) * (1 + len(kernel.sweeps) + 2 * len(kernel.scans))
    return (_work(kernel) - _saved_by_tiles(kernel)) / used + waits + _ragged_lines(kernel) * _RAGGED_LINE * (not gpu)


def _ragged_lines(kernel: Kernel) -> int:
    """How often lanes run along a length that is data."""
    inner = [sweep.position for sweep in kernel.sweeps] or kernel.axes[-1:]
    outer = set(kernel.axes) - set(inner)
    return sum(var in kernel.limits for var in inner) * trips(outer) >> len(outer & kernel.limits.keys())


def _saved_by_tiles(kernel: Kernel) -> float:
    """Register tiles spare a term most of its loads, for the price of packing the operands."""
    if not is_worth_tiling(kernel):
        return 0
    shapes = (product.shape for product in tiled(kernel).products)
    return sum(batch * (1.5 * m * n * k - 4 * (m * k + k * n + 2 * m * n)) for batch, m, n, k in shapes)


def step_seconds(kernel: Kernel, device: DeviceCapabilities) -> float:
    repeat, schedule = kernel.repeat, kernel.schedule
    assert repeat is not None
    if repeat.is_chain:
        seconds = kernel.bytes / device.bandwidth + 2 * kernel.flops / device.flops
        return seconds * (device.vector_bytes if schedule.across else 1)
    if schedule.across:
        large = [x for x in by_row(repeat) if x.size > (SMALL if device.gpu else 1)]
        apart = large if device.gpu else [x.array for x in repeat.captures if x.array in large]
        scattered = _scattered(repeat, varying(repeat, by_row(repeat)), apart) * (
            8 if device.gpu else 2 * schedule.lanes
        )
        work = 1.0 + sum(_work(call.kernel) for call in repeat.body) + scattered
    else:
        width = schedule.threads if device.gpu else device.vector_bytes // 4
        work = 1.0 + sum(_shared_work(call.kernel, width, device.gpu) for call in repeat.body)
    if device.gpu:
        threads = kernel.rows * schedule.row_threads * max(32 // schedule.threads, 1)
        crowding = max(threads / device.units, schedule.threads) / _LANES_A_UNIT
        return work * max(_WAIT, crowding) * _CYCLE
    strips = math.ceil(kernel.rows / schedule.lanes)
    return work * strips * _CYCLE / 2 / (math.sqrt(min(strips, device.units)) if schedule.grain else 1)
