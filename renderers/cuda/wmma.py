"""Products by WMMA, on any Tensor Core. The operands pass through shared memory, so they may be any expression."""

from __future__ import annotations

from tensorc import mathlib
from tensorc.ir import index
from tensorc.ir.dtypes import bfloat16, float16, float32, tfloat32
from tensorc.ir.launch import Launch
from tensorc.ir.nest import Kernel, load
from tensorc.ir.scalar import Expr, variable
from tensorc.ir.statements import THREAD
from tensorc.ir.target import Target
from tensorc.lowering.emitter import Emitter
from tensorc.lowering.epilogue import epilogue
from tensorc.lowering.gpu_product import place_tile
from tensorc.lowering.staging import Slabs
from tensorc.lowering.vectors import widest_vector

from .printer import CudaPrinter
from .templates import fill

_ELEMENTS = {
    float16: ("__half", "__half", 16),
    bfloat16: ("__nv_bfloat16", "__nv_bfloat16", 16),
    tfloat32: ("wmma::precision::tf32", "float", 8),
}
"""A fragment's element type, the type that it is loaded from, and one instruction's k."""
_TEMPLATE_NAMES = ("slab", "row", "column", "warp", "warp_row", "warp_column", "totals", "from_a", "from_b")


def render(kernel: Kernel, target: Target) -> Launch:
    assert kernel.product is not None
    out, product, schedule = Emitter(kernel), kernel.product, kernel.schedule
    (_, tile_n, depth), (rows, columns) = schedule.tile, schedule.registers
    slab, row, column, warp, warp_row, warp_column, *_ = (variable(out.name(name)) for name in _TEMPLATE_NAMES)
    top, left, blocks = place_tile(out, product, schedule.tile)
    a, b = ((mathlib.encode(x, product.dtype),) for (x,) in (product.a, product.b))
    slabs = Slabs(out, product, (a, b), product.dtype.storage, (top, left), any_layout=True)
    sums = out.array("sums", float32, schedule.threads // 32 * 256, "shared")
    slabs.fetch(index.ZERO)
    with out.block() as advance:
        slabs.advance(slab)

    # A warp's 32 threads share out the 16 x 16 sums of one fragment.
    lanes = widest_vector([store.at for store in kernel.stores], product.n, 8)

    def place(part: Expr) -> tuple[Expr, Expr]:
        line = part * (2 * lanes) + THREAD % 32 // (16 // lanes)
        return top + warp_row + row * 16 + line, left + warp_column + column * 16 + THREAD % (16 // lanes) * lanes

    def total(slot: Expr) -> list[Expr]:
        return [
            load(sums, warp * 256 + (slot if lanes == 8 else slot // lanes * (31 * lanes) + slot) + THREAD % 32 * lanes)
        ]

    with out.block() as finish:
        epilogue(out, product, kernel.stores, (8 // lanes, lanes), place, total)

    procedure = out.procedure(blocks)
    printer = CudaPrinter(procedure.index_dtype, target.capabilities, blocks=2)
    printer.helper("mma.h", lambda: "#include <mma.h>\nnamespace wmma = nvcuda::wmma;")
    fragment, element, step = _ELEMENTS[product.dtype]
    parts = {"setup": procedure.body, "advance": advance, "epilogue": finish}
    text = fill(
        "wmma.cu.j2",
        opening="\n".join(printer.opening(procedure)),
        **{name: "\n".join(printer.lines(part)) for name, part in parts.items()},
        index=printer.type_of(slab),
        K=printer.code(slabs.length),
        a=slabs.a,
        b=slabs.b,
        fragment=fragment,
        element=element,
        step=step,
        depth=depth,
        rows=rows,
        columns=columns,
        warps_across=tile_n // columns,
    )
    return printer.launch(procedure, text)
