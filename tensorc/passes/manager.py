"""Runs a phase's passes to a fixed point, verifies what they return, and records every decision."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, TypeVar

from .. import registry, settings
from ..errors import SuggesterError, VerificationError
from ..ir.graph import Graph
from ..ir.legality import verify_launch, verify_schedule
from ..ir.nest import Kernel
from ..ir.partition import Partition
from ..ir.target import Target
from ..ir.verify import verify_graph
from ..registry import Suggester, Suggestion
from ..scoped import scoped
from ..settings import Options
from . import invariance, nearby

_PROGRAM_ROUNDS, _ROUNDS, _SPARE_NODES = 5, 50, 10_000
"""Passes reach no fixed point if they are not done after so many rounds over the graph, and so many nodes more."""
_MOST_SUGGESTIONS = 20_000
ONCE = "; a pass with once=True leaves alone what it has built"
Subject = TypeVar("Subject", Graph, Partition, Kernel)
Whole = TypeVar("Whole", Graph, Partition)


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


_earlier: ContextVar[tuple[Decision, ...]] = ContextVar("tensorc_earlier_decisions", default=())
_asked: ContextVar[tuple[Suggester, list[str]] | None] = ContextVar("tensorc_asked", default=None)
"""The pass that is being asked about a graph, and its remarks."""


def remark(text: str) -> None:
    """From within a graph's rewrite: tell `explain()` why it leaves something as it is."""
    if asked := _asked.get():
        asked[1].append(text)


def is_asked_once() -> bool:
    """From within a graph's rewrite: whether its pass is to leave alone what it builds."""
    return (asked := _asked.get()) is not None and asked[0].once


