"""NVIDIA's driver, through cuda-bindings.

Everything runs in a GPU's primary context and on its default stream, as PyTorch's work does unless told otherwise.
The two are therefore ordered, and memory that was freed can be used by the next kernel without waiting.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
from collections.abc import Callable, Iterator
from typing import Any

from tensorc.errors import DeviceError
from tensorc.ir.launch import Launch, TensorMap

from .target import SHARED_BYTES

TENSOR_MAP_BYTES = 128
_WITHOUT_IT = 'tc.source(y, target="cuda:sm_90") works without it.'
_TENSOR_MAP_TYPES = {"float16": "FLOAT16", "bfloat16": "BFLOAT16", "float32": "FLOAT32", "tfloat32": "FLOAT32"}


def version() -> tuple[int, int]:
    """The newest CUDA whose code the driver runs."""
    number = _checked(_bindings().cuDriverGetVersion())
    return number // 1000, number % 1000 // 10


def device_count() -> int:
    cuda = _bindings()
    (status,) = cuda.cuInit(0)
    if status == cuda.CUresult.CUDA_ERROR_NO_DEVICE:
        raise DeviceError(
            f'device "cuda" needs a GPU, and NVIDIA\'s driver found none (is CUDA_VISIBLE_DEVICES set?). {_WITHOUT_IT}'
        )
    _checked((status,))
    return int(_checked(cuda.cuDeviceGetCount()))


class Driver:
    """One GPU. Addresses, on the host and on the device, are plain integers."""

    def __init__(self, number: int) -> None:
        self._cuda = cuda = _bindings()
        self._device = _checked(cuda.cuDeviceGet(number))
        self._context = _checked(cuda.cuDevicePrimaryCtxRetain(self._device))
        self._stream = cuda.CUstream(0)
        self.name: str = _checked(cuda.cuDeviceGetName(256, self._device)).partition(b"\0")[0].decode()
        self.memory_bytes: int = _checked(cuda.cuDeviceTotalMem(self._device))
        self.multiprocessors = self._attribute("MULTIPROCESSOR_COUNT")
        major, minor = self._attribute("COMPUTE_CAPABILITY_MAJOR"), self._attribute("COMPUTE_CAPABILITY_MINOR")
        self.architecture = 10 * major + minor

    def allocate(self, nbytes: int) -> int:
        return int(self._call(self._cuda.cuMemAlloc, nbytes))

    def free(self, address: int) -> None:
        # It fails only once the context is lost, and the memory with it; the next call that matters will say so.
        with contextlib.suppress(DeviceError):
            self._call(self._cuda.cuMemFree, address)

    def clear(self, address: int, nbytes: int) -> None:
        self._call(self._cuda.cuMemsetD8Async, address, 0, nbytes, self._stream)

    def copy_to_device(self, destination: int, source: int, nbytes: int) -> None:
        self._call(self._cuda.cuMemcpyHtoD, destination, source, nbytes)

    def copy_to_host(self, destination: int, source: int, nbytes: int) -> None:
        self._call(self._cuda.cuMemcpyDtoH, destination, source, nbytes)

    def copy_on_device(self, destination: int, source: int, nbytes: int) -> None:
        self._call(self._cuda.cuMemcpyDtoDAsync, destination, source, nbytes, self._stream)

    def make_wait(self, stream: int) -> None:
        """Hold back what another stream is given from now on, until our work so far is done."""
        with self._event() as event:
            self._call(self._cuda.cuEventRecord, event, self._stream)
            self._call(self._cuda.cuStreamWaitEvent, self._cuda.CUstream(stream), event, 0)

    def wait_for_all_streams(self) -> None:
        """Hold back our work from now on, until that of every stream so far is done."""
        with contextlib.suppress(DeviceError), self._event() as event:  # as in `free`, the context is lost
            try:
                self._call(self._cuda.cuCtxRecordEvent, self._context, event)
                self._call(self._cuda.cuStreamWaitEvent, self._stream, event, 0)
            except DeviceError:
                self._call(self._cuda.cuCtxSynchronize)

    @contextlib.contextmanager
    def _event(self) -> Iterator[Any]:
        """The driver keeps a destroyed event for as long as a stream waits for it."""
        event = self._call(self._cuda.cuEventCreate, self._cuda.CUevent_flags.CU_EVENT_DISABLE_TIMING.value)
        try:
            yield event
        finally:
            self._call(self._cuda.cuEventDestroy, event)

    def synchronize(self) -> None:
        self._call(self._cuda.cuStreamSynchronize, self._stream)

    def load_module(self, cubin: bytes) -> Any:
        return self._call(self._cuda.cuModuleLoadData, cubin)

    def bind(self, module: Any, launch: Launch, table: int) -> Callable[[], None]:
        """A call that launches the kernel. `table` is the address of an array of pointers to its arguments."""
        function = self._call(self._cuda.cuModuleGetFunction, module, launch.name.encode())
        if launch.scratch_bytes:
            self._allow_shared_memory(function, launch.scratch_bytes)
        shape = (launch.blocks, 1, 1, launch.threads, 1, 1, launch.scratch_bytes)
        return functools.partial(self._call, self._cuda.cuLaunchKernel, function, *shape, self._stream, table, 0)

    def encode_tensor_map(self, window: TensorMap, address: int) -> bytes:
        """The descriptor of `window` on the buffer at `address`. Reads past its edges give zeros."""
        cuda, itemsize = self._cuda, window.dtype.itemsize
        descriptor = self._call(
            cuda.cuTensorMapEncodeTiled,
            getattr(cuda.CUtensorMapDataType, f"CU_TENSOR_MAP_DATA_TYPE_{_TENSOR_MAP_TYPES[window.dtype.name]}"),
            len(window.extents),
            address + window.offset * itemsize,
            [cuda.cuuint64_t(extent) for extent in window.extents],
            [cuda.cuuint64_t(stride * itemsize) for stride in window.strides],
            [cuda.cuuint32_t(extent) for extent in window.box],
            [cuda.cuuint32_t(1) for _ in window.extents],
            cuda.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
            cuda.CUtensorMapSwizzle.CU_TENSOR_MAP_SWIZZLE_128B,
            cuda.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
            cuda.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
        )
        return ctypes.string_at(descriptor.getPtr(), TENSOR_MAP_BYTES)

    def _allow_shared_memory(self, function: Any, nbytes: int) -> None:
        """Raise the function's limit all the way, since launches of other sizes share it."""
        cuda, attributes = self._cuda, self._cuda.CUfunction_attribute
        declared = self._call(cuda.cuFuncGetAttribute, attributes.CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, function)
        if declared + nbytes <= SHARED_BYTES:
            return
        limit = self._attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN") - declared
        if nbytes > limit:
            raise DeviceError(f"a kernel needs {nbytes} bytes of shared memory, and {self.name} leaves it {limit}")
        self._call(cuda.cuFuncSetAttribute, function, attributes.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, limit)

    def _attribute(self, name: str) -> int:
        attribute = getattr(self._cuda.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(_checked(self._cuda.cuDeviceGetAttribute(attribute, self._device)))

    def _call(self, function: Callable[..., tuple[Any, ...]], *arguments: Any) -> Any:
        """Call in this GPU's context, and leave the thread with the one it had: other libraries rely on theirs."""
        _checked(self._cuda.cuCtxPushCurrent(self._context))
        try:
            return _checked(function(*arguments))
        finally:
            _checked(self._cuda.cuCtxPopCurrent())


@functools.cache
def _bindings() -> Any:
    try:
        from cuda.bindings import driver
    except ImportError as error:
        raise DeviceError(
            f'device "cuda" needs cuda-bindings ({error}): pip install "tensorc[cuda]". {_WITHOUT_IT}'
        ) from None
    try:
        driver.cuDriverGetVersion()  # loads the library
    except RuntimeError:
        raise DeviceError(
            f'device "cuda" needs NVIDIA\'s driver, and libcuda.so.1 was not found. {_WITHOUT_IT}'
        ) from None
    return driver


def _checked(result: tuple[Any, ...]) -> Any:
    """The value that a call returned after its status."""
    if result[0]:
        raise _error(result[0])
    return result[-1]


def _error(status: Any) -> Exception:
    cuda = _bindings()
    if status == cuda.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
        return MemoryError("the GPU is out of memory")
    if status == cuda.CUresult.CUDA_ERROR_NOT_INITIALIZED:  # even after cuInit, which is how a fork shows
        return DeviceError(
            'device "cuda" cannot be used after a fork, since the driver\'s state stays with the parent '
            f'({status.name}). Start the process with multiprocessing\'s "spawn" method, or use device "cpu" in it.'
        )
    _, text = cuda.cuGetErrorString(status)
    return DeviceError(f"NVIDIA's driver failed with {status.name}: {(text or b'no description').decode()}")
