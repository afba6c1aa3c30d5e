"""Transforms of real signals, along the middle of three axes and without scaling.

An even length takes its even and odd samples as the two parts of one complex signal of half that length.
"""

from __future__ import annotations

import tensorc as tc

from .roots import twiddles
from .stockham import dft


def half_spectrum(x: tc.Tensor) -> tc.Tensor:
    """The frequencies from 0 to n // 2."""
    n = x.shape[1]
    if n % 2:
        return _with_real_ends(dft(tc.complex(x, tc.zeros_like(x)))[:, : n // 2 + 1], n)
    packed = tc.materialize(dft(tc.complex(x[:, ::2], x[:, 1::2])))
    rising, falling = (tc.tile(z, (1, 2, 1)) for z in (packed, packed[:, ::-1]))
    return scaled(_untangled(rising[:, : n // 2 + 1], falling[:, n // 2 - 1 :], n), 0.5)


def real_signal(spectrum: tc.Tensor, n: int) -> tc.Tensor:
    """The n samples that have these n // 2 + 1 frequencies, times n."""
    batch, _, columns = spectrum.shape
    spectrum = _with_real_ends(spectrum, n)
    if n % 2:
        return tc.real(dft(tc.materialize(tc.concat([tc.conj(spectrum), spectrum[:, :0:-1]], axis=1))))
    mirrored = tc.conj(spectrum)
    packed = dft(tc.materialize(_untangled(mirrored[:, :-1], mirrored[:, :0:-1], n)))
    return tc.stack([tc.real(packed), -tc.imag(packed)], axis=2).reshape(batch, n, columns)


def _untangled(rising: tc.Tensor, falling: tc.Tensor, n: int) -> tc.Tensor:
    """Frequencies k and n / 2 - k give those of the even and of the odd samples, and a butterfly joins these."""
    even, odd = rising + tc.conj(falling), rising - tc.conj(falling)
    factors = twiddles(2, rising.shape[1], n, rising.dtype, rising.device)[1, :, None]
    return even + tc.complex(tc.imag(odd), -tc.real(odd)) * factors


def _with_real_ends(spectrum: tc.Tensor, n: int) -> tc.Tensor:
    """The frequencies 0 and n / 2 are their own conjugates."""
    k = tc.arange(spectrum.shape[1], device=spectrum.device)[:, None]
    return tc.complex(tc.real(spectrum), tc.where((k < 1) | (k > (n - 1) // 2), 0, tc.imag(spectrum)))


def scaled(x: tc.Tensor, factor: float) -> tc.Tensor:
    """Each part times a real number."""
    if factor == 1:
        return x
    return tc.complex(tc.real(x) * factor, tc.imag(x) * factor) if x.dtype.kind == "c" else x * factor
