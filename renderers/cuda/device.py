"""An NVIDIA GPU as a device. A buffer's handle is its address."""

from __future__ import annotations

import ctypes
import functools
import struct
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensorc.errors import CompileError, DeviceError
from tensorc.ir.dtypes import DType
from tensorc.ir.index import Shape
from tensorc.ir.launch import Launch
from tensorc.runtime import dlpack
from tensorc.runtime.cache import KernelCache
from tensorc.runtime.counters import totals
from tensorc.runtime.device import Array, Buffer
from tensorc.runtime.kernel_device import KernelDevice, Launcher
from tensorc.runtime.pool import Block, Pool

from . import driver, nvrtc
from .driver import TENSOR_MAP_BYTES, Driver
from .target import OLDEST, describe

_SLOT_BYTES = 8
_ALIGNMENT = 16  # of the widest load
_TENSOR_MAP_ALIGNMENT = 64
_TENSOR_MAPS_KEPT = 256  # for each operand: the pool hands out the same few addresses again and again


def count() -> int:
    supported = driver.version()
    try:
        needed, _ = nvrtc.version()
    except CompileError as error:
        raise DeviceError(f'device "cuda" cannot start: {error}') from None
    if supported[0] < needed:
        raise DeviceError(
            f'device "cuda" compiles with NVRTC {needed}, and NVIDIA\'s driver is too old for that: it runs CUDA '
            f"{supported[0]}.{supported[1]} at most. Update the driver."
        )
    return driver.device_count()


class CudaDevice(KernelDevice):
    def __init__(self, number: int = 0) -> None:
        self.name = f"cuda:{number}"
        if not 0 <= number < count():
            raise DeviceError(f'there is no device "{self.name}"; the last is "cuda:{count() - 1}"')
        self._driver = gpu = Driver(number)
        if gpu.architecture < OLDEST:
            raise DeviceError(f'device "{self.name}" needs sm_{OLDEST} or later; {gpu.name} is sm_{gpu.architecture}')
        self.description = gpu.name
        self.dlpack_device = (dlpack.CUDA, number)
        self.target = describe(gpu.architecture, gpu.multiprocessors)
        self._pool = Pool(
            self,
            lambda size: Block(size, gpu.allocate(size)),
            capacity=gpu.memory_bytes,
            idle_limit=gpu.memory_bytes // 4,
            free=lambda block: gpu.free(block.handle),
        )
        self._kernels = KernelCache(
            lambda: nvrtc.identity(self.target),
            lambda source: nvrtc.compile_cubin(source, self.target),
            gpu.load_module,
        )

    def allocate(self, nbytes: int) -> Buffer:
        return self._pool.allocate(nbytes)

    def clear(self, buffer: Buffer) -> None:
        if buffer.nbytes:
            self._driver.clear(buffer.handle, buffer.nbytes)

    def upload(self, array: Array) -> Buffer:
        buffer = self._pool.allocate(array.nbytes)
        if array.size:
            dense = np.ascontiguousarray(array)
            self._driver.copy_to_device(buffer.handle, dense.ctypes.data, dense.nbytes)
            totals.transfers += 1
        return buffer

    def download(self, buffer: Buffer, shape: Shape, dtype: DType, own: bool = True) -> Array:
        array = np.empty(shape, dtype.dtype)
        if array.size:
            self._driver.copy_to_host(array.ctypes.data, buffer.handle, array.nbytes)
            totals.transfers += 1
        return array

    def adopt(self, address: int, nbytes: int, owner: object) -> Buffer:
        if address % _ALIGNMENT == 0:
            return Buffer(self, nbytes, address, owner, borrowed=True)
        buffer = self._pool.allocate(nbytes)
        self._driver.copy_on_device(buffer.handle, address, nbytes)
        return buffer

    def lend(self, buffer: Buffer, stream: int | None) -> int:
        if stream is not None and stream != dlpack.LEGACY_STREAM:
            if stream != -1:  # which asks for no ordering
                self._driver.make_wait(stream)
            if buffer.release is not None and not isinstance(buffer.release, functools.partial):
                buffer.release = functools.partial(self._release_after_all_streams, buffer.release)
        return int(buffer.handle)

    def _release_after_all_streams(self, release: Callable[[Any], None], memory: Any) -> None:
        """A borrower may let go while its kernels still read the memory, on a stream that may be gone by then."""
        self._driver.wait_for_all_streams()
        release(memory)

    def synchronize(self) -> None:
        self._driver.synchronize()

    def load(self, launches: Sequence[Launch]) -> list[Launcher]:
        modules = self._kernels.fetch([launch.source for launch in launches])
        return [self._bind(launch, module) for launch, module in zip(launches, modules)]

    def _bind(self, launch: Launch, module: Any) -> Launcher:
        if launch.blocks == 0:
            return lambda *arguments: None
        block = _Arguments(launch)
        start = self._driver.bind(module, launch, ctypes.addressof(block.table))
        remember = functools.lru_cache(_TENSOR_MAPS_KEPT)
        tensor_maps = [
            (slot, window.array, remember(functools.partial(self._driver.encode_tensor_map, window)))
            for slot, window in zip(block.tensor_maps, launch.tensor_maps)
        ]
        lock = threading.Lock()  # the block is shared, until the driver has copied it

        def launcher(*arguments: Any) -> None:
            with lock:
                block.write(*arguments)
                for slot, array, encode in tensor_maps:
                    slot[:] = encode(arguments[array])
                start()

        return launcher


class _Arguments:
    """A kernel's arguments, laid out once with the sizes filled in, and the driver's `table` of pointers to them."""

    def __init__(self, launch: Launch) -> None:
        supplied = launch.arrays + len(launch.scalars)
        numbers_bytes = _SLOT_BYTES * (supplied + len(launch.sizes))
        maps_bytes = TENSOR_MAP_BYTES * len(launch.tensor_maps)
        memory = np.zeros(numbers_bytes + _TENSOR_MAP_ALIGNMENT + maps_bytes, np.uint8)
        address = memory.ctypes.data
        maps_start = numbers_bytes + -(address + numbers_bytes) % _TENSOR_MAP_ALIGNMENT
        map_offsets = range(maps_start, maps_start + maps_bytes, TENSOR_MAP_BYTES)
        pointers = [address + offset for offset in (*range(0, numbers_bytes, _SLOT_BYTES), *map_offsets)]

        sizes = _slots([launch.size_dtype] * len(launch.sizes))
        struct.pack_into(sizes, memory.data, _SLOT_BYTES * supplied, *launch.sizes)
        layout = struct.Struct(f"{launch.arrays}Q{_slots(launch.scalars)}")
        self.write = functools.partial(layout.pack_into, memory.data, 0)
        self.tensor_maps = [memory.data[offset : offset + TENSOR_MAP_BYTES] for offset in map_offsets]
        self.table = (ctypes.c_void_p * len(pointers))(*pointers)


def _slots(dtypes: Sequence[DType]) -> str:
    """The `struct` format that gives each number a slot of its own."""
    return "".join(f"{dtype.dtype.char}{_SLOT_BYTES - dtype.itemsize}x" for dtype in dtypes)
