"""`tune=True`: before a plan first runs, rehearse it on that call's own data, and time each kernel's schedules.

So gathers meet real indices, and loops real states. Timing writes to copies alone, and the plan then runs afresh.
A callback must not be called twice: the rehearsal of its plan is the first run, and a loop around it is not tuned.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ...ir.dtypes import bool_
from ...ir.graph import Donated, Node
from ...ir.locks import lasting_lock
from ...planning.commands import ENDLESS, Command, LaunchCommand, LoopCommand, Plan, alone
from ...settings import Options
from ..device import Buffer
from ..donation import duplicate
from ..runner import PlanRunner
from .database import Records
from .measure import Tuner, zeros

if TYPE_CHECKING:
    from ..kernel_device import KernelDevice

_one_at_a_time = lasting_lock()
"""Two tuners would spoil each other's times, and might leave two winners for one kernel."""


class Rehearsal:
    """Stands for a plan's runner, which it makes at the first call."""

    def __init__(self, device: KernelDevice, plan: Plan, options: Options) -> None:
        self._device, self._plan, self._options = device, plan, options
        self._records = Records(device, options)
        self._run: PlanRunner | None = None

    def __len__(self) -> int:
        return len(list(self._plan.launches()))

    def __call__(self, values: Sequence[Any]) -> list[Buffer]:
        if self._run is None:
            with _one_at_a_time:
                given = zip(self._plan.parameters, values)
                copies = {x: duplicate(y) if type(x.attr) is Donated else y for x, y in given}
                calls_host = _calls_host(self._plan)
                self._rehearse(self._plan, copies, to_the_end=calls_host)
            self._run = PlanRunner(self._device, self._records.applied(self._plan))
            if calls_host:
                return [copies.get(x) or self._device.allocate(0) for x in self._plan.outputs]
        return self._run(values)

    def _lacks_records(self, plan: Plan) -> bool:
        return any(self._records.find(command.kernel) is None for command in plan.launches())

    def _rehearse(self, plan: Plan, values: dict[Node, Any], to_the_end: bool) -> None:
        """Tune each command, and run it if its results are needed. They are added to `values`."""
        lacking = {command for command in plan.commands if self._lacks_records(alone(command, plan.target))}
        for command, dead in plan.lifetimes():
            if command in lacking:
                self._tune(command, values)
                lacking.remove(command)
            if not lacking and not to_the_end:
                return
            run = PlanRunner(self._device, self._records.applied(alone(command, plan.target, values)))
            values.update(zip(command.binding.writes, run(list(values.values()))))
            for node in dead:
                del values[node]

    def _tune(self, command: Command, values: dict[Node, Any]) -> None:
        match command:
            case LoopCommand() if _count(command, values) > 0 and not _calls_host(command.setup, command.advance):
                self._rehearse_loop(command, values)
            case LaunchCommand() if (count := _count(command, values)) > 0 and not self._records.find(command.kernel):
                tuner = Tuner(self._device, command, values, count, self._records)
                self._records.keep(command.kernel, tuner.run(self._options))

    def _rehearse_loop(self, loop: LoopCommand, values: dict[Node, Any]) -> None:
        """The kernels of a loop that replays its launches are tuned on its first step."""
        body, device = loop.body, self._device
        captured = dict(zip(body.captures, [values[node] for node in loop.arguments]))
        self._rehearse(loop.setup, begun := dict(captured), to_the_end=True)
        starts = (begun.get(node) for node in loop.setup.outputs)
        states = {x: (y and next(starts)) or zeros(device, x.nbytes) for x, y in zip(body.states, body.initial)}
        if loop.steps.count is not None or np.all(device.download(states[body.states[-1]], (), bool_)):
            base = {body.base: zeros(device, 8)} if body.base else {}
            self._rehearse(loop.advance, {body.step: 0} | states | captured | base, to_the_end=False)


def _calls_host(*plans: Plan) -> bool:
    return any(any(plan.host_commands()) for plan in plans)


def _count(command: LaunchCommand | LoopCommand, values: dict[Node, Any]) -> int:
    """The most steps that it takes."""
    if command.steps is None:
        return 1
    count = command.steps.count
    return ENDLESS if count is None else int(values[count] if count.kind == "scalar" else count.value)
