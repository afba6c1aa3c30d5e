"""Counting into bins."""

from __future__ import annotations

import operator
from typing import Any

import tensorc as tc

from ...ir import graph
from ...ir.builders import materialised, size_node
from ...tensor import context
from ...tensor.promotion import promote
from ...tensor.tensor import Tensor, wrap
from ..operands import common_device, is_several, refuse_if, tensors
from ..scatters import scatter_at

__all__ = ["bincount", "digitize", "histogram", "histogram2d"]

_MOST_GUESSED = 1 << 20
"""Bins among which a float32 quotient finds the nearest edge."""


def bincount(x: Any, /, weights: Any = None, minlength: int = 0) -> Tensor:
    """How often each integer from 0 up occurs in a row, or the sum of its weights. Under `jit`, use `segment_sum`."""
    ids = tc.asarray(x, device=common_device("bincount", (x, weights)))
    if ids.ndim != 1 or minlength < 0:
        raise ValueError(f"bincount takes one row and a minlength of 0 or more, not {ids.shape} and {minlength}")
    if (ids.size or hasattr(x, "dtype")) and ids.dtype.kind not in "biu":
        raise TypeError(f"bincount takes integers, not {ids.dtype}")
    context.require_static_shape("bincount(x)", [ids.node])
    ids = tc.realize(ids.astype(tc.int64))
    length = int(tc.where((ids < 0).any(), -1, ids.max(initial=-1) + 1))
    if length < 0:
        raise ValueError("bincount: an element is negative")
    terms = tc.ones_like(ids) if weights is None else tc.asarray(weights, device=ids.device)
    if terms.shape != ids.shape:
        raise ValueError(f"bincount: weights of shape {terms.shape} do not match the shape {ids.shape}")
    return _sums(
        terms if weights is None else terms.astype(tc.float64, casting="safe"),
        ids,
        max(length, operator.index(minlength)),
    )


def digitize(x: Any, bins: Any, right: bool = False) -> Tensor:
    """Which bin each element is in, given edges that rise or fall. A bin holds its left edge, or else its `right`."""
    x, edges = tensors("digitize", (x, bins))
    if "c" in (x.dtype.kind, edges.dtype.kind):
        raise TypeError("digitize takes real numbers, not complex ones")
    if edges.ndim != 1:
        raise ValueError(f"digitize: the edges are one row, not the shape {edges.shape}")
    rises, falls = (edges[1:] > edges[:-1]).any(), (edges[1:] < edges[:-1]).any()
    refuse_if(rises & falls, ValueError("digitize: the edges must only rise, or only fall"))
    found = tc.searchsorted(tc.where(falls, edges[::-1], edges), x, "left" if right else "right")
    return tc.where(falls, edges.size - found, found)


def _edges(x: Tensor, bins: Any, span: Any) -> Tensor:
    if isinstance(bins, str):
        raise ValueError(f"histogram: bins is a number or a row of edges; the rule {bins!r} is not offered")
    if is_several(bins):
        edges = tc.asarray(bins, device=x.device)
        if edges.ndim != 1:
            raise ValueError(f"histogram: the edges are one row, not the shape {edges.shape}")
        refuse_if(edges[1:] < edges[:-1], ValueError("histogram: the edges must rise"))
        return edges
    if operator.index(bins) < 1:
        raise ValueError(f"histogram: the number of bins is {bins}, and must be positive")
    dtype = promote(x.dtype, float)
    ends = span if span is not None else (x.min(), x.max()) if x.size else (0, 1)
    low, high = (tc.asarray(end, dtype if span is None else tc.float64, device=x.device) for end in ends)
    refuse_if(~(tc.isfinite(high - low) & (low <= high)), ValueError("histogram: the range must be finite, and rise"))
    margin = (low == high).astype(dtype) / 2
    edges = tc.astype(tc.linspace(low - margin, high + margin, bins + 1), dtype)
    refuse_if(edges[1:] <= edges[:-1], ValueError(f"histogram: {bins} bins are too many for the range, in {dtype}"))
    return edges


