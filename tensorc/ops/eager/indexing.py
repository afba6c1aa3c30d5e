"""Reading and assigning by a basic index or by a mask of a whole tensor, and reading a row by an array."""

from __future__ import annotations

import functools
import math
import operator
import sys
from types import FrameType
from typing import Any

import numpy as np

from ...ir.dtypes import DType, bool_, int64, uint64
from ...ir.index import Shape, dense_strides
from ...runtime.device import Device
from ...runtime.eager import kernels, operations
from ...runtime.eager.kernels import POSITIONS, Strided, StridedKernel
from ...tensor import eager
from ...tensor.advice import SMALL
from ...tensor.cells import Cell, in_place
from ...tensor.hot_loops import Heat, HotLoop, heat_of_source, may_run_eagerly
from ...tensor.tensor import Tensor
from ...tensor.windows import Window
from .arithmetic import NUMBERS, admits, converted, number


def warm(cell: Cell, key: Any) -> bool:
    """Count an index that the caller's caller has made, and tell whether the cell is in a hot loop now."""
    base = cell.base or cell
    if base.loop is None and base.device.runs_eagerly and may_run_eagerly():
        parts = key if type(key) is tuple else (key,)
        arrays: list[Any] = [x for x in parts if isinstance(x, (Tensor, np.ndarray, list))]
        if not any(isinstance(x, list) or (x.ndim and x.dtype.kind != "b") for x in arrays):
            _warm(base, None if arrays else _window(cell, key), sys._getframe(2))
    cell.loop = base.loop
    return cell.loop is not None


def _warm(base: Cell, place: tuple[Window, bool] | None, frame: FrameType) -> None:
    """The first index of a lazy tensor counts for what it is computed from, since each round may make another."""
    heat, size = base.heat, place[0].size if place else 0
    if heat is None:
        base.heat = Heat()
        heat = heat_of_source(base.node, frame) if place and base.node and base.node.args else None
        base.heat.add(frame, place, size)
    elif math.prod(base.shape) <= SMALL:
        place = None
    if heat is not None and heat.add(frame, place, size):
        heat.loop = heat.loop or HotLoop()
        eager.start(base, heat.loop)


def _window(cell: Cell, key: Any) -> tuple[Window, bool] | None:
    """That of a basic index, and whether it names one element, which is no view."""
    window, sizes, parts = cell.window, cell.shape, key if type(key) is tuple else (key,)
    if window is None:
        steps, offset = dense_strides(sizes), 0
    elif window.writeable and not window.shifts and window.dtype is cell.base.dtype:  # type: ignore[union-attr]
        steps, offset = window.strides, window.offset
    else:
        return None
    shape: list[int] = []
    strides: list[int] = []
    axis, ndim, has_ellipsis = 0, len(sizes), False
    for part in parts:
        if part is None:
            shape.append(1)
            strides.append(0)
        elif part is ...:
            end = axis + ndim - sum(x is not None and x is not ... for x in parts)
            if has_ellipsis or end < axis:
                return None
            shape += sizes[axis:end]
            strides += steps[axis:end]
            axis, has_ellipsis = end, True
        elif axis == ndim:
            return None
        elif type(part) is slice:
            start, stop, step = part.indices(sizes[axis])
            shape.append(count := len(range(start, stop, step)))
            strides.append(step * steps[axis] if count > 1 else 0)
            offset += start * steps[axis] if count else 0
            axis += 1
        else:
            if type(part) is not int:
                if not _is_integer(part):
                    return None
                part = operator.index(part)
            if not -sizes[axis] <= part < sizes[axis]:
                return None
            offset += part % sizes[axis] * steps[axis]
            axis += 1
    found = Window((*shape, *sizes[axis:]), (*strides, *steps[axis:]), cell.dtype, offset)
    return found, not (found.shape or has_ellipsis)


def _is_integer(part: Any) -> bool:
    if type(part) is Tensor:
        return not part._cell.shape and part._cell.dtype.kind in "iu" and not part._cell.is_array
    return isinstance(part, np.integer)


