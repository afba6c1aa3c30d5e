"""OpenCL C, and the "opencl" devices that run it."""

from __future__ import annotations

from tensorc.ir.dtypes import int64
from tensorc.ir.handwritten import Handwritten
from tensorc.ir.launch import Launch
from tensorc.ir.nest import Kernel
from tensorc.ir.target import Target
from tensorc.lowering import lower
from tensorc.registry import Renderer
from tensorc.runtime.device import Device

from ..handwritten import OpenCLWrapper
from .device import OpenCLDevice, count
from .printer import OpenCLPrinter
from .target import target as named_target


class OpenCLRenderer(Renderer):
    def target(self, name: str) -> Target:
        return named_target(name)

    def render(self, kernel: Kernel, target: Target) -> Launch:
        if isinstance(kernel, Handwritten):
            return OpenCLWrapper(kernel, OpenCLPrinter(int64, target.capabilities)).launch()
        procedure = lower(kernel, target)
        return OpenCLPrinter(procedure.index_dtype, target.capabilities).launch(procedure)

    def device_count(self) -> int:
        return count()

    def open(self, number: int) -> Device:
        return OpenCLDevice(number)


renderer = OpenCLRenderer()
