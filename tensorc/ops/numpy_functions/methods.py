"""The methods of an elementwise function of two operands: `tc.maximum.accumulate`, `tc.add.at` and so on."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import tensorc as tc

from ...tensor.tensor import Tensor
from ..operands import reduced_axes, tensors

if TYPE_CHECKING:
    from ..ufuncs import Ufunc

_REDUCTIONS = {
    "add": "sum",
    "multiply": "prod",
    "maximum": "max",
    "minimum": "min",
    "logical_and": "all",
    "logical_or": "any",
}
_IDENTITIES = {
    "logical_xor": False,
    "bitwise_and": -1,
    "bitwise_or": 0,
    "bitwise_xor": 0,
    "hypot": 0.0,
    "logaddexp": -tc.inf,
}


def _terms(function: Ufunc, method: str, x: Any, dtype: Any) -> Tensor:
    """`x` in the dtype that an associative function keeps."""
    if function.__name__ not in (*_REDUCTIONS, *_IDENTITIES):
        raise TypeError(f"{function.__name__}.{method} is not offered; these have it: {[*_REDUCTIONS, *_IDENTITIES]}")
    x = tc.asarray(x, dtype)
    none = tc.zeros(0, x.dtype, device=x.device)
    return tc.asarray(x, function(none, none).dtype)


def reduce(function: Ufunc, x: Any, axis: Any, dtype: Any, **keywords: Any) -> Any:
    name, x = function.__name__, _terms(function, "reduce", x, dtype)
    if name in ("add", "multiply"):
        keywords["dtype"] = dtype
    if name in _REDUCTIONS:
        return getattr(tc, _REDUCTIONS[name])(x, axis, **keywords)
    axis = reduced_axes(name, axis, x.ndim)
    return tc.reduce(function, x, tc.astype(_IDENTITIES[name], x.dtype, device=x.device), axis, **keywords)


def accumulate(function: Ufunc, x: Any, axis: int, dtype: Any) -> Any:
    x = _terms(function, "accumulate", x, dtype)
    if not x.ndim:
        raise TypeError(f"{function.__name__}.accumulate needs at least one axis, and the shape is ()")
    if function in (tc.add, tc.multiply):
        return (tc.cumulative_sum if function is tc.add else tc.cumulative_prod)(x, axis=axis, dtype=dtype)
    return tc.associative_scan(function, x, axis)


def outer(function: Ufunc, x1: Any, x2: Any) -> Tensor:
    a, b = tensors(f"{function.__name__}.outer", (x1, x2))
    return function(a.reshape(a.shape + (1,) * b.ndim), b)


def at(function: Ufunc, x: Tensor, indices: Any, values: Any) -> None:
    if function not in (tc.add, tc.subtract):
        raise TypeError(f"{function.__name__}.at is not offered; add.at and subtract.at are")
    given = tensors("add.at", (x, values))[1]
    if given.size and x.dtype.kind in "biu" and given.dtype.kind in "fc":  # NumPy would round after every term
        raise TypeError(f"{function.__name__}.at: values of dtype {given.dtype} do not fit in {x.dtype}")
    addends = tc.asarray(given, x.dtype)
    x[...] = tc.scatter_add(x, indices, addends if function is tc.add else -addends)
