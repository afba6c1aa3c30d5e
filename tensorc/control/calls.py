"""What a call under `jit` runs: a user's function is converted first, and some of Python's take traced numbers."""

from __future__ import annotations

import dis
import functools
import types
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

import tensorc as tc

from ..ops.dispatch import strong
from ..ops.ragged import functions as ragged
from ..ops.ragged.array import is_traced
from ..ops.ufuncs import Ufunc
from ..tensor import context
from ..tensor.tensor import Tensor
from ..tracing.containers import Author, author
from . import conversion, math_functions, numbers, regions, source
from .session import current, origin_of

_WITH_EFFECTS = frozenset(("io", "_io", "logging", "warnings", "_warnings", "time", "posix", "os", "subprocess", "sys"))
_MAKERS = "zeros ones empty full zeros_like ones_like empty_like full_like array eye identity arange linspace ndarray"
_CONVERTED: weakref.WeakKeyDictionary[types.CodeType, tuple[str, types.CodeType | str]] = weakref.WeakKeyDictionary()
"""For a function's code: its file, and the converted code or why there is none."""


def callee(function: Any, packages: bool = False) -> Any:
    """The functions of installed `packages` are converted only if `jit` is given them, or they call their own."""
    session = current.get()
    if session is None or context.tracing.get() is None:
        return function
    kind = type(function)
    if kind is types.FunctionType and author(function.__code__.co_filename) is not Author.PLATFORM:
        return _users(function, packages)
    if kind is types.MethodType and type(function.__self__) is not Ufunc:
        if type(own := function.__self__) is Tensor and function.__func__ is Tensor.item and own._is_traced():
            return lambda *at: numbers.as_python(own[at if len(at) > 1 else at[0]] if at else own)
        return function if (inner := callee(function.__func__, packages)) is function.__func__ else kind(inner, own)
    if kind is functools.partial:
        return functools.partial(callee(function.func, packages), *function.args, **function.keywords)
    module = getattr(function, "__module__", None) or type(getattr(function, "__self__", None)).__module__
    package = module.partition(".")[0] if isinstance(module, str) else ""
    if (
        package == "tensorc"
        and not isinstance(function, type)
        and kind in (types.FunctionType, types.MethodType, Ufunc)
    ):
        return functools.partial(_ours, function)
    if kind in (types.BuiltinFunctionType, type) and function in _replacements():
        return functools.partial(_pythons, function)
    if package == "numpy" and getattr(function, "__name__", "") in _MAKERS.split():
        return functools.partial(_numpys, function)
    if context.is_captured() and (package in _WITH_EFFECTS or any(function is x for x in (print, input, next))):
        problem = f"it calls {getattr(function, '__name__', 'a function')}, which acts on the host"
        raise regions.refusal(problem + ". tc.debug_print prints from compiled code" * (function is print))
    if callable(function) and type(call := kind.__call__) is types.FunctionType and not isinstance(function, type):
        return function if (inner := callee(call, packages)) is call else types.MethodType(inner, function)
    return function


def _users(function: types.FunctionType, packages: bool) -> Any:
    code, session = function.__code__, current.get()
    assert session is not None
    package = function.__globals__.get("__name__", "").partition(".")[0]
    if packages:
        session.packages.add(package)
    if author(code.co_filename) is Author.PACKAGE and package not in session.packages:
        return function
    return _converted(function)


def _converted(function: types.FunctionType) -> Any:
    code, session = function.__code__, current.get()
    if session is None or conversion.FLOW in code.co_freevars:
        return function
    if _CONVERTED.get(code, ("",))[0] != code.co_filename:
        _CONVERTED[code] = code.co_filename, _compiled(function)
    if isinstance(found := _CONVERTED[code][1], str):
        if _has_loop(code):
            session.notes[origin_of(code)] = f"of {code.co_name} is run, since {found}"
        return function
    cells = dict(zip(code.co_freevars, function.__closure__ or ())) | {conversion.FLOW: types.CellType(session.flow)}
    closure = tuple(cells[name] for name in found.co_freevars)
    own = types.FunctionType(found, function.__globals__, function.__name__, function.__defaults__, closure)
    own.__kwdefaults__ = function.__kwdefaults__
    return own


