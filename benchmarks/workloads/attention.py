"""Attention, its gradient and its variants. A size is the batch, the heads, the keys' number and the depth."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from . import arrays, backward
from .base import TORCH, Shape, Workload, example, in_float32, leaves

CAP, WINDOW = 30.0, 256
"""Those of `examples/attention_variants.py`, whose functions are what tensorc runs."""


def weights_in_numpy(q: Any, k: Any, causal: bool) -> Any:
    scores = q @ k.mT / math.sqrt(q.shape[-1])
    return arrays.softmax(np, np.where(np.tri(*scores.shape[-2:], dtype=bool), scores, -np.inf) if causal else scores)


def gradients_in_numpy(q: Any, k: Any, v: Any, cotangent: Any, causal: bool) -> tuple[Any, ...]:
    """The result, and then the gradients of `q`, `k` and `v`."""
    weights, slopes = weights_in_numpy(q, k, causal), cotangent @ v.mT
    slopes = weights * (slopes - (weights * slopes).sum(-1, keepdims=True)) / math.sqrt(q.shape[-1])
    return weights @ v, slopes @ k, slopes.mT @ q, weights.mT @ cotangent


def in_torch(torch: Any, q: Any, k: Any, v: Any, causal: bool) -> Any:
    """cuDNN's kernels are the fastest where there are any."""
    kinds = torch.nn.attention.SDPBackend
    order = [kinds.CUDNN_ATTENTION, kinds.FLASH_ATTENTION, kinds.EFFICIENT_ATTENTION, kinds.MATH]
    with torch.nn.attention.sdpa_kernel(order, set_priority=True):
        return torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=causal)


def _in_tensorc(tc: Any, q: Any, k: Any, v: Any, causal: bool) -> Any:
    return tc.nn.attention(q, k, v, causal=causal)


def _row_by_row(inputs: Any, ours: Any, theirs: Any) -> Iterator[tuple[Any, Any]]:
    """A row that sees few keys is far larger than the others, and so are its rounding errors."""
    for mine, peers in zip(leaves(ours), leaves(theirs), strict=True):
        squares = np.square(peers, dtype=np.float32).mean(-1, keepdims=True)
        scale = np.sqrt(squares + squares.mean(axis=(0, 1), keepdims=True) + squares.mean())
        yield (mine / scale).astype(mine.dtype), (peers / scale).astype(peers.dtype)


def _workload(operands: int, products: int, seen: Callable[[int], int], *code: Any, **details: Any) -> Workload:
    """`seen` gives the pairs of a query and a key that count, from the length."""

    def cost(batch: int, heads: int, length: int, depth: int) -> tuple[int, int]:
        moved = 4 if operands == 3 else 8
        return moved * batch * heads * length * depth, 2 * products * batch * heads * seen(length) * depth

    return Workload(lambda *size: [size] * operands, *code, pairs=_row_by_row, slack=5, cost=cost, **details)


def _all(length: int) -> int:
    return length * length


def _earlier(length: int) -> int:
    return length * (length + 1) // 2


def _latest(length: int) -> int:
    return _earlier(length) - _earlier(max(length - WINDOW, 0))


def _tiny(batch: int, heads: int, length: int, depth: int) -> Shape:
    return 1, 2, min(length, WINDOW + 44), depth // 4


def _plain(name: str, causal: bool) -> dict[str, Workload]:
    ours, torch = (functools.partial(idiom, causal=causal) for idiom in (_in_tensorc, in_torch))
    forward = in_float32(lambda np, q, k, v: weights_in_numpy(q, k, causal) @ v)
    both = in_float32(lambda np, *inputs: gradients_in_numpy(*inputs, causal))
    seen, details = _earlier if causal else _all, {"peers": ("torch",), "tiny": _tiny}
    return {
        name: _workload(3, 2, seen, forward, {"tensorc": ours, "torch": torch}, **details),
        f"{name}_grad": _workload(
            4, 6, seen, both, {"tensorc": backward.in_tensorc(ours)}, {"torch": backward.in_torch(torch)}, **details
        ),
    }


def _variant(
    name: str, seen: Callable[[int], int], change: Callable[..., Any] | None, sees: Callable[..., Any] | None
) -> Workload:
    """`change(xp, score, share of the heads, distance)` gives a score, and `sees(distance)` whether it counts."""

    def formula(xp: Any, q: Any, k: Any, v: Any, widen: Any, softmax: Any) -> Any:
        _, heads, length, depth = q.shape
        head, place = (xp.arange(n, device=q.device) for n in (heads, length))
        scores, distance = widen(q @ k.mT) / math.sqrt(depth), place[:, None] - place
        scores = change(xp, scores, widen(head + 1)[:, None, None] / heads, widen(distance)) if change else scores
        return softmax(xp.where(sees(distance), scores, -math.inf) if sees else scores) @ v

    def in_numpy(np: Any, *inputs: Any) -> Any:
        return formula(np, *inputs, np.float32, functools.partial(arrays.softmax, np))

    def in_torch(torch: Any, q: Any, k: Any, v: Any) -> Any:
        return formula(torch, q, k, v, lambda x: x.float(), lambda scores: scores.softmax(-1).to(v.dtype))

    def in_flex(contender: Any, *inputs: Any) -> Callable[[], Any]:
        from torch.nn.attention.flex_attention import create_block_mask, flex_attention

        torch, (_, heads, length, _) = contender.namespace, inputs[0].shape
        score_mod = change and (lambda score, _, head, i, j: change(torch, score, (head + 1) / heads, i - j))
        blocks = sees and create_block_mask(lambda _, __, i, j: sees(i - j), 1, 1, length, length, contender.device)
        return contender.compiled_call(lambda q, k, v: flex_attention(q, k, v, score_mod, blocks), inputs)

    def in_tensorc(contender: Any, *inputs: Any) -> Callable[[], Any]:
        return contender.compiled_call(getattr(example("attention_variants"), name), inputs)

    code = in_float32(in_numpy), {"torch": in_torch}, {"tensorc": in_tensorc, "flex": in_flex}
    return _workload(3, 2, seen, *code, peers=(*TORCH, "flex"), tiny=_tiny)


WORKLOADS = {
    **_plain("attention", causal=False),
    **_plain("causal", causal=True),
    "soft_capped": _variant("soft_capped", _all, lambda xp, score, *_: CAP * xp.tanh(score / CAP), None),
    "alibi": _variant(
        "alibi", _earlier, lambda xp, score, share, back: score - xp.exp2(-8 * share) * back, lambda back: back >= 0
    ),
    "sliding_window": _variant("sliding_window", _latest, None, lambda back: (back >= 0) & (back < WINDOW)),
    "one_query": Workload(
        lambda batch, heads, keys, depth: [(batch, heads, length, depth) for length in (1, keys, keys)],
        in_float32(lambda np, q, k, v: weights_in_numpy(q, k, False) @ v),
        {
            name: functools.partial(idiom, causal=False)
            for name, idiom in [("tensorc", _in_tensorc), ("torch", in_torch)]
        },
        peers=("torch",),
        slack=3,
        cost=lambda *size: (2 * math.prod(size), 4 * math.prod(size)),
        tiny=_tiny,
    ),
}
