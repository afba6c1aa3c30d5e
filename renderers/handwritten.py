"""A custom kernel's source, with the signature and the names around it.

Every launch has one axis, over the rows of `vmap` and then the user's grid. Where those differ from what the
language's own names for a block and a thread would say, the names are defined anew.
"""

from __future__ import annotations

import ast
import dataclasses
import linecache
import math
import os
import re
import textwrap
from collections.abc import Iterator, Sequence

from tensorc.ir.dtypes import DType, float32, int64
from tensorc.ir.graph import Origin
from tensorc.ir.handwritten import Handwritten, Passing, Port, Text
from tensorc.ir.launch import Launch
from tensorc.ir.scalar import variable
from tensorc.ir.statements import Procedure

from .printer import Printer, indented, wrapped

_AXES = "xyz"


class Wrapper:
    """A subclass gives a language's signature, and its names for a place in the grid."""

    preamble: Sequence[str] = ()
    block: str
    """Which block of the whole launch this is."""

    def __init__(self, kernel: Handwritten, printer: Printer) -> None:
        self.kernel, self.source, self.printer = kernel, kernel.source, printer
        self.words = set(re.findall(r"\w+", self.source.body.code + " " + self.source.header.code))
        self.is_flat = not kernel.call.batch and len(self.source.grid) == len(self.source.threads) == 1
        self.index = printer.type_name(int64)
        self._sizes: dict[str, int] = {}

    def function(self, procedure: Procedure, lines: list[str]) -> list[str]:
        """The kernel whose statements these are."""
        raise NotImplementedError

    def around(self, body: list[str]) -> list[str]:
        """The user's lines, with what they need to know of the grid."""
        raise NotImplementedError

    def launch(self) -> Launch:
        kernel, source = self.kernel, self.source
        lines = [*self._constants(), *(line for port in kernel.ports for line in self._port(port))]
        lines += self.around(self._lines(source.body, "source"))
        lines[:0] = self._row(needs_block=any(re.search(r"\btc_block\b", line) for line in lines))
        used = self.words.union(re.findall(r"\w+", " ".join(lines)))
        sizes = {variable(name): value for name, value in self._sizes.items() if name in used}
        counts = kernel.blocks, kernel.schedule.threads, source.scratch_bytes
        procedure = Procedure(kernel.name, kernel.arrays, kernel.scalars, sizes, int64, (), *counts)
        procedure = kernel.after_lowering(procedure) if kernel.after_lowering else procedure
        text = "\n".join(self.function(procedure, [*self.printer.lines(procedure.body), *lines])) + "\n"
        launch, header = self.printer.launch(procedure, ""), "\n".join(self._lines(source.header, "header"))
        helpers = (*launch.helpers, *(f"{line}\n" for line in self.preamble), *[f"\n{header}\n"] * bool(header))
        return dataclasses.replace(launch, source="".join([*helpers, "\n", text]), helpers=helpers)

    def size(self, name: str, value: int) -> str:
        """The name of an argument, so that another size compiles nothing."""
        self._sizes[name] = value
        return name

    def grid(self) -> list[str]:
        return [self.size(f"tc_grid_{axis}", n) for axis, n in zip(_AXES, self.source.grid)]

    def own_block(self) -> str:
        """Which block of its row this is."""
        return "tc_block" if self.kernel.call.batch else self.block

    def _row(self, needs_block: bool) -> Iterator[str]:
        """Find the row, and leave if it does not run."""
        batch, runs = self.kernel.call.batch, self.kernel.runs
        if batch:
            blocks = self.size("tc_blocks", math.prod(self.source.grid))
            if needs_block:
                yield f"const {self.index} tc_block = {self.block} % {blocks};"
            extents = [self.size(f"tc_rows{axis}", n) for axis, n in enumerate(batch) if axis]
            for axis, row in enumerate(coordinates(f"{self.block} / {blocks}", [*extents[::-1], ""])[::-1]):
                yield f"const {self.index} tc_row{axis} = {row};"
        if runs.passing is not Passing.LITERAL or not runs.literal:
            yield f"if (!{self._value(runs)}) return;"

    def _own_row(self, port: Port) -> str:
        row = "0"
        for axis in (axis for axis, n in enumerate(port.rows) if n != 1):
            row = f"tc_row{axis}" if row == "0" else f"({row} * tc_rows{axis} + tc_row{axis})"
        return row

    def _value(self, port: Port) -> str:
        if port.passing is Passing.ARRAY:
            return f"{port.name}_at[{self._own_row(port)}]"
        return port.name if port.passing is Passing.SCALAR else _literal(port.literal, port.dtype)

    def _constants(self) -> Iterator[str]:
        for name, value in self.kernel.call.constants:
            if name not in self.words:
                continue
            if isinstance(value, DType):
                yield f"typedef {self.printer.type_name(value.storage)} {name};"
            else:
                yield f"enum {{ {name} = {value} }};"

    def _port(self, port: Port) -> Iterator[str]:
        """The names of one operand or result that the source uses."""
        name, element, index = port.name, self.printer.type_name(port.dtype.storage), self.index
        if f"{name}_t" in self.words:
            yield f"typedef {element} {name}_t;"
        if port.is_number:
            if name in self.words and port.passing is not Passing.SCALAR:
                yield f"const {element} {name} = {self._value(port)};"
            return
        if f"{name}_ndim" in self.words:
            yield f"enum {{ {name}_ndim = {len(port.shape)} }};"
        if f"{name}_shape" in self.words:
            extents = [self.size(f"{name}_shape{axis}", n) for axis, n in enumerate(port.shape)]
            yield f"const {index} {name}_shape[] = {{{', '.join(extents) or 1}}};"
        if f"{name}_size" in self.words or self._own_row(port) != "0":
            self.size(f"{name}_size", math.prod(port.shape))
        if port.passing is Passing.EMPTY:
            yield f"{self.printer.global_space}{element}* {name} = 0;"
        elif self._own_row(port) != "0":
            yield f"{name} += {self._own_row(port)} * {name}_size{' * 2' * (port.dtype.parts == 2)};"

    def _lines(self, text: Text, role: str) -> list[str]:
        if not self.kernel.has_lines or not text.code:
            return textwrap.dedent(text.code).strip().splitlines()
        file, line = _place(text) or (f"the {self.source.renderer} {role} of {self.kernel.call.name}", 1)
        escaped = "".join(chr(x) if 32 <= x < 127 and chr(x) not in '"\\?' else f"\\{x:03o}" for x in os.fsencode(file))
        return [f'#line {line} "{escaped}"\n{text.code.rstrip()}']


