"""Reductions. `axis` is one axis, several, or None for all; `keepdims` leaves them in with size 1.

16-bit floats are accumulated in float32 and rounded once, at the end.
"""

from __future__ import annotations

import math
from typing import Any

from ..ir import graph, index, views
from ..ir.dtypes import DType, as_dtype, bool_, float64, int32, int64, tfloat32, uint64
from ..ir.graph import Function, Node, Reduction
from .conversion import asarray, astype, cast
from .elementwise import imag, isclose, maximum, real, sqrt
from .operands import as_axes, as_axis
from .promotion import integer_range, promote
from .tensor import Axes, Tensor, wrap


def narrow(node: Node, dtype: DType) -> Node:
    """End an accumulation in `dtype`."""
    return graph.cast(node, dtype, "cast" if dtype is tfloat32 else "narrow")


def _finish(node: Node, x: Tensor, axes: tuple[int, ...], keepdims: bool) -> Tensor:
    kept = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
    return wrap(views.reshape(node, kept) if keepdims else node, x.device)


def _axes(name: str, x: Tensor, axis: Axes) -> tuple[int, ...]:
    return tuple(sorted(as_axes(name, axis, x.ndim)))


def _reduce(op: str, name: str, x: Tensor, axis: Axes, dtype: DType, identity: Any, keepdims: bool) -> Tensor:
    axes = _axes(name, x, axis)
    if not axes:
        return wrap(cast(x.node, dtype), x.device)
    terms = cast(cast(x.node, dtype), dtype.accumulator)
    return _finish(narrow(graph.reduce_with(op, name, terms, axes, identity), dtype), x, axes, keepdims)


def total_dtype(x: Tensor, dtype: Any) -> DType:
    if dtype is not None:
        return as_dtype(dtype)
    return {"b": int64, "i": int64, "u": uint64}.get(x.dtype.kind) or promote(x.dtype)


def sum(x: Any, /, axis: Axes = None, *, dtype: Any = None, keepdims: bool = False) -> Tensor:
    """The sum. Bools and integers are added in 64 bits, unless `dtype` says otherwise.

    >>> import tensorc as tc
    >>> tc.sum(tc.asarray([[1, 2], [3, 4]], device="reference"), axis=0).tolist()
    [4, 6]
    """
    x = asarray(x)
    return _reduce("add", "sum", x, axis, total_dtype(x, dtype), 0, keepdims)


def prod(x: Any, /, axis: Axes = None, *, dtype: Any = None, keepdims: bool = False) -> Tensor:
    """The product, in the dtype that `sum` would have."""
    x = asarray(x)
    return _reduce("multiply", "prod", x, axis, total_dtype(x, dtype), 1, keepdims)


