"""A CPU's products by SIMD multiply-adds: each vector of a panel of `b` times each of a few elements of `a`."""

from __future__ import annotations

import math

from ... import mathlib
from ...ir import index
from ...ir.nest import Array, Value, runs_along
from ...ir.scalar import Expr, constant, select
from ...ir.statements import smaller
from ...ir.walk import walk
from ..cpu import each_vector
from ..transposing import Squares
from .multiplier import Multiplier


def _lies_along(value: Value, var: Expr, other: Expr) -> bool:
    """Whether an operand is stored along `var` and not along `other`, with plain strides or repeats in both."""
    steps = [(x.args[0], each) for x in walk(value) if x.op == "load" for each in (var, other)]
    is_plain = all(index.stride(*step) is not None or index.in_vectors(*step, 2)[0] == 0 for step in steps)
    return is_plain and runs_along(value, var) and not runs_along(value, other)


def _slides_along(value: Value, var: Expr, other: Expr, lanes: int) -> bool:
    """Whether an operand that is no plain matrix has vectors along `var` and none along `other`, as windows do."""
    loads = [x.args for x in walk(value) if x.op == "load" and {var, other} <= x.free]
    runs = [[index.starts_as_run(at, each, lanes) for each in (var, other)] for at, _ in loads]
    return bool(loads) and all(x == [True, False] for x in runs)


def _divides(value: Value, var: Expr) -> bool:
    return any(x.op in ("div", "mod") and var in x.free for x in walk(value))


