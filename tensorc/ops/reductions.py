"""Reductions. `axis` is one axis, several, or None for all; `keepdims` leaves them in with size 1.

`where` says which elements count, and `initial` is one more. 16-bit floats are accumulated in float32 and rounded
once, at the end.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

from ..ir import graph, index, views
from ..ir.dtypes import DType, as_dtype, bool_, float64, greatest, int32, int64, tfloat32, uint64
from ..ir.graph import Function, Node, Reduction
from ..tensor import context
from ..tensor.errstate import raising
from ..tensor.promotion import integer_range, promote
from ..tensor.tensor import Axes, Tensor, wrap
from . import eager, elementwise
from .conversion import asarray, astype, cast, warn_if_complex
from .elementwise import imag, isclose, maximum, real, sqrt
from .float_errors import check_accumulation
from .operands import as_axes, common_device, reduced_axes, require_broadcastable
from .ufuncs import takes_out

Division = Callable[[Tensor, Tensor], Tensor]
"""Of a sum by its count, which may be zero."""


def narrow(node: Node, dtype: DType) -> Node:
    """End an accumulation in `dtype`."""
    return graph.cast(node, dtype, "cast" if dtype is tfloat32 else "narrow")


def _finish(node: Node, x: Tensor, axes: tuple[int, ...], keepdims: bool) -> Tensor:
    kept = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
    return wrap(views.reshape(node, kept) if keepdims else node, x.device)


def _axes(name: str, x: Tensor, axis: Axes) -> tuple[int, ...]:
    return tuple(sorted(reduced_axes(name, axis, x.ndim)))


def _counted(name: str, x: Tensor, where: Any) -> Tensor:
    """Whether each element of `x` counts."""
    mask = asarray(where, device=common_device(name, (x, where)))
    if mask.dtype is not bool_:
        raise TypeError(f"{name}: where holds bools, not {mask.dtype}")
    require_broadcastable(f"{name}: where", mask.shape, x.shape)
    return Tensor(views.broadcast(mask.node, x.shape), x.device)


def _reduce(
    op: str,
    name: str,
    x: Tensor,
    axis: Axes,
    dtype: DType,
    identity: Any,
    keepdims: bool,
    initial: Any = None,
    where: Any = True,
) -> Tensor:
    warn_if_complex(x.dtype, dtype)
    axes = _axes(name, x, axis)
    if x._cell.loop and where is True and initial is None:
        found = eager.reduce(op, name, x._cell, axes, keepdims, dtype, identity)
        if found is not None:
            return found
    node = cast(x.node, dtype)
    if where is not True:
        node = graph.elementwise("where", _counted(name, x, where).node, node, graph.constant(identity, dtype))
    terms = node
    if axes:
        node = narrow(graph.reduce_with(op, name, cast(node, dtype.accumulator), axes, identity), dtype)
    elif op == "add" and dtype.kind in "fc":  # a sum starts from +0.0, even if it has the one term -0.0
        node = graph.elementwise(op, node, graph.constant(identity, dtype))
    result = _finish(node, x, axes, keepdims)
    if raising() and op in ("add", "multiply"):

        def total(ones: Node) -> Node:
            return views.reshape(graph.reduce_with("add", "sum", ones, axes, 0) if axes else ones, result.shape)

        check_accumulation(name, result, [terms], total, multiplies=op == "multiply")
    return result if initial is None else elementwise.apply(op, result, asarray(initial, dtype, device=x.device))


def total_dtype(x: Tensor, dtype: Any) -> DType:
    if dtype is not None:
        return as_dtype(dtype)
    return {"b": int64, "i": int64, "u": uint64}.get(x.dtype.kind) or promote(x.dtype)


@takes_out
def sum(
    x: Any, /, axis: Axes = None, dtype: Any = None, *, keepdims: bool = False, initial: Any = None, where: Any = True
) -> Tensor:
    """The sum. Bools and integers are added in 64 bits, unless `dtype` says otherwise.

    >>> import tensorc as tc
    >>> tc.sum(tc.asarray([[1, 2], [3, 4]], device="reference"), axis=0).tolist()
    [4, 6]
    """
    x = asarray(x)
    return _reduce("add", "sum", x, axis, total_dtype(x, dtype), 0, keepdims, initial, where)


@takes_out
def prod(
    x: Any, /, axis: Axes = None, dtype: Any = None, *, keepdims: bool = False, initial: Any = None, where: Any = True
) -> Tensor:
    """The product, in the dtype that `sum` would have."""
    x = asarray(x)
    return _reduce("multiply", "prod", x, axis, total_dtype(x, dtype), 1, keepdims, initial, where)


@takes_out
def any(x: Any, /, axis: Axes = None, *, keepdims: bool = False, where: Any = True) -> Tensor:
    """Whether some element is not zero."""
    return _reduce("bitwise_or", "any", asarray(x), axis, bool_, False, keepdims, where=where)


@takes_out
def all(x: Any, /, axis: Axes = None, *, keepdims: bool = False, where: Any = True) -> Tensor:
    """Whether no element is zero."""
    return _reduce("bitwise_and", "all", asarray(x), axis, bool_, True, keepdims, where=where)


def count_nonzero(x: Any, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """How many elements are not zero."""
    return _reduce("add", "sum", astype(x, bool_), axis, int64, 0, keepdims)


def allclose(a: Any, b: Any, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> Any:
    """Whether `isclose` holds everywhere. Outside a trace it computes both tensors."""
    return as_bool(all(isclose(a, b, rtol, atol, equal_nan)))


def as_bool(x: Tensor) -> Any:
    """Python's bool, which in a trace is traced."""
    return Tensor(x.node, x.device, weak=True) if x._is_traced() and context.tracing.get() else bool(x)


