"""Interval analysis: the least and the greatest value of a node, which shows that most checks can never fail."""

from __future__ import annotations

import functools
import itertools
import math
import operator
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ..ir import views
from ..ir.dtypes import DType, round_to
from ..ir.graph import Node, Number
from ..ir.walk import walk
from .numbers import TracedNumber
from .promotion import integer_range

Interval = tuple[Any, Any]
"""It holds every element that is not NaN. Bools are 0 and 1."""

_MOST_STEPS = 2**50
"""A loop that long would take two weeks at a step a nanosecond."""
_MOST_DRIFT = 16
_SMALL = 2**30
_SIZES: tuple[Interval, ...] = ((-_SMALL, _SMALL),)
_SIGNS: tuple[Interval, ...] = ((1, _SMALL), (2.0**-100, _SMALL), (-_SMALL, -1), (0, _SMALL), *_SIZES)
"""What a number that changes between the calls of `jit` is taken to lie in. Outside it, the function is traced anew."""

_counts: weakref.WeakKeyDictionary[Node, Node] = weakref.WeakKeyDictionary()
_starts: weakref.WeakKeyDictionary[Node, Node] = weakref.WeakKeyDictionary()


_known: weakref.WeakKeyDictionary[Node, Interval] = weakref.WeakKeyDictionary()


def note(node: Node, low: int, high: int) -> None:
    """What holds of an integer for a reason that its graph does not show."""
    before = _known.get(node, (low, high))
    _known[node] = max(low, before[0]), min(high, before[1])


def noted(node: Node) -> Interval | None:
    return _known.get(node)


def count_of(step: Node) -> Node | None:
    return _counts.get(step)


def first_step() -> float:
    """The serial of the oldest step that is noted."""
    return min((step.serial for step in _counts), default=math.inf)


def note_step(step: Node, count: Node) -> None:
    """The placeholder `step` counts from 0 to less than `count`."""
    _counts[step] = count


def note_state(state: Node, initial: Node, result: Node) -> None:
    """The placeholder `state` of a loop starts as `initial`. If it only counts, as in `k + 1`, it cannot get far."""
    drifts: dict[Node, float] = {state: 0}
    for node in walk([result], stop=lambda x: x.op not in ("add", "subtract", "where")):
        if node.op == "where":
            drifts[node] = max(drifts.get(x, math.inf) for x in node.args[1:])
        elif node.op in ("add", "subtract"):
            before, change = node.args[::-1] if node.op == "add" and node.args[1] in drifts else node.args
            if before in drifts:
                drifts[node] = drifts[before] + max(map(abs, interval(change)))
    if drifts.get(result, math.inf) <= _MOST_DRIFT:
        _starts[state] = initial


def interval(node: Node) -> Interval:
    return _intervals([node], _SIZES)[node]


def possible(conditions: Sequence[Node]) -> list[Node]:
    """Those of some bool nodes that may have an element which is true."""
    for classes in ((), _SIZES, _SIGNS):  # the less that is assumed of the numbers, the more calls a trace serves
        found = _intervals(conditions, classes, guards=False)
        if classes:
            _intervals([x for x in conditions if not found[x][1]], classes)
        conditions = [x for x in conditions if found[x][1]]
    return list(conditions)


def _intervals(roots: Sequence[Node], classes: Sequence[Interval], guards: bool = True) -> dict[Node, Interval]:
    """Without `guards` they are only what would follow from assuming the `classes`."""
    found: dict[Node, Interval] = {}
    for node in walk(roots, stop=lambda x: x.op not in _RULES):
        if node.op in _RULES and "c" not in (node.dtype.kind, node.args[-1].dtype.kind):
            found[node] = _fitted(_RULES[node.op](node, *[found[x] for x in node.args]), node.dtype)
        else:
            found[node] = _fitted(_of_leaf(node, classes, guards), node.dtype)
        if _known and (known := _known.get(node)):
            found[node] = max(found[node][0], known[0]), min(found[node][1], known[1])
    return found


def _of_leaf(node: Node, classes: Sequence[Interval], guards: bool) -> Interval | None:
    if node.dtype.kind == "c":
        return None
    if node.kind == "constant":
        return node.value.item(), node.value.item()
    if node.kind == "iota":
        return tuple(node.attr.bounds)
    if node in _counts:
        return 0, min(max(_intervals([_counts[node]], classes, guards)[_counts[node]][1] - 1, 0), _MOST_STEPS)
    if node in _starts:
        low, high = _intervals([_starts[node]], classes, guards)[_starts[node]]
        return low - _MOST_DRIFT * _MOST_STEPS, high + _MOST_DRIFT * _MOST_STEPS
    if not isinstance(node.attr, Number):
        return None
    number = node.attr.value
    if type(number) is not TracedNumber:
        return number, number
    found = next(((low, high) for low, high in classes if low <= number.value <= high), None)
    if found is not None and guards:
        number.assume(*found)
    return found


