"""Arithmetic that spends nothing on the imaginary part of a real number, and exact scaling by powers of two."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence

import tensorc as tc

_FORMATS = {32: (tc.uint32, 23, 127), 64: (tc.uint64, 52, 1023)}
"""For each size of float: the integer that holds its bits, the bits of its fraction, and its exponent's bias."""


def parts(x: tc.Tensor) -> list[tc.Tensor]:
    return [x.real, x.imag] if x.dtype.kind == "c" else [x]


def magnitude(x: tc.Tensor) -> tc.Tensor:
    """Within a factor of 2 ** 0.5 of `abs`, without its root."""
    return functools.reduce(operator.add, map(abs, parts(x)))


def times(x: tc.Tensor, y: tc.Tensor) -> tc.Tensor:
    """x y, which is two products where only one of them is complex."""
    if x.dtype.kind == y.dtype.kind:
        return x * y
    real, other = (y, x) if x.dtype.kind == "c" else (x, y)
    return tc.complex(real * other.real, real * other.imag)


def product(x: tc.Tensor, y: tc.Tensor) -> tc.Tensor:
    """x @ y, in the same way."""
    if x.dtype.kind == y.dtype.kind:
        return x @ y
    return tc.complex(x.real @ y, x.imag @ y) if x.dtype.kind == "c" else tc.complex(x @ y.real, x @ y.imag)


def multiply_add(x: tc.Tensor, y: tc.Tensor, total: tc.Tensor) -> tc.Tensor:
    """x y + total in fused multiply-adds alone. Only `x` may be real where the others are complex."""
    if total.dtype.kind != "c":
        return tc.fma(x, y, total)
    real, imag = tc.fma(x.real, y.real, total.real), tc.fma(x.real, y.imag, total.imag)
    if x.dtype.kind == "c":
        real, imag = tc.fma(-x.imag, y.imag, real), tc.fma(x.imag, y.real, imag)
    return tc.complex(real, imag)


def reciprocal(x: tc.Tensor) -> tc.Tensor:
    """1 / x with one division."""
    if x.dtype.kind != "c":
        return 1 / x
    scale = unit_scale(x)
    unit = times(x, scale)
    return times(unit.conj(), scale / tc.fma(unit.real, unit.real, unit.imag * unit.imag))


def rescaled(values: Sequence[tc.Tensor], *, large: bool = False) -> tuple[list[tc.Tensor], tc.Tensor]:
    """`values` / 2^e, and e. Their magnitudes add up to about 1, or if `large`, to near the root of the top float.

    Products of large values stay finite, and their small entries are far from underflow.
    """
    bias = _FORMATS[values[0].dtype.real.bits][2]
    scale, exponent = _scale(values, bias // 2 - 3 if large else 0)
    return [times(x, scale) for x in values], exponent


def unit_scale(x: tc.Tensor) -> tc.Tensor:
    """The power of two that brings each element's magnitude to about 1."""
    return _scale([x], 0)[0]


def _scale(values: Sequence[tc.Tensor], wanted: int) -> tuple[tc.Tensor, tc.Tensor]:
    """2^-e and e, such that it brings the sum of the magnitudes to the exponent `wanted`. It takes no division."""
    sizes = [magnitude(x) for x in values]
    while len(sizes) > 1:
        sizes = [functools.reduce(operator.add, sizes[start : start + 2]) for start in range(0, len(sizes), 2)]
    unsigned, fraction, bias = _FORMATS[sizes[0].dtype.bits]
    field = tc.bitcast(sizes[0], unsigned) & (2 * bias + 1 << fraction)
    scale = tc.bitcast((2 * bias + wanted << fraction) - field, sizes[0].dtype)
    return scale, (field >> fraction).astype(tc.int32) - (bias + wanted)


def power_of_two(exponent: tc.Tensor, dtype: tc.DType) -> tc.Tensor:
    """2^exponent as a real float: zero below the normal range, and finite above it."""
    unsigned, fraction, bias = _FORMATS[dtype.real.bits]
    return tc.bitcast(tc.clip(exponent + bias, 0, 2 * bias).astype(unsigned) << fraction, dtype.real)


def as_gradient(gradient: tc.Tensor, of: tc.Tensor) -> tc.Tensor:
    """That of a real number is real."""
    return gradient if of.dtype.kind == "c" else gradient.real
