"""Brings the operands of a GPU product into shared memory, a tile at a time, with zeros past the end of k."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Iterator

from ..ir import index
from ..ir.dtypes import DType
from ..ir.nest import Product, Value, runs_along
from ..ir.scalar import TRUE, Expr, constant
from ..ir.statements import THREAD, Barrier, Copy, smaller
from ..ir.walk import walk
from ..schedule.product_cost import tile_pitch
from .emitter import Emitter
from .vectors import Vectors, widest_vector

_TRANSPOSED_RUN = 16
"""The k that neighbouring threads take of an operand that they transpose. More would store to the same banks."""


class Slabs:
    """Both operands' tiles, for the block whose first row and column are `corner`.

    Where the sizes allow it no load is tested, since tests would take a tenth of the loop: lines past an edge repeat
    the last one, and the last slab starts early, with zeros for the terms that are already summed.
    """

    def __init__(
        self,
        out: Emitter,
        product: Product,
        values: tuple[Value, Value],
        dtype: DType,
        corner: tuple[Expr, Expr],
        any_layout: bool = False,
    ) -> None:
        assert out.kernel is not None
        self.out, self.depth = out, out.kernel.schedule.tile[2]
        self.a, self.b = self._operands = [
            StagedOperand(out, name, product.k, value, dtype, outer, start, size, any_layout)
            for name, value, outer, start, size in zip(
                "ab", values, (product.m, product.n), corner, out.kernel.schedule.tile
            )
        ]
        self.length = out.extent(product.k)
        is_ragged = any(each.vectors.ragged for each in self._operands)
        self._is_tested = is_ragged or index.extent(product.k) < self.depth

    def _start(self, slab: Expr) -> Expr:
        return slab if self._is_tested else self.out.let("first_k", smaller(slab, self.length - self.depth))

    def fetch(self, slab: Expr) -> None:
        """Start loading the tiles of the terms from `slab` into registers."""
        start = self._start(slab)
        for each in self._operands:
            each.vectors.load(functools.partial(each.locate, start, self._is_tested))

    def advance(self, slab: Expr) -> None:
        """Compute the fetched tiles' elements, put them in shared memory, and fetch the next."""
        out, start = self.out, self._start(slab)
        for each in self._operands:
            each.commit(start, self._is_tested)
        if not self._is_tested:
            with out.when(start < slab):
                for each in self._operands:
                    each.clear(slab - start)
        out.add(Barrier())
        out.comment("the next tiles load while these are multiplied")
        with out.when(slab + self.depth < self.length):  # without the branch, NVIDIA's compiler moves the loads down
            self.fetch(slab + self.depth)

    @contextlib.contextmanager
    def loop(self) -> Iterator[None]:
        """Its body finds a tile of each operand in shared memory. With room for two of each, one barrier does."""
        out = self.out
        self.fetch(index.ZERO)
        with out.loop("slab", 0, self.length, self.depth) as slab:
            self.a.turn = self.b.turn = out.let("turn", slab // self.depth % 2) if self.a.copies > 1 else index.ZERO
            self.advance(slab)
            yield
            if self.a.copies == 1:
                out.add(Barrier())


class StagedOperand:
    """`size` positions of `outer` from `start`, by one slab of `k`.

    The tile has a line for each k, unless it may be laid out as the operand is and that `is_k_major`.
    """

    def __init__(
        self,
        out: Emitter,
        name: str,
        k: Expr,
        value: Value,
        dtype: DType,
        outer: Expr,
        start: Expr,
        size: int,
        any_layout: bool,
    ) -> None:
        assert out.kernel is not None
        schedule = out.kernel.schedule
        self.out, self.value, self.outer, self.start, self.k = out, value, outer, start, k
        self.size, self.depth, self.threads = size, schedule.tile[2], schedule.threads
        self.reads_along_k = not runs_along(value, outer)
        self.is_k_major = any_layout and self.reads_along_k
        lines, length = (self.size, self.depth) if self.is_k_major else (self.depth, self.size)
        self.pitch, self.copies, self.turn = tile_pitch(length, dtype), schedule.pipeline, index.ZERO
        self._room = lines * self.pitch
        suffixes = ("", "_imag")[: len(value)]
        self.tiles = [out.array(f"{name}_tile{each}", dtype, self.copies * self._room, "shared") for each in suffixes]
        along, exprs = self.k if self.reads_along_k else outer, walk(value, stop=lambda x: x.op == "fold")
        share = self.size * self.depth // self.threads
        most = math.gcd(16 // dtype.itemsize, share, self.depth if self.reads_along_k else self.size)
        lanes = widest_vector([x.args[0] for x in exprs if x.op == "load"], along, most)
        self.vectors = Vectors(out, along, lanes, share // lanes, exprs, early=True)

    def at(self, outer: Expr, k: Expr) -> Expr:
        """Where an element lies in the tile."""
        return self.turn * self._room + (outer * self.pitch + k if self.is_k_major else k * self.pitch + outer)

    def _place(self, part: Expr) -> tuple[Expr, Expr]:
        """Where in the tile one of this thread's vectors starts, along `outer` and along k."""
        lanes, number = self.vectors.lanes, part * self.threads + THREAD
        per_line = (self.depth if self.reads_along_k else self.size) // lanes
        if self.reads_along_k and not self.is_k_major and self.depth > _TRANSPOSED_RUN:
            per_run = _TRANSPOSED_RUN // lanes
            return number // per_run % self.size, (number // (per_run * self.size) * per_run + number % per_run) * lanes
        if self.threads % per_line == 0:
            line, column = part * (self.threads // per_line) + THREAD // per_line, THREAD % per_line * lanes
        else:
            line, column = number // per_line, number % per_line * lanes
        return (line, column) if self.reads_along_k else (column, line)

    def locate(self, slab: Expr, is_tested: bool, part: Expr) -> tuple[Expr, Expr]:
        out, (outer, k), end = self.out, self._place(part), self.out.extent(self.outer)
        last = end - (1 if self.reads_along_k else self.vectors.lanes)
        outer = out.let(self.outer.attr[0], self.start + outer if is_tested else smaller(self.start + outer, last))
        k = out.let("k", slab + k)
        out.bind(*((self.outer, outer) if self.reads_along_k else (self.k, k)))
        return k if self.reads_along_k else outer, (outer < end) & (k < out.extent(self.k)) if is_tested else TRUE

    def commit(self, slab: Expr, is_tested: bool) -> None:
        out, vectors = self.out, self.vectors
        with vectors.step(functools.partial(self.locate, slab, is_tested)) as step:
            ready = [out.array("ready", tile.dtype, vectors.lanes, zeroed=is_tested) for tile in self.tiles]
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

    def clear(self, terms: Expr) -> None:
        """Put zeros over what this thread has committed of the first `terms`."""
        out = self.out
        with out.unrolled("part", self.vectors.steps) as part, out.unrolled("lane", self.vectors.lanes) as lane:
            outer, k = self._place(part)
            at = self.at(outer, k + lane) if self.reads_along_k else self.at(outer + lane, k)
            for tile in self.tiles:
                out.put(tile, at, constant(0, tile.dtype.register), k < terms)
