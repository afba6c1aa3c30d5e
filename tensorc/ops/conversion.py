"""Data into tensors, and tensors from one dtype into another."""

from __future__ import annotations

import inspect
import warnings
from typing import Any

import numpy as np

from ..interop import borrowing, pytorch
from ..ir import graph, views
from ..ir.builders import any_of, compare
from ..ir.dtypes import DType, as_dtype, bool_, round_to, tfloat32
from ..ir.graph import Node
from ..runtime.device import Array, Device
from ..runtime.devices import resolve
from ..tensor import context, windows
from ..tensor.checks import checking
from ..tensor.errstate import raising
from ..tensor.limits import MOST_AXES
from ..tensor.numbers import TracedNumber, number_node
from ..tensor.promotion import NUMBERS, default_dtype, integer_range, shared_dtype
from ..tensor.tensor import Tensor, as_array, view, wrap
from .float_errors import check_cast, check_number


def warn_if_complex(source: DType | np.dtype[Any], target: DType | np.dtype[Any]) -> bool:
    """Whether a cast drops an imaginary part. If so, the user's line gets NumPy's warning."""
    if source.kind != "c" or target.kind not in "iuf":
        return False
    frame, level, file = inspect.currentframe(), 1, context.user_line()[0]
    while frame is not None and frame.f_code.co_filename != file:
        frame, level = frame.f_back, level + 1
    message = "Casting complex values to real discards the imaginary part"
    warnings.warn(message, np.exceptions.ComplexWarning, stacklevel=level)
    return True


def cast(node: Node, dtype: DType) -> Node:
    """NumPy's cast: a complex number keeps its real part, or as a bool, tells whether it is not zero."""
    if node.dtype.kind == "c" and dtype is bool_:
        return graph.elementwise("not_equal", node, graph.constant(0, node.dtype))
    if node.dtype.kind == "c" and dtype.kind != "c":
        node = graph.elementwise("real", node)
    return graph.cast(node, dtype)


def require_room(x: Tensor, dtype: DType) -> None:
    """As in NumPy, a Python int, here a weak tensor, is an `OverflowError` in an integer dtype that cannot hold it."""
    if x.dtype.kind == "i" and dtype.kind in "iu" and dtype is not x.dtype:
        lowest, highest = integer_range(dtype)
        above = graph.elementwise("less", graph.constant(min(highest, 2**63 - 1), x.dtype), x.node)
        with checking(x.device) as checks:
            outside = any_of(compare("less", x.node, lowest), above)
            checks.add(outside, OverflowError, f"a Python int is out of bounds for {dtype}; to wrap it, use astype")


def astype(x: Any, dtype: Any, /, *, copy: bool = True, device: Device | str | None = None) -> Tensor:
    """`x` with another dtype. Floats round to the nearest, and toward zero when they become integers."""
    x, wanted = asarray(x, device=device), as_dtype(dtype)
    if wanted is not x.dtype or not copy:
        return _from_tensor(x, wanted, x.device, None)
    return computed(x) if is_scalar(x) else as_array(computed(x))


def is_scalar(x: Tensor) -> bool:
    """Whether it stands for one of NumPy's scalars, which have no views."""
    return not x._cell.shape and not x._cell.is_array and x._cell.base is None


def computed(x: Tensor) -> Tensor:
    """The elements of a view as the result of an operation: writable, row-major, and if it is 0-d, a scalar."""
    return Tensor(x.node, x.device)


def is_column_major(order: str | None) -> bool:
    """It also checks that `order` is one of NumPy's."""
    if order is not None and not (isinstance(order, str) and order in ("C", "F", "A", "K")):
        error = ValueError if isinstance(order, str) else TypeError
        raise error(f'order is "C", "F", "A" or "K", not {order!r}')
    return order == "F"


def asarray(
    obj: Any,
    /,
    dtype: Any = None,
    order: str | None = None,
    *,
    device: Device | str | None = None,
    copy: bool | None = None,
) -> Tensor:
    """A tensor from a NumPy array, a scalar, nested lists or another tensor.

    Foreign memory is copied, so later writes to it change nothing. `copy=False` borrows it, or raises `ValueError`.

    >>> import tensorc as tc
    >>> tc.asarray([[1, 2], [3, 4]], dtype=tc.float32, device="reference")
    Tensor([[1., 2.],
            [3., 4.]], dtype=float32, device='reference')
    """
    if type(obj) is Tensor and dtype is None and order is None and device is None and copy is None:
        return obj
    if order is not None and (is_column_major(order) or order == "C"):
        return _laid_out(asarray(obj, dtype, device=device, copy=copy), order, copy)
    wanted = None if dtype is None else as_dtype(dtype)
    if isinstance(obj, Tensor):
        if obj._is_weak and wanted is not None:
            require_room(obj, wanted)
        return _from_tensor(obj, wanted or obj.dtype, obj.device if device is None else resolve(device), copy)
    if borrowing.is_foreign(obj):
        x = borrowing.from_foreign(obj, device, copy)
        return _from_tensor(x, wanted or x.dtype, x.device, False if copy is False else None)
    if copy is False:
        return _borrow(obj, wanted, resolve(device))
    if isinstance(obj, NUMBERS):
        if wanted is not None and isinstance(obj, np.generic):
            return as_array(asarray(asarray(obj, device=device), wanted))
        node = number_node(obj, wanted or _scalar_dtype(obj))
        if raising():
            check_number(obj, node, resolve(device))
        return as_array(wrap(node, resolve(device)))
    if isinstance(obj, (list, tuple)) and (inner := first_lazy(obj)) is not None:
        return _stack(obj, wanted, inner.device if device is None and type(inner) is Tensor else resolve(device))
    host = host_array(obj, wanted)
    target = resolve(device)
    return as_array(wrap(graph.input_(target.upload(host), host.shape, wanted or as_dtype(host.dtype)), target))


