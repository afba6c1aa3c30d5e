"""Which frequency each element of a transform has, and how to put them in rising order."""

from __future__ import annotations

import numbers
from collections.abc import Sequence
from typing import Any

import tensorc as tc

from .arguments import as_axis


def _count(name: str, n: Any) -> int:
    if not hasattr(n, "__index__") or (count := n.__index__()) < 0:
        raise ValueError(f"{name}: n should be an integer that is not negative, and it is {n!r}")
    return int(count)


def _in_units(name: str, steps: tc.Tensor, n: int, d: Any, dtype: Any) -> tc.Tensor:
    spacing = 1.0 / (n * d)
    if dtype is None:
        return tc.multiply(steps, spacing)
    if not tc.isdtype(tc.dtype(dtype), "real floating"):
        raise ValueError(f"{name}: dtype must be a real float, not {tc.dtype(dtype)}")
    wide = tc.result_type(dtype, tc.float32)
    return (steps.astype(wide) * tc.asarray(spacing, wide, device=steps.device)).astype(dtype)


def fftfreq(n: int, d: Any = 1.0, *, dtype: Any = None, device: Any = None) -> tc.Tensor:
    """The frequencies of `fft` for `n` samples `d` apart: zero, the positive ones, and then the negative ones.

    >>> import tensorc as tc
    >>> tc.fft.fftfreq(4, 0.5, device="reference").tolist()
    [0.0, 0.5, -1.0, -0.5]
    """
    n = _count("fftfreq", n)
    steps = tc.arange(n, device=device or (d.device if isinstance(d, tc.Tensor) else None))
    return _in_units("fftfreq", tc.where(steps < (n + 1) // 2, steps, steps - n), n, d, dtype)


def rfftfreq(n: int, d: Any = 1.0, *, dtype: Any = None, device: Any = None) -> tc.Tensor:
    """The frequencies of `rfft` for `n` samples `d` apart."""
    n = _count("rfftfreq", n)
    steps = tc.arange(n // 2 + 1, device=device or (d.device if isinstance(d, tc.Tensor) else None))
    return _in_units("rfftfreq", steps, n, d, dtype)


def _shifted(name: str, x: Any, axes: Any, direction: int) -> tc.Tensor:
    x = tc.asarray(x)
    given = range(x.ndim) if axes is None else [axes] if isinstance(axes, numbers.Integral) else axes
    places = tuple(as_axis(name, axis, x) for axis in given)
    return tc.roll(x, tuple(x.shape[axis] // 2 * direction for axis in places), places) if places else x.copy()


def fftshift(x: Any, /, axes: int | Sequence[int] | None = None) -> tc.Tensor:
    """Move the zero frequency to the middle of these axes, by default of all."""
    return _shifted("fftshift", x, axes, 1)


def ifftshift(x: Any, /, axes: int | Sequence[int] | None = None) -> tc.Tensor:
    """The inverse of `fftshift`. The two differ for odd lengths."""
    return _shifted("ifftshift", x, axes, -1)
