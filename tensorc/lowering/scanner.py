"""The arithmetic of a sweep's scan: one step, or a whole stretch at once, and SIMD lanes that scan one row together."""

from __future__ import annotations

from collections.abc import Sequence

from ..ir import index
from ..ir.nest import Combiner, Recurrence, Sweep, results
from ..ir.scalar import TRUE, Expr, constant, select
from ..ir.statements import permute
from .emitter import Emitter

Values = Sequence[Expr]


class Scanner:
    def __init__(self, out: Emitter, scan: Expr) -> None:
        self.out, self.position, self._results = out, scan.args[-1], results(scan)
        self.scan: Recurrence = scan.attr
        self.reverse = self.scan.reverse
        self._operands, initial, self._captures = self.scan.split(scan.args)
        self.initial = initial or tuple(constant(0, x.dtype) for x in self._results)
        """The state before the row. Where the scan has none, this is never used."""

    @classmethod
    def of(cls, out: Emitter, sweep: Sweep) -> Scanner | None:
        return None if sweep.scan is None else cls(out, sweep.scan)

    def variables(self, role: str, values: Values) -> list[Expr]:
        return [self.out.mutable(role, value, varies=True) for value in values]

    def blank(self) -> Values:
        """Some element."""
        return [constant(0, x.dtype) for x in self._function(0).results]

    def _function(self, which: int) -> Combiner:
        assert self.scan.operator is not None
        return self.scan.operator[which]

    def _call(self, function: Combiner, *values: Expr) -> Values:
        return self.out.combine(function, *values, *self.out.values(self._captures))

    def opens(self, start: Expr, count: int = 1) -> Expr:
        """Whether these positions hold the one that the scan begins at."""
        return self.out.extent(self.position) <= start + count if self.reverse else start.eq(0)

    def lift(self) -> Values:
        """The element at the sweep's position."""
        return self.named("element", self._call(self._function(0), *self.out.values(self._operands)))

    def combine(self, earlier: Values, later: Values) -> Values:
        return self._call(self._function(1), *earlier, *later)

    def advance(self, state: Values, element: Values, is_first: Expr) -> Values:
        return self._from(self._function(2), state, element, is_first)

    def _from(self, function: Combiner, state: Values, values: Values, is_first: Expr) -> Values:
        moved = self._call(function, *state, *values)
        return moved if self.scan.has_initial else chosen(is_first, values, moved)

    def named(self, role: str, values: Values) -> Values:
        return [self.out.let(role, value, numbered=True) for value in values]

    def _publish(self, state: Values) -> Values:
        kept = [self.out.copy(self.scan.name, value) for value in state]
        self.out.known.update(zip(self._results, kept))
        return kept

    def step(self, state: Values, inside: Expr | None = None) -> Values:
        """The state at the sweep's position, which the rest of the sweep then uses.

        SIMD lanes that run along the row, and say which of them are `inside` it, scan their positions together.
        """
        if inside is not None and self.out.lane is not None:
            return self._step_lanes(state, self.out.lane, inside is not TRUE)
        is_first = self.opens(self.out.known[self.position])
        return self._publish(self._from(self.scan.step, state, self.out.values(self._operands), is_first))

    def _step_lanes(self, carry: Values, lane: Expr, is_ragged: bool) -> Values:
        """By doubling. Returns the last state, in every lane."""
        out, at = self.out, self.out.known[self.position]
        lanes, element = index.extent(lane), self.lift()
        for distance in (1 << level for level in range(lanes.bit_length() - 1)):
            name, shift = (f"down{distance}", distance) if self.reverse else (f"up{distance}", -distance)
            sources = [(n + shift) % lanes for n in range(lanes)]
            earlier = self.named("earlier", [permute(value, name, sources) for value in element])
            exists = lane < lanes - distance if self.reverse else lane >= distance
            exists &= at + distance < out.extent(self.position) if self.reverse and is_ragged else TRUE
            element = self.named("element", chosen(exists, self.combine(earlier, element), element))
        state = self._publish(self.advance(carry, element, self.opens(at - lane, lanes)))
        last = 0 if self.reverse else lanes - 1
        return [permute(value, f"lane{last}", [last] * lanes) for value in state]


def chosen(condition: Expr, yes: Values, no: Values) -> Values:
    return [select(condition, a, b) for a, b in zip(yes, no)]
