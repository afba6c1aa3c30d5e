"""What a block or a task does with its tiles, on any device.

The tile of a map is multiplied and stored. The tiles of a row follow each other: each is multiplied, folded, and
becomes the first operand of the products that are carried along. An online reduction first moves its leader over the
tile, and repairs what it has summed so far.
"""

from __future__ import annotations

import contextlib
import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence

from ...ir import index
from ...ir.nest import Combiner, Kernel, Sweep, Value
from ...ir.scalar import TRUE, Expr, select
from ...ir.statements import smaller
from ...ir.target import DeviceCapabilities
from ...ir.tiles import Product, tiled
from ...ir.walk import walk
from ..accumulators import Accumulators
from ..cache import Cache
from ..emitter import Emitter
from ..sizes import Size, pieces, size_of
from .masks import Masks

_BAND = 8
"""The batches whose operands a GPU's cache may be trusted to hold."""


class Tiles(ABC):
    """A thread has some rows of each tile, and some columns of those. Each of its rows and elements has a slot."""

    row_slots: int

    def __init__(self, out: Emitter, kernel: Kernel, device: DeviceCapabilities) -> None:
        self.out, self.schedule, self.nest, self.device = out, kernel.schedule, tiled(kernel), device
        self.instruction = device.matrix_instruction(kernel.schedule.instruction, self.nest.products[0].dtype)
        nest, (height, width, _) = self.nest, kernel.schedule.tile
        across = Size(1) if nest.is_swept else pieces(size_of(nest.n), width)
        self.counts = size_of(*nest.batch), pieces(size_of(nest.m), height), across
        for product in nest.carried:  # a row's sums have room for so many columns
            out.sizes.fix(product.n)
        self.count, self.masks = math.prod(self.counts), Masks(self.nest)
        self._size = functools.cache(out.size)
        self.top = self.left = index.ZERO
        self.needed = index.ZERO, index.ZERO
        """The columns, from the first tile that a mask leaves something of to the last."""
        self._decided: Mapping[Expr, Expr] = {}

    def place(self, number: Expr) -> None:
        """Bind the batch of the tile with this number, and find its corner."""
        out, nest, (batches, down_count, across_count) = self.out, self.nest, self.counts
        is_only = number is index.ZERO
        if not nest.is_swept and not is_only:
            across = out.size("tiles_across", across_count)
            number, self.left = number // across, out.let("left", number % across * self._side("tile_columns", 1))
        down = self._size("tiles_down", down_count) if nest.batch or self.masks.open else index.ZERO
        if nest.batch and self.masks.open and self.device.gpu and not is_only:
            out.comment("a few batches run together, so that no long row is left for the end")
            together = max(n for n in range(1, _BAND + 1) if batches % n == 0)
            out.sizes.require(batches, multiple=together)
            band = self._size("band", Size(together))
            out.bind_flat(nest.batch, number // (band * down) * band + number % band)
            number = number // band % down
        elif nest.batch:
            out.bind_flat(nest.batch, number // down)
            number %= down
        if self.masks.open and self.masks.favour_last_rows:
            out.comment("the last rows first, since the masks leave them the most to do")
            number = down - 1 - number
        self.top = index.ZERO if is_only else out.let("top", number * self._side("tile_rows", 0))

    def _side(self, role: str, axis: int) -> Expr:
        """A CPU's tiles follow the size of the product, so they are no part of the source."""
        side = self.schedule.tile[axis]
        return index.literal(side) if self.device.gpu else self.out.sizes.argument(role, side)

    @abstractmethod
    def multiply_and_store(self) -> None:
        """All that a map's tile needs."""

    @abstractmethod
    def multiply(self, start: Expr) -> None:
        """The products, for the tile whose columns begin here."""

    @abstractmethod
    def each_row(self, body: Callable[[Expr], None]) -> None:
        """Bind each row in turn, and call `body` with its slot."""

    @abstractmethod
    def columns(self, row: Expr, exprs: Sequence[Expr]) -> contextlib.AbstractContextManager[tuple[Expr, Expr]]:
        """Bind each of a row's columns and its sums, to compute `exprs`. Yields its slot, and whether it exists."""

    @abstractmethod
    def room(self, values: list[Expr]) -> Cache:
        """For these values in the slot of each element."""

    def join(self, totals: Accumulators) -> None:
        """Combine the totals of all who share a row."""
        return

    def operand(self, product: Product) -> Value:
        """The first operand of a carried product, as it is to be kept."""
        return product.a

    @abstractmethod
    def give(self, product: Product, slot: Expr, value: Value) -> None:
        """Keep an element of the first operand of a carried product."""

    @abstractmethod
    def scale(self, product: Product, row: Expr, factor: Expr) -> None:
        """Multiply one row of its sums."""

    @abstractmethod
    def carry(self) -> None:
        """Add the tile's terms to the carried products."""

    def end_sweep(self) -> None:
        """After the last tile of a row."""
        return

    @abstractmethod
    def store_row(self, row: Expr, results: dict[Expr, Expr]) -> None:
        """Store all that follows from a row's carried products, and from these `results` of the whole row."""

    def write(self) -> int:
        if self.nest.is_swept:
            self.find_needed_columns()
            self.sweep()
        elif self.masks.is_stored is TRUE or not self._may_skip:
            self.multiply_and_store()
        else:
            with self.out.when(self._in_tile(self.masks.is_stored, self.left, "is_stored")):
                self.multiply_and_store()
        return self.count

    @property
    def _may_skip(self) -> bool:
        return not self.device.gpu or "skips_barriers" in self.device.features

    def _totals(self, folds: Iterable[Expr], role: str) -> Accumulators:
        return Accumulators(self.out, Sweep(self.nest.n, tuple(folds)), self.each_row, self.row_slots, role=role)

    def _in_tile(self, condition: Expr, start: Expr, role: str) -> Expr:
        """One of the masks' conditions, for the tile whose columns begin here."""
        out, nest = self.out, self.nest
        with out.assuming():
            sides = (
                (self.masks.rows, self.top, nest.m, "tile_rows"),
                (self.masks.columns, start, nest.n, "tile_columns"),
            )
            for axis, (ends, first, var, side) in enumerate(sides):
                out.bind(ends.low, first)
                out.bind(ends.high, smaller(first + self._side(side, axis), out.extent(var)) - 1)
            return out.let(role, out.value(condition))

    def find_needed_columns(self) -> None:
        """There is always one tile of them."""
        out, step, length = self.out, self._side("tile_columns", 1), self.out.extent(self.nest.n)
        self.needed = index.ZERO, length
        if self.masks.is_needed is TRUE:
            return
        first, end = (out.mutable(role, index.ZERO, varies=False) for role in ("first_needed", "needed_end"))
        with out.loop("column_start", 0, length, step) as start:
            is_needed = self._in_tile(self.masks.is_needed, start, "is_needed")
            out.assign([first, end], [select(is_needed & (end < 1), start, first), select(is_needed, start + 1, end)])
        out.assign([end], [select(end < 1, 1, end)])
        self.needed = first, end

    @contextlib.contextmanager
    def column_tiles(self) -> Iterator[Expr]:
        """A loop over the tiles that are needed. Those between them are skipped only where barriers can be."""
        out, is_needed = self.out, self.masks.is_needed
        may_skip = is_needed is not TRUE and self._may_skip
        (first, end), step = self.needed, self._side("tile_columns", 1)
        if not may_skip:
            with out.loop("column_start", first, end, step) as start:
                yield start
            return
        # The body plainly runs once, and no branch goes round it. Otherwise sums that are in flight would be copied.
        start, is_left = out.mutable("column_start", first, varies=False), out.mutable("is_left", TRUE, varies=False)
        with out.repeat(is_left):
            yield start
            is_ruled_out = out.mutable("is_ruled_out", TRUE, varies=False)
            with out.repeat(is_ruled_out):
                out.assign([start], [start + step])
                out.assign([is_left], [start < end])
                out.assign([is_ruled_out], [is_left & ~self._in_tile(is_needed, start, "is_needed")])

    def _each_row_of(self, start: Expr, exprs: Sequence[Expr], body: Callable[[Expr], None]) -> None:
        """`each_row`, and once more without the masks that `exprs` hold, for a tile that these leave whole."""
        if not self.masks.occur_in(exprs):
            return self.each_row(body)
        with self.out.when(self._in_tile(self.masks.is_whole, start, "is_whole")):
            self._decided = self.masks.open
            self.each_row(body)
            self._decided = {}
        with self.out.otherwise():
            return self.each_row(body)

    @contextlib.contextmanager
    def _columns(self, row: Expr, terms: Sequence[Expr], held: Container[Expr]) -> Iterator[tuple[Expr, Expr]]:
        self.out.hoist(terms)
        with self.columns(row, _inside(terms, held)) as element:
            self.out.known.update(self._decided)
            yield element

    def sweep(self) -> None:
        out, nest = self.out, self.nest
        leading = self._totals(nest.leaders, "so_far")
        totals = self._totals((fold for fold in nest.folds if fold not in nest.leaders), "total")
        held = self.room([x for x in dict.fromkeys(fold.args[0] for fold in nest.leaders) if x.op != "pick"])

        def fold_row(row: Expr) -> None:
            self._repair(row, leading, moved, totals)
            self._follow(row, totals, held)

        def finish_row(row: Expr) -> None:
            for each in (leading, totals):
                each.publish(each.get(row))
            out.hoist(values := [x for store in nest.stores for x in store.value])
            reached = walk(values, stop=lambda x: x in out.known or x.op == "pick")
            self.store_row(row, {x: out.known[x] for x in reached if x.args and x in out.known})

        following = [*totals.sweep.exprs, *(x for product in nest.carried for x in product.a)]
        out.hoist(
            x for x in _inside([*leading.sweep.exprs, *following], ()) if x.op == "call" and x.free <= {*nest.batch}
        )
        with self.column_tiles() as start:
            self.multiply(start)
            moved = Accumulators(out, leading.sweep, lambda _: None, self.row_slots, role="moved")
            if nest.leaders:
                terms = _inside(leading.sweep.exprs, ())
                self._each_row_of(start, terms, lambda row: self._lead(row, leading, moved, held))
                self.join(moved)
            self._each_row_of(start, _inside(following, held.values), fold_row)
            self.carry()
        self.end_sweep()
        if totals.picks:
            self.join(totals)
        self.each_row(finish_row)

    def _lead(self, row: Expr, leading: Accumulators, moved: Accumulators, held: Cache) -> None:
        """Move the leaders over the tile, and hold their terms for the folds that follow them."""
        out, terms = self.out, [fold.args[0] for fold in self.nest.leaders]
        running = Accumulators(out, leading.sweep, role="of_tile")
        with self._columns(row, terms, ()) as (slot, exists):
            for x in held.values:
                out.known[x] = out.let("term", out.value(x))
            held.keep(slot)
            running.add_terms(guard=exists)
        moved.set(leading.combined(leading.get(row), running.get()), row)

    def _repair(self, row: Expr, leading: Accumulators, moved: Accumulators, totals: Accumulators) -> None:
        """Scale the sums that were taken with the leaders' old results."""
        out, before = self.out, dict(zip(leading.picks, leading.get(row)))
        moved.publish(moved.get(row))

        @functools.cache
        def factor(repair: Combiner, leader: Expr) -> Expr:
            return out.let("repair", out.combine(repair, before[leader], out.known[leader])[0])

        def repaired(fold: Expr, total: Expr) -> Expr:
            return total * factor(fold.attr.repair, fold.args[-1]) if fold.attr.repair else total

        if any(fold.attr.repair for fold in totals.sweep.folds):
            totals.set([repaired(pick.args[0], total) for pick, total in zip(totals.picks, totals.get(row))], row)
        for product in (each for each in self.nest.carried if each.dot.attr.repair):
            self.scale(product, row, factor(product.dot.attr.repair, product.dot.args[-1]))
        leading.set([out.known[x] for x in leading.picks], row)

    def _follow(self, row: Expr, totals: Accumulators, held: Cache) -> None:
        """A tile's terms are summed apart, so that a long row does not drift."""
        out, operands = self.out, {product: self.operand(product) for product in self.nest.carried}
        terms = [*totals.sweep.exprs, *(x for value in operands.values() for x in value)]
        partial = Accumulators(out, totals.sweep, role="partial")
        with self._columns(row, terms, held.values) as (slot, exists):
            held.recall(slot)
            for x, value in zip(terms, out.values(terms)):
                out.known[x] = out.let("term", value) if self.nest.n in x.free else value
            for product, operand in operands.items():
                self.give(product, slot, tuple(select(exists, x, x.lift(0)) for x in out.values(operand)))
            partial.add_terms(guard=exists)
        totals.add(partial.get(), row)


def _inside(terms: Sequence[Expr], held: Container[Expr]) -> list[Expr]:
    """What it takes to compute them, once the products' sums and what is `held` are known."""
    return [x for x in walk(terms, stop=lambda x: x in held or x.op == "pick") if x not in held]
