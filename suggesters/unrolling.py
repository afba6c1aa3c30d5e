"""Unrolling."""

from __future__ import annotations

import functools
from collections.abc import Iterator

from tensorc.ir.kernel import Kernel
from tensorc.ir.target import Target
from tensorc.registry import Suggester, Suggestion

_MOST_VECTORS = 8
_LONGER_CODE = 0.85
"""The cost model counts neither registers nor the size of the code, so more of both must gain clearly."""


class Unrolling(Suggester):
    """Take more vectors in one step, so that more loads are in flight and the loop itself costs less.

    The elements of a map are independent. Along a row, each vector of a step has its own total, which regroups sums.
    """

    name = "unrolling"
    subjects = (Kernel,)

    def suggest(self, kernel: Kernel, target: Target) -> Iterator[Suggestion]:
        schedule = kernel.schedule
        if kernel.product or kernel.repeat or kernel.scans or kernel.in_order or kernel.is_slight:
            return
        if kernel.sweeps and schedule.across and not target.capabilities.gpu:
            return  # there it sets the width of a strip of rows
        each = kernel.length // schedule.row_threads if kernel.sweeps else kernel.rows
        for unroll in (2 * schedule.unroll, 4 * schedule.unroll):
            if unroll <= min(_MOST_VECTORS, each // schedule.lanes):
                yield Suggestion(
                    f"{unroll} vectors a step", functools.partial(kernel.scheduled, unroll=unroll), _LONGER_CODE
                )
