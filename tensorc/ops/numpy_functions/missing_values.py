"""Reductions that pass over NaN."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import tensorc as tc

from ...tensor.tensor import Axes, Tensor
from ..operands import refuse_if

__all__ = [
    *("nan_to_num", "nanargmax", "nanargmin", "nancumsum", "nanmax", "nanmean", "nanmin", "nanprod", "nanstd"),
    *("nansum", "nanvar"),
]


def _filled(x: Any, value: float) -> Tensor:
    x = tc.asarray(x)
    return tc.where(tc.isnan(x), value, x) if x.dtype.kind in "fc" else tc.asarray(x)


def nan_to_num(x: Any, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Tensor:
    """`x` with NaN as zero and the infinities as the largest finite numbers, unless other values are given."""
    given = result = tc.asarray(x)
    if given.dtype.kind == "c":
        result = tc.complex(*(nan_to_num(part, True, nan, posinf, neginf) for part in (given.real, given.imag)))
    elif given.dtype.kind == "f":
        top = tc.finfo(given).max
        high, low = top if posinf is None else posinf, -top if neginf is None else neginf
        for found, value in ((tc.isnan(given), nan), (given == tc.inf, high), (given == -tc.inf, low)):
            result = tc.where(found, tc.asarray(value, given.dtype, device=given.device), result)
    if copy:
        return result.copy()
    given[...] = result
    return given


def nansum(a: Any, axis: Axes = None, dtype: Any = None, *, keepdims: bool = False) -> Tensor:
    """`sum`, with NaN as 0."""
    return tc.sum(_filled(a, 0), axis, dtype, keepdims=keepdims)


def nanprod(a: Any, axis: Axes = None, dtype: Any = None, *, keepdims: bool = False) -> Tensor:
    """`prod`, with NaN as 1."""
    return tc.prod(_filled(a, 1), axis, dtype, keepdims=keepdims)


def nancumsum(a: Any, axis: int | None = None, dtype: Any = None) -> Tensor:
    """`cumsum`, with NaN as 0."""
    return tc.cumsum(_filled(a, 0), axis, dtype)


def nanmean(a: Any, axis: Axes = None, dtype: Any = None, *, keepdims: bool = False) -> Tensor:
    """The `mean` of what is not NaN."""
    return tc.mean(x := tc.asarray(a), axis, dtype, keepdims=keepdims, where=~tc.isnan(x))


def nanvar(a: Any, axis: Axes = None, dtype: Any = None, *, ddof: float = 0, keepdims: bool = False) -> Tensor:
    """The `var` of what is not NaN, or NaN where there are no more such elements than `ddof`."""
    x = tc.asarray(a)
    known = ~tc.isnan(x)
    variance = tc.var(x, axis, dtype, ddof=ddof, keepdims=keepdims, where=known)
    return tc.where(known.sum(axis, keepdims=keepdims) > ddof, variance, tc.nan) if x.dtype.kind in "fc" else variance


def nanstd(a: Any, axis: Axes = None, dtype: Any = None, *, ddof: float = 0, keepdims: bool = False) -> Tensor:
    """The square root of `nanvar`."""
    return tc.sqrt(nanvar(a, axis, dtype, ddof=ddof, keepdims=keepdims))


def _extreme(function: Callable[..., Tensor], worst: float, x: Tensor, axis: Axes, keepdims: bool) -> Tensor:
    found = function(_filled(x, worst), axis, keepdims=keepdims)
    return tc.where(tc.isnan(x).all(axis, keepdims=keepdims), tc.nan, found) if x.dtype.kind in "fc" else found


def nanmax(a: Any, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """The greatest element that is not NaN, or NaN where all are."""
    return _extreme(tc.max, -tc.inf, tc.asarray(a), axis, keepdims)


def nanmin(a: Any, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """The least element that is not NaN, or NaN where all are."""
    return _extreme(tc.min, tc.inf, tc.asarray(a), axis, keepdims)


def _position(function: Callable[..., Tensor], worst: float, x: Tensor, axis: int | None, keepdims: bool) -> Tensor:
    found = function(_filled(x, worst), axis, keepdims=keepdims)
    refuse_if(tc.isnan(x).all(axis), ValueError(f"nan{function.__name__}: every element of a line is NaN"))
    return found


def nanargmax(a: Any, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    """The position of the first greatest element that is not NaN."""
    return _position(tc.argmax, -tc.inf, tc.asarray(a), axis, keepdims)


def nanargmin(a: Any, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    """The position of the first least element that is not NaN."""
    return _position(tc.argmin, tc.inf, tc.asarray(a), axis, keepdims)
