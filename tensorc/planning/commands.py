"""A plan is a list of commands. The runner, the timer and the manifest's writer each have one case for each kind.

Nodes name the buffers and numbers. A command's `binding` says which it reads and writes, and that alone decides when
a buffer is taken and let go.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..fusion.kernels import Binding
from ..ir.external import Callback
from ..ir.graph import Node
from ..ir.handwritten import Handwritten
from ..ir.index import Shape
from ..ir.launch import Launch
from ..ir.nest import Kernel
from ..ir.target import Target
from ..passes.manager import Decision
from .loop_simplification import Body

ENDLESS = 2**62
"""The count of a loop that ends by its condition."""


@dataclass(frozen=True)
class Steps:
    """How long a loop runs."""

    count: Node | None
    """A scalar or a constant. A loop without one ends by its condition."""
    seconds: float
    """The cost model's time for one step."""


@dataclass(frozen=True, eq=False)
class LaunchCommand:
    """Launch one kernel."""

    binding: Binding
    kernel: Kernel
    launch: Launch
    steps: Steps | None = None
    """If it is a resident loop, the kernel's last two scalars are the first step of a slice and its end."""

    @property
    def cleared(self) -> tuple[Node, ...]:
        """The results that must be zeros when it starts."""
        return self.binding.writes if isinstance(self.kernel, Handwritten) and self.kernel.call.zeroed else ()

    @property
    def checks_indices(self) -> bool:
        """Whether the kernel takes a fault flag after its arrays."""
        return len(self.kernel.arrays) > len(self.binding.reads) + len(self.binding.writes)


@dataclass(frozen=True, eq=False)
class LoopCommand:
    """Replay the same commands for each step of a loop. It writes the last states."""

    binding: Binding
    arguments: tuple[Node, ...]
    """The values of the body's captures."""
    steps: Steps
    body: Body
    setup: Plan
    """From the captures to the states that are no records."""
    advance: Plan
    """From the step, the states, the captures and any base to the next states. It may write over the old ones."""


@dataclass(frozen=True, eq=False)
class CallCommand:
    """Run another plan, which many calls may share. It writes that plan's outputs."""

    binding: Binding
    arguments: tuple[Node, ...]
    callee: Plan | Callable[[Sequence[Any]], list[Any]]
    """The plan, or what a device has made ready to run in its place."""


@dataclass(frozen=True, eq=False)
class CopyCommand:
    """Copy on write: give the node that it reads a buffer of its own, unless nothing else holds the one that it has."""

    binding: Binding


@dataclass(frozen=True, eq=False)
class HostCommand:
    """Wait for the operands, call a function of the user's on the host, and upload what it returns."""

    binding: Binding
    callback: Callback
    arguments: tuple[tuple[Node, Shape], ...]
    """For each of its node's: what holds it, which is a node of the binding, a constant or empty; and its shape."""


Command = LaunchCommand | LoopCommand | CallCommand | CopyCommand | HostCommand


@dataclass(frozen=True, eq=False)
class Plan:
    target: Target
    parameters: tuple[Node, ...]
    """The inputs and scalars that a run gives, in its order."""
    commands: tuple[Command, ...]
    outputs: tuple[Node, ...]
    """The nodes whose buffers are the results: each is an input, is empty, or is written by a command."""
    decisions: tuple[Decision, ...] = ()
    numbers: Mapping[Node, Any] = field(default_factory=dict)
    """The arguments of its calls that are the same in every run."""
    donated: frozenset[Node] = frozenset()
    """The parameters that its calls may write over, though the caller holds them."""

    def lifetimes(self) -> Iterator[tuple[Command, list[Node]]]:
        """Each command, and the nodes whose buffers nothing needs after it."""
        used = {x: dict.fromkeys((*x.binding.reads, *x.binding.writes)) for x in self.commands}
        last_use = {node: command for command, nodes in used.items() for node in nodes}
        kept = (set(self.parameters) - self.donated).union(self.outputs)
        for command, nodes in used.items():
            yield command, [node for node in nodes if last_use[node] is command and node not in kept]

    def launches(self) -> Iterator[LaunchCommand]:
        """Every launch, those of loops and calls too. A loop's steps are not counted."""
        for command in self.commands:
            if isinstance(command, LaunchCommand):
                yield command
            for plan in inner_plans(command).values():
                yield from plan.launches()

    def branches(self) -> Iterator[Plan]:
        """The plans that run only where a condition holds, but for those within another such."""
        for command in self.commands:
            for plan in inner_plans(command).values():
                is_branch = isinstance(command, LoopCommand) and command.body.is_branch and plan is command.advance
                yield from [plan] if is_branch else plan.branches()

    def host_commands(self) -> Iterator[HostCommand]:
        """Every callback, those of loops and calls too."""
        for command in self.commands:
            if isinstance(command, HostCommand):
                yield command
            for plan in inner_plans(command).values():
                yield from plan.host_commands()

    def with_launches(self, changed: Mapping[LaunchCommand, LaunchCommand]) -> Plan:
        def replaced(command: Command) -> Command:
            if isinstance(command, LaunchCommand):
                return changed.get(command, command)
            plans: dict[str, Any] = {name: plan.with_launches(changed) for name, plan in inner_plans(command).items()}
            return dataclasses.replace(command, **plans)

        return dataclasses.replace(self, commands=tuple(map(replaced, self.commands)))


def alone(command: Command, target: Target, parameters: Iterable[Node] = ()) -> Plan:
    """One command as a plan, whose outputs are all that it writes."""
    return Plan(target, tuple(parameters), (command,), command.binding.writes)


def inner_plans(command: Command) -> dict[str, Plan]:
    """The plans that a command holds, by their fields, in the order that they first run."""
    return {name: value for name, value in vars(command).items() if isinstance(value, Plan)}
