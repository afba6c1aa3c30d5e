"""Products, powers and diagonals, as the Array API's extension spells them."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

from numpy.linalg import LinAlgError

import tensorc as tc

from .elements import identity_like
from .operands import require_square, tensors
from .solving import inv


def cross(x1: Any, x2: Any, /, *, axis: int = -1) -> tc.Tensor:
    """The cross product of vectors of three elements."""
    a, b = tensors(x1, x2)
    if any(not x.ndim or tc.moveaxis(x, axis, -1).shape[-1] != 3 for x in (a, b)):
        raise ValueError(f"linalg.cross needs 3 elements along axis {axis}, and the shapes are {a.shape} and {b.shape}")
    return tc.cross(a, b, axis=axis)  # type: ignore[attr-defined]


def outer(x1: Any, x2: Any, /) -> tc.Tensor:
    """The product of each element of one vector with each of another."""
    a, b = tensors(x1, x2)
    if a.ndim != 1 or b.ndim != 1:
        raise ValueError(f"linalg.outer takes vectors, not the shapes {a.shape} and {b.shape}")
    return tc.outer(a, b)


def diagonal(x: Any, /, *, offset: int = 0) -> tc.Tensor:
    """The diagonal of the last two axes, `offset` above the main one."""
    return tc.asarray(x).diagonal(offset, -2, -1)


def trace(x: Any, /, *, offset: int = 0, dtype: Any = None) -> tc.Tensor:
    """The sum of `diagonal`."""
    return tc.sum(diagonal(x, offset=offset), axis=-1, dtype=dtype)


def matrix_power(a: Any, n: int) -> tc.Tensor:
    """Each matrix to an integer power, by repeated squaring. A negative power is one of the inverse."""
    (x,) = tensors(a)
    require_square("matrix_power", x)
    if not hasattr(n, "__index__"):
        raise TypeError(f"matrix_power: the exponent must be an integer, not {type(n).__name__}")
    if (n := operator.index(n)) == 0:
        return identity_like(x).copy()
    base = inv(x) if n < 0 else x
    power = base.copy()
    for bit in f"{abs(n):b}"[1:]:
        power = power @ power @ base if bit == "1" else power @ power
    return power


def multi_dot(arrays: Sequence[Any], *, out: tc.Tensor | None = None) -> tc.Tensor:
    """The product of matrices, grouped so as to cost least. The first and the last may be vectors."""
    factors = tensors(*arrays)
    if len(factors) < 2:
        raise ValueError(f"multi_dot takes at least two matrices, not {len(factors)}")
    if len(factors) == 2:
        return tc.dot(*factors, out=out)
    ends = (0, len(factors) - 1)
    if any(x.ndim != 2 and (x.ndim != 1 or place not in ends) for place, x in enumerate(factors)):
        raise LinAlgError(f"multi_dot takes matrices, with vectors only at the ends: {[x.shape for x in factors]}")
    first, last = factors[0], factors[-1]
    sides = [len(first) if first.ndim == 2 else 1, *map(len, factors[1:]), last.shape[1] if last.ndim == 2 else 1]
    splits = _cheapest_splits(sides)

    def product(start: int, stop: int, out: tc.Tensor | None = None) -> tc.Tensor:
        if stop - start == 1:
            return factors[start]
        return tc.matmul(product(start, splits[start, stop]), product(splits[start, stop], stop), out=out)

    return product(0, len(factors), out)


def _cheapest_splits(sides: Sequence[int]) -> dict[tuple[int, int], int]:
    """For each run of matrices, where its last product joins it. Matrix k is `sides[k]` by `sides[k + 1]`."""
    costs, splits = {(k, k + 1): 0 for k in range(len(sides))}, {}
    for length in range(2, len(sides)):
        for start, stop in enumerate(range(length, len(sides))):
            costs[start, stop], splits[start, stop] = min(
                (costs[start, k] + costs[k, stop] + sides[start] * sides[k] * sides[stop], k)
                for k in range(start + 1, stop)
            )
    return splits
