"""A kernel that sorts: it loads a row into a tile, runs a bitonic network there, and stores what follows from it.

The tile lies in a CPU's scratch or a GPU's shared memory, padded to a power of two with the greatest word. The network
goes in rounds. In each, a thread takes the vectors whose numbers differ in a few bits, runs those bits' stages in its
registers, and puts them back. A GPU's vector is one word, and a CPU's has neighbours in one row or a word of several.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator

from ..ir import index
from ..ir.dtypes import INDEX
from ..ir.nest import Kernel, trips
from ..ir.networks import padded
from ..ir.scalar import TRUE, Expr, select, variable
from ..ir.statements import THREAD, Barrier, smaller
from ..ir.target import DeviceCapabilities
from .bitonic import Registers
from .cpu import each_vector, task_range
from .emitter import Emitter

_LOADED_AT_ONCE = 8
_ONE = index.literal(1)


def write(out: Emitter, kernel: Kernel, device: DeviceCapabilities) -> int:
    """Returns the number of blocks or tasks."""
    return (_Block if device.gpu else _Across if kernel.schedule.across else _Along)(out, kernel).write()


class _Tile:
    def __init__(self, out: Emitter, kernel: Kernel, rows: int, space: str) -> None:
        assert kernel.sort is not None
        self.out, self.kernel, self.schedule, self.sorted = out, kernel, kernel.schedule, kernel.sort
        self.word, self.position = kernel.sort.args
        self.greatest = self.word.lift(-1)
        self.lane, self.lanes = index.ZERO if out.lane is None else out.lane, self.schedule.lanes
        self.width, self.held = padded(kernel.length), max(self.schedule.unroll, 2)
        self.bits = self.held.bit_length() - 1
        """Those of a vector's number that one round covers."""
        self.lane_bits = 0 if self.schedule.across else self.lanes.bit_length() - 1
        """Those of a position that lie within a vector."""
        self.levels = self.width.bit_length() - 1 - self.lane_bits
        self.chunks = (rows << self.levels) // self.held
        """The shares of a round, each of which fills a thread's registers."""
        dtype, size = self.word.dtype, self.chunks * (self.held + 1) * self.lanes
        self.tile = out.scratch("tile", dtype, size) if space == "scratch" else out.array("tile", dtype, size, space)

    def each_chunk(self, top: Expr) -> contextlib.AbstractContextManager[Expr]:
        """Of a round within runs of 2^`top` vectors."""
        raise NotImplementedError

    def wait(self) -> None:
        """Until the tile holds what all threads have put there."""

    def skewed(self, vector: Expr) -> Expr:
        """A gap after each chunk keeps those of a round in different banks, or different sets of a cache."""
        return (vector + (vector >> self.bits)) * self.lanes

    def network(self) -> None:
        out, bits = self.out, self.bits
        self.wait()
        if self.sorted.attr.is_bitonic:
            return self._merge(index.literal(self.levels), self.levels)
        out.comment(f"sort runs of {self.held << self.lane_bits}")
        with self._round(index.literal(bits), self._adjacent) as registers:
            registers.sort()
        self.wait()
        if self.levels > bits:
            out.comment("merge pairs of runs, until one is left")
            with out.loop("level", bits + 1, self.levels + 1) as level:
                self._apart(level, mirrored=True)
                self.wait()
                self._merge(level - bits, self.levels - bits)

    def _merge(self, left: Expr, most: int) -> None:
        """The stages of the lowest bits, of which at `most` so many are `left`."""
        out, bits = self.out, self.bits
        if rounds := math.ceil(most / bits) - 1:
            with out.loop("round", 0, rounds) as number:
                top = out.let("top", left - number * bits)
                with out.when(top > bits):
                    self._apart(top)
                self.wait()
        last = out.let("last_bit", (left - 1) % bits)
        with self._round(index.literal(bits), self._adjacent) as registers:
            is_known = last.op == "constant"
            registers.merge(last.attr + 1 if is_known else bits, lambda bit: TRUE if is_known else last >= bit)
        self.wait()

    def _adjacent(self, chunk: Expr) -> Callable[[Expr], Expr]:
        return lambda register: (chunk * (self.held + 1) + register) * self.lanes

    def _apart(self, top: Expr, mirrored: bool = False) -> None:
        """A round for the bits just below `top`."""
        out = self.out
        low = out.let("low_bits", top - self.bits)
        below = out.let("below", (_ONE << low) - 1)

        def places(chunk: Expr) -> Callable[[Expr], Expr]:
            first = out.let("first", (chunk >> low << top) + (chunk & below))
            lower = out.let("lower", self.skewed(first))
            upper = out.let("upper", self.skewed(first ^ below)) if mirrored else lower
            return lambda at: select(at < self.held // 2, lower, upper) + self.skewed(at << low)

        with self._round(top, places) as registers:
            for bit in reversed(range(self.bits)):
                registers.stage(bit, mirrored and bit == self.bits - 1)

    @contextlib.contextmanager
    def _round(self, top: Expr, places: Callable[[Expr], Callable[[Expr], Expr]]) -> Iterator[Registers]:
        """`places(chunk)(register)` is where a vector starts in the tile."""
        out = self.out
        with self.each_chunk(top) as chunk:
            place, registers = places(chunk), Registers(out, self.word.dtype, self.held, self.schedule.across)
            with out.unrolled("part", self.held) as part:
                registers.put(part, out.get(self.tile, place(part) + self.lane))
            yield registers
            with out.unrolled("part", self.held) as part:
                out.put(self.tile, place(part) + self.lane, registers.get(part))

    def store(self, slot: Expr) -> None:
        self.out.known[self.sorted] = self.out.let("sorted", self.out.get(self.tile, slot))
        self.out.write(self.kernel.stores)


class _Task(_Tile):
    """A CPU's task takes its rows through one tile in turn."""

    def __init__(self, out: Emitter, kernel: Kernel) -> None:
        super().__init__(out, kernel, 1, "scratch")

    def each_chunk(self, top: Expr) -> contextlib.AbstractContextManager[Expr]:
        """Runs that are all padding stay as they are."""
        last_run = (self.out.extent(self.position) - 1) >> top + self.lane_bits
        return self.out.loop("chunk", 0, (last_run + 1) << top - self.bits)


class _Across(_Task):
    """Each lane has a row."""

    def write(self) -> int:
        out, kernel, lanes = self.out, self.kernel, self.lanes
        *outer, inner = kernel.axes or [variable("i", INDEX, 1)]
        per_line, length = math.ceil(index.extent(inner) / lanes), out.extent(self.position)
        strips, columns = trips(outer) * per_line, out.size("strips_per_line", per_line)
        each = math.ceil(self.schedule.grain / (kernel.length * lanes)) or strips
        with out.loop("strip", *task_range(out, "strip", out.task, each, out.size("strips", strips))) as strip:
            out.bind_flat(outer, strip // columns)
            out.bind_lanes(inner, out.let("start", (strip % columns if outer else strip) * lanes), out.extent(inner))
            out.hoist(kernel.stages[0].exprs)
            with out.loop("j", 0, length) as position:
                out.bind(self.position, position)
                out.put(self.tile, self.skewed(position) + self.lane, out.value(self.word))
            with out.loop("past", length, self.width) as past:
                out.put(self.tile, self.skewed(past) + self.lane, self.greatest)
            self.network()
            with out.loop("j", 0, length) as position:
                out.bind(self.position, position)
                self.store(self.skewed(position) + self.lane)
        return math.ceil(strips / each)


class _Along(_Task):
    """The lanes share a row."""

    def write(self) -> int:
        out, kernel, lanes = self.out, self.kernel, self.lanes
        rows, length = math.ceil(self.schedule.grain / kernel.length) or kernel.rows, out.extent(self.position)

        def slot(start: Expr) -> Expr:
            return self.skewed(start >> self.lane_bits) + self.lane

        def load(_: Expr, inside: Expr) -> None:
            word = select(inside, out.value(self.word), self.greatest)
            out.put(self.tile, slot(out.known[self.position] - self.lane), word)

        def store(*_: Expr) -> None:
            self.store(slot(out.known[self.position] - self.lane))

        with out.loop("row", *task_range(out, "row", out.task, rows, out.count(kernel.axes, "rows"))) as row:
            out.bind_flat(kernel.axes, row)
            out.hoist(kernel.stages[0].exprs)
            each_vector(out, self.position, index.ZERO, length, load)
            with out.loop("past", (length + lanes - 1) & -lanes, self.width, lanes) as past:
                out.put(self.tile, slot(past), self.greatest)
            self.network()
            each_vector(out, self.position, index.ZERO, length, store)
        return math.ceil(kernel.rows / rows)


class _Block(_Tile):
    """A GPU's block takes a row for each of its teams, and neighbouring threads load and store neighbouring words."""

    def __init__(self, out: Emitter, kernel: Kernel) -> None:
        self.rows = kernel.schedule.threads // kernel.schedule.row_threads
        super().__init__(out, kernel, self.rows, "shared")

    @contextlib.contextmanager
    def each_chunk(self, top: Expr) -> Iterator[Expr]:
        if self.chunks > self.schedule.threads:
            with self.out.loop("chunk", THREAD, self.chunks, self.schedule.threads) as chunk:
                yield chunk
        else:
            yield THREAD

    def wait(self) -> None:
        self.out.add(Barrier())

    def write(self) -> int:
        out, kernel = self.out, self.kernel
        if self.rows == 1:
            out.bind_flat(kernel.axes, out.task)
            out.hoist(kernel.stages[0].exprs)
        with self._each_word() as (slot, inside):
            out.put(self.tile, slot, select(inside, out.value(self.word), self.greatest))
        self.network()
        with self._each_word() as (slot, inside), out.when(inside):
            self.store(slot)
        return math.ceil(kernel.rows / self.rows)

    @contextlib.contextmanager
    def _each_word(self) -> Iterator[tuple[Expr, Expr]]:
        """Yields its slot in the tile, and whether it is no padding. Padding stands for the last word."""
        out, kernel, threads = self.out, self.kernel, self.schedule.threads
        with out.loop("part", 0, self.rows * self.width // threads, unroll=_LOADED_AT_ONCE) as part:
            number, length = out.let("number", part * threads + THREAD), out.extent(self.position)
            position = out.let("j", number & self.width - 1)
            inside = position < length
            if self.rows > 1:
                row, rows = (
                    out.let("row", out.task * self.rows + (number >> self.levels)),
                    out.count(kernel.axes, "rows"),
                )
                out.bind_flat(kernel.axes, smaller(row, rows - 1))
                inside &= row < rows
            out.bind(self.position, out.let("j", smaller(position, length - 1)))
            yield self.skewed(number), out.let("inside", inside)
