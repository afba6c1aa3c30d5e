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
from ..ir.dtypes import float64, int64, uint64
from ..ops import mixed_integers, python_numbers
from ..ops.conversion import cast
from ..ops.ragged import functions as ragged
from ..ops.ragged.array import Ragged, is_traced
from ..tensor.checks import checking
from ..tensor.promotion import promote, type_of
from ..tensor.tensor import Tensor
from .branches import truth
from .conditions import selected

_FEW = 8
"""Elements that Python's own `sum` or `max` may go through."""
_KINDS = {"b": bool, "i": int, "u": int, "f": float, "c": complex}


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


def as_float(x: Any) -> Any:
    if not is_traced(x):
        return x if isinstance(x, (int, float)) else float(x)
    if x.dtype.kind == "c":
        raise TypeError("a complex number cannot become a float")
    return Tensor(cast(as_python(x.astype(float64)).node, float64), x.device, weak=True)


def as_whole(op: str, x: Any) -> Any:
    if x.dtype.kind in "biu":
        return Tensor(cast(as_python(x).node, int64), x.device, weak=True)
    return python_numbers.rounded(Tensor(graph.elementwise(op, as_float(x).node), x.device, weak=True), None)


def _round(x: Any, digits: Any = None) -> Any:
    return as_whole("round", x) if digits is None else round(x, digits)


def _complex(real: Any = 0, imag: Any = 0) -> Any:
    if any(np.iscomplexobj(x) if not is_traced(x) else x.dtype.kind == "c" for x in (real, imag)):
        return as_python(tc.asarray(real) + 1j * tc.asarray(imag))
    return as_python(tc.complex(*(tc.asarray(as_float(x), float64) for x in (real, imag))))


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
    if any(mixed_integers.mixes(x, dtype) for x in (a, b)) and not is_weak:
        mixed_integers.mark(node)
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


def replacements() -> dict[Any, Callable[..., Any]]:
    """For each of Python's functions, what takes its place in a call with something traced."""
    found: dict[Any, Callable[..., Any]] = {
        bool: truth,
        int: functools.partial(as_whole, "trunc"),
        float: as_float,
        complex: _complex,
        round: _round,
        len: lambda x: x.shape[0] if x.ndim else len(x),
        sum: _sum,
        isinstance: _is_instance,
        type: _type,
        operator.index: lambda x: as_whole("trunc", x) if x.dtype.kind in "iu" else operator.index(x),
    }
    found |= {getattr(builtins, name): functools.partial(_pick, name) for name in ("min", "max")}
    found |= {getattr(builtins, name): functools.partial(_quantified, name) for name in ("any", "all")}
    return found


TAKE_ITEMS = (min, max, any, all)
"""Whether these have something traced shows only as they go."""
