"""Statements and whole kernels in WGSL.

Bindings live at module scope, so each carries its kernel's name, and several kernels can stand in one file.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

from tensorc.rendering import (
    BLOCK,
    INDEX,
    THREAD,
    TRUE,
    Array,
    Assign,
    Barrier,
    Declare,
    Expr,
    For,
    Launch,
    Let,
    Procedure,
    indented,
    variable,
)
from tensorc.rendering import dtypes as dt

from . import pausing
from .memory import GATHERED, MemoryPrinter
from .target import SHORT_LOOPS
from .uniformity import unproven_loops

_AGREED = "agreed"
"""The workgroup variable through which threads share a loop's test."""


@dataclass(frozen=True)
class Dispatch(Launch):
    """A launch, with what WebGPU must know of it.

    Binding 0 is a uniform: the number of the first block, a zero, where each `gathered` array starts in words, the
    scalars and the sizes. The other arrays follow, then the pauses, then the buffer of the gathered arrays.
    """

    written: tuple[bool, ...] = ()
    gathered: tuple[tuple[int, int], ...] = ()
    """The place and the bytes of each array that shares one binding with others."""
    pauses: tuple[int, int] | None = None
    """For a kernel that may pause: how many blocks can run together, and the bytes that they save."""


class WGSLPrinter(MemoryPrinter):
    _unproven: Sequence[For] = ()

    def dispatch(self, procedure: Procedure) -> Dispatch:
        own = procedure.arrays
        printed, together = procedure, 0
        if SHORT_LOOPS in self.device.features and pausing.may_overrun(procedure):
            printed, together = pausing.with_pauses(procedure)
        if (surplus := len(printed.arrays) - self.device.max_buffers) > 0:
            self.gathered = sorted(own, key=_nbytes)[: surplus + 1]
        if not together:  # only wgpu runs a kernel that pauses, and it asks for no proof
            self._unproven = unproven_loops(procedure, self.gathered)
        launch = self.launch(procedure, "\n".join(self.kernel(printed)) + "\n")
        return Dispatch(
            **{field.name: getattr(launch, field.name) for field in dataclasses.fields(launch)},
            written=tuple(array.written for array in own),
            gathered=tuple((own.index(array), _nbytes(array)) for array in self.gathered),
            pauses=(together, _nbytes(printed.arrays[-1])) if together else None,
        )

    def kernel(self, procedure: Procedure) -> list[str]:
        self._tell_apart(procedure)
        name, starts = procedure.name, [variable(self.name(array), dt.int32) for array in self.gathered]
        arguments = [*starts, *procedure.scalars, *procedure.sizes]
        module = self._module_variables(procedure)
        block, thread = (variable(x, dt.uint32) for x in (f"{name}_arguments.first_block + group.x", "in_group"))
        body = self.lines(procedure.body)
        opening = [f"{self.library('hidden_zero')} = {name}_arguments.zero;"] if "hidden_zero" in self.helpers else []
        opening += [f"let {own} = &{name}_{own};" for own in module]
        opening += [f"let {self.name(x)} = {name}_arguments.{self.name(x)};" for x in arguments]
        opening += self.lines([Let(BLOCK, block.cast(INDEX)), Let(THREAD, thread.cast(INDEX))])
        return [
            f"struct {name}_Arguments {{",
            *indented(["first_block: u32,", "zero: u32,", *(f"{self.typed(x)}," for x in arguments)]),
            "}",
            f"@group(0) @binding(0) var<uniform> {name}_arguments: {name}_Arguments;",
            *module.values(),
            f"@compute @workgroup_size({procedure.threads})",
            f"fn {name}(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) in_group: u32) {{",
            *indented([*opening, *body]),
            "}",
        ]

    def _module_variables(self, procedure: Procedure) -> dict[str, str]:
        """Their declarations, by their names within the kernel."""
        bound = [(self.name(x), x.written, self.array_type(x)) for x in procedure.arrays if x not in self.gathered]
        bound += [(GATHERED, True, "array<atomic<u32>>")] * bool(self.gathered)
        found = {
            name: f"@group(0) @binding({place}) var<storage, read{'_write' * written}> {procedure.name}_{name}: {kind};"
            for place, (name, written, kind) in enumerate(bound, 1)
        }
        for array in (x.array for x in procedure.body if isinstance(x, Declare) and x.array.space == "shared"):
            found[self.name(array)] = f"var<workgroup> {procedure.name}_{self.name(array)}: {self.array_type(array)};"
        if self._unproven:
            found[_AGREED] = f"var<workgroup> {procedure.name}_{_AGREED}: u32;"
        return found

    def _tell_apart(self, procedure: Procedure) -> None:
        """A kernel that may pause declares at its top the variables of several scopes, whose names may be the same."""
        taken = {"group", "in_group", GATHERED}
        for statement in procedure.body:
            if isinstance(statement, Let | Declare):
                named: Expr | Array = statement.name if isinstance(statement, Let) else statement.array
                while self.name(named) in taken:
                    self.renamed[named] = f"other_{self.name(named)}"
                taken.add(self.name(named))

    def write_let(self, let: Let) -> list[str]:
        return [f"{'var' if let.mutable else 'let'} {self.name(let.name)} = {self.stored_in(let.name, let.value)};"]

    def write_assign(self, assign: Assign) -> list[str]:
        return [f"{self.name(assign.name)} = {self.code(assign.value)};"]

    def write_declare(self, declare: Declare) -> list[str]:
        name, kind = self.name(declare.array), self.array_type(declare.array)
        if declare.array.space == "shared":
            return []
        return [f"var {name} = {kind}();" if declare.zeroed else f"var {name}: {kind};"]

    def write_for(self, loop: For) -> list[str]:
        name, test, following = self.name(loop.name), pausing.goes_on(loop), pausing.following(loop)
        step = f"{name} = {self.code(following)}"
        if not self.is_wide(loop.name.dtype):
            step = f"{name} {'-' if loop.descending else '+'}= {self.code(loop.step)}"
        body = self.lines(loop.body)
        if any(loop is each for each in self._unproven):
            share = f"if (in_group == 0u) {{ *{_AGREED} = u32({self.code(test)}); }}"
            test, body = TRUE, [share, f"if (workgroupUniformLoad({_AGREED}) == 0u) {{ break; }}", *body]
        head = f"for (var {name} = {self.code(loop.start)}; {'' if test is TRUE else self.code(test)}; {step})"
        return self.braced(head, body)

    def braced(self, head: str, body: list[str]) -> list[str]:
        if len(body) == 1 and len(head) + len(body[0]) < 100 and not body[0].startswith(("if", "for", "//")):
            return [f"{head} {{ {body[0]} }}"]
        return [f"{head} {{", *indented(body), "}"]

    def write_barrier(self, barrier: Barrier) -> list[str]:
        return ["storageBarrier();"] * barrier.is_global + ["workgroupBarrier();"]


def _nbytes(array: Array) -> int:
    return array.size * array.dtype.itemsize
