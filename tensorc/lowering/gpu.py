"""Maps and rows on a GPU: a thread takes a few vectors of a map, and a team of threads takes a row."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ..ir import index
from ..ir.dtypes import INDEX
from ..ir.nest import Kernel, Store, Sweep
from ..ir.scalar import TRUE, Expr, constant, variable
from ..ir.statements import BLOCK, THREAD, smaller
from ..ir.target import DeviceCapabilities
from ..ir.walk import walk
from . import gpu_tiles
from .accumulators import Accumulators, Running
from .cache import Cache, cache
from .emitter import Emitter
from .look_back import Chain
from .promotion import is_slow
from .rows import Body, Row
from .sizes import pieces, size_of
from .team import Team
from .tile_scan import TileScan
from .vectors import Vectors, row_skew, row_span


def write(out: Emitter, kernel: Kernel, device: DeviceCapabilities) -> int:
    """Returns the number of blocks."""
    if kernel.schedule.tile:
        return gpu_tiles.write(out, kernel)
    if not kernel.sweeps:
        return _map(out, kernel)
    row = _TeamRow(out, kernel, device)
    row.run()
    return row.blocks


def blocks(kernel: Kernel) -> int:
    """How many there are, unless they are chained."""
    schedule = kernel.schedule
    if schedule.tile:
        return gpu_tiles.blocks(kernel)
    if kernel.sweeps:
        return pieces(size_of(*kernel.axes), schedule.threads // schedule.row_threads)
    return pieces(_vectors(kernel)[0], schedule.threads * schedule.unroll)


def _vectors(kernel: Kernel) -> tuple[int, int]:
    """Those of a map, and those of one of its lines."""
    per_line = pieces(size_of(*kernel.axes[-1:]), kernel.schedule.lanes)
    return size_of(*kernel.axes[:-1]) * per_line, per_line


def _map(out: Emitter, kernel: Kernel) -> int:
    """The vectors of all the lines are numbered through, and neighbouring threads take neighbouring ones."""
    schedule = kernel.schedule
    *outer, inner = kernel.axes or [variable("i", INDEX, 1)]
    count, per_line = _vectors(kernel)
    sizes = (out.size("vectors", count), out.size("vectors_per_line", per_line)) if outer else None

    def locate(part: Expr) -> tuple[Expr, Expr]:
        number = (out.task * schedule.unroll + part) * schedule.threads + THREAD
        if sizes is None:
            start = out.let(inner.attr[0], number * schedule.lanes)
            return start, start < out.extent(inner)
        number = out.let("vector", number)
        out.bind_flat(outer, number // sizes[1])
        return out.let(inner.attr[0], number % sizes[1] * schedule.lanes), number < sizes[0]

    exprs = walk(kernel.stages[0].exprs, stop=lambda x: x.op == "fold")
    Vectors(out, inner, schedule.lanes, schedule.unroll, exprs).run(locate, kernel.stores)
    return blocks(kernel)


class _TeamRow(Row):
    """A team of threads shares a row, and each takes a few vectors of it in one step."""

    def __init__(self, out: Emitter, kernel: Kernel, device: DeviceCapabilities) -> None:
        schedule = kernel.schedule
        self.team = team = Team(out, schedule, device)
        self.slots = schedule.lanes * schedule.unroll
        self.span = team.size * self.slots
        """The positions that a team takes in one step."""
        self.chain = Chain(out, kernel, team, self.span) if schedule.chained else None
        self.blocks = kernel.rows * self.chain.tiles if self.chain else blocks(kernel)
        self.seats = out.seats or self.blocks * schedule.threads
        row, self.real = self.chain.row if self.chain else out.task * team.count + team.place, TRUE
        if team.count > 1:
            rows = out.count(kernel.axes, "rows")
            out.comment("teams past the last row repeat it, and store nothing")
            self.real = out.let("is_real", row < rows)
            row = smaller(row, rows - 1)
        out.bind_flat(kernel.axes, out.let("row", row) if kernel.axes else row)
        self.skew = row_skew(kernel, schedule.lanes)
        self.lead = index.ZERO
        if self.skew is not index.ZERO:
            out.comment("vectors start this far before the row, where they are aligned")
            self.lead = out.let("lead", out.value(self.skew) % schedule.lanes)
        self.resident = schedule.staged and not self.chain and row_span(kernel, schedule.lanes) <= self.span
        for sweep in kernel.sweeps if self.resident else ():
            lead = row_span(kernel, schedule.lanes) - kernel.length
            out.sizes.require(size_of(sweep.position), most=self.span - lead)
        super().__init__(out, kernel, lambda x: self.resident and is_slow(x))

    def room(self, values: list[Expr], sweep: Sweep) -> Cache:
        """A row that does not fit its team's registers is held in memory, with a block's threads side by side."""
        if self.resident:
            return cache(self.out, values, "held", self.slots)
        return cache(self.out, values, "held", math.ceil(sweep.length / self.span) * self.slots * self.seats, "global")

    def once(self, stores: Sequence[Store]) -> None:
        self.out.write([store for store in stores if store.array.space == "private"])
        if others := [store for store in stores if store.array.space != "private"]:
            with self.out.when(self.real & self.team.member.eq(0) if self.team.size > 1 else self.real):
                self.out.write(others)

    def sweep(self, sweep: Sweep) -> None:
        out = self.out
        out.hoist(sweep.exprs)
        body = Body(self, sweep)
        if self.resident or self.chain:
            self._step(body, self.chain.base if self.chain else index.ZERO, body.totals)
        else:
            with (
                body.totals.blocks(self.span, self.slots, self.lead, is_exact=False) as (start, stop, running),
                out.loop("base", start, stop, self.span, back=sweep.reverse) as base,
            ):
                self._step(body, base, running)
        if sweep.folds:
            body.totals.publish(self.team.join(body.totals))

    def _step(self, body: Body, base: Expr, totals: Accumulators) -> None:
        out, team, lanes, sweep, scanner = self.out, self.team, self.schedule.lanes, body.sweep, body.scanner

        def locate(part: Expr) -> tuple[Expr, Expr]:
            start = out.let("j", base + (part * team.size + team.member) * lanes - self.lead)
            return start, start < out.extent(sweep.position)

        def place(slot: Expr) -> Expr:
            if self.resident or not any(self.held):
                return slot
            threads = out.sizes.number("all_threads", self.seats)
            return (base // team.size + slot) * threads + BLOCK * self.schedule.threads + THREAD

        def visit(slot: Expr) -> None:
            body.write(place(slot), totals, ())

        vectors = Vectors(out, sweep.position, lanes, self.schedule.unroll, body.exprs, self.skew, sweep.reverse)
        if scanner is None or team.size == 1:
            return vectors.run(locate, sweep.stores, visit, self.real)
        vectors.load(locate)
        tile, carry = TileScan(scanner, team, vectors, base), body.state.get()
        total = tile.total(locate, lambda slot: body.recall(place(slot)))
        if self.chain:
            self.chain.look_back(scanner, total, carry)
        starts = tile.starts(carry)
        if not (self.resident or self.chain):
            out.assign(carry, scanner.advance(carry, total, tile.is_first))
        body.state = Running(
            out, ["state"] * len(carry), [constant(0, x.dtype) for x in carry]
        )  # each vector starts from a state of its own
        vectors.run(locate, sweep.stores, visit, self.real, lambda part: body.state.set(starts.get(part)))
