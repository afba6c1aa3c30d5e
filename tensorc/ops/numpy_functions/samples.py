"""Functions known by their samples: interpolation, derivatives, integrals and polynomials."""

from __future__ import annotations

from typing import Any

import tensorc as tc

from ...tensor.promotion import promote
from ...tensor.tensor import Axes, Tensor
from ..operands import as_axes, as_axis, common_device, tensors

__all__ = ["gradient", "interp", "polyval", "trapezoid", "unwrap"]


@tc.errstate(all="ignore")  # as in NumPy
def interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None) -> Tensor:
    """The straight lines through the points (xp, fp), at `x`. `xp` rises; beyond it are the end values.

    With a `period` the points repeat and may come in any order, and as in NumPy, `left` and `right` have no say.
    """
    x, xp, fp = tensors("interp", (x, xp, fp))
    if xp.ndim != 1 or xp.shape != fp.shape or not xp.size:
        raise ValueError(f"interp: xp {xp.shape} and fp {fp.shape} must be rows of one length, and not empty")
    x, xp = (each.astype(tc.float64, casting="safe") for each in (x, xp))
    fp = fp.astype(promote(fp.dtype, tc.float64))
    if period is not None:
        if period == 0:
            raise ValueError("interp: the period cannot be zero")
        x, xp, left, right = x % abs(period), xp % abs(period), None, None
        order = tc.argsort(xp)
        xp, fp = xp[order], fp[order]
        xp, fp = tc.concat([xp[-1:] - abs(period), xp, xp[:1] + abs(period)]), tc.concat([fp[-1:], fp, fp[:1]])
    low = tc.maximum(tc.searchsorted(xp, x, "right") - 1, 0)
    high = tc.minimum(low + 1, xp.size - 1)
    run = xp[high] - xp[low]
    values = (fp[high] - fp[low]) / tc.where(run == 0, 1, run) * (x - xp[low]) + fp[low]
    values = tc.where((x == xp[low]) & ~tc.isfinite(values), fp[low], values)
    values = tc.where(x < xp[0], fp[0] if left is None else left, values)
    return tc.where(x > xp[-1], fp[-1] if right is None else right, values)


def _parabola_slope(first: Tensor, second: Tensor, near: Tensor, far: Tensor) -> Tensor:
    """The slope at the end of a step `near`, from its mean slope and that of the step `far` beyond its other end."""
    return first + (first - second) * (near / (near + far))


def _derivative(f: Tensor, spacing: Any, edge_order: int) -> Tensor:
    """Along the last axis."""
    if f.shape[-1] <= edge_order:
        raise ValueError(f"gradient: edge_order={edge_order} needs {edge_order + 1} samples, not {f.shape[-1]}")
    if f.dtype is tc.bool:
        raise TypeError("gradient does not take bool")
    given = tc.asarray(spacing, device=f.device)
    if given.shape not in ((), f.shape[-1:]):
        raise ValueError(f"gradient: coordinates of shape {given.shape} do not match {f.shape[-1]} samples")
    if given.ndim:
        steps = tc.diff(given.astype(promote(given.dtype, float))).astype(f.dtype.real)
        slopes, before, after = tc.diff(f) / steps, steps[:-1], steps[1:]
        inside = (slopes[..., :-1] * after + slopes[..., 1:] * before) / (before + after)
    else:
        step = given.astype(f.dtype.real)
        steps, slopes = tc.broadcast_to(step, f.shape[-1] - 1), tc.diff(f) / step
        inside = (f[..., 2:] - f[..., :-2]) / (2 * step)
    first, last = slopes[..., :1], slopes[..., -1:]
    if edge_order == 2:
        first = _parabola_slope(first, slopes[..., 1:2], steps[0], steps[1])
        last = _parabola_slope(last, slopes[..., -2:-1], steps[-1], steps[-2])
    return tc.concat([first, inside, last], -1)


def gradient(f: Any, *spacings: Any, axis: Axes = None, edge_order: int = 1) -> Any:
    """Central differences along each axis, one-sided at the ends. A spacing is a step or a row of coordinates."""
    x = tc.asarray(f, device=common_device("gradient", (f, *spacings)))
    axes = as_axes("gradient", axis, x.ndim)
    if len(spacings) == 1 and not tc.asarray(spacings[0]).ndim:
        spacings *= len(axes)
    if spacings and len(spacings) != len(axes):
        raise TypeError(f"gradient: {len(spacings)} spacings were given for {len(axes)} axes")
    if edge_order not in (1, 2):
        raise ValueError(f"gradient: edge_order is 1 or 2, not {edge_order!r}")
    x = x if x.dtype is tc.bool else x.astype(promote(x.dtype, float))
    found = tuple(
        tc.moveaxis(_derivative(tc.moveaxis(x, each, -1), spacing, edge_order), -1, each).copy()
        for each, spacing in zip(axes, spacings or [1.0] * len(axes))
    )
    return found[0] if len(found) == 1 else found


def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Tensor:
    """The integral along an axis by the trapezoid rule, with samples at `x`, or `dx` apart."""
    device = common_device("trapezoid", (y, x))
    heights = tc.moveaxis(tc.asarray(y, device=device), axis, -1)
    if x is not None:
        x = tc.asarray(x, device=device)
        dx = tc.diff(x if x.ndim == 1 else tc.moveaxis(x, axis, -1))
    return tc.sum((heights[..., 1:] + heights[..., :-1]) * dx / 2.0, -1)


def polyval(p: Any, x: Any) -> Tensor:
    """The polynomial with the coefficients `p`, the highest first, by Horner's rule."""
    coefficients, at = tensors("polyval", (p, x))
    value = tc.zeros_like(at)
    for coefficient in coefficients:
        value = value * at + coefficient
    return value


def unwrap(p: Any, discont: float | None = None, axis: int = -1, *, period: float = 2 * tc.pi) -> Tensor:
    """Phases without their jumps: each step of `discont` or more, by default half a period, loses whole periods."""
    x = tc.asarray(p)
    axis = as_axis("unwrap", axis, x.ndim)
    steps, half = tc.diff(x, axis=axis), period / 2
    least = (steps + half) % period - half
    least = tc.where((least == -half) & (steps > 0), half, least)
    lost = tc.where(abs(steps) < (half if discont is None else discont), 0, least - steps)
    return (x + tc.cumulative_sum(lost, axis=axis, include_initial=True)).astype(tc.result_type(x, period))
