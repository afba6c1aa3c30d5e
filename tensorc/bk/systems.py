"""Block-tridiagonal systems and their gradient. A tridiagonal one has blocks of 1 x 1."""

from __future__ import annotations

import tensorc as tc

from . import banded, blocks, tridiagonal
from .arithmetic import as_gradient, times
from .recurrences import Tensors


@tc.custom_vjp
def solution(d: tc.Tensor, b: tc.Tensor, c: tc.Tensor, right: tc.Tensor) -> tc.Tensor:
    """For `right` of shape (..., N, m), and operands with the same batch axes."""
    if right.shape[-1] == 1:
        return tridiagonal.solution(d[..., 0, 0], b[..., 0, 0], c[..., 0, 0], right[..., 0])[..., None]
    return blocks.each_matrix(banded.solution, (d, 3), (b, 3), (c, 3), (right, 2))


def _forward(d: tc.Tensor, b: tc.Tensor, c: tc.Tensor, right: tc.Tensor) -> tuple[tc.Tensor, Tensors]:
    x = solution(d, b, c, right)
    return x, (d, b, c, right, x)


def _backward(saved: Tensors, cotangent: tc.Tensor) -> Tensors:
    """The adjoint system gives the gradient of `right`, and minus its outer product with x is that of the matrix."""
    d, b, c, right, x = saved
    adjoint = solution(d.conj().mT, c.conj().mT, b.conj().mT, cotangent)
    is_unused = tc.all(cotangent == 0, axis=(-2, -1), keepdims=True)  # a singular matrix then adds nothing
    adjoint, x = (tc.where(is_unused & ~tc.isfinite(y), 0, y) for y in (adjoint, x))

    def outer(rows: slice, columns: slice) -> tc.Tensor:
        return -times(adjoint[..., rows, :, None], x[..., columns, None, :].conj())

    every, earlier, later = slice(None), slice(-1), slice(1, None)
    gradients = outer(every, every), outer(earlier, later), outer(later, earlier), adjoint
    return tuple(map(as_gradient, gradients, (d, b, c, right)))


solution.defvjp(_forward, _backward)
