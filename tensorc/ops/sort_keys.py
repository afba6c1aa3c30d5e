"""Elements as unsigned integers that rise in the same order, which are what kernels sort."""

from __future__ import annotations

import math

import numpy as np

from ..ir import views
from ..ir.dtypes import DType, as_dtype, bool_, float32, float64, tfloat32, uint8
from ..ir.ordering import word_of
from ..tensor.tensor import Tensor, wrap
from .bits import bitcast
from .elementwise import isnan, minimum, where


def key_bits(dtype: DType) -> int:
    return 1 if dtype is bool_ else dtype.bits


def keys(x: Tensor, descending: bool = False) -> Tensor:
    """They are equal where the elements are. NaN has the greatest, in either direction."""
    if x.dtype is bool_:
        return (~x if descending else x).astype(uint8)
    unsigned, middle = as_dtype(f"uint{x.dtype.bits}"), 1 << x.dtype.bits - 1
    if x.dtype.kind != "f":
        found = x if x.dtype.kind == "u" else x.astype(unsigned) ^ middle
        return ~found if descending else found
    x = x.astype(float32) if x.dtype is tfloat32 else x
    bits = bitcast(x, unsigned)
    magnitude = bits & middle - 1
    is_early = bits < middle if descending else bits >= middle
    return where(isnan(x), 2 * middle - 1, where(is_early, middle - magnitude, middle + magnitude))


class IntegerWords:
    """Words from which integers or bools can be had back, so that sorting those needs no positions."""

    def __init__(self, dtype: DType, descending: bool) -> None:
        self.dtype, self.descending, self.bits = dtype, descending, key_bits(dtype)

    def encode(self, rows: Tensor) -> Tensor:
        return keys(rows, self.descending).astype(word_of(self.bits))

    def decode(self, words: Tensor) -> Tensor:
        found = (words ^ (1 << self.bits - 1) if self.dtype.kind == "i" else words).astype(self.dtype)
        return ~found if self.descending else found


class FloatWords:
    """The same for real floats. All NaN become one, and the words that this frees go to the zeros.

    If the order of zeros is to be kept, each has a word for its sign at each position. A word is then the distance from
    minus infinity, in steps from one float to the next, with a `gap` at zero.
    """

    def __init__(self, dtype: DType, descending: bool, length: int, keeps_order: bool) -> None:
        self.dtype, self.descending, self.keeps_order = dtype, descending, keeps_order
        self.wide = float64 if dtype is float64 else float32
        self.unsigned, self.sign = word_of(self.wide.bits), 1 << self.wide.bits - 1
        self.infinity, self.nan = np.array([math.inf, math.nan], self.wide.dtype).view(self.unsigned.dtype).tolist()
        self.gap = 2 * (self.sign - self.infinity) - 2
        is_crowded = keeps_order and 2 * length > self.gap
        self.bits, self.gap = (64, 1 << 62) if is_crowded else (self.wide.bits, self.gap)

    def encode(self, rows: Tensor) -> Tensor:
        bits, word = bitcast(rows.astype(self.wide), self.unsigned), word_of(self.bits)
        magnitude = (bits & self.sign - 1).astype(word)
        zero = (bits >> self.wide.bits - 1).astype(word)
        if self.keeps_order:
            zero += wrap(views.positions(rows.shape, 1), rows.device).astype(word) << 1
        is_early = (bits < self.sign if self.descending else bits >= self.sign) & (magnitude <= self.infinity)
        late = minimum(magnitude, self.infinity + 1) + (self.infinity + self.gap)
        return where(magnitude == 0, zero + self.infinity, where(is_early, self.infinity - magnitude, late))

    def decode(self, words: Tensor) -> Tensor:
        early, late = (self.infinity - words, words - (self.infinity + self.gap))
        signed = (early, late | self.sign) if self.descending else (early | self.sign, late)
        bits = where(words <= self.infinity + self.gap, (words & 1) << self.wide.bits - 1, signed[1])
        bits = where(words < self.infinity, signed[0], where(words > 2 * self.infinity + self.gap, self.nan, bits))
        return bitcast(bits.astype(self.unsigned), self.wide).astype(self.dtype)


def words_for(rows: Tensor, descending: bool, keeps_order: bool) -> IntegerWords | FloatWords:
    if rows.dtype.kind == "f":
        return FloatWords(rows.dtype, descending, rows.shape[1], keeps_order)
    return IntegerWords(rows.dtype, descending)
