"""Which of a tile's sums each thread of a GPU block holds."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ...ir.nest import Array, Store
from ...ir.scalar import Expr
from ...ir.schedule import Schedule
from ...ir.tiles import Product
from ..emitter import Emitter
from .epilogue import Epilogue
from .staging import SharedTile


class Sums(NamedTuple):
    """A thread's part of a product's tile."""

    product: Product
    planes: list[Array]
    width: int
    """The tile's columns."""
    columns: int
    """The thread's."""


Step = tuple[Sums, SharedTile | Array, SharedTile]
"""Sums, and the k-tiles of the operands whose product is to be added to them. The first may be in registers."""


class ThreadLayout(ABC):
    """A thread has the same columns of each of its rows, in runs of adjacent ones. A subclass multiplies into them."""

    rows: int
    run: int
    sharers: int
    """The threads that have parts of one row."""

    def __init__(self, out: Emitter, schedule: Schedule) -> None:
        self.out, self.schedule = out, schedule

    @abstractmethod
    def row(self, number: Expr) -> Expr:
        """Where one of the thread's rows lies in the tile."""

    @abstractmethod
    def run_start(self, number: Expr) -> Expr:
        """The same for the first column of one of its runs."""

    @abstractmethod
    def multiply(self, steps: Sequence[Step]) -> None:
        """Add one k-tile's terms."""

    def column(self, number: Expr) -> Expr:
        return self.run_start(number // self.run) + number % self.run if self.run > 1 else self.run_start(number)

    def slot(self, sums: Sums, row: Expr, column: Expr) -> Expr:
        return row * sums.columns + column

    def sums(self, product: Product, width: int, role: str, zeroed: bool = True) -> Sums:
        """For a tile of so many columns."""
        columns = width // self.sharers
        planes = [self.out.array(role, x.dtype, self.rows * columns, zeroed=zeroed) for x in product.total]
        return Sums(product, planes, width, columns)

    def totals(self, sums: Sequence[Sums], row: Expr, column: Expr) -> dict[Expr, Expr]:
        """The products' results at one of the thread's elements."""
        pairs = [(x, total, plane) for x in sums for total, plane in zip(x.product.total, x.planes)]
        return {total: self.out.get(plane, self.slot(x, row, column)) for x, total, plane in pairs}

    def store(self, sums: Sequence[Sums], stores: Sequence[Store], top: Expr, left: Expr) -> None:
        """Store what follows from the sums of the tile that has this corner."""
        with self.out.unrolled("row", self.rows) as row:
            self.store_row(sums, stores, top, left, row)

    def store_row(
        self,
        sums: Sequence[Sums],
        stores: Sequence[Store],
        top: Expr,
        left: Expr,
        row: Expr,
        known: Mapping[Expr, Expr] = {},
    ) -> None:
        ending = self.ending(sums[0], stores, top + self.row(row), left)
        ending.run(lambda column: {**known, **self.totals(sums, row, column)})

    def ending(self, sums: Sums, stores: Sequence[Store], m: Expr, left: Expr) -> Epilogue:
        shape = sums.columns // self.run, self.run
        return Epilogue(self.out, sums.product, stores, shape, lambda part: (m, left + self.run_start(part)))
