"""The complex exponential, and the hyperbolic and circular functions. Special values follow C's Annex G."""

from __future__ import annotations

import math

from ..ir.dtypes import float32
from ..ir.scalar import Expr, fma, routine, select
from . import exponential, trigonometry
from .complex_arithmetic import either, mirrored
from .toolkit import (
    Pair,
    at_most,
    bits_of,
    choose,
    copysign,
    exact_product,
    exact_sum,
    flip_sign,
    isfinite,
    isinf,
    long_product,
    long_quotient,
    long_sum,
    own,
)

_exp, _expm1, _cosh = map(own, (exponential.exp, exponential.expm1, exponential.cosh))
_sinh, _sin, _cos = map(own, (exponential.sinh, trigonometry.sin, trigonometry.cos))


def _ceiling(x: Expr) -> int:
    """Just under the point where exp overflows."""
    return 88 if x.dtype is float32 else 709


def _exp_in_three(x: Expr) -> tuple[Expr, Expr, Expr]:
    """Factors of exp(x), which even a subnormal sine may bring back into range. Two are 1 unless x is large."""
    ceiling = _ceiling(x)
    large, huge = x > ceiling, x > 2 * ceiling
    first, second = (choose(beyond, math.exp(ceiling), 1, x.dtype) for beyond in (large, huge))
    return first, second, _exp(x - select(huge, 2 * ceiling, choose(large, ceiling, 0, x.dtype)))


def _direction(y: Expr) -> Pair:
    return _cos(y), _sin(y)


def _has_no_direction(x: Expr, y: Expr) -> Expr:
    """Whether exp(x + i y) is zero or infinite, at an unknown angle."""
    return isinf(x) & ~isfinite(y)


def exp(z: Pair) -> Pair:
    x, y = z
    first, second, size = _exp_in_three(x)
    cosine, sine = _direction(y)
    rotated = cosine * first * second * size, sine * first * second * size
    real, imag = either(_has_no_direction(x, y), (size, flip_sign(size * 0, bits_of(y))), rotated)
    return real, select(y.eq(0), y, imag)


def expm1(z: Pair) -> Pair:
    """Near the zeros, the real part is expm1(x) cos y + (cos y - 1), and cos y - 1 comes from the sine."""
    x, y = z
    real, imag = exp(z)
    cosine, sine = _direction(y)
    dip = select(cosine > 0.75, -(sine * sine) / (1 + cosine), cosine - 1)
    return select(abs(x) < 1, fma(_expm1(x), cosine, dip), real - 1), imag


@routine
def product_or_zero(a: Expr, b: Expr) -> Expr:
    """a b, where a zero outweighs infinity and NaN."""
    return select(a.eq(0) | b.eq(0), flip_sign(a.lift(0), bits_of(a) ^ bits_of(b)), a * b)


def _hyperbolic(z: Pair, odd: bool) -> Pair:
    """sinh x cos y + i cosh x sin y if the function is `odd`; otherwise sinh x and cosh x change places."""
    x, y = z
    large = abs(x) > _ceiling(x)
    _, second, size = _exp_in_three(abs(x))
    first = choose(large, math.exp(_ceiling(x)) / 2, 1, x.dtype)
    sinh_x, cosh_x = either(large, (copysign(size, x), size), (_sinh(x), _cosh(x)))
    along, across = (sinh_x, cosh_x) if odd else (cosh_x, sinh_x)
    cosine, sine = _direction(y)
    cosine = select(_has_no_direction(x, y), 1, cosine)
    return product_or_zero(along, cosine * first * second), product_or_zero(across, sine * first * second)


def sinh(z: Pair) -> Pair:
    return _hyperbolic(z, odd=True)


def cosh(z: Pair) -> Pair:
    return _hyperbolic(z, odd=False)


def tanh(z: Pair) -> Pair:
    """(e (e + 2) + i w cos y sin y) / (e^2 + w cos^2 y), with e = expm1(2 |x|) and w = 4 (e + 1): nothing cancels."""
    x, y = z
    doubled, flat = abs(x + x), exponential.saturation(x)
    cosine, sine = either(_has_no_direction(x, y), (y.lift(1), copysign(y.lift(0), y)), _direction(y))
    grown = _expm1(at_most(doubled, flat))
    square, weighted = exact_product(grown, grown), long_product(exact_sum(grown, x.lift(1)), 4 * cosine)
    divisor = long_sum(square, long_product(weighted, cosine))
    dividends = long_product(exact_sum(grown, x.lift(2)), grown), long_product(weighted, sine)
    near = long_quotient(dividends[0], divisor), long_quotient(dividends[1], divisor)
    far = fma(sine, 0, 1), 4 * cosine * sine * _exp(-doubled)
    real, imag = either(doubled > flat, far, near)
    return select(x.eq(0), x, copysign(real, x)), select(y.eq(0), y, imag)


sin, tan = mirrored(sinh), mirrored(tanh)


def cos(z: Pair) -> Pair:
    return cosh((-z[1], z[0]))
