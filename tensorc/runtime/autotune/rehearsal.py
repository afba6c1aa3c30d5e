"""`tune=True`: before a plan first runs, rehearse it on that call's own data, and time each kernel's schedules.

So gathers meet real indices, and loops real states. Timing writes to copies alone, and the plan then runs afresh.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ...ir.dtypes import bool_
from ...ir.graph import Donated, Node
from ...ir.locks import lasting_lock
from ...planning.plan import Plan, Replay, Step
from ...settings import Options
from ..device import Buffer
from ..donation import duplicate
from ..repeat import ENDLESS
from ..runner import PlanRunner
from .database import Records
from .measure import Tuner, zeros

if TYPE_CHECKING:
    from ..kernel_device import KernelDevice

_one_at_a_time = lasting_lock()
"""Two tuners would spoil each other's times, and might leave two winners for one kernel."""


class TuningRunner:
    def __init__(self, device: KernelDevice, plan: Plan, parameters: Sequence[Node], options: Options) -> None:
        self._device, self._plan, self._parameters, self._options = device, plan, parameters, options
        self._records = Records(device, options)
        self._run: PlanRunner | None = None

    def __len__(self) -> int:
        return sum(1 for _ in self._plan.launches())

    def __call__(self, values: Sequence[Any]) -> list[Buffer]:
        if self._run is None:
            with _one_at_a_time:
                copies = {x: duplicate(y) if type(x.attr) is Donated else y for x, y in zip(self._parameters, values)}
                self._rehearse(self._plan, copies, to_the_end=False)
            self._run = PlanRunner(self._device, self._records.applied(self._plan), self._parameters)
        return self._run(values)

    def _lacks_records(self, plan: Plan, steps: Sequence[Step | Replay]) -> bool:
        launches = dataclasses.replace(plan, steps=tuple(steps)).launches()
        return any(self._records.find(step.kernel) is None for step in launches)

    def _rehearse(self, plan: Plan, values: dict[Node, Any], to_the_end: bool) -> None:
        """Tune each step, and run it if its results are needed. They are added to `values`."""
        lacking = [place for place, step in enumerate(plan.steps) if self._lacks_records(plan, [step])]
        last_use = {node: step for step in plan.steps for node in (*step.binding.reads, *step.binding.writes)}
        for place, step in enumerate(plan.steps):
            if place in lacking and (count := _count(step, values)) > 0:
                if isinstance(step, Replay):
                    self._rehearse_loop(step, values)
                elif self._records.find(step.kernel) is None:
                    tuner = Tuner(self._device, plan, step, values, count, self._records)
                    self._records.keep(step.kernel, tuner.run(self._options))
            if not to_the_end and place >= max(lacking, default=-1):
                return
            self._take(dataclasses.replace(plan, steps=(step,), outputs=step.binding.writes), values)
            for node in {*step.binding.reads, *step.binding.writes} - set(plan.outputs):
                if last_use[node] is step:
                    del values[node]

    def _take(self, alone: Plan, values: dict[Node, Any]) -> None:
        runner = PlanRunner(self._device, self._records.applied(alone), list(values))
        values.update(zip(alone.outputs, runner(list(values.values()))))

    def _rehearse_loop(self, loop: Replay, values: dict[Node, Any]) -> None:
        """The kernels of a loop that replays its launches are tuned on its first step."""
        body, device = loop.body, self._device
        captured = dict(zip(body.captures, [values[node] for node in loop.captured]))
        self._rehearse(loop.setup, begun := dict(captured), to_the_end=True)
        starts = (begun.get(node) for node in loop.setup.outputs)
        states = {x: (y and next(starts)) or zeros(device, x.nbytes) for x, y in zip(body.states, body.initial)}
        if loop.steps.count is not None or np.all(device.download(states[body.states[-1]], (), bool_)):
            base = {body.base: zeros(device, 8)} if body.base else {}
            self._rehearse(loop.advance, {body.step: 0} | states | captured | base, to_the_end=False)


def _count(step: Step | Replay, values: dict[Node, Any]) -> int:
    """The most steps that it takes."""
    if step.steps is None:
        return 1
    count = step.steps.count
    return ENDLESS if count is None else int(values[count] if count.kind == "scalar" else count.value)
