"""Chooses among the schedules that the passes suggest for a kernel, by their cost."""

from __future__ import annotations

import dataclasses
import itertools
import math
import numbers
import operator
from collections.abc import Iterable
from typing import NamedTuple

from ..ir.nest import Kernel
from ..ir.schedule import Schedule
from ..passes import invariance
from ..passes.manager import Decision, PassManager, blaming
from ..registry import Suggester
from .cost import roofline

BEAM_WIDTHS = {"greedy": 1, "beam": 4}


class Candidate(NamedTuple):
    cost: float
    kernel: Kernel
    speedup: float
    """What its suggesters know that the cost model does not."""
    history: tuple[int, ...]
    """The places of the decisions that lead to it."""
    regroups: bool = False
    """It would change an order that `batch_invariant` has fixed, so any other is better."""


_by_cost = operator.attrgetter("regroups", "cost")


def phase_of(kernel: Kernel) -> str:
    """The one whose passes schedule a kernel that is launched."""
    return "schedule" if kernel.sort is None else "schedule_sort"


def _distinct(candidates: Iterable[Candidate]) -> list[Candidate]:
    first: dict[Schedule, Candidate] = {}
    return [each for each in candidates if first.setdefault(each.kernel.schedule, each) is each]


class Search:
    def __init__(self, manager: PassManager) -> None:
        self.manager, self.target = manager, manager.target
        self.options, self.decisions = manager.options, manager.decisions

    def schedule(self, kernel: Kernel, number: int) -> Kernel:
        """Let each pass in turn improve on the cheapest schedules so far. A tie goes to the suggestion.

        A beam always holds the greedy choice, so it never ends with a dearer one.
        """
        greedy = self._candidate(kernel)
        beam = [greedy]
        for suggester in self.manager.passes(phase_of(kernel)):
            following = [self._following(suggester, each, number) for each in beam]
            greedy = min([*following[[each is greedy for each in beam].index(True)], greedy], key=_by_cost)
            ranked = sorted([*itertools.chain(*following), *beam], key=_by_cost)
            others = _distinct(each for each in ranked if each.kernel.schedule != greedy.kernel.schedule)
            beam = [greedy, *others[: BEAM_WIDTHS[self.options.search] - 1]]
        best = min(beam, key=_by_cost)
        if best.regroups:
            return invariance.plainly_tiled(kernel, self.target.capabilities)
        for place in best.history:
            self.decisions[place] = dataclasses.replace(self.decisions[place], taken=True)
        return best.kernel

    def finalists(self, kernel: Kernel) -> list[Candidate]:
        """For each suggestion on the greedy way from an unscheduled kernel, the schedule that taking it leads to."""
        passes, current, found = self.manager.passes(phase_of(kernel)), self._candidate(kernel), []
        for place, suggester in enumerate(passes):
            following = self._following(suggester, current)
            found += [self._finished(each, passes[place + 1 :]) for each in following]
            current = min([*following, current], key=_by_cost)
        return _distinct(sorted((each for each in found if not each.regroups), key=_by_cost))

    def _finished(self, candidate: Candidate, passes: list[Suggester]) -> Candidate:
        for suggester in passes:
            candidate = min([*self._following(suggester, candidate), candidate], key=_by_cost)
        return candidate

    def _following(self, suggester: Suggester, current: Candidate, number: int | None = None) -> list[Candidate]:
        found = []
        for suggestion in self.manager.suggestions(suggester, current.kernel):
            cost = None
            if suggestion.rewrite is not None:
                changed = self.manager.rewrite(suggester, suggestion, current.kernel)
                history = (*current.history, len(self.decisions))
                found.append(self._candidate(changed, current.speedup * suggestion.speedup, history))
                cost = found[-1].cost
            self.decisions.append(Decision(suggester.name, suggestion.description, False, number, cost))
        return found

    def _candidate(self, kernel: Kernel, speedup: float = 1.0, history: tuple[int, ...] = ()) -> Candidate:
        regroups = self.options.batch_invariant and invariance.regroups(kernel, self.target.capabilities)
        return Candidate(self.seconds(kernel) / speedup, kernel, speedup, history, regroups)

    def seconds(self, kernel: Kernel) -> float:
        model = self.options.cost_model
        if model is None:
            return roofline(kernel, self.target.capabilities)
        with blaming(f"the cost model {getattr(model, '__name__', type(model).__name__)!r}"):
            seconds = model(kernel, self.target.capabilities)
            if not isinstance(seconds, numbers.Real) or math.isnan(seconds):
                raise TypeError(f"it must return a number of seconds, and for {kernel.name} it returned {seconds!r}")
        return float(seconds)
