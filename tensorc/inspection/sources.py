"""Kernels as a file for reading: each helper once, and over each kernel a comment that says where it came from."""

from __future__ import annotations

import collections
import dataclasses
import functools
import itertools
import os
import re
import textwrap
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ..ir.graph import External, Node, Origin
from ..ir.handwritten import Handwritten
from ..ir.launch import Launch
from ..ir.nest import Kernel
from ..ir.target import Target
from ..planning.commands import CallCommand, Command, LaunchCommand, LoopCommand, Plan, inner_plans
from ..planning.plan import render
from .headers import WIDTH, calling
from .naming import as_identifier, with_names
from .own_headers import Part, without_clashes
from .signatures import signature
from .text import printable

_LONGEST_LIST = 24
"""Operations that a header gives in their order. More are counted by kind."""
_SUFFIXES = {"opencl": "cl", "cuda": "cu", "pycuda": "cu"}


class Dumped(NamedTuple):
    """A kernel as it is shown and saved. Its names and comments are no part of what runs, nor of any cache's key."""

    header: str
    body: str
    launch: Launch
    """Its sizes are the parameters that the `body` has."""


@dataclass(frozen=True)
class Located:
    command: LaunchCommand
    target: Target
    place: str
    """The user's file and line, or nothing."""
    names: Mapping[str, str] = field(default_factory=dict)
    """What its parameters should be called, by the names that they have."""
    updated: frozenset[str] = frozenset()
    """The arrays that it writes over."""
    number: int = 0
    """The place of its first launch among the plan's."""
    launches: int = 1
    """How many of the plan's launches it is. A loop's steps are not counted."""

    @functools.cached_property
    def dumped(self) -> Dumped:
        kernel = self.command.kernel
        found = signature(kernel, self.command.launch, self.target)
        others = [*re.findall(r"(\w+)\(", "".join(found.launch.helpers)), *(x.attr[0] for x in found.extents)]
        body = found.launch.body.lstrip("\n")
        body, names = (body, {}) if kernel.form == "custom" else with_names(body, kernel.name, self.names, others)
        opening = f"{kernel.name}: {operations(self.command)}".replace(" x ", "\0x\0")
        lines = [x.replace("\0", " ") for x in textwrap.wrap(opening, max(WIDTH - 6 - len(self.place), 60))]
        lines[-1] += f"      {self.place}".rstrip()
        lines += textwrap.wrap(str(kernel.schedule), WIDTH)
        remarks = dict.fromkeys(self.updated, "updated in place")
        remarks |= {x.name: "zeros at first" for x in kernel.arrays if x.written and self.command.cleared}
        names = {x.name: x.name for x in found.shapes} | names
        lines += calling(found, names, remarks, self.launches, "block" if self.target.capabilities.gpu else "task")
        if steps := self.command.steps:
            end = "the number of steps" if steps.count else "the most steps that it may take"
            lines += [f"steps its last two scalars are 0 and {end}"]
        return Dumped("".join(f"// {line}\n" for line in lines), body, found.launch)


def locate(plan: Plan, labels: Mapping[Node, str] = {}) -> list[Located]:
    """Each kernel once, in the order of their first launches. `labels` are the user's names for the plan's nodes."""
    found: dict[Kernel, Located] = {}
    names = {node: as_identifier(label) for node, label in labels.items()}
    users = set(names.values())
    for number, each in enumerate(_located(plan, names, collections.Counter())):
        first = found.get(each.command.kernel) or dataclasses.replace(each, number=number, launches=0)
        common = {own: name for own, name in first.names.items() if each.names.get(own) == name}
        found[each.command.kernel] = dataclasses.replace(first, names=common, launches=first.launches + 1)
    return [dataclasses.replace(each, names=_apart_from(users, each)) for each in found.values()]


def _apart_from(users: Collection[str], kernel: Located) -> dict[str, str]:
    """An array that the user has not named must not seem to be one that they have."""
    strangers = [x for x in kernel.command.kernel.arrays if x.name in users and x.name not in kernel.names]
    return {**kernel.names, **{x.name: "result" if x.written else "operand" for x in strangers}}


