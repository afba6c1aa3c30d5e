"""Telling a program, once, that one of its loops would gain greatly from `jit`."""

from __future__ import annotations

import dis
import warnings
from collections.abc import Sequence
from types import FrameType

from ..errors import PerformanceWarning
from ..ir.graph import Node
from ..ir.walk import walk
from ..runtime.device import Buffer
from . import context

SMALL = 1 << 15
"""Elements that a kernel visits in about the time that it takes to build a lazy operation."""
MANY_OPERATIONS = 10_000
_MANY_LAZY_OPERATIONS = 30_000

_has_warned = False


def note_read(outputs: Sequence[Node], results: Sequence[Buffer]) -> None:
    """A loop that stays lazy shows itself by the long history of its state."""
    if results[0].history > _MANY_LAZY_OPERATIONS and not _has_warned:
        for result in results:
            result.history = 0
        if all(node.size <= SMALL for node in walk(outputs)):
            advise_jit()


def advise_jit() -> None:
    """Warn, once in a process, at the head of the user's loop that is running."""
    global _has_warned
    if _has_warned:
        return
    _has_warned = True
    frames = context.user_frames()
    frame, line = next(((x, line) for x in frames if (line := _loop_head(x))), (frames[0], frames[0].f_lineno))
    message = (
        "this loop runs thousands of small operations, each of which costs far more to start than to compute. "
        "Put @tc.jit on the function that holds it."
    )
    warnings.warn_explicit(message, PerformanceWarning, frame.f_code.co_filename, line, frame.f_globals.get("__name__"))


def _loop_head(frame: FrameType) -> int | None:
    """The first line of the outermost loop that a frame is in."""
    code = list(dis.get_instructions(frame.f_code))
    spans = [range(x.argval, x.offset + 1) for x in code if "JUMP_BACKWARD" in x.opname]
    inside = [x.positions for x in code for span in spans if frame.f_lasti in span and x.offset in span]
    return min((x.lineno for x in inside if x and x.lineno), default=None)
