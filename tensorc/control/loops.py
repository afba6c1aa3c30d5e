"""Decides whether a Python loop is captured or run, and builds the graph's loop for one that is captured."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from ..errors import TraceError
from ..ir import graph
from ..ir.builders import built_since, compare
from ..ir.dtypes import bool_, int64
from ..ir.extents import ALWAYS
from ..ir.external import externals
from ..ir.graph import Node
from ..ir.iteration import build_loop
from ..ops.ragged.array import length_node
from ..runtime.devices import resolve
from ..tensor import context, intervals
from ..tensor.checks import PASSED, bare, checking, failed
from ..tensor.linear import Linear, consulted, linear
from ..tensor.numbers import TracedNumber, argument_node, known
from ..tensor.tensor import Tensor
from ..tracing.state import MISSING
from ..transforms import markers
from ..transforms.capacity import with_room
from . import regions
from .branches import branch, fail_if, truth
from .carrying import Carried, FirstRoundDiffers, State
from .conditions import NEVER, also, negated, selected
from .congruence import with_equal_states_shared
from .forwarding import Forwarding
from .iterables import Rounds, as_rounds
from .parallel import as_axis
from .rows import by_rows
from .session import MOST_RUN, Session, origin_of

_FEW_ROUNDS, _FEW_OPERATIONS = 4, 256
"""So short a loop is run: its rounds then fuse with each other."""
_ON_HOST = 1024
"""So is one of Python's numbers alone, which may be on their way to a shape, for so many rounds."""
_MOST_PEELED = 2
_MOST_GUARDED = 4096
_MOST_BOUND = (1 << 31) - 2
"""More is only what a dtype allows."""
_HOST_REASON = "it only computes Python's numbers"


class _Short(Exception):
    """It could be captured, and is better run."""


class _Refusal(str):
    """A reason to run it that will hold the next time too."""


def _nothing() -> None:
    pass


