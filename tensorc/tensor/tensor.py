"""The lazy tensor: a node of the graph, and the device that will compute it."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ..ir import graph
from ..ir.dtypes import DType
from ..ir.graph import Node
from ..ir.index import Shape
from ..runtime import execute
from ..runtime.device import Array, Buffer, Device
from ..runtime.devices import resolve
from ..tracing import pytree
from . import context
from .limits import require_shape
from .settling import MAX_DEPTH, shortened

_FEW_ROWS = 16
"""Unpacking so many rows, as in `a, b = x`, leaves a tensor lazy."""

Axes = int | Sequence[int] | None
_Operator = Callable[["Tensor", Any], "Tensor"]


def _operator(name: str, reflected: bool = False) -> _Operator:
    def method(self: Tensor, other: Any) -> Any:
        if not isinstance(other, operands.ACCEPTED):
            return NotImplemented
        function = products.matmul if name == "matmul" else getattr(elementwise, name).function
        if self._is_weak and python_numbers.is_python_number(other):
            return python_numbers.operate(name, function, *((other, self) if reflected else (self, other)))
        return function(other, self) if reflected else function(self, other)

    return method


def _unary_operator(name: str) -> Callable[[Tensor], Tensor]:
    def method(self: Tensor) -> Any:
        function = getattr(elementwise, name).function
        return python_numbers.operate(name, function, self) if self._is_weak else function(self)

    return method


def _operators(name: str) -> tuple[_Operator, _Operator, _Operator]:
    """An operator, its reflection, and its in-place form, which keeps the shape and the dtype.

    A 0-d tensor stands for NumPy's scalar, which never changes: `t += 1` makes another.
    """
    forward, label = _operator(name), f"{name} in place"

    def in_place(self: Tensor, other: Any) -> Any:
        result = forward(self, other)
        return result if result is NotImplemented or not self.shape else ufuncs.store(label, result, self)

    return forward, _operator(name, reflected=True), in_place


def _method(name: str) -> Callable[..., Tensor]:
    """The function of this name, as a method."""

    def method(self: Tensor, /, *args: Any, **keywords: Any) -> Any:
        return getattr(sys.modules["tensorc"], name)(self, *args, **keywords)

    method.__name__, method.__doc__ = name, f"See `tc.{name}`."
    return method


class _Flat:
    """`x.flat`: the elements of a tensor as one row, to read or assign."""

    def __init__(self, tensor: Tensor) -> None:
        self._tensor = tensor

    def __len__(self) -> int:
        return self._tensor.size

    def __getitem__(self, key: Any) -> Tensor:
        return self._tensor.ravel()[key]

    def __setitem__(self, key: Any, value: Any) -> None:
        self._tensor[...] = indexing.updated(self._tensor.ravel(), key, value).reshape(self._tensor.shape)


class Tensor:
    """An array whose elements are computed when they are first read. Make one with `tc.asarray`.

    Tensors are values: `x += 1` and `x[0] = 1` give `x` new contents, and what was made from it keeps the old ones.

    >>> import tensorc as tc
    >>> x = tc.asarray([1.0, 2.0], device="reference")
    >>> (x * x + 1).numpy()
    array([2., 5.])
    """

    __slots__ = ("__weakref__", "_is_slice", "_is_weak", "device", "node")
    _is_slice: bool  # set only where NumPy would have given a window to write through
    __module__ = "tensorc"  # the name that pickles hold
    __array_priority__ = 100  # NumPy's operators defer to ours

    def __init__(self, node: Node, device: Device, weak: bool = False) -> None:
        self.node = node
        self.device = device
        self._is_weak = weak  # it stands for a Python number, such as a loop's counter, and promotes as one

    @property
    def shape(self) -> Shape:
        return self.node.shape

    @property
    def dtype(self) -> DType:
        return self.node.dtype

    @property
    def ndim(self) -> int:
        return len(self.node.shape)

    @property
    def size(self) -> int:
        return self.node.size

    @property
    def nbytes(self) -> int:
        return self.node.nbytes

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a 0-d tensor has no length")
        return self.shape[0]

    def __array_namespace__(self, /, *, api_version: str | None = None) -> Any:
        if api_version not in (None, "2021.12", "2022.12", "2023.12", "2024.12", "2025.12"):
            raise ValueError(f"version {api_version!r} of the Array API is not supported")
        return sys.modules["tensorc"]

    # Reading the elements, which computes them.

    def _read(self, own: bool) -> Array:
        realize(self)
        buffer: Buffer = self.node.attr
        return buffer.read(self.shape, self.dtype, own)

    def numpy(self) -> Array:
        """The elements, in an array that is the caller's own."""
        return self._read(own=True)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return lending.to_numpy(self, dtype, copy)

    def __dlpack__(
        self, /, *, stream: Any = None, max_version: Any = None, dl_device: Any = None, copy: bool | None = None
    ) -> Any:
        """The memory, for another library's `from_dlpack`. Its writes show in this tensor, and in no earlier one."""
        return lending.to_dlpack(self, stream, max_version, dl_device, copy)

    def __dlpack_device__(self, /) -> tuple[int, int]:
        return self.device.dlpack_device

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        """The memory, for CuPy, Numba and PyCUDA. Only tensors on CUDA devices have it."""
        return lending.to_cuda_interface(self)

    def conjugate(self) -> Tensor:
        """See `tc.conj`. As in NumPy, the method leaves bools as they are."""
        return _method("conj" if self.dtype.kind == "c" else "array")(self)

    conj = conjugate

    def tolist(self) -> Any:
        return self._read(own=False).tolist()

    def tobytes(self) -> bytes:
        return self._read(own=False).tobytes()

    def item(self, *position: Any) -> Any:
        """The only element, or the one at a position, as a Python number."""
        if position:
            key = position[0] if len(position) == 1 else position
            if isinstance(key, tuple) and len(key) != self.ndim:
                raise ValueError(f"item: the position {key} does not match the shape {self.shape}")
            return (self[key] if isinstance(key, tuple) else self.flat[key]).item()
        if self.size != 1:
            raise ValueError(f"item needs a tensor with one element, and this one has shape {self.shape}")
        return self._read(own=False).item()

    def _number(self) -> Any:
        if self.size != 1:
            raise TypeError(f"a tensor of shape {self.shape} cannot become one Python number")
        return self.item()

    def __bool__(self) -> bool:
        if self.size != 1:
            raise ValueError(f"the truth value of a tensor of shape {self.shape} is ambiguous; use tc.any or tc.all")
        return bool(self.item())

    def __int__(self) -> int:
        return int(self._number())

    def __float__(self) -> float:
        return float(self._number())

    def __complex__(self) -> complex:
        return complex(self._number())

    def __index__(self) -> int:
        if self.shape or self.dtype.kind not in "iu":
            raise TypeError(f"only a 0-d tensor of integers is an index, not {self.dtype} of shape {self.shape}")
        return operator.index(self.item())

    def __round__(self, digits: int | None = None) -> Any:
        if self.shape:
            raise TypeError(f"Python's round takes one number, not a tensor of shape {self.shape}; use tc.round")
        if self._is_weak:
            return python_numbers.rounded(self, digits)
        return round(self.item()) if digits is None else elementwise.round(self, digits)

    def __hash__(self) -> int:
        if self.shape:
            raise TypeError(f"unhashable type: a tensor of shape {self.shape}")
        return hash(self.item())

    def __str__(self) -> str:
        return repr(self) if context.is_traced([self.node]) else str(self._read(own=False))

    def __repr__(self) -> str:
        details = f"dtype={self.dtype}, device={self.device.name!r}"
        if context.is_traced([self.node]):
            return f"Tensor(traced, shape={self.shape}, {details})"
        array = self._read(own=False)
        shape = "" if 0 < self.size <= np.get_printoptions()["threshold"] else f"shape={self.shape}, "
        return f"Tensor({np.array2string(array, separator=', ', prefix='Tensor(')}, {shape}{details})"

    def __format__(self, specification: str) -> str:
        return format(self._number(), specification) if specification else str(self)

    def __getstate__(self) -> dict[str, Any]:
        return pickling.state(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        pickling.restore(self, state)

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        return self.copy()

    # Operators.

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

    def __divmod__(self, other: Any) -> tuple[Tensor, Tensor]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Tensor, Tensor]:
        return other // self, other % self

    __neg__, __pos__, __abs__, __invert__ = map(_unary_operator, ("negative", "positive", "abs", "bitwise_invert"))

    def __getitem__(self, key: Any) -> Tensor:
        return indexing.select(self, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        self.node = indexing.updated(self, key, value).node

    def __iter__(self) -> Iterator[Tensor]:
        if len(self) > _FEW_ROWS and not context.tracing.get():
            realize(self)  # or each row that is read would compute the tensor again
        return (self[row] for row in range(len(self)))

    def __contains__(self, value: Any) -> bool:
        return bool(reductions.any(elementwise.equal(self, value)))

    # NumPy's methods.

    sum, prod, max, min = map(_method, ("sum", "prod", "max", "min"))
    mean, var, std, cumsum, cumprod = map(_method, ("mean", "var", "std", "cumsum", "cumprod"))
    any, all, argmax, argmin = map(_method, ("any", "all", "argmax", "argmin"))
    argsort, nonzero, searchsorted = map(_method, ("argsort", "nonzero", "searchsorted"))
    ravel, flatten, squeeze, swapaxes = map(_method, ("ravel", "ravel", "squeeze", "swapaxes"))
    take, repeat, compress, diagonal, trace = map(_method, ("take", "repeat", "compress", "diagonal", "trace"))
    dot, clip, round = map(_method, ("dot", "clip", "round"))

    @property
    def flat(self) -> _Flat:
        return _Flat(self)

    @property
    def T(self) -> Tensor:
        return manipulation.transpose(self)

    @property
    def mT(self) -> Tensor:
        return manipulation.matrix_transpose(self)

    @property
    def real(self) -> Tensor:
        return elementwise.real(self)

    @real.setter
    def real(self, value: Any) -> None:
        part = indexing.updated(self.real, ..., value)
        self[...] = elementwise.apply("complex", part, self.imag) if self.dtype.kind == "c" else part

    @property
    def imag(self) -> Tensor:
        return elementwise.imag(self)

    @imag.setter
    def imag(self, value: Any) -> None:
        if self.dtype.kind != "c":
            raise TypeError(f"a tensor of {self.dtype} has no imaginary part to set")
        self[...] = elementwise.apply("complex", self.real, indexing.updated(self.imag, ..., value))

    def to_device(self, device: Device | str, /, *, stream: None = None) -> Tensor:
        """The same elements on `device`."""
        if stream is not None:
            raise ValueError("to_device takes no stream: each device orders its own work")
        target = resolve(device)
        if target is self.device:
            return Tensor(self.node, target)
        return Tensor(graph.input_(target.upload(self._read(own=False)), self.shape, self.dtype), target)

    def astype(self, dtype: Any, *, casting: str = "unsafe", copy: bool = True) -> Tensor:
        if casting != "unsafe" and not promotion.can_cast(self, dtype, casting):
            raise TypeError(f"astype: {self.dtype} cannot become {dtype} under casting={casting!r}")
        return conversion.astype(self, dtype, copy=copy)

    def view(self, dtype: Any) -> Tensor:
        """See `tc.bitcast`."""
        return _method("bitcast")(self, dtype)

    def copy(self, order: str = "C") -> Tensor:
        return Tensor(conversion.asarray(self, order=order, copy=True).node, self.device, self._is_weak)

    __copy__ = copy

    def reshape(self, shape: int | Sequence[int], /, *rest: int, order: str = "C", copy: bool | None = None) -> Tensor:
        return manipulation.reshape(self, (shape, *rest) if rest else shape, order, copy=copy)  # type: ignore[arg-type]

    def transpose(self, axes: Axes = None, /, *rest: int) -> Tensor:
        return manipulation.transpose(self, (axes, *rest) if rest else axes)  # type: ignore[arg-type]

    def fill(self, value: Any) -> None:
        """Give every element this value."""
        ufuncs.writable("fill", self)[...] = value

    def sort(self, axis: int = -1, kind: str | None = None, *, stable: bool | None = None) -> None:
        """Put the elements in order along an axis."""
        ufuncs.writable("sort", self)[...] = _method("sort")(self, operator.index(axis), kind)


def wrap(node: Node, device: Device) -> Tensor:
    """The tensor for a node that the user's code has just built."""
    if node.origin is None:
        require_shape(node.shape)
        node.origin = context.user_line()
    tensor = Tensor(node, device)
    if node.depth > MAX_DEPTH and not context.tracing.get():
        tensor.node = shortened(node, device)
        if tensor.node.depth > MAX_DEPTH // 2:
            realize(tensor)
    return tensor


def result_node(buffer: Buffer, shape: Shape, dtype: DType) -> Node:
    """The node for a buffer that a plan returned. Borrowed memory that passed straight through is copied."""
    return graph.input_(buffer.unshared(shape, dtype), shape, dtype)


def realize(*tensors: Any) -> Any:
    """Launch the kernels behind these tensors, or nests of them, as one plan that shares their common work.

    It returns its argument, or a tuple of several, and does not wait: see `tc.synchronize`.
    """
    pending: dict[Device, list[Tensor]] = {}
    for leaf in tensors if len(tensors) == 1 and type(tensors[0]) is Tensor else pytree.flatten(tensors)[0]:
        if isinstance(leaf, Tensor) and not isinstance(leaf.node.attr, Buffer):
            pending.setdefault(leaf.device, []).append(leaf)
    for device, group in pending.items():
        wanted = [tensor.node for tensor in group]
        nodes = list(dict.fromkeys(wanted))
        context.require_values(nodes)
        buffers = dict(zip(nodes, execute.execute(nodes, device)))
        for tensor, node in zip(group, wanted):
            tensor.node = result_node(buffers[node], node.shape, node.dtype)
    return tensors[0] if len(tensors) == 1 else tensors


from ..interop import lending, pickling  # noqa: E402
from ..ops import (  # noqa: E402
    conversion,
    elementwise,
    indexing,
    manipulation,
    operands,
    products,
    python_numbers,
    reductions,
    ufuncs,
)
from . import promotion  # noqa: E402
