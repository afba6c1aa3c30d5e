"""Products by a matrix instruction that a warp runs on fragments in its threads' registers."""

from __future__ import annotations

from collections.abc import Sequence

from ...ir import index
from ...ir.dtypes import INDEX
from ...ir.instructions import WARP, MatrixInstruction
from ...ir.nest import Array, Store
from ...ir.scalar import Expr, variable
from ...ir.schedule import Schedule
from ...ir.statements import THREAD, Fragment, Let, LoadFragment, MultiplyFragments, StoreFragment
from ..emitter import Emitter
from ..vectors import widest_vector
from .epilogue import Epilogue
from .layouts import Step, Sums, ThreadLayout
from .staging import SharedTile


class Fragments(ThreadLayout):
    """Each warp sums the schedule's `registers` of the tile. A thread has them one fragment after another."""

    def __init__(self, out: Emitter, schedule: Schedule, instruction: MatrixInstruction, first_thread: int = 0) -> None:
        super().__init__(out, schedule)
        self.instruction, (rows, columns) = instruction, schedule.registers
        across = schedule.tile[1] // columns
        self.lane, self.warp = (
            variable(out.name("warp_lane"), INDEX, WARP),
            out.let("warp", THREAD // WARP - first_thread // WARP),
        )
        out.add(Let(self.lane, THREAD % WARP))
        self.warp_row = out.let("warp_row", self.warp // across * rows if across > 1 else self.warp * rows)
        self.warp_column = out.let("warp_column", self.warp % across * columns if across > 1 else index.ZERO)
        self.down, self.each = rows // instruction.shape[0], instruction.elements[2]
        """The warp's fragments of sums in a column, and a thread's elements of each."""
        self.run = instruction.run
        self.rows = self.down * self.each // self.run
        self.sharers = across * instruction.shape[1] // self.run

    def _in_fragment(self, thread: Expr, element: int) -> tuple[Expr, Expr]:
        assert self.instruction.layouts is not None
        return self.instruction.layouts.sums(thread, element)

    def row(self, number: Expr) -> Expr:
        lines, first = self.each // self.run, self.warp_row + self._in_fragment(self.lane, 0)[0]
        below = number % lines * self._in_fragment(index.ZERO, self.run)[0] if lines > 1 else 0
        return first + number // lines * self.instruction.shape[0] + below

    def run_start(self, number: Expr) -> Expr:
        return self.warp_column + number * self.instruction.shape[1] + self._in_fragment(self.lane, 0)[1]

    def _first_slot(self, sums: Sums, down: Expr, across: Expr) -> Expr:
        return (down * (sums.columns // self.run) + across) * self.each

    def slot(self, sums: Sums, row: Expr, column: Expr) -> Expr:
        lines = self.each // self.run
        return self._first_slot(sums, row // lines, column // self.run) + row % lines * self.run + column % self.run

    def multiply(self, steps: Sequence[Step]) -> None:
        """The fragments of `b` are loaded first, and those of `a` pass over them one at a time."""
        out, instruction = self.out, self.instruction
        (m, n, step), (in_a, in_b, _) = instruction.shape, instruction.elements
        with out.loop("k", 0, depth := steps[0][2].depth, step, unroll=depth // step) as k:
            from_b: dict[SharedTile, Array] = {}
            for tile, count in {b: sums.columns // self.run for sums, _, b in steps}.items():
                from_b[tile] = out.array("from_b", tile.planes[0].dtype, count * in_b)
                with out.unrolled("column", count) as column:
                    fragment = Fragment(from_b[tile], column * in_b, tile.is_k_major)
                    self._load(1, fragment, tile, self.warp_column + column * n, k)
            with out.unrolled("row", self.down) as row:
                from_a: dict[SharedTile | Array, Fragment] = {}
                for sums, a, b in steps:
                    if isinstance(a, Array):
                        from_a[a] = Fragment(a, row * (a.size // self.down) + k // step * (in_a // 2))
                    elif a not in from_a:
                        from_a[a] = Fragment(out.array("from_a", a.planes[0].dtype, in_a), index.ZERO, a.is_k_major)
                        self._load(0, from_a[a], a, self.warp_row + row * m, k)
                    with out.unrolled("column", sums.columns // self.run) as column:
                        totals = Fragment(sums.planes[0], self._first_slot(sums, row, column))
                        second = Fragment(from_b[b], column * in_b, b.is_k_major)
                        out.add(MultiplyFragments(instruction, totals, from_a[a], second))

    def _load(self, side: int, into: Fragment, tile: SharedTile, outer: Expr, k: Expr) -> None:
        """By one instruction where there is one, and otherwise each thread reads its own elements."""
        out, instruction, (plane,) = self.out, self.instruction, tile.planes
        if instruction.layouts and instruction.loads_matrices:
            in_word = 4 // instruction.dtype.itemsize
            matrix = self.lane // 8 % (instruction.elements[side] // in_word)
            line, term = instruction.layouts[side](index.ZERO, matrix * in_word)
            line, term = (line + self.lane % 8, term) if tile.is_k_major else (line, term + self.lane % 8)
            outer, k = outer + line, k + term
        if instruction.layouts is None or instruction.loads_matrices:
            return out.add(LoadFragment(instruction, side, into, plane, tile.at(outer, k), tile.pitch))
        with out.unrolled("element", instruction.elements[side]) as element:
            line, term = instruction.layouts[side](self.lane, element)
            out.put(into.array, into.at + element, out.get(plane, tile.at(outer + line, k + term)))
        return None


class OpaqueFragments(Fragments):
    """Which thread holds which sum is not defined, so each fragment passes through shared memory to be stored."""

    def store(self, sums: Sequence[Sums], stores: Sequence[Store], top: Expr, left: Expr) -> None:
        out, product, (m, n, _) = self.out, sums[0].product, self.instruction.shape
        shared = [out.array("sums", x.planes[0].dtype, self.schedule.threads * self.each, "shared") for x in sums]
        lanes = widest_vector([store.at for store in stores], product.n, self.each)
        per_line = n // lanes

        def place(part: Expr) -> tuple[Expr, Expr]:
            line = row * m + part * (WARP // per_line) + self.lane // per_line
            return top + self.warp_row + line, left + self.warp_column + column * n + self.lane % per_line * lanes

        def totals(slot: Expr) -> dict[Expr, Expr]:
            at = self.warp * (m * n) + self.lane * lanes + slot
            at += slot // lanes * ((WARP - 1) * lanes) if lanes < self.each else 0
            return {x.product.total[0]: out.get(array, at) for x, array in zip(sums, shared)}

        with out.unrolled("row", self.down) as row, out.unrolled("column", sums[0].columns // self.run) as column:
            for each, array in zip(sums, shared):
                fragment = Fragment(each.planes[0], self._first_slot(each, row, column))
                out.add(StoreFragment(self.instruction, fragment, array, self.warp * (m * n)))
            Epilogue(out, product, stores, (self.each // lanes, lanes), place).run(totals)
