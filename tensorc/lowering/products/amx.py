"""bfloat16 and int8 products by a CPU's matrix instructions, with operands packed as AMX's tile registers take them.

`a` is packed in rows. `b` is packed in panels of 16 columns, whose words each hold two or four successive k.
Both are padded with zeros to a whole step of k. The renderer spells three operations:

| op | meaning |
|---|---|
| tiles_ready | whether the tile instructions can run; it sets them up |
| has_tiny | whether the array `attr` holds a number that AMX might flush; the args are its lines, pitch and length |
| tile_product | stored, 32 x 32 sums of the two arrays `attr`; see `_multiply` |
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable

from ... import mathlib
from ...ir import index
from ...ir.dtypes import DType, bfloat16, bool_, int32, uint32
from ...ir.nest import Array, Store, runs_along
from ...ir.scalar import TRUE, Expr, constant, make, select
from ...ir.statements import Copy, smaller
from ...ir.walk import walk
from ..transposing import Squares
from .multiplier import Multiplier

_Read = Callable[[Expr], Expr]
"""Gives an operand's bits, a vector of them, on one line."""


def _stored_along(value: Expr, var: Expr, dtype: DType) -> tuple[Array, Expr] | None:
    """Where an operand lies, if it is read as it is stored, and its elements are adjacent as `var` steps."""
    bits = mathlib.encode(value, dtype)
    if bits.op != "load" or bits.args[1] is not TRUE or bits.attr[0].dtype is not dtype:
        return None
    return (bits.attr[0], bits.args[0]) if index.stride(bits.args[0], var) == 1 else None


