"""WebGPU devices, through wgpu. One queue carries all the work in order, so freed memory can be reused at once."""

from __future__ import annotations

import atexit
import collections
import contextlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from tensorc.rendering import (
    Block,
    Buffer,
    DeviceError,
    DType,
    KernelDevice,
    Launch,
    Launcher,
    Pool,
    Target,
    compile_error,
    counters,
)
from tensorc.rendering import dtypes as dt

from .adapters import count, driver
from .launcher import Pipeline, Queue, bind, whole_words
from .printer import Dispatch
from .target import FUSED_FMA, SHORT_LOOPS, describe

_UNITS = {"DiscreteGPU": 64, "CPU": 8}
"""WebGPU does not tell how many multiprocessors there are, nor how much memory."""
_MOST_PIPELINES = 2048
_IDLE_LIMIT = 1 << 30
_FMA_PROBE = """
@group(0) @binding(0) var<uniform> arguments: vec4f;
@group(0) @binding(1) var<storage, read_write> out: array<f32>;
@compute @workgroup_size(1)
fn probe() { out[0] = fma(arguments.z, arguments.z, arguments.w); }
"""


class WebGPUDevice(KernelDevice):
    def __init__(self, number: int = 0) -> None:
        self.name = f"webgpu:{number}"
        if not 0 <= number < count():
            raise DeviceError(f'there is no device "{self.name}"; the last is "webgpu:{count() - 1}"')
        adapter = driver().adapters[number]
        self.description = f"{adapter.info['device']} ({adapter.info['backend_type']})"
        self.is_accelerator = adapter.info["adapter_type"] != "CPU"
        with driver():
            try:
                self._device = adapter.request_device_sync(required_limits=adapter.limits)
            except RuntimeError as error:
                raise DeviceError(f'device "{self}", {self.description}, did not start: {error}') from None
        limits = self._device.limits
        self.largest_buffer: int = min(limits["max-storage-buffer-binding-size"], limits["max-buffer-size"]) // 4 * 4
        """In bytes."""
        self._queue = Queue(self._device, self.allocate)
        self.memory_bytes = self.largest_buffer
        self._pool = Pool(self, self._new_block, capacity=self.largest_buffer, idle_limit=_IDLE_LIMIT)
        self._pipelines: collections.OrderedDict[str, Pipeline] = collections.OrderedDict()
        self.target = self._describe(adapter.info, limits)
        atexit.register(self._finish_before_exit)

    def _describe(self, info: Any, limits: dict[str, int]) -> Target:
        features = {SHORT_LOOPS: "llvmpipe" in info["device"], FUSED_FMA: self._fuses()}
        return describe(
            units=_UNITS.get(info["adapter_type"], 16),
            max_threads=min(limits["max-compute-invocations-per-workgroup"], limits["max-compute-workgroup-size-x"]),
            shared_bytes=limits["max-compute-workgroup-storage-size"],
            # Metal counts the uniform, and one buffer of wgpu's own, among them.
            max_buffers=limits["max-storage-buffers-per-shader-stage"] - 2 * (info["backend_type"] == "Metal"),
            features=frozenset(name for name, holds in features.items() if holds),
        )

    def _fuses(self) -> bool:
        """(1 + 2^-12)^2 - (1 + 2^-11) is 2^-24, and 0 if the product is rounded."""
        probe = Dispatch("probe", _FMA_PROBE, 1, (dt.float32, dt.float32), (), dt.int32, blocks=1, written=(True,))
        out, launcher = self.allocate(4), bind(self._queue, self._compile(probe), probe)
        launcher(out.handle, 1 + 2**-12, -1 - 2**-11)
        return any(self._queue.read(out.handle, 4))

    def allocate(self, nbytes: int) -> Buffer:
        if nbytes > self.largest_buffer:
            raise DeviceError(
                f'a buffer of {nbytes:,} bytes is too large for device "{self}", whose binding size limit '
                f"(maxStorageBufferBindingSize) is {self.largest_buffer:,} bytes; work on it in parts, or use the cpu"
            )
        return self._pool.allocate(nbytes)

    def clear(self, buffer: Buffer) -> None:
        self._queue.clear(buffer.handle, whole_words(buffer.nbytes))

    def upload(self, array: npt.NDArray[Any]) -> Buffer:
        buffer = self.allocate(array.nbytes)
        if array.size:
            data = array.ravel().view(np.uint8)
            self._queue.write(buffer.handle, np.pad(data, (0, -data.size % 4)) if data.size % 4 else data)
            counters.transfers += 1
        return buffer

    def download(self, buffer: Buffer, shape: tuple[int, ...], dtype: DType, own: bool = True) -> npt.NDArray[Any]:
        array = np.empty(shape, dtype.dtype)
        if array.size:
            data = self._queue.read(buffer.handle, whole_words(array.nbytes))
            array.ravel().view(np.uint8)[:] = np.frombuffer(data, np.uint8, array.nbytes)
            counters.transfers += 1
        return array

    def synchronize(self) -> None:
        self._queue.finish()

    def load(self, launches: Sequence[Launch]) -> list[Launcher]:
        """WebGPU gives no binaries to keep on disk, but drivers have caches of their own."""
        launchers = []
        for launch in launches:
            assert isinstance(launch, Dispatch)
            if pipeline := self._pipelines.pop(launch.source, None):
                counters.cache_hits += 1
            else:
                pipeline = self._compile(launch)
                counters.compiles += 1
            self._pipelines[launch.source] = pipeline
            if len(self._pipelines) > _MOST_PIPELINES:
                self._pipelines.popitem(last=False)
            launchers.append(bind(self._queue, pipeline, launch))
        return launchers

    def _compile(self, launch: Dispatch) -> Pipeline:
        with driver() as wgpu:
            try:
                return Pipeline.of(self._device, launch)
            except wgpu.GPUError as error:
                raise compile_error(f"wgpu, for {self.description},", str(error), launch.source, ".wgsl") from None

    def _new_block(self, size: int) -> Block:
        with driver():
            usage = "STORAGE|COPY_SRC|COPY_DST"
            return Block(
                size, self._device.create_buffer(size=min(whole_words(size), self.largest_buffer), usage=usage)
            )

    def _finish_before_exit(self) -> None:
        """A driver that is still working while the process unloads it may crash."""
        with contextlib.suppress(DeviceError, MemoryError):
            self.synchronize()
