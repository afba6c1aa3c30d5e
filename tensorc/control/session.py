"""One trace in which control flow is captured: what happened to each loop, and which must be run in a second try."""

from __future__ import annotations

import contextlib
import dataclasses
import types
from contextvars import ContextVar
from typing import Any

from ..ir.graph import Node, Origin
from ..ir.walk import walk
from ..scoped import scoped
from ..tensor.checks import BeyondTrace
from ..tensor.context import NoValue

MOST_RUN = 1 << 17
"""The rounds of a loop that is run only because some error may be due to its capture."""

Site = types.CodeType
"""A loop is known by the code of its body."""


@dataclasses.dataclass
class Lessons:
    """What the traces of one function have taught."""

    run: dict[Site, str] = dataclasses.field(default_factory=dict)
    """The loops that must be run, and why."""
    runs_all: bool = False
    """So must every loop that can be, if it is not very long."""
    makes_tensors: bool = False
    """NumPy's functions that make arrays make tensors instead."""


class Session:
    def __init__(self, lessons: Lessons, flow: types.ModuleType) -> None:
        """`flow` is what converted code calls."""
        self.lessons, self.flow = lessons, flow
        self.notes: dict[Origin, str] = {}
        self.hints: dict[Site, set[Any]] = {}
        """What a loop carried when it was last met, so that loops in loops are not traced exponentially often."""
        self.refused: dict[Site, str] = {}
        self.captured: list[tuple[Site, list[Node], bool]] = []
        """The loops that could have been run: their results, and whether some stand for Python's numbers."""
        self.packages: set[str] = set()
        """The installed ones whose functions are converted."""
        self.copies = 1
        """How many times the loops that are being run repeat the code within them."""
        self.has_arrays = False
        """Whether NumPy has made an array."""

    def learn_from(self, error: Exception) -> bool:
        """Whether another try may succeed, where this one has raised."""
        needed = set(walk(error.nodes)) if isinstance(error, NoValue) else None
        blamed = {
            site
            for site, results, gives_numbers in self.captured
            if site not in self.lessons.run and (gives_numbers if needed is None else not needed.isdisjoint(results))
        }
        if self.has_arrays and not self.lessons.makes_tensors and not blamed:
            self.lessons.makes_tensors = True
            return True
        self.lessons.run |= dict.fromkeys(blamed, "later code needs the value of a result")
        return bool(blamed)


current: ContextVar[Session | None] = ContextVar("tensorc_session", default=None)


def capturing(session: Session | None) -> contextlib.AbstractContextManager[Session | None]:
    return scoped(current, session)


def origin_of(site: Site) -> Origin:
    return Origin(site.co_filename, site.co_firstlineno)


def may_go_on(error: BaseException) -> bool:
    """Whether Python might not have ended with this error from a run, so that the loops are worth running."""
    return getattr(error, "is_doubtful", False) or isinstance(error, (OverflowError, TypeError, BeyondTrace))
