"""A GPU's map in tiles of its last two loops, so that neighbouring lines share the cache and no thread divides.

When the tile is staged, an operand that lies along the other loop is read along that, and transposed in shared memory.
"""

from __future__ import annotations

import math

from ..ir import index
from ..ir.nest import Kernel, is_direct
from ..ir.scalar import Expr
from ..ir.statements import THREAD, Barrier, smaller
from ..ir.walk import walk
from .cache import Cache, cache
from .emitter import Emitter
from .sizes import pieces, size_of
from .vectors import Vectors


def transposed_loads(kernel: Kernel) -> list[Expr]:
    """Those that find adjacent elements from line to line, and not from column to column."""
    lines, columns = kernel.axes[-2:]
    loads = [x for x in _outside_folds(kernel) if x.op == "load" and is_direct(*x.args)]
    return [x for x in loads if index.stride(x.args[0], lines) in (1, -1) and _strays(x.args[0], columns)]


def _strays(at: Expr, along: Expr) -> bool:
    return index.stride(at, along) not in (0, 1, -1)


def _outside_folds(kernel: Kernel) -> list[Expr]:
    return walk(kernel.stages[0].exprs, stop=lambda x: x.op == "fold")


def _counts(kernel: Kernel) -> list[int]:
    return [pieces(size_of(var), side) for var, side in zip(kernel.axes[-2:], kernel.schedule.tile)]


def blocks(kernel: Kernel) -> int:
    return math.prod(_counts(kernel), start=size_of(*kernel.axes[:-2]))


def write(out: Emitter, kernel: Kernel) -> int:
    """Returns the number of blocks."""
    schedule, (*outer, lines, columns) = kernel.schedule, kernel.axes
    height, width = schedule.tile
    down, across = map(out.size, ("tiles_down", "tiles_across"), _counts(kernel))
    strip = out.let("strip", out.task // across)
    out.bind_flat(outer, strip // down)
    top = out.let("top", (strip % down if outer else strip) * height)
    left = out.let("left", out.task % across * width)
    transposed = _transpose(out, kernel, top, left) if schedule.staged else Cache(out)
    out.hoist(kernel.stages[0].exprs)
    per_line = width // schedule.lanes

    def locate(part: Expr) -> tuple[Expr, Expr]:
        line = out.let(lines.attr[0], top + THREAD // per_line * schedule.unroll + part)
        start = out.let(columns.attr[0], left + THREAD % per_line * schedule.lanes)
        out.bind(lines, line)
        return start, (line < out.extent(lines)) & (start < out.extent(columns))

    def recall(slot: Expr) -> None:
        transposed.recall(out.let("column", out.known[columns] - left) * (height + 1) + out.known[lines] - top)

    exprs = [x for x in _outside_folds(kernel) if x not in transposed.values]
    Vectors(out, columns, schedule.lanes, schedule.unroll, exprs).run(
        locate, kernel.stores, recall if transposed else None
    )
    return blocks(kernel)


def _transpose(out: Emitter, kernel: Kernel, top: Expr, left: Expr) -> Cache:
    """Past the edges a thread reads the last element again, which spares a branch around each load."""
    schedule, (lines, columns) = kernel.schedule, kernel.axes[-2:]
    height, width = schedule.tile
    tiles = cache(out, transposed_loads(kernel), "tile", width * (height + 1), "shared")
    with out.assuming(), out.unrolled("part", schedule.lanes * schedule.unroll) as part:
        if schedule.threads % height == 0:
            line, column = THREAD % height, part * (schedule.threads // height) + THREAD // height
        else:
            line, column = (part * schedule.threads + THREAD) % height, (part * schedule.threads + THREAD) // height
        for var, place in ((lines, top + line), (columns, left + column)):
            out.bind(var, out.let(var.attr[0], smaller(place, out.extent(var) - 1)))
        tiles.keep(column * (height + 1) + line)
    out.add(Barrier())
    return tiles
