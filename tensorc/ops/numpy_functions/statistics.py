"""Averages, quantiles and covariances."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import tensorc as tc

from ...tensor.promotion import promote
from ...tensor.tensor import Axes, Tensor
from ..conversion import computed
from ..operands import as_axes, common_device, refuse_if, tensors
from ..sorting import at_ranks
from ..ufuncs import takes_out

__all__ = [
    *("average", "corrcoef", "cov", "logsumexp", "median"),
    *("nanmedian", "nanpercentile", "nanquantile", "percentile", "ptp", "quantile"),
]

_PICKS: dict[str, Callable[[Tensor], Tensor]] = {"lower": tc.floor, "higher": tc.ceil, "nearest": tc.round}


@takes_out
def ptp(a: Any, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """The greatest element less the least."""
    x = tc.asarray(a)
    return x.max(axis, keepdims=keepdims) - x.min(axis, keepdims=keepdims)


def logsumexp(x: Any, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """log(sum(exp(x))), without overflow. 16-bit floats are computed in float32, and rounded once.

    >>> import tensorc as tc
    >>> tc.logsumexp(tc.asarray([1000.0, -tc.inf], device="reference")).item()
    1000.0
    """
    dtype = tc.result_type(x := tc.asarray(x), 1.0)
    x = x.astype(promote(dtype, tc.float32))
    top = tc.stop_gradient(tc.max(x.real, axis, keepdims=True, initial=None if x.size else -math.inf))
    top = tc.where(tc.isfinite(top), top, 0)
    with tc.errstate(under="ignore", divide="ignore"):
        total = tc.log(tc.sum(tc.exp(x - top), axis, keepdims=keepdims))
    return (total + top.reshape(total.shape)).astype(dtype)


def average(a: Any, axis: Axes = None, weights: Any = None, returned: bool = False, *, keepdims: bool = False) -> Any:
    """The mean, weighted by a tensor of the shape of `a` or of its axes. `returned` also gives the weights' sum."""
    x = tc.asarray(a, device=common_device("average", (a, weights)))
    axes = as_axes("average", axis, x.ndim)
    if weights is None:
        mean = x.mean(axes, keepdims=keepdims)
        return (mean, computed(tc.full_like(mean, math.prod(x.shape[i] for i in axes)))) if returned else mean
    w = tc.asarray(weights, device=x.device)
    if w.shape != x.shape:
        if axis is None or w.shape != tuple(x.shape[each] for each in axes):
            error = TypeError if axis is None else ValueError
            raise error(f"average: weights of shape {w.shape} do not match axis {axis} of shape {x.shape}")
        w = tc.moveaxis(w.reshape(w.shape + (1,) * (x.ndim - w.ndim)), range(w.ndim), axes)
    w = w.astype(promote(x.dtype, w.dtype, *[tc.float64] * (x.dtype.kind in "biu")))
    total = w.sum(axes, keepdims=keepdims)
    refuse_if(total == 0, ZeroDivisionError("average: the weights sum to zero"))
    mean = (x * w).sum(axes, keepdims=keepdims) / total
    return (mean, computed(tc.broadcast_to(total, mean.shape))) if returned else mean


class _Ranks:
    """The elements of each line by their ranks, along a last axis. A line with NaN gives NaN, unless it `skips_nan`."""

    def __init__(self, name: str, x: Tensor, axis: Axes, keepdims: bool, skips_nan: bool) -> None:
        axes = as_axes(name, axis, x.ndim)
        self.shape = tuple(1 if each in axes else n for each, n in enumerate(x.shape) if keepdims or each not in axes)
        lines = tc.moveaxis(x, axes, range(-len(axes), 0)).reshape((*self.shape, math.prod(x.shape[i] for i in axes)))
        if not lines.shape[-1]:
            lines = tc.full((*self.shape, 1), tc.nan, promote(x.dtype, float), device=x.device)
        self._lines = lines
        last = tc.full((1,) * lines.ndim, lines.shape[-1] - 1, device=x.device)
        self.last = tc.maximum(last - tc.isnan(lines).sum(-1, keepdims=True), 0) if skips_nan else last
        self.spoils = lines.dtype.kind in "fc" and not skips_nan

    def around(self, at: Tensor) -> tuple[Tensor, Tensor]:
        """The elements at these ranks, and just after them."""
        lines, count, shape = self._lines, math.prod(self.shape), (*self.shape, at.shape[-1])
        ranks = tc.broadcast_to(at.astype(tc.int64), shape).reshape(count, shape[-1])
        low, high = (x.reshape(shape) for x in at_ranks(lines.reshape(count, lines.shape[-1]), ranks))
        if not self.spoils:
            return low, high
        has_nan = tc.isnan(lines).any(-1, keepdims=True)
        nan = tc.sort(lines)[..., -1:] if lines.dtype.kind == "c" else tc.nan
        return tc.where(has_nan, nan, low), tc.where(has_nan, nan, high)


