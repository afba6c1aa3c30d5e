"""A loop in one kernel. A GPU block or a CPU thread shares a row's work, or else each thread or lane has a row.

The kernels of its body are written one after another. Single numbers stay in registers, where each thread of a block
computes its own copy, and a barrier stands only between kernels that touch the same array.
"""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import functools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence

from .. import mathlib
from ..ir import index
from ..ir.dtypes import INDEX, bool_, int32, int64
from ..ir.jamming import jammed
from ..ir.nest import FAULT, Array, Call, Kernel, Repeat, Window, copy_kernel, load, stores_lines
from ..ir.scalar import TRUE, Expr, constant, variable
from ..ir.statements import BLOCK, THREAD, Barrier, For, Procedure, smaller
from ..ir.target import DeviceCapabilities
from ..schedule.loop_cost import varying
from . import cpu, nests
from .allocation import Place, Rooms, relocated
from .emitter import Emitter
from .rows import Replicas, Serial
from .side_exits import with_side_exits

Places = Mapping[Array, Place]
_LEAST_MOVED = 256


def lower(kernel: Kernel, device: DeviceCapabilities) -> Procedure:
    schedule, wholes = kernel.schedule, kernel.arrays
    if device.gpu and not schedule.across:
        shared = tuple(dataclasses.replace(x, space="team") if x.written else x for x in wholes)
        kernel = dataclasses.replace(kernel, arrays=shared)
    out, each = Emitter(kernel, schedule.lanes), schedule.threads // schedule.row_threads
    each = each if device.gpu else math.ceil((schedule.grain or kernel.rows) / schedule.lanes) * schedule.lanes
    writer = _Writer(out, device, math.ceil(kernel.rows / each), schedule.threads)
    places = {whole: Place((array,)) for whole, array in zip(wholes, kernel.arrays)}
    (row,), rows = kernel.axes or [variable("replica", INDEX, 1)], out.count(kernel.axes, "replicas")
    run = functools.partial(writer.row, kernel, places, in_team=not schedule.across)
    if device.gpu:
        number = out.let("replica", BLOCK * each + THREAD if schedule.across else BLOCK)
        out.bind(row, number)
        with out.when(number < rows if schedule.across else TRUE):
            run()
    else:
        start, stop = cpu.task_range(out, "replica", BLOCK, each, rows)
        with writer.vectors(row, start, stop):
            run()
    return out.procedure(writer.rooms.blocks)


def _masked(places: Places, repeat: Repeat, mask: Expr) -> Places:
    return {**places, **{window.array: places[window.array].masked(mask) for window in repeat.states}}


def _moved(repeat: Repeat) -> list[Array]:
    """The arrays that are worth trading places."""
    moves = [x.arrays for x in repeat.body if x.moves and x.arrays[0].size > _LEAST_MOVED]
    return list(dict.fromkeys(x for pair in moves for x in pair))


