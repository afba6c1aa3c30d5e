"""`compile` and `source`: what would run, without running it."""

from __future__ import annotations

import os
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .. import registry, settings
from ..ir.graph import Node
from ..ir.schedule import Schedule
from ..ir.target import Target
from ..planning.commands import Plan
from ..runtime.autotune.database import Records
from ..runtime.device import Device
from ..runtime.kernel_device import KernelDevice
from ..tensor.tensor import Tensor
from ..tracing import pytree
from .as_run import plan_as_run
from .explanation import explain
from .interface import Interface, of_call, of_tensors
from .sources import Located, dump, locate
from .text import printable


@dataclass(frozen=True)
class CompiledKernel:
    """One kernel of a `Program`: its source, which compiles alone, its schedule, its work and its least traffic."""

    name: str
    schedule: Schedule
    flops: int
    """Floating-point operations, with a math function counted as one. For a loop, those of one step."""
    bytes: int
    """The least that it moves to and from memory."""
    _located: Located = field(repr=False, compare=False)

    @property
    def source(self) -> str:
        """It compiles alone."""
        return dump([self._located])


class Program:
    """The kernels that compute some tensors on one target, each once, as they first run. `tc.compile` makes one."""

    def __init__(self, interface: Interface, target: str | None) -> None:
        self._disabled, chosen = settings.current().disable, _target(interface.device, target)
        self._plan = _planned(interface, chosen, ())
        """What is saved: it leaves its inputs as they are."""
        donated = [port.node for port in interface.donated]
        self._shown = plan = _planned(interface, chosen, donated) if donated else self._plan
        self._interface = interface
        self.target: str = plan.target.name
        self.kernels: list[CompiledKernel] = []
        self._located = locate(plan, interface.labels(plan))
        for each in self._located:
            kernel = each.command.kernel
            self.kernels.append(CompiledKernel(kernel.name, kernel.schedule, kernel.flops, kernel.bytes, each))
        self.applied: list[str] = list(dict.fromkeys(each.suggester for each in plan.decisions if each.taken))
        """The names of the suggesters whose suggestions were taken."""

    def __repr__(self) -> str:
        return f"<program for {self.target}: {', '.join(kernel.name for kernel in self.kernels) or 'no kernels'}>"

    @property
    def source(self) -> str:
        """All the kernels as one file, which defines each helper once."""
        notes = [
            f"// {printable(port.label)} is donated, and so updated in place.\n" for port in self._interface.donated
        ]
        names = dict.fromkeys(printable(x.callback.name) for x in self._shown.host_commands())
        notes += [
            f"// Between kernels, the host calls the callback {name}, which has no source here.\n" for name in names
        ]
        return "".join(notes) + dump(self._located)

    @property
    def inputs(self) -> dict[str, Tensor]:
        """The tensors that it reads, in the order and by the names that `save` gives them."""
        return {port.name: self._interface.values[port.node].copy() for port in self._interface.inputs}

    def explain(self, full: bool = False) -> str:
        """Where its time and memory go, what was fused and scheduled, what was not and why, and what each would cost.

        Of more than 16 different kernels it explains only the dearest, unless it is to be `full`.
        """
        return explain(self._shown, self._interface, self._disabled, full)

    def save(self, folder: str | os.PathLike[str], name: str | None = None) -> Path:
        """Write the source and a manifest, and for C and CUDA the function `<name>_run`. Returns the folder.

        A file that an earlier `save` did not write, or that has been changed since, is a `FileExistsError`.
        """
        from .saving import save

        if name is not None and not isinstance(name, str):
            raise TypeError(f"a program's name is text, not {name!r}")
        return save(self._plan, self._interface, Path(folder), name or self._interface.name)

    def report(self, path: str | os.PathLike[str], measure: bool = True) -> Path:
        """Write one HTML page with the graphs, the kernels, the suggestions and a roofline. Returns its path.

        To `measure`, it runs the program a few times on its own inputs, if a device for its target is present.
        """
        from .measuring import UNMEASURED, measured
        from .report import Chapter, check_path, write_report

        check_path(Path(path))
        timings = measured(self._shown, self._interface) if measure else UNMEASURED
        chapter = Chapter(self._shown, self._interface, self._disabled, timings)
        return write_report(Path(path), self._interface.name, [chapter])


def compile(*tensors: Any, target: str | None = None, **keywords: Any) -> Program:
    """Plan and render the kernels behind these tensors, or pytrees of them. Nothing is built or run.

    `compile(function, *args, **keywords)` is the program of a function, jitted or not, for those arguments.
    `target` is "c", "c:amx", "opencl", "wgsl" or "cuda:sm_NN", and needs no such device. By default it is that of the
    tensors' device.

    >>> import tensorc as tc
    >>> x = tc.asarray([[1.0, 2.0], [3.0, 5.0]])
    >>> len(tc.compile(tc.nn.softmax(x), target="cuda:sm_90").kernels)
    1
    >>> tc.compile(lambda x, scale: tc.exp(x * scale), x, 0.5, target="c")
    <program for c: multiply_exp_map>
    """
    if tensors and callable(tensors[0]):
        return Program(of_call(tensors[0], tensors[1:], keywords), target)
    for name in keywords:
        raise TypeError(f"unknown option {name!r}; compile and source take only target, and tc.options has the others")
    for leaf in pytree.flatten(tensors)[0] or [None]:
        if not isinstance(leaf, Tensor):
            hint = f"; write target={leaf!r}" if isinstance(leaf, str) else ""
            raise TypeError(
                f"compile and source take one or more tensors, or a function and its arguments, not "
                f"{type(leaf).__name__}{hint}"
            )
    return Program(of_tensors(tensors[0] if len(tensors) == 1 else tensors), target)


def source(*tensors: Any, target: str | None = None, **keywords: Any) -> str:
    """The source of the kernels behind these tensors or this call, as one file that compiles alone. See `compile`."""
    return compile(*tensors, target=target, **keywords).source


def _planned(interface: Interface, target: Target, donated: Collection[Node]) -> Plan:
    plan, device = plan_as_run(interface.graph, target, donated), interface.device.home
    if settings.current().tune and target == device.target:
        return Records(device, settings.current()).applied(plan)
    return plan


def _target(device: Device, name: str | None) -> Target:
    if name is None:
        return device.target if isinstance(device, KernelDevice) else registry.target("c")
    if not isinstance(name, str):
        raise TypeError(f'a target is a name such as "c" or "cuda:sm_90", not {name!r}')
    return registry.target(name)
