"""Scaled dot-product attention."""

from __future__ import annotations

import math
from typing import Any

import tensorc as tc

from .operands import tensors


@tc.errstate(under="ignore")
def attention(
    q: Any, k: Any, v: Any, mask: Any = None, *, scale: float | None = None, causal: bool = False
) -> tc.Tensor:
    """softmax(q @ k.mT * scale) @ v, for (..., queries, depth), (..., keys, depth) and (..., keys, width).

    `scale` is 1 / sqrt(depth) unless given. A bool `mask` says which keys a query may see, and a float one is added
    to the scores. Under `causal`, query i sees the keys up to i. A query that may see none gives zeros.

    The axis before the lengths holds the heads. If `k` and `v` have fewer than `q`, each serves a group of
    consecutive query heads.
    """
    q, k, v = tensors(q, k, v)
    if min(q.ndim, k.ndim, v.ndim) < 2 or q.shape[-1] != k.shape[-1] or k.shape[-2] != v.shape[-2]:
        raise ValueError(
            f"attention: q {q.shape}, k {k.shape} and v {v.shape} are not "
            "(..., queries, depth), (..., keys, depth) and (..., keys, width)"
        )
    if mask is not None:
        _, mask = tensors(q, mask)
    heads = _heads(q)
    if heads != 1 and (fewer := {_heads(k), _heads(v)} - {1, heads}):
        groups = fewer.pop()
        if fewer or not groups or heads % groups:
            raise ValueError(
                f"attention: the {heads} heads of q do not divide into equal groups "
                f"for the {_heads(k)} of k and the {_heads(v)} of v"
            )
        q, k, v = (_in_groups(x, heads, groups) for x in (q, k, v))
        y = _attend(q, k, v, None if mask is None else _in_groups(mask, heads, groups), scale, causal)
        return y.reshape(*y.shape[:-4], heads, *y.shape[-2:])
    return _attend(q, k, v, mask, scale, causal)


def _heads(x: tc.Tensor) -> int:
    return x.shape[-3] if x.ndim > 2 else 1


def _in_groups(x: tc.Tensor, heads: int, groups: int) -> tc.Tensor:
    """A view with an axis for the groups and one for the heads of each, along which what a group shares broadcasts."""
    if x.ndim < 3:
        return x
    split = (groups, heads // groups) if _heads(x) == heads else (_heads(x), 1)
    return x.reshape(*x.shape[:-3], *split, *x.shape[-2:])


def _attend(
    q: tc.Tensor, k: tc.Tensor, v: tc.Tensor, mask: tc.Tensor | None, scale: float | None, causal: bool
) -> tc.Tensor:
    dtype = tc.result_type(q, k, v, 1.0)
    scores = tc.matmul(q, k.mT, dtype=tc.result_type(dtype, tc.float32))
    scores = scores * (1 / math.sqrt(max(q.shape[-1], 1)) if scale is None else scale)
    if causal:
        visible = tc.tril(tc.ones(scores.shape[-2:], tc.bool, device=q.device))
        scores = tc.where(visible, scores, -math.inf)
    scores = scores if mask is None else _with_mask(scores, mask)
    top = tc.max(scores, -1, keepdims=True, initial=None if scores.size else 0)
    weights = tc.exp(scores - (top if mask is None else tc.where(top == -math.inf, 0, top)))
    total = tc.sum(weights, -1, keepdims=True)
    # Dividing last leaves the gradient one sum less over all the scores.
    narrow = v.dtype if v.dtype == tc.tfloat32 and dtype == tc.float32 else dtype
    weighted = tc.matmul(tc.astype(weights, narrow), v, dtype=tc.result_type(dtype, tc.float32))
    return tc.astype(weighted / (total if mask is None and scores.size else tc.where(total == 0, 1, total)), dtype)


def _with_mask(scores: tc.Tensor, mask: tc.Tensor) -> tc.Tensor:
    if not tc.isdtype(mask.dtype, ("bool", "real floating")):
        raise TypeError(f"attention: a mask is bool, or floats to add, not {mask.dtype}; for ones and zeros, mask != 0")
    return tc.where(mask, scores, -math.inf) if mask.dtype == tc.bool else scores + tc.astype(mask, scores.dtype)
