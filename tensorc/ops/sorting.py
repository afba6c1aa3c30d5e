"""Stable sorts, and selections. All work on the rows of a matrix, whose elements have become unsigned words."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

from ..ir import graph, views
from ..ir.builders import expand, size_node
from ..ir.dtypes import int32, int64
from ..ir.networks import padded
from ..ir.ordering import along_rows, permuted, stable_order, word_of
from ..tensor import context
from ..tensor.tensor import Tensor, wrap
from .conversion import asarray, computed
from .creation import arange
from .elementwise import isnan, minimum, where
from .manipulation import broadcast_to, concat, moveaxis, ravel
from .operands import as_axis
from .scans import cumulative_sum
from .sort_keys import key_bits, keys, words_for

_KINDS = (None, "quicksort", "mergesort", "heapsort", "stable")
_LEAST_GROUP = 8
_FEW = 1 << 12
"""Elements that are sorted sooner than the graph for their words is built."""


class TopK(NamedTuple):
    values: Tensor
    indices: Tensor


def sort(
    x: Any, /, axis: int | None = -1, kind: str | None = None, *, descending: bool = False, stable: bool | None = True
) -> Tensor:
    """The elements in order along an axis, or with None, as one row. See `argsort` for the order.

    >>> import tensorc as tc
    >>> tc.sort(tc.asarray([3.0, tc.nan, -1.0], device="reference")).tolist()
    [-1.0, 3.0, nan]
    """
    x, axis = _checked("sort", x, axis, kind)
    return on_rows(x, axis, lambda rows: _sorted(rows, descending))


def argsort(
    x: Any, /, axis: int | None = -1, kind: str | None = None, *, descending: bool = False, stable: bool | None = True
) -> Tensor:
    """The positions that sort `x` along an axis. Equal elements keep their order, whatever `kind` and `stable` say.

    NaN comes last in either direction, and -0.0 equals 0.0. Complex numbers go by real part, then imaginary part.

    >>> import tensorc as tc
    >>> tc.argsort(tc.asarray([1, 5, 1, 7], device="reference"), descending=True).tolist()
    [3, 1, 0, 2]
    """
    x, axis = _checked("argsort", x, axis, kind)
    return on_rows(x, axis, lambda rows: order_of(rows, descending))


def top_k(x: Any, k: int, /, axis: int = -1) -> TopK:
    """The `k` greatest elements along an axis, the greatest first, and their positions.

    Of equal elements the earlier comes first. NaN is the greatest, as it is for `max`.

    >>> import tensorc as tc
    >>> [part.tolist() for part in tc.top_k(tc.asarray([1, 7, 5, 7], device="reference"), 3)]
    [[7, 7, 5], [1, 3, 2]]
    """
    x, k = asarray(x), operator.index(k)
    axis = as_axis("top_k", axis, x.ndim)
    if x.dtype.kind == "c":
        raise TypeError(f"top_k takes real numbers, not {x.dtype}")
    if not 0 <= k <= x.shape[axis]:
        raise ValueError(f"top_k: k is {k}, and must be from 0 to the {x.shape[axis]} elements along axis {axis}")
    indices = on_rows(x, axis, lambda rows: _least(~keys(rows), k, rows.dtype.bits))
    return TopK(on_rows(x, axis, lambda rows: taken(rows, _as_rows(indices, axis))), indices)


def _checked(name: str, x: Any, axis: int | None, kind: str | None) -> tuple[Tensor, int]:
    if kind not in _KINDS:
        raise ValueError(f"{name}: kind {kind!r} is unknown; choose from {', '.join(map(repr, _KINDS))}")
    tensor = asarray(x)
    tensor = ravel(tensor) if axis is None or (name == "argsort" and not tensor.ndim) else tensor
    return tensor, as_axis(name, 0 if axis is None else axis, tensor.ndim)


def _as_rows(x: Tensor, axis: int) -> Tensor:
    lines = moveaxis(x, axis, -1)
    return lines.reshape(math.prod(lines.shape[:-1]), lines.shape[-1])


def on_rows(x: Tensor, axis: int, function: Callable[[Tensor], Tensor]) -> Tensor:
    """What `function` makes of the lines along an axis, which it takes and gives as the rows of a matrix."""
    found = function(_as_rows(x, axis))
    lines = views.reshape(found.node, (*x.shape[:axis], *x.shape[axis + 1 :], found.shape[1]))
    return computed(moveaxis(wrap(lines, x.device), -1, axis))


def taken(rows: Tensor, positions: Tensor) -> Tensor:
    """Each row's elements at its own positions, which are in range. Clipping them lets sharding see that."""
    if not positions.size:
        return wrap(graph.constant(0, rows.dtype, positions.shape), rows.device)
    least = graph.elementwise("maximum", positions.node, graph.constant(0, int64))
    return wrap(along_rows(rows.node, graph.elementwise("minimum", least, size_node(rows.shape[1] - 1))), rows.device)


