"""A CUDA device with no GPU behind it: its memory is the host's, its graphs are interpreted, and it notes its waits."""

import ctypes

import numpy as np

from tensorc.ir.interpret import evaluate
from tensorc.renderers.cuda.device import CudaDevice
from tensorc.renderers.cuda.driver import Driver
from tensorc.runtime.dlpack import Span
from tensorc.runtime.pool import Block


class MockDriver(Driver):
    features, name, memory_bytes = frozenset(), "mock", 1 << 30
    version = staticmethod(lambda: (99, 0))
    device_count = staticmethod(lambda: 1)
    copy_to_device = copy_to_host = copy_on_device = staticmethod(ctypes.memmove)
    clear = _load_module = _unload_module = _function = _declared_shared_bytes = _set_shared_limit = _launcher = None

    def __init__(self, number):
        super().__init__(number)
        self.waits = []

    def attribute(self, name):
        return {"COMPUTE_CAPABILITY_MAJOR": 9, "COMPUTE_CAPABILITY_MINOR": 0, "MULTIPROCESSOR_COUNT": 132}[name]

    def allocate(self, nbytes):
        memory = np.empty(nbytes + 64, np.uint8)
        return Block(nbytes, memory.ctypes.data + -memory.ctypes.data % 64, memory)

    def free(self, block):
        pass

    def order(self, earlier, later):
        self.waits.append((earlier, later))

    def wait_for_all_streams(self):
        self.waits.append("all streams")

    def synchronize(self):
        self.waits.append("host")


class MockGpu(CudaDevice):
    driver_type = MockDriver

    @property
    def waits(self):
        return self._driver.waits

    def prepare(self, graph, parameters):
        def run(arguments):
            values = {
                node: value.read(node.shape, node.dtype) if node.kind == "input" else value
                for node, value in zip(parameters, arguments)
            }
            return [self.upload(result) for result in evaluate(graph.outputs, values)]

        return run


class Described:
    """Another library's array on the mock GPU."""

    def __init__(self, array, **changes):
        self.array = array
        self.__cuda_array_interface__ = {**array.__array_interface__, **changes}


def memory_of(interface):
    """What a borrower on the mock GPU sees."""
    dtype = np.dtype(interface["typestr"])
    span = Span(interface["data"][0], dtype.itemsize * int(np.prod(interface["shape"])), None)
    return np.ndarray(interface["shape"], dtype, np.asarray(span))
