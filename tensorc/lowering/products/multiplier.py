"""One product's tile on a CPU.

For each k-tile, that part of `b` is packed into panels, which stay in the second-level cache, and a few rows of `a` at
a time pass over them with their sums in registers. Packing computes the operands, so they may be any expression.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable

from ...ir import index
from ...ir.nest import Array
from ...ir.scalar import FALSE, TRUE, Expr
from ...ir.statements import smaller
from ...ir.tiles import Product
from ..emitter import Emitter
from ..sizes import size_of

Span = tuple[Expr, Expr]
"""A start and an end."""


class Multiplier(ABC):
    """A subclass packs and multiplies as its instructions need."""

    padding = 0
    """Spare elements after each row of sums."""

    def __init__(
        self, out: Emitter, product: Product, tile: tuple[int, ...], registers: tuple[int, int], is_kept: bool = True
    ) -> None:
        """Unless the sums are `is_kept`, a group of rows has them only until it is finished."""
        self.out, self.product, self.dtype = out, product, product.total[0].dtype
        self.lane = index.ZERO if out.lane is None else out.lane
        self.lanes = index.extent(self.lane)
        (self.tile_m, self.tile_n, self.depth), (self.rows, self.columns) = tile, registers
        kept = self.tile_m if is_kept or product.shape[3] > self.depth else self.rows
        if kept < self.tile_m:
            out.sizes.require(size_of(product.k), most=self.depth)
        self.sums = self._planes("sums", kept * (self.tile_n + self.padding))
        self._kept_rows = None if is_kept else out.size("kept_rows", kept)
        self.width = out.size("sums_pitch", self.tile_n + self.padding)
        self.m_start = self.first_term = index.ZERO
        self._make_room()

    def _planes(self, role: str, size: int) -> list[Array]:
        suffixes = ("", "_imag")[: self.product.dtype.parts]
        return [self.out.scratch(role + suffix, self.dtype, size) for suffix in suffixes]

    def line(self, row: Expr) -> Expr:
        """Where a row of the tile starts among the sums."""
        return (row if self._kept_rows is None else row % self._kept_rows) * self.width

    def recall(self, at: Expr) -> None:
        """Take the sums there as the product's."""
        for total, sums in zip(self.product.total, self.sums):
            self.out.known[total] = self.out.let("total", self.out.get(sums, at))

    def multiply(
        self,
        rows: Span,
        columns: Span,
        terms: Span | None = None,
        packs_b: Expr = TRUE,
        first_term: Expr = index.ZERO,
        finish: Callable[[Expr, Expr], None] | None = None,
    ) -> None:
        """The `first_term` starts the sums, and later ones add to them. `finish` is given each group of whole rows."""
        out, (self.m_start, m_end) = self.out, rows
        self.first_term = first_term
        first, last = terms or (index.ZERO, out.extent(self.product.k))
        with out.loop("k_start", first, last, self.depth) as k_start:
            k_end = out.let("k_end", smaller(k_start + self.depth, last))
            self._begin(k_start, k_end)
            if packs_b is not FALSE:
                with out.when(packs_b):
                    self._pack_b(k_start, k_end, *columns)
            with out.loop("group", *rows, self.rows) as top:
                self._pack_a(top, m_end, k_start, k_end)
                sums_start = out.let("sums_start", self.line(top - self.m_start))
                self._multiply_panels(columns[1] - columns[0], k_start, k_end, sums_start)
                if finish:
                    with out.when(k_end.eq(last)):
                        finish(top, smaller(top + self.rows, m_end))

    def _multiply_panels(self, width: Expr, k_start: Expr, k_end: Expr, sums_start: Expr) -> None:
        with self.out.loop("panel", 0, width, self.columns) as panel:
            self._multiply(panel, k_start, k_end, sums_start)

    def _begin(self, k_start: Expr, k_end: Expr) -> None:
        """Before each k-tile."""
        return

    @abstractmethod
    def _make_room(self) -> None:
        """Declare the packed operands."""

    @abstractmethod
    def _pack_b(self, k_start: Expr, k_end: Expr, start: Expr, end: Expr) -> None:
        """Pack a k-tile of the columns from `start` to `end`."""

    @abstractmethod
    def _pack_a(self, top: Expr, m_end: Expr, k_start: Expr, k_end: Expr) -> None:
        """Pack a k-tile of one group of rows."""

    @abstractmethod
    def _multiply(self, panel: Expr, k_start: Expr, k_end: Expr, sums_start: Expr) -> None:
        """Add the product of those rows and one panel to the sums."""
