"""Memory that another library may write to at any time: an expression reads a snapshot, and a write goes through."""

from __future__ import annotations

import weakref

import numpy as np

from ..ir import graph, updates
from ..ir.builders import checks_indices, materialised
from ..ir.dtypes import DType, uint8
from ..ir.graph import Node
from ..ir.index import Shape
from ..runtime import dlpack, execute
from ..runtime.device import Buffer, Device
from . import context
from .windows import Window


class Loan:
    """Each borrower holds this, and through it the memory."""

    def __init__(self, buffer: Buffer) -> None:
        self.buffer = buffer


class SharedMemory:
    def __init__(self, buffer: Buffer, shape: Shape, dtype: DType, device: Device) -> None:
        """`buffer` is borrowed, or else it is tensorc's own, and about to be lent."""
        self.buffer, self._device, self._is_lent = buffer, device, not buffer.borrowed
        self._elements = graph.input_(buffer, shape, dtype)
        self._snapshot: weakref.ref[Buffer] | None = None
        self._loan: weakref.ref[Loan] | None = None
        buffer.borrowed, buffer.twin = True, None

    def lend(self) -> Loan:
        loan = (self._loan and self._loan()) or Loan(self.buffer)
        self._loan = weakref.ref(loan)
        return loan

    @property
    def has_ended(self) -> bool:
        """Whether it was lent, and every borrower has let go."""
        return self._is_lent and self._loan is not None and self._loan() is None

    def reclaimed(self) -> Node:
        self.buffer.borrowed = False
        return self._elements

    @property
    def is_read_only(self) -> bool:
        return is_read_only(self.buffer)

    def snapshot(self, window: Window) -> Node:
        """The window's elements as they are now. Expressions share a copy for as long as nothing changes."""
        whole = self._elements
        if 4 * window.size <= whole.size and not context.is_traced([x for x, _ in window.shifts]):
            (part,) = execute.execute([materialised(window.read(whole))], self._device)
            self._device.synchronize()  # the owner may write again at once, on any stream
            return graph.input_(part, window.shape, window.dtype)
        copy = self._snapshot() if self._snapshot else None
        if copy is None or not same_bytes(copy, self.buffer):
            copy = self.buffer.unshared(whole.shape, whole.dtype)
            self._snapshot = weakref.ref(copy)
        return window.read(graph.input_(copy, whole.shape, whole.dtype))

    def write(self, window: Window, value: Node) -> None:
        context.require_values([value, *(x for x, _ in window.shifts)])
        new = window.written(self._elements, value)
        is_in_place = updates.beneath_small_writes(new) is self._elements and not checks_indices([new])
        overwrite(self.buffer, execute.execute([new], self._device, [self._elements] * is_in_place)[0])


def is_read_only(buffer: Buffer) -> bool:
    memory = buffer.memory
    return not memory.flags.writeable if isinstance(memory, np.ndarray) else getattr(memory, "read_only", False)


def overwrite(target: Buffer, result: Buffer) -> None:
    """Put a plan's result in shared memory, unless the plan wrote it there. Others read it next, so this waits."""
    result.check()
    if result is not target:
        is_beside = result.device is target.device
        target.device.copy(target, result if is_beside else target.device.upload(_bytes(result)))
    target.device.synchronize()


def _bytes(buffer: Buffer) -> np.ndarray[tuple[int], np.dtype[np.uint8]]:
    return buffer.read((buffer.nbytes,), uint8, own=False)


def same_bytes(first: Buffer, second: Buffer) -> bool:
    device = first.device
    if device.dlpack_device == dlpack.HOST:
        word = np.uint8 if first.nbytes % 8 else np.uint64
        return np.array_equal(_bytes(first).view(word), _bytes(second).view(word))
    differ = graph.elementwise("not_equal", *(graph.input_(x, (x.nbytes,), uint8) for x in (first, second)))
    (found,) = execute.execute([graph.reduce_with("bitwise_or", "any", differ, (0,), False)], device)
    return not found.read((), differ.dtype)
