"""A CPU task's tiles. SIMD lanes run along the columns of a map, and across the rows of a sweep.

A sweep's products are therefore multiplied transposed. Each lane then folds a row of its own, and no lanes are joined.
"""

from __future__ import annotations

import contextlib
import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence

from ...ir import index
from ...ir.dtypes import INDEX
from ...ir.nest import Array, Kernel, Value
from ...ir.scalar import FALSE, TRUE, Expr, variable
from ...ir.statements import smaller
from ...ir.target import DeviceCapabilities
from ...ir.tiles import Product
from ..cache import Cache, cache
from ..cpu import each_vector
from ..emitter import Emitter
from ..transposing import Squares
from .amx import AmxMultiplier
from .multiplier import Multiplier
from .simd import SimdMultiplier
from .tiles import Tiles
from .words import simd_multiplier


def _transposed(product: Product) -> Product:
    return dataclasses.replace(product, m=product.n, n=product.m, a=product.b, b=product.a)


class TaskTiles(Tiles):
    def __init__(self, out: Emitter, kernel: Kernel, device: DeviceCapabilities) -> None:
        super().__init__(out, kernel, device)
        self.place(out.task)
        self.kind = AmxMultiplier if self.instruction else simd_multiplier(self.nest.products[0], self.schedule, device)
        self.lanes, self.lane = self.schedule.lanes, index.ZERO if out.lane is None else out.lane
        self.rows = self.top, self._end("row_end", self.top, "tile_rows", 0)
        self.span = index.ZERO, index.ZERO
        """The columns of the tile."""
        self.row_slots, self._row = self.schedule.tile[0], index.ZERO
        self.operands: dict[Product, list[Array]] = {}
        self.carried: dict[Product, Multiplier] = {}
        self.multipliers: list[Multiplier] = []
        if self.nest.is_swept:
            self._prepare_sweep()

    def _end(self, role: str, start: Expr, side: str, axis: int) -> Expr:
        extent = self.out.extent((self.nest.m, self.nest.n)[axis])
        is_only = start is index.ZERO
        return extent if is_only else self.out.let(role, smaller(start + self._side(side, axis), extent))

    def multiply_and_store(self) -> None:
        """The epilogue runs on each group of the last product's rows while they are still in cache."""
        out, nest, schedule = self.out, self.nest, self.schedule
        columns = self.left, self._end("column_end", self.left, "tile_columns", 1)
        last = nest.products[-1]
        multipliers = [self.kind(out, x, schedule.tile, schedule.registers, x is not last) for x in nest.products]

        def finish(top: Expr, end: Expr) -> None:
            out.comment("the epilogue")
            with out.loop("m", top, end) as m:
                out.bind(nest.m, m)
                lines = [out.let("sums_line", each.line(m - self.top)) for each in multipliers]

                def store(*_: Expr) -> None:
                    for each, line in zip(multipliers, lines):
                        each.recall(line + out.known[nest.n] - self.left)
                    out.write(nest.stores)

                each_vector(out, nest.n, *columns, store)

        for each in multipliers:
            each.multiply(self.rows, columns, finish=finish if each.product is last else None)

    def _prepare_sweep(self) -> None:
        out, nest, (height, width, depth) = self.out, self.nest, self.schedule.tile
        registers = self.schedule.registers[1], self.schedule.registers[0]
        self.multipliers = [self.kind(out, _transposed(x), (width, height, depth), registers) for x in nest.products]
        self._corner = [variable(f"#first_{name}", INDEX, index.extent(x)) for name, x in zip("mn", (nest.m, nest.n))]
        at = (nest.n - self._corner[1]) * height + nest.m - self._corner[0]
        for product in nest.carried:
            kept, lines = product, math.ceil(index.extent(product.n) / registers[0]) * registers[0]
            if self.kind is not SimdMultiplier:  # which packs several terms in a word
                self.operands[product] = [out.scratch("operand", x.dtype, width * height) for x in product.a]
                kept = dataclasses.replace(product, a=tuple(out.get(array, at) for array in self.operands[product]))
            self.carried[product] = self.kind(out, _transposed(kept), (lines, height, width), registers)

    def multiply(self, start: Expr) -> None:
        """The rows' operand stays packed from one tile to the next, unless it has several k-tiles."""
        self.span = start, self._end("column_end", start, "tile_columns", 1)
        for each in self.multipliers:
            is_stale = start.eq(self.needed[0]) | (self.out.extent(each.product.k) > each.depth)
            each.multiply(self.span, self.rows, packs_b=is_stale)

    def each_row(self, body: Callable[[Expr], None]) -> None:
        with self.out.loop("strip", *self.rows, self.lanes) as strip:
            self.out.bind_lanes(self.nest.m, strip, self.rows[1])
            body(strip - self.top + self.lane)

    def _strip(self, row: Expr) -> tuple[Expr, Expr]:
        first = row - self.lane + self.top
        return first, smaller(first + self.lanes, self.rows[1])

    @contextlib.contextmanager
    def columns(self, row: Expr, exprs: Sequence[Expr]) -> Iterator[tuple[Expr, Expr]]:
        self._row = row
        with Squares(self.out, self.nest.m, self.nest.n, self._strip(row), exprs, ()).positions(*self.span) as at:
            for each in self.multipliers:
                each.recall(each.line(at - self.span[0]) + row)
            yield (at - self.span[0]) * self._side("tile_rows", 0) + row, TRUE

    def room(self, values: list[Expr]) -> Cache:
        return cache(self.out, values, "held", math.prod(self.schedule.tile[:2]), "scratch")

    def give(self, product: Product, slot: Expr, value: Value) -> None:
        out, multiplier = self.out, self.carried[product]
        if isinstance(multiplier, SimdMultiplier) and not self.operands:
            return multiplier.place_in_b(out.known[self.nest.n] - self.span[0], self._row - self.lane, value)
        for array, part in zip(self.operands[product], value):
            out.put(array, slot, part)
        return None

    def scale(self, product: Product, row: Expr, factor: Expr) -> None:
        out, multiplier = self.out, self.carried[product]
        with out.when(self.span[0] > self.needed[0]), out.loop("d", 0, out.extent(product.n)) as line:
            at = multiplier.line(line) + row
            out.put(multiplier.sums[0], at, out.get(multiplier.sums[0], at) * factor)

    def carry(self) -> None:
        for var, start in zip(self._corner, (self.top, self.span[0])):
            self.out.bind(var, start)
        for product, multiplier in self.carried.items():
            lines, packs = (index.ZERO, self.out.extent(product.n)), TRUE if self.operands else FALSE
            multiplier.multiply(lines, self.rows, self.span, packs, first_term=self.needed[0])

    def store_row(self, row: Expr, results: dict[Expr, Expr]) -> None:
        out, nest = self.out, self.nest
        out.write(nest.row_stores)
        if not nest.carried:
            return
        squares = Squares(out, nest.m, along := nest.carried[0].n, self._strip(row), (), nest.stores)
        with squares.positions(index.ZERO, out.extent(along)) as line:
            for each in self.carried.values():
                each.recall(each.line(line) + row)
