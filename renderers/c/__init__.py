"""C with vector extensions, and the "cpu" device that runs it."""

from __future__ import annotations

from tensorc.ir.dtypes import int64
from tensorc.ir.handwritten import Handwritten
from tensorc.ir.jamming import jammed
from tensorc.ir.launch import Launch
from tensorc.ir.narrowing import narrowed
from tensorc.ir.nest import Kernel
from tensorc.ir.target import Target
from tensorc.lowering import lower
from tensorc.registry import Renderer
from tensorc.runtime.device import Device

from ..handwritten import CWrapper
from .device import CpuDevice
from .narrow import NarrowPrinter
from .printer import CPrinter
from .simd import SimdPrinter
from .target import target as named_target
from .tiles import TilePrinter


class CRenderer(Renderer):
    def target(self, name: str) -> Target:
        return named_target(name)

    def render(self, kernel: Kernel, target: Target) -> Launch:
        if isinstance(kernel, Handwritten):
            return CWrapper(kernel, CPrinter(int64)).launch()
        lanes, vector_bytes = kernel.schedule.lanes, target.capabilities.vector_bytes
        if 4 * lanes > vector_bytes and (narrow := narrowed(jammed(kernel), lanes)):
            procedure = lower(narrow[0], target)
            return NarrowPrinter(procedure.index_dtype, vector_bytes, narrow[1]).launch(procedure)
        procedure = lower(kernel, target)
        if kernel.schedule.instruction == "fma":
            return SimdPrinter(procedure.index_dtype, vector_bytes).launch(procedure)
        return TilePrinter(procedure.index_dtype, vector_bytes, kernel.schedule.instruction).launch(procedure)

    def device_count(self) -> int:
        return 1

    def open(self, number: int) -> Device:
        return CpuDevice(number)


renderer = CRenderer()
