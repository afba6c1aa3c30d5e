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
from . import context, pytree

MAX_DEPTH = 4096
"""Outside a trace, a longer chain of operations is computed without being asked for."""

Axes = int | Sequence[int] | None
_Operator = Callable[["Tensor", Any], "Tensor"]


def _operator(name: str, reflected: bool = False) -> _Operator:
    def method(self: Tensor, other: Any) -> Any:
        if not isinstance(other, operands.ACCEPTED):
            return NotImplemented
        function = getattr(products if name == "matmul" else elementwise, name)
        return function(other, self) if reflected else function(self, other)

    return method


def _operators(name: str) -> tuple[_Operator, _Operator, _Operator]:
    """An operator, its reflection, and its in-place form, which keeps the shape and the dtype."""
    forward = _operator(name)

    def in_place(self: Tensor, other: Any) -> Any:
        result = forward(self, other)
        if result is NotImplemented:
            return result
        if "buifc".index(result.dtype.kind) > "buifc".index(self.dtype.kind):
            raise TypeError(f"{name} in place: a result of dtype {result.dtype} does not fit in {self.dtype}")
        if result.shape != self.shape:
            raise ValueError(f"{name} in place: a result of shape {result.shape} does not fit in {self.shape}")
        self.node = result.node if result.dtype is self.dtype else result.astype(self.dtype).node
        return self

    return forward, _operator(name, reflected=True), in_place


def _reduction(name: str) -> Callable[..., Tensor]:
    def method(self: Tensor, axis: Axes = None, *, out: None = None, **keywords: Any) -> Any:
        if out is not None:  # `np.sum(x)` calls this method, with out=None
            raise TypeError(f"{name}: tensors are values, so there is no out=; use the result")
        return getattr(reductions, name)(self, axis, **keywords)

    method.__name__, method.__doc__ = name, f"See `tc.{name}`."
    return method


class Tensor:
    """An array whose elements are computed when they are first read. Make one with `tc.asarray`.

    Tensors are values: `x += 1` and `x[0] = 1` give `x` new contents, and what was made from it keeps the old ones.

    >>> import tensorc as tc
    >>> x = tc.asarray([1.0, 2.0], device="reference")
    >>> (x * x + 1).numpy()
    array([2., 5.])
    """

    __slots__ = ("__weakref__", "device", "node")
    __module__ = "tensorc"  # the name that pickles hold
    __array_priority__ = 100  # NumPy's operators defer to ours

    def __init__(self, node: Node, device: Device) -> None:
        self.node = node
        self.device = device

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
        return exchange.to_numpy(self, dtype, copy)

    def __dlpack__(
        self, /, *, stream: Any = None, max_version: Any = None, dl_device: Any = None, copy: bool | None = None
    ) -> Any:
        """The memory, for another library's `from_dlpack`. Its writes show in this tensor, and in no earlier one."""
        return exchange.to_dlpack(self, stream, max_version, dl_device, copy)

    def __dlpack_device__(self, /) -> tuple[int, int]:
        return self.device.dlpack_device

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        """The memory, for CuPy, Numba and PyCUDA. Only tensors on CUDA devices have it."""
        return exchange.to_cuda_interface(self)

    def tolist(self) -> Any:
        return self._read(own=False).tolist()

    def item(self) -> Any:
        """The only element, as a Python number."""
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

    def __neg__(self) -> Tensor:
        return elementwise.negative(self)

    def __pos__(self) -> Tensor:
        return elementwise.positive(self)

    def __abs__(self) -> Tensor:
        return elementwise.abs(self)

    def __invert__(self) -> Tensor:
        return elementwise.bitwise_invert(self)

    def __getitem__(self, key: Any) -> Tensor:
        return indexing.select(self, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        self.node = indexing.updated(self, key, value).node

    def __iter__(self) -> Iterator[Tensor]:
        return (self[row] for row in range(len(self)))

    def __contains__(self, value: Any) -> bool:
        return bool(reductions.any(elementwise.equal(self, value)))

    # NumPy's methods.

    sum, prod, max, min = map(_reduction, ("sum", "prod", "max", "min"))
    mean, var, std = map(_reduction, ("mean", "var", "std"))
    any, all, argmax, argmin = map(_reduction, ("any", "all", "argmax", "argmin"))

    @property
    def T(self) -> Tensor:
        return manipulation.transpose(self)

    @property
    def mT(self) -> Tensor:
        return manipulation.matrix_transpose(self)

    @property
    def real(self) -> Tensor:
        return elementwise.real(self)

    @property
    def imag(self) -> Tensor:
        return elementwise.imag(self)

    def to_device(self, device: Device | str, /, *, stream: None = None) -> Tensor:
        """The same elements on `device`."""
        if stream is not None:
            raise ValueError("to_device takes no stream: each device orders its own work")
        target = resolve(device)
        if target is self.device:
            return Tensor(self.node, target)
        return Tensor(graph.input_(target.upload(self._read(own=False)), self.shape, self.dtype), target)

    def astype(self, dtype: Any, *, copy: bool = True) -> Tensor:
        return conversion.astype(self, dtype, copy=copy)

    def copy(self) -> Tensor:
        return conversion.asarray(self, copy=True)

    __copy__ = copy

    def reshape(self, shape: int | Sequence[int], /, *rest: int) -> Tensor:
        return manipulation.reshape(self, (shape, *rest) if rest else shape)  # type: ignore[arg-type]

    def ravel(self) -> Tensor:
        return manipulation.reshape(self, -1)

    flatten = ravel

    def transpose(self, axes: Axes = None, /, *rest: int) -> Tensor:
        return manipulation.transpose(self, (axes, *rest) if rest else axes)  # type: ignore[arg-type]

    def swapaxes(self, axis1: int, axis2: int) -> Tensor:
        return manipulation.swapaxes(self, axis1, axis2)

    def squeeze(self, axis: Axes = None) -> Tensor:
        return manipulation.squeeze(self, axis)

    def take(self, indices: Any, axis: int | None = None) -> Tensor:
        return indexing.take(self, indices, axis)

    def dot(self, other: Any) -> Tensor:
        return products.dot(self, other)

    def conj(self) -> Tensor:
        return elementwise.conj(self)

    def clip(self, min: Any = None, max: Any = None) -> Tensor:
        return elementwise.clip(self, min, max)

    def round(self, decimals: int = 0) -> Tensor:
        return elementwise.round(self, decimals)


def wrap(node: Node, device: Device) -> Tensor:
    """The tensor for a node that the user's code has just built."""
    if node.origin is None:
        node.origin = context.user_line()
    tensor = Tensor(node, device)
    if node.depth > MAX_DEPTH and not context.tracing.get():
        realize(tensor)
    return tensor


def result_node(buffer: Buffer, shape: Shape, dtype: DType) -> Node:
    """The node for a buffer that a plan returned. Borrowed memory that passed straight through is copied."""
    if buffer.borrowed:
        buffer = buffer.device.upload(buffer.read(shape, dtype, own=False))
    return graph.input_(buffer, shape, dtype)


def realize(*tensors: Any) -> Any:
    """Launch the kernels behind these tensors, or nests of them, as one plan that shares their common work.

    It returns its argument, or a tuple of several, and does not wait: see `tc.synchronize`.
    """
    pending: dict[Device, list[Tensor]] = {}
    for leaf in pytree.flatten(tensors)[0]:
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


from . import (  # noqa: E402
    conversion,
    elementwise,
    exchange,
    indexing,
    manipulation,
    operands,
    pickling,
    products,
    reductions,
)
