"""C with vector extensions, and the "cpu" device that runs it."""

from __future__ import annotations

from tensorc.ir.kernel import Kernel
from tensorc.ir.launch import Launch
from tensorc.ir.target import Target
from tensorc.lowering import lower
from tensorc.registry import Renderer
from tensorc.runtime.device import Device

from . import amx
from .device import CpuDevice, count
from .simd import SimdPrinter
from .target import target as named_target


class CRenderer(Renderer):
    def target(self, name: str) -> Target:
        return named_target(name)

    def render(self, kernel: Kernel, target: Target) -> Launch:
        if kernel.schedule.instruction == "amx":
            return amx.render(kernel, target)
        procedure = lower(kernel, target)
        return SimdPrinter(procedure.index_dtype, target.capabilities.vector_bytes).launch(procedure)

    def device_count(self) -> int:
        return count()

    def open(self, number: int) -> Device:
        return CpuDevice(number)


renderer = CRenderer()
