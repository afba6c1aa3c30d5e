"""The stages of a bitonic sorting network that need only one thread's registers.

A word's place in them is its register and then its SIMD lane. A stage orders each pair of words whose places differ in
one bit. The first stage of a merge pairs them as in a mirror, so that every run rises, and no stage has a direction.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable

from ..ir import index
from ..ir.dtypes import DType
from ..ir.scalar import TRUE, Expr, routine, select
from ..ir.statements import permute
from .emitter import Emitter


@routine
def lesser_word(a: Expr, b: Expr) -> Expr:
    return select(a < b, a, b)


@routine
def greater_word(a: Expr, b: Expr) -> Expr:
    return select(a < b, b, a)


class Registers:
    def __init__(self, out: Emitter, dtype: DType, count: int, across: bool) -> None:
        """If the lanes lie `across` rows, each has a network of its own, and a word's place is only its register."""
        self.out, self.count = out, count
        self.lane = index.ZERO if out.lane is None else out.lane
        self.lanes = index.extent(self.lane)
        self._lane_bits = 0 if across else self.lanes.bit_length() - 1
        self._array = out.array("held", dtype, count * self.lanes, lanes=self.lanes)

    def get(self, register: Expr) -> Expr:
        return self.out.get(self._array, register * self.lanes + self.lane)

    def put(self, register: Expr, value: Expr) -> None:
        self.out.put(self._array, register * self.lanes + self.lane, value)

    def sort(self) -> None:
        """Sort all the words."""
        self._within_vectors(flip for top in range(self._lane_bits) for flip in [(2 << top) - 1, *_halvings(top)])
        for top in range(self.count.bit_length() - 1):
            self.stage(top, mirrored=True)
            self.merge(top)

    def merge(self, bits: int, is_needed: Callable[[int], Expr] = lambda _: TRUE) -> None:
        """Sort each bitonic run of 2^`bits` registers. A stage that has been taken before may be left out."""
        for bit in reversed(range(bits)):
            with self.out.when(is_needed(bit)):
                self.stage(bit)
        self._within_vectors(_halvings(self._lane_bits))

    def stage(self, bit: int, mirrored: bool = False) -> None:
        """Between registers. A mirror leaves the greater words' lanes reversed, as a bitonic run may be."""
        out, half = self.out, 1 << bit
        with out.unrolled("run", self.count // (2 * half)) as run, out.unrolled("pair", half) as pair:
            lower = run * 2 * half + pair
            upper = run * 2 * half + (2 * half - 1 - pair if mirrored else half + pair)
            other = self.get(upper)
            if mirrored and self._lane_bits:
                other = permute(other, "reversed", reversed(range(self.lanes)))
            for register, value in zip((lower, upper), self._ordered(self.get(lower), other)):
                self.put(register, value)

    def _ordered(self, first: Expr, second: Expr) -> tuple[Expr, Expr]:
        a, b = self.out.let("a", first, numbered=True), self.out.let("b", second, numbered=True)
        return lesser_word(a, b), greater_word(a, b)

    def _within_vectors(self, flips: Iterable[int]) -> None:
        """Stages that pair each lane with the one that differs in the bits of a flip.

        Two vectors go together: one gathers the lower word of every pair, and the other its partner.
        """
        if not self._lane_bits:
            return
        out, lanes = self.out, self.lanes
        with out.unrolled("pair", self.count // 2) as pair:
            vectors, places = (self.get(2 * pair), self.get(2 * pair + 1)), list(range(2 * lanes))
            for flip in flips:
                lower = [place for place in range(2 * lanes) if place < place ^ flip]
                wanted = [*lower, *(place ^ flip for place in lower)]
                vectors, places = self._ordered(*self._moved(vectors, places, wanted)), wanted
            for place, value in enumerate(self._moved(vectors, places, list(range(2 * lanes)))):
                self.put(2 * pair + place, value)

    def _moved(self, vectors: tuple[Expr, Expr], places: list[int], wanted: list[int]) -> list[Expr]:
        """Two vectors that hold the words of these `places`, rearranged."""
        low, high = (self.out.let(role, x, numbered=True) for role, x in zip(("low", "high"), vectors))
        sources = [places.index(place) for place in wanted]
        halves = sources[: self.lanes], sources[self.lanes :]
        return [permute(low, f"lanes_{'_'.join(map(str, half))}", half, high) for half in halves]


def _halvings(bits: int) -> list[int]:
    return [1 << bit for bit in reversed(range(bits))]
