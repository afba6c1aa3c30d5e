"""A kernel as plain loops, for one thread or for lanes that each run it on arrays of their own."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator

from ..ir import index
from ..ir.kernel import Array, Kernel, Sweep
from ..ir.scalar import Expr
from .emitter import Emitter
from .holding import Held, shared_values
from .places import Place
from .scanner import Scanner
from .totals import Totals

_UNROLLED = 16


@contextlib.contextmanager
def each_value(out: Emitter, var: Expr, back: bool = False) -> Iterator[Expr]:
    """A short loop is unrolled, so that the arrays it indexes can stay in registers."""
    count = index.extent(var)
    with out.loop(var.attr[0], 0, out.extent(var), unroll=count if count <= _UNROLLED else 1, back=back) as at:
        out.bind(var, at)
        yield at


def write(out: Emitter, kernel: Kernel, room: Callable[[Array], Place]) -> None:
    places: dict[Expr, Place] = {}

    def declare(x: Expr, sweep: Sweep) -> Array:
        places[sweep.position] = room(Array("held", x.dtype, sweep.length))
        return places[sweep.position].arrays[0]

    held = Held(out, kernel, shared_values(kernel, lambda _: False), declare)
    if kernel.axes and not kernel.in_order:
        out.hoist(x for stage in kernel.stages for x in stage.exprs if not kernel.sweeps)
    with contextlib.ExitStack() as loops:
        for var in kernel.axes:
            loops.enter_context(each_value(out, var))
        for stage in kernel.stages:
            if isinstance(stage, Sweep):
                _sweep(out, stage, held, places.get(stage.position))
            else:
                out.write(stage.stores)


def _sweep(out: Emitter, sweep: Sweep, held: Held, place: Place | None) -> None:
    out.hoist(sweep.exprs)
    totals, scanner = Totals(out, sweep), Scanner.of(out, sweep)
    state = scanner.variables("state", scanner.initial()) if scanner else []
    unroll = sweep.length if sweep.length <= _UNROLLED else 1
    with totals.blocks(1) as (start, stop, running), out.loop("j", start, stop, 1, unroll, sweep.reverse) as at:
        out.bind(sweep.position, at)
        slot = out.value(place.at(sweep.position)) if place else at
        held.recall(sweep, slot)
        if scanner:
            out.assign(state, scanner.step(state))
        held.keep(sweep, slot)
        running.add_terms()
        out.write(sweep.stores)
    totals.publish(totals.get())
