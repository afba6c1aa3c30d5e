"""Compiled libraries in this process. Each takes about five of the 65,530 mappings that Linux allows by default."""

from __future__ import annotations

import collections
import contextlib
import ctypes
import functools
import struct
import tempfile
import weakref
from collections.abc import Callable

from tensorc.errors import CompileError, DeviceError

MOST_MAPPED = 2048
_mapped: collections.deque[weakref.ref[Library]] = collections.deque()


class Library:
    """A binary that is mapped when it is needed, and unmapped once it dies or `MOST_MAPPED` others have come since."""

    def __init__(self, binary: bytes) -> None:
        self._binary = binary
        self.mapping: Mapping | None = None

    def map(self) -> Mapping:
        """The caller holds the result for as long as its code runs."""
        self.mapping = mapping = Mapping(self._binary)
        _mapped.append(weakref.ref(self))
        while len(_mapped) > MOST_MAPPED:
            if oldest := _mapped.popleft()():
                oldest.mapping = None
        return mapping

    @functools.cached_property
    def lasting(self) -> ctypes.CDLL:
        """A mapping for good, as code needs that starts threads."""
        return load_library(self._binary)


class Mapping(dict[str, bytes]):
    """From a function's name to its address, packed as a pointer."""

    def __init__(self, binary: bytes) -> None:
        self._library = load_library(binary)
        weakref.finalize(self, _dlclose(), self._library._handle).atexit = False  # other threads may be running it

    def __missing__(self, name: str) -> bytes:
        self[name] = struct.pack("P", ctypes.cast(self._library[name], ctypes.c_void_p).value)
        return self[name]


@functools.cache
def _dlclose() -> Callable[[int], int]:
    return ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p)(("dlclose", ctypes.CDLL(None)))


def load_library(binary: bytes) -> ctypes.CDLL:
    """Map a private copy, so that nothing done to the cache later can reach running code."""
    try:
        with tempfile.NamedTemporaryFile(prefix="tensorc-", suffix=".so") as file:
            file.write(binary)
            file.flush()
            return ctypes.CDLL(file.name)
    except OSError as error:
        if name := str(error).partition("undefined symbol: ")[2]:
            raise CompileError(f"the source uses {name}, which neither it nor C's libraries define") from None
        raise DeviceError(f'device "cpu" cannot load a compiled kernel: {error}. {_likely_cause()}') from None


def _likely_cause() -> str:
    with (
        contextlib.suppress(OSError),
        open("/proc/self/maps", "rb") as maps,
        open("/proc/sys/vm/max_map_count") as most,
    ):
        if (count := sum(1 for _ in maps)) > int(most.read()) - 16:
            return f"This process has {count} memory mappings, which is all that vm.max_map_count allows."
    return "If the temporary folder is full, or programs may not run from it, set TMPDIR to another."
