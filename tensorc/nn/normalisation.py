"""Normalisation of each row."""

from __future__ import annotations

from typing import Any

import tensorc as tc

from .operands import Axes, widened


def _along(name: str, parameter: Any, x: tc.Tensor, axis: Axes) -> Any:
    """A weight or bias with the sizes of the normalised axes, lined up with them. Any other shape broadcasts."""
    if not isinstance(parameter, tc.Tensor):
        parameter = tc.asarray(parameter, device=x.device)
    axes = sorted(each % x.ndim for each in (axis if isinstance(axis, (tuple, list)) else (axis,)))
    if parameter.shape == tuple(x.shape[each] for each in axes):
        parameter = parameter.reshape([x.shape[each] if each in axes else 1 for each in range(axes[0], x.ndim)])
    if parameter.ndim > x.ndim or any(a not in (1, b) for a, b in zip(parameter.shape[::-1], x.shape[::-1])):
        raise ValueError(f"{name} of shape {parameter.shape} does not fit axis {axis} of shape {x.shape}")
    return tc.asarray(parameter, x.dtype)


def _over_root_mean_square(x: tc.Tensor, eps: float, axis: Axes) -> tc.Tensor:
    return x * (1 / tc.sqrt(tc.mean(x * x, axis, keepdims=True) + eps))


def layer_norm(x: Any, /, weight: Any = None, bias: Any = None, *, eps: float = 1e-5, axis: Axes = -1) -> tc.Tensor:
    """(x - mean) / sqrt(variance + eps) * weight + bias, in the dtype of `x`."""
    x, dtype = widened("layer_norm", x)
    y = _over_root_mean_square(x - tc.mean(x, axis, keepdims=True), eps, axis)
    if weight is not None:
        y = y * _along("layer_norm: a weight", weight, x, axis)
    if bias is not None:
        y = y + _along("layer_norm: a bias", bias, x, axis)
    return tc.astype(y, dtype)


def rms_norm(x: Any, /, weight: Any = None, *, eps: float = 1e-5, axis: Axes = -1) -> tc.Tensor:
    """x / sqrt(mean(x * x) + eps) * weight, in the dtype of `x`."""
    x, dtype = widened("rms_norm", x)
    y = _over_root_mean_square(x, eps, axis)
    return tc.astype(y if weight is None else y * _along("rms_norm: a weight", weight, x, axis), dtype)
