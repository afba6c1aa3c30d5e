"""A kernel as plain loops, for one thread or for lanes that each run it on arrays of their own."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ..ir import index
from ..ir.nest import Array, Kernel, Sweep
from ..ir.scalar import TRUE, Expr
from .accumulators import Totals
from .allocation import Place
from .emitter import Emitter
from .hoisting import Coarse
from .promotion import Held, shared_values
from .scanner import Scanner

_UNROLLED = 16


def _each_value(out: Emitter, var: Expr, exprs: Sequence[Expr], body: Callable[[], None]) -> None:
    """A short loop is unrolled, so that the arrays it indexes can stay in registers."""
    count, name, coarse = index.extent(var), var.attr[0], Coarse.find(exprs, var)
    if coarse is None or count <= _UNROLLED:
        with out.loop(name, 0, out.extent(var), unroll=count if count <= _UNROLLED else 1) as at:
            out.bind(var, at)
            return body()
    with out.loop(name, 0, out.extent(var), coarse.run) as at:
        shared = coarse.compute(out, at >> coarse.run // 2)
        with out.unrolled("part", coarse.run) as part:
            out.bind(var, at + part)
            coarse.recall(out, shared, part)
            with out.when(at + part < out.extent(var) if count % coarse.run else TRUE):
                body()


def write(out: Emitter, kernel: Kernel, room: Callable[[Array], Place]) -> None:
    places: dict[Expr, Place] = {}

    def declare(x: Expr, sweep: Sweep) -> Array:
        places[sweep.position] = room(Array("held", x.dtype, sweep.length))
        return places[sweep.position].arrays[0]

    held = Held(out, kernel, shared_values(kernel, lambda _: False), declare)
    exprs = [] if kernel.sweeps or kernel.in_order else kernel.stages[0].exprs

    def nest(axes: Sequence[Expr]) -> None:
        if axes:
            out.hoist(exprs)
            return _each_value(out, axes[0], exprs if len(axes) == 1 else (), lambda: nest(axes[1:]))
        for stage in kernel.stages:
            if isinstance(stage, Sweep):
                _sweep(out, stage, held, places.get(stage.position))
            else:
                out.write(stage.stores)

    nest(kernel.axes)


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
