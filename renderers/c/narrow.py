"""Vectors whose lanes have 8 or 16 bits, for a kernel that `narrowing` has rewritten. No position is ever a vector."""

from __future__ import annotations

from tensorc.ir import index
from tensorc.ir.dtypes import INDEX, DType, bool_
from tensorc.ir.narrowing import COMPARISONS, SIGNED
from tensorc.ir.scalar import Expr
from tensorc.ir.statements import Let

from ..expressions import BITS, CHOICE, INFIX, UNARY, Text, infix
from .simd import SimdPrinter


class NarrowPrinter(SimdPrinter):
    def __init__(self, index_dtype: DType, vector_bytes: int, dtype: DType) -> None:
        super().__init__(index_dtype, vector_bytes)
        self.dtype = dtype

    @property
    def mask(self) -> DType:
        return SIGNED[self.dtype]

    def register(self, stored: DType) -> DType:
        return self.dtype

    def _bits(self, dtype: DType) -> DType:
        return self.mask

    def type_of(self, x: Expr) -> str:
        return self.vector(self.mask) if x is self.lane else super().type_of(x)

    def write_let(self, let: Let) -> list[str]:
        """Loads and stores need only the first lane's position."""
        return [] if let.name.dtype is INDEX and self.varies(let.name) else super().write_let(let)

    def text(self, x: Expr) -> Text:
        """C computes on a short integer as an int, unless it is in a vector."""
        text = super().text(x)
        if x.dtype in (self.dtype, self.mask) and not self.varies(x) and x.op not in ("constant", "variable", "cast"):
            return Text(f"({self.type_of(x)}){text.within(UNARY)}", UNARY)
        return text

    def binary(self, x: Expr) -> Text:
        """Two positions are compared as the lane's number and a bound on it."""
        if x.op not in COMPARISONS or x.args[0].dtype is not INDEX or not self.varies(x):
            return super().binary(x)
        gap = x.args[0] - x.args[1]
        rises = index.stride(gap, self.lane) == 1
        body = f"return at < -1 ? -1 : at > {self.lanes} ? {self.lanes} : at;"
        clamp = self.function(f"clamp_{self.lanes}", self.type_name(self.mask), f"{self.type_name(INDEX)} at", body)
        sides = self.text(self.lane), self.called(clamp, [self.lane - gap if rises else gap + self.lane])
        return infix(*INFIX[x.op], *(sides if rises else sides[::-1]))

    def spell_select(self, x: Expr) -> Text:
        """Few vectors straddle the place where an index wraps round, and are read in two parts."""
        condition, yes, no = x.args
        if self.varies(condition) or [each.op for each in (yes, no, *no.args)] != ["load", "or", "load", "load"]:
            return super().spell_select(x)
        whole, parts = (self.spread(each).within(BITS) for each in (yes, no))
        return Text(f"__builtin_expect({self.code(condition)}, 1) ? {whole} : {parts}", CHOICE)

    def load_run(self, stored: DType, read: str) -> list[str]:
        return [f"{self.vector(stored)} x = {{0}};", f"{self._copy_lanes()}(&x, from, sizeof *from, mask);"]

    def in_every_lane(self) -> str:
        """Only a kernel whose masks are runs has narrow lanes."""
        return f"mask[0] & mask[{self.lanes - 1}]"

    def store_run(self, stored: DType, loop: str) -> str:
        lanes = self.converted(Text("x"), self.dtype, stored).code
        return f"{self._copy_lanes()}(to, ({self.vector(stored)}[]){{{lanes}}}, sizeof *to, mask);"

    def _copy_lanes(self) -> str:
        """Only AVX-512 has masked moves of such lanes, and a loop over so many is slow."""
        mask, bits = self.vector(bool_), self.mask.bits
        name, each = f"copy_lanes_{mask}", 64 // bits
        lines = [
            "// The lanes of the mask are one run. Each has size bytes to copy.",
            f"{self.never_inline} void {name}(void* to, const void* from, int size, {mask} mask) {{",
            f"  unsigned long long words[{self.lanes // each}];",
            "  __builtin_memcpy(words, &mask, sizeof words);",
            "  int first = 0, end = 0;",
            f"  for (int word = 0; word < {self.lanes // each}; word++) {{",
            "    if (!words[word]) continue;",
            f"    if (!end) first = word * {each} + __builtin_ctzll(words[word]) / {bits};",
            f"    end = (word + 1) * {each} - __builtin_clzll(words[word]) / {bits};",
            "  }",
            "  __builtin_memcpy((char*)to + first * size, (const char*)from + first * size, (end - first) * size);",
            "}",
        ]
        return self.helper(name, lambda: "\n".join(lines))
