"""Maps and rows on a CPU: a task takes a tile of the index space, and SIMD lanes run across rows or along one."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence

from .. import mathlib
from ..ir import index
from ..ir.dtypes import INDEX
from ..ir.nest import Array, Kernel, Store, Sweep, is_direct
from ..ir.scalar import TRUE, Expr, variable
from ..ir.statements import first, permute, smaller
from ..ir.walk import walk
from ..schedule.collapsing import joined
from . import interleaving
from .accumulators import Accumulators
from .cache import Cache, cache
from .emitter import Emitter
from .hoisting import Hoisted
from .packing import packed
from .peeling import Interior
from .promotion import computed_in, is_costly, is_slow
from .rows import Body, Row
from .sizes import Size, pieces, size_of
from .transposing import turns

_STREAMS = 8
"""Positions of a sweep that a strip reads side by side. One short run at a time leaves memory mostly idle."""
_PAGE = 1024
"""Elements. Longer runs, and whole lines, need half as many streams."""
_MANY_ROWS = 1024
_LINE = 64
"""Bytes of a cache line."""
_CACHED_ROW = 1 << 16
"""Elements. A few such rows fit the second-level cache."""

Access = tuple[Array, Expr]


def write(out: Emitter, kernel: Kernel) -> int:
    """Returns the number of tasks."""
    kernel = joined(kernel) if kernel.schedule.joined else kernel
    return _across(out, kernel) if kernel.schedule.across else _along(out, kernel)


def each_vector(
    out: Emitter,
    var: Expr,
    start: Expr,
    stop: Expr,
    body: Callable[[Expr, Expr], None],
    unroll: int = 1,
    back: bool = False,
    hoisted: Hoisted | None = None,
    reads: Sequence[Expr] = (),
    upcoming: Sequence[Access] = (),
) -> None:
    """Run `var` from `start` to `stop`, calling `body(which vector of the step, which lanes are inside)`.

    Given the loads that it `reads`, `start` is a multiple of a step. Those that all of a step shares are then made
    once, and those that stream through memory are prefetched, as are the `upcoming` accesses of other loops.
    """
    lanes = index.extent(out.lane) if out.lane is not None else 1
    hoisted = hoisted if hoisted and lanes % hoisted.run == 0 and unroll in (1, hoisted.run) else None
    parts = hoisted.run if hoisted else unroll
    span, name, reads = lanes * parts, var.attr[0], reads if parts == unroll else ()
    accesses = [*((x.attr[0], x.args[0]) for x in reads), *upcoming]
    is_even = span == 1 or (stop - start) % span is index.ZERO
    whole = stop if is_even else out.let(f"{name}_whole", stop - (stop - start) % span)

    def whole_vectors() -> None:
        streams: list[Access] = []
        with out.loop(name, start, whole, span, back=back, streams=streams) as at:
            streams += () if back else [*_streams(out, var, at, span, accesses), *_ahead(out, var, at, span)]
            shared = _shared_by_step(out, var, at, span, reads)
            spread = hoisted.spread(out, at) if hoisted else None
            with out.unrolled("part", parts, back) as part:
                inside = out.bind_lanes(var, at + part * lanes)
                out.known.update(shared)
                if hoisted and spread and out.lane is not None:
                    hoisted.recall(out, spread.get(part * lanes + out.lane), out.lane & hoisted.run - 1)
                body(part if unroll > 1 else index.ZERO, inside)

    def tail() -> None:
        streams: list[Access] = []
        with out.loop(name, whole, stop, lanes, back=back, streams=streams) as at:
            streams += _ahead(out, var, at, index.extent(var) % span)
            body(index.ZERO, out.bind_lanes(var, at, stop))

    for write in [whole_vectors, tail][whole is start : 2 - is_even][:: -1 if back else 1]:
        write()


def _shared_by_step(out: Emitter, var: Expr, start: Expr, span: int, reads: Sequence[Expr]) -> dict[Expr, Expr]:
    """Such as the scale of a group of weights, decoded."""
    loads = [x for x in reads if x.args[1] is TRUE and index.in_vectors(x.args[0], var, span)[0] == 0]
    values = [mathlib.decode(x, x.attr[0].dtype) for x in loads]
    out.bind(var, start)
    return {x: out.let("shared", value, numbered=True) for x, value in zip(values, out.values(values))}


def _streams(out: Emitter, var: Expr, start: Expr, span: int, accesses: Sequence[Access]) -> list[Access]:
    """An element in each cache line that a step covers, of the arrays that the rows go through once and whole."""
    assert out.kernel is not None
    found = []
    for array, at in dict.fromkeys(() if out.kernel.is_small else accesses):
        repeats = index.repeats(at, var)
        is_whole = array.size * repeats == out.kernel.rows * index.extent(var) and array.space == "global"
        if is_whole and (repeats > 1 or index.stride(at, var) == 1):
            out.bind(var, start)
            found += [(array, out.value(at) + n) for n in range(0, span // repeats, _LINE // array.dtype.itemsize)]
    return found


def _ahead(out: Emitter, var: Expr, start: Expr, span: int) -> list[Access]:
    """An element in each cache line that a step fetches for the later maps of a chain."""
    found = []
    for array, at in out.kernel.ahead if out.kernel else ():
        first = index.substitute([at], {var: start} | {x: out.known[x] for x in at.free - {var}})[0]
        elements = span * (index.stride(at, var) or 0)
        found += [(array, first + n) for n in range(0, elements, _LINE // array.dtype.itemsize)]
    return found


def _direct_loads(exprs: Sequence[Expr], var: Expr) -> list[Expr]:
    loads = [x for x in exprs if x.op == "load" and var in x.free and not x.attr[0].written]
    return [x for x in loads if is_direct(*x.args)]


def task_range(out: Emitter, role: str, number: Expr, each: int, total: Expr) -> tuple[Expr, Expr]:
    """The start and the end of the `number`th run of `each`."""
    if out.task is index.ZERO:
        return index.ZERO, total
    step = out.sizes.new(f"{role}s_per_task", Size(each))
    start = out.let(f"{role}_start", number * step)
    return start, out.let(f"{role}_end", smaller(start + step, total))


def _across(out: Emitter, kernel: Kernel) -> int:
    """The innermost axis gives a tile its columns, and the others its lines: or if it packs, only the next one."""
    schedule = kernel.schedule
    *outer, inner = kernel.axes or [variable("i", INDEX, 1)]
    batch, outer = (outer[:-1], outer[-1:]) if schedule.packed else ([], outer)
    lines, columns = size_of(*outer), size_of(inner)
    strip = schedule.lanes * schedule.unroll
    rows = math.ceil(schedule.grain / kernel.length) or kernel.rows
    tile_lines, tile_columns = schedule.tile or (max(rows // columns, 1), min(rows, columns))
    tile_columns = math.ceil(tile_columns / strip) * strip
    across = pieces(columns, tile_columns)

    def is_held(x: Expr) -> bool:
        return schedule.staged and is_slow(x)

    def line(start: Expr, stop: Expr) -> None:
        with _only_within(out, outer), out.shortened(inner, stop) as end:
            columns_of_line(start, end)

    def columns_of_line(start: Expr, stop: Expr) -> None:
        if kernel.sweeps and _needs_no_squares(kernel):
            each_vector(out, inner, start, stop, lambda *_: Row(out, kernel, is_held).run())
        elif kernel.sweeps:
            with out.loop("strip", start, stop, strip) as at:
                end = out.let("strip_end", smaller(at + strip, stop))
                if schedule.unroll > 1:
                    _Strip(out, kernel, inner, at, end).run()
                else:
                    out.bind_lanes(inner, at, end)
                    Row(out, kernel, is_held, (at, end)).run()
        else:
            out.hoist(() if kernel.in_order else kernel.stages[0].exprs)
            hoisted = Hoisted.find(kernel.stages[0].exprs, inner)
            if hoisted is None and not out.serves_any_length and (interior := Interior.find(kernel, inner)):
                interior.each_vector(out, start, stop, write_stores, schedule.unroll)
            else:
                each_vector(out, inner, start, stop, write_stores, schedule.unroll, hoisted=hoisted)

    def write_stores(_: Expr, inside: Expr) -> None:
        interleaving.write(out, kernel.stores, inner, inside)

    if not outer:
        line(*task_range(out, "column", out.task, tile_columns, out.extent(inner)))
        return across
    tasks_across = out.size("tasks_across", across)
    start, stop = task_range(out, "column", out.task % tasks_across, tile_columns, out.extent(inner))
    down, number = pieces(lines, tile_lines), out.task // tasks_across
    if batch:
        tasks_down = out.size("tasks_down", down)
        out.bind_flat(batch, number // tasks_down)
        number %= tasks_down
    line_range = task_range(out, "line", number, tile_lines, out.count(outer, "lines"))
    kernel = packed(out, kernel, {outer[-1]: (*line_range, tile_lines), inner: (start, stop, tile_columns)})
    with out.loop(outer[0].attr[0] if len(outer) == 1 else "line", *line_range) as at:
        out.bind_flat(outer, at)
        line(start, stop)
    return size_of(*batch) * down * across


@contextlib.contextmanager
def _only_within(out: Emitter, axes: Sequence[Expr]) -> Iterator[None]:
    """Skip the rows that lie past the true lengths of these axes, which are bound."""
    with contextlib.ExitStack() as stack:
        for var in (var for var in axes if out.kernel and var in out.kernel.limits):
            stop = stack.enter_context(out.shortened(var, out.extent(var)))
            stack.enter_context(out.when(out.known[var] < stop))
        yield


class _Strip(Row):
    """Neighbouring rows go through the stages together, so that each step of a sweep reads one run of memory."""

    def __init__(self, out: Emitter, kernel: Kernel, inner: Expr, start: Expr, stop: Expr) -> None:
        self.inner, self.start, self.stop, self.width = (
            inner,
            start,
            stop,
            kernel.schedule.lanes * kernel.schedule.unroll,
        )
        self._finished: list[Accumulators] = []
        super().__init__(out, kernel)

    def room(self, values: list[Expr], sweep: Sweep) -> Cache:
        return cache(self.out, values, "held", size_of(sweep.position) * self.width, "scratch")

    def place(self, sweep: Sweep) -> Expr:
        return self.out.known[sweep.position] * self.width + self.out.known[self.inner] - self.start

    def _each_row(self, body: Callable[[Expr], None]) -> None:
        def visit(*_: Expr) -> None:
            slot = self.out.known[self.inner] - self.start
            for totals in self._finished:
                self.out.known.update(zip(totals.picks, totals.get(slot)))
            body(slot)

        each_vector(self.out, self.inner, self.start, self.stop, visit)

    def once(self, stores: Sequence[Store]) -> None:
        self._each_row(lambda _: self.out.write(stores))

    def sweep(self, sweep: Sweep) -> None:
        out, body = self.out, Body(self, sweep, self._each_row, self.width)

        def step(slot: Expr) -> None:
            body.write(self.place(sweep), running, sweep.stores, slot)

        def steps(slot: Expr) -> None:
            with out.loop("stream", 0, depth, unroll=1 if any(map(is_costly, walk(sweep.exprs))) else depth) as stream:
                out.bind(sweep.position, out.let("j", base + stream))
                step(slot)

        common = _common_to_rows(out, sweep, self.inner)
        streams = _STREAMS if self.width <= _PAGE and index.extent(self.inner) > self.width else _STREAMS // 2
        depth = streams if sweep.scan is None and not common and not out.serves_any_length else 1
        with body.totals.blocks(depth, depth) as (begin, end, running):
            whole = out.let("j_whole", end - (end - begin) % depth) if depth > 1 else begin
            if depth > 1:
                with out.loop("base", begin, whole, depth) as base:
                    self._each_row(steps)
            with out.loop("j", whole, end, back=sweep.reverse) as single:
                out.bind(sweep.position, single)
                out.hoist(common)
                self._each_row(step)
        self._finished.append(body.totals)


def _common_to_rows(out: Emitter, sweep: Sweep, inner: Expr) -> list[Expr]:
    """The costly values that change along the sweep, but not from one row of a strip to the next."""
    found = [x for x in walk(sweep.exprs, stop=lambda x: inner not in x.free) if inner not in x.free]
    found = [x for x in found if {var for var in x.free if var not in out.known} == {sweep.position}]
    return [x for x in found if is_costly(x) and all(y.op not in ("fold", "scan") for y in walk([x]))]


def _needs_no_squares(kernel: Kernel) -> bool:
    """Whether there are many short rows, whose elements are picked out of whole vectors or are packed already."""
    schedule = kernel.schedule
    if schedule.unroll > 1 or not kernel.axes:
        return False
    if schedule.packed:
        return not any(turns(at, kernel.axes[-1], x.position) for _, at in kernel.accesses for x in kernel.sweeps)
    return 4 * kernel.length <= schedule.lanes and kernel.shape[-1] >= _MANY_ROWS


def _along(out: Emitter, kernel: Kernel) -> int:
    rows = math.ceil(kernel.schedule.grain / kernel.length) or kernel.rows
    row = _Along(out, packed(out, kernel, {}), lambda x: kernel.schedule.staged and is_costly(x))
    with out.loop("row", *task_range(out, "row", out.task, rows, out.count(kernel.axes, "rows"))) as at:
        out.bind_flat(kernel.axes, at)
        with _only_within(out, kernel.axes):
            row.run()
    return pieces(size_of(*kernel.axes), rows)


class _Along(Row):
    """The lanes share one row. Each lane of each vector of a step has its own total, so that no addition waits."""

    def room(self, values: list[Expr], sweep: Sweep) -> Cache:
        return cache(self.out, values, "held", size_of(sweep.position) + self.schedule.lanes, "scratch")

    def place(self, sweep: Sweep) -> Expr:
        return self.out.known[sweep.position]

    def _upcoming(self, sweep: Sweep) -> list[Access]:
        """Memory idles while a second sweep calls math functions, so that fetches the next row and later stores."""
        sweeps, var = self.kernel.sweeps, sweep.position
        if sweeps.index(sweep) != 1 or sweeps[0].position is not var or sweep.length > _CACHED_ROW:
            return []
        if not any(x.op == "call" for x in computed_in(sweep, ())):
            return []
        loads = _direct_loads(walk(sweeps[0].exprs, stop=lambda x: x.op == "pick"), var)
        stores = [(x.array, x.at) for later in sweeps[2:] for x in later.stores if is_direct(x.at, x.guard)]
        return [*((x.attr[0], x.args[0] + sweep.length) for x in loads), *(x for x in stores if var in x[1].free)]

    def sweep(self, sweep: Sweep) -> None:
        out, lane, lanes = self.out, self.lane, self.schedule.lanes
        unroll = self.schedule.unroll if sweep.folds and sweep.scan is None else 1

        def slots(visit: Callable[[Expr], None]) -> None:
            with out.unrolled("part", unroll) as part:
                visit(part * lanes + lane)

        def step(part: Expr, inside: Expr) -> None:
            body.write(self.place(sweep), running, sweep.stores, part * lanes + lane, inside)

        out.hoist(sweep.exprs)
        body = Body(self, sweep, slots if unroll > 1 else None, unroll * lanes, lanes)
        with (totals := body.totals).blocks(lanes * unroll) as (start, stop, running):
            hoisted = None if body.given else Hoisted.find(sweep.exprs, sweep.position)
            reads = _direct_loads(body.exprs, sweep.position) if sweep is self.kernel.sweeps[0] else ()
            each_vector(
                out, sweep.position, start, stop, step, unroll, sweep.reverse, hoisted, reads, self._upcoming(sweep)
            )
        if not sweep.folds:
            return
        if unroll > 1:
            with out.loop("part", 1, unroll, unroll=unroll) as part:
                totals.add(totals.get(part * lanes + lane), lane)
        for bit in reversed(range(lanes.bit_length() - 1)):
            partners = [n ^ (1 << bit) for n in range(lanes)]
            totals.add([permute(value, f"swap{1 << bit}", partners) for value in totals.get(lane)], lane)
        totals.publish([first(value) if lanes > 1 else value for value in totals.get(lane)])
