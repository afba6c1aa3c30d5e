"""Recognises the operands and results of a product that are plain strided matrices, which a copy engine can move."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from . import index
from .instructions import MatrixInstruction
from .nest import Array, Value
from .scalar import TRUE, Expr
from .tiles import Product, Tiled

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


def strided_at(array: Array, at: Expr, batches: Sequence[Expr], first: Expr, second: Expr) -> Strided | None:
    """The matrix over `first` and `second` that lies at `at`, if it is aligned."""
    (steps, offset), batch = index.terms(at), batches[0] if batches else index.ZERO
    along, across = (first, second) if steps.get(first) == 1 else (second, first)
    line_step, batch_step = steps.get(across, 0), steps.get(batch, 0)
    plain = len(batches) <= 1 and set(steps) <= {batch, first, second} and steps.get(along) == 1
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


def copy_obstacle(nest: Tiled, instruction: MatrixInstruction) -> str | None:
    """What an instruction whose operands come by the copy engine needs, and these products lack."""
    if nest.is_swept:
        return "products that are only stored, not folded or multiplied again"
    pairs = list(filter(None, map(strided_operands, nest.products)))
    if len(pairs) < len(nest.products):
        return f"operands that are plain strided buffers, with lines aligned to {ALIGNMENT} bytes"
    if instruction.k_major_only and any(x.along is not nest.products[0].k for pair in pairs for x in pair):
        return f"{instruction.dtype} operands whose k is adjacent in memory"
    is_one = len({(a, b.along) for a, b in pairs}) == 1
    return None if is_one else "products that have one first operand, and second ones that lie alike"
