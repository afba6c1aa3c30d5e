"""The "pycuda" devices: one for each PyCUDA context that tensors have been made in."""

from __future__ import annotations

import collections
from typing import Any

from tensorc.errors import DeviceError
from tensorc.runtime.dlpack import Foreign

from .device import CudaDevice
from .pycuda_driver import PyCudaDriver, current_context

_by_context: dict[int, PyCudaDevice] = {}
_last_used: dict[int, PyCudaDevice] = {}
_contexts_seen: collections.Counter[int] = collections.Counter()


class PyCudaDevice(CudaDevice):
    """The first context on GPU 0 is "pycuda:0", and later ones "pycuda:0@2" and so on. Each equals "pycuda:0"."""

    kind = "pycuda"
    driver_type = PyCudaDriver
    _driver: PyCudaDriver

    def __init__(self, number: int = 0) -> None:
        super().__init__(number)
        self._place = self.name
        _contexts_seen[number] += 1
        if _contexts_seen[number] > 1:
            self.name += f"@{_contexts_seen[number]}"

    def __eq__(self, other: object) -> bool:
        return super().__eq__(other) or (isinstance(other, str) and self._place in (other, f"{other}:0"))

    def __hash__(self) -> int:
        return hash(self._place.removesuffix(":0"))

    def gpuarray(self, lent: Foreign) -> Any:
        """A `GPUArray` over the memory, which it keeps alive."""
        from pycuda.gpuarray import GPUArray

        if hash(current_context()[0]) != self._driver.identity:
            raise DeviceError(
                f'a GPUArray belongs to the current PyCUDA context, and that of this tensor on "{self}" is not current '
                "in this thread. Make a context before the tensor, as `import pycuda.autoinit` does, or push it again."
            )
        span, _, shape, strides, dtype = lent
        if not span.nbytes:
            return GPUArray(shape, dtype.dtype)
        in_bytes = None if lent.is_dense else tuple(stride * dtype.itemsize for stride in strides)
        return GPUArray(shape, dtype.dtype, base=span, gpudata=span.address, strides=in_bytes)


def current(number: int | None) -> PyCudaDevice:
    """The device of this thread's context. With none on the GPU: that used last, or else the primary context's."""
    context, place = current_context()
    number = (place or 0) if number is None else number
    if place == number:
        device = _by_context.get(hash(context))
    elif (device := _last_used.get(number)) is not None and device._driver.is_detached():
        device = None
    if device is None:
        device = PyCudaDevice(number)
        device = _by_context.setdefault(device._driver.identity, device)
    _last_used[number] = device
    return device
