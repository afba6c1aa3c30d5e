"""CUDA C++, and the "cuda" and "pycuda" devices that run it."""

from __future__ import annotations

import math

from tensorc.ir.launch import Launch
from tensorc.ir.nest import Kernel
from tensorc.ir.target import Target
from tensorc.lowering import lower
from tensorc.registry import Renderer
from tensorc.runtime.device import Device
from tensorc.runtime.devices import ContextRenderer

from . import bindings_driver, dmma, pycuda_device, wgmma, wmma
from .device import CudaDevice, count
from .printer import CudaPrinter, blocks_to_fit
from .pycuda_driver import PyCudaDriver
from .target import target as named_target

_TEMPLATES = {"wmma": wmma.render, "wgmma": wgmma.render, "dmma": dmma.render}


def _blocks_to_fit(kernel: Kernel) -> int:
    """0 leaves it to the compiler."""
    if kernel.product is None or not kernel.schedule.tile:
        return 0
    words = math.prod(kernel.schedule.registers) * sum(max(x.dtype.itemsize // 4, 1) for x in kernel.product.total)
    return blocks_to_fit(kernel.schedule.threads, words) if words >= 64 else 0


class CudaRenderer(Renderer):
    def target(self, name: str) -> Target:
        return named_target(name)

    def render(self, kernel: Kernel, target: Target) -> Launch:
        if kernel.schedule.instruction in _TEMPLATES:
            return _TEMPLATES[kernel.schedule.instruction](kernel, target)
        procedure = lower(kernel, target)
        return CudaPrinter(procedure.index_dtype, target.capabilities, _blocks_to_fit(kernel)).launch(procedure)

    def device_count(self) -> int:
        return count(CudaDevice.driver_type)

    def open(self, number: int) -> Device:
        return CudaDevice(number)

    def locate(self, address: int) -> int:
        """The number of the GPU whose memory is at `address`."""
        return bindings_driver.locate(address)


class PyCudaRenderer(CudaRenderer, ContextRenderer):
    """The same source, less what PyCUDA cannot launch."""

    def target(self, name: str) -> Target:
        return named_target(name, PyCudaDriver.features)

    def device_count(self) -> int:
        return count(PyCudaDriver, "pycuda")

    def open(self, number: int | None) -> Device:
        return pycuda_device.current(number)


renderer = CudaRenderer()
pycuda_renderer = PyCudaRenderer()
