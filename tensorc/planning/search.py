"""Runs the suggesters, and records every decision: graphs to a fixed point, schedules by their cost."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import math
import numbers
import operator
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from .. import registry, settings
from ..errors import SuggesterError, VerificationError
from ..ir.graph import Graph
from ..ir.kernel import Kernel
from ..ir.legality import verify_launch, verify_schedule
from ..ir.schedule import Schedule
from ..ir.target import Target
from ..ir.verify import verify_graph
from ..registry import Suggester, Suggestion
from ..settings import Options
from . import invariance
from .cost import roofline
from .partition import Partition, Partitioner

_USERS_ROUNDS, _BUILT_IN_ROUNDS, _SPARE_NODES = 5, 50, 10_000
"""Passes never settle if they are not done after so many rounds over the graph, and so many nodes more."""
_MOST_SUGGESTIONS = 20_000
BEAM_WIDTHS = {"greedy": 1, "beam": 4}
Subject = TypeVar("Subject", Graph, Partition, Kernel)


@dataclass(frozen=True)
class Decision:
    suggester: str
    description: str
    taken: bool
    kernel: int | None = None
    """Which kernel's schedule it is about."""
    cost: float | None = None
    """The model's seconds for that kernel with it."""
    change: tuple[Any, Any] | None = dataclasses.field(default=None, compare=False, repr=False)
    """The graph or the partition, before and after."""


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


def _distinct(candidates: Iterable[Candidate]) -> list[Candidate]:
    first: dict[Schedule, Candidate] = {}
    return [each for each in candidates if first.setdefault(each.kernel.schedule, each) is each]


def is_built_in(suggester: Suggester) -> bool:
    return type(suggester).__module__.startswith(("tensorc.suggesters.", "tensorc.renderers."))


