"""The scalar language: pure, interned expressions over bools, 32- and 64-bit numbers and indices.

Python's operators build them, so a formula reads as one. `==` stays identity; write `a.eq(b)`.

| op | meaning |
|---|---|
| constant, variable | `attr` is the value, or the name, extent and role |
| add, subtract, multiply, negative | floats round once; integers wrap |
| divide, fma, sqrt, abs, floor, ceil, trunc, rint | floats only, exactly rounded |
| quotient, modulo | C's integer `/` and `%`; the divisor is never 0, nor -1 under the lowest integer |
| shift_left, shift_right | the count is below the width; a signed right shift keeps the sign |
| and, or, xor, not | on bools or on the bits of integers |
| less, less_equal, equal, not_equal, select | both sides of a select are evaluated |
| cast, bitcast | a float that is cast to an integer is in its range |
| call | `attr` is a `Routine` |
| libm | `needed ? name(operands) : otherwise`, where `attr` is the C library's `name` |
| affine, div, mod, smaller, bounded | indices: see `index` |
| below, guarded | `less` and `select`, of a length that is data: see `extents` |
| seldom | a bool that is mostly false |
| load, check, fold, scan, sort, pick | memory and reductions: see `kernel` |
"""

from __future__ import annotations

import enum
import functools
import math
import struct
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from .dtypes import INDEX, DType, bool_, float32, round_to, uint64
from .walk import Interned, walk

Operand: TypeAlias = "Expr | float"
UNBOUNDED = (-(2**63), 2**63)
_LONGEST_TEXT = 512


class Role(enum.Enum):
    """What a position counts, if it is not one of a kernel's rows."""

    SWEEP = "the steps of a stage along a row"
    SERIAL = "the terms of a fold that is a plain loop inside one element's code"
    OPERAND = "the elements of a product's operands"


class Expr:
    """One scalar value. Build it with `make`, the functions below, or operators."""

    __slots__ = ("__weakref__", "_text", "args", "attr", "bounds", "dtype", "free", "op")
    op: str
    args: tuple[Expr, ...]
    attr: Any
    dtype: DType
    free: frozenset[Expr]
    """The variables that it depends on."""
    bounds: tuple[int, int]
    """The least and greatest value of an index."""

    _text: str

    def __repr__(self) -> str:
        """A long one ends in a checksum: written out, parts that are shared would grow exponentially."""
        if not self._text:
            for x in walk([self], stop=lambda x: bool(x._text) or (x is not self and x.dtype is not INDEX)):
                if not x._text and (x is self or x.dtype is INDEX or not x.args):
                    text = x._spelled()
                    is_long = len(text) > _LONGEST_TEXT
                    x._text = f"{text[: _LONGEST_TEXT // 2]}...#{zlib.crc32(text.encode()):08x}" if is_long else text
        return self._text

    def _spelled(self) -> str:
        if self.op in ("constant", "variable"):
            return str(self.attr if self.op == "constant" else self.attr[0])
        if self.op == "affine":
            terms = [repr(a) if c == 1 else f"{c}*{a!r}" for a, c in zip(self.args, self.attr[0])]
            return f"({' + '.join(terms + [str(self.attr[1])] * bool(self.attr[1]))})"
        shown = [repr(a) if a.dtype is INDEX or not a.args else f"{a.op}(...)" for a in self.args]
        return f"{self.op}({', '.join(shown + [str(self.attr)] * (self.attr is not None))})"

    def __bool__(self) -> bool:
        raise TypeError("a scalar expression has no truth value; use select")

    @property
    def role(self) -> Role | None:
        """That of a variable which has one."""
        return self.attr[2] if self.op == "variable" else None

    def lift(self, other: Operand) -> Expr:
        """`other` as an expression of this one's dtype."""
        if not isinstance(other, Expr):
            return constant(other, self.dtype)
        if other.dtype is not self.dtype:
            raise TypeError(f"{self.dtype} and {other.dtype} meet in one scalar operation")
        return other

    def _binary(self, op: str, other: Operand, dtype: DType | None = None) -> Expr:
        return make(op, (self, self.lift(other)), dtype or self.dtype)

    def __add__(self, other: Operand) -> Expr:
        return self._binary("add", other)

    def __radd__(self, other: Operand) -> Expr:
        return self.lift(other) + self

    def __sub__(self, other: Operand) -> Expr:
        return self._binary("subtract", other)

    def __rsub__(self, other: Operand) -> Expr:
        return self.lift(other) - self

    def __mul__(self, other: Operand) -> Expr:
        return self._binary("multiply", other)

    def __rmul__(self, other: Operand) -> Expr:
        return self.lift(other) * self

    def __truediv__(self, other: Operand) -> Expr:
        return self._binary("divide", other)

    def __rtruediv__(self, other: Operand) -> Expr:
        return self.lift(other) / self

    def __floordiv__(self, other: Operand) -> Expr:
        return self._binary("quotient", other)

    def __mod__(self, other: Operand) -> Expr:
        return self._binary("modulo", other)

    def __lshift__(self, other: Operand) -> Expr:
        return self._binary("shift_left", other)

    def __rshift__(self, other: Operand) -> Expr:
        return self._binary("shift_right", other)

    def __and__(self, other: Operand) -> Expr:
        return self._binary("and", other)

    def __or__(self, other: Operand) -> Expr:
        return self._binary("or", other)

    def __xor__(self, other: Operand) -> Expr:
        return self._binary("xor", other)

    def __lt__(self, other: Operand) -> Expr:
        return self._binary("less", other, bool_)

    def __le__(self, other: Operand) -> Expr:
        return self._binary("less_equal", other, bool_)

    def __gt__(self, other: Operand) -> Expr:
        return self.lift(other) < self

    def __ge__(self, other: Operand) -> Expr:
        return self.lift(other) <= self

    def eq(self, other: Operand) -> Expr:
        return self._binary("equal", other, bool_)

    def ne(self, other: Operand) -> Expr:
        return self._binary("not_equal", other, bool_)

    def __neg__(self) -> Expr:
        return make("negative", (self,), self.dtype)

    def __invert__(self) -> Expr:
        return make("not", (self,), self.dtype)

    def __abs__(self) -> Expr:
        return make("abs", (self,), self.dtype)

    def cast(self, dtype: DType) -> Expr:
        return make("cast", (self,), dtype)

    def bitcast(self, dtype: DType) -> Expr:
        return make("bitcast", (self,), dtype)


