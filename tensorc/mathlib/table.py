"""The elementwise operations, a row each: its NumPy meaning, its definitions by dtype, its derivatives and its cost."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from ..ir.dtypes import FLOAT8, bfloat16, bool_, float16, float32, tfloat32, uint32
from ..ir.ops import Definitions, Linear, Op, Partial, define
from ..ir.scalar import Expr, Routine, fma, make, unary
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
    philox,
    power,
    slopes,
    toolkit,
    trigonometry,
)
from .operations import (
    Generic,
    approximable,
    conversion,
    fast_divide,
    fused_add,
    fused_subtract,
    keeping_zeros,
    partwise,
    where,
    with_dtype,
)

_IN_FLOAT32 = (*FLOAT8, float16, bfloat16, tfloat32, float32)
_ONE, _MINUS_ONE = Partial(), Partial(negated=True)
_ABSORBED = Partial(lambda xp, y, a, b: b, absorbs=True), Partial(lambda xp, y, a, b: a, absorbs=True)
_rint = functools.partial(unary, "rint")


def _complex(real: Any, imag: Any) -> Any:
    return np.stack(np.broadcast_arrays(real, imag), axis=-1).view(np.result_type(real, np.complex64))[..., 0]


def _function(real: Routine, complex_: Callable[..., Any], partial: Partial, cost: int, fast: bool = False) -> Op:
    """A function of one number, which has the name of its routine in NumPy and in C. Hardware may have a `fast` one."""
    name = real.name
    instead: Definitions = {_IN_FLOAT32: approximable(real)} if fast else {}
    return Op(name, getattr(np, name), 1, {"f": real, "c": complex_}, (partial,), cost=cost, libm=name, fast=instead)


def _predicate(name: str, arity: int, definitions: Definitions, commutative: bool = False) -> Op:
    return Op(name, getattr(np, name), arity, definitions, result="bool", commutative=commutative)


# Arithmetic.
define(
    Op(
        "add",
        np.add,
        2,
        {"b": operator.or_, "iuf": operator.add, "c": partwise(operator.add)},
        (_ONE, _ONE),
        commutative=True,
        fast={"f": fused_add, "c": partwise(fused_add)},
    ),
    Op(
        "subtract",
        np.subtract,
        2,
        {"iuf": operator.sub, "c": partwise(operator.sub)},
        (_ONE, _MINUS_ONE),
        fast={"f": fused_subtract, "c": partwise(fused_subtract)},
    ),
    Op(
        "multiply",
        np.multiply,
        2,
        {"b": operator.and_, "iuf": operator.mul, "c": complex_arithmetic.multiply},
        (Partial(lambda xp, y, a, b: b), Partial(lambda xp, y, a, b: a)),
        commutative=True,
    ),
    Op(
        "divide",
        np.divide,
        2,
        {"f": operator.truediv, "c": complex_arithmetic.divide},
        (Partial(over=lambda xp, y, a, b: b), Partial(lambda xp, y, a, b: y, lambda xp, y, a, b: b, negated=True)),
        cost=6,
        fast={_IN_FLOAT32: fast_divide},
    ),
    Op(
        "floor_divide",
        np.floor_divide,
        2,
        {"iu": integers.quotient, "f": floats.floor_divide},
        (None, None),
        cost=24,
    ),
    Op(
        "remainder",
        np.remainder,
        2,
        {"iu": integers.remainder, "f": floats.floor_remainder},
        (_ONE, Partial(lambda xp, y, a, b: -(a // b))),
        cost=24,
    ),
    Op("negative", np.negative, 1, {"iuf": operator.neg, "c": partwise(operator.neg)}, (_MINUS_ONE,)),
    Op(
        "fma",
        lambda a, b, c: np.longdouble(a) * np.longdouble(b) + np.longdouble(c),
        3,
        {"f": fma},
        (Partial(lambda xp, y, a, b, c: b), Partial(lambda xp, y, a, b, c: a), _ONE),
    ),
    Op(
        "sqrt",
        np.sqrt,
        1,
        {"f": toolkit.sqrt, "c": complex_inverse.sqrt},
        (Partial(over=lambda xp, y, x: y + y),),
        cost=6,
    ),
)

# For the chain rule: a strong zero, in the first operand, gives zero even beside NaN. So does either absorbing one.
# Their derivatives are those of a backward pass: where its cotangent was zero, the slope had no say.
define(
    Op("strong_multiply", lambda a, b: np.where(a == 0, 0, a * b), 2, {"fc": keeping_zeros("multiply", 1)}, _ABSORBED),
    Op(
        "strong_divide",
        lambda a, b: np.where(a == 0, 0, a / b),
        2,
        {"fc": keeping_zeros("divide", 1)},
        (
            Partial(over=lambda xp, y, a, b: b),
            Partial(lambda xp, y, a, b: y, lambda xp, y, a, b: b, negated=True, absorbs=True),
        ),
        cost=6,
    ),
    Op(
        "absorbing_multiply",
        lambda a, b: np.where((a == 0) | (b == 0), 0, a * b),
        2,
        {"fc": keeping_zeros("multiply", 2)},
        _ABSORBED,
    ),
)

# Signs, extrema and rounding.
define(
    Op(
        "abs",
        np.abs,
        1,
        {"bu": lambda x: x, "i": integers.magnitude, "f": abs, "c": lambda z: floats.hypot(*z)},
        (Partial(lambda xp, y, x: xp.conj(xp.sign(x))),),
        result="real",
        analytic=False,
    ),
    Op(
        "sign",
        np.sign,
        1,
        {"iu": integers.sign, "f": with_dtype(floats.sign_in), "c": complex_arithmetic.sign},
        (Linear(slopes.sign),),
        cost=3,
        rounded=True,
        analytic=False,
    ),
    Op(
        "maximum",
        np.maximum,
        2,
        {"b": operator.or_, "iu": toolkit.at_least, "f": floats.maximum, "c": complex_arithmetic.maximum},
        (
            Linear(lambda xp, g, y, a, b: slopes.share(xp, g, a > b, a == b)),
            Linear(lambda xp, g, y, a, b: slopes.share(xp, g, b > a, a == b)),
        ),
        cost=2,
        rounded=True,
    ),
    Op(
        "minimum",
        np.minimum,
        2,
        {"b": operator.and_, "iu": toolkit.at_most, "f": floats.minimum, "c": complex_arithmetic.minimum},
        (
            Linear(lambda xp, g, y, a, b: slopes.share(xp, g, a < b, a == b)),
            Linear(lambda xp, g, y, a, b: slopes.share(xp, g, b < a, a == b)),
        ),
        cost=2,
        rounded=True,
    ),
    Op("floor", np.floor, 1, {"f": functools.partial(unary, "floor")}, (None,), rounded=True),
    Op("ceil", np.ceil, 1, {"f": functools.partial(unary, "ceil")}, (None,), rounded=True),
    Op("trunc", np.trunc, 1, {"f": functools.partial(unary, "trunc")}, (None,), rounded=True),
    Op("round", np.rint, 1, {"f": _rint, "c": partwise(_rint)}, (None,), rounded=True, analytic=False),
    Op(
        "copysign",
        np.copysign,
        2,
        {"f": toolkit.copysign},
        (Partial(lambda xp, y, a, b: xp.sign(a) * xp.sign(y)), None),
        cost=2,
        rounded=True,
    ),
    Op(
        "nextafter",
        lambda x, toward: np.where(x == toward, toward, np.nextafter(x, toward)),
        2,
        {"f": with_dtype(floats.next_in)},
        (_ONE, None),
        cost=8,
        rounded=True,
    ),
)

# Comparisons and bits.
define(
    _predicate("equal", 2, {"b": lambda a, b: ~(a ^ b), "iuf": Expr.eq, "c": complex_arithmetic.equal}, True),
    _predicate(
        "not_equal", 2, {"b": operator.xor, "iuf": Expr.ne, "c": lambda a, b: ~complex_arithmetic.equal(a, b)}, True
    ),
    _predicate("less", 2, {"b": lambda a, b: ~a & b, "iuf": operator.lt, "c": complex_arithmetic.less}),
    _predicate("less_equal", 2, {"b": lambda a, b: ~a | b, "iuf": operator.le, "c": complex_arithmetic.less_equal}),
    _predicate("isnan", 1, {"f": toolkit.isnan, "c": complex_arithmetic.has_nan}),
    _predicate("isinf", 1, {"f": toolkit.isinf, "c": lambda z: toolkit.isinf(z[0]) | toolkit.isinf(z[1])}),
    _predicate("isfinite", 1, {"f": toolkit.isfinite, "c": lambda z: toolkit.isfinite(z[0]) & toolkit.isfinite(z[1])}),
    _predicate("signbit", 1, {"f": toolkit.signbit}),
    Op("bitwise_and", np.bitwise_and, 2, {"biu": operator.and_}, commutative=True, rounded=True),
    Op("bitwise_or", np.bitwise_or, 2, {"biu": operator.or_}, commutative=True, rounded=True),
    Op("bitwise_xor", np.bitwise_xor, 2, {"biu": operator.xor}, commutative=True, rounded=True),
    Op("bitwise_invert", np.invert, 1, {"biu": operator.invert}),
    Op("bitwise_left_shift", np.left_shift, 2, {"iu": integers.shifted_left}, cost=2),
    Op("bitwise_right_shift", np.right_shift, 2, {"iu": integers.shifted_right}, cost=2, rounded=True),
    # A key of two words, a counter of four, and which word of their block.
    Op("philox", philox.in_numpy, 7, {(uint32,): philox.philox}, cost=6),
)

# The parts of complex numbers.
define(
    Op("real", np.real, 1, {"c": lambda z: z[0]}, (_ONE,), result="real", cost=0, rounded=True, analytic=False),
    Op(
        "imag",
        np.imag,
        1,
        {"c": lambda z: z[1]},
        (Linear(slopes.imaginary_part, slopes.times_i),),
        result="real",
        cost=0,
        rounded=True,
        analytic=False,
    ),
    Op(
        "conj",
        np.conj,
        1,
        {"c": lambda z: (z[0], -z[1])},
        (Linear(lambda xp, g, y, z: xp.conj(g)),),
        rounded=True,
        analytic=False,
    ),
    Op(
        "complex",
        _complex,
        2,
        {"f": lambda a, b: (a, b)},
        (_ONE, Linear(slopes.times_i, slopes.imaginary_part)),
        result="complex",
        cost=0,
        analytic=False,
    ),
)

# The C library's functions.
define(
    Op(
        "pow",
        np.pow,
        2,
        {"iu": integers.power, "f": power.power, "c": complex_power.power},
        (Partial(slopes.pow_base), Partial(slopes.pow_exponent)),
        cost=60,
        libm="pow",
    ),
    Op(
        "hypot",
        np.hypot,
        2,
        {"f": floats.hypot},
        (Partial(slopes.hypot), Partial(lambda xp, y, a, b: slopes.hypot(xp, y, b, a))),
        cost=16,
        libm="hypot",
    ),
    Op(
        "atan2",
        np.atan2,
        2,
        {"f": trigonometry.atan2},
        (
            Partial(lambda xp, y, a, b: slopes.over_squares(xp, b, a, b)),
            Partial(lambda xp, y, a, b: -slopes.over_squares(xp, a, a, b)),
        ),
        cost=32,
        libm="atan2",
    ),
    Op("erf", np.vectorize(math.erf, "d"), 1, {"f": exponential.erf}, (Partial(slopes.erf),), cost=24, libm="erf"),
    Op(
        "erfc",
        np.vectorize(math.erfc, "d"),
        1,
        {"f": exponential.erfc},
        (Partial(lambda xp, y, x: -slopes.erf(xp, y, x)),),
        cost=32,
        libm="erfc",
    ),
    _function(exponential.exp, complex_exponential.exp, Partial(lambda xp, y, x: y, overflows=True), 14, fast=True),
    _function(exponential.expm1, complex_exponential.expm1, Partial(lambda xp, y, x: xp.exp(x), overflows=True), 14),
    _function(logarithm.log, complex_inverse.log, Partial(over=lambda xp, y, x: x), 20, fast=True),
    _function(logarithm.log1p, complex_inverse.log1p, Partial(over=lambda xp, y, x: 1 + x), 20),
    _function(logarithm.log2, complex_inverse.log2, Partial(over=lambda xp, y, x: x * math.log(2)), 20),
    _function(logarithm.log10, complex_inverse.log10, Partial(over=lambda xp, y, x: x * math.log(10)), 20),
    _function(trigonometry.sin, complex_exponential.sin, Partial(lambda xp, y, x: xp.cos(x)), 20, fast=True),
    _function(trigonometry.cos, complex_exponential.cos, Partial(lambda xp, y, x: -xp.sin(x)), 20, fast=True),
    _function(trigonometry.tan, complex_exponential.tan, Partial(slopes.tan), 28),
    _function(trigonometry.asin, complex_inverse.asin, Partial(over=slopes.asin_run), 28),
    _function(trigonometry.acos, complex_inverse.acos, Partial(over=lambda *values: -slopes.asin_run(*values)), 28),
    _function(trigonometry.atan, complex_inverse.atan, Partial(over=lambda xp, y, x: 1 + x * x), 28),
    _function(exponential.sinh, complex_exponential.sinh, Partial(lambda xp, y, x: xp.cosh(x), overflows=True), 28),
    _function(exponential.cosh, complex_exponential.cosh, Partial(lambda xp, y, x: xp.sinh(x), overflows=True), 28),
    _function(exponential.tanh, complex_exponential.tanh, Partial(slopes.tanh), 20, fast=True),
    _function(logarithm.asinh, complex_inverse.asinh, Partial(over=slopes.asinh_run), 28),
    _function(logarithm.acosh, complex_inverse.acosh, Partial(over=slopes.acosh_run), 28),
    _function(logarithm.atanh, complex_inverse.atanh, Partial(over=lambda xp, y, x: slopes.one_less_square(xp, x)), 28),
)

# `where` takes a bool first. The rest take the result's dtype from their node: `narrow` is the cast that ends
# an accumulation, which a fused epilogue may put off, and `materialise` is a copy that is always stored.
define(
    Op(
        "where",
        np.where,
        3,
        {"biufc": where},
        (None, Linear(slopes.selected), Linear(lambda xp, g, y, c, a, b: slopes.selected(xp, g, y, ~c))),
        rounded=True,
    ),
    Op("cast", np.asarray, 1, {"biufc": conversion(conversions.cast)}, (_ONE,), rounded=True),
    Op("narrow", np.asarray, 1, {"f": conversion(conversions.cast)}, (_ONE,), rounded=True),
    # `after(token, x)` is `x` as another node, whose readers wait for the kernel that stores the bool `token`.
    Op("after", lambda token, x: x, 2, {"biufc": Generic(lambda use, token, x: x)}, (None, _ONE), cost=0, rounded=True),
    # `surrogate(twin, x)` is `x`, with the derivative of `twin`, which has the same values and takes longer to compute.
    Op("surrogate", lambda _, x: x, 2, {"f": lambda twin, x: x}, (_ONE, None), cost=0, rounded=True),
    # The next three give a tensor extents that are data: see `ir/extents.py`.
    Op("below", np.less, 2, {"i": lambda at, length: make("below", (at, length), bool_)}, result="bool"),
    Op("guarded", np.where, 3, {"i": lambda *args: make("guarded", args, args[1].dtype)}, rounded=True),
    Op(
        "needed",
        lambda mask, x: x,
        2,
        {"biufc": Generic(lambda use, mask, x: x)},
        (None, Linear(lambda xp, g, y, mask, x: xp.apply("needed", mask, g), slopes.selected)),
        cost=0,
        rounded=True,
    ),
    Op("irregular", np.asarray, 1, {"i": lambda length: length}, cost=0, rounded=True),
    # `seldom(x)` is the bool `x`, which is mostly false. A CPU branches on it, so that nothing waits for it.
    Op("seldom", np.asarray, 1, {"b": lambda x: x if x.op == "constant" else make("seldom", (x,), bool_)}, cost=0),
    Op("materialise", np.asarray, 1, {"biufc": conversion(conversions.cast)}, (_ONE,), cost=0, rounded=True),
    Op("bitcast", np.asarray, 1, {"iuf": conversion(conversions.bitcast)}, (None,), cost=0, rounded=True),
)