def worst_of(name: str, x: Tensor, axes: tuple[int, ...]) -> Any:
    """The value that every element beats or ties in a search for the "max" or the "min"."""
    if 0 in [x.shape[axis] for axis in axes]:
        raise ValueError(f"{name}: shape {x.shape} has no elements along the axes {axes}, so there is no answer")
    limits: dict[str, tuple[Any, Any]] = {
        "b": (False, True),
        "f": (-greatest(x.dtype), greatest(x.dtype)),
        "c": (complex(-math.inf, -math.inf), complex(math.inf, math.inf)),
    }
    lowest, highest = limits.get(x.dtype.kind) or integer_range(x.dtype)
    return lowest if name.endswith("max") else highest


def _extreme(name: str, x: Tensor, axis: Axes, keepdims: bool, initial: Any, where: Any) -> Tensor:
    if where is not True and initial is None:
        raise ValueError(f"{name}: where may leave no elements, so it needs initial")
    worst = worst_of(name, x, _axes(name, x, axis) if initial is None else ())
    return _reduce(f"{name}imum", name, x, axis, promote(x.dtype), worst, keepdims, initial, where)


@takes_out
def max(x: Any, /, axis: Axes = None, *, keepdims: bool = False, initial: Any = None, where: Any = True) -> Tensor:
    """The greatest element, or NaN if there is one."""
    return _extreme("max", asarray(x), axis, keepdims, initial, where)


@takes_out
def min(x: Any, /, axis: Axes = None, *, keepdims: bool = False, initial: Any = None, where: Any = True) -> Tensor:
    """The least element, or NaN if there is one."""
    return _extreme("min", asarray(x), axis, keepdims, initial, where)


def _count(x: Tensor, axes: tuple[int, ...], dtype: DType, keepdims: bool, where: Any) -> Tensor:
    """How many elements each result stands for. Where all count, it is a size that kernels take as an argument."""
    if where is not True:
        return astype(sum(_counted("mean", x, where), axes, keepdims=keepdims), dtype)
    size = math.prod(x.shape[axis] for axis in axes)
    found = eager.constant(x._cell, dtype, size) if dtype.kind in "fc" else None
    return Tensor(graph.cast(graph.iota(index.literal(size), ()), dtype), x.device) if found is None else found


def _mean_dtype(x: Tensor, dtype: Any) -> DType:
    return as_dtype(dtype) if dtype is not None else promote(x.dtype) if x.dtype.kind in "fc" else float64


def _rounded(x: Tensor, dtype: DType) -> Tensor:
    return wrap(narrow(x.node, dtype) if x.dtype is dtype.accumulator else cast(x.node, dtype), x.device)


@takes_out
def mean(x: Any, /, axis: Axes = None, dtype: Any = None, *, keepdims: bool = False, where: Any = True) -> Tensor:
    """The arithmetic mean: float64 for integers, and NaN where there are no elements."""
    return mean_by(operator.truediv, asarray(x), axis, dtype, keepdims, where)


