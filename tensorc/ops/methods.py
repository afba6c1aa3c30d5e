# mypy: disable-error-code="misc"
"""A tensor's operators and NumPy's methods. They are written on the operations, so they join `Tensor` from here."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

import numpy as np

from ..interop import borrowing, lending, pickling, pytorch, scipy_sparse
from ..runtime.device import Array
from ..tensor import context, promotion
from ..tensor.tensor import Axes, Tensor, as_array, realize_all
from . import (
    assignment,
    bits,
    conversion,
    creation,
    dispatch,
    eager,
    elementwise,
    indexing,
    manipulation,
    mixed_integers,
    operands,
    products,
    python_numbers,
    reductions,
    sparse,
    ufuncs,
)
from .ragged import functions as ragged_functions
from .ragged import indexing as ragged_indexing
from .ragged import methods as _ragged_methods  # noqa: F401 - it gives ragged tensors theirs
from .ragged.array import Ragged

_FEW_ROWS = 16
"""Unpacking so many rows, as in `a, b = x`, leaves a tensor lazy."""

_Operator = Callable[[Tensor, Any], Tensor]


def _operator(name: str, reflected: bool = False) -> _Operator:
    function: Callable[..., Tensor] = products.matmul if name == "matmul" else getattr(elementwise, name).function

    def method(self: Tensor, other: Any, modulus: None = None) -> Any:
        if modulus is not None:
            return NotImplemented
        if type(other) is not Tensor and (not isinstance(other, operands.ACCEPTED) or isinstance(other, np.matrix)):
            return _with_foreign(name, function, self, other, reflected)
        if self._is_weak and python_numbers.is_python_number(other):
            return python_numbers.operate(name, function, *((other, self) if reflected else (self, other)))
        pair = (other, self) if reflected else (self, other)
        if not self.shape and (mixed_integers.is_mixed(self) or mixed_integers.is_mixed(other)):
            return mixed_integers.checked(name, function(*pair), *pair)
        return function(*pair)

    return method


def _with_foreign(name: str, function: Callable[..., Tensor], x: Tensor, other: Any, reflected: bool) -> Any:
    """An operator with what may be another library's array. One that takes over NumPy's operators takes ours too."""
    if type(other) is Ragged:
        return NotImplemented
    if scipy_sparse.is_sparse(other):
        if name == "multiply" and not x.shape:
            return other * x.numpy()[()]
        if name == "matmul" or (name == "multiply" and scipy_sparse.multiplies_as_matrix(other)):
            return sparse.sparse_matmul(other, x, on_the_left=reflected)
    if pytorch.is_tensor(other):
        raise pytorch.mixed(name)
    if isinstance(other, np.matrix):
        raise TypeError(f"{name}: * and ** mean products to a numpy.matrix and not to a tensor; use np.asarray(matrix)")
    if other is None and name in ("equal", "not_equal"):
        return creation.full(x.shape, name == "not_equal", device=x.device)
    is_sequence = isinstance(other, Sequence) and not isinstance(other, (str, bytes))
    has_memory = borrowing.has_memory(other)
    if not (has_memory or is_sequence or hasattr(other, "__array__") or hasattr(other, "__array_interface__")):
        return NotImplemented
    if reflected:  # Python also comes here for `other += x`, which would leave `other` as it was
        kind = f"{type(other).__module__}.{type(other).__name__}"
        raise TypeError(f"{name}: a {kind} does not take a tensor; convert one of them, with asarray or from_dlpack")
    override = False if has_memory else getattr(type(other), "__array_ufunc__", False)
    if override is None and name not in ("equal", "not_equal"):
        return NotImplemented
    return getattr(np, name)(x, other) if override else function(x, other)


def _unary_operator(name: str) -> Callable[[Tensor], Tensor]:
    function = getattr(elementwise, name).function

    def method(self: Tensor) -> Any:
        if mixed_integers.is_mixed(self):
            return mixed_integers.checked(name, function(self), self)
        return python_numbers.operate(name, function, self) if self._is_weak else function(self)

    return method


def _operators(name: str) -> tuple[_Operator, _Operator, _Operator]:
    """An operator, its reflection, and its in-place form, which keeps the shape and the dtype.

    A computed 0-d tensor stands for NumPy's scalar, which never changes: `t += 1` makes another.
    """
    forward, label = _operator(name), f"{name} in place"

    def in_place(self: Tensor, other: Any) -> Any:
        if type(other) is Ragged:
            result = ragged_functions.call(getattr(sys.modules["tensorc"], name), self, other)
            return ragged_functions.store(label, result, self) if self.shape else result
        result = forward(self, other)
        if result is NotImplemented:
            return result
        result = result if type(result) is Tensor else conversion.asarray(result, device=self.device)
        return ufuncs.store(label, result, self) if self.shape or _takes_in_place(self, result) else result

    return forward, _operator(name, reflected=True), in_place


def _takes_in_place(x: Tensor, result: Tensor) -> bool:
    """For a 0-d tensor. One that cannot hold the result, as a sum that starts from 0, makes way for it."""
    fits = not result.shape and promotion.can_cast(result.dtype, x.dtype, "same_kind")
    return x._cell.base is not None or (x._cell.is_array and fits)


def _method(name: str) -> Callable[..., Tensor]:
    """The function of this name, as a method."""

    def method(self: Tensor, /, *args: Any, **keywords: Any) -> Any:
        function = getattr(sys.modules["tensorc"], name)
        if context.tracing.get():
            return ragged_functions.call(function, self, *args, **keywords)
        return function(self, *args, **keywords)

    method.__name__, method.__doc__ = name, f"See `tc.{name}`."
    return method


class _Flat:
    """`x.flat`: the elements of a tensor as one row, to read or assign."""

    def __init__(self, tensor: Tensor) -> None:
        self._tensor = tensor

    def __len__(self) -> int:
        return self._tensor.size

    def __getitem__(self, key: Any) -> Tensor:
        return self._tensor.reshape(-1)[key].copy() if isinstance(key, slice) else self._tensor.reshape(-1)[key]

    def __setitem__(self, key: Any, value: Any) -> None:
        row, values = self._tensor.reshape(-1), value
        if isinstance(key, slice) and operands.is_several(value) and (count := len(range(len(row))[key])):
            given = conversion.asarray(value, row.dtype, device=row.device).reshape(-1)  # it repeats, as in NumPy
            values = manipulation.tile(given, -(-count // given.size))[:count] if given.size else row[key]
        row[key] = values
        if row._cell.base is not (self._tensor._cell.base or self._tensor._cell):
            self._tensor[...] = row.reshape(self._tensor.shape)


class _OnTheClass:
    """A special method that reads as False on an instance.

    NumPy looks `__array_ufunc__` up on the class. A masked array asks the instance, and only then heeds priority.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self._function if instance is None else False


