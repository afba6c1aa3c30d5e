"""Which formula each operation takes, by the kind of its operands."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from types import ModuleType

from ..ir.dtypes import DType, bool_, float32
from ..ir.ops import CONVERSIONS, OPS
from ..ir.scalar import Expr, Routine, fma, libm, routine, select, unary
from . import (
    complex_arithmetic,
    complex_exponential,
    complex_inverse,
    complex_power,
    conversions,
    exponential,
    floats,
    integers,
    logarithm,
    power,
    toolkit,
    trigonometry,
)
from .conversions import Value

Formulas = dict[str, Callable[..., Expr]]


def _by_name(*routines: Routine) -> Formulas:
    return {function.name: function for function in routines}


def _from(module: ModuleType, *names: str) -> dict[str, Callable[..., Value | Expr]]:
    return {name: getattr(module, name) for name in names}


_PLAIN: Formulas = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "negative": operator.neg,
    "equal": Expr.eq,
    "not_equal": Expr.ne,
    "less": operator.lt,
    "less_equal": operator.le,
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "bitwise_invert": operator.invert,
}
_FLOAT: Formulas = {
    "divide": operator.truediv,
    "abs": abs,
    "fma": fma,
    "round": functools.partial(unary, "rint"),
    **{name: functools.partial(unary, name) for name in ("sqrt", "floor", "ceil", "trunc")},
    "isnan": toolkit.isnan,
    "isinf": toolkit.isinf,
    "isfinite": toolkit.isfinite,
    "signbit": toolkit.signbit,
    "remainder": floats.floor_remainder,
    "pow": power.power,
    **_by_name(toolkit.copysign, floats.floor_divide, floats.maximum, floats.minimum, floats.hypot),
    **_by_name(exponential.exp, exponential.expm1, exponential.erf, exponential.erfc),
    **_by_name(exponential.sinh, exponential.cosh, exponential.tanh),
    **_by_name(logarithm.log, logarithm.log1p, logarithm.log2, logarithm.log10),
    **_by_name(logarithm.asinh, logarithm.acosh, logarithm.atanh),
    **_by_name(trigonometry.sin, trigonometry.cos, trigonometry.tan),
    **_by_name(trigonometry.asin, trigonometry.acos, trigonometry.atan, trigonometry.atan2),
}
_REAL = {"b": _PLAIN | integers.BOOL, "f": _PLAIN | _FLOAT} | dict.fromkeys("iu", _PLAIN | integers.INTEGER)
_COMPLEX: dict[str, Callable[..., Value | Expr]] = {
    "add": lambda a, b: (a[0] + b[0], a[1] + b[1]),
    "subtract": lambda a, b: (a[0] - b[0], a[1] - b[1]),
    "negative": lambda z: (-z[0], -z[1]),
    "conj": lambda z: (z[0], -z[1]),
    "real": lambda z: z[0],
    "imag": lambda z: z[1],
    "abs": lambda z: floats.hypot(*z),
    "round": lambda z: (unary("rint", z[0]), unary("rint", z[1])),
    "isnan": complex_arithmetic.has_nan,
    "isinf": lambda z: toolkit.isinf(z[0]) | toolkit.isinf(z[1]),
    "isfinite": lambda z: toolkit.isfinite(z[0]) & toolkit.isfinite(z[1]),
    "not_equal": lambda a, b: ~complex_arithmetic.equal(a, b),
    "pow": complex_power.power,
    **_from(complex_arithmetic, "multiply", "divide", "sign", "equal", "less", "less_equal", "maximum", "minimum"),
    **_from(complex_exponential, "exp", "expm1", "sinh", "cosh", "tanh", "sin", "cos", "tan"),
    **_from(complex_inverse, "sqrt", "log", "log1p", "log2", "log10"),
    **_from(complex_inverse, "asin", "acos", "atan", "asinh", "acosh", "atanh"),
}
_STRONG = {"strong_multiply": ("multiply", 1), "strong_divide": ("divide", 1), "absorbing_multiply": ("multiply", 2)}
"""The plain operation, and how many of its first operands make the result zero by being zero."""
_ROUNDED = frozenset(
    (
        *CONVERSIONS,
        *(op.name for op in OPS.values() if op.result in ("bool", "complex")),
        *("where", "maximum", "minimum", "sign", "copysign", "nextafter", "floor", "ceil", "trunc", "round"),
        *("bitwise_and", "bitwise_or", "bitwise_xor", "bitwise_right_shift", "real", "imag", "conj"),
    )
)


@routine
def fast_divide(a: Expr, b: Expr) -> Expr:
    return a / b


def _approximable(name: str) -> Routine:
    """The precise function, under the name that lets a renderer use the hardware's approximation."""
    return Routine(f"fast_{name}", lambda x: _real(name, float32, x))