def mean_by(divide: Division, x: Tensor, axis: Axes, dtype: Any, keepdims: bool, where: Any) -> Tensor:
    axes, dtype = as_axes("mean", axis, x.ndim), _mean_dtype(x, dtype)
    total = sum(x, axes, dtype.accumulator, keepdims=keepdims, where=where)
    return _rounded(divide(total, _count(x, axes, total.dtype, keepdims, where)), dtype)


def spread_by(divide: Division, name: str, doc: str = "") -> Callable[..., Tensor]:
    """Squared distances from the mean, in the accumulator's dtype, so that an offset cancels before the squares."""

    def function(
        x: Any,
        /,
        axis: Axes = None,
        dtype: Any = None,
        *,
        ddof: float = 0,
        keepdims: bool = False,
        correction: float = 0,
        where: Any = True,
        mean: Any = None,
    ) -> Tensor:
        if correction and ddof:
            raise ValueError(f"{name}: correction and ddof are two names for one number; give only one")
        x = asarray(x)
        axes, dtype = as_axes(name, axis, x.ndim), _mean_dtype(x, dtype)
        x = astype(x, dtype.accumulator, copy=False)
        centre = (
            mean_by(divide, x, axes, None, True, where) if mean is None else asarray(mean, x.dtype, device=x.device)
        )
        require_broadcastable(f"{name}: mean", centre.shape, x.shape)
        deviation = x - centre
        deviation = deviation if where is True else elementwise.where(where, deviation, 0)
        squares = real(deviation) * real(deviation)
        if x.dtype.kind == "c":
            squares = squares + imag(deviation) * imag(deviation)
        count = _count(x, axes, squares.dtype, keepdims, where)
        if correction or ddof:
            count = maximum(count - asarray(correction or ddof, count.dtype, device=x.device), 0)
        variance = divide(sum(squares, axes, keepdims=keepdims), count)
        if name == "var":
            return _rounded(variance, dtype.real)
        return _rounded(elementwise.where(variance == 0, 0, sqrt(variance)), dtype.real)  # no slope at the corner

    function.__name__ = function.__qualname__ = name
    function.__doc__ = doc
    return takes_out(function)


var = spread_by(
    operator.truediv, "var", "The variance. The divisor is the count less `correction`, which NumPy also calls `ddof`."
)
std = spread_by(operator.truediv, "std", "The standard deviation: the square root of `var`.")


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


@functools.lru_cache(1024)
def _searching(
    name: str, axes: tuple[int, ...], dtype: DType, position_dtype: DType, worst: Any
) -> tuple[Reduction, tuple[Node, ...]]:
    """The reduction and its identities."""
    identities = graph.constant(worst, dtype), graph.constant(integer_range(position_dtype)[1], position_dtype)
    return Reduction(name, axes, _choose(name, dtype, position_dtype), commutative=True), identities


def search(name: str, x: Tensor, axis: int | None, keepdims: bool, where: Node | None = None) -> Tensor:
    """For "argmax" and "argmin". Only the elements `where` a mask holds take part."""
    axes = _axes(name, x, None if axis is None else operator.index(axis))
    if not axes:
        return wrap(graph.constant(0, int64), x.device)
    worst = worst_of(name, x, axes)
    if x._cell.loop:
        found = eager.search(x._cell, keepdims, *_searching(name, axes, x.dtype.accumulator, int64, worst))
        if found is not None:
            return found
    values = graph.cast(x.node, x.dtype.accumulator)
    sizes, at = tuple(x.shape[each] for each in axes), index.axes(x.shape)
    position_dtype = int32 if math.prod(sizes) < 2**31 else int64
    positions = graph.cast(graph.iota(index.flatten([at[each] for each in axes], sizes), x.shape), position_dtype)
    reduction, identities = _searching(name, axes, values.dtype, position_dtype, worst)
    terms = [values, positions]
    if where is not None:
        terms = [graph.elementwise("where", where, term, identity) for term, identity in zip(terms, identities)]
    _, position = graph.reduce(reduction, terms, identities)
    return _finish(graph.cast(position, int64), x, axes, keepdims)


@takes_out
def argmax(x: Any, /, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    """The position of the first NaN, or else of the first greatest element. With no axis it counts in one row."""
    return search("argmax", asarray(x), axis, keepdims)


@takes_out
def argmin(x: Any, /, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    """The position of the first NaN, or else of the first least element. With no axis it counts in one row."""
    return search("argmin", asarray(x), axis, keepdims)
