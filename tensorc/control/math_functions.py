"""The `math` module, for numbers that are traced. Each function gives Python's answer or Python's error."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import tensorc as tc

from ..ir import graph
from ..ir.builders import all_of, compare
from ..ir.dtypes import float64, int64
from ..ops.ragged.array import is_traced
from ..tensor.checks import checking
from ..tensor.tensor import Tensor
from .numbers import as_float, as_python, as_whole


def _math(name: str, function: Callable[..., Tensor], has_pole: bool, *given: Any) -> Any:
    """A NaN from numbers is a domain error, and so is a pole. Any other infinity is an overflow."""
    args = [tc.asarray(as_float(x), float64) for x in given]
    result = function(*args)
    if result.dtype.kind == "f":
        are_numbers = all_of(*(graph.elementwise("equal", x.node, x.node) for x in args))
        are_finite = all_of(*(graph.elementwise("isfinite", x.node) for x in args))
        with checking(result.device) as checks:
            is_nan = compare("less", args[0].node, 0) if name == "sqrt" else graph.elementwise("isnan", result.node)
            checks.add(is_nan if name == "sqrt" else all_of(are_numbers, is_nan), ValueError, "math domain error")
            if name not in _BOUNDED:
                is_infinite = all_of(are_finite, graph.elementwise("isinf", result.node))
                is_pole = all_of(is_infinite, compare("equal", args[0].node, 0)) if name == "pow" else is_infinite
                checks.add(is_pole, ValueError, "math domain error") if has_pole else None
                checks.add(is_infinite, OverflowError, "math range error")
    return Tensor(result.node, result.device, weak=True)


def _exactly(function: Callable[..., Tensor], *given: Any) -> Any:
    return as_python(function(*(tc.asarray(as_float(x), float64) for x in given)))


def _logarithm(x: Any, *base: Any) -> Any:
    own = [_math("log", tc.log, True, y) if is_traced(y) else math.log(y) for y in (x, *base)]
    return functools.reduce(operator.truediv, own)


def _is_close(a: Any, b: Any, *, rel_tol: float = 1e-9, abs_tol: float = 0.0) -> Any:
    a, b = (tc.asarray(as_float(x), float64) for x in (a, b))
    is_near = abs(a - b) <= tc.maximum(rel_tol * tc.maximum(abs(a), abs(b)), abs_tol)
    return as_python((a == b) | (is_near & tc.isfinite(a) & tc.isfinite(b)))


def _gcd(*given: Any) -> Any:
    def euclid(a: Any, b: Any) -> Any:
        pair = tuple(abs(tc.asarray(x, int64)) for x in (a, b))
        return tc.while_loop(lambda s: s[1] != 0, lambda s: (s[1], s[0] % s[1]), pair)[0]

    return as_python(functools.reduce(euclid, given, 0))


def _square_root(x: Any) -> Any:
    """`math.isqrt`. The root of the nearest float is off by one at most."""
    root = tc.minimum(as_whole("floor", _math("sqrt", tc.sqrt, False, x)), 3037000499).astype(int64)
    return as_python(root - (root * root > x) + (tc.asarray(x, int64) - root * root > 2 * root))


def _lcm(*given: Any) -> Any:
    return functools.reduce(lambda a, b: abs(a // as_python(tc.maximum(_gcd(a, b), 1)) * b), map(_index, given), 1)


def _index(x: Any) -> Any:
    return as_whole("trunc", x) if is_traced(x) and x.dtype.kind in "biu" else operator.index(x)


def _factorial(x: Any) -> Any:
    with checking(x.device) as checks:
        checks.add(compare("less", _index(x).node, 0), ValueError, "factorial() not defined for negative values")
        checks.add((_index(x) > 20).node, OverflowError, "factorial: the Python int overflows 64 bits")
    return as_python(tc.take(tc.asarray([math.factorial(n) for n in range(21)], device=x.device), x, mode="clip"))


def _log_gamma(x: Tensor) -> Tensor:
    """Stirling's series from 12 on, the recurrence below that, and the reflection formula for negative numbers."""
    y = tc.where(x < 0, 1 - x, x)
    product = functools.reduce(operator.mul, [tc.where(y + k < 12, y + k, 1) for k in range(12)])
    z = tc.where(y < 12, y + tc.ceil(12 - y), y)
    series = functools.reduce(lambda total, term: total / (z * z) + term, reversed(_STIRLING), tc.zeros_like(z)) / z
    found = (z - 0.5) * (tc.log(z) - 1) + (math.log(2 * math.pi) - 1) / 2 + series - tc.log(product)
    found = tc.where(x < 0, math.log(math.pi) - tc.log(abs(tc.sin(math.pi * (x - tc.round(x))))) - found, found)
    return tc.where(tc.isinf(x), math.inf, tc.where((x == 1) | (x == 2), 0.0, found))


def _gamma(x: Tensor) -> Tensor:
    """Whole numbers give factorials exactly."""
    factorials, is_whole = tc.asarray([float(math.factorial(n)) for n in range(171)], device=x.device), x == tc.floor(x)
    exact = tc.take(factorials, tc.where((x >= 1) & (x <= 171), x, 1).astype(int64) - 1, mode="clip")
    found = tc.where((x < 0) & (tc.floor(x) % 2 == 1), -1.0, 1.0) * tc.exp(_log_gamma(x))
    return tc.where(is_whole & (x <= 171), tc.where(x > 0, exact, math.nan), found)


def _parts(x: Any) -> Any:
    """`math.modf`."""
    whole = _exactly(tc.trunc, x)
    return _exactly(lambda a, b: tc.copysign(tc.where(tc.isinf(a), 0.0, a - b), a), x, whole), whole


_STIRLING = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360, 1 / 156)
_BOUNDED = ("sqrt", "sin", "cos", "tan", "asin", "acos", "acosh", "fmod")
_CHECKED = (*_BOUNDED, "exp", "exp2", "expm1", "sinh", "cosh")
_WITH_POLES = ("log2", "log10", "log1p", "atanh", "pow")
_EXACT = ("atan", "atan2", "tanh", "asinh", "erf", "erfc", "cbrt", "fabs", "copysign", "degrees", "radians")
_EXACT += ("isnan", "isinf", "isfinite", "nextafter")  # type: ignore[assignment]


def replacements() -> dict[Any, Callable[..., Any]]:
    found: dict[Any, Callable[..., Any]] = {
        math.log: _logarithm,
        math.hypot: lambda *parts: _exactly(lambda *own: functools.reduce(tc.hypot, own, tc.asarray(0.0)), *parts),
        math.isclose: _is_close,
        math.gcd: _gcd,
        math.isqrt: _square_root,
        math.lcm: _lcm,
        math.factorial: _factorial,
        math.modf: _parts,
        math.lgamma: functools.partial(_math, "lgamma", _log_gamma, True),
        math.gamma: functools.partial(_math, "gamma", _gamma, False),
    }
    found |= {getattr(math, name): functools.partial(as_whole, name) for name in ("floor", "ceil", "trunc")}
    found |= {getattr(math, name): functools.partial(_exactly, getattr(tc, name)) for name in _EXACT}
    for name in (*_CHECKED, *_WITH_POLES):
        found[getattr(math, name)] = functools.partial(_math, name, getattr(tc, name), name in _WITH_POLES)
    return found
