"""A GPU thread's share of a pass: a few vectors of adjacent elements, all loaded before any is used.

Loads that are issued together overlap their latency, and an aligned vector moves in one wide access.
"""

from __future__ import annotations

import contextlib
import functools
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from ..ir import index
from ..ir.dtypes import INDEX
from ..ir.nest import Array, Kernel, Store, is_direct, load, trips
from ..ir.runs import Run, aligned_runs
from ..ir.scalar import TRUE, Expr, variable
from ..ir.statements import Copy
from .emitter import Emitter
from .hoisting import Hoisted
from .sizes import size_of

_MOST_PRELOADED = 96
"""Registers that loads may fill ahead of their use."""
_MOST_SHARED = 16
"""The same, for one array that all rows read."""
_Access = tuple[Array, Expr, Expr]
"""An array, a position and a guard."""
Locate = Callable[[Expr], tuple[Expr, Expr]]
"""Binds a step's other variables. Returns where its vector starts, and whether that is inside the index space."""


class Step(NamedTuple):
    number: Expr
    start: Expr
    inside: Expr


def is_wide(at: Expr, along: Expr, lanes: int) -> bool:
    """Whether each vector of `lanes` positions is an aligned run of memory."""
    return lanes == 1 or index.in_vectors(at, along, lanes) == (1, True)


