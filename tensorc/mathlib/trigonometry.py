"""The circular functions and their inverses."""

from __future__ import annotations

import math

from ..ir.dtypes import float32
from ..ir.scalar import Expr, fma, libm, routine, select
from .coefficients import ASIN, ATAN, COS, HALF_PI, SIN
from .toolkit import Pair, bits_of, choose, flip_sign, layout, odd_polynomial, polynomial, signbit, sqrt


def _reduce(x: Expr) -> tuple[Expr, Expr, Expr]:
    """sin r, cos r and the low bits of n, where |x| = n pi / 2 + r and n is the nearest integer."""
    rest, rounder = abs(x), layout(x).rounder
    biased = fma(rest, 2 / math.pi, rounder)
    for part in HALF_PI[x.dtype]:
        rest = fma(biased - rounder, -part, rest)
    return odd_polynomial(rest, SIN[x.dtype]), polynomial(rest * rest, (1, *COS[x.dtype])), bits_of(biased)


def _unless_huge(name: str, x: Expr, value: Expr) -> Expr:
    """`value`, as far out as three floats hold enough of pi."""
    return libm(name, x, needed=abs(x) > (2.0**18 if x.dtype is float32 else 2.0**44), otherwise=value)


def _is_odd(quarters: Expr) -> Expr:
    return (quarters & 1).ne(0)


def _half_turns(quarters: Expr) -> Expr:
    """A sign bit that is set after an odd number of half turns."""
    return quarters << (quarters.dtype.bits - 2)


@routine
def sin(x: Expr) -> Expr:
    """A polynomial around the nearest multiple of pi / 2."""
    sine, cosine, quarters = _reduce(x)
    value = flip_sign(select(_is_odd(quarters), cosine, sine), _half_turns(quarters) ^ bits_of(x))
    return _unless_huge("sin", x, value)


@routine
def cos(x: Expr) -> Expr:
    """A polynomial around the nearest multiple of pi / 2."""
    sine, cosine, quarters = _reduce(x)
    return _unless_huge("cos", x, flip_sign(select(_is_odd(quarters), sine, cosine), _half_turns(quarters + 1)))


@routine
def tan(x: Expr) -> Expr:
    """sin / cos around the nearest multiple of pi / 2."""
    sine, cosine, quarters = _reduce(x)
    odd = _is_odd(quarters)
    return _unless_huge("tan", x, flip_sign(select(odd, -cosine, sine) / select(odd, sine, cosine), bits_of(x)))


def _quarters_plus(quarters: Expr, angle: Expr) -> Expr:
    """quarters pi / 2 + angle, from the least term up."""
    high, low, _ = HALF_PI[angle.dtype]
    return fma(quarters, high, fma(quarters, low, angle))


def _small_asin(x: Expr) -> Pair:
    """Whether |x| is above a half, and asin |x| if it is not. If it is, acos |x|, as 2 asin(sqrt((1 - |x|) / 2))."""
    magnitude = abs(x)
    steep = magnitude > 0.5
    square = select(steep, fma(magnitude, -0.5, 0.5), x * x)
    leading = select(steep, 2 * sqrt(square), magnitude)
    return steep, fma(leading * square, polynomial(square, ASIN[x.dtype]), leading)


@routine
def asin(x: Expr) -> Expr:
    """A polynomial up to a half, and the half-angle formula beyond."""
    steep, angle = _small_asin(x)
    return flip_sign(select(steep, _quarters_plus(x.lift(1), -angle), angle), bits_of(x))


@routine
def acos(x: Expr) -> Expr:
    """pi / 2 - asin(x) up to a half, and the half-angle formula beyond."""
    steep, angle = _small_asin(x)
    signed = flip_sign(angle, bits_of(x))
    return _quarters_plus(select(steep, choose(x < 0, 2, 0, x.dtype), 1), select(steep, signed, -signed))


@routine
def atan(x: Expr) -> Expr:
    """A polynomial up to 1, and pi / 2 - atan(1 / x) beyond."""
    magnitude = abs(x)
    steep = magnitude > 1
    angle = odd_polynomial(select(steep, 1 / magnitude, magnitude), ATAN[x.dtype])
    return flip_sign(select(steep, _quarters_plus(x.lift(1), -angle), angle), bits_of(x))


@routine
def atan2(y: Expr, x: Expr) -> Expr:
    """The angle from the nearest axis, moved to its octant."""
    rise, run = abs(y), abs(x)
    steep, backward = rise > run, signbit(x)
    slope = select(steep, run, rise) / select(steep, rise, run)
    angle = odd_polynomial(select(rise.eq(run), choose(run.eq(0), 0, 1, x.dtype), slope), ATAN[x.dtype])
    quarters = select(steep, 1, choose(backward, 2, 0, x.dtype))
    return flip_sign(_quarters_plus(quarters, select(steep ^ backward, -angle, angle)), bits_of(y))
