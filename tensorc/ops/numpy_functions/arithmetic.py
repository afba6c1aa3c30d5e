"""Elementwise functions that are a few of the standard's, and questions about numbers."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import tensorc as tc

from ...tensor.promotion import NUMBERS, promote
from ...tensor.tensor import Tensor
from ..operands import common_device, tensors
from ..reductions import as_bool
from ..ufuncs import Ufunc

__all__ = [
    *("angle", "array_equal", "cbrt", "deg2rad", "degrees", "divmod", "exp2", "fabs", "float_power", "fmax", "fmin"),
    *("fmod", "heaviside", "iscomplex", "iscomplexobj", "isneginf", "isposinf", "isreal", "isrealobj", "isscalar"),
    *("modf", "rad2deg", "radians", "rint", "select", "sinc"),
]


def _inexact(x: Any) -> Tensor:
    """`x` in the dtype that `sqrt` would give."""
    x = tc.asarray(x)
    return tc.asarray(x, promote(x.dtype, tc.float16) if x.dtype.kind in "biu" else promote(x.dtype))


def _real(name: str, x: Any) -> Tensor:
    found = _inexact(x)
    if found.dtype.kind == "c":
        raise TypeError(f"{name} does not take {found.dtype}")
    return found


def _scaled(x: Tensor, factor: float) -> Tensor:
    return (x.astype(x.dtype.accumulator) * factor).astype(x.dtype)


def _odd(function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """The function of the magnitude, with the sign of `x`. Unlike `abs`, this keeps the slope at zero."""
    is_negative = tc.signbit(x)
    found = function(tc.where(is_negative, -x, x))
    return tc.where(is_negative, -found, found)


@Ufunc
def deg2rad(x: Any, /) -> Tensor:
    """Degrees as radians."""
    return _scaled(_real("deg2rad", x), math.pi / 180)


@Ufunc
def rad2deg(x: Any, /) -> Tensor:
    """Radians as degrees."""
    return _scaled(_real("rad2deg", x), 180 / math.pi)


radians, degrees = deg2rad, rad2deg


def angle(z: Any, deg: bool = False) -> Tensor:
    """The argument of a complex number, from -pi to pi, or in degrees."""
    z = tc.asarray(z)
    found = tc.atan2(z.imag if z.dtype.kind == "c" else 0, z.real)
    return rad2deg(found) if deg else found


@Ufunc
def rint(x: Any, /) -> Tensor:
    """Round to the nearest whole float, ties going to even."""
    return tc.round(_inexact(x))


@Ufunc
def fabs(x: Any, /) -> Tensor:
    """The magnitude of a real number, as a float."""
    return tc.abs(_real("fabs", x))


@Ufunc
def exp2(x: Any, /) -> Tensor:
    """2 ** x."""
    return tc.pow(2, _inexact(x))


@Ufunc
@tc.errstate(all="ignore")  # at 0 and at infinity the step is discarded
def cbrt(x: Any, /) -> Tensor:
    """The real cube root. One Newton step removes the error of the exponent 1/3."""
    given = _real("cbrt", x)
    wide = given.astype(given.dtype.accumulator)
    guess = _odd(lambda size: size ** (1 / 3), wide)
    root = guess + (wide / (guess * guess) - guess) / 3
    return tc.where(tc.isfinite(wide) & (wide != 0), root, guess).astype(given.dtype)


@Ufunc
def float_power(x1: Any, x2: Any, /) -> Tensor:
    """x1 ** x2 in double precision."""
    a, b = tensors("float_power", (x1, x2))
    return tc.pow(a.astype(promote(a.dtype, tc.float64)), b)


@tc.errstate(under="ignore")
def sinc(x: Any) -> Tensor:
    """sin(pi x) / (pi x), and 1 at 0. Near there it is a series, since the quotient's derivatives cancel."""
    given = tc.multiply(x, 1.0)
    turns = given.astype(given.dtype.accumulator) * math.pi
    is_near = abs(turns) < 1
    near, far = tc.where(is_near, turns, 0), tc.where(is_near, 1, turns)
    series: Any = 0
    for n in reversed(range(11 if turns.dtype.real is tc.float64 else 7)):
        series = series * (near * near) + (-1) ** n / math.factorial(2 * n + 1)
    return tc.where(is_near, series, tc.sin(far) / far).astype(given.dtype)


