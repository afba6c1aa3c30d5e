"""The strided kernels of each operation, and how they are launched."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from ...ir.dtypes import as_dtype, int32, int64
from ...ir.index import Shape, dense_strides
from ...lowering.strided import Operation
from ..counters import totals
from ..device import Buffer
from ..devices import resolve
from ..kernel_device import KernelDevice, Launcher
from . import operations

Strided = tuple[Buffer, int, tuple[int, ...]]
"""A buffer, an offset and strides, which count elements. An axis of size 1 has the stride 0, and so has any leading
axis that is left out, so an operand broadcasts as it stands."""

POSITIONS = Buffer(None, 0, 0, None)  # type: ignore[arg-type]
"""In the place of a buffer: each element is its own position, as int64."""


class StridedKernel:
    """One operation on one device. It is compiled once for each two axes more."""

    def __init__(self, device: KernelDevice, operation: Operation) -> None:
        self.device, self.operation = device, operation
        self.dtype = operation.function.results[-1].dtype
        self._loaded: dict[int, tuple[Launcher, list[tuple[int, ...]], tuple[int, ...]]] = {}

    def launch(self, shape: Shape, arrays: Sequence[Strided]) -> None:
        launcher, zeros, ones = self._loaded.get(len(shape)) or self._load(len(shape))
        handles, numbers = [], [*ones, *shape]
        for buffer, offset, strides in arrays:
            handles.append(buffer.handle)
            numbers.append(offset)
            numbers += zeros[len(strides)] + strides
        launcher(*handles, *numbers)
        totals.launches += 1

    def map(self, shape: Shape, operands: Sequence[Strided]) -> Buffer:
        """Launch it for a new, row-major result."""
        result = self.device.allocate(math.prod(shape) * self.dtype.itemsize)
        self.launch(shape, (*operands, (result, 0, dense_strides(shape))))
        return result

    def reduce(self, shape: Shape, axes: Sequence[int], operands: Sequence[Strided]) -> list[Buffer]:
        """Launch it to fold `axes` away. The operands have a stride for every axis."""
        pick, count = _kept_first(len(shape), tuple(axes)), len(shape) - len(axes)
        shape, arrays, results = pick(shape), [], []
        size, strides = math.prod(shape[:count]), dense_strides(shape[:count]) + (0,) * len(axes)
        for buffer, offset, own in operands:
            arrays.append((buffer, offset, pick(own)))
        for node in self.operation.function.results:
            results.append(self.device.allocate(size * node.dtype.itemsize))
            arrays.append((results[-1], 0, strides))
        self.launch(shape, arrays)
        return results

    def gather(
        self, shape: Shape, positions: Sequence[Strided], source: Strided, sizes: Shape
    ) -> tuple[Buffer, Buffer | None]:
        """Launch it for the elements of a source with these sizes. It also gives a flag, if a position is outside."""
        result = self.device.allocate(math.prod(shape) * self.operation.gathered.itemsize)
        self.device.clear(flag := self.device.allocate(int32.itemsize))
        numbers = [(POSITIONS, x, ()) for x in (source[1], *sizes, *source[2])]
        self.launch(shape, (*positions, *numbers, (source[0], 0, ()), (result, 0, dense_strides(shape)), (flag, 0, ())))
        return result, flag if flag.read((), int32) else None

    def scatter(self, shape: Shape, rows: Strided, updates: Strided, target: Buffer, size: int) -> None:
        """Launch it for updates of this shape, a matrix, into a target of `size` such rows."""
        numbers = (POSITIONS, 0, (1,)), (POSITIONS, size, ()), (POSITIONS, shape[1], ())
        self.launch(shape, ((*rows[:2], (*rows[2], 0)), *numbers, updates, (target, 0, ())))

    def compress(self, shape: Shape, flags: Strided, values: Strided) -> tuple[Strided, int]:
        """Launch it for a row of the values whose flags are set, and their number."""
        kept, total = self.device.allocate(math.prod(shape) * int64.itemsize), self.device.allocate(int64.itemsize)
        self.launch(shape, (flags, values, (kept, 0, ()), (total, 0, ())))
        return (kept, 0, (1,)), total.read((), int64).item()

    def _load(self, ndim: int) -> tuple[Launcher, list[tuple[int, ...]], tuple[int, ...]]:
        kept = ndim - self.operation.folded
        rank = self.operation.folded + max(kept + kept % 2, 2)
        zeros = [(0,) * (rank - given) for given in range(rank + 1)]
        self._loaded[ndim] = self.device.load_strided(self.operation, rank), zeros, (1,) * (rank - ndim)
        return self._loaded[ndim]


@functools.cache
def kernel(device: Any, operation: Operation) -> StridedKernel:
    return StridedKernel(device, operation)


@functools.cache
def _kept_first(ndim: int, axes: tuple[int, ...]) -> Callable[[Shape], Shape]:
    order = [*(axis for axis in range(ndim) if axis not in axes), *axes]
    return operator.itemgetter(*order) if ndim > 1 else tuple


@functools.cache
def copy(device: str, dtype: str) -> StridedKernel:
    """By names, which Python hashes fastest."""
    return kernel(resolve(device), operations.copy(as_dtype(dtype)))
