"""Arithmetic on real floats: extrema, remainders, lengths and neighbours."""

from __future__ import annotations

import math

from ..ir.dtypes import EXTENSIONS, DType, tfloat32
from ..ir.scalar import Expr, fma, libm, routine, select, unary
from .conversions import decode, encode
from .toolkit import Pair, at_least, at_most, bits_of, copysign, isinf, isnan, layout, pattern, sqrt


@routine
def maximum(a: Expr, b: Expr) -> Expr:
    return select(isnan(a), a, select(a > b, a, b))


@routine
def minimum(a: Expr, b: Expr) -> Expr:
    return select(isnan(a), a, select(a < b, a, b))


@routine
def signum(x: Expr) -> Expr:
    """Adding zero keeps NaN, and makes either zero positive."""
    return select(x > 0, 1, select(x < 0, -1, x + 0))


def sign_in(dtype: DType, x: Expr) -> Expr:
    """The floats of ml_dtypes, unlike NumPy's own, keep the sign of a zero."""
    return copysign(signum(x), x) if dtype in EXTENSIONS else signum(x)


@routine
def fmod(a: Expr, b: Expr) -> Expr:
    """While the quotient is an exact integer it is at most one too high, and `fma` gives the rest without error."""
    dividend, divisor = abs(a), abs(b)
    quotient = unary("trunc", dividend / divisor)
    rest = fma(-quotient, divisor, dividend)
    rest = select(dividend < divisor, dividend, select(rest < 0, rest + divisor, rest))
    inexact = (quotient >= 2.0 ** (layout(a).fraction + 1)) & (divisor > 0)
    return libm("fmod", a, b, needed=inexact, otherwise=copysign(rest, a))


def _has_wrong_sign(rest: Expr, divisor: Expr) -> Expr:
    return rest.ne(0) & ((rest < 0) ^ (divisor < 0))


@routine
def floor_remainder(a: Expr, b: Expr) -> Expr:
    """It has the divisor's sign."""
    rest = fmod(a, b)
    return copysign(select(_has_wrong_sign(rest, b), rest + b, rest), b)


@routine
def floor_divide(a: Expr, b: Expr) -> Expr:
    """Taking the remainder off first keeps a quotient just under an integer from rounding up to it."""
    rest, plain = fmod(a, b), a / b
    quotient = (a - rest) / b
    quotient = select(_has_wrong_sign(rest, b), quotient - 1, quotient)
    whole = unary("floor", quotient)
    return select(b.eq(0), plain, copysign(select(quotient - whole > 0.5, whole + 1, whole), plain))


def binade(x: Expr, y: Expr) -> Pair:
    """A power of two near the greater magnitude, and its reciprocal. Both are normal."""
    form = layout(x)
    size = at_most(at_least(at_least(abs(x), abs(y)), form.tiny), 1 / form.tiny)
    exponent = bits_of(size) & pattern(math.inf, x.dtype)
    return exponent.bitcast(x.dtype), ((2 * form.bias << form.fraction) - exponent).bitcast(x.dtype)


@routine
def hypot(x: Expr, y: Expr) -> Expr:
    """Scaled exactly to near 1, the squares neither overflow nor vanish."""
    size, shrink = binade(x, y)
    a, b = x * shrink, y * shrink
    return select(isinf(x) | isinf(y), math.inf, sqrt(fma(a, a, b * b)) * size)


def _step(x: Expr, toward: Expr, bits: Expr, sign: int, unit: int = 1) -> Expr:
    """The bits of the neighbour of `x`: floats of one sign are ordered as their bits are."""
    outward = (x < toward) ^ (x < 0)
    from_zero = select(toward < 0, bits.lift(sign | unit), unit)
    return select(x.eq(0), from_zero, select(outward, bits + unit, bits - unit))


def _unless_stuck(x: Expr, toward: Expr, neighbour: Expr) -> Expr:
    return select(x.eq(toward), toward, select(isnan(x) | isnan(toward), math.nan, neighbour))


@routine
def nextafter(x: Expr, toward: Expr) -> Expr:
    bits = _step(x, toward, x.bitcast(layout(x).unsigned), layout(x).sign)
    return _unless_stuck(x, toward, bits.bitcast(x.dtype))


def next_in(dtype: DType, x: Expr, toward: Expr) -> Expr:
    """`nextafter` among the values of `dtype`, which may be fewer than its register's."""
    if dtype is dtype.register:
        return nextafter(x, toward)
    if dtype is tfloat32:
        bits = _step(x, toward, x.bitcast(layout(x).unsigned), layout(x).sign, unit=1 << 13)
        return _unless_stuck(x, toward, bits.bitcast(x.dtype))
    return _unless_stuck(x, toward, decode(_step(x, toward, encode(x, dtype), 1 << dtype.bits - 1), dtype))
