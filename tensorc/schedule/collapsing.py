"""A map's innermost loops as one, so that a CPU's lanes run on from one short line into the next."""

from __future__ import annotations

import dataclasses

from ..ir import index
from ..ir.dtypes import INDEX
from ..ir.nest import Kernel, rewritten, trips
from ..ir.scalar import Expr, rebuild, variable

_LONG_LINE = 256
"""Elements among which one part-filled vector hardly counts."""


def joined(kernel: Kernel) -> Kernel:
    """The map that does without `schedule.joined`, since it finds the old loops' variables by division."""
    outer, inner = list(kernel.axes), list[Expr]()
    while outer and trips(inner) < _LONG_LINE:
        inner.insert(0, outer.pop())
    position = variable("i", INDEX, trips(inner))
    values = dict(zip(inner, index.unflatten(position, tuple(map(index.extent, inner)))))
    flat = rewritten(kernel, lambda x, args: values[x] if x in values else rebuild(x, args))
    schedule = dataclasses.replace(kernel.schedule, joined=False, order=())
    return dataclasses.replace(flat, axes=(*outer, position), schedule=schedule)
