"""Runs a plan: allocates each result just before its kernel, and lets go of each buffer after its last reader."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from ..ir.dtypes import DType, round_to
from ..ir.graph import Node
from ..planning.plan import Plan, Replay, Step
from . import debug
from .counters import totals
from .device import Buffer
from .repeat import ENDLESS, Allocate, Replayer, Slices

if TYPE_CHECKING:
    from .kernel_device import KernelDevice, Launcher

_MOST_FAULTS = 64
"""Unread fault flags that one buffer may wait on, before they are read."""


class _Call(NamedTuple):
    """One launch or loop. Its numbers are places in the table of a run's buffers and scalars."""

    launcher: Any
    """A `Launcher`, or for a loop its `Slices` or its `Replayer`."""
    allocations: list[tuple[int, int]]
    arrays: list[int]
    scalars: list[int]
    written: list[int]
    checks_indices: bool
    workspaces: tuple[tuple[int, bool], ...]
    released: list[int]
    loop: _Loop | None


class _Loop(NamedTuple):
    count: Callable[[Sequence[Any]], int]
    """From the run's values."""
    is_conditional: bool
    captured: list[int]


class PlanRunner:
    def __init__(
        self, device: KernelDevice, plan: Plan, parameters: Sequence[Node], launchers: Iterator[Launcher] | None = None
    ) -> None:
        self._device, self._kernels = device, sum(1 for _ in plan.launches())
        launchers = launchers or debug.load(device, list(plan.launches()))
        places = {node: place for place, node in enumerate(parameters)}
        self._conversions = [(places[x], _as_arguments(x.dtype)) for x in parameters if x.kind == "scalar"]
        self._inputs = [places[x] for x in parameters if x.kind == "input"]
        last_use = {node: step for step in plan.steps for node in (*step.binding.reads, *step.binding.writes)}
        kept = {*plan.outputs, *parameters}
        self._calls = []
        for step in plan.steps:
            reads, writes, scalars, _ = step.binding
            fresh = [(places.setdefault(node, len(places)), node.nbytes) for node in writes if node not in places]
            arrays = [places[node] for node in (*reads, *writes)]
            released = [places[node] for node in (*reads, *writes) if last_use[node] is step and node not in kept]
            launcher: Any
            workspaces: tuple[tuple[int, bool], ...]
            if isinstance(step, Replay):
                launcher, fresh, workspaces, captured = _replayer(device, step, launchers), [], (), step.captured
                checks = launcher.setup.checks_indices or launcher.advance.checks_indices
            else:
                launcher, workspaces, captured = next(launchers), step.launch.workspaces, ()
                launcher = Slices(device, launcher, step.steps) if step.steps else launcher
                checks = len(step.kernel.arrays) > len(arrays)
            count = step.steps.count if step.steps else None
            loop = _Loop(_counter(count, places), count is None, [places[x] for x in captured]) if step.steps else None
            numbers, written = [places[node] for node in scalars], arrays[len(reads) :]
            self._calls.append(_Call(launcher, fresh, arrays, numbers, written, checks, workspaces, released, loop))
        self._empty = [places.setdefault(node, len(places)) for node in plan.outputs if node not in places]
        self._outputs = [places[node] for node in plan.outputs]
        self._room = [None] * (len(places) - len(parameters))
        self._launches = sum(isinstance(step, Step) for step in plan.steps)
        self.checks_indices = any(call.checks_indices for call in self._calls)

    def __len__(self) -> int:
        return self._kernels

    @property
    def allocation_sizes(self) -> set[int]:
        return {nbytes for call in self._calls for _, nbytes in call.allocations}

    @property
    def never_waits(self) -> bool:
        """Whether, given buffers with no fault flags, it only launches and never asks the device for an answer."""
        return not any(x.loop for x in self._calls) and sum(x.checks_indices for x in self._calls) <= _MOST_FAULTS

    def __call__(self, values: Sequence[Any], allocate: Allocate | None = None) -> list[Buffer]:
        has_faults = self.checks_indices
        for place in self._inputs:
            has_faults = has_faults or bool(values[place].faults)
        return self._run(values, allocate or self._device.allocate, has_faults, None, in_loop=False)

    def within_loop(self, values: Sequence[Any], flag: Buffer | None, allocate: Allocate) -> list[Buffer]:
        """The same as a step of a loop, all of whose kernels share one fault `flag`."""
        return self._run(values, allocate, False, flag, in_loop=True)

    def _run(
        self, values: Sequence[Any], allocate: Allocate, has_faults: bool, flag: Buffer | None, in_loop: bool
    ) -> list[Buffer]:
        table: list[Any] = [*values, *self._room]
        for place, convert in self._conversions:
            table[place] = convert(table[place])
        faults: tuple[Buffer, ...] = ()
        for launcher, allocations, arrays, scalars, written, checks_indices, workspaces, released, loop in self._calls:
            for place, nbytes in allocations:
                table[place] = allocate(nbytes)
            if has_faults:
                flag = self._workspace(allocate, 4, zeroed=True) if checks_indices else None
                faults = _faults([table[x] for x in arrays if table[x]], flag)
            if loop and type(launcher) is Replayer:
                captured = [values[x] if x < len(values) else table[x] for x in loop.captured]
                for place, buffer in zip(written, launcher(captured, loop.count(values), flag)):
                    table[place] = buffer
            else:
                arguments = [table[place].handle for place in arrays]
                if flag and checks_indices:
                    arguments.append(flag.handle)
                if workspaces:
                    own = [self._workspace(allocate, *each) for each in workspaces]
                    arguments += [buffer.handle for buffer in own]
                for place in scalars:
                    arguments += table[place]
                if loop is None:
                    launcher(*arguments)
                else:
                    may_wait = not (in_loop and self._device.capabilities.gpu)
                    launcher(arguments, loop.count(values), own[0] if loop.is_conditional else None, may_wait)
            if has_faults:
                for place in written:
                    table[place].faults = faults
            for place in released:
                table[place] = None
        totals.launches += self._launches
        for place in self._empty:
            table[place] = allocate(0)
        return [table[place] for place in self._outputs]

    def _workspace(self, allocate: Allocate, nbytes: int, zeroed: bool) -> Buffer:
        buffer = allocate(nbytes)
        if zeroed:
            self._device.clear(buffer)
        return buffer


