"""Complex powers, case by case as NumPy takes them.

As there, a general power is exp(exponent log base), whose error grows with the size of that product.
"""

from __future__ import annotations

import functools
import itertools
import math

from ..ir.dtypes import int32
from ..ir.scalar import Expr, select
from .complex_arithmetic import divide, either, multiply
from .complex_exponential import exp
from .complex_inverse import log
from .power import is_whole
from .toolkit import Pair, choose, isinf, isnan

_MOST_FACTORS = 99
"""Whole exponents up to this are multiplied out."""


def _one(like: Expr) -> Pair:
    return like.lift(1), like.lift(0)


def _known_power(base: Pair, count: int) -> Pair:
    """`_whole_power` with only the products that this count needs, in the same order."""
    squares = itertools.accumulate(range(_MOST_FACTORS.bit_length()), lambda z, _: multiply(z, z), initial=base)
    factors = [square for place, square in enumerate(squares) if abs(count) >> place & 1]
    result = functools.reduce(multiply, factors or [_one(base[0])])
    return divide(_one(base[0]), result) if count < 0 else result


def _whole_power(base: Pair, count: Expr) -> Pair:
    """By squaring. The first factor is taken as it is, since a product with 1 + 0i would spoil an infinity."""
    bits = abs(count).cast(int32)
    result = square = base
    for place in range(1, _MOST_FACTORS.bit_length()):
        square = multiply(square, square)
        product = either((bits & (2**place - 1)).eq(0), square, multiply(result, square))
        result = either((bits & 2**place).ne(0), product, result)
    return either(count < 0, divide(_one(count), result), result)


def _unit_or_zero(x: Expr) -> Expr:
    """The direction of one part of an infinite number."""
    return select(isinf(x), choose(x < 0, -1, 1, x.dtype), 0)


def _general_power(base: Pair, exponent: Pair) -> Pair:
    """As in C, a product with an infinite factor is infinite, although the plain formula may give it two NaNs."""
    factors = exponent, log(base)
    product = multiply(*factors)
    infinite = [isinf(x) | isinf(y) for x, y in factors]
    directions = [
        either(unbounded, (_unit_or_zero(x), _unit_or_zero(y)), (select(isnan(x), 0, x), select(isnan(y), 0, y)))
        for unbounded, (x, y) in zip(infinite, factors)
    ]
    real, imag = multiply(*directions)
    spoilt = isnan(product[0]) & isnan(product[1]) & (infinite[0] | infinite[1])
    return exp(either(spoilt, (real * math.inf, imag * math.inf), product))


def power(base: Pair, exponent: Pair) -> Pair:
    real, imag = exponent
    known = real.op == imag.op == "constant" and imag.attr == 0 and real.attr.is_integer()
    if known and abs(real.attr) <= _MOST_FACTORS:
        value = _known_power(base, int(real.attr))
    else:
        whole = imag.eq(0) & is_whole(real) & (abs(real) <= _MOST_FACTORS)
        value = either(whole, _whole_power(base, select(whole, real, 1)), _general_power(base, exponent))
    of_zero = choose(real > 0, 0, math.nan, real.dtype)
    value = either(base[0].eq(0) & base[1].eq(0), (of_zero, of_zero), value)
    return either(real.eq(0) & imag.eq(0), _one(real), value)