_interned: Interned[Expr] = Interned()
_NOTHING: frozenset[Expr] = frozenset()
BINDERS = ("fold",)
"""Ops whose `attr.position` is a variable of their own."""

Rule: TypeAlias = Callable[[tuple[Expr, ...], DType, Any], "Expr | None"]
RULES: dict[str, list[Rule]] = {}
"""Exact simplifications that `make` tries, by op. `index` adds its algebra."""


def raw(op: str, args: tuple[Expr, ...], dtype: DType, attr: Any = None, bounds: tuple[int, int] = UNBOUNDED) -> Expr:
    """The interned expression, as given."""
    key = (op, args, dtype.name, struct.pack("d", attr) if isinstance(attr, float) else attr)
    found = _interned.get(key)
    if found is not None:
        return found
    expr = Expr()
    expr.op, expr.args, expr.dtype, expr.attr, expr.bounds, expr._text = op, args, dtype, attr, bounds, ""
    free = frozenset((expr,)) if op == "variable" else _NOTHING
    for arg in args:
        free = arg.free if free <= arg.free else free | arg.free
    expr.free = free - {attr.position} if op in BINDERS else free
    return _interned.add(key, expr)


def make(op: str, args: tuple[Expr, ...], dtype: DType, attr: Any = None) -> Expr:
    """The expression, simplified where that changes no bit."""
    for rule in RULES.get(op, ()):
        simpler = rule(args, dtype, attr)
        if simpler is not None:
            return simpler
    return raw(op, args, dtype, attr)


def rebuild(expr: Expr, args: tuple[Expr, ...]) -> Expr:
    return expr if args == expr.args else make(expr.op, args, expr.dtype, expr.attr)


def constant(value: float, dtype: DType) -> Expr:
    """`value` rounded or wrapped to `dtype`."""
    if dtype is INDEX:
        return raw("constant", (), dtype, int(value), (int(value), int(value)))
    if dtype.kind == "f":
        return raw("constant", (), dtype, float(round_to(value, float32)) if dtype is float32 else float(value))
    if dtype is bool_:
        return raw("constant", (), dtype, bool(value))
    lowest = -(2 ** (dtype.bits - 1)) if dtype.kind == "i" else 0
    return raw("constant", (), dtype, (int(value) - lowest) % 2**dtype.bits + lowest)


def variable(name: str, dtype: DType = INDEX, extent: int | None = None, role: Role | None = None) -> Expr:
    """A named value. An index with an `extent` lies in `range(extent)`."""
    return raw("variable", (), dtype, (name, extent, role), UNBOUNDED if extent is None else (0, max(extent - 1, 0)))


TRUE, FALSE = constant(True, bool_), constant(False, bool_)


def select(condition: Expr, yes: Operand, no: Operand) -> Expr:
    """`yes` where `condition` holds, and else `no`. One of the two may be a Python number."""
    typed = yes if isinstance(yes, Expr) else no
    if not isinstance(typed, Expr):
        raise TypeError("select needs one side with a dtype")
    return make("select", (condition, typed.lift(yes), typed.lift(no)), typed.dtype)


def fma(a: Operand, b: Operand, c: Operand) -> Expr:
    typed = next(x for x in (a, b, c) if isinstance(x, Expr))
    return make("fma", (typed.lift(a), typed.lift(b), typed.lift(c)), typed.dtype)


def unary(op: str, x: Expr) -> Expr:
    """sqrt, floor, ceil, trunc or rint."""
    return make(op, (x,), x.dtype)


