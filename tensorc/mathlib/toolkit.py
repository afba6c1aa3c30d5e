"""What the routines are built from: the layout of a float, polynomials, and sums and products without error."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..ir.dtypes import DType, float32, float64, int32, int64, uint32, uint64
from ..ir.scalar import Expr, Operand, Routine, constant, fma, routine, select, unary

Pair = tuple[Expr, Expr]


class Layout(NamedTuple):
    """The fields of a binary float."""

    signed: DType
    unsigned: DType
    fraction: int
    """The bits after the point."""
    bias: int

    @property
    def sign(self) -> int:
        return 1 << (self.unsigned.bits - 1)

    @property
    def tiny(self) -> float:
        """The least normal number."""
        return 2.0 ** (1 - self.bias)

    @property
    def rounder(self) -> float:
        """Adding this rounds a small number to an integer, and leaves that integer in the sum's low bits."""
        return 1.5 * 2.0**self.fraction


_LAYOUTS = {float32: Layout(int32, uint32, 23, 127), float64: Layout(int64, uint64, 52, 1023)}


def own(function: Routine) -> Routine:
    """`function` under a name that no renderer has built in, for formulas whose error bound counts on this one's."""
    return Routine(f"own_{function.name}", function.build)


def layout(x: Expr) -> Layout:
    return _LAYOUTS[x.dtype]


def bits_of(x: Expr) -> Expr:
    return x.bitcast(layout(x).unsigned)


def pattern(value: float, dtype: DType) -> int:
    """The bits of a number."""
    return int(np.array(value, dtype.dtype).view(_LAYOUTS[dtype].unsigned.dtype))


def choose(condition: Expr, yes: float, no: float, dtype: DType) -> Expr:
    """One of two numbers."""
    return select(condition, constant(yes, dtype), no)


def at_most(x: Expr, limit: Operand) -> Expr:
    """The lesser of the two, or `x` if either is NaN."""
    return select(x > limit, limit, x)


def at_least(x: Expr, limit: Operand) -> Expr:
    """The greater of the two, or `x` if either is NaN."""
    return select(x < limit, limit, x)


def isnan(x: Expr) -> Expr:
    return x.ne(x)


def isinf(x: Expr) -> Expr:
    return abs(x).eq(math.inf)


def isfinite(x: Expr) -> Expr:
    return abs(x) < math.inf


def signbit(x: Expr) -> Expr:
    return x.bitcast(layout(x).signed) < 0


def sqrt(x: Expr) -> Expr:
    return unary("sqrt", x)


def flip_sign(x: Expr, bits: Expr) -> Expr:
    """`x`, negated where the top one of `bits` is set."""
    return (bits_of(x) ^ (bits & layout(x).sign)).bitcast(x.dtype)


@routine
def copysign(magnitude: Expr, source: Expr) -> Expr:
    return flip_sign(abs(magnitude), bits_of(source))


def power_of_two(biased: Expr) -> Expr:
    """2^n, from the float `rounder + bias + n`: its low bits move into the exponent field."""
    return (bits_of(biased) << layout(biased).fraction).bitcast(biased.dtype)


def polynomial(x: Expr, coefficients: Sequence[float]) -> Expr:
    """Horner's rule, on coefficients that start at the lowest power."""
    total = x.lift(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = fma(total, x, coefficient)
    return total


def odd_polynomial(x: Expr, coefficients: Sequence[float]) -> Expr:
    """x + x^3 P(x^2). The leading term is exact, so the rest's rounding errors are scaled down."""
    square = x * x
    return fma(x * square, polynomial(square, coefficients), x)


def exact_sum(a: Expr, b: Expr) -> Pair:
    """The rounded sum, and what the rounding lost."""
    total = a + b
    share = total - a
    return total, (a - (total - share)) + (b - share)


def ordered_sum(larger: Expr, smaller: Expr) -> Pair:
    """`exact_sum` in half the steps, where the first operand is zero or has the greater magnitude."""
    total = larger + smaller
    return total, smaller - (total - larger)


def exact_product(a: Expr, b: Operand) -> Pair:
    """The rounded product, and what the rounding lost."""
    product = a * b
    return product, fma(a, b, -product)


def long_product(a: Pair, b: Operand) -> Pair:
    """`exact_product` of a number that is itself the sum of two floats, nearly without error."""
    high, low = exact_product(a[0], b)
    return high, fma(a[1], b, low)


def long_sum(a: Pair, b: Pair) -> Pair:
    """`exact_sum` of two such numbers, nearly without error unless they cancel."""
    high, low = exact_sum(a[0], b[0])
    return high, low + (a[1] + b[1])


def long_quotient(a: Pair, b: Pair) -> Expr:
    """The quotient of two such numbers, all but correctly rounded."""
    reciprocal = 1 / b[0]
    rough = a[0] * reciprocal
    return fma(fma(-rough, b[0], a[0]) + fma(-rough, b[1], a[1]), reciprocal, rough)
