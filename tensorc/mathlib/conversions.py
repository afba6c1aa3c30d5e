"""Values between dtypes, and between registers and memory."""

from __future__ import annotations

import functools
import math
from typing import Any

from ..ir.dtypes import (
    DType,
    bfloat16,
    bool_,
    float8_e4m3fn,
    float8_e5m2,
    float16,
    float32,
    float64,
    int32,
    int64,
    tfloat32,
    uint32,
    uint64,
)
from ..ir.scalar import Expr, Routine, constant, rebuild, routine, select
from .toolkit import bits_of, choose, isnan

Value = tuple[Expr, ...]
"""One element in registers: one part, or the real and the imaginary."""


def drop_bits(bits: Expr, count: int) -> Expr:
    """`bits` shifted right and rounded to nearest, ties going to even."""
    return (bits + ((1 << (count - 1)) - 1) + ((bits >> count) & 1)) >> count


@functools.partial(routine, decodes=float16)
def float16_to_float(bits: Expr) -> Expr:
    """Move the fields and change the bias. A subnormal is its fraction times 2^-24."""
    magnitude = bits & 0x7FFF
    normal = (magnitude << 13) + choose(magnitude < 0x7C00, (127 - 15) << 23, (255 - 31) << 23, int32)
    subnormal = (magnitude.cast(float32) * 2.0**-24).bitcast(int32)
    return (select(magnitude < 0x400, subnormal, normal) | ((bits & 0x8000) << 16)).bitcast(float32)


@routine
def float_to_float16(x: Expr) -> Expr:
    """Adding 0.5 rounds a small number to a multiple of 2^-24, which is a subnormal's fraction."""
    magnitude = abs(x)
    normal = drop_bits(magnitude.bitcast(int32) - ((127 - 15) << 23), 13)
    subnormal = (magnitude + 0.5).bitcast(int32) - (126 << 23)
    finite = select(magnitude < 2.0**-14, subnormal, normal)
    unsigned = select(magnitude < 2.0**16, finite, choose(isnan(x), 0x7E00, 0x7C00, int32))
    return unsigned | ((x.bitcast(int32) >> 16) & 0x8000)


@functools.partial(routine, decodes=bfloat16)
def bfloat16_to_float(bits: Expr) -> Expr:
    return (bits << 16).bitcast(float32)


@routine
def float_to_bfloat16(x: Expr) -> Expr:
    """A carry out of the fraction raises the exponent, up to infinity. NaN must not carry."""
    bits = bits_of(x)
    return select(isnan(x), (bits >> 16) | 0x40, drop_bits(bits, 16)).bitcast(int32)


@routine
def float16_pair(low: Expr, high: Expr) -> Expr:
    return (float_to_float16(low) | float_to_float16(high) << 16).bitcast(uint32)


@routine
def bfloat16_pair(low: Expr, high: Expr) -> Expr:
    return (float_to_bfloat16(low) | float_to_bfloat16(high) << 16).bitcast(uint32)


PAIRS = {float16: float16_pair, bfloat16: bfloat16_pair}
"""Each rounds two numbers, and gives them as one word."""


@functools.partial(routine, decodes=float8_e5m2)
def e5m2_to_float(bits: Expr) -> Expr:
    return float16_to_float(bits << 8)


@functools.partial(routine, decodes=float8_e4m3fn)
def e4m3_to_float(bits: Expr) -> Expr:
    """It has no infinity, and only its last value is NaN. A subnormal is its fraction times 2^-9."""
    magnitude = bits & 0x7F
    normal = select(magnitude < 0x7F, (magnitude << 20) + ((127 - 7) << 23), 0x7FC00000)
    subnormal = (magnitude.cast(float32) * 2.0**-9).bitcast(int32)
    return (select(magnitude < 8, subnormal, normal) | ((bits & 0x80) << 24)).bitcast(float32)


