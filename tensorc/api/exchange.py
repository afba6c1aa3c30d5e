"""Sharing memory with other array libraries, through DLPack."""

from __future__ import annotations

import weakref
from typing import Any

import numpy as np

from ..ir import graph, index
from ..ir.graph import Node
from ..runtime import dlpack, execute
from ..runtime.device import Buffer, Device
from ..runtime.devices import resolve
from .conversion import asarray
from .tensor import Tensor, realize


def from_dlpack(x: Any, /, *, device: Device | str | None = None, copy: bool | None = None) -> Tensor:
    """A tensor over the memory of another library's array, on that array's device unless another is named.

    What is strided or misaligned is copied, and with `copy=False` raises `ValueError`. Borrowed memory is read when
    a result is computed, so its owner's writes show until then.

    >>> import numpy as np, tensorc as tc
    >>> tc.from_dlpack(np.arange(3)).tolist()
    [0, 1, 2]
    """
    if isinstance(x, Tensor):
        return asarray(x, device=device, copy=copy)
    kind, number = x.__dlpack_device__()
    on_gpu = kind in (dlpack.CUDA, dlpack.CUDA_MANAGED)
    if not on_gpu and kind not in (dlpack.CPU, dlpack.CUDA_HOST):
        raise BufferError(f"from_dlpack takes host and CUDA memory, not DLPack's device type {int(kind)}")
    home = resolve(f"cuda:{number}" if on_gpu else device or "cpu")
    stream = dlpack.LEGACY_STREAM if on_gpu else None
    try:
        capsule = x.__dlpack__(stream=stream, max_version=dlpack.VERSION)
    except TypeError:  # a producer from before DLPack had versions
        capsule = x.__dlpack__(stream=stream)
    foreign = dlpack.unpack(capsule)
    if foreign.span.nbytes == 0:
        return asarray(np.empty(foreign.shape, foreign.dtype.dtype), device=device or home)
    buffer = _from_device(foreign, home, copy) if on_gpu else _from_host(foreign, home, copy)
    if copy is False and not buffer.borrowed:
        raise ValueError(f'copy=False: device "{home}" borrows only its own memory, where that is dense and aligned')
    tensor = Tensor(graph.input_(buffer, foreign.shape, foreign.dtype), home)
    return asarray(tensor, device=device, copy=False if copy is False else None)


def _from_host(foreign: dlpack.Foreign, device: Device, copy: bool | None) -> Buffer:
    array = foreign.on_host()
    return (None if copy else device.borrow(array)) or device.upload(array)


def _from_device(foreign: dlpack.Foreign, device: Device, copy: bool | None) -> Buffer:
    span = foreign.span
    buffer = device.adopt(span.address, span.nbytes, span)
    if foreign.is_dense and not (copy and buffer.borrowed):
        return buffer
    elements = graph.input_(buffer, (span.nbytes // foreign.dtype.itemsize,), foreign.dtype)
    at = index.combine(zip(index.axes(foreign.shape), foreign.strides), foreign.start)
    return _copied(graph.view(elements, (at,), foreign.shape), device)


def _copied(node: Node, device: Device) -> Buffer:
    return execute.execute([graph.elementwise("materialise", node, dtype=node.dtype)], device)[0]


def to_dlpack(x: Tensor, stream: Any, max_version: Any, dl_device: Any, copy: bool | None) -> Any:
    """See `Tensor.__dlpack__`."""
    device, own = x.device, x.device.dlpack_device
    wanted = own if dl_device is None else (int(dl_device[0]), int(dl_device[1]))
    if wanted != dlpack.HOST and (wanted != own or own[0] != dlpack.CUDA):
        raise BufferError(f'device "{device}" cannot export to DLPack\'s device {wanted}; the host is {dlpack.HOST}')
    if stream is not None and (wanted == dlpack.HOST or not isinstance(stream, int) or stream == 0 or stream < -1):
        raise ValueError(f"stream={stream!r}: the host takes None, and CUDA also -1, 1, 2 or the address of a stream")
    realize(x)
    x.node.attr.check()
    if wanted != own or x.size == 0:
        if copy is False and x.size:
            raise BufferError(f'copy=False: a tensor on "{device}" reaches the host only as a copy')
        array = x.numpy()
        span = dlpack.Span(array.ctypes.data, array.nbytes, array)
        return dlpack.pack(span, x.shape, x.dtype, wanted, max_version, copied=copy is not False)
    if not copy and not _take_sole_hold(x):
        if copy is False:
            raise BufferError("copy=False: this tensor's memory is read-only, or other tensors still read it")
        x.node = graph.input_(_copied(x.node, device), x.shape, x.dtype)
        x.node.attr.borrowed = True
    buffer = _copied(x.node, device) if copy else x.node.attr
    span = dlpack.Span(device.lend(buffer, stream), buffer.nbytes, buffer)
    return dlpack.pack(span, x.shape, x.dtype, own, max_version, copied=bool(copy))


def _take_sole_hold(x: Tensor) -> bool:
    """Mark the memory of `x` as borrowed, if a write to it can change no other tensor.

    `x` moves to a second buffer over the same memory. If the first then dies, nothing else was holding it.
    """
    old = x.node.attr
    if old.borrowed:
        memory = old.memory
        return bool(memory.flags.writeable if isinstance(memory, np.ndarray) else not getattr(memory, "read_only", 0))
    fresh = Buffer(old.device, old.nbytes, old.handle, old.memory, borrowed=True)
    release, old.release, survivor = old.release, None, weakref.ref(old)
    x.node = graph.input_(fresh, x.shape, x.dtype)
    del old
    old = survivor()
    if old is not None:
        x.node = graph.input_(old, x.shape, x.dtype)
    (old or fresh).release = release
    return old is None
