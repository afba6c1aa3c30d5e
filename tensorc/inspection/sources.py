"""Kernels as a file for reading: each helper once, and over each kernel a comment that says where it came from."""

from __future__ import annotations

import collections
import dataclasses
import itertools
import os
import re
import textwrap
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ..ir.graph import Node, Origin
from ..ir.nest import Kernel
from ..ir.target import Target
from ..planning.commands import LaunchCommand, Plan, inner_plans
from ..planning.plan import render
from .text import counted, printable

_LONGEST_LIST = 24
"""Operations that a header gives in their order. More are counted by kind."""
_WIDTH = 116
_SUFFIXES = {"opencl": "cl", "cuda": "cu", "pycuda": "cu"}


class Located(NamedTuple):
    command: LaunchCommand
    place: str
    """The user's file and line, or nothing."""
    number: int = 0
    """The place of its first launch among the plan's."""
    launches: int = 1
    """How many of the plan's launches it is. A loop's steps are not counted."""


def locate(plan: Plan) -> list[Located]:
    """Each kernel once, in the order of their first launches."""
    found: dict[Kernel, Located] = {}
    for number, each in enumerate(_located(plan)):
        first = found.get(each.command.kernel) or each._replace(number=number, launches=0)
        found[each.command.kernel] = first._replace(launches=first.launches + 1)
    return list(found.values())


def _located(plan: Plan, around: Origin | None = None) -> list[Located]:
    """Every launch. One that only passes and libraries built has the line of its reader, or of its loop."""
    readers: dict[Node, Origin | None] = {}
    found: list[Located] = []
    for command in reversed(plan.commands):
        origin = command.binding.origin or next(filter(None, map(readers.get, command.binding.writes)), around)
        readers |= dict.fromkeys(command.binding.reads, origin)
        if isinstance(command, LaunchCommand):
            place = f"{printable(os.path.basename(origin.file))}:{origin.line}" if origin else ""
            found.insert(0, Located(command, place))
        found[:0] = [each for inner in inner_plans(command).values() for each in _located(inner, origin)]
    return found


def suffix(plan: Plan) -> str:
    """That of a file of its source."""
    return _SUFFIXES.get(plan.target.renderer) or re.sub("[^a-z0-9]", "", plan.target.renderer.lower()) or "txt"


def dump(kernels: Sequence[Located]) -> str:
    """One file of kernels whose names differ."""
    parts = [helpers(kernels), *(header(each) + each.command.launch.body.lstrip("\n") for each in kernels)]
    return "\n".join(filter(None, parts)) or "// No kernel is needed: the results are already in memory.\n"


def helpers(kernels: Iterable[Located]) -> str:
    text = "".join(dict.fromkeys(helper for each in kernels for helper in each.command.launch.helpers))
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


def header(kernel: Located) -> str:
    """Comments. They are no part of what is compiled, nor of its cache key."""
    command, launch = kernel.command, kernel.command.launch
    work = counted(launch.blocks, "block" if launch.threads > 1 else "task")
    work += f", {launch.scratch_bytes} bytes of scratch" * bool(launch.scratch_bytes)
    work += f", launched {kernel.launches} times" * (kernel.launches > 1)
    sizes = ", ".join(f"{size}\0=\0{value}" for size, value in zip(launch.size_names, launch.sizes))
    lines = textwrap.wrap(f"{launch.name}: {operations(command)}", max(_WIDTH - 6 - len(kernel.place), 60))
    lines[-1] += f"      {kernel.place}".rstrip()
    lines += textwrap.wrap(str(command.kernel.schedule), _WIDTH)
    lines += [line.replace("\0", " ") for line in textwrap.wrap(f"here {work}: {sizes}".removesuffix(": "), _WIDTH)]
    return "".join(f"// {line}\n" for line in lines)
