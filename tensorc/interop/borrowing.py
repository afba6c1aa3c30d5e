"""Tensors over other libraries' memory, taken through DLPack or `__cuda_array_interface__`."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from .. import registry
from ..ir import graph, index
from ..ir.builders import materialised
from ..ir.dtypes import DType
from ..ir.index import Shape
from ..runtime import cuda_interface, dlpack, execute
from ..runtime.device import Array, Buffer, Device
from ..runtime.devices import resolve
from ..tensor.limits import MOST_AXES
from ..tensor.sharing import SharedMemory
from ..tensor.tensor import Tensor, as_array, view
from . import pytorch

_ON_HOST = (dlpack.CPU, dlpack.CUDA_HOST)
_ON_GPU = (dlpack.CUDA, dlpack.CUDA_MANAGED)


class CopyNeededError(BufferError, ValueError):
    """`copy=False` cannot be kept. The Array API asks for each of these types, in different places."""


def from_dlpack(x: Any, /, *, device: Device | str | None = None, copy: bool | None = None) -> Tensor:
    """A tensor over the memory of another library's array, on that array's device unless another is named.

    What is strided or misaligned is copied, and with `copy=False` raises `BufferError`. As with a view, a write
    to either array shows in the other, and in no earlier result.

    >>> import numpy as np, tensorc as tc
    >>> tc.from_dlpack(np.arange(3)).tolist()
    [0, 1, 2]
    """
    target = None if device is None else resolve(device)
    if isinstance(x, Tensor):
        _require_same(x.device, target, copy)
        return _on(x.copy() if copy else x, target)
    if not hasattr(x, "__dlpack__"):
        raise AttributeError(f"from_dlpack: this {type(x).__name__} has no __dlpack__; try tc.asarray(x, copy=False)")
    refuse_masks(x)
    if _has_pending_signs(x):
        if copy is False:
            raise CopyNeededError(
                "copy=False: this tensor has PyTorch's negative or conjugate bit, so it must be copied"
            )
        x = _with_signs(x)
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
    return _on(_tensor(_request(x, dlpack.LEGACY_STREAM, copy), home, copy), target)


def _on(x: Tensor, device: Device | None) -> Tensor:
    return x if device is None or device is x.device else x.to_device(device)


def refuse_masks(obj: Any) -> None:
    """For an array, or lists of them to any depth."""
    masked, level = sys.modules.get("numpy.ma"), [obj]
    for _ in range(MOST_AXES + 1 if masked else 0):
        kinds = set(map(type, level))
        if masked and any(issubclass(kind, masked.MaskedArray) for kind in kinds):
            raise TypeError("masked arrays are not supported, since the mask would be lost; pass array.filled(value)")
        if not any(issubclass(kind, (list, tuple)) for kind in kinds):
            return
        level = [item for items in level if isinstance(items, (list, tuple)) for item in items]


def _has_pending_signs(x: Any) -> bool:
    """PyTorch may negate or conjugate a view by a flag, which neither protocol exports."""
    return hasattr(x, "resolve_neg") and bool(x.is_neg() or x.is_conj())


def _with_signs(x: Any) -> Any:
    return x.resolve_conj().resolve_neg()


def _request(x: Any, stream: int | None, copy: bool | None) -> dlpack.Foreign:
    pytorch.refuse_gradient(x)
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
        return not hasattr(obj, "__array__") or _dlpack_kind(obj) in _ON_GPU or _has_pending_signs(obj)
    return hasattr(obj, "__cuda_array_interface__")


def has_memory(obj: Any) -> bool:
    """Whether `obj` is another library's array, on any device."""
    return hasattr(obj, "__dlpack__") or hasattr(obj, "__cuda_array_interface__")


def in_place(obj: Any) -> Array | Tensor:
    """What `has_memory`, as NumPy's view of it or as a tensor on its GPU. One that had to be copied is read-only."""
    if _has_pending_signs(obj):
        copied = in_place(_with_signs(obj))
        return _read_only(copied) if isinstance(copied, Tensor) else np.broadcast_to(copied, copied.shape)
    if hasattr(obj, "__dlpack__") and _dlpack_kind(obj) in _ON_HOST:
        return _request(obj, None, None).on_host()
    if hasattr(obj, "__dlpack__") and _dlpack_kind(obj) not in _ON_GPU:
        return np.broadcast_to(obj, obj.shape)
    x = from_dlpack(obj) if hasattr(obj, "__dlpack__") else _from_cuda_interface(obj)
    return x if x._cell.shared else _read_only(x)


def _read_only(x: Tensor) -> Tensor:
    return view(x, x._cell.layout._replace(writeable=False), lambda same: same)


def _dlpack_kind(obj: Any) -> int | None:
    try:
        return int(obj.__dlpack_device__()[0])
    except (BufferError, TypeError, ValueError):  # it is spread over several devices, say
        return None


def from_foreign(obj: Any, device: Device | str | None, copy: bool | None) -> Tensor:
    """`asarray` for what `is_foreign`. DLPack comes first, since it also knows bfloat16."""
    take = from_dlpack if hasattr(obj, "__dlpack__") else _from_cuda_interface
    return take(obj, device=device, copy=copy is not False)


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
    return _on(_tensor(foreign, home, copy), target)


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
        return over(device.upload(np.empty(foreign.shape, foreign.dtype.dtype)), foreign.shape, foreign.dtype, device)
    buffer = (_from_host if on_host else _from_device)(foreign, device, copy)
    if copy is False and not buffer.borrowed:
        raise CopyNeededError(
            f'copy=False: device "{device}" borrows only its own memory, where that is dense and aligned'
        )
    return over(buffer, foreign.shape, foreign.dtype, device)


def over(buffer: Buffer, shape: Shape, dtype: DType, device: Device) -> Tensor:
    """The tensor whose elements are those of a buffer, which may be borrowed."""
    x = as_array(Tensor(graph.input_(buffer, shape, dtype), device))
    if buffer.borrowed:
        x._cell.share(SharedMemory(buffer, shape, dtype, device))
    return x


def _from_host(foreign: dlpack.Foreign, device: Device, copy: bool | None) -> Buffer:
    array = foreign.on_host()
    return (None if copy else device.borrow(array)) or device.upload(array)


def _from_device(foreign: dlpack.Foreign, device: Device, copy: bool | None) -> Buffer:
    span = foreign.span
    buffer = device.adopt(span.address, span.nbytes, span)
    if not foreign.is_dense or (copy and buffer.borrowed):
        elements = graph.input_(buffer, (span.nbytes // foreign.dtype.itemsize,), foreign.dtype)
        at = index.combine(zip(index.axes(foreign.shape), foreign.strides), foreign.start)
        (buffer,) = execute.execute([materialised(graph.view(elements, (at,), foreign.shape))], device)
    if copy:
        device.synchronize()  # the owner may write again at once, on any stream
    return buffer
