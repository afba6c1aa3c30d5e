"""Real powers. The logarithm is carried in two floats, since the exponential magnifies its error a hundredfold."""

from __future__ import annotations

import math

from ..ir.scalar import Expr, fma, routine, select, unary
from .coefficients import ATANH_TAIL, EXPM1, LN2, THIRD
from .integers import repeated_product
from .logarithm import split, within_domain
from .toolkit import (
    Pair,
    at_least,
    at_most,
    exact_product,
    exact_sum,
    isfinite,
    isinf,
    layout,
    long_product,
    ordered_sum,
    polynomial,
    power_of_two,
    signbit,
    sqrt,
)


def _long_log(x: Expr) -> Pair:
    """e ln 2 + 2 atanh(s), where x = 2^e (1 + f) and s = f / (2 + f). Two terms of the series need two floats."""
    exponent, f = split(x)
    divisor, divisor_low = ordered_sum(f.lift(2), f)
    reciprocal = 1 / divisor
    s = f * reciprocal
    s_low = fma(-s, divisor_low, fma(-s, divisor, f)) * reciprocal
    square, cube = s * s, long_product(exact_product(s, s), s)
    third, third_low = THIRD[x.dtype]
    term, term_low = long_product(cube, third)
    series, series_low = ordered_sum(s, term)
    small = fma(s_low, square + 1, series_low + fma(cube[0], third_low, term_low))
    small = fma(cube[0] * square, polynomial(square, ATANH_TAIL[x.dtype]), small)
    octaves, octaves_low = exact_product(exponent, LN2[x.dtype][0])
    total, total_low = ordered_sum(octaves, series + series)
    return ordered_sum(total, fma(small, 2, fma(exponent, LN2[x.dtype][1], octaves_low + total_low)))


def _long_exp(high: Expr, low: Expr) -> Expr:
    """exp(high + low), so nearly rounded once that a power which is a float comes out exactly."""
    form, (ln2, ln2_low) = layout(high), LN2[high.dtype]
    reach = 1.5 * form.bias * ln2
    bounded, low = at_most(at_least(high, -reach), reach), select(abs(high) < reach, low, 0)
    count = unary("rint", bounded * (1 / ln2))
    rest, rest_low = exact_sum(fma(count, -ln2, bounded), fma(count, -ln2_low, low))
    linear, linear_low = ordered_sum(rest.lift(1), rest)
    value = linear + fma(rest * rest, polynomial(rest, EXPM1[high.dtype]), fma(rest_low, linear, linear_low))
    half, origin = unary("floor", count * 0.5), form.rounder + form.bias
    return value * power_of_two(half + origin) * power_of_two(count - half + origin)


def is_whole(x: Expr) -> Expr:
    return unary("trunc", x).eq(x)


@routine
def pow_(base: Expr, exponent: Expr) -> Expr:
    """exp(exponent log |base|) in doubled precision, with the sign of an odd power."""
    magnitude = abs(base)
    high, low = _long_log(magnitude)
    value = _long_exp(*long_product((within_domain(magnitude, high), low), exponent))
    value = select(signbit(base) & is_whole(exponent) & ~is_whole(exponent * 0.5), -value, value)
    value = select((base < 0) & isfinite(base) & ~is_whole(exponent), math.nan, value)
    return select(exponent.eq(0) | base.eq(1) | (magnitude.eq(1) & isinf(exponent)), 1, value)


def power(base: Expr, exponent: Expr) -> Expr:
    """Some constant exponents need only a few products, a reciprocal, or a root that keeps a power's special values."""
    known = exponent.attr if exponent.op == "constant" else None
    if known in (0, 1, 2, 3, 4):
        return repeated_product(base, int(exponent.attr))
    if known == 0.5:
        return select(isinf(base), math.inf, sqrt(base) + 0)
    return 1 / base if known == -1 else pow_(base, exponent)