def any(x: Any, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """Whether some element is not zero."""
    return _reduce("bitwise_or", "any", asarray(x), axis, bool_, False, keepdims)


def all(x: Any, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """Whether no element is zero."""
    return _reduce("bitwise_and", "all", asarray(x), axis, bool_, True, keepdims)


def count_nonzero(x: Any, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """How many elements are not zero."""
    return _reduce("add", "sum", astype(x, bool_), axis, int64, 0, keepdims)


def allclose(a: Any, b: Any, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> bool:
    """Whether `isclose` holds everywhere. It computes both tensors."""
    return bool(all(isclose(a, b, rtol, atol, equal_nan)))


def _worst(name: str, x: Tensor, axes: tuple[int, ...]) -> Any:
    """The value that every element beats or ties in a search for the "max" or the "min"."""
    if 0 in [x.shape[axis] for axis in axes]:
        raise ValueError(f"{name}: shape {x.shape} has no elements along the axes {axes}, so there is no answer")
    limits: dict[str, tuple[Any, Any]] = {
        "b": (False, True),
        "f": (-math.inf, math.inf),
        "c": (complex(-math.inf, -math.inf), complex(math.inf, math.inf)),
    }
    lowest, highest = limits.get(x.dtype.kind) or integer_range(x.dtype)
    return lowest if name.endswith("max") else highest


def max(x: Any, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """The greatest element, or NaN if there is one."""
    x = asarray(x)
    return _reduce("maximum", "max", x, axis, promote(x.dtype), _worst("max", x, _axes("max", x, axis)), keepdims)


def min(x: Any, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """The least element, or NaN if there is one."""
    x = asarray(x)
    return _reduce("minimum", "min", x, axis, promote(x.dtype), _worst("min", x, _axes("min", x, axis)), keepdims)


def _count(x: Tensor, axes: tuple[int, ...], dtype: DType) -> Tensor:
    """How many elements each result stands for, as a size that kernels take as an argument."""
    size = graph.iota(index.literal(math.prod(x.shape[axis] for axis in axes)), ())
    return Tensor(graph.cast(size, dtype), x.device)


def _mean_dtype(x: Tensor, dtype: Any) -> DType:
    return as_dtype(dtype) if dtype is not None else promote(x.dtype) if x.dtype.kind in "fc" else float64


def _rounded(x: Tensor, dtype: DType) -> Tensor:
    return wrap(narrow(x.node, dtype) if x.dtype is dtype.accumulator else cast(x.node, dtype), x.device)


def mean(x: Any, /, axis: Axes = None, *, dtype: Any = None, keepdims: bool = False) -> Tensor:
    """The arithmetic mean: float64 for integers, and NaN where there are no elements."""
    x = asarray(x)
    axes, dtype = _axes("mean", x, axis), _mean_dtype(x, dtype)
    total = sum(x, axes, dtype=dtype.accumulator, keepdims=keepdims)
    return _rounded(total / _count(x, axes, total.dtype), dtype)


def _variance(name: str, x: Tensor, axis: Axes, dtype: DType, correction: Any, ddof: Any, keepdims: bool) -> Tensor:
    """Squared distances from the mean, in the accumulator's dtype, so that an offset cancels before the squares."""
    if correction and ddof:
        raise ValueError(f"{name}: correction and ddof are two names for one number; give only one")
    axes, x = _axes(name, x, axis), astype(x, dtype.accumulator, copy=False)
    deviation = x - mean(x, axes, keepdims=True)
    squares = real(deviation) * real(deviation)
    if x.dtype.kind == "c":
        squares = squares + imag(deviation) * imag(deviation)
    count = _count(x, axes, squares.dtype)
    if correction or ddof:
        count = maximum(count - asarray(correction or ddof, count.dtype, device=x.device), 0)
    return sum(squares, axes, keepdims=keepdims) / count


def var(
    x: Any, /, axis: Axes = None, *, correction: float = 0, ddof: float = 0, dtype: Any = None, keepdims: bool = False
) -> Tensor:
    """The variance. The divisor is the count less `correction`, which NumPy also calls `ddof`."""
    x = asarray(x)
    dtype = _mean_dtype(x, dtype)
    return _rounded(_variance("var", x, axis, dtype, correction, ddof, keepdims), dtype.real)


def std(
    x: Any, /, axis: Axes = None, *, correction: float = 0, ddof: float = 0, dtype: Any = None, keepdims: bool = False
) -> Tensor:
    """The standard deviation: the square root of `var`."""
    x = asarray(x)
    dtype = _mean_dtype(x, dtype)
    return _rounded(sqrt(_variance("std", x, axis, dtype, correction, ddof, keepdims)), dtype.real)


def _choose(name: str, dtype: DType, position_dtype: DType) -> Function:
    """Keep the better of two (value, position) pairs: a NaN beats a number, and of equals the first position wins."""
    parameters = tuple(graph.argument(place, each) for place, each in enumerate([dtype, position_dtype] * 2))
    left, left_position, right, right_position = parameters
    apply = graph.elementwise

    def beats(a: Node, b: Node) -> Node:
        better = apply("less", b, a) if name == "argmax" else apply("less", a, b)
        if dtype.kind not in "fc":
            return better
        wins = apply("bitwise_or", better, apply("isnan", a))
        return apply("bitwise_and", wins, apply("bitwise_invert", apply("isnan", b)))

    first = apply("less", right_position, left_position)
    breaks_tie = apply("bitwise_and", first, apply("bitwise_invert", beats(left, right)))
    take = apply("bitwise_or", beats(right, left), breaks_tie)
    return Function(
        parameters, (apply("where", take, right, left), apply("where", take, right_position, left_position))
    )


def _search(name: str, x: Tensor, axis: int | None, keepdims: bool) -> Tensor:
    axes = tuple(range(x.ndim)) if axis is None else (as_axis(name, axis, x.ndim),)
    if not axes:
        return wrap(graph.constant(0, int64), x.device)
    values, worst = graph.cast(x.node, x.dtype.accumulator), _worst(name, x, axes)
    sizes, at = tuple(x.shape[each] for each in axes), index.axes(x.shape)
    position_dtype = int32 if math.prod(sizes) < 2**31 else int64
    positions = graph.cast(graph.iota(index.flatten([at[each] for each in axes], sizes), x.shape), position_dtype)
    identities = graph.constant(worst, values.dtype), graph.constant(integer_range(position_dtype)[1], position_dtype)
    reduction = Reduction(name, axes, _choose(name, values.dtype, position_dtype), commutative=True)
    _, found = graph.reduce(reduction, [values, positions], identities)
    return _finish(graph.cast(found, int64), x, axes, keepdims)


def argmax(x: Any, /, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    """The position of the first NaN, or else of the first greatest element. With no axis it counts in one row."""
    return _search("argmax", asarray(x), axis, keepdims)


def argmin(x: Any, /, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    """The position of the first NaN, or else of the first least element. With no axis it counts in one row."""
    return _search("argmin", asarray(x), axis, keepdims)
