"""The complex functions that have branch cuts: the root, the logarithms and the inverse circular and hyperbolic ones.

On a cut, the sign of zero picks the side. Special values follow C's Annex G.
"""

from __future__ import annotations

import math

from ..ir.scalar import Expr, fma, routine, select
from . import logarithm, toolkit
from .coefficients import LN2, LOG2_E, LOG10_E, Table
from .complex_arithmetic import either, mirrored
from .floats import binade, hypot
from .toolkit import Pair, at_least, choose, copysign, exact_product, exact_sum, isinf, isnan, layout
from .trigonometry import atan2


def _extremes(x: Expr, y: Expr) -> Pair:
    """Whether |x + i y|^2 is close to overflow or past it, and whether it is close to underflow or past it."""
    size, limit = at_least(abs(x), abs(y)), 2.0 ** (layout(x).bias // 2 - 8)
    return size > limit, size < 1 / limit


def _rescale(x: Expr, y: Expr, up: float, down: float, otherwise: float) -> Expr:
    """`up` where x + i y is tiny, and `down` where it is huge."""
    huge, tiny = _extremes(x, y)
    return select(huge, down, choose(tiny, up, otherwise, x.dtype))


def _octaves(x: Expr) -> int:
    """An even power of two that brings huge and tiny numbers to where their squares are normal."""
    return 3 * (layout(x).bias + 1) // 4


@routine
def major_root(x: Expr, y: Expr) -> Expr:
    """sqrt((|x| + |x + i y|) / 2), the greater part of a complex square root."""
    factor = 2.0 ** (_octaves(x) // 2)
    scale = _rescale(x, y, factor**2, factor**-2, 1)
    a, b = abs(x) * scale, y * scale
    root = toolkit.sqrt(0.5 * (a + toolkit.sqrt(fma(a, a, b * b))))
    return select(isinf(x) | isinf(y), math.inf, root * _rescale(x, y, 1 / factor, factor, 1))


def sqrt(z: Pair) -> Pair:
    x, y = z
    major = major_root(x, y)
    minor = select(isinf(y) | y.eq(0) & ~isnan(x), abs(y), abs(y) / (major + major))
    real, imag = either(x < 0, (minor, major), (major, minor))
    return real, copysign(imag, y)


def _squares_plus(x: Expr, y: Expr, addend: Expr) -> Expr:
    """x^2 + y^2 + addend, with a small relative error however much cancels."""
    (first, first_low), (second, second_low) = exact_product(x, x), exact_product(y, y)
    (high, high_lost), (low, low_lost) = exact_sum(first, second), exact_sum(first_low, second_low)
    return high + addend + high_lost + low + low_lost


def _log_length(x: Expr, y: Expr, excess: Expr) -> Expr:
    """log |x + i y|. Near the unit circle it is log1p(excess) / 2, where `excess` is x^2 + y^2 - 1."""
    octaves, near = _octaves(x), (excess > -0.625) & (excess < 16)
    scale = _rescale(x, y, 2.0**octaves, 2.0**-octaves, 1)
    a, b = x * scale, y * scale
    square = select(near, excess + 1, fma(a, a, b * b))
    lost = select(near, (excess - (square - 1)) / square, 0)
    shift, (high, low) = _rescale(x, y, -octaves, octaves, 0), LN2[x.dtype]
    value = fma(shift, high, fma(shift, low, 0.5 * (logarithm.log(square) + lost)))
    return select(isinf(x) | isinf(y), math.inf, value)


@routine
def log_hypot(x: Expr, y: Expr) -> Expr:
    """log |x + i y|, accurate near the unit circle and where the squares are out of range."""
    return _log_length(x, y, _squares_plus(x, y, x.lift(-1)))


@routine
def log1p_hypot(x: Expr, y: Expr) -> Expr:
    """log |1 + x + i y|, accurate near zero."""
    return _log_length(x + 1, y, _squares_plus(x, y, x + x))


def log(z: Pair) -> Pair:
    return log_hypot(*z), atan2(z[1], z[0])


def log1p(z: Pair) -> Pair:
    return log1p_hypot(*z), atan2(z[1], z[0] + 1)


def _rebased(z: Pair, factor: Table) -> Pair:
    high, low = factor[z[0].dtype]
    real, imag = (select(isinf(part) | part.eq(0), part, fma(part, high, part * low)) for part in log(z))
    return real, imag


def log2(z: Pair) -> Pair:
    return _rebased(z, LOG2_E)


def log10(z: Pair) -> Pair:
    return _rebased(z, LOG10_E)


def _is_far(x: Expr, y: Expr) -> Expr:
    """Whether 1 vanishes beside x + i y."""
    limit = 2.0 ** (layout(x).fraction + 2)
    return (abs(x) > limit) | (abs(y) > limit)


def _ellipse_leg(x: Expr, y: Expr, k: Expr, thin: Expr) -> Expr:
    """sqrt(m^2 - k^2), where k is 1 or x, and m is the mean distance of x + i y from 1 and -1, for x, y >= 0.

    As Hull, Fairgrieve and Tang (1997) show, m - k is a sum of positive terms. Where it is `thin`, both have the
    factor y^2, which is kept out of the root so that it cannot underflow.
    """
    left, right = hypot(x + 1, y), hypot(x - 1, y)
    outer, inner = left + (x + 1), right + abs(x - 1)
    gap = select(thin, 1 / outer + 1 / inner, fma(y, y / outer, inner))
    return toolkit.sqrt(gap * fma(left + right, 0.25, 0.5 * k)) * select(thin, y, 1)


@routine
def asin_adjacent(x: Expr, y: Expr) -> Expr:
    """The side that makes the real part of asin(x + i y) equal to atan2(x, side)."""
    a, b = abs(x), abs(y)
    return select(x.eq(0), 1, select(_is_far(x, y), b, _ellipse_leg(a, b, a, thin=a > 1)))


@routine
def asin_height(x: Expr, y: Expr) -> Expr:
    """The magnitude of the imaginary part of asin(x + i y)."""
    a, b, far = abs(x), abs(y), _is_far(x, y)
    leg = select(far, hypot(0.5 * x, 0.5 * y), _ellipse_leg(a, b, x.lift(1), thin=a < 1))
    return logarithm.asinh(leg) + choose(far, math.log(2), 0, x.dtype)


def asin(z: Pair) -> Pair:
    return atan2(z[0], asin_adjacent(*z)), copysign(asin_height(*z), z[1])


def acos(z: Pair) -> Pair:
    return atan2(asin_adjacent(*z), z[0]), -copysign(asin_height(*z), z[1])


def acosh(z: Pair) -> Pair:
    return asin_height(*z), copysign(atan2(asin_adjacent(*z), z[0]), z[1])


@routine
def atanh_real(x: Expr, y: Expr) -> Expr:
    """log1p(4 x / |1 - z|^2) / 4 on the positive side. Far out it is the real part of 1 / z."""
    magnitude, shrink, far = abs(x), binade(x, y)[1], _is_far(x, y)
    a, b = either(far, (magnitude * shrink, y * shrink), (1 - magnitude, y))
    quotient = select(far, a, 4 * magnitude) / fma(a, a, b * b)
    value = select(far, quotient * shrink, 0.25 * logarithm.log1p(quotient))
    by_pole = magnitude.eq(1) & (abs(y) < 2.0 ** -layout(x).fraction)
    value = select(by_pole, 0.5 * (math.log(2) - logarithm.log(abs(y))), value)
    return copysign(select(isinf(x) | isinf(y) | x.eq(0), 0, value), x)


@routine
def atanh_imag(x: Expr, y: Expr) -> Expr:
    """Half the angle of (1 + z) conj(1 - z). Far out it is a quarter turn."""
    angle = 0.5 * atan2(y + y, fma(-y, y, fma(-x, x, 1)))
    beyond = isinf(y) | (_is_far(x, y) & ~isnan(x) & ~isnan(y))
    return select(beyond, copysign(y.lift(math.pi / 2), y), angle)


def atanh(z: Pair) -> Pair:
    return atanh_real(*z), atanh_imag(*z)


asinh, atan = mirrored(asin), mirrored(atanh)
