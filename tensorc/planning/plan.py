"""The whole pipeline in one function: a graph goes in, and a list of commands comes out, its kernels rendered."""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Collection, Sequence

from .. import registry, settings
from ..errors import DeviceError
from ..fusion.kernels import Binding
from ..ir.builders import beneath_reshapes
from ..ir.dtypes import float64
from ..ir.graph import Donated, Graph, Node
from ..ir.handwritten import CustomKernel, Handwritten
from ..ir.launch import Launch
from ..ir.legality import verify_launch, verify_schedule
from ..ir.nest import Kernel
from ..ir.target import Target
from ..passes.manager import Decision, PassManager
from ..schedule.cost import roofline
from ..schedule.in_loop import InLoopScheduler
from ..schedule.loop_cost import most_work
from ..schedule.search import Search, phase_of
from .bufferize import Dispatch
from .commands import Command, HostCommand, LaunchCommand, LoopCommand, Plan, Steps
from .handwritten import for_target, handwritten
from .loop_simplification import replayed_body
from .pipeline import make_dispatches
from .resident import resident_dispatch

_LAUNCH_SECONDS = 3e-6
_LONG_SECONDS = 0.01
_LONG_WORK = 5e8
"""Instructions."""


def make_plan(graph: Graph, target: Target, parameters: Sequence[Node] = ()) -> Plan:
    """Plan under the current options."""
    return Planner(target, distinct_names=False).program(graph, parameters)


