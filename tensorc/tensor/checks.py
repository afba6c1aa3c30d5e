"""Errors that depend on data. Outside a trace each is raised at once; a trace collects them, as JAX's checkify does.

The checks of a trace are numbered in program order, and its *code* is one more result: the least number of a check
that fails. That is an ordinary 0-d node, so loops carry it, `vmap` batches it and every device computes it. Types,
messages and lines stay on the host, beside the trace that they belong to.
"""

from __future__ import annotations

import ast
import contextlib
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import NamedTuple

import numpy as np

from ..ir import graph, views
from ..ir.builders import all_of, any_of, where
from ..ir.dtypes import int32, int64
from ..ir.graph import Node, Origin
from ..ir.walk import walk
from ..runtime.device import Buffer, Device
from ..scoped import scoped
from . import context, intervals
from .cells import Cell
from .errstate import raising
from .tensor import Tensor, realize_all

_NO_ERROR = 2**30
PASSED = graph.constant(_NO_ERROR, int32)
"""The code where no check fails."""
_MOST_STORED = 1 << 28
"""Bytes of a result that is stored because it was checked. A larger one may be a broadcast that only feeds a sum."""


class BeyondTrace(ValueError):
    """Python would have gone on, with a value of another type or shape than the trace has."""


class Error(NamedTuple):
    kind: Callable[[str], Exception]
    message: str
    origin: Origin


class Checks:
    """Those of one trace, or of one operation."""

    def __init__(self) -> None:
        self.errors: list[Error] = []
        self.log: Cell | None = None
        """What the trace prints."""
        self._code = PASSED
        """It has the shape of the last check. Folding as they come lets a long graph free each value in its turn."""
        self._fails: list[Node] = []
        """For each part of the code, whether it fails."""
        self._doubtful: dict[Node, int] = {}
        """0-d conditions, many of which are ruled out once a whole loop is known."""

    def add(self, fails: Node, kind: Callable[[str], Exception], message: str, origin: Origin | None = None) -> None:
        """It is an error if any element of `fails` is true."""
        fails = masked(fails)
        if not fails.shape:
            self._doubtful.setdefault(fails, len(self.errors))
        elif fails.size:
            self._fold(where(fails, graph.constant(len(self.errors), int32), PASSED), fails)
        self.errors.append(Error(kind, message, origin or context.user_line()))

    def include(self, code: Node, errors: Sequence[Error]) -> None:
        """Add the checks of an inner trace. Its code may have rows."""
        if code is not PASSED:
            shifted = graph.elementwise("add", bare(code), graph.constant(len(self.errors), int32))
            self._fold(graph.elementwise("minimum", shifted, PASSED), failed(code))
            self.errors += errors

    def _fold(self, code: Node, fails: Node) -> None:
        self._fails.append(fails)
        if self._code is PASSED:
            self._code = code
        else:
            before = self._code if self._code.shape == code.shape else _least(self._code)
            self._code = graph.elementwise("minimum", before, code)

    def code(self) -> Node:
        """The code of the checks so far: `PASSED` itself if none of them can fail."""
        if self._doubtful:
            for fails in intervals.possible(list(self._doubtful)):
                self._fold(where(fails, graph.constant(self._doubtful[fails], int32), PASSED), fails)
            self._doubtful.clear()
        if not self._fails or any(x.shape for x in self._fails):
            return _least(self._code)
        return where(graph.elementwise("seldom", any_of(*self._fails)), self._code, PASSED)


def failed(code: Node) -> Node:
    """Whether a code is not `PASSED`, which is mostly known long before the code is."""
    if code.op != "where" or code.args[2] is not PASSED:
        return graph.elementwise("less", code, PASSED)
    condition, inner, _ = code.args
    return condition if condition.op == "seldom" else all_of(condition, failed(inner))


def bare(code: Node) -> Node:
    """The same code for lanes, which cannot branch."""
    is_wrapped = code.op == "where" and code.args[0].op == "seldom" and code.args[2] is PASSED
    return code.args[1] if is_wrapped and code.args[1].kind != "constant" else code


def _least(code: Node) -> Node:
    return graph.reduce_with("minimum", "min", code, tuple(range(len(code.shape))), _NO_ERROR) if code.shape else code


_collecting: ContextVar[Checks | None] = ContextVar("tensorc_checks", default=None)
_mask: ContextVar[Node | None] = ContextVar("tensorc_checked_elements", default=None)


def only_where(mask: Node) -> contextlib.AbstractContextManager[Node]:
    """The elementwise operations of this block have no errors where the bools of `mask` are false."""
    return scoped(_mask, mask)


def masked(fails: Node) -> Node:
    if (mask := _mask.get()) is None:
        return fails
    shape = np.broadcast_shapes(mask.shape, fails.shape)
    return all_of(views.broadcast(mask, shape), views.broadcast(fails, shape))


def collecting() -> contextlib.AbstractContextManager[Checks]:
    """Gather the checks of a block. They are forgotten unless their code is given to `report`."""
    return scoped(_collecting, Checks())


@contextlib.contextmanager
def checking(device: Device, *results: Tensor) -> Iterator[Checks]:
    """Where an operation adds its checks. Outside a trace they are run as the block ends."""
    outer = _collecting.get()
    checks = outer or Checks()
    yield checks
    if outer is None:
        report(checks.code(), checks.errors, device, results)


def report(code: Node, errors: Sequence[Error], device: Device, results: Sequence[Tensor] = ()) -> None:
    """Hand the code to the trace around, or else compute it and raise its error.

    `results` are then computed with it, unless the checks are only a side matter of single numbers.
    """
    if code is PASSED:
        return
    if (outer := _collecting.get()) is not None:
        return outer.include(code, errors)
    shares_work = raising() or any(node.shape for node in walk([code]))
    found = Tensor(_least(code), device)
    realize_all([found, *[x for x in results if shares_work and x.nbytes <= _MOST_STORED]])
    raise_first(found.node.attr, errors)


def as_fault(code: Node) -> Node:
    """A node whose kernel sets the fault flag if a check fails: a saved program has no host to raise an error."""
    return graph.gather(views.positions((1,), 0), [graph.cast(failed(code), int64)])


def raise_first(code: Buffer, errors: Sequence[Error]) -> None:
    """Wait for a code, and raise its error. It comes before any bad index, which a bad value may have caused."""
    number = int(code.device.download(code, (), int32))
    if number < _NO_ERROR:
        kind, message, origin = errors[number]
        _raise_at(kind(f"{message} ({origin.file}:{origin.line})"), origin)


def _raise_at(error: Exception, origin: Origin) -> None:
    """Its traceback ends at the user's line, which ran when it was traced."""
    statement = ast.parse("raise error")
    for node in ast.walk(statement):
        vars(node).update(lineno=origin.line, end_lineno=origin.line, col_offset=-1, end_col_offset=-1)
    exec(compile(statement, origin.file, "exec").replace(co_name="<kernel>"), {"error": error})
