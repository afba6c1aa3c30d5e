"""The layers of neural networks, in plain tensor code. They work on the last axis unless told otherwise.

16-bit inputs are computed in float32 and rounded once, at the end. Tails that underflow are no error.
"""

from __future__ import annotations

import contextlib
import math
import operator
from collections.abc import Sequence
from typing import Any

import tensorc as tc

__all__ = ["attention", "conv2d", "gelu", "layer_norm", "log_softmax", "relu", "rms_norm", "sigmoid", "silu", "softmax"]

_Axes = int | tuple[int, ...]


def _widened(name: str, x: Any) -> tuple[tc.Tensor, tc.DType]:
    """`x` in the dtype to compute in, and the dtype of the result."""
    x = tc.asarray(x)
    if tc.isdtype(x.dtype, "complex floating"):
        raise TypeError(f"{name} takes real numbers, not {x.dtype}")
    dtype = tc.result_type(x, 1.0)
    return tc.asarray(x, tc.result_type(dtype, tc.float32)), dtype


def relu(x: Any, /) -> tc.Tensor:
    """max(x, 0). NaN stays NaN, and the slope at 0 is 0."""
    return tc.where(tc.less_equal(x, 0), 0, x)


def _logistic(x: tc.Tensor, height: Any = 1) -> tc.Tensor:
    small = tc.exp(tc.where(x < 0, x, -x))  # never overflows, so the far left keeps its digits
    return tc.divide(height, 1 + small) * tc.where(x < 0, small, 1)


@tc.errstate(under="ignore")
def sigmoid(x: Any, /) -> tc.Tensor:
    """1 / (1 + exp(-x))."""
    x, dtype = _widened("sigmoid", x)
    return tc.astype(_logistic(x), dtype)


def _gated(x: tc.Tensor, gate: tc.Tensor, dtype: tc.DType) -> tc.Tensor:
    """x * sigmoid(gate). A 16-bit result is too coarse to show the errors of the hardware's approximations."""
    with tc.options(math="fast") if dtype.itemsize == 2 else contextlib.nullcontext():
        gated = _logistic(gate, x)
    return tc.astype(gated, dtype)


@tc.errstate(under="ignore")
def silu(x: Any, /) -> tc.Tensor:
    """x * sigmoid(x)."""
    x, dtype = _widened("silu", x)
    return _gated(x, x, dtype)


@tc.errstate(over="ignore", under="ignore")
def gelu(x: Any, /, approximate: bool = False) -> tc.Tensor:
    """x times the normal distribution's probability of less than x: exactly, or if `approximate`, the tanh form."""
    if approximate not in (False, True):
        raise ValueError(f"gelu: approximate is True or False, not {approximate!r}")
    x, dtype = _widened("gelu", x)
    if not approximate:
        return tc.astype(0.5 * x * tc.erfc(x * -math.sqrt(0.5)), dtype)
    slope = 2 * math.sqrt(2 / math.pi)  # (1 + tanh(u)) / 2 is sigmoid(2 u), which does not cancel
    return _gated(x, x * (slope + 0.044715 * slope * tc.minimum(x * x, 1e4)), dtype)


def _shifted(x: tc.Tensor, axis: _Axes) -> tc.Tensor:
    return x - tc.max(x, axis, keepdims=True) if x.size else x


@tc.errstate(under="ignore")
def softmax(x: Any, /, axis: _Axes = -1) -> tc.Tensor:
    """exp(x) scaled to sum to 1, without overflow.

    >>> softmax(tc.asarray([1000.0, 1000.0], device="reference")).tolist()
    [0.5, 0.5]
    """
    x, dtype = _widened("softmax", x)
    weights = tc.exp(_shifted(x, axis))
    return tc.astype(weights / tc.sum(weights, axis, keepdims=True), dtype)


@tc.errstate(under="ignore")
def log_softmax(x: Any, /, axis: _Axes = -1) -> tc.Tensor:
    """log(softmax(x)), finite even where the softmax underflows, and accurate where it is near 1."""
    x, dtype = _widened("log_softmax", x)
    shifted = _shifted(x, axis)
    tops = tc.astype(shifted == 0, x.dtype)  # summed apart, since a 1 would swallow the small terms
    others = tc.sum(tc.exp(shifted) - tops, axis, keepdims=True) + (tc.sum(tops, axis, keepdims=True) - 1)
    return tc.astype(shifted - tc.log1p(others), dtype)


