"""DLPack's capsules, read and written through ctypes.

No deleter is written in Python. A capsule that we receive is kept unconsumed, so its own destructor frees the memory,
and one that we give is NumPy's with some fields changed, which any thread may free, even as the interpreter exits.
"""

from __future__ import annotations

import ctypes
import math
from typing import Any, NamedTuple

import numpy as np

from ..ir import dtypes
from ..ir.dtypes import DType, bfloat16, float8_e4m3fn, float8_e5m2, tfloat32
from ..ir.index import Shape
from .device import Array

VERSION = (1, 0)
CPU, CUDA, CUDA_HOST, CUDA_MANAGED = 1, 2, 3, 13
HOST = (CPU, 0)
LEGACY_STREAM = 1
"""CUDA's default stream, which our kernels run on."""
UNKNOWN_STREAM = -1
"""The borrower orders its own work."""

_READ_ONLY, _IS_COPIED = 1, 2
_CODES = {"i": 0, "u": 1, "f": 2, "c": 5, "b": 6}
_EXTENSION_CODES = {bfloat16: 4, float8_e4m3fn: 10, float8_e5m2: 12}


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _Versioned(ctypes.Structure):
    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


_is_named = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_char_p)(("PyCapsule_IsValid", ctypes.pythonapi))
_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _code(dtype: DType) -> int:
    return _EXTENSION_CODES.get(dtype, _CODES[dtype.kind])


_DTYPES = {(_code(dtype), dtype.bits, 1): dtype for dtype in dtypes.ALL if dtype is not tfloat32}


class Span:
    """Bytes at an address, and the object that keeps them alive. NumPy can view them."""

    __slots__ = ("__array_interface__", "address", "nbytes", "owner", "read_only")

    def __init__(self, address: int, nbytes: int, owner: object, read_only: bool = False) -> None:
        self.address, self.nbytes, self.owner, self.read_only = address, nbytes, owner, read_only
        self.__array_interface__ = {"version": 3, "typestr": "|u1", "shape": (nbytes,), "data": (address, read_only)}


class Foreign(NamedTuple):
    """An array as libraries hand it over. `start` and `strides` count elements of `span`."""

    span: Span
    start: int
    shape: Shape
    strides: tuple[int, ...]
    dtype: DType

    @property
    def is_dense(self) -> bool:
        return all(n == 1 or a == b for n, a, b in zip(self.shape, self.strides, _dense_strides(self.shape)))

    def on_host(self) -> Array:
        size = self.dtype.itemsize
        strides = [stride * size for stride in self.strides] if self.span.nbytes else None
        return np.ndarray(self.shape, self.dtype.dtype, np.asarray(self.span), self.start * size, strides)


def _dense_strides(shape: Shape) -> tuple[int, ...]:
    return tuple([math.prod(shape[axis + 1 :]) for axis in range(len(shape))])


def _open(capsule: object) -> tuple[_Tensor, _Versioned | None]:
    if _is_named(capsule, b"dltensor"):
        return _Tensor.from_address(_pointer(capsule, b"dltensor")), None
    if not _is_named(capsule, b"dltensor_versioned"):
        raise BufferError(f"__dlpack__ must return an unused DLPack capsule, not {capsule!r}")
    header = _Versioned.from_address(_pointer(capsule, b"dltensor_versioned"))
    if header.major != VERSION[0]:
        raise BufferError(f"DLPack {header.major}.{header.minor} is not supported; tensorc reads {VERSION[0]}.x")
    return header.tensor, header


def unpack(capsule: object) -> Foreign:
    """The array in a capsule, which then lives as long as its span."""
    tensor, header = _open(capsule)
    dtype = _DTYPES.get((tensor.code, tensor.bits, tensor.lanes))
    if dtype is None:
        raise BufferError(f"tensors cannot hold DLPack's type {tensor.code} of {tensor.lanes} x {tensor.bits} bits")
    shape = tuple(tensor.shape[: tensor.ndim])
    # Addresses wrap around, and CuPy divides a negative stride as if it had no sign.
    in_bytes = (
        [ctypes.c_int64(x * dtype.itemsize).value for x in tensor.strides[: tensor.ndim]] if tensor.strides else []
    )
    strides = tuple(x // dtype.itemsize for x in in_bytes) or None
    read_only = header is None or bool(header.flags & _READ_ONLY)  # without flags it may be, as JAX's arrays are
    return describe((tensor.data or 0) + tensor.byte_offset, shape, strides, dtype, capsule, read_only)


def describe(
    address: int, shape: Shape, strides: tuple[int, ...] | None, dtype: DType, owner: object, read_only: bool
) -> Foreign:
    """The array whose first element is at `address`. Without `strides` it is dense."""
    strides = strides or _dense_strides(shape)
    reaches = [(size - 1) * stride for size, stride in zip(shape, strides) if 0 not in shape]
    start = -sum([reach for reach in reaches if reach < 0])
    count = 0 if 0 in shape else sum(map(abs, reaches)) + 1
    span = Span(address - start * dtype.itemsize, count * dtype.itemsize, owner, read_only)
    return Foreign(span, start, shape, strides, dtype)


def has_flags(max_version: Any) -> bool:
    """Whether a consumer can be told that memory is read-only."""
    return max_version is not None and max_version[0] >= 1


def pack(lent: Foreign, device: tuple[int, int], max_version: Any, copied: bool) -> Any:
    """A capsule for the array. NumPy only describes its memory, so that may be a GPU's."""
    span, dtype = lent.span, lent.dtype
    array = (lent._replace(dtype=dtype.storage) if dtype in _EXTENSION_CODES else lent).on_host()
    capsule = array.__dlpack__(max_version=max_version)
    tensor, header = _open(capsule)
    tensor.code, (tensor.device_type, tensor.device_id) = _code(dtype), device
    if not span.nbytes:
        tensor.data = None
    if header and copied:
        header.flags |= _IS_COPIED
    return capsule
