"""Long loops for an adapter that silently ends a thread's loops after 65,535 iterations in all.

A kernel that might run so long counts its iterations. When it has had its share it pauses: it skips to its end, saves
its variables, and asks to be dispatched again. It then loads them, and skips to where it was. No result changes.

Each place where it can pause is a numbered site. `SITE` is 0 while a thread runs, the site's number while it is on its
way back there, and minus that number once it has paused. The threads of a block must meet the same barriers, so if one
of them pauses in a loop of its own, the others pause at the end of that loop.
"""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from tensorc.rendering import (
    BLOCK,
    INDEX,
    THREAD,
    TRUE,
    Array,
    Assign,
    Barrier,
    Declare,
    Expr,
    For,
    If,
    Let,
    Procedure,
    Scope,
    Statement,
    Store,
    While,
    constant,
    has_barrier,
    load,
    select,
    substitute,
    variable,
)
from tensorc.rendering import dtypes as dt

from .trips import Trips, children

_SAFE = 1 << 15
"""Iterations that a kernel may be reckoned to run without pausing."""
_SHORT = 256
"""Iterations of a loop that never pauses. They are charged to the loop around it."""
_FUEL = {True: 1 << 14, False: 1 << 11}
"""Iterations between pauses: of the loops that a block runs together, and of a thread's own. Up to 16 threads share
the adapter's counter, and their own loops may not coincide."""
_SAVED_WORDS = 1 << 22
"""The most that the blocks of one dispatch save."""
_FINISHED = 2**31 - 1
_ZERO, _ONE = constant(0, INDEX), constant(1, INDEX)
SITE = variable("pause_site", dt.int32)
_TANKS = {True: variable("block_fuel", dt.int32), False: variable("thread_fuel", dt.int32)}
_RUNS, _HAS_PAUSED = SITE.eq(0), SITE < 0
_ANY_PAUSED = Array("any_paused", dt.int32, 1, "shared", written=True)


def goes_on(loop: For) -> Expr:
    if loop.stop is None:
        return loop.condition
    return (loop.stop <= loop.name if loop.descending else loop.name < loop.stop) & loop.condition


def following(loop: For) -> Expr:
    step = loop.name.lift(loop.step.attr) if loop.step.op == "constant" else loop.step
    return loop.name - step if loop.descending else loop.name + step


def may_overrun(procedure: Procedure) -> bool:
    return Trips(procedure).total(procedure.body) > _SAFE


def with_pauses(procedure: Procedure) -> tuple[Procedure, int]:
    """The procedure with one more array, and how many of its blocks can run together.

    The array starts as zeros. A dispatch that leaves work undone sets its first word.
    """
    procedure = dataclasses.replace(procedure, body=_unshadowed(procedure.body, procedure.sizes.keys()))
    shared = [x for x in procedure.body if isinstance(x, Declare) and x.array.space == "shared"]
    rewriter = _Rewriter(Trips(procedure))
    body = rewriter.block([x for x in procedure.body if x not in shared], in_step=has_barrier(procedure.body))
    saving = _Saving(procedure, [SITE, *rewriter.kept], [x.array for x in shared])
    # WGSL promises that shared memory starts as zeros, but this adapter's may not.
    ballot: list[Statement] = [Declare(_ANY_PAUSED), Store(_ANY_PAUSED, _ZERO, (constant(0, dt.int32),)), Barrier()]
    statements: list[Statement] = [
        *shared,
        *ballot * has_barrier(procedure.body),
        *(Declare(x) if isinstance(x, Array) else Let(x, x.lift(0), mutable=True) for x in saving.kept),
        *(Let(tank, tank.lift(_FUEL[in_step]), mutable=True) for in_step, tank in _TANKS.items()),
        *saving.moves(inward=True),
        *body,
        Store(saving.array, _ZERO, (constant(1, dt.uint32),), _HAS_PAUSED),
        Assign(SITE, select(_HAS_PAUSED, -SITE, _FINISHED)),
        *saving.moves(inward=False),
    ]
    arrays = (*procedure.arrays, saving.array)
    return dataclasses.replace(procedure, arrays=arrays, body=tuple(statements)), saving.together


