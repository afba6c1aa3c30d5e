"""From a kernel and its schedule to the loop AST."""

from __future__ import annotations

from ..ir.jamming import jammed
from ..ir.nest import Kernel
from ..ir.statements import Procedure
from ..ir.target import Target
from . import cpu, cpu_product, gpu, gpu_product, resident
from .untiled import without_product

__all__ = ["lower"]


def lower(kernel: Kernel, target: Target) -> Procedure:
    """The statements that run a scheduled kernel on `target`, with everything decided but their spelling."""
    device = target.capabilities
    if kernel.repeat:
        return resident.lower(kernel, device)
    if kernel.product and kernel.schedule.tile:
        return gpu_product.lower(kernel) if device.gpu else cpu_product.lower(kernel)
    kernel = without_product(jammed(kernel))
    return gpu.lower(kernel, device) if device.gpu else cpu.lower(kernel)