def _alike(name: str, x1: Any, x2: Any) -> list[Tensor]:
    """Two operands as tensors of the dtype that they meet in."""
    device = common_device(name, (x1, x2))
    given = [x if isinstance(x, NUMBERS) else tc.asarray(x, device=device) for x in (x1, x2)]
    return [tc.asarray(x, tc.result_type(*given), device=device) for x in given]


@Ufunc
def fmax(x1: Any, x2: Any, /) -> Tensor:
    """The greater of the two, or if one is NaN, the other."""
    a, b = _alike("fmax", x1, x2)
    return tc.where((a >= b) & ~tc.isnan(a) | tc.isnan(b), a, b)


@Ufunc
def fmin(x1: Any, x2: Any, /) -> Tensor:
    """The lesser of the two, or if one is NaN, the other."""
    a, b = _alike("fmin", x1, x2)
    return tc.where((a <= b) & ~tc.isnan(a) | tc.isnan(b), a, b)


@Ufunc
def fmod(x1: Any, x2: Any, /) -> Tensor:
    """The remainder with the sign of x1, as in C."""
    a, b = _alike("fmod", x1, x2)
    if a.dtype.kind in "fc":
        return _odd(lambda size: size % tc.abs(b), _real("fmod", a))
    rest = a % b
    return tc.where((rest != 0) & ((a < 0) != (b < 0)), rest - b, rest)


@Ufunc
def heaviside(x1: Any, x2: Any, /) -> Tensor:
    """0 below zero, 1 above it, and x2 at it."""
    a, b = (_real("heaviside", x) for x in _alike("heaviside", x1, x2))
    return tc.where(a == 0, b, tc.maximum(tc.sign(a), 0))


def divmod(x1: Any, x2: Any, /) -> tuple[Tensor, Tensor]:
    """x1 // x2 and x1 % x2."""
    return tc.floor_divide(x1, x2), tc.remainder(x1, x2)


def modf(x: Any, /) -> tuple[Tensor, Tensor]:
    """The fractional and the whole part, both with the sign of x."""
    x = _real("modf", x)
    return _odd(lambda size: size - tc.trunc(size), tc.where(tc.isinf(x), tc.copysign(0, x), x)), tc.trunc(x)


def select(condlist: Sequence[Any], choicelist: Sequence[Any], default: Any = 0) -> Any:
    """For each element, the choice whose condition is the first to hold, or else the default."""
    if len(condlist) != len(choicelist) or not len(condlist):
        raise ValueError(f"select needs a choice for each condition, and has {len(choicelist)} for {len(condlist)}")
    device = common_device("select", (*condlist, *choicelist, default))
    choices = [x if isinstance(x, NUMBERS) else tc.asarray(x, device=device) for x in (*choicelist, default)]
    result = tc.asarray(choices[-1], tc.result_type(*choices), device=device)
    for condition, choice in reversed(list(zip(condlist, choices))):
        holds = tc.asarray(condition, device=device)
        if holds.dtype is not tc.bool:
            raise TypeError(f"select: the conditions are bools, not {holds.dtype}")
        result = tc.where(holds, choice, result)
    return result


def isposinf(x: Any) -> Tensor:
    """Whether it is +inf."""
    return _real("isposinf", x) == math.inf


def isneginf(x: Any) -> Tensor:
    """Whether it is -inf."""
    return _real("isneginf", x) == -math.inf


def isreal(x: Any) -> Tensor:
    """Whether the imaginary part is zero."""
    return tc.imag(x) == 0


def iscomplex(x: Any) -> Tensor:
    """Whether the imaginary part is not zero."""
    return tc.imag(x) != 0


def iscomplexobj(x: Any) -> bool:
    """Whether the dtype is complex."""
    return tc.asarray(x).dtype.kind == "c"


def isrealobj(x: Any) -> bool:
    """Whether the dtype is not complex."""
    return not iscomplexobj(x)


def isscalar(element: Any) -> bool:
    """Whether it is one number. A 0-d tensor is, since it stands where NumPy gives a scalar."""
    return not element.shape if type(element) is Tensor else np.isscalar(element)


def array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> bool:
    """Whether the shapes and all the elements are equal. Outside a trace it computes both tensors."""
    a, b = tensors("array_equal", (a1, a2))
    return a.shape == b.shape and as_bool(((a == b) | tc.isnan(a) & tc.isnan(b) if equal_nan else a == b).all())
