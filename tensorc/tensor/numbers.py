"""Scalars as nodes: constants, and under `jit`, arguments whose arithmetic is replayed on the host at each call."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..errors import TraceError
from ..ir import graph
from ..ir.dtypes import DType, as_dtype, float32, float64, round_to
from ..ir.graph import Node
from ..ir.walk import post_order
from .context import mark_traced, user_line
from .promotion import NUMBERS, integer_range
from .tensor import Tensor


def convert(dtype: DType, number: Any) -> Any:
    """The Python number that `number` is once it has `dtype`. An integer out of range is an `OverflowError`."""
    if type(number) is float and (dtype is float32 or dtype is float64):
        return ctypes.c_float(number).value if dtype is float32 else number
    if dtype.kind in "iuf" and isinstance(number, complex):
        raise TypeError(f"the complex number {number} cannot become {dtype}")
    if dtype.kind in "iu" and not isinstance(number, np.generic):
        lowest, highest = integer_range(dtype)
        if not lowest <= int(number) <= highest:
            raise OverflowError(f"the Python number {number} is out of bounds for {dtype}")
        return int(number)
    return round_to(float(number) if isinstance(number, int) else number, dtype).item()


@functools.lru_cache(maxsize=1024, typed=True)
def _constant(name: str, number: Any) -> Node:
    dtype = as_dtype(name)
    return graph.constant(np.array(convert(dtype, number), dtype.dtype), dtype)


def number_node(number: Any, dtype: DType) -> Node:
    """A 0-d node that holds a scalar."""
    if type(number) is TracedNumber:
        return number.tape.node(number, dtype)
    equality_hides_signs = type(number) is not int and not (type(number) is float and number)
    return (_constant.__wrapped__ if equality_hides_signs else _constant)(dtype.name, number)


def argument_node(number: Any, dtype: DType) -> Node:
    """The same for a scalar that no kernel should be specialised to, such as a count of steps."""
    if type(number) is TracedNumber:
        return number.tape.node(number, dtype)
    return graph.scalar(graph.Number(convert(dtype, number)), dtype)


class GuardFailed(Exception):
    """The scalars of this call would have taken the traced function another way."""


def within(low: Any, high: Any, value: Any) -> None:
    """A guard that only spares checks: the results are the same without it."""
    if not low <= value <= high:
        raise GuardFailed


class Tape:
    """What a traced function did with its scalar arguments. Each step's result takes the next slot."""

    def __init__(self, numbers: Sequence[Any]) -> None:
        self.arguments = [TracedNumber(self, slot, number) for slot, number in enumerate(numbers)]
        self.steps: list[tuple[Callable[..., Any], list[int]]] = []
        self.slots: dict[Node, int] = {}
        """Where `replay` leaves the value of each scalar node."""
        self.assumed: set[tuple[int, Any, Any]] = set()
        self._nodes: dict[tuple[int, str], Node] = {}
        self.pinned: set[int] = set()
        """The arguments that the trace holds for only one value of."""
        self.has_ended = False

    def _require_own(self, *operands: Any) -> None:
        if self.has_ended or any(type(x) is TracedNumber and x.tape is not self for x in operands):
            file, line = user_line()
            raise TraceError(f"{file}:{line} uses a number that escaped from a jitted function; return it from there")

    def record(self, function: Callable[..., Any], *operands: Any) -> TracedNumber:
        self._require_own(*operands)
        traced = [x if type(x) is TracedNumber else self.record(functools.partial(_same, x)) for x in operands]
        try:
            value = function(*[x.value for x in traced])
        except Exception as error:  # the function may catch it, and go another way
            self.steps.append((functools.partial(_guard_error, type(error), function), [x.slot for x in traced]))
            raise
        self.steps.append((function, [x.slot for x in traced]))
        return TracedNumber(self, len(self.arguments) + len(self.steps) - 1, value)

    def sources(self, slot: int) -> set[int]:
        """The arguments that a slot is computed from."""
        count = len(self.arguments)
        return {x for x in post_order([slot], lambda x: self.steps[x - count][1] if x >= count else ()) if x < count}

    def slot_of(self, number: TracedNumber) -> int:
        self._require_own(number)
        return number.slot

    def node(self, number: TracedNumber, dtype: DType) -> Node:
        self._require_own()
        key = number.slot, dtype.name
        if key not in self._nodes:
            converted = self.record(functools.partial(convert, dtype), number)
            self._nodes[key] = mark_traced(graph.scalar(graph.Number(converted), dtype))
            self.slots[self._nodes[key]] = converted.slot
        return self._nodes[key]


def replay(steps: Sequence[tuple[Callable[..., Any], list[int]]], numbers: list[Any]) -> list[Any]:
    """Every slot's value for other arguments, or `GuardFailed`."""
    values = numbers.copy()
    at = values.__getitem__
    for function, slots in steps:
        values.append(function(*map(at, slots)) if slots else function())
    return values


