"""tensorc's functions on ragged tensors. Each runs on the padded elements, and keeps out those that do not count."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

import tensorc as tc

from ...ir import graph, views
from ...ir.builders import compare
from ...ir.dtypes import as_dtype, float64
from ...ir.extents import both
from ...tensor.checks import checking, only_where
from ...tensor.linear import Linear, is_negative, larger
from ...tensor.promotion import NUMBERS, can_cast, promote, shared_dtype
from ...tensor.tensor import Tensor, wrap
from .. import reductions
from ..conversion import asarray
from ..operands import as_axes, as_axis, common_device, is_several, reduced_axes
from ..ufuncs import Ufunc
from . import indexing, positions
from .array import Extent, Extents, Ragged, bound_of, common, extents_of, fitted, made, mask_of, size_of

Rule = Callable[..., Any]
_MOST_ELEMENTS = 1 << 28
_RULES: dict[str, Rule] = {}
_FROM_TENSORS: set[str] = set()
"""The functions that make a ragged tensor of ordinary traced ones."""


def rule_for(function: Any, args: Sequence[Any], keywords: dict[str, Any]) -> Rule | None:
    """What takes the place of one of tensorc's functions in this call, if anything must and can."""
    name, given = getattr(function, "__name__", ""), _flat((*args, *keywords.values()))
    if not any(type(x) is Ragged for x in given):
        is_traced = name in _FROM_TENSORS and any(type(x) is Tensor and x._is_traced() for x in _sizes(name, args))
        return _RULES[name] if is_traced else None
    if type(getattr(function, "__self__", None)) is Ufunc:
        return functools.partial(_outer, function.__self__) if name == "outer" else None
    return functools.partial(elementwise, function) if type(function) is Ufunc else _RULES.get(name)


def call(function: Any, *args: Any, **keywords: Any) -> Any:
    return (rule_for(function, args, keywords) or function)(*args, **keywords)


def has_ragged(values: Iterable[Any]) -> bool:
    return any(type(x) is Ragged for x in _flat(values))


def _flat(values: Iterable[Any]) -> list[Any]:
    return [y for x in values for y in (x if type(x) in (list, tuple) else [x])]


def _sizes(name: str, args: Sequence[Any]) -> list[Any]:
    return _flat(args[:3] if name == "arange" else () if name == "where" and len(args) > 1 else args[:1])


def _rule(*names: str, from_tensors: bool = False) -> Callable[[Rule], Rule]:
    """The rule takes its function's name first."""

    def register(rule: Rule) -> Rule:
        _RULES.update({name: functools.partial(_with_out, rule, name) for name in names})
        _FROM_TENSORS.update(names if from_tensors else ())
        return rule

    return register


def _with_out(rule: Rule, name: str, *args: Any, out: Any = None, **keywords: Any) -> Any:
    result = rule(name, *args, **keywords)
    return result if out is None else store(name, result, out)


def store(name: str, result: Any, out: Any) -> Any:
    """As `ufuncs.store`."""
    if not can_cast(result.dtype, out.dtype, "same_kind"):
        raise TypeError(f"{name}: a result of dtype {result.dtype} does not fit in {out.dtype}")
    indexing.store(out, result)
    return out


def _arrays(name: str, operands: Iterable[Any]) -> list[Any]:
    operands = list(operands)
    device = common_device(name, [x.source if type(x) is Ragged else x for x in operands])
    return [
        x if x is None or isinstance(x, (Ragged, Tensor, *NUMBERS)) else asarray(x, device=device) for x in operands
    ]


def _padded(x: Tensor | Ragged, fill: Any = None, axes: Iterable[int] = ()) -> Tensor:
    """With `fill` outside the extents of these axes."""
    if type(x) is not Ragged:
        return x
    node = x.padded().node
    masks = [extent.mask(node.shape, axis) for axis in axes if not isinstance(extent := x.extents[axis], int)]
    if masks:
        node = graph.elementwise("where", both(*masks), node, graph.constant(fill, node.dtype))
    return wrap(node, x.device)


