"""Discrete Fourier transforms: the Array API's extension, with NumPy's other names. See [the manual](fft.md)."""

from .frequencies import fftfreq, fftshift, ifftshift, rfftfreq
from .transforms import fft, fft2, fftn, hfft, ifft, ifft2, ifftn, ihfft, irfft, irfft2, irfftn, rfft, rfft2, rfftn

__all__ = [  # noqa: RUF022 - grouped by subject
    # Along one axis
    "fft", "ifft", "rfft", "irfft", "hfft", "ihfft",
    # Along several axes
    "fft2", "ifft2", "rfft2", "irfft2", "fftn", "ifftn", "rfftn", "irfftn",
    # Frequencies
    "fftfreq", "rfftfreq", "fftshift", "ifftshift",
]  # fmt: skip
