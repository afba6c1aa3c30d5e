"""Kernels: fused groups of nodes, written as scalar expressions over an index space.

Every point of `axes` is a row, and rows are independent. A row runs its `stages` in order. A stage is `Once`,
a `Sweep` along the row, or a `Repeat` whose own stages are kernels, so a kernel is a tree of loops that carry values.
A product is a fold like any other, a `Dot`, and may stand wherever an expression does.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from . import index
from .dtypes import INDEX, DType, int32
from .index import Index
from .scalar import FALSE, TRUE, Expr, Role, constant, make, raw, rebuild
from .schedule import Schedule
from .target import DeviceCapabilities
from .walk import transform, walk

Value = tuple[Expr, ...]
"""One element: a real part and, if it is complex, an imaginary one."""
SMALL = 32
"""Elements of an array that can stay in one thread's registers."""


@dataclass(frozen=True)
class Array:
    """Memory that a kernel names. Complex elements are interleaved."""

    name: str
    dtype: DType
    size: int
    space: str = "global"
    """Or "signals" between GPU blocks, "shared" by one, "scratch" of a CPU thread or GPU block, "private" for
    registers, or "team" for global memory through which a block's threads pass values."""
    written: bool = False
    lanes: int = 1
    """Elements of a private array that are read and written together, as one vector."""
    atomic: str = ""
    """The operation, "add" or "maximum", by which a store joins its value to the element there, in one step."""

    @property
    def is_variable(self) -> bool:
        """Whether it is one number in a register, or one vector, and so needs no index."""
        return self.space == "private" and self.size * self.dtype.parts == self.lanes


FAULT = Array("fault", int32, 1, written=True)
"""Set when an index that was read from data is out of range."""


def load(array: Array, at: Expr, part: int = 0, guard: Expr = TRUE) -> Expr:
    """One part of an element, as it is stored. Where `guard` is false nothing is read, and the value is 0."""
    return make("load", (at, guard), array.dtype.storage.register, (array, part))


def check(value: Expr, failed: Expr, flag: Array) -> Expr:
    """`value`. Computing it sets `flag` where `failed` holds."""
    return make("check", (value, failed), value.dtype, flag)


@dataclass(frozen=True)
class Store:
    """Write `value` to `array` at a position, where `guard` holds."""

    array: Array
    at: Expr
    value: Value
    guard: Expr = TRUE

    @property
    def exprs(self) -> tuple[Expr, ...]:
        return (*self.value, self.at, self.guard)


@dataclass(frozen=True)
class Combiner:
    """A function in the scalar language with several results."""

    parameters: tuple[Expr, ...]
    results: tuple[Expr, ...]

    def __call__(self, *values: Expr) -> tuple[Expr, ...]:
        return index.substitute(self.results, dict(zip(self.parameters, values)))


@dataclass(frozen=True)
class Fold:
    """Reduces over `position`. Its expression's args are the values, as many identities, then the captures."""

    name: str
    position: Expr
    combine: Combiner
    commutative: bool
    repair: Combiner | None = None
    """Makes it an online reduction. Its last arg is then the result of another fold, which its terms read, and this
    gives the factor by which they all change when that result goes from one value to another."""
    is_fallback: bool = False
    """It is run only where its last capture holds, which is seldom."""

    def split(self, args: Sequence[Expr]) -> tuple[Index, Index, Index]:
        count = len(self.combine.results)
        captures = args[2 * count : -1 if self.repair else None]
        return tuple(args[:count]), tuple(args[count : 2 * count]), tuple(captures)

    def __call__(self, *args: Expr) -> tuple[Expr, ...]:
        """The results of folding `args`."""
        return results(raw("fold", args, args[0].dtype, self))


@dataclass(frozen=True, kw_only=True)
class Dot(Fold):
    """A sum of products, whose factors stay apart so that tiles can share them. Its args begin with their parts."""

    dtype: DType
    """The factors'."""
    multiply_add: Combiner
    """The next totals, from those so far and the factors."""

    def operands(self, args: Sequence[Expr]) -> tuple[Value, Value]:
        parts = self.dtype.parts
        return tuple(args[:parts]), tuple(args[parts : 2 * parts])

    def split(self, args: Sequence[Expr]) -> tuple[Index, Index, Index]:
        zeros = tuple(constant(0, x.dtype) for x in self.combine.results)
        return self.multiply_add(*zeros, *args), zeros, ()


