"""The diagonal blocks of the inverse of block-tridiagonal matrices, by the recursion for their self-energies."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

import tensorc as tc

from . import banded
from .arithmetic import as_gradient, magnitude, power_of_two, product, rescaled, times
from .elimination import eliminator
from .recurrences import Tensors

Result = TypeVar("Result")

_MOST_GROWTH = {32: 2.0**12, 64: 2.0**22}
"""For each size of float: by how much a self-energy may exceed the couplings. Its rounding errors do so too."""


def each_matrix(function: Callable[..., Result], *operands: tuple[tc.Tensor, int]) -> Result:
    """Map over batch axes that broadcast. Each operand comes with the number of its other axes, and is not copied."""
    rank = max(x.ndim - own for x, own in operands)
    arrays = [x[(None,) * (rank + own - x.ndim)] for x, own in operands]
    batch = tc.broadcast_shapes(*(x.shape[:rank] for x in arrays))
    for axis in reversed(range(rank)):
        function = tc.vmap(function, tuple(0 if x.shape[axis] == batch[axis] else None for x in arrays))
    return function(*(x.squeeze(tuple(i for i in range(rank) if x.shape[i] != batch[i])) for x in arrays))


def inverse_blocks(a: tc.Tensor, b: tc.Tensor, c: tc.Tensor, z: tc.Tensor) -> tc.Tensor:
    """`z` has the dtype of the work."""
    green: tc.Tensor = _inverse_blocks(a, *_balanced(b, c), z)
    return green


def _balanced(b: tc.Tensor, c: tc.Tensor) -> Tensors:
    """Of like size, by a similarity that leaves the diagonal blocks as they are.

    If every pivot came from `c`, banded elimination would multiply transfer matrices, and keep only their largest mode.
    """
    above, below = (rescaled([_largest(x)[..., None, None]])[1] for x in (b, c))
    most = 3 * b.dtype.real.bits // 4
    half = tc.clip((below - above) // 2, -most, most)
    return times(b, power_of_two(half, b.dtype)), times(c, power_of_two(-half, c.dtype))


@tc.custom_vjp
def _inverse_blocks(a: tc.Tensor, b: tc.Tensor, c: tc.Tensor, z: tc.Tensor) -> tc.Tensor:
    """Where the recursion loses too much, banded elimination takes its place."""
    operands = (a, 3), (b, 3), (c, 3), (z, 0)
    green, is_stable = each_matrix(_by_self_energies, *operands)

    def mended() -> tc.Tensor:
        return tc.where(is_stable[..., None, None, None], green, each_matrix(banded.inverse_blocks, *operands))

    found: tc.Tensor = tc.cond(tc.any(~is_stable), mended, lambda: green)
    return found


def _backward(inputs: Tensors, cotangent: tc.Tensor) -> Tensors:
    """dG is -G dT G. The recursion's own gradient would lose the square of its growth, so it is not used."""
    a, b, c, z = inputs
    sandwich = each_matrix(banded.sandwich, (a, 3), (b, 3), (c, 3), (z, 0), (cotangent.conj().mT, 3))
    on, above, below = (-x.conj().mT for x in sandwich)
    gradients = on, below, above, -tc.sum(on.diagonal(0, -2, -1), axis=(-2, -1))
    return tuple(_summed(as_gradient(gradient, x), x) for gradient, x in zip(gradients, inputs))


def _summed(gradient: tc.Tensor, of: tc.Tensor) -> tc.Tensor:
    """Over the axes along which that was broadcast."""
    shape = (1,) * (gradient.ndim - of.ndim) + of.shape
    return tc.sum(gradient, axis=tuple(axis for axis, n in enumerate(shape) if n == 1)).reshape(of.shape)


_inverse_blocks.defvjp(lambda *inputs: (_inverse_blocks(*inputs), inputs), _backward)


def _by_self_energies(a: tc.Tensor, b: tc.Tensor, c: tc.Tensor, z: tc.Tensor) -> Tensors:
    """G[i] = inv(d[i] - left[i] - right[i]); and whether no part that was cut off on the way was nearly singular."""
    a, b, c, shift = banded.padded(a, b, c, z)
    coupling = tc.sqrt(_largest(b)) * tc.sqrt(_largest(c))

    def passed_on(pivot: tc.Tensor, inward: tc.Tensor, outward: tc.Tensor, coupling: tc.Tensor) -> Tensors:
        surface, is_regular = eliminator(pivot)
        is_stable = is_regular & (_largest(surface) * coupling < _MOST_GROWTH[z.dtype.real.bits])
        return product(inward, product(surface, outward)), is_stable

    def down(state: Tensors, site: Tensors) -> tuple[Tensors, tc.Tensor]:
        (left, was_stable), (a, b, c, coupling) = state, site
        following, is_stable = passed_on(a - shift - left, c, b, coupling)
        return (following, was_stable & is_stable), left

    def up(state: Tensors, site: Tensors) -> tuple[Tensors, tc.Tensor]:
        (right, was_stable), (a, b, c, coupling, left) = state, site
        pivot = a - shift - right
        following, is_stable = passed_on(pivot, b, c, coupling)
        green, is_regular = eliminator(pivot - left)
        return (following, was_stable & is_stable & is_regular), green

    start = tc.zeros_like(shift), tc.ones((), dtype=tc.bool, device=a.device)
    (_, is_stable), left = tc.scan(down, start, (a, b[1:], c[1:], coupling[1:]))
    (_, is_stable), green = tc.scan(up, (start[0], is_stable), (a, b[:-1], c[:-1], coupling[:-1], left), reverse=True)
    return green, is_stable


def _largest(x: tc.Tensor) -> tc.Tensor:
    return magnitude(tc.stop_gradient(x)).max(axis=(-2, -1))