def elementwise(function: Any, *operands: Any, **keywords: Any) -> Any:
    name, out = function.__name__, keywords.pop("out", None)
    if type(function) is Ufunc and len(operands) == function.nin + 1:
        operands, out = operands[:-1], operands[-1]
    out = out[0] if type(out) is tuple else out
    if out is not None and (mask := keywords.pop("where", True)) is not True:
        return store(name, call(tc.where, mask, elementwise(function, *operands, **keywords), out), out)
    given = _arrays(name, operands)
    named = {key: x for key, x in keywords.items() if type(x) in (Ragged, Tensor)}
    extents = common(name, [extents_of(x) for x in (*given, *named.values()) if type(x) in (Ragged, Tensor)])

    def laid_out(x: Any) -> Any:
        return fitted(name, x, extents) if type(x) in (Ragged, Tensor) and x.ndim else x

    given, named = list(map(laid_out, given)), {key: laid_out(x) for key, x in named.items()}
    with only_where(mask_of(extents)):
        result = function(*given, **keywords | named)
    result = tuple(made(x, extents) for x in result) if type(result) is tuple else made(result, extents)
    return result if out is None else store(name, result, out)


@_rule("clip", "round", "isclose", "nan_to_num", "real", "imag", "angle", "sinc")
def _each(name: str, *operands: Any, **keywords: Any) -> Any:
    return elementwise(getattr(tc, name), *operands, **keywords)


@_rule("allclose")
def _all_close(name: str, *operands: Any, **keywords: Any) -> Any:
    return reductions.as_bool(_each("isclose", *operands, **keywords).all())


@_rule("where", from_tensors=True)
def _where(name: str, condition: Any, *sides: Any) -> Any:
    return elementwise(tc.where, condition, *sides) if sides else _nonzero("nonzero", condition)


@_rule("nonzero", "flatnonzero", from_tensors=True)
def _nonzero(name: str, x: Any) -> Any:
    if name == "flatnonzero":
        return _nonzero("nonzero", x.ravel())[0]
    return tuple(indexing.true_places(x if x.dtype.kind == "b" else x != 0))


def _outer(function: Any, a: Any, b: Any) -> Any:
    a, b = (x if type(x) is Ragged else asarray(x) for x in _arrays("outer", (a, b)))
    return elementwise(function, a[(..., *[None] * b.ndim)], b)


@_rule("asarray", "ascontiguousarray", "array", "copy", "astype", "atleast_1d")
def _converted(name: str, x: Any, dtype: Any = None, *, copy: bool | None = None, **_: Any) -> Any:
    if type(x) is not Ragged:
        return call(tc.stack, x)
    dtype = x.dtype if dtype is None or name == "copy" else as_dtype(dtype)
    is_copy = name in ("array", "copy", "astype") if copy is None else copy
    return made(asarray(x.padded(), dtype), x.extents) if is_copy or dtype is not x.dtype else x


@_rule("shape", "size", "ndim")
def _attribute(name: str, x: Ragged, axis: int | None = None) -> Any:
    return getattr(x, name) if axis is None else x.shape[axis]


# Creation.


def _extent(name: str, size: Any) -> Extent | int:
    length = positions.as_linear(size) if type(size) is Tensor else Linear(operator.index(size))
    if length.least() < 0:
        with checking(common_device(name, [size])) as checks:
            checks.add(is_negative(length), ValueError, f"{name}: a size is negative")
    return _bounded(larger(length, Linear()), size)


def _bounded(length: Linear, size: Any) -> Extent | int:
    if length.greatest() > _MOST_ELEMENTS:
        operator.index(size)  # it has no bound, so this asks for its value
    return Extent.of(length, length.greatest())


@_rule("zeros", "ones", "empty", "full", from_tensors=True)
def _filled(name: str, shape: Any, *args: Any, **keywords: Any) -> Any:
    extents = [_extent(name, size) for size in (shape if type(shape) in (list, tuple) else [shape])]
    return made(getattr(tc, name)(tuple(map(bound_of, extents)), *args, **keywords), extents)


@_rule("zeros_like", "ones_like", "empty_like", "full_like")
def _filled_like(name: str, x: Ragged, *args: Any, **keywords: Any) -> Any:
    return made(getattr(tc, name)(x.padded(), *args, **keywords), x.extents)


