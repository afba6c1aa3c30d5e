"""Tensors over other libraries' memory, taken through DLPack or `__cuda_array_interface__`."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from .. import registry
from ..ir import graph, index
from ..ir.dtypes import DType
from ..ops import conversion
from ..runtime import cuda_interface, dlpack
from ..runtime.device import Buffer, Device
from ..runtime.devices import resolve
from ..tensor.tensor import Tensor
from . import lending

_ON_HOST = (dlpack.CPU, dlpack.CUDA_HOST)
_ON_GPU = (dlpack.CUDA, dlpack.CUDA_MANAGED)


class CopyNeededError(BufferError, ValueError):
    """`copy=False` cannot be kept. The Array API asks for each of these types, in different places."""


def from_dlpack(x: Any, /, *, device: Device | str | None = None, copy: bool | None = None) -> Tensor:
    """A tensor over the memory of another library's array, on that array's device unless another is named.

    What is strided or misaligned is copied, and with `copy=False` raises `BufferError`. Borrowed memory is read when
    a result is computed, so its owner's writes show until then.

    >>> import numpy as np, tensorc as tc
    >>> tc.from_dlpack(np.arange(3)).tolist()
    [0, 1, 2]
    """
    target = None if device is None else resolve(device)
    if isinstance(x, Tensor):
        _require_same(x.device, target, copy)
        return conversion.asarray(x, device=target, copy=copy)
    if not hasattr(x, "__dlpack__"):
        raise AttributeError(f"from_dlpack: this {type(x).__name__} has no __dlpack__; try tc.asarray(x, copy=False)")
    kind, number = map(int, x.__dlpack_device__())
    if kind in _ON_HOST:
        return _tensor(_request(x, None, copy), target or resolve("cpu"), copy, on_host=True)
    if target is not None and not (kind in _ON_GPU and _is_on_gpu(target, number)):
        if copy is False:
            raise CopyNeededError(f'copy=False: this array reaches device "{target}" only as a copy')
        try:
            capsule = x.__dlpack__(max_version=dlpack.VERSION, dl_device=dlpack.HOST)
        except (TypeError, ValueError, BufferError):  # not every producer can copy to the host
            pass
        else:
            return _tensor(dlpack.unpack(capsule), target, copy, on_host=True)
    if kind not in _ON_GPU:
        raise BufferError(
            f"from_dlpack takes host and CUDA memory, not DLPack's device type {kind}. "
            'With device="cpu" it asks the other library for a copy on the host, which not all can make'
        )
    home = _home(number, target)
    return conversion.asarray(_tensor(_request(x, dlpack.LEGACY_STREAM, copy), home, copy), device=target)


def _request(x: Any, stream: int | None, copy: bool | None) -> dlpack.Foreign:
    promise = {"copy": False} if copy is False else {}
    try:
        capsule = x.__dlpack__(stream=stream, max_version=dlpack.VERSION, **promise)
    except TypeError:  # a producer from before DLPack had versions
        capsule = x.__dlpack__(stream=stream)
    return dlpack.unpack(capsule)


def is_foreign(obj: Any) -> bool:
    """Whether `obj` is an array that NumPy cannot, or should not, read for us."""
    if isinstance(obj, np.ndarray):
        return False
    if hasattr(obj, "__dlpack_device__") and hasattr(obj, "__dlpack__"):
        return not hasattr(obj, "__array__") or _dlpack_kind(obj) in _ON_GPU
    return hasattr(obj, "__cuda_array_interface__")


def _dlpack_kind(obj: Any) -> int | None:
    try:
        return int(obj.__dlpack_device__()[0])
    except (BufferError, TypeError, ValueError):  # it is spread over several devices, say
        return None


def from_foreign(obj: Any, dtype: DType | None, device: Device | str | None, copy: bool | None) -> Tensor:
    """`asarray` for what `is_foreign`. DLPack comes first, since it also knows bfloat16."""
    take = from_dlpack if hasattr(obj, "__dlpack__") else _from_cuda_interface
    x = take(obj, device=device, copy=copy is not False)
    return conversion.asarray(x, dtype, copy=False if copy is False else None)


def _from_cuda_interface(obj: Any, /, *, device: Device | str | None = None, copy: bool | None = None) -> Tensor:
    foreign, stream = cuda_interface.unpack(obj)
    target = None if device is None else resolve(device)
    home: Any
    if isinstance(obj, getattr(sys.modules.get("pycuda.gpuarray"), "GPUArray", ())):
        home = target if target is not None and target.name.startswith("pycuda") else resolve("pycuda")
    elif foreign.span.nbytes == 0:
        return _tensor(foreign, target or resolve("cuda"), copy)
    else:
        renderer: Any = registry.renderer("cuda")
        home = _home(renderer.locate(foreign.span.address), target)
    _require_same(home, target, copy)
    home.wait_for(stream)
    return conversion.asarray(_tensor(foreign, home, copy), device=target)


def _is_on_gpu(device: Device, number: int) -> bool:
    return device.dlpack_device == (dlpack.CUDA, number)


def _home(number: int, target: Device | None) -> Device:
    """The device that reads a GPU's memory."""
    return target if target is not None and _is_on_gpu(target, number) else resolve(f"cuda:{number}")


def _require_same(home: Device, target: Device | None, copy: bool | None) -> None:
    if copy is False and target is not None and target is not home:
        raise CopyNeededError(f'copy=False: memory on "{home}" reaches device "{target}" only as a copy')


def _tensor(foreign: dlpack.Foreign, device: Device, copy: bool | None, on_host: bool = False) -> Tensor:
    if foreign.span.nbytes == 0:
        return conversion.asarray(np.empty(foreign.shape, foreign.dtype.dtype), device=device)
    buffer = (_from_host if on_host else _from_device)(foreign, device, copy)
    if copy is False and not buffer.borrowed:
        raise CopyNeededError(
            f'copy=False: device "{device}" borrows only its own memory, where that is dense and aligned'
        )
    return Tensor(graph.input_(buffer, foreign.shape, foreign.dtype), device)


def _from_host(foreign: dlpack.Foreign, device: Device, copy: bool | None) -> Buffer:
    array = foreign.on_host()
    return (None if copy else device.borrow(array)) or device.upload(array)


def _from_device(foreign: dlpack.Foreign, device: Device, copy: bool | None) -> Buffer:
    span = foreign.span
    buffer = device.adopt(span.address, span.nbytes, span)
    if not foreign.is_dense or (copy and buffer.borrowed):
        elements = graph.input_(buffer, (span.nbytes // foreign.dtype.itemsize,), foreign.dtype)
        at = index.combine(zip(index.axes(foreign.shape), foreign.strides), foreign.start)
        buffer = lending.copied(graph.view(elements, (at,), foreign.shape), device)
    if copy:
        device.synchronize()  # the owner may write again at once, on any stream
    return buffer
