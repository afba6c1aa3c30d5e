"""Square systems: `solve`, `inv`, `solve_triangular` and `cholesky`, with their derivatives."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from numpy.linalg import LinAlgError

import tensorc as tc

from . import elimination
from .batches import Tensors, each_matrix
from .elements import adjoint, diagonal, hermitian, identity_like, onto_lower
from .operands import fail_if, floats, require_square, square_matrices, tensors
from .substitution import substitute


def solve(a: Any, b: Any) -> tc.Tensor:
    """The x of `a @ x = b`, by LU with partial pivoting. `b` is one vector, or matrices whose batch axes broadcast.

    A singular matrix is a `LinAlgError`.

    >>> import tensorc as tc
    >>> tc.linalg.solve([[2, 1], [1, 3]], [4, 7]).tolist()
    [1.0, 2.0]
    """
    return _as_system("solve", _solve, a, b)


def solve_triangular(
    a: Any, b: Any, trans: int | str = 0, lower: bool = False, unit_diagonal: bool = False
) -> tc.Tensor:
    """The x of `a @ x = b`, where only one triangle of `a` is read. The arguments are SciPy's.

    `trans` is "N", "T" or "C" (or 0, 1 or 2), for `a`, its transpose or its conjugate transpose.
    """
    if trans not in (0, 1, 2, "N", "T", "C"):
        raise ValueError(f"solve_triangular: trans={trans!r} is unknown; choose from 'N', 'T', 'C', 0, 1 and 2")
    a, b = floats("solve_triangular", a, b)
    require_square("solve_triangular", a)
    if trans not in (0, "N"):
        a, lower = a.mT if trans in (1, "T") else adjoint(a), not lower
    return _as_system("solve_triangular", lambda a, b: _substitute(a, b, bool(lower), bool(unit_diagonal)), a, b)


def inv(a: Any) -> tc.Tensor:
    """The inverse of each matrix. A singular one is a `LinAlgError`."""
    return inverse(square_matrices("inv", a), True)


def cholesky(a: Any, /, *, upper: bool = False) -> tc.Tensor:
    """The lower triangular L of `a = L @ L.conj().mT`, or with `upper` its conjugate transpose.

    Only that triangle of `a` is read. A matrix that is not positive definite is a `LinAlgError`.
    """
    x = square_matrices("cholesky", a)
    return _cholesky(x.mT).mT if upper else _cholesky(x)


def tensorsolve(a: Any, b: Any, axes: Sequence[int] | None = None) -> tc.Tensor:
    """The x of `tensordot(a, x, x.ndim) = b`, after these `axes` of `a` have been moved to the end."""
    a, b = tensors(a, b)
    a = a if axes is None else tc.moveaxis(a, tuple(axes), tuple(range(-len(axes), 0)))
    shape = a.shape[b.ndim :]
    if a.size != (side := math.prod(shape)) ** 2:
        raise LinAlgError(f"tensorsolve: the first {b.ndim} axes of {a.shape} must be as large as the others together")
    return solve(a.reshape(side, side), b.ravel()).reshape(shape)


def tensorinv(a: Any, ind: int = 2) -> tc.Tensor:
    """The inverse for `tensordot(inverse, a, ind)`."""
    if ind <= 0:
        raise ValueError(f"tensorinv: ind must be positive, not {ind}")
    (a,) = tensors(a)
    rows, columns = a.shape[:ind], a.shape[ind:]
    return inv(a.reshape(math.prod(rows), math.prod(columns))).reshape(columns + rows)


def _as_system(name: str, solver: Callable[[tc.Tensor, tc.Tensor], tc.Tensor], a: Any, b: Any) -> tc.Tensor:
    """Give `solver` matrices with the same batch axes. One matrix takes the whole batch of `b` as columns."""
    a, b = floats(name, a, b)
    require_square(name, a)
    if not b.ndim or b.shape[-min(b.ndim, 2)] != a.shape[-1]:
        advice = "; for a batch of vectors write b[..., None]" * (b.ndim > 1 and b.shape == a.shape[:-1])
        raise ValueError(f"{name}: a has the shape {a.shape}, so b needs {a.shape[-1]} rows, and is {b.shape}{advice}")
    if b.ndim == 1:
        return _as_system(name, solver, a, b[:, None])[..., 0]
    if a.ndim == 2 < b.ndim:
        columns = tc.moveaxis(b, -2, 0)
        solved = solver(a, columns.reshape(len(a), math.prod(columns.shape[1:])))
        return tc.moveaxis(solved.reshape(columns.shape), 0, -2)
    batch = tc.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    return solver(*(tc.broadcast_to(x, batch + x.shape[-2:]) for x in (a, b)))


def _by_lu(a: tc.Tensor, b: tc.Tensor | None = None) -> Tensors:
    factored = elimination.lu(a)
    return factored.solve(identity_like(a) if b is None else b), tc.any(diagonal(factored.factors) == 0)


@tc.jit
@tc.cache_graph
def _solved(*operands: tc.Tensor) -> Tensors:
    """The solutions, or the inverses if there is no second operand, and whether any matrix is singular."""
    x, is_singular = each_matrix(_by_lu, *operands)
    return x, tc.any(is_singular)


@tc.custom_vjp
def _solve(a: tc.Tensor, b: tc.Tensor) -> tc.Tensor:
    if not b.size:
        return tc.zeros_like(b)
    x, is_singular = _solved(a, b)
    fail_if(is_singular, "Singular matrix")
    return x


def _solve_backward(saved: Tensors, cotangent: tc.Tensor) -> Tensors:
    a, x = saved
    of_b = _solve(adjoint(a), cotangent)
    return -(of_b @ adjoint(x)), of_b


_solve.defvjp(lambda a, b: (x := _solve(a, b), (a, x)), _solve_backward)


def _inverse(a: tc.Tensor, is_checked: bool) -> tc.Tensor:
    """Unless it is checked, that of a singular matrix is not finite."""
    if not a.size:
        return tc.zeros_like(a)
    x, is_singular = _solved(a)
    if is_checked:
        fail_if(is_singular, "Singular matrix")
    return x


inverse = tc.custom_vjp(_inverse, nondiff_argnums=1)
inverse.defvjp(lambda a, is_checked: (x := inverse(a, is_checked), adjoint(x)), lambda _, x, given: (-(x @ given @ x),))


@tc.jit
@tc.cache_graph
def _substituted(a: tc.Tensor, b: tc.Tensor, lower: bool, unit: bool) -> Tensors:
    (x,) = each_matrix(lambda a, b: (substitute(a, b, lower=lower, unit=unit),), a, b)
    return x, tc.any(diagonal(a) == 0)


def _substitute_checked(a: tc.Tensor, b: tc.Tensor, lower: bool, unit: bool) -> tc.Tensor:
    if not b.size:
        return tc.zeros_like(b)
    x, is_singular = _substituted(a, b, lower, unit)
    if not unit:
        fail_if(is_singular, "Singular matrix: a triangular one has a zero on its diagonal")
    return x


def _substitute_backward(lower: bool, unit: bool, saved: Tensors, cotangent: tc.Tensor) -> Tensors:
    a, x = saved
    of_b = _substitute(adjoint(a), cotangent, not lower, unit)
    of_a = -(of_b @ adjoint(x))
    return tc.tril(of_a, k=-unit) if lower else tc.triu(of_a, k=+unit), of_b


_substitute = tc.custom_vjp(_substitute_checked, nondiff_argnums=(2, 3))
_substitute.defvjp(lambda a, b, lower, unit: (x := _substitute(a, b, lower, unit), (a, x)), _substitute_backward)


@tc.jit
@tc.cache_graph
def _cholesky_factors(a: tc.Tensor) -> Tensors:
    def factor(a: tc.Tensor) -> Tensors:
        found, has_failed = elimination.cholesky(a)
        return tc.tril(found), has_failed

    lower, has_failed = each_matrix(factor, a)
    return lower, tc.any(has_failed)


@tc.custom_vjp
def _cholesky(a: tc.Tensor) -> tc.Tensor:
    if not a.size:
        return tc.zeros_like(a)
    lower, has_failed = _cholesky_factors(a)
    fail_if(has_failed, "Matrix is not positive definite")
    return lower


def _cholesky_backward(lower: tc.Tensor, cotangent: tc.Tensor) -> Tensors:
    """From dL = L phi(inv(L) dA inv(L)^H), where phi keeps the lower triangle and half the diagonal."""
    upper = adjoint(lower)
    inner = hermitian(upper @ tc.tril(cotangent)) / 2
    half_solved = _substitute(upper, inner, False, False)
    return (onto_lower(_substitute(upper, adjoint(half_solved), False, False)),)


_cholesky.defvjp(lambda a: (lower := _cholesky(a), lower), _cholesky_backward)
