"""Keeps `scaled_dot_product_attention` one operation, so that its backward pass recomputes the scores.

PyTorch would choose among its own kernels, or else store the weights for the gradient.
"""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch import Tensor, fx
from torch.nn import functional

from .aten import RULES
from .autograd import wrap
from .memory import inverse, order_of
from .running import is_usable
from .translation import hint

_OPERANDS = "Tensor q, Tensor k, Tensor v, Tensor? mask, bool causal, float? scale"


def _operation(name: str, schema: str) -> Any:
    return torch.library.custom_op(f"tensorc::{name}", wrap(RULES[f"tensorc.{name}"]), mutates_args=(), schema=schema)


_attention = _operation("attention", f"({_OPERANDS}) -> Tensor")
_backward = _operation("attention_backward", f"(Tensor cotangent, {_OPERANDS}) -> (Tensor, Tensor, Tensor)")
_attention.register_fake(lambda q, k, v, *_: q.new_empty((*q.shape[:-1], v.shape[-1])))
_backward.register_fake(lambda _, q, k, v, *rest: tuple(x.new_empty(x.shape) for x in (q, k, v)))


def _save(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
    ctx.save_for_backward(*inputs[:4])
    ctx.rest = inputs[4:]


_attention.register_autograd(
    lambda ctx, cotangent: (*_backward(cotangent, *ctx.saved_tensors, *ctx.rest), None, None, None), setup_context=_save
)


def keep_attention_whole(module: Any) -> None:
    for part in module.modules():
        if isinstance(part, fx.GraphModule):
            for node in part.graph.find_nodes(op="call_function", target=functional.scaled_dot_product_attention):
                strides = [hint(stride) for stride in node.meta["example_value"].stride()]
                node.target = _in_order(None if None in strides else order_of(strides))
            part.recompile()


def _in_order(order: tuple[int, ...] | None) -> Any:
    """The code that follows may count on the layout that PyTorch's kernel gives."""

    @functools.wraps(_attend)
    def attend(*args: Any, **keywords: Any) -> Any:
        y = _attend(*args, **keywords)
        return y.permute(order).contiguous().permute(inverse(order)) if order else y

    return attend


def _attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    """With dropout, a learned mask or broadcast queries, it is PyTorch's plain products and softmax."""
    is_plain = not (dropout_p or (attn_mask is not None and attn_mask.requires_grad))
    is_plain = is_plain and query.ndim == key.ndim == value.ndim and not torch._C._are_functorch_transforms_active()
    if not (is_plain and is_usable(query.device) and _leads(query, key) and _leads(query, value)):
        return functional.scaled_dot_product_attention(
            query, key, value, attn_mask, dropout_p, is_causal, scale=scale, enable_gqa=enable_gqa
        )
    if torch.is_autocast_enabled(kind := query.device.type) and query.dtype is not torch.float64:
        query, key, value = (x.to(torch.get_autocast_dtype(kind)) for x in (query, key, value))
    return _attention(query, key, value, attn_mask, is_causal, scale)


def _leads(query: Tensor, other: Tensor) -> bool:
    return all(size != 1 or theirs == 1 for size, theirs in zip(query.shape[:-2], other.shape[:-2]))
