"""Register tiling, by unroll and jam: each row of the new kernel does the work of several rows of the old one.

Expressions are interned, so whatever the copies have in common is there only once. Each copy keeps the operations
that it had, in their order, but that a dot adds each product in the step that makes it, as a tiled one does.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
import math
import operator
from collections.abc import Sequence

from . import index
from .index import Index
from .nest import Combiner, JammedDots, Kernel, Once, Stage, Store, Sweep, is_dot, results, rewritten, trips
from .runs import RUN_BYTES
from .scalar import TRUE, Expr, Role, rebuild, variable
from .schedule import Schedule
from .statements import smaller
from .walk import walk

COMPONENTS = 4
"""An axis of rows so short that a register tile takes it whole."""
LEAST_TERMS = 1 << 14
"""Fewer that the components share do not repay that."""
LONG_AXIS = 128
"""One so long that lanes and threads are left enough of it when a register tile takes a few positions."""
_Copy = tuple[Expr, Expr]
"""Its position along an axis, and whether no other copy has that position."""


def jammed(kernel: Kernel) -> Kernel:
    """The map or row that does without `schedule.registers`, since each of its elements is one register tile."""
    if kernel.schedule.registers == (1, 1) or not (kernel.form in ("map", "row") or has_plain_dots(kernel)):
        return kernel
    schedule = kernel.schedule
    in_runs = schedule.threads > 1 and schedule.registers[1] <= run_length(kernel)
    tiled = _jammed(dataclasses.replace(kernel, schedule=Schedule(), ahead=()), schedule.registers, in_runs)
    return tiled.scheduled(**vars(kernel.schedule) | {"registers": (1, 1), "order": ()})


def has_plain_dots(kernel: Kernel) -> bool:
    """Whether it is a map but for its dots, each of which is a loop of its own inside one element's code."""
    if not kernel.dots or kernel.sweeps or kernel.in_order or kernel.schedule.tile:
        return False
    is_own = all(x.role is None for dot in kernel.dots for x in dot.free)
    return is_own and not any(map(is_dot, walk(x for dot in kernel.dots for x in dot.args)))


def run_length(kernel: Kernel) -> int:
    """How many neighbouring rows can read in one access a narrow array, each element of which is read only once."""
    if not (kernel.axes and kernel.sweeps):
        return 1
    var, terms = kernel.axes[-1], kernel.rows * kernel.length
    streams = [at for x, at in kernel.accesses if x.dtype.itemsize < 4 and terms <= COMPONENTS * x.size]
    lengths = (
        count
        for at in streams
        for count in (RUN_BYTES // 2, 4)
        if trips(at.free) >= terms and index.extent(var) % count == 0 and index.in_vectors(at, var, count) == (1, True)
    )
    return next(lengths, 1)


@functools.lru_cache(8)
def _jammed(kernel: Kernel, registers: tuple[int, int], in_runs: bool) -> Kernel:
    kernel, axes, copies = written_out(kernel), list[Expr](), dict[Expr, list[_Copy]]()
    for var, count in zip(reversed(kernel.axes), itertools.chain(reversed(registers), itertools.repeat(1))):
        tile = index.position(var.attr[0], math.ceil(index.extent(var) / count))
        is_adjacent = (in_runs or bool(axes)) and 1 < count < index.extent(var)
        copies[var] = _adjacent(var, tile, count, not axes) if is_adjacent else _spread(var, tile)
        axes = axes if tile is index.ZERO else [tile, *axes]
    places = [dict(zip(copies, own)) for own in itertools.product(*copies.values())]
    sums = [_jammed_dots(dot, places) for dot in kernel.dots]
    each = [_copy(kernel, own, {x: y for of_dot in sums for x, y in of_dot[n]}).stages for n, own in enumerate(places)]
    return dataclasses.replace(kernel, axes=tuple(axes), stages=tuple(map(_together, zip(*each))))


def _jammed_dots(dot: Expr, places: Sequence[dict[Expr, _Copy]]) -> list[list[tuple[Expr, Expr]]]:
    """For each copy, the parts of the dot's result beside its own, which one loop sums for all the copies."""
    factors = [index.substitute(dot.args, {var: at for var, (at, _) in own.items()}) for own in places]
    old, args = results(dot), [x for own in factors for x in own]
    totals = [[variable(f"#total{n}.{part}", x.dtype) for part, x in enumerate(old)] for n in range(len(places))]
    terms = [[variable(f"#factor{n}.{part}", x.dtype) for part, x in enumerate(own)] for n, own in enumerate(factors)]
    steps = tuple(x for total, own in zip(totals, terms) for x in dot.attr.multiply_add(*total, *own))
    combine = Combiner(tuple(itertools.chain(*totals, *terms)), steps)
    new = JammedDots("dot", dot.attr.position, combine, commutative=True)(*args)
    return [list(zip(old, new[start:])) for start in range(0, len(new), len(old))]


def _adjacent(var: Expr, tile: Expr, count: int, is_innermost: bool) -> list[_Copy]:
    """Neighbours, whose loads may overlap. The last tile starts early, so that nothing is read past the end."""
    if index.extent(var) % count == 0 and is_innermost:
        return [(tile * count + n, TRUE) for n in range(count)]
    first = smaller(tile * count, index.literal(index.extent(var) - count))
    return [(first + n, TRUE if n == count - 1 else first + n >= tile * count) for n in range(count)]


def _spread(var: Expr, tile: Expr) -> list[_Copy]:
    """A copy in each part of the innermost axis, so that neighbouring lanes still take neighbouring elements."""
    whole, part = index.extent(var), index.extent(tile)
    starts = {start: min(start, whole - part) for start in range(0, whole, part)}
    return [(tile + early, tile + early >= start) for start, early in starts.items()]


def _copy(kernel: Kernel, places: dict[Expr, _Copy], sums: dict[Expr, Expr]) -> Kernel:
    is_own = functools.reduce(operator.and_, (own for _, own in places.values()), TRUE)
    return rewritten(
        kernel,
        lambda x, args: places[x][0] if x in places else sums[x] if x in sums else rebuild(x, args),
        lambda store: [Store(store.array, store.at, store.value, store.guard & is_own)],
    )


def _together(stages: Sequence[Stage]) -> Stage:
    stores = tuple(store for stage in stages for store in stage.stores)
    sweeps = [stage for stage in stages if isinstance(stage, Sweep)]
    if not sweeps:
        return Once(stores)
    return Sweep(sweeps[0].position, tuple(dict.fromkeys(fold for sweep in sweeps for fold in sweep.folds)), stores)


def written_out(kernel: Kernel) -> Kernel:
    """With its short folds unrolled, so that their terms can be shared, or computed before the loops around them."""

    @functools.cache
    def totals(fold: Expr) -> Index:
        terms, total, captures = fold.attr.split(fold.args)
        for at in range(index.extent(fold.attr.position)):
            own = index.substitute(terms, {fold.attr.position: index.literal(at)})
            total = fold.attr.combine(*total, *own, *captures)
        return tuple(total)

    def visit(x: Expr, args: Index) -> Expr:
        is_serial = x.op == "pick" and args[0].op == "fold" and args[0].attr.position.role is Role.SERIAL
        is_short = is_serial and not (args[0].attr.is_fallback or is_dot(args[0]))
        return totals(args[0])[int(x.attr)] if is_short else rebuild(x, args)

    return rewritten(kernel, visit)
