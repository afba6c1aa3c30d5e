"""The functions that converted code calls. On values that are known, each does what Python would."""

from __future__ import annotations

import builtins
import contextlib
import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from ..ops.ragged.array import Ragged, is_traced
from ..runtime.devices import resolve
from ..tensor import context
from ..tensor.checks import checking
from ..tensor.tensor import Tensor
from . import iterables
from .branches import branch, truth
from .calls import callee, indexed
from .conditions import negated
from .loops import Loop
from .session import Session, current
from .values import Unsure

__all__ = ["callee", "indexed", "truth"]

Later = Callable[[], Any]
_COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    **{name: getattr(operator, name.lower()) for name in ("Lt", "Gt", "Eq")},
    **{"LtE": operator.le, "GtE": operator.ge, "NotEq": operator.ne, "Is": operator.is_, "IsNot": operator.is_not},
    **{"In": lambda x, items: _is_among(x, items), "NotIn": lambda x, items: not_(_is_among(x, items))},
}


def _session() -> Session | None:
    return current.get() if context.tracing.get() else None


def _nothing() -> None:
    pass


def if_(test: Any, yes: Later, no: Later | None, dead: Sequence[str]) -> None:
    if type(test := truth(test)) is not bool:
        branch(test, yes, no or _nothing, [yes, no] if no else [yes], dead)
    elif side := yes if test else no:
        side()


def for_(iterable: Any, body: Callable[[Any], None], stop: str | None, dead: Sequence[str]) -> None:
    Loop(_session(), body, None, stop, dead).over(iterable)


def while_(test: Later, body: Later, stop: str | None, dead: Sequence[str]) -> None:
    Loop(_session(), body, test, stop, dead).repeat(truth(test()))


def iterating(function: Any) -> Any:
    return iterables.iterating(function, callee(function)) if _session() else function


def fold(function: Any, name: str, items: Any, looping: Callable[[Any], Any], generating: Callable[[Any], Any]) -> Any:
    """A call of `sum` or its kin on a generator."""
    if function is getattr(builtins, name) and _session() and iterables.as_rounds(items):
        return looping(items)
    return callee(function)(generating(iterables.plain(items)))


def choose(test: Any, yes: Later, no: Later) -> Any:
    return branch(test, yes, no, [yes, no])


def and_(first: Any, second: Later, *rest: Later) -> Any:
    return branch(
        first, lambda: and_(second(), *rest) if rest else second(), lambda: _as_test(first, False), [second, *rest]
    )


def or_(first: Any, second: Later, *rest: Later) -> Any:
    return branch(
        first, lambda: _as_test(first, True), lambda: or_(second(), *rest) if rest else second(), [second, *rest]
    )


def _as_test(x: Any, holds: bool) -> Any:
    """A Python bool is known on each side of its own test."""
    return holds if type(x) is Tensor and x._is_weak and x.dtype.kind == "b" else x


def not_(x: Any) -> Any:
    return not x if type(x := truth(x)) is bool else Tensor(negated(x.node), x.device, weak=True)


def compare(kinds: Sequence[str], left: Any, right: Later, *rest: Later) -> Any:
    """A chain, such as `0 <= i < n`."""
    holds = _COMPARISONS[kinds[0]](left, value := right())
    return and_(holds, functools.partial(compare, kinds[1:], value, *rest)) if rest else holds


def _is_among(x: Any, items: Any) -> Any:
    if is_traced(items) or (is_traced(x) and type(items) is Tensor):
        return truth((items == x).any())
    if not is_traced(x) or type(items) not in (tuple, list, set, frozenset, range):
        return x in items
    if type(items) is range and x.dtype.kind in "iu":
        steps = sorted((items[0], items[-1])) if items else (1, 0)
        return truth((x >= steps[0]) & (x <= steps[1]) & ((x - items.start) % items.step == 0))
    return functools.reduce(operator.or_, (truth(x == item) for item in items), False)


def read(value: Any) -> Any:
    """A variable that a loop or a branch assigns."""
    if type(value) is not Unsure:
        return value
    if value.problem is None:
        with checking(resolve()) as checks:
            message = f"the variable {value.label!r} is not set on the path that was taken"
            checks.add(negated(value.is_set), UnboundLocalError, message)
    return returned(value)


def returned(value: Any) -> Any:
    """The function's result, which every path sets."""
    if type(value) is Unsure and value.problem:
        raise context.NoValue(value.problem)
    return value.value if type(value) is Unsure else value


class _Shown(str):
    def __format__(self, specification: str) -> str:
        return str(self)

    __repr__ = str.__str__


def shown(value: Any, source: str) -> Any:
    """In the message of an exception, a value that is not known yet is shown as its code."""
    return _Shown(f"{{{source}}}") if type(value) is Ragged or is_traced(value) else value


@contextlib.contextmanager
def handling() -> Iterator[None]:
    """The body of a `try`. Its errors that depend on data come too late for its handlers, unless loops are run."""
    if _session() is None:
        yield
        return
    with checking(resolve()) as checks:
        first = len(checks.errors)
        yield
        checks.errors[first:] = [x._replace(kind=functools.partial(_doubtful, x.kind)) for x in checks.errors[first:]]


def _doubtful(kind: Callable[[str], Exception], message: str) -> Exception:
    error = kind(message)
    error.add_note("Under jit this is found only when the kernels run, too late for the try around it. Use an if.")
    error.is_doubtful = True  # type: ignore[attr-defined]
    return error
