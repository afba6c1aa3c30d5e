"""How many iterations a thread's loops run, as far as a launch's sizes tell."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Sequence

from tensorc.rendering import BLOCK, THREAD, Expr, For, If, Let, Procedure, Scope, Statement, While

_SHIFTS = ("shift_left", "shift_right")
_ARITHMETIC: dict[str, Callable[..., int]] = {
    **{"multiply": operator.mul, "quotient": operator.floordiv, "modulo": operator.mod, "and": operator.and_},
    **{"shift_left": operator.lshift, "shift_right": operator.rshift, "smaller": min, "cast": int},
}


def children(statement: Statement) -> Sequence[Statement]:
    if isinstance(statement, If):
        return statement.body + statement.otherwise
    return statement.body if isinstance(statement, For | While | Scope) else ()


class Trips:
    """Lowering cuts only a range's last part short, so no loop is longer than in the first thread's first turn."""

    def __init__(self, procedure: Procedure) -> None:
        self._counts: dict[int, float] = {}
        self._visit(procedure.body, {**procedure.sizes, BLOCK: 0, THREAD: 0})

    def total(self, statements: Iterable[Statement]) -> float:
        """Infinite if data decide."""
        return sum(
            self._counts.get(id(x), math.inf) * (1 + self.total(x.body))
            if isinstance(x, For | While)
            else self.total(children(x))
            for x in statements
        )

    def _visit(self, statements: Iterable[Statement], outer: dict[Expr, int | None]) -> None:
        known = dict(outer)
        for x in statements:
            if isinstance(x, Let):
                known[x.name] = None if x.mutable else _value(x.value, known)
            elif isinstance(x, For):
                start, stop, step = (None if y is None else _value(y, known) for y in (x.start, x.stop, x.step))
                if start is not None and stop is not None and step:
                    self._counts[id(x)] = abs(stop - start) // step + 1
                known[x.name] = stop if x.descending else start
            if children(x):
                self._visit(children(x), known)


def _value(x: Expr, known: dict[Expr, int | None]) -> int | None:
    if x.op in ("constant", "variable"):
        return known.get(x) if x.op == "variable" else int(x.attr) if x.dtype.kind == "i" else None
    args = [value for arg in x.args if (value := _value(arg, known)) is not None]
    if len(args) < len(x.args) or x.dtype.name != "index":
        return None
    if x.op == "affine":
        return int(x.attr[1] + sum(map(operator.mul, args, x.attr[0])))
    if x.op in ("div", "mod"):
        return int(divmod(args[0], x.attr)[x.op == "mod"])
    is_undefined = (x.op in ("quotient", "modulo") and not args[1]) or (x.op in _SHIFTS and args[1] < 0)
    return _ARITHMETIC[x.op](*args) if x.op in _ARITHMETIC and not is_undefined else None
