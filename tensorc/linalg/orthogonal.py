"""`qr`, `svd` and `svdvals`, with their derivatives."""

from __future__ import annotations

from typing import Any, NamedTuple

import tensorc as tc

from . import householder, qr_iteration
from .batches import Tensors, each_matrix
from .condensed import bidiagonal
from .eigen import eigh, eigvalsh
from .elements import (
    adjoint,
    conj,
    diagonal,
    hermitian,
    magnitude,
    over_gaps,
    power_of_two,
    reciprocal_or_zero,
    scaled,
    with_diagonal,
)
from .operands import fail_if, matrices
from .solving import solve_triangular

_MODES = ("reduced", "complete", "r", "raw")
_DIVERGED = "SVD did not converge; the matrix may hold an infinity or NaN"


class QRResult(NamedTuple):
    """The matrix is `Q @ R`."""

    Q: tc.Tensor
    R: tc.Tensor


class SVDResult(NamedTuple):
    """The matrix is `U * S @ Vh`, with the singular values in descending order."""

    U: tc.Tensor
    S: tc.Tensor
    Vh: tc.Tensor


def qr(a: Any, mode: str = "reduced") -> Any:
    """Q with orthonormal columns and the upper triangular R, by Householder reflectors and with LAPACK's signs.

    In `mode` "complete" Q is square. "r" gives R alone, and "raw" the reflectors and their factors as in NumPy.

    >>> import tensorc as tc
    >>> tc.linalg.qr([[3, 0], [4, 5]]).R.round(9).tolist()
    [[-5.0, -4.0], [0.0, 3.0]]
    """
    if mode not in _MODES:
        raise ValueError(f"qr: mode={mode!r} is unknown; choose from {', '.join(_MODES)}")
    x = matrices("qr", a)
    if mode in ("reduced", "complete"):
        return QRResult(*_qr(x, mode))
    return _r(x) if mode == "r" else _qr_factors(x, mode)


def svd(a: Any, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False) -> Any:
    """The singular value decomposition, or without `compute_uv` only S. U and Vh are square if `full_matrices`.

    A `hermitian` matrix is read from its lower triangle, and goes to `eigh`.
    """
    x = matrices("svd", a)
    if hermitian:
        return _svd_by_eigh(x, compute_uv)
    return SVDResult(*_svd(x, bool(full_matrices))) if compute_uv else _svdvals(x)


def svdvals(x: Any, /) -> tc.Tensor:
    """The singular values, in descending order."""
    return _svdvals(matrices("svdvals", x))


def _svd_by_eigh(a: tc.Tensor, has_vectors: bool) -> Any:
    if not has_vectors:
        return -tc.sort(-abs(eigvalsh(a)))
    values, vectors = eigh(a)
    order = tc.argsort(-abs(values))
    values, u = tc.take_along_axis(values, order, axis=-1), tc.take_along_axis(vectors, order[..., None, :], axis=-1)
    return SVDResult(u, abs(values), adjoint(tc.where(values[..., None, :] < 0, -u, u)))


def _identities(like: tc.Tensor, rows: int, columns: int) -> tc.Tensor:
    """The unitary factors of empty matrices."""
    eye = tc.eye(rows, columns, dtype=like.dtype, device=like.device)
    return tc.broadcast_to(eye, (*like.shape[:-2], rows, columns)).copy()


def _on_leading_columns(q: tc.Tensor, cotangent: tc.Tensor, count: int) -> Tensors:
    """The first `count` columns and their cotangent. The others only turn so as to stay orthogonal to those."""
    own, of_own = q[..., :count], cotangent[..., :count]
    return own, of_own if q.shape[-1] == count else of_own - q[..., count:] @ (adjoint(cotangent[..., count:]) @ own)


@tc.jit
@tc.cache_graph
def _qr_factors(a: tc.Tensor, mode: str) -> Tensors:
    m, n = a.shape[-2:]
    width = m if mode == "complete" else min(m, n)

    def of_one(a: tc.Tensor) -> Tensors:
        packed, taus = householder.qr(a.T)
        if mode == "raw":
            return packed, taus
        r = tc.triu(packed.T[:width])
        return (r,) if mode == "r" else (householder.orthogonal_factor(packed, taus, width).T, r)

    if a.size:
        return each_matrix(of_one, a)
    if mode == "raw":
        return a.mT.copy(), diagonal(a).copy()
    return (_identities(a, m, width), _identities(a, width, n))[mode == "r" :]


