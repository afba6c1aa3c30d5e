"""A CPU's int8 products by dot products within words: each 32-bit lane multiplies several k at once, and adds them up.

A word holds two k as int16, or with VNNI four as bytes, of which those of `a` must be unsigned. They are then packed
128 higher, and each column's sums start that much lower. The renderer spells two operations:

| op | meaning |
|---|---|
| word | the 32 bits of the array `attr` from an element on |
| dot_words | the sums `args[0]`, plus the products of the `attr` numbers in each word of `a` and of `b` |
"""

from __future__ import annotations

from ...ir import index
from ...ir.dtypes import int8, int16, int32, uint8
from ...ir.nest import Value
from ...ir.scalar import Expr, constant, make, select
from ...ir.schedule import Schedule
from ...ir.target import DeviceCapabilities
from ...ir.tiles import Product
from .simd import SimdMultiplier


class PairMultiplier(SimdMultiplier):
    """Past the end of k the words of `b` hold zeros, so those of `a` may hold anything."""

    terms, element = 2, int16

    def _make_room(self) -> None:
        self.pitch, self.by_columns = self.depth + 32, False
        self.packed_a = [self.out.scratch("packed_a", self.element, self.rows * self.pitch)]
        self.packed_b = [self.out.scratch("packed_b", int32, self.depth // self.terms * self.tile_n)]

    def _in_b(self, panel: Expr, word: Expr, column: Expr) -> Expr:
        return panel * (self.depth // self.terms) + word * self.columns + column

    def _put_b(self, panel: Expr, term: Expr, column: Expr, value: Value) -> None:
        """The k of a word come in order, and the first clears it."""
        out, bits, place = self.out, self.element.bits, term % self.terms
        at = self._in_b(panel, term // self.terms, column)
        earlier = select(place.eq(0), constant(0, int32), out.get(self.packed_b[0], at))
        out.put(self.packed_b[0], at, earlier | (out.value(value[0]) & (2**bits - 1)) << (place * bits).cast(int32))

    def _steps(self, terms: Expr) -> Expr:
        return (terms + (self.terms - 1)) // self.terms

    def _from_a(self, row: Expr, step: Expr) -> Value:
        return (self.out.let("from_a", make("word", (row * self.pitch + step * self.terms,), int32, self.packed_a[0])),)

    def _multiply_add(self, a: Value, b: Value, total: Value) -> Value:
        return (make("dot_words", (*total, *a, *b), int32, self.terms),)


class QuadMultiplier(PairMultiplier):
    terms, element = 4, uint8

    def _make_room(self) -> None:
        super()._make_room()
        self.excess = self.out.scratch("excess", int32, self.tile_n)

    def _put_a(self, at: Expr, value: Value) -> None:
        super()._put_a(at, (value[0] + 128,))

    def _pack_b(self, k_start: Expr, k_end: Expr, start: Expr, end: Expr) -> None:
        super()._pack_b(k_start, k_end, start, end)
        out, raised = self.out, constant(0x80808080 - 2**32, int32)
        with (
            out.loop("panel", 0, end - start, self.columns) as panel,
            out.loop("part", 0, self.columns, self.lanes) as part,
        ):
            total = out.mutable("excess", constant(0, int32), varies=True)
            with out.loop("k", index.ZERO, self._steps(k_end - k_start)) as k:
                b = out.get(self.packed_b[0], self._in_b(panel, k, part + self.lane))
                out.assign([total], self._multiply_add((raised,), (b,), (total,)))
            out.put(self.excess, panel + part + self.lane, total)

    def _start(self, column: Expr) -> Expr:
        return -self.out.get(self.excess, column)


def simd_multiplier(product: Product, schedule: Schedule, device: DeviceCapabilities) -> type[SimdMultiplier]:
    """The one whose instruction takes the most terms."""
    if (
        product.dtype is not int8
        or "avx2" not in device.features
        or not 16 <= 4 * schedule.lanes <= device.vector_bytes
    ):
        return SimdMultiplier
    return QuadMultiplier if "vnni" in device.features else PairMultiplier
