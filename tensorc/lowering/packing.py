"""Operands that a CPU's task first copies into scratch, so that they lie along its SIMD lanes."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping

from ..ir import index
from ..ir.dtypes import INDEX
from ..ir.nest import Array, Kernel, load, rewritten
from ..ir.scalar import Expr, rebuild, variable
from ..ir.statements import smaller
from ..schedule.packable import packable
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
    copies = {x: _Copy(out, x, across, spans).read() for x, across in packable(kernel).items()}
    return rewritten(kernel, lambda x, args: copies[x] if x in copies else rebuild(x, args))


class _Copy:
    def __init__(self, out: Emitter, x: Expr, across: Expr, spans: Mapping[Expr, Span]) -> None:
        self.out, self.x, self.across = out, x, across
        others = sorted((var for var in x.free - {across} if var not in out.known), key=lambda var: var.attr[0])
        self.spans = {var: spans.get(var) or (index.ZERO, out.extent(var), index.extent(var)) for var in others}
        self.spans[across] = spans.get(across) or (index.ZERO, out.extent(across), index.extent(across))
        self.at, size = index.ZERO, 1
        for var, (start, _, count) in reversed(self.spans.items()):
            first = start if start is index.ZERO else variable(f"#first_{var.attr[0]}", INDEX, index.extent(var))
            if start is not index.ZERO:
                out.bind(first, start)
            self.at += (var - first) * size
            size *= count + -count % _PADDING + _PADDING if var is across else count
        self.array: Array = out.scratch(f"packed_{x.attr[0].name}", x.dtype, size)

    def read(self) -> Expr:
        """Write the copy, and return its element."""
        out, others = self.out, [var for var in self.spans if var is not self.across]
        along = next((var for var in others if index.stride(self.x.args[0], var) == 1), None)
        start, stop, _ = self.spans[self.across]
        out.comment(f"pack {self.x.attr[0].name} along the lanes")
        with contextlib.ExitStack() as loops:
            for var in (var for var in others if var is not along):
                out.bind(var, loops.enter_context(out.loop(var.attr[0], *self.spans[var][:2])))
            with out.loop("strip", start, stop, self._lanes) as strip:
                end = out.let("strip_end", smaller(strip + self._lanes, stop))
                out.bind_lanes(self.across, strip, end)
                self._put() if along is None else self._transpose(along, strip, end)
        return load(self.array, self.at)

    @property
    def _lanes(self) -> int:
        return 1 if self.out.lane is None else index.extent(self.out.lane)

    def _transpose(self, along: Expr, strip: Expr, end: Expr) -> None:
        squares = Squares(self.out, self.across, along, (strip, end), [self.x], ())
        with squares.positions(*self.spans[along][:2]):
            self._put()

    def _put(self) -> None:
        """A whole vector, since the padding has room for the last."""
        self.out.put(self.array, *self.out.values([self.at, self.x]))
