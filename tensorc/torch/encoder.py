"""The operations that `nn.MultiheadAttention` and `nn.TransformerEncoderLayer` become in inference."""

from __future__ import annotations

import math
from typing import Any

import tensorc as tc

from .layers import layer_norm, product_and_bias, widened

_PADDING = 1
"""The type of mask that has a row for each sequence of the batch."""


def _linear(x: tc.Tensor, weight: tc.Tensor, bias: tc.Tensor) -> tc.Tensor:
    rows = x.reshape(-1, x.shape[-1]).astype(weight.dtype)
    return product_and_bias(bias, rows, weight.T).reshape(*x.shape[:-1], -1).astype(weight.dtype)


def multi_head_attention(
    query: tc.Tensor,
    key: tc.Tensor,
    value: tc.Tensor,
    width: int,
    heads: int,
    in_weight: tc.Tensor,
    in_bias: tc.Tensor,
    out_weight: tc.Tensor,
    out_bias: tc.Tensor,
    mask: tc.Tensor | None = None,
    needs_weights: bool = True,
    averages_weights: bool = True,
    mask_type: int | None = None,
) -> tuple[tc.Tensor, tc.Tensor]:
    """With the weights, if they are needed. Whatever its dtype, the mask hides the places where it is not 0."""
    q, k, v = (
        _linear(x, weight, bias).reshape(*x.shape[:2], heads, width // heads).swapaxes(1, 2)
        for x, weight, bias in zip((query, key, value), in_weight.reshape(3, width, width), in_bias.reshape(3, width))
    )
    is_seen = None if mask is None else (mask[:, None, None] if mask_type == _PADDING else mask) == 0
    y = _linear(tc.nn.attention(q, k, v, is_seen).swapaxes(1, 2).reshape(query.shape), out_weight, out_bias)
    if not needs_weights:
        return y, tc.zeros(0)
    scores = widened(q) @ widened(k).mT / math.sqrt(width // heads)
    weights = tc.nn.softmax(scores if is_seen is None else tc.where(is_seen, scores, -math.inf))
    return y, tc.mean(weights, 1) if averages_weights else weights


def encoder_layer(x: tc.Tensor, *arguments: Any) -> tc.Tensor:
    projections, (uses_gelu, is_norm_first, eps) = arguments[:6], arguments[6:9]
    first_norm, second_norm, up, down = (arguments[start : start + 2] for start in range(9, 17, 2))
    mask, mask_type, *_ = *arguments[17:], None, None
    how: tuple[Any, ...] = mask, False, False, mask_type

    def attend(x: tc.Tensor) -> tc.Tensor:
        return multi_head_attention(x, x, x, *projections, *how)[0]

    def feed_forward(x: tc.Tensor) -> tc.Tensor:
        return _linear((tc.nn.gelu if uses_gelu else tc.nn.relu)(_linear(x, *up)), *down)

    for block, (weight, bias) in ((attend, first_norm), (feed_forward, second_norm)):
        if is_norm_first:
            x = x + block(layer_norm(x, x.shape[-1:], weight, bias, eps)[0])
        else:
            x = layer_norm(x + block(x), x.shape[-1:], weight, bias, eps)[0]
    return x
