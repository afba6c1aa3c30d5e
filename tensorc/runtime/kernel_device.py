"""The devices that run generated kernels: what a driver must supply for a plan to run on it."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Sequence

from .. import settings
from ..ir.graph import Graph, Node
from ..ir.launch import Launch
from ..lowering.strided import Operation
from ..planning.plan import make_plan
from .device import Buffer, Device, Runner
from .runner import PlanRunner

Launcher = Callable[..., None]
"""Takes the `handle` of each array and then the value of each scalar, and launches without waiting."""
_HUGE_BYTES = 1 << 34


class KernelDevice(Device):
    """A device that runs rendered kernels. A subclass gives it memory and a compiler, and it plans and launches."""

    @abstractmethod
    def allocate(self, nbytes: int) -> Buffer:
        """Uninitialised memory, aligned to at least 64 bytes, or `MemoryError`. `nbytes` may be 0."""

    @abstractmethod
    def clear(self, buffer: Buffer) -> None:
        """Fill with zero bytes, in order with the kernels."""

    @abstractmethod
    def load(self, launches: Sequence[Launch]) -> list[Launcher]:
        """Compile what the caches lack, side by side, and bind each kernel to its sizes."""

    def load_strided(self, operation: Operation, rank: int) -> Launcher:
        """For a device that `runs_eagerly`: the kernel that `lowering.strided` writes."""
        raise NotImplementedError

    def record(self, work: Callable[[], None], counter: Buffer | None) -> Callable[[int], None]:
        """With the "graphs" feature: note what `work` launches, without running it.

        Returns a function that puts its argument in any int64 `counter`, and then starts all of those launches.
        If it raises `DeviceError` or `MemoryError`, the work is launched plainly instead.
        """
        raise NotImplementedError

    def prepare(self, graph: Graph, parameters: Sequence[Node]) -> Runner:
        plan, options = make_plan(graph, self.target, parameters), settings.current()
        largest = max([node.nbytes for command in plan.commands for node in command.binding.writes], default=0)
        if largest > _HUGE_BYTES:
            self.allocate(largest)  # or its MemoryError would wait for all the kernels before the one that writes it
        if options.tune:
            from .autotune.rehearsal import Rehearsal  # few programs need it

            return Rehearsal(self, plan, options)
        return PlanRunner(self, plan)