def _bin_of(x: Tensor, edges: Tensor, bins: Any) -> Tensor:
    """Counted from 1. One more bin at each end gathers what is outside."""
    if is_several(bins) or edges.dtype not in (tc.float32, tc.float64) or bins > _MOST_GUESSED:
        return tc.where(x == edges[-1], edges.size - 1, tc.searchsorted(edges, x, "right"))
    return _even_bin_of(*(tc.stop_gradient(each.astype(edges.dtype)) for each in (x, edges)))


@tc.errstate(all="ignore")
def _even_bin_of(x: Tensor, edges: Tensor) -> Tensor:
    """A division finds the nearest edge, and that edge as it was rounded decides between its two bins."""
    edges, count = wrap(materialised(edges.node), edges.device), edges.size - 1
    share = (x - edges[0]) / (edges[-1] - edges[0])
    nearest = (tc.where((share > 0) & (x <= edges[-1]), share, 0) * count + 0.5).astype(tc.int32)
    last = wrap(size_node(count), x.device).astype(tc.int32)
    found = tc.minimum(nearest + (x >= tc.take(edges, nearest, mode="clip")), last)
    return tc.where(x <= edges[-1], found, last + 1)


def _sums(terms: Tensor, bins: Tensor, size: int) -> Tensor:
    """`segment_sum`, of bins that are surely in range."""
    dtype, places = tc.int64 if terms.dtype is tc.bool else terms.dtype, bins.ravel().astype(tc.int64)
    blank, updates = graph.constant(0, dtype, (size,)), terms.ravel().astype(dtype).node
    return wrap(scatter_at(blank, [places.node], updates, adds=True, trusted=True), terms.device)


def histogram(
    a: Any, bins: Any = 10, range: Any = None, density: bool | None = None, weights: Any = None
) -> tuple[Tensor, Tensor]:
    """How many elements each bin holds, and the bins' edges. A bin holds its left edge, and the last one both."""
    x = tc.asarray(a, device=common_device("histogram", (a, bins, weights)))
    terms = tc.ones_like(x, tc.int64) if weights is None else tc.asarray(weights, device=x.device)
    if terms.shape != x.shape:
        raise ValueError(f"histogram: weights of shape {terms.shape} do not match the shape {x.shape}")
    edges = _edges(x, bins, range)
    counts = _sums(terms, _bin_of(x, edges, bins), edges.size + 1)[1:-1]
    return counts / tc.diff(edges).astype(tc.float64) / counts.sum() if density else counts, edges


def histogram2d(
    x: Any, y: Any, bins: Any = 10, range: Any = None, density: bool | None = None, weights: Any = None
) -> tuple[Tensor, Tensor, Tensor]:
    """The `histogram` of points in a plane, as floats, and the edges along x and y. `bins` is for both, or a pair."""
    x, y, terms = tensors("histogram2d", (x, y, x if weights is None else weights))
    if x.ndim != 1 or not x.shape == y.shape == terms.shape:
        raise ValueError(f"histogram2d takes rows of one length, not the shapes {x.shape}, {y.shape} and {terms.shape}")
    points, bins = tc.stack([x, y]), bins if is_several(bins) and len(bins) == 2 else (bins, bins)
    spans = (None, None) if range is None else range
    rows, columns = (_edges(each, own, span) for each, own, span in zip(points, bins, spans, strict=True))
    terms = tc.ones_like(x, tc.float64) if weights is None else terms.astype(tc.float64, casting="safe")
    blank = tc.zeros((rows.size + 1, columns.size + 1), device=x.device)
    counts = tc.scatter_add(blank, tuple(map(_bin_of, points, (rows, columns), bins)), terms)[1:-1, 1:-1]
    return counts / tc.diff(rows)[:, None] / tc.diff(columns) / counts.sum() if density else counts, rows, columns
