"""The schedules that tuning times: where the suggestions lead, and the neighbours of the fastest so far."""

from __future__ import annotations

import contextlib

from ...errors import VerificationError
from ...ir.legality import verify_schedule
from ...ir.nest import Kernel
from ...ir.schedule import Schedule
from ...ir.target import Target
from ...passes.invariance import regroups
from ...passes.manager import PassManager, running
from ...settings import Options
from ..search import Search, phase_of

_HOPELESS = 6
"""A suggestion that the cost model thinks so many times slower than the best is not worth waiting for."""
_MOST_SUGGESTED = 8
MOST_SLOTS = 128
"""Elements that a GPU thread takes in one step."""


def suggested(kernel: Kernel, target: Target, options: Options) -> list[Kernel]:
    found = Search(PassManager(target, options)).finalists(kernel.scheduled(**vars(Schedule())))[:_MOST_SUGGESTED]
    return [each.kernel for each in found if each.cost <= found[0].cost + _HOPELESS * abs(found[0].cost)]


def neighbours(kernel: Kernel, target: Target, options: Options) -> list[Kernel]:
    """The kernel under each schedule that some pass has for a neighbour, if it is legal."""
    found = []
    for suggester in options.passes(phase_of(kernel)):
        with running(suggester):
            offered = [kernel.scheduled(**changes) for changes in suggester.neighbours(kernel, target)]
        for changed in offered:
            with contextlib.suppress(VerificationError):
                verify_schedule(changed, target)
                found.append(changed)
    return [each for each in found if not (options.batch_invariant and regroups(each, target.capabilities))]


def around(number: int, factor: int = 2, least: int = 1) -> list[int]:
    return [each for each in (number // factor, number * factor) if each >= least]
