"""The words that a parameter may not be called in C, C++, CUDA, OpenCL or WGSL, or beside their usual headers."""

import re

_C = """
auto break case char const continue default do double else enum extern float for goto if inline int long register
restrict return short signed sizeof static struct switch typedef typeof union unsigned void volatile while asm bool true
false complex imaginary noreturn errno assert stdin stdout stderr linux unix i386 main I
alignas alignof and and_eq bitand bitor catch class compl concept const_cast consteval constexpr constinit co_await
co_return co_yield decltype delete dynamic_cast explicit export friend mutable namespace new noexcept not not_eq nullptr
operator or or_eq private protected public reinterpret_cast requires static_assert static_cast template this
thread_local throw try typeid typename using virtual xor xor_eq typeof_unqual math_errhandling
"""
_GPUS = """
blockIdx blockDim gridDim threadIdx warpSize dim3 kernel global local constant generic uniform pipe read_only write_only
read_write vec_step half uchar ushort uint ulong quad
"""
_WGSL = """
alias const_assert continuing diagnostic discard enable fn let loop override var
NULL Self abstract active alignas alignof as asm asm_fragment async attribute auto await become binding_array cast catch
class co_await co_return co_yield coherent column_major common compile compile_fragment concept const_cast consteval
constexpr constinit crate debugger decltype delete demote demote_to_helper do dynamic_cast enum explicit export extends
extern external fallthrough filter final finally friend from fxgroup get goto groupshared highp impl implements import
inline instanceof interface layout lowp macro macro_rules match mediump meta mod module move mut mutable namespace new
nil noexcept noinline nointerpolation non_coherent noncoherent noperspective null nullptr of operator package packoffset
partition pass patch pixelfragment precise precision premerge priv protected pub public readonly ref regardless register
reinterpret_cast require resource restrict self set shared sizeof smooth snorm static static_assert static_cast std
subroutine super target template this thread_local throw trait try type typedef typeid typename typeof union unless
unorm unsafe unsized use using varying virtual volatile wgsl where with writeonly yield
"""
_WORDS = frozenset(f"{_C} {_GPUS} {_WGSL}".split())
_PATTERN = re.compile(
    r"(u?(char|short|int|long)|float|double|half|bool)\d+|\w{3,}_t|cl_(khr|amd|intel|nv)_\w*[^_]|[A-Z][A-Z0-9_]{2,}(?<!_)"
)
"""Vectors, other types, and what may be a macro."""


def is_reserved(name: str) -> bool:
    return name in _WORDS or _PATTERN.fullmatch(name) is not None
