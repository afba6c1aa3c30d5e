"""The layers of neural networks, in plain tensor code. They work on the last axis unless told otherwise.

16-bit inputs are computed in float32 and rounded once, at the end.
"""

from __future__ import annotations

import math
from typing import Any

import tensorc as tc

__all__ = ["attention", "gelu", "layer_norm", "log_softmax", "relu", "rms_norm", "sigmoid", "silu", "softmax"]

_Axes = int | tuple[int, ...]


def _widened(name: str, x: Any) -> tuple[tc.Tensor, tc.DType]:
    """`x` in the dtype to compute in, and the dtype of the result."""
    x = tc.asarray(x)
    if tc.isdtype(x.dtype, "complex floating"):
        raise TypeError(f"{name} takes real numbers, not {x.dtype}")
    dtype = tc.result_type(x, 1.0)
    return tc.asarray(x, tc.result_type(dtype, tc.float32)), dtype


def relu(x: Any, /) -> tc.Tensor:
    """max(x, 0). NaN stays NaN."""
    return tc.maximum(x, 0)


def _logistic(x: tc.Tensor) -> tc.Tensor:
    small = tc.exp(tc.where(x < 0, x, -x))  # never overflows, so the far left keeps its digits
    return tc.where(x < 0, small, 1) / (1 + small)


def sigmoid(x: Any, /) -> tc.Tensor:
    """1 / (1 + exp(-x))."""
    x, dtype = _widened("sigmoid", x)
    return tc.astype(_logistic(x), dtype)


def silu(x: Any, /) -> tc.Tensor:
    """x * sigmoid(x)."""
    x, dtype = _widened("silu", x)
    return tc.astype(x / (1 + tc.exp(-x)), dtype)


def gelu(x: Any, /, approximate: bool = False) -> tc.Tensor:
    """x times the normal distribution's probability of less than x: by `erf`, or if `approximate`, the tanh form."""
    if approximate not in (False, True):
        raise ValueError(f"gelu: approximate is True or False, not {approximate!r}")
    x, dtype = _widened("gelu", x)
    if not approximate:
        return tc.astype(0.5 * x * (1 + tc.erf(x * math.sqrt(0.5))), dtype)
    slope = -2 * math.sqrt(2 / math.pi)  # (1 + tanh(u)) / 2 is 1 / (1 + exp(-2 u)), which does not cancel
    return tc.astype(x / (1 + tc.exp(x * (slope + 0.044715 * slope * (x * x)))), dtype)


def _shifted(x: tc.Tensor, axis: _Axes) -> tc.Tensor:
    return x - tc.max(x, axis, keepdims=True) if x.size else x


def softmax(x: Any, /, axis: _Axes = -1) -> tc.Tensor:
    """exp(x) scaled to sum to 1, without overflow.

    >>> softmax(tc.asarray([1000.0, 1000.0], device="reference")).tolist()
    [0.5, 0.5]
    """
    x, dtype = _widened("softmax", x)
    weights = tc.exp(_shifted(x, axis))
    return tc.astype(weights / tc.sum(weights, axis, keepdims=True), dtype)


def log_softmax(x: Any, /, axis: _Axes = -1) -> tc.Tensor:
    """log(softmax(x)), finite even where the softmax underflows."""
    x, dtype = _widened("log_softmax", x)
    shifted = _shifted(x, axis)
    return tc.astype(shifted - tc.log(tc.sum(tc.exp(shifted), axis, keepdims=True)), dtype)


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
    return weights / tc.maximum(tc.sum(weights, -1, keepdims=True), 1)  # the top weight is 1, if there is one
