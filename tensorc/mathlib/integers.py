"""Arithmetic on integers. The 8- and 16-bit dtypes arrive in an int32, and the caller wraps them."""

from __future__ import annotations

import operator
from collections.abc import Callable

from ..ir.scalar import Expr, routine, select
from .toolkit import choose


def _known(x: Expr) -> int | None:
    return int(x.attr) if x.op == "constant" else None


def _is_signed(x: Expr) -> bool:
    return x.dtype.kind == "i"


def _safe_divisor(b: Expr) -> Expr:
    """1 in the place of the divisors that can trap."""
    return select(b.eq(0) | b.eq(-1) if _is_signed(b) else b.eq(0), 1, b)


def _was_rounded_up(rest: Expr, divisor: Expr) -> Expr:
    """Whether C's division, which left `rest`, came out above the floor."""
    return rest.ne(0) & ((rest ^ divisor) < 0)


@routine
def floor_divide(a: Expr, b: Expr) -> Expr:
    """The divisors 0 and -1 give a * b: zero, and the wrapped negation."""
    divisor = _safe_divisor(b)
    whole = a // divisor
    if _is_signed(a):
        whole = select(_was_rounded_up(a - whole * divisor, divisor), whole - 1, whole)
    return select(divisor.eq(b), whole, a * b)


@routine
def floor_remainder(a: Expr, b: Expr) -> Expr:
    """It has the divisor's sign."""
    divisor = _safe_divisor(b)
    rest = a % divisor
    return select(_was_rounded_up(rest, divisor), rest + divisor, rest) if _is_signed(a) else rest


def quotient(a: Expr, b: Expr) -> Expr:
    """Under a positive constant, a negative `a` is divided as its complement, which is not negative."""
    divisor = _known(b)
    if divisor is None or divisor <= 0:
        return floor_divide(a, b)
    if divisor.bit_count() == 1:
        return a >> (divisor.bit_length() - 1)
    if not _is_signed(a):
        return a // b
    negative = a >> (a.dtype.bits - 1)
    return ((a ^ negative) // b) ^ negative


def remainder(a: Expr, b: Expr) -> Expr:
    divisor = _known(b)
    if divisor is None or divisor <= 0:
        return floor_remainder(a, b)
    return a & (divisor - 1) if divisor.bit_count() == 1 else a - quotient(a, b) * b


def _is_within_width(count: Expr) -> Expr:
    return (count & -count.dtype.bits).eq(0)


@routine
def shift_left(x: Expr, count: Expr) -> Expr:
    """A count that is negative, or the width or more, shifts every bit out."""
    return select(_is_within_width(count), x << (count & (x.dtype.bits - 1)), 0)


@routine
def shift_right(x: Expr, count: Expr) -> Expr:
    """A count that is negative, or the width or more, leaves only the sign."""
    within, last = _is_within_width(count), x.dtype.bits - 1
    return x >> select(within, count, last) if _is_signed(x) else select(within, x >> (count & last), 0)


def _shift(plain: Callable[[Expr, Expr], Expr], guarded: Callable[[Expr, Expr], Expr]) -> Callable[[Expr, Expr], Expr]:
    return lambda x, count: (plain if _known(count) in range(x.dtype.bits) else guarded)(x, count)


shifted_left, shifted_right = _shift(operator.lshift, shift_left), _shift(operator.rshift, shift_right)


@routine
def integer_power(base: Expr, exponent: Expr) -> Expr:
    """By squaring. A negative exponent, which NumPy refuses, gives the fraction's integer part.

    It starts from the highest bit: gcc's loop passes expand a chain of the base's own squares as a tree, and never end.
    """
    result = base.lift(1)
    for place in reversed(range(base.dtype.bits - _is_signed(base))):
        result = result * result * select((exponent & (1 << place)).ne(0), base, 1)
    return select((exponent < 0) & base.ne(1) & base.ne(-1), 0, result) if _is_signed(base) else result


def repeated_product(base: Expr, count: int) -> Expr:
    """`base` to a known power, by squaring."""
    if count < 2:
        return base if count else base.lift(1)
    root = repeated_product(base, count // 2)
    return root * root * base if count % 2 else root * root


def power(base: Expr, exponent: Expr) -> Expr:
    count = _known(exponent)
    return integer_power(base, exponent) if count is None or count < 0 else repeated_product(base, count)


def magnitude(x: Expr) -> Expr:
    return select(x < 0, -x, x)


def sign(x: Expr) -> Expr:
    positive = choose(x > 0, 1, 0, x.dtype)
    return select(x < 0, -1, positive) if _is_signed(x) else positive
