"""`eigh`, `eig` and their eigenvalues alone, with their derivatives."""

from __future__ import annotations

from typing import Any, NamedTuple

import tensorc as tc

from . import qr_iteration, schur
from .batches import Tensors, each_matrix
from .condensed import tridiagonal
from .elements import (
    adjoint,
    diagonal,
    hermitian,
    magnitude,
    onto_lower,
    over_gaps,
    power_of_two,
    scaled,
    with_diagonal,
)
from .operands import fail_if, square_matrices
from .solving import solve

_DIVERGED = "Eigenvalues did not converge; the matrix may hold an infinity or NaN"


class EighResult(NamedTuple):
    """Real eigenvalues in ascending order, and orthonormal eigenvectors as columns."""

    eigenvalues: tc.Tensor
    eigenvectors: tc.Tensor


class EigResult(NamedTuple):
    """Complex eigenvalues in no order, and eigenvectors as columns of length 1."""

    eigenvalues: tc.Tensor
    eigenvectors: tc.Tensor


def eigh(a: Any, UPLO: str = "L") -> EighResult:
    """The eigenvalues and eigenvectors of the Hermitian matrix that has this lower, or for "U" upper, triangle.

    >>> import tensorc as tc
    >>> tc.linalg.eigh([[2, 1], [1, 2]]).eigenvalues.round(9).tolist()
    [1.0, 3.0]
    """
    return EighResult(*_eigh(_lower("eigh", a, UPLO)))


def eigvalsh(a: Any, UPLO: str = "L") -> tc.Tensor:
    """The eigenvalues of `eigh`, without the work for its eigenvectors."""
    return _eigvalsh(_lower("eigvalsh", a, UPLO))


def eig(a: Any) -> EigResult:
    """The eigenvalues and right eigenvectors of any square matrix. Both are complex, even where they are real.

    The largest element of each eigenvector is real and positive.
    """
    values, vectors = _eig(square_matrices("eig", a))
    return EigResult(values, _with_real_peaks(vectors) if vectors.size else vectors)


def eigvals(a: Any) -> tc.Tensor:
    """The eigenvalues of `eig`, without the work for its eigenvectors."""
    return _eigvals(square_matrices("eigvals", a))


def _lower(name: str, a: Any, triangle: str) -> tc.Tensor:
    if triangle not in ("L", "U", "l", "u"):
        raise ValueError(f"{name}: UPLO must be 'L' or 'U', not {triangle!r}")
    x = square_matrices(name, a)
    return x if triangle in "Ll" else adjoint(x)


@tc.jit
@tc.cache_graph
def _hermitian_eigenpairs(a: tc.Tensor, has_vectors: bool) -> Tensors:
    def of_one(a: tc.Tensor) -> Tensors:
        size = power_of_two(tc.max(magnitude(tc.tril(a))))
        d, e, q = tridiagonal(scaled(hermitian(a), 1 / size))
        values, _, vectors = qr_iteration.eigenvalues(qr_iteration.Band(d, e, (q,) * has_vectors))
        order = qr_iteration.ascending(values)
        values, *rows = (tc.take(x, order, axis=0, mode="clip") for x in (values, *vectors))
        return values * size, *(x.T for x in rows)

    found = each_matrix(of_one, a) if a.size else (diagonal(a).real.copy(), a.copy())[: 1 + has_vectors]
    return tc.any(tc.isnan(found[0])), *found


@tc.custom_vjp
def _eigh(a: tc.Tensor) -> Tensors:
    has_failed, values, vectors = _hermitian_eigenpairs(a, True)
    fail_if(has_failed, _DIVERGED)
    return values, vectors


def _eigh_backward(saved: Tensors, cotangents: Tensors) -> Tensors:
    (values, vectors), (of_values, of_vectors) = saved, cotangents
    inner = with_diagonal(over_gaps(adjoint(vectors) @ of_vectors, values), of_values)
    return (onto_lower(vectors @ inner @ adjoint(vectors)),)


_eigh.defvjp(lambda a: (found := _eigh(a), found), _eigh_backward)


@tc.custom_vjp
def _eigvalsh(a: tc.Tensor) -> tc.Tensor:
    has_failed, values = _hermitian_eigenpairs(a, False)
    fail_if(has_failed, _DIVERGED)
    return values


_eigvalsh.defvjp(_eigh, lambda vectors, cotangent: (onto_lower(vectors * cotangent[..., None, :] @ adjoint(vectors)),))


@tc.jit
@tc.cache_graph
def _general_eigenpairs(a: tc.Tensor, has_vectors: bool) -> Tensors:
    if a.size:
        found = each_matrix(schur.eigenpairs if has_vectors else lambda a: (schur.eigenvalues(a),), a)
    else:
        found = tuple(x.astype(tc.result_type(a.dtype, tc.complex64)) for x in (diagonal(a), a)[: 1 + has_vectors])
    return tc.any(tc.isnan(found[0])), *found


@tc.jit
def _with_real_peaks(vectors: tc.Tensor) -> tc.Tensor:
    is_peak = (
        tc.argmax(abs(vectors), axis=-2, keepdims=True) == tc.arange(vectors.shape[-1], device=vectors.device)[:, None]
    )
    peaks = tc.sum(tc.where(is_peak, vectors, 0), axis=-2, keepdims=True)
    return tc.where(is_peak, abs(peaks), vectors * scaled(peaks.conj(), 1 / abs(peaks)))


@tc.custom_vjp
def _eig(a: tc.Tensor) -> Tensors:
    has_failed, values, vectors = _general_eigenpairs(a, True)
    fail_if(has_failed, _DIVERGED)
    return values, vectors


def _from_eigenbasis(a: tc.Tensor, vectors: tc.Tensor, inner: tc.Tensor) -> Tensors:
    """The gradient of `a`, from that of inv(V) a V."""
    gradient = solve(adjoint(vectors), inner @ adjoint(vectors))
    return (gradient if a.dtype.kind == "c" else gradient.real,)


def _eig_backward(saved: Tensors, cotangents: Tensors) -> Tensors:
    (a, values, vectors), (of_values, of_vectors) = saved, cotangents
    projected = adjoint(vectors) @ of_vectors
    projected = projected - adjoint(vectors) @ vectors * diagonal(projected).real[..., None, :]  # lengths stay 1
    return _from_eigenbasis(a, vectors, with_diagonal(over_gaps(projected, values), of_values))


_eig.defvjp(lambda a: (found := _eig(a), (a, *found)), _eig_backward)


@tc.custom_vjp
def _eigvals(a: tc.Tensor) -> tc.Tensor:
    has_failed, values = _general_eigenpairs(a, False)
    fail_if(has_failed, _DIVERGED)
    return values


def _eigvals_backward(saved: Tensors, cotangent: tc.Tensor) -> Tensors:
    a, vectors = saved
    return _from_eigenbasis(a, vectors, with_diagonal(tc.zeros_like(vectors), cotangent))


_eigvals.defvjp(lambda a: ((found := _eig(a))[0], (a, found[1])), _eigvals_backward)
