"""float64 products on the Tensor Cores of the cards that have them. Each term is one fused multiply-add in float64."""

from __future__ import annotations

from dataclasses import dataclass

from tensorc.ir.dtypes import float64
from tensorc.ir.launch import Launch
from tensorc.ir.nest import Array, Kernel
from tensorc.ir.scalar import Expr
from tensorc.ir.statements import THREAD
from tensorc.ir.target import Target
from tensorc.lowering.emitter import Emitter
from tensorc.lowering.epilogue import epilogue
from tensorc.lowering.gpu_product import place_tile
from tensorc.lowering.staging import Slabs

from .printer import CudaPrinter, blocks_to_fit
from .templates import fill

_STEP = 4
"""The k of one instruction."""


@dataclass(frozen=True)
class Multiply:
    """A statement: the warp adds the products of its fragments to its totals."""

    totals: Array
    from_a: Array
    from_b: Array


class _Printer(CudaPrinter):
    def write_multiply(self, step: Multiply) -> list[str]:
        name = self.helper("multiply_fragments", lambda: fill("dmma.cu.j2", architecture=self.architecture))
        return [f"{name}({step.totals.name}, {step.from_a.name}, {step.from_b.name});"]


def render(kernel: Kernel, target: Target) -> Launch:
    assert kernel.product is not None
    out, product, schedule = Emitter(kernel), kernel.product, kernel.schedule
    (_, tile_n, depth), (rows, columns) = schedule.tile, schedule.registers
    top, left, blocks = place_tile(out, product, schedule.tile)
    warp, line, term = THREAD // 32, out.let("line", THREAD % 32 // 4), out.let("term", THREAD % 4)
    warp_row = out.let("warp_row", warp // (tile_n // columns) * rows)
    warp_column = out.let("warp_column", warp % (tile_n // columns) * columns)
    totals = out.array("totals", float64, rows * columns // 32, zeroed=True)
    from_a, from_b = out.array("from_a", float64, rows // 8), out.array("from_b", float64, columns // 8)
    slabs = Slabs(out, product, (product.a, product.b), float64, (top, left), any_layout=True)
    with slabs.loop(), out.unrolled("step", depth // _STEP) as step:
        for operand, fragments, first in ((slabs.a, from_a, warp_row), (slabs.b, from_b, warp_column)):
            with out.unrolled("part", fragments.size) as part:
                at = operand.at(first + part * 8 + line, step * _STEP + term)
                out.put(fragments, part, out.get(operand.tiles[0], at))
        out.add(Multiply(totals, from_a, from_b))  # type: ignore[arg-type]

    out.comment("the epilogue: of each 8 x 8 sums, a thread holds two neighbours")
    with out.unrolled("row", rows // 8) as row:

        def place(part: Expr) -> tuple[Expr, Expr]:
            return top + warp_row + row * 8 + line, left + warp_column + part * 8 + term * 2

        def total(slot: Expr) -> list[Expr]:
            return [out.get(totals, row * (columns // 4) + slot)]

        epilogue(out, product, kernel.stores, (columns // 8, 2), place, total)
    procedure = out.procedure(blocks)
    fitting = blocks_to_fit(schedule.threads, words=2 * totals.size)
    return _Printer(procedure.index_dtype, target.capabilities, fitting).launch(procedure)
