"""BK-Core: the diagonal of the Green's function of a tridiagonal matrix, in O(N), with true gradients."""

from __future__ import annotations

from typing import Any

import tensorc as tc

from .arithmetic import times
from .recurrences import inverse_diagonal

__all__ = ["green_diagonal"]

_PRECISIONS = {"double": tc.float64, "single": tc.float32}


def green_diagonal(
    a: Any, b: Any, c: Any, z: Any, *, precision: str = "double", clip: float | None = None
) -> tc.Tensor:
    """diag((T - zI)^-1), where T has the diagonal `a` (..., N), and `b` above and `c` below it (..., N - 1).

    The batch axes broadcast with each other and with `z`. The result is complex64 for 32-bit input, else complex128;
    `precision` is that of the work inside. A singular matrix gives inf, NaN or huge values, unless `clip` limits
    the magnitudes and zeroes what is not finite.

    >>> import tensorc as tc
    >>> tc.bk.green_diagonal([2.0, 3.0, 4.0], [1.0, 2.0], [1.0, 2.0], 0).real.round(3).tolist()
    [0.667, 0.667, 0.417]
    """
    if precision not in _PRECISIONS:
        raise ValueError(f"green_diagonal: precision={precision!r} is unknown; choose from {', '.join(_PRECISIONS)}")
    if clip is not None and not clip > 0:
        raise ValueError(f"green_diagonal: clip must be positive, not {clip}")
    device = next((x.device for x in (a, b, c, z) if isinstance(x, tc.Tensor)), None)
    a, b, c, z = (x if isinstance(x, tc.Tensor) else tc.asarray(x, device=device) for x in (a, b, c, z))
    limit = None if clip is None else tc.asarray(clip, _PRECISIONS[precision], device=a.device)
    green: tc.Tensor = _green_diagonal(a, b, c, z, _PRECISIONS[precision], limit)
    return green


@tc.errstate(all="ignore")  # a pivot may be zero where the result is finite
@tc.cache_graph
def _green_diagonal(
    a: tc.Tensor, b: tc.Tensor, c: tc.Tensor, z: tc.Tensor, real: tc.DType, clip: tc.Tensor | None
) -> tc.Tensor:
    batch = _batch_shape(a, b, c, z)
    dtype = tc.result_type(a, b, c, z if z.ndim else tc.complex64, tc.complex64)
    if a.shape[-1] == 0:
        return tc.zeros((*batch, 0), dtype=dtype, device=a.device)

    a, b, c, z = (x.astype(tc.result_type(real, 1j) if x.dtype.kind == "c" else real) for x in (a, b, c, z))
    d = (a - z[..., None]).astype(tc.result_type(a, b, c, z))
    d, b, c = (tc.broadcast_to(x, (*batch, x.shape[-1])) for x in (d, b, c))
    if clip is None:
        green: tc.Tensor = inverse_diagonal(d, times(b, c))
    else:
        d, b, c = map(_with_finite_gradient, (d, b, c))
        green = _clipped(inverse_diagonal(d, times(b, c)), clip)
    return green.astype(dtype)


def _batch_shape(a: tc.Tensor, b: tc.Tensor, c: tc.Tensor, z: tc.Tensor) -> tuple[int, ...]:
    if 0 in (a.ndim, b.ndim, c.ndim):
        raise ValueError(
            f"green_diagonal: a, b and c need an axis, and have the shapes {a.shape}, {b.shape}, {c.shape}"
        )
    length, wanted = a.shape[-1], max(a.shape[-1] - 1, 0)
    if b.shape[-1] != wanted or c.shape[-1] != wanted:
        raise ValueError(
            f"green_diagonal: a has length {length}, so b and c need length {wanted}, "
            f"and they have {b.shape[-1]} and {c.shape[-1]}"
        )
    batches = [a.shape[:-1], b.shape[:-1], c.shape[:-1], z.shape]
    try:
        return tc.broadcast_shapes(*batches)
    except ValueError:
        raise ValueError(
            f"green_diagonal: the batch axes of a, b and c and the shape of z, {', '.join(map(str, batches))}, "
            "do not broadcast together"
        ) from None


def _clipped(green: tc.Tensor, limit: tc.Tensor) -> tc.Tensor:
    green = tc.where(tc.isfinite(green), green, 0)
    is_over = abs(green) > limit
    return tc.where(is_over, times(green, limit / abs(tc.where(is_over, green, 1))), green)


@tc.custom_vjp
def _with_finite_gradient(x: tc.Tensor) -> tc.Tensor:
    """A row that was zeroed would otherwise pass back zero times NaN."""
    return x


_with_finite_gradient.defvjp(
    lambda x: (x, None), lambda _, cotangent: (tc.where(tc.isfinite(cotangent), cotangent, 0),)
)