class Search:
    def __init__(self, target: Target, options: Options, decisions: list[Decision] | None = None) -> None:
        self.target, self.options = target, options
        self.decisions = [] if decisions is None else decisions

    def apply_users_passes(self, graph: Graph) -> Graph:
        """They see the program as it was written, and never what the compiler makes of it."""
        return self._settle([each for each in self.options.passes(Graph) if not is_built_in(each)], graph)

    def simplify(self, graph: Graph) -> Graph:
        if self.options.batch_invariant:
            graph = invariance.with_fixed_order(graph, self.target.capabilities)
        if self.options.verify:
            verify_graph(graph)
        return self._settle(list(filter(is_built_in, self.options.passes(Graph))), graph)

    def _settle(self, passes: list[Suggester], graph: Graph) -> Graph:
        """Run rounds until one changes nothing. A large graph gets few of them, so that the error comes soon."""
        seen, allowance = {graph}, None
        while True:
            changes = []
            for suggester in passes:
                graph, changed = self._take_first(suggester, graph)
                changes += [suggester] * changed
            if not changes:
                return graph
            size = len(graph.nodes())
            rounds = _BUILT_IN_ROUNDS if all(map(is_built_in, changes)) else _USERS_ROUNDS
            allowance = (rounds * size + _SPARE_NODES if allowance is None else allowance) - size
            if graph in seen or allowance < 0:
                names = " and ".join(repr(each.name) for each in changes)
                raise SuggesterError(f"{names} kept changing the graph, and never settled")
            seen.add(graph)

    def partition(self, graph: Graph) -> Partition:
        partition = Partition(graph)
        for suggester in self.options.passes(Partition):
            partition, _ = self._take_first(suggester, partition)
        return Partitioner(graph, self.target).run() if partition.groups is None else partition

    def schedule(self, kernel: Kernel, number: int) -> Kernel:
        """Let each pass in turn improve on the cheapest schedules so far. A tie goes to the suggestion.

        A beam always holds the greedy choice, so it never ends with a dearer one.
        """
        greedy = self._candidate(kernel)
        beam = [greedy]
        for suggester in self.options.passes(Kernel):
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
        passes, current, found = self.options.passes(Kernel), self._candidate(kernel), []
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
        for suggestion in self._suggestions(suggester, current.kernel):
            cost = None
            if suggestion.rewrite is not None:
                changed = self._rewrite(suggester, suggestion, current.kernel)
                history = (*current.history, len(self.decisions))
                found.append(self._candidate(changed, current.speedup * suggestion.speedup, history))
                cost = found[-1].cost
            self.decisions.append(Decision(suggester.name, suggestion.description, False, number, cost))
        return found

    def _candidate(self, kernel: Kernel, speedup: float = 1.0, history: tuple[int, ...] = ()) -> Candidate:
        regroups = self.options.batch_invariant and invariance.regroups(kernel, self.target.capabilities)
        return Candidate(self._seconds(kernel) / speedup, kernel, speedup, history, regroups)

    def _seconds(self, kernel: Kernel) -> float:
        model = self.options.cost_model
        if model is None:
            return roofline(kernel, self.target.capabilities)
        with _blaming(f"the cost model {getattr(model, '__name__', type(model).__name__)!r}"):
            seconds = model(kernel, self.target.capabilities)
            if not isinstance(seconds, numbers.Real) or math.isnan(seconds):
                raise TypeError(f"it must return a number of seconds, and for {kernel.name} it returned {seconds!r}")
        return float(seconds)

    def _take_first(self, suggester: Suggester, subject: Subject) -> tuple[Subject, bool]:
        """Take the first suggestion that changes anything; the others were made for a subject that is gone."""
        for suggestion in self._suggestions(suggester, subject):
            changed = subject if suggestion.rewrite is None else self._rewrite(suggester, suggestion, subject)
            changed = subject if changed != subject and self._undoes_fixed_order(suggester, changed) else changed
            decision = Decision(suggester.name, suggestion.description, changed != subject, change=(subject, changed))
            if decision.taken or (suggestion.rewrite is None and decision not in self.decisions):
                self.decisions.append(decision)
            if decision.taken:
                return changed, True
        return subject, False

    def _undoes_fixed_order(self, suggester: Suggester, changed: Any) -> bool:
        """A user's graph pass runs before the order is fixed, and a built-in one after."""
        if not (self.options.batch_invariant and isinstance(changed, Graph) and is_built_in(suggester)):
            return False
        return invariance.with_fixed_order(changed, self.target.capabilities) != changed

    def _suggestions(self, suggester: Suggester, subject: Any) -> list[Suggestion]:
        with _running(suggester):
            given = suggester.suggest(subject, self.target) or ()
            suggestions = list(itertools.islice([given] if isinstance(given, Suggestion) else given, _MOST_SUGGESTIONS))
            if len(suggestions) == _MOST_SUGGESTIONS:
                raise ValueError(f"it never settled, and was stopped at {_MOST_SUGGESTIONS:,} suggestions")
            for suggestion in suggestions:
                if not isinstance(suggestion, Suggestion):
                    raise TypeError(f"suggest must yield tc.Suggestion objects, not {type(suggestion).__name__}")
        return suggestions

    def _rewrite(self, suggester: Suggester, suggestion: Suggestion, subject: Subject) -> Subject:
        assert suggestion.rewrite is not None
        with _running(suggester):
            changed = suggestion.rewrite()
            if not isinstance(changed, type(subject)):
                raise VerificationError(f"its rewrite of a {type(subject).__name__} returned {changed!r:.80}")
            if self.options.verify or not is_built_in(suggester):
                self._verify(changed, subject)
            if not is_built_in(suggester):
                self._try_rendering(changed)
        return changed

    def _try_rendering(self, changed: Any) -> None:
        """A schedule that the target cannot print or hold fails here, where its suggester is known."""
        if isinstance(changed, Kernel):
            verify_launch(changed, registry.renderer(self.target.renderer).render(changed, self.target), self.target)

    def _verify(self, changed: Any, subject: Any) -> None:
        if isinstance(changed, Graph):
            verify_graph(changed, subject)
        elif isinstance(changed, Kernel):
            verify_schedule(changed, self.target)
            if changed != subject.scheduled(**vars(changed.schedule)):
                raise VerificationError(f"it changes more of {subject.name} than its schedule; use kernel.scheduled")


@contextlib.contextmanager
def _running(suggester: Suggester) -> Iterator[None]:
    """A user's pass may compute with tensors itself. Those are planned without it, or there would be no end."""
    without = contextlib.nullcontext() if is_built_in(suggester) else settings.without(suggester.name)
    with without, _blaming(f"the suggester {suggester.name!r}"):
        yield


@contextlib.contextmanager
def _blaming(culprit: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise SuggesterError(f"{culprit} failed: {type(error).__name__}: {error}") from error
