"""Which dtype an operation has: NumPy 2's rules, with bfloat16, tfloat32 and float8 fitted in."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import Any

import numpy as np

from ..ir import dtypes
from ..ir.dtypes import FLOAT8, DType, as_dtype, bfloat16, float16, float32, tfloat32
from .tensor import Tensor

NUMBERS = (bool, int, float, complex, np.generic)
"""Python's scalars, which are weak, and NumPy's, which have a dtype."""

_WEAK = {bool: dtypes.bool_, int: dtypes.int64, float: dtypes.float64, complex: dtypes.complex128}
_PYTHON_TYPES = {dtype.kind: kind for kind, dtype in _WEAK.items()}
_RANK = {"b": 0, "i": 1, "u": 1, "f": 2, "c": 3}
_KINDS = {
    "bool": "b",
    "signed integer": "i",
    "unsigned integer": "u",
    "integral": "iu",
    "real floating": "f",
    "complex floating": "c",
    "numeric": "iufc",
}


def type_of(x: Any) -> DType | type:
    """The dtype of a tensor or of NumPy's data, or for a weak scalar, Python's type."""
    if type(x) is Tensor:
        return _PYTHON_TYPES[x._cell.dtype.kind] if x._is_weak else x._cell.dtype
    if x.__class__ in _WEAK:
        return x.__class__
    if isinstance(x, (np.ndarray, np.generic)):
        return as_dtype(x.dtype)
    return next((kind for kind in _WEAK if isinstance(x, kind)), None) or as_dtype(x)


def default_dtype(number: Any) -> DType:
    """The dtype that a scalar takes when nothing else has a say."""
    return promote(type_of(number))


@functools.cache
def _promote_pair(a: DType, b: DType) -> DType:
    if a in FLOAT8 or b in FLOAT8:
        narrow, other = (a, b) if a in FLOAT8 else (b, a)
        if other is narrow or other.kind not in "fc":
            return narrow
        return float16 if other in FLOAT8 else _promote_pair(other, other)
    if {a, b} == {float16, bfloat16}:
        return float32
    result = as_dtype(np.promote_types(*((float16 if x is bfloat16 else x).dtype for x in (a, b))))
    return bfloat16 if result is float16 and bfloat16 in (a, b) else result


@functools.lru_cache(4096)
def promote(*types: DType | type) -> DType:
    """The dtype that operands of these types meet in. A weak scalar counts only if it is of a higher kind."""
    strong = sorted((x for x in types if isinstance(x, DType)), key=lambda dtype: -_RANK[dtype.kind])
    result = functools.reduce(_promote_pair, strong, dtypes.bool_)
    weak = max((_WEAK[x] for x in types if isinstance(x, type)), key=lambda dtype: _RANK[dtype.kind], default=result)
    if _RANK[weak.kind] <= _RANK[result.kind]:
        return result
    return _promote_pair(result, dtypes.complex64) if result.kind == "f" else weak


def shared_dtype(tensors: Iterable[Tensor]) -> DType:
    """As `promote`, but tensors that are all tfloat32 stay so."""
    found = [x.dtype for x in tensors]
    return tfloat32 if all(dtype is tfloat32 for dtype in found) else promote(*found)


def integer_range(dtype: DType) -> tuple[int, int]:
    lowest = -(1 << dtype.bits - 1) if dtype.kind == "i" else 0
    return lowest, lowest + (1 << dtype.bits) - 1


def result_type(*arrays_and_dtypes: Any) -> DType:
    """The dtype of an arithmetic operation on these tensors, dtypes and scalars.

    >>> import tensorc as tc
    >>> tc.result_type(tc.bfloat16, 2.5), tc.result_type(tc.bfloat16, tc.float16)
    (bfloat16, float32)
    """
    if not arrays_and_dtypes:
        raise ValueError("result_type needs at least one tensor or dtype")
    return promote(*map(type_of, arrays_and_dtypes))


@functools.cache
def _can_cast(source: DType, target: DType, casting: str) -> bool:
    if casting not in ("no", "equiv", "safe", "same_kind", "unsafe"):
        raise ValueError(f'casting is "no", "equiv", "safe", "same_kind" or "unsafe", not {casting!r}')
    if casting == "same_kind":
        return "buifc".index(source.kind) <= "buifc".index(target.kind)
    if casting == "safe" and source.kind in "iu" and target in FLOAT8:
        return False
    return source is target or casting == "unsafe" or (casting == "safe" and promote(source, target) is target)


def can_cast(from_: Any, to: Any, /, casting: str = "safe") -> bool:
    """Whether promotion alone takes the first dtype to the second, or else what NumPy's other `casting` rules say."""
    source = type_of(from_)
    if not isinstance(source, DType):
        raise TypeError(f"can_cast takes a dtype or a tensor, and a Python {source.__name__} has no dtype")
    return _can_cast(source, as_dtype(to), casting)


def isdtype(dtype: Any, kind: Any) -> bool:
    """Whether `dtype` is the given one, of a kind such as "real floating", or any in a tuple of those."""
    if isinstance(kind, tuple):
        return any(isdtype(dtype, each) for each in kind)
    if not isinstance(kind, str):
        return as_dtype(dtype) is as_dtype(kind)
    if kind not in _KINDS:
        raise ValueError(f"unknown kind {kind!r}; the kinds are {', '.join(map(repr, _KINDS))}")
    return as_dtype(dtype).kind in _KINDS[kind]
