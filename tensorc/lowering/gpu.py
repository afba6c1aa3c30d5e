"""Maps and rows on a GPU: a thread takes a few vectors of a map, and a team of threads takes a row."""

from __future__ import annotations

import math
from collections.abc import Callable

from ..ir import index
from ..ir.dtypes import INDEX
from ..ir.kernel import Array, Kernel, Sweep
from ..ir.loops import BLOCK, THREAD, Barrier, Procedure, shuffle, smaller
from ..ir.scalar import TRUE, Expr, variable
from ..ir.target import DeviceCapabilities
from ..ir.walk import walk
from .emitter import Emitter
from .holding import Held, computed_in, shared_values
from .totals import Totals
from .vectors import Vectors, row_skew, row_span


def lower(kernel: Kernel, device: DeviceCapabilities) -> Procedure:
    out = Emitter(kernel)
    return out.procedure(_Rows(out, kernel, device).run() if kernel.sweeps else _map(out, kernel))


def _map(out: Emitter, kernel: Kernel) -> int:
    """The vectors of all the lines are numbered through, and neighbouring threads take neighbouring ones."""
    schedule = kernel.schedule
    *outer, inner = kernel.axes or [variable("i", INDEX, 1)]
    per_line = math.ceil(index.extent(inner) / schedule.lanes)
    count = kernel.rows // index.extent(inner) * per_line
    sizes = (out.sizes.new("vectors", count), out.sizes.new("vectors_per_line", per_line)) if outer else None

    def locate(part: Expr) -> tuple[Expr, Expr]:
        number = (BLOCK * schedule.unroll + part) * schedule.threads + THREAD
        if sizes is None:
            start = out.let(inner.attr[0], number * schedule.lanes)
            return start, start < out.extent(inner)
        number = out.let("vector", number)
        out.bind_flat(outer, number // sizes[1])
        return out.let(inner.attr[0], number % sizes[1] * schedule.lanes), number < sizes[0]

    exprs = walk(kernel.stages[0].exprs, stop=lambda x: x.op == "fold")
    Vectors(out, inner, schedule.lanes, schedule.unroll, exprs).run(locate, kernel.stores)
    return math.ceil(count / (schedule.threads * schedule.unroll))


class _Rows:
    def __init__(self, out: Emitter, kernel: Kernel, device: DeviceCapabilities) -> None:
        self.out, self.kernel, self.schedule = out, kernel, kernel.schedule
        self.team = team = self.schedule.row_threads
        self.teams = teams = self.schedule.threads // team
        self.warp = 0 if self.schedule.across else device.shuffle_width
        self.spacing = teams if self.schedule.across else 1
        """From one member's thread to the next one's."""
        if team == 1 or teams == 1:
            member, place = (index.ZERO, THREAD) if team == 1 else (THREAD, index.ZERO)
        else:
            member, place = (
                (THREAD // teams, THREAD % teams) if self.schedule.across else (THREAD % team, THREAD // team)
            )
        self.member = out.let("member", member)
        row, self.real = BLOCK * teams + place, TRUE
        if teams > 1:
            rows = out.count(kernel.axes, "rows")
            out.comment("teams past the last row repeat it, and store nothing")
            self.real = out.let("is_real", row < rows)
            row = smaller(row, rows - 1)
        out.bind_flat(kernel.axes, out.let("row", row) if kernel.axes else row)
        self.skew = row_skew(kernel, self.schedule.lanes)
        self.lead = index.ZERO
        if self.skew is not index.ZERO:
            out.comment("vectors start this far before the row, where they are aligned")
            self.lead = out.let("lead", out.value(self.skew) % self.schedule.lanes)
        slots = self.schedule.lanes * self.schedule.unroll
        self.resident = self.schedule.staged and row_span(kernel, self.schedule.lanes) <= team * slots
        values = shared_values(kernel, lambda _: True) if self.resident else {}
        self.held = Held(out, kernel, values, lambda x, _: out.array("held", x.dtype, slots))

    def run(self) -> int:
        for stage in self.kernel.stages:
            if isinstance(stage, Sweep):
                self._sweep(stage)
            else:
                with self.out.when(self.real & self.member.eq(0) if self.team > 1 else self.real):
                    self.out.write(stage.stores)
        return math.ceil(self.kernel.rows / self.teams)

    def _sweep(self, sweep: Sweep) -> None:
        out, schedule = self.out, self.schedule
        out.hoist(sweep.exprs)
        totals = Totals(out, sweep)
        if self.resident:
            self._step(sweep, index.ZERO, totals)
        else:
            span = self.team * schedule.lanes * schedule.unroll
            stretches = totals.blocks(span, terms=span // self.team, lead=self.lead)
            with stretches as (start, stop, running), out.loop("base", start, stop, span) as base:
                self._step(sweep, base, running)
        if sweep.folds:
            totals.publish(self._join(totals))

    def _step(self, sweep: Sweep, base: Expr, totals: Totals) -> None:
        out, lanes = self.out, self.schedule.lanes

        def locate(part: Expr) -> tuple[Expr, Expr]:
            start = out.let("j", base + (part * self.team + self.member) * lanes - self.lead)
            return start, start < out.extent(sweep.position)

        def visit(slot: Expr) -> None:
            self.held.exchange(sweep, slot)
            totals.add_terms()

        given = self.held.earlier(sweep)
        exprs = [x for x in computed_in(sweep, given) if x not in given]
        vectors = Vectors(out, sweep.position, lanes, self.schedule.unroll, exprs, self.skew)
        vectors.run(locate, sweep.stores, visit, self.real)

    def _join(self, totals: Totals) -> list[Expr]:
        """Combine the team's totals, and give every member the result."""
        if self.team == 1:
            return totals.get()
        if not self.warp:
            return self._join_in_memory(totals)
        self._butterfly(totals, min(self.team, self.warp))
        if self.team > self.warp:
            out, warps = self.out, self.team // self.warp
            shared = self._shared(totals, self.schedule.threads // self.warp)
            with out.when((THREAD % self.warp).eq(0)):
                self._put(shared, THREAD // self.warp, totals.get())
            out.add(Barrier())
            first = THREAD // self.team * warps if self.teams > 1 else index.ZERO
            totals.set([out.get(array, first + THREAD % warps) for array in shared])
            self._butterfly(totals, warps)
        return totals.get()

    def _butterfly(self, totals: Totals, width: int) -> None:
        def exchange(distance: Expr) -> None:
            totals.add([self.out.let("other", shuffle(value, "xor", distance)) for value in totals.get()])

        self._halving(width, exchange)

    def _join_in_memory(self, totals: Totals) -> list[Expr]:
        out, shared = self.out, self._shared(totals, self.schedule.threads)

        def exchange(distance: Expr) -> None:
            with out.when(self.member < distance):
                totals.add([out.get(array, THREAD + distance * self.spacing) for array in shared])
                self._put(shared, THREAD, totals.get())
            out.add(Barrier())

        self._put(shared, THREAD, totals.get())
        out.add(Barrier())
        self._halving(self.team, exchange)
        return [out.get(array, THREAD - self.member * self.spacing) for array in shared]

    def _halving(self, width: int, body: Callable[[Expr], None]) -> None:
        """Call `body` with half of `width`, then a quarter, down to one."""
        with self.out.unrolled("level", width.bit_length() - 1) as level:
            body(index.literal(1) if width == 2 else self.out.let("distance", index.literal(width // 2) >> level))

    def _shared(self, totals: Totals, size: int) -> list[Array]:
        return [self.out.array(f"{x.args[0].attr.name}_shared", x.dtype, size, "shared") for x in totals.picks]

    def _put(self, arrays: list[Array], at: Expr, values: list[Expr]) -> None:
        for array, value in zip(arrays, values):
            self.out.put(array, at, value)
