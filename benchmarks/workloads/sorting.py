"""Sorts, selections and sums into bins."""

from __future__ import annotations

from typing import Any

import numpy as np

from .arrays import passes
from .base import EAGER, Workload

BEST = 50
BINS = 100


def same_elements(inputs: list[Any], ours: Any, theirs: Any) -> list[tuple[Any, Any]]:
    """The peers' own sorts are not stable."""
    return [tuple(np.take_along_axis(inputs[0], order, -1) for order in (ours, theirs))]


def torch_median(torch: Any, x: Any) -> Any:
    """Of an even number it gives the lower of the middle two, which is less work."""
    return torch.median(x) if x.ndim == 1 else torch.median(x, -1).values


def median(xp: Any, x: Any) -> Any:
    return xp.median(x, -1)


def histogram(xp: Any, x: Any) -> Any:
    return xp.histogram(x, BINS)[0]


def beside_numpy(formula: Any) -> Any:
    """Where PyTorch's answer is another: a lower median, or counts between edges that it rounds otherwise."""
    return lambda inputs, ours, theirs: [(np.asarray(ours), np.asarray(formula(np, *inputs)))]


def numpy_top_k(xp: Any, x: Any) -> Any:
    best = xp.argpartition(x, -BEST)[..., -BEST:]
    best = xp.take_along_axis(best, xp.argsort(-xp.take_along_axis(x, best, -1)), -1)
    return xp.take_along_axis(x, best, -1), best


def with_ids(x: Any, sums: Any) -> list[Any]:
    return [x, np.random.default_rng(0).integers(0, sums.size, x.size), np.zeros_like(sums)]


def segment_sum(tc: Any, x: Any, ids: Any, sums: Any) -> Any:
    return tc.segment_sum(x, ids, sums.size)


def fast_segment_sum(tc: Any, x: Any, ids: Any, sums: Any) -> Any:
    with tc.options(math="fast"):
        return segment_sum(tc, x, ids, sums)


def sums_by(in_tensorc: Any) -> Workload:
    return Workload(
        lambda terms, bins: [(terms,), (bins,)],
        lambda xp, x, ids, sums: xp.bincount(ids, x, sums.size).astype(x.dtype),
        {"tensorc": in_tensorc, "torch": lambda torch, x, ids, sums: torch.zeros_like(sums).index_add_(0, ids, x)},
        peers=EAGER,
        prepare=with_ids,
    )


def on_one(formula: Any, idioms: dict[str, Any], **details: Any) -> Workload:
    return Workload(lambda *size: [size], formula, idioms, peers=EAGER, **details)


WORKLOADS = {
    "sort": on_one(lambda xp, x: xp.sort(x), {"torch": lambda torch, x: torch.sort(x).values}, cost=passes(2)),
    "argsort": on_one(lambda xp, x: xp.argsort(x), {}, pairs=same_elements),
    "median": on_one(median, {"torch": torch_median}, pairs=beside_numpy(median)),
    "top_k": on_one(
        numpy_top_k,
        {"tensorc": lambda tc, x: tuple(tc.top_k(x, BEST)), "torch": lambda torch, x: tuple(torch.topk(x, BEST))},
        pairs=lambda inputs, ours, theirs: [(ours[0], theirs[0]), *same_elements(inputs, ours[1], theirs[1])],
        cost=passes(1),
    ),
    "histogram": on_one(histogram, {"torch": lambda torch, x: torch.histc(x, BINS)}, pairs=beside_numpy(histogram)),
    "segment_sum": sums_by(segment_sum),
    "segment_sum_fast": sums_by(fast_segment_sum),
}
