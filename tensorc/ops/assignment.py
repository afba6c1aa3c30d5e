"""Assigning and adding by index. A basic index names a window to update, and integer arrays make a scatter."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from ..ir import graph, index, views
from ..ir.dtypes import bool_, int64
from ..ir.graph import Node
from ..ir.index import Shape
from ..tensor.errstate import raising
from ..tensor.promotion import NUMBERS
from ..tensor.tensor import Tensor, wrap, write
from . import keys
from .conversion import asarray
from .float_errors import check_accumulation
from .operands import as_axis, as_shape, common_device, in_range, require_broadcastable
from .scatters import scatter_at

_KINDS = {"b": 0, "u": 1, "i": 1, "f": 2, "c": 3}


def assign(x: Tensor, key: Any, value: Any) -> None:
    """x[key] = value, by NumPy's rules."""
    _assign(x, keys.parts(key), asarray(value, x.dtype, device=common_device("assignment", (x, value))))


def _assign(x: Tensor, given: list[Any], value: Tensor) -> None:
    if keys.is_basic(given):
        window, cell = keys.basic(x, given).window(x), value._cell
        is_there = cell.base is (x._cell.base or x._cell) and cell.window == window  # as after x[key] += 1
        if not (is_there and window.writeable):
            write(x, views.broadcast(_fitted("assignment", value.node, window.shape), window.shape), window)
        return
    x, parts = keys.without_flags(x, given)
    arrays = [part for part in parts if keys.is_array(part)]
    if len(arrays) == 1 and keys.is_mask(mask := arrays[0]):
        if len(given) == 1 and value.ndim > 1 and mask.ndim == x.ndim and given[0].ndim:
            raise TypeError(f"assignment through a mask takes one value or a row of them, not the shape {value.shape}")
        if _assign_masked(x, parts, mask, value.node):
            return
    write(x, _scatter("assignment", x, keys.positions(x, parts), value.node, adds=False).node)


def _fitted(name: str, value: Node, shape: Shape) -> Node:
    """`value` without the leading axes of size 1 that would stop it broadcasting to `shape`."""
    while len(value.shape) > len(shape) and value.shape[0] == 1:
        value = views.reshape(value, value.shape[1:])
    require_broadcastable(name, value.shape, shape)
    return value


def _scatter(name: str, x: Tensor, positions: Sequence[Node], values: Node, adds: bool) -> Tensor:
    shape, positions = positions[0].shape, in_range(x, positions)
    before, updates = x.node, views.broadcast(_fitted(name, values, shape), shape)
    result = wrap(scatter_at(before, positions, updates, adds), x.device)
    if adds and raising():
        check_accumulation(name, result, [before, updates], lambda a, b: scatter_at(a, positions, b, adds))
    return result


def _assign_masked(x: Tensor, parts: Sequence[Any], mask: Any, value: Node) -> bool:
    """If all that a mask selects get one value, that needs no count of them, and is a `where`."""
    place_of_mask = [part is mask for part in parts].index(True)
    key = (*parts[:place_of_mask], *[slice(None)] * mask.ndim, *parts[place_of_mask + 1 :])
    region = x[key]
    dropped = sum(keys.is_integer(part) - (part is None) for part in parts[:place_of_mask])
    start = keys.first_axes(x, parts)[place_of_mask] - dropped
    keys.check_mask(mask.shape, region.shape[start : start + mask.ndim])
    rest = region.shape[start + mask.ndim :]
    if math.prod(value.shape[: max(len(value.shape) - len(rest), 0)]) != 1:
        return False
    flags = asarray(mask, device=common_device("assignment", (x, mask))).node
    chosen = views.broadcast(views.reshape(flags, mask.shape + (1,) * len(rest)), region.shape)
    value = _fitted("assignment", value, rest)
    value = views.broadcast(value, region.shape) if value.shape else value
    assign(x, key, wrap(graph.elementwise("where", chosen, value, region.node), x.device))
    return True


def scatter_add(x: Any, indices: Any, updates: Any, /, axis: int = 0) -> Tensor:
    """`x` with `updates` added at `indices` along an axis. As in `np.add.at`, a repeated index adds each time.

    `indices` is an array, or a tuple that indexes the axes from `axis` on. The sums have the same bits on every run.

    >>> import tensorc as tc
    >>> tc.scatter_add(tc.zeros(3, device="reference"), [0, 2, 0], [1.0, 2.0, 3.0]).tolist()
    [4.0, 0.0, 2.0]
    """
    parts = indices if isinstance(indices, tuple) else (indices,)
    x = asarray(x, device=common_device("scatter_add", (x, *parts, updates)))
    key = keys.parts((slice(None),) * as_axis("scatter_add", axis, x.ndim) + parts)
    return _scatter("scatter_add", x, keys.positions(x, key), _addends(updates, x), adds=True)


def _addends(updates: Any, x: Tensor) -> Node:
    """`updates` in the dtype of `x`, which as for `+=` must be of their kind or a wider one."""
    given = asarray(updates, device=x.device)
    if given.size and _KINDS[given.dtype.kind] > _KINDS[x.dtype.kind]:
        raise TypeError(f"scatter_add: updates of dtype {given.dtype} do not fit in {x.dtype}")
    return asarray(updates if isinstance(updates, NUMBERS) else given, x.dtype, device=x.device).node


def segment_sum(data: Any, segment_ids: Any, num_segments: int | None = None) -> Tensor:
    """The sum of the rows of `data` that have each id in `range(num_segments)`. Any other id is an `IndexError`.

    The ids come in any order. Without `num_segments` the greatest id is read, which a traced function cannot do.

    >>> import tensorc as tc
    >>> tc.segment_sum(tc.asarray([1, 2, 3], device="reference"), [2, 0, 2]).tolist()
    [2, 0, 4]
    """
    data = asarray(data, device=common_device("segment_sum", (data, segment_ids)))
    ids = keys.as_index_array(segment_ids)
    if ids.dtype.kind not in "iu":
        raise TypeError(f"segment_sum: the ids are integers, not {ids.dtype}")
    if ids.shape != data.shape[: ids.ndim]:
        raise ValueError(f"segment_sum: ids of shape {ids.shape} do not match the first axes of shape {data.shape}")
    if num_segments is None:
        num_segments = max(int(ids.max()) + 1, 0) if ids.size else 0
    shape = as_shape("segment_sum", (num_segments, *data.shape[ids.ndim :]))
    if isinstance(ids, Tensor):  # a negative id must not count from the end
        ids = ids.astype(int64)
        past_end = graph.iota(index.literal(shape[0]), ())
        ids = Tensor(graph.elementwise("where", (ids < 0).node, past_end, ids.node), ids.device)
    elif ids.size and ids.min() < 0:
        raise IndexError(f"segment_sum: id {ids.min()} is out of range for {shape[0]} segments")
    dtype = int64 if data.dtype is bool_ else data.dtype
    return scatter_add(Tensor(graph.constant(0, dtype, shape), data.device), ids, data)
