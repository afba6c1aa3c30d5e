"""CUDA C++, and the "cuda" and "pycuda" devices that run it."""

from __future__ import annotations

from tensorc.ir.dtypes import int64
from tensorc.ir.handwritten import Handwritten
from tensorc.ir.instructions import MatrixInstruction
from tensorc.ir.launch import Launch
from tensorc.ir.nest import Kernel
from tensorc.ir.target import Target
from tensorc.ir.tiles import tiled
from tensorc.lowering import lower
from tensorc.registry import Renderer
from tensorc.runtime.device import Device
from tensorc.runtime.devices import ContextRenderer
from tensorc.schedule.product_cost import register_words

from ..handwritten import CudaWrapper
from . import bindings_driver, pycuda_device, warpgroups, wgmma
from .device import CudaDevice, count
from .fragments import FragmentPrinter
from .printer import CudaPrinter, blocks_to_fit
from .pycuda_driver import PyCudaDriver
from .target import target as named_target


def _blocks_to_fit(kernel: Kernel, instruction: MatrixInstruction | None) -> int:
    """0 leaves it to the compiler."""
    words = register_words(kernel, instruction) if kernel.dots and kernel.schedule.tile else 0
    return blocks_to_fit(kernel.schedule.threads, words) if words >= 64 else 0


class CudaRenderer(Renderer):
    def target(self, name: str) -> Target:
        return named_target(name)

    def render(self, kernel: Kernel, target: Target) -> Launch:
        if isinstance(kernel, Handwritten):
            return CudaWrapper(kernel, CudaPrinter(int64, target.capabilities)).launch()
        device, name = target.capabilities, kernel.schedule.instruction
        instruction = device.matrix_instruction(name, kernel.dots[0].attr.dtype) if kernel.dots else None
        if instruction and instruction.needs_tensor_maps:
            return (warpgroups.render if tiled(kernel).is_swept else wgmma.render)(kernel, target, instruction)
        procedure = lower(kernel, target)
        return FragmentPrinter(procedure.index_dtype, device, _blocks_to_fit(kernel, instruction)).launch(procedure)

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
