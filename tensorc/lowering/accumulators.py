"""The running results of a sweep's folds, and the state of its scan."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence

from ..ir import index
from ..ir.nest import Sweep, results
from ..ir.scalar import TRUE, Expr, select
from ..ir.statements import smaller
from ..ir.walk import walk
from .cache import Cache
from .emitter import Emitter
from .sizes import Size, size_of

_SHORT_SUM = 64
"""Terms that one accumulator adds in a row. A longer float sum goes in stretches, so that it does not drift."""
Slots = Callable[[Callable[[Expr], None]], None]
"""Writes loops that call a function with the position of each slot."""


class Running:
    """Values that a loop carries: one set of variables, or with `slots`, arrays of `size` elements."""

    def __init__(
        self,
        out: Emitter,
        roles: Sequence[str],
        initial: Sequence[Expr],
        slots: Slots | None = None,
        size: int = 1,
        lanes: int = 1,
    ) -> None:
        self.out, self._shape, self._cache = out, (slots, size, lanes), Cache(out)
        self._variables: list[Expr] = []
        if slots is None:
            self._variables = [out.mutable(name, x, varies=True) for name, x in zip(roles, out.values(initial))]
        elif initial:
            arrays = tuple(out.array(name, x.dtype, size, lanes=lanes) for name, x in zip(roles, initial))
            self._cache = Cache(out, tuple(initial), arrays)
            slots(lambda slot: self.set(out.values(initial), slot))

    def get(self, slot: Expr = index.ZERO) -> list[Expr]:
        return self._variables or self._cache.get(slot)

    def set(self, values: Sequence[Expr], slot: Expr = index.ZERO) -> None:
        self.out.assign(self._variables, values)
        if len(self._cache.arrays) > 1:
            values = [self.out.let("next", value, numbered=True) for value in values]
        self._cache.put(slot, values)


class Accumulators(Running):
    """They start as the folds' identities. The values of all the folds are passed together, in order."""

    def __init__(
        self, out: Emitter, sweep: Sweep, slots: Slots | None = None, size: int = 1, lanes: int = 1, role: str = "total"
    ) -> None:
        self.sweep, self.picks = sweep, [pick for fold in sweep.folds for pick in results(fold)]
        roles = [f"{pick.args[0].attr.name}_{role}" for pick in self.picks]
        identities = [x for fold in sweep.folds for x in fold.attr.split(fold.args)[1]]
        super().__init__(out, roles, identities, slots, size, lanes)

    def combined(self, earlier: Sequence[Expr], later: Sequence[Expr]) -> list[Expr]:
        joined: list[Expr] = []
        for fold in self.sweep.folds:
            own = slice(len(joined), len(joined) + len(fold.attr.combine.results))
            captures = self.out.values(fold.attr.split(fold.args)[2])
            joined += self.out.combine(fold.attr.combine, *earlier[own], *later[own], *captures)
        return joined

    def add(self, values: Sequence[Expr], slot: Expr = index.ZERO, guard: Expr = TRUE) -> None:
        before = self.get(slot)
        self.set([select(guard, new, old) for new, old in zip(self.combined(before, values), before)], slot)

    def add_terms(self, slot: Expr = index.ZERO, guard: Expr = TRUE) -> None:
        """Fold in the element that the sweep's position is bound to."""
        self.add(self.out.values([x for fold in self.sweep.folds for x in fold.attr.split(fold.args)[0]]), slot, guard)

    @contextlib.contextmanager
    def blocks(
        self, span: int, terms: int = 1, lead: Expr = index.ZERO, is_exact: bool = True
    ) -> Iterator[tuple[Expr, Expr, Accumulators]]:
        """The start and stop of each stretch of the sweep, and what to add it to.

        A step takes `span` positions, and gives each accumulator as many `terms`. The first starts `lead` early.
        Unless it `is_exact`, the last may run past its stop.
        """
        position = self.sweep.position
        with self.out.shortened(position, self.out.extent(position), is_exact, self.sweep) as length:
            yield from self._stretches(length + lead, span, terms)

    def _stretches(self, length: Expr, span: int, terms: int) -> Iterator[tuple[Expr, Expr, Accumulators]]:
        out, slots = self.out, self._shape[0]
        steps = walk(x for fold in self.sweep.folds for x in fold.attr.combine.results)
        count = math.ceil(self.sweep.length / span) * terms
        is_short = count <= _SHORT_SUM and not out.serves_any_length
        drifts = any(x.op == "add" and x.dtype.kind == "f" for x in steps)
        if is_short and drifts:
            out.sizes.require(size_of(self.sweep.position), most=_SHORT_SUM // terms * span)
        if is_short or not drifts:
            yield index.ZERO, length, self
            return
        steps_each = math.ceil(max(math.sqrt(count), _SHORT_SUM / 2) / terms)
        stretch = out.sizes.new("stretch_length", Size(span * steps_each))
        with out.loop("stretch", 0, length, stretch, back=self.sweep.reverse) as start:
            partial = Accumulators(out, self.sweep, *self._shape, role="partial")
            yield start, out.let("stretch_end", smaller(start + stretch, length)), partial
            if slots is None:
                self.add(partial.get())
            else:
                slots(lambda slot: self.add(partial.get(slot), slot))

    def publish(self, values: Sequence[Expr]) -> None:
        """Let the stages that follow use these as the folds' results."""
        for pick, value in zip(self.picks, values):
            self.out.known[pick] = self.out.let(f"row_{pick.args[0].attr.name}", value)
