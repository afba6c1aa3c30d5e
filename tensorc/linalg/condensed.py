"""The reductions by reflectors that come before a QR iteration: to tridiagonal, bidiagonal and Hessenberg form.

Each unitary factor is returned transposed. `e[k]` is the element that joins `d[k - 1]` and `d[k]`, and `e[0]` is zero.
"""

from __future__ import annotations

import tensorc as tc

from .batches import Tensors
from .elements import conj, diagonal, positions
from .householder import orthogonal_factor, reflect, reflector


def tridiagonal(a: tc.Tensor) -> Tensors:
    """The real d and e, and Q, of a Hermitian `a = Q T Q^H`."""

    def step(k: tc.Tensor, state: Tensors) -> Tensors:
        a, e, packed, taus = state
        v, tau, e[k] = reflector(conj(a[k - 1]), k)
        packed[k], taus[k] = v, tau
        image = tc.zeros_like(v)
        image[k:] = tau * (a[k:, k:] @ v[k:])
        w = tc.materialize(image - 0.5 * tau * tc.sum(conj(image) * v) * v)
        a[k:, k:] -= v[k:, None] * conj(w[k:]) + w[k:, None] * conj(v[k:])
        return a, e, packed, taus

    zeros = tc.zeros_like(a)
    a, e, packed, taus = tc.fori_loop(1, len(a), step, (a, zeros[0].real, zeros, zeros[0]))
    return diagonal(a).real, e, orthogonal_factor(packed, taus, len(a))


def bidiagonal(columns: tc.Tensor, width: int) -> Tensors:
    """The real d and e, `width` columns of Q, and P, of `a = Q B P^H`. There are no more columns than rows."""
    n = len(columns)

    def from_left(k: tc.Tensor | int, columns: tc.Tensor, d: tc.Tensor, taus: tc.Tensor) -> None:
        v, tau, d[k] = reflector(columns[k], k)
        columns[k], taus[k] = v, tau
        reflect(columns, k + 1, k, v, conj(tau))

    def step(k: tc.Tensor, state: Tensors) -> Tensors:
        columns, d, e, left_taus, packed, right_taus = state
        from_left(k - 1, columns, d, left_taus)
        v, tau, e[k] = reflector(conj(columns[:, k - 1]), k)
        packed[k], right_taus[k] = v, tau
        columns[k:, k:] -= (tau * conj(v[k:]))[:, None] * (v[k:] @ columns[k:, k:])
        return state

    zeros = tc.zeros((n, n), dtype=columns.dtype, device=columns.device)
    state = columns, zeros[0].real, zeros[0].real, zeros[0], zeros, zeros[0]
    columns, d, e, left_taus, packed, right_taus = tc.fori_loop(1, n, step, state)
    from_left(n - 1, columns, d, left_taus)
    return d, e, orthogonal_factor(columns, left_taus, width), orthogonal_factor(packed, right_taus, n)


def hessenberg(a: tc.Tensor) -> Tensors:
    """H and Q of `a = Q H Q^H`, where H is zero below its subdiagonal."""

    def step(k: tc.Tensor, state: Tensors) -> Tensors:
        columns, packed, taus = state
        v, tau, beta = reflector(columns[k - 1], k)
        packed[k], taus[k] = v, tau
        columns[k - 1, k:] = tc.where(positions(v) == k, beta, 0)[k:]
        reflect(columns, k, k, v, conj(tau))
        columns[k:] -= (tau * conj(v[k:]))[:, None] * (v[k:] @ columns[k:])
        return state

    zeros = tc.zeros_like(a)
    columns, packed, taus = tc.fori_loop(1, len(a), step, (a.T, zeros, zeros[0]))
    return columns.T, orthogonal_factor(packed, taus, len(a))