def _to_float8(x: Expr, fraction: int, bias: int, limit: float, beyond: Expr | int) -> Expr:
    """As `float_to_float16`. Rounding carries into the first value that is not finite, and `limit` would be that."""
    magnitude, shift = abs(x), 24 - bias - fraction
    normal = drop_bits(magnitude.bitcast(int32) - ((127 - bias) << 23), 23 - fraction)
    subnormal = (magnitude + 2.0**shift).bitcast(int32) - ((127 + shift) << 23)
    finite = select(magnitude < 2.0 ** (1 - bias), subnormal, normal)
    return select(magnitude < limit, finite, beyond) | ((x.bitcast(int32) >> 24) & 0x80)


@routine
def float_to_e5m2(x: Expr) -> Expr:
    return _to_float8(x, 2, 15, 2.0**16, choose(isnan(x), 0x7E, 0x7C, int32))


@routine
def float_to_e4m3(x: Expr) -> Expr:
    return _to_float8(x, 3, 7, 480.0, 0x7F)


@routine
def round_to_tfloat32(x: Expr) -> Expr:
    return select(isnan(x), x, (drop_bits(bits_of(x), 13) << 13).bitcast(float32))


@routine
def byte_to_bool(byte: Expr) -> Expr:
    return byte.ne(0)


@routine
def round_to_odd(x: Expr) -> Expr:
    """A float32 that rounds to fewer bits as the float64 `x` does: cut short, its last bit set if that lost any."""
    nearest = x.cast(float32)
    back = nearest.cast(float64)
    bits = bits_of(nearest)
    truncated = select(abs(back) > abs(x), bits - 1, bits)
    return select(back.ne(x), truncated | 1, truncated).bitcast(float32)


@routine
def integer_to_odd(x: Expr) -> Expr:
    """`round_to_odd` for an integer: low bits collapse into one, until 11 to 24 significant ones are left."""
    kept = x
    for count in range(14, x.dtype.bits - 10, 14):
        low, limit = 2**count - 1, 2 ** (count + 10)
        large = (x >= limit) | (x < -limit) if x.dtype.kind == "i" else x >= limit
        kept = select(large, (x | ((x & low) + low)) & ~low, kept)
    return kept.cast(float32)


def _truncation(signed: DType, unsigned: DType) -> dict[DType, Routine]:
    """Casts from floats as x86-64 does them: NaN and whatever is out of range give the lowest signed integer."""
    limit = 2.0 ** (signed.bits - 1)

    def to_signed(x: Expr) -> Expr:
        return select(abs(x) < limit, x, -limit).cast(signed)

    def to_unsigned(x: Expr) -> Expr:
        upper = x >= limit
        bits = to_signed(select(upper, x - limit, x)).cast(unsigned)
        return select(upper, bits ^ int(limit), bits)

    return {signed: Routine(f"to_{signed}", to_signed), unsigned: Routine(f"to_{unsigned}", to_unsigned)}


_TRUNCATE = _truncation(int32, uint32) | _truncation(int64, uint64)
_WIDEN = {float16: float16_to_float, bfloat16: bfloat16_to_float, bool_: byte_to_bool}
_WIDEN |= {float8_e4m3fn: e4m3_to_float, float8_e5m2: e5m2_to_float}
_SHORTEN = {float16: float_to_float16, bfloat16: float_to_bfloat16}
_SHORTEN |= {float8_e4m3fn: float_to_e4m3, float8_e5m2: float_to_e5m2}
_MODULAR = ("add", "subtract", "multiply", "negative")
"""The low bits of their results follow from the low bits of their operands."""


def _is_short_integer(dtype: DType) -> bool:
    return dtype.kind in "iu" and dtype.bits < 32


def _wrap(x: Expr, dtype: DType) -> Expr:
    spare = 32 - dtype.bits
    return (x << spare) >> spare if dtype.kind == "i" else x & (2**dtype.bits - 1)


def _unwrap(x: Expr, dtype: DType) -> Expr:
    """`x` without a wrapping that leaves the low `dtype.bits` bits as they are."""
    if x.op == "and" and x.args[1].op == "constant" and ~x.args[1].attr % 2**dtype.bits == 0:
        return _unwrap(x.args[0], dtype)
    if x.op == "shift_right" and x.args[0].op == "shift_left":
        (inner, left), right = x.args[0].args, x.args[1]
        if left is right and right.op == "constant" and right.attr <= 32 - dtype.bits:
            return _unwrap(inner, dtype)
    return x


