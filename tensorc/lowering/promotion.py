"""Values that one sweep computes and a later one over the same positions uses again."""

from __future__ import annotations

from collections.abc import Callable, Container

from ..ir.dtypes import INDEX
from ..ir.nest import Array, Kernel, Sweep
from ..ir.scalar import Expr
from ..ir.walk import walk
from .emitter import Emitter

_CHEAP = 4
"""A value of fewer operations than this is computed again, not held."""


def is_state(x: Expr) -> bool:
    return x.op == "pick" and x.args[0].op == "scan"


def is_slow(x: Expr) -> bool:
    """Whether a GPU thread, or a SIMD lane with a row of its own, gains by keeping it."""
    return x.op == "load" or is_costly(x)


def is_costly(x: Expr) -> bool:
    steps = [y for y in walk([x], stop=lambda y: y.op in ("load", "pick")) if y.args and y.dtype is not INDEX]
    return len(steps) > _CHEAP or any(y.op in ("call", "divide", "sqrt") for y in steps)


def computed_in(sweep: Sweep, given: Container[Expr]) -> list[Expr]:
    """The expressions that change along `sweep`, down to those that are `given`."""
    reached = walk(sweep.exprs, stop=lambda x: x in given or sweep.position not in x.free)
    return [x for x in reached if sweep.position in x.free]


def shared_values(kernel: Kernel, worth_holding: Callable[[Expr], bool]) -> dict[Expr, int]:
    """The last values that sweeps have in common, each with the place of the sweep that computes it first.

    A scan's results are among them whatever they are worth, since no later sweep could compute them again.
    """
    first: dict[Expr, int] = {}
    shared: dict[Expr, int] = {}
    for place, sweep in enumerate(kernel.sweeps):
        bound = {sweep.position, *kernel.axes, *kernel.scalars}
        ready = {x for x in first if sweep.position in x.free and (is_state(x) or worth_holding(x))}
        for x in computed_in(sweep, ready):
            if x in ready:
                shared[x] = first[x]
            elif x.dtype is not INDEX and x.op not in ("fold", "scan") and x.free <= bound:
                first.setdefault(x, place)
    return shared


class Held:
    """Keeps such values in the local arrays that `declare(value, its first sweep)` makes."""

    def __init__(
        self, out: Emitter, kernel: Kernel, values: dict[Expr, int], declare: Callable[[Expr, Sweep], Array]
    ) -> None:
        self._out, self._sweeps, self._places = out, kernel.sweeps, values
        self._arrays = {x: declare(x, self._sweeps[place]) for x, place in values.items()}

    def __bool__(self) -> bool:
        return bool(self._arrays)

    def earlier(self, sweep: Sweep) -> list[Expr]:
        """Those that `sweep` need not compute."""
        own = self._sweeps.index(sweep)
        return [x for x, place in self._places.items() if place < own and sweep.position in x.free]

    def recall(self, sweep: Sweep, slot: Expr) -> None:
        """At one position of `sweep`, take up what earlier sweeps kept."""
        self._out.known.update({x: self._out.get(self._arrays[x], slot) for x in self.earlier(sweep)})

    def keep(self, sweep: Sweep, slot: Expr) -> None:
        """Keep what later sweeps need."""
        kept = [x for x, place in self._places.items() if self._sweeps[place] is sweep]
        for x, value in zip(kept, self._out.values([*kept, *sweep.exprs])):
            if x.op != "load" and x in sweep.exprs:  # or its formula would be printed twice
                value = self._out.known[x] = self._out.let("kept", value)
            self._out.put(self._arrays[x], slot, value)
