"""A row's stages, and the one body of all sweeps. A CPU and a GPU put their own loops and collectives around it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from ..ir import index
from ..ir.nest import SMALL, Array, Kernel, Store, Sweep
from ..ir.scalar import TRUE, Expr
from ..ir.walk import walk
from .accumulators import Accumulators, Running, Slots
from .allocation import Place
from .cache import Cache, cache
from .emitter import Emitter
from .hoisting import Hoisted
from .promotion import computed_in, shared_values
from .scanner import Scanner
from .sizes import size_of
from .transposing import Squares

_UNROLLED, _UNROLLED_VECTORS = 16, 8
_LEAST_TRANSPOSED = 4
"""Steps of a loop so few that it is unrolled, so that the arrays it indexes can stay in registers."""


class Body:
    """What a sweep does at one position. Its totals and its scan's state are variables, or arrays of `slots`."""

    def __init__(self, row: Row, sweep: Sweep, slots: Slots | None = None, size: int = 1, lanes: int = 1) -> None:
        out = self.out = row.out
        self.sweep = sweep
        before = row.kernel.sweeps[: row.kernel.sweeps.index(sweep)]
        self._earlier = [held for each, held in zip(before, row.held) if each.position is sweep.position]
        self._kept = row.held[len(before)]
        self.given = [x for held in self._earlier for x in held.values]
        """The values that it takes from earlier sweeps."""
        self.exprs = [x for x in computed_in(sweep, self.given) if x not in self.given]
        self.totals, self.scanner = Accumulators(out, sweep, slots, size, lanes), (scanner := Scanner.of(out, sweep))
        initial = scanner.initial if scanner else ()
        self.state = Running(out, ["carry"] * len(initial), initial, slots, size, lanes)

    def recall(self, place: Expr) -> None:
        for held in self._earlier:
            held.recall(place)

    def write(
        self,
        place: Expr,
        totals: Accumulators,
        stores: Sequence[Store],
        slot: Expr = index.ZERO,
        inside: Expr | None = None,
    ) -> None:
        """Recall what is held at `place`, step the scan, keep what later sweeps need, add to `totals`, and store.

        `stores` leaves out what the loops store themselves, in squares or wide vectors. Where SIMD lanes run along
        the row, `inside` says which of them lie in it.
        """
        out = self.out
        self.recall(place)
        if self.scanner:
            self.state.set(self.scanner.step(self.state.get(slot), inside), slot)
        for x, value in zip(self._kept.values, out.values([*self._kept.values, *self.sweep.exprs])):
            if x.op != "load" and x in self.sweep.exprs:  # or its formula would be printed twice
                out.known[x] = out.let("kept", value)
        self._kept.keep(place)
        totals.add_terms(slot, TRUE if inside is None else inside)
        out.write(stores)


class Row:
    """Takes a row through its stages in plain loops, or one row in each SIMD lane.

    Sweeps hold for later ones the values that are `worth_holding`. Given the `lines` that the lanes have, what lies
    along those is moved in squares.
    """

    most_unrolled = 1

    def __init__(
        self,
        out: Emitter,
        kernel: Kernel,
        worth_holding: Callable[[Expr], bool] = lambda _: False,
        lines: tuple[Expr, Expr] | None = None,
    ) -> None:
        self.out, self.kernel, self.schedule, self.lines = out, kernel, kernel.schedule, lines
        self.lane = index.ZERO if out.lane is None else out.lane
        first = shared_values(kernel, worth_holding)
        self.held = [self.room([x for x in first if first[x] == n], sweep) for n, sweep in enumerate(kernel.sweeps)]

    def room(self, values: list[Expr], sweep: Sweep) -> Cache:
        """For what `sweep` holds."""
        return cache(self.out, values, "held", size_of(sweep.position) * self.schedule.lanes, "scratch")

    def place(self, sweep: Sweep) -> Expr:
        """Where in it the bound position lies."""
        return self.out.known[sweep.position] * self.schedule.lanes + self.lane

    def run(self) -> None:
        for stage in self.kernel.stages:
            if isinstance(stage, Sweep):
                self.sweep(stage)
            else:
                self.once(stage.stores)

    def _unroll(self, var: Expr) -> int:
        """Copies take long to compile, and keep nothing in registers if a length is data or an array is large."""
        kernel, count = self.kernel, index.extent(var)
        is_far = any(array.written and array.space != "private" for array in kernel.arrays)
        is_ragged = var in kernel.limits and (is_far or self.out.lane is not None)
        is_large = is_far and kernel.rows * max(kernel.length / 2, 1) > SMALL
        is_large |= self.out.lane is not None and (count > _UNROLLED_VECTORS or self._gathers())
        if count > self.most_unrolled or not (is_ragged or is_large):
            return count if count <= self.most_unrolled else 1
        return 0 if var in kernel.axes[: None if kernel.sweeps else -1] else 1  # a GPU's compiler would unroll both

    def _gathers(self) -> bool:
        """Whether lanes read or write at places that follow from data of their own."""
        places = (x.args[0] for x in walk(at for _, at in self.kernel.accesses) if x.op == "load")
        return any(self.out.lane in at.free for at in places)

    def once(self, stores: Sequence[Store]) -> None:
        self.out.write(stores)

    def sweep(self, sweep: Sweep) -> None:
        """Write its loops, and publish the results of its folds."""
        self.out.hoist(sweep.exprs)
        body, lanes, across = Body(self, sweep), self.schedule.lanes, (index.ZERO, *self.kernel.axes)[-1]
        squares = Squares(self.out, across, sweep.position, self.lines, body.exprs, sweep.stores)
        with (
            body.totals.blocks(lanes, lanes) as (start, stop, running),
            squares.positions(start, stop, sweep.reverse, self._unroll(sweep.position)),
        ):
            body.write(self.place(sweep), running, ())
        body.totals.publish(body.totals.get())


