"""The matrix exponential, by scaling and squaring, with its derivative."""

from __future__ import annotations

import math
from typing import Any

import tensorc as tc

from .batches import Tensors, each_matrix
from .elements import adjoint, diagonal, identity_like, scaled, with_diagonal
from .elimination import lu
from .operands import square_matrices

_APPROXIMANTS = {32: (7, 3.9), 64: (13, 4.25)}
"""For the bits of a real number: the degree of a Pade approximant, and up to which norm its error is a rounding's."""


def expm(a: Any, /) -> tc.Tensor:
    """The exponential of each matrix. That of one which holds an infinity or NaN is NaN.

    >>> import tensorc as tc
    >>> tc.linalg.expm([[0, 2], [0, 0]]).round(9).tolist()
    [[1.0, 2.0], [0.0, 1.0]]
    """
    x = square_matrices("expm", a)
    return _expm(x, x.shape[-1]) if x.size else x.copy()


def _norm(x: tc.Tensor) -> tc.Tensor:
    return tc.max(tc.sum(abs(x), axis=0))


def _halvings(size: tc.Tensor) -> tc.Tensor:
    """How many bring a norm within the approximant's reach."""
    reach = _APPROXIMANTS[tc.finfo(size.dtype).bits][1]
    return tc.where(tc.isfinite(size) & (size > reach), tc.ceil(tc.log2(size / reach)), 0)


def _approximant(a: tc.Tensor, even: Tensors) -> tc.Tensor:
    """Pade's, from the powers 0, 2, 4 and 6. It is I + 2 inv(v - u) u, for the odd part u and the even part v."""
    degree = _APPROXIMANTS[tc.finfo(a.dtype).bits][0]
    coefficients = [math.comb(degree, k) / math.perm(2 * degree, k) for k in range(degree + 1)]

    def polynomial(weights: list[float]) -> tc.Tensor:
        low = sum((weight * x for weight, x in zip(weights[1:4], even[1:])), weights[0] * even[0])
        return low + even[3] @ polynomial([0, *weights[4:]]) if weights[4:] else low

    u, v = a @ polynomial(coefficients[1::2]), polynomial(coefficients[::2])
    return even[0] + 2 * lu(v - u).solve(u)


def _exponential(a: tc.Tensor, side: int) -> tc.Tensor:
    """The roots of the norms of powers decide the scaling, as Al-Mohy and Higham advise: the norm itself overscales."""
    most = _halvings(_norm(a[:side, :side]))
    small = scaled(a, 0.5**most)
    second = small @ small
    fourth = second @ second
    sixth = fourth @ second
    size = tc.maximum(_norm(fourth[:side, :side]) ** (1 / 4), _norm(sixth[:side, :side]) ** (1 / 6))
    spared = tc.minimum(most - _halvings(size * 2**most), tc.finfo(a.dtype).maxexp // 8)
    powers = [scaled(x, 2 ** (spared * k)) for k, x in ((1, small), (2, second), (4, fourth), (6, sixth))]
    return _squared(_approximant(powers[0], (identity_like(a), *powers[1:])), most - spared, a, side)


def _squared(x: tc.Tensor, times: tc.Tensor, a: tc.Tensor, side: int) -> tc.Tensor:
    """If `a` is triangular, each square gets its diagonal anew: scaling rounds slow rates away beside fast ones."""
    is_triangular = ~(tc.any(tc.triu(a[:side, :side], 1)) & tc.any(tc.tril(a[:side, :side], -1)))

    def step(state: Tensors) -> Tensors:
        square, left = state[0] @ state[0], state[1] - 1
        return tc.where(is_triangular, with_diagonal(square, tc.exp(scaled(diagonal(a), 0.5**left))), square), left

    return tc.while_loop(lambda state: state[1] > 0, step, (x, times))[0]


@tc.cache_graph
def _exponentials(a: tc.Tensor, side: int) -> tc.Tensor:
    """Only the first `side` rows and columns decide how a matrix is scaled."""
    return each_matrix(lambda a: (_exponential(a, side),), a)[0]


def _expm_backward(side: int, a: tc.Tensor, cotangent: tc.Tensor) -> Tensors:
    """The derivative along E is a corner of the exponential of [[A, E], [0, A]]."""
    n, a = a.shape[-1], adjoint(a)
    rows = [tc.concat(pair, axis=-1) for pair in ((a, cotangent), (tc.zeros_like(a), a))]
    return (_expm(tc.concat(rows, axis=-2), side)[..., :n, n:],)


_expm = tc.custom_vjp(tc.jit(lambda a, side: _exponentials(a, int(side))), nondiff_argnums=1)
_expm.defvjp(lambda a, side: (_expm(a, side), a), _expm_backward)
