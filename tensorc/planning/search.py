"""Runs the suggesters, and records every decision: graphs to a fixed point, schedules by their cost."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

from .. import registry
from ..errors import SuggesterError, VerificationError
from ..ir.graph import Graph
from ..ir.kernel import Kernel
from ..ir.target import Target
from ..ir.verify import verify_graph, verify_schedule
from ..registry import Suggester, Suggestion
from ..settings import Options
from .cost import roofline
from .partition import Partition, Partitioner

MAX_ROUNDS = 50
"""Rounds of the graph passes, after which one that still has suggestions is said never to settle."""
MAX_GROWTH = 100
"""How many times larger the passes may make a graph."""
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


def is_built_in(suggester: Suggester) -> bool:
    return type(suggester).__module__.startswith("tensorc.suggesters.")


class Search:
    def __init__(self, target: Target, options: Options, decisions: list[Decision] | None = None) -> None:
        self.target, self.options = target, options
        self.decisions = [] if decisions is None else decisions

    def simplify(self, graph: Graph) -> Graph:
        passes = registry.suggesters(Graph, self.options.disable)
        # Users' rules come first, so that they see expressions as they were written.
        passes.sort(key=is_built_in)
        if self.options.verify:
            verify_graph(graph)
        limit = MAX_GROWTH * (len(graph.nodes()) + 10)
        changes: list[str] = []
        for _ in range(MAX_ROUNDS):
            changes.clear()
            for suggester in passes:
                graph, changed = self._take_first(suggester, graph)
                changes += [suggester.name] * changed
            if not changes:
                return graph
            if len(graph.nodes()) > limit:
                break
        raise SuggesterError(f"{' and '.join(map(repr, changes))} kept changing the graph, and never settled")

    def partition(self, graph: Graph) -> Partition:
        partition = Partition(graph)
        for suggester in registry.suggesters(Partition, self.options.disable):
            partition, _ = self._take_first(suggester, partition)
        return Partitioner(graph, self.target).run() if partition.groups is None else partition

    def schedule(self, kernel: Kernel, number: int) -> Kernel:
        """Let each pass in turn improve on the cheapest schedules so far. A tie goes to the suggestion."""
        beam: list[tuple[float, Kernel, tuple[int, ...]]] = [(roofline(kernel, self.target.capabilities), kernel, ())]
        for suggester in registry.suggesters(Kernel, self.options.disable):
            candidates = []
            for _, current, history in beam:
                for suggestion in self._suggestions(suggester, current):
                    cost = None
                    if suggestion.rewrite is not None:
                        changed = self._rewrite(suggester, suggestion, current)
                        cost = roofline(changed, self.target.capabilities)
                        candidates.append((cost, changed, (*history, len(self.decisions))))
                    self.decisions.append(Decision(suggester.name, suggestion.description, False, number, cost))
            beam = sorted(candidates + beam, key=lambda entry: entry[0])[: BEAM_WIDTHS[self.options.search]]
        _, best, history = beam[0]
        for place in history:
            self.decisions[place] = dataclasses.replace(self.decisions[place], taken=True)
        return best

    def _take_first(self, suggester: Suggester, subject: Subject) -> tuple[Subject, bool]:
        """Take the first suggestion that changes anything; the others were made for a subject that is gone."""
        for suggestion in self._suggestions(suggester, subject):
            changed = subject if suggestion.rewrite is None else self._rewrite(suggester, suggestion, subject)
            decision = Decision(suggester.name, suggestion.description, changed != subject, change=(subject, changed))
            if decision.taken or (suggestion.rewrite is None and decision not in self.decisions):
                self.decisions.append(decision)
            if decision.taken:
                return changed, True
        return subject, False

    def _suggestions(self, suggester: Suggester, subject: Any) -> list[Suggestion]:
        with _blaming(suggester):
            suggestions = list(suggester.suggest(subject, self.target) or ())
            for suggestion in suggestions:
                if not isinstance(suggestion, Suggestion):
                    raise TypeError(f"suggest must yield tc.Suggestion objects, not {type(suggestion).__name__}")
        return suggestions

    def _rewrite(self, suggester: Suggester, suggestion: Suggestion, subject: Subject) -> Subject:
        assert suggestion.rewrite is not None
        with _blaming(suggester):
            changed = suggestion.rewrite()
            if not isinstance(changed, type(subject)):
                raise VerificationError(f"its rewrite of a {type(subject).__name__} returned {changed!r}")
            if self.options.verify or not is_built_in(suggester):
                self._verify(changed, subject)
        return changed

    def _verify(self, changed: Any, subject: Any) -> None:
        if isinstance(changed, Graph):
            verify_graph(changed, subject)
        elif isinstance(changed, Kernel):
            verify_schedule(changed, self.target)


@contextlib.contextmanager
def _blaming(suggester: Suggester) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise SuggesterError(f"the suggester {suggester.name!r} failed: {type(error).__name__}: {error}") from error
