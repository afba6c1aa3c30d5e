"""From a kernel and its schedule to the loop AST."""

from __future__ import annotations

from ..ir.jamming import jammed
from ..ir.nest import Kernel
from ..ir.statements import Procedure
from ..ir.target import Target
from . import nests, resident
from .emitter import Emitter

__all__ = ["lower"]


def lower(kernel: Kernel, target: Target) -> Procedure:
    """The statements that run a scheduled kernel on `target`, with everything decided but their spelling."""
    device = target.capabilities
    if kernel.repeat:
        return resident.lower(kernel, device)
    kernel = jammed(kernel)
    out = Emitter(kernel, 1 if device.gpu else kernel.schedule.lanes)
    return out.procedure(nests.write(out, kernel, device))