@dataclass(frozen=True)
class JammedDots(Fold):
    """The dots of a register tile, as one loop. Its args are all their factors, which `combine` multiplies and adds."""

    def split(self, args: Sequence[Expr]) -> tuple[Index, Index, Index]:
        return tuple(args), tuple(constant(0, x.dtype) for x in self.combine.results), ()


def is_staged(x: Expr) -> bool:
    """Whether it is a fold that a sweep runs."""
    return x.op == "fold" and x.attr.position.role is Role.SWEEP


def is_fallback(x: Expr) -> bool:
    return x.op == "fold" and x.attr.is_fallback


def is_dot(x: Expr) -> bool:
    return x.op == "fold" and isinstance(x.attr, Dot)


@dataclass(frozen=True)
class Recurrence:
    """A scan, as in `graph.Scan`. Its expression's args are the operands, the initial state, the captures and last
    the position, at which its results are the state."""

    name: str
    reverse: bool
    operands: int
    has_initial: bool
    step: Combiner
    operator: tuple[Combiner, Combiner, Combiner] | None
    """Lift, combine and advance."""

    def split(self, args: Sequence[Expr]) -> tuple[Index, Index, Index]:
        end = self.operands + self.has_initial * len(self.step.results)
        return tuple(args[: self.operands]), tuple(args[self.operands : end]), tuple(args[end:-1])

    def __call__(self, *args: Expr) -> tuple[Expr, ...]:
        return results(raw("scan", args, args[0].dtype, self))


def results(x: Expr) -> tuple[Expr, ...]:
    """Those of a fold or a scan."""
    parts = x.attr.combine.results if x.op == "fold" else x.attr.step.results
    return tuple(make("pick", (x,), part.dtype, place) for place, part in enumerate(parts))


@dataclass(frozen=True)
class Once:
    """A stage that stores one value a row."""

    stores: tuple[Store, ...]

    @property
    def exprs(self) -> tuple[Expr, ...]:
        return tuple(x for store in self.stores for x in store.exprs)


@dataclass(frozen=True)
class Sweep:
    """A stage that passes over the row once, in the direction of its scan if it has one.

    Its folds commute. Later stages may use their results, and later sweeps the scan's at the same position.
    """

    position: Expr
    folds: tuple[Expr, ...] = ()
    stores: tuple[Store, ...] = ()
    scan: Expr | None = None
    sort: Expr | None = None
    """A word of the row once it is sorted, which the stores read. Its args are the unsorted word and the position.
    Such a sweep is its kernel's only stage, and has no fold and no scan."""

    @property
    def reverse(self) -> bool:
        return self.scan is not None and self.scan.attr.reverse

    @property
    def length(self) -> int:
        return index.extent(self.position)

    @property
    def exprs(self) -> tuple[Expr, ...]:
        states = () if self.scan is None else results(self.scan)
        return (*states, *(x for fold in self.folds for x in fold.args), *Once(self.stores).exprs)


@dataclass(frozen=True)
class Call:
    """A kernel that one row runs, on these of the row's arrays and scalars in the place of its own."""

    kernel: Kernel
    arrays: tuple[Array, ...]
    scalars: tuple[Expr, ...] = ()
    moves: bool = False
    """It is a copy whose source is not needed afterwards, so the two arrays may trade places instead."""

    @property
    def written(self) -> list[Array]:
        return [given for own, given in zip(self.kernel.arrays, self.arrays) if own.written]


@dataclass(frozen=True)
class Window:
    """One of a row's arrays, and where it lies in one of the kernel's."""

    array: Array
    whole: Array
    start: Expr = index.ZERO


