"""Philox4x32-10, the counter-based generator of Salmon, Moraes, Dror and Shaw."""

from __future__ import annotations

from ..ir.dtypes import uint64
from ..ir.ops import PHILOX_KEY_STEPS, PHILOX_MULTIPLIERS, PHILOX_ROUNDS
from ..ir.scalar import Expr, Routine, routine, select


@routine
def multiply_high(a: Expr, b: Expr) -> Expr:
    """The upper 32 bits of the product."""
    return ((a.cast(uint64) * b.cast(uint64)) >> 32).cast(a.dtype)


def _philox(key0: Expr, key1: Expr, a: Expr, b: Expr, c: Expr, d: Expr, word: Expr) -> Expr:
    """One word for the counter a, b, c, d. Calls that differ only in a fixed `word` share their work once inlined."""
    first, second = (a.lift(x) for x in PHILOX_MULTIPLIERS)
    for _ in range(PHILOX_ROUNDS):
        a, b, c, d = multiply_high(c, second) ^ b ^ key0, c * second, multiply_high(a, first) ^ d ^ key1, a * first
        key0, key1 = key0 + PHILOX_KEY_STEPS[0], key1 + PHILOX_KEY_STEPS[1]
    return select(word.eq(0), a, select(word.eq(1), b, select(word.eq(2), c, d)))


philox = Routine("philox", _philox, shares_work=True)
