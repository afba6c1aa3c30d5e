"""Speculation in serial code: a run of scalar kernels is written once as if nothing that is `seldom` ever held.

A negative index or a failed check leaves it for a general copy, at the start of the same kernel. A scalar kernel
stores nothing until it has all of its values, so nothing is done twice.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence

from ..ir.nest import Call
from ..ir.statements import Jump, Label
from .emitter import Emitter


def with_side_exits(out: Emitter, calls: Sequence[Call], write: Callable[[Call], None]) -> None:
    for is_scalar, group in itertools.groupby(calls, _is_scalar):
        run = list(group)
        first = next((place for place, x in enumerate(run) if is_scalar and _has_exit(x)), len(run))
        for call in run[:first]:
            write(call)
        if run[first:]:
            _in_two_copies(out, run[first:], write)


def _in_two_copies(out: Emitter, calls: Sequence[Call], write: Callable[[Call], None]) -> None:
    exits, end = [out.label("unusual") if _has_exit(x) else None for x in calls], out.label("done")
    for call, out.side_exit in zip(calls, exits):
        write(call)
    out.side_exit = None
    out.add(Jump(end))
    for call, label in zip(calls, exits):
        if label:
            out.add(Label(label))
        write(call)
    out.add(Label(end))


def _is_scalar(call: Call) -> bool:
    kernel = call.kernel
    return kernel.form == "map" and kernel.rows == 1 and len(kernel.stages) == 1


def _has_exit(call: Call) -> bool:
    return any(x.op == "seldom" for x in call.kernel.exprs)
