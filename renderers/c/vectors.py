"""C with the vector extensions of GCC and Clang: every value that differs between lanes is one vector.

A vector of bools is a mask, whose lanes are 0 or -1.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from tensorc.ir import index
from tensorc.ir.dtypes import DType, as_dtype, bool_, float32, int32, int64, uint32
from tensorc.ir.scalar import TRUE, Expr, Routine, Spelling
from tensorc.ir.statements import Jump, Label, Procedure, Scope

from ..expressions import ATOM, BITS, CHOICE, INFIX, UNARY, Text, infix
from .printer import CPrinter

_X86_FMA = {64: ("AVX512F", "512_mask", ", -1, 4"), 32: ("FMA", "256", ""), 16: ("FMA", "", "")}
"""By a vector's bytes: the extension, the end of the built-in's name, and its further arguments."""
_X86_WIDENING = {
    (bits, 32, lanes): spelling
    for bits in (8, 16)
    for lanes, spelling in (
        (8, ("AVX2", "256", "")),
        (16, ("AVX512F", "512_mask", ", (int __attribute__((vector_size(64)))){0}, -1")),
    )
}
"""The same, by the bits before and after and the lanes."""
_X86_WIDE_PRODUCT = {
    64: ("AVX512F", "512_mask", ", (long long __attribute__((vector_size(64)))){{0}}, -1"),
    32: ("AVX2", "256", ""),
    16: ("SSE2", "128", ""),
}
_X86_ORDERING = {"lesser_word": "min", "greater_word": "max"}
_SHUFFLE = """\
#ifdef __clang__
#define SHUFFLE(indices, a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define SHUFFLE(indices, a, b, ...) __builtin_shuffle(a, b, (indices){__VA_ARGS__})
#endif
"""


class VectorPrinter(CPrinter):
    def __init__(self, index_dtype: DType, vector_bytes: int) -> None:
        super().__init__(index_dtype)
        self.vector_bytes = vector_bytes
        self.lane, self._uses_lane = index.ZERO, False

    @property
    def lanes(self) -> int:
        return index.extent(self.lane)

    @property
    def mask(self) -> DType:
        return int64 if self.vector_bytes // self.lanes >= 8 else int32

    @property
    def each_lane(self) -> str:
        return f"for (int lane = 0; lane < {self.lanes}; lane++)"

    def varies(self, x: Expr) -> bool:
        return self.lane in x.free

    def vector(self, dtype: DType) -> str:
        """The name of the vector type with this dtype's lanes."""
        dtype = self.mask if dtype is bool_ else self.concrete(dtype)
        name, size = f"{self.short_name(dtype)}x{self.lanes}", dtype.itemsize * self.lanes
        if size > self.vector_bytes:
            self.helper("psabi", lambda: '#pragma GCC diagnostic ignored "-Wpsabi"  // wide vectors are only inlined')
        return self.helper(
            name, lambda: f"typedef {self.type_name(dtype)} {name} __attribute__((vector_size({size})));"
        )

    def type_of(self, x: Expr) -> str:
        return self.vector(x.dtype) if self.varies(x) else super().type_of(x)

    def body(self, procedure: Procedure) -> list[str]:
        return self.scoped(Scope("", procedure.body, procedure.lane))

    def scoped(self, scope: Scope) -> list[str]:
        if scope.lane is None or scope.lane is self.lane:
            return self.lines(scope.body)
        outer, self.lane, self._uses_lane = (self.lane, self._uses_lane), scope.lane, False
        lines, numbers = self.lines(scope.body), ", ".join(map(str, range(self.lanes)))
        lines = [f"const {self.type_of(self.lane)} lane = {{{numbers}}};", *lines] if self._uses_lane else lines
        self.lane, self._uses_lane = outer
        return lines

    def in_any_lane(self, condition: Expr) -> str:
        return (
            f"{self.any_lane()}({self.code(condition)})" if self.varies(condition) else super().in_any_lane(condition)
        )

    def spread(self, x: Expr) -> Text:
        """`x` as a vector, even if it is the same in every lane."""
        if self.varies(x):
            return self.text(x)
        dtype, vector = self.mask if x.dtype is bool_ else x.dtype, self.vector(x.dtype)
        body = f"return ({vector}){{{', '.join('x' * self.lanes)}}};"
        name = self.function(f"all_{vector}", vector, f"{self.type_name(dtype)} x", body)
        return Text(f"{name}({'-' + self.text(x).within(ATOM) if x.dtype is bool_ else self.code(x)})")

    def stored_in(self, name: Expr, value: Expr) -> str:
        return self.spread(value).code if self.varies(name) else self.code(value)

    def converted(self, text: Text, source: DType, result: DType) -> Text:
        """A width changes by one doubling at a time: compilers have no vector code for more."""
        source, result = (self.mask if dtype is bool_ else self.concrete(dtype) for dtype in (source, result))
        if source is result:
            return text
        if (source.bits, result.bits, self.lanes) in _X86_WIDENING and "f" not in (source.kind, result.kind):
            return Text(f"{self._widener(source, result)}({text.code})")
        if (source.bits, result.bits, self.lanes, self.vector_bytes) == (32, 8, 8, 32) and source.kind != "f":
            return Text(f"{self._narrower(source, result)}({text.code})")
        if max(source.bits, result.bits) > 2 * min(source.bits, result.bits):
            between = as_dtype(f"{'u' * (source.kind == 'u')}int16")
            return self.converted(self.converted(text, source, between), between, result)
        return Text(f"__builtin_convertvector({text.code}, {self.vector(result)})")

    def _widener(self, source: DType, result: DType) -> str:
        """GCC splits these conversions into halves, though each is one instruction."""
        narrow, wide, (extension, ending, more) = (
            self.vector(source),
            self.vector(result),
            _X86_WIDENING[8, 32, self.lanes],
        )
        builtin = f"__builtin_ia32_pmov{'z' if source.kind == 'u' else 's'}x{'b' if source.bits == 8 else 'w'}d{ending}"
        size = source.itemsize * self.lanes
        operand = f"{'char' if source.bits == 8 else 'short'} __attribute__((vector_size({max(size, 16)})))"
        words = "(long long __attribute__((vector_size(16)))){(long long)x}" if size == 8 else "x"
        body = [
            f"#if defined(__{extension}__) && __has_builtin({builtin})",
            f"return ({wide}){builtin}(({operand}){words}{more});",
            "#else",
            f"return __builtin_convertvector(x, {wide});",
            "#endif",
        ]
        return self.function(f"widen_{narrow}_to_{self.short_name(result)}", wide, f"{narrow} x", *body)

    def _narrower(self, source: DType, result: DType) -> str:
        """Two shuffles of AVX2, the first within each half. GCC takes five instructions."""
        wide, narrow, macro = self.vector(source), self.vector(result), self.helper("SHUFFLE", lambda: _SHUFFLE)
        low_bytes = ", ".join(str(n // 16 * 16 + n % 4 * 4) for n in range(32))
        body = [
            "typedef char bytes __attribute__((vector_size(32)));",
            f"x = ({wide}){macro}(bytes, (bytes)x, (bytes)x, {low_bytes});",
            f"x = {self.shuffled(source, 'x', 'x', (0, 4) * 4)};",
            f"{narrow} narrow;",
            "__builtin_memcpy(&narrow, &x, sizeof narrow);",
            "return narrow;",
        ]
        return self.function(f"narrow_{wide}_to_{self.short_name(result)}", narrow, f"{wide} x", *body)

    def _bits(self, dtype: DType) -> DType:
        """The signed integer of the same width, which a comparison gives."""
        return self.mask if dtype is bool_ else int64 if self.concrete(dtype).bits == 64 else int32

    def _on_vectors(self, name: str, args: Sequence[Expr]) -> Text:
        return Text(f"{name}({', '.join(self.spread(arg).code for arg in args)})")

    def spell_variable(self, x: Expr) -> Text:
        self._uses_lane |= x is self.lane
        return super().spell_variable(x)

    def binary(self, x: Expr) -> Text:
        if not self.varies(x):
            return super().binary(x)
        dtype = x.args[0].dtype
        left, right = (self.spread(arg) if dtype is bool_ else self.text(arg) for arg in x.args)
        text = infix(*INFIX[x.op], left, right)
        return self.converted(text, self._bits(dtype), bool_) if x.dtype is bool_ else text

    def spell_not(self, x: Expr) -> Text:
        return Text(f"~{self.text(x.args[0]).within(UNARY)}", UNARY) if self.varies(x) else super().spell_not(x)

    def spell_cast(self, x: Expr) -> Text:
        (value,) = x.args
        return self.converted(self.text(value), value.dtype, x.dtype) if self.varies(x) else super().spell_cast(x)

    def spell_bitcast(self, x: Expr) -> Text:
        if not self.varies(x):
            return super().spell_bitcast(x)
        return Text(f"({self.type_of(x)}){self.text(x.args[0]).within(UNARY)}", UNARY)

    def write_jump(self, jump: Jump) -> list[str]:
        line = f"goto {jump.label};"
        return [line] if jump.condition is TRUE else self.braced(f"if ({self.code(jump.condition)})", [line])

    def write_label(self, label: Label) -> list[str]:
        return [f"{label.name}:;"]

    def spell_seldom(self, x: Expr) -> Text:
        if self.varies(x):
            return super().spell_seldom(x)
        self.helper("seldom", lambda: "#define seldom(x) __builtin_expect_with_probability(!!(x), 0, 1)")
        return self.called("seldom", x.args)

    def spell_select(self, x: Expr) -> Text:
        if not self.varies(x):
            return super().spell_select(x)
        if not self.varies(x.args[0]):
            cast = f"({self.vector(bool_)})" * (x.dtype is bool_)  # a comparison has a vector type of its own
            yes, no = (cast + self.spread(arg).within(UNARY if cast else BITS) for arg in x.args[1:])
            return Text(f"{self.text(x.args[0]).within(BITS)} ? {yes} : {no}", CHOICE)
        vector, bits = self.vector(x.dtype), self.vector(self._bits(x.dtype))
        widened = self.converted(Text("mask"), bool_, self._bits(x.dtype)).code
        body = f"return ({vector})(({widened} & ({bits})yes) | (~{widened} & ({bits})no));"
        parameters = f"{self.vector(bool_)} mask, {vector} yes, {vector} no"
        return self._on_vectors(self.function(f"select_{vector}", vector, parameters, body), x.args)

    def spell_call(self, x: Expr) -> Text:
        if not self.varies(x):
            return super().spell_call(x)
        if x.attr.name == "multiply_high":
            return self._on_vectors(self._multiply_high(), x.args)
        if x.attr.name in _X86_ORDERING:
            return self._on_vectors(self._ordering(x), x.args)
        return self._on_vectors(self.routine(x.attr, tuple(arg.dtype for arg in x.args), self.lanes), x.args)

    def spelled_routine(
        self, name: str, routine: Routine, spelling: Spelling, dtypes: tuple[DType, ...], lanes: int
    ) -> str:
        """The user's text may call the math library, and is run on one lane after another."""
        self.helper("math.h", lambda: "#include <math.h>")
        if lanes == 1:
            return super().spelled_routine(name, routine, spelling, dtypes, lanes)
        parameters, result = routine.body(dtypes)
        vector, sign = self.vector(result.dtype), "-!!" * (result.dtype is bool_)
        each = ", ".join(f"{'-' * (x.dtype is bool_)}{x.attr[0]}[lane]" for x in parameters)
        loop = f"{self.each_lane} result[lane] = {sign}{self.routine(routine, dtypes)}({each});"
        typed = ", ".join(f"{self.vector(x.dtype)} {x.attr[0]}" for x in parameters)
        return self.function(name, vector, typed, f"{vector} result = {{0}};", loop, "return result;")

    def _ordering(self, x: Expr) -> str:
        """The lesser or the greater of unsigned lanes. GCC does not find that in a comparison and a choice."""
        vector, bits, which = self.vector(x.dtype), x.dtype.bits * self.lanes, _X86_ORDERING[x.attr.name]
        has_mask = bits == 512 or x.dtype.bits == 64
        extension = "AVX512VL" if has_mask else "AVX2"
        builtin = f"__builtin_ia32_p{which}u{'d' if x.dtype is uint32 else 'q'}{bits}{'_mask' * has_mask}"
        a, b = (f"({self.vector(self._bits(x.dtype))}){each}" for each in "ab")
        body = [
            f"#if defined(__{extension}__) && __has_builtin({builtin})",
            f"return ({vector}){builtin}({', '.join([a, b, *[a, '-1'] * has_mask])});",
            "#else",
            f"return a ^ ((a ^ b) & ({vector})({'b < a' if which == 'min' else 'a < b'}));",
            "#endif",
        ]
        return self.function(f"{x.attr.name}_{vector}", vector, f"{vector} a, {vector} b", *body)

    def _multiply_high(self) -> str:
        """x86 multiplies the even lanes into 64 bits each, which compilers do not find by themselves."""
        vector, size = self.vector(uint32), 4 * self.lanes
        body = [f"{self.each_lane} a[lane] = (unsigned long long)a[lane] * b[lane] >> 32;", "return a;"]
        if size in _X86_WIDE_PRODUCT:
            extension, ending, more = _X86_WIDE_PRODUCT[size]
            builtin, signed = f"__builtin_ia32_pmuludq{ending}", self.vector(int32)
            product = f"{builtin}(({signed}){{}}, ({signed}){{}}{more})"
            body = [
                f"#if defined(__{extension}__) && __has_builtin({builtin})",
                f"typedef unsigned long long pairs __attribute__((vector_size({size})));",
                f"const __auto_type even = {product.format('a', 'b')};",
                f"const __auto_type odd = {product.format('((pairs)a >> 32)', '((pairs)b >> 32)')};",
                f"return ({vector})((pairs)even >> 32 | ((pairs)odd & 0xffffffff00000000));",
                "#else",
                *body,
                "#endif",
            ]
        return self.function(f"multiply_high_{vector}", vector, f"{vector} a, {vector} b", *body)

    def spell_first(self, x: Expr) -> Text:
        lane = f"{self.text(x.args[0]).within(ATOM)}[0]"
        return Text(f"-{lane}", UNARY) if x.dtype is bool_ else Text(lane)

    def spell_permute(self, x: Expr) -> Text:
        if not self.varies(x):
            return self.text(x.args[0])
        vector, (name, sources) = self.vector(x.dtype), x.attr
        names = "ab"[: len(x.args)]
        parameters = ", ".join(f"{vector} {each}" for each in names)
        body = f"return {self.shuffled(x.dtype, names[0], names[-1], sources)};"
        return self.called(self.function(f"{name}_{vector}", vector, parameters, body), x.args)

    def shuffled(self, dtype: DType, a: str, b: str, sources: Iterable[int]) -> str:
        """These lanes of `a` and then `b`. GCC would build a plain list of lanes one element at a time."""
        macro = self.helper("SHUFFLE", lambda: _SHUFFLE)
        return f"{macro}({self.vector(self._bits(dtype))}, {a}, {b}, {', '.join(map(str, sources))})"

    def math(self, x: Expr, name: str) -> Text:
        if not self.varies(x):
            return super().math(x, name)
        vector, names = self.vector(x.dtype), "abc"[: len(x.args)]
        call = f"{self.library_name(name, x.dtype)}({', '.join(f'{each}[lane]' for each in names)})"
        body = [f"{vector} result = {{0}};", f"{self.each_lane} result[lane] = {call};", "return result;"]
        if name == "fabs":
            body = [f"return ({vector})(({self.vector(self._bits(x.dtype))})a & {2 ** (x.dtype.bits - 1) - 1:#x});"]
        elif name == "fma" and (found := _X86_FMA.get(x.dtype.itemsize * self.lanes)):
            builtin = f"__builtin_ia32_vfmaddp{'s' if x.dtype is float32 else 'd'}{found[1]}"
            test = f"#if defined(__{found[0]}__) && __has_builtin({builtin})"
            body = [test, f"return {builtin}(a, b, c{found[2]});", "#else", *body, "#endif"]
        parameters = ", ".join(f"{vector} {each}" for each in names)
        return self._on_vectors(self.function(f"{name}_{vector}", vector, parameters, *body), x.args)

    def any_lane(self) -> str:
        mask = self.vector(bool_)
        body = [f"{self.type_name(self.mask)} any = 0;", f"{self.each_lane} any |= mask[lane];", "return any != 0;"]
        if self.mask.itemsize * self.lanes == 32:
            signs = "return __builtin_ia32_movmskps256((float __attribute__((vector_size(32))))mask) != 0;"
            body = ["#ifdef __AVX__", signs, "#else", *body, "#endif"]
        elif self.mask.itemsize * self.lanes == 64:
            signs = f"return __builtin_ia32_cvt{'d' if self.mask is int32 else 'q'}2mask512(mask) != 0;"
            body = ["#ifdef __AVX512DQ__", signs, "#else", *body, "#endif"]
        return self.function(f"any_{mask}", "int", f"{mask} mask", *body)

    def spell_libm(self, x: Expr) -> Text:
        if not self.varies(x):
            return super().spell_libm(x)
        vector, names = self.vector(x.dtype), "abc"[: len(x.args) - 2]
        call = f"{self.library_name(x.attr, x.dtype)}({', '.join(f'{each}[lane]' for each in names)})"
        parameters = ", ".join([f"{self.vector(bool_)} needed", *(f"{vector} {each}" for each in ("result", *names))])
        loop = f"  {self.each_lane} if (needed[lane]) result[lane] = {call};"
        body = [f"if (__builtin_expect({self.any_lane()}(needed), 0))", loop, "return result;"]
        return self._on_vectors(self.function(f"library_{x.attr}_{vector}", vector, parameters, *body), x.args)
