"""One transform along one axis of any tensor: its dtype, its padding, and its scaling."""

from __future__ import annotations

import math
from collections.abc import Callable

import tensorc as tc

from .real import half_spectrum, real_signal, scaled
from .stockham import dft, padded

Transform = Callable[[tc.Tensor, int, int, float], tc.Tensor]
"""It takes a tensor, a length, an axis, and the factor of the result."""


def _complex_dtype(x: tc.Tensor) -> tc.DType:
    is_single = x.dtype.kind in "fc" and x.dtype.itemsize <= 4 * x.dtype.parts
    return tc.complex64 if is_single else tc.complex128


def _real_dtype(x: tc.Tensor) -> tc.DType:
    return tc.float32 if _complex_dtype(x) is tc.complex64 else tc.float64


def _along(
    transform: Callable[[tc.Tensor], tc.Tensor], x: tc.Tensor, axis: int, taken: int, given: int, dtype: tc.DType
) -> tc.Tensor:
    """Cut or pad the axis to `taken` elements, and transform those into `given` ones of `dtype`."""
    before, length, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    if not x.size:
        return tc.zeros((*before, given, *after), dtype, device=x.device)
    lines = x.reshape(math.prod(before), length, math.prod(after))[:, :taken]
    return transform(padded(lines, taken)).reshape(*before, given, *after)


@tc.cache_graph
def forward(x: tc.Tensor, n: int, axis: int, factor: float) -> tc.Tensor:
    x = x.astype(_complex_dtype(x))
    return scaled(_along(dft, x, axis, n, n, x.dtype), factor)


@tc.cache_graph
def backward(x: tc.Tensor, n: int, axis: int, factor: float) -> tc.Tensor:
    """With its two parts exchanged, a signal runs backwards in time. So both directions share their tables."""
    return _exchanged(forward(_exchanged(x.astype(_complex_dtype(x))), n, axis, factor))


def _exchanged(z: tc.Tensor) -> tc.Tensor:
    return tc.complex(tc.imag(z), tc.real(z))


@tc.cache_graph
def from_real(x: tc.Tensor, n: int, axis: int, factor: float) -> tc.Tensor:
    return scaled(_along(half_spectrum, x.astype(_real_dtype(x)), axis, n, n // 2 + 1, _complex_dtype(x)), factor)


@tc.cache_graph
def to_real(x: tc.Tensor, n: int, axis: int, factor: float) -> tc.Tensor:
    signal = _along(lambda z: real_signal(z, n), x.astype(_complex_dtype(x)), axis, n // 2 + 1, n, _real_dtype(x))
    return scaled(signal, factor).astype(x.dtype if x.dtype is tc.float16 else signal.dtype)