class _Rewriter:
    def __init__(self, trips: Trips) -> None:
        self.trips, self.sites = trips, 0
        self.kept: dict[Expr | Array, None] = {}
        """What lives across a site."""

    def block(self, statements: Sequence[Statement], in_step: bool) -> list[Statement]:
        """`in_step` says that all the threads of a block come here together."""
        rewritten: list[Statement] = []
        runs = [(is_long, list(run)) for is_long, run in itertools.groupby(statements, self._is_long)]
        for place, (is_long, run) in enumerate(runs):
            if is_long:
                rewritten += [each for statement in run for each in self._long(statement, in_step)]
            else:
                later = set(_mentioned([statement for _, other in runs[place + 1 :] for statement in other]))
                rewritten.append(If(_RUNS, tuple(each for statement in run for each in self._plain(statement, later))))
        return rewritten

    def _is_long(self, statement: Statement) -> bool:
        if isinstance(statement, For | While):
            return self.trips.total([statement]) > _SHORT
        return any(map(self._is_long, children(statement)))

    def _plain(self, statement: Statement, later: set[Expr | Array]) -> list[Statement]:
        if isinstance(statement, Let) and statement.name in later:
            self.kept[statement.name] = None
            return [Assign(statement.name, statement.value)]
        if isinstance(statement, Declare) and (array := statement.array) in later:
            self.kept[array] = None
            zeros = (constant(0, array.dtype.storage.register),) * array.dtype.parts
            return [_over(array, _ZERO, _ONE, [Store(array, _SLOT, zeros)])] * statement.zeroed
        return [statement]

    def _long(self, statement: Statement, in_step: bool) -> list[Statement]:
        first = self.sites + 1
        if in_step and not has_barrier((statement,)):
            inner = self._long(statement, False)
            vote = self._vote()
            return [If(_RUNS | self._seeks(first), (*inner, *vote))]
        if isinstance(statement, Scope):
            return [dataclasses.replace(statement, body=tuple(self.block(statement.body, in_step)))]
        if isinstance(statement, If):
            body = self.block(statement.body, in_step)
            taken = _RUNS & statement.condition | self._seeks(first)
            return [If(taken, tuple(body), tuple(self.block(statement.otherwise, in_step)))]
        if isinstance(statement, While):
            return [self._loop(statement.condition, statement.body, in_step)]
        assert isinstance(statement, For)
        self.kept[statement.name] = None
        body = [*statement.body, Assign(statement.name, following(statement))]
        return [If(_RUNS, (Assign(statement.name, statement.start),)), self._loop(goes_on(statement), body, in_step)]

    def _seeks(self, first: int) -> Expr:
        """Whether the thread is on its way to one of the sites that were made since `first`."""
        return (SITE >= first) & (SITE <= self.sites)  # noqa: SIM300

    def _loop(self, condition: Expr, body: Sequence[Statement], in_step: bool) -> While:
        self.sites += 1
        site, tank = self.sites, _TANKS[in_step]
        head = (
            If(_RUNS, (Assign(tank, tank - (1 + self._charge(body))), If(tank < 0, (Assign(SITE, SITE.lift(-site)),)))),
            If(SITE.eq(site), (Assign(SITE, SITE.lift(0)),)),
        )
        rewritten = self.block(body, in_step)
        return While(_RUNS & condition | self._seeks(site), (*head, *rewritten))

    def _charge(self, statements: Sequence[Statement]) -> int:
        """The iterations of one pass that no inner site counts. The adapter runs even a skipped loop once."""
        return sum(
            1 + self._charge(children(x)) if self._is_long(x) else int(self.trips.total([x])) for x in statements
        )

    def _vote(self) -> list[Statement]:
        self.sites += 1
        return [
            If(SITE.eq(self.sites), (Assign(SITE, SITE.lift(0)),)),
            Store(_ANY_PAUSED, _ZERO, (constant(1, dt.int32),), _HAS_PAUSED),
            Barrier(),
            If(_RUNS & load(_ANY_PAUSED, _ZERO).ne(0), (Assign(SITE, SITE.lift(-self.sites)),)),
            Barrier(),
        ]


def _unshadowed(statements: Sequence[Statement], sizes: Collection[Expr]) -> tuple[Statement, ...]:
    """The statements, with another name for each variable that hides a size, so that it can move to the top.

    A dump defines most of its sizes among the statements.
    """
    outermost = {id(each): each.name for each in statements if isinstance(each, Let)}
    sizes = {*sizes, *outermost.values()}

    def visit(thing: Any, names: dict[Expr, Expr]) -> Any:
        if isinstance(thing, tuple):
            inner = dict(names)
            return tuple(visit(each, inner) for each in thing)
        if isinstance(thing, Let | For) and thing.name in sizes and id(thing) not in outermost:
            names = names if isinstance(thing, Let) else dict(names)
            names[thing.name] = variable(f"own_{thing.name.attr[0]}")
        if isinstance(thing, Statement):
            return type(thing)(**{field: visit(value, names) for field, value in vars(thing).items()})
        return substitute([thing], names)[0] if isinstance(thing, Expr) and names else thing

    return tuple(visit(tuple(statements), {}))


