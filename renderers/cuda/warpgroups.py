"""Swept tiles on Hopper. One warpgroup has the copy engine fill rings of tiles, and two multiply 64 rows each by wgmma.

The rows' operands are loaded once. A tile's sums stay in registers, where they become the carried products' operands.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

from tensorc.ir import index
from tensorc.ir.instructions import MatrixInstruction
from tensorc.ir.launch import Launch, TensorMap
from tensorc.ir.nest import Kernel
from tensorc.ir.scalar import Expr
from tensorc.ir.statements import THREAD
from tensorc.ir.strided import BOX_LINES, MOST_BATCH_AXES, Ring, Strided, ring_bytes, rings
from tensorc.ir.target import DeviceCapabilities, Target
from tensorc.lowering.emitter import Emitter
from tensorc.lowering.products.fragments import Fragments
from tensorc.lowering.products.gpu import BlockTiles
from tensorc.lowering.products.layouts import Sums, ThreadLayout

from .printer import CudaPrinter
from .templates import fill

_WARPGROUP = 128


@dataclass(frozen=True)
class Line:
    """A statement that is its text, with a place for each of its expressions."""

    text: str
    exprs: tuple[Expr, ...] = ()


class _Printer(CudaPrinter):
    def write_line(self, line: Line) -> list[str]:
        return [line.text.format(*map(self.code, line.exprs))]


def render(kernel: Kernel, target: Target, instruction: MatrixInstruction) -> Launch:
    out = Emitter(kernel)
    tiles = _WarpgroupTiles(out, kernel, target.capabilities, instruction)
    procedure = out.procedure(tiles.write())
    printer = _Printer(procedure.index_dtype, target.capabilities, blocks=1)
    printer.helper("tma", lambda: fill("tma.cu.j2"))
    printer.helper("ring", lambda: fill("ring.cu.j2"))
    for name, values in tiles.calls.items():
        printer.helper(name, lambda name=name, values=values: fill("wgmma_call.cu.j2", name=name, **values))  # type: ignore[misc]
    printer.more_parameters = [f"const __grid_constant__ TensorMap {name}_map" for name in tiles.names.values()]
    maps = [_tensor_map(kernel, ring.matrix, tiles.nest.batch) for ring in tiles.names]
    return printer.launch(dataclasses.replace(procedure, scratch_bytes=ring_bytes(kernel)), tensor_maps=maps)


def _tensor_map(kernel: Kernel, matrix: Strided, batch: Sequence[Expr]) -> TensorMap:
    lines = index.extent(matrix.across)
    axes = [(index.extent(var), step) for var, step in zip(batch, matrix.batch_steps) if step][::-1]
    axes += [(1, matrix.line_step * lines)] * (MOST_BATCH_AXES - len(axes))
    return TensorMap(
        array=kernel.arrays.index(matrix.array),
        dtype=matrix.array.dtype,
        offset=matrix.offset,
        extents=(index.extent(matrix.along), lines, *(extent for extent, _ in axes)),
        strides=(matrix.line_step, *(step for _, step in axes)),
        box=(BOX_LINES, BOX_LINES, *[1] * MOST_BATCH_AXES),
    )


class _WarpgroupTiles(BlockTiles):
    def __init__(self, out: Emitter, kernel: Kernel, device: DeviceCapabilities, whole: MatrixInstruction) -> None:
        self.whole, self.rings = whole, rings(kernel)
        roles = {ring: "abc"[side] for (_, side), ring in self.rings.items()}
        self.names = {ring: out.name(f"{role}_tiles") for ring, role in roles.items()}
        self.calls: dict[str, dict[str, object]] = {}
        """The forms of wgmma that it uses."""
        super().__init__(out, kernel, device)

    def _layout(self) -> ThreadLayout:
        """Each of a warpgroup's warps holds its rows as it would for `mma.sync`."""
        of_warp = dataclasses.replace(self.whole, shape=(16, 8, self.whole.shape[2]))
        return Fragments(self.out, self.schedule, of_warp, first_thread=_WARPGROUP)

    def _say(self, text: str, *exprs: Expr) -> None:
        self.out.add(Line(text, exprs))  # type: ignore[arg-type]

    def write(self) -> int:
        out, room, stages = self.out, 0, 0
        self._say("const unsigned barriers = __cvta_generic_to_shared(scratch), rings = (barriers + 1536) & ~1023u;")
        for ring, name in self.names.items():
            shape = f"{ring.stages}, {ring.side}, {ring.depth}, {str(ring.is_k_major).lower()}"
            self._say(f"Ring<{shape}> {name}{{{{rings + {room}, barriers + {16 * stages}}}}};")
            room, stages = room + ring.nbytes, stages + ring.stages
        with out.when(THREAD.eq(0)):
            for name in self.names.values():
                self._say(f"{name}.prepare();")
        self._say("__syncthreads();")
        self.find_needed_columns()
        with out.when(THREAD < _WARPGROUP):
            self._say('asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");')
            with out.when(THREAD.eq(0)):
                self._load(0, self.top, index.ZERO)
                with self.column_tiles() as start:
                    self._load(1, start, index.ZERO)
                    self._load(2, index.ZERO, start)
        with out.otherwise():
            self._say('asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");')
            self._each(0, "await")
            self.sweep()
        return self.count

    def _of(self, side: int) -> dict[Ring, str]:
        return {ring: self.names[ring] for (_, own), ring in self.rings.items() if own == side}

    def _each(self, side: int, method: str) -> None:
        for name in self._of(side).values():
            self._say(f"{name}.{method}();")

    def _load(self, side: int, outer: Expr, k: Expr) -> None:
        for ring, name in self._of(side).items():
            batch = [self.out.known[var] for var, step in zip(self.nest.batch, ring.matrix.batch_steps) if step][::-1]
            places = outer, k, *batch, *[index.ZERO] * (MOST_BATCH_AXES - len(batch))
            self._say(f"{name}.load(&{name}_map, {', '.join(['{}'] * len(places))});", *places)

    def _call(self, sums: Sums, a: Ring | None, b: Ring) -> str:
        """With no ring, the first operand is in registers."""
        majors = "".join("k" if ring.is_k_major else side for ring, side in ((a, "m"), (b, "n")) if ring)
        name = f"wgmma_n{sums.width}_{self.whole.dtype.name}_{majors}"
        self.calls[name] = {
            "count": sums.width // 2,
            "instruction": f"m64n{sums.width}k16.{self.whole.spelling}",
            "layouts": "".join(f", {int(major != 'k')}" for major in majors),
            "in_registers": a is None,
        }
        return name

    def _products(self, side: int, sums: Sequence[Sums], steps: Sequence[tuple[int, str]]) -> None:
        """Run each step's call for all of its terms, on the tiles of this side's rings."""
        self._each(side, "await")
        for each in sums:
            self._say(f"pin({each.planes[0].name});")
        self._say("begin_products();")
        for terms, call in steps:
            with self.out.loop("k", 0, terms, 16, unroll=max(-(-terms // 16), 2)) as k:
                self._say(call, k)
        self._say("await_products();")
        for each in sums:
            self._say(f"pin({each.planes[0].name});")
        self._each(side, "release")

    def multiply(self, start: Expr) -> None:
        width, steps = self.schedule.tile[1], []
        self.start, self.sums = start, [self.layout.sums(x, width, "totals", zeroed=False) for x in self.nest.products]
        for sums in self.sums:
            a, b = (self.rings[sums.product, side] for side in range(2))
            operands = f"{self.names[a]}.at(thread / 128 * 64 - 64, {{0}}), {self.names[b]}.at(0, {{0}})"
            steps.append(
                (sums.product.shape[3], f"{self._call(sums, a, b)}({sums.planes[0].name}, {operands}, {{0}});")
            )
        self._products(1, self.sums, steps)

    def carry(self) -> None:
        steps = []
        for product, sums in self.carried.items():
            b, pairs = self.rings[product, 2], self.paired(product)
            operands = f"&{pairs.name}[{{0}} / 4], {self.names[b]}.at(0, {{0}})"
            steps.append((self.schedule.tile[1], f"{self._call(sums, None, b)}({sums.planes[0].name}, {operands});"))
        if steps:
            self._products(2, list(self.carried.values()), steps)
