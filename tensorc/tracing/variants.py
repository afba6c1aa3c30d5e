"""A trace, ready to launch and to repeat its effects. It keeps no graph."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..control.session import may_go_on
from ..ir import graph
from ..ir.builders import beneath_reshapes, checks_indices
from ..ir.dtypes import DType
from ..ir.external import host_calls
from ..ir.graph import Node
from ..ir.index import Shape
from ..ir.updates import beneath_small_writes
from ..ir.walk import walk
from ..runtime import execute
from ..runtime.device import Buffer
from ..runtime.runner import picker
from ..tensor.checks import raise_first
from ..tensor.tensor import over
from ..transforms import printing
from ..transforms.capacity import RecordFull
from .arguments import build
from .capture import Traced
from .environment import Environment
from .inputs import Inputs
from .results import Again, Computed, Cut, Run, Viewed


class _Nodes(dict[int, Node]):
    """Of a call's outputs. One that is only written to an argument needs none."""

    def __init__(self, buffers: Sequence[Buffer], layouts: Sequence[tuple[Shape, DType]]) -> None:
        self._buffers, self._layouts = buffers, layouts

    def __missing__(self, output: int) -> Node:
        return self.setdefault(output, graph.input_(self._buffers[output], *self._layouts[output]))


class Variant:
    def __init__(self, traced: Traced, environment: Environment, inputs: Inputs, has_loops: bool) -> None:
        """If it `has_loops`, some that it has captured could be run instead. That would repeat its callbacks."""
        self.has_loops, self._log = has_loops and not host_calls(walk(traced.outputs)), traced.log
        self.environment, self.holds = environment, environment.guard()
        self.device, self.steps, self.errors, self.layouts = traced.device, traced.steps, traced.errors, traced.layouts
        self.outline, self.edits_outline, self.edits = traced.outline, traced.edits_outline, traced.edits
        self.results, self.first_returned, self.outside = traced.results, traced.first_returned, traced.outside
        self.written, self.written_outside, self.viewed = traced.written, traced.written_outside, traced.viewed
        self.reshaped = traced.reshaped
        self._identities, arrays = traced.identities, [x for x, _ in environment.tensors]
        self._outside_ids = frozenset(map(id, (*self.outside, *arrays, *(x.array for x in environment.memories))))
        self._in_order = sorted(enumerate(self.results), key=lambda entry: {Viewed: 1, Again: 2}.get(type(entry[1]), 0))
        """A view comes after its base, and a repeat after what it repeats."""
        self.donated = donated(traced, inputs)
        own = dict(traced.own)
        donors = [node for node, place in own.items() if place in self.donated]
        self.run, needed = execute.prepare(traced.outputs, self.device, donors)
        fixed = [leaf for leaf in needed if leaf not in own]
        self.fixed = [graph.leaf_value(leaf) for leaf in fixed]
        own.update({leaf: place - len(fixed) for place, leaf in enumerate(fixed)})
        self.arguments = picker([own[leaf] for leaf in needed])
        """Takes the runner's arguments from a call's buffers, then its scalars, then `fixed`."""
        has_effects = bool(self.written or self.written_outside or self.edits or self.viewed or self.reshaped)
        self._checks_first = has_effects and not self.device.is_accelerator and checks_indices(traced.outputs)
        """A bad index is raised before the results reach the caller's state, where waiting for that costs little."""
        self.suits_any = not (has_effects or self._outside_ids or self._identities)
        is_plain = not has_effects and self.results == [Computed(n, False) for n in range(len(self.layouts))]
        self._plain_outputs = [(*layout, self.device) for layout in self.layouts] if is_plain else []
        """If the results are just the outputs, in their order, what makes each a tensor."""
        self.is_direct = is_plain and self.suits_any and not (self.errors or self.steps or inputs.numbers)
        """A call needs only its arguments' buffers."""

    def is_stale(self) -> bool:
        """Whether something that the function read from outside itself has changed."""
        return self.holds is not None and not self.holds()

    def suits(self, inputs: Inputs, objects: list[Any]) -> bool:
        """Whether the arguments share no more with each other, or with the outside, than the traced ones."""
        given = [*inputs.leaves, *objects]
        if not self._outside_ids.isdisjoint(map(id, given)):
            return False
        if self._identities and any(id(given[place]) != seen for place, seen in self._identities.items()):
            return False
        for number in self.written:
            if inputs.entangled(number, True) or self.environment.overlapping(inputs.sources[number]):
                return False
        return not any(inputs.entangled(number, False) for number in self.viewed)

    def call(self, inputs: Inputs, scalars: list[Any], objects: list[Any]) -> Any:
        if self.written:
            for number in self.written:
                inputs.require_writable(number)
            for number in self.donated:
                inputs.donate(number)
        buffers = self.run(self.arguments([*inputs.buffers, *scalars, *self.fixed]))
        if self.errors:
            self._check(buffers)
        if self._checks_first:
            for buffer in buffers:
                buffer.check()
        if self._plain_outputs:
            return self.plain_results(buffers, objects)
        return self._finish(inputs, scalars, [*objects, *self.outside], buffers)

    def plain_results(self, buffers: list[Buffer], objects: list[Any]) -> Any:
        plain = self._plain_outputs
        if self.outline is None and not buffers[0].borrowed:
            shape, dtype, device = plain[0]
            return over(buffers[0], shape, dtype, device)
        made = [over(x.unshared(*y[:2]) if x.borrowed else x, *y) for x, y in zip(buffers, plain)]
        return build(self.outline, iter(made), [*objects, *self.outside])

    def _check(self, buffers: list[Buffer]) -> None:
        """Raise its error, after what it has printed. A call that may be made again prints nothing yet."""
        log = self._log
        try:
            raise_first(buffers.pop(), self.errors)
        except Exception as error:
            log = None if isinstance(error, RecordFull) or (self.has_loops and may_go_on(error)) else log
            raise
        finally:
            if log is not None:
                printing.show(over(buffers[log], *self.layouts[log], self.device))

    def _finish(self, inputs: Inputs, scalars: list[Any], objects: list[Any], buffers: list[Buffer]) -> Any:
        """Borrowed memory that passed straight through is copied, unless it was only written in place."""
        in_place = {x for n, x in self.written.items() if buffers[x] is inputs.buffers[n]}
        kept = {x.output for x in self.results if isinstance(x, (Computed, Cut, Viewed))} if in_place else ()
        own = [
            x.unshared(*layout) if x.borrowed and (n not in in_place or n in kept) else x
            for n, (x, layout) in enumerate(zip(buffers, self.layouts))
        ]
        outputs = _Nodes(own, self.layouts)
        for number, output in self.written.items():
            inputs.write(number, buffers[output] if buffers[output] is inputs.buffers[number] else own[output])
        for cell, output in self.written_outside.items():
            cell.write(outputs[output])
        run = Run(inputs, scalars, outputs, self.device, [None] * len(self.results), {})
        for place, result in self._in_order:
            run.made[place] = result.make(run)
        for place, shape in self.reshaped.items():
            inputs.leaves[place].shape = shape
        made = iter(run.made)
        if self.edits:
            for (place, edit), values in zip(self.edits, build(self.edits_outline, made, objects)):
                edit.apply(objects[place], list(values))
        return build(self.outline, made, objects)


def donated(traced: Traced, inputs: Inputs) -> list[int]:
    """The sources that it changes only a little of. One that an error must leave whole is not written in place."""
    changed = {number: traced.outputs[output] for number, output in traced.written.items()}
    small = [n for n, x in changed.items() if beneath_reshapes(x).args and traced.own.get(beneath_small_writes(x)) == n]
    if small and checks_indices(traced.outputs):
        small = [number for number in small if not (inputs.buffers[number] and inputs.buffers[number].borrowed)]
    return [] if traced.errors or (small and host_calls(walk(traced.outputs))) else small
