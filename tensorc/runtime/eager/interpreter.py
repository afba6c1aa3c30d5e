"""Runs a graph node by node. A view only changes strides, and a write goes in place if nothing needs the old value."""

from __future__ import annotations

import functools
import math
from collections.abc import Collection, Hashable, Sequence
from typing import Any

import numpy as np

from ...ir import graph, index
from ...ir.dtypes import DType, int64
from ...ir.graph import Node
from ...ir.index import Index, Shape, dense_strides
from ...ir.scalar import Expr
from ...lowering.strided import Form, Operation
from ..constants import pinned_uses
from ..device import Buffer
from ..kernel_device import KernelDevice
from . import kernels, operations
from .kernels import POSITIONS, Strided

_LONGEST_FLOAT_SCAN = 4096
"""A planned scan compensates its sums, which a longer one needs."""


def work(nodes: Sequence[Node]) -> float:
    """The elements that the kernels would visit, or infinity if there is none for some node."""
    return sum(map(_work, nodes))


def _work(node: Node) -> float:
    attr, args = node.attr, node.args
    match node.kind:
        case "input" | "scalar" | "constant" | "pick":
            return 0
        case "map" | "gather" | "concat":
            return node.size
        case "iota" if _is_affine(attr):
            return 0
        case "view" if _is_strided(attr, args[0].shape, node.shape):
            return 0
        case "update" if _is_strided(attr, node.shape, args[1].shape):
            return args[1].size
        case "scatter":
            return args[2].size
        case "contract":
            return node.size * args[0].shape[2]
        case "reduce" if attr.commutative and [x.kind for x in args[attr.count :]] == ["constant"] * attr.count:
            return args[0].size if attr.axes else math.inf
        case "scan" if len(args) == attr.count and not attr.has_initial:
            return node.size if node.dtype.kind in "biu" or node.shape[attr.axis] <= _LONGEST_FLOAT_SCAN else math.inf
    return math.inf


def structure(nodes: Sequence[Node]) -> Hashable:
    """Graphs that differ in this would have plans of their own."""
    return hash(tuple([(x.kind, x.shape, x.kind in ("view", "update", "iota") and repr(x.attr)) for x in nodes]))


def _is_affine(x: Expr) -> bool:
    return all(atom.op == "variable" for atom in index.terms(x)[0])


@functools.lru_cache(4096)
def _is_strided(at: Index, source: Shape, shape: Shape) -> bool:
    """Whether strides can express it, at least on a row-major source."""
    is_inside = all(x.bounds[0] >= 0 and x.bounds[1] < size for x, size in zip(at, source))
    return 0 in shape or (is_inside and _located(at, dense_strides(source), shape) is not None)


@functools.lru_cache(4096)
def _located(at: Index, strides: tuple[int, ...], shape: Shape) -> tuple[int, tuple[int, ...]] | None:
    """The offset and the strides of the elements `at` of an array with these strides."""
    flat = index.combine(zip(at, strides))
    steps, offset = index.terms(flat)
    return (offset, tuple([steps.get(var, 0) for var in index.axes(shape)])) if _is_affine(flat) else None


