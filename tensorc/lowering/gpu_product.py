"""Matrix products on a GPU's ordinary multiply-add units, and what the matrix instructions' kernels share with them.

A block takes a tile of the result, and each thread sums a small part of that in registers. A thread's rows and
columns come in runs of `lanes`, spread evenly over the tile, so that the threads of a warp read adjacent memory.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from .. import routines
from ..ir import index
from ..ir.kernel import Array, Kernel, Product, Store, Value
from ..ir.loops import BLOCK, THREAD, Barrier, Copy, Procedure, smaller
from ..ir.scalar import TRUE, Expr
from ..ir.walk import walk
from .emitter import Emitter
from .staging import StagedOperand
from .vectors import Vectors


def place_tile(out: Emitter, product: Product, tile: tuple[int, ...]) -> tuple[Expr, Expr, int]:
    """Bind the batch. Returns the block's first row and column, and how many blocks there are."""
    batches, m, n, _ = product.shape
    counts = math.ceil(m / tile[0]), math.ceil(n / tile[1])
    down, across = out.sizes.new("tiles_down", counts[0]), out.sizes.new("tiles_across", counts[1])
    out.bind(product.batch, out.let("batch", BLOCK // (down * across)) if batches > 1 else index.ZERO)
    top, left = out.let("top", BLOCK // across % down * tile[0]), out.let("left", BLOCK % across * tile[1])
    return top, left, batches * math.prod(counts)


def epilogue(
    out: Emitter,
    product: Product,
    stores: Sequence[Store],
    lanes: int,
    steps: int,
    place: Callable[[Expr], tuple[Expr, Expr]],
    total: Callable[[Expr], Sequence[Expr]],
    also: tuple[Value, Callable[[Expr], None]] | None = None,
) -> None:
    """Store `steps` vectors: `place(step)` gives the row and first column of one, and `total(slot)` a sum.

    `also` is a further value to compute, and what to do at each slot once it can be.
    """

    def locate(part: Expr) -> tuple[Expr, Expr]:
        (m, n), rows, columns = place(part), out.extent(product.m), out.extent(product.n)
        # With nothing to store, a vector past the edge may repeat the last one, which spares every branch.
        repeats = not stores and index.extent(product.n) % lanes == 0
        m = out.let("m", smaller(m, rows - 1) if repeats else m)
        n = out.let("n", smaller(n, columns - lanes) if repeats else n)
        out.bind(product.m, m)
        return n, TRUE if repeats else (m < rows) & (n < columns)

    def visit(slot: Expr) -> None:
        for var, value in zip(product.total, total(slot)):
            out.bind(var, out.let(var.attr[0], value))
        if also:
            also[1](slot)

    roots = [*(x for store in stores for x in store.exprs), *(also[0] if also else ())]
    Vectors(out, product.n, lanes, steps, walk(roots, stop=lambda x: x.op == "fold")).run(locate, stores, visit)


def lower(kernel: Kernel) -> Procedure:
    assert kernel.product is not None
    out, product, schedule = Emitter(kernel), kernel.product, kernel.schedule
    (tile_m, tile_n, depth), (rows, columns), lanes = schedule.tile, schedule.registers, schedule.lanes
    dtype = product.total[0].dtype
    top, left, blocks = place_tile(out, product, schedule.tile)
    threads_across = tile_n // columns
    own_row = out.let("own_row", THREAD // threads_across * lanes)
    own_column = out.let("own_column", THREAD % threads_across * lanes)
    row_gap, column_gap = tile_m // rows * lanes, threads_across * lanes
    totals = [out.array("totals", dtype, rows * columns, zeroed=True) for _ in product.total]
    from_a, from_b = (
        [out.array(name, dtype, n) for _ in totals] for name, n in (("from_a", rows), ("from_b", columns))
    )

    def multiply() -> None:
        with out.unrolled("row", rows) as row, out.unrolled("column", columns) as column:
            slot = row * columns + column
            pairs = ((from_a, row), (from_b, column), (totals, slot))
            sums = routines.multiply_add(*(tuple(out.get(array, at) for array in arrays) for arrays, at in pairs))
            for total, value in zip(totals, sums):
                out.put(total, slot, value)

    if schedule.staged:
        a = StagedOperand(out, "a", product, product.a, dtype, product.m, top, (tile_m, depth))
        b = StagedOperand(out, "b", product, product.b, dtype, product.n, left, (tile_n, depth))
        a.fetch(index.ZERO)
        b.fetch(index.ZERO)
        with out.loop("slab", 0, out.extent(product.k), depth) as slab:
            a.commit(slab)
            b.commit(slab)
            out.add(Barrier())
            out.comment("the next tiles load while these are multiplied")
            a.fetch(slab + depth)
            b.fetch(slab + depth)
            with out.unrolled("k", depth) as k:
                _read_tile(out, a, from_a, own_row, row_gap, k, lanes)
                _read_tile(out, b, from_b, own_column, column_gap, k, lanes)
                multiply()
            out.add(Barrier())
    else:
        with out.loop("k", 0, out.extent(product.k)) as k:
            out.bind(product.k, k)
            _read_operand(out, product.a, product.m, from_a, top + own_row, row_gap, lanes)
            _read_operand(out, product.b, product.n, from_b, left + own_column, column_gap, lanes)
            multiply()

    out.comment("the epilogue")
    with out.unrolled("run", rows // lanes) as run, out.unrolled("row", lanes) as row:
        epilogue(
            out,
            product,
            kernel.stores,
            lanes,
            columns // lanes,
            lambda part: (top + own_row + run * row_gap + row, left + own_column + part * column_gap),
            lambda slot: [out.get(total, (run * lanes + row) * columns + slot) for total in totals],
        )
    return out.procedure(blocks)


def _read_tile(
    out: Emitter, operand: StagedOperand, into: list[Array], first: Expr, gap: int, k: Expr, lanes: int
) -> None:
    with out.unrolled("run", into[0].size // lanes) as run:
        for array, tile in zip(into, operand.tiles):
            out.add(Copy(array, run * lanes, tile, operand.at(first + run * gap, k), lanes))


def _read_operand(
    out: Emitter, value: Value, outer: Expr, into: list[Array], first: Expr, gap: int, lanes: int
) -> None:
    with out.assuming(), out.unrolled("run", into[0].size // lanes) as run, out.unrolled("lane", lanes) as lane:
        out.bind(outer, out.let(outer.attr[0], smaller(first + run * gap + lane, out.extent(outer) - 1)))
        for array, part in zip(into, out.values(value)):
            out.put(array, run * lanes + lane, part)