def decode(raw: Expr, dtype: DType) -> Expr:
    """One part as it was loaded, in the register that it is computed in."""
    return _WIDEN[dtype](raw) if dtype in _WIDEN else raw


def encode(value: Expr, dtype: DType) -> Expr:
    """One part as it is stored, rounded if it has not been. A store keeps only the low bits of an int32."""
    if value.op == "call" and value.attr is _WIDEN.get(dtype):
        return value.args[0]
    if dtype in _SHORTEN:
        return _SHORTEN[dtype](value)
    if dtype is bool_:
        return choose(value, 1, 0, int32)
    if dtype is tfloat32:
        return value if value.op == "call" and value.attr is round_to_tfloat32 else round_to_tfloat32(value)
    return _unwrap(value, dtype) if _is_short_integer(dtype) else value


def _largest_whole(x: Expr, depth: int = 4) -> float:
    """A bound on its magnitude, if it is plainly a whole number, as unpacked weights are. Otherwise infinity."""
    if x.op == "constant":
        return abs(x.attr) if x.attr % 1 == 0 else math.inf
    if x.op == "and" and x.dtype.kind != "b":
        return min((arg.attr for arg in x.args if arg.op == "constant" and arg.attr >= 0), default=math.inf)
    if depth and x.op in ("cast", "select", "add", "subtract") and x.dtype.kind in "if":
        bounds = [_largest_whole(arg, depth - 1) for arg in x.args[x.op == "select" :]]
        return max(bounds) if x.op == "select" else sum(bounds)
    return math.inf


def round_to(value: Value, dtype: DType) -> Value:
    """`value` rounded or wrapped to a dtype that is narrower than its register."""
    if _is_short_integer(dtype):
        x = _unwrap(value[0], dtype)
        if x.op in _MODULAR:
            x = rebuild(x, tuple(_unwrap(arg, dtype) for arg in x.args))
        return (_wrap(x, dtype),)
    if dtype in (float16, bfloat16) and _largest_whole(value[0]) <= 256:
        return value
    if dtype in _SHORTEN or dtype is tfloat32:
        return (decode(encode(value[0], dtype), dtype),)
    return value


def literal(value: Any, dtype: DType) -> Value:
    """A NumPy scalar of that dtype, as constants."""
    if dtype.kind == "c":
        return constant(float(value.real), dtype.register), constant(float(value.imag), dtype.register)
    return (constant(float(value) if dtype.kind == "f" else int(value), dtype.register),)


def _cast_part(x: Expr, source: DType, result: DType) -> Expr:
    """`x` in the register of `result`, such that it is rounded only once."""
    if source is bool_:
        return choose(x, 1, 0, result.register)
    if source.kind == "f" and result.kind in "iu":
        return _TRUNCATE[result.register](x)
    if source is float64 and result in _SHORTEN:
        return round_to_odd(x)
    if source.kind in "iu" and source.bits >= 32 and result is bfloat16:
        return integer_to_odd(x)
    return x.cast(result.register)


def cast(value: Value, source: DType, result: DType) -> Value:
    """NumPy's `astype`."""
    if result is bool_:
        truths = [part if source is bool_ else part.ne(0) for part in value]
        return (truths[0] | truths[-1],)
    parts = [_cast_part(part, source.real, result.real) for part in value[: result.parts]]
    is_exact = source.kind in "iu" and source.bits == 8 and result in (float16, bfloat16)
    if is_exact or (source is bool_ and _is_short_integer(result)):
        return (parts[0],)
    return round_to((*parts, constant(0, result.register))[: result.parts], result)


def bitcast(value: Value, source: DType, result: DType) -> Value:
    """The same bits as another dtype of the same size."""
    stored = encode(value[0], source).bitcast(result.storage.register)
    return (decode(round_to((stored,), result.storage)[0], result),)