class _Writer:
    def __init__(self, out: Emitter, device: DeviceCapabilities, blocks: int, threads: int) -> None:
        assert out.kernel is not None and out.kernel.repeat is not None
        self.out, self.device, self.threads = out, device, threads
        self._schedule = out.kernel.schedule_in_loop
        self.more = out.workspace("more", int32, 1, "signals") if out.kernel.repeat.conditional else None
        block, self.thread = variable("#block", INDEX, blocks), variable("#thread", INDEX, threads)
        out.known |= {block: BLOCK, self.thread: THREAD}
        out.seats = blocks * threads
        self.rooms = Rooms(out, device, blocks, block, self.thread)
        self.lanes_take: Replicas | None = None
        self._read: set[Array] = set()
        self._written: set[Array] = set()
        """What the block's threads have touched since their last barrier."""

    @contextlib.contextmanager
    def vectors(self, row: Expr, start: Expr, stop: Expr) -> Iterator[None]:
        """Run over rows, as many at once as there are lanes. Those past the last compute, and change nothing."""
        out, outer = self.out, (self.out.checking, self.lanes_take)
        with out.loop("replica", start, stop, 1 if out.lane is None else index.extent(out.lane)) as at:
            out.checking = out.bind_lanes(row, at, stop)
            if out.lane is not None:
                out.known[out.lane], self.lanes_take = (
                    out.lane,
                    Replicas(row, at, smaller(at + index.extent(out.lane), stop)),
                )
            yield
        out.checking, self.lanes_take = outer

    def row(self, kernel: Kernel, wholes: Places, in_team: bool, row: Mapping[Expr, Expr] = {}) -> None:
        """One row's loop, from its first states to its last. `row` renames the variable that counts the rows."""
        out, repeat = self.out, kernel.repeat
        assert repeat is not None

        def outside(window: Window) -> Place:
            (start,) = index.substitute([window.start], row)
            return wholes[window.whole].shifted(
                start, self.lanes_take is not None and self.lanes_take.var in start.free
            )

        given = {window.array: outside(window) for window in (*repeat.captures, *repeat.states)}
        places = self._places(kernel, given, in_team) | ({FAULT: wholes[FAULT]} if FAULT in wholes else {})

        def move(windows: Iterable[Window], inward: bool, mask: Expr = TRUE) -> None:
            for array in (x.array for x in windows if places[x.array].arrays != given[x.array].arrays):
                ends = [given[array], places[array].masked(mask)][:: 1 if inward else -1]
                self._kernel(copy_kernel(array), ends, in_team)

        move(repeat.captures, inward=True)
        if repeat.start is not None:
            with self._only_if(repeat.start.ne(0), in_team) as mask:
                move(repeat.states, inward=True, mask=mask)
        with self._only_if(TRUE if repeat.start is None else repeat.start.eq(0), in_team) as mask:
            self._calls(repeat.setup, _masked(places, repeat, mask), in_team)
        self._wait(in_team)
        goes_on = self._steps(repeat, places, in_team)
        move(repeat.states, inward=False)
        if self.more and repeat.start is not None:
            out.put(self.more, index.ZERO, constant(1, int32), goes_on)

    def _may_skip(self, in_team: bool) -> bool:
        """Whether code may be branched around. Otherwise it always runs, with a mask on what it stores."""
        return not (in_team and self.device.gpu) or "skips_barriers" in self.device.features

    @contextlib.contextmanager
    def _only_if(self, condition: Expr, in_team: bool) -> Iterator[Expr]:
        """Yields the mask."""
        with self.out.when(condition if self._may_skip(in_team) else TRUE):
            yield TRUE if self._may_skip(in_team) else condition
        if condition is not TRUE and self._may_skip(in_team):
            self._wait(in_team)

    def _places(self, kernel: Kernel, given: Places, in_team: bool) -> dict[Array, Place]:
        repeat = kernel.repeat
        assert repeat is not None
        states, places = [window.array for window in repeat.states], dict(given)
        # A state that a loop within a row works out from shared values alone is shared too.
        is_fresh = repeat.start is None and kernel.rows > 1
        differing = varying(repeat, [x for x in given if given[x].varies and not (is_fresh and x in states)])
        used = [array for call in repeat.calls for array in call.arrays if array != FAULT]
        stored = collections.Counter[Array]()
        for call in repeat.body:
            stored.update(dict.fromkeys(call.written, call.kernel.rows * call.kernel.length))
        rotating = (
            {}
            if self.device.gpu
            else self.rooms.rotating(_moved(repeat) if self.out.lane is None or not differing else [])
        )
        places |= rotating
        for array in sorted(
            {*states, *used} - {*rotating}, key=lambda x: (x.size, -stored[x], [*states, *used].index(x))
        ):
            is_kept = array in given and (given[array].is_variable or not array.size)
            stays = array.size > 1 and (array not in states or array in repeat.records or not self._moves(kernel))
            if array not in given:
                places[array] = self.rooms.new(array, in_team, array in differing)
            elif not is_kept and not stays:
                places[array] = self.rooms.near(array, in_team, array in differing) or given[array]
        return places

    def _moves(self, kernel: Kernel) -> bool:
        """Whether a loop's states are worth bringing nearer: those of one row within a row are near already."""
        return kernel.rows > 1 or (kernel.repeat is not None and kernel.repeat.start is not None)

    def _steps(self, repeat: Repeat, places: Places, in_team: bool) -> Expr:
        """Returns whether the loop would go on."""
        out, goes_on, checking = self.out, TRUE, self.out.checking
        if repeat.conditional:
            flag = places[repeat.states[-1].array]
            goes_on = mathlib.decode(flag.load(index.ZERO, 0), bool_)
            goes_on &= checking if flag.varies or not out.varies(checking) else TRUE
        start = constant(0, int64) if repeat.start is None else repeat.start
        stop = None if repeat.stop is None else out.value(repeat.stop)
        with out.block() as body:
            step, active = variable(out.name("step"), int64), goes_on if out.varies(goes_on) else TRUE
            out.bind(repeat.step, step)
            if not self._may_skip(in_team):
                active = goes_on & checking & (TRUE if stop is None else step < stop)
            if active is not TRUE:
                out.checking = active = out.copy("active", active)
                out.known[active] = active
            self._calls(repeat.body, _masked(places, repeat, active), in_team)
            self._wait(in_team)
        out.checking = checking
        out.add(For(step, start, stop, index.literal(1), tuple(body), condition=goes_on))
        return goes_on

    def _calls(self, calls: Sequence[Call], places: Places, in_team: bool) -> None:
        write = functools.partial(self._call, places=places, in_team=in_team)
        if "jumps" in self.device.features and self.out.lane is None:
            return with_side_exits(self.out, calls, write)
        for call in calls:
            write(call)

    def _call(self, call: Call, places: Places, in_team: bool) -> None:
        out, given = self.out, [places[array] for array in call.arrays]
        if call.kernel.is_copy and len({dataclasses.replace(x, mask=TRUE) for x in given}) == 1:
            return
        if call.moves and all(x.turn is not None for x in given):
            turns = [out.known[x.turn] for x in given if x.turn is not None]
            return out.assign(turns, turns[::-1])
        with out.assuming():
            for own, value in zip(call.kernel.scalars, out.values(call.scalars)):
                out.bind(own, value)
            self._kernel(call.kernel, given, in_team)

    def _kernel(self, kernel: Kernel, given: list[Place], in_team: bool) -> None:
        out, places = self.out, dict(zip(kernel.arrays, given))
        if not any(array.size for array in kernel.arrays if array.written):
            return
        self._order(places, in_team)
        if kernel.repeat:
            return self._loop(kernel, places, in_team)
        if not in_team or _is_serial(kernel, self.device):
            kernel = jammed(self._schedule(kernel, "thread", 0))
            varies = any(place.varies for place in given)
            moved = relocated(kernel, places, self.thread.eq(0) if in_team and self.device.gpu else TRUE)
            if kernel.is_copy and not kernel.axes:
                with out.assuming():
                    values = {x: out.read(x) for x in moved.exprs if x.op == "load"}
                    out.known.update(values)
                    return out.write(moved.stores)
            with out.within(moved), self._lanes_if(varies), self._alone(moved, in_team):
                Serial(out, moved, lambda like: self.rooms.new(like, False, varies), self.lanes_take).each_row(
                    moved.axes
                )
        else:
            spare = max(self.rooms.shared_bytes - out.shared_bytes, 0)
            moved = relocated(kernel, places).scheduled(threads=self.threads)
            self._in_team(jammed(self._schedule(moved, "team", spare)))

    @contextlib.contextmanager
    def _lanes_if(self, varies: bool) -> Iterator[None]:
        lane, self.out.lane = self.out.lane, self.out.lane if varies else None
        yield
        self.out.lane = lane

    def _alone(self, kernel: Kernel, in_team: bool) -> contextlib.AbstractContextManager[None]:
        """The other threads of a block skip what only its first one would store."""
        skips = in_team and self.device.gpu and not any(store.array.space == "private" for store in kernel.stores)
        return self.out.when(THREAD.eq(0) if skips else TRUE)

    def _in_team(self, kernel: Kernel) -> None:
        out, device, turns = self.out, self.device, nests.turns(kernel, self.device)
        schedule, warp = kernel.schedule, device.shuffle_width
        with out.within(kernel, 1 if device.gpu else schedule.lanes):
            if turns == 1 and kernel.sweeps and schedule.row_threads <= warp and self.threads > 4 * warp:
                return self._in_first_warps(kernel)
            if turns == 1:
                nests.write(out, kernel, device)
                return None
            with out.loop("turn", 0, out.size("turns", turns)) as out.task:
                nests.write(out, kernel, device)
                if device.gpu and schedule.row_threads > warp:
                    out.add(Barrier())

    def _in_first_warps(self, kernel: Kernel) -> None:
        """The warps that have no row would only take turns from those that do. They are told the single results."""
        out, warp = self.out, self.device.shuffle_width
        variables = [store.array for store in kernel.stores if store.array.is_variable]
        told = [out.array("told", x.dtype.storage.register, 1, "shared") for x in variables]
        with out.when(math.ceil(kernel.rows * kernel.schedule.row_threads / warp) * warp > THREAD):
            nests.write(out, kernel, self.device)
            for own, shared in zip(variables, told):
                out.put(shared, index.ZERO, load(own, index.ZERO), THREAD.eq(0))
        if variables:
            self._wait(True)
        for own, shared in zip(variables, told):
            out.put(own, index.ZERO, load(shared, index.ZERO))

    def _loop(self, kernel: Kernel, wholes: Places, in_team: bool) -> None:
        out, device = self.out, self.device
        shared = kernel.scheduled(across=False, threads=self.threads, row_threads=self.threads)
        schedule = self._schedule(shared, "team" if in_team and kernel.rows > 1 else "thread", 0).schedule
        if kernel.rows == 1:
            with out.within(kernel):
                return self.row(kernel, wholes, in_team)
        (own,) = kernel.axes
        row = variable(f"member{len(out.known)}", INDEX, kernel.rows)
        rows = index.literal(kernel.rows) if kernel.rows <= 16 else out.sizes.argument("members", kernel.rows)
        apart, lanes = schedule.across, schedule.lanes
        with out.within(kernel, lanes):
            if lanes > 1:
                with self.vectors(row, index.ZERO, rows):
                    return self.row(kernel, wholes, False, {own: row})
            first, stride = (THREAD, self.threads) if apart and device.gpu else (index.ZERO, 1)
            with out.loop("member", first, rows, stride) as at:
                out.bind(row, at)
                self.row(kernel, wholes, in_team and not apart, {own: row})
                self._wait(in_team and not apart)

    def _order(self, places: Places, in_team: bool) -> None:
        """Wait for the block if this kernel reads what another thread may be writing, or the other way round."""
        if not (in_team and self.device.gpu):
            return
        touched = [(own, place.arrays[0]) for own, place in places.items() if not place.is_private and own != FAULT]
        read, written = ({x for own, x in touched if own.written == side and x.written} for side in (False, True))
        if self._written & (read | written) or self._read & written:
            self._wait(in_team)
        self._read |= read
        self._written |= written

    def _wait(self, in_team: bool) -> None:
        if in_team and self.device.gpu and self.out.statements[-1:] != [Barrier(is_global=True)]:
            self.out.add(Barrier(is_global=True))
        if in_team:
            self._read, self._written = set(), set()


def _is_serial(kernel: Kernel, device: DeviceCapabilities) -> bool:
    """Whether there is nothing to share. What stores one number is run by every thread, since each keeps it."""
    gathers_one = any(store.array.size == 1 for store in kernel.stores) and kernel.rows > 1
    is_ordered = kernel.in_order and (device.gpu or not stores_lines(kernel))
    has_one_row = kernel.rows == 1 and (kernel.length <= 4 or not all(scan.operator for scan in kernel.scans))
    return gathers_one or is_ordered or has_one_row or (not device.gpu and kernel.rows * kernel.length < 4)
