"""Splits the sweep of a kernel with tiles into parts, and merges their partial results in a second kernel.

Each part runs the kernel's own folds and carried products. An online one is repaired, from its leader's result in the
part to that in the whole row, and so the two kernels give what one pass would.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from .. import mathlib
from ..ir import graph, index
from ..ir.dtypes import INDEX
from ..ir.nest import FAULT, Array, Fold, Kernel, Store, is_dot, load, results
from ..ir.scalar import Expr, Role, rebuild, select, variable
from ..ir.tiles import tiled
from ..ir.walk import walk
from .inline import sweep_position
from .kernels import Binding, in_stages

_ALIGNED = 8
"""The elements of a short float from one place where the copy engine can start to the next."""


def part_spans(length: int, parts: int) -> tuple[int, int]:
    """How far apart the parts start, and how long each is. They overlap, so that their operands stay strided."""
    step = length // parts // _ALIGNED * _ALIGNED
    return step, length - (parts - 1) * step


def in_parts(kernel: Kernel, binding: Binding, parts: int) -> list[tuple[Kernel, Binding]]:
    """The two kernels."""
    split = _Split(kernel, parts)
    nodes = dict(zip((array.name for array in kernel.arrays), (*binding.reads, *binding.writes)))
    for array in split.arrays.values():
        nodes[array.name] = graph.make("partial", binding.writes[:1], array.name, (array.size,), array.dtype)

    def bound(own: Kernel) -> tuple[Kernel, Binding]:
        written = dict.fromkeys(store.array for store in own.stores)
        read = dict.fromkeys(x.attr[0] for x in own.exprs if x.op == "load")
        reads, writes = (tuple(nodes[x.name] for x in each) for each in (read, written))
        fault = [FAULT] * any(x.op == "check" for x in own.exprs)
        arrays = *read, *written, *fault
        return dataclasses.replace(own, arrays=arrays), binding._replace(reads=reads, writes=writes)

    return [bound(split.partial()), bound(split.merged())]


class _Split:
    def __init__(self, kernel: Kernel, parts: int) -> None:
        self.kernel, self.nest, self.parts = kernel, tiled(kernel), parts
        self.step, self.length = part_spans(index.extent(self.nest.n), parts)
        self.columns = dict.fromkeys(self.nest.folds, index.ZERO) | {x.dot: x.n for x in self.nest.carried}
        picks = [pick for fold in self.columns for pick in results(fold)]
        self.arrays = {
            pick: Array(f"partial{place}", pick.dtype, kernel.rows * self.parts * self._width(pick), written=True)
            for place, pick in enumerate(picks)
        }

    def _width(self, pick: Expr) -> int:
        return index.extent(self.columns[pick.args[0]])

    def _at(self, pick: Expr, part: Expr) -> Expr:
        at = *self.kernel.axes, part, self.columns[pick.args[0]]
        return index.flatten(at, (*self.kernel.shape, self.parts, self._width(pick)))

    def partial(self) -> Kernel:
        """Each part but the last leaves out the terms that the next one has."""
        part, done = variable("part", INDEX, self.parts), dict[Expr, Expr]()
        end = self.step + part // (self.parts - 1) * (self.length - self.step)
        for x in walk(self.arrays):
            args = tuple(done[arg] for arg in x.args)
            done[x] = self._in_part(x, args, part * self.step, end) if x in self.columns else rebuild(x, args)
        stores = [
            Store(array, self._at(pick, part), (mathlib.encode(done[pick], array.dtype),))
            for pick, array in self.arrays.items()
        ]
        stages = in_stages(stores, [self.columns[pick.args[0]] for pick in self.arrays])
        return dataclasses.replace(self.kernel, axes=(*self.nest.batch, part, self.nest.m), stages=stages)

    def _in_part(self, x: Expr, args: Sequence[Expr], start: Expr, end: Expr) -> Expr:
        fold: Fold = x.attr
        own = variable(fold.position.attr[0], INDEX, self.length, fold.position.role)
        moved, count = list(index.substitute(args, {fold.position: start + own})), len(fold.combine.results)
        if is_dot(x):
            first = 0 if any(map(is_dot, walk(moved[:count], stop=lambda y: y.op == "fold"))) else count
            absent = {place: moved[place].lift(0) for place in range(first, first + count)}
        else:
            absent = dict(enumerate(moved[count : 2 * count]))
        for place, neutral in absent.items():
            moved[place] = select(own < end, moved[place], neutral)
        return dataclasses.replace(fold, position=own)(*moved)[0].args[0]

    def merged(self) -> Kernel:
        kernel, done = self.kernel, dict[Expr, Expr]()
        for x in walk(x for store in kernel.stores for x in store.exprs):
            args = tuple(done[arg] for arg in x.args)
            done[x] = self._of_parts(x, args) if x in self.columns else rebuild(x, args)
        stores = [Store(x.array, done[x.at], tuple(done[y] for y in x.value), done[x.guard]) for x in kernel.stores]
        positions = [getattr(stage, "position", index.ZERO) for stage in kernel.stages for _ in stage.stores]
        return dataclasses.replace(
            kernel, name="merge_rows", operations=("merge",), stages=in_stages(stores, positions)
        )

    def _of_parts(self, x: Expr, args: Sequence[Expr]) -> Expr:
        fold: Fold = x.attr
        part = variable("part", INDEX, self.parts, Role.SERIAL) if is_dot(x) else sweep_position(self.parts)
        values = [self._read(pick, part) for pick in results(x)]
        if fold.repair:
            (factor,) = fold.repair(self._read(x.args[-1], part), args[-1])
            values = [value * factor for value in values]
        _, identities, captures = fold.split(args)
        return Fold(fold.name, part, fold.combine, commutative=True)(*values, *identities, *captures)[0].args[0]

    def _read(self, pick: Expr, part: Expr) -> Expr:
        array = dataclasses.replace(self.arrays[pick], written=False)
        return mathlib.decode(load(array, self._at(pick, part)), array.dtype)
