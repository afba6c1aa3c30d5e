"""Maps, reductions and products."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from ...ir import graph
from ...ir.dtypes import DType, as_dtype, bool_, int64
from ...ir.graph import Function, Node, Reduction
from ...ir.index import Shape, dense_strides
from ...ir.views import Labels
from ...lowering.strided import Form, Operation
from ...runtime.constants import PLAIN_EXPONENTS
from ...runtime.device import Device
from ...runtime.devices import resolve
from ...runtime.eager import kernels, operations
from ...runtime.eager.kernels import POSITIONS, Strided, StridedKernel
from ...runtime.eager.operations import arguments
from ...tensor import eager
from ...tensor.advice import SMALL
from ...tensor.cells import Cell
from ...tensor.hot_loops import HotLoop, may_run_eagerly
from ...tensor.numbers import convert, number_node
from ...tensor.promotion import type_of
from ...tensor.tensor import Tensor
from ..conversion import cast
from ..operands import broadcast

Axes = tuple[int, ...]
NUMBERS = frozenset((bool, int, float, complex, np.int32, np.int64, np.float32, np.float64))


def number(device: Device, dtype: DType, value: Any) -> Strided:
    is_told_apart = type(value) is int or (type(value) is float and value)  # equality hides the sign of a zero
    return _uploaded(device.name, dtype.name, value, is_told_apart or repr(value))


@functools.lru_cache(1024, typed=True)
def _uploaded(device: str, name: str, value: Any, _: Hashable) -> Strided:
    """This and the next caches go by names, which Python hashes fastest."""
    dtype = as_dtype(name)
    return resolve(device).upload(np.array(convert(dtype, value), dtype.dtype)), 0, ()


def constant(beside: Cell, dtype: DType, value: Any) -> Tensor | None:
    """A number, stored in the loop that a cell is in."""
    if beside.loop is None or not may_run_eagerly():
        return None
    return eager.result(beside.device.upload(np.array(value, dtype.dtype)), (), dtype, beside.loop)


def admits(loop: HotLoop, kernel: StridedKernel, shape: Shape) -> bool:
    """Whether to launch a kernel over this shape, and not leave it to a plan."""
    if (work := math.prod(shape)) > SMALL:
        return loop.admits(work, (kernel, shape))
    loop.count()
    return True


def copy(cell: Cell) -> Tensor | None:
    if cell.loop is None or not may_run_eagerly():
        return None
    return _mapped(kernels.copy(cell.device.name, cell.dtype.name), cell, cell.loop)


def converted(cell: Cell, dtype: DType, loop: HotLoop) -> Cell | None:
    if cell.dtype.kind == "c" and dtype.kind != "c":
        return None
    found = _mapped(kernels.kernel(cell.device, operations.elementwise("cast", dtype, None, cell.dtype)), cell, loop)
    return None if found is None else found._cell


def _mapped(kernel: StridedKernel, cell: Cell, loop: HotLoop) -> Tensor | None:
    if not admits(loop, kernel, cell.shape):
        return None
    return eager.result(kernel.map(cell.shape, [eager.located(cell, loop)]), cell.shape, kernel.dtype, loop)


def apply(op: str, operands: Sequence[Any], operand_dtype: Callable[..., DType]) -> Tensor | None:
    """A map of tensors and numbers, in the dtype that `operand_dtype` gives for their types."""
    loop = device = None
    types: list[str | type] = []
    shape: Shape = ()
    for x in operands:
        if type(x) is Tensor:
            cell = x._cell
            if x._is_weak or cell.device is not (device := device or cell.device):
                return None
            if cell.shape != shape and cell.shape:
                shape = broadcast(op, (shape, cell.shape)) if shape else cell.shape
            loop = loop or cell.loop
            types.append(cell.dtype.name)
        elif type(x) in NUMBERS:
            types.append(type(x))
        else:
            return None
    if loop is None or device is None or not may_run_eagerly():
        return None
    is_plain_power = op == "pow" and type(x) is not Tensor and x in PLAIN_EXPONENTS
    kernel, dtypes = _map(device.name, op, operand_dtype, x if is_plain_power else None, *types)
    if not admits(loop, kernel, shape):
        return None
    arrays: list[Strided] = []
    for x in operands:
        arrays.append(eager.located(x._cell, loop) if type(x) is Tensor else number(device, dtypes[len(arrays)], x))
    return eager.result(kernel.map(shape, arrays), shape, kernel.dtype, loop)


@functools.cache
def _map(
    device: str, op: str, operand_dtype: Callable[..., DType], exponent: Any, *given: Any
) -> tuple[StridedKernel, list[DType]]:
    """From the names of the tensors' dtypes and the numbers' types. It also gives the dtype of each operand."""
    types = [as_dtype(x) if type(x) is str else type_of(x(1)) for x in given]
    wanted = [bool_] * (op == "where")
    wanted += [operand_dtype(op, *types[len(wanted) :])] * (len(types) - len(wanted))
    dtypes = [as_dtype(x) if type(x) is str else dtype for x, dtype in zip(given, wanted)]
    nodes = list(map(cast, parameters := arguments(*dtypes), wanted))
    if exponent is not None:
        nodes[1] = number_node(exponent, wanted[1])
    function = Function(parameters, (graph.elementwise(op, *nodes),))
    return kernels.kernel(resolve(device), Operation(op, Form.MAP, function)), dtypes


def reduce(op: str, name: str, cell: Cell, axes: Axes, keepdims: bool, dtype: DType, identity: Any) -> Tensor | None:
    """See `graph.reduce_with`."""
    if cell.loop is None or not axes or dtype is not dtype.accumulator or not may_run_eagerly():
        return None
    kernel = _reduction(cell.device.name, op, name, cell.dtype.name, dtype.name, len(axes), identity)
    return _folded(kernel, cell, cell.loop, axes, keepdims)


@functools.cache
def _reduction(device: str, op: str, name: str, own: str, total: str, count: int, identity: Any) -> StridedKernel:
    dtype = as_dtype(total)
    element, blank = arguments(as_dtype(own)), graph.argument(0, dtype, (1,) * count)
    node = graph.reduce_with(op, name, blank, tuple(range(count)), identity).args[0]
    terms = Function(element, (cast(element[0], dtype),))
    return kernels.kernel(resolve(device), operations.reduction(node.attr, terms, node.args[1:]))


def search(cell: Cell, keepdims: bool, reduction: Reduction, identities: tuple[Node, ...]) -> Tensor | None:
    """The last result of a reduction of the elements and their positions, which are int64."""
    if cell.loop is None or cell.dtype is not identities[0].dtype or not may_run_eagerly():
        return None
    kernel = _search(cell.device, reduction, identities)
    sizes = tuple([size if axis in reduction.axes else 1 for axis, size in enumerate(cell.shape)])
    return _folded(kernel, cell, cell.loop, reduction.axes, keepdims, (POSITIONS, 0, dense_strides(sizes)))


@functools.lru_cache(256)
def _search(device: Device, reduction: Reduction, identities: tuple[Node, ...]) -> StridedKernel:
    operation = operations.reduction(reduction, operations.unchanged(identities[0].dtype, int64), identities)
    return kernels.kernel(device, operation._replace(positions=frozenset([1])))


def _folded(
    kernel: StridedKernel, cell: Cell, loop: HotLoop, axes: Axes, keepdims: bool, *others: Strided
) -> Tensor | None:
    if not admits(loop, kernel, cell.shape):
        return None
    buffer = kernel.reduce(cell.shape, axes, [eager.located(cell, loop), *others])[-1]
    shape = [1 if axis in axes else size for axis, size in enumerate(cell.shape) if keepdims or axis not in axes]
    return eager.result(buffer, tuple(shape), kernel.dtype, loop)


def contract(
    operands: Sequence[Tensor], labels: Sequence[Labels], output: Labels, extents: dict[Hashable, int], dtype: DType
) -> Tensor | None:
    """A sum of products of two operands with labelled axes."""
    a, b = operands[0]._cell, operands[-1]._cell
    if (loop := a.loop or b.loop) is None or len(operands) != 2 or not may_run_eagerly():
        return None
    order = dict.fromkeys((*output, *extents), 0)
    if not (folded := len(order) - len(output)) or dtype is not dtype.accumulator or dtype is bool_:
        return None
    kernel = _dot(a.device.name, folded, a.dtype.name, b.dtype.name, dtype.name)
    if not admits(loop, kernel, shape := tuple(map(extents.__getitem__, order))):
        return None
    arrays = []
    for cell, own in zip((a, b), labels):
        (buffer, offset, strides), steps = eager.located(cell, loop), order.copy()
        for label, stride in zip(own, strides):
            steps[label] += stride
        arrays.append((buffer, offset, tuple(steps.values())))
    (buffer,) = kernel.reduce(shape, range(len(output), len(order)), arrays)
    return eager.result(buffer, shape[: len(output)], dtype, loop)


@functools.cache
def _dot(device: str, folded: int, *names: str) -> StridedKernel:
    first, second, dtype = map(as_dtype, names)
    return kernels.kernel(resolve(device), operations.dot(first, second, dtype, folded))
