# mypy: disable-error-code="misc"
"""A ragged tensor's operators and methods."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

import tensorc as tc

from .. import dispatch, operands
from . import functions, indexing
from .array import Ragged


def _operator(name: str, reflected: bool = False) -> Callable[..., Any]:
    def method(self: Ragged, *others: Any) -> Any:
        if not all(isinstance(x, (Ragged, *operands.ACCEPTED)) for x in others):
            return NotImplemented
        return functions.call(getattr(tc, name), *((*others, self) if reflected else (self, *others)))

    return method


def _operators(name: str) -> tuple[Callable[..., Any], ...]:
    forward = _operator(name)
    return forward, _operator(name, True), lambda self, other: functions.store(name, forward(self, other), self)


def _method(name: str) -> Callable[..., Any]:
    return lambda self, *args, **keywords: functions.call(getattr(tc, name), self, *args, **keywords)


class Methods:
    __array_priority__ = 200

    def __array_ufunc__(self: Ragged, ufunc: np.ufunc, method: str, *inputs: Any, **keywords: Any) -> Any:
        return dispatch.array_ufunc(ufunc, method, inputs, keywords)

    def __array_function__(self: Ragged, function: Any, types: Any, args: Any, keywords: dict[str, Any]) -> Any:
        return dispatch.array_function(function, (), args, keywords)

    def __array_namespace__(self: Ragged, /, *, api_version: str | None = None) -> Any:
        return tc

    __add__, __radd__, __iadd__ = _operators("add")
    __sub__, __rsub__, __isub__ = _operators("subtract")
    __mul__, __rmul__, __imul__ = _operators("multiply")
    __truediv__, __rtruediv__, __itruediv__ = _operators("divide")
    __floordiv__, __rfloordiv__, __ifloordiv__ = _operators("floor_divide")
    __mod__, __rmod__, __imod__ = _operators("remainder")
    __pow__, __rpow__, __ipow__ = _operators("pow")
    __matmul__, __rmatmul__, __imatmul__ = _operators("matmul")
    __and__, __rand__, __iand__ = _operators("bitwise_and")
    __or__, __ror__, __ior__ = _operators("bitwise_or")
    __xor__, __rxor__, __ixor__ = _operators("bitwise_xor")
    __lshift__, __rlshift__, __ilshift__ = _operators("bitwise_left_shift")
    __rshift__, __rrshift__, __irshift__ = _operators("bitwise_right_shift")
    __lt__, __gt__, __le__, __ge__ = map(_operator, ("less", "greater", "less_equal", "greater_equal"))
    __eq__, __ne__ = map(_operator, ("equal", "not_equal"))
    __neg__, __pos__, __abs__, __invert__ = map(_operator, ("negative", "positive", "abs", "bitwise_invert"))

    __getitem__, __setitem__ = indexing.select, indexing.assign

    sum, prod, max, min, any, all = map(_method, ("sum", "prod", "max", "min", "any", "all"))
    mean, var, std, cumsum, cumprod = map(_method, ("mean", "var", "std", "cumsum", "cumprod"))
    argmax, argmin, argsort, nonzero = map(_method, ("argmax", "argmin", "argsort", "nonzero"))
    astype, copy, ravel, swapaxes = map(_method, ("astype", "copy", "ravel", "swapaxes"))
    dot, clip, round, conj, conjugate = map(_method, ("dot", "clip", "round", "conj", "conj"))
    T, mT = map(property, map(_method, ("transpose", "matrix_transpose")))

    @property
    def real(self: Ragged) -> Any:
        return Ragged(self.source.real, self.extents, self.places)

    @property
    def imag(self: Ragged) -> Any:
        return Ragged(self.source.imag, self.extents, self.places)

    def flatten(self: Ragged) -> Any:
        return self.ravel().copy()

    def reshape(self: Ragged, shape: Any, *rest: Any) -> Any:
        return functions.call(tc.reshape, self, (shape, *rest) if rest else shape)

    def transpose(self: Ragged, axes: Any = None, *rest: int) -> Any:
        return functions.call(tc.transpose, self, (axes, *rest) if rest else axes)

    def fill(self: Ragged, value: Any) -> None:
        self[...] = value

    def sort(self: Ragged, axis: int = -1, kind: str | None = None) -> None:
        self[...] = functions.call(tc.sort, self, axis)


for _name, _member in vars(Methods).items():
    if _name not in ("__module__", "__dict__", "__weakref__", "__doc__", "__hash__"):
        setattr(Ragged, _name, _member)
