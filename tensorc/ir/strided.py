"""Recognises the operands and results of a product that are plain strided matrices, which a copy engine can move."""

from __future__ import annotations

from typing import NamedTuple

from . import index
from .nest import Array, Product, Value
from .scalar import TRUE, Expr

ALIGNMENT = 16
"""In bytes: where such a matrix, and each of its lines, must start."""


class Strided(NamedTuple):
    """Lines of adjacent elements. The offset and the steps count elements."""

    array: Array
    offset: int
    along: Expr
    """The variable that runs along a line."""
    across: Expr
    line_step: int
    batch_step: int
    """0 if every batch has the same matrix."""


def strided_at(array: Array, at: Expr, batch: Expr, first: Expr, second: Expr) -> Strided | None:
    """The matrix over `first` and `second` that lies at `at`, if it is aligned."""
    steps, offset = index.terms(at)
    along, across = (first, second) if steps.get(first) == 1 else (second, first)
    line_step, batch_step = steps.get(across, 0), steps.get(batch, 0)
    plain = set(steps) <= {batch, first, second} and steps.get(along) == 1
    ordered = line_step >= index.extent(along) and batch_step >= 0
    aligned = all(n * array.dtype.itemsize % ALIGNMENT == 0 for n in (offset, line_step, batch_step))
    return Strided(array, offset, along, across, line_step, batch_step) if plain and ordered and aligned else None


def strided_operands(product: Product) -> tuple[Strided, Strided] | None:
    """Both operands, if each is read as it is stored."""

    def matrix(value: Value, outer: Expr) -> Strided | None:
        x = value[0]
        x = x.args[0] if x.op == "call" and x.attr.decodes is product.dtype else x
        if x.op != "load" or x.args[1] is not TRUE or x.attr[0].dtype is not product.dtype:
            return None
        return strided_at(x.attr[0], x.args[0], product.batch, product.k, outer)

    a, b = matrix(product.a, product.m), matrix(product.b, product.n)
    return (a, b) if a and b else None
