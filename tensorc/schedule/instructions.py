"""Counts the instructions and the widths of scalar expressions."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable

from ..ir.dtypes import INDEX
from ..ir.nest import Combiner
from ..ir.scalar import Expr, Routine
from ..ir.walk import walk

_INSTRUCTIONS = {"divide": 6, "sqrt": 6, "quotient": 20, "modulo": 20, "div": 10, "mod": 10, "libm": 4}
_SHARING = {"philox": 16}
"""Calls that share one evaluation: four words, at each of four positions."""
_FREE = ("constant", "variable", "affine", "bitcast", "pick", "fold", "scan")


def instructions(exprs: Iterable[Expr]) -> int:
    """Roughly what it takes to compute each of these once, given its arguments."""
    return sum(
        _routine_instructions(x.attr, tuple(arg.dtype for arg in x.args))
        if x.op == "call"
        else _INSTRUCTIONS.get(x.op, x.op not in _FREE)
        for x in exprs
    )


@functools.cache
def _routine_instructions(routine: Routine, dtypes: tuple[object, ...]) -> int:
    return instructions(walk([routine.body(dtypes)[1]])) // _SHARING.get(routine.name, 1)


def function_instructions(function: Combiner) -> int:
    return instructions(walk(function.results))


def widest(exprs: Iterable[Expr], along: Iterable[Expr]) -> int:
    """The bytes in the widest of `exprs` that differs from lane to lane, when the lanes run `along` these."""
    varying = set(along)
    return max([4, *(x.dtype.itemsize for x in exprs if x.dtype is not INDEX and not varying.isdisjoint(x.free))])


def power_of_two(at_least: float) -> int:
    """The least one that is no less. Schedules round sizes so, which keeps the distinct kernels few."""
    return 1 << (max(math.ceil(at_least), 1) - 1).bit_length()
