"""Which loops WGSL's uniformity analysis would refuse.

A barrier may stand only where the compiler can prove that a workgroup's threads all come together. It knows nothing of
what they have exchanged, so a loop's test on such a value must go through `workgroupUniformLoad`.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable

from tensorc.rendering import BLOCK, Array, Assign, Expr, For, If, Let, Procedure, Statement, While, has_barrier
from tensorc.rendering import dtypes as dt

from .pausing import goes_on
from .trips import children


def unproven_loops(procedure: Procedure, gathered: Collection[Array]) -> list[For]:
    """Those with a barrier, whose test reads more than the arguments, the block's number and read-only memory."""
    analysis = _Analysis({x for x in procedure.arrays if not x.written and x not in gathered})
    given = {x.attr[0]: True for x in (BLOCK, *procedure.scalars, *procedure.sizes)}
    while has_barrier(procedure.body):
        before, analysis.loops = len(analysis.differing), []
        analysis.visit(procedure.body, dict(given), in_step=True)
        if len(analysis.differing) == before:
            break
    return analysis.loops


class _Analysis:
    def __init__(self, read_only: set[Array]) -> None:
        self._read_only = read_only
        self.differing: set[str] = set()
        """The variables that some assignment makes differ between threads."""
        self.loops: list[For] = []

    def visit(self, statements: Iterable[Statement], uniform: dict[str, bool], in_step: bool) -> None:
        for x in statements:
            if isinstance(x, Let):
                uniform[x.name.attr[0]] = x.name.attr[0] not in self.differing and self._is_uniform(x.value, uniform)
            elif isinstance(x, Assign) and not (in_step and self._is_uniform(x.value, uniform)):
                self.differing.add(x.name.attr[0])
            elif isinstance(x, For):
                counts_alike = self._is_uniform(x.start, uniform) and self._is_uniform(x.step, uniform)
                inner = uniform | {x.name.attr[0]: counts_alike}
                is_proven = self._is_uniform(goes_on(x), inner)
                if not is_proven and has_barrier(x.body):
                    self.loops.append(x)
                self.visit(x.body, inner, in_step and is_proven)
            elif children(x):
                is_proven = not isinstance(x, If | While) or self._is_uniform(x.condition, uniform)
                self.visit(children(x), dict(uniform), in_step and is_proven)

    def _is_uniform(self, x: Expr, uniform: dict[str, bool]) -> bool:
        """A float may be mixed with `hidden_zero`, which is each thread's own."""
        if x.op == "variable":
            return uniform.get(x.attr[0], False)
        is_known = x.dtype is not dt.float32 and (x.op != "load" or x.attr[0] in self._read_only)
        return is_known and all(self._is_uniform(arg, uniform) for arg in x.args)
