"""Python's operators on weak tensors, such as a loop's counter: they give Python's answer or Python's error.

Integers have 64 bits, so one that would need more is an `OverflowError`. Where the type of Python's answer depends on
a value that the trace cannot know, the rarer case is a `ValueError`.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

from ..ir import graph
from ..ir.builders import all_of, any_of, compare, seldom, where
from ..ir.dtypes import bool_, float32, float64, int64
from ..ir.graph import Node
from ..tensor import intervals
from ..tensor.checks import BeyondTrace, Checks, checking
from ..tensor.numbers import number_node
from ..tensor.promotion import NUMBERS, promote, type_of
from ..tensor.tensor import Tensor, wrap
from .operands import common_device

_COMPARISONS = ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")
_BITWISE = ("bitwise_and", "bitwise_or", "bitwise_xor")
_SHIFTS = ("bitwise_left_shift", "bitwise_right_shift")
_DIVISIONS = ("divide", "floor_divide", "remainder")
_MOST_DIGITS = 22
"""The largest power of ten that a float holds exactly."""

_of = graph.elementwise


def is_python_number(x: Any) -> bool:
    return x._is_weak if type(x) is Tensor else isinstance(x, NUMBERS) and isinstance(type_of(x), type)


def operate(op: str, function: Callable[..., Tensor], *operands: Any) -> Tensor:
    """An operator on Python numbers. `function` is the same on tensors."""
    device, dtype = common_device(op, operands), promote(*map(type_of, operands))
    if op in _COMPARISONS:
        if dtype.kind == "c" and op not in _COMPARISONS[:2]:
            raise TypeError(f"{op}: Python's complex numbers have no order")
        return Tensor(function(*operands).node, device, weak=True)
    kinds = "bi" if op in (*_BITWISE, *_SHIFTS, "bitwise_invert") else "bif" if op in _DIVISIONS[1:] else "bifc"
    if dtype.kind not in kinds or op == "matmul":
        raise TypeError(f"{op} does not take a Python {' and '.join(type_of(x).__name__ for x in operands)}")  # type: ignore[union-attr]
    if dtype.kind in "bi" and (op == "divide" or (op == "pow" and _is_negative(operands[1]))):
        dtype = float64
    elif dtype is bool_ and op not in (*_BITWISE, "bitwise_invert"):
        dtype = int64
    args = [graph.cast(x.node, dtype) if type(x) is Tensor else number_node(x, dtype) for x in operands]
    node = args[0] if op == "positive" else _power(*args) if op == "pow" else _of(op, *args)
    with checking(device) as checks:
        _check(checks, op, args, node, has_whole_exponent=type_of(operands[-1]) in (bool, int))
    return Tensor(wrap(node, device).node, device, weak=True)


def _is_negative(exponent: Any) -> bool:
    """Whether a power of integers is a float: its exponent may be below zero, and is never above it."""
    if type(exponent) is not Tensor:
        return bool(exponent < 0)
    low, high = intervals.interval(exponent.node)
    return bool(low < 0 and high <= 0)


def _power(base: Node, exponent: Node) -> Node:
    is_square = exponent.kind == "constant" and exponent.value == 2
    return _of("multiply", base, base) if is_square else _of("pow", base, exponent)


def _check(checks: Checks, op: str, args: list[Node], result: Node, has_whole_exponent: bool) -> None:
    a, b, kind = args[0], args[-1], args[0].dtype.kind
    if op == "bitwise_invert" and kind == "b":
        # This waits for the run, since a state that starts as False may turn out to be a tensor's bool.
        checks.add(graph.constant(True, bool_), TypeError, "~ on a Python bool is -1 or -2; use tc.logical_not")
    elif op in _DIVISIONS:
        checks.add(
            compare("equal", b, 0), ZeroDivisionError, "modulo by zero" if op == "remainder" else "division by zero"
        )
    elif op in _SHIFTS:
        checks.add(compare("less", b, 0), ValueError, "negative shift count")
    elif op == "pow" and kind == "i":
        message = "an int to a negative power is a float, and other steps give an int; make the base a float"
        checks.add(compare("less", b, 0), BeyondTrace, message)
    elif op == "pow":
        _check_power(checks, a, b, result, has_whole_exponent)
    if kind == "i" and op in ESTIMATES:
        message = f"{op}: the Python int overflows 64 bits; to wrap, give it a dtype with astype"
        checks.add(_has_wrapped(op, args, result), OverflowError, message)


def _check_power(checks: Checks, base: Node, exponent: Node, result: Node, is_whole: bool) -> None:
    was_finite = all_of(_of("isfinite", base), _of("isfinite", exponent))
    real = _of("real", exponent) if exponent.dtype.kind == "c" else exponent
    is_pole = all_of(compare("equal", base, 0), compare("less", real, 0), was_finite)
    checks.add(is_pole, ZeroDivisionError, "zero cannot be raised to a negative power")
    if base.dtype.kind == "f" and not is_whole:
        is_complex = all_of(compare("less", base, 0), _of("not_equal", exponent, _of("floor", exponent)), was_finite)
        checks.add(is_complex, BeyondTrace, "a negative number to a fractional power is complex; make the base complex")
    checks.add(all_of(_of("isinf", result), was_finite), OverflowError, "pow: the Python number overflows")


def _shifted(a: Node, count: Node) -> Node:
    scale = _of("pow", graph.constant(2, a.dtype), _of("minimum", count, graph.constant(64, a.dtype)))
    return _of("multiply", a, scale)


def _divided(a: Node, b: Node) -> Node:
    """Only the least integer overflows, divided by -1."""
    return where(compare("equal", b, -1), _of("negative", a))


ESTIMATES: dict[str, Callable[..., Node]] = {
    **{op: functools.partial(_of, op) for op in ("add", "subtract", "multiply", "negative", "abs", "pow")},
    "bitwise_left_shift": _shifted,
    "floor_divide": _divided,
}
"""The operations on integers that can overflow, on floats."""


def _has_wrapped(op: str, args: list[Node], result: Node) -> Node:
    """Wrapping is an error of a multiple of 2**64, which even float32 shows. Interval analysis needs the first test."""
    estimate = ESTIMATES[op](*[graph.cast(x, float32) for x in args])
    error = _of("subtract", estimate, graph.cast(result, float32))
    tests = [_of("less", graph.constant(1.5 * 2**62, float32), _of("abs", x)) for x in (estimate, error)]
    return all_of(seldom(_are_large(op, args)), *tests) if op in ("add", "subtract", "multiply") else all_of(*tests)


def _are_large(op: str, args: list[Node]) -> Node:
    """A cheap test that rules most overflows out."""
    known = [abs(int(x.value)) for x in args if x.kind == "constant"]
    limit = 2**61 if op != "multiply" else 2**62 // max(*known, 1) if known else 2**31
    return any_of(*(any_of(compare("less", x, -limit), _of("less", graph.constant(limit, int64), x)) for x in args))


def rounded(x: Tensor, digits: int | None) -> Tensor:
    """Python's `round`, which goes by the exact decimal value of a float, and without `digits` gives an int."""
    places = 0 if digits is None else operator.index(digits)
    if x.dtype.kind == "c" or (x.dtype.kind == "f" and not 0 <= places <= _MOST_DIGITS):
        raise TypeError(f"round takes a Python int, or a float and 0 to {_MOST_DIGITS} digits; use tc.round")
    if x.dtype.kind != "f":
        unit = 10 ** max(-places, 0)
        whole, rest = divmod(x, unit)
        return (whole + (2 * rest + whole % 2 > unit)) * unit if places < 0 else +x
    is_whole = x.node.op in ("trunc", "floor", "ceil")
    node = _to_places(x.node, places) if places else x.node if is_whole else _of("round", x.node)
    if digits is None:
        with checking(x.device) as checks:
            checks.add(_of("isnan", node), ValueError, "round: NaN is no integer")
            is_large = _of("less_equal", graph.constant(2.0**63, float64), _of("abs", node))
            checks.add(is_large, OverflowError, "round: the Python int overflows 64 bits")
    return Tensor(graph.cast(node, int64 if digits is None else float64), x.device, weak=True)


def _to_places(x: Node, places: int) -> Node:
    """What scaling `x` has rounded away decides a tie."""
    scale = graph.constant(10.0**places, float64)
    scaled = _of("multiply", x, scale)
    lost, nearest = _of("fma", x, scale, _of("negative", scaled)), _of("round", scaled)
    is_tie = all_of(compare("equal", _of("abs", _of("subtract", scaled, nearest)), 0.5), compare("not_equal", lost, 0))
    nearest = where(is_tie, where(compare("less", lost, 0), _of("floor", scaled), _of("ceil", scaled)), nearest)
    return where(compare("less", _of("abs", scaled), 2.0**53), _of("divide", nearest, scale), x)
