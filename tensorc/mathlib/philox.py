"""Philox4x32-10, the counter-based generator of Salmon, Moraes, Dror and Shaw."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..ir.dtypes import uint64
from ..ir.scalar import Expr, Routine, routine, select

_MULTIPLIERS, _KEY_STEPS, _ROUNDS = (0xD2511F53, 0xCD9E8D57), (0x9E3779B9, 0xBB67AE85), 10


def in_numpy(key0: Any, key1: Any, a: Any, b: Any, c: Any, d: Any, word: Any) -> Any:
    for _ in range(_ROUNDS):
        first, second = (x.astype(np.uint64) * np.uint64(y) for x, y in zip((a, c), _MULTIPLIERS))
        mixed = (second >> 32) ^ b ^ key0, second, (first >> 32) ^ d ^ key1, first
        a, b, c, d = (x.astype(np.uint32) for x in mixed)
        key0, key1 = key0 + _KEY_STEPS[0], key1 + _KEY_STEPS[1]
    return np.choose(word, (a, b, c, d))


@routine
def multiply_high(a: Expr, b: Expr) -> Expr:
    """The upper 32 bits of the product."""
    return ((a.cast(uint64) * b.cast(uint64)) >> 32).cast(a.dtype)


def _philox(key0: Expr, key1: Expr, a: Expr, b: Expr, c: Expr, d: Expr, word: Expr) -> Expr:
    """One word for the counter a, b, c, d. Calls that differ only in a fixed `word` share their work once inlined."""
    first, second = (a.lift(x) for x in _MULTIPLIERS)
    for _ in range(_ROUNDS):
        a, b, c, d = multiply_high(c, second) ^ b ^ key0, c * second, multiply_high(a, first) ^ d ^ key1, a * first
        key0, key1 = key0 + _KEY_STEPS[0], key1 + _KEY_STEPS[1]
    return select(word.eq(0), a, select(word.eq(1), b, select(word.eq(2), c, d)))


philox = Routine("philox", _philox, shares_work=True)
