"""Slices and assignments at positions that are data. Inside a loop each costs only the elements that it touches."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from ..ir import graph, index, views
from ..ir.builders import expand, size_node
from ..ir.dtypes import int64, uint64
from ..ir.graph import Node, Scatter
from ..ir.index import Shape
from ..tensor.tensor import Tensor, wrap
from .conversion import asarray
from .elementwise import clip, minimum, where
from .operands import as_shape, common_device, in_range, is_several, require_broadcastable
from .scatters import checked

_MODES = ("raise", "drop")


def dynamic_slice(x: Any, start_indices: Any, slice_sizes: Sequence[int]) -> Tensor:
    """The block of these sizes that starts at these indices, which may be 0-d tensors.

    As in JAX, a negative start counts from the end, and a start is then moved so that the block fits.

    >>> import tensorc as tc
    >>> x = tc.arange(5, device="reference")
    >>> tc.dynamic_slice(x, [x[1]], [3]).tolist()
    [1, 2, 3]
    """
    sizes = as_shape("dynamic_slice", slice_sizes)
    x, starts = _starts("dynamic_slice", x, start_indices, sizes)
    if sizes == x.shape or 0 in sizes:
        return wrap(views.window(x.node, [range(n) for n in sizes]), x.device)
    shape = (*(n - size + 1 for n, size in zip(x.shape, sizes)), *sizes)
    at = index.axes(shape)
    blocks = graph.view(x.node, tuple(start + offset for start, offset in zip(at, at[x.ndim :])), shape)
    positions = [expand(start, (), sizes) for start in starts] + [graph.iota(i, sizes) for i in index.axes(sizes)]
    return wrap(graph.gather(blocks, positions, trusted=True), x.device)


def dynamic_update_slice(x: Any, update: Any, start_indices: Any) -> Tensor:
    """`x` with `update` in the place of the block that `dynamic_slice` would give."""
    given = start_indices if isinstance(start_indices, (tuple, list)) else [start_indices]
    x = asarray(x, device=common_device("dynamic_update_slice", (x, update, *given)))
    update = asarray(update, x.dtype, device=x.device)
    x, starts = _starts("dynamic_update_slice", x, start_indices, update.shape)
    if not update.size:
        return asarray(x, copy=True)
    rows = graph.iota(index.flatten(index.axes(update.shape), x.shape), update.shape)
    for axis, start in enumerate(starts):
        stride = size_node(math.prod(x.shape[axis + 1 :]))
        rows = graph.elementwise("add", rows, graph.elementwise("multiply", start, stride))
    return wrap(_written(x.node, rows, update.node, Scatter(adds=False, unique=True)), x.device)


def scatter(x: Any, indices: Any, updates: Any, /, *, unique: bool = False, mode: str = "raise") -> Tensor:
    """`x` after `x[indices] = updates`, for an array of integers.

    `unique` promises that no index comes twice with different updates, which spares a GPU a sort; for a
    gradient none may come twice at all. With `mode="drop"`, an index outside `range(len(x))` writes nothing.

    >>> import tensorc as tc
    >>> tc.scatter(tc.zeros(3, device="reference"), [2, 7], [1.0, 2.0], mode="drop").tolist()
    [0.0, 0.0, 1.0]
    """
    if mode not in _MODES:
        raise ValueError(f"scatter: mode={mode!r} is unknown; choose from {', '.join(_MODES)}")
    device = common_device("scatter", (x, indices, updates))
    x, indices = asarray(x, device=device), asarray(indices, device=device)
    if not x.ndim or (indices.dtype.kind not in "iu" and indices.size):
        raise IndexError(f"scatter takes integers along the first axis, not {indices.dtype} for the shape {x.shape}")
    if indices.size and not len(x) and mode == "raise":
        raise IndexError(f"every index is out of range for axis 0 of shape {x.shape}")
    values, shape = asarray(updates, x.dtype, device=device).node, indices.shape + x.shape[1:]
    require_broadcastable("scatter", values.shape, shape)
    if not (x.size and indices.size):
        return asarray(x, copy=True)
    rows = _as_positions(indices).node
    rows = checked(in_range(x, [rows])[0], len(x)) if mode == "raise" else rows
    attr = Scatter(adds=False, unique=bool(unique) or indices.size == 1)
    return wrap(_written(x.node, rows, views.broadcast(values, shape), attr), device)


def _as_positions(indices: Tensor) -> Tensor:
    """As int64, in which the largest unsigned ones must not come to count from the end."""
    return (minimum(indices, 2**62) if indices.dtype is uint64 else indices).astype(int64)


def _written(target: Node, rows: Node, updates: Node, attr: Scatter) -> Node:
    columns = updates.size // rows.size
    matrix, lines = (
        views.reshape(target, (target.size // columns, columns)),
        views.reshape(updates, (rows.size, columns)),
    )
    return views.reshape(graph.scatter(attr, matrix, views.reshape(rows, (rows.size,)), lines), target.shape)


def _starts(name: str, x: Any, start_indices: Any, sizes: Shape) -> tuple[Tensor, list[Node]]:
    given = list(start_indices) if is_several(start_indices) else [start_indices]
    device = common_device(name, (x, *given))
    x, starts = asarray(x, device=device), [asarray(start, device=device) for start in given]
    if not len(starts) == len(sizes) == x.ndim or any(size > n for size, n in zip(sizes, x.shape)):
        raise ValueError(f"{name}: a block of shape {sizes} with {len(starts)} starts does not fit the shape {x.shape}")
    nodes = []
    for start, size, length in zip(starts, sizes, x.shape):
        if start.shape or start.dtype.kind not in "iu":
            raise TypeError(f"{name}: a start is one integer, not {start.dtype} of shape {start.shape}")
        start, end, last = _as_positions(start), *(Tensor(size_node(n), device) for n in (length, length - size))
        nodes.append(clip(where(start < 0, start + end, start), 0, last).node if size < length else size_node(0))
    return x, nodes
