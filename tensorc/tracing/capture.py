"""One trace of a jitted function: its graph, what it did with its numbers, and every effect that it had."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ..control.calls import callee
from ..control.session import Session, capturing
from ..errors import TraceError
from ..ir import graph
from ..ir.dtypes import as_dtype
from ..ir.external import externals
from ..ir.graph import Node
from ..ir.walk import walk
from ..ops.conversion import asarray
from ..ops.operands import common_device
from ..ops.ragged.array import Ragged
from ..runtime.device import Device
from ..tensor import context
from ..tensor.cells import Cell
from ..tensor.checks import PASSED
from ..tensor.numbers import Tape, TracedNumber
from ..tensor.tensor import Tensor, as_array, realize_all, view_on
from ..transforms import printing
from . import containers
from .arguments import Flat, Log, build, is_number
from .environment import Environment
from .generators import is_generator, no_draws
from .inputs import Inputs, overlap
from .results import Again, Computed, Cut, Given, Item, Known, Replayed, Result, Viewed, Written
from .state import Edit, Slot
from .trace import tracing

_CHEAP_DEPTH = 16
"""A shallower graph that reads no memory, such as a mask, costs less to recompute than to load."""


class Entangled(TraceError):
    """The function writes to memory that it has under two names. Taking both as one input may mend that."""

    def __init__(self, sources: Sequence[int], outside: Sequence[Any] = (), label: str = "another argument") -> None:
        file, line = context.user_line()
        super().__init__(
            f"{file}:{line}: under jit, an argument shares its memory with {label}, and one of them is assigned to. "
            "Pass the whole array once, and slice it inside"
        )
        self.sources, self.outside = sources, outside


class Traced:
    """The `variables` are slots outside the function whose values are the last part of `flat`, like arguments."""

    def __init__(
        self,
        function: Callable[..., Any],
        flat: Flat,
        inputs: Inputs,
        environment: Environment,
        session: Session,
        variables: Sequence[Slot] = (),
    ) -> None:
        self._inputs, self._environment, self._tape = inputs, environment, Tape(inputs.numbers)
        self._first_serial, self._outputs = graph.next_serial(), dict[Node, int]()
        self._wholes = [self._stand_in(source) for source in inputs.sources]
        placeholders = [x.node for x in self._wholes]
        self._sources = {x._cell: number for number, x in enumerate(self._wholes)}
        self._before: dict[Cell, tuple[Node | None, int]] = {}
        self._failure: Entangled | None = None
        self.identities: dict[int, int] = {}
        """The `id` that the function has seen for some places among the call's leaves and then its objects."""
        self.viewed: set[int] = set()
        """The sources that some result is a view of."""
        leaves, objects = self._leaves(), list[Any]()
        shapes = {place: x.shape for place, x in enumerate(leaves) if type(x) is Tensor}
        tree = build(flat.outline, iter(leaves), objects)
        (args, names, named), values = tree if variables else (tree, ())
        originals, contents = [slot.get() for slot in variables], [containers.items(x) for x in objects]
        environment.require_no_stream("a jitted function")
        try:
            for slot, value in zip(variables, values):
                slot.set(value)
            environment.accept(dict(zip(variables, values)))
            watch = no_draws("a jitted function", environment.generators, environment.names_random)
            pairs = zip((*leaves, *objects), (*inputs.leaves, *flat.objects))
            self._originals = {id(x): (place, id(y)) for place, (x, y) in enumerate(pairs) if not is_number(x)}
            with watch, self._true_identities(), tracing(inputs.device, self._before_write) as checks:
                self._offer_originals(objects, flat.objects)
                with capturing(session):
                    returned = callee(function, packages=True)(*args, **dict(zip(names, named)))
                if self._failure is not None:  # the function has caught it
                    raise self._failure
                for cell in self._sources:  # another thread's writes come through no scope
                    if cell.version:
                        self._before_write(cell)
                self._note_effects(returned, leaves, objects, contents)
                code, logs = checks.code(), printing.logged(checks)
                self.log = self._output(logs[0]) if logs else None
                """The output that has what it prints."""
        finally:
            self._tape.has_ended = True
            environment.restore()
            for slot, value in zip(variables, originals):
                slot.set(value)
            environment.forget_accepted()
            for cell, (node, version) in self._before.items():
                cell.restate(node)
                cell.version = version
        self.reshaped = {place: leaves[place].shape for place, old in shapes.items() if leaves[place].shape != old}
        """The leaves whose `shape` it has assigned to."""
        self.errors = [] if code is PASSED else checks.errors
        """If there are any, one more output comes last: the code that says which to raise."""
        self.layouts = [(node.shape, node.dtype) for node in self._outputs]
        outputs = [*self._outputs, *[code] * bool(self.errors)]
        self.steps = tuple(self._tape.steps)
        self.own = {node: place for place, node in enumerate(placeholders)}
        """Where each placeholder's value lies among a call's buffers and then its scalars."""
        self.own.update({node: len(placeholders) + slot for node, slot in self._tape.slots.items()})
        context.require_values(node for node in walk(outputs) if not node.args and node not in self.own)
        self.outputs = _with_captures_computed(outputs, self._first_serial, self.device)

    @contextlib.contextmanager
    def _true_identities(self) -> Iterator[None]:
        """Code that calls `id` on a stand-in gets that of the caller's object, and the trace holds for that alone."""

        def true_id(x: object) -> int:
            place, original = self._originals.get(id(x), (None, id(x)))
            if place is not None:
                self.identities[place] = original
            return original

        scopes = [x for x in self._environment.users_of_id.values() if x.setdefault("id", true_id) is true_id]
        try:
            yield
        finally:
            for scope in scopes:
                del scope["id"]

    def _offer_originals(self, copies: Sequence[Any], originals: Sequence[Any]) -> None:
        """A callback runs on the caller's own containers, and the trace then holds for those alone."""
        scope, own = context.tracing.get(), {id(x): y for x, y in zip(copies, originals)}

        def original(x: Any) -> Any:
            if id(x) in own:
                place, identity = self._originals[id(x)]
                self.identities[place] = identity
            return own.get(id(x), x)

        assert scope is not None
        scope.original = original

    def _stand_in(self, source: Any) -> Tensor:
        x = Tensor(context.placeholder(source.shape, as_dtype(source.dtype)), self._inputs.device)
        return x if type(source) is Cell and not (source.is_array or source.base) else as_array(x)

    def _leaves(self) -> list[Any]:
        numbers, sources, links = iter(self._tape.arguments), self._inputs.leaf_places(), self._inputs.links
        leaves = [self._wholes[sources[n]] if n in sources else next(numbers) for n in range(len(self._inputs.leaves))]
        made: dict[int, Tensor] = {}
        for place, (_, window) in links.items():
            if window is not None:
                leaves[place] = made.setdefault(id(self._inputs.leaves[place]), view_on(leaves[place]._cell, window))
        return leaves

    def _before_write(self, cell: Cell) -> None:
        if cell in self._before:
            return
        inputs, number = self._inputs, self._sources.get(cell)
        if number is None:
            sources = [n for n, source in enumerate(inputs.sources) if overlap(source, cell)]
            self._require_apart(sources, self._environment.overlapping(cell), bool(sources))
        else:
            inputs.require_writable(number)
            sources, outside = inputs.entangled(number, True), self._environment.overlapping(inputs.sources[number])
            self._require_apart(sources, outside, bool(sources or outside))
        self._before[cell] = cell.node, cell.version

    def _require_apart(self, sources: Sequence[int], outside: Sequence[Any], fails: bool) -> None:
        if fails:
            self._failure = Entangled(sources, outside, *[self._environment.label_of(x) for x in outside[:1]])
            raise self._failure

    def _note_effects(self, returned: Any, leaves: list[Any], objects: list[Any], contents: list[Any]) -> None:
        """The objects that edits and results refer to are the call's, then `outside`, and then new ones."""
        changes = self._environment.changes()
        self.outside = [*self._environment.mutable_objects(), *(change.holder for change in changes)]
        self.edits: list[tuple[int, Edit]] = []
        values = []
        for place, (x, before) in enumerate(zip(objects, contents)):
            after = containers.items(x)
            if edit := Edit.between(before, after):
                self.edits.append((place, edit._replace(appends=type(x) is Log)))
                values.append(tuple([after[key] for key in edit.keys]))
        for place, change in enumerate(changes, len(objects) + len(self.outside) - len(changes)):
            self.edits.append((place, change.edit))
            values.append(tuple(change.values))
        stored = Flat(tuple(values), known=[*objects, *self.outside])
        given_back = Flat(returned, known=stored.objects)
        for x in (*stored.fixed, *given_back.fixed):
            if is_generator(x) and id(x) not in self._environment.reached:
                raise TraceError("a jitted function cannot keep a generator that it makes: all calls would share it")
        self.edits_outline, self.outline, self.first_returned = stored.outline, given_back.outline, len(stored.leaves)
        results = [x if is_number(x) or type(x) is Ragged else asarray(x) for x in given_back.leaves]
        arrays = [x.source if type(x) is Ragged else x for x in (*stored.leaves, *results)]
        computed = [x for x in arrays if type(x) is Tensor and x._cell.serial > self._first_serial]
        self.device = common_device("jit", [*computed, *(Tensor(x.current(), x.device) for x in self._before)])
        self.results = self._describe([*stored.leaves, *results], leaves)
        self.written = {self._sources[x]: self._output(x.current()) for x in self._before if x in self._sources}
        """For each source that it assigns into, the output that has the new elements."""
        self.written_outside = {x: self._output(x.current()) for x in self._before if x not in self._sources}

    def _output(self, node: Node) -> int:
        return self._outputs.setdefault(node, len(self._outputs))

    def _describe(self, values: list[Any], leaves: list[Any]) -> list[Result]:
        """An array that is returned comes back as a tensor, while one that is only stored stays what it is."""
        given = {id(x): place for place, x in reversed(list(enumerate(leaves)))}
        wholes = {x._cell: place for place, x in reversed(list(enumerate(values))) if type(x) is Tensor}
        views = [cell for cell in wholes if cell.base is not None]
        results: list[Result] = []
        earlier: dict[int, int] = {}
        for place, x in enumerate(values):
            is_stored = place < self.first_returned
            if type(x) is TracedNumber:
                results.append(Replayed(self._tape.slot_of(x)))
            elif type(x) is Ragged:
                x = x.compacted()
                lengths = tuple(None if isinstance(n, int) else self._output(n.length) for n in x.extents)
                results.append(Cut(self._output(x.padded().node), lengths))
            elif type(x) is Tensor and x._is_weak:
                results.append(Item(self._output(x.node)))
            elif type(x) is not Tensor:
                results.append(Known(x, isinstance(x, np.ndarray) and id(x) not in self._environment.reached))
            elif id(x) in given and (is_stored or type(self._inputs.leaves[given[id(x)]]) is Tensor):
                results.append(Given(given[id(x)]))
            elif x._cell in self._sources and x._cell in self._before and id(x) in given:
                results.append(Written(self._sources[x._cell], self._output(x.node)))
            elif x._cell.serial < self._first_serial:
                results.append(Known(x))
            elif earlier.setdefault(id(x), place) != place:
                results.append(Again(earlier[id(x)]))
            else:
                results.append(self._computed(x, wholes, views, is_stored))
        return results

    def _computed(self, x: Tensor, wholes: dict[Cell, int], views: list[Cell], is_stored: bool) -> Result:
        """A view stays one if the caller can reach the same elements in another way."""
        cell, output = x._cell, self._output(x.node)
        base: Any = cell.base
        if base in self._sources:
            base = self._sources[base]
            if type(self._inputs.sources[base]) is not Cell and not (is_stored or cell.base in self._before):
                return Computed(output, True)
            self.viewed.add(base)
            self._require_apart(sources := self._inputs.entangled(base, False), (), bool(sources))
        elif base is None or base.serial > self._first_serial:
            if base in wholes:
                base = Again(wholes[base])
            elif any(y is not cell and y.base is base and y.layout.may_overlap(cell.layout) for y in views if base):
                base = Computed(self._output(base.current()), False)
            else:
                return Computed(output, cell.is_array or base is not None)
        shifts = tuple((self._output(node), step) for node, step in cell.layout.shifts)
        return Viewed(base, cell.layout._replace(shifts=()), shifts, output)


def _with_captures_computed(outputs: Sequence[Node], first_serial: int, device: Device) -> tuple[Node, ...]:
    """Compute the lazy tensors that the function closed over now, so that each call does not."""

    def is_captured(node: Node) -> bool:
        if node.serial > first_serial or not node.args or node.kind in ("view", "reduce", "scan"):
            return False
        return node.depth > _CHEAP_DEPTH or any(each.kind == "input" or externals(each) for each in walk([node]))

    captured = {node: Tensor(node, device) for node in walk(outputs, stop=is_captured) if is_captured(node)}
    realize_all(captured.values())
    return graph.replace(outputs, {node: tensor.node for node, tensor in captured.items()})