class Replicas(NamedTuple):
    """The rows of a loop that the lanes have: `var` from `first` up to `stop`."""

    var: Expr
    first: Expr
    stop: Expr


class Serial(Row):
    """All the rows of a kernel that a loop calls, for one thread or for lanes that each have arrays of their own.

    Given the loop's `replicas` that the lanes have, a map moves their arrays in and out in squares.
    """

    most_unrolled = _UNROLLED

    def __init__(
        self, out: Emitter, kernel: Kernel, allocate: Callable[[Array], Place], replicas: Replicas | None = None
    ) -> None:
        self._allocate, self._places, self._replicas = allocate, dict[Expr, Place](), replicas
        super().__init__(out, kernel)

    def room(self, values: list[Expr], sweep: Sweep) -> Cache:
        places = [self._allocate(Array("held", x.dtype, sweep.length)) for x in values]
        if places:
            self._places[sweep.position] = places[0]
        return Cache(self.out, tuple(values), tuple(place.arrays[0] for place in places))

    def place(self, sweep: Sweep) -> Expr:
        place = self._places.get(sweep.position)
        return self.out.value(place.at(sweep.position)) if place else index.ZERO

    def _squares(self, along: Expr) -> Squares | None:
        """Not for narrow elements, whose squares of full lanes would not repay their compiling."""
        kernel, replicas = self.kernel, self._replicas
        if replicas is None or index.extent(along) < _LEAST_TRANSPOSED or len(kernel.stages) > 1 or kernel.limits:
            return None
        if all(array.dtype.itemsize < 4 for array in kernel.arrays):
            return None
        return Squares(self.out, replicas.var, along, replicas[1:], kernel.exprs, kernel.stores)

    def each_row(self, axes: Sequence[Expr]) -> None:
        if not axes:
            return self.run()
        out, var, count = self.out, axes[0], index.extent(axes[0])
        exprs = () if self.kernel.sweeps or self.kernel.in_order else self.kernel.stages[0].exprs
        out.hoist(exprs)
        if len(axes) == 1 and exprs and (squares := self._squares(var)):
            with squares.positions(index.ZERO, out.extent(var)):
                return None
        hoisted = Hoisted.find(exprs, var) if len(axes) == 1 and count > _UNROLLED else None
        run = hoisted.run if hoisted else 1
        with (
            out.shortened(var, out.extent(var), is_exact=run == 1) as stop,
            out.loop(var.attr[0], 0, stop, run, self._unroll(var)) as at,
        ):
            shared = hoisted.compute(out, at >> run // 2) if hoisted else ()
            with out.unrolled("part", run) as part:
                out.bind(var, at + part)
                if hoisted:
                    hoisted.recall(out, shared, part)
                with out.when(at + part < out.extent(var) if count % run else TRUE):
                    self.each_row(axes[1:])
