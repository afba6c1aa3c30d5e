"""Stable sorts: each dtype becomes unsigned keys in the same order, and the sorted elements are a gather."""

from __future__ import annotations

from typing import Any

from ..ir import graph, views
from ..ir.dtypes import as_dtype, bool_, float32, int64, tfloat32, uint8
from ..tensor.tensor import Tensor, wrap
from .bits import bitcast
from .conversion import asarray, computed
from .elementwise import isnan, where
from .indexing import take_along_axis
from .manipulation import moveaxis, ravel
from .operands import as_axis

_KINDS = (None, "quicksort", "mergesort", "heapsort", "stable")


def sort(
    x: Any, /, axis: int | None = -1, kind: str | None = None, *, descending: bool = False, stable: bool | None = True
) -> Tensor:
    """The elements in order along an axis, or with None, as one row. See `argsort` for the order.

    >>> import tensorc as tc
    >>> tc.sort(tc.asarray([3.0, tc.nan, -1.0], device="reference")).tolist()
    [-1.0, 3.0, nan]
    """
    x, axis = _checked("sort", x, axis, kind)
    return take_along_axis(x, argsort(x, axis, descending=descending), axis)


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
    if x.size == 0 or x.shape[axis] == 1:
        return wrap(graph.constant(0, int64, x.shape), x.device)
    lines = moveaxis(x, axis, -1)
    rows = lines.reshape(-1, lines.shape[-1])
    if x.dtype.kind == "c":
        order = _order(rows.imag, descending)
        for weightier, reverses in ((rows.real, descending), (isnan(rows), False)):
            order = take_along_axis(order, _order(take_along_axis(weightier, order), reverses))
    else:
        order = _order(rows, descending)
    return computed(moveaxis(wrap(views.reshape(order.node, lines.shape), x.device), -1, axis))


def _checked(name: str, x: Any, axis: int | None, kind: str | None) -> tuple[Tensor, int]:
    if kind not in _KINDS:
        raise ValueError(f"{name}: kind {kind!r} is unknown; choose from {', '.join(map(repr, _KINDS))}")
    tensor = asarray(x)
    tensor = ravel(tensor) if axis is None or (name == "argsort" and not tensor.ndim) else tensor
    return tensor, as_axis(name, 0 if axis is None else axis, tensor.ndim)


def _order(rows: Tensor, descending: bool) -> Tensor:
    bits = 1 if rows.dtype is bool_ else rows.dtype.bits
    return wrap(graph.sort(_keys(rows, descending).node, bits), rows.device)


def _keys(x: Tensor, descending: bool) -> Tensor:
    """Unsigned integers that rise in the order wanted, and are equal where the elements are."""
    if x.dtype is bool_:
        return (~x if descending else x).astype(uint8)
    unsigned, middle = as_dtype(f"uint{x.dtype.bits}"), 1 << x.dtype.bits - 1
    if x.dtype.kind != "f":
        keys = x if x.dtype.kind == "u" else x.astype(unsigned) ^ middle
        return ~keys if descending else keys
    x = x.astype(float32) if x.dtype is tfloat32 else x
    bits = bitcast(x, unsigned)
    magnitude = bits & middle - 1
    is_early = bits < middle if descending else bits >= middle
    return where(isnan(x), 2 * middle - 1, where(is_early, middle - magnitude, middle + magnitude))
