"""Statements and whole kernels in a C-like language. A target's printer is a small subclass."""

from __future__ import annotations

import collections
import inspect
import re
import textwrap
from collections.abc import Iterable, Sequence

from tensorc.ir import index
from tensorc.ir.dtypes import DType, int32
from tensorc.ir.launch import Launch, TensorMap
from tensorc.ir.nest import Array, Store
from tensorc.ir.scalar import TRUE, Expr, Routine, Spelling, variable
from tensorc.ir.statements import (
    Assign,
    Barrier,
    Comment,
    Copy,
    Declare,
    For,
    If,
    Let,
    Procedure,
    Scope,
    Statement,
    While,
)
from tensorc.lowering.emitter import Emitter
from tensorc.lowering.unrolling import routine_operations

from .expressions import COMPARISON, PRODUCT, WIDTH, ExpressionPrinter, Text, infix
from .layout import folded, needed, without_dead_constants

_MOST_INLINED = 3000
"""Operations that a kernel's routines may add to it. Compilers slow down faster than their input grows."""
_WORTH_A_CALL = 12


def indented(lines: Iterable[str]) -> list[str]:
    """These lines, one level further in."""
    return [f"  {line}" for line in lines]


def wrapped(opening: str, items: Sequence[str], closing: str) -> list[str]:
    """A bracketed list on one line, or if that is too long, on the lines after its opening."""
    line = f"{opening}{', '.join(items)}{closing}"
    if len(line) <= WIDTH:
        return [line]
    unbreakable = ", ".join(item.replace(" ", "\0") for item in items) + closing.replace(" ", "\0")
    lines = textwrap.wrap(unbreakable, WIDTH - 8, break_long_words=False, break_on_hyphens=False)
    return [opening, *("    " + line.replace("\0", " ") for line in lines)]


