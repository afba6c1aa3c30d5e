"""Matrix products and `einsum`. Each labels its operands' axes and takes one path, so equal products are one node."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from .. import settings
from ..ir import graph, index, views
from ..ir.dtypes import DType, as_dtype, bool_, int32, tfloat32
from ..ir.graph import Node
from ..ir.views import Labels
from ..tensor.errstate import raising
from ..tensor.limits import MOST_FACTORS
from ..tensor.promotion import shared_dtype
from ..tensor.tensor import Tensor, wrap
from . import eager
from .conversion import cast, warn_if_complex
from .elementwise import conj, multiply
from .float_errors import check_accumulation
from .manipulation import ravel, reindexed
from .operands import as_axes, as_axis, broadcast, tensors
from .reductions import narrow
from .ufuncs import takes_out

Extents = dict[Hashable, int]


class _Factor(NamedTuple):
    node: Node
    labels: list[Hashable]


@takes_out
def matmul(x1: Any, x2: Any, /, *, dtype: Any = None) -> Tensor:
    """x1 @ x2: matrix products over the last two axes, broadcast over the others.

    Floats of 8 and 16 bits accumulate in float32, and `dtype=tc.float32` returns that sum without rounding it.
    Likewise `dtype=tc.int32` gives the sums of int8 operands, which are not widened for it.

    >>> import tensorc as tc
    >>> a = tc.asarray([[1, 2], [3, 4]], device="reference")
    >>> (a @ a).tolist()
    [[7, 10], [15, 22]]
    """
    a, b = tensors("matmul", (x1, x2))
    left, right = a.shape, b.shape
    if not left or not right:
        raise ValueError(f"matmul: {left} @ {right}: a 0-d operand is no matrix; use * to scale")
    if left[-1] != (inner := right[-2:][0]):
        raise ValueError(f"matmul: {left} @ {right}: the inner sizes {left[-1]} and {inner} differ")
    if left[:-2] != right[:-2]:
        broadcast(f"matmul: {left} @ {right}", [left[:-2], right[:-2]])
    return _sum_of_products("matmul", [a, b], *_matmul_labels(len(left), len(right)), dtype)


@functools.cache
def _matmul_labels(left: int, right: int) -> tuple[Sequence[Labels], Labels]:
    """Those of operands with so many axes, and of their product."""
    rows, columns = ["row"] * (left > 1), ["column"] * (right > 1)
    labels = [[*_batch(left - 2), *rows, "inner"], [*_batch(right - 2), "inner", *columns]]
    return labels, [*_batch(max(left, right) - 2), *rows, *columns]


def tensordot(x1: Any, x2: Any, /, axes: int | Sequence[Any] = 2) -> Tensor:
    """Sum products over pairs of axes: the last `axes` of `x1` and the first of `x2`, or two lists of axes."""
    a, b = tensors("tensordot", (x1, x2))
    if not isinstance(axes, Sequence):
        count = operator.index(axes)
        if count < 0:
            raise ValueError(f"tensordot: the number of axes is {count}, and cannot be negative")
        axes = range(-count, 0), range(count)
    first, second = axes
    left, right = as_axes("tensordot", first, a.ndim), as_axes("tensordot", second, b.ndim)
    if [a.shape[axis] for axis in left] != [b.shape[axis] for axis in right]:
        raise ValueError(f"tensordot: the axes {left} of {a.shape} and the axes {right} of {b.shape} differ in size")
    labels = [range(a.ndim), [dict(zip(right, left)).get(axis, a.ndim + axis) for axis in range(b.ndim)]]
    return _sum_of_products("tensordot", [a, b], labels, [x for own in labels for x in own if x not in left])


def vecdot(x1: Any, x2: Any, /, *, axis: int = -1) -> Tensor:
    """The sum of conj(x1) * x2 along an axis, broadcast over the others."""
    a, b = tensors("vecdot", (x1, x2))
    places = [as_axis("vecdot", axis, x.ndim) for x in (a, b)]
    if a.shape[places[0]] != b.shape[places[1]]:
        raise ValueError(f"vecdot: the shapes {a.shape} and {b.shape} differ along axis {axis}")
    labels = [[*_batch(x.ndim - 1)[:at], "inner", *_batch(x.ndim - 1)[at:]] for x, at in zip((a, b), places)]
    operands = [conj(a) if a.dtype.kind == "c" else a, b]
    return _sum_of_products("vecdot", operands, labels, _batch(max(a.ndim, b.ndim) - 1))


@takes_out
def dot(a: Any, b: Any, /) -> Tensor:
    """NumPy's `dot`: the sum over the last axis of `a` and the last but one of `b`."""
    a, b = tensors("dot", (a, b))
    return tensordot(a, b, (-1, -min(b.ndim, 2))) if a.ndim and b.ndim else multiply(a, b)