@_rule("arange", from_tensors=True)
def _arange(name: str, start: Any, stop: Any = None, step: Any = 1, dtype: Any = None) -> Any:
    start, stop = (0, start) if stop is None else (start, stop)
    if type(step) is Tensor or not all(
        isinstance(x, (int, np.integer)) or tc.asarray(x).dtype.kind == "i" for x in (start, stop, step)
    ):
        return tc.arange(start, stop, step, dtype)
    step = operator.index(step)
    distance = (positions.as_linear(stop) - positions.as_linear(start)) * (1 if step > 0 else -1)
    extent = _bounded(positions.steps(larger(distance, Linear()), Linear(abs(step))), stop - start)
    values = tc.arange(0, bound_of(extent) * step, step, device=common_device(name, (start, stop))) + start
    return made(asarray(values, dtype), [extent])


# Views.


@_rule("transpose", "permute_dims")
def _transposed(name: str, x: Ragged, axes: Any = None) -> Ragged:
    order = range(x.ndim)[::-1] if axes is None else as_axes(name, axes, x.ndim)
    places = [own if own.axis is None else own._replace(axis=order.index(own.axis)) for own in x.places]
    return Ragged(x.source, tuple(x.extents[axis] for axis in order), places)


@_rule("swapaxes", "matrix_transpose")
def _swapped(name: str, x: Ragged, first: int = -1, second: int = -2) -> Any:
    order = list(range(x.ndim))
    order[first], order[second] = order[second], order[first]
    return _transposed(name, x, order)


@_rule("flip", "flipud", "fliplr")
def _flipped(name: str, x: Ragged, axis: Any = None) -> Any:
    axes = as_axes(name, {"flipud": 0, "fliplr": 1}.get(name, axis), x.ndim)
    return x[tuple(slice(None, None, -1 if place in axes else None) for place in range(x.ndim))]


@_rule("expand_dims")
def _expanded(name: str, x: Ragged, axis: int = 0) -> Any:
    return x[(*[slice(None)] * as_axis(name, axis, x.ndim + 1), None)]


@_rule("ravel")
def _ravelled(name: str, x: Ragged) -> Any:
    """With several long axes it is a copy."""
    long = [axis for axis, extent in enumerate(x.extents) if extent != 1]
    if len(long) == 1:
        return x[tuple(slice(None) if axis in long else 0 for axis in range(x.ndim))]
    return x[made(tc.ones(x.bounds, tc.bool, device=x.device), x.extents)]


@_rule("reshape")
def _reshaped(name: str, x: Ragged, shape: Any, *more: Any) -> Any:
    sizes = list(shape) if is_several(shape) else [shape, *more]
    long = [axis for axis, size in enumerate(sizes) if type(size) is Tensor or size != 1]
    row = _ravelled(name, x)
    if len(long) != 1:
        if any(type(size) is Tensor or size < 0 for size in sizes):
            x.refuse()
        return fitted(name, row, (math.prod(sizes),), broadcasts=False).reshape(sizes)
    if type(size := sizes[long[0]]) is Tensor or size >= 0:
        fitted(name, row, (_extent(name, size),), broadcasts=False)
    return row[tuple(slice(None) if axis in long else None for axis in range(len(sizes)))]


@_rule("concat", "hstack", "vstack")
def _joined(name: str, arrays: Sequence[Any], axis: int = 0) -> Any:
    pieces = [x if type(x) is Ragged else asarray(x) for x in _arrays(name, arrays)]
    pieces = [x[(None,) * max({"hstack": 1, "vstack": 2}.get(name, 0) - x.ndim, 0)] for x in pieces]
    axis = as_axis(name, min(pieces[0].ndim - 1, 1) if name == "hstack" else axis, pieces[0].ndim)
    others = [(*own[:axis], 1, *own[axis + 1 :]) for own in map(extents_of, pieces)]
    ends = [Linear(), *(size_of(extents_of(x)[axis]) for x in pieces)]
    ends = [functools.reduce(operator.add, ends[: n + 1]) for n in range(len(ends))]
    extents = [x if isinstance(x, int) else x.compacted() for x in common(name, others)]
    extents[axis] = Extent.of(ends[-1], min(ends[-1].greatest(), sum(bound_of(extents_of(x)[axis]) for x in pieces)))
    dtype, device = promote(*(x.dtype for x in pieces)), pieces[0].device
    result = made(tc.zeros(tuple(map(bound_of, extents)), dtype, device=device), extents)
    for piece, start, stop in zip(pieces, ends, ends[1:]):
        region = slice(*(Tensor(x.node(), device, weak=True) for x in (start, stop)))
        result[(*[slice(None)] * axis, region)] = piece
    return result


