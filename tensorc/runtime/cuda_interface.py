"""The dictionaries of `__cuda_array_interface__`, read up to version 3 and written in it."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from ..ir.dtypes import as_dtype
from . import dlpack

VERSION = 3


def unpack(owner: Any) -> tuple[dlpack.Foreign, int | None]:
    """The array that `owner` describes, and the stream that may still be writing it."""
    interface, name = owner.__cuda_array_interface__, type(owner).__name__
    if interface["version"] > VERSION:
        raise BufferError(f"version {interface['version']} of __cuda_array_interface__ is newer than {VERSION}")
    if interface.get("mask") is not None:
        raise TypeError(f"masked arrays are not supported, since the mask of this {name} would be lost")
    if interface.get("stream") == 0:
        raise ValueError(f"this {name} names stream 0, which is ambiguous; the default streams are 1 and 2")
    given = np.dtype(interface["typestr"])
    dtype, shape = as_dtype(given), tuple(map(operator.index, interface["shape"]))
    if not given.isnative:
        raise BufferError(f"kernels cannot read this {name}, whose bytes are swapped ({given.str})")
    strides = interface.get("strides")
    if strides is not None:
        if any(size > 1 and stride % dtype.itemsize for size, stride in zip(shape, strides)):
            raise BufferError(f"kernels cannot read this {name}: its strides {strides} are not whole {dtype} elements")
        strides = tuple([operator.index(stride) // dtype.itemsize for stride in strides])
    address, read_only = interface["data"]
    return dlpack.describe(int(address or 0), shape, strides, dtype, owner, bool(read_only)), interface.get("stream")


def pack(lent: dlpack.Foreign) -> dict[str, Any]:
    """The description of an array that our kernels may still be writing."""
    span, start, shape, strides, dtype = lent
    return {
        "version": VERSION,
        "shape": shape,
        "typestr": dtype.dtype.str,
        "strides": None if lent.is_dense else tuple([stride * dtype.itemsize for stride in strides]),
        "data": (span.address + start * dtype.itemsize if span.nbytes else 0, span.read_only),
        "stream": dlpack.LEGACY_STREAM,
    }