def _located(
    plan: Plan, given: Mapping[Node, str], counts: collections.Counter[str], around: Origin | None = None
) -> list[Located]:
    """Every launch. One that only passes and libraries built has the line of its reader, or of its loop."""
    readers: dict[Node, Origin | None] = {}
    origins: dict[Command, Origin | None] = {}
    for command in reversed(plan.commands):
        origin = command.binding.origin or next(filter(None, map(readers.get, command.binding.writes)), around)
        readers |= dict.fromkeys(command.binding.reads, origin)
        origins[command] = origin
    names, filled, found = dict(given), set(plan.parameters), []
    for command in plan.commands:
        for node in (x for x in command.binding.writes if x in readers and x not in names):
            counts[role := _role(node)] += 1
            names[node] = role + f"_{counts[role]}" * (counts[role] > 1)
        if isinstance(command, LaunchCommand):
            origin, (reads, writes, _, _) = origins[command], command.binding
            place = f"{printable(os.path.basename(origin.file))}:{origin.line}" if origin else ""
            updated = frozenset(
                x.name for x, node in zip(command.kernel.arrays[len(reads) :], writes) if node in filled
            )
            found.append(Located(command, plan.target, place, _parameter_names(command, names), updated))
        for inner in inner_plans(command).values():
            own = {x: names[node] for x, node in _passed(command, inner) if node in names}
            found += _located(inner, own, counts, origins[command])
        filled.update(command.binding.writes)
    return found


def _passed(command: Command, inner: Plan) -> list[tuple[Node, Node]]:
    """Each node of an inner plan that stands for one of the command's, and that one."""
    if isinstance(command, CallCommand):
        return [*zip(inner.parameters, command.arguments), *zip(inner.outputs, command.binding.writes)]
    return list(zip(command.body.captures, command.arguments)) if isinstance(command, LoopCommand) else []


def _parameter_names(command: LaunchCommand, names: Mapping[Node, str]) -> dict[str, str]:
    reads, writes, scalars, _ = command.binding
    found = {array.name: names[node] for array, node in zip(command.kernel.arrays, reads + writes) if node in names}
    parts = [(node, part) for node in scalars for part in (("_real", "_imag") if node.dtype.kind == "c" else ("",))]
    return found | {
        x.attr[0]: names[node] + part for x, (node, part) in zip(command.kernel.scalars, parts) if node in names
    }


def operation(node: Node) -> str:
    """The one that gave it."""
    source = node.args[0] if node.kind == "pick" else node
    if isinstance(source.attr, External):
        return as_identifier(source.attr.name)
    return "matmul" if source.kind == "contract" else source.op


def _role(node: Node) -> str:
    while node.op in ("cast", "narrow") and node.args[0].args:
        node = node.args[0]
    return f"{operation(node)}_result"


def suffix(plan: Plan) -> str:
    """That of a file of its source."""
    return _SUFFIXES.get(plan.target.renderer) or re.sub("[^a-z0-9]", "", plan.target.renderer.lower()) or "txt"


def dump(kernels: Sequence[Located]) -> str:
    """One file of kernels whose names differ."""
    given = [Part(_own_header(each), each.dumped.body) for each in kernels]
    shared = [x for each, part in zip(kernels, given) for x in each.dumped.launch.helpers if x != part.header]
    apart = without_clashes(given, "".join(dict.fromkeys(shared)))
    parts = [
        _joined([*shared, *(x.header for x in apart)]),
        *(x.dumped.header + y.body for x, y in zip(kernels, apart)),
    ]
    return "\n".join(filter(None, parts)) or "// No kernel is needed: the results are already in memory.\n"


def helpers(kernels: Iterable[Located]) -> str:
    return _joined(helper for each in kernels for helper in each.dumped.launch.helpers)


def _own_header(each: Located) -> str:
    """A custom kernel's is the last of its helpers."""
    kernel = each.command.kernel
    return (
        each.dumped.launch.helpers[-1] if isinstance(kernel, Handwritten) and kernel.source.header.code.strip() else ""
    )


def _joined(helpers: Iterable[str]) -> str:
    text = "".join(dict.fromkeys(helpers))
    return text.replace("\n\n\n", "\n\n").strip("\n") + "\n" * bool(text)


def plain_name(command: LaunchCommand) -> str:
    """Without the number that tells it from its namesakes."""
    return re.sub(r"_\d+$", "", command.kernel.name)


def renamed(command: LaunchCommand, name: str, target: Target) -> LaunchCommand:
    if name == command.kernel.name:
        return command
    kernel = dataclasses.replace(command.kernel, name=name)
    return dataclasses.replace(command, kernel=kernel, launch=render(kernel, target))


def operations(command: LaunchCommand) -> str:
    runs = [(name, len(list(run))) for name, run in itertools.groupby(command.kernel.operations)]
    runs = runs if len(runs) <= _LONGEST_LIST else list(collections.Counter(command.kernel.operations).items())
    return ", ".join(name + f" x {count}" * (count > 1) for name, count in runs)
