"""Elementwise helpers and views, for real and complex matrices alike."""

from __future__ import annotations

import tensorc as tc


def conj(x: tc.Tensor) -> tc.Tensor:
    return x.conj() if x.dtype.kind == "c" else x


def adjoint(x: tc.Tensor) -> tc.Tensor:
    """The conjugate transpose."""
    return conj(x.mT)


def diagonal(x: tc.Tensor) -> tc.Tensor:
    return x.diagonal(0, -2, -1)


def identity_like(x: tc.Tensor) -> tc.Tensor:
    """Ones on the diagonal of each matrix."""
    return tc.broadcast_to(tc.eye(x.shape[-2], x.shape[-1], dtype=x.dtype, device=x.device), x.shape)


def with_diagonal(x: tc.Tensor, values: tc.Tensor | float) -> tc.Tensor:
    """Square matrices with this diagonal in the place of their own."""
    row = values[..., None, :] if isinstance(values, tc.Tensor) else values
    return tc.where(tc.eye(x.shape[-1], dtype=tc.bool, device=x.device), row, x)


def hermitian(x: tc.Tensor) -> tc.Tensor:
    """The Hermitian matrix that has this lower triangle."""
    is_lower = tc.tril(tc.ones(x.shape[-2:], dtype=tc.bool, device=x.device))
    whole = tc.where(is_lower, x, adjoint(x))
    return with_diagonal(whole, diagonal(x).real) if x.dtype.kind == "c" else whole


def onto_lower(gradient: tc.Tensor) -> tc.Tensor:
    """The gradient of the triangle that `hermitian` reads, from that of the whole."""
    return with_diagonal(tc.tril(gradient + adjoint(gradient)), diagonal(gradient).real)


def positions(x: tc.Tensor) -> tc.Tensor:
    """Along the last axis."""
    return tc.arange(x.shape[-1], device=x.device)


def magnitude(x: tc.Tensor) -> tc.Tensor:
    """Within a factor of 2 ** 0.5 of `abs`, without its root."""
    return tc.maximum(abs(x.real), abs(x.imag)) if x.dtype.kind == "c" else abs(x)


def abs_squared(x: tc.Tensor) -> tc.Tensor:
    return x.real * x.real + x.imag * x.imag if x.dtype.kind == "c" else x * x


def scaled(x: tc.Tensor, factor: tc.Tensor) -> tc.Tensor:
    """Times a real number."""
    return tc.complex(x.real * factor, x.imag * factor) if x.dtype.kind == "c" else x * factor


def power_of_two(x: tc.Tensor) -> tc.Tensor:
    """The nearest one below a magnitude, of those whose reciprocal is normal too. Scaling by it is exact."""
    info = tc.finfo(x.dtype)
    bits, exponent = (tc.int32, 0x7F8 << 20) if info.bits == 32 else (tc.int64, 0x7FF << 52)
    power = tc.bitcast(tc.bitcast(x, bits) & exponent, x.dtype)
    return tc.clip(power, float(info.smallest_normal), 1 / float(info.smallest_normal))


def reciprocal_or_zero(x: tc.Tensor) -> tc.Tensor:
    return tc.where(x == 0, 0, 1 / tc.where(x == 0, 1, x))


def over_gaps(x: tc.Tensor, values: tc.Tensor) -> tc.Tensor:
    """Cotangents `x` over values[j] - values[i], off the diagonal. Vectors of equal values have no derivative.

    So those give NaN, unless their cotangent is zero: a pullback multiplies in that way.
    """
    gaps = values[..., None, :] - values[..., None]
    factors = with_diagonal(tc.where(gaps == 0, tc.nan, reciprocal_or_zero(gaps)), 0)
    return tc.vjp(lambda y: y * factors, tc.zeros_like(x))[1](x)[0]