_FAST: Formulas = {"divide": fast_divide} | {name: _approximable(name) for name in ("exp", "log", "tanh", "sin", "cos")}


def _real(op: str, dtype: DType, *operands: Expr) -> Expr:
    if op == "nextafter":
        return floats.next_in(dtype, *operands)
    if op == "sign" and dtype.kind == "f":
        return floats.sign_in(dtype, *operands)
    if op in _REAL[dtype.kind]:
        return _REAL[dtype.kind][op](*operands)
    name = OPS[op].libm
    if name is None or dtype.kind != "f":
        raise NotImplementedError(f"{op} has no formula for {dtype}; give it one in tensorc.mathlib")
    return libm(name, *operands)


def _fused(op: str, a: Expr, b: Expr) -> Expr:
    """A sum or a difference, as one `fma` if either operand is a product."""
    if a.op == "multiply":
        return fma(a.args[0], a.args[1], b if op == "add" else -b)
    if b.op == "multiply":
        return fma(b.args[0] if op == "add" else -b.args[0], b.args[1], a)
    return _PLAIN[op](a, b)


def apply(op: str, operands: Sequence[Value], dtype: DType, result: DType, fast: bool = False) -> Value:
    """An operation of `OPS` on operands of `dtype`. Unless it `is_rounded`, the caller rounds or wraps the result."""
    if op in CONVERSIONS:
        return (conversions.bitcast if op == "bitcast" else conversions.cast)(operands[0], dtype, result)
    if op == "where":
        (condition,), yes, no = operands
        return tuple(select(condition, a, b) for a, b in zip(yes, no))
    if op in _STRONG:
        plain, count = _STRONG[op]
        zeros = [functools.reduce(operator.and_, (part.eq(0) for part in x)) for x in operands[:count]]
        is_zero = functools.reduce(operator.or_, zeros)
        return tuple(select(is_zero, part.lift(0), part) for part in apply(plain, operands, dtype, result, fast))
    if fast and dtype.kind in "fc" and op in ("add", "subtract"):
        return tuple(_fused(op, a, b) for a, b in zip(*operands))
    if dtype.kind == "c":
        return _complex(op, dtype, operands)
    parts = tuple(part for (part,) in operands)
    if op == "complex":
        return parts
    if fast and dtype.register is float32 and op in _FAST:
        return (_FAST[op](*parts),)
    return (_real(op, dtype, *parts),)


def _complex(op: str, dtype: DType, operands: Sequence[Value]) -> Value:
    if op not in _COMPLEX:
        raise NotImplementedError(f"{op} has no formula for {dtype}; give it one in tensorc.mathlib")
    value = _COMPLEX[op](*operands)
    return (value,) if isinstance(value, Expr) else value


def is_rounded(op: str) -> bool:
    """Whether the results of `op` are values of their dtype already, and never need `round_to`."""
    return op in _ROUNDED


def multiply_add(a: Value, b: Value, total: Value) -> Value:
    """One step of a contraction."""
    if len(total) == 2:
        return fma(a[0], b[0], fma(-a[1], b[1], total[0])), fma(a[0], b[1], fma(a[1], b[0], total[1]))
    (x,), (y,), (z,) = a, b, total
    return (fma(x, y, z) if z.dtype.kind == "f" else z | (x & y) if z.dtype is bool_ else z + x * y,)
