"""Room for the record of a loop whose steps are not known in advance. Too little grows for a second try."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, TypeVar

from ..errors import TensorcError
from ..ir import graph
from ..ir.builders import beneath_reshapes
from ..ir.dtypes import int64
from ..ir.graph import Node, Origin
from ..runtime.device import Device
from ..tensor import context
from ..tensor.checks import checking
from . import markers

Code = TypeVar("Code", bound=Callable[..., Any])
_FIRST_BYTES, _FIRST_STEPS, _GROWTH = 1 << 22, 256, 4
_room: dict[Origin | None, int] = {}
"""The steps that the loop of each line has needed."""


class RecordFull(TensorcError):
    def __init__(self, origin: Origin | None, steps: int, message: str) -> None:
        super().__init__(message)
        _room[origin] = max(_room.get(origin, 0), _GROWTH * steps)


def room(origin: Origin | None) -> int | None:
    return _room.get(origin)


def is_counted(node: Node) -> bool:
    """Whether the host knows how many steps a loop takes."""
    return not node.attr.conditional and isinstance(beneath_reshapes(node.args[0]).attr, graph.Number)


def steps_taken(node: Node) -> tuple[Node, Node]:
    """The same loop, with its results in their places, and how many steps it takes. It has no batch."""
    loop = node.attr
    if not loop.conditional:
        return node, node.args[0]
    *states, flag = loop.states
    taken, goes_on = graph.elementwise("add", loop.step, graph.constant(1, int64)), loop.results[-1]
    counter = loop.fresh((), int64)
    last = dataclasses.replace(loop, states=(*loop.states, counter)).fresh((), flag.dtype)
    loop = dataclasses.replace(
        loop,
        states=(*states, flag, counter, last),
        initial=(*loop.initial, graph.constant(0, int64), loop.initial[-1]),
        results=(*loop.results, taken, goes_on),
    )
    counting = graph.loop(loop, node.args[0], node.args[1:])
    counting.origin = counting.origin or node.origin
    return counting, graph.pick(counting, len(states) + 1)


def with_room(node: Node, device: Device) -> Node:
    """A new loop, with a bound on its steps if a gradient may have to record them."""
    loop, origin = node.attr, node.origin
    nbytes = sum(x.nbytes for x in loop.states if x.dtype.kind in "fc")
    if is_counted(node) or not nbytes or not markers.may_be_recorded(node.args):
        return node
    most = room(origin) or max(min(_FIRST_BYTES // nbytes, _FIRST_STEPS), 16)
    if loop.most is not None and loop.most <= max(most, _FIRST_BYTES // nbytes):
        return node
    node = graph.loop(dataclasses.replace(loop, most=most), node.args[0], node.args[1:])
    node.origin = node.origin or origin
    node, taken = steps_taken(node)
    with checking(device) as checks:
        message = f"a loop has taken more than the {most} steps that its gradient has room to record"
        is_full = graph.elementwise("less", graph.constant(most, int64), taken)
        checks.add(is_full, functools.partial(RecordFull, origin, most), message, origin)
    return node


def growing(function: Code) -> Code:
    """For a transformation that raises its errors itself, when no trace is around it."""

    @functools.wraps(function)
    def again_and_again(*args: Any, **keywords: Any) -> Any:
        while True:
            try:
                return function(*args, **keywords)
            except RecordFull:
                if context.tracing.get():
                    raise

    return again_and_again  # type: ignore[return-value]
