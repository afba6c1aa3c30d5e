"""The exponential, and the functions that are built on it."""

from __future__ import annotations

import math

from ..ir.dtypes import float32
from ..ir.scalar import Expr, fma, routine, select
from .coefficients import ERFC, ERFCX, EXP, EXPM1, LN2, SINH
from .toolkit import (
    Pair,
    at_least,
    at_most,
    bits_of,
    copysign,
    exact_product,
    flip_sign,
    layout,
    odd_polynomial,
    polynomial,
    power_of_two,
)


def _reduce(x: Expr, octaves: int = 1, terms: int = 2, offset: int = 0) -> Pair:
    """r and 2^(n + offset), where x = n octaves ln 2 + r and n is the nearest integer.

    The first `fma` is exact, and a second term makes up for the rounding of ln 2.
    """
    rounder = layout(x).rounder + layout(x).bias + offset
    biased = fma(x, 1 / (octaves * math.log(2)), rounder)
    count = biased - rounder
    for part in LN2[x.dtype][:terms]:
        x = fma(count, -octaves * part, x)
    return x, power_of_two(biased)


def exp_factors(x: Expr) -> Pair:
    """Two factors of exp(x), each near its square root, so that they stay normal well past the range of exp.

    Reducing by 2 ln 2 gives exp(r) s s. That costs fewer steps than splitting an exponent in two, and only the last
    product rounds to a subnormal, to zero or to infinity. At the upper limit s itself is infinite.
    """
    reach = 2 * math.log(2) * (layout(x).bias + 1)
    rest, scale = _reduce(at_most(at_least(x, -0.85 * reach), reach), octaves=2)
    return polynomial(rest, (1, 1, *EXP[x.dtype])) * scale, scale


@routine
def exp(x: Expr) -> Expr:
    first, second = exp_factors(x)
    return first * second


def _expm1_near_zero(x: Expr) -> Expr:
    return fma(x * x, polynomial(x, EXPM1[x.dtype]), x)


def _expm1_unguarded(x: Expr) -> Expr:
    """s expm1(r) + (s - 1), for functions that flatten out: they hardly feel float32's error in n ln 2."""
    rest, scale = _reduce(x, terms=1 if x.dtype is float32 else 2)
    return fma(scale, _expm1_near_zero(rest), scale - 1)


def saturation(x: Expr) -> float:
    """Past this, exp(-x) vanishes beside 1."""
    return (layout(x).fraction + 4) * math.log(2)


@routine
def expm1(x: Expr) -> Expr:
    """s expm1(r) + (s - 1), where s - 1 is exact. It is worked out at half size, since s may be just out of range."""
    bounded = at_most(at_least(x, -saturation(x)), (layout(x).bias + 1.25) * math.log(2))
    rest, scale = _reduce(bounded, offset=-1)
    halved = fma(scale, _expm1_near_zero(rest), scale - 0.5)
    return select(abs(x) < 2 * layout(x).tiny, x, halved + halved)


@routine
def tanh(x: Expr) -> Expr:
    """e / (e + 2) with e = expm1(2 |x|): nothing cancels."""
    magnitude = abs(x)
    grown = _expm1_unguarded(at_most(magnitude + magnitude, saturation(x)))
    return flip_sign(grown / (grown + 2), bits_of(x))


@routine
def half_exp(x: Expr) -> Expr:
    """exp(x) / 2, which is finite a little further than exp(x)."""
    first, second = exp_factors(x)
    return first * (second * 0.5)


@routine
def sinh(x: Expr) -> Expr:
    """A polynomial below 1, where the two exponentials would cancel."""
    magnitude = abs(x)
    grown = half_exp(magnitude)
    return flip_sign(select(magnitude < 1, odd_polynomial(magnitude, SINH[x.dtype]), grown - 0.25 / grown), bits_of(x))


@routine
def cosh(x: Expr) -> Expr:
    grown = half_exp(abs(x))
    return grown + 0.25 / grown


@routine
def erf(x: Expr) -> Expr:
    """-expm1(log(erfc |x|)). That logarithm is nearly a parabola, so one polynomial serves the whole range."""
    magnitude = at_most(abs(x), 4 if x.dtype is float32 else 6)
    exponent = fma(magnitude, polynomial(magnitude, ERFC[x.dtype]), magnitude)
    return copysign(_expm1_unguarded(-exponent), x)


@routine
def erfc(x: Expr) -> Expr:
    """exp(-x^2) times a function that falls like 1 / x. What the square and the quotient round off is put back."""
    magnitude = at_most(abs(x), 10.25 if x.dtype is float32 else 27.5)
    reciprocal = 1 / (magnitude + 2)
    ratio = select(magnitude < 2, fma(magnitude * reciprocal, 2, -1), fma(reciprocal, -4, 1))
    excess = polynomial(ratio, ERFCX[x.dtype])
    rough = fma(excess, reciprocal, reciprocal)
    square, lost = exact_product(magnitude, magnitude)
    scaled = rough + fma(fma(rough, -2, fma(-rough, magnitude, 1) + excess), reciprocal, -rough * lost)
    rest, scale = _reduce(-square, offset=100)  # so that only the last product rounds to a subnormal
    tail = fma(scaled, _expm1_near_zero(rest), scaled) * scale * 2.0**-100
    return select(x < 0, 2 - tail, tail)
