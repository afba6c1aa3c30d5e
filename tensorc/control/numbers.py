"""Python's own functions of numbers, for numbers that are traced. Each gives Python's answer or Python's error."""

from __future__ import annotations

import builtins
import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

import tensorc as tc

from ..ir import graph
from ..ir.builders import all_of, compare
from ..ir.dtypes import float64, int64, uint64
from ..ops import python_numbers
from ..ops.conversion import cast
from ..ops.ragged import functions as ragged
from ..ops.ragged.array import Ragged
from ..tensor.checks import checking
from ..tensor.promotion import promote, type_of
from ..tensor.tensor import Tensor
from .branches import truth
from .conditions import selected

_FEW = 8
"""Elements that Python's own `sum` or `max` may go through."""
_KINDS = {"b": bool, "i": int, "u": int, "f": float, "c": complex}


def is_traced(x: Any) -> bool:
    return type(x) is Ragged or (type(x) is Tensor and x._is_traced())


def as_python(x: Any) -> Any:
    """`x.item()`."""
    if type(x) is Ragged or x.size != 1:
        return float(x)
    x = x.reshape(())
    if x.dtype is uint64:
        with checking(x.device) as checks:
            is_large = graph.elementwise("less_equal", graph.constant(2**63, uint64), x.node)
            checks.add(is_large, OverflowError, "the Python int overflows 64 bits")
    return Tensor(cast(x.node, promote(_KINDS[x.dtype.kind])), x.device, weak=True)


def _float(x: Any) -> Any:
    if not is_traced(x):
        return x if isinstance(x, (int, float)) else float(x)
    if x.dtype.kind == "c":
        raise TypeError("a complex number cannot become a float")
    return Tensor(cast(as_python(x.astype(float64)).node, float64), x.device, weak=True)


def _whole(op: str, x: Any) -> Any:
    if x.dtype.kind in "biu":
        return Tensor(cast(as_python(x).node, int64), x.device, weak=True)
    return python_numbers.rounded(Tensor(graph.elementwise(op, _float(x).node), x.device, weak=True), None)


def _round(x: Any, digits: Any = None) -> Any:
    return _whole("round", x) if digits is None else round(x, digits)


def _complex(real: Any = 0, imag: Any = 0) -> Any:
    if any(np.iscomplexobj(x) if not is_traced(x) else x.dtype.kind == "c" for x in (real, imag)):
        return as_python(tc.asarray(real) + 1j * tc.asarray(imag))
    return as_python(tc.complex(*(tc.asarray(_float(x), float64) for x in (real, imag))))


def _pick(name: str, *given: Any, **keywords: Any) -> Any:
    """As Python's: a later number wins only if it compares better, so a NaN stays only if it is first."""
    if keywords:
        return getattr(builtins, name)(*given, **keywords)
    if len(given) == 1 and _is_long_row(row := given[0]):
        if row.dtype.kind != "f":
            return getattr(row, name)()
        worst = math.inf if name == "min" else -math.inf
        best = getattr(ragged.call(tc.where, row != row, worst, row), name)()
        return tc.where(tc.isnan(row[0]), row[0], best)
    items = list(given[0]) if len(given) == 1 else given
    return functools.reduce(functools.partial(_better, name), items) if items else getattr(builtins, name)(items)


def _better(name: str, a: Any, b: Any) -> Any:
    if type(wins := truth(b < a if name == "min" else b > a)) is bool:
        return b if wins else a
    kinds = type_of(a), type_of(b)
    dtype, is_weak = promote(*kinds), all(isinstance(kind, type) for kind in kinds)
    first, second = (tc.asarray(x, dtype, device=wins.device).reshape(()).node for x in (a, b))
    is_exact = dtype.kind in "iu"
    node = graph.elementwise(f"{name}imum", first, second) if is_exact else selected(wins.node, second, first)
    return Tensor(node, wins.device, is_weak)


def _is_long_row(x: Any) -> bool:
    return is_traced(x) and x.ndim == 1 and (type(x) is Ragged or len(x) > _FEW)


def _sum(items: Any, /, start: Any = 0) -> Any:
    if is_traced(items) and items.ndim and (type(items) is Ragged or len(items) > _FEW):
        return start + items.sum(0, promote(type_of(start), items.dtype))
    return sum(items, start)