@dataclass(frozen=True)
class Repeat:
    """A stage that is a loop: the row makes the calls of `setup`, and then those of `body` for each `step`.

    The calls' other arrays last for one step. A loop that has a `start` can be taken up there, with its states as an
    earlier launch left them.
    """

    step: Expr
    start: Expr | None
    stop: Expr | None
    captures: tuple[Window, ...]
    states: tuple[Window, ...]
    records: frozenset[Array]
    """The states that only gather the steps' outputs."""
    setup: tuple[Call, ...]
    body: tuple[Call, ...]
    conditional: bool
    """It ends when its last state is false."""
    most: int | None = None
    """A bound on its steps."""
    stores: tuple[Store, ...] = ()

    @property
    def calls(self) -> tuple[Call, ...]:
        return self.setup + self.body

    @property
    def is_chain(self) -> bool:
        """Whether it only takes a tile once through some maps, which store straight into its captures."""
        return not self.states

    @property
    def exprs(self) -> tuple[Expr, ...]:
        return tuple(x for call in self.calls for x in call.kernel.exprs)


Stage = Once | Sweep | Repeat


class Limit(NamedTuple):
    """The `below` mask that holds as long as `stride` times some variable is less than `length`."""

    mask: Expr
    length: Expr
    stride: int


def _unchanged(kernel: Kernel, scope: str, shared_bytes: int) -> Kernel:
    return kernel


