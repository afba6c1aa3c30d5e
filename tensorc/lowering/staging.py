"""Brings the operands of a GPU product into shared memory, a tile at a time, with zeros past their edges."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator

from ..ir import index
from ..ir.dtypes import DType
from ..ir.kernel import Product, Value, runs_along
from ..ir.loops import THREAD, Barrier, Copy
from ..ir.scalar import Expr
from ..ir.walk import walk
from .emitter import Emitter
from .vectors import Vectors, widest_vector

_TURNED_RUN = 16
"""The k that neighbouring threads take of an operand that they transpose. More would store to the same banks."""


def tile_pitch(length: int, dtype: DType) -> int:
    """The lines of a tile are padded, so that its columns fall in different banks."""
    return length + max(16 // dtype.itemsize, 4)


@contextlib.contextmanager
def slabs(out: Emitter, a: StagedOperand, b: StagedOperand) -> Iterator[None]:
    """A loop over k, whose body finds a tile of each operand in shared memory. With room for two, one barrier does."""
    a.fetch(index.ZERO)
    b.fetch(index.ZERO)
    with out.loop("slab", 0, out.extent(a.k), a.depth) as slab:
        a.turn = b.turn = out.let("turn", slab // a.depth % 2) if a.copies > 1 else index.ZERO
        a.commit(slab)
        b.commit(slab)
        out.add(Barrier())
        out.comment("the next tiles load while these are multiplied")
        a.fetch(slab + a.depth)
        b.fetch(slab + b.depth)
        yield
        if a.copies == 1:
            out.add(Barrier())


class StagedOperand:
    """`size` positions of `outer` from `start`, by `depth` of k. The block's threads `fetch` it, then `commit` it.

    The tile has a line for each k, unless it may be laid out as the operand is and that `is_k_major`.
    """

    def __init__(
        self,
        out: Emitter,
        name: str,
        product: Product,
        value: Value,
        dtype: DType,
        outer: Expr,
        start: Expr,
        shape: tuple[int, int],
        any_layout: bool = False,
    ) -> None:
        assert out.kernel is not None
        self.out, self.value, self.outer, self.start, self.k = out, value, outer, start, product.k
        self.size, self.depth = shape
        self.threads = out.kernel.schedule.threads
        self.reads_along_k = not runs_along(value, outer)
        self.is_k_major = any_layout and self.reads_along_k
        lines, length = (self.size, self.depth) if self.is_k_major else (self.depth, self.size)
        self.pitch, self.copies, self.turn = tile_pitch(length, dtype), out.kernel.schedule.pipeline, index.ZERO
        self._room = lines * self.pitch
        suffixes = ("", "_imag")[: len(value)]
        self.tiles = [out.array(f"{name}_tile{each}", dtype, self.copies * self._room, "shared") for each in suffixes]
        along, exprs = self.k if self.reads_along_k else outer, walk(value, stop=lambda x: x.op == "fold")
        share = self.size * self.depth // self.threads
        most = min(16 // dtype.itemsize, share)
        lanes = widest_vector([x.args[0] for x in exprs if x.op == "load"], along, most)
        self.vectors = Vectors(out, along, lanes, share // lanes, exprs)

    def at(self, outer: Expr, k: Expr) -> Expr:
        """Where an element lies in the tile."""
        return self.turn * self._room + (outer * self.pitch + k if self.is_k_major else k * self.pitch + outer)

    def _place(self, part: Expr) -> tuple[Expr, Expr]:
        """Where in the tile one of this thread's vectors starts, along `outer` and along k."""
        lanes = self.vectors.lanes
        per_line = (self.depth if self.reads_along_k else self.size) // lanes
        if self.reads_along_k and not self.is_k_major and self.depth > _TURNED_RUN:
            per_run, number = _TURNED_RUN // lanes, part * self.threads + THREAD
            return number // per_run % self.size, (number // (per_run * self.size) * per_run + number % per_run) * lanes
        if self.threads % per_line == 0:
            line, column = part * (self.threads // per_line) + THREAD // per_line, THREAD % per_line * lanes
        else:
            number = part * self.threads + THREAD
            line, column = number // per_line, number % per_line * lanes
        return (line, column) if self.reads_along_k else (column, line)

    def _locate(self, slab: Expr, part: Expr) -> tuple[Expr, Expr]:
        out, (outer, k) = self.out, self._place(part)
        outer, k = out.let(self.outer.attr[0], self.start + outer), out.let("k", slab + k)
        out.bind(*((self.outer, outer) if self.reads_along_k else (self.k, k)))
        return k if self.reads_along_k else outer, (outer < out.extent(self.outer)) & (k < out.extent(self.k))

    def fetch(self, slab: Expr) -> None:
        """Start loading the tile whose first k is `slab` into registers."""
        self.vectors.load(functools.partial(self._locate, slab))

    def commit(self, slab: Expr) -> None:
        """Compute the fetched tile's elements, and put them in shared memory."""
        out, vectors = self.out, self.vectors
        with vectors.step(functools.partial(self._locate, slab)) as step:
            ready = [out.array("ready", tile.dtype, vectors.lanes, zeroed=True) for tile in self.tiles]
            with out.when(step.inside), vectors.lane(step) as lane:
                for array, part in zip(ready, out.values(self.value)):
                    out.put(array, lane, part)
            outer, k = self._place(step.number)
            for array, tile in zip(ready, self.tiles):
                if self.reads_along_k == self.is_k_major:
                    out.add(Copy(tile, self.at(outer, k), array, index.ZERO, vectors.lanes))
                else:
                    with out.unrolled("lane", vectors.lanes) as lane:
                        out.put(tile, self.at(outer, k + lane), out.get(array, lane))
