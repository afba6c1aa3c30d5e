"""The oracle: a device that evaluates the graph as it was built, with NumPy, and compiles nothing."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..ir.dtypes import DType
from ..ir.graph import Graph, Node
from ..ir.index import Shape
from ..ir.interpret import evaluate
from ..ir.target import DeviceCapabilities, Target
from . import dlpack
from .device import Array, Buffer, Device, Runner


class ReferenceDevice(Device):
    name = "reference"
    description = "NumPy, accumulating in float64"
    target = Target("reference", DeviceCapabilities(gpu=False, vector_bytes=16, units=1, bandwidth=1e9, flops=1e9))
    dlpack_device = dlpack.HOST

    def upload(self, array: Array) -> Buffer:
        return Buffer(self, array.nbytes, None, np.array(array, order="C"))

    def download(self, buffer: Buffer, shape: Shape, dtype: DType, own: bool = True) -> Array:
        view: Array = buffer.memory.reshape(-1).view(dtype.dtype).reshape(shape)
        view.flags.writeable = False
        return view.copy() if own else view

    def copy(self, target: Buffer, source: Buffer) -> None:
        target.memory.reshape(-1).view(np.uint8)[:] = source.memory.reshape(-1).view(np.uint8)

    def borrow(self, array: Array) -> Buffer | None:
        if array.flags.c_contiguous and array.flags.aligned and array.dtype.isnative:
            return Buffer(self, array.nbytes, None, array, borrowed=True)
        return None

    def lend(self, buffer: Buffer, stream: int | None) -> int:
        return int(buffer.memory.ctypes.data)

    def prepare(self, graph: Graph, parameters: Sequence[Node]) -> Runner:
        def run(arguments: Sequence[Any]) -> list[Buffer]:
            values = {
                node: value.read(node.shape, node.dtype, own=False) if node.kind == "input" else value
                for node, value in zip(parameters, arguments)
            }
            return [self.upload(result) for result in evaluate(graph.outputs, values)]

        return run
