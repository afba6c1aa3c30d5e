"""Reductions that pass over NaN."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import tensorc as tc

from ...ir.dtypes import greatest
from ...tensor.tensor import Axes, Tensor
from ..conversion import computed
from ..operands import refuse_if
from ..reductions import mean_by, spread_by
from ..ufuncs import takes_out

__all__ = [
    *("nan_to_num", "nanargmax", "nanargmin", "nancumsum", "nanmax", "nanmean", "nanmin", "nanprod", "nanstd"),
    *("nansum", "nanvar"),
]

_divide_quietly = tc.errstate(divide="ignore", invalid="ignore")(operator.truediv)
"""As in NumPy, too few elements are no floating-point error here."""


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
        return computed(result)
    given[...] = result
    return given if given.ndim else computed(given)


def _known(x: Tensor, where: Any) -> Tensor:
    return ~tc.isnan(x) if where is True else ~tc.isnan(x) & where


@takes_out
def nansum(
    a: Any, axis: Axes = None, dtype: Any = None, *, keepdims: bool = False, initial: Any = None, where: Any = True
) -> Tensor:
    """`sum`, with NaN as 0."""
    return tc.sum(_filled(a, 0), axis, dtype, keepdims=keepdims, initial=initial, where=where)


@takes_out
def nanprod(
    a: Any, axis: Axes = None, dtype: Any = None, *, keepdims: bool = False, initial: Any = None, where: Any = True
) -> Tensor:
    """`prod`, with NaN as 1."""
    return tc.prod(_filled(a, 1), axis, dtype, keepdims=keepdims, initial=initial, where=where)


@takes_out
def nancumsum(a: Any, axis: int | None = None, dtype: Any = None) -> Tensor:
    """`cumsum`, with NaN as 0."""
    return tc.cumsum(_filled(a, 0), axis, dtype)


@takes_out
def nanmean(a: Any, axis: Axes = None, dtype: Any = None, *, keepdims: bool = False, where: Any = True) -> Tensor:
    """The `mean` of what is not NaN."""
    return mean_by(_divide_quietly, x := tc.asarray(a), axis, dtype, keepdims, _known(x, where))


def _spread(spread: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def function(
        a: Any,
        axis: Axes = None,
        dtype: Any = None,
        *,
        ddof: float = 0,
        keepdims: bool = False,
        correction: float = 0,
        where: Any = True,
        mean: Any = None,
    ) -> Tensor:
        x = tc.asarray(a)
        known = _known(x, where)
        found = spread(x, axis, dtype, correction=correction, ddof=ddof, keepdims=keepdims, where=known, mean=mean)
        has_enough = known.sum(axis, keepdims=keepdims) > (correction or ddof)
        return tc.where(has_enough, found, tc.nan) if x.dtype.kind in "fc" else found

    function.__name__ = function.__qualname__ = f"nan{spread.__name__}"
    function.__doc__ = f"The `{spread.__name__}` of what is not NaN, or NaN where no more than `ddof` elements are not."
    return takes_out(function)


nanvar, nanstd = (_spread(spread_by(_divide_quietly, name)) for name in ("var", "std"))


def _extreme(
    function: Callable[..., Tensor], worst: float, x: Tensor, axis: Axes, keepdims: bool, initial: Any, where: Any
) -> Tensor:
    found = function(
        _filled(x, math.copysign(greatest(x.dtype), worst)), axis, keepdims=keepdims, initial=initial, where=where
    )
    if x.dtype.kind not in "fc" or initial is not None:
        return found
    return tc.where(tc.isnan(x).all(axis, keepdims=keepdims), tc.nan, found)


@takes_out
def nanmax(a: Any, axis: Axes = None, *, keepdims: bool = False, initial: Any = None, where: Any = True) -> Tensor:
    """The greatest element that is not NaN, or NaN where all are."""
    return _extreme(tc.max, -tc.inf, tc.asarray(a), axis, keepdims, initial, where)


@takes_out
def nanmin(a: Any, axis: Axes = None, *, keepdims: bool = False, initial: Any = None, where: Any = True) -> Tensor:
    """The least element that is not NaN, or NaN where all are."""
    return _extreme(tc.min, tc.inf, tc.asarray(a), axis, keepdims, initial, where)


def _position(function: Callable[..., Tensor], worst: float, x: Tensor, axis: int | None, keepdims: bool) -> Tensor:
    found = function(_filled(x, math.copysign(greatest(x.dtype), worst)), axis, keepdims=keepdims)
    refuse_if(tc.isnan(x).all(axis), ValueError(f"nan{function.__name__}: every element of a line is NaN"))
    return found


@takes_out
def nanargmax(a: Any, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    """The position of the first greatest element that is not NaN."""
    return _position(tc.argmax, -tc.inf, tc.asarray(a), axis, keepdims)


@takes_out
def nanargmin(a: Any, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    """The position of the first least element that is not NaN."""
    return _position(tc.argmin, tc.inf, tc.asarray(a), axis, keepdims)
