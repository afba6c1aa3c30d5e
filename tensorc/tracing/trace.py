"""Running a Python function on tensors that have no elements, to learn the graph that it builds."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from .. import settings
from ..errors import TraceError
from ..ir.graph import Node
from ..ops.operands import tensors
from ..runtime.device import Device
from ..runtime.devices import REFERENCE
from ..scoped import scoped
from ..tensor import context
from ..tensor.cells import Cell
from ..tensor.checks import PASSED, Checks, collecting
from ..tensor.tensor import Tensor
from . import pytree


class Trace(NamedTuple):
    outputs: tuple[Node, ...]
    structure: pytree.Structure
    """How the function nested its results."""
    has_checks: bool


def _refuse_write(cell: Cell) -> None:
    file, line = context.user_line()
    raise TraceError(
        f"{file}:{line} assigns into a tensor from outside a function that is traced once; return the values"
    )


@contextlib.contextmanager
def tracing(device: Device, on_outer_write: Callable[[Cell], None] = _refuse_write) -> Iterator[Checks]:
    """In this block new tensors go to `device`, no graph is computed for being deep, and checks are only collected."""
    scope = context.Scope(on_outer_write)
    with scoped(context.tracing, scope), settings.options(device=device), collecting() as scope.checks:
        yield scope.checks


def trace(function: Callable[..., Any], parameters: Sequence[Node], device: Device = REFERENCE) -> Trace:
    """Call `function` with a tensor for each of `parameters`: nodes from `context.placeholder` or `graph.argument`.

    >>> from tensorc import float32
    >>> trace(lambda x: x * x, [context.placeholder((3,), float32)]).outputs
    (<multiply float32[3]>,)
    """
    with tracing(device) as checks:
        arguments = [Tensor(context.mark_traced(parameter), device) for parameter in parameters]
        leaves, structure = pytree.flatten(function(*arguments))
        outputs = tuple(x.node for x in tensors("a traced function's results", leaves))
    return Trace(outputs, structure, checks.code() is not PASSED)
