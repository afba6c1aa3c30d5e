"""Loop peeling on a CPU: within the edges of pads and updates, a line's vectors need no masks."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from ..ir import index
from ..ir.dtypes import INDEX, bool_
from ..ir.nest import Kernel
from ..ir.scalar import FALSE, TRUE, Expr, select
from ..ir.statements import smaller
from ..ir.walk import walk
from .emitter import Emitter

_MARGIN = 16
"""An edge is at most one in so many positions, or the one that is outermost."""
_FEWEST_VECTORS = 4


class Interior(NamedTuple):
    """Where each of a map's tests has its usual outcome. That is so while all of the `gaps` are positive."""

    var: Expr
    outcomes: dict[Expr, Expr]
    gaps: list[Expr]
    masks: list[Expr]
    """The bools that are made of those tests."""

    @classmethod
    def find(cls, kernel: Kernel, var: Expr) -> Interior | None:
        """For a map whose lanes run along `var`, if some test differs between them."""
        schedule = kernel.schedule
        is_long = index.extent(var) >= _FEWEST_VECTORS * schedule.lanes * schedule.unroll
        if schedule.lanes == 1 or not is_long or kernel.in_order or kernel.is_chain:
            return None
        found, axes = cls(var, {}, [], []), set(kernel.axes)
        for x in walk(kernel.stages[0].exprs, stop=lambda x: x.op == "fold"):
            if x.op in ("less", "less_equal") and x.args[0].dtype is INDEX:
                gap = x.args[1] - x.args[0] + int(x.op == "less_equal")
                if axes.issuperset(index.terms(gap)[0]) and index.stride(gap, var) in (-1, 0, 1):
                    low, high = _within_edges(gap)
                    if low > 0 or high <= 0:
                        found.outcomes[x] = TRUE if low > 0 else FALSE
                        found.gaps.append(gap if low > 0 else 1 - gap)
            elif x.dtype is bool_ and any(arg in found.outcomes or arg in found.masks for arg in x.args):
                found.masks.append(x)
        return found if any(var in gap.free for gap in found.gaps) else None

    def each_vector(
        self, out: Emitter, start: Expr, stop: Expr, body: Callable[[Expr, Expr], None], unroll: int
    ) -> None:
        """As `cpu.each_vector`. The vectors at the edges and the last one share one masked copy of the body."""
        assert out.lane is not None
        lanes, name = index.extent(out.lane), self.var.attr[0]
        first, end = self._span(out, start, stop)
        with out.loop(name, start, stop, lanes * unroll) as at:
            with out.when((first <= at) & (at + lanes * unroll <= end)), out.unrolled("part", unroll) as part:
                inside = out.bind_lanes(self.var, at + part * lanes)
                out.known = {x: value for x, value in out.known.items() if x not in self.masks} | self.outcomes
                body(part, inside)
            with out.otherwise():
                if unroll == 1:
                    return body(index.ZERO, out.bind_lanes(self.var, at, stop))
                with out.loop("edge", at, smaller(at + lanes * unroll, stop), lanes) as edge:
                    body(index.ZERO, out.bind_lanes(self.var, edge, stop))

    def _span(self, out: Emitter, first: Expr, end: Expr) -> tuple[Expr, Expr]:
        """The part of it on the line that is bound."""
        for gap in self.gaps:
            step = index.stride(gap, self.var) or 0
            rest = out.value(gap - self.var * step)
            if step > 0:
                first = out.let("interior_start", select(first > 1 - rest, first, 1 - rest), numbered=True)
            else:
                end = out.let("interior_end", smaller(end, rest) if step else select(rest > 0, end, 0), numbered=True)
        return first, end


def _within_edges(x: Expr) -> tuple[int, int]:
    """The bounds of an affine index, away from the edges of its variables' ranges."""
    parts, low = index.terms(x)
    high = low
    for var, factor in parts.items():
        edge = -(-index.extent(var) // _MARGIN) * (index.extent(var) > 2 * _FEWEST_VECTORS)
        ends = factor * edge, factor * (index.extent(var) - 1 - edge)
        low, high = low + min(ends), high + max(ends)
    return low, high
