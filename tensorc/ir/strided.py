"""Recognises the operands and results of a product that are plain strided matrices, which a copy engine can move."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from . import index
from .dtypes import INDEX
from .instructions import MatrixInstruction
from .nest import Array, Kernel
from .scalar import TRUE, Expr, variable
from .tiles import Product, Tiled, tiled

ALIGNMENT = 16
"""In bytes: where such a matrix, and each of its lines, must start."""
BOX_LINES, LINE_BYTES = 64, 128
"""Everything moves in boxes with room for so many lines. The 128-byte swizzle needs their length."""
BOX_BYTES = BOX_LINES * LINE_BYTES
MOST_BATCH_AXES = 3
_MOST_KEPT_K = 256


class Strided(NamedTuple):
    """Lines of adjacent elements. The offset and the steps count elements."""

    array: Array
    offset: int
    along: Expr
    """The variable that runs along a line."""
    across: Expr
    line_step: int
    batch_steps: tuple[int, ...]
    """0 for an axis along which the matrix is the same."""
    winding: Expr | None = None
    """Where an element lies from the start of its line, if `along` runs on through later lines, as a window does."""


def strided_at(array: Array, at: Expr, batches: Sequence[Expr], first: Expr, second: Expr) -> Strided | None:
    """The matrix over `first` and `second` that lies at `at`, if it is aligned."""
    steps, offset = index.terms(at)
    along, across = (first, second) if steps.get(first) == 1 else (second, first)
    line_step, batch_steps = steps.get(across, 0), tuple(steps.get(var, 0) for var in batches)
    plain = set(steps) <= {*batches, first, second} and steps.get(along) == 1
    ordered = line_step >= index.extent(along) and all(step >= 0 for step in batch_steps)
    aligned = all(n * array.dtype.itemsize % ALIGNMENT == 0 for n in (offset, line_step, *batch_steps))
    return Strided(array, offset, along, across, line_step, batch_steps) if plain and ordered and aligned else None


def wound_at(array: Array, at: Expr, batches: Sequence[Expr], k: Expr, outer: Expr) -> Strided | None:
    """The same for an operand whose k may wind through later lines. It does so only between two of its tiles."""
    if plain := strided_at(array, at, batches, k, outer):
        return plain
    winding = index.combine((atom, c) for atom, c in index.terms(at)[0].items() if atom.free == {k})
    depth = LINE_BYTES // array.dtype.itemsize
    if index.in_vectors(winding, k, depth) != (1, True) or winding.bounds[0] < 0 or index.extent(k) % depth:
        return None
    first = variable("#first", INDEX, depth)
    found = strided_at(array, at - winding + first, batches, first, outer)
    return found._replace(along=k, winding=winding) if found and found.line_step % depth == 0 else None


def _operand(product: Product, side: int) -> Strided | None:
    """The first or the second, if it is read as it is stored."""
    x = (product.a, product.b)[side][0]
    x = x.args[0] if x.op == "call" and x.attr.decodes is product.dtype else x
    if x.op != "load" or x.args[1] is not TRUE or x.attr[0].dtype is not product.dtype:
        return None
    return wound_at(x.attr[0], x.args[0], product.batch, product.k, (product.m, product.n)[side])


def strided_operands(product: Product) -> tuple[Strided, Strided] | None:
    a, b = _operand(product, 0), _operand(product, 1)
    return (a, b) if a and b else None


def is_streamed(nest: Tiled) -> bool:
    """Whether k is too long for the rows' operands to stay on the chip while they are swept."""
    return any(x.shape[3] > _MOST_KEPT_K for x in nest.products)


def copy_obstacle(nest: Tiled, instruction: MatrixInstruction) -> str | None:
    """What an instruction whose operands come by the copy engine needs, and these products lack."""
    pairs = list(filter(None, map(strided_operands, nest.products)))
    is_plain = len(pairs) == len(nest.products) and all(_operand(each, 1) for each in nest.carried)
    operands = (_operand(x, side) for x in (*nest.products, *nest.carried) for side in range(2))
    is_plain &= not (nest.is_swept and any(x and x.winding is not None for x in operands))
    if not is_plain or len(nest.batch) > (MOST_BATCH_AXES if nest.is_swept else 1):
        return f"operands that are plain strided buffers, with lines aligned to {ALIGNMENT} bytes"
    if nest.is_swept:
        if is_streamed(nest) and len({x.shape[3] for x in nest.products}) > 1:
            return f"products that have one k, if that is over {_MOST_KEPT_K}"
        return None if instruction.chains else "16-bit operands, to fold its sums"
    if instruction.k_major_only and any(x.along is not nest.products[0].k for pair in pairs for x in pair):
        return f"{instruction.dtype} operands whose k is adjacent in memory"
    is_one = len({(a, b.along) for a, b in pairs}) == 1
    return None if is_one else "products that have one first operand, and second ones that lie alike"


class Ring(NamedTuple):
    """Room for some tiles of an operand, which the copy engine fills in turn."""

    matrix: Strided
    stages: int
    side: int
    depth: int
    is_k_major: bool

    @property
    def nbytes(self) -> int:
        return self.stages * self.side * self.depth * self.matrix.array.dtype.itemsize


def rings(kernel: Kernel) -> dict[tuple[Product, int], Ring]:
    """For the operands of swept tiles: 0 is a product's first, 1 its second, and 2 the second of a carried one."""
    nest, (height, width, depth), stages = tiled(kernel), kernel.schedule.tile, kernel.schedule.pipeline

    def ring(product: Product, side: int, stages: int, *shape: int) -> Ring:
        matrix = _operand(product, side)
        assert matrix is not None
        size, depth = (math.ceil(n / BOX_LINES) * BOX_LINES for n in shape)
        return Ring(matrix, stages, size, depth, matrix.along is product.k)

    depths = {x: depth if is_streamed(nest) else x.shape[3] for x in nest.products}
    found = {(x, 0): ring(x, 0, stages if is_streamed(nest) else 1, height, k) for x, k in depths.items()}
    found |= {(x, 1): ring(x, 1, stages, width, k) for x, k in depths.items()}
    return found | {(x, 2): ring(x, 1, stages, x.shape[2], width) for x in nest.carried}


def ring_bytes(kernel: Kernel) -> int:
    """With their barriers, and what it takes to align them."""
    return 1536 + sum(ring.nbytes for ring in set(rings(kernel).values()))
