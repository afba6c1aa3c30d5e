"""Which loads a CPU's lanes would gather, or its rows would each widen, and a task could copy first for less."""

from __future__ import annotations

from collections.abc import Sequence

from ..ir import index
from ..ir.nest import Kernel, trips
from ..ir.scalar import TRUE, Expr
from ..ir.walk import walk

_MOST_ELEMENTS = 1 << 20
"""Of one copy that each task takes whole."""
_MOST_WIDENED = 1 << 14
"""More would not stay near."""
_MOST_TERMS = 1024
"""Of one column of a tile."""
REUSE = 16
"""The reads of each element that repay gathering it."""


def packable(kernel: Kernel) -> dict[Expr, Expr]:
    """Each load or widened load, and the variable that the lanes follow in it."""
    if kernel.dots or kernel.repeat or kernel.in_order or len(kernel.axes) < 1 + kernel.schedule.across:
        return {}
    lanes = kernel.axes[-1:] if kernel.schedule.across else [sweep.position for sweep in kernel.sweeps]
    loads = (x for x in kernel.usual_exprs if x.op == "load" and x.args[1] is TRUE and not x.attr[0].written)
    gathered = {x: var for x in loads for var in lanes if index.stride(x.args[0], var) not in (None, 0, 1, -1)}
    found = gathered | ({} if kernel.schedule.across else _widened(kernel, lanes))
    return {x: var for x, var in found.items() if _follows_loops(load_of(x), kernel) and _repays(x, kernel)}


def load_of(x: Expr) -> Expr:
    return x if x.op == "load" else x.args[0]


def _widened(kernel: Kernel, positions: Sequence[Expr]) -> dict[Expr, Expr]:
    """The narrow floats that are the same in every row."""
    decoded = [x for x in kernel.usual_exprs if x.op == "call" and x.attr.decodes and x.args[0].op == "load"]
    decoded = [x for x in decoded if trips(x.free) <= _MOST_WIDENED and not load_of(x).attr[0].written]
    return {
        x: var for x in decoded for var in positions if x.free == {var} and index.stride(load_of(x).args[0], var) == 1
    }


def _follows_loops(x: Expr, kernel: Kernel) -> bool:
    return x.free.isdisjoint(kernel.scalars) and all(y.op not in ("bounded", "load", "pick") for y in walk(x.args))


def _repays(x: Expr, kernel: Kernel) -> bool:
    """Whether many rows read it, or it can be transposed a square at a time."""
    if not kernel.schedule.across:
        return trips(x.free) <= _MOST_ELEMENTS and trips(set(kernel.axes) - x.free) >= REUSE
    lines, terms = kernel.axes[-2], trips(x.free - set(kernel.axes))
    if index.extent(lines) < REUSE:
        return False
    return terms == 1 and index.stride(x.args[0], lines) == 1 if lines in x.free else terms <= _MOST_TERMS
