"""Scalar expressions in WGSL, which has no 64-bit integers, no literal for NaN, and no promise to round as written."""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Sequence
from importlib import resources
from typing import ClassVar

from tensorc.rendering import (
    ATOM,
    BITS,
    COMPARISON,
    INDEX,
    SUM,
    UNARY,
    Array,
    DeviceCapabilities,
    DType,
    Expr,
    Printer,
    Routine,
    Text,
    constant,
    infix,
)
from tensorc.rendering import dtypes as dt

from .names import TAKEN
from .target import FUSED_FMA

_LIBRARY = {
    re.findall(r"^(?:fn|struct|alias|var<private>) (\w+)", definition, re.MULTILINE)[0]: definition
    for definition in resources.files(__package__).joinpath("library.wgsl").read_text().split("\n\n")
}
_OWN_ROUTINES = {"multiply_high": "multiply_high", "fmod": "exact_fmod"}
_APPROXIMATIONS = {f"fast_{name}": name for name in ("exp", "log", "sin", "cos")}
_SIGNLESS = ("add", "subtract", "multiply", "negative", "equal", "shift_left")
_BY_SIGN = ("less", "quotient", "modulo", "shift_right")
_LARGEST = float.fromhex("0x1.fffffep+127")
_SYMBOLS = {"shift_left": "<<", "shift_right": ">>"}


