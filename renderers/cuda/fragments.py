"""Spells a warp's matrix instructions: in PTX where their layouts are known, and otherwise with WMMA's classes."""

from __future__ import annotations

import itertools

from tensorc.ir.dtypes import FLOAT8, DType
from tensorc.ir.instructions import MatrixInstruction
from tensorc.ir.statements import Fragment, LoadFragment, MultiplyFragments, StoreFragment

from .printer import CudaPrinter

_WMMA = "#include <mma.h>\nnamespace wmma = nvcuda::wmma;"
_MAJOR = ("col", "row")


def _registers(name: str, dtype: DType, count: int) -> list[str]:
    """An operand of inline assembly for each register that so many elements take."""
    if dtype.itemsize == 8:
        return [f'"d"({name}[{n}])' for n in range(count)]
    if dtype.itemsize == 4:
        return [f'"r"(__float_as_uint({name}[{n}]))' for n in range(count)]
    return [f'"r"(((const unsigned*){name})[{n}])' for n in range(count * dtype.itemsize // 4)]


def _lists(*counts: int) -> list[str]:
    numbers = itertools.count()
    return ["{" + ", ".join(f"%{next(numbers)}" for _ in range(count)) + "}" for count in counts]


class FragmentPrinter(CudaPrinter):
    def _start(self, fragment: Fragment) -> str:
        return self.address(fragment.array, fragment.at)

    def write_loadfragment(self, load: LoadFragment) -> list[str]:
        instruction, source = load.instruction, self.address(load.tile, load.at)
        if instruction.layouts is None:
            into = self._as_wmma(instruction, load.into, load.side)
            typed = f"(const {instruction.spelling}*)" * (instruction.dtype.itemsize == 2)
            return [f"wmma::load_matrix_sync({into}, {typed}{source}, {load.pitch});"]
        count = instruction.elements[load.side] * instruction.dtype.itemsize // 4
        suffix = ".trans" * (not load.into.is_k_major)
        registers = ", ".join(f'"=r"(((unsigned*)to)[{n}])' for n in range(count))
        name = self.function(
            f"load_{count}_matrices{'_transposed' * bool(suffix)}",
            "void",
            "void* to, const void* line",
            f'asm volatile("ldmatrix.sync.aligned.m8n8.x{count}{suffix}.shared.b16 {_lists(count)[0]}, [%{count}];"',
            f"    : {registers}",
            '    : "r"((unsigned)__cvta_generic_to_shared(line)) : "memory");',
        )
        return [f"{name}({self._start(load.into)}, {source});"]

    def write_multiplyfragments(self, step: MultiplyFragments) -> list[str]:
        instruction = step.instruction
        if instruction.layouts is None:
            first, second, sums = (
                self._as_wmma(instruction, x, side) for side, x in enumerate((step.a, step.b, step.sums))
            )
            return [f"wmma::mma_sync({sums}, {first}, {second}, {sums});"]
        (m, n, k), (in_a, in_b, count), dtype = instruction.shape, instruction.elements, instruction.dtype
        a, b = _registers("a", dtype, in_a), _registers("b", dtype, in_b)
        # Ada's float8 instruction keeps about 14 bits of its sums, so it starts from zero, and they are added after it.
        is_apart, kind = dtype in FLOAT8, "r" if dtype.kind == "i" else "d" if dtype.itemsize == 8 else "f"
        results = ", ".join(f'"+{kind}"({"terms" if is_apart else "sums"}[{n}])' for n in range(count))
        lists, element = _lists(count, len(a), len(b)), "void" if dtype.itemsize <= 2 else self.type_name(dtype.storage)
        name = self.function(
            f"multiply_m{m}n{n}k{k}_{dtype.name}",
            "void",
            f"{self.type_name(dtype.contracted)}* sums, const {element}* a, const {element}* b",
            *[f"float terms[{count}] = {{}};"] * is_apart,
            f'asm volatile("mma.sync.aligned.m{m}n{n}k{k}.row.col.{instruction.spelling} "',
            f'    "{", ".join([*lists, lists[0]])};"',
            f"    : {results}",
            f"    : {', '.join(a)},",
            f"      {', '.join(b)});",
            *[f"for (int n = 0; n < {count}; n++) sums[n] += terms[n];"] * is_apart,
        )
        return [f"{name}({', '.join(map(self._start, (step.sums, step.a, step.b)))});"]

    def write_storefragment(self, store: StoreFragment) -> list[str]:
        target, sums = self.address(store.target, store.at), self._as_wmma(store.instruction, store.sums, 2)
        stored = f"wmma::store_matrix_sync({target}, {sums}, {store.instruction.shape[1]}, wmma::mem_row_major);"
        return ["__syncwarp();", stored, "__syncwarp();"]

    def _as_wmma(self, instruction: MatrixInstruction, fragment: Fragment, side: int) -> str:
        """`side` 2 is the sums."""
        self.helper("mma.h", lambda: _WMMA)
        shape, major = ", ".join(map(str, instruction.shape)), _MAJOR[fragment.is_k_major != side]
        name, arguments = "Sums", f"wmma::accumulator, {shape}, float"
        if side < 2:
            name = f"{'AB'[side]}By{'Rows' if major == 'row' else 'Columns'}"
            arguments = f"wmma::matrix_{'ab'[side]}, {shape}, {instruction.spelling}, wmma::{major}_major"
        name += instruction.dtype.name.capitalize()
        self.helper(name, lambda: f"using {name} = wmma::fragment<{arguments}>;")
        return f"*({name}*){self._start(fragment)}"
