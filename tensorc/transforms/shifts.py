"""Finds the maxima that only keep exponentials in range, as a softmax's does. Their slope is zero, so none is taken.

Adding d to such a maximum adds a multiple of d to some values, and scales others by a power of exp(d). It is idle if
those effects cancel before they reach a result.
"""

from __future__ import annotations

import heapq
import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

from ..ir import index
from ..ir.graph import Node
from ..ir.partition import SHORT, reduced_length
from ..ir.scalar import Expr
from ..ir.views import is_padded

_EXTREMES = ("max", "min")


class _Effect(NamedTuple):
    scales: bool
    """It multiplies by exp(amount * d). Otherwise it adds amount * d."""
    amount: float
    row: Expr
    """Which of the maximum's elements has the d, in the axes of the value."""


class _UnknownError(Exception):
    """The effect on a value is neither."""


def idle_extremes(nodes: Sequence[Node], results: Collection[Node]) -> set[Node]:
    """Among `nodes`, arguments first. That of a short row costs little, and cancels the rounding of the others'."""
    extremes = [x for x in nodes if x.kind == "pick" and _is_plain(x.args[0], _EXTREMES) and x.dtype.kind == "f"]
    extremes = [x for x in extremes if reduced_length(x.args[0]) > SHORT]
    readers: dict[Node, list[int]] = {}
    for place, node in enumerate(nodes if extremes else ()):
        for arg in node.args:
            readers.setdefault(arg, []).append(place)

    def is_idle(extreme: Node) -> bool:
        effects = {extreme: _Effect(False, 1, index.flatten(index.axes(extreme.shape), extreme.shape))}
        waiting = sorted(readers.get(extreme, ()))
        while waiting:
            if (node := nodes[heapq.heappop(waiting)]) in effects:
                continue
            try:
                effect = _effect(node, [effects.get(arg) for arg in node.args])
            except _UnknownError:
                return False
            if effect and effect.amount:
                effects[node] = effect
                for place in readers.get(node, ()):
                    heapq.heappush(waiting, place)
        return effects.keys().isdisjoint(results)

    return set(filter(is_idle, extremes))


def _require(holds: object) -> None:
    if not holds:
        raise _UnknownError


def _is_plain(node: Node, names: Sequence[str]) -> bool:
    return node.kind == "reduce" and node.op in names and len(node.args) == 2 and node.args[1].kind == "constant"


def _moved(effect: _Effect, source: Node, at: Sequence[Expr | None]) -> _Effect:
    """For a value that reads `source` at this index. None is an axis that it sums over."""
    pairs = list(zip(index.axes(source.shape), at))
    _require(all(var not in effect.row.free for var, place in pairs if place is None))
    (row,) = index.substitute([effect.row], {var: place for var, place in pairs if place is not None})
    return effect._replace(row=row)


def _effect(node: Node, effects: list[_Effect | None]) -> _Effect | None:
    (place, effect), *others = [(place, x) for place, x in enumerate(effects) if x]
    source, axes = node.args[place], index.axes(node.shape)
    if node.kind == "map":
        _require(all(other.row is effect.row for _, other in others))
        return _of_map(node, effects, effect)
    _require(not others)
    if node.kind == "pick":
        return effect
    if node.kind == "view" and not is_padded(node):
        return _moved(effect, source, node.attr)
    _require(effect.scales)
    if node.kind == "contract":
        return _moved(effect, source, (axes[0], None, axes[2]) if place else (*axes[:2], None))
    _require(_is_plain(node, ("sum",)) and node.args[1].value == 0)
    kept = iter(axes)
    return _moved(effect, source, [None if axis in node.attr.axes else next(kept) for axis in range(len(source.shape))])


def _of_map(node: Node, effects: list[_Effect | None], effect: _Effect) -> _Effect | None:
    op, amounts = node.op, [x.amount if x else 0 for x in effects]
    constants = [float(x.value) for x in node.args if x.kind == "constant" and x.dtype.kind == "f"]
    _require(all(x.scales == effect.scales for x in effects if x))
    if op in ("isfinite", "isinf", "isnan") or (op == "equal" and any(_is_fixed(effect, x) for x in constants)):
        return None
    if op in ("cast", "narrow", "materialise") and node.dtype.kind == "f":
        return effect
    if op == "where":
        is_kept = effects[1] == effects[2] or any(_is_fixed(effect, x) for x in constants)
        _require(is_kept or (constants and _replaces_the_degenerate(node, effect)))
        return effect
    if op == ("log" if effect.scales else "exp"):
        return effect._replace(scales=not effect.scales)
    sign = -1 if op in ("subtract", "divide") else 1
    if op in (("multiply", "divide") if effect.scales else ("add", "subtract")):
        return effect._replace(amount=amounts[0] + sign * amounts[1])
    if effect.scales:
        _require(op == "negative" or (op in ("add", "subtract") and amounts[0] == amounts[1]))
        return effect
    _require(op == "negative" or (constants and (op == "multiply" or (op == "divide" and effects[0] and constants[0]))))
    return effect._replace(amount=effect.amount * (constants[0] ** sign if constants else -1))


def _is_fixed(effect: _Effect, number: float) -> bool:
    """Whether the effect leaves this number as it is."""
    return number == 0 if effect.scales else math.isinf(number)


def _replaces_the_degenerate(where: Node, effect: _Effect) -> bool:
    """Whether it puts a constant in the place of an infinite maximum or of an empty sum, where no slope is defined."""
    test, yes, no = where.args
    if test.op == "equal" and no in test.args:
        return any(x.kind == "constant" and _is_fixed(effect, float(x.value)) for x in test.args)
    return test.args == ((yes,) if test.op == "isfinite" else (no,) if test.op in ("isinf", "isnan") else None)
