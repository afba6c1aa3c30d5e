"""What there is to know about dtypes and devices: the standard's inspection calls."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ..ir.dtypes import (
    ALL,
    EXTENSIONS,
    DType,
    as_dtype,
    complex128,
    float8_e4m3fn,
    float64,
    float_format,
    int64,
    tfloat32,
)
from ..runtime.device import Device
from ..runtime.devices import devices, resolve
from ..tensor.promotion import NUMBERS, integer_range, isdtype, result_type, type_of
from ..tensor.tensor import Tensor
from .conversion import asarray


class FloatInfo(NamedTuple):
    """The limits of a floating dtype, as Python numbers."""

    dtype: DType
    bits: int
    nmant: int
    """Bits of fraction."""
    minexp: int
    maxexp: int
    eps: float
    epsneg: float
    max: float
    min: float
    smallest_normal: float
    tiny: float
    smallest_subnormal: float
    precision: int
    """Decimal digits."""
    resolution: float


class IntegerInfo(NamedTuple):
    """The limits of an integer dtype."""

    dtype: DType
    bits: int
    min: int
    max: int


def _dtype_of(x: Any) -> DType:
    found = type_of(x)
    return found if isinstance(found, DType) else result_type(x)


def finfo(type: Any, /) -> FloatInfo:
    """The limits of a floating dtype, or a tensor's. A complex one has those of its parts.

    >>> import tensorc as tc
    >>> tc.finfo(tc.float16).max, tc.finfo(tc.complex64).bits
    (65504.0, 32)
    """
    dtype = _dtype_of(type).real
    if dtype.kind != "f":
        raise ValueError(f"finfo takes a floating dtype, not {dtype}; for integers there is iinfo")
    fraction, low, high = float_format(dtype)
    eps, tiny, digits = 2.0**-fraction, 2.0**low, len(str(2**fraction)) - 1
    top = (2 - eps * (1 + (dtype is float8_e4m3fn))) * 2.0 ** (high - 1)  # whose last value is its NaN
    limits = eps, eps / 2, top, -top, tiny, tiny, tiny * eps
    return FloatInfo(dtype, dtype.bits, fraction, low, high, *limits, digits, 10.0**-digits)


def iinfo(type: Any, /) -> IntegerInfo:
    """The limits of an integer dtype, or a tensor's."""
    dtype = _dtype_of(type)
    if dtype.kind not in "iu":
        raise ValueError(f"iinfo takes an integer dtype, not {dtype}")
    return IntegerInfo(dtype, dtype.bits, *integer_range(dtype))


class NamespaceInfo:
    """What `tc.__array_namespace_info__()` gives."""

    def capabilities(self) -> dict[str, Any]:
        """Shapes may depend on data, though not inside a traced function."""
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": 64}

    def default_device(self) -> Device:
        return resolve()

    def default_dtypes(self, *, device: Device | str | None = None) -> dict[str, DType]:
        """They are the same on every device: one without float64 raises an error for it."""
        resolve(device or "reference")
        return {"real floating": float64, "complex floating": complex128, "integral": int64, "indexing": int64}

    def devices(self) -> tuple[Device, ...]:
        return tuple(devices())

    def dtypes(self, *, device: Device | str | None = None, kind: Any = None) -> dict[str, DType]:
        """The dtypes of the standard that a device has. It leaves out the floats of 8 and 16 bits, and tfloat32."""
        has_float64 = resolve(device).capabilities.float64
        standard = [x for x in ALL if x.accumulator is x]
        present = [x for x in standard if has_float64 or x.real is not float64]
        return {x.name: x for x in present if kind is None or isdtype(x, kind)}


def promote_types(type1: Any, type2: Any, /) -> DType:
    """The dtype that two dtypes meet in."""
    return result_type(as_dtype(type1), as_dtype(type2))


def issubdtype(first: Any, second: Any, /) -> bool:
    """Whether a dtype is the second one, or of its kind: `tc.floating`, `tc.integer` and so on."""
    if isinstance(first, type) and first in _KINDS:
        return second in _KINDS and issubclass(first, second)
    dtype = as_dtype(first)
    if not (isinstance(second, type) and second in _KINDS):
        return dtype is as_dtype(second)
    return issubclass(np.float16 if dtype in EXTENSIONS else dtype.dtype.type, second)


_KINDS = (
    *(np.generic, np.number, np.integer, np.signedinteger, np.unsignedinteger),
    *(np.inexact, np.floating, np.complexfloating),
)


def _convert(dtype: DType, value: Any = 0, /) -> Any:
    """`tc.float32(x)`: a tensor, or for one number, NumPy's scalar, which has the dtype and belongs to no device."""
    if issubclass(type(value), (*NUMBERS, str)) and dtype is not tfloat32:
        return dtype.dtype.type(value)
    return asarray(value, dtype, copy=True)


def _is_scalar_of(dtype: DType, value: Any) -> bool:
    return isinstance(value, (Tensor, np.generic)) and not value.shape and dtype == value.dtype


# A dtype also stands for NumPy's scalar type. The IR, which defines the class, knows no tensors.
for _name, _member in {"__call__": _convert, "__instancecheck__": _is_scalar_of, "type": property(as_dtype)}.items():
    setattr(DType, _name, _member)