class SimdMultiplier(Multiplier):
    def _make_room(self) -> None:
        self.pitch = self.depth + 16
        """From one packed row of `a` to the next: more than a k-tile, for a last vector and to spread cache sets."""
        m = self.product.m
        is_even = not _divides(self.product.a, m)  # a group of rows may start anywhere in a vector
        self.by_columns = self.lanes > 1 and is_even and _lies_along(self.product.a, m, self.product.k)
        """Whether `a` is transposed. The whole tile's rows are then packed at once, each group as k runs of rows."""
        self.a_start = index.ZERO
        self.packed_a = self._planes("packed_a", (self.tile_m if self.by_columns else self.rows) * self.pitch)
        self.packed_b = self._planes("packed_b", self.depth * self.tile_n)

    def _put(self, planes: list[Array], at: Expr, value: Value) -> None:
        for plane, part in zip(planes, self.out.values(value)):
            self.out.put(plane, at, part)

    def _in_b(self, panel: Expr, step: Expr, column: Expr) -> Expr:
        return panel * self.depth + step * self.columns + column

    def _put_a(self, at: Expr, value: Value) -> None:
        self._put(self.packed_a, at, value)

    def _put_b(self, panel: Expr, term: Expr, column: Expr, value: Value) -> None:
        self._put(self.packed_b, self._in_b(panel, term, column), value)

    def place_in_b(self, term: Expr, column: Expr, value: Value) -> None:
        """For a caller that packs `b` itself: the vector from this column of the tile."""
        at = self._in_b(column - column % self.columns, term, column % self.columns + self.lane)
        for plane, part in zip(self.packed_b, value):
            self.out.put(plane, at, part)

    def _pack_b(self, k_start: Expr, k_end: Expr, start: Expr, end: Expr) -> None:
        out, product = self.out, self.product

        def copy(panel: Expr, k: Expr, stop: Expr | None) -> None:
            out.bind(product.k, k)
            with out.unrolled("part", self.columns // self.lanes) as part:
                column = start + panel + part * self.lanes
                if self.lanes > 1:
                    out.bind_lanes(product.n, column, stop)
                else:
                    out.bind(product.n, smaller(column, end - 1))
                self._put_b(panel, k - k_start, part * self.lanes + self.lane, product.b)

        out.comment(f"pack b into panels of {self.columns} columns")
        whole = out.let("whole_panels", (end - start) // self.columns * self.columns)
        if runs_along(product.b, product.n) and not _divides(product.b, product.n):
            with out.loop("k", k_start, k_end) as k, out.loop("panel", 0, whole, self.columns) as panel:
                copy(panel, k, None)
        elif self.lanes > 1 and _lies_along(product.b, product.k, product.n):
            return self._transpose_b(k_start, k_end, start, end)
        elif self.lanes > 1 and _slides_along(product.b, product.k, product.n, self.lanes):
            return self._transpose_b(k_start, k_end, start, end, product.b)
        else:
            with out.loop("panel", 0, whole, self.columns) as panel, out.loop("k", k_start, k_end) as k:
                copy(panel, k, None)
        with out.when(start + whole < end), out.loop("k", k_start, k_end) as k:
            copy(whole, k, end)

    def _transpose_b(self, k_start: Expr, k_end: Expr, start: Expr, end: Expr, computed: Value = ()) -> None:
        out, product, lanes = self.out, self.product, self.lanes
        with out.loop("panel", 0, end - start, self.columns) as panel, out.loop("part", 0, self.columns, lanes) as part:
            first = out.let("first", start + panel + part)
            out.bind_lanes(product.n, first, end)
            squares = Squares(
                out, product.n, product.k, (first, end), () if computed else walk(product.b), (), computed
            )
            with squares.positions(k_start, k_end) as k:
                self._put_b(panel, k - k_start, part + self.lane, product.b)

    def _pack_columns_of_a(self, m_end: Expr, k_start: Expr, k_end: Expr) -> None:
        """A vector that is longer than a run spills into the next, which is written after it."""
        out, product = self.out, self.product
        out.comment(f"pack a into groups of {self.rows} rows")
        with out.loop("k", k_start, k_end) as k, out.loop("packed_group", self.m_start, m_end, self.rows) as top:
            out.bind(product.k, k)
            with out.unrolled("part", math.ceil(self.rows / self.lanes)) as part:
                out.bind_lanes(product.m, top + part * self.lanes, m_end)
                run = (top - self.m_start) * self.pitch + (k - k_start) * self.rows
                self._put_a(run + part * self.lanes + self.lane, product.a)

    def _pack_a(self, top: Expr, m_end: Expr, k_start: Expr, k_end: Expr) -> None:
        out, product = self.out, self.product
        if self.by_columns:
            with out.when(top.eq(self.m_start)):
                self._pack_columns_of_a(m_end, k_start, k_end)
            self.a_start = out.let("a_start", (top - self.m_start) * self.pitch)
            return
        out.comment(f"pack {self.rows} rows of a; past the last row, repeat it")
        with out.loop("row", 0, self.rows) as row:
            out.bind(product.m, out.let("m", smaller(top + row, m_end - 1)))

            def copy(*_: Expr) -> None:
                self._put_a(row * self.pitch + out.known[product.k] - k_start, product.a)

            each_vector(out, product.k, k_start, k_end, copy)

    def _multiply_panels(self, width: Expr, k_start: Expr, k_end: Expr, sums_start: Expr) -> None:
        """A last panel that is at most half full takes only half of the vectors."""
        out, half = self.out, self.columns // self.lanes // 2
        if not 0 < self.product.shape[2] % self.columns <= half * self.lanes or out.serves_any_length:
            return super()._multiply_panels(width, k_start, k_end, sums_start)
        with out.loop("panel", 0, width, self.columns) as panel:
            with out.when(half * self.lanes < width - panel):
                self._multiply(panel, k_start, k_end, sums_start)
            with out.otherwise():
                self._multiply(panel, k_start, k_end, sums_start, half)

    def _start(self, column: Expr) -> Expr:
        """Of a k-tile's sums."""
        return constant(0, self.dtype)

    def _steps(self, terms: Expr) -> Expr:
        """The multiply-adds that so many terms take."""
        return terms

    def _from_a(self, row: Expr, step: Expr) -> Value:
        at = self.a_start + step * self.rows + row if self.by_columns else row * self.pitch + step
        return tuple(self.out.let("from_a", self.out.get(plane, at)) for plane in self.packed_a)

    def _multiply_add(self, a: Value, b: Value, total: Value) -> Value:
        return mathlib.multiply_add(a, b, total)

    def _multiply(self, panel: Expr, k_start: Expr, k_end: Expr, sums_start: Expr, vectors: int = 0) -> None:
        out, vectors, size = self.out, vectors or self.columns // self.lanes, self.rows * self.columns
        totals = [out.array("totals", self.dtype, size, lanes=self.lanes) for _ in self.sums]

        def places(row: Expr, part: Expr) -> tuple[Expr, Expr]:
            """Where a vector lies in a panel's row, and among the totals."""
            column = part * self.lanes + self.lane
            return column, row * self.columns + column

        with out.unrolled("row", self.rows) as row, out.unrolled("part", vectors) as part:
            column, slot = places(row, part)
            for total in totals:
                out.put(total, slot, self._start(panel + column))
        with out.loop("k", 0, self._steps(k_end - k_start)) as k, out.unrolled("row", self.rows) as row:
            a = self._from_a(row, k)
            with out.unrolled("part", vectors) as part:
                column, slot = places(row, part)
                at = self._in_b(panel, k, column)
                b = tuple(out.let("from_b", out.get(plane, at)) for plane in self.packed_b)
                for total, value in zip(totals, self._multiply_add(a, b, tuple(out.get(x, slot) for x in totals))):
                    out.put(total, slot, value)
        with out.unrolled("row", self.rows) as row, out.unrolled("part", vectors) as part:
            column, slot = places(row, part)
            at = sums_start + row * self.width + panel + column
            for total, sums in zip(totals, self.sums):
                so_far, value = out.get(sums, at), out.get(total, slot)
                out.put(sums, at, select(k_start > self.first_term, mathlib.add_terms(so_far, value), value))
