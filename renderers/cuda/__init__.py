"""CUDA C++, and the "cuda" and "pycuda" devices that run it."""

from __future__ import annotations

from tensorc.ir.kernel import Kernel
from tensorc.ir.launch import Launch
from tensorc.ir.target import Target
from tensorc.lowering import lower
from tensorc.registry import Renderer
from tensorc.runtime.device import Device
from tensorc.runtime.devices import ContextRenderer

from . import bindings_driver, pycuda_device, wgmma, wmma
from .device import CudaDevice, count
from .printer import CudaPrinter
from .pycuda_driver import PyCudaDriver
from .target import target as named_target

_TEMPLATES = {"wmma": wmma.render, "wgmma": wgmma.render}


class CudaRenderer(Renderer):
    def target(self, name: str) -> Target:
        return named_target(name)

    def render(self, kernel: Kernel, target: Target) -> Launch:
        if kernel.schedule.instruction in _TEMPLATES:
            return _TEMPLATES[kernel.schedule.instruction](kernel, target)
        procedure = lower(kernel, target)
        return CudaPrinter(procedure.index_dtype, target.capabilities).launch(procedure)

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