def _quantified(name: str, items: Any) -> Any:
    """Once one is traced, the others are all computed."""
    if _is_long_row(items):
        return truth(getattr(items, name)())
    found, deciding = None, name == "any"
    for item in map(truth, items):
        if item is deciding:
            return deciding
        if type(item) is not bool:
            found = item if found is None else found | item if deciding else found & item
    return (not deciding) if found is None else found


def _is_instance(x: Any, kinds: Any) -> bool:
    return issubclass(_type(x), kinds) or (type(x) is Tensor and not x._is_weak and isinstance(x, kinds))


def _type(x: Any, *rest: Any) -> Any:
    is_weak = type(x) is Tensor and x._is_weak
    return _KINDS[x.dtype.kind] if is_weak else Tensor if type(x) is Ragged else type(x, *rest)


def _math(name: str, function: Callable[..., Tensor], has_pole: bool, *given: Any) -> Any:
    """A NaN from numbers is a domain error, and so is a pole. Any other infinity is an overflow."""
    args = [tc.asarray(_float(x), float64) for x in given]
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
    return as_python(function(*(tc.asarray(_float(x), float64) for x in given)))


def _logarithm(x: Any, *base: Any) -> Any:
    own = [_math("log", tc.log, True, y) if is_traced(y) else math.log(y) for y in (x, *base)]
    return functools.reduce(operator.truediv, own)


def _is_close(a: Any, b: Any, *, rel_tol: float = 1e-9, abs_tol: float = 0.0) -> Any:
    a, b = (tc.asarray(_float(x), float64) for x in (a, b))
    is_near = abs(a - b) <= tc.maximum(rel_tol * tc.maximum(abs(a), abs(b)), abs_tol)
    return as_python((a == b) | (is_near & tc.isfinite(a) & tc.isfinite(b)))


def _gcd(*given: Any) -> Any:
    def euclid(a: Any, b: Any) -> Any:
        pair = tuple(abs(tc.asarray(x, int64)) for x in (a, b))
        return tc.while_loop(lambda s: s[1] != 0, lambda s: (s[1], s[0] % s[1]), pair)[0]

    return as_python(functools.reduce(euclid, given, 0))


def _square_root(x: Any) -> Any:
    """`math.isqrt`. The root of the nearest float is off by one at most."""
    root = tc.minimum(_whole("floor", _math("sqrt", tc.sqrt, False, x)), 3037000499).astype(int64)
    return as_python(root - (root * root > x) + (tc.asarray(x, int64) - root * root > 2 * root))


_BOUNDED = ("sqrt", "sin", "cos", "tan", "asin", "acos", "acosh", "fmod")
_CHECKED = (*_BOUNDED, "exp", "exp2", "expm1", "sinh", "cosh")
_WITH_POLES = ("log2", "log10", "log1p", "atanh", "pow")
_EXACT = ("atan", "atan2", "tanh", "asinh", "erf", "erfc", "cbrt", "fabs", "copysign", "degrees", "radians")
_EXACT += ("isnan", "isinf", "isfinite", "nextafter")  # type: ignore[assignment]


@functools.cache
def replacements() -> dict[Any, Callable[..., Any]]:
    """For each of Python's functions, what takes its place in a call with something traced."""
    found: dict[Any, Callable[..., Any]] = {
        bool: truth,
        int: functools.partial(_whole, "trunc"),
        float: _float,
        complex: _complex,
        round: _round,
        len: lambda x: x.shape[0] if x.ndim else len(x),
        sum: _sum,
        isinstance: _is_instance,
        type: _type,
        operator.index: lambda x: _whole("trunc", x) if x.dtype.kind in "iu" else operator.index(x),
        math.log: _logarithm,
        math.hypot: lambda *parts: _exactly(lambda *own: functools.reduce(tc.hypot, own, tc.asarray(0.0)), *parts),
        math.isclose: _is_close,
        math.gcd: _gcd,
        math.isqrt: _square_root,
    }
    found |= {getattr(builtins, name): functools.partial(_pick, name) for name in ("min", "max")}
    found |= {getattr(builtins, name): functools.partial(_quantified, name) for name in ("any", "all")}
    found |= {getattr(math, name): functools.partial(_whole, name) for name in ("floor", "ceil", "trunc")}
    found |= {getattr(math, name): functools.partial(_exactly, getattr(tc, name)) for name in _EXACT}
    for name in (*_CHECKED, *_WITH_POLES):
        found[getattr(math, name)] = functools.partial(_math, name, getattr(tc, name), name in _WITH_POLES)
    return found


TAKE_ITEMS = (min, max, any, all)
"""Whether these have something traced shows only as they go."""
