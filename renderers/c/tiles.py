"""Prints products by matrix instructions. The main loop of each is in the C file of its name."""

from __future__ import annotations

from pathlib import Path

from tensorc.ir.dtypes import DType
from tensorc.ir.nest import Store
from tensorc.ir.scalar import Expr
from tensorc.ir.statements import Copy, Procedure

from ..expressions import Text
from .simd import SimdPrinter


class TilePrinter(SimdPrinter):
    def __init__(self, index_dtype: DType, vector_bytes: int, instruction: str) -> None:
        super().__init__(index_dtype, vector_bytes)
        self._instruction = instruction

    def body(self, procedure: Procedure) -> list[str]:
        for name in ("tiles", self._instruction):
            self.helper(name, Path(__file__).with_name(f"{name}.c").read_text)
        return [*super().body(procedure), "tile_release();"]

    def spell_tiles_ready(self, x: Expr) -> Text:
        return Text("tile_configure()")

    def spell_has_tiny(self, x: Expr) -> Text:
        lines, pitch, length = x.args
        in_bytes = (self.code(count * x.attr.dtype.itemsize) for count in (pitch, length))
        return Text(f"tile_has_tiny({x.attr.name}, {self.code(lines)}, {', '.join(in_bytes)})")

    def write_copy(self, copy: Copy) -> list[str]:
        target, source = self.address(copy.target, copy.target_at), self.address(copy.source, copy.source_at)
        return [f"__builtin_memcpy({target}, {source}, {copy.count * copy.target.dtype.itemsize});"]

    def write_store(self, store: Store) -> list[str]:
        value = store.value[0]
        if value.op != "tile_product":
            return super().write_store(store)
        (a, b), (b_at, *others, on_tiles) = value.attr, value.args
        arguments = [a.name, self.address(b, b_at), self.address(store.array, store.at), *map(self.code, others)]
        name = f"tile_multiply_{a.dtype.name}"
        return [f"({self.code(on_tiles)} ? {name} : {name}_in_simd)({', '.join(arguments)});"]
