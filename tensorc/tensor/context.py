"""Where an expression is being built: on which line of the user's code, and whether inside a trace."""

from __future__ import annotations

import contextlib
import os
import sys
import traceback
import weakref
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from types import FrameType
from typing import TYPE_CHECKING, Any

import numpy as np

from ..errors import TraceError
from ..ir import graph
from ..ir.dtypes import DType
from ..ir.external import first_turn
from ..ir.graph import Node, Origin, Parameter
from ..ir.index import Shape

if TYPE_CHECKING:
    from .cells import Cell
    from .checks import Checks
    from .windows import Window

_OURS: tuple[str, ...] = (
    os.path.dirname(os.path.dirname(__file__)) + os.sep,
    os.path.dirname(np.__file__) + os.sep,
    contextlib.__file__,
)
_placeholders: weakref.WeakSet[Node] = weakref.WeakSet()


class Scope:
    """One trace. It is told before its code writes to a tensor that is older than it."""

    is_captured = False
    """It is the body of one of Python's own loops or branches, and may never run: so no kernel may find a fault."""
    checks: Checks | None = None
    """Its own, unless it is captured."""
    aliases: Any = None
    """The cells that are the same array if some branch was taken."""
    original: Callable[[Any], Any] | None = None
    """If it works on copies of its caller's containers: from each of those to the caller's own."""

    def __init__(self, on_outer_write: Callable[[Cell], None]) -> None:
        self.first_serial, self.outer, self._on_outer_write = graph.next_serial(), tracing.get(), on_outer_write
        self.alive: Node | None = self.outer.alive if self.outer else None
        """If some branches before have raised: whether none of those was taken."""

    def before_write(self, cell: Cell) -> None:
        if cell.serial < self.first_serial:
            self._on_outer_write(cell)
            if self.outer is not None:
                self.outer.before_write(cell)

    def after_write(self, cell: Cell) -> None:
        if self.aliases:
            self.aliases.pass_on(cell)

    def read(self, window: Window, cell: Node) -> Node:
        return window.read(cell)

    def written(self, window: Window, cell: Node, value: Node) -> Node:
        return window.written(cell, value)


tracing: ContextVar[Scope | None] = ContextVar("tensorc_tracing", default=None)


in_loop_body: ContextVar[bool] = ContextVar("tensorc_in_loop_body", default=False)
"""Of `fori_loop` and its kin, where tensorc's functions of Python's numbers give such numbers again."""


def pass_over(*prefixes: str) -> None:
    """Files whose names begin so are not the user's either: they are a framework's, which calls tensorc."""
    global _OURS
    _OURS += prefixes


def user_line(depth: int = 1) -> Origin:
    """The innermost frame that is neither tensorc's nor NumPy's. It is at least `depth` calls away."""
    try:
        frame = sys._getframe(depth)
    except ValueError:  # a thread that was started on one of tensorc's functions
        frame = sys._getframe(1)
    while (file := frame.f_code.co_filename).startswith(_OURS) and frame.f_back is not None:
        frame = frame.f_back
    return tuple.__new__(Origin, (file, frame.f_lineno))


def user_frames() -> list[FrameType]:
    """All such frames, from the innermost."""
    return [x for x, _ in traceback.walk_stack(sys._getframe()) if not x.f_code.co_filename.startswith(_OURS)]


def placeholder(shape: Shape, dtype: DType, kind: str = "input") -> Node:
    """A new "input" or "scalar" that has no value."""
    return mark_traced(graph.make(kind, (), Parameter(), shape, dtype))


def mark_traced(leaf: Node) -> Node:
    """Make it a `TraceError` to read whatever is computed from `leaf`."""
    _placeholders.add(leaf)
    return leaf


def is_placeholder(leaf: Node) -> bool:
    return leaf in _placeholders


def is_traced(nodes: Iterable[Node]) -> bool:
    """Whether any of `nodes` is computed from a placeholder, or from a callback that was written in the trace."""
    outermost = tracing.get() if graph.live_externals else None
    while outermost and outermost.outer:
        outermost = outermost.outer
    waiting, seen = list(nodes) if _placeholders or outermost else [], set[Node]()
    while waiting:
        if (node := waiting.pop()) not in seen:
            if not node.args and node in _placeholders:
                return True
            if outermost and (first_turn(node) or 0) > outermost.first_serial:
                return True
            seen.add(node)
            waiting += node.args
    return False


def is_captured() -> bool:
    return (scope := tracing.get()) is not None and scope.is_captured


def require_static_shape(name: str, nodes: Iterable[Node]) -> None:
    """For an operation whose result has a shape that depends on the elements of `nodes`."""
    if tracing.get() and is_traced(nodes):
        file, line = user_line()
        raise TraceError(
            f"{file}:{line}: the shape of {name} depends on the data, and under jit, grad or vmap every shape is "
            "fixed before there are any. Keep the shape with tc.where(mask, x, 0), or do this step outside."
        )


def require_reshapable(cell: Cell) -> None:
    """A later call would not repeat an assignment to the shape of a tensor that is no argument."""
    if (scope := tracing.get()) and cell.serial < scope.first_serial:
        if not scope.is_captured and is_traced([cell.current()]):
            return
        file, line = user_line()
        raise TraceError(f"{file}:{line} assigns to the shape of a tensor from outside a traced function; use reshape")


class NoValue(TraceError):
    def __init__(self, message: str, nodes: Iterable[Node] = ()) -> None:
        super().__init__(message)
        self.nodes = list(nodes)


def require_values(nodes: Iterable[Node]) -> None:
    if not is_traced(nodes := list(nodes)):
        return
    file, line = user_line()
    if tracing.get():
        raise NoValue(
            f"{file}:{line} asks for the value of a traced tensor, which has only a shape and a dtype. To index an "
            "array or a list with it, make that a tensor, as in tc.asarray(table)[i]; for a size or an axis, pass a "
            "Python int; to make an array of some, tc.asarray([a, b]); to read it, return it. Python's if, for and "
            "while take one only under tc.jit, in functions with source; elsewhere write tc.where, tc.cond, "
            "tc.fori_loop or tc.while_loop.",
            nodes,
        )
    raise TraceError(f"{file}:{line} uses a tensor that escaped from a traced function; return it from there instead")
