"""Buffer donation: a plan may write over an input that nothing else holds."""

from __future__ import annotations

import weakref

from ..ir.dtypes import uint8
from .device import Buffer


class Transfer:
    """Moves memory to a `fresh` buffer. Its holder switches to that; if the old one then dies, it had no other."""

    def __init__(self, old: Buffer) -> None:
        self.fresh = Buffer(old.device, old.nbytes, old.handle, old.memory)
        self.fresh.faults = old.faults
        self._old, self._release, old.release = weakref.ref(old), old.release, None

    def finish(self) -> Buffer:
        """The buffer that owns the memory from now on: `fresh`, or the old one if something still holds that."""
        owner = self._old() or self.fresh
        owner.release = self._release
        return owner


def sole_hold(table: list[Buffer], place: int) -> bool:
    """Whether the table alone holds the buffer at `place`, which is tensorc's own memory."""
    if table[place].borrowed:
        return False
    transfer = Transfer(table[place])
    table[place] = transfer.fresh
    table[place] = transfer.finish()
    return table[place] is transfer.fresh


def duplicate(buffer: Buffer) -> Buffer:
    return buffer.device.duplicate(buffer, (buffer.nbytes,), uint8)