def _replayer(device: KernelDevice, replay: Replay, launchers: Iterator[Launcher]) -> Replayer:
    body = replay.body
    parameters = [body.step, *body.states, *body.captures, *filter(None, [body.base])]
    setup = PlanRunner(device, replay.setup, body.captures, launchers)
    advance = PlanRunner(device, replay.advance, parameters, launchers)
    return Replayer(device, replay, setup, advance, is_timed=isinstance(launchers, debug.Timed))


def _counter(count: Node | None, places: dict[Node, int]) -> Callable[[Sequence[Any]], int]:
    if count is not None and count.kind == "scalar":
        return operator.itemgetter(places[count])
    fixed = ENDLESS if count is None else int(count.value)
    return lambda values: fixed


def _faults(buffers: list[Buffer], own: Buffer | None) -> tuple[Buffer, ...]:
    """A result is as doubtful as what it is computed from."""
    for buffer in buffers:
        if len(buffer.faults) > _MOST_FAULTS:
            buffer.check()
    return tuple(dict.fromkeys([*(flag for buffer in buffers for flag in buffer.faults), *filter(None, [own])]))


def _as_arguments(dtype: DType) -> Callable[[Any], tuple[Any, ...]]:
    """How a number of this dtype is passed: in registers of 32 or 64 bits, a complex one in two."""
    if dtype.kind == "c":
        return lambda value: (value.real, value.imag)
    if dtype.kind != "f":
        return lambda value: (int(value),)
    return (lambda value: (value,)) if dtype is dtype.register else lambda value: (float(round_to(value, dtype)),)
