"""The logarithms, and the inverse hyperbolic functions that are built on them."""

from __future__ import annotations

import math

from ..ir.scalar import Expr, fma, routine, select
from .coefficients import ATANH, LN2, LOG1P, LOG2_E, LOG10_2, LOG10_E
from .toolkit import Pair, bits_of, choose, copysign, layout, pattern, polynomial, sqrt


def _split_normal(x: Expr, raised: Expr) -> Pair:
    """e and f, both exact, where x = 2^(e + raised) (1 + f) and 1 + f lies between the roots of 1/2 and 2."""
    form, lowest = layout(x), pattern(math.sqrt(0.5), x.dtype)
    moved = bits_of(x) + (pattern(1, x.dtype) - lowest)
    biased = ((moved >> form.fraction) | pattern(form.rounder, x.dtype)).bitcast(x.dtype)
    significand = ((moved & (2**form.fraction - 1)) + lowest).bitcast(x.dtype)
    return biased - raised, significand - 1


def split(x: Expr) -> Pair:
    """e and f, where a positive x is 2^e (1 + f). A subnormal is made normal first."""
    form = layout(x)
    subnormal, origin = x < form.tiny, form.rounder + form.bias
    normal = select(subnormal, x * 2.0**form.fraction, x)
    return _split_normal(normal, choose(subnormal, origin + form.fraction, origin, x.dtype))


def _excess(f: Expr) -> Expr:
    """log1p(f) - f, at most a fifth of the whole. For float64, a division and 2 atanh(f / (2 + f)) save many terms."""
    if f.dtype in LOG1P:
        return f * f * polynomial(f, LOG1P[f.dtype])
    ratio = f / (f + 2)
    square = ratio * ratio
    return ratio * fma(square, polynomial(square, [2 * c for c in ATANH[f.dtype]]), -f)


def within_domain(x: Expr, logarithm: Expr) -> Expr:
    """`logarithm` where x is positive and finite; elsewhere what every logarithm gives."""
    return select(x > 0, select(x < math.inf, logarithm, x), choose(x.eq(0), -math.inf, math.nan, x.dtype))


def _natural(exponent: Expr, f: Expr, small: Expr) -> Expr:
    """exponent ln 2 + f + small, from the least term up."""
    high, low = LN2[f.dtype]
    return fma(exponent, high, f + fma(exponent, low, small))


def _rebased(f: Expr, factor: tuple[float, ...]) -> Expr:
    """log1p(f) times a constant, rounding the leading product only once."""
    high, low = factor
    return fma(f, high, fma(_excess(f), high, f * low))


@routine
def log(x: Expr) -> Expr:
    exponent, f = split(x)
    return within_domain(x, _natural(exponent, f, _excess(f)))


@routine
def log2(x: Expr) -> Expr:
    exponent, f = split(x)
    return within_domain(x, exponent + _rebased(f, LOG2_E[x.dtype]))


@routine
def log10(x: Expr) -> Expr:
    exponent, f = split(x)
    high, low = LOG10_2[x.dtype]
    return within_domain(x, fma(exponent, high, fma(exponent, low, _rebased(f, LOG10_E[x.dtype]))))


@routine
def log1p(x: Expr) -> Expr:
    """What the rounding of 1 + x lost comes back through the derivative."""
    whole = x + 1
    exponent, f = _split_normal(whole, x.lift(layout(x).rounder + layout(x).bias))
    lost = (x - (whole - 1)) / whole
    return select(x.eq(0), x, within_domain(whole, _natural(exponent, f, _excess(f) + lost)))


def _log1p_or_doubled(x: Expr, argument: Expr) -> Expr:
    """log1p(argument), or log(2 x) where x is so large that they agree and the argument may have overflowed."""
    large = x > 2.0 ** (layout(x).fraction + 1)
    return log1p(select(large, x, argument)) + choose(large, math.log(2), 0, x.dtype)


@routine
def asinh(x: Expr) -> Expr:
    """log(x + sqrt(x^2 + 1)), with the 1 taken out of the root by its conjugate."""
    magnitude = abs(x)
    argument = fma(magnitude, magnitude / (1 + sqrt(fma(x, x, 1))), magnitude)
    return copysign(_log1p_or_doubled(magnitude, argument), x)


@routine
def acosh(x: Expr) -> Expr:
    """log(x + sqrt(x^2 - 1)), in terms of x - 1, which is exact near 1."""
    above = x - 1
    return select(x < 1, math.nan, _log1p_or_doubled(x, above + sqrt(fma(above, above, above + above))))


@routine
def atanh(x: Expr) -> Expr:
    """log1p(2 x / (1 - x)) / 2 on the positive side, where log1p does not magnify its argument's error."""
    magnitude = abs(x)
    return copysign(0.5 * log1p((magnitude + magnitude) / (1 - magnitude)), x)
