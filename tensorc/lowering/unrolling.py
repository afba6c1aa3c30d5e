"""A budget for what unrolling may add to a kernel, since compilers slow down faster than their input grows.

Each lowering asks for the unrolling that suits one loop, and cannot know what lies around it or after it.
"""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from ..ir.dtypes import DType
from ..ir.nest import Array, Store
from ..ir.scalar import Expr, Routine
from ..ir.statements import (
    Assign,
    Block,
    Copy,
    For,
    If,
    Let,
    LoadFragment,
    MultiplyFragments,
    Scope,
    Statement,
    StoreFragment,
    While,
)
from ..ir.walk import walk

TASK_BUDGET, BLOCK_BUDGET = 12_000, 40_000
"""Operations, for a CPU's task and for a GPU's block of threads, whose register tiles are larger."""
_ACCESS = 16
"""What a load or a store counts for, outside registers: lanes may gather, and compilers test it against the others."""
_LIBRARY_CALL = 96
"""What its branch and its loop over lanes cost a compiler, in operations."""


def operations(exprs: Iterable[Expr]) -> int:
    """With those of the routines that they call."""
    steps = [x for x in walk(exprs) if x.args and x.op != "variable"]
    called = [routine_operations(x.attr, tuple(arg.dtype for arg in x.args)) for x in steps if x.op == "call"]
    return len(steps) + sum(called) + _LIBRARY_CALL * sum(x.op == "libm" for x in steps)


@functools.cache
def routine_operations(routine: Routine, dtypes: tuple[DType, ...]) -> int:
    return operations([routine.body(dtypes)[1]])


@dataclass(eq=False)
class _Unrolled:
    loop: For
    around: tuple[_Unrolled, ...]
    copies: int
    own: int = 0
    """The operations of its body that lie in no further unrolled loop."""
    holds_registers: bool = False
    """It indexes a private array, which would have to lie in memory if it stayed a loop."""

    @property
    def size(self) -> int:
        return self.own * math.prod(each.copies for each in (*self.around, self))


def within_budget(block: Block, budget: int) -> Block:
    """Past the budget only the loops that keep arrays in registers are unrolled, less the largest until they fit."""
    loops = list(_survey(block, ()))
    if _added(loops) <= budget:
        return block
    for each in loops:
        each.copies = each.copies if each.holds_registers else 1
    while _added(loops) > budget:
        sizes = dict.fromkeys(loops, 0)
        for each in loops:
            for outer in (*each.around, each):
                sizes[outer] += each.size
        max((x for x in loops if x.copies > 1), key=sizes.__getitem__).copies = 1
    return _with_rolled(block, {id(each.loop) for each in loops if each.copies == 1})


def _added(loops: Iterable[_Unrolled]) -> int:
    return sum(each.size - each.own for each in loops)


def _survey(block: Block, around: tuple[_Unrolled, ...]) -> Iterator[_Unrolled]:
    """The unrolled loops, outer ones first. They are complete once all have been listed."""
    for statement in block:
        if around:
            exprs = _exprs(statement)
            accesses = _accesses(statement, exprs)
            private = [at for array, at in accesses if array.space == "private"]
            around[-1].own += 1 + operations(exprs) + _ACCESS * (len(accesses) - len(private))
            for each in around:
                each.holds_registers |= any(each.loop.name in at.free for at in private)
        inner = around
        if isinstance(statement, For) and statement.unroll > 1:
            inner = (*around, _Unrolled(statement, around, statement.unroll))
            yield inner[-1]
        for body in _bodies(statement).values():
            yield from _survey(body, inner)


def _exprs(statement: Statement) -> tuple[Expr, ...]:
    if isinstance(statement, (Let, Assign)):
        return (statement.value,)
    return statement.exprs if isinstance(statement, Store) else ()


def _accesses(statement: Statement, exprs: Iterable[Expr]) -> list[tuple[Array, Expr]]:
    if isinstance(statement, Copy):
        return [(statement.target, statement.target_at), (statement.source, statement.source_at)]
    if isinstance(statement, MultiplyFragments):
        return [fragment[:2] for fragment in (statement.sums, statement.a, statement.b)]
    if isinstance(statement, (LoadFragment, StoreFragment)):
        return [(statement.into if isinstance(statement, LoadFragment) else statement.sums)[:2]]
    stored = [(statement.array, statement.at)] if isinstance(statement, Store) else []
    return stored + [(x.attr[0], x.args[0]) for x in walk(exprs) if x.op == "load"]


def _bodies(statement: Statement) -> dict[str, Block]:
    if isinstance(statement, If):
        return {"body": statement.body, "otherwise": statement.otherwise}
    return {"body": statement.body} if isinstance(statement, (For, While, Scope)) else {}


def _with_rolled(block: Block, rolled: set[int]) -> Block:
    def changed(statement: Statement) -> Statement:
        bodies = {name: _with_rolled(body, rolled) for name, body in _bodies(statement).items()}
        changes = bodies | ({"unroll": 1} if id(statement) in rolled else {})
        return dataclasses.replace(statement, **changes) if changes else statement  # type: ignore[arg-type]

    return tuple(map(changed, block))
