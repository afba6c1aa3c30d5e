"""Losses."""

from __future__ import annotations

import math
from typing import Any

import tensorc as tc

from .operands import tensors, widened


@tc.errstate(under="ignore", divide="ignore")
def cross_entropy(logits: Any, labels: Any) -> tc.Tensor:
    """-log(softmax(logits)) at each row's label: one loss a row, for logits (..., classes) and integer labels (...).

    A label outside `range(classes)`, a negative one too, is an `IndexError` when the result is read. The loss is
    accurate where it is near 0. It only reduces each row, so `cross_entropy(x @ w, labels)` stores no logits.

    >>> cross_entropy(tc.asarray([[0.0, 0.0], [0.0, 1000.0]], device="reference"), [1, 0]).round(3).tolist()
    [0.693, 1000.0]
    """
    logits, labels = tensors(logits, labels)
    x, dtype = widened("cross_entropy", logits)
    if labels.size and not tc.isdtype(labels.dtype, "integral"):
        raise TypeError(f"cross_entropy: labels are the integers of classes, not {labels.dtype}")
    if not x.ndim or labels.shape != x.shape[:-1] or not x.shape[-1]:
        raise ValueError(f"cross_entropy: logits {x.shape} and labels {labels.shape} are not (..., classes) and (...)")
    is_label = _one_hot(labels, x.shape[-1])
    chosen, others = tc.sum(tc.where(is_label, x, 0), -1), tc.where(is_label, -math.inf, x)
    top = tc.stop_gradient(tc.max(others, -1))
    top = tc.where(tc.isfinite(top), top, 0)
    log_odds = tc.log(tc.sum(tc.exp(others - top[..., None]), -1)) + (top - chosen)
    return tc.astype(tc.logaddexp(log_odds, 0), dtype)


def _one_hot(labels: tc.Tensor, classes: int) -> tc.Tensor:
    """Looking the labels up among the classes is what checks their range."""
    labels, places = tc.astype(labels, tc.int64), tc.arange(classes, dtype=tc.int32, device=labels.device)
    return tc.equal(places, places[tc.where(labels < 0, classes, labels)][..., None])
