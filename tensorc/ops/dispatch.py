"""NumPy's own functions, called with tensors: `__array_ufunc__` and `__array_function__`.

On known values NumPy computes, on the host, so every function and keyword of its works and gives what it always gives.
A traced tensor has no values, and goes to tensorc's function of the same name.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from ..errors import TraceError
from ..tensor import context
from ..tensor.tensor import Tensor
from .ragged import functions as ragged

_OPERATORS = frozenset(
    (
        *(np.add, np.subtract, np.multiply, np.divide, np.floor_divide, np.remainder, np.divmod, np.power, np.matmul),
        *(np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.left_shift, np.right_shift),
        *(np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal),
    )
)
"""`array * tensor` arrives as one of these, and gives a tensor, as `tensor * array` does."""
_WRITERS = {np.copyto: "dst", np.put: "a", np.place: "arr", np.putmask: "a", np.fill_diagonal: "a"}
_WRITERS |= {np.put_along_axis: "arr", np.nan_to_num: "x"}
"""They change their first argument, which has this name."""
_EXTENSIONS = ("linalg", "fft")
"""The modules of NumPy that tensorc has too."""
_PLAIN = np.empty(0)
"""Its `__array_function__` runs NumPy's own code."""

Keywords = dict[str, Any]


def array_ufunc(ufunc: np.ufunc, method: str, inputs: tuple[Any, ...], keywords: Keywords) -> Any:
    """See `Tensor.__array_ufunc__`."""
    name = ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}"
    own = _counterpart(ufunc.__name__) if getattr(np, ufunc.__name__, None) is ufunc else None
    own = own if method == "__call__" else getattr(own, method, None)
    is_operator = ufunc in _OPERATORS and method == "__call__" and not keywords
    if own and is_operator and isinstance(inputs[0], (np.ndarray, np.generic)):
        return ragged.call(own, *inputs)
    targets = inputs[:1] if method == "at" else keywords.get("out", ())
    is_traced = _is_traced((*inputs, *keywords.values()))
    if is_traced:
        _require_tensors(name, targets)
    if own and is_traced:
        keywords = keywords | {"out": targets[0]} if len(keywords.get("out", ())) == 1 else keywords
        return strong(ragged.call(own, *inputs, **keywords))
    with _on_host_only(name):
        return _on_host(getattr(ufunc, method), inputs, keywords, targets)


def array_function(function: Any, types: Collection[type], args: tuple[Any, ...], keywords: Keywords) -> Any:
    """See `Tensor.__array_function__`."""
    if not all(issubclass(kind, (Tensor, np.ndarray)) for kind in types):
        return NotImplemented
    if function in (np.shares_memory, np.may_share_memory) and all(type(x) is Tensor for x in args[:2]):
        return _overlap(*args[:2])
    if function in (np.result_type, np.can_cast):
        return function(*[x.dtype.dtype if type(x) is Tensor else x for x in args], **keywords)
    name, given, targets = function.__name__, (*args, *keywords.values()), _targets(function, args, keywords)
    own = _counterpart(name, function.__module__)
    is_traced = _is_traced(given)
    if is_traced:
        _require_tensors(name, targets)
    if own and (is_traced or not any(True for _ in _tensors_in(given))):  # the second is a call with like=tensor
        args, keywords = _translated(function, own, args, keywords)
        return strong(ragged.call(own, *args, **keywords))
    with _on_host_only(f"{function.__module__}.{name}"):
        if targets:
            return _on_host(function, args, keywords, targets)
        return _PLAIN.__array_function__(function, (np.ndarray,), args, keywords)


def _counterpart(name: str, module: str = "numpy") -> Any:
    namespace = sys.modules["tensorc"]
    if module not in ("numpy", "numpy.lib.stride_tricks"):
        package, _, extension = module.partition(".")
        if package != "numpy" or extension not in _EXTENSIONS:
            return None
        namespace = getattr(namespace, extension)
    return getattr(namespace, name) if name in namespace.__all__ else None


