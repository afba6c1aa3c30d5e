"""The transforms under NumPy's names."""

from __future__ import annotations

from typing import Any

import tensorc as tc

from .arguments import Integers, Norm, as_axis, as_length, delivered, lengths_and_axes, norm_power
from .axes import Transform, backward, forward, from_real, to_real

Out = tc.Tensor | None


def _one_axis(name: str, transform: Transform, x: Any, n: int | None, axis: int, power: float) -> tc.Tensor:
    x = tc.asarray(x)
    axis = as_axis(name, axis, x)
    if transform is from_real and x.dtype.kind == "c":
        raise TypeError(f"{name} takes real numbers, not {x.dtype}; fft and fftn take complex ones")
    usual = 2 * (x.shape[axis] - 1) if transform is to_real else x.shape[axis]
    length = as_length(name, usual if n is None else n)
    return transform(x, length, axis, length**-power)


def _all_axes(name: str, last: Transform, x: Any, s: Integers, axes: Integers, norm: Norm, out: Out) -> tc.Tensor:
    """The last axis takes this transform, and the others complex ones in the same direction."""
    y, is_inverse = tc.asarray(x), last in (backward, to_real)
    power, steps = norm_power(name, norm, is_inverse), lengths_and_axes(name, y, s, axes)
    if not steps and last in (from_real, to_real):
        raise IndexError(f"{name} needs at least one axis")
    transforms = [*[backward if is_inverse else forward] * (len(steps) - 1), last]
    for transform, (n, axis) in list(zip(transforms, steps))[:: 1 if last is to_real else -1]:
        y = _one_axis(name, transform, y, n, axis, power)
    return delivered(name, y, out)


def fft(x: Any, /, n: int | None = None, axis: int = -1, norm: Norm = None, out: Out = None) -> tc.Tensor:
    """The discrete Fourier transform along an axis, which is first cut or padded with zeros to `n` elements.

    `norm` is the direction that is divided by n: "backward", the default, or "forward".
    With "ortho", both are divided by its root.

    >>> import tensorc as tc
    >>> tc.fft.fft(tc.asarray([1.0, 2.0, 3.0, 4.0], device="reference")).tolist()
    [(10+0j), (-2+2j), (-2+0j), (-2-2j)]
    """
    return delivered("fft", _one_axis("fft", forward, x, n, axis, norm_power("fft", norm, False)), out)


def ifft(x: Any, /, n: int | None = None, axis: int = -1, norm: Norm = None, out: Out = None) -> tc.Tensor:
    """The inverse of `fft`."""
    return delivered("ifft", _one_axis("ifft", backward, x, n, axis, norm_power("ifft", norm, True)), out)


def rfft(x: Any, /, n: int | None = None, axis: int = -1, norm: Norm = None, out: Out = None) -> tc.Tensor:
    """The `n // 2 + 1` frequencies of a real signal that are not negative. The others are their conjugates."""
    return delivered("rfft", _one_axis("rfft", from_real, x, n, axis, norm_power("rfft", norm, False)), out)


def irfft(x: Any, /, n: int | None = None, axis: int = -1, norm: Norm = None, out: Out = None) -> tc.Tensor:
    """The inverse of `rfft`: `n` real samples, by default an even number."""
    return delivered("irfft", _one_axis("irfft", to_real, x, n, axis, norm_power("irfft", norm, True)), out)


def hfft(x: Any, /, n: int | None = None, axis: int = -1, norm: Norm = None, out: Out = None) -> tc.Tensor:
    """The `n` real frequencies of a signal with Hermitian symmetry, of which `x` is the first half."""
    x = tc.asarray(x)
    mirrored = tc.conj(x) if x.dtype.kind == "c" else x
    return delivered("hfft", _one_axis("hfft", to_real, mirrored, n, axis, norm_power("hfft", norm, False)), out)


def ihfft(x: Any, /, n: int | None = None, axis: int = -1, norm: Norm = None, out: Out = None) -> tc.Tensor:
    """The inverse of `hfft`."""
    return delivered("ihfft", tc.conj(_one_axis("ihfft", from_real, x, n, axis, norm_power("ihfft", norm, True))), out)


def fftn(x: Any, /, s: Integers = None, axes: Integers = None, norm: Norm = None, out: Out = None) -> tc.Tensor:
    """`fft` along each of `axes`, with the lengths `s`. By default it takes all axes, or the last `len(s)`."""
    return _all_axes("fftn", forward, x, s, axes, norm, out)


def ifftn(x: Any, /, s: Integers = None, axes: Integers = None, norm: Norm = None, out: Out = None) -> tc.Tensor:
    """The inverse of `fftn`."""
    return _all_axes("ifftn", backward, x, s, axes, norm, out)


def rfftn(x: Any, /, s: Integers = None, axes: Integers = None, norm: Norm = None, out: Out = None) -> tc.Tensor:
    """`rfft` along the last of `axes`, and `fft` along the others."""
    return _all_axes("rfftn", from_real, x, s, axes, norm, out)


def irfftn(x: Any, /, s: Integers = None, axes: Integers = None, norm: Norm = None, out: Out = None) -> tc.Tensor:
    """The inverse of `rfftn`. `s` are the lengths of the result."""
    return _all_axes("irfftn", to_real, x, s, axes, norm, out)


def fft2(x: Any, /, s: Integers = None, axes: Integers = (-2, -1), norm: Norm = None, out: Out = None) -> tc.Tensor:
    """`fftn`, by default of the last two axes."""
    return _all_axes("fft2", forward, x, s, axes, norm, out)


def ifft2(x: Any, /, s: Integers = None, axes: Integers = (-2, -1), norm: Norm = None, out: Out = None) -> tc.Tensor:
    """The inverse of `fft2`."""
    return _all_axes("ifft2", backward, x, s, axes, norm, out)


def rfft2(x: Any, /, s: Integers = None, axes: Integers = (-2, -1), norm: Norm = None, out: Out = None) -> tc.Tensor:
    """`rfftn`, by default of the last two axes."""
    return _all_axes("rfft2", from_real, x, s, axes, norm, out)


def irfft2(x: Any, /, s: Integers = None, axes: Integers = (-2, -1), norm: Norm = None, out: Out = None) -> tc.Tensor:
    """The inverse of `rfft2`."""
    return _all_axes("irfft2", to_real, x, s, axes, norm, out)
