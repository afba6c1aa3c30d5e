"""`lstsq`, `pinv` and `matrix_rank`, from the singular values that are not negligible."""

from __future__ import annotations

from typing import Any

from numpy.linalg import LinAlgError

import tensorc as tc

from . import elements
from .batches import Tensors
from .elements import abs_squared, adjoint
from .operands import floats, matrices, require_matrices, require_square
from .orthogonal import svd

_UNSET: Any = type("Unset", (), {"__repr__": lambda _: "<no value>"})()


def pinv(a: Any, rcond: Any = None, hermitian: bool = False, *, rtol: Any = _UNSET) -> tc.Tensor:
    """The Moore-Penrose inverse. Singular values of up to `rtol` times the largest count as zero.

    `rcond` is the same, and as in NumPy the default is 1e-15. `rtol=None` is the longer side times the dtype's eps.
    """
    x = matrices("pinv", a)
    if rcond is not None and rtol is not _UNSET:
        raise ValueError("pinv: rcond and rtol are the same, so give only one")
    if hermitian:
        require_square("pinv", x)
    tolerance = rtol if rtol is not _UNSET else 1e-15 if rcond is None else rcond
    return _pinv(elements.hermitian(x) if hermitian else x, _relative_tolerance(x, tolerance))


def matrix_rank(A: Any, tol: Any = None, hermitian: bool = False, *, rtol: Any = None) -> tc.Tensor:
    """How many singular values exceed `tol`, or `rtol` times the largest: by default the longer side times eps."""
    if tol is not None and rtol is not None:
        raise ValueError("matrix_rank: give either tol or rtol, not both")
    (x,) = floats("matrix_rank", A)
    if x.ndim < 2:
        return tc.any(x != 0).astype(tc.int64)
    values = svd(x, compute_uv=False, hermitian=hermitian)
    if tol is None:
        return tc.count_nonzero(_are_kept(values, _relative_tolerance(x, rtol)), axis=-1)
    return tc.count_nonzero(values > tc.asarray(tol, device=x.device)[..., None], axis=-1)


def lstsq(a: Any, b: Any, rcond: float | None = None) -> Tensors:
    """The shortest x that minimises `norm(a @ x - b)`, the squares of those norms, the rank and the singular values.

    As in NumPy there are no residuals unless `a` is tall and of full rank. In a batch or a trace, where a shape cannot
    depend on the rank, a tall matrix always has them.

    >>> import tensorc as tc
    >>> tc.linalg.lstsq([[0, 1], [1, 1], [2, 1]], [1, 3, 5])[0].round(9).tolist()
    [2.0, 1.0]
    """
    a, b = floats("lstsq", a, b)
    require_matrices("lstsq", a)
    if not b.ndim or b.shape[-min(b.ndim, 2)] != a.shape[-2]:
        raise LinAlgError(f"lstsq: a has the shape {a.shape}, so b needs {a.shape[-2]} rows, and is {b.shape}")
    tolerance = _relative_tolerance(a, rcond)
    tolerance = tc.where(tolerance < 0, float(tc.finfo(a.dtype).eps) / 2, tolerance)
    columns, (u, values, vh) = b[:, None] if b.ndim == 1 else b, svd(a, full_matrices=False)
    batch = tc.broadcast_shapes(a.shape[:-2], columns.shape[:-2])
    a, columns = (tc.broadcast_to(x, batch + x.shape[-2:]) for x in (a, columns))
    x = _lstsq(a, columns, tolerance, tc.stop_gradient((u, values, vh)))
    rank = tc.count_nonzero(_are_kept(values, tolerance), axis=-1).astype(tc.int32)
    residuals = tc.sum(abs_squared(columns - a @ x), axis=-2)
    if a.shape[-2] <= a.shape[-1] or (not batch and _is_known(rank < a.shape[-1])):
        residuals = residuals[..., :0]
    return x[..., 0] if b.ndim == 1 else x, residuals, rank, values


def _is_known(condition: tc.Tensor) -> bool:
    try:
        return bool(condition)
    except tc.TraceError:
        return False


def _relative_tolerance(a: tc.Tensor, given: Any) -> tc.Tensor:
    info = tc.finfo(a.dtype)
    return tc.asarray(max(a.shape[-2:]) * float(info.eps) if given is None else given, a.real.dtype, device=a.device)


def _are_kept(values: tc.Tensor, tolerance: tc.Tensor) -> tc.Tensor:
    return values > tolerance[..., None] * values[..., :1]


def _divided(rows: tc.Tensor, values: tc.Tensor, tolerance: tc.Tensor) -> tc.Tensor:
    """Each by its singular value, or zero if that is negligible."""
    are_kept = _are_kept(values, tolerance)[..., None]
    return tc.where(are_kept, rows / tc.where(are_kept, values[..., None], 1), 0)


@tc.custom_vjp
def _pinv(a: tc.Tensor, tolerance: tc.Tensor) -> tc.Tensor:
    u, values, vh = svd(a, full_matrices=False)
    return adjoint(vh) @ _divided(adjoint(u), values, tolerance)


def _pinv_backward(saved: Tensors, cotangent: tc.Tensor) -> tuple[tc.Tensor, None]:
    """Golub and Pereyra's, for a rank that stays as it is. It needs no gaps between the singular values."""
    a, inverse = saved
    if a.shape[-2] < a.shape[-1]:  # the products of the longer side with itself are avoided
        return adjoint(_pinv_backward((adjoint(a), adjoint(inverse)), adjoint(cotangent))[0]), None
    back, given = adjoint(inverse), adjoint(cotangent)
    off_range, off_rows = given - a @ (inverse @ given), given - given @ (inverse @ a)
    return off_range @ (inverse @ back) + back @ (inverse @ off_rows - cotangent @ back), None


_pinv.defvjp(lambda a, tolerance: (inverse := _pinv(a, tolerance), (a, inverse)), _pinv_backward)


@tc.custom_vjp
def _lstsq(a: tc.Tensor, b: tc.Tensor, tolerance: tc.Tensor, factors: Tensors) -> tc.Tensor:
    """One factor at a time, which unlike a product with `pinv` is backward stable."""
    u, values, vh = factors
    return adjoint(vh) @ _divided(adjoint(u) @ b, values, tolerance)


def _lstsq_backward(saved: tuple[Any, ...], cotangent: tc.Tensor) -> tuple[Any, ...]:
    """That of `pinv`, times `b`."""
    a, b, tolerance, (u, values, vh), x = saved
    adjoints = adjoint(a), tolerance, (adjoint(vh), values, adjoint(u))
    of_b = _lstsq(adjoints[0], cotangent, *adjoints[1:])
    of_a = (b - a @ x) @ adjoint(_lstsq(a, of_b, tolerance, (u, values, vh))) - of_b @ adjoint(x)
    of_a = of_a + _lstsq(adjoints[0], x, *adjoints[1:]) @ adjoint(cotangent - adjoint(a) @ of_b)
    return of_a, of_b, None, (None, None, None)


_lstsq.defvjp(lambda *operands: (x := _lstsq(*operands), (*operands, x)), _lstsq_backward)