@takes_out
def outer(a: Any, b: Any, /) -> Tensor:
    """The matrix of each element of `a` times each of `b`."""
    a, b = tensors("outer", (a, b))
    return multiply(ravel(a)[:, None], ravel(b))


@takes_out
def einsum(subscripts: str, /, *operands: Any, dtype: Any = None, optimize: Any = True) -> Tensor:
    """Sums of products in NumPy's notation. Whatever `optimize` says, the smallest partial product is made first.

    >>> import tensorc as tc
    >>> a = tc.asarray([[1, 2], [3, 4]], device="reference")
    >>> tc.einsum("ii", a).item(), tc.einsum("...j,j", a, a[0]).tolist()
    (5, [5, 11])
    """
    if not isinstance(subscripts, str):
        raise TypeError(f'einsum takes subscripts such as "ik,kj->ij" first, not {type(subscripts).__name__}')
    if len(operands) > MOST_FACTORS:
        raise ValueError(f"einsum takes at most {MOST_FACTORS} operands, not {len(operands)}; contract them in groups")
    found = tensors("einsum", operands)
    inputs, arrow, output = subscripts.partition("->")
    terms = inputs.split(",")
    if len(terms) != len(found):
        raise ValueError(f"einsum: {subscripts!r} has {len(terms)} operands, and {len(found)} were given")
    labels = [_parse(term, x.ndim - len(term.replace("...", "").replace(" ", ""))) for term, x in zip(terms, found)]
    for term, own, x in zip(terms, labels, found):
        if len(own) != x.ndim:
            raise ValueError(f"einsum: the subscripts {term!r} do not match the shape {x.shape}")
    uses = Counter(label for own in labels for label in own)
    unnamed = sum(isinstance(label, int) for label in uses)
    if not arrow:
        output = "..." + "".join(sorted(x for x, count in uses.items() if isinstance(x, str) and count == 1))
    result = _parse(output, unnamed)
    if unnamed and "..." not in output:
        raise ValueError(f"einsum: the result of {subscripts!r} needs an ellipsis, as its operands have")
    for label in result:
        if label not in uses or result.count(label) > 1:
            raise ValueError(f"einsum: {label!r} must be in an operand of {subscripts!r}, and once in the result")
    if len(found) == 1 and result and len(result) == len(uses) and dtype is None:  # with no sum, it is a view
        extents = _extents(f"einsum {subscripts!r}", found, labels)
        shape = tuple(extents[label] for label in result)
        at = dict(zip(result, index.axes(shape)))
        return reindexed(found[0], tuple(at[label] for label in labels[0]), shape)
    return _sum_of_products(f"einsum {subscripts!r}", found, labels, result, dtype)


def _batch(count: int) -> list[Hashable]:
    """Labels for axes that broadcast, so they count from the last."""
    return list(range(-count, 0))


def _parse(term: str, unnamed: int) -> list[Hashable]:
    before, ellipsis, after = (part.replace(" ", "") for part in term.partition("..."))
    if not all(letter.isalpha() for letter in before + after):
        raise ValueError(f"einsum: the subscripts {term!r} may hold only letters and one ellipsis")
    return [*before, *_batch(unnamed if ellipsis else 0), *after]


