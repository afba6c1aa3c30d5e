"""Schedules the kernels that a loop calls, once the loop's own schedule has said what a row has and where it lies."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ..errors import SuggesterError
from ..ir.legality import broken_in_loop
from ..ir.nest import Kernel
from ..ir.target import Target
from ..passes import nearby
from ..passes.manager import Decision, PassManager
from ..registry import Suggester, Suggestion
from ..settings import Options
from .search import Search

SURE_GAIN = 1024
"""A speedup that decides. The cost model is of whole launches, and does not see a loop's step wait for the last."""


@dataclass(frozen=True)
class InLoopScheduler:
    """It keeps the passes and options of its plan, so that a loop has the same source whenever it is rendered."""

    target: Target
    options: Options
    passes: Sequence[Suggester]
    decisions: list[Decision] | None = None
    number: int | None = None
    """Where to record what it decides, and as about which of the plan's kernels."""

    def __call__(self, kernel: Kernel, scope: str, shared_bytes: int) -> Kernel:
        """Each pass in turn may improve on the schedule so far. A tie goes to the suggestion."""
        device = dataclasses.replace(self.target.capabilities, shared_bytes=shared_bytes)
        search = Search(PassManager(Target(self.target.name, device, scope), self.options))
        seconds = functools.cache(lambda schedule: search.seconds(kernel.scheduled(**vars(schedule))))
        for suggester in self.passes:
            if legal := list(self._legal(search.manager, suggester, kernel)):
                costs = [seconds(changed.schedule) / suggestion.speedup for changed, suggestion in legal]
                if min(costs) <= seconds(kernel.schedule):
                    kernel, suggestion = legal[costs.index(min(costs))]
                    self._record(suggester, kernel, suggestion.description, taken=True)
        return kernel

    def _legal(self, manager: PassManager, suggester: Suggester, kernel: Kernel) -> Iterator[tuple[Kernel, Suggestion]]:
        for suggestion in manager.suggestions(suggester, kernel):
            if suggestion.rewrite is None:
                self._record(suggester, kernel, suggestion.description)
                continue
            changed = manager.rewrite(suggester, suggestion, kernel)
            is_checked = self.options.verify or not suggester.trusted
            rule = broken_in_loop(changed, kernel, manager.target) if is_checked else None
            if rule is None:
                yield changed, suggestion
            elif suggester.trusted:
                raise SuggesterError(f"{suggester.name!r} gave {kernel.name} in a loop {changed.schedule!r}: {rule}")
            else:
                near = _legal_nearby(changed, kernel, manager.target)
                self._record(suggester, kernel, f"{suggestion.description} cannot run: {rule}. {near}")

    def _record(self, suggester: Suggester, kernel: Kernel, description: str, taken: bool = False) -> None:
        if self.decisions is not None:
            self.decisions.append(Decision(suggester.name, f"in its {kernel.name}, {description}", taken, self.number))


def _legal_nearby(kernel: Kernel, before: Kernel, target: Target) -> str:
    return nearby.advice(kernel, before.schedule, target, lambda each: broken_in_loop(each, before, target) is None)