class Printer(ExpressionPrinter):
    """Spells a `Procedure` in C. A subclass gives `kernel`, and overrides `write_<statement>` and `spell_<op>`."""

    language = ""
    """The name of its renderer, by which an operation of the user's may have a spelling."""
    never_inline = ""
    """What takes the place of `inline` in a routine that is to stay a call, if the language has a word for that."""
    restrict = "restrict"
    scratch_restrict = ""
    """None where threads share the scratch: it would let a compiler move a load past a barrier."""
    global_space = ""
    shared_space = ""
    barrier = ""

    def __init__(self, index_dtype: DType = int32) -> None:
        super().__init__(index_dtype)
        self._routine_sizes: dict[str, int] = {}
        self._library: dict[str, Expr] = {}

    def launch(self, procedure: Procedure, text: str | None = None, tensor_maps: Sequence[TensorMap] = ()) -> Launch:
        """The source of `procedure`, or `text` in its place, after the helpers that it uses."""
        text = folded("\n".join(without_dead_constants(self.kernel(procedure))) + "\n" if text is None else text)
        text = self._with_calls_kept(text)
        used = map(folded, needed(self.helpers, text))
        # A blank line sets off each helper of several lines.
        helpers = tuple(f"\n{helper}\n" if helper.count("\n") > 1 else helper for helper in used)
        own = procedure.arrays[len(procedure.arrays) - procedure.workspaces :]
        return Launch(
            name=procedure.name,
            source="".join([*helpers, "\n", text]),
            arrays=len(procedure.arrays),
            scalars=tuple(scalar.dtype for scalar in procedure.scalars),
            sizes=tuple(map(int, procedure.sizes.values())),
            size_dtype=procedure.index_dtype,
            blocks=int(procedure.blocks),
            threads=procedure.threads,
            scratch_bytes=int(procedure.scratch_bytes),
            tensor_maps=tuple(tensor_maps),
            workspaces=tuple((int(array.size) * array.dtype.itemsize, array.space == "signals") for array in own),
            size_names=tuple(size.attr[0] for size in procedure.sizes),
            helpers=helpers,
            shared_bytes=procedure.shared_bytes,
        )

    def _with_calls_kept(self, text: str) -> str:
        """Stop inlining the long functions that `text` calls again and again, if there are too many."""
        sizes = self._routine_sizes
        calls = collections.Counter(x for x in re.findall(r"(\w+)\(", text) if sizes.get(x, 0) >= _WORTH_A_CALL)
        if not self.never_inline or sum(sizes[name] * count for name, count in calls.items()) <= _MOST_INLINED:
            return text
        for name in [name for name, count in calls.items() if count > 1]:
            if name in self._library:
                text, name = re.sub(rf"\b{name}\(", f"call_{name}(", text), self._wrapper(name)
            self.helpers[name] = self.helpers[name].replace(self.inline, self.never_inline, 1)
        return text

    def _wrapper(self, name: str) -> str:
        call = self._library[name]
        names = "abc"[: len(call.args)]
        parameters = ", ".join(f"{self.type_of(arg)} {own}" for arg, own in zip(call.args, names))
        return self.function(f"call_{name}", self.type_of(call), parameters, f"return {name}({', '.join(names)});")

    def _library_call(self, x: Expr) -> Text:
        """The language's own function in the place of a routine. Its compiler inlines that too."""
        name = self.library_name(x.attr.name, x.dtype)
        self._library[name] = x
        self._routine_sizes[name] = routine_operations(x.attr, tuple(arg.dtype for arg in x.args))
        return self.called(name, x.args)

    def kernel(self, procedure: Procedure) -> list[str]:
        raise NotImplementedError

    def parameters(self, procedure: Procedure) -> list[str]:
        pointers = [self.pointer(array) for array in procedure.arrays]
        return pointers + [f"{self.type_of(x)} {x.attr[0]}" for x in (*procedure.scalars, *procedure.sizes)]

    def pointer(self, array: Array) -> str:
        element = f"{self.global_space}{'const ' * (not array.written)}{self.type_name(array.dtype.storage)}"
        if array.space == "global":
            return f"{element}* {self.restrict} {array.name}"
        # A compiler may move the accesses of a restricted pointer across a barrier.
        return f"{'volatile ' * (array.space == 'signals')}{element}* {array.name}"

    def lines(self, statements: Iterable[Statement]) -> list[str]:
        return [line for each in statements for line in getattr(self, f"write_{type(each).__name__.lower()}")(each)]

    def stored_in(self, name: Expr, value: Expr) -> str:
        """`value`, as a variable like `name` takes it."""
        return self.code(value)

    def write_let(self, let: Let) -> list[str]:
        value = self.stored_in(let.name, let.value)
        return [f"{'const ' * (not let.mutable)}{self.type_of(let.name)} {let.name.attr[0]} = {value};"]

    def write_assign(self, assign: Assign) -> list[str]:
        return [f"{assign.name.attr[0]} = {self.stored_in(assign.name, assign.value)};"]

    def write_declare(self, declare: Declare) -> list[str]:
        array = declare.array
        if declare.offset is not None:
            pointer = f"{self.type_name(array.dtype.storage)}*"
            start = f"(scratch + {self.text(declare.offset).within(PRODUCT)})".replace("(scratch + 0)", "scratch")
            return [f"{pointer} {self.scratch_restrict}{array.name} = ({pointer}){start};"]
        space, size = self.shared_space * (array.space == "shared"), f"[{array.size * array.dtype.parts}]"
        name = array.name + size * (not array.is_variable)
        return [f"{space}{self.type_name(array.dtype.storage)} {name}{' = {0}' * declare.zeroed};"]

    def write_store(self, store: Store) -> list[str]:
        parts = enumerate(store.value)
        lines = [f"{self.element(store.array, store.at, part)} = {self.code(value)};" for part, value in parts]
        lines = [f"{self.atomic(store)};"] if store.array.atomic else lines
        return lines if store.guard is TRUE else self.braced(f"if ({self.code(store.guard)})", lines)

    def atomic(self, store: Store) -> str:
        """The call that makes it. Only a target with the feature "atomics" meets one."""
        raise NotImplementedError

    def write_copy(self, copy: Copy) -> list[str]:
        raise NotImplementedError

    def address(self, array: Array, at: Expr) -> str:
        return array.name if at is index.ZERO and not array.is_variable else f"&{self.element(array, at)}"

    def unroll(self, count: int) -> str:
        return "#pragma unroll" if count else "#pragma unroll 1"

    def loop_parts(self, loop: For) -> tuple[str, str, str]:
        """Its start, its test and its step."""
        name, sign = loop.name.attr[0], "-" if loop.descending else "+"
        step = name + sign * 2 if loop.step is index.literal(1) else f"{name} {sign}= {self.code(loop.step)}"
        tests = [] if loop.condition is TRUE else [self.in_any_lane(loop.condition)]
        if loop.stop is not None:
            tests.insert(0, infix(">=" if loop.descending else "<", COMPARISON, Text(name), self.text(loop.stop)).code)
        return f"{self.type_of(loop.name)} {name} = {self.code(loop.start)}", " && ".join(tests), step

    def in_any_lane(self, condition: Expr) -> str:
        return self.text(condition).within(COMPARISON)

    def write_scope(self, scope: Scope) -> list[str]:
        return [f"{{  // {scope.comment}", *indented(self.scoped(scope)), "}"]

    def scoped(self, scope: Scope) -> list[str]:
        return self.lines(scope.body)

    def write_for(self, loop: For) -> list[str]:
        head = f"for ({'; '.join(self.loop_parts(loop))})"
        return [self.unroll(loop.unroll)] * (loop.unroll != 1) + self.braced(head, self.lines(loop.body))

    def write_while(self, loop: While) -> list[str]:
        return self.braced(f"while ({self.code(loop.condition)})", self.lines(loop.body))

    def write_if(self, branch: If) -> list[str]:
        head, body = f"if ({self.code(branch.condition)})", self.lines(branch.body)
        if not branch.otherwise:
            return self.braced(head, body) if body else []
        return [f"{head} {{", *indented(body), "} else {", *indented(self.lines(branch.otherwise)), "}"]

    def braced(self, head: str, body: list[str]) -> list[str]:
        if len(body) == 1 and len(head) + len(body[0]) < 100 and not body[0].startswith(("if", "for", "const")):
            return [f"{head} {body[0]}"]
        return [f"{head} {{", *indented(body), "}"]

    def write_barrier(self, barrier: Barrier) -> list[str]:
        return [self.barrier]

    def write_comment(self, comment: Comment) -> list[str]:
        return [f"// {comment.text}"]

    def spell_call(self, x: Expr) -> Text:
        return self.called(self.routine(x.attr, tuple(arg.dtype for arg in x.args)), x.args)

    def routine(self, routine: Routine, dtypes: tuple[DType, ...], lanes: int = 1) -> str:
        """The name of a helper that computes `routine`, on vectors if there are several `lanes`."""
        name = "_".join([routine.name, *dict.fromkeys(map(self.short_name, dtypes))]) + f"x{lanes}" * (lanes > 1)
        for spelling in routine.spellings:
            if spelling.renderer == self.language:
                return self.spelled_routine(name, routine, spelling, dtypes, lanes)

        def define() -> str:
            parameters, result = routine.body(dtypes)
            out = Emitter(lanes=lanes)
            for parameter in parameters:
                out.bind(parameter, out.variable(out.name(parameter.attr[0]), parameter.dtype, varies=True))
            returned = out.variable("result", result.dtype, varies=True)
            value = out.value(result)
            if out.statements and isinstance(last := out.statements[-1], Let) and last.name is value:
                value, out.statements = last.value, out.statements[:-1]
            body = [*self.lines(out.statements), f"return {self.stored_in(returned, value)};"]
            typed = [self.typed(out.known[x]) for x in parameters]
            note = [f"// {line.replace('`', '')}" for line in (routine.build.__doc__ or "").splitlines()[:1]]
            return "\n".join([*note, self.definition(name, self.type_of(returned), ", ".join(typed), body)])

        self._routine_sizes[name] = 0 if routine.shares_work else routine_operations(routine, dtypes)
        return self.helper(name, define)

    def spelled_routine(
        self, name: str, routine: Routine, spelling: Spelling, dtypes: tuple[DType, ...], lanes: int
    ) -> str:
        """The name of a helper whose body is the user's own text."""
        text, result = inspect.cleandoc(spelling.text), routine.body(dtypes)[1].dtype
        code = re.sub(r"//.*|/\*[\s\S]*?\*/", " ", text).strip()
        body = text if re.search(r"\breturn\b", code) else f"return {code.rstrip(';')};"
        parameters = ", ".join(self.typed(variable(*pair)) for pair in zip(spelling.parameters, dtypes))
        head = self.signature(name, self.type_name(result), parameters)
        return self.helper(name, lambda: "\n".join([f"{head} {{", *indented(body.splitlines()), "}"]))
