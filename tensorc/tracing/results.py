"""How each array and number that a traced function leaves behind is made again at every call."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ..ir.graph import Node
from ..runtime.device import Device
from ..tensor.cells import Cell
from ..tensor.tensor import Tensor, as_array, view_on
from ..tensor.windows import Window
from .inputs import Inputs


class Run(NamedTuple):
    """What one call has so far."""

    inputs: Inputs
    scalars: Sequence[Any]
    outputs: Mapping[int, Node]
    device: Device
    made: list[Any]
    cells: dict[int, Cell]
    """For the outputs that several results are views of."""


class Computed(NamedTuple):
    output: int
    is_array: bool

    def make(self, run: Run) -> Any:
        x = Tensor(run.outputs[self.output], run.device)
        return as_array(x) if self.is_array else x


class Item(NamedTuple):
    """A Python number that a device has computed."""

    output: int

    def make(self, run: Run) -> Any:
        return Tensor(run.outputs[self.output], run.device).item()


class Cut(NamedTuple):
    """A tensor whose shape is data. Its output is as large as it can get."""

    output: int
    lengths: tuple[int | None, ...]
    """The output that has the length of each axis, unless that is fixed."""

    def make(self, run: Run) -> Any:
        key = tuple(slice(None if n is None else Item(n).make(run)) for n in self.lengths)
        return Tensor(run.outputs[self.output], run.device)[key].copy()


class Again(NamedTuple):
    """The same object as an earlier result."""

    place: int

    def make(self, run: Run) -> Any:
        return run.made[self.place]


class Given(NamedTuple):
    """The caller's own argument."""

    leaf: int

    def make(self, run: Run) -> Any:
        return run.inputs.leaves[self.leaf]


class Written(NamedTuple):
    """An array that it has assigned into and returns: a tensor over the same memory, if the device can have that."""

    source: int
    output: int

    def make(self, run: Run) -> Any:
        cell = run.inputs.cell_of(self.source)
        return as_array(Tensor(run.outputs[self.output], run.device)) if cell is None else view_on(cell, cell.layout)


class Replayed(NamedTuple):
    """A Python number that follows from the call's."""

    slot: int

    def make(self, run: Run) -> Any:
        return run.scalars[self.slot]


class Known(NamedTuple):
    """What is the same at every call. An array that the function made is made anew."""

    value: Any
    is_new: bool = False

    def make(self, run: Run) -> Any:
        return self.value.copy() if self.is_new else self.value


class Viewed(NamedTuple):
    """A view, whose elements are an output too."""

    base: int | Cell | Computed | Again
    """The number of a source, a tensor from outside, or another result."""
    window: Window
    shifts: tuple[tuple[int, int], ...]
    """The output that holds each of the window's shifts, and its step."""
    output: int

    def make(self, run: Run) -> Any:
        base: Any = self.base
        window = self.window._replace(shifts=tuple((run.outputs[n], step) for n, step in self.shifts))
        if isinstance(base, Again):
            base = base.make(run)._cell
        elif isinstance(base, Computed):
            base = run.cells.setdefault(base.output, base.make(run)._cell)
        elif isinstance(base, int):
            base = run.inputs.cell_of(base)
        if not isinstance(base, Cell):
            return as_array(Tensor(run.outputs[self.output], run.device))
        outer = base.layout
        window = window._replace(
            offset=outer.offset + window.offset,
            shifts=outer.shifts + window.shifts,
            writeable=outer.writeable and window.writeable,
        )
        return view_on(base.base or base, window, run.outputs[self.output])


Result = Computed | Item | Cut | Again | Given | Written | Replayed | Known | Viewed