def _targets(function: Any, args: tuple[Any, ...], keywords: Keywords) -> tuple[Any, ...]:
    """The arguments that a call writes to."""
    if function is np.nan_to_num and (args[1] if len(args) > 1 else keywords.get("copy", True)):
        return ()
    place, name = (0, _WRITERS[function]) if function in _WRITERS else (_place_of_out(function), "out")
    target = args[place] if place is not None and place < len(args) else keywords.get(name)
    return () if target is None else (target,)


@functools.cache
def _place_of_out(function: Any) -> int | None:
    try:
        names = inspect.getfullargspec(inspect.unwrap(function)).args
    except TypeError:  # before NumPy 2.4, those that are written in C have no signature
        names = ["a", "b", "out"] if function is np.dot else []
    return names.index("out") if "out" in names else None


def _tensors_in(values: Iterable[Any]) -> Iterator[Tensor]:
    for x in values:
        if type(x) is Tensor:
            yield x
        elif isinstance(x, (list, tuple)):
            yield from _tensors_in(x)


def _is_traced(values: Sequence[Any]) -> bool:
    if context.tracing.get() is None:
        return False
    return ragged.has_ragged(values) or any(x._is_traced() for x in _tensors_in(values))


def _require_tensors(name: str, targets: Iterable[Any]) -> None:
    if any(isinstance(x, np.ndarray) for x in targets):
        file, line = context.user_line()
        raise TraceError(
            f"{file}:{line}: {name} would write a traced tensor, which has no values yet, into a NumPy array. "
            "Make that array a tensor, with tc.asarray or tc.zeros, or write a = a + x for a += x."
        )


def strong(result: Any) -> Any:
    """NumPy's functions give its own scalars for Python's numbers."""
    return Tensor(result.node, result.device) if type(result) is Tensor and result._is_weak else result


def _translated(function: Any, own: Any, args: tuple[Any, ...], keywords: Keywords) -> tuple[tuple[Any, ...], Keywords]:
    """NumPy's arguments for tensorc's function: its operands by position, the rest by name, and no defaults."""
    try:
        bound = inspect.signature(function).bind(*args, **keywords)
    except ValueError:  # before NumPy 2.4, those that are written in C have no signature
        return args, keywords
    theirs, ours = bound.signature.parameters, inspect.signature(own).parameters.values()
    operands = sum(x.kind is x.POSITIONAL_ONLY for x in ours)
    if any(x.kind is x.VAR_POSITIONAL for x in (*theirs.values(), *ours)):
        operands = len(bound.args)
    named = dict(zip(list(theirs)[operands:], bound.args[operands:])) | bound.kwargs
    return bound.args[:operands], {
        name: x for name, x in named.items() if not (name in theirs and _is_default(x, theirs[name].default))
    }


def _is_default(value: Any, default: Any) -> bool:
    return value is default or (type(value) is str and value == default)


@contextlib.contextmanager
def _on_host_only(name: str) -> Iterator[None]:
    try:
        yield
    except TraceError as error:
        raise TraceError(f"{name} is not part of tensorc, so it runs on the host: {error}") from None


def _on_host(function: Callable[..., Any], args: tuple[Any, ...], keywords: Keywords, targets: Iterable[Any]) -> Any:
    """Call it with arrays in the place of tensors. It writes to copies of the `targets`, which are then assigned."""
    written = {id(x): (x, x.numpy()) for x in targets if type(x) is Tensor}

    def as_array(x: Any) -> Any:
        if type(x) in (list, tuple):
            return type(x)(map(as_array, x))
        return x if type(x) is not Tensor else written[id(x)][1] if id(x) in written else np.asarray(x)

    result = function(*as_array(args), **{name: as_array(x) for name, x in keywords.items()})
    for x, array in written.values():
        x[...] = array
    tensors = {id(array): x for x, array in written.values()}
    return tuple(tensors.get(id(x), x) for x in result) if type(result) is tuple else tensors.get(id(result), result)


def _overlap(x: Tensor, y: Tensor) -> bool:
    """Whether a write to one could change the other. A copy may have the same memory until then, and does not count."""
    (a, first), (b, second) = ((each._cell.base or each._cell, each._cell.layout) for each in (x, y))
    if a is b:
        return {first.part, second.part} != {"real", "imag"} and first.may_overlap(second)
    return bool(a.still_shared() or b.still_shared()) and np.shares_memory(np.asarray(x), np.asarray(y))
