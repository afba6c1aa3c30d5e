"""NumPy's floating-point errors, told from an operation's operands and result, since a GPU keeps no flags.

A NaN that no operand brought is invalid. An infinity from finite operands is a division by zero at a pole, and
otherwise an overflow. A result below the normal numbers that is not exact is an underflow.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from ..ir import graph
from ..ir.builders import all_of, any_of, compare, where
from ..ir.dtypes import DType, float32, float64, float_format, uint32, uint64
from ..ir.graph import Node, Origin
from ..runtime.device import Device
from ..tensor.checks import Checks, checking
from ..tensor.errstate import raising
from ..tensor.numbers import number_node
from ..tensor.promotion import integer_range
from ..tensor.tensor import Tensor

_WORDS = {"divide": "divide by zero", "over": "overflow", "under": "underflow", "invalid": "invalid value"}
"""In the order in which NumPy raises them."""
_LOGARITHMS = ("log", "log1p", "log2", "log10", "atanh", "atan")
"""They are infinite only at their poles."""
_EXACT = (
    *("where", "maximum", "minimum", "negative", "abs", "sign", "copysign"),
    *("floor", "ceil", "trunc", "round", "real", "imag", "conj", "complex"),
)

_of = graph.elementwise


def add_errors(checks: Checks, name: str, found: Mapping[str, Node], origin: Origin | None = None) -> None:
    """Check for those of the errors `found` that are to be raised."""
    for kind, words in _WORDS.items():
        if kind in found and kind in raising():
            checks.add(found[kind], FloatingPointError, f"{words} encountered in {name}", origin)


def non_finite(result: Node, had_nan: Node, was_finite: Node, infinity: str = "over") -> dict[str, Node]:
    """The errors behind the NaN and the infinities of `result`, given what each element was computed from."""
    made_nan = all_of(_of("isnan", result), _of("bitwise_invert", had_nan))
    return {"invalid": made_nan, infinity: all_of(_of("isinf", result), was_finite)}


def _report(name: str, found: Mapping[str, Node], result: Tensor) -> None:
    with checking(result.device, result) as checks:
        add_errors(checks, name, found)


def check_map(name: str, node: Node, result: Tensor) -> None:
    """`result` is the elementwise operation `node`."""
    if node.dtype.kind in "iu" and node.op in ("floor_divide", "remainder"):
        _report(name, _of_integer_division(node), result)
    elif node.dtype.kind in "fc" and node.op not in _EXACT:
        _report(name, _of_float_map(node), result)


def _of_integer_division(node: Node) -> dict[str, Node]:
    a, b = node.args
    found = {"divide": compare("equal", b, 0)}
    if node.op == "floor_divide" and node.dtype.kind == "i":
        found["over"] = all_of(compare("equal", a, integer_range(a.dtype)[0]), compare("equal", b, -1))
    return found


def _of_float_map(node: Node) -> dict[str, Node]:
    was_finite = all_of(*[_of("isfinite", x) for x in node.args])
    had_nan = any_of(*[_of("isnan", x) for x in node.args])
    found = non_finite(node, had_nan, was_finite, "divide" if node.op in _LOGARITHMS else "over")
    if node.op in ("divide", "floor_divide", "pow"):
        is_pole, infinite = compare("equal", node.args[node.op != "pow"], 0), found["over"]
        found |= {"divide": all_of(infinite, is_pole), "over": all_of(infinite, _of("bitwise_invert", is_pole))}
    if node.op in ("multiply", "divide", "exp", "pow"):
        lost = [_is_tiny(node), was_finite, *[compare("not_equal", x, 0) for x in node.args]]
        if node.op in ("multiply", "divide") and node.dtype.kind == "f":
            lost.append(any_of(compare("equal", node, 0), _is_rounded(node)))
        found["under"] = all_of(*lost)
    return found


def _is_tiny(x: Node) -> Node:
    size = _of("abs", x)
    return compare("less", size, 2.0 ** float_format(size.dtype)[1])


def _is_rounded(node: Node) -> Node:
    """Whether a subnormal product or quotient differs from the same at a scale where it has all its digits."""
    result, a, b = (graph.cast(x, x.dtype.accumulator) for x in (node, *node.args))
    scale = graph.constant(2.0**60, result.dtype)
    return _of("not_equal", _of(node.op, _of("multiply", a, scale), b), _of("multiply", result, scale))


def check_cast(source: Node, node: Node, result: Tensor) -> None:
    """`result` is `node`, which is `source` in another dtype."""
    dtype = node.dtype
    source = _of("real", source) if source.dtype.kind == "c" and dtype.kind != "c" else source
    if source.dtype.kind == "f" and dtype.kind in "iu":
        _report("cast", {"invalid": _of("bitwise_invert", _fits(source, dtype))}, result)
    elif source.dtype.kind in "fc" and dtype.kind in "fc" and dtype.real.bits <= source.dtype.real.bits:
        is_changed = _of("not_equal", graph.cast(node, source.dtype), source)
        found = {
            "over": all_of(_of("bitwise_invert", _of("isfinite", node)), _of("isfinite", source)),
            "under": all_of(_is_tiny(node), is_changed),
        }
        _report("cast", found, result)
    elif source.dtype.kind in "iu" and dtype.kind == "f" and dtype.bits <= 16:
        _report("cast", {"over": _of("bitwise_invert", _of("isfinite", node))}, result)


def _fits(x: Node, dtype: DType) -> Node:
    """Whether a float is in the range of the integers that NumPy converts it by. Narrower ones wrap without a word."""
    x, half = graph.cast(x, x.dtype.accumulator), 2.0**63 if dtype is uint32 or dtype.bits == 64 else 2.0**31
    above = _of("less_equal", graph.constant(-half, x.dtype), _of("trunc", x))
    return all_of(above, compare("less", x, 2 * half if dtype is uint64 else half))


def check_number(number: Any, converted: Node, device: Device) -> None:
    """A Python number that became the operand `converted` may have overflowed on the way."""
    if number.__class__ is float and converted.dtype.kind in "fc" and converted.dtype.real is not float64:
        is_finite = compare("equal", number_node(number * 0, converted.dtype), 0)  # it may be an argument of jit
        with checking(device) as checks:
            add_errors(checks, "cast", {"over": all_of(_of("isinf", converted), is_finite)})


def check_accumulation(
    name: str, result: Tensor, operands: Iterable[Node], total: Callable[..., Node], multiplies: bool = False
) -> None:
    """For a reduction, scan or product. `total` is its like that only adds up positive floats, one for each operand.

    Given ones in the place of finite numbers, it tells which elements of `result` a NaN or an infinity has reached.
    """
    node, operands = result.node, list(operands)
    if node.dtype.kind not in "fc" or not node.size:
        return
    reached = total(*map(_class_of, operands))
    was_finite = _of("isfinite", reached)
    found = non_finite(node, _of("isnan", reached), was_finite)
    found["over"] = all_of(_of("bitwise_invert", _of("isfinite", node)), was_finite)  # two may have met, as a NaN
    if multiplies:
        zeros = total(*[graph.cast(compare("equal", x, 0), float32) for x in operands])
        found["under"] = all_of(_is_tiny(node), compare("equal", zeros, 0))
    _report(name, found, result)


def _class_of(x: Node) -> Node:
    """1, infinity or NaN."""
    if x.dtype.kind not in "fc":
        return graph.constant(1, float32, x.shape)
    one, infinity, nan = (graph.constant(value, float32) for value in (1, math.inf, math.nan))
    return where(_of("isfinite", x), one, where(_of("isnan", x), nan, infinity))


def summed(parts: Sequence[Node]) -> Node:
    return functools.reduce(functools.partial(_of, "add"), parts)
