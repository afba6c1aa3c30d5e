"""Distinct elements and membership, by sorting or by a table. Each NaN is distinct, and -0.0 equals 0.0."""

from __future__ import annotations

from typing import Any, NamedTuple

from ..ir.dtypes import int64, uint64
from ..ir.networks import padded
from ..tensor import context
from ..tensor.promotion import promote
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
_LEAST_LOOKED_UP, _TABLE_AN_ELEMENT = 1 << 14, 8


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


def _run_starts(ordered: Tensor, joins_nan: bool) -> tuple[Tensor, Tensor]:
    """Whether each entry along the first axis differs from the one before, and the places of those that do."""
    earlier, later = ordered[:-1], ordered[1:]
    changes = (earlier != later) & (earlier == earlier) if joins_nan else earlier != later
    leading = ones(min(len(ordered), 1), bool, device=ordered.device)
    is_first = concat([leading, changes.any(tuple(range(1, ordered.ndim)))])
    return is_first, true_places("unique(x)", is_first)


def runs(rows: Tensor, order: Tensor, joins_nan: bool = False) -> UniqueAll:
    """The runs of equal entries of `rows[order]`, along the first axis."""
    ordered = rows[order]
    realize_all([ordered, order])
    is_first, starts = _run_starts(ordered, joins_nan)
    inverse = placed(cumulative_sum(is_first) - 1, order, len(rows))
    return UniqueAll(ordered[starts], order[starts], inverse, diff(starts, append=len(rows)))


def counted_runs(x: Tensor, joins_nan: bool = False) -> UniqueCounts:
    """Of all the elements in order, which are sorted without their positions."""
    context.require_static_shape("unique(x)", [x.node])
    realize_all([ordered := sort(x, None)])
    _, starts = _run_starts(ordered, joins_nan)
    return UniqueCounts(ordered[starts], diff(starts, append=x.size))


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
    return counted_runs(asarray(x))


def unique_inverse(x: Any, /) -> UniqueInverse:
    """The distinct elements in order, and which one each element of `x` is."""
    found = unique_all(x)
    return UniqueInverse(found.values, found.inverse_indices)


def unique_values(x: Any, /) -> Tensor:
    """The distinct elements in order."""
    return unique_counts(x).values


def isin(x1: Any, x2: Any, /, assume_unique: bool = False, invert: bool = False) -> Tensor:
    """Whether each element of `x1` equals some element of `x2`, or with `invert`, none."""
    device = common_device("isin", (x1, x2))
    x, members = asarray(x1, device=device), ravel(asarray(x2, device=device))
    if members.size <= _FEW:
        found = equal(x[..., None], members).any(-1)
    elif (bounds := _table_bounds(x, members)) is not None:
        found = _looked_up(x, members, *bounds)
    else:
        members = sort(members)
        found = equal(x, members[minimum(searchsorted(members, x), members.size - 1)])
    return ~found if invert else found


def _table_bounds(x: Tensor, members: Tensor) -> tuple[Tensor, int] | None:
    """The least member and the length of a table, if the members are integers that can be read now, and lie close."""
    if promote(x.dtype, members.dtype).kind != "i" or x.size < _LEAST_LOOKED_UP or context.is_traced([members.node]):
        return None
    realize_all([least := members.min(), greatest := members.max()])
    length = padded(int(greatest) - int(least) + 2)
    return (least, length) if length <= _TABLE_AN_ELEMENT * (x.size + members.size) else None


def _looked_up(x: Tensor, members: Tensor, least: Tensor, length: int) -> Tensor:
    """The table's last entry is false, and stands for all that lies outside it."""
    own, others = (each.astype(int64) - least for each in (x, members))
    table = placed(ones(members.size, bool, device=x.device), others, length)
    return table.take(minimum(own.astype(uint64), length - 1).astype(int64), mode="clip")
