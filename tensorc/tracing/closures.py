"""A function that is called later than its line ran, and must still find its variables as they were then."""

from __future__ import annotations

import dis
import functools
import types
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from ..tensor import context
from ..tensor.numbers import TracedNumber
from ..tensor.tensor import Tensor
from .bytecode import names_in
from .state import MISSING, Slot, closure_slots


class _Variable:
    def __init__(self, slot: Slot) -> None:
        self.slot = slot
        self.is_live = False
        """Such a function assigns to it, so each must see what the last has left there."""


_variables: weakref.WeakValueDictionary[Slot, _Variable] = weakref.WeakValueDictionary()


class Closure:
    """It keeps the values of the globals and outer variables that the function itself names."""

    def __init__(self, function: Callable[..., Any], traced: list[Any]) -> None:
        """It adds to `traced` the numbers that are known only when the graph runs, for each call to give."""
        if isinstance(function, types.MethodType):
            self._function: Any = types.MethodType(function.__func__, _original(function.__self__))
        else:
            self._function = _original(function)
        self._values: dict[_Variable, Any] = {}
        self._numbers: list[_Variable] = []
        for variable in _named_by(function) if type(function) is types.FunctionType else ():
            x = variable.slot.get()
            is_traced = type(x) is TracedNumber or (type(x) is Tensor and x._is_traced())
            if is_traced and (type(x) is TracedNumber or x._is_weak) and not variable.is_live:
                self._numbers.append(variable)
                traced.append(x)
            self._values[variable] = MISSING if is_traced or variable.is_live else _original(x)

    def __call__(self, numbers: Sequence[Any], args: Sequence[Any]) -> Any:
        now = {variable: variable.slot.get() for variable in self._values}
        then = self._values | dict(zip(self._numbers, numbers))
        stale = {x.slot: value for x, value in then.items() if not (value is now[x] or value is MISSING or x.is_live)}
        try:
            return _called_with(self._function, stale, args) if stale else self._function(*args)
        finally:
            for variable, value in now.items():  # by a function that it has called
                variable.is_live |= variable.slot.get() is not value


def _original(x: Any) -> Any:
    """`jit` traces on copies of the lists and objects among its arguments."""
    scope = context.tracing.get()
    while scope is not None:
        x, scope = scope.original(x) if scope.original else x, scope.outer
    return x


def _named_by(function: types.FunctionType) -> list[_Variable]:
    scope, names = function.__globals__, names_in(function.__code__)
    own = [Slot(scope, name, name) for name in sorted(names.variables) if name in scope or name in names.assigned]
    found = [_variables.setdefault(slot, _Variable(slot)) for slot in (*closure_slots(function), *own)]
    for variable in found:
        variable.is_live |= variable.slot.label in names.assigned | _assigned_cells(function.__code__)
    return found


@functools.lru_cache(1024)
def _assigned_cells(code: types.CodeType) -> frozenset[str]:
    own = {x.argval for x in dis.get_instructions(code) if x.opname in ("STORE_DEREF", "DELETE_DEREF")}
    inner = [_assigned_cells(x) for x in code.co_consts if type(x) is types.CodeType]
    return frozenset(own.union(*inner).intersection(code.co_freevars))


def _called_with(function: types.FunctionType, values: dict[Slot, Any], args: Sequence[Any]) -> Any:
    """Call a copy that has these values, so that no other code sees them."""
    cells = tuple(types.CellType(values[slot]) if slot in values else slot.holder for slot in closure_slots(function))
    shared = function.__globals__
    own = {slot.key: value for slot, value in values.items() if slot.holder is shared}
    scope = shared | own if own else shared
    copy = types.FunctionType(function.__code__, scope, function.__name__, function.__defaults__, cells)
    copy.__kwdefaults__ = function.__kwdefaults__
    try:
        return copy(*args)
    finally:
        shared.update({name: scope[name] for name in names_in(function.__code__).assigned if name in scope})
