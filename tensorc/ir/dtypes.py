"""Element types, and how each is held in a register and in memory."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np


class DType:
    """An element type. It compares equal to the NumPy dtype of the same name, and NumPy accepts it as one."""

    __slots__ = ("_hash", "dtype", "itemsize", "kind", "name")
    __module__ = "tensorc"  # pickles name each dtype by its public name, such as tensorc.float32

    def __init__(self, name: str, kind: str, held_as: Any = None) -> None:
        self.name = name
        self.kind = kind  # NumPy's letter: b, i, u, f or c
        self.dtype: np.dtype[Any] = np.dtype(held_as or name)
        self.itemsize = self.dtype.itemsize
        self._hash = hash(self.dtype)

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> str:
        return self.name

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        if isinstance(other, DType):
            return self is other
        try:
            return self is as_dtype(other)
        except Exception:  # NumPy parses strings, dicts and lists as records, and fails in many ways
            return False

    @property
    def bits(self) -> int:
        return 8 * self.itemsize

    @property
    def parts(self) -> int:
        """How many real numbers make one element."""
        return 2 if self.kind == "c" else 1

    @property
    def real(self) -> DType:
        """The type of one part."""
        return _REAL.get(self, self)

    @property
    def register(self) -> DType:
        """The type that one part is computed in: bool, or a 32- or 64-bit integer or float."""
        if self.kind in "fc":
            return float64 if self.real is float64 else float32
        return int32 if self.kind != "b" and self.itemsize < 4 else self

    @property
    def storage(self) -> DType:
        """The plain C type that one part lies in memory as."""
        return _STORAGE.get(self, self.real)

    @property
    def accumulator(self) -> DType:
        """The type that sums and products of such elements are carried in."""
        return float32 if self.kind == "f" and self is not float64 else self

    @property
    def contracted(self) -> DType:
        """The type of a contraction of such operands."""
        return int32 if self is int8 else self.accumulator


class _ExtensionFloat(DType):
    """NumPy learns such a type from ml_dtypes, which is slow to import, and so waits until it is needed."""

    __module__ = DType.__module__

    def __init__(self, name: str, itemsize: int) -> None:
        self.name, self.kind, self.itemsize, self._hash = name, "f", itemsize, hash(name)

    @functools.cached_property
    def dtype(self) -> np.dtype[Any]:  # type: ignore[override]
        import ml_dtypes

        found: np.dtype[Any] = np.dtype(getattr(ml_dtypes, self.name))
        return found


bool_ = DType("bool", "b")
int8, int16, int32, int64 = (DType(f"int{bits}", "i") for bits in (8, 16, 32, 64))
uint8, uint16, uint32, uint64 = (DType(f"uint{bits}", "u") for bits in (8, 16, 32, 64))
float16, float32, float64 = (DType(f"float{bits}", "f") for bits in (16, 32, 64))
bfloat16: DType = _ExtensionFloat("bfloat16", 2)
float8_e4m3fn: DType = _ExtensionFloat("float8_e4m3fn", 1)
float8_e5m2: DType = _ExtensionFloat("float8_e5m2", 1)
tfloat32 = DType("tfloat32", "f", np.float32)
complex64, complex128 = DType("complex64", "c"), DType("complex128", "c")

INDEX = DType("index", "i", np.int64)
"""Positions inside a kernel. They never overflow, and lowering gives them 32 bits where that is enough."""

FLOAT8 = float8_e4m3fn, float8_e5m2
EXTENSIONS = (bfloat16, *FLOAT8)
"""Those that NumPy has only from ml_dtypes."""
ALL = (
    *(bool_, int8, int16, int32, int64, uint8, uint16, uint32, uint64),
    *(float16, bfloat16, tfloat32, float32, float64, complex64, complex128, *FLOAT8),
)
_BY_NAME = {dtype.name: dtype for dtype in ALL}
_REAL = {complex64: float32, complex128: float64}
_STORAGE = {bool_: uint8, float16: uint16, bfloat16: uint16, tfloat32: float32} | dict.fromkeys(FLOAT8, uint8)
_FORMATS = {bfloat16: (7, -126, 128), tfloat32: (10, -126, 128), float8_e4m3fn: (3, -6, 9), float8_e5m2: (2, -14, 16)}


def float_format(dtype: DType) -> tuple[int, int, int]:
    """A real float's `nmant`, `minexp` and `maxexp`."""
    if dtype in _FORMATS:
        return _FORMATS[dtype]
    info = np.finfo(dtype.dtype)
    return int(info.nmant), int(info.minexp), int(info.maxexp)


def greatest(dtype: DType) -> float:
    """Infinity, unless it is the one float that has none."""
    return 448.0 if dtype is float8_e4m3fn else math.inf


def as_dtype(spec: Any) -> DType:
    """The dtype that `spec` names: ours, NumPy's, a Python type or a string."""
    if isinstance(spec, DType):
        return spec
    if spec is None:
        raise TypeError("None is not a dtype")
    name = spec if isinstance(spec, str) and spec in _BY_NAME else np.dtype(spec).name
    if name not in _BY_NAME:
        raise TypeError(f"dtype {name} is not supported; tensors hold {', '.join(_BY_NAME)}")
    return _BY_NAME[name]


def round_to(values: Any, dtype: DType) -> np.ndarray[Any, Any]:
    """`values` cast to `dtype`, as a NumPy array. TF32 keeps 10 bits of fraction, ties going to even."""
    with np.errstate(all="ignore"):
        array = np.asarray(values).astype(dtype.dtype, copy=False)
        if dtype is not tfloat32:
            return array
        bits = array.view(np.uint32)
        rounded = np.asarray((bits + np.uint32(0xFFF) + (bits >> 13 & 1)) & np.uint32(0xFFFFE000))
        return np.where(np.isnan(array), array, rounded.view(np.float32))
