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
from ..planning.plan import Plan, Replay, Step, render
from .text import counted, printable

_LONGEST_LIST = 24
"""Operations that a header gives in their order. More are counted by kind."""
_WIDTH = 116
_SUFFIXES = {"opencl": "cl", "cuda": "cu", "pycuda": "cu"}


class Located(NamedTuple):
    step: Step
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
        first = found.get(each.step.kernel) or each._replace(number=number, launches=0)
        found[each.step.kernel] = first._replace(launches=first.launches + 1)
    return list(found.values())


def _located(plan: Plan, around: Origin | None = None) -> list[Located]:
    """Every launch. One that only passes and libraries built has the line of its reader, or of its loop."""
    readers: dict[Node, Origin | None] = {}
    found: list[Located] = []
    for step in reversed(plan.steps):
        origin = step.binding.origin or next(filter(None, map(readers.get, step.binding.writes)), around)
        readers |= dict.fromkeys(step.binding.reads, origin)
        if isinstance(step, Replay):
            found[:0] = [*_located(step.setup, origin), *_located(step.advance, origin)]
        else:
            found.insert(
                0, Located(step, f"{printable(os.path.basename(origin.file))}:{origin.line}" if origin else "")
            )
    return found


def suffix(plan: Plan) -> str:
    """That of a file of its source."""
    return _SUFFIXES.get(plan.target.renderer) or re.sub("[^a-z0-9]", "", plan.target.renderer.lower()) or "txt"


def dump(kernels: Sequence[Located]) -> str:
    """One file of kernels whose names differ."""
    parts = [helpers(kernels), *(header(each) + each.step.launch.body.lstrip("\n") for each in kernels)]
    return "\n".join(filter(None, parts)) or "// No kernel is needed: the results are already in memory.\n"


def helpers(kernels: Iterable[Located]) -> str:
    text = "".join(dict.fromkeys(helper for each in kernels for helper in each.step.launch.helpers))
    return text.replace("\n\n\n", "\n\n").strip("\n") + "\n" * bool(text)


def plain_name(step: Step) -> str:
    """Without the number that tells it from its namesakes."""
    return re.sub(r"_\d+$", "", step.kernel.name)


def renamed(step: Step, name: str, target: Target) -> Step:
    if name == step.kernel.name:
        return step
    kernel = dataclasses.replace(step.kernel, name=name)
    return dataclasses.replace(step, kernel=kernel, launch=render(kernel, target))


def operations(step: Step) -> str:
    runs = [(name, len(list(run))) for name, run in itertools.groupby(step.kernel.operations)]
    runs = runs if len(runs) <= _LONGEST_LIST else list(collections.Counter(step.kernel.operations).items())
    return ", ".join(name + f" x {count}" * (count > 1) for name, count in runs)


def header(kernel: Located) -> str:
    """Comments. They are no part of what is compiled, nor of its cache key."""
    step, launch = kernel.step, kernel.step.launch
    work = counted(launch.blocks, "block" if launch.threads > 1 else "task")
    work += f", {launch.scratch_bytes} bytes of scratch" * bool(launch.scratch_bytes)
    work += f", launched {kernel.launches} times" * (kernel.launches > 1)
    sizes = ", ".join(f"{size}\0=\0{value}" for size, value in zip(launch.size_names, launch.sizes))
    lines = textwrap.wrap(f"{launch.name}: {operations(step)}", max(_WIDTH - 6 - len(kernel.place), 60))
    lines[-1] += f"      {kernel.place}".rstrip()
    lines += textwrap.wrap(str(step.kernel.schedule), _WIDTH)
    lines += [line.replace("\0", " ") for line in textwrap.wrap(f"here {work}: {sizes}".removesuffix(": "), _WIDTH)]
    return "".join(f"// {line}\n" for line in lines)