class Methods:
    __array_priority__ = 100  # the operators of masked arrays defer to ours, which refuse them

    @_OnTheClass
    def __array_ufunc__(self: Tensor, ufunc: np.ufunc, method: str, *inputs: Any, **keywords: Any) -> Any:
        """NumPy's elementwise functions. They compute on the host, but for `array * tensor` and traced tensors."""
        return dispatch.array_ufunc(ufunc, method, inputs, keywords)

    def __array_function__(
        self: Tensor, function: Any, types: Collection[type], args: tuple[Any, ...], keywords: dict[str, Any]
    ) -> Any:
        """NumPy's other functions. For a traced tensor, tensorc's of the same name takes their place."""
        return dispatch.array_function(function, types, args, keywords)

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any = (), keywords: Any = None) -> Any:
        raise pytorch.refused_by(function)

    def __array_namespace__(self: Tensor, /, *, api_version: str | None = None) -> Any:
        if api_version not in (None, "2021.12", "2022.12", "2023.12", "2024.12", "2025.12"):
            raise ValueError(f"version {api_version!r} of the Array API is not supported")
        return sys.modules["tensorc"]

    def __array__(self: Tensor, dtype: Any = None, copy: bool | None = None) -> Array:
        if (stand_in := scipy_sparse.stand_in_for(sys._getframe().f_back)) is not None:
            return stand_in
        if dtype is not None and copy is not False and conversion.warn_if_complex(self.dtype, np.dtype(dtype)):
            return lending.to_numpy(self.real, dtype, copy)
        return lending.to_numpy(self, dtype, copy)

    def __dlpack__(
        self: Tensor, /, *, stream: Any = None, max_version: Any = None, dl_device: Any = None, copy: bool | None = None
    ) -> Any:
        """The memory, for another library's `from_dlpack`. Its writes show in this tensor, and in no earlier one."""
        return lending.to_dlpack(self, stream, max_version, dl_device, copy)

    def __dlpack_device__(self: Tensor, /) -> tuple[int, int]:
        return self.device.dlpack_device

    @property
    def __cuda_array_interface__(self: Tensor) -> dict[str, Any]:
        """The memory, for CuPy, Numba and PyCUDA. Only tensors on CUDA devices have it."""
        return lending.to_cuda_interface(self)

    def conjugate(self: Tensor) -> Tensor:
        """See `tc.conj`. As in NumPy, the method returns a real tensor itself."""
        return elementwise.conj(self) if self.dtype.kind == "c" else self

    conj = conjugate

    def __round__(self: Tensor, digits: int | None = None) -> Any:
        if self.shape:
            raise TypeError(f"Python's round takes one number, not a tensor of shape {self.shape}; use tc.round")
        if self._is_weak:
            return python_numbers.rounded(self, digits)
        return round(self.item()) if digits is None else elementwise.round(self, digits)

    def __getstate__(self: Tensor) -> dict[str, Any]:
        return pickling.state(self)

    def __setstate__(self: Tensor, state: dict[str, Any]) -> None:
        pickling.restore(self, state)

    def __deepcopy__(self: Tensor, memo: dict[int, Any]) -> Tensor:
        return self.copy()

    # Operators.

    __mul__: _Operator
    __neg__: Callable[[Tensor], Tensor]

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
    __lt__, __gt__ = _operator("less"), _operator("greater")
    __le__, __ge__ = _operator("less_equal"), _operator("greater_equal")
    __eq__, __ne__ = _operator("equal"), _operator("not_equal")  # type: ignore[assignment]

    def __divmod__(self: Tensor, other: Any) -> tuple[Tensor, Tensor]:
        return self // other, self % other

    def __rdivmod__(self: Tensor, other: Any) -> tuple[Tensor, Tensor]:
        return other // self, other % self

    __neg__, __pos__, __abs__, __invert__ = map(_unary_operator, ("negative", "positive", "abs", "bitwise_invert"))

    def __getitem__(self: Tensor, key: Any) -> Tensor:
        cell = self._cell
        if (cell.loop or eager.warm(cell, key)) and (found := eager.select(cell, key)) is not None:
            return found
        selected: Tensor = (ragged_indexing if context.tracing.get() else indexing).select(self, key)
        return selected

    def __setitem__(self: Tensor, key: Any, value: Any) -> None:
        cell = self._cell
        if not ((cell.loop or eager.warm(cell, key)) and eager.assign(cell, key, value)):
            (ragged_indexing if context.tracing.get() else assignment).assign(self, key, value)

    def __iter__(self: Tensor) -> Iterator[Tensor]:
        if len(self) > _FEW_ROWS and not context.tracing.get():
            realize_all([self])  # or each row that is read would compute the tensor again
        return (self[row] for row in range(len(self)))

    def __contains__(self: Tensor, value: Any) -> bool:
        return bool(reductions.any(elementwise.equal(self, value)))

    # NumPy's methods.

    sum, prod, max, min = map(_method, ("sum", "prod", "max", "min"))
    mean, var, std, cumsum, cumprod = map(_method, ("mean", "var", "std", "cumsum", "cumprod"))
    any, all, argmax, argmin = map(_method, ("any", "all", "argmax", "argmin"))
    argsort, nonzero, searchsorted = map(_method, ("argsort", "nonzero", "searchsorted"))
    ravel, squeeze, swapaxes = map(_method, ("ravel", "squeeze", "swapaxes"))
    take, repeat, compress, diagonal, trace = map(_method, ("take", "repeat", "compress", "diagonal", "trace"))
    dot, clip, round = map(_method, ("dot", "clip", "round"))

    @property
    def flat(self: Tensor) -> _Flat:
        return _Flat(self)

    @flat.setter
    def flat(self: Tensor, values: Any) -> None:
        self.flat[:] = values

    def flatten(self: Tensor, order: str = "C") -> Tensor:
        """A copy of the elements, in one row."""
        return manipulation.ravel(self, order).copy()

    @property
    def T(self: Tensor) -> Tensor:
        return manipulation.transpose(self)

    @property
    def mT(self: Tensor) -> Tensor:
        return manipulation.matrix_transpose(self)

    @property
    def real(self: Tensor) -> Tensor:
        return elementwise.real(self)

    @real.setter
    def real(self: Tensor, value: Any) -> None:
        self.real[...] = value

    @property
    def imag(self: Tensor) -> Tensor:
        return elementwise.imag(self)

    @imag.setter
    def imag(self: Tensor, value: Any) -> None:
        if self.dtype.kind != "c":
            raise TypeError(f"a tensor of {self.dtype} has no imaginary part to set")
        self.imag[...] = value

    def astype(self: Tensor, dtype: Any, *, casting: str = "unsafe", copy: bool = True) -> Tensor:
        dtype = float if dtype is None else dtype
        if casting != "unsafe" and not promotion.can_cast(self, dtype, casting):
            raise TypeError(f"astype: {self.dtype} cannot become {dtype} under casting={casting!r}")
        return conversion.astype(self, dtype, copy=copy)

    def view(self: Tensor, dtype: Any) -> Tensor:
        """As `tc.bitcast`, but a view."""
        return bits.bit_view(self, dtype)

    def copy(self: Tensor, order: str = "C") -> Tensor:
        if conversion.is_column_major(order) and self.ndim > 1:
            return conversion.asarray(self, order=order, copy=True)
        copy = eager.copy(self._cell) if self._cell.loop and not self._is_weak else None
        copy = Tensor(self.node, self.device, self._is_weak) if copy is None else copy
        return as_array(copy) if self._cell.is_array or self._cell.base else copy

    __copy__ = copy

    def reshape(
        self: Tensor, shape: int | Sequence[int], /, *rest: int, order: str = "C", copy: bool | None = None
    ) -> Tensor:
        return manipulation.reshape(self, (shape, *rest) if rest else shape, order, copy=copy)  # type: ignore[arg-type]

    def transpose(self: Tensor, axes: Axes = None, /, *rest: int) -> Tensor:
        return manipulation.transpose(self, (axes, *rest) if rest else axes)  # type: ignore[arg-type]

    def fill(self: Tensor, value: Any) -> None:
        """Give every element this value."""
        self[...] = value

    def sort(self: Tensor, axis: int = -1, kind: str | None = None, *, stable: bool | None = None) -> None:
        """Put the elements in order along an axis."""
        self[...] = _method("sort")(self, operator.index(axis), kind)


for _name, _member in vars(Methods).items():
    if _name not in ("__module__", "__dict__", "__weakref__", "__doc__", "__hash__"):
        setattr(Tensor, _name, _member)
