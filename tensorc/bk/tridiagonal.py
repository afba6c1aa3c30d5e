"""The inverse of a tridiagonal matrix by Cramer's rule: its diagonal, its corner, and its product with a vector.

The matrix has the diagonal d (..., N), with b above and c below it (..., N - 1), and k is b c. `d` is complex if any
other is. G[i, j] is the minor before i times the one after j, times the -b between them, over the determinant.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import tensorc as tc

from .arithmetic import as_gradient, multiply_add, power_of_two, reciprocal, rescaled, times
from .recurrences import Minors, Tensors, inflow, minors


class Cofactors(NamedTuple):
    leading: Minors
    trailing: Minors
    inverse_determinant: tc.Tensor
    """In the scale of the two minors together."""

    @property
    def diagonal(self) -> tc.Tensor:
        return self.leading.before * (self.trailing.before * self.inverse_determinant)

    def for_gradient(self, cotangent: tc.Tensor) -> Cofactors:
        """A singular matrix that is not used adds nothing."""
        inverse = self.inverse_determinant
        return self._replace(inverse_determinant=tc.where((cotangent == 0) & ~tc.isfinite(inverse), 0, inverse))


def _to_previous(bonds: tc.Tensor, first: int = 0) -> tc.Tensor:
    """For each position, its bond to the one before it."""
    return tc.pad(bonds, [(0, 0)] * (bonds.ndim - 1) + [(1, 0)], constant_values=first)


def _to_next(bonds: tc.Tensor) -> tc.Tensor:
    return tc.pad(bonds, [(0, 0)] * (bonds.ndim - 1) + [(0, 1)])


def _cofactors(d: tc.Tensor, k: tc.Tensor) -> Cofactors:
    leading, trailing = minors(d, _to_previous(k), reverse=False), minors(d, _to_next(k), reverse=True)
    coupled = multiply_add(-d, trailing.before, trailing.through)
    determinant = multiply_add(leading.before, coupled, leading.through * trailing.before)
    return Cofactors(leading, trailing, reciprocal(determinant))


@tc.custom_vjp
def inverse_diagonal(d: tc.Tensor, k: tc.Tensor) -> tc.Tensor:
    return _cofactors(d, k).diagonal


def _diagonal_backward(inputs: Tensors, cotangent: tc.Tensor) -> Tensors:
    """dG[j] / dd[i] is -G[j, i] G[i, j]: one scan sums that over the j after each i, and one over those before."""
    d, k = inputs
    leading, trailing, inverse = cofactors = _cofactors(d, k).for_gradient(cotangent)
    diagonal, weight = cofactors.diagonal, cotangent.conj()
    for_d, for_k = weight * diagonal * diagonal, []
    ways = (leading, trailing, _to_next(k), True), (trailing, leading, _to_previous(k), False)
    for own, other, coupling, reverse in ways:
        ratio = other.before * inverse
        pull = own.before * inflow(weight * ratio * ratio, coupling, own.exponent, 2, reverse)
        for_d = multiply_add(times(coupling, own.before), pull, for_d)
        for_k.append(as_gradient((own.through * pull).conj(), k))
    return -for_d.conj(), for_k[0][..., :-1] + for_k[1][..., 1:]


inverse_diagonal.defvjp(lambda d, k: (_cofactors(d, k).diagonal, (d, k)), _diagonal_backward)


@tc.custom_vjp
def log_corner(d: tc.Tensor, k: tc.Tensor, b: tc.Tensor) -> tc.Tensor:
    """log(prod(-b) / det). Both keep their exponents apart, as integers, so neither underflows."""
    leading, is_last = minors(d, _to_previous(k), reverse=False), tc.arange(d.shape[-1], device=d.device) == k.shape[-1]
    determinant, below = (tc.sum(tc.where(is_last, x, 0), axis=-1, dtype=x.dtype) for x in leading[1:])
    product, above = _product(_to_previous(-b, first=1))
    ratio = times(product, reciprocal(determinant))
    logarithm = tc.log(ratio.astype(tc.result_type(ratio, 1j)))
    return tc.complex(logarithm.real + (above - below).astype(d.dtype.real) * math.log(2), logarithm.imag)


def _product(factors: tc.Tensor) -> Tensors:
    """Along the last axis, divided by 2^e; and e."""

    def combine(x: Tensors, y: Tensors) -> Tensors:
        (product,), exponent = rescaled([x[0] * y[0]])
        return product, x[1] + y[1] + exponent

    (factors,), exponents = rescaled([factors])
    return tuple(tc.reduce(combine, (factors, exponents), (1, 0)))


def _corner_backward(inputs: Tensors, cotangent: tc.Tensor) -> Tensors:
    """The determinant's slope is the minors on the two sides of d[i], and minus those on the two sides of k[i]."""
    (d, k, b), weight = inputs, cotangent.conj()[..., None]
    leading, trailing, inverse = cofactors = _cofactors(d, k).for_gradient(weight)
    rescale = power_of_two(trailing.exponent[..., 1:] - trailing.exponent[..., :-1], d.dtype)
    around_bond = (leading.before * inverse)[..., :-1] * times(trailing.before[..., 1:], rescale)
    slopes = -cofactors.diagonal, around_bond, tc.where((weight == 0) & (b == 0), 0, reciprocal(b))
    return tuple(as_gradient(times(weight, slope).conj(), x) for slope, x in zip(slopes, inputs))


log_corner.defvjp(lambda *inputs: (log_corner(*inputs), inputs), _corner_backward)


def solution(d: tc.Tensor, b: tc.Tensor, c: tc.Tensor, right: tc.Tensor) -> tc.Tensor:
    """G @ right: one scan sums the terms from before each position, and one those from after it."""
    leading, trailing, inverse = _cofactors(d, times(b, c))
    below, above = -_to_previous(c), -_to_next(b)
    own = times(leading.before, right)
    earlier = times(below, inflow(own, below, leading.exponent, -1, reverse=False))
    later = times(above, inflow(times(trailing.before, right), above, trailing.exponent, -1, reverse=True))
    return times(trailing.before * inverse, own + earlier) + times(leading.before * inverse, later)