@_rule("append")
def _appended(name: str, x: Any, values: Any, axis: int | None = None) -> Any:
    pieces = [y if type(y) is Ragged else asarray(y) for y in _arrays(name, (x, values))]
    return _joined("concat", pieces if axis is not None else [y.ravel() for y in pieces], axis or 0)


@_rule("stack", "column_stack")
def _stacked(name: str, arrays: Sequence[Any], axis: int = 0) -> Any:
    pieces, axis = _arrays(name, arrays), 1 if name == "column_stack" else axis
    if name == "column_stack" and any(x.ndim > 1 for x in pieces):
        return _joined("concat", [x if x.ndim > 1 else x[:, None] for x in pieces], 1)
    extents = common(name, [extents_of(x) for x in pieces])
    axis = as_axis(name, axis, len(extents) + 1)
    stacked = tc.stack([fitted(name, x, extents, broadcasts=False) for x in pieces], axis)
    return made(stacked, (*extents[:axis], len(pieces), *extents[axis:]))


@_rule("diff")
def _differences(name: str, x: Any, n: int = 1, axis: int = -1) -> Any:
    before = [slice(None)] * as_axis(name, axis, x.ndim)
    for _ in range(n):
        later, earlier = x[(*before, slice(1, None))], x[(*before, slice(-1))]
        x = later != earlier if x.dtype.kind == "b" else later - earlier
    return x


# Reductions.

_IDENTITIES = {"sum": 0, "prod": 1, "any": False, "all": True, "cumsum": 0, "cumprod": 1}


def _remaining(extents: Extents, axes: Sequence[int], keepdims: bool) -> Extents:
    return tuple(1 if axis in axes else x for axis, x in enumerate(extents) if keepdims or axis not in axes)


def _count(x: Ragged, axes: Sequence[int]) -> Any:
    return functools.reduce(operator.mul, [x.shape[axis] for axis in axes], 1) if len(axes) != 1 else x.shape[axes[0]]


def _require_some(name: str, x: Ragged, axes: Sequence[int]) -> None:
    for extent in (x.extents[axis] for axis in axes):
        if not isinstance(extent, int) and size_of(extent).least() <= 0:
            with checking(x.device) as checks:
                message = f"{name}: there are no elements, so there is no answer"
                checks.add(compare("less_equal", extent.length, 0), ValueError, message)


@_rule("sum", "prod", "any", "all", "max", "min")
def _reduced(name: str, x: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False, **others: Any) -> Any:
    """Each ragged axis goes by itself, so that its loop can stop at its length."""
    if type(x) is not Ragged:
        x = made(tc.broadcast_to(x, others["where"].bounds), others["where"].extents)
    axes, initial = reduced_axes(name, axis, x.ndim), others.pop("initial", None)
    if name in ("sum", "prod"):
        dtype = reductions.total_dtype(x.source, dtype)
    else:
        dtype = x.dtype if name in ("max", "min") else tc.bool
    fill = _IDENTITIES[name] if name in _IDENTITIES else reductions.worst_of(name, x.source, ())
    if (counted := others.pop("where", True)) is not True:
        x = elementwise(tc.where, counted, x, tc.asarray(fill, x.dtype, device=x.device))
    if name in ("max", "min") and initial is None:
        _require_some(name, x, axes)
    terms = asarray(asarray(x.padded(), dtype), dtype.accumulator if name in ("sum", "prod") else dtype)
    ragged = [place for place in sorted(axes, reverse=True) if not isinstance(x.extents[place], int)]
    reduce = functools.partial(getattr(tc, name), keepdims=True, **others)
    reduce = functools.partial(reduce, dtype=terms.dtype) if name in ("sum", "prod") else reduce
    for place in sorted(axes, reverse=True):
        if place in ragged:
            mask = x.extents[place].mask(terms.shape, place)
            node = graph.elementwise("where", mask, terms.node, graph.constant(fill, terms.dtype))
            terms = wrap(node, x.device)
        terms = reduce(terms, place)
    if initial is not None:
        terms = reduce(tc.stack([terms, tc.full_like(terms, initial)]), 0)[0]
    extents = _remaining(x.extents, axes, keepdims)
    return made(wrap(views.reshape(asarray(terms, dtype).node, tuple(map(bound_of, extents))), x.device), extents)