class PassManager:
    def __init__(self, target: Target, options: Options, decisions: list[Decision] | None = None) -> None:
        self.target, self.options = target, options
        self.decisions = list(_earlier.get()) if decisions is None else decisions
        self.passes = options.passes

    def continued(self) -> contextlib.AbstractContextManager[Any]:
        """The plans that are made in this block go on from its decisions."""
        return scoped(_earlier, tuple(dataclasses.replace(each, change=None) for each in self.decisions))

    def silences(self) -> Iterator[Decision]:
        """A note for each pass of the user's that has left no decision, and each that an option has ruled out."""
        heard = {each.suggester for each in self.decisions}
        for name in self.options.ruled_out:
            yield Decision(name, "it is left out under batch_invariant", False)
        for name, each in {x.name: x for phase in registry.PHASES for x in self.passes(phase)}.items():
            if not each.trusted and name not in heard:
                phases = " or ".join(map(repr, registry.phases_of(each))) or "that takes one of its subjects"
                yield Decision(name, f"it changes nothing in the phase {phases}", False)

    def optimise(self, graph: Graph) -> Graph:
        if self.options.batch_invariant:
            graph = invariance.with_fixed_order(graph, self.target.capabilities)
        if self.options.verify:
            verify_graph(graph)
        return self.run("optimise", graph)

    def run(self, phase: str, subject: Whole) -> Whole:
        """Run rounds until one changes nothing. A large graph gets few of them, so that the error comes soon."""
        seen, allowance = {subject}, None
        while True:
            changes = []
            for suggester in self.passes(phase):
                subject, changed = self._ask(phase, suggester, subject)
                changes += [suggester] * changed
            if not changes:
                return subject
            size, rounds = len(subject.nodes()), _PROGRAM_ROUNDS if phase == "program" else _ROUNDS
            allowance = (rounds * size + _SPARE_NODES if allowance is None else allowance) - size
            if subject in seen or allowance < 0:
                names = " and ".join(repr(each.name) for each in changes)
                raise SuggesterError(f"{names} kept changing the graph, and never settled{ONCE}")
            seen.add(subject)

    def _ask(self, phase: str, suggester: Suggester, subject: Whole) -> tuple[Whole, bool]:
        """After a pass has been taken, its remarks would be about its own work."""
        is_watched = suggester.once or not suggester.trusted
        was_taken = is_watched and any(x.taken and x.suggester == suggester.name for x in self.decisions)
        if was_taken and suggester.once:
            return subject, False
        with scoped(_asked, (suggester, list[str]())) as (_, remarks):
            changed = self._take_first(phase, suggester, subject)
        for text in () if was_taken else remarks:
            self._note(suggester, text)
        return changed, changed is not subject

    def _take_first(self, phase: str, suggester: Suggester, subject: Whole) -> Whole:
        """Take the first suggestion that changes anything; the others were made for a subject that is gone."""
        for suggestion in self.suggestions(suggester, subject):
            if suggestion.rewrite is None:
                self._note(suggester, suggestion.description)
            elif (changed := self.rewrite(suggester, suggestion, subject)) == subject:
                continue
            elif phase != "optimise" or not self._undoes_fixed_order(changed):
                self.decisions.append(Decision(suggester.name, suggestion.description, True, change=(subject, changed)))
                return changed
            elif not suggester.trusted:
                self._note(suggester, f"{suggestion.description}: batch_invariant rules that out")
        return subject

    def _note(self, suggester: Suggester, text: str) -> None:
        if (decision := Decision(suggester.name, text, False)) not in self.decisions:
            self.decisions.append(decision)

    def _undoes_fixed_order(self, changed: Any) -> bool:
        device = self.target.capabilities
        return self.options.batch_invariant and invariance.with_fixed_order(changed, device) != changed

    def suggestions(self, suggester: Suggester, subject: Any) -> list[Suggestion]:
        with running(suggester):
            given = suggester.suggest(subject, self.target) or ()
            suggestions = list(itertools.islice([given] if isinstance(given, Suggestion) else given, _MOST_SUGGESTIONS))
            if len(suggestions) == _MOST_SUGGESTIONS:
                raise ValueError(f"it never settled, and was stopped at {_MOST_SUGGESTIONS:,} suggestions")
            for suggestion in suggestions:
                if not isinstance(suggestion, Suggestion):
                    raise TypeError(f"suggest must yield tc.Suggestion objects, not {type(suggestion).__name__}")
        return suggestions

    def rewrite(self, suggester: Suggester, suggestion: Suggestion, subject: Subject) -> Subject:
        assert suggestion.rewrite is not None
        with running(suggester):
            changed = suggestion.rewrite()
            if not isinstance(changed, type(subject)):
                raise VerificationError(f"its rewrite of a {type(subject).__name__} returned {changed!r:.80}")
            if self.options.verify or not suggester.trusted:
                self._verify(suggester, changed, subject)
        return changed

    def _verify(self, suggester: Suggester, changed: Any, subject: Any) -> None:
        if isinstance(changed, Graph):
            verify_graph(changed, subject)
        elif isinstance(changed, Partition):
            if changed.graph != subject.graph:
                raise VerificationError("it changes a partition's graph; use partition.storing, or an earlier phase")
        elif changed != subject.scheduled(**vars(changed.schedule)):
            raise VerificationError(f"it changes more of {subject.name} than its schedule; use kernel.scheduled")
        elif self.target.scope == "device":  # within a loop, a schedule that cannot run is passed over
            try:
                self._verify_kernel(changed, renders=not suggester.trusted)
            except VerificationError as error:
                near = nearby.advice(changed, subject.schedule, self.target, self._is_legal)
                raise VerificationError(f"{error}. {near}") from None

    def _verify_kernel(self, kernel: Kernel, renders: bool) -> None:
        verify_schedule(kernel, self.target)
        if renders:  # one that the target cannot print or hold fails here, where its pass is known
            verify_launch(kernel, registry.renderer(self.target.renderer).render(kernel, self.target), self.target)

    def _is_legal(self, kernel: Kernel) -> bool:
        try:
            self._verify_kernel(kernel, renders=self.target.capabilities.gpu)
        except VerificationError:
            return False
        return True


def running(suggester: Suggester) -> contextlib.AbstractContextManager[None]:
    return blaming(f"the suggester {suggester.name!r}") if suggester.trusted else _running_untrusted(suggester)


@contextlib.contextmanager
def _running_untrusted(suggester: Suggester) -> Iterator[None]:
    """It may compute with tensors itself. Those are planned without it, or there would be no end."""
    with settings.without(suggester.name), scoped(_earlier, ()), blaming(f"the suggester {suggester.name!r}"):
        yield


@contextlib.contextmanager
def blaming(culprit: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise SuggesterError(f"{culprit} failed: {type(error).__name__}: {error}") from error