class AmxMultiplier(Multiplier):
    padding = 16  # each pitch has a spare cache line, so that a tile's rows fall into different sets

    def _make_room(self) -> None:
        self.terms = 4 // self.product.dtype.itemsize
        """The k in a word. One instruction takes 16 words."""
        self.a_pitch, self.b_pitch = self.depth + 16 * self.terms, self.depth // self.terms * 16 + 16
        self.packed_a = self.out.scratch("packed_a", self.product.dtype, self.rows * self.a_pitch)
        self.packed_b = self.out.scratch("packed_b", uint32, self.tile_n // 16 * self.b_pitch)
        self.on_tiles = self.out.mutable("on_tiles", make("tiles_ready", (), bool_), varies=False)
        """Once it is false it stays so, since the sums may then be subnormal."""
        self.padded = index.ZERO
        """The k-tile's k, in whole steps."""

    def _begin(self, k_start: Expr, k_end: Expr) -> None:
        step = 16 * self.terms
        self.padded = self.out.let("padded_k", (k_end - k_start + (step - 1)) // step * step)

    def _pack_b(self, k_start: Expr, k_end: Expr, start: Expr, end: Expr) -> None:
        out, product, terms, bits = self.out, self.product, self.terms, self.product.dtype.bits
        panels = out.let("panels", (end - start + (self.columns - 1)) // self.columns * 2)

        def copy(read: _Read, panel: Expr, word: Expr) -> None:
            fields = []
            for place in range(terms):
                k = k_start + word * terms + place
                term = out.let("term", select(k < k_end, read(k), constant(0, int32)).bitcast(uint32))
                fields.append((term & (2**bits - 1)) << place * bits)
            out.put(self.packed_b, panel * self.b_pitch + word * 16 + self.lane, functools.reduce(operator.or_, fields))

        out.comment(f"pack b into panels of 16 columns, {terms} k to a word")
        if runs_along(product.b, product.k) and not runs_along(product.b, product.n):
            with (
                out.loop("panel", 0, panels) as panel,
                out.loop("first", 0, self.padded // terms, 16 // terms) as first,
            ):
                read = self._transposed(
                    product.b[0], product.n, start + panel * 16, end, k_start + first * terms, k_end
                )
                with out.loop("word", first, first + 16 // terms) as word:
                    copy(read, panel, word)
        else:
            whole = out.let("whole_panels", (end - start) // 16)
            with out.loop("word", 0, self.padded // terms) as word:
                for low, high, stop in ((index.ZERO, whole, None), (whole, panels, end)):
                    with out.loop("panel", low, high) as panel:
                        copy(self._straight(product.b[0], product.n, start + panel * 16, stop, k_end), panel, word)
        self._check(self.packed_b, panels, self.b_pitch, self.padded * 8)

    def _pack_a(self, top: Expr, m_end: Expr, k_start: Expr, k_end: Expr) -> None:
        out, product = self.out, self.product

        def copy(read: _Read, row: Expr, k: Expr, is_whole: bool = False) -> None:
            bits = read(top + row)
            inside = TRUE if is_whole else self.lane < k_end - k_start - k
            out.put(self.packed_a, row * self.a_pitch + k + self.lane, select(inside, bits, constant(0, int32)))

        out.comment(f"pack {self.rows} rows of a; the sums of those past the last are not used")
        if runs_along(product.a, product.m) and not runs_along(product.a, product.k):
            with out.loop("depth", 0, self.padded, 16) as k, out.loop("first_row", 0, self.rows, 16) as first:
                read = self._transposed(product.a[0], product.k, k_start + k, k_end, top + first, m_end)
                with out.loop("row", first, first + 16) as row:
                    copy(read, row, k)
        else:
            whole = out.let("whole_k", (k_end - k_start) // 16 * 16)
            with out.loop("row", 0, self.rows) as row:
                with out.loop("depth", 0, whole, 16) as k:
                    if stored := _stored_along(product.a[0], product.k, product.dtype):
                        out.bind(product.m, out.let("m", smaller(top + row, m_end - 1)))
                        out.bind(product.k, k_start + k)
                        out.add(Copy(self.packed_a, row * self.a_pitch + k, stored[0], out.value(stored[1]), 16))
                    else:
                        copy(self._straight(product.a[0], product.k, k_start + k, None, m_end), row, k, is_whole=True)
                with out.loop("depth", whole, self.padded, 16) as k:
                    copy(self._straight(product.a[0], product.k, k_start + k, k_end, m_end), row, k)
        self._check(self.packed_a, index.literal(self.rows), self.a_pitch, self.padded)

    def _straight(
        self,
        value: Expr,
        across: Expr,
        first: Expr,
        stop: Expr | None,
        end: Expr,
        recall: Callable[[Expr], None] | None = None,
    ) -> _Read:
        """The lanes take `across` from `first`, and below `stop`. Lines from `end` on repeat the one before."""
        out, lines = self.out, self._lines(across)

        def read(line: Expr) -> Expr:
            out.bind(lines, out.let(lines.attr[0], smaller(line, end - 1)))
            out.bind_lanes(across, first, stop)
            if recall:
                recall(line)
            return out.value(mathlib.encode(value, self.product.dtype))

        return read

    def _transposed(self, value: Expr, across: Expr, first: Expr, stop: Expr, line: Expr, end: Expr) -> _Read:
        """The same for 16 lines from `line`, where those are adjacent in memory."""
        squares = Squares(self.out, across, self._lines(across), (first, stop), walk([value]), ())
        squares.load(line, end)
        return self._straight(value, across, first, stop, end, lambda each: squares.recall(each - line))

    def _lines(self, across: Expr) -> Expr:
        return self.product.m if across is self.product.k else self.product.k

    def _check(self, packed: Array, lines: Expr, pitch: int, length: Expr) -> None:
        if self.product.dtype is not bfloat16:
            return
        has_tiny = make("has_tiny", (lines, index.literal(pitch), length), bool_, packed)
        self.out.assign([self.on_tiles], [self.on_tiles & ~has_tiny])

    def _multiply(self, panel: Expr, k_start: Expr, k_end: Expr, sums_start: Expr) -> None:
        """Its args: where the panels start, the pitches of a, b and the sums, k, whether to add, and whether on AMX."""
        pitches = index.literal(self.a_pitch), index.literal(self.b_pitch), self.width
        args = panel // 16 * self.b_pitch, *pitches, self.padded, k_start > self.first_term, self.on_tiles
        sums = make("tile_product", args, self.dtype, (self.packed_a, self.packed_b))
        self.out.add(Store(self.sums[0], sums_start + panel, (sums,)))