def select(cell: Cell, key: Any) -> Tensor | None:
    """x[key]."""
    base = cell.base or cell
    if (loop := base.loop) is None or not cell.shape or not may_run_eagerly():
        return None
    if (found := _window(cell, key)) is None:
        return _gather(cell, key._cell, loop) if type(key) is Tensor and key.device is cell.device else None
    window, is_element = found
    loop.count()
    if not is_element:
        return eager.view(base, window)
    element = kernels.copy(base.device.name, base.dtype.name).map((), [(eager.stored(base, loop), window.offset, ())])
    return eager.result(element, (), base.dtype, loop)


def _gather(cell: Cell, key: Cell, loop: HotLoop) -> Tensor | None:
    if key.dtype is bool_ and key.shape == cell.shape:
        buffer, offset, strides = eager.located(cell, loop)
        positions, count = _true_positions(key, offset, strides, loop)
        kernel = _gathering(cell.device, cell.dtype, int64)
        result, _ = kernel.gather((count,), [positions], (buffer, 0, (1,)), (sys.maxsize,))
        return eager.result(result, (count,), cell.dtype, loop)
    if key.dtype.kind not in "iu" or key.dtype is uint64 or not key.shape or len(cell.shape) != 1:
        return None
    if not admits(loop, kernel := _gathering(cell.device, cell.dtype, key.dtype), key.shape):
        return None
    result, fault = kernel.gather(key.shape, [eager.located(key, loop)], eager.located(cell, loop), cell.shape)
    return None if fault else eager.result(result, key.shape, cell.dtype, loop)


@functools.cache
def _gathering(device: Device, dtype: DType, index: DType) -> StridedKernel:
    return kernels.kernel(device, operations.gather(dtype, index))


def _true_positions(mask: Cell, offset: int, strides: tuple[int, ...], loop: HotLoop) -> tuple[Strided, int]:
    """Where the elements that a mask selects lie in an array with this offset and these strides, and how many."""
    kernel = kernels.kernel(mask.device, operations.COMPRESS)
    return kernel.compress(mask.shape, eager.located(mask, loop), (POSITIONS, offset, strides))


def assign(cell: Cell, key: Any, value: Any) -> bool:
    """x[key] = value."""
    base = cell.base or cell
    if (loop := base.loop) is None or not may_run_eagerly():
        return False
    if base.shared is not None:
        cell.require_writable()
    if type(value) is not Tensor:
        found = _window(cell, key) if type(value) in NUMBERS else None
        return found is not None and eager.write(base, found[0], number(base.device, base.dtype, value), loop)
    if value.device is not base.device or value._is_weak:
        return False
    if (given := value._cell if value._cell.dtype is base.dtype else converted(value._cell, base.dtype, loop)) is None:
        return False
    if (found := _window(cell, key)) is None:
        return type(key) is Tensor and key.device is base.device and _assign_masked(cell, key._cell, given, loop)
    if given.base is base and given.window == found[0]:  # as after x[key] += 1
        return True
    return _fits(given.shape, found[0].shape) and eager.write(base, found[0], given, loop)


def _fits(shape: Shape, target: Shape) -> bool:
    is_whole = shape == target
    return is_whole or (len(shape) <= len(target) and all(a in (1, b) for a, b in zip(shape[::-1], target[::-1])))


def _assign_masked(cell: Cell, mask: Cell, row: Cell, loop: HotLoop) -> bool:
    base, found = cell.base or cell, _window(cell, ())
    if found is None or mask.dtype is not bool_ or mask.shape != cell.shape or len(row.shape) != 1:
        return False
    positions, count = _true_positions(mask, found[0].offset, found[0].strides, loop)
    if row.shape != (count,):
        return False
    buffer, offset, strides = eager.apart(row, base, loop)
    kernel = kernels.kernel(base.device, operations.scatter(base.dtype, False))
    with in_place:
        kernel.scatter((count, 1), positions, (buffer, offset, (*strides, 0)), eager.changing(base, loop), sys.maxsize)
    return True