class ScalarPrinter(Printer):
    language = "wgsl"
    types: ClassVar[dict[DType, str]] = {dt.bool_: "bool", dt.int32: "i32", dt.uint32: "u32", dt.float32: "f32"}

    def __init__(self, index_dtype: DType, device: DeviceCapabilities) -> None:
        super().__init__(index_dtype)
        self.device = device
        self.renamed: dict[Expr | Array, str] = {}
        self._in_routine = False
        """A math function counts on each of its roundings."""

    def library(self, name: str) -> str:
        """`name`, which the source will define as library.wgsl does."""
        if name not in self.helpers:
            for word in re.findall(r"\w+", re.sub("//.*", "", _LIBRARY[name])):
                if word != name and word in _LIBRARY:
                    self.library(word)
        return self.helper(name, lambda: _LIBRARY[name])

    def name(self, x: Expr | Array) -> str:
        name = self.renamed.get(x) or (x.name if isinstance(x, Array) else x.attr[0])
        return f"{name}_" if name in TAKEN or name in _LIBRARY else name

    def is_wide(self, dtype: DType) -> bool:
        return self.concrete(dtype).bits == 64

    def type_name(self, dtype: DType) -> str:
        return self.library("wide") if self.is_wide(dtype) else super().type_name(dtype)

    def typed(self, x: Expr) -> str:
        return f"{self.name(x)}: {self.type_of(x)}"

    def signature(self, name: str, result: str, parameters: str) -> str:
        return f"fn {name}({parameters}) -> {result}"

    def applied(self, name: str, *args: Text) -> Text:
        """Among arguments, `a < b, c >> d` would read as a template."""
        pieces = [arg.within(SUM) if "<" in arg.code else arg.code for arg in args[:-1]]
        name = self.library(name) if name in _LIBRARY else name
        return Text(f"{name}({', '.join(pieces + [arg.code for arg in args[-1:]])})")

    def called(self, name: str, args: Sequence[Expr]) -> Text:
        return self.applied(name, *map(self.text, args))

    def operands(self, x: Expr) -> list[Text]:
        """An operation on literals alone would be done by the compiler, which refuses to overflow."""
        texts = [self.text(arg) for arg in x.args]
        if all(arg.op == "constant" for arg in x.args):
            kind = self.type_of(x.args[0])
            texts[0] = self.applied(self.function(f"run_time_{kind}", kind, f"x: {kind}", "return x;"), texts[0])
        return texts

    def text(self, x: Expr) -> Text:
        if x.op in (*_SIGNLESS, *_BY_SIGN, "less_equal", "not_equal") and self.is_wide(x.args[0].dtype):
            return self._wide(x.op, x.args[0].dtype, *map(self.text, x.args))
        if x.op in ("add", "subtract", "multiply", "shift_left"):  # signed integers wrap, unlike C's
            return self.binary(x)
        return self.spell_negative(x) if x.op == "negative" else super().text(x)

    def _wide(self, op: str, dtype: DType, *args: Text) -> Text:
        if op in ("less_equal", "not_equal"):
            return Text(f"!{self._wide('less' if op == 'less_equal' else 'equal', dtype, *args[::-1]).code}", UNARY)
        return self.applied(f"wide_{op}" if op in _SIGNLESS else f"wide_{op}_{dtype.kind}64", *args)

    def binary(self, x: Expr) -> Text:
        (a, b), (left, right) = x.args, self.operands(x)
        if x.op in _SYMBOLS:
            left = self.applied("i32", left) if a.op == "constant" and a.dtype is INDEX else left
            return infix(_SYMBOLS[x.op], BITS, left, self.converted(b, dt.uint32))
        if x.op == "modulo" and x.dtype is dt.int32:
            return self.applied("modulo_i32", left, right)
        if x.op in ("equal", "not_equal") and a.dtype is dt.float32:
            return self._equality(x, left, right)
        if x.dtype is dt.float32 and any(arg.op == "constant" and arg.attr == 0 for arg in x.args):
            left, right = (self.applied("rounded", y) for y in (left, right))  # or x * 0 may become 0, and x + 0, x
        elif x.dtype is dt.float32 and a is b and x.op in ("subtract", "divide"):
            right = self.applied("rounded", right)
        elif x.dtype is dt.float32 and x.op in ("add", "subtract"):
            left, right = self.rounded(a, left), self.rounded(b, right)
        return self.joined(x, left, right)

    def rounded(self, x: Expr, text: Text) -> Text:
        """`x`, so that the compiler cannot merge it into a sum. A routine does not know where its values come from."""
        may_merge = x.op in ("add", "subtract", "multiply") or (self._in_routine and x.op != "constant")
        return self.applied("rounded", text) if may_merge and x.dtype is dt.float32 else text

    def stored_in(self, name: Expr, value: Expr) -> str:
        return self.code(value) if self._in_routine else self.rounded(value, self.text(value)).code

    def _equality(self, x: Expr, left: Text, right: Text) -> Text:
        """A compiler may take `a == a` to be true, and wgpu's `!=` is false for NaN."""
        if x.args[0] is x.args[1]:
            test, is_negated = self.applied("is_nan", left), x.op == "equal"
        else:
            test, is_negated = infix("==", COMPARISON, left, right), x.op == "not_equal"
        return Text(f"!{test.within(ATOM)}", UNARY) if is_negated else test

    def math(self, x: Expr, name: str) -> Text:
        is_polynomial = name == "fma" and x.args[2].op == "constant"
        if name == "fma" and self._in_routine and not is_polynomial and FUSED_FMA not in self.device.features:
            name = "fused"
        return self.applied({"fabs": "abs", "rint": "round"}.get(name, name), *self.operands(x))

    def routine(self, routine: Routine, dtypes: tuple[DType, ...], lanes: int = 1) -> str:
        outer, self._in_routine = self._in_routine, True
        name = super().routine(routine, dtypes, lanes)
        self._in_routine = outer
        return name

    def spell_call(self, x: Expr) -> Text:
        if x.attr.name in _APPROXIMATIONS:
            return self.applied(_APPROXIMATIONS[x.attr.name], *self.operands(x))
        return (
            self.called(_OWN_ROUTINES[x.attr.name], x.args) if x.attr.name in _OWN_ROUTINES else super().spell_call(x)
        )

    def spell_libm(self, x: Expr) -> Text:
        return self.called(f"far_{x.attr}", x.args)

    def spell_constant(self, x: Expr) -> Text:
        value, dtype = x.attr, x.dtype
        if dtype is dt.bool_:
            return Text(str(value).lower())
        if self.is_wide(dtype):
            return self.called("wide", [constant(value >> shift, dt.uint32) for shift in (0, 32)])
        if dtype is dt.float32 and (not math.isfinite(value) or value == 0 > math.copysign(1, value)):
            size = self.applied("nan" if math.isnan(value) else "infinity") if value else Text("0.0f")
            return self.applied("negative", size) if math.copysign(1, value) < 0 else size
        if dtype is dt.float32 and abs(value) == _LARGEST:  # Tint refuses its shortest decimal, which is larger
            return Text("0x1.fffffep+127f") if value > 0 else Text("-0x1.fffffep+127f", UNARY)
        if dtype is dt.int32:
            return Text("-2147483647i - 1i", SUM) if value == -(2**31) else _suffixed(super().spell_constant(x), "i")
        return super().spell_constant(x)

    def spell_variable(self, x: Expr) -> Text:
        return Text(self.name(x))

    def spell_affine(self, x: Expr) -> Text:
        if not self.is_wide(INDEX):
            return super().spell_affine(x)
        terms = [
            self.text(atom) if factor == 1 else self.called("wide_multiply", [atom, atom.lift(factor)])
            for atom, factor in zip(x.args, x.attr[0])
        ]
        terms += [self.text(x.lift(x.attr[1]))] if x.attr[1] else []
        return functools.reduce(functools.partial(self.applied, "wide_add"), terms)

    def spell_div(self, x: Expr) -> Text:
        operands = [*x.args, x.lift(x.attr)]
        return self.called("wide_quotient_u64", operands) if self.is_wide(INDEX) else super().spell_div(x)

    def spell_mod(self, x: Expr) -> Text:
        operands = [*x.args, x.lift(x.attr)]
        return self.called("wide_modulo_u64", operands) if self.is_wide(INDEX) else super().spell_mod(x)

    def spell_smaller(self, x: Expr) -> Text:
        if not self.is_wide(INDEX):
            return self.called("min", x.args)
        return self.called("select", [x.args[1], x.args[0], x.args[0] < x.args[1]])

    def spell_negative(self, x: Expr) -> Text:
        (operand,) = self.operands(x)
        if x.dtype is dt.float32:
            return self.applied("negative", operand)
        return (
            Text(f"0u - {operand.within(UNARY)}", SUM)
            if x.dtype is dt.uint32
            else Text(f"-{operand.within(ATOM)}", UNARY)
        )

    def spell_select(self, x: Expr) -> Text:
        condition, then, otherwise = self.operands(x)
        if x.dtype is dt.float32 and set(x.args[1:]) == set(x.args[0].args):
            then = self.applied("rounded", then)  # or the choice may become a min or max, which drops NaN
        return self.applied("select", otherwise, then, condition)

    def spell_bitcast(self, x: Expr) -> Text:
        if self.is_wide(x.dtype):
            return self.text(x.args[0])
        return self.applied(f"bitcast<{self.type_of(x)}>", *self.operands(x))

    def spell_cast(self, x: Expr) -> Text:
        return self.converted(x.args[0], x.dtype)

    def converted(self, x: Expr, dtype: DType) -> Text:
        source, result = self.concrete(x.dtype), self.concrete(dtype)
        if x.op == "constant" and source.kind != "f":
            return self.text(constant(x.attr, dtype))
        text = self.text(x)
        if source is result or source.bits == result.bits == 64:
            return text
        if result.bits == 64:
            if source.kind in "if":
                return self.applied(f"wide_from_{self.type_of(x)}", text)
            return self.applied("wide", self.converted(x, dt.uint32), Text("0u"))
        if source.bits == 64:
            if result is dt.float32:
                return self.applied(f"f32_from_{source.kind}64", text)
            text = Text(f"{text.within(ATOM)}.x")
        return text if source.bits == 64 and result is dt.uint32 else self.applied(self.type_name(result), text)


def _suffixed(number: Text, suffix: str) -> Text:
    return number._replace(code=number.code + suffix)
