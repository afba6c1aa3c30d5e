"""The lazy tensor: a handle on a cell, which holds a node of the graph or is a window on another cell."""

from __future__ import annotations

import math
import operator
import types
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, overload

import numpy as np

from ..ir import graph
from ..ir.dtypes import DType
from ..ir.graph import Node
from ..ir.index import Shape
from ..runtime.device import Array, Buffer, Device
from ..runtime.devices import resolve
from . import context
from .cells import Cell
from .evaluation import MAX_DEPTH, compute, limit_depth
from .limits import require_shape
from .windows import Window

if TYPE_CHECKING:
    from ..ops.methods import Methods
else:
    Methods = object  # they are written on the operations, and are attached to the class there

Axes = int | Sequence[int] | None
_new = object.__new__


class Tensor(Methods):
    """An array whose elements are computed when they are first read. Make one with `tc.asarray`.

    As in NumPy, slices, transposes and reshapes are views, and a result keeps the values that it was written with.

    >>> import tensorc as tc
    >>> x = tc.asarray([1.0, 2.0], device="reference")
    >>> (x * x + 1).numpy()
    array([2., 5.])
    """

    __slots__ = ("__weakref__", "_cell", "_is_weak", "device")
    __module__ = "tensorc"  # the name that pickles hold

    device: Device
    _cell: Cell
    _is_weak: bool
    """It stands for a Python number, such as a loop's counter, and promotes as one."""

    __class_getitem__: Any = classmethod(types.GenericAlias)

    @overload
    def __init__(self, shape: int | Sequence[int], dtype: Any = None) -> None: ...
    @overload
    def __init__(self, node: Node, device: Device, /, weak: bool = False) -> None: ...
    def __init__(self, shape: Any, dtype: Any = None, weak: bool = False) -> None:
        """As NumPy's `ndarray(shape, dtype)`, it is `tc.empty`. The operations give it a node and a device instead."""
        if type(shape) is Node:
            self._cell, self.device, self._is_weak = Cell(shape, dtype), dtype, weak
        elif weak is False or weak is None:
            empty = self.__array_namespace__().empty(shape, dtype)
            self._cell, self.device, self._is_weak = empty._cell, empty.device, False
        else:
            raise TypeError("ndarray takes a shape and a dtype, and no buffer; to borrow one, use tc.asarray")

    @property
    def node(self) -> Node:
        """The elements that it has now, as a node of the graph."""
        return self._cell.node or self._cell.current()

    @property
    def shape(self) -> Shape:
        return self._cell.shape

    @shape.setter
    def shape(self, sizes: int | Sequence[int]) -> None:
        """It becomes a view of what it was, so other views of the same elements keep their shapes."""
        context.require_reshapable(self._cell)
        reshaped = self.reshape(sizes)._cell
        if reshaped.base is not (self._cell.base or self._cell):
            raise AttributeError(f"a tensor of shape {self.shape} takes the shape {sizes} only as a copy; use reshape")
        self._cell = reshaped

    @property
    def dtype(self) -> DType:
        return self._cell.dtype

    @property
    def ndim(self) -> int:
        return len(self._cell.shape)

    @property
    def size(self) -> int:
        return math.prod(self._cell.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a 0-d tensor has no length")
        return self.shape[0]

    # Reading the elements, which computes them.

    def _read(self, own: bool) -> Array:
        cell = self._cell
        return (cell.buffer or compute([cell])[0]).read(cell.shape, cell.dtype, own)

    def numpy(self) -> Array:
        """The elements, in an array that is the caller's own."""
        return self._read(own=True)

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
        if self._cell.shape and self.size != 1:
            raise ValueError(f"item needs a tensor with one element, and this one has shape {self.shape}")
        return self._read(own=True).item()

    def _number(self) -> Any:
        if self._cell.shape and self.size != 1:
            raise TypeError(f"a tensor of shape {self.shape} cannot become one Python number")
        return self.item()

    def __bool__(self) -> bool:
        if self._cell.shape and self.size != 1:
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

    def __hash__(self) -> int:
        if self.shape:
            raise TypeError(f"unhashable type: a tensor of shape {self.shape}")
        return hash(self.item())

    def __str__(self) -> str:
        if self._is_weak and not context.in_loop_body.get():  # it may be on its way to a key or a file's name
            return str(self.item())
        return repr(self) if self._is_traced() else str(self._read(own=False))

    def __repr__(self) -> str:
        details = f"dtype={self.dtype}, device={self.device.name!r}"
        if self._is_traced():
            return f"Tensor(traced, shape={self.shape}, {details})"
        array = self._read(own=False)
        shape = "" if 0 < self.size <= np.get_printoptions()["threshold"] else f"shape={self.shape}, "
        return f"Tensor({np.array2string(array, separator=', ', prefix='Tensor(')}, {shape}{details})"

    def __format__(self, specification: str) -> str:
        return format(self._number(), specification) if specification else str(self)

    def _is_traced(self) -> bool:
        return self._cell.buffer is None and context.is_traced([self.node])

    def to_device(self, device: Device | str, /, *, stream: None = None) -> Tensor:
        """The same elements on `device`."""
        if stream is not None:
            raise ValueError("to_device takes no stream: each device orders its own work")
        target = resolve(device)
        if target is self.device:
            return Tensor(self.node, target)
        return Tensor(graph.input_(target.upload(self._read(own=False)), self.shape, self.dtype), target)


def wrap(node: Node, device: Device) -> Tensor:
    """The tensor for a node that the user's code has just built."""
    if node.origin is None:
        require_shape(node.shape)
        node.origin = context.user_line()
    tensor = Tensor(node, device)
    if node.depth > MAX_DEPTH:
        limit_depth(tensor._cell)
    return tensor


def wrap_map(node: Node, device: Device) -> Tensor:
    """The same in fewer steps, for a node with the shape of an operand, whose builder was not called by the user."""
    if node.origin is None:
        node.origin = context.user_line(4)
    tensor = _new(Tensor)
    tensor._cell, tensor.device, tensor._is_weak = Cell(node, device), device, False
    if node.depth > MAX_DEPTH:
        limit_depth(tensor._cell)
    return tensor


def over(buffer: Buffer, shape: Shape, dtype: DType, device: Device) -> Tensor:
    """The tensor for a buffer of tensorc's own."""
    result = _new(Tensor)
    result._cell, result.device, result._is_weak = Cell.over(buffer, shape, dtype, device), device, False
    return result


def view(x: Tensor, window: Window, derive: Callable[[Node], Node]) -> Tensor:
    """The view for a `window` that was made from the layout of `x`. `derive` makes its node from that of `x`."""
    require_shape(window.shape)
    if x._cell.owner is None:
        x._cell.owner = weakref.ref(x)
    result = _new(Tensor)
    result._cell, result.device, result._is_weak = x._cell.view(window, derive), x.device, False
    if (node := result._cell.node) is not None:
        node.origin = node.origin or context.user_line()
        if node.depth > MAX_DEPTH:
            limit_depth(result._cell)
    return result


def view_on(base: Cell, window: Window, known: Node | None = None) -> Tensor:
    """The same from a cell that is no view, and perhaps the `known` node for the window's elements."""
    result = _new(Tensor)
    result._cell, result.device = base.view(window, lambda whole: known or window.read(whole)), base.device
    result._is_weak = False
    return result


def write(x: Tensor, value: Node, window: Window | None = None) -> None:
    """Give `x`, or a window that was made from its layout, the elements of `value`, which has that shape and dtype."""
    x._cell.write(value, window)
    base = x._cell.base or x._cell
    if base.node is not None and base.node.depth > MAX_DEPTH:
        limit_depth(base)


def as_array(x: Tensor) -> Tensor:
    """Make a new tensor stand for an array even if it is 0-d, and not for one of NumPy's scalars."""
    if not x._cell.shape:
        x._cell.is_array = True
    return x


def realize_all(tensors: Iterable[Tensor]) -> None:
    """Launch the kernels behind these tensors, as one plan."""
    compute([x._cell for x in tensors])