def _qr_backward(_: str, saved: Tensors, cotangents: Tensors) -> Tensors:
    """The columns of a wide matrix past its square do not change Q, and their part of R is Q^H times them."""
    (a, q, r), (of_q, of_r), k = saved, cotangents, min(saved[0].shape[-2:])
    q, of_q = _on_leading_columns(q, of_q, k)
    r, of_r, of_rest = r[..., :k, :k], tc.triu(of_r[..., :k, :k]), of_r[..., :k, k:]
    if of_rest.size:
        of_q = of_q + a[..., k:] @ adjoint(of_rest)
    inner = hermitian(r @ adjoint(of_r) - adjoint(of_q) @ q)
    of_square = adjoint(solve_triangular(r, adjoint(of_q + q @ inner)))
    return (tc.concat([of_square, q @ of_rest], axis=-1) if of_rest.size else of_square,)


_qr = tc.custom_vjp(_qr_factors, nondiff_argnums=1)
_qr.defvjp(lambda a, mode: (found := _qr(a, mode), (a, *found)), _qr_backward)


@tc.custom_vjp
def _r(a: tc.Tensor) -> tc.Tensor:
    return _qr_factors(a, "r")[0]


_r.defvjp(
    lambda a: ((found := _qr(a, "reduced"))[1], (a, *found)),
    lambda saved, cotangent: _qr_backward("reduced", saved, (tc.zeros_like(saved[1]), cotangent)),
)


def _svd_of_tall(a: tc.Tensor, width: int | None) -> Tensors:
    """S, and unless there is no `width` so many columns of U, and Vh."""
    (m, n), size = a.shape, power_of_two(tc.max(magnitude(a)))
    d, e, q, p = bidiagonal(scaled(a.T, 1 / size), width or n)
    short = q if m == n else tc.eye(n, dtype=d.dtype, device=a.device)  # rotating long rows would cost more
    d, _, vectors = qr_iteration.singular_values(qr_iteration.Band(d, e, (short, p) if width else ()))
    order = qr_iteration.ascending(-abs(d))
    d, *rows = (tc.take(x, order, axis=0, mode="clip") for x in (d, *vectors))
    if not width:
        return (abs(d) * size,)
    left = rows[0] if m == n else tc.concat([rows[0] @ q[:n], q[n:]])
    return abs(d) * size, left.T, conj(tc.where(d[:, None] < 0, -rows[1], rows[1]))


@tc.jit
@tc.cache_graph
def _svd_factors(a: tc.Tensor, has_vectors: bool, is_full: bool) -> Tensors:
    m, n = a.shape[-2:]
    width = (max if is_full else min)(m, n) if has_vectors else None

    def of_one(a: tc.Tensor) -> Tensors:
        values, *vectors = _svd_of_tall(a if m >= n else a.T, width)
        return values, *(vectors if m >= n else [x.T for x in vectors[::-1]])

    if a.size:
        found = each_matrix(of_one, a)
    else:
        rows, columns = (m, n) if is_full else (min(m, n),) * 2
        found = diagonal(a).real.copy(), *(_identities(a, m, rows), _identities(a, columns, n)) * has_vectors
    return tc.any(tc.isnan(found[0])), *found


def _checked_svd(a: tc.Tensor, is_full: bool) -> Tensors:
    has_failed, values, u, vh = _svd_factors(a, True, is_full)
    fail_if(has_failed, _DIVERGED)
    return u, values, vh


def _svd_backward(_: bool, saved: Tensors, cotangents: Tensors) -> Tensors:
    (u, s, vh), (of_u, of_s, of_vh) = saved, cotangents
    u, of_u = _on_leading_columns(u, of_u, s.shape[-1])
    v, of_v = _on_leading_columns(adjoint(vh), adjoint(of_vh), s.shape[-1])
    left, right, row = adjoint(u) @ of_u, adjoint(v) @ of_v, s[..., None, :]
    together, apart = over_gaps(left + right, s), left - right
    inner = (together + adjoint(together) + (apart - adjoint(apart)) * reciprocal_or_zero(row + row.mT)) / 2
    gradient = u @ with_diagonal(inner, diagonal(inner) + of_s) @ adjoint(v)
    if u.shape[-2] > s.shape[-1]:
        gradient = gradient + (of_u - u @ left) * reciprocal_or_zero(row) @ adjoint(v)
    if v.shape[-2] > s.shape[-1]:
        gradient = gradient + u * reciprocal_or_zero(row) @ adjoint(of_v - v @ right)
    return (gradient,)


_svd = tc.custom_vjp(_checked_svd, nondiff_argnums=1)
_svd.defvjp(lambda a, is_full: (found := _svd(a, is_full), found), _svd_backward)


@tc.custom_vjp
def _svdvals(a: tc.Tensor) -> tc.Tensor:
    has_failed, values = _svd_factors(a, False, False)
    fail_if(has_failed, _DIVERGED)
    return values


_svdvals.defvjp(
    lambda a: ((found := _svd(a, False))[1], found[::2]),
    lambda saved, cotangent: (saved[0] * cotangent[..., None, :] @ saved[1],),
)