def libm(name: str, *operands: Expr, needed: Expr = TRUE, otherwise: Operand = math.nan) -> Expr:
    """The C library's function, one element at a time, and only where `needed`: the slow way for rare inputs."""
    return make("libm", (needed, operands[0].lift(otherwise), *operands), operands[0].dtype, name)


class Spelling(NamedTuple):
    """A routine in one renderer's language: an expression of its `parameters`, or statements that return."""

    renderer: str
    parameters: tuple[str, ...]
    text: str


@dataclass(frozen=True)
class Routine:
    """A function in the scalar language, which the source shows as a helper of the same name.

    A renderer whose language has the function built in spells that instead.
    """

    name: str
    build: Callable[..., Expr] = field(repr=False)
    shares_work: bool = field(default=False, repr=False)
    """Its calls have most of their work in common, which a compiler sees only where they are inlined."""
    decodes: DType | None = field(default=None, repr=False)
    """It gives the value of an element of this dtype from its stored bits."""
    parameters: tuple[str, ...] = field(default=(), repr=False)
    """Their names, if those are not the ones in the code of `build`."""
    spellings: tuple[Spelling, ...] = field(default=(), repr=False)

    def __call__(self, *args: Expr) -> Expr:
        return make("call", args, self.body(tuple(arg.dtype for arg in args))[1].dtype, self)

    @functools.cache  # noqa: B019 - routines live as long as their modules
    def body(self, dtypes: tuple[DType, ...]) -> tuple[tuple[Expr, ...], Expr]:
        """The parameters and the result, for arguments of these dtypes."""
        names = self.parameters or self.build.__code__.co_varnames
        parameters = tuple(variable(name, dtype) for name, dtype in zip(names, dtypes))
        return parameters, self.build(*parameters)


def routine(build: Callable[..., Expr], decodes: DType | None = None) -> Routine:
    """Decorate a function of expressions, to keep it a function in the generated source."""
    return Routine(build.__name__.rstrip("_"), build, decodes=decodes)


def rule(*ops: str) -> Callable[[Rule], Rule]:
    """Register an exact simplification of these ops; it returns None where it does not apply."""

    def register(function: Rule) -> Rule:
        for op in ops:
            RULES.setdefault(op, []).append(function)
        return function

    return register


@rule("select")
def _decided_select(args: tuple[Expr, ...], dtype: DType, attr: Any) -> Expr | None:
    condition, yes, no = args
    if yes is TRUE and no is FALSE:
        return condition
    if yes.op == "select" and yes.args[0] is condition:
        return make("select", (condition, yes.args[1], no), dtype)
    return yes if condition is TRUE or yes is no else no if condition is FALSE else None


def _logic(neutral: Expr, absorbing: Expr) -> Rule:
    def simplify(args: tuple[Expr, ...], dtype: DType, attr: Any) -> Expr | None:
        a, b = args
        return b if a is neutral or b is absorbing else a if b is neutral or a is absorbing or a is b else None

    return simplify


rule("and")(_logic(TRUE, FALSE))
rule("or")(_logic(FALSE, TRUE))


@rule("add")
def _square_after_zero(args: tuple[Expr, ...], dtype: DType, attr: Any) -> Expr | None:
    """Adding to zero changes only -0, which no square is."""
    a, b = args
    return b if b.op == "multiply" and b.args[0] is b.args[1] and a is constant(0, dtype) else None


@rule("not")
def _decided_not(args: tuple[Expr, ...], dtype: DType, attr: Any) -> Expr | None:
    (x,) = args
    return FALSE if x is TRUE else TRUE if x is FALSE else x.args[0] if x.op == "not" else None


@rule("cast")
def _needless_cast(args: tuple[Expr, ...], dtype: DType, attr: Any) -> Expr | None:
    (x,) = args
    if x.dtype is dtype:
        return x
    if x.op == "constant" and x.dtype is not INDEX and (x.dtype.kind != "f") == (dtype.kind != "f"):
        return constant(x.attr, dtype)
    widened = x.op == "cast" and x.dtype.kind == "i" and x.dtype.bits == 64 and x.args[0].dtype.kind in "iu"
    return x.args[0].cast(dtype) if widened and x.args[0].dtype is not uint64 else None


@rule("bitcast")
def _needless_bitcast(args: tuple[Expr, ...], dtype: DType, attr: Any) -> Expr | None:
    (x,) = args
    return x if x.dtype is dtype else x.args[0].bitcast(dtype) if x.op == "bitcast" else None


@rule("bitcast")
def _bits_of_a_sign_change(args: tuple[Expr, ...], dtype: DType, attr: Any) -> Expr | None:
    """NVIDIA's own negation and magnitude leave the sign of a NaN open."""
    (x,), sign = args, 1 << dtype.bits - 1
    if x.op not in ("negative", "abs") or x.dtype.kind != "f":
        return None
    return x.args[0].bitcast(dtype) ^ sign if x.op == "negative" else x.args[0].bitcast(dtype) & sign - 1
