"""Swept tiles on Hopper. One warpgroup has the copy engine fill rings of tiles, and two multiply 64 rows each by wgmma.

The rows' operands are loaded once, unless k is long. A tile's sums stay in registers, where they become the carried
products' operands.
"""

from __future__ import annotations

import contextlib
import dataclasses
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from tensorc.ir import index
from tensorc.ir.instructions import WARP, MatrixInstruction
from tensorc.ir.launch import Launch, TensorMap
from tensorc.ir.nest import Kernel
from tensorc.ir.scalar import Expr
from tensorc.ir.statements import BLOCK, THREAD, smaller
from tensorc.ir.strided import BOX_LINES, MOST_BATCH_AXES, Ring, Strided, column_loads, is_streamed, ring_bytes, rings
from tensorc.ir.target import DeviceCapabilities, Target
from tensorc.lowering.cache import cache
from tensorc.lowering.emitter import Emitter
from tensorc.lowering.products.fragments import Fragments
from tensorc.lowering.products.gpu import BlockTiles
from tensorc.lowering.products.layouts import Sums, ThreadLayout

from .printer import CudaPrinter
from .templates import fill

_WARPGROUP = 128
_MOST_WORDS = 176
"""Of a thread's registers, that products which run at once may use."""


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
        self.last_use = {ring: side for (_, side), ring in self.rings.items()}
        self.first_use = self.last_use | {ring: side for (_, side), ring in reversed(self.rings.items())}
        self.names = {ring: out.name(f"{'abc'[side]}_tiles") for ring, side in self.first_use.items()}
        self.calls: dict[str, dict[str, object]] = {}
        """The forms of wgmma that it uses."""
        super().__init__(out, kernel, device)
        self.streams, width = is_streamed(self.nest), self.schedule.tile[1]
        words = width * len(self.nest.products) // 2 + (self._carried_width // 2 + width // 4) * len(self.nest.carried)
        self.takes_turns = words <= _MOST_WORDS and not self.streams
        """Whether one tile's carried products run with the next tile's own, while the other warpgroup folds."""
        self.staged = cache(out, column_loads(self.nest), "of_columns", 2 * _WARPGROUP // WARP * width, "shared")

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
        # Blocks stay, so that loading a tile hides behind storing the last, unless masks make their work uneven.
        blocks = self.count if self.masks.open else math.ceil(self.count / math.ceil(self.count / self.device.units))
        with out.when(THREAD < _WARPGROUP):
            self._say(f'asm volatile("setmaxnreg.dec.sync.aligned.u32 {40 if self.takes_turns else 24};");')
            with out.when(THREAD.eq(0)), self._own_tiles(blocks):
                self._load_row()
        with out.otherwise():
            self._say(f'asm volatile("setmaxnreg.inc.sync.aligned.u32 {232 if self.takes_turns else 240};");')
            self._say("const Warpgroup group;")
            self._turn("open_turns")
            with self._own_tiles(blocks):
                if not self.streams:
                    self._each(0, "await")
                self._turn("take_turn")
                self.sweep()
        return blocks

    @contextlib.contextmanager
    def _own_tiles(self, blocks: int) -> Iterator[None]:
        own: contextlib.AbstractContextManager[Expr] = contextlib.nullcontext(BLOCK)
        if not self.masks.open:
            own = self.out.loop("tile", BLOCK, self._size("tiles", self.count), self._size("blocks", blocks))
        with own as number:
            self.place(number)
            self.find_needed_columns()
            yield

    @contextlib.contextmanager
    def _k_tiles(self) -> Iterator[Expr]:
        if self.streams:
            with self.out.loop("k_start", 0, self.out.extent(self.nest.products[0].k), self.schedule.tile[2]) as start:
                yield start
        else:
            yield index.ZERO

    def _load_row(self) -> None:
        if not self.streams:
            self._load(0, self.top, index.ZERO)
        with self.column_tiles() as start:
            with self._k_tiles() as k:
                if self.streams:
                    self._load(0, self.top, k)
                self._load(1, start, k)
            self._load(2, index.ZERO, start)

    def _turn(self, method: str) -> None:
        if self.takes_turns:
            self._say(f"group.{method}();")

    def _of(self, side: int, uses: dict[Ring, int]) -> dict[Ring, str]:
        return {ring: self.names[ring] for ring, own in uses.items() if own == side}

    def _each(self, side: int, method: str) -> None:
        for name in self._of(side, self.last_use if method == "release" else self.first_use).values():
            self._say(f"{name}.{method}();")

    def _load(self, side: int, outer: Expr, k: Expr) -> None:
        for ring, name in self._of(side, self.first_use).items():
            batch = [self.out.known[var] for var, step in zip(self.nest.batch, ring.matrix.batch_steps) if step][::-1]
            places = outer, k, *batch, *[index.ZERO] * (MOST_BATCH_AXES - len(batch))
            self._say(f"{name}.load(&{name}_map, {', '.join(['{}'] * len(places))});", *places)

    def _call(self, sums: Sums, a: Ring | None, b: Ring) -> str:
        """With no ring, the first operand is in registers."""
        majors = "".join("k" if ring.is_k_major else side for ring, side in ((a, "m"), (b, "n")) if ring)
        majors = "n" if a is None and self.first_use[b] == 1 else majors
        name = f"wgmma_n{sums.width}_{self.whole.dtype.name}_{majors}"
        self.calls[name] = {
            "count": sums.width // 2,
            "instruction": f"m64n{sums.width}k16.{self.whole.spelling}",
            "layouts": "".join(f", {int(major != 'k')}" for major in majors),
            "sum": "float",
            "in_registers": a is None,
        }
        return name

    def _start(self, sums: Sequence[Sums], steps: Sequence[tuple[int, str]], k_start: Expr = index.ZERO) -> None:
        """Each step's call, for all of its terms."""
        self._pin(sums)
        self._say("begin_products();")
        for terms, call in steps:
            with self.out.loop("k", 0, terms, 16, unroll=max(-(-terms // 16), 2)) as k:
                self._say(call, k, k_start + k)

    def _pin(self, sums: Iterable[Sums]) -> None:
        for each in sums:
            self._say(f"pin({each.planes[0].name});")

    def _end_carried(self) -> None:
        self._say("await_products();")
        self._pin(self.carried.values())
        self._each(2, "release")

    @contextlib.contextmanager
    def _staging_columns(self, start: Expr) -> Iterator[None]:
        """Their loads wait for memory while the products run. Among the folds, each would wait in turn."""
        if not self.staged:
            yield
            return
        out, n, count = self.out, self.nest.n, self.schedule.tile[1] // WARP
        loaded = cache(out, self.staged.values, "loaded", count)
        with out.assuming(), out.unrolled("part", count) as part:
            out.bind(n, out.let("j", smaller(start + part * WARP + THREAD % WARP, out.extent(n) - 1)))
            loaded.keep(part)
        yield
        self._say("__syncwarp();")
        with out.unrolled("part", count) as part:
            self.staged.put(self._staged_at(part * WARP + THREAD % WARP), loaded.get(part))
        self._say("__syncwarp();")

    def _staged_at(self, column: Expr) -> Expr:
        return (THREAD - _WARPGROUP) // WARP * self.schedule.tile[1] + column

    @contextlib.contextmanager
    def columns(self, row: Expr, exprs: Sequence[Expr]) -> Iterator[tuple[Expr, Expr]]:
        with super().columns(row, exprs) as element:
            self.staged.recall(self._staged_at(self.layout.column(self._element_at[1])))
            yield element

    def multiply(self, start: Expr) -> None:
        (_, width, depth), steps, sides = self.schedule.tile, [], (0, 1) if self.streams else (1,)
        self.start, self.sums = start, [self.layout.sums(x, width, "totals", zeroed=False) for x in self.nest.products]
        for sums in self.sums:
            a, b = (self.rings[sums.product, side] for side in range(2))
            operands = f"{self.names[a]}.at(64 * group.half, {{0}}), {self.names[b]}.at(0, {{0}})"
            call = f"{self._call(sums, a, b)}({sums.planes[0].name}, {operands}, {{1}});"
            steps.append((depth if self.streams else sums.product.shape[3], call))
        with self._staging_columns(start), self._k_tiles() as k_start:
            for side in sides:
                self._each(side, "await")
            self._start(self.sums, steps, k_start)
            self._turn("pass_turn")
            self._say("await_products();")
            self._pin(self.sums)
            for side in sides:
                self._each(side, "release")
        if self.takes_turns and self.carried:
            self._pin(self.carried.values())
            with self.out.when(start > self.needed[0]):
                self._each(2, "release")

    def carry(self) -> None:
        steps = []
        for product, sums in self.carried.items():
            b, pairs = self.rings[product, 2], self.paired(product)
            place = "turned_at({0})" if self.first_use[b] == 1 else "at(0, {0})"
            operands = f"&{pairs.name}[{{0}} / 4], {self.names[b]}.{place}"
            steps.append((self.schedule.tile[1], f"{self._call(sums, None, b)}({sums.planes[0].name}, {operands});"))
        self._each(2, "await")
        self._turn("take_turn")
        if steps:
            self._start(list(self.carried.values()), steps)
        if steps and not self.takes_turns:
            self._end_carried()

    def end_sweep(self) -> None:
        self._turn("pass_turn")
        if not self.streams:
            self._each(0, "release")
        if self.takes_turns and self.carried:
            self._end_carried()
