"""Distinct elements and membership, by sorting. Each NaN is distinct, and -0.0 equals 0.0."""

from __future__ import annotations

from typing import Any, NamedTuple

from ..tensor import context
from ..tensor.tensor import Tensor, realize_all
from .conversion import asarray
from .creation import ones
from .elementwise import equal, minimum
from .manipulation import concat, diff, ravel, reshape
from .operands import common_device
from .scans import cumulative_sum
from .searching import placed, searchsorted, true_places
from .sorting import argsort, sort

_FEW = 32
"""Comparing with up to so many elements costs less than sorting and searching them."""


class UniqueAll(NamedTuple):
    values: Tensor
    indices: Tensor
    inverse_indices: Tensor
    counts: Tensor


class UniqueCounts(NamedTuple):
    values: Tensor
    counts: Tensor


class UniqueInverse(NamedTuple):
    values: Tensor
    inverse_indices: Tensor


def runs(rows: Tensor, order: Tensor, joins_nan: bool = False) -> UniqueAll:
    """The runs of equal entries of `rows[order]`, along the first axis."""
    ordered = rows[order]
    realize_all([ordered, order])
    earlier, later = ordered[:-1], ordered[1:]
    changes = (earlier != later) & (earlier == earlier) if joins_nan else earlier != later
    is_first = concat([ones(min(len(rows), 1), bool, device=rows.device), changes.any(tuple(range(1, rows.ndim)))])
    starts = true_places("unique(x)", is_first)
    inverse = placed(cumulative_sum(is_first) - 1, order, len(rows))
    return UniqueAll(ordered[starts], order[starts], inverse, diff(starts, append=len(rows)))


def unique_all(x: Any, /) -> UniqueAll:
    """The distinct elements in order, where each first occurs, which one each element of `x` is, and their counts.

    >>> import tensorc as tc
    >>> [part.tolist() for part in tc.unique_all(tc.asarray([7, 2, 7], device="reference"))]
    [[2, 7], [1, 0], [1, 0, 1], [1, 2]]
    """
    x = asarray(x)
    context.require_static_shape("unique(x)", [x.node])
    found = runs(ravel(x), argsort(x, None))
    return found._replace(inverse_indices=reshape(found.inverse_indices, x.shape))


def unique_counts(x: Any, /) -> UniqueCounts:
    """The distinct elements in order, and how often each occurs."""
    found = unique_all(x)
    return UniqueCounts(found.values, found.counts)


def unique_inverse(x: Any, /) -> UniqueInverse:
    """The distinct elements in order, and which one each element of `x` is."""
    found = unique_all(x)
    return UniqueInverse(found.values, found.inverse_indices)


def unique_values(x: Any, /) -> Tensor:
    """The distinct elements in order."""
    return unique_all(x).values


def isin(x1: Any, x2: Any, /, assume_unique: bool = False, invert: bool = False) -> Tensor:
    """Whether each element of `x1` equals some element of `x2`, or with `invert`, none."""
    device = common_device("isin", (x1, x2))
    x, members = asarray(x1, device=device), ravel(asarray(x2, device=device))
    if members.size <= _FEW:
        found = equal(x[..., None], members).any(-1)
    else:
        members = sort(members)
        found = equal(x, members[minimum(searchsorted(members, x), members.size - 1)])
    return ~found if invert else found