def _mentioned(things: Sequence[object]) -> Iterator[Expr | Array]:
    """The variables and arrays in these statements."""
    for thing in things:
        if isinstance(thing, Array) or (isinstance(thing, Expr) and thing.op == "variable"):
            yield thing
        elif isinstance(thing, Expr):
            yield from _mentioned([*thing.args, *([thing.attr[0]] if thing.op == "load" else [])])
        elif isinstance(thing, tuple):
            yield from _mentioned(thing)
        elif isinstance(thing, Statement):
            yield from _mentioned(list(vars(thing).values()))


_SLOT = variable("saved_slot")


def _over(array: Array, start: Expr, step: Expr, body: Sequence[Statement]) -> Statement:
    if array.is_variable:
        return Scope(array.name, (Let(_SLOT, start), *body), None)
    return For(_SLOT, start, constant(array.size, INDEX), step, tuple(body))


class _Saving:
    """Where a paused block's variables lie: those of each thread in turn, and then its shared arrays."""

    def __init__(self, procedure: Procedure, kept: list[Expr | Array], shared: list[Array]) -> None:
        self.kept, self._shared, self._procedure = kept, shared, procedure
        self._own_words = sum(map(self._words, kept))
        self._block_words = self._own_words * procedure.threads + sum(map(self._words, shared))
        self.together = min(max(_SAVED_WORDS // self._block_words, 1), 65535)
        size = 1 + min(self.together, procedure.blocks) * self._block_words
        self.array = Array("saved", dt.uint32, size, written=True)

    def _width(self, dtype: dt.DType) -> int:
        return 2 if (self._procedure.index_dtype if dtype is INDEX else dtype.storage).bits == 64 else 1

    def _words(self, x: Expr | Array) -> int:
        return self._width(x.dtype) * (x.size * x.dtype.parts if isinstance(x, Array) else 1)

    def moves(self, inward: bool) -> list[Statement]:
        threads = constant(self._procedure.threads, INDEX)
        start = BLOCK % self.together * self._block_words + 1
        at, own, shared = start + THREAD * self._own_words, list[Statement](), list[Statement]()
        for x in self.kept:
            if isinstance(x, Array):
                own.append(_over(x, _ZERO, _ONE, self._move_element(x, at, inward)))
            else:
                own += [Assign(x, self._loaded(at, x.dtype))] if inward else self._stores(at, x)
            at += self._words(x)
        at = start + threads * self._own_words
        for array in self._shared:
            shared.append(_over(array, THREAD, threads, self._move_element(array, at, inward)))
            at += self._words(array)
        return own + ([Barrier(), *shared, Barrier()] if shared else [])

    def _move_element(self, array: Array, start: Expr, inward: bool) -> list[Statement]:
        parts, dtype = array.dtype.parts, array.dtype.storage.register
        places = [start + (_SLOT * parts + part) * self._width(dtype) for part in range(parts)]
        if inward:
            return [Store(array, _SLOT, tuple(self._loaded(at, dtype) for at in places))]
        return [store for part, at in enumerate(places) for store in self._stores(at, load(array, _SLOT, part))]

    def _loaded(self, at: Expr, dtype: dt.DType) -> Expr:
        word = load(self.array, at)
        if self._width(dtype) == 2:
            return (word.cast(dt.uint64) | load(self.array, at + 1).cast(dt.uint64) << 32).cast(dtype)
        return word.ne(0) if dtype is dt.bool_ else word.bitcast(dtype) if dtype is dt.float32 else word.cast(dtype)

    def _stores(self, at: Expr, value: Expr) -> list[Statement]:
        words = [value.bitcast(dt.uint32) if value.dtype is dt.float32 else value.cast(dt.uint32)]
        if self._width(value.dtype) == 2:
            words.append((value.cast(dt.uint64) >> 32).cast(dt.uint32))
        return [Store(self.array, at + place, (word,), TRUE) for place, word in enumerate(words)]
