"""What the author of a renderer needs: the plug-in interface, the loop AST, a printer for it, and a device's parts.

A `Renderer` calls `lower` on a kernel, spells the `Procedure` with a subclass of `Printer`, and returns a `Launch`.
A `KernelDevice` compiles and runs those. The WGSL renderer is written with these names alone.
"""

from typing import TYPE_CHECKING

from .errors import CompileError, DeviceError
from .ir import dtypes
from .ir.dtypes import INDEX, DType
from .ir.index import substitute
from .ir.launch import Launch
from .ir.nest import Array, Kernel, Store, load
from .ir.scalar import TRUE, Expr, Routine, constant, select, variable
from .ir.statements import (
    BLOCK,
    THREAD,
    Assign,
    Barrier,
    Comment,
    Copy,
    Declare,
    For,
    If,
    Jump,
    Label,
    Let,
    Procedure,
    Scope,
    Statement,
    While,
    has_barrier,
)
from .ir.target import DeviceCapabilities, Target
from .lowering import lower
from .registry import Renderer, register_renderer
from .runtime.cache import KernelCache, compile_error
from .runtime.counters import totals as counters
from .runtime.device import Buffer, Device
from .runtime.kernel_device import KernelDevice, Launcher
from .runtime.pool import Block, Pool

if TYPE_CHECKING:  # a checker knows the folder only by its name in a checkout
    from renderers.expressions import ATOM, BITS, CHOICE, COMPARISON, PRODUCT, SUM, UNARY, Text, infix
    from renderers.printer import Printer, indented, wrapped
else:
    from .renderers.expressions import ATOM, BITS, CHOICE, COMPARISON, PRODUCT, SUM, UNARY, Text, infix
    from .renderers.printer import Printer, indented, wrapped

__all__ = [  # noqa: RUF022 - by topic
    # The plug-in
    "Renderer", "register_renderer", "Target", "DeviceCapabilities", "Kernel", "lower", "Launch",
    # The loop AST
    "Procedure", "Statement", "Let", "Assign", "Declare", "Store", "Copy", "For", "While", "If", "Barrier", "Scope",
    "Comment", "Jump", "Label", "Array", "BLOCK", "THREAD", "has_barrier",
    # Its expressions
    "Expr", "Routine", "TRUE", "constant", "variable", "select", "load", "substitute", "DType", "INDEX", "dtypes",
    # Printing
    "Printer", "Text", "infix", "indented", "wrapped", "ATOM", "UNARY", "PRODUCT", "SUM", "COMPARISON", "BITS",
    "CHOICE",
    # Devices
    "Device", "KernelDevice", "Launcher", "Buffer", "Pool", "Block", "KernelCache", "counters", "compile_error",
    "CompileError", "DeviceError",
]  # fmt: skip