def _compiled(function: types.FunctionType) -> types.CodeType | str:
    tree = source.tree_of(function)
    if tree is None:
        return "its source cannot be found"
    try:
        return conversion.obstacle(tree) or source.compiled(
            conversion.converted(tree), function.__code__, [conversion.FLOW]
        )
    except RecursionError:
        return "its statements nest too deeply"


def _has_loop(code: types.CodeType) -> bool:
    return any("BACKWARD" in step.opname for step in dis.get_instructions(code))


def _ours(function: Any, /, *args: Any, **keywords: Any) -> Any:
    """One that has no rule for ragged tensors may be written on those that do."""
    if rule := ragged.rule_for(function, args, keywords):
        result = rule(*args, **keywords)
    elif type(function) is types.FunctionType and ragged.has_ragged((*args, *keywords.values())):
        result = _on_ragged(function, args, keywords)
    else:
        result = function(*args, **keywords)
    return result if context.in_loop_body.get() else strong(result)


def _on_ragged(function: types.FunctionType, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    try:
        return _converted(function)(*args, **keywords)
    except context.NoValue as error:
        file, line = context.user_line()
        problem = f"{file}:{line}: {function.__name__} needs a fixed shape, and is given a length that depends on data"
        raise context.NoValue(f"{problem}. Keep the shape with tc.where, or do this outside jit", error.nodes) from None


@functools.cache
def _replacements() -> dict[Any, Callable[..., Any]]:
    return numbers.replacements() | math_functions.replacements()


def _pythons(function: Any, /, *args: Any, **keywords: Any) -> Any:
    is_ours = function in numbers.TAKE_ITEMS or any(map(is_traced, args))
    is_ours |= function in (isinstance, type) and bool(args) and type(args[0]) is Tensor
    return (_replacements()[function] if is_ours else function)(*args, **keywords)


def _numpys(function: Any, /, *args: Any, **keywords: Any) -> Any:
    """An array that a program makes with NumPy may be meant for the host, so it is a tensor only in a second try."""
    session = current.get()
    assert session is not None
    session.has_arrays = True
    own: Callable[..., Any] = getattr(tc, function.__name__)
    return ragged.call(own, *args, **keywords) if session.lessons.makes_tensors else function(*args, **keywords)


def indexed(x: Any) -> Any:
    is_table = type(x) in (list, tuple, range, np.ndarray) and current.get() is not None
    return _Table(x) if is_table else x


class _Table:
    """Numbers on the host, which become a tensor for an index that is traced."""

    __slots__ = ("_items",)

    def __init__(self, items: Any) -> None:
        self._items = items

    def __getitem__(self, key: Any) -> Any:
        items, parts = self._items, key if type(key) is tuple else (key,)
        parts = tuple(y for x in parts for y in ((x.start, x.stop, x.step) if type(x) is slice else (x,)))
        if not any(map(is_traced, parts)):
            return items[key]
        if type(items) is np.ndarray:
            is_numeric = items.dtype.kind in "biufc"  # the view is read-only, since a write would miss the array
            return (tc.broadcast_to(tc.asarray(items), items.shape) if is_numeric else items)[key]
        kinds = set(map(type, items))
        if type(key) is Tensor and kinds <= {tuple, list} and len(set(map(len, items))) == 1:
            return tuple(_Table(column)[key] for column in zip(*items))
        if type(key) is not Tensor or key.shape or len(kinds) != 1 or not kinds <= {bool, int, float, complex}:
            return items[key]
        return numbers.as_python(tc.asarray(list(items))[key])
