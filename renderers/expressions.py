"""Scalar expressions in the syntax that C, OpenCL C and CUDA share, and the helper functions that they call."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import ClassVar, NamedTuple

import numpy as np

from tensorc.ir import dtypes as dt
from tensorc.ir.dtypes import INDEX, DType, bool_, float32
from tensorc.ir.nest import Array
from tensorc.ir.scalar import TRUE, Expr, Routine, constant

WIDTH = 120
ATOM, UNARY, PRODUCT, SUM, COMPARISON, BITS, CHOICE = range(7)
"""How loosely a piece of text binds. Shifts and logic share `BITS`, so they are always bracketed among each other."""
INFIX = {
    **{"multiply": ("*", PRODUCT), "divide": ("/", PRODUCT), "quotient": ("/", PRODUCT), "modulo": ("%", PRODUCT)},
    **{"add": ("+", SUM), "subtract": ("-", SUM)},
    **{"less": ("<", COMPARISON), "less_equal": ("<=", COMPARISON)},
    **{"equal": ("==", COMPARISON), "not_equal": ("!=", COMPARISON)},
    **{
        "and": ("&", BITS),
        "or": ("|", BITS),
        "xor": ("^", BITS),
        "shift_left": ("<<", BITS),
        "shift_right": (">>", BITS),
    },
}
_LOGICAL = {"and": "&&", "or": "||", "xor": "!="}
_MATH = {"abs": "fabs", **{name: name for name in ("fma", "sqrt", "floor", "ceil", "trunc", "rint")}}


def _wrapping(name: str, function: Callable[..., Expr]) -> Routine:
    """Signed overflow is undefined in C, so such an operation is done on unsigned bits."""

    def unsigned(x: Expr) -> Expr:
        return x.bitcast(dt.uint32 if x.dtype.bits == 32 else dt.uint64)

    if function is operator.neg:
        return Routine(f"wrapping_{name}", lambda a: function(unsigned(a)).bitcast(a.dtype))
    return Routine(f"wrapping_{name}", lambda a, b: function(unsigned(a), unsigned(b)).bitcast(a.dtype))


_WRAPPING = {
    "add": _wrapping("add", operator.add),
    "subtract": _wrapping("subtract", operator.sub),
    "multiply": _wrapping("multiply", operator.mul),
    "negative": _wrapping("negative", operator.neg),
    "shift_left": _wrapping("shift_left", operator.lshift),
}


class Text(NamedTuple):
    """A printed expression, and how loosely it binds, which decides its brackets."""

    code: str
    looseness: int = ATOM

    def within(self, limit: int) -> str:
        """The code, in brackets if it binds more loosely than `limit`."""
        return self.code if self.looseness <= limit else f"({self.code})"


def infix(symbol: str, looseness: int, left: Text, right: Text) -> Text:
    """`left symbol right`, with the brackets that it needs."""
    if looseness >= COMPARISON:
        limit = COMPARISON if symbol in ("&&", "||") else SUM if looseness == COMPARISON else UNARY
        return Text(f"{left.within(limit)} {symbol} {right.within(limit)}", looseness)
    return Text(f"{left.within(looseness)} {symbol} {right.within(looseness - 1)}", looseness)


class ExpressionPrinter:
    types: ClassVar[dict[DType, str]] = {
        **{bool_: "bool", float32: "float", dt.float64: "double"},
        **{dt.int8: "signed char", dt.int16: "short", dt.int32: "int", dt.int64: "long long"},
        **{
            dt.uint8: "unsigned char",
            dt.uint16: "unsigned short",
            dt.uint32: "unsigned",
            dt.uint64: "unsigned long long",
        },
    }
    long_suffix = "ll"
    inline = "static inline"
    """What a helper's definition starts with."""

    def __init__(self, index_dtype: DType = dt.int32) -> None:
        self.index_dtype = index_dtype
        self.helpers: dict[str, str] = {}
        """Definitions by name, each after those that it uses."""

    def concrete(self, dtype: DType) -> DType:
        return self.index_dtype if dtype is INDEX else dtype

    def type_name(self, dtype: DType) -> str:
        return self.types[self.concrete(dtype)]

    def type_of(self, x: Expr) -> str:
        return self.type_name(x.dtype)

    def typed(self, x: Expr) -> str:
        """A variable as a function's parameter."""
        return f"{self.type_of(x)} {x.attr[0]}"

    def short_name(self, dtype: DType) -> str:
        return "bool" if dtype is bool_ else f"{dtype.kind}{self.concrete(dtype).bits}"

    def helper(self, name: str, define: Callable[[], str]) -> str:
        """`name`, which the source will define."""
        if name not in self.helpers:
            self.helpers[name] = define().rstrip() + "\n"
        return name

    def function(self, name: str, result: str, parameters: str, *body: str) -> str:
        """A helper with these lines as its body."""
        return self.helper(name, lambda: self.definition(name, result, parameters, body))

    def signature(self, name: str, result: str, parameters: str) -> str:
        return f"{self.inline} {result} {name}({parameters})"

    def definition(self, name: str, result: str, parameters: str, body: Sequence[str]) -> str:
        head = f"{self.signature(name, result, parameters)} {{"
        short = f"{head} {body[0]} }}"
        return short if len(body) == 1 and len(short) <= WIDTH else "\n  ".join([head, *body]) + "\n}"

    def code(self, x: Expr) -> str:
        return self.text(x).code

    def called(self, name: str, args: Sequence[Expr]) -> Text:
        return Text(f"{name}({', '.join(map(self.code, args))})")

    def text(self, x: Expr) -> Text:
        if x.op in _WRAPPING and x.dtype.kind == "i" and x.dtype is not INDEX:
            return self.text(_WRAPPING[x.op](*x.args))
        if x.op in INFIX:
            return self.binary(x)
        if x.op in _MATH:
            return self.math(x, _MATH[x.op])
        text: Text = getattr(self, f"spell_{x.op}")(x)
        return text

    def binary(self, x: Expr) -> Text:
        return self.joined(x, *map(self.text, x.args))

    def joined(self, x: Expr, left: Text, right: Text) -> Text:
        """The operator of `x` between these operands."""
        symbol, looseness = INFIX[x.op]
        return infix(_LOGICAL.get(x.op, symbol) if x.dtype is bool_ else symbol, looseness, left, right)

    def math(self, x: Expr, name: str) -> Text:
        return self.called(self.library_name(name, x.dtype), x.args)

    def library_name(self, name: str, dtype: DType) -> str:
        """The language's own name for a function of C's math library."""
        return name + "f" * (dtype is float32)

    def non_finite(self, is_nan: bool, dtype: DType) -> str:
        raise NotImplementedError

    def spell_bitcast(self, x: Expr) -> Text:
        raise NotImplementedError

    def spell_call(self, x: Expr) -> Text:
        raise NotImplementedError

    def spell_constant(self, x: Expr) -> Text:
        value, dtype = x.attr, x.dtype
        if dtype is bool_:
            return Text(str(int(value)))
        if dtype.kind == "f":
            if math.isfinite(value):
                digits = f"{np.float32(abs(value))!s}f" if dtype is float32 else repr(abs(value))
            else:
                digits = self.non_finite(math.isnan(value), dtype)
            return Text(f"-{digits}", UNARY) if math.copysign(1, value) < 0 else Text(digits)
        suffix = "" if dtype is INDEX else "u" * (dtype.kind == "u") + self.long_suffix * (dtype.bits == 64)
        if value == -(2 ** (dtype.bits - 1)):
            return Text(f"{value + 1}{suffix} - 1", SUM)
        is_pattern = dtype is not INDEX and value > 4096 and (value % 256 in (0, 255))
        return Text(f"{value:#x}{suffix}" if is_pattern else f"{value}{suffix}", UNARY if value < 0 else ATOM)

    def spell_variable(self, x: Expr) -> Text:
        return Text(x.attr[0])

    def spell_affine(self, x: Expr) -> Text:
        terms = [(self.text(atom), c) for atom, c in zip(x.args, x.attr[0])]
        terms.sort(key=lambda term: (term[1] < 0, term[0].looseness == ATOM and abs(term[1]) == 1))
        pieces = [(text.within(PRODUCT) + f" * {abs(c)}" * (abs(c) != 1), c < 0) for text, c in terms]
        if x.attr[1]:
            pieces.insert(0 if pieces[0][1] else len(pieces), (str(abs(x.attr[1])), x.attr[1] < 0))
        code = "".join(f" {'-' if negative else '+'} {piece}" for piece, negative in pieces)
        return Text("-" * pieces[0][1] + code[3:], SUM if len(pieces) > 1 or pieces[0][1] else PRODUCT)

    def spell_div(self, x: Expr) -> Text:
        return infix("/", PRODUCT, self.text(x.args[0]), Text(str(x.attr)))

    def spell_mod(self, x: Expr) -> Text:
        return infix("%", PRODUCT, self.text(x.args[0]), Text(str(x.attr)))

    def spell_negative(self, x: Expr) -> Text:
        return Text(f"-{self.text(x.args[0]).within(ATOM)}", UNARY)

    def spell_not(self, x: Expr) -> Text:
        return Text(f"{'!' if x.dtype is bool_ else '~'}{self.text(x.args[0]).within(UNARY)}", UNARY)

    def spell_select(self, x: Expr) -> Text:
        condition, yes, no = (self.text(arg).within(BITS) for arg in x.args)
        return Text(f"{condition} ? {yes} : {no}", CHOICE)

    def spell_seldom(self, x: Expr) -> Text:
        return self.text(x.args[0])

    def spell_smaller(self, x: Expr) -> Text:
        name = self.type_of(x)
        smaller = self.function(f"min_{self.short_name(x.dtype)}", name, f"{name} a, {name} b", "return a < b ? a : b;")
        return self.called(smaller, x.args)

    def spell_cast(self, x: Expr) -> Text:
        text = self.text(x.args[0])
        same = self.concrete(x.dtype) is self.concrete(x.args[0].dtype)
        return text if same else Text(f"({self.type_of(x)}){text.within(UNARY)}", UNARY)

    def spell_libm(self, x: Expr) -> Text:
        needed, otherwise, *operands = x.args
        call = self.called(self.library_name(x.attr, x.dtype), operands)
        if needed is TRUE:
            return call
        return Text(f"{self.text(needed).within(BITS)} ? {call.code} : {self.text(otherwise).within(BITS)}", CHOICE)

    def element(self, array: Array, at: Expr, part: int = 0) -> str:
        return array.name if array.is_variable else f"{array.name}[{self.code(at * array.dtype.parts + part)}]"

    def spell_load(self, x: Expr) -> Text:
        at, guard = x.args
        element = self.element(x.attr[0], at, x.attr[1])
        if guard is TRUE:
            return Text(element)
        return Text(f"{self.text(guard).within(BITS)} ? {element} : {self.code(constant(0, x.dtype))}", CHOICE)
