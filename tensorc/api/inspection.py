"""`compile` and `source`: what would run, without running it."""

from __future__ import annotations

import collections
import itertools
import os
import textwrap
from dataclasses import dataclass, field
from typing import Any

from .. import registry
from ..ir.graph import Graph
from ..ir.schedule import Schedule
from ..ir.target import Target
from ..planning.plan import Plan, Step, make_plan
from ..planning.search import Decision
from ..runtime.kernel_device import KernelDevice
from . import pytree
from .operands import common_device
from .tensor import Tensor

_LONGEST_LIST = 24
"""Operations that a header gives in their order. More are counted by kind."""


@dataclass(frozen=True)
class CompiledKernel:
    name: str
    source: str = field(repr=False)
    """It compiles alone."""
    schedule: Schedule
    flops: int
    """Floating-point operations, with a math function counted as one."""
    bytes: int
    """The least that it moves to and from memory."""


class Program:
    """The kernels that compute some tensors on one target, in the order that they run."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self.target: str = plan.target.name
        self.kernels: list[CompiledKernel] = [
            CompiledKernel(step.kernel.name, _dump([step]), step.kernel.schedule, step.kernel.flops, step.kernel.bytes)
            for step in plan.launches()
        ]
        self.applied: list[str] = list(dict.fromkeys(each.suggester for each in plan.decisions if each.taken))
        """The names of the suggesters whose suggestions were taken."""

    def __repr__(self) -> str:
        return f"<program for {self.target}: {', '.join(kernel.name for kernel in self.kernels) or 'no kernels'}>"

    @property
    def source(self) -> str:
        """All the kernels as one file, which defines each helper once."""
        return _dump(list(self._plan.launches())) or "// No kernel is needed: the results are already in memory.\n"

    def explain(self) -> str:
        """What each pass suggested, and which suggestions were taken."""
        count = len(self.kernels)
        lines = [f"{count} kernel{'s' * (count != 1)} for {self.target}", *self._decisions(None)]
        for number, step in enumerate(self._plan.launches()):
            kernel = step.kernel
            lines += ["", f"{kernel.name}: {_operations(step)}", f"  {kernel.flops:,} flops, {kernel.bytes:,} bytes"]
            lines += [f"  {kernel.schedule}", *self._decisions(number)]
        return "\n".join(lines)

    def _decisions(self, kernel: int | None) -> list[str]:
        return [_describe(each) for each in self._plan.decisions if each.kernel == kernel]


def _describe(decision: Decision) -> str:
    outcome = "taken" if decision.taken else "rejected" if decision.cost else "note"
    cost = f" (about {decision.cost * 1e6:.3g} us)" if decision.cost else ""
    return f"  {outcome:8}  {decision.suggester}: {decision.description}{cost}"


def compile(*tensors: Any, target: str | None = None) -> Program:
    """Plan and render the kernels behind these tensors, or nests of them. Nothing is built or run.

    `target` is "c", "opencl" or "cuda:sm_NN", and needs no such device. By default it is that of the tensors' device.

    >>> import tensorc as tc
    >>> x = tc.asarray([[1.0, 2.0], [3.0, 5.0]])
    >>> len(tc.compile(tc.nn.softmax(x), target="cuda:sm_90").kernels)
    1
    """
    leaves = pytree.flatten(tensors)[0]
    for leaf in leaves or [None]:
        if not isinstance(leaf, Tensor):
            hint = f"; write target={leaf!r}" if isinstance(leaf, str) else ""
            raise TypeError(f"compile and source take one or more tensors, not {type(leaf).__name__}{hint}")
    graph = Graph(tuple(dict.fromkeys(leaf.node for leaf in leaves)))
    return Program(make_plan(graph, _target(leaves, target), distinct_names=True))


def source(*tensors: Any, target: str | None = None) -> str:
    """The source of the kernels behind these tensors, as one file that compiles alone. See `compile`."""
    return compile(*tensors, target=target).source


def _target(tensors: list[Tensor], name: str | None) -> Target:
    if name is None:
        device = common_device("compile", tensors)
        return device.target if isinstance(device, KernelDevice) else registry.target("c")
    if not isinstance(name, str):
        raise TypeError(f'a target is a name such as "c" or "cuda:sm_90", not {name!r}')
    return registry.target(name)


def _dump(steps: list[Step]) -> str:
    helpers = "".join(dict.fromkeys(helper for step in steps for helper in step.launch.helpers))
    kernels = [_header(step) + step.launch.body.lstrip("\n") for step in steps]
    return "\n".join(filter(None, [helpers.replace("\n\n\n", "\n\n").strip("\n") + "\n" * bool(helpers), *kernels]))


def _operations(step: Step) -> str:
    runs = [(name, len(list(run))) for name, run in itertools.groupby(step.kernel.operations)]
    runs = runs if len(runs) <= _LONGEST_LIST else list(collections.Counter(step.kernel.operations).items())
    return ", ".join(name + f" x {count}" * (count > 1) for name, count in runs)


def _header(step: Step) -> str:
    """Comments that say where a kernel came from. They are no part of what is compiled, nor of its cache key."""
    launch, origin = step.launch, step.binding.origin
    place = f"{_as_text(os.path.basename(origin.file))}:{origin.line}" if origin else ""
    sizes = ", ".join(f"{name} = {size}" for name, size in zip(launch.size_names, launch.sizes))
    count = f"{launch.blocks} {'block' if launch.threads > 1 else 'task'}{'s' * (launch.blocks != 1)}"
    scratch = f", {launch.scratch_bytes} bytes of scratch" * bool(launch.scratch_bytes)
    lines = textwrap.wrap(f"{launch.name}: {_operations(step)}", 110)
    lines[-1] += f"      {place}".rstrip()
    lines += textwrap.wrap(str(step.kernel.schedule), 116) + textwrap.wrap(f"here {count}{scratch}: {sizes}", 116)
    return "".join(f"// {line}\n" for line in lines)


def _as_text(name: str) -> str:
    """`name` with whatever could end a comment escaped."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in name)
