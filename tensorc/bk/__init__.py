"""BK-Core: Green's functions of tridiagonal and block-tridiagonal matrices, in O(N), with true gradients."""

from __future__ import annotations

from typing import Any

import tensorc as tc

from . import blocks, operands, systems
from .arithmetic import times
from .recurrences import Tensors
from .tridiagonal import inverse_diagonal, log_corner

__all__ = ["green_blocks", "green_diagonal", "log_green_corner", "solve"]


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
    real = operands.working_dtype("green_diagonal", precision)
    if clip is not None and not clip > 0:
        raise ValueError(f"green_diagonal: clip must be positive, not {clip}")
    a, b, c, z = operands.tensors(a, b, c, z)
    limit = None if clip is None else tc.asarray(clip, real, device=a.device)
    green: tc.Tensor = _green_diagonal(a, b, c, z, real, limit)
    return green


def log_green_corner(a: Any, b: Any, c: Any, z: Any, *, precision: str = "double") -> tc.Tensor:
    """The complex logarithm of G[0, N - 1], where G is (T - zI)^-1, for the arguments of `green_diagonal`.

    It is finite however far G itself would underflow, and -inf if a `b` is zero. Its imaginary part is within +-pi.
    For G[N - 1, 0], exchange `b` and `c`.

    >>> import tensorc as tc
    >>> tc.bk.log_green_corner(tc.full(2000, 2.5), -tc.ones(1999), -tc.ones(1999), 0).real.round().item()
    -1387.0
    """
    real = operands.working_dtype("log_green_corner", precision)
    logarithm: tc.Tensor = _log_green_corner(*operands.tensors(a, b, c, z), real)
    return logarithm


def green_blocks(a: Any, b: Any, c: Any, z: Any, *, precision: str = "double") -> tc.Tensor:
    """The diagonal blocks of (T - zI)^-1, where T has the blocks `a` (..., N, m, m) on its diagonal.

    `b[i]` is the block (i, i + 1) and `c[i]` the block (i + 1, i); both are (..., N - 1, m, m). Batch axes, dtypes and
    `precision` are as in `green_diagonal`. Any block may be singular. If T - zI is, it gives NaN or huge values.

    >>> import tensorc as tc
    >>> tc.bk.green_blocks([[[1, 2], [2, 1]]] * 2, [2 * tc.eye(2)], [tc.eye(2)], 0).real[0].round(3).tolist()
    [[0.714, -0.286], [-0.286, 0.714]]
    """
    real = operands.working_dtype("green_blocks", precision)
    green: tc.Tensor = _green_blocks(*operands.tensors(a, b, c, z), real)
    return green


def solve(a: Any, b: Any, c: Any, z: Any, right: Any, *, precision: str = "double") -> tc.Tensor:
    """The x of (T - zI) x = right, for T as `green_diagonal` takes it and `right` (..., N).

    With the blocks of `green_blocks`, `right` is (..., N, m). Its batch axes broadcast with the others, and the result
    is complex, as theirs are. Zero pivots are no special case. A singular matrix gives inf, NaN or huge values.

    >>> import tensorc as tc
    >>> tc.bk.solve([0, 0], [1], [2], 0, [3, 4]).real.tolist()
    [2.0, 3.0]
    """
    real = operands.working_dtype("solve", precision)
    x: tc.Tensor = _solve(*operands.tensors(a, b, c, z, right), real)
    return x


@tc.errstate(all="ignore")  # a pivot may be zero where the result is finite
@tc.cache_graph
def _green_diagonal(
    a: tc.Tensor, b: tc.Tensor, c: tc.Tensor, z: tc.Tensor, real: tc.DType, clip: tc.Tensor | None
) -> tc.Tensor:
    batch, dtype = operands.batch_of_diagonals("green_diagonal", a, b, c, z), operands.result_dtype(z, a, b, c)
    if a.shape[-1] == 0:
        return tc.zeros((*batch, 0), dtype=dtype, device=a.device)

    d, b, c = _diagonals(batch, *operands.in_precision(real, a, b, c, z))
    if clip is None:
        green: tc.Tensor = inverse_diagonal(d, times(b, c))
    else:
        d, b, c = map(_with_finite_gradient, (d, b, c))
        green = _clipped(inverse_diagonal(d, times(b, c)), clip)
    return green.astype(dtype)


