"""What a `for` goes through, as a number of rounds and the item of any one of them."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..ir import graph
from ..ir.extents import guarded
from ..ops.conversion import asarray
from ..ops.ragged.array import Ragged, size_of
from ..ops.ragged.positions import as_linear, steps
from ..runtime.devices import resolve
from ..tensor.checks import checking
from ..tensor.linear import Linear, chosen, is_negative, larger, linear, number, smaller
from ..tensor.numbers import TracedNumber, known
from ..tensor.tensor import Tensor

Count = Any
"""An int, a traced number, a `Linear` with atoms, or None for no end. It may be negative."""


class Rounds(NamedTuple):
    count: Callable[[], Count]  # type: ignore[assignment]
    item: Callable[[Linear], Any]
    plain: Callable[[], Iterable[Any]]
    """What Python would have gone through."""
    numbers: tuple[TracedNumber, ...] = ()
    """The arguments of `jit` that its count follows from."""
    arrays: tuple[Any, ...] = ()
    """Those that its items are read from. The body may write to them by other names."""

    def pin(self) -> bool:
        """Let the trace hold for this count alone. It tells whether that is news."""
        open_ = [x for x in self.numbers if type(known(x)) is TracedNumber]
        for x in open_:
            x.pin()
        return bool(open_)

    def after_first(self) -> Rounds:
        def count() -> Count:
            return None if (before := self.count()) is None else before - 1

        return self._replace(
            count=count, item=lambda k: self.item(k + 1), plain=lambda: itertools.islice(self.plain(), 1, None)
        )


def as_rounds(x: Any) -> Rounds | None:
    if type(x) is Rounds:
        return x
    if type(x) is range:
        return _range(x.start, x.stop, x.step) if max(abs(x.start), abs(x.stop)) < 2**62 else None
    if type(x) is Ragged:
        return Rounds(lambda: _simplest(size_of(x.extents[0])), lambda k: x[_number(k)], lambda: x, arrays=(x,))
    if (type(x) is Tensor or (type(x) is np.ndarray and x.dtype.kind in "biufc")) and x.ndim:
        arrays = (x,) * (type(x) is Tensor)
        return Rounds(lambda: len(x), lambda k: (asarray(x) if k.terms else x)[_number(k)], lambda: x, (), arrays)
    return None


def plain(x: Any) -> Any:
    return x.plain() if type(x) is Rounds else x


def iterating(function: Any, otherwise: Callable[..., Any]) -> Callable[..., Any]:
    """A call at the head of a `for`. It gives `Rounds` where it can."""
    rule = next((rule for known, rule in _RULES if function is known), None)

    def call(*args: Any, **keywords: Any) -> Any:
        found = rule(*args, **keywords) if rule and set(keywords) <= {"start", "step"} and len(args) <= 32 else None
        return found or otherwise(*map(plain, args), **keywords)

    return call


def _number(x: Linear) -> Any:
    return Tensor(x.node(), resolve(), weak=True) if x.terms else x.offset


def _simplest(x: Linear) -> Count:
    return x if x.terms else x.offset


def _as_form(count: Count) -> Linear:
    return count if type(count) is Linear else as_linear(count)


def _is_traced(x: Any) -> bool:
    return type(x) is Tensor and x._is_traced()


def _range(*given: Any) -> Rounds | None:
    if not 1 <= len(given) <= 3 or not all(isinstance(x, (int, np.integer, Tensor)) for x in given):
        return None
    bounds = [x if _is_traced(x) or type(x) is TracedNumber else operator.index(x) for x in given]
    start, stop, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    step = step.pin() if type(step) is TracedNumber else step
    if type(step) is not Tensor and not step:
        return None
    start, stop = (x.tape.record(operator.index, x) if type(x) is TracedNumber else x for x in (start, stop))

    def count() -> Count:
        if not any(map(_is_traced, (start, stop, step))):
            distance = known(stop) - known(start)
            return distance if step == 1 else -(-distance // step)
        first, last, pace = map(as_linear, (start, stop, step))
        if pace.least() <= 0 <= pace.greatest():
            with checking(resolve()) as checks:
                checks.add(graph.elementwise("equal", pace.node(), number(0)), ValueError, "range() has a step of zero")
        is_back = is_negative(pace)
        low, high = chosen(is_back, last, first), chosen(is_back, first, last)
        found = steps(high - low, larger(chosen(is_back, pace * -1, pace), Linear(1)))
        if (high - low).least() < -(2**62) and found.terms:  # the difference might wrap round
            is_some = graph.elementwise("less", low.node(), high.node())
            return Linear(0, {guarded(is_some, found.node()): 1})
        return _simplest(found)

    def item(k: Linear) -> Any:
        first = as_linear(start) if type(start) is not Tensor else linear(graph.cast(start.node, number(0).dtype))
        if type(step) is not Tensor:
            return _number(first + k * operator.index(step))
        return _number(first + linear(graph.elementwise("multiply", k.node(), as_linear(step).node())))

    numbers = tuple(x for x in (start, stop) if type(x) is TracedNumber)
    return Rounds(count, item, lambda: range(start, stop, step), numbers)


def _counting(start: Any = 0, step: Any = 1) -> Rounds | None:
    each = _range(start, 0, step) if type(step) is int else None
    return each and Rounds(lambda: None, each.item, lambda: itertools.count(start, step))


def _reversed(x: Any) -> Rounds | None:
    own = as_rounds(x)
    return own and own._replace(
        item=lambda k: own.item(_as_form(own.count()) - k - 1), plain=lambda: reversed(plain(x))
    )


def _enumerate(x: Any, start: Any = 0) -> Rounds | None:
    both_ = _zip(_counting(start), x)
    return both_ and both_._replace(plain=lambda: enumerate(plain(x), start))


def _zip(*given: Any) -> Rounds | None:
    parts = list(filter(None, map(as_rounds, given)))
    if not parts or len(parts) < len(given):
        return None

    def count() -> Count:
        counts = [n for x in parts if (n := x.count()) is not None]
        if any(type(n) is Linear for n in counts):
            return _simplest(functools.reduce(smaller, map(_as_form, counts)))
        return min(counts, default=None)

    def item(k: Linear) -> tuple[Any, ...]:
        return tuple(x.item(k) for x in parts)

    numbers, arrays = tuple(n for x in parts for n in x.numbers), tuple(y for x in parts for y in x.arrays)
    return Rounds(count, item, lambda: zip(*(x.plain() for x in parts)), numbers, arrays)


def _product(*given: Any) -> Rounds | None:
    """Of ranges whose lengths are known."""
    parts = list(filter(None, map(as_rounds, given)))
    if not parts or len(parts) < len(given) or any(type(x) not in (range, Rounds) for x in given):
        return None
    for x in parts:
        x.pin()
    sizes = [x.count() for x in parts]
    if not all(type(n) is int and n > 0 for n in sizes):
        return None

    def item(k: Linear) -> tuple[Any, ...]:
        return tuple(x.item(at) for x, at in zip(parts, _digits(k, sizes)))

    return Rounds(lambda: math.prod(sizes), item, lambda: itertools.product(*(x.plain() for x in parts)))


def _digits(k: Linear, sizes: Sequence[int]) -> Iterator[Linear]:
    for axis, size in enumerate(sizes):
        digit = _number(k) // math.prod(sizes[axis + 1 :]) % size
        yield linear(digit.node) if type(digit) is Tensor else Linear(digit)


def _indices(*shape: Any) -> Rounds | None:
    sizes = shape[0] if len(shape) == 1 and type(shape[0]) is tuple else shape
    return _product(*map(_range, sizes))


_RULES: tuple[tuple[Any, Callable[..., Rounds | None]], ...] = (
    (range, _range),
    (reversed, _reversed),
    (enumerate, _enumerate),
    (zip, _zip),
    (itertools.count, _counting),
    (itertools.product, _product),
    (np.ndindex, _indices),
)
