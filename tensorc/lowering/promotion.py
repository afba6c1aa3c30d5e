"""Values that one sweep computes and a later one over the same positions uses again."""

from __future__ import annotations

from collections.abc import Callable, Container

from ..ir.dtypes import INDEX
from ..ir.nest import Kernel, Limit, Sweep
from ..ir.scalar import Expr
from ..ir.walk import walk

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


def own_limit(kernel: Kernel, sweep: Sweep) -> Limit | None:
    """A sweep may end before the others do, if it can hold nothing for them."""
    limit = kernel.limits_in([sweep]).get(sweep.position) if len(kernel.sweeps) > 1 else None
    return None if limit is None or shared_values(kernel, lambda x: is_slow(x) or is_state(x)) else limit
