"""OpenCL devices, through pyopencl. One in-order queue carries all the work, so freed memory can be reused at once."""

from __future__ import annotations

import atexit
import collections
import contextlib
import functools
import threading
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tensorc import host
from tensorc.errors import DeviceError
from tensorc.ir.dtypes import DType, float32
from tensorc.ir.graph import Graph, Node
from tensorc.ir.index import Shape
from tensorc.ir.launch import Launch
from tensorc.ir.target import DeviceCapabilities, Target
from tensorc.ir.walk import walk
from tensorc.runtime.cache import KernelCache, compile_error
from tensorc.runtime.counters import totals
from tensorc.runtime.device import Array, Buffer, Runner
from tensorc.runtime.kernel_device import KernelDevice, Launcher
from tensorc.runtime.pool import Block, Pool

from .target import describe

_CPU_TYPE = 2
_DENORM, _CORRECTLY_ROUNDED_DIVIDE_SQRT = 1 << 0, 1 << 7  # bits of cl_device_fp_config
_WITHOUT_IT = 'tc.source(y, target="opencl") works without it.'
_OUT_OF_MEMORY = ("MEM_OBJECT_ALLOCATION_FAILURE", "OUT_OF_RESOURCES", "OUT_OF_HOST_MEMORY", "INVALID_BUFFER_SIZE")
_PROCESSOR_UNITS = 8  # fixed, so that no sum's grouping depends on the number of cores
_RESERVED_SHARED_BYTES = 256  # NVIDIA's compiler takes a few bytes of each group's local memory for itself
_QUEUE_DEPTH = 1024  # launches between waits: a queue that is never drained may grow without bound
_IDLE_LIMIT_ON_HOST = 1 << 30


def count() -> int:
    return len(_driver().devices)


class _Driver:
    """pyopencl and the devices that it finds, GPUs first."""

    def __init__(self) -> None:
        try:
            import pyopencl
        except ImportError as error:
            raise DeviceError(
                f'device "opencl" needs pyopencl ({error}): pip install "tensorc[opencl]". {_WITHOUT_IT}'
            ) from None
        self.api = pyopencl
        self.forked = False
        self._lock = threading.RLock()
        found = sorted(self._find_devices(), key=lambda device: not device.type & pyopencl.device_type.GPU)
        self.devices = [device for device in found if self._knows_its_processor(device)]
        if found and not self.devices:
            raise DeviceError(
                f'device "opencl" found only a PoCL that is too old to compile for this processor ({found[0].name}). '
                f"Install a later one, such as Debian's pocl-opencl-icd or conda-forge's pocl. {_WITHOUT_IT}"
            )
        if not self.devices:
            raise DeviceError(
                'device "opencl" needs an OpenCL driver, and none with a device was found. Install your GPU\'s, or '
                f'pip install "pyopencl[pocl]" for one that runs on the processor. {_WITHOUT_IT}'
            )
        host.after_fork(lambda: setattr(self, "forked", True))

    def _find_devices(self) -> Iterator[Any]:
        # OpenCL reports an empty list, of platforms or of devices, as an error.
        with contextlib.suppress(self.api.Error):
            for platform in self.api.get_platforms():
                with contextlib.suppress(self.api.Error):
                    yield from platform.get_devices()

    def _knows_its_processor(self, device: Any) -> bool:
        """PyPI's PoCL lists a processor that is newer than its LLVM, such as Zen 5, and then refuses every kernel."""
        if "PoCL 3.0" not in device.platform.version:
            return True
        try:
            self.api._Program(self.api.Context([device]), "__kernel void nothing() {}")._build(options=b"-w")
        except self.api.Error:
            return False
        return True

    def __enter__(self) -> Any:
        """Guard calls into the driver: they hang in a forked child, and NVIDIA's may crash if threads overlap them."""
        if self.forked:
            raise DeviceError(
                'device "opencl" cannot be used after a fork, since the driver\'s threads stay with the parent. '
                'Start the process with multiprocessing\'s "spawn" method, or use device "cpu" in it.'
            )
        self._lock.acquire()
        return self.api

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._lock.release()
        if error is not None and isinstance(error, self.api.Error):
            failure: Any = error
            out_of_memory = any(failure.code == getattr(self.api.status_code, name) for name in _OUT_OF_MEMORY)
            raise (MemoryError if out_of_memory else DeviceError)(f"OpenCL: {error}") from None


_driver = functools.cache(_Driver)