@_rule("count_nonzero")
def _counted(name: str, x: Ragged, axis: Any = None, *, keepdims: bool = False) -> Any:
    return _reduced("sum", x.astype(tc.bool), axis, keepdims=keepdims)


@_rule("mean")
def _mean(name: str, x: Ragged, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
    axes = as_axes(name, axis, x.ndim)
    dtype = as_dtype(dtype) if dtype is not None else promote(x.dtype) if x.dtype.kind in "fc" else float64
    total = _reduced("sum", x, axes, dtype.accumulator, keepdims=keepdims)
    return (total / _count(x, axes)).astype(dtype, copy=False)


@_rule("var", "std")
def _spread(
    name: str, x: Ragged, axis: Any = None, *, ddof: Any = 0, correction: Any = 0, keepdims: bool = False
) -> Any:
    axes, deviation = as_axes(name, axis, x.ndim), x - _mean(name, x, axis, keepdims=True)
    squares = (deviation * deviation.conj()).real
    count = asarray(tc.maximum(_count(x, axes) - (ddof or correction), 0), squares.dtype)
    variance = _reduced("sum", squares, axes, keepdims=keepdims) / count
    return variance if name == "var" else call(tc.where, variance == 0, 0, call(tc.sqrt, variance))


@_rule("argmax", "argmin")
def _searched(name: str, x: Ragged, axis: int | None = None, *, keepdims: bool = False) -> Any:
    x = x.ravel() if axis is None else x
    axis = as_axis(name, axis or 0, x.ndim)
    x = x.compacted([axis])
    _require_some(name, x, [axis])
    mask = None if isinstance(extent := x.extents[axis], int) else extent.mask(x.bounds, axis)
    return made(reductions.search(name, x.padded(), axis, keepdims, mask), _remaining(x.extents, [axis], keepdims))


@_rule("cumsum", "cumprod")
def _running(name: str, x: Ragged, axis: int | None = None, dtype: Any = None) -> Any:
    x = x.ravel() if axis is None else x
    axis = as_axis(name, axis or 0, x.ndim)
    return made(getattr(tc, name)(_padded(x, _IDENTITIES[name], [axis]), axis, dtype), x.extents)


@_rule("sort", "argsort")
def _sorted(name: str, x: Ragged, axis: int = -1, kind: str | None = None, *, stable: bool = True) -> Any:
    """The sort is stable, so what does not count stays behind its equals."""
    axis = as_axis(name, axis, x.ndim)
    x = x.compacted([axis])
    last = math.nan if x.dtype.kind in "fc" else reductions.worst_of("min", x.source, ())
    return made(getattr(tc, name)(_padded(x, last, [axis]), axis), x.extents)


@_rule("median")
def _median(name: str, x: Ragged, axis: int | None = None) -> Any:
    x = x.ravel() if axis is None else x
    axis = as_axis(name, axis or 0, x.ndim)
    ordered, count = _padded(_sorted("sort", x, axis)), x.shape[axis]
    low, high, last = (tc.take(ordered, n, axis, mode="clip") for n in ((count - 1) // 2, count // 2, count - 1))
    middle = tc.where(tc.isnan(last) | (count == 0), math.nan, tc.mean(tc.stack([low, high]), 0))
    return made(middle, _remaining(x.extents, [axis], False))


@_rule("quantile", "percentile")
def _quantile(name: str, x: Any, q: Any, axis: int | None = None, **keywords: Any) -> Any:
    """What does not count is NaN, which the function's twin skips."""
    if type(q) is Ragged or (axis is not None and sum(not isinstance(n, int) for n in x.extents) > 1):
        (q if type(q) is Ragged else x).refuse()
    x = x.ravel() if axis is None else x
    axis = as_axis(name, axis or 0, x.ndim)
    if isinstance(x.extents[axis], int) or (x.dtype.kind != "f" and "method" in keywords):
        x.refuse()
    x = x.astype(promote(x.dtype, float), copy=False)
    found = getattr(tc, f"nan{name}")(_padded(x, math.nan, [axis]), q, axis, **keywords)
    return tc.where(_reduced("any", x != x, axis, keepdims=keywords.get("keepdims", False)), math.nan, found)


# Products.


@_rule("matmul", "dot", "inner", "vdot")
def _product(name: str, a: Any, b: Any) -> Any:
    """With a vector it is a sum of products, which runs to the true length."""
    a, b = (x if type(x) is Ragged else asarray(x) for x in _arrays(name, (a, b)))
    a, b = (a.ravel().conj(), b.ravel()) if name == "vdot" else (a, b.mT if name == "inner" and b.ndim > 1 else b)
    if not (a.ndim and b.ndim) and name != "matmul":
        return a * b
    if not (a.ndim and b.ndim) or (name != "matmul" and min(a.ndim, b.ndim) > 1 and b.ndim > 2):
        return tc.matmul(a, b)
    inner = extents_of(a)[-1], extents_of(b)[-min(b.ndim, 2)]
    if 1 in inner and inner != (1, 1):  # which is not broadcast
        fitted(name, *((b[(..., slice(None), 0)] if b.ndim > 1 else b, (1,)) if inner[0] == 1 else (a, (1,))), False)
    if a.ndim > 1 and b.ndim > 1:
        return _einsum("einsum", "...ik,...kj->...ij", a, b)
    dtype = shared_dtype([x.source if type(x) is Ragged else x for x in (a, b)])
    a, b = (x.astype(dtype.accumulator, copy=False) for x in (a, b))
    total = (a * b).sum(-1, a.dtype) if b.ndim == 1 else (a[:, None] * b).sum(-2, a.dtype)
    return total.astype(dtype, copy=False)


@_rule("outer")
def _outer_product(name: str, a: Any, b: Any) -> Any:
    return _outer(tc.multiply, *((x if type(x) is Ragged else asarray(x)).ravel() for x in _arrays(name, (a, b))))


@_rule("einsum")
def _einsum(name: str, subscripts: str, *operands: Any, **keywords: Any) -> Any:
    inputs, arrow, output = subscripts.replace(" ", "").partition("->")
    arrays, terms = _arrays(name, operands), inputs.split(",")

    def parsed(term: str, unnamed: int) -> list[Any]:
        before, dots, after = term.partition("...")
        return [*before, *range(-unnamed * bool(dots), 0), *after]

    labels = [parsed(term, x.ndim - len(term.replace("...", ""))) for term, x in zip(terms, arrays)]
    uses = [(label, extent) for own, x in zip(labels, arrays) for label, extent in zip(own, extents_of(x))]
    extents = {label: common(name, [(x,) for other, x in uses if other == label])[0] for label, _ in uses}
    once = sorted(label for label in extents if isinstance(label, str) and inputs.count(label) == 1)
    kept = parsed(output if arrow else "..." + "".join(once), sum(isinstance(label, int) for label in extents))
    padded = []
    for own, x in zip(labels, arrays):
        wanted = tuple(1 if n == 1 and label in kept else extents[label] for label, n in zip(own, extents_of(x)))
        summed = [axis for axis, label in enumerate(own) if label not in kept]
        padded.append(_padded(made(fitted(name, x, wanted), wanted), 0, summed))
    return made(tc.einsum(subscripts, *padded, **keywords), [extents[label] for label in kept])