def sharers(at: Expr, along: Expr, lanes: int) -> int:
    """How many neighbours in a vector read each element, if all that it reads is an aligned run of memory. Else 1."""
    if index.stride(at, along) is not None:
        return 1
    if index.in_vectors(at, along, lanes)[0] == 0:
        return lanes
    count = index.repeats(at, along)
    if count == 1 or lanes % count:
        return 1
    (each,) = index.substitute(
        [at], {along: (run := variable("#run", INDEX, -(-index.extent(along) // count))) * count}
    )
    return count if is_wide(each, run, lanes // count) else 1


def widest_vector(accesses: list[Expr], along: Expr, most: int) -> int:
    """The most lanes, up to `most`, at which these positions all move as whole vectors."""
    while not all(is_wide(at, along, most) or sharers(at, along, most) > 1 for at in accesses if along in at.free):
        most //= 2
    return most


def row_skew(kernel: Kernel, lanes: int) -> Expr:
    """Where each row starts in the kernel's largest array, if vectors must be shifted by that to be aligned there."""
    positions = {sweep.position for sweep in kernel.sweeps}
    runs = [(array, at, j) for array, at in kernel.accesses for j in positions if index.terms(at)[0].get(j) == 1]
    if not runs or kernel.scans:
        return index.ZERO
    _, at, position = max(runs, key=lambda run: (trips(run[1].free) * run[0].dtype.itemsize, run[0].written))
    start = at - position
    is_plain = start.bounds[0] >= 0 and all(atom in kernel.axes for atom in index.terms(start)[0])
    return start if is_plain and not is_wide(at, position, lanes) else index.ZERO


def row_span(kernel: Kernel, lanes: int) -> int:
    """The positions that the vectors of one row must cover."""
    return kernel.length + (lanes - 1) * (row_skew(kernel, lanes) is not index.ZERO)


class Vectors:
    """`steps` vectors of `lanes` positions `along` a variable, at which `exprs` are to be computed.

    Vectors start at multiples of `lanes`. With a `skew` they start where `skew + along` is one, perhaps before 0.
    They are visited last to first if `back`. If they are loaded `early`, long before their use, even one element is.
    A thread that takes several `turns` of them has room for each, and works on the one that `turn` says.
    """

    def __init__(
        self,
        out: Emitter,
        along: Expr,
        lanes: int,
        steps: int,
        exprs: Iterable[Expr],
        skew: Expr = index.ZERO,
        back: bool = False,
        early: bool = False,
        turns: int = 1,
    ) -> None:
        self.out, self.along, self.lanes, self.steps, self.skew = out, along, lanes, steps, skew
        self.back, self._is_loaded, self.turn = back, False, index.ZERO
        is_uneven = index.extent(along) % lanes != 0 or (lanes > 1 and out.serves_any_length)
        self.ragged = is_uneven or skew is not index.ZERO
        if not self.ragged:
            out.sizes.require(size_of(along), multiple=lanes)
        self._late: dict[_Access, None] = {}
        """Loads of what all rows share. They come from a cache, and would crowd the registers if made early."""
        self._loads: dict[_Access, Array] = {}
        has_rows = out.kernel is not None and bool(out.kernel.sweeps and out.kernel.axes)
        has_scans = out.kernel is not None and bool(out.kernel.scans)
        exprs = list(exprs)
        hoisted = Hoisted.find([x for x in exprs if x.op == "call"], along) if skew is index.ZERO else None
        self._hoisted = hoisted if hoisted and lanes % hoisted.run == 0 else None
        direct = [x for x in exprs if x.op == "load" and along in x.free and is_direct(x.args[0], x.args[1], along)]
        is_crowded = has_rows or (turns > 1 and any(x.args[0].free != {along} for x in direct))
        is_single = lanes == turns == 1 and skew is index.ZERO and not out.serves_any_length
        runs = aligned_runs((x.attr[0], x.args[0]) for x in direct if is_single and x.args[1] is TRUE)
        self._runs: dict[Run, Array] = {
            run: out.array(f"{run.array.name}_loaded", run.array.dtype, steps * run.length)
            for run in dict.fromkeys(runs.values())
        }
        direct = [x for x in direct if (x.attr[0], x.args[0]) not in runs]
        for array, at, guard in dict.fromkeys((x.attr[0], x.args[0], x.args[1]) for x in direct):
            shared = self._sharers(at, guard)
            has_room = (len(self._loads) + 1) * lanes * steps <= _MOST_PRELOADED
            if steps * lanes > _MOST_SHARED and at.free == {along} and is_crowded:
                self._late |= {(array, at, guard): None} if self._moves_whole(array, at) else {}
            elif has_room and (steps > 1 or early or has_scans or self._moves_whole(array, at) or shared > 1):
                size = turns * steps * lanes // shared
                self._loads[array, at, guard] = out.array(f"{array.name}_loaded", array.dtype, size)

    def _first_slot(self, step: Step) -> Expr:
        return (self.turn * self.steps + step.number) * self.lanes

    def _slot(self, first: Expr, lane: Expr, sharers: int) -> Expr:
        """Of a lane's element, where each is kept once for so many neighbours."""
        if sharers == 1:
            return first + lane
        parts, offset = index.terms(first)
        start = index.combine([(atom, c // sharers) for atom, c in parts.items()], offset // sharers)
        return start if sharers == self.lanes or lane is index.ZERO else start + lane // sharers

    def _sharers(self, at: Expr, guard: Expr) -> int:
        is_plain = self.skew is index.ZERO and guard is TRUE and not self.out.serves_any_length
        return sharers(at, self.along, self.lanes) if is_plain else 1

    def _moves_whole(self, array: Array, at: Expr) -> bool:
        if array.atomic or (self.skew is not index.ZERO and index.stride(at, self.along) != 1):
            return False
        return self.lanes * array.dtype.parts > 1 and is_wide(at - self.skew, self.along, self.lanes)

    @contextlib.contextmanager
    def step(self, locate: Locate) -> Iterator[Step]:
        with self.out.assuming(), self.out.unrolled("part", self.steps, self.back) as number:
            yield Step(number, *locate(number))

    @contextlib.contextmanager
    def _lane(self, step: Step) -> Iterator[Expr]:
        out = self.out
        with out.assuming(), out.unrolled("lane", self.lanes, self.back) as lane:
            out.bind(self.along, step.start + lane)
            with out.when(self._covers(step.start + lane, 1)):
                yield lane

    @contextlib.contextmanager
    def lane(self, step: Step) -> Iterator[Expr]:
        """Visit each element of a vector that starts inside, with what was loaded for it."""
        late = {key: self.out.array(f"{key[0].name}_loaded", key[0].dtype, self.lanes) for key in self._late}
        self._load(step, late, index.ZERO)
        hoisted = self._hoisted
        runs = hoisted.of_runs(self.out, step.start, self.lanes) if hoisted else None
        with self._lane(step) as lane:
            if hoisted and runs:
                hoisted.recall(self.out, runs.get(lane >> hoisted.run // 2), lane & hoisted.run - 1)
            for loads, first in ((self._loads, self._first_slot(step)), (late, index.ZERO)):
                for (array, at, guard), loaded in loads.items():
                    slot = self._slot(first, lane, self._sharers(at, guard))
                    for part in range(array.dtype.parts):
                        self.out.known[load(array, at, part, guard)] = load(loaded, slot, part)
            for (array, start, length), loaded in self._runs.items():
                for place in range(length):
                    self.out.known[load(array, start + place)] = load(loaded, step.number * length + place)
            yield lane

    def _covers(self, start: Expr, count: int) -> Expr:
        """Whether these positions of a vector that reaches inside are all inside."""
        end = start + count <= self.out.extent(self.along) if count > 1 else start < self.out.extent(self.along)
        return (TRUE if self.skew is index.ZERO else start >= 0) & end if self.ragged else TRUE

    def _at_lane(self, x: Expr, step: Step, lane: int) -> Expr:
        with self.out.assuming():
            self.out.bind(self.along, step.start + lane)
            return self.out.value(x)

    def _aligned(self, at: Expr, step: Step, count: int) -> Expr:
        """Where a wide access of `count` elements starts. It is aligned since the strides are multiples of that."""
        for atom, stride in index.terms(at - self.skew)[0].items():
            if self.along not in atom.free:
                self.out.sizes.require(abs(stride), multiple=count)
        return self._at_lane(at, step, 0)

    def _is_whole(self, step: Step, guard: Expr = TRUE) -> Expr:
        """A load's guard is a range, so the ends of a vector speak for all of it."""
        whole = self._covers(step.start, self.lanes)
        return whole & self._at_lane(guard, step, 0) & self._at_lane(guard, step, self.lanes - 1)

    def load(self, locate: Locate) -> None:
        self._is_loaded = True
        if self._loads or self._runs:
            with self.step(locate) as step, self.out.when(step.inside):
                self._load_own(step)

    def _load_own(self, step: Step) -> None:
        self._load(step, self._loads, self._first_slot(step))
        for (array, start, length), loaded in self._runs.items():
            self.out.add(Copy(loaded, step.number * length, array, self._aligned(start, step, length), length))

    def _load(self, step: Step, loads: dict[_Access, Array], first: Expr) -> None:
        out = self.out
        for (array, at, guard), loaded in loads.items():
            narrow: contextlib.AbstractContextManager[None] = contextlib.nullcontext()
            shared = self._sharers(at, guard)
            if self._moves_whole(array, at) or shared > 1:
                whole = self._is_whole(step, guard)
                with out.when(whole):
                    start, count = self._slot(first, index.ZERO, shared), self.lanes // shared
                    out.add(Copy(loaded, start, array, self._aligned(at, step, count), count))
                if whole is TRUE:
                    continue
                narrow = out.otherwise()
            with narrow, self._lane(step) as lane:
                parts = [out.read(load(array, at, part, guard)) for part in range(array.dtype.parts)]
                out.add(Store(loaded, self._slot(first, lane, shared), tuple(parts)))

    def run(
        self,
        locate: Locate,
        stores: Sequence[Store],
        visit: Callable[[Expr], None] | None = None,
        real: Expr = TRUE,
        begin: Callable[[Expr], None] | None = None,
    ) -> None:
        """Load, `begin` each vector by its number, `visit` each element by its slot, and store if `real`."""
        out = self.out
        if self.steps > 1 and not self._is_loaded:
            self.load(locate)
        with self.step(locate) as step, out.when(step.inside):
            if not self._is_loaded:
                self._load_own(step)
            wide = [
                store
                for store in stores
                if self._moves_whole(store.array, store.at) and is_direct(store.at, store.guard, self.along)
            ]
            results = [out.array(f"{store.array.name}_ready", store.array.dtype, self.lanes) for store in wide]
            if begin:
                begin(step.number)
            with self.lane(step) as lane:
                if visit:
                    visit(step.number * self.lanes + lane)
                out.values([x for store in stores for x in store.value])
                for store, result in zip(wide, results):
                    out.add(Store(result, lane, out.values(store.value)))
                if len(wide) < len(stores):
                    with out.when(real):
                        out.write([store for store in stores if store not in wide])
            if wide:
                with out.when(real):
                    self._store_wide(step, wide, results)

    def _store_wide(self, step: Step, stores: list[Store], results: list[Array]) -> None:
        out = self.out
        guards = [self._at_lane(store.guard, step, lane) for store in stores for lane in range(self.lanes)]
        whole = functools.reduce(operator.and_, guards, self._is_whole(step))  # a store's guard may have gaps
        with out.when(whole):
            for store, result in zip(stores, results):
                out.add(Copy(store.array, self._aligned(store.at, step, self.lanes), result, index.ZERO, self.lanes))
        if whole is not TRUE:
            with out.otherwise(), self._lane(step) as lane:
                for store, result in zip(stores, results):
                    parts = tuple(load(result, lane, part) for part in range(result.dtype.parts))
                    out.add(Store(store.array, out.value(store.at), parts, out.value(store.guard)))
