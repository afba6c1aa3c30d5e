"""Squares transposed in registers, for accesses that run along one variable while SIMD lanes run across another.

A vector is loaded for each lane's line, and shuffles turn those into a vector for each position. That is several
times as fast as gathering each element.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Sequence

from ..ir import index
from ..ir.nest import Array, Store, is_direct
from ..ir.scalar import Expr
from ..ir.statements import permute, smaller
from .cache import cache
from .emitter import Emitter


def turns(at: Expr, across: Expr, along: Expr) -> bool:
    """Whether an access is worth transposing."""
    is_adjacent = index.stride(at, along) == 1 or index.repeats(at, along) > 1
    return is_adjacent and across in at.free and index.stride(at, across) not in (1, -1)


class Squares:
    """The lanes take `across` from `first` up to `stop`, and a square has as many positions `along` the lines.

    With no `lines`, nothing is transposed. The values that are `computed` along the lines are transposed like loads.
    """

    def __init__(
        self,
        out: Emitter,
        across: Expr,
        along: Expr,
        lines: tuple[Expr, Expr] | None,
        exprs: Iterable[Expr],
        stores: Sequence[Store],
        computed: Sequence[Expr] = (),
    ) -> None:
        self.out, self.across, self.along = out, across, along
        self.first, self.stop = lines or (index.ZERO, index.ZERO)
        self.lane = index.ZERO if out.lane is None else out.lane
        self.side = index.extent(self.lane)

        def suits(at: Expr, guard: Expr) -> bool:
            is_wanted = lines is not None and self.side > 1 and turns(at, across, along)
            return is_wanted and all(is_direct(at, guard, var) for var in (along, across, self.lane))

        loads = [x for x in exprs if x.op == "load" and suits(*x.args)]
        self._loads = cache(out, [*loads, *computed], "square", self.side**2, lanes=self.side)
        self._stores = {
            store: cache(out, store.value, f"{store.array.name}_square", self.side**2, lanes=self.side)
            for store in stores
            if suits(store.at, store.guard)
        }
        self._other_stores = [store for store in stores if store not in self._stores]

    def __bool__(self) -> bool:
        return bool(self._loads or self._stores)

    def _slot(self, vector: Expr) -> Expr:
        return vector * self.side + self.lane

    def load(self, start: Expr, stop: Expr) -> None:
        """Read the squares whose positions are from `start`, and below `stop`."""
        if not self._loads:
            return
        out = self.out
        with out.loop("line", 0, self.side, unroll=self.side) as line:
            out.bind(self.across, out.let(self.across.attr[0], smaller(self.first + line, self.stop - 1)))
            out.bind_lanes(self.along, start, stop)
            self._loads.keep(self._slot(line))
        for square in self._loads.arrays:
            self._transpose(square)

    def recall(self, offset: Expr) -> None:
        """At one position of the squares, take up what was loaded."""
        self._loads.recall(self._slot(offset))

    @contextlib.contextmanager
    def positions(self, start: Expr, stop: Expr, back: bool = False, unroll: int = 1) -> Iterator[Expr]:
        """A loop along the lines, a square at a time, whose body begins with the loads and ends with the stores."""
        out, name = self.out, self.along.attr[0]
        if not self:
            with out.loop(name, start, stop, 1, unroll, back) as at:
                out.bind(self.along, at)
                yield at
                out.write(self._other_stores)
            return
        with out.loop("base", start, stop, self.side, back=back) as base:
            self.load(base, stop)
            with out.loop(name, base, smaller(base + self.side, stop), back=back) as at:
                out.bind(self.along, at)
                self.recall(at - base)
                yield at
                for squares in self._stores.values():
                    squares.keep(self._slot(at - base))
                out.write(self._other_stores)
            self._store(base, stop)

    def _store(self, start: Expr, stop: Expr) -> None:
        if not self._stores:
            return
        out = self.out
        for square in (square for squares in self._stores.values() for square in squares.arrays):
            self._transpose(square)
        with out.loop("line", 0, self.stop - self.first) as line:
            out.bind(self.across, self.first + line)
            inside = out.bind_lanes(self.along, start, stop)
            for store, squares in self._stores.items():
                at, guard = out.values([store.at, store.guard])
                out.add(Store(store.array, at, tuple(squares.get(self._slot(line))), guard & inside))

    def _transpose(self, square: Array) -> None:
        """Each round interleaves the vectors of the first half with those of the second."""
        out, half, rounds = self.out, self.side // 2, self.side.bit_length() - 1
        mixed = [n // 2 + n % 2 * self.side for n in range(self.side)]
        with out.loop("round", 0, rounds, unroll=rounds):
            transposed = out.array("transposed", square.dtype, square.size, lanes=self.side)
            with out.unrolled("pair", half) as pair:
                a, b = (out.get(square, self._slot(pair + skipped)) for skipped in (0, half))
                for place, name in enumerate(("zip_low", "zip_high")):
                    out.put(
                        transposed, self._slot(pair * 2 + place), permute(a, name, [n + place * half for n in mixed], b)
                    )
            with out.unrolled("line", self.side) as line:
                out.put(square, self._slot(line), out.get(transposed, self._slot(line)))