@dataclass(frozen=True)
class Kernel:
    """Fused operations that run as one launch, and the schedule that says how."""

    name: str
    operations: tuple[str, ...]
    """What was fused, in the graph's words."""
    arrays: tuple[Array, ...]
    scalars: tuple[Expr, ...]
    axes: Index
    stages: tuple[Stage, ...]
    in_order: bool = False
    """Its rows may store to one place, so they are not independent after all: one thread takes them in turn."""
    schedule: Schedule = dataclasses.field(default_factory=Schedule)
    schedule_in_loop: Callable[[Kernel, str, int], Kernel] = dataclasses.field(
        default=_unchanged, compare=False, repr=False
    )
    """For a loop: schedules a kernel that it calls, once its arrays are allocated, for a scope of the target
    and with so much shared memory to spare."""
    ahead: tuple[tuple[Array, Expr], ...] = ()
    """For a map of a chain: places in memory that later maps will need, which a CPU prefetches as this one runs."""
    after_lowering: Callable[[Any], Any] | None = dataclasses.field(default=None, repr=False)
    """Is given its `Procedure`, and returns the one to print. That is how a dump gets other parameters."""

    def scheduled(self, **changes: Any) -> Kernel:
        """The same kernel, with these fields of its schedule changed. Its `axes` follow the schedule's `order`."""
        changes = {name: tuple(value) if isinstance(value, list) else value for name, value in changes.items()}
        schedule, axes, places = dataclasses.replace(self.schedule, **changes), self.axes, list(range(len(self.axes)))
        if schedule.order != self.schedule.order:
            if schedule.order and sorted(schedule.order) != places:
                legal = f"as {tuple(places[::-1])} and () are"
                raise ValueError(
                    f"order={schedule.order} is no order of the {len(places)} loops of {self.name}, {legal}"
                )
            by_place = dict(zip(self.schedule.order or places, axes))
            axes = tuple(by_place[place] for place in schedule.order or places)
        changed = dataclasses.replace(self, axes=axes, schedule=schedule)
        changed.__dict__.update(exprs=self.exprs, usual_exprs=self.usual_exprs, dots=self.dots)
        return changed

    @property
    def form(self) -> str:
        if self.sort is not None:
            return "sort"
        return "contraction" if self.dots else "row" if self.sweeps else "loop" if self.repeat else "map"

    @property
    def is_chain(self) -> bool:
        return self.repeat is not None and self.repeat.is_chain

    @property
    def repeat(self) -> Repeat | None:
        return self.stages[0] if isinstance(self.stages[0], Repeat) else None

    @property
    def sort(self) -> Expr | None:
        return self.stages[0].sort if isinstance(self.stages[0], Sweep) else None

    @property
    def sweeps(self) -> list[Sweep]:
        return [stage for stage in self.stages if isinstance(stage, Sweep)]

    @property
    def stores(self) -> list[Store]:
        return [store for stage in self.stages for store in stage.stores]

    @property
    def shape(self) -> tuple[int, ...]:
        """The extents of the loops over its rows, outermost first."""
        return tuple(map(index.extent, self.axes))

    @property
    def rows(self) -> int:
        return math.prod(map(index.extent, self.axes))

    @property
    def length(self) -> int:
        """The longest sweep."""
        return max((sweep.length for sweep in self.sweeps), default=1)

    @property
    def is_small(self) -> bool:
        """Whether it has so few rows and elements that a source written for its length would gain nothing."""
        return self.rows <= 64 and self.rows * self.length <= 1 << 17

    @property
    def is_copy(self) -> bool:
        """Whether all that it does is to give each element of one array to the same element of another."""
        if self.form != "map" or len(self.arrays) != 2 or len(self.stores) != 1:
            return False
        source, (store,) = self.arrays[0], self.stores
        parts = tuple(load(source, store.at, part) for part in range(source.dtype.parts))
        return source.dtype is store.array.dtype and store.value == parts

    @property
    def scans(self) -> list[Recurrence]:
        return [sweep.scan.attr for sweep in self.sweeps if sweep.scan is not None]

    @cached_property
    def exprs(self) -> list[Expr]:
        """Every expression in it, arguments first."""
        return walk(x for stage in self.stages for x in stage.exprs)

    @cached_property
    def usual_exprs(self) -> list[Expr]:
        """Those that its time depends on: all but the fallbacks."""
        if not any(map(is_fallback, self.exprs)):
            return self.exprs
        return [x for x in walk((x for stage in self.stages for x in stage.exprs), is_fallback) if not is_fallback(x)]

    @cached_property
    def dots(self) -> list[Expr]:
        return [] if self.repeat else list(filter(is_dot, self.exprs))

    @cached_property
    def limits(self) -> dict[Expr, Limit]:
        """For each axis or position that need only run to a length which is data, what says so."""
        return self.limits_in(self.sweeps)

    def limits_in(self, sweeps: Sequence[Sweep]) -> dict[Expr, Limit]:
        """The same for some of its sweeps."""
        found = {}
        for mask in [] if self.repeat else [x for x in self.exprs if x.op == "below"]:
            position, length = mask.args[0].cast(INDEX), mask.args[1]
            for var, stride in index.terms(position)[0].items():
                rest = position - var * stride
                is_plain = var.op == "variable" and stride > 0 and var not in rest.free | length.free
                if is_plain and self._is_idle_past(var, mask, [x for x in sweeps if x.position is var]):
                    left = length if rest is index.ZERO else length - rest.cast(length.dtype)
                    found[var] = Limit(mask, left, stride)
        return found

    def _is_idle_past(self, var: Expr, mask: Expr, sweeps: Sequence[Sweep]) -> bool:
        if var not in self.axes and (not sweeps or any(sweep.reverse for sweep in sweeps)):
            return False
        past = transform(self.exprs, lambda x, args: FALSE if x is mask else rebuild(x, args))
        stores = self.stores if var in self.axes else [store for sweep in sweeps for store in sweep.stores]
        folds = [fold.attr.split(fold.args)[:2] for sweep in sweeps for fold in sweep.folds]
        adds_nothing = all(past.get(term) is identity for pair in folds for term, identity in zip(*pair))
        return adds_nothing and all(past[store.guard] is FALSE for store in stores)

    @property
    def terms(self) -> int:
        """The multiply-adds of its dots. One that several sweeps read counts once."""
        shapes = {(x.attr.position, *(y.attr for y in walk(x.args) if y.op == "load")): x for x in self.dots}
        return sum(trips({*self.axes, *x.free, x.attr.position}) for x in shapes.values())

    @property
    def accesses(self) -> list[tuple[Array, Expr]]:
        """The array and position of each usual load and store."""
        return self._accesses(self.usual_exprs)

    @property
    def every_access(self) -> list[tuple[Array, Expr]]:
        return self._accesses(self.exprs)

    def _accesses(self, exprs: list[Expr]) -> list[tuple[Array, Expr]]:
        loads = [(x.attr[0], x.args[0]) for x in exprs if x.op == "load"]
        return list(dict.fromkeys(loads + [(store.array, store.at) for store in self.stores]))

    @property
    def bytes(self) -> int:
        """The least that it moves to and from memory."""
        if self.repeat:
            return sum(array.size * array.dtype.itemsize for array in self.arrays)
        touched = dict.fromkeys(self.arrays, 0)
        for array, at in self.accesses:
            touched[array] += trips(at.free)
        return sum(min(count, array.size) * array.dtype.itemsize for array, count in touched.items())

    @property
    def flops(self) -> int:
        """Floating-point operations, with a math function counted as one. For a loop, those of one step."""
        if self.repeat:
            return self.rows * sum(call.kernel.flops for call in self.repeat.body)
        exprs, given = self.usual_exprs, set(self.scalars)
        count = sum(trips(x.free - given) for x in exprs if x.dtype.kind == "f" and x.op not in _NOT_ARITHMETIC)
        count += sum(trips(x.free | {x.attr.position}) for x in exprs if x.op == "fold" and not is_dot(x))
        steps = [(x, walk(x.attr.step.results)) for x in exprs if x.op == "scan"]
        count += sum(
            trips(x.free) for x, step in steps for y in step if y.dtype.kind == "f" and y.op not in _NOT_ARITHMETIC
        )
        return count + 2 * self.terms * max((x.attr.dtype.parts**2 for x in self.dots), default=0)


