"""Pooling, as reductions over a view of the image's windows."""

from __future__ import annotations

import math
import operator
from typing import Any

import tensorc as tc

from .operands import Sizes, per_axis, widened
from .windows import Margins, Window


def max_pool2d(
    input: Any,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
) -> tc.Tensor:
    """PyTorch's greatest element of each window of (batch, channels, height, width). The batch may be left out.

    `stride` is `kernel_size` unless given, and `ceil_mode` keeps a last window that overhangs the edge. Of equal
    elements, the first takes the gradient.

    >>> max_pool2d(tc.arange(8, device="reference").reshape(1, 2, 4), 2).tolist()
    [[[5, 7]]]
    """
    x = tc.asarray(input)
    if not tc.isdtype(x.dtype, ("integral", "real floating")):
        raise TypeError(f"max_pool2d takes real numbers, not {x.dtype}")
    window, margins = _geometry("max_pool2d", x, kernel_size, stride, padding, dilation, ceil_mode)
    least = tc.iinfo(x.dtype).min if tc.isdtype(x.dtype, "integral") else -math.inf
    least = tc.finfo(x.dtype).min if x.dtype == tc.float8_e4m3fn else least  # which has no infinity
    pooled: tc.Tensor = _greatest(window.slide("max_pool2d", x, margins, least))
    return pooled


@tc.custom_vjp
def _greatest(windows: tc.Tensor) -> tc.Tensor:
    """The gradient of `max` itself would be shared among ties."""
    return tc.max(windows, (-2, -1))


def _to_the_first(windows: tc.Tensor, cotangent: tc.Tensor) -> tuple[tc.Tensor]:
    *places, rows, columns = windows.shape
    first = tc.argmax(windows.reshape(*places, rows * columns), -1)
    is_first = tc.arange(rows * columns, device=windows.device).reshape(rows, columns) == first[..., None, None]
    return (tc.where(is_first, cotangent[..., None, None], 0),)


_greatest.defvjp(lambda windows: (_greatest(windows), windows), _to_the_first)


def avg_pool2d(
    input: Any,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> tc.Tensor:
    """PyTorch's mean of each window of (batch, channels, height, width). The batch may be left out.

    `stride` is `kernel_size` unless given. The padding is zeros, which count if `count_include_pad`. `ceil_mode` keeps
    a last window that overhangs the edge, and the overhang never counts.

    >>> avg_pool2d(tc.arange(8.0, device="reference").reshape(1, 2, 4), 2).tolist()
    [[[2.5, 4.5]]]
    """
    x, dtype = widened("avg_pool2d", input)
    window, margins = _geometry("avg_pool2d", x, kernel_size, stride, padding, 1, ceil_mode)
    totals = tc.sum(window.slide("avg_pool2d", x, margins), (-2, -1))
    if divisor_override is not None:
        if not operator.index(divisor_override):
            raise ValueError("avg_pool2d: divisor_override must not be 0")
        return tc.astype(totals / divisor_override, dtype)
    counts = []
    for axis, size, step, (before, _) in zip((-2, -1), window.shape, window.strides, margins):
        starts = tc.arange(totals.shape[axis], device=x.device) * step - before
        counted = before if count_include_pad else 0
        counts.append(tc.minimum(starts + size, x.shape[axis] + counted) - tc.maximum(starts, -counted))
    return tc.astype(totals / tc.astype(counts[0][:, None] * counts[1], x.dtype), dtype)


def _geometry(
    name: str, x: tc.Tensor, kernel_size: Sizes, stride: Sizes | None, padding: Sizes, dilation: Sizes, ceil_mode: bool
) -> tuple[Window, Margins]:
    if x.ndim not in (3, 4) or 0 in x.shape[-2:]:
        raise ValueError(f"{name}: an input of shape {x.shape} is not (batch, channels, height, width) with pixels")
    shape = per_axis(f"{name}: kernel_size", kernel_size, 2, 1)
    strides = shape if stride is None else per_axis(f"{name}: stride", stride, 2, 1)
    window = Window(shape, strides, per_axis(f"{name}: dilation", dilation, 2, 1))
    widths = per_axis(f"{name}: padding", padding, 2, 0)
    if any(width > size // 2 for width, size in zip(widths, shape)):
        raise ValueError(f"{name}: the padding {widths} is more than half of the window {shape}")
    margins = []
    for size, span, step, width in zip(x.shape[-2:], window.spans, strides, widths):
        room = size + 2 * width - span
        overhang = -room % step
        is_kept = ceil_mode and 0 <= room + overhang < width + size  # it must start before the image ends
        margins.append((width, width + overhang if is_kept else width))
    return window, margins