def _median(name: str, doc: str, skips_nan: bool = False) -> Callable[..., Tensor]:
    def function(a: Any, axis: Axes = None, *, overwrite_input: bool = False, keepdims: bool = False) -> Tensor:
        ranks = _Ranks(name, tc.asarray(a), axis, keepdims, skips_nan)
        middle = tc.concat(ranks.around(ranks.last // 2), -1)
        is_single = ranks.last % 2 == 0
        return tc.where(is_single[..., 0], middle[..., 0], tc.where(is_single, False, middle).mean(-1))

    return _named(function, name, doc)


def _quantile(name: str, whole: int, doc: str, skips_nan: bool = False) -> Callable[..., Tensor]:
    def function(
        a: Any,
        q: Any,
        axis: Axes = None,
        *,
        overwrite_input: bool = False,
        method: str = "linear",
        keepdims: bool = False,
    ) -> Tensor:
        x, levels = tensors(name, (a, q))
        if x.dtype.kind == "c" or (x.dtype is tc.bool and method not in _PICKS):
            raise TypeError(f"{name} takes real numbers, not {x.dtype}")
        if method not in ("linear", "midpoint", *_PICKS):
            raise ValueError(
                f"{name}: method {method!r} is not offered; choose from linear, midpoint, {', '.join(_PICKS)}"
            )
        is_valid = tc.logical_and(levels >= 0, levels <= whole)
        refuse_if(~is_valid, ValueError(f"{name}: q must be from 0 to {whole}"))
        ranks = _Ranks(name, x, axis, keepdims, skips_nan)
        at = ranks.last * (tc.where(is_valid, levels, 0).ravel().astype(tc.float64) / whole)
        if not skips_nan and math.prod(ranks.shape) > x.size:
            raise IndexError(f"{name}: shape {x.shape} has no elements along axis {axis}")
        if method in _PICKS:
            found, _ = ranks.around(_PICKS[method](at))
        elif method == "linear" and whole == 1 and levels.dtype.kind in "iu":  # the ends, in the dtype of `a`
            found, _ = ranks.around(at)
        else:
            dtype = promote(x.dtype, float if q.__class__ in (int, float) else levels.dtype, float)
            low, high = (each.astype(dtype) for each in ranks.around(tc.floor(at)))
            high = tc.where(at == tc.floor(at), low, high)
            part = tc.asarray(at - tc.floor(at) if method == "linear" else 0.5, dtype, device=x.device)
            is_near = part < 0.5
            found = tc.where(is_near, low, high) + (high - low) * tc.where(is_near, part, part - 1)
        return computed(tc.moveaxis(found, -1, 0).reshape(levels.shape + ranks.shape))

    return _named(function, name, doc)


def _named(function: Callable[..., Tensor], name: str, doc: str) -> Callable[..., Tensor]:
    function.__name__ = function.__qualname__ = name
    function.__doc__ = doc
    return takes_out(function)


median = _median(
    "median", "The middle element in sorted order, or the mean of the middle two. No input is overwritten."
)
nanmedian = _median("nanmedian", "The `median` of what is not NaN.", skips_nan=True)
quantile = _quantile("quantile", 1, "The values that the fractions `q` of the elements lie below. Its axes come first.")
nanquantile = _quantile("nanquantile", 1, "The `quantile` of what is not NaN.", skips_nan=True)
percentile = _quantile("percentile", 100, "`quantile`, with `q` from 0 to 100.")
nanpercentile = _quantile("nanpercentile", 100, "The `percentile` of what is not NaN.", skips_nan=True)


def _observation_weights(name: str, given: Any, rows: Tensor) -> Tensor:
    weights = tc.asarray(given, tc.float64, device=rows.device)
    if weights.shape != rows.shape[1:]:
        raise RuntimeError(f"cov: {name} of shape {weights.shape} do not match the {rows.shape[1]} observations")
    refuse_if(weights < 0, ValueError(f"cov: {name} cannot be negative"))
    if name == "fweights":
        refuse_if(weights != tc.round(weights), TypeError("cov: fweights are counts, and must be whole numbers"))
    return weights


def cov(
    m: Any,
    y: Any = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    fweights: Any = None,
    aweights: Any = None,
    *,
    dtype: Any = None,
) -> Tensor:
    """The covariance matrix of the rows of `m` and `y`, or without `rowvar`, of their columns.

    `fweights` say how often each observation was made, and `aweights` how much it counts.
    """
    given = tensors("cov", [m] if y is None else [m, y])
    if any(x.ndim > 2 for x in given):
        raise ValueError(f"cov takes rows and matrices, not the shapes {[x.shape for x in given]}")
    rows = tc.concat([x.reshape(1, x.size) if x.ndim < 2 else x if rowvar else x.T for x in given])
    rows = rows.astype(promote(rows.dtype, tc.float64) if dtype is None else dtype)
    lost = 1 - bias if ddof is None else ddof
    if fweights is None and aweights is None:
        centred = rows - rows.mean(1, keepdims=True)
        return (centred @ centred.T.conj() / max(rows.shape[1] - lost, 0)).squeeze()
    counts = 1 if fweights is None else _observation_weights("fweights", fweights, rows)
    trust = 1 if aweights is None else _observation_weights("aweights", aweights, rows)
    weights = tc.multiply(counts, trust)
    centred = rows - average(rows, 1, weights, keepdims=True)
    freedom = tc.maximum(weights.sum() - lost * (weights * trust).sum() / weights.sum(), 0)
    return tc.divide(centred @ (centred * weights).T.conj(), freedom).squeeze()


def corrcoef(x: Any, y: Any = None, rowvar: bool = True, *, dtype: Any = None) -> Tensor:
    """The Pearson correlations of the variables that `cov` takes."""
    covariance = cov(x, y, rowvar, dtype=dtype)
    if not covariance.ndim:
        return covariance / covariance
    spread = tc.sqrt(covariance.diagonal().real)
    found = covariance / spread[:, None] / spread
    return tc.complex(found.real.clip(-1, 1), found.imag.clip(-1, 1)) if found.dtype.kind == "c" else found.clip(-1, 1)
