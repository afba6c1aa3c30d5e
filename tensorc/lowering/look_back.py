"""Blocks that scan one long row in a single pass, each a tile, by looking back at what earlier ones have published.

Tiles are counted in base 32. Each block publishes its tile's element; the last of 32 also publishes theirs together,
and so on up. What comes before a tile is then, for each digit of its number, that many neighbours at that level.
No block waits for a chain of others, and the grouping follows from the tile's number alone, never from timing.
"""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Iterator

from ..ir import index
from ..ir.dtypes import INDEX, bool_, int32, uint32, uint64
from ..ir.nest import Array, Kernel, load
from ..ir.scalar import FALSE, TRUE, Expr, constant, select
from ..ir.statements import THREAD, Barrier, ticket
from .emitter import Emitter
from .scanner import Scanner, Values, chosen
from .team import Team
from .tile_scan import scan_members

_READY = 1 << 32
"""A published word holds 32 bits of a value and this flag, so that no fence is needed between them."""


class Chain:
    def __init__(self, out: Emitter, kernel: Kernel, team: Team, span: int) -> None:
        self.out, self.team, (scan,) = out, team, kernel.scans
        assert scan.operator is not None
        self.tiles = math.ceil(kernel.length / span)
        self.levels = max(math.ceil((self.tiles - 1).bit_length() / (team.width.bit_length() - 1)), 2)
        self.words = sum(max(x.dtype.itemsize // 4, 1) for x in scan.operator[0].results)
        self.signals = out.workspace(
            "signals", uint64, 1 + kernel.rows * self.levels * self.tiles * self.words, "signals"
        )
        self.count = out.sizes.new("tiles", self.tiles)
        out.comment("tiles are handed out in order, so every one that a block waits for has been started")
        drawn = out.array("drawn", int32, 1, "shared")
        with out.when(THREAD.eq(0)):
            out.put(drawn, index.ZERO, ticket(self.signals).cast(int32))
        out.add(Barrier())
        number = out.let("number", out.get(drawn, index.ZERO).cast(INDEX))
        self.row, self.tile = out.let("own_row", number // self.count), out.let("tile", number % self.count)
        self.base = out.let("base", (self.count - 1 - self.tile if scan.reverse else self.tile) * span)

    def look_back(self, scanner: Scanner, total: Values, carry: list[Expr]) -> None:
        """Publish this tile's `total`, and move `carry` past all the tiles before it."""
        out, team, radix = self.out, self.team, self.team.width
        shared = team.shared("before_tile", total, 1)
        with out.when(radix > THREAD):
            own, before = scanner.variables("published", total), scanner.variables("before", scanner.blank())
            number, closes, has_any = (
                out.mutable(*pair, False) for pair in (("place", self.tile), ("closes", TRUE), ("has_any", FALSE))
            )
            seen = self._first_look()
            with out.loop("height", 0, self.levels, unroll=self.levels) as level:
                digit = out.let("digit", number % radix)
                first = out.let("first", (self.row * self.levels + level) * self.count + number - digit)
                with out.when(closes & THREAD.eq(0)):
                    for place, word in enumerate(_words(own)):
                        out.put(self.signals, 1 + (first + digit) * self.words + place, word.cast(uint64) | _READY)
                entry = scanner.variables("entry", self._await(first + THREAD, seen, level, total))
                scan_members(scanner, team, entry, radix, -1, lambda distance: distance <= THREAD)
                earlier = team.fetch(entry, digit - 1 - THREAD)
                with out.when(digit > 0):
                    out.assign(before, chosen(has_any, scanner.combine(earlier, before), earlier))
                out.assign([has_any, closes], [has_any | (digit > 0), closes & digit.eq(radix - 1)])
                with out.when(closes):
                    out.assign(own, scanner.combine(earlier, own))
                out.assign([number], [number // radix])
            with out.when(THREAD.eq(0)):
                shared.put(index.ZERO, before)
        out.add(Barrier())
        with out.when(self.tile > 0):
            out.assign(carry, scanner.advance(carry, shared.get(index.ZERO), TRUE))

    def _first_look(self) -> Array:
        """The words that each thread waits for at each level, all asked for at once. The higher are mostly ready."""
        out, radix = self.out, self.team.width
        seen = out.array("seen", uint64, self.levels * self.words)
        with out.unrolled("height", self.levels) as level:
            number = out.let("number", self.tile >> level * (radix.bit_length() - 1))
            entry = (self.row * self.levels + level) * self.count + number - number % radix + THREAD
            for place in range(self.words):
                word = load(self.signals, 1 + entry * self.words + place)
                out.put(seen, level * self.words + place, select(number % radix > THREAD, word, _READY))
        return seen

    def _await(self, entry: Expr, seen: Array, level: Expr, like: Values) -> Values:
        out = self.out
        words = [out.mutable("word", out.get(seen, level * self.words + place), False) for place in range(self.words)]
        with out.repeat(functools.reduce(operator.and_, words) < _READY):
            for place, word in enumerate(words):
                out.assign([word], [load(self.signals, 1 + entry * self.words + place)])
        halves = (word.cast(uint32) for word in words)
        return [_value(halves, x) for x in like]


def _words(values: Values) -> Iterator[Expr]:
    for x in values:
        if x.dtype is bool_:
            yield select(x, constant(1, uint32), 0)
        elif x.dtype.itemsize == 4:
            yield x.bitcast(uint32)
        else:
            yield from (x.bitcast(uint64).cast(uint32), (x.bitcast(uint64) >> 32).cast(uint32))


def _value(words: Iterator[Expr], like: Expr) -> Expr:
    if like.dtype.itemsize < 8:
        return next(words).ne(0) if like.dtype is bool_ else next(words).bitcast(like.dtype)
    low, high = (word.cast(uint64) for word in itertools.islice(words, 2))
    return (low | (high << 32)).bitcast(like.dtype)
