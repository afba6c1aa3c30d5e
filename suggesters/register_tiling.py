"""Register tiling."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from typing import Any

from tensorc.ir import index
from tensorc.ir.jamming import COMPONENTS, LEAST_TERMS, LONG_AXIS, has_plain_dots, jammed, run_length, written_out
from tensorc.ir.nest import Kernel, trips
from tensorc.ir.partition import SHORT
from tensorc.ir.scalar import Expr
from tensorc.ir.target import DeviceCapabilities, Target
from tensorc.lowering.hoisting import Hoisted
from tensorc.lowering.vectors import widest_vector
from tensorc.registry import Suggester, Suggestion
from tensorc.schedule.autotune.neighbours import around
from tensorc.schedule.cost import THREADS_TO_FILL
from tensorc.schedule.in_loop import SURE_GAIN
from tensorc.schedule.instructions import instructions, power_of_two, widest

_LEAST_BYTES = 1 << 24
"""Fewer loads do not repay the time that longer code takes to compile."""
_LEAST_RUN_BYTES = 1 << 20
_LEAST_REUSE = 12
"""The bytes that a kernel loads for each that it must move. Below that it waits for memory, not for its loads."""
_LONG_SWEEP = 64
_LEAST_DOT_TERMS = 256
_LEFT = 0.7
"""The most of its loads, or of its instructions, that a tile may keep."""
_FEWER_LOADS = 3
"""The cost model counts a value once for all the rows that share it, which only a register tile brings near."""
_MOST_INSTRUCTIONS = 480
_MOST_WORDS = 72
"""The registers that a tile may keep filled throughout a sweep."""
_STRIP = 512
"""The rows that a CPU takes together, where they are adjacent bytes."""
_BLOCK, _WARP, _LINE_THREADS = 256, 32, 8


class RegisterTiling(Suggester):
    """Let a thread or a SIMD lane compute several elements of a map, or several rows, where they have much in common.

    That is then loaded or computed once, as a stencil's overlapping taps are, the points of pairwise distances, and the
    factor of a force's three components. Each element keeps its own operations, in their order.
    """

    name = "register_tiling"
    phase = ("schedule", "schedule_in_loop")
    order = 165
    trusted = True

    def suggest(self, kernel: Kernel, target: Target) -> Iterator[Suggestion]:
        device = target.capabilities
        if target.scope == "device" and device.gpu and (changes := _in_runs(kernel, device)):
            description = f"{changes['registers'][1]} rows in registers, which read their narrow elements in one access"
            yield Suggestion(description, functools.partial(kernel.scheduled, **changes), _FEWER_LOADS)
            return
        if (registers := _tile(kernel, target)) == (1, 1):
            return
        description = f"{registers[0]} x {registers[1]} in registers"
        if target.scope != "device":
            yield Suggestion(description, functools.partial(kernel.scheduled, registers=registers), SURE_GAIN)
            return
        tiled = jammed(kernel.scheduled(registers=registers))
        changes = {"registers": registers, "grain": math.ceil(kernel.schedule.grain * tiled.rows / kernel.rows)}
        if kernel.schedule.across or not _runs_along(tiled, device):
            changes |= {"across": True, "unroll": 1, "tile": (), "staged": False, "joined": False}
            changes |= _across(tiled, device)
            if not device.gpu and _steps_through(tiled):
                changes["unroll"] = _STRIP // _across(tiled, device)["lanes"]
        yield Suggestion(description, functools.partial(kernel.scheduled, **changes), _FEWER_LOADS)

    def neighbours(self, kernel: Kernel, target: Target) -> Iterator[dict[str, Any]]:
        lines, columns = kernel.schedule.registers
        if kernel.form in ("map", "row") and lines * columns > 1:
            yield from ({"registers": (count, columns)} for count in around(lines) if len(kernel.axes) > 1)
            yield from ({"registers": (lines, count)} for count in around(columns))


def _in_runs(kernel: Kernel, device: DeviceCapabilities) -> dict[str, Any]:
    """For a GPU's sums down the columns of a narrow array. A block takes fewer of them if that fills the device."""
    if kernel.form != "row" or kernel.scans or kernel.in_order or len(kernel.sweeps) > 1 or kernel.sweeps[0].stores:
        return {}
    if kernel.length < _LONG_SWEEP or kernel.bytes < _LEAST_RUN_BYTES or (count := run_length(kernel)) == 1:
        return {}
    side_by_side = min(max(power_of_two(kernel.rows / count / device.units) // 2, 2), _LINE_THREADS)
    wanted = min(device.units * THREADS_TO_FILL * count / kernel.rows, kernel.length / 8)
    team = min(power_of_two(wanted), max(min(2 * _BLOCK, device.max_threads) // side_by_side, 1))
    threads = min(max(_BLOCK, team * side_by_side), device.max_threads)
    shape = {"across": True, "threads": threads, "row_threads": team, "lanes": 1, "unroll": 4}
    return shape | {"registers": (1, count), "staged": False}


def _tile(kernel: Kernel, target: Target) -> tuple[int, int]:
    """A short axis whole if its rows share their work, and a few positions of a long one if they share their loads."""
    if target.scope == "thread" and not target.capabilities.gpu and has_plain_dots(kernel):
        return _of_dots(kernel, target.capabilities)
    if kernel.form not in ("map", "row") or kernel.scans or kernel.in_order:
        return 1, 1
    counts = dict.fromkeys((index.ZERO, index.ZERO, *kernel.axes)[-2:], 1)
    short = [var for var in kernel.axes[-2:] if index.extent(var) <= COMPONENTS]
    if kernel.length > SHORT and kernel.rows * kernel.length >= LEAST_TERMS:
        counts |= {var: index.extent(var) for var in short[-1:] if _shares_work(kernel, var)}
    if target.scope == "device" and _is_bound_by_loads(kernel, target.capabilities):
        # What columns share is the same in every lane, and costs so little that only a long sweep gains.
        axes = kernel.axes[-2:] if kernel.length >= _LONG_SWEEP else kernel.axes[-2:-1]
        for var in (var for var in axes if index.extent(var) >= LONG_AXIS):
            count = max(_copies(kernel, var, target.capabilities) // power_of_two(math.prod(counts.values())), 1)
            if _loaded_bytes(kernel, var, count) <= _LEFT * _loaded_bytes(kernel):
                counts[var] = count
                break
    lines, columns = (1, *counts.values())[-2:]
    return lines, columns


def _of_dots(kernel: Kernel, device: DeviceCapabilities) -> tuple[int, int]:
    """For a lane's own matrices. The sums fill half the registers, and hide each other's latency."""
    if len(kernel.axes) < 2 or kernel.limits or kernel.terms < _LEAST_DOT_TERMS:
        return 1, 1
    sums = max(device.vector_registers // 2 // sum(x.attr.dtype.parts for x in kernel.dots), 1)
    columns = min(sums, 4, kernel.shape[-1])
    return min(sums // columns, 4, kernel.shape[-2]), columns


def _packed_streams(kernel: Kernel) -> list[Expr]:
    """Where it reads bytes that each hold no more than a few of its terms. They must come in the order of memory."""
    terms = kernel.rows * kernel.length * (kernel.length >= _LONG_SWEEP)
    return [at for array, at in kernel.accesses if array.dtype.itemsize == 1 and 0 < terms <= COMPONENTS * array.size]


def _shares_work(kernel: Kernel, var: Expr) -> bool:
    work = {x: instructions([x]) * trips(x.free - {*kernel.axes}) for x in kernel.usual_exprs if x.op != "load"}
    if any(var not in at.free for at in _packed_streams(kernel)):
        return True  # its rows take the numbers that are packed in one element
    return sum(n if var in x.free else n / index.extent(var) for x, n in work.items()) <= _LEFT * sum(work.values())


def _is_bound_by_loads(kernel: Kernel, device: DeviceCapabilities) -> bool:
    """A CPU keeps up with the loads of a map, and has too few registers to gain by sharing them."""
    if any(sweep.stores and sweep.length > SHORT for sweep in kernel.sweeps):
        return False  # lanes must run along what it stores
    if _packed_streams(kernel):
        return False
    if not device.gpu and not kernel.limits.keys().isdisjoint(kernel.axes):
        return False  # a tile would run to the bound of an axis, and not to its true length
    if not kernel.sweeps and (
        kernel.schedule.lanes >= 8 or any(Hoisted.find(kernel.exprs, x) for x in kernel.axes[-1:])
    ):
        return False  # its lanes share more than a tile would: wide loads of narrow elements, or random draws
    is_enough = _loaded_bytes(kernel) >= max(_LEAST_BYTES, _LEAST_REUSE * kernel.bytes)
    return is_enough and (device.gpu or bool(kernel.sweeps))


def _loaded_bytes(kernel: Kernel, var: Expr = index.ZERO, count: int = 1) -> float:
    """By all the rows, if `count` neighbours along `var` share their loads. Only lines share those that overlap."""
    found = {}
    for x in (x for x in kernel.usual_exprs if x.op == "load"):
        (parts, offset), step = index.terms(x.args[0]), index.stride(x.args[0], var)
        overlaps = step == 0 or (step is not None and var is not kernel.axes[-1])
        for copy in range(count):
            place = offset + copy * (step or 0) if overlaps else (offset, copy)
            found[x.attr, place, *parts.items()] = x.dtype.itemsize * trips(x.free - {*kernel.axes})
    return kernel.rows * sum(found.values()) / count


def _copies(kernel: Kernel, var: Expr, device: DeviceCapabilities) -> int:
    """As many as the registers hold, if the code stays short and the device full."""
    exprs, positions = written_out(kernel).usual_exprs, {sweep.position for sweep in kernel.sweeps}
    own = [x for x in exprs if var in x.free]
    kept = [x for x in own if x.op in ("load", "pick") and positions and positions.isdisjoint(x.free)]
    words = sum(x.dtype.itemsize for x in kept) / 4
    work = instructions(x for x in own if x.op != "load")
    most = min(_MOST_WORDS / max(words, 1), _MOST_INSTRUCTIONS / max(work, 1))
    if device.gpu:
        most = min(most, max(kernel.rows * min(kernel.length, _BLOCK // 2) / (device.units * THREADS_TO_FILL), 2))
    return min(power_of_two(math.floor(most) + 1) // 2, 8 if device.gpu else 4 if var is kernel.axes[-1] else 6)


def _runs_along(tiled: Kernel, device: DeviceCapabilities) -> bool:
    """Whether lanes do better along its rows: these are too few, or read data of their own that lies that way."""
    own = [at for _, at in tiled.accesses if trips(at.free) >= tiled.rows * tiled.length]
    is_streamed = any(index.stride(at, sweep.position) for at in own for sweep in tiled.sweeps)
    return is_streamed or not tiled.axes or tiled.shape[-1] < device.vector_bytes // 2


def _steps_through(tiled: Kernel) -> bool:
    return bool(tiled.axes) and any(index.stride(at, tiled.axes[-1]) == 1 for at in _packed_streams(tiled))


def _across(tiled: Kernel, device: DeviceCapabilities) -> dict[str, Any]:
    """Neighbours take neighbouring rows. On a GPU as many threads share each as it takes to fill the device."""
    if not device.gpu:
        return {"lanes": device.vector_bytes // widest(tiled.exprs, tiled.axes[-1:])}
    threads, lanes = min(_BLOCK, device.max_threads), 1
    wanted = min(2 * device.units * THREADS_TO_FILL / tiled.rows, tiled.length / 16)
    # Threads that share a row load from places this many bytes apart, so a warp should hold few of them.
    apart = [
        x.dtype.itemsize * abs(index.stride(at, y.position) or 0) for x, at in tiled.accesses for y in tiled.sweeps
    ]
    team = min(power_of_two(wanted), max(threads // min(power_of_two(max(apart, default=0) / 8), _WARP), 1))
    if team == 1 and len(tiled.sweeps) == 1:
        along = tiled.sweeps[0].position
        most = device.vector_bytes // widest(tiled.exprs, [along])
        lanes = widest_vector([at for _, at in tiled.accesses], along, most)
    return {"threads": threads, "row_threads": team, "lanes": lanes}
