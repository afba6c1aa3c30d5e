"""C with the vector extensions of GCC and Clang: every value that differs between lanes is one vector.

A vector of bools is a mask, whose lanes are 0 or -1. The helpers that move vectors in and out of memory are plain
copies and loops, which the compiler turns into the processor's own loads, masked moves and gathers.
"""

from __future__ import annotations

from collections.abc import Sequence

from tensorc.ir import index
from tensorc.ir.dtypes import DType, as_dtype, bool_, float32, int32, int64
from tensorc.ir.kernel import Array, Store
from tensorc.ir.loops import Declare, Procedure
from tensorc.ir.scalar import TRUE, Expr

from ..expressions import ATOM, INFIX, UNARY, Text, infix
from .printer import CPrinter

_X86_FMA = {64: ("AVX512F", "512_mask", ", -1, 4"), 32: ("FMA", "256", ""), 16: ("FMA", "", "")}
"""By a vector's bytes: the extension, the end of the built-in's name, and its further arguments."""


class SimdPrinter(CPrinter):
    def __init__(self, index_dtype: DType, lane: Expr, vector_bytes: int) -> None:
        super().__init__(index_dtype)
        self.lane, self.lanes = lane, index.extent(lane)
        self.mask = int64 if vector_bytes // self.lanes >= 8 else int32
        self.each_lane = f"for (int lane = 0; lane < {self.lanes}; lane++)"
        self._is_full = f"if (mask[0] & mask[{self.lanes - 1}])"
        """The mask of adjacent elements is one run of lanes."""
        self._uses_lane = False

    def varies(self, x: Expr) -> bool:
        return self.lane in x.free

    def vector(self, dtype: DType) -> str:
        """The name of the vector type with this dtype's lanes."""
        dtype = self.mask if dtype is bool_ else self.concrete(dtype)
        name, size = f"{self.short_name(dtype)}x{self.lanes}", dtype.itemsize * self.lanes
        return self.helper(
            name, lambda: f"typedef {self.type_name(dtype)} {name} __attribute__((vector_size({size})));"
        )

    def type_of(self, x: Expr) -> str:
        return self.vector(x.dtype) if self.varies(x) else super().type_of(x)

    def body(self, procedure: Procedure) -> list[str]:
        lines = super().body(procedure)
        numbers = ", ".join(map(str, range(self.lanes)))
        return [f"const {self.type_of(self.lane)} lane = {{{numbers}}};", *lines] if self._uses_lane else lines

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
        if max(source.bits, result.bits) > 2 * min(source.bits, result.bits):
            between = as_dtype(f"{'u' * (source.kind == 'u')}int16")
            return self.converted(self.converted(text, source, between), between, result)
        return Text(f"__builtin_convertvector({text.code}, {self.vector(result)})")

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

    def spell_select(self, x: Expr) -> Text:
        if not self.varies(x):
            return super().spell_select(x)
        vector, bits = self.vector(x.dtype), self.vector(self._bits(x.dtype))
        widened = self.converted(Text("mask"), bool_, self._bits(x.dtype)).code
        body = f"return ({vector})(({widened} & ({bits})yes) | (~{widened} & ({bits})no));"
        parameters = f"{self.vector(bool_)} mask, {vector} yes, {vector} no"
        return self._on_vectors(self.function(f"select_{vector}", vector, parameters, body), x.args)

    def spell_call(self, x: Expr) -> Text:
        if not self.varies(x):
            return super().spell_call(x)
        return self._on_vectors(self.routine(x.attr, tuple(arg.dtype for arg in x.args), self.lanes), x.args)

    def spell_first(self, x: Expr) -> Text:
        lane = f"{self.text(x.args[0]).within(ATOM)}[0]"
        return Text(f"-{lane}", UNARY) if x.dtype is bool_ else Text(lane)

    def spell_permute(self, x: Expr) -> Text:
        if not self.varies(x):
            return self.text(x.args[0])
        vector, (name, sources) = self.vector(x.dtype), x.attr
        body = f"return ({vector}){{{', '.join(f'x[{source}]' for source in sources)}}};"
        return self.called(self.function(f"{name}_{vector}", vector, f"{vector} x", body), x.args)

    def math(self, x: Expr, name: str) -> Text:
        if not self.varies(x):
            return super().math(x, name)
        vector, names = self.vector(x.dtype), "abc"[: len(x.args)]
        call = f"{self.library_name(name, x.dtype)}({', '.join(f'{each}[lane]' for each in names)})"
        body = [f"{vector} result;", f"{self.each_lane} result[lane] = {call};", "return result;"]
        if name == "fabs":
            body = [f"return ({vector})(({self.vector(self._bits(x.dtype))})a & {2 ** (x.dtype.bits - 1) - 1:#x});"]
        elif name == "fma" and (found := _X86_FMA.get(x.dtype.itemsize * self.lanes)):
            builtin = f"__builtin_ia32_vfmaddp{'s' if x.dtype is float32 else 'd'}{found[1]}"
            test = f"#if defined(__{found[0]}__) && __has_builtin({builtin})"
            body = [test, f"return {builtin}(a, b, c{found[2]});", "#else", *body, "#endif"]
        parameters = ", ".join(f"{vector} {each}" for each in names)
        return self._on_vectors(self.function(f"{name}_{vector}", vector, parameters, *body), x.args)

    def _any(self) -> str:
        mask = self.vector(bool_)
        body = [f"{self.type_name(self.mask)} any = 0;", f"{self.each_lane} any |= mask[lane];", "return any != 0;"]
        return self.function(f"any_{mask}", "int", f"{mask} mask", *body)

    def spell_libm(self, x: Expr) -> Text:
        if not self.varies(x):
            return super().spell_libm(x)
        vector, names = self.vector(x.dtype), "abc"[: len(x.args) - 2]
        call = f"{self.library_name(x.attr, x.dtype)}({', '.join(f'{each}[lane]' for each in names)})"
        parameters = ", ".join([f"{self.vector(bool_)} needed", *(f"{vector} {each}" for each in ("result", *names))])
        loop = f"  {self.each_lane} if (needed[lane]) result[lane] = {call};"
        body = [f"if (__builtin_expect({self._any()}(needed), 0))", loop, "return result;"]
        return self._on_vectors(self.function(f"library_{x.attr}_{vector}", vector, parameters, *body), x.args)

    def _slot(self, array: Array, at: Expr) -> str:
        """A private array of vectors is read and written by whole vectors."""
        parts, offset = index.terms(at - self.lane)
        slot = index.combine([(atom, c // self.lanes) for atom, c in parts.items()], offset // self.lanes)
        return f"{array.name}[{self.code(slot)}]"

    def write_declare(self, declare: Declare) -> list[str]:
        array = declare.array
        if array.lanes == 1:
            return super().write_declare(declare)
        return [f"{self.vector(array.dtype.storage.register)} {array.name}[{array.size // array.lanes}];"]

    def _access(self, array: Array, at: Expr, guard: Expr) -> tuple[str, list[str], list[str], str]:
        """How the lanes reach memory: a helper's kind, parameters and arguments, and the index of a lane's element."""
        step = index.stride(at, self.lane) if self.varies(at) else None
        if step is not None and any(self.varies(atom) for atom in index.terms(at - self.lane * step)[0]):
            step = None
        scale = f"{array.dtype.parts} * " * (array.dtype.parts > 1)
        if step in (1, -1):
            kind, element = ("" if step == 1 else "_reversed"), f"{'-' * (step < 0)}{scale}lane"
            parameters, arguments = [], [self.address(array, at - self.lane * step)]
        else:
            kind, element = f"_by_{self.short_name(at.dtype)}", f"{scale}at[lane]"
            parameters, arguments = [f"{self.vector(at.dtype)} at"], [array.name, self.spread(at).code]
        if guard is not TRUE:
            kind += "_masked"
            parameters, arguments = [*parameters, f"{self.vector(bool_)} mask"], [*arguments, self.spread(guard).code]
        return kind, parameters, arguments, element

    def spell_load(self, x: Expr) -> Text:
        (array, part), (at, guard) = x.attr, x.args
        if not self.varies(x):
            return super().spell_load(x)
        if array.lanes > 1:
            return Text(self._slot(array, at))
        stored, paired = array.dtype.storage, array.dtype.parts == 2
        kind, parameters, arguments, element = self._access(array, at, guard)
        vector, result = self.vector(stored), self.converted(Text("x"), stored, x.dtype).code
        if kind:
            read = f"from[{element}{' + 1' * part}]"
            body = [
                f"{vector} x;",
                f"{self.each_lane} x[lane] = {read if guard is TRUE else f'mask[lane] ? {read} : 0'};",
            ]
            if kind == "_masked" and not paired:
                body[1:] = [f"{self._is_full} __builtin_memcpy(&x, from, sizeof x);", f"else {body[1]}"]
        elif paired:
            sources = [f"{'ab'[n // self.lanes]}[{n % self.lanes}]" for n in range(part, 2 * self.lanes, 2)]
            copies = f"__builtin_memcpy(&a, from, sizeof a), __builtin_memcpy(&b, from + {self.lanes}, sizeof b);"
            body = [f"{vector} a, b;", copies, f"const {vector} x = {{{', '.join(sources)}}};"]
        else:
            body = [f"{vector} x;", "__builtin_memcpy(&x, from, sizeof x);"]
        name = f"load{('_real', '_imag')[part] * paired}{kind}_{vector}"
        typed = ", ".join([f"const {self.type_name(stored)}* from", *parameters])
        return Text(
            f"{self.function(name, self.vector(x.dtype), typed, *body, f'return {result};')}({', '.join(arguments)})"
        )

    def write_store(self, store: Store) -> list[str]:
        array, at, guard = store.array, store.at, store.guard
        if array.lanes > 1:
            return [f"{self._slot(array, at)} = {self.spread(store.value[0]).code};"]
        if not any(map(self.varies, (at, *store.value))):
            lines = super().write_store(Store(array, at, store.value))
            test = f"{self._any()}({self.code(guard)})" if self.varies(guard) else self.code(guard)
            return lines if guard is TRUE else self.braced(f"if ({test})", lines)
        stored, names = array.dtype.storage, ("x",) if array.dtype.parts == 1 else ("real", "imag")
        kind, parameters, arguments, element = self._access(array, at, guard)
        vector = self.vector(stored)
        if kind:
            writes = ", ".join(f"to[{element}{' + 1' * part}] = {name}[lane]" for part, name in enumerate(names))
            body = [f"{self.each_lane} {'if (mask[lane]) ' * (guard is not TRUE)}{writes};"]
        elif len(names) == 2:
            mixed = [f"{name}[{lane}]" for lane in range(self.lanes) for name in names]
            body = [
                f"const {vector} {half} = {{{', '.join(mixed[start:][: self.lanes])}}};"
                for half, start in (("a", 0), ("b", self.lanes))
            ]
            body += [f"__builtin_memcpy(to, &a, sizeof a), __builtin_memcpy(to + {self.lanes}, &b, sizeof b);"]
        elif stored is not stored.register:
            narrowed = self.converted(Text("x"), stored.register, stored).code
            body = [f"const {vector} narrow = {narrowed};", "__builtin_memcpy(to, &narrow, sizeof narrow);"]
        else:
            body = ["__builtin_memcpy(to, &x, sizeof x);"]
        values = [f"{self.vector(stored.register)} {name}" for name in names]
        typed = ", ".join([f"{self.type_name(stored)}* to", *parameters, *values])
        name = self.function(f"store{'_pairs' * (len(names) == 2)}{kind}_{vector}", "void", typed, *body)
        return [f"{name}({', '.join([*arguments, *(self.spread(value).code for value in store.value)])});"]