@tc.errstate(all="ignore")
@tc.cache_graph
def _log_green_corner(a: tc.Tensor, b: tc.Tensor, c: tc.Tensor, z: tc.Tensor, real: tc.DType) -> tc.Tensor:
    batch, dtype = operands.batch_of_diagonals("log_green_corner", a, b, c, z), operands.result_dtype(z, a, b, c)
    if a.shape[-1] == 0:
        raise ValueError("log_green_corner: a has length 0, and an empty matrix has no corner")
    d, b, c = _diagonals(batch, *operands.in_precision(real, a, b, c, z))
    logarithm: tc.Tensor = log_corner(d, times(b, c), b)
    return logarithm.astype(dtype)


@tc.errstate(all="ignore")
@tc.cache_graph
def _green_blocks(a: tc.Tensor, b: tc.Tensor, c: tc.Tensor, z: tc.Tensor, real: tc.DType) -> tc.Tensor:
    batch, dtype = operands.batch_of_blocks("green_blocks", a, b, c, z), operands.result_dtype(z, a, b, c)
    if 0 in (shape := (*batch, *a.shape[-3:])):
        return tc.zeros(shape, dtype=dtype, device=a.device)
    if a.shape[-1] == 1:
        green: tc.Tensor = _green_diagonal(a[..., 0, 0], b[..., 0, 0], c[..., 0, 0], z, real, None)
        return green[..., None, None]
    a, b, c, z = operands.in_precision(real, a, b, c, z)
    z = z.astype(tc.result_type(a, b, c, z))
    return blocks.inverse_blocks(a, b, c, z).astype(dtype)


@tc.errstate(all="ignore")
@tc.cache_graph
def _solve(a: tc.Tensor, b: tc.Tensor, c: tc.Tensor, z: tc.Tensor, right: tc.Tensor, real: tc.DType) -> tc.Tensor:
    if operands.has_blocks(a, b):
        batch, unknowns = operands.batch_of_blocks("solve", a, b, c, z), a.shape[-3:-1]
    else:
        batch, unknowns = operands.batch_of_diagonals("solve", a, b, c, z), a.shape[-1:]
        a, b, c = (x[..., None, None] for x in (a, b, c))
    batch, dtype = operands.batch_of_system(batch, unknowns, right), operands.result_dtype(z, a, b, c, right)
    if 0 in (shape := batch + unknowns):
        return tc.zeros(shape, dtype=dtype, device=a.device)

    a, b, c, z, right = operands.in_precision(real, a, b, c, z, right)
    shift = tc.where(tc.eye(a.shape[-1], dtype=tc.bool, device=a.device), z[..., None, None, None], 0)
    d = (a - shift).astype(tc.result_type(a, b, c, z))
    d, b, c = (tc.broadcast_to(x, batch + x.shape[-3:]) for x in (d, b, c))
    x: tc.Tensor = systems.solution(d, b, c, tc.broadcast_to(right, shape).reshape(d.shape[:-1]))
    return x.reshape(shape).astype(dtype)


def _diagonals(batch: tuple[int, ...], a: tc.Tensor, b: tc.Tensor, c: tc.Tensor, z: tc.Tensor) -> Tensors:
    """Those of T - zI, for each matrix of the batch."""
    d = (a - z[..., None]).astype(tc.result_type(a, b, c, z))
    return tuple(tc.broadcast_to(x, (*batch, x.shape[-1])) for x in (d, b, c))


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