class Loop:
    """One execution of a `for` or a `while`. Outside a session it is Python's own."""

    def __init__(self, session: Session | None, body: Any, test: Any, stop: str | None, dead: Sequence[str]) -> None:
        self._session, self._body, self._test, self._site = session, body, test, body.__code__
        self._functions = [body, test] if test else [body]
        own = regions.variables(self._functions)
        self._stop, self._dead = own[stop] if stop else None, [own[name] for name in dead if name in own]
        self._dead_names, self._since = dead, graph.next_serial()

    def _goes_on(self) -> Any:
        """After a round."""
        has_stopped = self._stop.get() if self._stop else False
        if self._test is None:
            return not has_stopped if type(has_stopped) is bool else Tensor(negated(has_stopped.node), resolve(), True)
        return branch(has_stopped, lambda: False, lambda: truth(self._test()), [self._test])

    def _note(self, text: str) -> None:
        if self._session:
            self._session.notes[origin_of(self._site)] = text

    # The two statements.

    def over(self, iterable: Any) -> None:
        if self._session and (rounds := as_rounds(iterable)):
            return self._for(rounds, 0)
        self._note(f"is run, since it goes through a {type(iterable).__name__}")
        return self._run(iterable)

    def _for(self, rounds: Rounds, peeled: int) -> None:
        count, begins = rounds.count(), self._goes_on()
        is_known = type(count) is not Linear
        if begins is False or (count.greatest() if not is_known else 1 if count is None else count) <= 0:
            return None
        reason = self._why_run(count) if is_known else None
        if reason is None:
            enters = (
                ALWAYS
                if is_known or count.least() > 0
                else graph.elementwise("less", Linear().node(), length_node(count))
            )
            enters = also(enters, ALWAYS if begins is True else begins.node)
            try:
                return self._capture(rounds, enters, is_known)
            except FirstRoundDiffers as differs:
                if peeled < _MOST_PEELED:
                    return self._when(enters, lambda: self._peeled(rounds, peeled))
                reason = self._refused(regions.refusal(str(differs)), enters, is_known)
            except Exception as error:
                reason = self._refused(error, enters, is_known)
        if reason is not None:
            self._run(rounds.plain(), known(count))
            self._ran(reason)
        return None

    def _peeled(self, rounds: Rounds, peeled: int) -> None:
        self._body(rounds.item(Linear()))
        self._for(rounds.after_first(), peeled + 1)

    def repeat(self, goes_on: Any, peeled: int = 0) -> None:
        """A `while`, given its first condition. It is run until that is traced, if it cannot be captured sooner."""
        reason, taken = "" if self._session is None else self._why_run(None), 0
        while goes_on is not False:
            is_known = goes_on is True
            if not is_known or reason is None or (taken == _ON_HOST and reason == _HOST_REASON):
                enters = ALWAYS if is_known else goes_on.node
                try:
                    return self._capture(None, enters, is_known and taken < _ON_HOST)
                except FirstRoundDiffers as differs:
                    if peeled < _MOST_PEELED:
                        return self._when(enters, lambda: self._repeat_peeled(peeled))
                    reason = self._refused(regions.refusal(str(differs)), enters, is_known)
                except Exception as error:
                    if (reason := self._refused(error, enters, is_known)) is None:
                        return None
            self._body()
            goes_on, taken = self._goes_on(), taken + 1
        return self._ran(reason) if reason else None

    def _repeat_peeled(self, peeled: int) -> None:
        self._body()
        self.repeat(self._goes_on(), peeled + 1)

    # Running it.

    def _why_run(self, count: Any) -> str | None:
        assert self._session is not None
        session = self._session
        if reason := session.lessons.run.get(self._site) or session.refused.get(self._site):
            return reason
        if session.lessons.runs_all and (count is None or count <= MOST_RUN):
            return "Python's own numbers or exceptions decide its result"
        return "it is short" if count is not None and (count <= 1 or count * session.copies <= _FEW_ROUNDS) else None

    def _refused(self, error: Exception, enters: Node, can_run: bool) -> str | None:
        """Why it is run instead. If data decides on its rounds it cannot be, and an error is one of its first round."""
        if isinstance(error, _Short):
            return str(error)
        if can_run:
            return _Refusal(str(error).partition(". ")[0] or type(error).__name__)
        if isinstance(error, TraceError):
            file, line = origin_of(self._site)
            error.add_note(f"The loop at {file}:{line} cannot be run instead, since data decides on its rounds.")
        if enters is ALWAYS:
            raise error
        fail_if(enters, error, resolve())
        return None

    def _ran(self, reason: str) -> None:
        self._note(f"is run, since {reason}")
        if type(reason) is _Refusal and self._session:
            self._session.refused[self._site] = reason

    def _when(self, condition: Node, code: Callable[[], Any]) -> None:
        test = True if condition is ALWAYS else Tensor(condition, resolve())
        branch(test, lambda: code() and None, _nothing, self._functions, self._dead_names)

    def _run(self, items: Iterable[Any], count: Any = None) -> None:
        """The rounds after a `break` that depends on data are branches."""
        session, guarded = self._session, 0
        copies = session.copies if session else 1
        try:
            if session and type(count) is int:
                session.copies *= count
            goes_on = self._goes_on()
            for item in items:
                if goes_on is True:
                    self._body(item)
                elif (guarded := guarded + 1) > _MOST_GUARDED:
                    raise regions.refusal("data decides when this loop ends, and it cannot be captured")
                else:
                    self._when(goes_on.node, lambda item=item: self._body(item))  # type: ignore[misc]
                if (goes_on := self._goes_on()) is False:
                    break
        finally:
            if session:
                session.copies = copies

    # Capturing it.

    def _capture(self, rounds: Rounds | None, enters: Node, can_run: bool) -> None:
        session, device = self._session, resolve()
        assert session is not None
        hints = session.hints.setdefault(self._site, set())
        if rounds and None in hints:
            rounds.pin()
        reached = [*self._functions, *(rounds.arrays if rounds else ())]
        carried, counted = Carried(reached, self._dead, hints, device), _Counted(rounds)

        def round_() -> tuple[Node, Callable[[], Any]]:
            step = counted.new_step()

            def call() -> Any:
                self._body(*[rounds.item(linear(step))] if rounds else [])
                return self._goes_on()

            return step, call

        if self._stop and self._stop not in self._dead:
            stopped = self._stop.get()
            self._stop.set(False)
        try:
            carried.find_fixed_point(round_, lambda: counted.bound)
            if rounds and carried.step in consulted and rounds.pin():
                hints.add(None)
                carried.find_fixed_point(round_, lambda: counted.bound)
            carried.gather(self._since)
        finally:
            if self._stop and self._stop not in self._dead:
                self._stop.set(stopped)
        (last,) = carried.outcome.returned.leaves
        goes_on = last.node or (ALWAYS if last.value else NEVER)
        roots = [*(x.result for x in carried.states), carried.outcome.code, goes_on]
        roots = regions.substituted(roots, carried.unchanged, carried.step.serial)
        placeholders, initial = ([x[n] for x in carried.states] for n in range(2))
        (*results, code, goes_on), _ = with_equal_states_shared(placeholders, initial, roots, carried.step.serial)
        states = [x._replace(result=result) for x, result in zip(carried.states, results)]

        is_counted = rounds is not None and goes_on is ALWAYS and type(self._goes_on()) is bool
        if can_run:
            self._require_worth(carried, counted, roots, is_counted)
        found = self._in_parallel(counted, carried.step, states, code) if is_counted else None
        self._note(f"is captured, and {'its rounds are an axis' if found else 'takes its rounds in turn'}")
        *nodes, code = found or self._in_turn(
            counted, carried.step, states, code, enters, None if is_counted else goes_on
        )
        with checking(device) as checks:
            checks.include(code, carried.outcome.errors)
        if enters is ALWAYS:
            nodes = [x.result if x.result.kind == "constant" else y for x, y in zip(states, nodes)]
        carried.finish(nodes)
        if self._stop and type(stopped) is not bool:
            self._stop.set(Tensor(selected(stopped.node, ALWAYS, truth_node(self._stop.get())), device, True))
        for slot in self._dead:
            slot.set(MISSING)
        if can_run and (counted.bound or 0) <= MOST_RUN:
            session.captured.append((self._site, nodes, carried.gives_numbers))

    def _require_worth(self, carried: Carried, counted: _Counted, roots: Sequence[Node], is_counted: bool) -> None:
        assert self._session is not None
        count = counted.count
        if carried.is_on_host and (count is None or count <= _ON_HOST):
            raise _Short(_HOST_REASON)
        nodes = [x for x in built_since([carried.step], roots) if x.serial > carried.step.serial]
        operations = sum(x.kind not in ("constant", "iota", "view", "input", "pick") for x in nodes)
        is_plain = is_counted and count is not None and not any(x.kind in ("loop", "put", "update") for x in nodes)
        if is_plain and (count or 0) <= _FEW_OPERATIONS // (max(operations, 1) * self._session.copies):
            raise _Short("it is short")

    def _in_parallel(self, counted: _Counted, step: Node, states: Sequence[State], code: Node) -> list[Node] | None:
        body = built_since([step], [code, *(x.result for x in states)])
        if any(x.serial > step.serial and externals(x) for x in body):
            return None
        if counted.bound or type(counted.count) is TracedNumber:
            states, code = by_rows(step, states, bare(code))
        if type(counted.count) is TracedNumber:
            if as_axis(step, None, max(counted.count.value, 2), states, code) is None:
                return None
            return as_axis(step, None, counted.count.pin(), states, code)
        is_known = type(counted.count) is int
        return as_axis(step, None if is_known else counted.node, counted.bound, states, code) if counted.bound else None

    def _in_turn(
        self, counted: _Counted, step: Node, states: list[State], code: Node, enters: Node, goes_on: Node | None
    ) -> list[Node]:
        """The last states, and the code of the first round that fails. That round ends a loop with a condition."""
        first, flag, given = context.placeholder((), PASSED.dtype), context.placeholder((), bool_), len(states)
        fails = NEVER if code is PASSED else failed(code)
        kept = (
            PASSED
            if code is PASSED
            else selected(fails, selected(compare("equal", first, PASSED.value), bare(code), first), first)
        )
        forwarding = Forwarding(step, states, [kept, also(goes_on or ALWAYS, negated(fails))])
        states, (kept, continues) = list(forwarding.states), forwarding.others
        if code is not PASSED:
            states.append(State(first, PASSED, kept))
        if goes_on is not None:
            goes_on = continues
            if counted.count is not None:
                following = graph.elementwise("add", step, graph.constant(1, int64))
                goes_on = also(goes_on, graph.elementwise("less", following, counted.node))
            states = [*states, State(flag, also(enters, regions.alive()), goes_on)]
        count, condition = (counted.node, None) if goes_on is None else (graph.UNCOUNTED, flag)
        placeholders, initial, results = ([x[n] for x in states] for n in range(3))
        most = None if counted.bound is None else max(counted.bound, 2)
        node = build_loop(count, step, placeholders, initial, results, condition, most)
        node.origin = node.origin or origin_of(self._site)
        node = with_room(markers.stripped(node), resolve())
        found = [graph.pick(node, place) for place in range(len(states) - (goes_on is not None))]
        return [*forwarding.last(found, given), found[-1] if code is not PASSED else PASSED]


def truth_node(x: Any) -> Node:
    return x.node if type(x) is Tensor else ALWAYS if x else NEVER


class _Counted:
    """A loop's number of rounds, which may become known between two traces."""

    def __init__(self, rounds: Rounds | None) -> None:
        self._rounds = rounds

    def new_step(self) -> Node:
        count = self.count = self._rounds.count() if self._rounds else None
        self.node = (
            graph.UNCOUNTED
            if count is None
            else length_node(count)
            if type(count) is Linear
            else argument_node(count, int64)
        )
        bound = count.greatest() if type(count) is Linear else count if type(count) is int else math.inf
        self.bound: int | None = int(bound) if bound <= _MOST_BOUND else None
        step = context.placeholder((), int64)
        intervals.note_step(step, graph.constant(count, int64) if type(count) is int else self.node)
        return step
