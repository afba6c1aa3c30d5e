"""Activations, and the softmax."""

from __future__ import annotations

import contextlib
import math
from typing import Any

import tensorc as tc

from .operands import Axes, widened


def relu(x: Any, /) -> tc.Tensor:
    """max(x, 0). NaN stays NaN, and the slope at 0 is 0."""
    return tc.where(tc.less_equal(x, 0), 0, x)


def _logistic(x: tc.Tensor, height: Any = 1) -> tc.Tensor:
    small = tc.exp(tc.where(x < 0, x, -x))  # never overflows, so the far left keeps its digits
    return tc.divide(height, 1 + small) * tc.where(x < 0, small, 1)


@tc.errstate(under="ignore")
def sigmoid(x: Any, /) -> tc.Tensor:
    """1 / (1 + exp(-x))."""
    x, dtype = widened("sigmoid", x)
    return tc.astype(_logistic(x), dtype)


def _gated(x: tc.Tensor, gate: tc.Tensor, dtype: tc.DType) -> tc.Tensor:
    """x * sigmoid(gate). A 16-bit result is too coarse to show the errors of the hardware's approximations."""
    with tc.options(math="fast") if dtype.itemsize == 2 else contextlib.nullcontext():
        gated = _logistic(gate, x)
    return tc.astype(gated, dtype)


@tc.errstate(under="ignore")
def silu(x: Any, /) -> tc.Tensor:
    """x * sigmoid(x)."""
    x, dtype = widened("silu", x)
    return _gated(x, x, dtype)


@tc.errstate(over="ignore", under="ignore")
def gelu(x: Any, /, approximate: bool = False) -> tc.Tensor:
    """x times the normal distribution's probability of less than x: exactly, or if `approximate`, the tanh form."""
    if approximate not in (False, True):
        raise ValueError(f"gelu: approximate is True or False, not {approximate!r}")
    x, dtype = widened("gelu", x)
    if not approximate:
        return tc.astype(0.5 * x * tc.erfc(x * -math.sqrt(0.5)), dtype)
    slope = 2 * math.sqrt(2 / math.pi)  # (1 + tanh(u)) / 2 is sigmoid(2 u), which does not cancel
    return _gated(x, x * (slope + 0.044715 * slope * tc.minimum(x * x, 1e4)), dtype)


def _shifted(x: tc.Tensor, axis: Axes) -> tc.Tensor:
    return x - tc.max(x, axis, keepdims=True) if x.size else x


@tc.errstate(under="ignore")
def softmax(x: Any, /, axis: Axes = -1) -> tc.Tensor:
    """exp(x) scaled to sum to 1, without overflow.

    >>> softmax(tc.asarray([1000.0, 1000.0], device="reference")).tolist()
    [0.5, 0.5]
    """
    x, dtype = widened("softmax", x)
    weights = tc.exp(_shifted(x, axis))
    return tc.astype(weights / tc.sum(weights, axis, keepdims=True), dtype)


@tc.errstate(under="ignore")
def log_softmax(x: Any, /, axis: Axes = -1) -> tc.Tensor:
    """log(softmax(x)), finite even where the softmax underflows, and accurate where it is near 1."""
    x, dtype = widened("log_softmax", x)
    shifted = _shifted(x, axis)
    tops = tc.astype(shifted == 0, x.dtype)  # summed apart, since a 1 would swallow the small terms
    others = tc.sum(tc.exp(shifted) - tops, axis, keepdims=True) + (tc.sum(tops, axis, keepdims=True) - 1)
    return tc.astype(shifted - tc.log1p(others), dtype)