def _same(x: Any) -> Any:
    return x


def guard(expected: str, value: Any) -> None:
    if repr(value) != expected:  # unlike ==, this tells the zeros apart and matches NaN
        raise GuardFailed


def _guard_error(kind: type[Exception], function: Callable[..., Any], *values: Any) -> None:
    with contextlib.suppress(kind):
        function(*values)
        raise GuardFailed


class TracedNumber:
    """A scalar argument of `jit`, or arithmetic on some. Code that needs its value gets it, under a guard."""

    __slots__ = ("slot", "tape", "value")

    def __init__(self, tape: Tape, slot: int, value: Any) -> None:
        self.tape, self.slot, self.value = tape, slot, value

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """`isinstance` takes it for the number that it stands for."""
        return type(self.value)

    def specialise(self) -> Any:
        """The value, which the trace then holds for alone."""
        self.tape.record(functools.partial(guard, repr(self.value)), self)
        return self.value

    def pin(self) -> Any:
        """The same, for all the arguments that it is computed from."""
        for slot in sorted(self.tape.sources(self.slot) - self.tape.pinned):
            self.tape.arguments[slot].specialise()
            self.tape.pinned.add(slot)
        return self.value

    def assume(self, low: Any, high: Any) -> None:
        """Let the trace hold only for values in this interval."""
        if (self.slot, low, high) not in self.tape.assumed:
            self.tape.assumed.add((self.slot, low, high))
            self.tape.record(functools.partial(within, low, high), self)

    def __pow__(self, other: Any) -> Any:
        return self._power(self, other) if isinstance(other, NUMBERS) else NotImplemented

    def __rpow__(self, other: Any) -> Any:
        return self._power(other, self) if isinstance(other, NUMBERS) else NotImplemented

    def _power(self, base: Any, exponent: Any) -> TracedNumber:
        result = self.tape.record(operator.pow, base, exponent)
        self.tape.record(type, result).specialise()  # 2 ** -1 is a float, and (-1.0) ** 0.5 is complex
        return result

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return operator.floordiv(self, other), operator.mod(self, other)

    def __rdivmod__(self, other: Any) -> tuple[Any, Any]:
        return operator.floordiv(other, self), operator.mod(other, self)

    def __round__(self, digits: int | None = None) -> TracedNumber:
        return self.tape.record(round, self, digits)

    def __format__(self, specification: str) -> str:
        return format(self.specialise(), specification)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        return np.array(self.specialise(), dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **keywords: Any) -> Any:
        if method == "__call__" and ufunc.nout == 1 and not keywords and all(isinstance(x, NUMBERS) for x in inputs):
            return self.tape.record(ufunc, *inputs)
        if any(type(x) is Tensor for x in (*inputs, *keywords.get("out", ()))):
            return NotImplemented  # the tensor's turn, which need not know this number's value
        return getattr(ufunc, method)(*map(concrete, inputs), **keywords)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name in ("real", "imag"):
            return self.tape.record(operator.attrgetter(name), self)
        found = getattr(self.value, name)
        return found if name in ("dtype", "shape", "ndim") else getattr(self.specialise(), name)


def concrete(x: Any) -> Any:
    """`x`, or if it is a traced number, its value."""
    return x.specialise() if type(x) is TracedNumber else x


def known(x: Any) -> Any:
    """`x`, or if it is a traced number that can have only one value, that."""
    return x.value if type(x) is TracedNumber and x.tape.sources(x.slot) <= x.tape.pinned else x


def _replayed(function: Callable[..., Any], reflected: bool = False, decided: bool = False) -> Callable[..., Any]:
    def method(self: TracedNumber, *others: Any) -> Any:
        if not all(isinstance(other, NUMBERS) for other in others):
            return NotImplemented
        if function is operator.index and self.slot < len(self.tape.arguments):
            return operator.index(self.pin())
        result = self.tape.record(function, *((*others, self) if reflected else (self, *others)))
        return result.specialise() if decided else result

    return method


def _define_operators() -> None:
    """Arithmetic stays traced. Comparisons and conversions give plain values, and guard those, not the operands."""
    methods = {}
    for name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "lshift", "rshift", "and", "or", "xor"):
        methods[name] = _replayed(getattr(operator, f"__{name}__"))
        methods[f"r{name}"] = _replayed(getattr(operator, f"__{name}__"), reflected=True)
    for function in (operator.neg, operator.pos, operator.abs, operator.invert, math.floor, math.ceil, math.trunc):
        methods[function.__name__] = _replayed(function)
    comparisons = (operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne)
    for decision in (*comparisons, operator.index, bool, int, float, complex, hash, str, repr):
        methods[decision.__name__] = _replayed(decision, decided=True)
    for name, method in methods.items():
        setattr(TracedNumber, f"__{name}__", method)


_define_operators()
