"""Traces a loop's body or a branch once, notes all that it did, and undoes that."""

from __future__ import annotations

import copy
import dis
import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..errors import TensorcError
from ..ir import graph
from ..ir.extents import ALWAYS
from ..ir.graph import Node, Origin
from ..ir.walk import walk
from ..ops.ragged import positions
from ..ops.ragged.array import Ragged
from ..runtime.device import Device
from ..tensor import context
from ..tensor.cells import Cell
from ..tensor.checks import PASSED, Error, collecting
from ..tensor.context import NoValue
from ..tensor.tensor import Tensor
from ..tensor.windows import Window
from ..tracing import containers
from ..tracing.environment import Environment
from ..tracing.generators import no_draws
from ..tracing.state import MISSING, Slot
from . import aliases
from .values import Snapshot


class Region(context.Scope):
    """Writes to older cells stop here. Whoever traces it repeats them outside, once it knows their conditions."""

    is_captured = True

    def __init__(self) -> None:
        super().__init__(lambda _: None)
        self.before: dict[Cell, tuple[Node | None, int]] = {}
        self.stand_ins: dict[Cell, Node] = {}

    def before_write(self, cell: Cell) -> None:
        if cell.serial < self.first_serial and cell not in self.before:
            self.stand_in(cell, context.placeholder(cell.shape, cell.dtype))

    def stand_in(self, cell: Cell, placeholder: Node) -> None:
        self.before[cell], self.stand_ins[cell] = (cell.node, cell.version), placeholder
        cell.restate(placeholder)

    def read(self, window: Window, cell: Node) -> Node:
        return positions.read(window, cell)

    def written(self, window: Window, cell: Node, value: Node) -> Node:
        return positions.written(window, cell, value)


class Outcome(NamedTuple):
    returned: Snapshot
    values: dict[Slot, Snapshot]
    """Of the variables, attributes and items that it was given or has set."""
    stand_ins: dict[Cell, Node]
    written: dict[Cell, Node]
    """The new elements of older cells, from their stand-ins."""
    code: Node
    errors: list[Error]
    reached: dict[Cell, str]
    """The cells that it has a name for."""


def variables(functions: Iterable[Any]) -> dict[str, Slot]:
    """The variables of the function around these, by name."""
    pairs = [zip(x.__code__.co_freevars, x.__closure__ or ()) for x in functions if hasattr(x, "__closure__")]
    return {name: Slot(cell, None, name) for each in pairs for name, cell in each}


def trace(
    call: Callable[[], Any],
    functions: Sequence[Any],
    device: Device,
    dead: Iterable[Slot] = (),
    given: Mapping[Slot, Any] = {},
    choose: Callable[[dict[Cell, str]], Mapping[Cell, Node]] = lambda _: {},
) -> Outcome:
    """`call` runs `functions`, whose slots hold the `given` values. `choose` has stand-ins for cells they reach."""
    dead = set(dead)
    originals = {slot: slot.get() for slot in (*given, *dead)}
    outer, region, environment = aliases.current(), Region(), None
    token = context.tracing.set(region)
    try:
        for slot in originals:
            slot.set(given.get(slot, MISSING) if slot not in dead else originals[slot])
        environment = Environment(functions)
        environment.require_no_stream("a loop or a branch")
        reached = _reached(environment) | _logs(region)
        region.aliases = outer.among(reached)
        for cell, placeholder in choose(reached).items():
            region.stand_in(cell, placeholder)
        draws = no_draws("a loop or a branch", environment.generators, environment.names_random, is_kept=False)
        with draws, collecting() as checks:
            returned = Snapshot.of(call(), device)
            changed = [slot for slot in _changed(environment) if slot not in dead]
            values = {slot: Snapshot.of(slot.get(), device) for slot in (*given, *changed)}
            code = checks.code()
        written = {cell: cell.current() for cell, (_, version) in region.before.items() if cell.version != version}
        return Outcome(returned, values, region.stand_ins, written, code, checks.errors * (code is not PASSED), reached)
    finally:
        context.tracing.reset(token)
        if environment is not None:
            environment.restore()
            for memory in environment.memories:
                memory.restore()
        for slot, value in originals.items():
            slot.set(value)
        for cell, (node, version) in region.before.items():
            cell.restate(node)
            cell.version = version


