"""What the strided kernels compute, as functions of one element of each operand."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from ...ir import graph
from ...ir.dtypes import DType, bool_, int64
from ...ir.graph import Function, Node, Reduction
from ...ir.graph import elementwise as apply
from ...lowering.strided import Form, Operation

_ZERO = graph.constant(0, int64)


def arguments(*dtypes: DType) -> tuple[Node, ...]:
    return tuple([graph.argument(place, dtype) for place, dtype in enumerate(dtypes)])


def unchanged(*dtypes: DType) -> Function:
    return Function(arguments(*dtypes), arguments(*dtypes))


def _sum_of_two(dtype: DType) -> Function:
    pair = arguments(dtype, dtype)
    return Function(pair, (apply("add", *pair),))


@functools.cache
def copy(dtype: DType) -> Operation:
    return Operation("copy", Form.MAP, unchanged(dtype))


@functools.cache
def elementwise(op: str, dtype: DType, last: Node | None, *dtypes: DType) -> Operation:
    """A map that gives `dtype`. Its formula may be for one constant in the place of the `last` operand."""
    parameters = arguments(*dtypes)
    result = apply(op, *parameters[:-1], last or parameters[-1], dtype=dtype)
    return Operation(op, Form.MAP, Function(parameters, (result,)))


def reduction(attr: Reduction, terms: Function, identities: Sequence[Node]) -> Operation:
    return Operation(attr.name, Form.REDUCE, terms, attr.combine, tuple(identities), len(attr.axes))


@functools.cache
def dot(first: DType, second: DType, dtype: DType, folded: int) -> Operation:
    """Sums of products over so many axes, in `dtype`."""
    factors = arguments(first, second)
    terms = Function(factors, (apply("multiply", *(graph.cast(x, dtype) for x in factors)),))
    return Operation("dot", Form.REDUCE, terms, _sum_of_two(dtype), (graph.constant(0, dtype),), folded)


def _is_below(position: Node, size: Node) -> Node:
    return apply("bitwise_and", apply("less_equal", _ZERO, position), apply("less", position, size))


@functools.cache
def gather(dtype: DType, *indices: DType) -> Operation:
    """Its operands are a position along each axis, and as numbers the source's offset, sizes and strides."""
    ndim, parameters = len(indices), arguments(*indices, *[int64] * (2 * len(indices) + 1))
    at, is_valid = parameters[ndim], graph.constant(True, bool_)
    for given, size, stride in zip(parameters[:ndim], parameters[ndim + 1 :], parameters[2 * ndim + 1 :]):
        position = graph.cast(given, int64)
        position = apply("where", apply("less", position, _ZERO), apply("add", position, size), position)
        at = apply("add", at, apply("multiply", position, stride))
        is_valid = apply("bitwise_and", is_valid, _is_below(position, size))
    function = Function(parameters, (apply("where", is_valid, at, parameters[ndim]), is_valid))
    return Operation("gather", Form.GATHER, function, gathered=dtype, positions=frozenset(range(ndim, 3 * ndim + 1)))


@functools.cache
def scatter(dtype: DType, adds: bool) -> Operation:
    """Its operands are a row, a column, how many there are of each, and the update."""
    row, column, rows, columns, update = parameters = arguments(int64, int64, int64, int64, dtype)
    at = apply("add", apply("multiply", row, columns), column)
    function = Function(parameters, (at, _is_below(row, rows), update))
    combine = _sum_of_two(dtype) if adds else None
    return Operation("scatter", Form.SCATTER, function, combine, positions=frozenset((1, 2, 3)))


COMPRESS = Operation("compress", Form.COMPRESS, unchanged(bool_, int64), positions=frozenset([1]))
