"""What was fused and scheduled, and what was not and why."""

from __future__ import annotations

import collections
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from ..ir.graph import Node
from ..ir.partition import Partition
from ..passes.manager import Decision
from ..planning.commands import CallCommand, Command, HostCommand, LaunchCommand, LoopCommand, Plan, inner_plans
from ..runtime.debug import quantity
from .interface import Interface
from .sources import locate, operation, operations
from .summary import Alike, dearest_first, memory
from .text import abridged, counted, printable

_MOST_IN_FULL, _MOST_LISTED, _DEAREST = 16, 16, 6
"""Of more kernels than the first, an explanation lists only so many, and explains only so many."""
_ALWAYS_STORED = {
    "loop": "it is a loop's state",
    "external": "a custom kernel's or a callback's results always are",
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
    given = {node: reason for each in partitions for node, reason in each.reasons.items()}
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
                    why = given.get(source) or _plain_reason(source, node in part.outputs, readers, bool(partitions))
                    names = [x.kernel.name if isinstance(x, LaunchCommand) else _other(x) for x in readers]
                    lines.append(f"{what} for {abridged(names)}: {why}")

    visit(plan)
    return found


def _plain_reason(node: Node, is_result: bool, readers: list[Command], has_fused: bool) -> str:
    if node.kind in _ALWAYS_STORED:
        return _ALWAYS_STORED[node.kind]
    if any(isinstance(reader, LaunchCommand | LoopCommand) and reader.steps for reader in readers):
        return "a loop takes it from memory"
    if any(isinstance(reader, LaunchCommand) and reader.kernel.form == "custom" for reader in readers):
        return "a custom kernel takes it from memory"
    if any(node in reader.binding.writes for reader in readers):
        return "it is updated in place"
    return "it is a result too" if is_result else "a pass chose to" if has_fused else "no pass fused it"


def _other(command: Command) -> str:
    return f"the callback {printable(command.callback.name)}" if isinstance(command, HostCommand) else "a replayed loop"


def work(command: LaunchCommand) -> str:
    return f"{command.kernel.flops:,} flops{' a step' * bool(command.steps)}, {command.kernel.bytes:,} bytes"


def overview(plan: Plan, groups: Sequence[Alike]) -> str:
    launches = sum(each.launches for each in groups)
    repeats = f", in {launches:,} launches" * (launches > len(groups))
    return f"{counted(len(groups), 'kernel')} for {plan.target.name}{repeats}"


def reasons(group: Alike, stored: Mapping[int, list[str]]) -> list[str]:
    """Why what its kernels store is not fused. Their readers differ in their names, so each reason is given once."""
    lines = [line for each in group.kernels for line in stored[each.number]]
    return list({re.sub(r"_\d+\b", "", line): line for line in reversed(lines)}.values())[::-1]


def explain(plan: Plan, interface: Interface, disabled: frozenset[str], full: bool) -> str:
    groups, stored = dearest_first(plan, locate(plan), interface.values, plan.target.capabilities), boundaries(plan)
    is_brief = not full and len(groups) > _MOST_IN_FULL
    lines, loops = [overview(plan, groups), *_summary(plan, groups, is_brief), ""], interface.loops
    lines += [printable(f"  loop      {Path(x.file).name}:{x.line} {loops[x]}") for x in sorted(loops)]
    lines += map(_line, verdicts(plan, None))
    lines += [f"  disabled  {printable(name)}" for name in sorted(disabled)]
    shown = groups[:_DEAREST] if is_brief else sorted(groups, key=lambda each: each.first.number)
    for group in shown:
        own = verdicts(plan, group.first.number)
        lines += ["", *_section(group, reasons(group, stored), _without_losers(own) if is_brief else own)]
    if is_brief:
        lines += ["", f"In the other {len(groups) - _DEAREST} kernels, which explain(full=True) gives one by one:"]
        lines += _tally([verdicts(plan, each.first.number) for each in groups[_DEAREST:]])
    return re.sub("\n{3,}", "\n\n", "\n".join(lines)).rstrip()


def _summary(plan: Plan, groups: Sequence[Alike], is_brief: bool) -> list[str]:
    if not groups:
        return []
    total, listed = sum(each.total for each in groups), groups[:_MOST_LISTED] if is_brief else groups
    note = ", with one step of each loop whose length is not known" * any(each.is_open_ended for each in groups)
    lines = [f"  time      about {quantity(total, 's')} by the cost model{note}", f"  memory    {memory(plan)}"]
    if len(groups) == 1:
        return lines
    width = max(len(each.first.command.kernel.name) for each in listed)
    lines += ["", f"  share       time  launches  {'kernel':{width}}  line"]
    for each in listed:
        figures = f"{each.total / (total or 1):5.0%} {quantity(each.total, 's'):>10} {each.launches:9}"
        lines.append(f"  {figures}  {each.first.command.kernel.name:{width}}  {each.first.place}".rstrip())
    if rest := groups[len(listed) :]:
        seconds, launches = sum(each.total for each in rest), sum(each.launches for each in rest)
        lines.append(f"  {seconds / (total or 1):5.0%} {quantity(seconds, 's'):>10} {launches:9}  {len(rest)} others")
    return lines


def _section(group: Alike, stored: list[str], own: list[Verdict]) -> list[str]:
    command, others = group.first.command, [each.command.kernel.name for each in group.kernels[1:]]
    lines = [f"{command.kernel.name}: {operations(command)}      {group.first.place}".rstrip()]
    lines += [f"  work      {work(command)}", f"  schedule  {command.kernel.schedule}"]
    lines += [f"  launches  {group.launches}" + f", also as {abridged(others)}" * bool(others)] * (group.launches > 1)
    return [*lines, *(f"  not fused {line}" for line in stored), *map(_line, own)]


def _without_losers(own: list[Verdict]) -> list[Verdict]:
    """A pass's rejected suggestions are left out if another of its own was taken."""
    winners = {each.suggester for each in own if each.outcome == "taken"}
    return [each for each in own if each.outcome != "rejected" or each.suggester not in winners]


def _tally(kernels: Sequence[list[Verdict]]) -> list[str]:
    """What each pass did, and in how many of these kernels."""
    said = [{(x.outcome, x.suggester): x for x in reversed(_without_losers(own))} for own in kernels]
    counts = collections.Counter(key for own in said for key in reversed(own))
    lines = []
    for (outcome, suggester), count in sorted(counts.items(), key=lambda item: item[0][1]):
        example = next(own[outcome, suggester] for own in said if (outcome, suggester) in own)
        note = f", such as: {example.description}" * (outcome == "note")
        lines.append(f"  {outcome:8}  {suggester}: in {counted(count, 'kernel')}{note}")
    return lines


def _line(verdict: Verdict) -> str:
    cost = f" (about {verdict.cost})" * bool(verdict.cost)
    return f"  {verdict.outcome:8}  {verdict.suggester}: {verdict.description}{cost}"
