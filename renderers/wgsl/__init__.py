"""WGSL, and the "webgpu" devices that run it on Vulkan, Metal and Direct3D. It uses only `tensorc.rendering`."""

from __future__ import annotations

from tensorc.rendering import Device, Kernel, Launch, Renderer, Target, lower

from .adapters import count
from .device import WebGPUDevice
from .printer import WGSLPrinter
from .target import target as named_target


class WGSLRenderer(Renderer):
    def target(self, name: str) -> Target:
        return named_target(name)

    def render(self, kernel: Kernel, target: Target) -> Launch:
        procedure = lower(kernel, target)
        return WGSLPrinter(procedure.index_dtype, target.capabilities).dispatch(procedure)

    def device_count(self) -> int:
        return count()

    def open(self, number: int) -> Device:
        return WebGPUDevice(number)


renderer = WGSLRenderer()