class OpenCLDevice(KernelDevice):
    def __init__(self, number: int = 0) -> None:
        self._driver = _driver()
        self.name = f"opencl:{number}"
        if not 0 <= number < count():
            raise DeviceError(f'there is no device "{self.name}"; the last is "opencl:{count() - 1}"')
        self._device = device = self._driver.devices[number]
        with self._driver as cl:
            self._context = cl.Context([device])
            self._queue = cl.CommandQueue(self._context)
            # Drivers put off an allocation until its first use; this one makes a full device fail at once.
            # PoCL would end the process then, unless it is asked for the host's memory by name.
            flags = cl.mem_flags.READ_WRITE | cl.mem_flags.ALLOC_HOST_PTR * bool(device.type & _CPU_TYPE)
            self._allocator = cl._cl.ImmediateAllocator(self._queue, flags)
            is_gpu = bool(device.type & cl.device_type.GPU)
        self.description = f"{device.name.strip()} ({device.platform.name})"
        self.is_accelerator = not device.type & _CPU_TYPE
        self.target = _describe(device, is_gpu)
        self._options = b"-w" + b" -cl-fp32-correctly-rounded-divide-sqrt" * self.capabilities.exact_division
        self._caveats = list(_caveats(self.capabilities))
        self._host_memory = None if self.is_accelerator else host.Memory()
        memory = self.memory_bytes = min(
            device.global_mem_size, self._host_memory.total if self._host_memory else 2**63
        )
        idle_limit = memory // 4 if is_gpu else min(memory // 8, _IDLE_LIMIT_ON_HOST)
        self._pool = Pool(self, self._new_block, capacity=memory, idle_limit=idle_limit)
        self._kernels = KernelCache(self._identity, self._compile, self._load_binary)
        self._launched: collections.deque[Any] = collections.deque()
        atexit.register(self._finish_before_exit)

    def allocate(self, nbytes: int) -> Buffer:
        return self._pool.allocate(nbytes)

    def clear(self, buffer: Buffer) -> None:
        if buffer.nbytes:
            with self._driver as cl:
                cl.enqueue_fill_buffer(self._queue, buffer.handle, b"\0", 0, buffer.nbytes)

    def upload(self, array: Array) -> Buffer:
        buffer = self._pool.allocate(array.nbytes)
        if array.size:
            self._copy(buffer.handle, array.ravel().view(np.uint8))
        return buffer

    def download(self, buffer: Buffer, shape: Shape, dtype: DType, own: bool = True) -> Array:
        array = np.empty(shape, dtype.dtype)
        if array.size:
            self._copy(array.ravel().view(np.uint8), buffer.handle)
        return array

    def synchronize(self) -> None:
        with self._driver:
            self._await_launches()
            self._queue.finish()

    def _await_launches(self) -> None:
        """One by one, since Ctrl-C is not heard during a wait."""
        while self._launched:
            self._launched.popleft().wait()

    def prepare(self, graph: Graph, parameters: Sequence[Node]) -> Runner:
        if self._caveats and any(node.dtype.real.register is float32 for node in walk(graph.outputs)):
            caveats, self._caveats = " and ".join(self._caveats), []
            warnings.warn(f'on device "{self}", {self.description}, {caveats}', RuntimeWarning, stacklevel=2)
        return super().prepare(graph, parameters)

    def load(self, launches: Sequence[Launch]) -> list[Launcher]:
        with self._driver as cl:
            programs = self._kernels.fetch([launch.source for launch in launches])
            return [self._bind(launch, cl.Kernel(program, launch.name)) for launch, program in zip(launches, programs)]

    def _bind(self, launch: Launch, kernel: Any) -> Launcher:
        if launch.blocks == 0:
            return lambda *arguments: None
        numbers = [*launch.scalars, *[launch.size_dtype] * len(launch.sizes)]
        kernel.set_scalar_arg_dtypes([None] * launch.arrays + [dtype.dtype for dtype in numbers])
        items, group, sizes = (launch.blocks * launch.threads,), (launch.threads,), launch.sizes
        driver, queue, launched = self._driver, self._queue, self._launched

        def launcher(*arguments: Any) -> None:
            with driver:
                launched.append(kernel(queue, items, group, *arguments, *sizes))
                queue.flush()
            if len(launched) >= _QUEUE_DEPTH:
                self.synchronize()

        return launcher

    def _new_block(self, size: int) -> Block:
        if self._host_memory:
            self._host_memory.require(size)
        with self._driver:
            return Block(size, self._allocator(size))

    def _copy(self, destination: Any, source: Any) -> None:
        with self._driver as cl:
            self._await_launches()
            cl.enqueue_copy(self._queue, destination, source, is_blocking=True)
        totals.transfers += 1

    def _identity(self) -> str:
        device = self._device
        return repr((device.platform.version, device.name, device.version, device.driver_version, self._options))

    def _compile(self, source: str) -> bytes:
        # pyopencl's own Program would keep a second cache, and turn whatever the compiler remarks into a warning.
        cl = self._driver.api
        program = cl._Program(self._context, source)
        try:
            program._build(options=self._options)
        except cl.Error as error:
            log = program.get_build_info(self._device, cl.program_build_info.LOG)
            raise compile_error(
                f"the OpenCL compiler of {self.description}", f"{error}\n{log}", source, ".cl"
            ) from None
        return bytes(program.get_info(cl.program_info.BINARIES)[0])

    def _load_binary(self, binary: bytes) -> Any:
        program = self._driver.api._Program(self._context, [self._device], [binary])
        program._build(options=self._options)
        return program

    def _finish_before_exit(self) -> None:
        """A driver that is still working while the process unloads it may crash."""
        with contextlib.suppress(DeviceError, MemoryError):
            self.synchronize()


def _describe(device: Any, is_gpu: bool) -> Target:
    return describe(
        units=device.max_compute_units if is_gpu else _PROCESSOR_UNITS,
        max_threads=min(device.max_work_group_size, device.max_work_item_sizes[0]),
        shared_bytes=device.local_mem_size - _RESERVED_SHARED_BYTES,
        float64="cl_khr_fp64" in device.extensions.split(),
        subnormals=bool(device.single_fp_config & _DENORM),
        exact_division=bool(device.single_fp_config & _CORRECTLY_ROUNDED_DIVIDE_SQRT),
        atomics="cl_khr_int64_base_atomics" in device.extensions.split(),
    )


def _caveats(able: DeviceCapabilities) -> Iterator[str]:
    """Where its numbers are not NumPy's."""
    if not able.subnormals:
        yield "float32 and bfloat16 subnormals are flushed to zero"
    if not able.exact_division and not able.float64:
        yield "float32 division and square roots may be 3 ulp off, and math functions more than 4"