class Interpreter:
    """A runner for one graph, whose `nodes` these are. It may write over the inputs that are `donated`.

    Its results are a part of the hot `loop`.
    """

    def __init__(
        self, device: KernelDevice, nodes: list[Node], outputs: list[Node], donated: Collection[Node], loop: object
    ) -> None:
        self._device, self._outputs, self._donated, self._loop = device, outputs, donated, loop
        self._nodes = sorted(nodes, key=lambda node: node.serial)  # the program's order reads before it overwrites
        self._values: dict[Node, Any] = {}
        self._faults: tuple[Buffer, ...] = ()
        """The flags of bad indices that the node in hand depends on."""
        self._owners: dict[Node, Node] = {}
        """The node whose memory each may lie in."""
        self._last_readers: dict[Node, Node | None] = {}
        for node in self._nodes:
            self._owners[node] = self._owners[node.args[0]] if node.kind in ("view", "pick") else node
            for arg in node.args:
                self._last_readers[arg] = self._last_readers[self._owners[arg]] = node
        for node in outputs:
            self._last_readers[node] = self._last_readers[self._owners[node]] = None

    def __call__(self, _: Sequence[Any]) -> list[Buffer]:
        values, faults = self._values, dict[Node, tuple[Buffer, ...]]()
        for node in self._nodes:
            self._faults = tuple({x: None for arg in node.args for x in faults.get(arg, ())}) if faults else ()
            values[node] = getattr(self, f"_{node.kind}")(node, *[values[arg] for arg in node.args])
            if self._faults:
                faults[node] = self._faults
            for arg in (*node.args, *[self._owners[arg] for arg in node.args]):
                if self._last_readers[arg] is node:
                    values.pop(arg, None)
        results = [self._dense(node, values[node]) for node in self._outputs]
        for node, result in zip(self._outputs, results):
            result.faults, result.loop = faults.get(node, ()), self._loop
        return results

    def _kernel(self, operation: Operation, operands: Sequence[Strided]) -> kernels.StridedKernel:
        positions = [place for place, x in enumerate(operands) if x[0] is POSITIONS]
        if positions:
            operation = operation._replace(positions=operation.positions.union(positions))
        return kernels.kernel(self._device, operation)

    def _new(self, shape: Shape, dtype: DType) -> Strided:
        return self._device.allocate(math.prod(shape) * dtype.itemsize), 0, dense_strides(shape)

    def _put(self, source: Node, value: Strided, target: Strided) -> Strided:
        self._kernel(operations.copy(source.dtype), [value]).launch(source.shape, (value, target))
        return target

    def _copied(self, node: Node, value: Strided) -> Strided:
        return self._put(node, value, self._new(node.shape, node.dtype))

    def _dense(self, node: Node, value: Strided) -> Buffer:
        return value[0] if _is_whole(node, value) else self._copied(node, value)[0]

    def _writable(self, node: Node, target: Strided) -> Strided:
        """The elements of its first argument, in memory that it may change."""
        owner, *others = [self._owners[arg] for arg in node.args]
        is_spent = self._last_readers[owner] is node and owner not in others and (owner.args or owner in self._donated)
        return target if is_spent and _is_whole(node, target) else self._copied(node, target)

    def _input(self, node: Node) -> Strided:
        self._faults = node.attr.faults
        return node.attr, 0, dense_strides(node.shape)

    def _constant(self, node: Node) -> Strided:
        return _stored(self._device, node.attr), 0, (0,) * len(node.shape)

    def _scalar(self, node: Node) -> Strided:
        return self._device.upload(np.array(node.attr.value, node.dtype.dtype)), 0, ()

    def _iota(self, node: Node) -> Strided:
        steps, offset = index.terms(node.attr)
        return POSITIONS, offset, tuple([steps.get(var, 0) for var in index.axes(node.shape)])

    def _view(self, node: Node, source: Strided) -> Strided:
        buffer, start, strides = source
        if 0 in node.shape:
            return self._new(node.shape, node.dtype)
        if (found := _located(node.attr, strides, node.shape)) is not None:
            return buffer, start + found[0], found[1]
        return self._view(node, self._copied(node.args[0], source))

    def _pick(self, node: Node, results: list[Buffer]) -> Strided:
        return results[node.attr], 0, dense_strides(node.shape)

    def _map(self, node: Node, *operands: Strided) -> Strided:
        operation = operations.elementwise(node.attr.name, node.dtype, _pinned(node), *[arg.dtype for arg in node.args])
        return self._kernel(operation, operands).map(node.shape, operands), 0, dense_strides(node.shape)

    def _concat(self, node: Node, *pieces: Strided) -> Strided:
        buffer, offset, strides = result = self._new(node.shape, node.dtype)
        for arg, piece in zip(node.args, pieces):
            self._put(arg, piece, (buffer, offset, strides))
            offset += arg.shape[node.attr] * strides[node.attr]
        return result

    def _update(self, node: Node, target: Strided, value: Strided) -> Strided:
        target = self._writable(node, target)
        if region := _located(node.attr, target[2], node.args[1].shape):
            self._put(node.args[1], value, (target[0], *region))
        return target

    def _contract(self, node: Node, a: Strided, b: Strided) -> Strided:
        operands = (*a[:2], (*a[2][:2], 0, a[2][2])), (*b[:2], (b[2][0], 0, b[2][2], b[2][1]))
        kernel = self._kernel(operations.dot(node.args[0].dtype, node.args[1].dtype, node.dtype, 1), operands)
        return kernel.reduce((*node.shape, node.args[0].shape[2]), [3], operands)[0], 0, dense_strides(node.shape)

    def _reduce(self, node: Node, *values: Strided) -> list[Buffer]:
        count = node.attr.count
        terms = operations.unchanged(*[x.dtype for x in node.args[:count]])
        operation = operations.reduction(node.attr, terms, node.args[count:])
        return self._kernel(operation, values[:count]).reduce(node.args[0].shape, node.attr.axes, values[:count])

    def _scan(self, node: Node, *operands: Strided) -> list[Buffer]:
        scan, terms = node.attr, operations.unchanged(*[x.dtype for x in node.args])
        results = [self._new(node.shape, x.dtype) for x in node.args]
        order, last = sorted(range(len(node.shape)), key=scan.axis.__eq__), node.shape[scan.axis] - 1
        arrays = []
        for buffer, offset, strides in (*operands, *results):
            *outer, step = (strides[axis] for axis in order)
            arrays.append((buffer, offset + last * step * scan.reverse, (*outer, -step if scan.reverse else step)))
        kernel = self._kernel(Operation(scan.name, Form.SCAN, terms, scan.step), operands)
        if node.size:
            kernel.launch(tuple([node.shape[axis] for axis in order]), arrays)
        return [buffer for buffer, _, _ in results]

    def _gather(self, node: Node, source: Strided, *positions: Strided) -> Strided:
        operation = operations.gather(node.dtype, *[int64] * len(positions))
        if source[0] is POSITIONS:
            operation = operation._replace(positions=operation.positions | {len(operation.function.parameters)})
        result, fault = self._kernel(operation, positions).gather(node.shape, positions, source, node.args[0].shape)
        if fault is not None and not node.attr:
            self._faults += (fault,)
        return result, 0, dense_strides(node.shape)

    def _scatter(self, node: Node, target: Strided, rows: Strided, updates: Strided) -> Strided:
        target = self._writable(node, target)
        kernel = self._kernel(operations.scatter(node.dtype, node.attr.adds), (*[rows] * 4, updates))
        kernel.scatter(node.args[2].shape, rows, updates, target[0], node.shape[0])
        return target


def _is_whole(node: Node, value: Strided) -> bool:
    buffer, offset, strides = value
    is_dense = not offset and strides == dense_strides(node.shape)
    return is_dense and buffer is not POSITIONS and buffer.nbytes == node.nbytes


@functools.lru_cache(1024)
def _stored(device: KernelDevice, element: bytes) -> Buffer:
    return device.upload(np.frombuffer(element, np.uint8))


def _pinned(node: Node) -> Node | None:
    """The value of a map's last operand, if that decides its formula."""
    for reader, place in pinned_uses([node]):
        if (found := reader.args[place]).kind == "constant":
            return graph.constant(found.value, found.dtype)
    return None