class Planner:
    def __init__(self, target: Target, distinct_names: bool, shares_names: bool = False) -> None:
        """Kernels with `distinct_names` can stand in one file. If it `shares_names`, equal ones have the same."""
        self.target, self.distinct_names, self.shares_names = target, distinct_names, shares_names
        self.launches = 0
        """How many there are before the next. Decisions name a kernel by that."""
        self.manager = PassManager(target, settings.current())
        self.seen: collections.Counter[str] = collections.Counter()
        self.rendered: dict[Kernel, tuple[Kernel, Launch]] = {}
        """A graph that a Python loop built has the same kernel many times."""

    def program(self, graph: Graph, parameters: Sequence[Node]) -> Plan:
        donated = {node for node in graph.nodes() if type(node.attr) is Donated}
        graph = self.manager.run("program", self.manager.run("canonicalise", graph))
        plan = self.plan(for_target(self.manager, graph), parameters, donated)
        return dataclasses.replace(plan, decisions=(*plan.decisions, *self.manager.silences()))

    def plan(self, graph: Graph, parameters: Sequence[Node], owned: Collection[Node] = ()) -> Plan:
        dispatches, outputs = make_dispatches(self.manager, graph, owned, self._loop_dispatch)
        commands = tuple(map(self._command, dispatches))
        return Plan(self.target, tuple(parameters), commands, outputs, tuple(self.manager.decisions))

    def _command(self, dispatch: Dispatch) -> Command:
        if dispatch.kernel:
            return self._launch(dispatch)
        node = dispatch.loop
        assert node is not None
        renamed = dict(zip(Dispatch.of_loop(node).binding.reads, dispatch.binding.reads))
        held = [renamed.get(x, x) for x in map(beneath_reshapes, node.args)]
        if node.kind == "loop":
            return self._loop(node, dispatch.binding, tuple(held[1:]))
        if isinstance(node.attr, CustomKernel):
            return self._launch(Dispatch(*handwritten(node, held, dispatch.binding.writes, self.target)))
        note = f"{node.attr.name} is called on the host, which waits for its operands; the program cannot be saved"
        self.manager.decisions.append(Decision("callback", note, False))
        return HostCommand(dispatch.binding, node.attr, tuple(zip(held, (x.shape for x in node.args))))

    def _loop_dispatch(self, node: Node) -> Dispatch:
        if node.kind == "loop" and node.attr.resident and not node.attr.externals:
            return resident_dispatch(self.manager, node, sliced=True)
        return Dispatch.of_loop(node)

    def _launch(self, dispatch: Dispatch) -> LaunchCommand:
        kernel, number = dispatch.kernel, self.launches
        assert kernel is not None
        _require_dtypes(kernel, self.target)
        self.launches += 1
        if kernel not in self.rendered or (self.distinct_names and not self.shares_names):
            self.rendered[kernel] = self._scheduled(self._named(kernel), number)
        kernel, launch = self.rendered[kernel]
        steps = _steps(dispatch.loop, roofline(kernel, self.target.capabilities)) if dispatch.loop else None
        return LaunchCommand(dispatch.binding, kernel, launch, steps)

    def _named(self, kernel: Kernel) -> Kernel:
        self.seen[kernel.name] += 1
        if self.distinct_names and self.seen[kernel.name] > 1:
            return dataclasses.replace(kernel, name=f"{kernel.name}_{self.seen[kernel.name]}")
        return kernel

    def _scheduled(self, kernel: Kernel, number: int) -> tuple[Kernel, Launch]:
        """Only the rendering that is kept records the decisions within a loop."""
        manager = self.manager
        if isinstance(kernel, Handwritten):
            return kernel, render(kernel, self.target)
        if kernel.repeat is None:
            best = Search(manager).schedule(kernel, number)
            return best, self._render(best)
        inner = InLoopScheduler(self.target, manager.options, manager.passes("schedule_in_loop"))
        best = Search(manager).schedule(dataclasses.replace(kernel, schedule_in_loop=inner), number)
        recording = dataclasses.replace(inner, decisions=manager.decisions, number=number)
        return best, self._render(dataclasses.replace(best, schedule_in_loop=recording))

    def _render(self, kernel: Kernel) -> Launch:
        """A trusted pass may have gone on from another's schedule, which it was not written for."""
        passes = *self.manager.passes(phase_of(kernel)), *self.manager.passes("schedule_in_loop")
        if not self.manager.options.verify and all(each.trusted for each in passes):
            return render(kernel, self.target)
        verify_schedule(kernel, self.target)
        verify_launch(kernel, launch := render(kernel, self.target), self.target)
        return launch

    def _loop(self, node: Node, binding: Binding, captured: tuple[Node, ...]) -> LoopCommand:
        body = replayed_body(node, self.target.capabilities)
        setup = self.plan(Graph(tuple(filter(None, body.initial))), body.captures)
        parameters = body.step, *body.states, *body.captures, *filter(None, [body.base])
        advance = self.plan(Graph(body.results), parameters, owned=body.states)
        seconds = sum(roofline(x.kernel, self.target.capabilities) + _LAUNCH_SECONDS for x in advance.launches())
        return LoopCommand(binding, captured, _steps(node, seconds or _LAUNCH_SECONDS), body, setup, advance)


def render(kernel: Kernel, target: Target) -> Launch:
    """The launch of a scheduled kernel, marked if Ctrl-C must be able to stop it."""
    launch = registry.renderer(target.renderer).render(kernel, target)
    return dataclasses.replace(launch, may_run_long=_may_run_long(kernel, target))


def _steps(loop: Node, seconds: float) -> Steps:
    return Steps(None if loop.attr.conditional else loop.args[0], seconds)


def _may_run_long(kernel: Kernel, target: Target) -> bool:
    """A loop runs in slices, but one inside it does not, and may have any number of steps."""
    has_inner_loop = kernel.repeat is not None and any(call.kernel.repeat for call in kernel.repeat.calls)
    is_open_ended = has_inner_loop and most_work(kernel) > _LONG_WORK
    return is_open_ended or roofline(kernel, target.capabilities) > _LONG_SECONDS


def _require_dtypes(kernel: Kernel, target: Target) -> None:
    if not target.capabilities.float64 and any(x.dtype is float64 for x in kernel.exprs):
        raise DeviceError(
            f"this {target.name} device has no float64, which {kernel.name} needs; cast to float32, or use the cpu"
        )