def _reached(environment: Environment) -> dict[Cell, str]:
    tensors: list[tuple[Any, Tensor]] = [(x, x) for x, _ in environment.tensors]
    tensors += [(x, x.source) for x in environment.reached.values() if type(x) is Ragged]
    return {y._cell.base or y._cell: environment.label_of(x) for x, y in tensors}


def _logs(scope: context.Scope) -> dict[Cell, str]:
    if scope.checks is None:
        return _logs(scope.outer) if scope.outer else {}
    return {scope.checks.log: "<log>"} if scope.checks.log else {}


def refusal(what: str) -> NoValue:
    file, line = context.user_line()
    return NoValue(f"{file}:{line}: {what}")


def _changed(environment: Environment) -> list[Slot]:
    """A container must keep its keys, and NumPy's arrays their elements."""
    for memory in environment.memories:
        if type(memory.array) is not Tensor and not memory.is_unchanged():
            raise refusal(f"it assigns into {environment.label_of(memory.array)}, which is NumPy's array and no tensor")
    found, sized = [], {id(x): parts for _, x, parts in environment.containers}
    for label, holder, edit, _, _ in environment.changes():
        keys = sized.get(id(holder))
        if edit.appends or (keys is not None and (edit.removed or not set(edit.keys) <= keys.keys())):
            problem = f"it adds to or takes from {label.partition('[')[0]}, which is one of Python's containers"
            raise refusal(f"{problem}. To collect values, write them into an array that has room for all")
        for key in (*edit.keys, *edit.removed):
            found.append(Slot(holder, key, label if keys is None else label.rpartition("[")[0] + f"[{key!r}]"))
    return found


def substituted(roots: Sequence[Node], values: Mapping[Node, Node], since: int) -> list[Node]:
    """As `graph.replace`, in what has been built `since` a serial, and in the views that it reads."""
    done: dict[Node, Node] = {}

    def is_kept(x: Node) -> bool:
        return x in values or (x.serial < since and x.kind != "view")

    for x in walk(roots, stop=is_kept):
        done[x] = values.get(x, x) if is_kept(x) else graph.rebuild(x, tuple([done[arg] for arg in x.args]))
    return [done[x] for x in roots]


def deferred(error: Exception) -> Error:
    """An error of code that may never run, to raise if it does. tensorc's own refusals are raised at once."""
    if isinstance(error, RecursionError) and not hasattr(error, "__notes__"):
        error.add_note("Both sides of a branch on data are traced, so a recursion that data ends must be a loop.")
    if isinstance(error, (TensorcError, RecursionError, MemoryError)):
        raise error
    origin, is_meant = context.user_line(), False
    frames = error.__traceback__
    while frames is not None:
        code = frames.tb_frame.f_code
        if is_meant := containers.author(code.co_filename) is not containers.Author.PLATFORM:
            origin = Origin(code.co_filename, frames.tb_lineno)
            is_meant = code.co_code[frames.tb_lasti] == dis.opmap["RAISE_VARARGS"]
        frames = frames.tb_next
    is_doubtful = not (is_meant or _is_certain(error))
    return Error(functools.partial(_again, error.with_traceback(None), is_doubtful), str(error), origin)


def _is_certain(error: Exception) -> bool:
    """Whether Python would raise it too, with numbers in the place of what is traced."""
    if isinstance(error, AttributeError):
        return not any(hasattr(kind, error.name or "") for kind in (int, float, complex, np.ndarray))
    return isinstance(error, (IndexError, ZeroDivisionError, NameError))


def _again(error: Exception, is_doubtful: bool, message: str) -> Exception:
    again = error.__class__.__new__(error.__class__)
    again.args = error.args
    vars(again).update(copy.copy(vars(error)), is_doubtful=is_doubtful)
    return again


def alive() -> Node:
    """Whether no `raise` has been met on the way here. A loop that it was to guard against must not begin."""
    scope = context.tracing.get()
    return ALWAYS if scope is None or scope.alive is None else scope.alive
