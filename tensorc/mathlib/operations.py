"""From an operation's row to its value in the scalar language."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ..ir.dtypes import DType, bool_
from ..ir.ops import OPS
from ..ir.scalar import Expr, Routine, fma, routine, select
from .conversions import Value


class Use(NamedTuple):
    """The dtypes of an operation's operands and result, and whether it may approximate."""

    dtype: DType
    result: DType
    fast: bool


@dataclass(frozen=True)
class Generic:
    """A definition that needs more than its operands' registers. It takes the `Use` and a `Value` for each operand."""

    formula: Callable[..., Value]

    def __call__(self, use: Use, *operands: Value) -> Value:
        return self.formula(use, *operands)


def apply(op: str, operands: Sequence[Value], dtype: DType, result: DType, fast: bool = False) -> Value:
    """An operation of `OPS` on operands of `dtype`. Unless it `is_rounded`, the caller rounds or wraps the result."""
    formula = OPS[op].definition(dtype, fast)
    if formula is None:
        raise NotImplementedError(f"{op} has no definition for {dtype}")
    if isinstance(formula, Generic):
        return formula(Use(dtype, result, fast), *operands)
    value: Value | Expr = formula(*(operands if dtype.kind == "c" else (part for (part,) in operands)))
    return (value,) if isinstance(value, Expr) else value


def is_rounded(op: str) -> bool:
    """Whether the results of `op` are values of their dtype already, and never need `round_to`."""
    return OPS[op].rounded or OPS[op].result in ("bool", "complex")


def partwise(formula: Callable[..., Expr]) -> Callable[..., Value]:
    """The same formula on the real parts and on the imaginary ones."""
    return lambda *operands: tuple(map(formula, *operands))


def with_dtype(formula: Callable[..., Expr]) -> Generic:
    """A real formula that takes its operands' dtype first."""
    return Generic(lambda use, *operands: (formula(use.dtype, *(part for (part,) in operands)),))


def conversion(formula: Callable[[Value, DType, DType], Value]) -> Generic:
    return Generic(lambda use, x: formula(x, use.dtype, use.result))


@Generic
def where(use: Use, condition: Value, yes: Value, no: Value) -> Value:
    return tuple(select(condition[0], a, b) for a, b in zip(yes, no))


def keeping_zeros(plain: str, count: int) -> Generic:
    """The operation `plain`, but zero where any of its first `count` operands is."""

    def formula(use: Use, *operands: Value) -> Value:
        zeros = [functools.reduce(operator.and_, (part.eq(0) for part in x)) for x in operands[:count]]
        is_zero = functools.reduce(operator.or_, zeros)
        operands = tuple(tuple(_unless(is_zero, part) for part in x) for x in operands)
        return tuple(select(is_zero, part.lift(0), part) for part in apply(plain, operands, *use))

    return Generic(formula)


def _unless(condition: Expr, x: Expr) -> Expr:
    """`x`, without a choice that it makes only where `condition` holds."""
    return x.args[2] if x.op == "select" and x.args[0].op == "and" and condition in x.args[0].args else x


def fused_add(a: Expr, b: Expr) -> Expr:
    """One `fma` if either operand is a product."""
    if a.op == "multiply":
        return fma(a.args[0], a.args[1], b)
    return fma(b.args[0], b.args[1], a) if b.op == "multiply" else a + b


def fused_subtract(a: Expr, b: Expr) -> Expr:
    """One `fma` if either operand is a product."""
    if a.op == "multiply":
        return fma(a.args[0], a.args[1], -b)
    return fma(-b.args[0], b.args[1], a) if b.op == "multiply" else a - b


@routine
def fast_divide(a: Expr, b: Expr) -> Expr:
    return a / b


def approximable(precise: Routine) -> Routine:
    """The precise function, under the name that lets a renderer use the hardware's approximation."""
    return Routine(f"fast_{precise.name}", lambda x: precise(x))


def add_terms(a: Expr, b: Expr) -> Expr:
    """Join two parts of a contraction's sum."""
    return a | b if a.dtype is bool_ else a + b


def multiply_add(a: Value, b: Value, total: Value) -> Value:
    """One step of a contraction."""
    if len(total) == 2:
        return fma(a[0], b[0], fma(-a[1], b[1], total[0])), fma(a[0], b[1], fma(a[1], b[0], total[1]))
    (x,), (y,), (z,) = a, b, total
    return (fma(x, y, z) if z.dtype.kind == "f" else z | (x & y) if z.dtype is bool_ else z + x * y,)
