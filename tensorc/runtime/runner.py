"""Runs a plan: allocates each result just before its kernel, and lets go of each buffer after its last reader."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from ..ir.dtypes import DType, round_to
from ..ir.graph import Node
from ..planning.plan import Plan
from .counters import totals
from .device import Buffer

if TYPE_CHECKING:
    from .kernel_device import KernelDevice, Launcher

_MOST_FAULTS = 64
"""Unread fault flags that one buffer may wait on, before they are read."""


class _Call(NamedTuple):
    """One launch. Its numbers are places in the table of a run's buffers and scalars."""

    launcher: Launcher
    allocations: list[tuple[int, int]]
    arrays: list[int]
    scalars: list[int]
    written: list[int]
    checks_indices: bool
    workspaces: tuple[tuple[int, bool], ...]
    released: list[int]


class PlanRunner:
    def __init__(self, device: KernelDevice, plan: Plan, parameters: Sequence[Node]) -> None:
        self._device = device
        places = {node: place for place, node in enumerate(parameters)}
        self._conversions = [(places[x], _as_arguments(x.dtype)) for x in parameters if x.kind == "scalar"]
        self._inputs = [places[x] for x in parameters if x.kind == "input"]
        last_use = {node: step for step in plan.steps for node in (*step.binding.reads, *step.binding.writes)}
        kept = {*plan.outputs, *parameters}
        self._calls = []
        for step, launcher in zip(plan.steps, device.load([step.launch for step in plan.steps])):
            reads, writes, scalars, _ = step.binding
            fresh = [(places.setdefault(node, len(places)), node.nbytes) for node in writes if node not in places]
            arrays = [places[node] for node in (*reads, *writes)]
            released = [places[node] for node in (*reads, *writes) if last_use[node] is step and node not in kept]
            checks = len(step.kernel.arrays) > len(arrays)
            numbers = [places[node] for node in scalars]
            self._calls.append(
                _Call(launcher, fresh, arrays, numbers, arrays[len(reads) :], checks, step.launch.workspaces, released)
            )
        self._empty = [places.setdefault(node, len(places)) for node in plan.outputs if node not in places]
        self._outputs = [places[node] for node in plan.outputs]
        self._room = [None] * (len(places) - len(parameters))
        self._checks_indices = any(call.checks_indices for call in self._calls)

    def __len__(self) -> int:
        return len(self._calls)

    def __call__(self, values: Sequence[Any]) -> list[Buffer]:
        table: list[Any] = [*values, *self._room]
        allocate, has_faults = self._device.allocate, self._checks_indices
        for place in self._inputs:
            has_faults = has_faults or bool(table[place].faults)
        for place, convert in self._conversions:
            table[place] = convert(table[place])
        for launcher, allocations, arrays, scalars, written, checks_indices, workspaces, released in self._calls:
            for place, nbytes in allocations:
                table[place] = allocate(nbytes)
            arguments = [table[place].handle for place in arrays]
            if has_faults:
                arguments += self._pass_on_faults(
                    [table[x] for x in arrays], [table[x] for x in written], checks_indices
                )
            if workspaces:
                own = [self._workspace(*each) for each in workspaces]
                arguments += [buffer.handle for buffer in own]
            for place in scalars:
                arguments += table[place]
            launcher(*arguments)
            for place in released:
                table[place] = None
        totals.launches += len(self._calls)
        for place in self._empty:
            table[place] = allocate(0)
        return [table[place] for place in self._outputs]

    def _workspace(self, nbytes: int, zeroed: bool) -> Buffer:
        buffer = self._device.allocate(nbytes)
        if zeroed:
            self._device.clear(buffer)
        return buffer

    def _pass_on_faults(self, buffers: list[Buffer], results: list[Buffer], checks_indices: bool) -> list[Any]:
        """A result is as doubtful as what it is computed from. Returns the handle of its own flag, if it has one."""
        for buffer in buffers:
            if len(buffer.faults) > _MOST_FAULTS:
                buffer.check()
        own = [self._workspace(4, zeroed=True)] if checks_indices else []
        faults = tuple(dict.fromkeys([*(flag for buffer in buffers for flag in buffer.faults), *own]))
        for buffer in results:
            buffer.faults = faults
        return [flag.handle for flag in own]


def _as_arguments(dtype: DType) -> Callable[[Any], tuple[Any, ...]]:
    """How a number of this dtype is passed: in registers of 32 or 64 bits, a complex one in two."""
    if dtype.kind == "c":
        return lambda value: (value.real, value.imag)
    if dtype.kind != "f":
        return lambda value: (int(value),)
    return (lambda value: (value,)) if dtype is dtype.register else lambda value: (float(round_to(value, dtype)),)