def _fitted(found: Interval | None, dtype: DType) -> Interval:
    """The interval in a dtype, which may round or wrap. None is unknown."""
    if dtype.kind in "fc":
        if found is None or math.isnan(found[0]) or math.isnan(found[1]):
            return -math.inf, math.inf
        return tuple(round_to([float(x) for x in found], dtype).tolist())
    lowest, highest = (0, 1) if dtype.kind == "b" else integer_range(dtype)
    if found is None or not lowest <= found[0] <= found[1] <= highest:
        return lowest, highest
    return int(found[0]), int(found[1])


def _at_corners(function: Callable[..., Any], *operands: Interval) -> Interval | None:
    """For a function that only rises or only falls with each operand, while the others stay."""
    try:
        values = [function(*corner) for corner in itertools.product(*operands)]
    except (ArithmeticError, ValueError):
        return None
    return None if any(x != x for x in values) else (min(values), max(values))


def _monotonic(function: Callable[..., Any]) -> Callable[..., Interval | None]:
    return lambda node, *operands: _at_corners(function, *operands)


def _quotient(function: Callable[..., Any], node: Node, a: Interval, b: Interval) -> Interval | None:
    if not b[0] <= 0 <= b[1]:
        return _at_corners(function, a, b)
    return None if node.dtype.kind == "f" else (-max(map(abs, a)), max(map(abs, a)))


def _remainder(node: Node, a: Interval, b: Interval) -> Interval:
    """That of floats may round to the divisor."""
    gap = int(node.dtype.kind != "f")
    return min(b[0] + gap, 0), max(b[1] - gap, 0)


def _power(node: Node, a: Interval, b: Interval) -> Interval | None:
    """Floats have a margin, since a device rounds their powers in its own way."""
    if a[0] <= 0 and b[0] < 0:
        return None
    found = _at_corners(math.pow, _magnitude(node, a), b)
    if found is None:
        return None
    return found[0] * (1 - 1e-6) if a[0] >= 0 else -found[1] * (1 + 1e-6), found[1] * (1 + 1e-6)


def _magnitude(node: Node, a: Interval) -> Interval:
    return max(a[0], -a[1], 0), max(-a[0], a[1])


def _shift(function: Callable[..., Any], node: Node, a: Interval, b: Interval) -> Interval | None:
    return _at_corners(function, a, b) if 0 <= b[0] <= b[1] < node.dtype.bits else None


def _and(node: Node, a: Interval, b: Interval) -> Interval | None:
    tops = [high for low, high in (a, b) if low >= 0]
    return (0, min(tops)) if tops else None


def _or(node: Node, a: Interval, b: Interval) -> Interval:
    top = 1 << max(x.bit_length() for x in (*a, *b))
    return 0 if min(a[0], b[0]) >= 0 else -top, top - 1


def _cast(node: Node, a: Interval) -> Interval | None:
    return None if node.dtype.kind == "b" or (node.args[0].dtype.kind == "f" and node.dtype.kind != "f") else a


_RULES: Mapping[str, Callable[..., Interval | None]] = {
    "add": _monotonic(operator.add),
    "subtract": _monotonic(operator.sub),
    "multiply": _monotonic(operator.mul),
    "negative": _monotonic(operator.neg),
    "minimum": _monotonic(min),
    "maximum": _monotonic(max),
    "sqrt": _monotonic(math.sqrt),
    "round": _monotonic(round),
    "divide": functools.partial(_quotient, operator.truediv),
    "floor_divide": functools.partial(_quotient, operator.floordiv),
    "remainder": _remainder,
    "pow": _power,
    "abs": _magnitude,
    "bitwise_left_shift": functools.partial(_shift, operator.lshift),
    "bitwise_right_shift": functools.partial(_shift, operator.rshift),
    "bitwise_and": _and,
    "bitwise_or": _or,
    "bitwise_xor": _or,
    "less": lambda node, a, b: (0, a[0] < b[1]),
    "less_equal": lambda node, a, b: (0, a[0] <= b[1]),
    "equal": lambda node, a, b: (0, a[0] <= b[1] and b[0] <= a[1]),
    "isinf": lambda node, a: (0, math.isinf(a[0]) or math.isinf(a[1])),
    "where": lambda node, condition, a, b: (min(a[0], b[0]), max(a[1], b[1])),
    "guarded": lambda node, condition, a, b: (min(a[0], b[0]), max(a[1], b[1])),
    "needed": lambda node, mask, a: a,
    "seldom": lambda node, a: a,
    "irregular": lambda node, a: a,
    "cast": _cast,
    "view": lambda node, a: None if views.is_padded(node) else a,
}
"""From a node and the intervals of its arguments to its own. A comparison is never sure to hold: NaN fails them all."""
