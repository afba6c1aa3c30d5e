"""Diagonals, triangles, and the products that `matmul` does not spell."""

from __future__ import annotations

import operator
from typing import Any

import tensorc as tc

from ...ir import index
from ...tensor.promotion import promote
from ...tensor.tensor import Tensor
from ..manipulation import reindexed
from ..operands import as_axes, as_shape, tensors
from ..ufuncs import takes_out, writable

__all__ = [
    *("cross", "diag", "diag_indices", "diag_indices_from", "diagonal", "fill_diagonal", "identity", "inner", "kron"),
    *("trace", "tri", "tril_indices", "triu_indices", "vander", "vdot"),
]


def identity(n: int, dtype: Any = None) -> Tensor:
    """The square matrix with ones on its diagonal."""
    return tc.eye(n, dtype=dtype)


def diagonal(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    """The diagonal of two axes, `offset` above the main one. It becomes the last axis."""
    x, offset = tc.asarray(a), operator.index(offset)
    if x.ndim < 2:
        raise ValueError(f"diagonal needs at least two axes, and the shape is {x.shape}")
    x = tc.moveaxis(x, as_axes("diagonal", (axis1, axis2), x.ndim), (-2, -1))
    x = x[..., max(-offset, 0) :, max(offset, 0) :]
    shape = (*x.shape[:-2], min(x.shape[-2:]))
    at = index.axes(shape)
    return reindexed(x, (*at, at[-1]), shape, writeable=False)


@takes_out
def trace(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None) -> Tensor:
    """The sum of `diagonal`."""
    return diagonal(a, offset, axis1, axis2).sum(-1, dtype)


def diag(v: Any, k: int = 0) -> Tensor:
    """Diagonal `k` of a matrix, or the matrix that has this row as its diagonal `k`."""
    x = tc.asarray(v)
    if x.ndim == 2:
        return diagonal(x, k)
    if x.ndim != 1:
        raise ValueError(f"diag takes a row or a matrix, not the shape {x.shape}")
    by_column = tc.pad(x, (max(k, 0), max(-k, 0)))
    return tc.where(tc.eye(by_column.size, k=k, dtype=bool, device=x.device), by_column, False)


def fill_diagonal(a: Tensor, val: Any, wrap: bool = False) -> None:
    """Give the main diagonal a value, or a row of values, which is repeated if it is short.

    With `wrap` the diagonal of a tall matrix starts again, one row after it ends.
    """
    x, values = tensors("fill_diagonal", (writable("fill_diagonal", a), val))
    if x.ndim < 2 or (x.ndim > 2 and len(set(x.shape)) > 1):
        raise ValueError(f"fill_diagonal takes a matrix or a cube, not the shape {x.shape}")
    if x.ndim == 2 and wrap and values.size:
        places = tc.arange(0, x.size, x.shape[1] + 1, device=x.device)
        x.flat[places] = values.take(tc.arange(places.size, device=x.device), mode="wrap")
    elif x.ndim == 2 and not values.ndim:
        x[tc.eye(x.shape[0], x.shape[1], dtype=bool, device=x.device)] = val
    elif values.size:
        steps = tc.arange(min(x.shape), device=x.device)
        x[(steps,) * x.ndim] = values.take(steps, mode="wrap")


def diag_indices(n: int, ndim: int = 2) -> tuple[Tensor, ...]:
    """The index of the main diagonal."""
    return (tc.arange(n),) * ndim


def diag_indices_from(arr: Any) -> tuple[Tensor, ...]:
    """The index of the main diagonal of a square matrix or a cube."""
    x = tc.asarray(arr)
    if x.ndim < 2 or len(set(x.shape)) > 1:
        raise ValueError(f"diag_indices_from takes a square matrix or a cube, not the shape {x.shape}")
    return (tc.arange(len(x), device=x.device),) * x.ndim


def tri(N: int, M: int | None = None, k: int = 0, dtype: Any = float) -> Tensor:
    """A matrix with ones on and below diagonal `k`."""
    return tc.tril(tc.ones((N, N if M is None else M), dtype), k)


def tril_indices(n: int, k: int = 0, m: int | None = None) -> tuple[Tensor, ...]:
    """The index of the elements on and below diagonal `k`."""
    return tc.nonzero(tri(n, m, k, bool))


def triu_indices(n: int, k: int = 0, m: int | None = None) -> tuple[Tensor, ...]:
    """The index of the elements on and above diagonal `k`."""
    return tc.nonzero(~tri(n, m, k - 1, bool))


def vander(x: Any, N: int | None = None, increasing: bool = False) -> Tensor:
    """The matrix whose columns are `N` powers of a row, from the highest down to 0 unless `increasing`."""
    x = tc.asarray(x)
    if x.ndim != 1:
        raise ValueError(f"vander takes a row, not the shape {x.shape}")
    (count,) = as_shape("vander", x.size if N is None else N)
    factors = tc.where(tc.arange(count, device=x.device) == 0, 1, x.astype(promote(x.dtype, tc.int64))[:, None])
    return tc.flip(tc.cumulative_prod(factors, axis=1), () if increasing else 1).copy()


def inner(a: Any, b: Any, /) -> Tensor:
    """The sum of products over the last axis of each."""
    a, b = tensors("inner", (a, b))
    return tc.tensordot(a, b, (-1, -1)) if a.ndim and b.ndim else tc.multiply(a, b)


def vdot(a: Any, b: Any, /) -> Tensor:
    """The sum of conj(a) * b, with each taken as one row."""
    return tc.vecdot(*map(tc.ravel, tensors("vdot", (a, b))))


def kron(a: Any, b: Any) -> Tensor:
    """The Kronecker product: a block for each element of `a`, which is `b` times it."""
    pair = tensors("kron", (a, b))
    a, b = (tc.array(x, ndmin=max(each.ndim for each in pair)) for x in pair)
    product = tc.expand_dims(a, range(1, 2 * a.ndim, 2)) * tc.expand_dims(b, range(0, 2 * b.ndim, 2))
    return product.reshape([m * n for m, n in zip(a.shape, b.shape)])


def cross(a: Any, b: Any, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None) -> Tensor:
    """The cross product of the vectors along an axis. Those of two elements lie in a plane, and give one number.

    `axis` stands for all three of the axes in `a`, in `b` and in the result.
    """
    axisa, axisb, axisc = (axisa, axisb, axisc) if axis is None else (axis,) * 3
    pair = tensors("cross", (a, b))
    if any(not x.ndim for x in pair):
        raise ValueError("cross takes vectors, not 0-d tensors")
    a, b = (tc.moveaxis(x, each, -1) for x, each in zip(pair, (axisa, axisb)))
    if not {a.shape[-1], b.shape[-1]} <= {2, 3}:
        raise ValueError(f"cross takes vectors of 2 or 3 elements, not of {a.shape[-1]} and {b.shape[-1]}")
    u, v = ((*tc.unstack(x, -1), tc.zeros_like(x[..., 0]))[:3] for x in (a, b))
    parts = [u[i] * v[j] - u[j] * v[i] for i, j in ((1, 2), (2, 0), (0, 1))]
    return parts[2] if a.shape[-1] == b.shape[-1] == 2 else tc.stack(parts, axisc)
