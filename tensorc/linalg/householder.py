"""Householder reflectors H = I - tau v v^H, with LAPACK's signs.

They act on a matrix that is stored transposed, so that each of its columns is contiguous.
"""

from __future__ import annotations

from typing import NamedTuple

import tensorc as tc

from .batches import BLOCK, Tensors, blocks_of, padded, panels_of
from .elements import abs_squared, adjoint, conj, magnitude, positions, power_of_two, scaled, with_diagonal
from .substitution import substitute


class Reflector(NamedTuple):
    """H^H maps a column to a real `beta`, with zeros after it."""

    v: tc.Tensor
    tau: tc.Tensor
    beta: tc.Tensor


def reflector(x: tc.Tensor, k: tc.Tensor | int) -> Reflector:
    """The one for `x[k:]`. It is scaled first, so that no square overflows or underflows."""
    at = positions(x)
    size = power_of_two(tc.max(tc.where(at >= k, magnitude(x), 0)))
    x = tc.materialize(scaled(x, 1 / size))
    alpha, tail = x[k], tc.sum(tc.where(at > k, abs_squared(x), 0))
    is_identity = (tail == 0) & (alpha == alpha.real)
    beta = tc.where(is_identity, alpha.real, -tc.copysign(tc.sqrt(abs_squared(alpha) + tail), alpha.real))
    tau, factor = (tc.where(is_identity, 0, y) for y in (scaled(beta - alpha, 1 / beta), 1 / (alpha - beta)))
    return Reflector(*map(tc.materialize, (tc.where(at > k, x * factor, at == k), tau, beta * size)))


def reflect(columns: tc.Tensor, first: tc.Tensor | int, k: tc.Tensor | int, v: tc.Tensor, tau: tc.Tensor) -> None:
    """Apply H to `columns[first:]`, in place. `v` is zero before `k`."""
    columns[first:, k:] -= (tau * (columns[first:, k:] @ conj(v[k:])))[:, None] * v[k:]


def qr(columns: tc.Tensor) -> Tensors:
    """Each column of R followed by the rest of its v, and each tau."""
    return _qr_of_panel(columns, 0) if min(columns.shape) <= BLOCK else _qr_by_blocks(columns)


def _qr_of_panel(columns: tc.Tensor, start: tc.Tensor | int) -> Tensors:
    """For columns whose diagonal begins at row `start`."""

    def step(j: tc.Tensor, state: Tensors) -> Tensors:
        (columns, taus), k = state, start + j
        v, taus[j], beta = found = reflector(columns[j], k)
        columns[j, k:] = tc.where(positions(v) == k, beta, v)[k:]
        reflect(columns, j + 1, k, v, conj(found.tau))
        return columns, taus

    taus = tc.zeros(min(columns.shape), dtype=columns.dtype, device=columns.device)
    return tuple(tc.fori_loop(0, len(taus), step, (columns, taus)))


def _qr_by_blocks(columns: tc.Tensor) -> Tensors:
    (n, m), (count, side) = columns.shape, panels_of(columns.T)

    def step(number: tc.Tensor, state: Tensors) -> Tensors:
        (columns, taus), start = state, number * side
        block = slice(start, start + side)
        panel, own = _qr_of_panel(columns[block], start)
        columns[block], taus[block] = panel, own
        vectors = _vectors(panel, start)
        _reflect_by_block(columns, start + side, start, vectors, conj(_block_factor(vectors, own)))
        return columns, taus

    taus = tc.zeros(count * side, dtype=columns.dtype, device=columns.device)
    whole, taus = tc.fori_loop(0, count, step, (padded(columns, max(n, len(taus)), max(m, len(taus))), taus))
    return whole[:n, :m], taus[: min(n, m)]


def _vectors(packed: tc.Tensor, start: tc.Tensor | int) -> tc.Tensor:
    """The v of each row, without the R before it."""
    k = start + positions(packed.T)[:, None]
    return tc.where(positions(packed) > k, packed, positions(packed) == k)


def _block_factor(vectors: tc.Tensor, taus: tc.Tensor) -> tc.Tensor:
    """The triangular T for which the product of these reflectors is I - V T V^H."""
    gram = conj(vectors) @ vectors.T
    return substitute(taus[:, None] * gram, with_diagonal(tc.zeros_like(gram), taus), lower=False, unit=True)


def _reflect_by_block(columns: tc.Tensor, first: tc.Tensor, k: tc.Tensor, vectors: tc.Tensor, t: tc.Tensor) -> None:
    """As `reflect`, for I - V t^T V^H."""
    columns[first:, k:] -= (columns[first:] @ adjoint(vectors)) @ (t @ vectors)[:, k:]


def orthogonal_factor(packed: tc.Tensor, taus: tc.Tensor, width: int) -> tc.Tensor:
    """The first `width` columns of the product of the reflectors, of which number k begins at position k of row k."""
    if len(taus) > BLOCK:
        return _orthogonal_factor_by_blocks(packed, taus, width)

    def step(number: tc.Tensor, columns: tc.Tensor) -> tc.Tensor:
        k = len(taus) - 1 - number
        reflect(columns, k, k, tc.where(positions(packed) == k, 1, packed[k]), taus[k])
        return columns

    return tc.fori_loop(0, len(taus), step, tc.eye(width, packed.shape[1], dtype=taus.dtype, device=taus.device))


def _orthogonal_factor_by_blocks(packed: tc.Tensor, taus: tc.Tensor, width: int) -> tc.Tensor:
    m, (count, side) = packed.shape[1], blocks_of(len(taus))
    packed, taus = padded(packed[: len(taus)], count * side, m), tc.pad(taus, (0, count * side - len(taus)))

    def step(number: tc.Tensor, columns: tc.Tensor) -> tc.Tensor:
        start = side * (count - 1 - number)
        vectors = _vectors(packed[start : start + side], start)
        _reflect_by_block(columns, start, start, vectors, _block_factor(vectors, taus[start : start + side]).T)
        return columns

    return tc.fori_loop(0, count, step, tc.eye(width, m, dtype=taus.dtype, device=taus.device))
