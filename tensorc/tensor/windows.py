"""Where a view's elements lie in its cell, in NumPy's terms: strides and an offset, with the cell row-major."""

from __future__ import annotations

import functools
import math
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from ..ir import graph, index, updates, views
from ..ir.dtypes import DType, int64
from ..ir.graph import Node
from ..ir.index import Index, Shape, dense_strides
from ..ir.scalar import Expr

_ORIGIN = np.zeros(1, np.uint8)
"""NumPy compares windows as arrays of bytes that start here, and are never read."""
_PARTS = ("real", "imag")


class Window(NamedTuple):
    """The strides and the offset count the cell's elements. An axis of size 1 has the stride 0."""

    shape: Shape
    strides: tuple[int, ...]
    dtype: DType
    """If it is not that of the cell, or of its `part`, the same bits are read as this."""
    offset: int = 0
    shifts: tuple[tuple[Node, int], ...] = ()
    """The part of the offset that is data: see `updates.Shifts`."""
    part: str | None = None
    """Of a complex cell: "real" or "imag"."""
    writeable: bool = True

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_dense(self) -> bool:
        """Whether it is C-contiguous."""
        return self.size <= 1 or (not self.part and (not self.size or self.strides == dense_strides(self.shape)))

    @property
    def flat(self) -> Expr:
        return index.combine(zip(index.axes(self.shape), self.strides), self.offset)

    def covers(self, shape: Shape, dtype: DType) -> bool:
        """Whether it is the whole of such a cell, in the same order."""
        return self.is_dense and self.size == math.prod(shape) and self.dtype is dtype and not self.shifts

    def may_overlap(self, other: Window) -> bool:
        if self.shifts or other.shifts or not (self.size and other.size):
            return bool(self.size and other.size)
        return np.shares_memory(self._as_addresses(), other._as_addresses())

    def _as_addresses(self) -> np.ndarray[tuple[int, ...], np.dtype[np.uint8]]:
        start = as_strided(_ORIGIN, (self.offset + 1,), (1,))[self.offset :]
        return as_strided(start, self.shape, self.strides)

    def reindexed(self, at: Index, shape: Shape) -> Window:
        """The window on the elements `at`, an affine index over `index.axes(shape)`."""
        steps, offset = dict.fromkeys(index.axes(shape), 0), self.offset
        for x, stride in zip(at, self.strides):
            parts, start = index.terms(x)
            offset += start * stride
            for var, step in parts.items():
                steps[var] += step * stride
        return Window(shape, tuple([steps[var] for var in index.axes(shape)]), self.dtype, offset, *self[4:])

    def reshaped(self, shape: Shape) -> Window | None:
        """The same elements by rows, or None if no strides give those, and NumPy would copy."""
        strides = _reshaped_strides(self.shape, self.strides, shape)
        return None if strides is None else Window(shape, strides, *self[2:])

    def with_offset_as_data(self) -> Window:
        step = self.size if self.is_dense and self.offset % self.size == 0 else 1
        start = graph.scalar(graph.Number(self.offset // step), int64)
        return self._replace(offset=0, shifts=(*self.shifts, (start, step)))

    def read(self, cell: Node) -> Node:
        if not self.size:
            return graph.constant(0, self.dtype, self.shape)
        node = self._elements(cell)
        return graph.cast(graph.elementwise(self.part, node) if self.part else node, self.dtype, "bitcast")

    def _elements(self, cell: Node) -> Node:
        if not self.shifts:
            return views.reindex(cell, index.unflatten(self.flat, cell.shape), self.shape)
        positions = updates.shifted(self.flat, self.shape, self.shifts)
        return graph.gather(views.reshape(cell, (cell.size,)), [positions], trusted=True)

    def written(self, cell: Node, value: Node) -> Node:
        """`cell` once the window has been given `value`, which has its shape and dtype."""
        if not self.size:
            return cell
        value = graph.cast(value, cell.dtype.real if self.part else cell.dtype, "bitcast")
        if self.part:
            old = self._elements(cell)
            value = graph.elementwise(
                "complex", *[value if x == self.part else graph.elementwise(x, old) for x in _PARTS]
            )
        if self.shifts:
            return updates.scattered(cell, value, self.flat, self.shifts)
        return updates.updated(cell, value, index.unflatten(self.flat, cell.shape))


@functools.lru_cache(1024)
def whole(shape: Shape, dtype: DType) -> Window:
    return Window(shape, dense_strides(shape), dtype)


@functools.lru_cache(4096)
def _reshaped_strides(old: Shape, strides: tuple[int, ...], new: Shape) -> tuple[int, ...] | None:
    """Axes that continue each other join into runs, and each new axis must lie within one run."""
    if 0 in new:
        return dense_strides(new)
    runs: list[tuple[int, int]] = []
    for size, stride in zip(old, strides):
        if size > 1 and runs and runs[-1][1] == size * stride:
            runs[-1] = runs[-1][0] * size, stride
        elif size > 1:
            runs.append((size, stride))
    found = []
    for size in reversed(new):
        length, stride = runs.pop() if size > 1 else (1, 0)
        if length % size:
            return None
        found.append(stride)
        if length > size:
            runs.append((length // size, stride * size))
    return tuple(reversed(found))
