"""Brings the operands of a GPU product into shared memory, a tile at a time, with zeros past the end of k."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Iterator, Sequence

from ...ir import index
from ...ir.dtypes import DType
from ...ir.instructions import MatrixInstruction
from ...ir.nest import Value, runs_along
from ...ir.scalar import TRUE, Expr, constant
from ...ir.statements import THREAD, Barrier, Copy, smaller
from ...ir.tiles import tile_pitch
from ...ir.walk import walk
from ..emitter import Emitter
from ..sizes import size_of
from ..vectors import Vectors, widest_vector

_TRANSPOSED_RUN = 16
"""The k that neighbouring threads take of an operand that they transpose. More would store to the same banks."""


class KTiles:
    """A loop over k, or over a `span` of it, that brings a tile of each of the `operands` at a time.

    Where the sizes allow it no load is tested, since tests would take a tenth of the loop: lines past an edge repeat
    the last one, and the last k-tile starts early, with zeros for the terms that are already summed.
    """

    def __init__(
        self, out: Emitter, k: Expr, operands: Sequence[StagedOperand], span: tuple[Expr, Expr] | None = None
    ) -> None:
        self.out, self.operands, self.depth = out, operands, operands[0].depth
        self.first, self.end = span or (index.ZERO, out.extent(k))
        is_ragged = any(each.vectors.ragged for each in operands)
        self._is_tested = is_ragged or index.extent(k) < self.depth or bool(span and index.extent(k) % self.depth)
        self._starts_early = not (self._is_tested or span)
        if not self._is_tested:
            out.sizes.require(size_of(k), multiple=self.depth if span else 1, least=self.depth)

    def _start(self, k_start: Expr) -> Expr:
        return self.out.let("first_k", smaller(k_start, self.end - self.depth)) if self._starts_early else k_start

    def _fetch(self, k_start: Expr) -> None:
        """Start loading the tiles of the terms from there into registers."""
        start = self._start(k_start)
        for each in self.operands:
            each.vectors.load(functools.partial(each.locate, start, self._is_tested))

    def _advance(self, k_start: Expr) -> None:
        """Compute the fetched tiles' elements, put them in shared memory, and fetch the next."""
        out, start = self.out, self._start(k_start)
        for each in self.operands:
            each.commit(start, self._is_tested)
        if self._starts_early:
            with out.when(start < k_start):
                for each in self.operands:
                    each.clear(k_start - start)
        out.add(Barrier())
        out.comment("the next tiles load while these are multiplied")
        with out.when(k_start + self.depth < self.end):  # without the branch, NVIDIA's compiler moves the loads down
            self._fetch(k_start + self.depth)

    @contextlib.contextmanager
    def loop(self, repeats: bool) -> Iterator[Expr]:
        """Its body finds a tile of each operand in shared memory. With room for two of each, one barrier does."""
        out, copies = self.out, self.operands[0].copies
        with out.assuming():
            self._fetch(self.first)
        with out.loop("k_start", self.first, self.end, self.depth) as k_start:
            turn = out.let("turn", k_start // self.depth % 2) if copies > 1 else index.ZERO
            for each in self.operands:
                each.turn = turn
            self._advance(k_start)
            yield k_start
            if copies == 1:
                out.add(Barrier())
        if copies > 1 and repeats:
            out.add(Barrier())


class SharedTile:
    """An operand's tile, of a `shape` whose second side is k. It has a line for each k, unless it `is_k_major`."""

    def __init__(
        self,
        out: Emitter,
        name: str,
        dtype: DType,
        parts: int,
        shape: tuple[int, int],
        is_k_major: bool,
        copies: int = 1,
    ) -> None:
        (self.size, self.depth), self.is_k_major, self.copies = shape, is_k_major, copies
        lines, length = shape if is_k_major else shape[::-1]
        self.pitch, self.turn, self.first_k = tile_pitch(length, dtype), index.ZERO, index.ZERO
        self._room = lines * self.pitch
        suffixes = ("", "_imag")[:parts]
        self.planes = [out.array(f"{name}_tile{each}", dtype, copies * self._room, "shared") for each in suffixes]

    def at(self, outer: Expr, k: Expr) -> Expr:
        """Where an element lies, with k counted from `first_k`."""
        k += self.first_k
        return self.turn * self._room + (outer * self.pitch + k if self.is_k_major else k * self.pitch + outer)


class StagedOperand(SharedTile):
    """Positions of `outer` from `start`, by one k-tile. It lies as the operand does, if the `instruction` allows."""

    def __init__(
        self,
        out: Emitter,
        name: str,
        k: Expr,
        value: Value,
        dtype: DType,
        outer: Expr,
        start: Expr,
        shape: tuple[int, int],
        instruction: MatrixInstruction | None,
    ) -> None:
        assert out.kernel is not None
        schedule = out.kernel.schedule
        self.out, self.value, self.outer, self.start, self.k = out, value, outer, start, k
        self.reads_along_k, self.threads = not runs_along(value, outer), schedule.threads
        is_k_major = instruction is not None and (self.reads_along_k or instruction.k_major_only)
        super().__init__(out, name, dtype, len(value), shape, is_k_major, schedule.pipeline)
        along, exprs = self.k if self.reads_along_k else outer, walk(value, stop=lambda x: x.op == "fold")
        share = self.size * self.depth // self.threads
        most = math.gcd(16 // dtype.itemsize, share, self.depth if self.reads_along_k else self.size)
        lanes = widest_vector([x.args[0] for x in exprs if x.op == "load"], along, most)
        self.vectors = Vectors(out, along, lanes, share // lanes, exprs, early=True)

    def _place(self, part: Expr) -> tuple[Expr, Expr]:
        """Where in the tile one of this thread's vectors starts, along `outer` and along k."""
        lanes, number = self.vectors.lanes, part * self.threads + THREAD
        per_line = (self.depth if self.reads_along_k else self.size) // lanes
        if self.reads_along_k and not self.is_k_major and self.depth > _TRANSPOSED_RUN:
            per_run = _TRANSPOSED_RUN // lanes
            return number // per_run % self.size, (number // (per_run * self.size) * per_run + number % per_run) * lanes
        if self.is_k_major and not self.reads_along_k:  # neighbours store adjacent elements
            return number // self.depth * lanes, number % self.depth
        if self.threads % per_line == 0:
            line, column = part * (self.threads // per_line) + THREAD // per_line, THREAD % per_line * lanes
        else:
            line, column = number // per_line, number % per_line * lanes
        return (line, column) if self.reads_along_k else (column, line)

    def _in_vector(self, outer: Expr, k: Expr, lane: Expr) -> Expr:
        return self.at(outer, k + lane) if self.reads_along_k else self.at(outer + lane, k)

    def locate(self, k_start: Expr, is_tested: bool, part: Expr) -> tuple[Expr, Expr]:
        out, (outer, k), end = self.out, self._place(part), self.out.extent(self.outer)
        last = end - (1 if self.reads_along_k else self.vectors.lanes)
        outer = out.let(self.outer.attr[0], self.start + outer if is_tested else smaller(self.start + outer, last))
        k = out.let("k", k_start + k)
        out.bind(*((self.outer, outer) if self.reads_along_k else (self.k, k)))
        return k if self.reads_along_k else outer, (outer < end) & (k < out.extent(self.k)) if is_tested else TRUE

    def commit(self, k_start: Expr, is_tested: bool) -> None:
        out, vectors = self.out, self.vectors
        with vectors.step(functools.partial(self.locate, k_start, is_tested)) as step:
            ready = [out.array("ready", tile.dtype, vectors.lanes, zeroed=is_tested) for tile in self.planes]
            with out.when(step.inside), vectors.lane(step) as lane:
                for array, part in zip(ready, out.values(self.value)):
                    out.put(array, lane, part)
            outer, k = self._place(step.number)
            for array, tile in zip(ready, self.planes):
                if self.reads_along_k == self.is_k_major:
                    out.add(Copy(tile, self.at(outer, k), array, index.ZERO, vectors.lanes))
                else:
                    with out.unrolled("lane", vectors.lanes) as lane:
                        out.put(tile, self._in_vector(outer, k, lane), out.get(array, lane))

    def clear(self, terms: Expr) -> None:
        """Put zeros over what this thread has committed of the first `terms`."""
        out = self.out
        with out.unrolled("part", self.vectors.steps) as part, out.unrolled("lane", self.vectors.lanes) as lane:
            outer, k = self._place(part)
            at = self._in_vector(outer, k, lane)
            for tile in self.planes:
                out.put(tile, at, constant(0, tile.dtype.register), k < terms)
