"""Products on a GPU's ordinary multiply-add units.

A thread's rows and columns come in runs of `lanes`, spread evenly over the tile, so that the threads of a warp read
adjacent memory. Where the tiles are too few to fill the device, a block has several teams of such threads, which share
out k.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ... import mathlib
from ...ir import index
from ...ir.nest import Array, Store, Value
from ...ir.scalar import Expr
from ...ir.schedule import Schedule
from ...ir.statements import THREAD, Barrier, Copy, smaller
from ...ir.tiles import rows_joined_at_once
from ..emitter import Emitter
from .layouts import Step, Sums, ThreadLayout
from .staging import SharedTile


class MultiplyAdds(ThreadLayout):
    def __init__(self, out: Emitter, schedule: Schedule, in_lines: bool) -> None:
        """`in_lines`, the threads that share a row are neighbours."""
        super().__init__(out, schedule)
        (self.rows, columns), self.run, self.teams = schedule.registers, schedule.lanes, schedule.row_threads
        self.down, self.sharers = down, across = schedule.tile[0] // self.rows, schedule.tile[1] // columns
        self.team = out.let("team", THREAD // (down * across)) if self.teams > 1 else index.ZERO
        self.member = member = out.let("member", THREAD % (down * across)) if self.teams > 1 else THREAD
        # Shared memory serves two neighbours at once if they read the same vector.
        if in_lines or down % 2:
            line, place = member // across, member % across
        else:
            line, place = member // (2 * across) * 2 + member % 2, member // 2 % across
        self.own_row, self.own_column = out.let("own_row", line * self.run), out.let("own_column", place * self.run)

    def row(self, number: Expr) -> Expr:
        return self.own_row + number // self.run * (self.down * self.run) + number % self.run

    def run_start(self, number: Expr) -> Expr:
        return self.own_column + number * (self.sharers * self.run)

    def _registers(self, role: str, sums: Sums, count: int) -> list[Array]:
        return [self.out.array(role, plane.dtype, count) for plane in sums.planes]

    def _add(self, sums: Sums, from_a: list[Array], from_b: list[Array]) -> None:
        out = self.out
        with out.unrolled("row", self.rows) as row, out.unrolled("column", sums.columns) as column:
            slot = self.slot(sums, row, column)
            pairs = ((from_a, row), (from_b, column), (sums.planes, slot))
            added = mathlib.multiply_add(*(tuple(out.get(array, at) for array in arrays) for arrays, at in pairs))
            for plane, value in zip(sums.planes, added):
                out.put(plane, slot, value)

    def multiply(self, steps: Sequence[Step]) -> None:
        out, read = self.out, dict[SharedTile, list[Array]]()

        def once(role: str, sums: Sums, tile: SharedTile, count: int, start: Callable[[Expr], Expr]) -> list[Array]:
            if tile not in read:
                read[tile] = self._registers(role, sums, count)
                with out.unrolled("run", count // self.run) as run:
                    for array, plane in zip(read[tile], tile.planes):
                        at = tile.at(start(run), k * self.teams + self.team)
                        out.add(Copy(array, run * self.run, plane, at, self.run))
            return read[tile]

        with out.unrolled("k", self.schedule.tile[2] // self.teams) as k:
            for sums, a, b in steps:
                assert isinstance(a, SharedTile)
                from_a = once("from_a", sums, a, self.rows, lambda run: self.own_row + run * (self.down * self.run))
                self._add(sums, from_a, once("from_b", sums, b, sums.columns, self.run_start))

    def multiply_in_place(self, sums: Sequence[Sums], top: Expr, left: Expr) -> None:
        """All of k, with each thread reading its operands where they lie."""
        out, along = self.out, sums[0].product.k
        with out.loop("k", self.team, out.extent(along), self.teams) as k:
            out.bind(along, k)
            for each in sums:
                from_a, from_b = (
                    self._registers("from_a", each, self.rows),
                    self._registers("from_b", each, each.columns),
                )
                self._read(each.product.a, each.product.m, from_a, lambda number: top + self.row(number))
                self._read(each.product.b, each.product.n, from_b, lambda number: left + self.column(number))
                self._add(each, from_a, from_b)

    def _read(self, value: Value, outer: Expr, into: list[Array], place: Callable[[Expr], Expr]) -> None:
        out = self.out
        with out.assuming(), out.unrolled("part", into[0].size) as part:
            out.bind(outer, out.let(outer.attr[0], smaller(place(part), out.extent(outer) - 1)))
            for array, each in zip(into, out.values(value)):
                out.put(array, part, each)

    def store(self, sums: Sequence[Sums], stores: Sequence[Store], top: Expr, left: Expr) -> None:
        """Teams add up their sums in the teams' order, through shared memory, and each stores some rows of them."""
        if self.teams == 1:
            return super().store(sums, stores, top, left)
        out, threads, columns = self.out, self.schedule.threads, sums[0].columns
        at_once, planes = rows_joined_at_once(self.schedule), [plane for each in sums for plane in each.planes]
        shared = [out.array("team_totals", plane.dtype, at_once * columns * threads, "shared") for plane in planes]

        def joined(slot: Expr) -> dict[Expr, Expr]:
            first = (self.team * columns + slot) * threads + self.member
            totals = [out.mutable("sum", out.get(array, first), varies=True) for array in shared]
            with out.loop("other", 1, self.teams, unroll=self.teams) as other:
                terms = (out.get(array, first + other * (threads // self.teams)) for array in shared)
                out.assign(totals, map(mathlib.add_terms, totals, terms))
            return dict(zip((total for each in sums for total in each.product.total), totals))

        with out.unrolled("round", self.rows // at_once) as number:
            with out.unrolled("slot", at_once * columns) as slot:
                for array, plane in zip(shared, planes):
                    out.put(array, slot * threads + THREAD, out.get(plane, number * at_once * columns + slot))
            out.add(Barrier())
            with out.when(self.team < at_once):
                self.ending(sums[0], stores, top + self.row(number * at_once + self.team), left).run(joined)
            if self.rows > at_once or out.seats is not None:
                out.add(Barrier())
        return None
