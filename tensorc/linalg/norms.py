"""Norms of vectors and matrices, and condition numbers."""

from __future__ import annotations

import operator
from typing import Any

from numpy.linalg import LinAlgError

import tensorc as tc

from .elements import abs_squared
from .operands import inexact, matrices, require_square
from .orthogonal import svdvals
from .solving import inverse


def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> tc.Tensor:
    """`vector_norm` along one axis, or `matrix_norm` along two. With no `ord` and no axis, that of all elements.

    >>> import tensorc as tc
    >>> tc.linalg.norm([[3, 4], [5, 12]], axis=1).tolist()
    [5.0, 13.0]
    """
    x = _operand(x)
    if ord is None and axis is None:
        return _euclidean(x, None, keepdims)
    axes = tuple(range(x.ndim)) if axis is None else tuple(axis) if isinstance(axis, (tuple, list)) else (axis,)
    if len(axes) == 1:
        return vector_norm(x, axis=axes, keepdims=keepdims, ord=2 if ord is None else ord)
    if len(axes) != 2:
        raise ValueError(f"norm takes one axis or two, not {len(axes)}; vector_norm takes any number")
    if ord in (None, "fro", "f"):
        return _euclidean(x, axes, keepdims)
    found = matrix_norm(tc.moveaxis(x, axes, (-2, -1)), ord=ord)
    return tc.expand_dims(found, tuple(map(operator.index, axes))) if keepdims else found


def vector_norm(x: Any, /, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> tc.Tensor:
    """`sum(abs(x) ** ord) ** (1 / ord)`. For inf and -inf it is the extreme, and for 0 the count of nonzeros."""
    x = _operand(x)
    if isinstance(ord, str):
        raise ValueError(f"the norm {ord!r} is for matrices, and a vector's ord is a number")
    if ord is None or ord == 2:
        return _euclidean(x, axis, keepdims)
    if ord == tc.inf:
        return abs(x).max(axis, keepdims=keepdims, initial=0)
    if ord == -tc.inf:
        return abs(x).min(axis, keepdims=keepdims)
    if ord == 0:
        return (x != 0).astype(x.real.dtype).sum(axis, keepdims=keepdims)
    if ord == 1:
        return abs(x).sum(axis, keepdims=keepdims)
    total = (abs(x) ** float(ord)).sum(axis, keepdims=keepdims)
    return tc.where(total == 0, 0, total ** (1 / float(ord))) if ord > 0 else total ** (1 / float(ord))


def matrix_norm(x: Any, /, *, keepdims: bool = False, ord: Any = "fro") -> tc.Tensor:
    """The norm of each matrix: "fro", "nuc", or the one that the vectors' norm 1, 2 or inf induces.

    -1, -2 and -inf take the least sum of a column, singular value and sum of a row, in the place of the greatest.
    """
    x = _operand(x)
    if x.ndim < 2:
        raise ValueError(f"matrix_norm: a matrix has at least two axes, and the shape is {x.shape}")
    if ord in ("fro", "f", None):
        return _euclidean(x, (-2, -1), keepdims)
    if ord not in ("nuc", 1, -1, 2, -2, tc.inf, -tc.inf):
        raise ValueError(f"the norm {ord!r} is unknown for matrices; choose from 'fro', 'nuc', 1, 2, inf, -1, -2, -inf")
    sizes = svdvals(x) if ord in ("nuc", 2, -2) else tc.sum(abs(x), axis=-2 if abs(ord) == 1 else -1)
    found = sizes.sum(-1) if ord == "nuc" else tc.max(sizes, axis=-1, initial=0) if ord > 0 else sizes.min(-1)
    return found[..., None, None] if keepdims else found


def cond(x: Any, p: Any = None) -> tc.Tensor:
    """The condition number in the norm `p` of `matrix_norm`, by default 2. That of a singular matrix is inf or huge."""
    x = matrices("cond", x)
    if 0 in x.shape[-2:]:
        raise LinAlgError(f"cond is not defined for empty matrices, and the shape is {x.shape}")
    with tc.errstate(all="ignore"):
        if p in (None, 2, -2):
            values = svdvals(x)
            found = values[..., -1] / values[..., 0] if p == -2 else values[..., 0] / values[..., -1]
        else:
            require_square("cond", x)
            found = matrix_norm(x, ord=p) * matrix_norm(inverse(x, False), ord=p)
    return tc.where(tc.isnan(found) & ~tc.any(tc.isnan(x), axis=(-2, -1)), tc.inf, found)


def _operand(x: Any) -> tc.Tensor:
    """A slice with traced bounds stays one, so the sums are spelt as its methods."""
    is_ours = hasattr(x, "__array_namespace__") and x.__array_namespace__() is tc
    return inexact(x if is_ours else tc.asarray(x))


def _euclidean(x: tc.Tensor, axis: Any, keepdims: bool) -> tc.Tensor:
    """Narrow floats are squared in float32. At zero the gradient is zero."""
    wide = x.astype(tc.result_type(x.dtype, tc.float32), copy=False)
    total = abs_squared(wide).sum(axis, keepdims=keepdims)
    return tc.where(total == 0, 0, tc.sqrt(total)).astype(x.real.dtype, copy=False)
