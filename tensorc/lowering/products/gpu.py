"""A GPU block's tiles. Their sums stay in its threads' registers, and their operands pass through shared memory."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence

from ... import mathlib
from ...ir import index
from ...ir.dtypes import DType, uint32
from ...ir.nest import Array, Kernel, Value
from ...ir.scalar import TRUE, Expr
from ...ir.schedule import Schedule
from ...ir.statements import THREAD, Barrier, smaller
from ...ir.target import DeviceCapabilities
from ...ir.tiles import Product, carried_width
from ...mathlib.conversions import PAIRS
from ...mathlib.recognition import unrounded
from ..accumulators import Accumulators
from ..cache import Cache, cache
from ..emitter import Emitter
from ..sizes import size_of
from ..team import Team
from .fragments import Fragments, OpaqueFragments
from .layouts import Sums, ThreadLayout
from .multiply_adds import MultiplyAdds
from .staging import KTiles, SharedTile, StagedOperand
from .tiles import Tiles


class BlockTiles(Tiles):
    def __init__(self, out: Emitter, kernel: Kernel, device: DeviceCapabilities) -> None:
        super().__init__(out, kernel, device)
        self.layout = self._layout()
        self.row_slots, self.start = self.layout.rows, index.ZERO
        self.sums: list[Sums] = []
        self._element_at = index.ZERO, index.ZERO
        """Which of the thread's rows and columns are bound."""
        self.chains = self.instruction is not None and self.instruction.chains
        self._carried_width = carried_width(kernel, self.instruction) if self.nest.carried else 0
        if self.nest.is_swept:
            sharing = Schedule(across=False, threads=self.schedule.threads, row_threads=self.layout.sharers)
            self.team = Team(out, sharing, device)

    def write(self) -> int:
        self.place(self.out.task)
        return super().write()

    def sweep(self) -> None:
        self.carried = {x: self.layout.sums(x, self._carried_width, "carried") for x in self.nest.carried}
        self.operands = {x: self._room_for_operand(x) for x in self.nest.carried}
        super().sweep()

    def _layout(self) -> ThreadLayout:
        if self.instruction is None:
            return MultiplyAdds(self.out, self.schedule, in_lines=self.nest.is_swept)
        return (Fragments if self.instruction.layouts else OpaqueFragments)(self.out, self.schedule, self.instruction)

    def operand(self, product: Product) -> Value:
        return tuple(map(unrounded, product.a)) if self.chains else self._stored(product, product.a)

    def paired(self, product: Product) -> Array:
        """Round the operand that was kept in registers."""
        out, kept = self.out, self.operands[product]
        assert isinstance(kept, Array)
        pairs = out.array("pairs", uint32, kept.size // 2)
        with out.unrolled("pair", pairs.size) as pair:
            out.put(pairs, pair, PAIRS[product.dtype](out.get(kept, pair * 2), out.get(kept, pair * 2 + 1)))
        return pairs

    def _stored(self, product: Product, value: Value) -> Value:
        """Matrix instructions take their operands as memory has them."""
        return tuple(mathlib.encode(x, product.dtype) for x in value) if self.instruction else value

    def _element(self, product: Product) -> DType:
        return product.dtype.storage if self.instruction else product.total[0].dtype

    def _room_for_operand(self, product: Product) -> SharedTile | Array:
        height, width, _ = self.schedule.tile
        if self.chains:
            return self.out.array("operand", product.a[0].dtype, self.layout.rows * width // self.layout.sharers)
        parts, is_k_major = len(product.a), self.instruction is not None
        return SharedTile(self.out, "operand", self._element(product), parts, (height, width), is_k_major)

    def _staged(self, name: str, product: Product, side: int, start: Expr, size: int, depth: int = 0) -> StagedOperand:
        value, outer = self._stored(product, (product.a, product.b)[side]), (product.m, product.n)[side]
        shape, element = (size, depth or self.schedule.tile[2]), self._element(product)
        return StagedOperand(self.out, name, product.k, value, element, outer, start, shape, self.instruction)

    def multiply(self, start: Expr) -> None:
        """Products that have an operand in common stage it once."""
        products, (height, width, _) = self.nest.products, self.schedule.tile
        self.start, self.sums = start, [self.layout.sums(x, width, "totals") for x in products]
        if not self.schedule.staged:
            assert isinstance(self.layout, MultiplyAdds)
            return self.layout.multiply_in_place(self.sums, self.top, start)
        for k in dict.fromkeys(x.k for x in products):
            own = [x for x in products if x.k is k]
            a_tiles = {a: self._staged("a", x, 0, self.top, height) for a, x in {x.a: x for x in own}.items()}
            b_tiles = {b: self._staged("b", x, 1, start, width) for b, x in {x.b: x for x in own}.items()}
            with KTiles(self.out, k, [*a_tiles.values(), *b_tiles.values()]).loop(self._repeats):
                self.layout.multiply(
                    [(x, a_tiles[x.product.a], b_tiles[x.product.b]) for x in self.sums if x.product in own]
                )
        return None

    @property
    def _repeats(self) -> bool:
        """Whether the block stages operands again afterwards."""
        return self.nest.is_swept or self.out.seats is not None

    def multiply_and_store(self) -> None:
        self.multiply(self.left)
        self.out.comment("the epilogue")
        self.layout.store(self.sums, self.nest.stores, self.top, self.left)

    def _bind(self, var: Expr, value: Expr, side: int) -> Expr:
        """Returns whether it is inside."""
        out = self.out
        value, is_even = out.let(var.attr[0], value), index.extent(var) % side == 0 and not out.serves_any_length
        out.sizes.require(size_of(var), multiple=side if is_even else 1)
        inside = TRUE if is_even else out.let("inside", value < out.extent(var))
        out.bind(var, value, inside)
        return inside

    def each_row(self, body: Callable[[Expr], None]) -> None:
        with self.out.assuming(), self.out.unrolled("row", self.layout.rows) as row:
            self._bind(self.nest.m, self.top + self.layout.row(row), self.schedule.tile[0])
            body(row)

    @contextlib.contextmanager
    def columns(self, row: Expr, exprs: Sequence[Expr]) -> Iterator[tuple[Expr, Expr]]:
        out = self.out
        with out.assuming(), out.unrolled("column", self.sums[0].columns) as column:
            exists = self._bind(self.nest.n, self.start + self.layout.column(column), self.schedule.tile[1])
            out.known.update(self.layout.totals(self.sums, row, column))
            self._element_at = row, column
            yield row * self.sums[0].columns + column, exists

    def room(self, values: list[Expr]) -> Cache:
        return cache(self.out, values, "held", self.layout.rows * self.schedule.tile[1] // self.layout.sharers)

    def join(self, totals: Accumulators) -> None:
        """By shuffles, or else with all the rows in shared memory at once, since barriers are dear."""
        out, team, threads = self.out, self.team, self.schedule.threads

        def by_shuffles(row: Expr) -> None:
            joined = Accumulators(out, totals.sweep, role="joined")
            joined.set(totals.get(row))
            totals.set(team.join(joined), row)

        def from_shared(row: Expr) -> None:
            first = out.let("first", row * threads + THREAD - team.member)
            totals.set(shared.get(first), row)
            with out.loop("other", 1, team.size) as other:
                totals.add(shared.get(first + other), row)

        if team.shuffles:
            return self.each_row(by_shuffles)
        shared = cache(out, totals.picks, "exchange", self.layout.rows * threads, "shared")
        with out.unrolled("row", self.layout.rows) as row:
            shared.put(row * threads + THREAD, totals.get(row))
        out.add(Barrier())
        self.each_row(from_shared)
        return out.add(Barrier())

    def give(self, product: Product, slot: Expr, value: Value) -> None:
        tile, (row, column) = self.operands[product], self._element_at
        if isinstance(tile, Array):
            return self.out.put(tile, self.layout.slot(self.sums[0], row, column), value[0])
        for plane, part in zip(tile.planes, value):
            self.out.put(plane, tile.at(self.layout.row(row), self.layout.column(column)), part)
        return None

    def scale(self, product: Product, row: Expr, factor: Expr) -> None:
        out, sums = self.out, self.carried[product]
        with out.unrolled("column", sums.columns) as column:
            slot = self.layout.slot(sums, row, column)
            out.put(sums.planes[0], slot, out.get(sums.planes[0], slot) * factor)

    def carry(self) -> None:
        out, nest = self.out, self.nest
        if not nest.carried:
            return
        end = out.let("column_end", smaller(self.start + self.schedule.tile[1], out.extent(nest.n)))
        depth = self.schedule.tile[1] if self.chains else 0  # since no loop can step through registers
        operands = {x: self.paired(x) if self.chains else tile for x, tile in self.operands.items()}
        staged = {x: self._staged("c", x, 1, index.ZERO, sums.width, depth) for x, sums in self.carried.items()}
        with KTiles(out, nest.n, list(staged.values()), (self.start, end)).loop(repeats=True) as k_start:
            for tile in (each for each in operands.values() if isinstance(each, SharedTile)):
                tile.first_k = k_start - self.start
            self.layout.multiply([(sums, operands[x], staged[x]) for x, sums in self.carried.items()])

    def store_row(self, row: Expr, results: dict[Expr, Expr]) -> None:
        if self.nest.row_stores:
            with self.out.when(self.team.member.eq(0)):
                self.out.write(self.nest.row_stores)
        if self.carried:
            self.layout.store_row(list(self.carried.values()), self.nest.stores, self.top, index.ZERO, row, results)