def coordinates(flat: str, extents: Sequence[str]) -> list[str]:
    """A position along each axis, from the fastest. The last extent is not needed."""
    found = []
    for extent in extents[:-1]:
        found.append(f"{flat} % {extent}")
        flat = f"{flat} / {extent}"
    return [*found, flat]


def _padded(items: Sequence[str], filler: str) -> list[str]:
    return [*items, *[filler] * (len(_AXES) - len(items))]


def _literal(value: float, dtype: DType) -> str:
    if dtype.kind != "f":
        return "(-9223372036854775807 - 1)" if value == -(2**63) else f"{int(value)}{'u' * (dtype.kind == 'u')}"
    suffix = "f" * (dtype is float32)
    if math.isfinite(value):
        return f"{dtype.dtype.type(value)!s}{suffix}"
    return f"({0.0 if math.isnan(value) else math.copysign(1, value)}{suffix} / 0.0{suffix})"


def _place(text: Text) -> Origin | None:
    """Where the text begins, if it is a file, or a string that is written out in the file that gave it."""
    file, near = text.origin
    if not near:
        return Origin(file, 1)
    try:
        tree = ast.parse("".join(linecache.getlines(file)))
    except SyntaxError:
        return None
    strings = [x for x in ast.walk(tree) if isinstance(x, ast.Constant) and x.value == text.code]
    starts = [(x.lineno, (x.end_lineno or 0) - text.code.count("\n")) for x in strings]
    lines = [start for first, start in starts if first <= start <= first + 1]
    return Origin(file, min(lines, key=lambda line: abs(line - near))) if lines else None


