"""A loop's body, or a function under `vmap`, is traced once and runs many times: it must change nothing outside."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any, NoReturn

from ..errors import TraceError
from ..runtime.device import Device
from ..tensor import context
from ..tensor.cells import Cell
from ..tensor.checks import Checks
from .environment import Change, Environment
from .generators import no_draws
from .trace import tracing


@contextlib.contextmanager
def traced_once(name: str, functions: Sequence[Any], device: Device) -> Iterator[Checks]:
    """As `tracing`. If the block changes what `functions` can reach, that is put back, and is a `TraceError`."""
    environment = Environment(functions)
    environment.require_no_stream(name)

    def refuse(label: str, kind: str) -> NoReturn:
        file, line = context.user_line()
        raise TraceError(
            f"{file}:{line}: {name} assigns into {label}, {kind} from outside it. It is traced once, so make that "
            "part of the state or of the results, and return it"
        )

    def refuse_write(cell: Cell) -> None:
        refuse(environment.label_of_cell(cell) or "one of its operands", "a tensor")

    with (
        no_draws(name, environment.generators, environment.names_random, is_kept=False),
        tracing(device, refuse_write) as checks,
    ):
        yield checks
    for change in environment.changes():
        if not _is_bookkeeping(change):
            environment.restore()
            refuse(change.label, "a variable")
    for memory in environment.memories:
        if not memory.is_unchanged():
            memory.restore()
            refuse(environment.label_of(memory.array), "an array")


def _is_bookkeeping(change: Change) -> bool:
    """To add to a log or fill a cache gives no step a value of another's. To set a flag or a count may."""
    return change.edit.appends or (change.fills_gap and not any(type(x) in (bool, int, str) for x in change.values))
