"""`det` and `slogdet`, from the LU factors, with their derivatives."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import tensorc as tc

from .batches import Tensors, each_matrix
from .elements import adjoint, conj, diagonal, identity_like, magnitude, with_diagonal
from .elimination import lu
from .operands import square_matrices
from .solving import inverse


class SlogdetResult(NamedTuple):
    """The determinant is `sign * exp(logabsdet)`."""

    sign: tc.Tensor
    logabsdet: tc.Tensor


def det(a: Any) -> tc.Tensor:
    """The determinant of each matrix.

    >>> import tensorc as tc
    >>> tc.linalg.det([[1, 2], [4, 2]]).item()
    -6.0
    """
    return _det(square_matrices("det", a))


def slogdet(a: Any) -> SlogdetResult:
    """The sign of each determinant and the logarithm of its magnitude: 0 and -inf for a singular matrix."""
    return SlogdetResult(*_slogdet(square_matrices("slogdet", a)))


def _sign_and_logarithm(pivots: tc.Tensor, is_odd: tc.Tensor) -> Tensors:
    sign, logarithm = tc.prod(tc.sign(pivots)), tc.sum(tc.log(abs(pivots)))
    return tc.where(is_odd & (sign != 0), -sign, sign), logarithm


def _product(pivots: tc.Tensor, is_odd: tc.Tensor) -> tc.Tensor:
    """By logarithms only if a partial product might leave the range of the dtype."""
    sign, logarithm = _sign_and_logarithm(pivots, is_odd)
    is_safe = tc.sum(abs(tc.log(abs(pivots)))) < -math.log(tc.finfo(pivots.dtype).smallest_normal)
    return tc.where(is_safe, tc.where(is_odd, -tc.prod(pivots), tc.prod(pivots)), sign * tc.exp(logarithm))


@tc.jit
@tc.cache_graph
def _determinants(a: tc.Tensor, as_logarithms: bool) -> Tensors:
    def of_one(a: tc.Tensor) -> Tensors:
        factors, _, is_odd = lu(a)
        pivots = diagonal(factors)
        return _sign_and_logarithm(pivots, is_odd) if as_logarithms else (_product(pivots, is_odd),)

    if a.size:
        return each_matrix(of_one, a)
    ones = tc.ones(a.shape[:-2], dtype=a.dtype, device=a.device)
    return (ones, tc.zeros_like(ones.real)) if as_logarithms else (ones,)


@tc.custom_vjp
def _det(a: tc.Tensor) -> tc.Tensor:
    return _determinants(a, False)[0]


def _det_backward(a: tc.Tensor, cotangent: tc.Tensor) -> Tensors:
    return (cotangent[..., None, None] * adjoint(_adjugate(a)),)


_det.defvjp(lambda a: (_det(a), a), _det_backward)


@tc.custom_vjp
def _adjugate(a: tc.Tensor) -> tc.Tensor:
    """The determinant times the inverse. From the same factors that is accurate even beside a singular matrix.

    So a pivot that is zero is moved by less than a rounding error.
    """

    def of_one(a: tc.Tensor) -> Tensors:
        factored, info = lu(a), tc.finfo(a.dtype)
        least = tc.maximum(float(info.eps) ** 2 * tc.max(magnitude(a)), float(info.smallest_normal) ** 0.5)
        pivots = tc.where(diagonal(factored.factors) == 0, least, diagonal(factored.factors))
        inverted = factored._replace(factors=with_diagonal(factored.factors, pivots)).solve(identity_like(a))
        return (_product(pivots, factored.is_odd) * inverted,)

    return each_matrix(of_one, a)[0] if a.size else a


def _adjugate_backward(saved: Tensors, cotangent: tc.Tensor) -> Tensors:
    adjugate, inverted = saved
    weight = tc.sum(adjugate.mT * cotangent, axis=(-2, -1), keepdims=True)
    return (weight * inverted - adjugate @ cotangent @ inverted,)


_adjugate.defvjp(lambda a: (x := _adjugate(a), (adjoint(x), adjoint(inverse(a, False)))), _adjugate_backward)


@tc.custom_vjp
def _slogdet(a: tc.Tensor) -> Tensors:
    return tuple(_determinants(a, True))


def _slogdet_backward(saved: Tensors, cotangents: Tensors) -> Tensors:
    (a, sign), (of_sign, weight) = saved, cotangents
    if a.dtype.kind == "c":
        weight = tc.complex(weight, (conj(sign) * of_sign).imag)
    return (weight[..., None, None] * adjoint(inverse(a, False)),)


_slogdet.defvjp(lambda a: (found := _slogdet(a), (a, found[0])), _slogdet_backward)