def array(
    obj: Any,
    /,
    dtype: Any = None,
    *,
    device: Device | str | None = None,
    copy: bool | None = True,
    order: str | None = None,
    ndmin: int = 0,
) -> Tensor:
    """As `asarray`, but always a new tensor, with at least `ndmin` axes."""
    x = asarray(obj, dtype, order, device=device, copy=copy)
    return x if ndmin <= x.ndim else x[(None,) * (ndmin - x.ndim)]


def _laid_out(x: Tensor, order: str, copy: bool | None) -> Tensor:
    """`x` if it is contiguous in this order, or else a copy that is. A column-major one is a transposed view."""
    layout, step = x._cell.layout, -1 if order == "F" else 1
    if layout._replace(shape=layout.shape[::step], strides=layout.strides[::step]).is_dense:
        return x
    if copy is False:
        raise ValueError(f'copy=False: this tensor takes the order "{order}" only as a copy')
    if order == "C":
        return computed(x)
    node = x.node
    rows = wrap(views.permute(node, range(x.ndim)[::-1]), x.device)
    window = windows.Window(x.shape, rows._cell.layout.strides[::-1], x.dtype)
    return view(rows, window, lambda _: node)


def _scalar_dtype(number: Any) -> DType:
    return as_dtype("uint64") if type(number) is int and number >= 2**63 else default_dtype(number)


def _from_tensor(x: Tensor, dtype: DType, device: Device, copy: bool | None) -> Tensor:
    if dtype is not x.dtype or device is not x.device:
        if copy is False:
            raise ValueError(f"copy=False: {x.dtype} on {x.device} cannot become {dtype} on {device} without a copy")
        warn_if_complex(x.dtype, dtype)
        source = x.to_device(device).node
        result = wrap(node := cast(source, dtype), device)
        if raising() and node is not source:
            check_cast(source, node, result)
        return result if is_scalar(x) else as_array(result)
    return as_array(Tensor(x.node, device)) if copy else x


def first_lazy(items: list[Any] | tuple[Any, ...], depth: int = 1) -> Any:
    """The first tensor or traced number in nested lists, or None."""
    if depth > MOST_AXES:
        raise ValueError(f"these lists hold themselves, or nest more deeply than the {MOST_AXES} axes of a tensor")
    if {list, tuple, Tensor, TracedNumber}.isdisjoint(map(type, items)):
        return None
    for item in items:
        found = first_lazy(item, depth + 1) if type(item) in (list, tuple) else item
        if type(found) in (Tensor, TracedNumber):
            return found
    return None


def _stack(items: list[Any] | tuple[Any, ...], dtype: DType | None, device: Device) -> Tensor:
    rows = [asarray(item, dtype, device=device) for item in items]
    for row in rows:
        if row.shape != rows[0].shape:
            raise ValueError(f"asarray: the items have different shapes, {rows[0].shape} and {row.shape}")
    dtype = shared_dtype(rows)
    return wrap(graph.concat([views.reshape(cast(row.node, dtype), (1, *row.shape)) for row in rows], 0), device)


def _numpy_view(obj: Any) -> Array:
    borrowing.refuse_masks(obj)
    found = np.asarray(borrowing.in_place(obj) if pytorch.is_tensor(obj) else obj)  # DLPack also knows bfloat16
    if found.dtype.kind in "OSUT":
        what = "object" if found.dtype.kind == "O" else "string"
        raise TypeError(
            f"{what} arrays are not supported, and this {type(obj).__name__} makes one; tensors hold numbers"
        )
    return found


def host_array(obj: Any, dtype: DType | None = None) -> Array:
    """`obj` as a NumPy array of a supported dtype in native byte order, copied only if it is not one."""
    found = _numpy_view(obj)
    if dtype is not None and dtype.kind in "iuf" and found.dtype.kind == "c" and isinstance(obj, (list, tuple)):
        raise TypeError(f"complex numbers cannot become {dtype}")
    if dtype is not None and warn_if_complex(found.dtype, dtype):
        found = found.real
    if dtype is not None and dtype.kind in "iu" and isinstance(obj, (list, tuple)):
        return np.array(obj, dtype.dtype)  # NumPy checks the range of Python's integers
    if dtype is not None and raising() and found.dtype.kind == "f":
        found.astype(dtype.dtype)  # for NumPy's own errors
    return round_to(found, dtype or as_dtype(found.dtype))


def _borrow(obj: Any, dtype: DType | None, device: Device) -> Tensor:
    if isinstance(obj, (*NUMBERS, list, tuple, range)):
        raise ValueError(f"copy=False: a {type(obj).__name__} has no memory to borrow")
    host = _numpy_view(obj)
    own = as_dtype(host.dtype)
    if dtype not in (None, own):
        rounding = " (it is rounded)" if dtype is tfloat32 else ""
        raise ValueError(f"copy=False: {own} cannot become {dtype}{rounding} without a copy")
    buffer = device.borrow(host)
    if buffer is None:
        raise ValueError(
            f'copy=False: device "{device}" cannot borrow this array. Only devices that compute in host memory can, '
            "and only what is C-contiguous, aligned and in native byte order"
        )
    return borrowing.over(buffer, host.shape, own, device)
