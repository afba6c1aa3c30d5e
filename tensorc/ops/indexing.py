"""Reading by index. A basic index gives a view, and one with arrays a gather."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..ir import graph, index, views
from ..ir.builders import size_node
from ..ir.graph import Node
from ..tensor.tensor import Tensor, view, wrap
from . import keys
from .conversion import asarray, computed, is_scalar
from .manipulation import ravel
from .operands import as_axis, common_device, in_range
from .ufuncs import takes_out


def select(x: Tensor, key: Any) -> Tensor:
    """x[key], by NumPy's rules."""
    parts = keys.parts(key)
    if not keys.is_basic(parts):
        x, parts = keys.without_flags(x, parts)
        return _gather(x, keys.positions(x, parts))
    basic = keys.basic(x, parts)
    if basic.shape or any(part is ... for part in parts):
        return view(computed(x) if is_scalar(x) else x, basic.window(x), basic.read)
    element = x._cell.node
    return wrap(basic.read(element) if element else view(x, basic.window(x), basic.read).node, x.device)


@takes_out
def take(x: Any, /, indices: Any, axis: int | None = None, *, mode: str = "raise") -> Tensor:
    """The slices of `x` at `indices` along an axis, or with None, the elements of `x` as one row.

    An index out of range is an `IndexError`, unless `mode` is "clip" or "wrap".
    """
    x = asarray(x, device=common_device("take", (x, indices)))
    x = ravel(x) if axis is None or not x.ndim else x
    axis = as_axis("take", 0 if axis is None else axis, x.ndim)
    if mode not in ("raise", "clip", "wrap"):
        raise ValueError(f'take: mode is "raise", "clip" or "wrap", not {mode!r}')
    chosen = keys.as_index_array(indices)
    if chosen.dtype.kind not in "biu":
        raise TypeError(f"take: the indices are integers, not {chosen.dtype}")
    chosen = chosen.astype(np.int64) if chosen.dtype.kind == "b" else chosen
    if mode == "raise" or not x.size:
        return _gather(x, keys.positions(x, (slice(None),) * axis + (chosen,)))
    given = asarray(chosen, device=x.device)
    chosen, last = keys.as_positions(x, axis, given), Tensor(size_node(x.shape[axis] - 1), x.device)
    if given.dtype.bits == 32 and x.shape[axis] < 2**31:  # twice as many fit in a vector
        chosen, last = given, last.astype(given.dtype)
    chosen = chosen.clip(0 if given.dtype.kind == "i" else None, last) if mode == "clip" else chosen % (last + 1)
    return _gather(x, keys.positions(x, (slice(None),) * axis + (chosen,)), trusted=True)


def take_along_axis(x: Any, /, indices: Any, axis: int | None = -1) -> Tensor:
    """For each line of `x` along an axis, the elements at the matching line of `indices`."""
    x = asarray(x, device=common_device("take_along_axis", (x, indices)))
    x = ravel(x) if axis is None else x
    axis = as_axis("take_along_axis", 0 if axis is None else axis, x.ndim)
    chosen = keys.as_positions(x, axis, keys.as_index_array(indices))
    if chosen.ndim != x.ndim:
        raise ValueError(f"take_along_axis: the shapes {x.shape} and {chosen.shape} differ in their number of axes")
    shape = keys.broadcast_indices([(*x.shape[:axis], 1, *x.shape[axis + 1 :]), chosen.shape])
    positions = [graph.iota(index.ZERO if n == 1 else i, shape) for i, n in zip(index.axes(shape), x.shape)]
    positions[axis] = views.broadcast(chosen.node, shape)
    return _gather(x, positions)


def _gather(x: Tensor, positions: Sequence[Node], trusted: bool = False) -> Tensor:
    if positions[0].size == 0:
        return wrap(graph.constant(0, x.dtype, positions[0].shape), x.device)
    return wrap(graph.gather(x.node, positions if trusted else in_range(x, positions), trusted), x.device)
