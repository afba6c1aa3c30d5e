"""CUDA C++. Where its math library is exact enough, those functions are called, not printed."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tensorc.ir import dtypes as dt
from tensorc.ir.dtypes import DType, float32
from tensorc.ir.nest import Store
from tensorc.ir.scalar import Expr
from tensorc.ir.statements import BLOCK, Copy, Declare, For, Procedure, has_barrier
from tensorc.ir.target import DeviceCapabilities
from tensorc.mathlib.recognition import scaled

from ..expressions import UNARY, Text
from ..printer import Printer, indented, wrapped

_LIBRARY = frozenset(
    (
        *("exp", "expm1", "log", "log1p", "erf", "sin", "cos", "asin", "acos", "atan", "cosh", "tanh"),
        *("fmod", "nextafter"),
    )
)
"""NVIDIA documents these as exact, or as within 2 ulp of the rounded result. Its others may be off by 3 or 4, which
leaves no room for the complex functions built on them, or may miss a whole answer, as of pow, hypot, log2 and log10.
"""
_APPROXIMATE = {f"fast_{name}": f"__{name}f" for name in ("log", "sin", "cos")}
_INSTRUCTIONS = {
    "float16_to_float": (70, "{ .reg .b16 half, rest; mov.b32 {half, rest}, %1; cvt.f32.f16 %0, half; }"),
    "e4m3_to_float": (
        89,
        "{ .reg .b16 low, rest; .reg .b32 pair; mov.b32 {low, rest}, %1; cvt.rn.f16x2.e4m3x2 pair, low; "
        "mov.b32 {low, rest}, pair; cvt.f32.f16 %0, low; }",
    ),
    "float_to_float16": (80, "cvt.rn.f16x2.f32 %0, 0f00000000, %1;"),
    "float_to_bfloat16": (80, "cvt.rn.bf16x2.f32 %0, 0f00000000, %1;"),
    "float16_pair": (80, "cvt.rn.f16x2.f32 %0, %2, %1;"),
    "bfloat16_pair": (80, "cvt.rn.bf16x2.f32 %0, %2, %1;"),
    "greater_of": (80, "max.NaN.f32 %0, %1, %2;"),
    "lesser_of": (80, "min.NaN.f32 %0, %1, %2;"),
    "fast_tanh": (75, "tanh.approx.f32 %0, %1;"),
    "fast_exp2": (70, "ex2.approx.ftz.f32 %0, %1;"),
    "near_quotient": (70, "div.full.f32 %0, %1, %2;"),
    "fast_divide": (70, "div.approx.ftz.f32 %0, %1, %2;"),
}
"""Routines that are a PTX instruction or two, from this architecture on."""
_BITCASTS = {
    (float32, dt.int32): "__float_as_int",
    (float32, dt.uint32): "__float_as_uint",
    (dt.int32, float32): "__int_as_float",
    (dt.uint32, float32): "__uint_as_float",
    (dt.float64, dt.int64): "__double_as_longlong",
    (dt.float64, dt.uint64): "(unsigned long long)__double_as_longlong",
    (dt.int64, dt.float64): "__longlong_as_double",
    (dt.uint64, dt.float64): "__longlong_as_double",
}
_REGISTERS = 1 << 16
_LOG2_E = math.log2(math.e)
_COPY = """\
// Moves adjacent elements in accesses of up to 16 bytes.
template <int count, class T> __device__ __forceinline__ void copy(T* to, const T* from) {
  struct alignas(count * sizeof(T) < 16 ? count * sizeof(T) : 16) Run { T elements[count]; };
  *reinterpret_cast<Run*>(to) = *reinterpret_cast<const Run*>(from);
}
"""
_OWN_THREAD = """\
// Read anew in each step. Otherwise every address in a loop is worked out before it, and the registers spill.
__device__ __forceinline__ int own_thread() {
  int thread;
  asm volatile("mov.u32 %0, %%tid.x;" : "=r"(thread));
  __builtin_assume(0 <= thread && thread < 1024);
  return thread;
}
"""


def blocks_to_fit(threads: int, words: int) -> int:
    """A product's thread gets twice the registers that its sums take, so that other blocks hide its waits."""
    return max(_REGISTERS // (threads * 2 * words), 1)


class CudaPrinter(Printer):
    language = "cuda"
    inline = "__device__ __forceinline__"
    never_inline = "__device__ __noinline__"
    restrict = "__restrict__"
    shared_space = "__shared__ "
    barrier = "__syncthreads();"

    def __init__(self, index_dtype: DType, device: DeviceCapabilities, blocks: int = 0) -> None:
        """So many `blocks` must fit on one multiprocessor, which limits their registers."""
        super().__init__(index_dtype)
        self._blocks = blocks
        self.more_parameters: Sequence[str] = ()
        major, minor = device.compute_capability or (0, 0)
        self.architecture = 10 * major + minor

    def opening(self, procedure: Procedure, attributes: str = "") -> list[str]:
        """The signature, and the names of this block and thread."""
        # Left to itself, the compiler spills a large block's registers to fit several on a multiprocessor.
        blocks = self._blocks or int(procedure.threads > 256)
        bounds = f"{procedure.threads}, {blocks}" if blocks else str(procedure.threads)
        return [
            f'extern "C" __global__ __launch_bounds__({bounds}){attributes}',
            *wrapped(f"void {procedure.name}(", [*self.parameters(procedure), *self.more_parameters], ") {"),
            f"  const {self.type_of(BLOCK)} block = blockIdx.x, thread = threadIdx.x;",
        ]

    def kernel(self, procedure: Procedure) -> list[str]:
        return [
            *self.opening(procedure),
            *["  extern __shared__ __align__(64) char scratch[];"] * bool(procedure.scratch_bytes),
            *indented(self.lines(procedure.body)),
            "}",
        ]

    def write_declare(self, declare: Declare) -> list[str]:
        (line,) = super().write_declare(declare)
        if declare.array.is_variable or declare.offset is not None:
            return [line]
        return [f"__align__({32 if declare.array.space == 'shared' else 16}) {line}"]

    def write_for(self, loop: For) -> list[str]:
        lines = super().write_for(loop)
        if loop.name.dtype is dt.int64 and has_barrier(loop.body):
            lines.insert(
                1, f"  const {self.type_of(BLOCK)} thread = {self.helper('own_thread', lambda: _OWN_THREAD)}();"
            )
        return lines

    def write_copy(self, copy: Copy) -> list[str]:
        name, count = self.helper("copy", lambda: _COPY), copy.count * copy.source.dtype.parts
        target, source = self.address(copy.target, copy.target_at), self.address(copy.source, copy.source_at)
        return [f"{name}<{count}>({target}, {source});"]

    def atomic(self, store: Store) -> str:
        name = "atomicMax" if store.array.atomic == "maximum" else "atomicAdd"
        unsigned = "(unsigned long long*)" * (store.array.dtype is dt.int64)
        return f"{name}({unsigned}{self.address(store.array, store.at)}, {self.code(store.value[0])})"

    def non_finite(self, is_nan: bool, dtype: DType) -> str:
        name = f"{'NAN' if is_nan else 'INFINITY'}_{self.short_name(dtype).upper()}"
        single, double = ("7fc", "7ff8") if is_nan else ("7f8", "7ff0")
        value = f"__int_as_float(0x{single:0<8})" if dtype is float32 else f"__longlong_as_double(0x{double:0<16})"
        return self.helper(name, lambda: f"#define {name} {value}")

    def spell_bitcast(self, x: Expr) -> Text:
        name = _BITCASTS.get((x.args[0].dtype, x.dtype))
        return Text(self.called(name, x.args).code, UNARY * name.startswith("(")) if name else self.spell_cast(x)

    def spell_cast(self, x: Expr) -> Text:
        (value,) = x.args
        if x.dtype is not float32 or value.op != "load" or value.attr[0].dtype not in (dt.int8, dt.uint8):
            return super().spell_cast(x)
        body = "return __int_as_float(0x4b400000 + a) - 12582912.0f;  // the conversion has an eighth of this rate"
        return self.called(self.function("byte_to_float", "float", "int a", body), x.args)

    def spell_shuffle(self, x: Expr) -> Text:
        return Text(f"__shfl_sync(0xffffffff, {', '.join(map(self.code, x.args))})")

    def spell_ticket(self, x: Expr) -> Text:
        return Text(f"atomicAdd((unsigned*){x.attr.name}, 1)")

    def spell_smaller(self, x: Expr) -> Text:
        return self.called("min", x.args) if self.index_dtype is dt.int32 else super().spell_smaller(x)

    def spell_call(self, x: Expr) -> Text:
        name = x.attr.name
        if name in _LIBRARY and x.dtype.kind == "f":
            return self._library_call(x)
        if name == "multiply_high":
            return self.called("__umulhi", x.args)
        if name in _APPROXIMATE:
            return self.called(_APPROXIMATE[name], x.args)
        if name == "fast_exp" and x.dtype is float32:
            value, factor = (x.args[0].op == "multiply" and scaled(x.args[0])) or (x.args[0], 1.0)
            is_ordinary = 1e-30 < abs(factor) < 1e30
            power = value * (factor * _LOG2_E) if is_ordinary else x.args[0] * _LOG2_E
            return self._instruction("fast_exp2", x.dtype, (power,))
        if name not in _INSTRUCTIONS or self.architecture < _INSTRUCTIONS[name][0] or x.dtype is dt.float64:
            return super().spell_call(x)
        return self._instruction(name, x.dtype, x.args)

    def _instruction(self, name: str, dtype: DType, args: Sequence[Expr]) -> Text:
        own_type = self.type_name(dtype)
        result, *kinds = ("f" if each is float32 else "r" for each in (dtype, *(x.dtype for x in args)))
        sources = ", ".join(f'"{kind}"({own})' for kind, own in zip(kinds, "ab"))
        parameters = ", ".join(f"{self.type_of(arg)} {own}" for arg, own in zip(args, "ab"))
        body = [f"{own_type} y;", f'asm("{_INSTRUCTIONS[name][1]}" : "={result}"(y) : {sources});', "return y;"]
        return self.called(self.function(name, own_type, parameters, *body), args)
