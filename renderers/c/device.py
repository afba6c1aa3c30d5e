"""The host as a device: NumPy's memory, and kernels run by a pool of threads."""

from __future__ import annotations

import ctypes
import functools
import os
import platform
import struct
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tensorc import host
from tensorc.ir.dtypes import DType
from tensorc.ir.index import Shape
from tensorc.ir.launch import Launch
from tensorc.lowering import strided
from tensorc.runtime import dlpack
from tensorc.runtime.cache import KernelCache
from tensorc.runtime.device import Array, Buffer
from tensorc.runtime.kernel_device import KernelDevice, Launcher
from tensorc.runtime.pool import Block, Pool, format_bytes

from . import toolchain
from .library import Library
from .simd import SimdPrinter
from .target import target

_ALIGNMENT = 64
_IDLE_LIMIT = 1 << 30
_POOLED_COPY_BYTES = 1 << 17  # from here up, malloc may map new pages for each array
_MAX_THREADS = 1024


class CpuDevice(KernelDevice):
    dlpack_device = dlpack.HOST
    runs_eagerly = True

    def __init__(self, number: int = 0) -> None:
        self.name = "cpu"
        self.description = toolchain.processor().get("model name", platform.machine())
        self.target = target("c")
        self.threads = _thread_count()
        self._memory = host.Memory()
        memory = self.memory_bytes = self._memory.total
        self._pool = Pool(self, self._new_block, capacity=memory, idle_limit=min(_IDLE_LIMIT, memory // 8))
        self._kernels = KernelCache(toolchain.identity, toolchain.compile_library, Library)
        self._thread_pool_source = Path(__file__).with_name("threads.c").read_text()

    @property
    def compiler(self) -> str:
        return " ".join(toolchain.compiler())

    def allocate(self, nbytes: int) -> Buffer:
        return self._pool.allocate(nbytes)

    def clear(self, buffer: Buffer) -> None:
        ctypes.memset(buffer.handle, 0, buffer.nbytes)

    def upload(self, array: Array) -> Buffer:
        buffer = self._pool.allocate(array.nbytes)
        np.ndarray(array.shape, array.dtype, buffer.memory.owner)[...] = array
        return buffer

    def download(self, buffer: Buffer, shape: Shape, dtype: DType, own: bool = True) -> Array:
        if own and buffer.nbytes < _POOLED_COPY_BYTES and type(buffer.memory) is Block:
            return np.ndarray(shape, dtype.dtype, buffer.memory.owner).copy()
        view = _view(buffer, shape, dtype, writable=False)
        if not own:
            return view
        if view.nbytes < _POOLED_COPY_BYTES:
            return view.copy()
        return _view(self.upload(view), shape, dtype, writable=True)

    def copy(self, target: Buffer, source: Buffer) -> None:
        ctypes.memmove(target.handle, source.handle, source.nbytes)

    def borrow(self, array: Array) -> Buffer | None:
        flags = array.flags
        if flags.c_contiguous and flags.aligned and array.dtype.isnative:
            return Buffer(self, array.nbytes, _address(array), array, None, True)
        return None

    def lend(self, buffer: Buffer, stream: int | None) -> int:
        return int(buffer.handle)

    def load(self, launches: Sequence[Launch]) -> list[Launcher]:
        if not launches:
            return []
        sources = [launch.source for launch in launches]
        *libraries, thread_pool = self._kernels.fetch(sources, helpers=[self._thread_pool_source])
        return [self._bind(launch, library, thread_pool.lasting) for launch, library in zip(launches, libraries)]

    def load_strided(self, operation: strided.Operation, rank: int) -> Launcher:
        vector_bytes = self.capabilities.vector_bytes
        procedure = strided.lower(operation, rank, vector_bytes)
        return self.load([SimdPrinter(procedure.index_dtype, vector_bytes).launch(procedure)])[0]

    def _bind(self, launch: Launch, library: Library, thread_pool: ctypes.CDLL) -> Launcher:
        function, shape = f"{launch.name}_tasks", struct.pack("lll", launch.blocks, launch.scratch_bytes, self.threads)
        (library.mapping or library.map())[function]  # or the first launch would pay for it, and may be timed
        scalars = "".join(f"{dtype.dtype.char}{8 - dtype.itemsize}x" for dtype in launch.scalars)
        pack = struct.Struct(f"{launch.arrays}P{scalars}").pack
        sizes = struct.pack(f"{len(launch.sizes)}q", *launch.sizes)
        run = functools.partial(_launch_stoppably, thread_pool) if launch.may_run_long else thread_pool.tensorc_launch

        def launcher(*arguments: Any) -> None:
            mapping = library.mapping or library.map()
            if run(mapping[function] + shape, pack(*arguments) + sizes):
                raise MemoryError(f"cannot allocate {format_bytes(launch.scratch_bytes)} of scratch for {launch.name}")

        return launcher

    def _new_block(self, size: int) -> Block:
        """Memory from NumPy, which asks the system for huge pages."""
        self._memory.require(size)
        padded = np.empty(size + _ALIGNMENT, np.uint8)
        address = padded.ctypes.data
        skipped = -address % _ALIGNMENT
        return Block(size, address + skipped, padded[skipped:])


def _launch_stoppably(thread_pool: ctypes.CDLL, kernel: bytes, arguments: bytes) -> int:
    """Python's signal handlers run between the waits. If one raises, the kernel is stopped where it is."""
    launch = ctypes.create_string_buffer(ctypes.c_long.in_dll(thread_pool, "tensorc_background_bytes").value)
    try:
        thread_pool.tensorc_start(launch, kernel, arguments)
        while not thread_pool.tensorc_wait(launch):
            pass
    finally:
        failed: int = thread_pool.tensorc_end(launch)
    return failed


def _thread_count() -> int:
    setting = os.environ.get("TENSORC_THREADS", "").strip()
    if not setting:
        return min(host.cores(), _MAX_THREADS)
    if not (setting.isdecimal() and 1 <= int(setting) <= _MAX_THREADS):
        raise ValueError(f"TENSORC_THREADS must be a whole number from 1 to {_MAX_THREADS}, not {setting!r}")
    return int(setting)


def _address(array: Array) -> int:
    """The buffer protocol tells it in a third of NumPy's time, but not that of a read-only, empty or bfloat16 array."""
    try:
        return ctypes.addressof(ctypes.c_char.from_buffer(array))  # type: ignore[arg-type]
    except (TypeError, ValueError):
        return int(array.ctypes.data)


def _view(buffer: Buffer, shape: Shape, dtype: DType, writable: bool) -> Array:
    """The buffer stays out of the pool for as long as this array, or any view of it, lives."""
    return np.ndarray(shape, dtype.dtype, np.asarray(dlpack.Span(buffer.handle, buffer.nbytes, buffer, not writable)))
