"""Freed memory, kept by size class for the next buffer: new memory costs page faults or a call into a driver."""

from __future__ import annotations

import contextlib
import gc
from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

from .counters import totals
from .device import Buffer, Device

_SMALLEST = 256


class Block(NamedTuple):
    """Memory that a driver has allocated, which a `Pool` hands out again and again."""

    size: int
    handle: Any
    """What a kernel is given."""
    owner: Any = None
    """An object that frees the memory when it dies, where the handle does not."""


class Pool:
    """A device's allocator. `obtain` makes a block or raises `MemoryError`; `free` is told of each block let go.

    It takes no lock, since a buffer may die, and so re-enter the pool, in the middle of any of its methods. A block
    changes hands only through a list's `pop` and `append`, which are atomic.
    """

    def __init__(
        self,
        device: Device,
        obtain: Callable[[int], Block],
        *,
        capacity: int,
        idle_limit: int,
        free: Callable[[Block], None] = lambda block: None,
    ) -> None:
        self.idle_bytes = 0
        self._device = device
        self._obtain = obtain
        self._free = free
        self._capacity = capacity
        self._idle_limit = idle_limit
        self._idle: defaultdict[int, list[Block]] = defaultdict(list)

    def allocate(self, nbytes: int) -> Buffer:
        # A block too large to be kept gains nothing from rounding, which might stop it fitting.
        size = nbytes if nbytes > self._idle_limit else _SMALLEST if nbytes <= _SMALLEST else size_class(nbytes)
        try:
            block = self._idle[size].pop()
            self.idle_bytes -= size
        except IndexError:
            block = self._new_block(size, nbytes)
        totals.allocated_bytes += nbytes
        return Buffer(self._device, nbytes, block.handle, block, self._release)

    def empty(self) -> None:
        """Give every idle block back to the system."""
        for blocks in self._idle.copy().values():
            with contextlib.suppress(IndexError):
                while True:
                    block = blocks.pop()
                    self.idle_bytes -= block.size
                    self._free(block)

    def _release(self, block: Block) -> None:
        size = block.size
        if self.idle_bytes + size > self._idle_limit:
            if size > self._idle_limit:
                return self._free(block)
            self.empty()  # so that sizes no longer in use cannot crowd out those that are
        self.idle_bytes += size
        self._idle[size].append(block)

    def _new_block(self, size: int, nbytes: int) -> Block:
        # A system that overcommits would grant more than it has, and kill the process on first use.
        if nbytes <= self._capacity:
            with contextlib.suppress(MemoryError):
                return self._obtain(size)
            gc.collect()
            self.empty()
            with contextlib.suppress(MemoryError):
                return self._obtain(size)
        raise MemoryError(
            f'cannot allocate {format_bytes(nbytes)} ({nbytes} bytes) on device "{self._device}", '
            f"which has {format_bytes(self._capacity)} in all"
        ) from None


def size_class(nbytes: int) -> int:
    """`nbytes` rounded up to one of eight sizes between each power of two and the next."""
    if nbytes <= 16 * _SMALLEST:
        return nbytes + -nbytes % _SMALLEST or _SMALLEST
    return nbytes + -nbytes % (1 << nbytes.bit_length() - 4)


def format_bytes(nbytes: int) -> str:
    units = ("bytes", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB")
    power = min(max(nbytes.bit_length() - 1, 0) // 10, len(units) - 1)
    return f"{nbytes / 1024**power:.4g} {units[power]}"
