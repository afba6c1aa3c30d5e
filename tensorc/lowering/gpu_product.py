"""Matrix products on a GPU's ordinary multiply-add units, and what the matrix instructions' kernels share with them.

A block takes a tile of the result, and each thread sums a small part of that in registers. A thread's rows and
columns come in runs of `lanes`, spread evenly over the tile, so that the threads of a warp read adjacent memory.
Where the tiles are too few to fill the device, a block has several teams of such threads, which share out k.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from .. import mathlib
from ..ir import index
from ..ir.dtypes import bool_
from ..ir.nest import Array, Kernel, Product, Value
from ..ir.scalar import Expr
from ..ir.schedule import Schedule
from ..ir.statements import BLOCK, THREAD, Barrier, Copy, Procedure, smaller
from ..schedule.product_cost import rows_joined_at_once
from .emitter import Emitter
from .epilogue import Total, epilogue
from .staging import Slabs, StagedOperand


def place_tile(out: Emitter, product: Product, tile: tuple[int, ...]) -> tuple[Expr, Expr, int]:
    """Bind the batch. Returns the block's first row and column, and how many blocks there are."""
    batches, m, n, _ = product.shape
    counts = math.ceil(m / tile[0]), math.ceil(n / tile[1])
    down, across = out.sizes.new("tiles_down", counts[0]), out.sizes.new("tiles_across", counts[1])
    out.bind(product.batch, out.let("batch", BLOCK // (down * across)) if batches > 1 else index.ZERO)
    top, left = out.let("top", BLOCK // across % down * tile[0]), out.let("left", BLOCK % across * tile[1])
    return top, left, batches * math.prod(counts)


def lower(kernel: Kernel) -> Procedure:
    assert kernel.product is not None
    out, product, schedule = Emitter(kernel), kernel.product, kernel.schedule
    (tile_m, tile_n, depth), (rows, columns), lanes = schedule.tile, schedule.registers, schedule.lanes
    dtype, teams = product.total[0].dtype, schedule.row_threads
    top, left, blocks = place_tile(out, product, schedule.tile)
    down, across = tile_m // rows, tile_n // columns
    team = out.let("team", THREAD // (down * across)) if teams > 1 else index.ZERO
    member = out.let("member", THREAD % (down * across)) if teams > 1 else THREAD
    pair = 2 - down % 2  # shared memory serves two neighbours at once if they read the same vector
    own_row = out.let("own_row", (member // (pair * across) * pair + member % pair) * lanes)
    own_column = out.let("own_column", member // pair % across * lanes)
    totals = [out.array("totals", dtype, rows * columns, zeroed=True) for _ in product.total]
    from_a, from_b = (
        [out.array(name, dtype, n) for _ in totals] for name, n in (("from_a", rows), ("from_b", columns))
    )

    def multiply() -> None:
        with out.unrolled("row", rows) as row, out.unrolled("column", columns) as column:
            slot = row * columns + column
            pairs = ((from_a, row), (from_b, column), (totals, slot))
            sums = mathlib.multiply_add(*(tuple(out.get(array, at) for array in arrays) for arrays, at in pairs))
            for total, value in zip(totals, sums):
                out.put(total, slot, value)

    if schedule.staged:
        slabs = Slabs(out, product, (product.a, product.b), dtype, (top, left))
        with slabs.loop(), out.unrolled("k", depth // teams) as k:
            _read_tile(out, slabs.a, from_a, own_row, down * lanes, k * teams + team, lanes)
            _read_tile(out, slabs.b, from_b, own_column, across * lanes, k * teams + team, lanes)
            multiply()
    else:
        with out.loop("k", team, out.extent(product.k), teams) as k:
            out.bind(product.k, k)
            _read_operand(out, product.a, product.m, from_a, top + own_row, down * lanes, lanes)
            _read_operand(out, product.b, product.n, from_b, left + own_column, across * lanes, lanes)
            multiply()

    def finish(row: Expr, total: Total) -> None:
        m, gap = top + own_row + row // lanes * (down * lanes) + row % lanes, across * lanes
        epilogue(
            out, product, kernel.stores, (columns // lanes, lanes), lambda x: (m, left + own_column + x * gap), total
        )

    out.comment("the epilogue")
    if teams > 1:
        _join_teams(out, schedule, totals, team, member, finish)
    else:
        with out.unrolled("row", rows) as row:
            finish(row, lambda slot: [out.get(total, row * columns + slot) for total in totals])
    return out.procedure(blocks)


def _join_teams(
    out: Emitter,
    schedule: Schedule,
    totals: list[Array],
    team: Expr,
    member: Expr,
    finish: Callable[[Expr, Total], None],
) -> None:
    """Add up the teams' sums in the teams' order, through shared memory, and `finish` each row of them."""
    (rows, columns), threads, teams = schedule.registers, schedule.threads, schedule.row_threads
    at_once, members = rows_joined_at_once(schedule), schedule.threads // teams
    shared = [out.array("team_totals", total.dtype, at_once * columns * threads, "shared") for total in totals]

    def joined(slot: Expr) -> list[Expr]:
        first = (team * columns + slot) * threads + member
        sums = [out.mutable("sum", out.get(array, first), varies=True) for array in shared]
        with out.loop("other", 1, teams, unroll=teams) as other:
            terms = (out.get(array, first + other * members) for array in shared)
            out.assign(sums, [x | y if x.dtype is bool_ else x + y for x, y in zip(sums, terms)])
        return sums

    with out.unrolled("round", rows // at_once) as number:
        with out.unrolled("slot", at_once * columns) as slot:
            for array, total in zip(shared, totals):
                out.put(array, slot * threads + THREAD, out.get(total, number * at_once * columns + slot))
        out.add(Barrier())
        with out.when(team < at_once):
            finish(number * at_once + team, joined)
        if rows > at_once:
            out.add(Barrier())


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
