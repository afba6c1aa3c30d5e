"""The complex transform of any length: Stockham's self-sorting stages, and Bluestein's method for large primes.

Every tensor here is (batch, n, columns), and is transformed along its middle axis without scaling.
"""

from __future__ import annotations

import functools
from typing import Any

import tensorc as tc

from .butterflies import PRIMES, RADICES, butterfly
from .roots import TABLES, chirp, twiddles

_LONGEST_MATRIX = 64
"""Past this, two transforms of twice the length cost less than a product with the transform's matrix."""
_FEW_COLUMNS = 8
"""Fewer do not fill a vector, and are made rows."""
_LONGEST_INTERPRETED = 1 << 15


def _transform(x: tc.Tensor) -> tc.Tensor:
    batch, n, columns = x.shape
    if 1 < columns < _FEW_COLUMNS and n > RADICES[-1]:
        return _transform(x.mT.reshape(-1, n, 1)).reshape(batch, columns, n).mT
    rough = _rough_part(n)
    y = x
    for radix in _radices(n // rough):
        y = _stage(y, radix)
    if rough > 1:
        y = _by_matrix(y) if rough <= _LONGEST_MATRIX else _by_chirps(y)
    return y.reshape(x.shape)


dft = tc.custom_vjp(_transform)
"""The transform is linear and its matrix symmetric, so its adjoint is the same transform between conjugates."""
dft.defvjp(lambda x: (dft(x), None), lambda _, cotangent: (tc.conj(dft(tc.conj(cotangent))),))


def _rough_part(n: int) -> int:
    """The product of the prime factors that have no butterfly."""
    for prime in PRIMES:
        while n % prime == 0:
            n //= prime
    return n


@functools.cache
def _radices(n: int) -> tuple[int, ...]:
    """The fewest. A stage's vectors run along what it leaves of the axis or along what it has done, so both count."""
    choices = [(radix, *_radices(n // radix)) for radix in RADICES if n % radix == 0]
    return max(choices, key=lambda each: (-len(each), min(each[0], n // each[0]), each), default=())


def _stage(x: tc.Tensor, radix: int) -> tc.Tensor:
    """Decimation in frequency: what is left is `radix` times as many columns, each that much shorter."""
    batch, n, columns = x.shape
    left = n // radix
    y = butterfly(x.reshape(batch, radix, left * columns)).reshape(batch, radix, left, columns)
    if left == 1:
        return y.reshape(batch, 1, radix * columns)
    is_first = tc.arange(radix, device=x.device)[:, None, None] < 1
    y = tc.where(is_first, y, y * twiddles(radix, left, n, x.dtype, x.device)[..., None])
    return tc.materialize(tc.swapaxes(y, 1, 2)).reshape(batch, left, radix * columns)


def _by_matrix(x: tc.Tensor) -> tc.Tensor:
    n = x.shape[1]
    return twiddles(n, n, n, x.dtype, x.device) @ x


def _by_chirps(x: tc.Tensor) -> tc.Tensor:
    """Since 2 j k = j^2 + k^2 - (k - j)^2, the transform is a convolution with a chirp, which may be padded."""
    n = x.shape[1]
    length, factors = fast_length(2 * n - 1), chirp(n, x.dtype, x.device)[:, None]
    spectrum = _transform(padded(x * factors, length)) * _chirp_spectrum(n, length, x.dtype, x.device)[:, None]
    return tc.conj(_transform(tc.conj(spectrum))[:, :n]) * factors


@functools.lru_cache(TABLES)
def _chirp_spectrum(n: int, length: int, dtype: tc.DType, device: Any) -> tc.Tensor:
    """A short one is interpreted in double precision, which is sooner done than a compile."""
    factors = chirp(n, tc.complex128, "reference") if length <= _LONGEST_INTERPRETED else chirp(n, dtype, device)
    wrapped = tc.conj(tc.concat([tc.pad(factors, (0, length - 2 * n + 1)), factors[:0:-1]]))
    spectrum = _transform(tc.realize(wrapped).reshape(1, length, 1)).reshape(length) / length
    return tc.asarray(spectrum.numpy(), dtype, device=device)


def padded(x: tc.Tensor, n: int) -> tc.Tensor:
    """With zeros up to n elements. They are stored, which spares each load of a butterfly its test."""
    return x if x.shape[1] == n else tc.materialize(tc.pad(x, ((0, 0), (0, n - x.shape[1]), (0, 0))))


def fast_length(least: int) -> int:
    """The next length that is a power of two, or 3 or 5 times one."""
    return min(odd << (-(-least // odd) - 1).bit_length() for odd in (1, 3, 5))
