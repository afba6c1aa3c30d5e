"""Plain C, one element at a time. It needs no header: the math library is reached through the compiler's built-ins."""

from __future__ import annotations

from typing import ClassVar

from tensorc.ir.dtypes import DType, bool_, float32
from tensorc.ir.scalar import Expr
from tensorc.ir.statements import BLOCK, For, Procedure

from ..expressions import UNARY, Text
from ..printer import Printer, indented, wrapped

_AHEAD = 2048
"""Bytes."""
_ARGUMENT = """\
union argument { void* pointer; float f32; double f64; int i32; unsigned u32; long long i64; unsigned long long u64; };
"""


class CPrinter(Printer):
    types: ClassVar[dict[DType, str]] = Printer.types | {bool_: "int"}
    language = "c"
    inline = "INLINE"
    never_inline = "static __attribute__((noinline))"
    scratch_restrict = "restrict "

    def __init__(self, index_dtype: DType) -> None:
        super().__init__(index_dtype)
        # A helper may be called only from a branch that the preprocessor drops.
        self.helper("INLINE", lambda: "#define INLINE static inline __attribute__((always_inline, unused))")
        self.helper("argument", lambda: _ARGUMENT)

    def kernel(self, procedure: Procedure) -> list[str]:
        """A function that runs one task, and the entry point that the thread pool calls with a range of them."""
        name, scratch = procedure.name, ["scratch"] * bool(procedure.scratch_bytes)
        fields = ["pointer"] * len(procedure.arrays) + [self.short_name(x.dtype) for x in procedure.scalars]
        arguments = [f"arguments[{n}].{field}" for n, field in enumerate(fields + ["i64"] * len(procedure.sizes))]
        own = [f"{self.type_of(BLOCK)} task", *(f"char* {each}" for each in scratch)]
        return [
            *wrapped(f"static void {name}(", [*self.parameters(procedure), *own], ") {"),
            *indented(self.body(procedure)),
            "}",
            "",
            f"void {name}_tasks(const union argument* arguments, long first, long last, char* scratch) {{",
            "  for (long task = first; task < last; task++)",
            *indented(indented(wrapped(f"{name}(", [*arguments, "task", *scratch], ");"))),
            "}",
        ]

    def body(self, procedure: Procedure) -> list[str]:
        return self.lines(procedure.body)

    def write_for(self, loop: For) -> list[str]:
        lines = [f"{self._prefetcher()}({self.address(array, at)});" for array, at in loop.streams]
        if not lines:
            return super().write_for(loop)
        return self.braced(f"for ({'; '.join(self.loop_parts(loop))})", lines + self.lines(loop.body))

    def _prefetcher(self) -> str:
        """The hardware's own stops at the end of each page."""
        body = f"__builtin_prefetch((const void*)((__UINTPTR_TYPE__)at + {_AHEAD}));"
        return self.function("prefetch_ahead", "void", "const void* at", body)

    def unroll(self, count: int) -> str:
        return f"#pragma GCC unroll {count}"

    def library_name(self, name: str, dtype: DType) -> str:
        return f"__builtin_{super().library_name(name, dtype)}"

    def non_finite(self, is_nan: bool, dtype: DType) -> str:
        name, call = ("NAN", '__builtin_nan{}("")') if is_nan else ("INFINITY", "__builtin_inf{}()")
        name += f"_{self.short_name(dtype).upper()}"
        return self.helper(name, lambda: f"#define {name} {call.format('f' * (dtype is float32))}")

    def spell_variable(self, x: Expr) -> Text:
        return Text("task") if x is BLOCK else super().spell_variable(x)

    def spell_bitcast(self, x: Expr) -> Text:
        (value,), result = x.args, self.type_of(x)
        if "f" not in (x.dtype.kind, value.dtype.kind):
            return Text(f"({result}){self.text(value).within(UNARY)}", UNARY)
        source, name = self.type_of(value), f"{self.short_name(value.dtype)}_as_{self.short_name(x.dtype)}"
        body = f"return (union {{ {source} from; {result} to; }}){{x}}.to;"
        return self.called(self.function(name, result, f"{source} x", body), x.args)
