"""What was fused and scheduled, and what was not and why."""

from __future__ import annotations

import collections
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import NamedTuple

from ..ir.graph import Node, Origin
from ..ir.partition import Partition
from ..passes.manager import Decision
from ..planning.commands import CallCommand, Command, HostCommand, LaunchCommand, LoopCommand, Plan, inner_plans
from ..runtime.debug import quantity
from .sources import locate, operation, operations
from .text import counted, printable

_ALWAYS_STORED = {
    "loop": "it is a loop's state",
    "scatter": "a scatter writes in place",
    "partial": "its rows are so few that each is swept in parts",
    "concat": "it has too many pieces to choose among for each element",
}


class Verdict(NamedTuple):
    outcome: str
    suggester: str
    description: str
    cost: str


def verdicts(plan: Plan, kernel: int | None) -> list[Verdict]:
    """On one kernel's schedule, or with None, on the graph. What was said several times is listed once."""
    counts = collections.Counter(_verdict(each) for each in plan.decisions if each.kernel == kernel)
    return [x._replace(description=x.description + f" ({n} times)" * (n > 1)) for x, n in counts.items()]


def _verdict(decision: Decision) -> Verdict:
    outcome = "taken" if decision.taken else "note" if decision.cost is None else "rejected"
    cost = "" if decision.cost is None else quantity(decision.cost, "s")
    return Verdict(outcome, printable(decision.suggester), printable(str(decision.description)), cost)


def boundaries(plan: Plan) -> dict[int, list[str]]:
    """For each kernel: what it stores for later ones, and why they do not compute it themselves."""
    changed = [each.change[1] for each in plan.decisions if each.taken and each.change]
    partitions = [each for each in changed if isinstance(each, Partition)]
    reasons = {node: reason for each in partitions for node, reason in each.reasons.items()}
    found: dict[int, list[str]] = {}

    def visit(part: Plan, cuts: Collection[Node] = ()) -> None:
        reading = collections.defaultdict(list)
        for place, command in enumerate(part.commands):
            for node in dict.fromkeys(command.binding.reads):
                reading[node].append(place)
        for place, command in enumerate(part.commands):
            for inner in inner_plans(command).values():
                stored = zip(inner.outputs, command.binding.writes) if isinstance(command, CallCommand) else ()
                visit(inner, {own for own, node in stored if reading[node]})
            if not isinstance(command, LaunchCommand):
                continue
            lines = found[len(found)] = []
            for node in command.binding.writes:
                source = node.args[0] if node.kind == "pick" else node
                what = f"{operation(node)} {node.dtype}{list(node.shape)} is stored"
                if node in cuts:
                    lines.append(f"{what}: a segment of the graph ends here")
                elif readers := [part.commands[later] for later in reading[node] if later > place]:
                    why = reasons.get(source) or _plain_reason(source, node in part.outputs, readers, bool(partitions))
                    names = [x.kernel.name if isinstance(x, LaunchCommand) else _other(x) for x in readers]
                    lines.append(f"{what} for {', '.join(names)}: {why}")

    visit(plan)
    return found


def _plain_reason(node: Node, is_result: bool, readers: list[Command], has_fused: bool) -> str:
    if node.kind in _ALWAYS_STORED:
        return _ALWAYS_STORED[node.kind]
    if any(isinstance(reader, LaunchCommand | LoopCommand) and reader.steps for reader in readers):
        return "a loop takes it from memory"
    if any(node in reader.binding.writes for reader in readers):
        return "it is updated in place"
    return "it is a result too" if is_result else "a pass chose to" if has_fused else "no pass fused it"


def _other(command: Command) -> str:
    return f"the callback {printable(command.callback.name)}" if isinstance(command, HostCommand) else "a replayed loop"


def work(command: LaunchCommand) -> str:
    return f"{command.kernel.flops:,} flops{' a step' * bool(command.steps)}, {command.kernel.bytes:,} bytes"


def explain(plan: Plan, disabled: frozenset[str], loops: Mapping[Origin, str] = {}) -> str:
    kernels, stored = locate(plan), boundaries(plan)
    lines = [f"{counted(len(kernels), 'kernel')} for {plan.target.name}", *map(_line, verdicts(plan, None))]
    lines[1:1] = [printable(f"  loop      {Path(x.file).name}:{x.line} {loops[x]}") for x in sorted(loops)]
    lines += [f"  disabled  {printable(name)}" for name in sorted(disabled)]
    for each in kernels:
        command, place, number, launches = each.command, each.place, each.number, each.launches
        lines += ["", f"{command.kernel.name}: {operations(command)}      {place}".rstrip()]
        lines += [f"  work      {work(command)}", f"  schedule  {command.kernel.schedule}"]
        lines += [f"  launches  {launches}"] * (launches > 1)
        lines += [f"  not fused {line}" for line in stored[number]]
        lines += map(_line, verdicts(plan, number))
    return "\n".join(lines)


def _line(verdict: Verdict) -> str:
    cost = f" (about {verdict.cost})" * bool(verdict.cost)
    return f"  {verdict.outcome:8}  {verdict.suggester}: {verdict.description}{cost}"
