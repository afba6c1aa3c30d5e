"""Arithmetic and comparisons on complex numbers, each held as its real and imaginary parts."""

from __future__ import annotations

import math
from collections.abc import Callable

from ..ir.scalar import Expr, fma, routine, select
from .floats import binade
from .toolkit import Pair, choose, copysign, isinf, isnan, layout, sqrt


def either(condition: Expr, yes: Pair, no: Pair) -> Pair:
    return select(condition, yes[0], no[0]), select(condition, yes[1], no[1])


def mirrored(function: Callable[[Pair], Pair]) -> Callable[[Pair], Pair]:
    """From an odd hyperbolic function f, its circular twin -i f(i z), and the other way round: the parts swap."""
    return lambda z: function(z[::-1])[::-1]


def multiply(a: Pair, b: Pair) -> Pair:
    return fma(a[0], b[0], -(a[1] * b[1])), fma(a[0], b[1], a[1] * b[0])


@routine
def division_scale(real: Expr, imag: Expr, divisor: Expr) -> Expr:
    """A power of two for both sides of a quotient, which keeps its sums and its reciprocal finite and normal."""
    form, size = layout(divisor), abs(real) + abs(imag) + abs(divisor)
    small = (size < 2) | (abs(divisor) < form.tiny)
    return select(size > 2.0 ** (form.bias - 2), 0.125, choose(small, 2.0**form.fraction, 1, divisor.dtype))


def divide(a: Pair, b: Pair) -> Pair:
    """Smith's method, in NumPy's order of operations: the ratio of the divisor's parts stands in for their squares."""
    wide = abs(b[0]) >= abs(b[1])
    major, minor = either(wide, b, (b[1], b[0]))
    scale, ratio = division_scale(*a, major), minor / major
    first, second = (part * scale for part in either(wide, a, (a[1], a[0])))
    reciprocal = 1 / (major * scale + minor * scale * ratio)
    cross = first * ratio
    quotient = (first + second * ratio) * reciprocal, select(wide, second - cross, cross - second) * reciprocal
    return either(wide & major.eq(0), (a[0] * math.inf, a[1] * math.inf), quotient)


def sign(z: Pair) -> Pair:
    """z / |z|. One infinite part gives the direction of its axis."""
    x, y = z
    shrink = binade(x, y)[1]
    a, b = x * shrink, y * shrink
    length, zero, one = sqrt(fma(a, a, b * b)), x.lift(0), x.lift(1)
    on_axis = either(isinf(x), (copysign(one, x), zero), (zero, copysign(one, y)))
    return either(isinf(x) ^ isinf(y), on_axis, either(length.eq(0), (zero, zero), (a / length, b / length)))


def has_nan(z: Pair) -> Expr:
    return isnan(z[0]) | isnan(z[1])


def equal(a: Pair, b: Pair) -> Expr:
    return a[0].eq(b[0]) & a[1].eq(b[1])


def less(a: Pair, b: Pair) -> Expr:
    """By the real parts, then by the imaginary. A NaN in any part compares false."""
    return ((a[0] < b[0]) & ~has_nan((a[1], b[1]))) | (a[0].eq(b[0]) & (a[1] < b[1]))


def less_equal(a: Pair, b: Pair) -> Expr:
    return ((a[0] < b[0]) & ~has_nan((a[1], b[1]))) | (a[0].eq(b[0]) & (a[1] <= b[1]))


def maximum(a: Pair, b: Pair) -> Pair:
    return either(has_nan(a) | less_equal(b, a), a, b)


def minimum(a: Pair, b: Pair) -> Pair:
    return either(has_nan(a) | less_equal(a, b), a, b)
