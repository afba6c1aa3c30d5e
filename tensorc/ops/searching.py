"""Finding positions. Where their number depends on the data, that number alone is read back from the device."""

from __future__ import annotations

import math
from typing import Any

from ..ir import graph, views
from ..ir.dtypes import DType, bool_, int32, int64
from ..ir.graph import Scatter
from ..tensor import context
from ..tensor.numbers import argument_node, convert
from ..tensor.promotion import NUMBERS, promote
from ..tensor.tensor import Tensor, realize_all, wrap
from .conversion import asarray, astype
from .creation import arange, zeros
from .elementwise import isnan, less, minimum, where
from .manipulation import broadcast_to, expand_dims, ravel, reshape
from .operands import as_axis, as_shape, common_device, require_broadcastable
from .scans import cumulative_sum


def placed(values: Tensor, places: Tensor, size: int) -> Tensor:
    """A row of `size` with each value at its place. Only equal values share a place, and one at -1 is dropped."""
    blank, column = graph.constant(0, values.dtype, (size, 1)), views.reshape(values.node, (values.size, 1))
    filled = graph.scatter(Scatter(adds=False, unique=True), blank, places.node, column) if size else blank
    return wrap(views.reshape(filled, (size,)), values.device)


def true_places(name: str, mask: Tensor) -> Tensor:
    """Where the true elements lie, counted in one row. Each goes to the place that a running count gives it."""
    context.require_static_shape(name, [mask.node])
    realize_all([mask])
    flags = ravel(mask)
    count = int(flags.sum())
    return placed(arange(flags.size, device=mask.device), where(flags, cumulative_sum(flags) - 1, -1), count)


def unravelled(places: Tensor, shape: tuple[int, ...]) -> tuple[Tensor, ...]:
    """Row-major places as a position along each axis."""
    strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    quotients = [places if stride == 1 else places // stride for stride in strides]
    return (*quotients[:1], *(quotient % size for quotient, size in zip(quotients[1:], shape[1:])))


def nonzero(x: Any, /) -> tuple[Tensor, ...]:
    """For each axis, the positions of the elements that are not zero, in row-major order.

    >>> import tensorc as tc
    >>> [axis.tolist() for axis in tc.nonzero(tc.asarray([[0, 3], [4, 0]], device="reference"))]
    [[0, 1], [1, 0]]
    """
    x = asarray(x)
    if not x.ndim:
        raise ValueError("nonzero needs at least one axis, and the shape is (); reshape it to (1,)")
    return unravelled(true_places("nonzero(x)", asarray(x, bool_)), x.shape)


def _sorts_before(a: Any, b: Any, device: Any) -> Tensor:
    """The order of `sort`, in which NaN comes last. Complex numbers with a NaN go by their parts, like the rest."""
    if any(type(x) is Tensor and x.dtype.kind == "c" for x in (a, b)):
        a, b = asarray(a, device=device), asarray(b, device=device)
        breaks_tie = ~_sorts_before(b.real, a.real, device) & _sorts_before(a.imag, b.imag, device)
        return where(isnan(a) ^ isnan(b), isnan(b), _sorts_before(a.real, b.real, device) | breaks_tie)
    a_is_nan, b_is_nan = (x != x if isinstance(x, NUMBERS) else isnan(x) for x in (a, b))
    return (less(a, b) | asarray(b_is_nan, device=device)) & ~asarray(a_is_nan, device=device)


def searchsorted(x1: Any, x2: Any, /, side: str = "left", sorter: Any = None) -> Tensor:
    """Where each element of `x2` would go in the sorted row `x1`: before its equals, or with "right", after them.

    `sorter` holds the positions that sort `x1`, if it is not in order. It is a binary search, with no branches.

    >>> import tensorc as tc
    >>> tc.searchsorted(tc.asarray([1, 3, 3, 7], device="reference"), [3, 9], side="right").tolist()
    [3, 4]
    """
    device = common_device("searchsorted", (x1, x2, sorter))
    row, wanted = asarray(x1, device=device), asarray(x2, device=device)
    if row.ndim != 1:
        raise ValueError(f"searchsorted searches one row, and the shape is {row.shape}")
    if side not in ("left", "right"):
        raise ValueError(f'searchsorted: side is "left" or "right", not {side!r}')
    if sorter is not None:
        order = asarray(sorter, device=device)
        if order.dtype.kind not in "iu":
            raise TypeError(f"searchsorted: the sorter holds integers, not {order.dtype}")
        if order.shape != row.shape:
            raise ValueError(f"searchsorted: a sorter of shape {order.shape} does not match the shape {row.shape}")
        row = row[order]
    keys = x2 if type(x2) in (int, float) and row.dtype.kind != "c" else Tensor(wanted.node, device)
    if keys is x2 and row.dtype.kind == "f":  # no element lies between it and its rounding, so that needs no float64
        keys = convert(promote(row.dtype), x2)
        side = "left" if keys > x2 else "right" if keys < x2 else side
    counter = _counter(row.size << 4)
    passed, size = zeros(wanted.shape, counter, device=device), wrap(argument_node(row.size, counter), device)
    for bit in reversed(range(-(-row.size.bit_length() // 4) * 4)):  # in fours, so that many lengths share a kernel
        further = minimum(passed + (1 << bit), size)
        last = _at(row, further - 1)
        passes = _sorts_before(last, keys, device) if side == "left" else ~_sorts_before(keys, last, device)
        passed = where(passes, further, passed)
    return astype(passed, int64)


def _counter(most: int) -> DType:
    """Twice as many int32 fit in a vector."""
    return int32 if most < 2**30 else int64


def _at(row: Tensor, places: Tensor) -> Tensor:
    """They are in range."""
    return wrap(graph.gather(row.node, [graph.cast(places.node, int64)], trusted=True), row.device)


def repeat(x: Any, /, repeats: Any, axis: int | None = None) -> Tensor:
    """Each element of `x` repeated along an axis, or with None, in one row: all as often, or each by its own count."""
    x = asarray(x, device=common_device("repeat", (x, repeats)))
    x = ravel(x) if axis is None or not x.ndim else x
    axis = as_axis("repeat", 0 if axis is None else axis, x.ndim)
    before, size, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    if not isinstance(repeats, NUMBERS):
        return asarray(x).take(_owners(asarray(repeats, device=x.device), size), axis)
    (count,) = as_shape("repeat", int(repeats))  # type: ignore[arg-type]
    repeated = broadcast_to(expand_dims(x, axis + 1), (*before, size, count, *after))
    return reshape(repeated, (*before, size * count, *after), copy=True)


def _owners(counts: Tensor, size: int) -> Tensor:
    """Each of `range(size)`, as many times as it counts: the number of runs that have ended by each place."""
    if counts.size and counts.dtype.kind not in "biu":
        raise TypeError(f"repeat: the counts are integers, not {counts.dtype}")
    require_broadcastable("repeat: the counts", counts.shape, (size,))
    context.require_static_shape("repeat(x, counts)", [counts.node])
    counts = broadcast_to(astype(counts, int64), size)
    ends, total = cumulative_sum(counts), where((counts < 0).any(), -1, counts.sum())
    realize_all([ends, total])
    if (length := int(total)) < 0:
        raise ValueError("repeat: a count is negative")
    if not length:
        return zeros(0, int64, device=counts.device)
    blank, ones = (graph.constant(value, _counter(size), (rows, 1)) for value, rows in ((0, length), (1, size)))
    ended = views.reshape(graph.scatter(Scatter(adds=True), blank, ends.node, ones), (length,))
    return cumulative_sum(wrap(ended, counts.device), dtype=blank.dtype)
