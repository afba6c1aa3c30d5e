"""What NumPy's elementwise functions take besides their operands: `out`, `where`, `dtype`, and methods."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any

from ..ir.dtypes import as_dtype, bool_
from ..tensor.checks import only_where
from ..tensor.promotion import NUMBERS, can_cast, promote
from ..tensor.tensor import Tensor, write
from . import eager
from .conversion import asarray
from .operands import common_device, require_broadcastable, tensors


def store(name: str, result: Tensor, out: Tensor) -> Tensor:
    """Give `out` the elements of `result`. It keeps its shape, and its dtype, which must be of their kind or wider."""
    if result.dtype is not out.dtype:
        if not can_cast(result.dtype, out.dtype, "same_kind"):
            raise TypeError(f"{name}: a result of dtype {result.dtype} does not fit in {out.dtype}")
        result = result.astype(out.dtype)
    if result.shape != out.shape:
        raise ValueError(f"{name}: a result of shape {result.shape} does not fit in {out.shape}")
    common_device(name, (result, out))
    if not (out._cell.loop and eager.assign(out._cell, (), result)):
        write(out, result.node)
    return out


def writable(name: str, out: Any) -> Tensor:
    """The tensor that a function is asked to change."""
    if type(out) is not Tensor:
        raise TypeError(f"{name} can write only to a tensor, not to a {type(out).__name__}")
    return out


def takes_out(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Add NumPy's `out`: a tensor that is given the result, and returned.

    By position it follows the function's own positional parameters, and the keyword-only ones follow it.
    """
    code = inspect.unwrap(function).__code__
    count = sys.maxsize if code.co_flags & inspect.CO_VARARGS else code.co_argcount
    later = "out", *code.co_varnames[code.co_argcount :][: code.co_kwonlyargcount]

    @functools.wraps(function)
    def with_out(*args: Any, **keywords: Any) -> Tensor:
        if count < len(args) <= count + len(later):
            return with_out(*args[:count], **dict(zip(later, args[count:])), **keywords)
        out = keywords.pop("out", None)
        result = function(*args, **keywords)
        return result if out is None else store(function.__name__, result, writable(function.__name__, out))

    return with_out


class Ufunc:
    """An elementwise function. Where `where` is false, the result has the elements of `out`, or else zeros."""

    __name__: str
    pickled: tuple[Any, ...] | None = None
    """What makes it again, if it is not found by its name."""

    def __init__(self, function: Callable[..., Tensor]) -> None:
        functools.update_wrapper(self, function)
        self.function, self.nin = function, inspect.unwrap(function).__code__.co_argcount

    def __repr__(self) -> str:
        return f"<elementwise function {self.__name__}>"

    def __reduce__(self) -> str | tuple[Any, ...]:
        return self.pickled or self.__name__

    def __call__(self, *operands: Any, out: Any = None, where: Any = True, dtype: Any = None) -> Tensor:
        if len(operands) == self.nin and out is None and where is True and dtype is None:
            return self.function(*operands)
        name = self.__name__
        if len(operands) == self.nin + 1 and out is None:
            operands, out = operands[:-1], operands[-1]
        if len(operands) != self.nin:
            raise TypeError(f"{name} takes {self.nin} operand{'s' * (self.nin > 1)}, and {len(operands)} were given")
        if out is not None:
            out = writable(name, out[0] if type(out) is tuple and len(out) == 1 else out)
        device = common_device(name, (*operands, out, where))
        mask = asarray(where, device=device)
        with only_where(asarray(mask, bool_).node):
            result = self.function(*operands) if dtype is None else self._in_dtype(operands, dtype)
        result = asarray(result, device=device)
        if mask.dtype is not bool_ and not isinstance(where, (list, *NUMBERS)):
            raise TypeError(f"{name}: where holds bools, not {mask.dtype}")
        xp = result.__array_namespace__()
        if out is None:
            return result if where is True else xp.where(mask, result, False)
        require_broadcastable(name, result.shape, out.shape)
        result = store(name, xp.broadcast_to(result, out.shape), Tensor(out.node, device))
        return store(name, result if where is True else xp.where(mask, result, out), out)

    def _in_dtype(self, operands: tuple[Any, ...], dtype: Any) -> Tensor:
        dtype, found = as_dtype(dtype), tensors(self.__name__, operands)
        if dtype is bool_ and (result := self.function(*operands)).dtype is bool_:
            return result
        for x, given in zip(found, operands):
            is_weak_integer = given.__class__ is int and dtype.kind == "u"
            if not is_weak_integer and not can_cast(x.dtype, dtype, "same_kind"):
                raise TypeError(f"{self.__name__}: an operand of dtype {x.dtype} does not fit in {dtype}")
        result = self.function(*(asarray(x, dtype, device=found[0].device) for x in operands))
        if result.dtype is not promote(dtype):
            raise TypeError(f"{self.__name__} cannot give {dtype}")
        return result

    @takes_out
    def reduce(self, x: Any, /, axis: Any = 0, dtype: Any = None, **keywords: Any) -> Tensor:
        """Join the elements along an axis, for the functions that are associative."""
        return self._method("reduce")(self, x, axis, dtype, **keywords)

    @takes_out
    def accumulate(self, x: Any, /, axis: int = 0, dtype: Any = None) -> Tensor:
        """Join the elements up to each position of an axis, for the functions that are associative."""
        return self._method("accumulate")(self, x, axis, dtype)

    @takes_out
    def outer(self, x1: Any, x2: Any, /) -> Tensor:
        """The function of each element of `x1` and each of `x2`."""
        return self._method("outer")(self, x1, x2)

    def at(self, x: Tensor, indices: Any, values: Any, /) -> None:
        """Change `x` at `indices`, once for each time that an index occurs: for `add` and `subtract`."""
        self._method("at")(self, writable(f"{self.__name__}.at", x), indices, values)

    def _method(self, name: str) -> Callable[..., Tensor]:
        from .numpy_functions import methods  # they are written on the modules that import this one

        if self.nin != 2:
            raise ValueError(f"{self.__name__}.{name} needs a function of two operands")
        return getattr(methods, name)  # type: ignore[no-any-return]
