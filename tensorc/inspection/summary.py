"""Where a program's time and memory go. Kernels that differ only in their names, as layers' do, count as one."""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from ..ir.graph import Node
from ..ir.nest import Kernel
from ..ir.target import DeviceCapabilities
from ..planning.commands import LaunchCommand, LoopCommand, Plan, Steps, inner_plans
from ..runtime.debug import quantity
from ..schedule.cost import roofline
from .sources import Located


class Alike(NamedTuple):
    """The launches of one kernel, under any of its names."""

    kernels: list[Located]
    seconds: float
    """The cost model's, for one launch, or for one step of a loop."""
    times: int
    """How often that is spent in a run. A loop that ends by its condition counts one step."""
    is_open_ended: bool

    @property
    def first(self) -> Located:
        return self.kernels[0]

    @property
    def launches(self) -> int:
        """A loop's steps are not counted."""
        return sum(each.launches for each in self.kernels)

    @property
    def total(self) -> float:
        return self.seconds * self.times


def dearest_first(
    plan: Plan, located: Sequence[Located], values: Mapping[Node, Any], device: DeviceCapabilities
) -> list[Alike]:
    """`values` are the plan's numbers, which may say how long its loops run."""
    groups: dict[Kernel, list[Located]] = collections.defaultdict(list)
    for each in located:
        groups[dataclasses.replace(each.command.kernel, name="")].append(each)
    counts: dict[Kernel, list[int | None]] = collections.defaultdict(list)
    for command, count in _counted(plan, values, 1):
        counts[command.kernel].append(count)
    found = []
    for kernels in groups.values():
        own = [count for each in kernels for count in counts[each.command.kernel]]
        times = sum(1 if count is None else count for count in own)
        found.append(Alike(kernels, roofline(kernels[0].command.kernel, device), times, None in own))
    return sorted(found, key=lambda each: -each.total)


def _counted(plan: Plan, values: Mapping[Node, Any], times: int | None) -> Iterator[tuple[LaunchCommand, int | None]]:
    """Each launch, and how many steps it takes in a run, if that is known."""
    values = {**values, **plan.numbers}

    def repeated(steps: Steps | None) -> int | None:
        if steps is None or steps.count is None:
            return None if steps else times
        count = values.get(steps.count) if steps.count.kind == "scalar" else steps.count.value
        return None if count is None or times is None else times * max(int(count), 0)

    for command in plan.commands:
        if isinstance(command, LaunchCommand):
            yield command, repeated(command.steps)
        elif isinstance(command, LoopCommand):
            own = dict(zip(command.body.captures, map(values.get, command.arguments)))
            yield from _counted(command.setup, own, times)
            yield from _counted(command.advance, own, repeated(command.steps))
        else:
            for inner in inner_plans(command).values():
                arguments = map(values.get, getattr(command, "arguments", ()))
                yield from _counted(inner, dict(zip(inner.parameters, arguments)), times)


class Peak(NamedTuple):
    nbytes: int = 0
    kernel: str = ""


def peak_memory(plan: Plan) -> Peak:
    """The most that its results, temporaries and working memory take at once, and in which kernel."""
    live: dict[Node, int] = {}
    given, peak = set(plan.parameters), Peak()
    for command, dead in plan.lifetimes():
        before = sum(live.values())
        live |= {node: node.nbytes for node in command.binding.writes if node not in given}
        if isinstance(command, LaunchCommand):
            own = [Peak(sum(live.values()) + sum(n for n, _ in command.launch.workspaces), command.kernel.name)]
        else:  # a call makes its results as it goes, and a loop holds its states throughout
            held = sum(live.values()) if isinstance(command, LoopCommand) else before
            own = [Peak(held + x.nbytes, x.kernel) for x in map(peak_memory, inner_plans(command).values())]
            own += [Peak(sum(live.values()), own[-1].kernel if own else "")]
        peak = max([peak, *own], key=lambda each: each.nbytes)
        for node in dead:
            live.pop(node, None)
    return peak


def memory(plan: Plan) -> str:
    peak, inputs = peak_memory(plan), sum(node.nbytes for node in plan.parameters if node.kind == "input")
    where = f", in {peak.kernel}" * bool(peak.kernel)
    whole, given, more = (quantity(nbytes, "B") for nbytes in (inputs + peak.nbytes, inputs, peak.nbytes))
    return f"{whole} at its peak{where}: {given} of inputs, and {more} of results and temporaries"