_NOT_ARITHMETIC = ("load", "constant", "variable", "fold", "scan", "pick", "select", "cast", "bitcast")


def trips(variables: Iterable[Expr]) -> int:
    """How many values these variables take together."""
    return math.prod(var.attr[1] or 1 for var in variables)


def rewritten(
    kernel: Kernel,
    visit: Callable[[Expr, tuple[Expr, ...]], Expr],
    moved: Callable[[Store], list[Store]] = lambda store: [store],
) -> Kernel:
    """A map or a row, with `visit(x, its new arguments)` for each expression, and then `moved` for each store."""
    done = transform([*kernel.exprs, *(fold for sweep in kernel.sweeps for fold in sweep.folds)], visit)
    stages: list[Stage] = []
    for stage in kernel.stages:
        own = (Store(x.array, done[x.at], tuple(done[part] for part in x.value), done[x.guard]) for x in stage.stores)
        stores = tuple(each for store in own for each in moved(store))
        if isinstance(stage, Sweep):
            folds = tuple(done[fold] for fold in stage.folds)
            scan, sort = (None if x is None else done[x] for x in (stage.scan, stage.sort))
            stages.append(Sweep(stage.position, folds, stores, scan, sort))
        else:
            stages.append(Once(stores))
    return dataclasses.replace(kernel, stages=tuple(stages))


def runs_along(value: Value, var: Expr) -> bool:
    """Whether `value` reads adjacent elements as `var` steps, of one of the arrays that it reads most of."""
    places = [x.args[0] for x in walk(value) if x.op == "load"]
    most = max((trips(at.free) for at in places), default=0)
    places = [at for at in places if trips(at.free) == most]
    return any(index.in_vectors(at, var, 2)[0] in (1, -1) or index.repeats(at, var) > 1 for at in places)


def can_chain(kernel: Kernel, device: DeviceCapabilities) -> bool:
    """Whether blocks can share the kernel's rows: it is one scan, and they may wait for each other."""
    alone = len(kernel.stages) == len(kernel.scans) == 1 and not kernel.sweeps[0].folds
    return alone and kernel.scans[0].operator is not None and "forward_progress" in device.features


def stores_lines(kernel: Kernel) -> bool:
    """Whether the innermost axis steps through adjacent elements of every result."""
    return bool(kernel.axes) and all(index.stride(store.at, kernel.axes[-1]) == 1 for store in kernel.stores)


def is_direct(at: Expr, guard: Expr, along: Expr | None = None) -> bool:
    """Whether an access follows from the loops alone: not from an inner fold, nor from data that changes `along`."""

    def is_data(x: Expr) -> bool:
        return x.op in ("bounded", "load", "pick") and (along is None or along in x.free)

    return not any(is_data(y) or y.role is Role.SERIAL for y in walk([at, guard]))


def copy_kernel(like: Array) -> Kernel:
    source, target = Array("x", like.dtype, like.size), Array("out", like.dtype, like.size, written=True)
    at = index.position("i", like.size)
    store = Store(target, at, tuple(load(source, at, part) for part in range(like.dtype.parts)))
    return Kernel("copy_map", ("copy",), (source, target), (), () if at is index.ZERO else (at,), (Once((store,)),))
