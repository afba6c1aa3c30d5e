"""What a traced function did with its numbers, as formulas that mean the same in C and in Python.

A number that goes through anything else, such as a shape or `math.exp`, is fixed at the value that it was given.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..ir.dtypes import DType
from ..tensor.numbers import convert, guard, replay, within
from ..tensor.promotion import integer_range

Parts = tuple[str, ...]
"""The formula of a real number, or the two of a complex one."""
_TEMPLATES: dict[Callable[..., Any], str] = {
    operator.add: "({} + {})",
    operator.sub: "({} - {})",
    operator.mul: "({} * {})",
    operator.truediv: "(1.0 * {} / {})",
    operator.neg: "(-{})",
    operator.pos: "{}",
    operator.and_: "({} & {})",
    operator.rshift: "({} >> {})",
    operator.lt: "({} < {})",
    operator.le: "({} <= {})",
    operator.gt: "({} > {})",
    operator.ge: "({} >= {})",
    operator.eq: "({} == {})",
    operator.ne: "({} != {})",
    bool: "({} != 0)",
}
_PLAIN = (int, float, np.int64, np.float64)
_LONGEST = 1000


class Formulas(NamedTuple):
    values: list[Any]
    """Each slot of the tape, for the given numbers."""
    parts: list[Parts | None]
    """None for a slot that never changes."""
    conditions: list[str]
    """What must hold of the numbers for the function to take the way that was traced."""


def translate(
    steps: Sequence[tuple[Callable[..., Any], list[int]]], numbers: list[Any], names: Sequence[Parts | None]
) -> Formulas:
    values, names = replay(steps, numbers), list(names)
    while True:
        parts, sources, conditions = list(names), [{slot} for slot in range(len(names))], []
        for function, slots in steps:
            sources.append({source for slot in slots for source in sources[slot]})
            operands = [parts[slot] for slot in slots]
            if not any(operands) or _is_settled(function, operands, [values[slot] for slot in slots]):
                parts.append(None)
            elif getattr(function, "func", None) is guard and isinstance(values[slots[0]], (bool, np.bool_)):
                conditions += [text if values[slots[0]] else f"({text} == 0)" for text in operands[0] or ()]
                parts.append(None)
            elif spelled := _spell(function, operands, [values[slot] for slot in slots]):
                parts.append(spelled)
                conditions += _range(function, spelled[0], values[slots[0]])
            else:
                break
        else:
            return Formulas(values, parts, list(dict.fromkeys(conditions)))
        names = [None if slot in sources[-1] else name for slot, name in enumerate(names)]


def _is_settled(function: Any, operands: list[Parts | None], values: list[Any]) -> bool:
    """Whether it is a comparison with a bound that no integer of C passes, or one that only spares checks."""
    if getattr(function, "func", None) is within:
        return True
    is_bound = function in (operator.lt, operator.ge) and operands[1] is None
    return is_bound and all(type(x) is int for x in values) and not -(2**63) < values[1] < 2**64


def _spell(function: Any, operands: list[Parts | None], values: list[Any]) -> Parts | None:
    if getattr(function, "func", None) is convert:
        return _converted(operands[0] or (), values[0], function.args[0])
    if function in (int, operator.index) and isinstance(values[0], (int, np.integer)):
        return operands[0]
    if function not in _TEMPLATES or not all(type(x) in _PLAIN for x in values):
        return None
    if function is operator.rshift and (operands[1] or values[1] > 63):
        return None
    texts = [operand[0] if operand else _literal(value) for operand, value in zip(operands, values)]
    text = _TEMPLATES[function].format(*texts) if all(texts) else ""
    return (text,) if 0 < len(text) <= _LONGEST else None


def _converted(parts: Parts, value: Any, dtype: DType) -> Parts | None:
    """A launch casts its arguments as C does, which knows no 16-bit floats."""
    if dtype.kind in "iu":
        return parts if isinstance(value, (int, np.integer)) else None
    return (*parts, "0.0")[: dtype.parts] if dtype.kind != "b" and dtype.real is dtype.register else None


def _range(function: Any, text: str, value: Any) -> list[str]:
    """Python refuses an int that a dtype cannot hold, where C would wrap it."""
    if getattr(function, "func", None) is not convert or function.args[0].kind not in "iu" or type(value) is not int:
        return []
    lowest, highest = integer_range(function.args[0])
    if text.endswith(f" & {highest})"):
        return []
    return [f"({text} >= {lowest})"] * (lowest > -(2**63)) + [f"({text} <= {highest})"] * (highest < 2**63 - 1)


def _literal(value: Any) -> str:
    if isinstance(value, float):
        text = repr(float(value)) if math.isfinite(value) else ""
    else:
        text = str(value) if abs(int(value)) < 2**63 else ""
    return f"({text})" if text.startswith("-") else text