def _along(name: str, parameter: Any, x: tc.Tensor, axis: _Axes) -> Any:
    """A weight or bias with the sizes of the normalised axes, lined up with them. Any other shape broadcasts."""
    if not isinstance(parameter, tc.Tensor):
        parameter = tc.asarray(parameter, device=x.device)
    axes = sorted(each % x.ndim for each in (axis if isinstance(axis, (tuple, list)) else (axis,)))
    if parameter.shape == tuple(x.shape[each] for each in axes):
        parameter = parameter.reshape([x.shape[each] if each in axes else 1 for each in range(axes[0], x.ndim)])
    if parameter.ndim > x.ndim or any(a not in (1, b) for a, b in zip(parameter.shape[::-1], x.shape[::-1])):
        raise ValueError(f"{name} of shape {parameter.shape} does not fit axis {axis} of shape {x.shape}")
    return tc.asarray(parameter, x.dtype)


def _over_root_mean_square(x: tc.Tensor, eps: float, axis: _Axes) -> tc.Tensor:
    return x * (1 / tc.sqrt(tc.mean(x * x, axis, keepdims=True) + eps))


def layer_norm(x: Any, /, weight: Any = None, bias: Any = None, *, eps: float = 1e-5, axis: _Axes = -1) -> tc.Tensor:
    """(x - mean) / sqrt(variance + eps) * weight + bias, in the dtype of `x`."""
    x, dtype = _widened("layer_norm", x)
    y = _over_root_mean_square(x - tc.mean(x, axis, keepdims=True), eps, axis)
    if weight is not None:
        y = y * _along("layer_norm: a weight", weight, x, axis)
    if bias is not None:
        y = y + _along("layer_norm: a bias", bias, x, axis)
    return tc.astype(y, dtype)


def rms_norm(x: Any, /, weight: Any = None, *, eps: float = 1e-5, axis: _Axes = -1) -> tc.Tensor:
    """x / sqrt(mean(x * x) + eps) * weight, in the dtype of `x`."""
    x, dtype = _widened("rms_norm", x)
    y = _over_root_mean_square(x, eps, axis)
    return tc.astype(y if weight is None else y * _along("rms_norm: a weight", weight, x, axis), dtype)


def _pair(name: str, value: int | Sequence[int], least: int) -> tuple[int, int]:
    pair = [operator.index(each) for each in (value if isinstance(value, Sequence) else [value])]
    if len(pair) not in (1, 2) or min(pair) < least:
        raise ValueError(f"conv2d: {name} is one integer or two, each at least {least}, not {value!r}")
    return pair[0], pair[-1]


