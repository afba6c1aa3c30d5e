"""ATen's products, convolutions, pools and norms."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

import tensorc as tc

Sizes = Sequence[int]


def wide(dtype: tc.DType) -> tc.DType:
    """What PyTorch computes in: float32 for the narrower floats."""
    return tc.float32 if dtype.kind == "f" and dtype.itemsize < 4 else dtype


def widened(x: tc.Tensor) -> tc.Tensor:
    return x.astype(wide(x.dtype))


def pull_back(function: Callable[..., tc.Tensor], cotangent: tc.Tensor, *operands: tc.Tensor) -> Any:
    result, pullback = tc.vjp(function, *operands)
    return pullback(cotangent.astype(result.dtype))


def _as_allowed(x: tc.Tensor, library: Any) -> tc.Tensor:
    """On a GPU, float32 is multiplied as TF32 wherever PyTorch's own library is set to."""
    is_allowed = x.dtype == tc.float32 and str(x.device).startswith("cuda") and library.fp32_precision == "tf32"
    return x.astype(tc.tfloat32) if is_allowed else x


def product(a: tc.Tensor, b: tc.Tensor) -> tc.Tensor:
    operands = (_as_allowed(x, torch.backends.cuda.matmul) for x in (a, b))
    return tc.matmul(*operands, dtype=wide(a.dtype))


def product_and_bias(bias: tc.Tensor, a: tc.Tensor, b: tc.Tensor, beta: Any = 1, alpha: Any = 1) -> tc.Tensor:
    y = product(a, b) if alpha == 1 else alpha * product(a, b)
    return y if beta == 0 else y + (widened(bias) if beta == 1 else beta * widened(bias))


def convolution(
    x: tc.Tensor,
    weight: tc.Tensor,
    bias: tc.Tensor | None,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    transposed: bool,
    output_padding: Sizes,
    groups: int,
) -> Any:
    axes = weight.ndim - 2
    if axes > 2:
        raise NotImplementedError("it slides along three axes")
    stride, padding, dilation, output_padding = (_each(n, axes) for n in (stride, padding, dilation, output_padding))

    def convolve(image: tc.Tensor) -> tc.Tensor:
        image, filters = (_as_allowed(part, torch.backends.cudnn.conv) for part in (image, weight))
        return (tc.nn.conv1d, tc.nn.conv2d)[axes - 1](image, filters, None, stride, padding, dilation, groups)

    if transposed:
        lengths = [
            (size - 1) * step - 2 * margin + gap * (taps - 1) + extra + 1
            for size, taps, step, margin, gap, extra in zip(
                x.shape[2:], weight.shape[2:], stride, padding, dilation, output_padding
            )
        ]
        (y,) = pull_back(convolve, x, tc.zeros((x.shape[0], weight.shape[1] * groups, *lengths), x.dtype))
    else:
        y = convolve(x)
    return y if bias is None else y + bias.reshape(-1, *[1] * axes)


def convolution_backward(cotangent: tc.Tensor, x: tc.Tensor, weight: tc.Tensor, _: Any, *rest: Any) -> list[Any]:
    *how, wanted = rest
    found = pull_back(lambda x, weight: convolution(x, weight, None, *how), cotangent, x, weight)
    of_bias = tc.sum(widened(cotangent), (0, *range(2, cotangent.ndim)))
    return [part if is_wanted else None for part, is_wanted in zip((*found, of_bias), wanted)]


def _each(sizes: Sizes | int, axes: int = 2) -> tuple[int, ...]:
    sizes = [sizes] if isinstance(sizes, int) else sizes
    return tuple(sizes) * (axes if len(sizes) == 1 else 1)


def max_pool(
    x: tc.Tensor, size: Sizes, stride: Sizes = (), padding: Sizes = (0,), dilation: Sizes = (1,), ceil: bool = False
) -> tuple[tc.Tensor, tc.Tensor]:
    """The greatest of each window, and its place in the image."""
    size, stride, padding, dilation = map(_each, (size, stride or size, padding, dilation))
    greatest = tc.nn.max_pool2d(x, size, stride, padding, dilation, ceil)
    rows, columns = (
        tc.arange(count)[:, None] * step - margin + tc.arange(taps) * gap
        for count, taps, step, margin, gap in zip(greatest.shape[-2:], size, stride, padding, dilation)
    )
    rows, columns, (height, width) = rows[:, None, :, None], columns[:, None, :], x.shape[-2:]
    windows, top = x[..., rows.clip(0, height - 1), columns.clip(0, width - 1)], greatest[..., None, None]
    is_inside = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
    is_top = is_inside & ((windows == top) | tc.isnan(windows))
    return greatest, tc.min(tc.where(is_top, rows * width + columns, height * width), (-2, -1))


def average_pool(x: tc.Tensor, size: Sizes, stride: Sizes = (), padding: Sizes = (0,), *rest: Any) -> tc.Tensor:
    return tc.nn.avg_pool2d(x, _each(size), _each(stride or size), _each(padding), *rest)


def adaptive_pool(x: tc.Tensor, size: Sizes) -> tc.Tensor:
    """The means of so many windows along each axis, which overlap where they do not divide it."""
    x = widened(x)
    for count in reversed(size):
        length, window = x.shape[-1], tc.arange(count)[:, None]
        starts, stops = window * length // count, -(-(window + 1) * length // count)
        places = starts + tc.arange(-(-length // count) + (length % count > 0))
        totals = tc.sum(tc.where(places < stops, x[..., tc.minimum(places, length - 1)], 0), -1)
        x = (totals / (stops - starts)[:, 0].astype(x.dtype)).mT
    return x


def safe_softmax(x: tc.Tensor, dim: int) -> tc.Tensor:
    """A row that is all -inf gives zeros."""
    top = tc.max(x, dim, keepdims=True)
    weights = tc.exp(x - tc.where(top == -math.inf, 0, top))
    total = tc.sum(weights, dim, keepdims=True)
    return weights / tc.where(total == 0, 1, total)


def _affine(x: tc.Tensor, weight: tc.Tensor | None, bias: tc.Tensor | None) -> tc.Tensor:
    x = x if weight is None else x * weight
    return x if bias is None else x + bias


def layer_norm(x: tc.Tensor, shape: Sizes, weight: Any, bias: Any, eps: float) -> tuple[tc.Tensor, ...]:
    """With the mean and the reciprocal of the deviation, which its gradient reads."""
    x, axes = widened(x), tuple(range(-len(shape), 0))
    mean = tc.mean(x, axes, keepdims=True)
    scale = 1 / tc.sqrt(tc.mean(tc.square(x - mean), axes, keepdims=True) + eps)
    return _affine((x - mean) * scale, weight, bias), mean, scale


def batch_norm(x: tc.Tensor, weight: Any, bias: Any, mean: Any, variance: Any, _: float, eps: float) -> Any:
    """By the running statistics. A GPU's also gives the mean and the reciprocal of the deviation."""
    weight, bias, mean, variance = (
        None if part is None else widened(part).reshape(-1, *[1] * (x.ndim - 2))
        for part in (weight, bias, mean, variance)
    )
    scale = 1 / tc.sqrt(variance + eps)
    return _affine(widened(x) - mean, _affine(scale, weight, None), bias), mean.ravel(), scale.ravel()


def attention(q: tc.Tensor, k: tc.Tensor, v: tc.Tensor, mask: Any, causal: bool, scale: float | None) -> tc.Tensor:
    return tc.nn.attention(q, k, v, mask, scale=scale, causal=causal)