class CWrapper(Wrapper):
    preamble = (
        "#include <math.h>",
        "#include <stdint.h>",
        '#pragma GCC diagnostic error "-Wimplicit-function-declaration"',
    )
    block = "task"

    def function(self, procedure: Procedure, lines: list[str]) -> list[str]:
        empty = self.printer.kernel(dataclasses.replace(procedure, body=()))
        return [*empty[: empty.index("}")], *indented(lines), *empty[empty.index("}") :]]

    def around(self, body: list[str]) -> list[str]:
        names = {"block": self.own_block()}
        if "blocks" in self.words:
            names["blocks"] = self.size("tc_blocks", math.prod(self.source.grid))
        if not self.words.isdisjoint(f"block_{axis}" for axis in _AXES):
            places = _padded(coordinates(self.own_block(), self.grid()), "0")
            names |= {f"block_{axis}": place for axis, place in zip(_AXES, places)}
        known = [f"const {self.index} {name} = {value};" for name, value in names.items() if name in self.words]
        return [*known, "{", *indented(body), "}"]


class CudaWrapper(Wrapper):
    block = "blockIdx.x"

    def function(self, procedure: Procedure, lines: list[str]) -> list[str]:
        return [
            f'extern "C" __global__ __launch_bounds__({procedure.threads})',
            *wrapped(f"void {procedure.name}(", self.printer.parameters(procedure), ") {"),
            *["  extern __shared__ __align__(64) char scratch[];"] * bool(procedure.scratch_bytes),
            *indented(lines),
            "}",
        ]

    def around(self, body: list[str]) -> list[str]:
        if self.is_flat:
            return ["{", *indented(body), "}"]
        grid, threads = self.grid(), list(map(str, self.source.threads))
        names = {
            "gridDim": _padded(grid, "1"),
            "blockDim": _padded(threads, "1"),
            "blockIdx": _padded(coordinates(self.own_block(), grid), "0"),
            "threadIdx": _padded(coordinates("threadIdx.x", threads), "0"),
        }
        used = {name: ", ".join(parts) for name, parts in names.items() if name in self.words}
        before = [f"const dim3 tc_{name}({parts});" for name, parts in used.items()]
        return [*before, "{", *indented([*(f"const dim3 {name} = tc_{name};" for name in used), *body]), "}"]


class OpenCLWrapper(Wrapper):
    """The body has no braces of its own, since `__local` arrays must be declared at a kernel's top."""

    block = "get_group_id(0)"

    def function(self, procedure: Procedure, lines: list[str]) -> list[str]:
        scratch = f"  __local char scratch[{procedure.scratch_bytes}] __attribute__((aligned(64)));"
        return [
            f"__attribute__((reqd_work_group_size({procedure.threads}, 1, 1)))",
            *wrapped(f"__kernel void {procedure.name}(", self.printer.parameters(procedure), ") {"),
            *[scratch] * bool(procedure.scratch_bytes),
            *indented(lines),
            "}",
        ]

    def around(self, body: list[str]) -> list[str]:
        if self.is_flat:
            return body
        grid, threads = self.grid(), list(map(str, self.source.threads))
        tables = {
            "num_groups": _padded(grid, "1"),
            "local_size": _padded(threads, "1"),
            "group_id": _padded(coordinates(self.own_block(), grid), "0"),
            "local_id": _padded(coordinates("get_local_id(0)", threads), "0"),
        }
        functions = {name: f"tc_{name}[d]" for name in tables} | {
            "global_id": "(tc_group_id[d] * tc_local_size[d] + tc_local_id[d])",
            "global_size": "(tc_num_groups[d] * tc_local_size[d])",
        }
        used = {f"get_{name}": value for name, value in functions.items() if f"get_{name}" in self.words}
        return [
            *(f"const size_t tc_{name}[] = {{{', '.join(parts)}}};" for name, parts in tables.items()),
            *(f"#define {name}(d) {value}" for name, value in used.items()),
            *body,
            *(f"#undef {name}" for name in used),
        ]
