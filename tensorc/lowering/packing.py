"""Operands that a CPU's task first copies into scratch, so that they lie along its SIMD lanes."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping

from ..ir import index
from ..ir.dtypes import INDEX
from ..ir.nest import Kernel, load, rewritten
from ..ir.scalar import Expr, rebuild, variable
from ..ir.statements import smaller
from ..schedule.packable import load_of, packable
from .cache import cache
from .emitter import Emitter
from .transposing import Squares

_PADDING = 16
"""Elements after each packed line, so that lines fall in different sets of the cache."""
Span = tuple[Expr, Expr, int]
"""Where a task starts and stops along a variable, and the most that it takes."""


def packed(out: Emitter, kernel: Kernel, spans: Mapping[Expr, Span]) -> Kernel:
    """Write the copies, and return the kernel that reads them. A variable that has no span is bound, or taken whole."""
    if not kernel.schedule.packed:
        return kernel
    copies = {x: _pack(out, x, across, spans) for x, across in packable(kernel).items()}
    return rewritten(kernel, lambda x, args: copies[x] if x in copies else rebuild(x, args))


def _pack(out: Emitter, x: Expr, across: Expr, given: Mapping[Expr, Span]) -> Expr:
    """Write the copy of a load, and return its element there."""
    others = sorted((var for var in x.free - {across} if var not in out.known), key=lambda var: var.attr[0])
    spans = {var: given.get(var) or (index.ZERO, out.extent(var), index.extent(var)) for var in (*others, across)}
    for var in (var for var in spans if var not in given):
        out.sizes.fix(var)
    at, size = index.ZERO, 1
    for var, (start, _, count) in reversed(spans.items()):
        first = start if start is index.ZERO else variable(f"#first_{var.attr[0]}", INDEX, index.extent(var))
        if start is not index.ZERO:
            out.bind(first, start)
        at += (var - first) * size
        size *= count + -count % _PADDING + _PADDING if var is across else count
    copy = cache(out, [x], "packed", size, "scratch")
    along = next((var for var in others if index.stride(load_of(x).args[0], var) == 1), None)
    (start, stop, _), lanes = spans[across], 1 if out.lane is None else index.extent(out.lane)
    out.comment(f"pack {load_of(x).attr[0].name} along the lanes")
    with contextlib.ExitStack() as loops:
        for var in (var for var in others if var is not along):
            out.bind(var, loops.enter_context(out.loop(var.attr[0], *spans[var][:2])))
        strip = loops.enter_context(out.loop("strip", start, stop, lanes))
        end = out.let("strip_end", smaller(strip + lanes, stop))
        out.bind_lanes(across, strip, end)
        if along is not None:
            loops.enter_context(Squares(out, across, along, (strip, end), [x], ()).positions(*spans[along][:2]))
        copy.keep(out.value(at))  # a whole vector, since the padding has room for the last
    return load(copy.arrays[0], at)
