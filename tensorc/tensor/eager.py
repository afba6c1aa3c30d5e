"""The cells of a hot loop, as the operands and results of strided kernels."""

from __future__ import annotations

import math
import sys
from typing import Any

from ..ir.dtypes import DType
from ..ir.index import Shape, dense_strides
from ..runtime.device import Buffer
from ..runtime.devices import resolve
from ..runtime.eager import kernels
from ..runtime.eager.kernels import Strided
from .advice import SMALL
from .cells import Cell, in_place
from .evaluation import compute, writable_buffer
from .hot_loops import HotLoop
from .tensor import Tensor
from .windows import Window

_SHARE_OF_MEMORY = 16
_SMALL_PART = 4


def _holders(cell: Any) -> int:
    return sys.getrefcount(cell.result)


_ALONE = _holders(type("Holder", (), {"result": object()}))
"""What `_holders` gives for a buffer that only its cell has."""


def start(base: Cell, loop: HotLoop) -> None:
    """Store a cell that is no view, and make it a part of a hot loop; unless it may be a huge broadcast."""
    fits = math.prod(base.shape) * base.dtype.itemsize <= base.device.memory_bytes // _SHARE_OF_MEMORY
    if (base.buffer or fits) and base.device is resolve(base.device.name):  # kernels are found by that name
        compute([base], loop)[0].loop = base.loop = loop


def located(cell: Cell, loop: HotLoop) -> Strided:
    """Where its elements lie, once they have been computed."""
    window, base = cell.window, cell.base or cell
    if window is not None and (window.shifts or window.dtype is not base.dtype):
        window, base = None, cell
    buffer = base.result or base.buffer
    if buffer is None:
        window, buffer = None, compute([cell], loop)[0]
    if buffer.faults:
        buffer.check()
    return (buffer, 0, dense_strides(cell.shape)) if window is None else (buffer, window.offset, window.strides)


def result(buffer: Buffer, shape: Shape, dtype: DType, loop: HotLoop) -> Tensor:
    x = object.__new__(Tensor)
    x._cell, x.device, x._is_weak = Cell.over(buffer, shape, dtype, buffer.device), buffer.device, False
    x._cell.loop = buffer.loop = loop
    return x


def view(base: Cell, window: Window) -> Tensor:
    x = object.__new__(Tensor)
    x._cell, x.device, x._is_weak = base.bare_view(window), base.device, False
    return x


def stored(base: Cell, loop: HotLoop) -> Buffer:
    """The buffer of a cell that is no view."""
    buffer = base.result or base.buffer or compute([base], loop)[0]
    if buffer.faults:
        buffer.check()
    return buffer


def write(base: Cell, window: Window, value: Cell | Strided, loop: HotLoop) -> bool:
    """Copy `value` into a window, in place. A large write that keeps coming back declines, and leaves the loop."""
    size, copy = math.prod(window.shape), kernels.copy(base.device.name, window.dtype.name)
    if size <= SMALL:
        loop.count()
    elif _SMALL_PART * size > math.prod(base.shape) and not loop.admits(size, (copy, window.shape)):
        base.loop = base.heat = None
        return False
    source = apart(value, base, loop) if isinstance(value, Cell) else value
    with in_place:
        copy.launch(window.shape, (source, (changing(base, loop), window.offset, window.strides)))
    return True


def apart(cell: Cell, base: Cell, loop: HotLoop) -> Strided:
    """As `located`, in memory that a write to `base` does not change."""
    found = located(cell, loop)
    if found[0] is (base.result or base.buffer) or (found[0].borrowed and base.shared is not None):
        return kernels.copy(cell.device.name, cell.dtype.name).map(cell.shape, [found]), 0, dense_strides(cell.shape)
    return found


def changing(base: Cell, loop: HotLoop) -> Buffer:
    """The buffer of a cell that is no view, for a write that is made before `in_place` is released.

    The cell is left with no node, so that the buffer's count of references tells if anything else comes to hold it.
    """
    if base.result is None or _holders(base) != _ALONE:
        if (shared := base.still_shared()) is not None:
            base.version += 1
            return shared.buffer
        compute([base], loop)
        base.write_result(writable_buffer(base))
    assert base.result is not None
    base.result.loop = loop
    base.version += 1
    base.drop_views()
    return base.result
