"""Lending a tensor's memory to other array libraries."""

from __future__ import annotations

import weakref
from typing import Any

import numpy as np

from ..ir import graph
from ..ir.dtypes import bfloat16
from ..ir.graph import Node
from ..runtime import cuda_interface, dlpack, execute
from ..runtime.device import Array, Buffer, Device
from ..tensor.tensor import Tensor, realize

_described: dict[int, set[Buffer]] = {}
"""For each live tensor, by its `id`: the buffers that `__cuda_array_interface__` has given the addresses of."""


def to_numpy(x: Tensor, dtype: Any, copy: bool | None) -> Array:
    """See `Tensor.__array__`."""
    if copy is False and x.size and x.device.dlpack_device != dlpack.HOST:
        raise ValueError(f'copy=False: a tensor on "{x.device}" reaches the host only as a copy')
    return np.asarray(x._read(own=bool(copy)), dtype, copy=False if copy is False else None)


def to_dlpack(x: Tensor, stream: Any, max_version: Any, dl_device: Any, copy: bool | None) -> Any:
    """See `Tensor.__dlpack__`."""
    device, own = x.device, x.device.dlpack_device
    wanted = own if dl_device is None else (int(dl_device[0]), int(dl_device[1]))
    if wanted != dlpack.HOST and (wanted != own or own[0] != dlpack.CUDA):
        raise BufferError(f'device "{device}" cannot export to DLPack\'s device {wanted}; the host is {dlpack.HOST}')
    if stream is not None and (wanted == dlpack.HOST or not isinstance(stream, int) or stream == 0 or stream < -1):
        raise ValueError(f"stream={stream!r}: the host takes None, and CUDA also -1, 1, 2 or the address of a stream")
    _compute(x)
    if wanted != own or x.size == 0:
        if copy is False and x.size:
            raise BufferError(f'copy=False: a tensor on "{device}" reaches the host only as a copy')
        array = x.numpy()
        span = dlpack.Span(array.ctypes.data, array.nbytes, array)
        return dlpack.pack(span, x.shape, x.dtype, wanted, max_version, copied=copy is not False)
    buffer = copied(x.node, device) if copy else _lendable(x, copy is None, dlpack.has_flags(max_version))
    return dlpack.pack(_span(buffer, stream), x.shape, x.dtype, own, max_version, copied=bool(copy))


def to_cuda_interface(x: Tensor) -> dict[str, Any]:
    """See `Tensor.__cuda_array_interface__`. What it cannot describe is an `AttributeError`, for `hasattr`."""
    if x.device.dlpack_device[0] != dlpack.CUDA:
        raise AttributeError(f'a tensor on "{x.device}" has no __cuda_array_interface__; only those on CUDA devices do')
    if x.dtype is bfloat16:
        raise AttributeError("__cuda_array_interface__ has no name for bfloat16; use the other library's from_dlpack")
    _compute(x)
    buffer = _lendable(x, may_copy=True, may_be_read_only=True)
    if id(x) not in _described:  # the borrower holds only `x`, which `x += 1` moves to other memory
        weakref.finalize(x, _described.pop, id(x), None)
    _described.setdefault(id(x), set()).add(buffer)
    return cuda_interface.pack(_span(buffer, dlpack.UNKNOWN_STREAM), x.shape, x.dtype)


def to_gpuarray(x: Tensor, /) -> Any:
    """PyCUDA's `GPUArray` over the memory of a tensor on "pycuda". Its writes show in `x`, and in no earlier tensor."""
    if not isinstance(x, Tensor):
        raise TypeError(f"to_gpuarray takes a tensor, not {type(x).__name__}")
    make = getattr(x.device, "gpuarray", None)
    if make is None:
        raise ValueError(f'to_gpuarray: the tensor is on "{x.device}"; move it with x.to_device("pycuda")')
    _compute(x)
    buffer = _lendable(x, may_copy=True, may_be_read_only=False)
    x.device.lend(buffer, dlpack.UNKNOWN_STREAM)
    return make(buffer, x.shape, x.dtype)


def copied(node: Node, device: Device) -> Buffer:
    return execute.execute([graph.elementwise("materialise", node, dtype=node.dtype)], device)[0]


def _compute(x: Tensor) -> None:
    realize(x)
    x.node.attr.check()


def _span(buffer: Buffer, stream: int | None) -> dlpack.Span:
    return dlpack.Span(buffer.device.lend(buffer, stream), buffer.nbytes, buffer, _is_read_only(buffer))


def _is_read_only(buffer: Buffer) -> bool:
    memory = buffer.memory
    if not buffer.borrowed:
        return False
    return not memory.flags.writeable if isinstance(memory, np.ndarray) else getattr(memory, "read_only", False)


def _lendable(x: Tensor, may_copy: bool, may_be_read_only: bool) -> Buffer:
    """The buffer of `x`, which first moves to a copy if a borrower's write could do harm."""
    if not _take_sole_hold(x) or (_is_read_only(x.node.attr) and not may_be_read_only):
        if not may_copy:
            raise BufferError("copy=False: this tensor's memory is read-only, or other tensors still read it")
        x.node = graph.input_(copied(x.node, x.device), x.shape, x.dtype)
        x.node.attr.borrowed = True
    buffer: Buffer = x.node.attr
    return buffer


def _take_sole_hold(x: Tensor) -> bool:
    """Mark the memory of `x` as borrowed, if a write to it can change no other tensor.

    `x` moves to a second buffer over the same memory. If the first then dies, nothing else was holding it.
    """
    old = x.node.attr
    if old.borrowed:
        return True
    fresh = Buffer(old.device, old.nbytes, old.handle, old.memory, borrowed=True)
    release, old.release, survivor = old.release, None, weakref.ref(old)
    x.node = graph.input_(fresh, x.shape, x.dtype)
    del old
    old = survivor()
    if old is not None:
        x.node = graph.input_(old, x.shape, x.dtype)
    (old or fresh).release = release
    return old is None