def _sum_of_products(
    name: str, operands: Sequence[Tensor], labels: Sequence[Labels], output: Labels, dtype: Any = None
) -> Tensor:
    extents = _extents(name, operands, labels)
    natural = shared_dtype(operands)
    if dtype is None and (at_once := eager.contract(operands, labels, output, extents, natural)) is not None:
        return at_once
    result = as_dtype(dtype) if dtype is not None else natural.accumulator if natural is tfloat32 else natural
    working = natural if result is natural.accumulator else result
    warn_if_complex(natural, result)
    nodes = [cast(x.node, working) for x in operands]

    def total(*nodes: Node) -> Node:
        return _contracted([_distinct(x, own, extents) for x, own in zip(nodes, labels)], output, extents)

    node = total(*nodes)
    found = wrap(narrow(node, result) if node.dtype is result.accumulator else cast(node, result), operands[0].device)
    if raising():
        check_accumulation(name, found, nodes, total)
    return found


def _contracted(factors: list[_Factor], output: Labels, extents: Extents) -> Node:
    while len(factors) > 1:
        uses = Counter([*output, *(label for x in factors for label in x.labels)])
        pair = min(  # the sizes include the batch's, so under batch_invariant it goes from left to right
            itertools.combinations(range(2 if settings.current().batch_invariant else len(factors)), 2),
            key=lambda pair: math.prod(extents[label] for label in _survivors(factors, pair, uses)),
        )
        kept = list(output) if len(factors) == 2 else _survivors(factors, pair, uses)
        product = _multiply(factors[pair[0]], factors[pair[1]], kept, extents)
        factors = [_Factor(product, kept), *(x for place, x in enumerate(factors) if place not in pair)]
    last = _sum_others(factors[0], output)
    return views.permute(last.node, [last.labels.index(label) for label in output])


def _extents(name: str, operands: Sequence[Tensor], labels: Sequence[Labels]) -> Extents:
    """The size that each label stands for. Between operands, a size of 1 gives way."""
    extents: Extents = {}
    for x, own in zip(operands, labels):
        shape = x.shape
        for label, size in zip(own, shape):
            known = extents.get(label, 1)
            if size != shape[own.index(label)] or (known != size and 1 not in (known, size)):
                shapes = " and ".join(str(each.shape) for each in operands)
                axis = repr(label) if isinstance(label, str) else "a broadcast axis"
                raise ValueError(f"{name}: the shapes {shapes} give {axis} both the sizes {known} and {size}")
            extents[label] = known if size == 1 else size
    return extents


def _distinct(node: Node, labels: Labels, extents: Extents) -> _Factor:
    """A view with each label once: the diagonal of repeated ones, and none that is only broadcast."""
    kept = list(dict.fromkeys(label for label, size in zip(labels, node.shape) if size == extents[label]))
    shape = tuple(extents[label] for label in kept)
    at = dict(zip(kept, index.axes(shape)))
    return _Factor(views.reindex(node, tuple(at.get(label, index.ZERO) for label in labels), shape), kept)


def _survivors(factors: Sequence[_Factor], pair: tuple[int, int], uses: Counter[Hashable]) -> list[Hashable]:
    """The labels of a pair of factors that the result or another factor still needs."""
    own = [label for place in pair for label in factors[place].labels]
    return [label for label in dict.fromkeys(own) if uses[label] > own.count(label)]


def _sum_others(factor: _Factor, needed: Labels) -> _Factor:
    node, labels = factor
    axes = tuple(axis for axis, label in enumerate(labels) if label not in needed)
    if not axes:
        return factor
    total = graph.reduce_with("add", "sum", graph.cast(node, node.dtype.accumulator), axes, 0)
    return _Factor(total, [label for label in labels if label in needed])


def _multiply(a: _Factor, b: _Factor, labels: Labels, extents: Extents) -> Node:
    """Two factors as one with the given labels. Partial results stay in the accumulator's dtype."""
    a, b = _sum_others(a, [*b.labels, *labels]), _sum_others(b, [*a.labels, *labels])
    dtype: DType = a.node.dtype
    summed = any(label not in labels for label in a.labels)
    if not summed:
        shape = tuple(extents[label] for label in labels)
        at = dict(zip(labels, index.axes(shape)))
        spread = [views.reindex(x.node, tuple(at[label] for label in x.labels), shape) for x in (a, b)]
        return graph.elementwise("multiply", *(graph.cast(x, dtype.accumulator) for x in spread))
    working = int32 if dtype is bool_ else dtype if b.node.dtype is dtype else dtype.accumulator
    product = views.product(graph.cast(a.node, working), a.labels, graph.cast(b.node, working), b.labels, labels)
    return graph.cast(product, dtype.accumulator)