def _margins(padding: str | int | Sequence[int], spans: Sequence[int], strides: Sequence[int]) -> list[tuple[int, int]]:
    """The zeros before and after the rows, and the columns."""
    if padding == "same":
        if max(strides) > 1:
            raise ValueError(f'conv2d: padding="same" needs a stride of 1, not {strides}')
        return [((span - 1) // 2, span // 2) for span in spans]
    if isinstance(padding, str) and padding != "valid":
        raise ValueError(f'conv2d: padding is "same", "valid" or integers, not {padding!r}')
    return [(width, width) for width in _pair("padding", 0 if isinstance(padding, str) else padding, 0)]


def conv2d(
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: int | Sequence[int] = 1,
    padding: str | int | Sequence[int] = 0,
    dilation: int | Sequence[int] = 1,
    groups: int = 1,
) -> tc.Tensor:
    """PyTorch's cross-correlation of (batch, channels, height, width) with (filters, channels / groups, rows, columns).

    The batch may be left out. It is one matrix product, which reads the image through a view of its windows.

    >>> conv2d(tc.ones((1, 3, 3), device="reference"), [[[[1.0, 2.0]]]], stride=(2, 1)).tolist()
    [[[3.0, 3.0], [3.0, 3.0]]]
    """
    device = next((x.device for x in (input, weight, bias) if isinstance(x, tc.Tensor)), None)
    x, w = (each if isinstance(each, tc.Tensor) else tc.asarray(each, device=device) for each in (input, weight))
    problem = f"conv2d: an input of shape {x.shape} and a weight of shape {w.shape}"
    if x.ndim not in (3, 4) or w.ndim != 4 or 0 in w.shape[2:]:
        raise ValueError(f"{problem} are not (batch, channels, height, width) and (filters, channels, rows, columns)")
    filters, depth = w.shape[:2]
    if operator.index(groups) < 1 or filters % groups or x.shape[-3] != depth * groups:
        raise ValueError(f"{problem} do not make groups={groups} of {depth} channels and equally many filters")
    strides, gaps = _pair("stride", stride, 1), _pair("dilation", dilation, 1)
    spans = [(size - 1) * gap + 1 for size, gap in zip(w.shape[2:], gaps)]
    padded = tc.pad(x, [(0, 0)] * (x.ndim - 2) + _margins(padding, spans, strides))
    if any(span > size for span, size in zip(spans, padded.shape[-2:])):
        raise ValueError(f"{problem}: the window {tuple(spans)} is larger than the padded image {padded.shape[-2:]}")
    images = padded.reshape(*x.shape[:-3], groups, depth, *padded.shape[-2:])
    windows = tc.sliding_window_view(images, spans, (-2, -1))[(..., *(slice(None, None, n) for n in strides + gaps))]
    grouped = w.reshape(groups, filters // groups, *w.shape[1:])
    y = tc.einsum("...gchwij,gfcij->...gfhw", windows, grouped).reshape(*x.shape[:-3], filters, *windows.shape[-4:-2])
    if bias is None:
        return y
    bias = bias if isinstance(bias, tc.Tensor) else tc.asarray(bias, y.dtype, device=device)
    if bias.shape != (filters,):
        raise ValueError(f"conv2d: a bias of shape {bias.shape} does not match the {filters} filters")
    return tc.add(y, bias[:, None, None])


@tc.errstate(under="ignore")
def attention(
    q: Any, k: Any, v: Any, mask: Any = None, *, scale: float | None = None, causal: bool = False
) -> tc.Tensor:
    """softmax(q @ k.mT * scale) @ v, for (..., queries, depth), (..., keys, depth) and (..., keys, width).

    `scale` is 1 / sqrt(depth) unless given. A bool `mask` says which keys a query may see, and a float one is added
    to the scores. Under `causal`, query i sees the keys up to i. A query that may see none gives zeros.
    """
    device = next((x.device for x in (q, k, v) if isinstance(x, tc.Tensor)), None)
    q, k, v = (x if isinstance(x, tc.Tensor) else tc.asarray(x, device=device) for x in (q, k, v))
    if min(q.ndim, k.ndim, v.ndim) < 2 or q.shape[-1] != k.shape[-1] or k.shape[-2] != v.shape[-2]:
        raise ValueError(
            f"attention: q {q.shape}, k {k.shape} and v {v.shape} are not "
            "(..., queries, depth), (..., keys, depth) and (..., keys, width)"
        )
    dtype = tc.result_type(q, k, v, 1.0)
    scores = tc.matmul(q, k.mT, dtype=tc.result_type(dtype, tc.float32))
    scores = scores * (1 / math.sqrt(max(q.shape[-1], 1)) if scale is None else scale)
    if causal:
        visible = tc.tril(tc.ones(scores.shape[-2:], tc.bool, device=q.device))
        scores = tc.where(visible, scores, -math.inf)
    weights = softmax(scores) if mask is None else _masked_softmax(scores, mask)
    return tc.matmul(tc.astype(weights, v.dtype if v.dtype == tc.tfloat32 and dtype == tc.float32 else dtype), v)


def _masked_softmax(scores: tc.Tensor, mask: Any) -> tc.Tensor:
    mask = mask if isinstance(mask, tc.Tensor) else tc.asarray(mask, device=scores.device)
    if not tc.isdtype(mask.dtype, ("bool", "real floating")):
        raise TypeError(f"attention: a mask is bool, or floats to add, not {mask.dtype}; for ones and zeros, mask != 0")
    scores = tc.where(mask, scores, -math.inf) if mask.dtype == tc.bool else scores + tc.astype(mask, scores.dtype)
    if not scores.size:
        return scores
    top = tc.max(scores, -1, keepdims=True)
    weights = tc.exp(scores - tc.where(top == -math.inf, 0, top))
    total = tc.sum(weights, -1, keepdims=True)
    return weights / tc.where(total == 0, 1, total)