def _order(rows: Tensor, bits: int) -> Tensor:
    """Of unsigned keys."""
    is_plain = rows.size == 0 or rows.shape[1] == 1
    return wrap(graph.constant(0, int64, rows.shape) if is_plain else stable_order(rows.node, bits), rows.device)


def order_of(rows: Tensor, descending: bool = False) -> Tensor:
    if rows.dtype.kind != "c":
        return _order(keys(rows, descending), key_bits(rows.dtype))
    order = order_of(rows.imag, descending)
    for weightier, reverses in ((rows.real, descending), (isnan(rows), False)):
        order = taken(order, order_of(taken(weightier, order), reverses))
    return order


def _sorted(rows: Tensor, descending: bool) -> Tensor:
    def by_values() -> Tensor:
        words = words_for(rows, descending, keeps_order=True)
        return words.decode(wrap(graph.sort(words.encode(rows).node), rows.device))

    return _either(rows, lambda: taken(rows, order_of(rows, descending)), by_values)


def at_ranks(rows: Tensor, ranks: Tensor) -> tuple[Tensor, Tensor]:
    """What a sort would put at each of a row's int64 ranks, and just after it. The last element follows itself."""
    count, ranks = ranks.shape[1], broadcast_to(ranks, (len(rows), ranks.shape[1]))

    def by_positions() -> Tensor:
        following = minimum(ranks + 1, wrap(size_node(rows.shape[1] - 1), rows.device))
        return taken(rows, taken(order_of(rows), concat([ranks, following], 1)))

    def by_values() -> Tensor:
        words = words_for(rows, descending=False, keeps_order=False)
        return words.decode(wrap(graph.select(words.encode(rows).node, ranks.node, words.bits), rows.device))

    found = _either(rows, by_positions, by_values) if count else by_positions()
    return found[:, :count], found[:, count:]


def _either(rows: Tensor, by_positions: Callable[[], Tensor], by_values: Callable[[], Tensor]) -> Tensor:
    """Real elements are found sooner without their positions, which only a derivative needs."""
    is_traced = context.is_traced([rows.node])
    if rows.dtype.kind == "c" or rows.size <= (0 if is_traced else _FEW):
        return by_positions()
    if rows.dtype.kind != "f" or not is_traced:
        return by_values()
    return wrap(graph.elementwise("surrogate", by_positions().node, by_values().node), rows.device)


def split_at(rows: Tensor, rank: int, carried: Tensor) -> Tensor:
    """`carried`, moved as the elements are when each row is split around its element of this rank.

    The lesser come first, then its equals, then the greater, and each of the three keep their order.
    """
    (count, length), bits, device = rows.shape, key_bits(rows.dtype), rows.device
    words, counter = keys(rows).astype(word_of(bits)), int32 if length < 2**31 else int64
    pivot = wrap(graph.select(words.node, expand(size_node(rank), (), (count, 1)), bits), device)[:, :1]
    is_less, is_greater = words < pivot, words > pivot
    less, greater = (cumulative_sum(x, axis=1, dtype=counter) for x in (is_less, is_greater))
    all_less, not_greater = (x.sum(1, counter, keepdims=True) for x in (is_less, ~is_greater))
    equal = arange(1, length + 1, dtype=counter, device=device) - less - greater
    places = where(is_less, less, where(is_greater, not_greater + greater, all_less + equal)) - 1
    return wrap(permuted(broadcast_to(carried, rows.shape).node, places.node), device)


def _least(rows: Tensor, k: int, bits: int) -> Tensor:
    """The positions of each row's `k` least keys, in order.

    A long row is cut into groups. Those keys lie in the `k` groups whose least come first, so only these are sorted.
    """
    (count, length), device = rows.shape, rows.device
    size = padded(math.isqrt(length // max(k, 1)) + 1) // 2
    if size < _LEAST_GROUP or not count * k:
        return _order(rows, bits)[:, :k]
    groups = math.ceil(length / size)
    filled = ~wrap(views.window((~rows).node, [range(count), range(groups * size)]), device)
    chosen = _least(filled.reshape(count, groups, size).min(-1), k, bits)
    chosen = _sorted(chosen.astype(word_of(groups.bit_length())), descending=False).astype(int64)
    places = (chosen[:, :, None] * size + arange(size, device=device)).reshape(count, k * size)
    return taken(places, _least(taken(filled, places), k, bits))
