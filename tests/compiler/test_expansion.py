"""Sorts and scatters mean the same once they are expanded into what kernels run."""

import numpy as np
import pytest

from tensorc.ir import graph
from tensorc.ir.dtypes import as_dtype
from tensorc.ir.graph import Graph, Parameter, Scatter
from tensorc.ir.interpret import evaluate
from tensorc.ir.target import DeviceCapabilities, Target
from tensorc.ir.verify import verify_graph
from tensorc.passes.manager import PassManager
from tensorc.settings import Options

CPU, GPU = (DeviceCapabilities(gpu, vector_bytes=16, units=1, bandwidth=1, flops=1) for gpu in (False, True))


def expanded_nodes(build, arrays, device):
    """The nodes that take the place of `build(*inputs)`, once they have given its result."""
    values = {graph.input_(Parameter(), x.shape, as_dtype(x.dtype)): x for x in arrays}
    before = Graph((build(*values),))
    after = PassManager(Target("any", device), Options()).run("decompose", before)
    verify_graph(after, before)
    np.testing.assert_array_equal(evaluate(after.outputs, values)[0], evaluate(before.outputs, values)[0])
    for node in after.nodes():
        if node.kind == "scatter" and node.attr.unique:
            (rows,) = evaluate([node.args[1]], values)
            written = rows[(rows >= 0) & (rows < node.shape[0])]
            assert len(set(written)) == len(written)
            assert not node.attr.covers or len(written) == node.shape[0]
    return after.nodes()


@pytest.mark.parametrize(
    ("shape", "dtype", "bits", "scans"),
    [
        ((0, 4), "uint8", 8, 0),
        ((3, 1), "uint8", 8, 0),
        ((5, 37), "uint32", 32, 0),
        ((2, 700), "uint8", 1, 1),
        ((3, 1024), "uint16", 11, 6),
        ((1, 1500), "uint32", 21, 11),
        ((1, 2049), "uint32", 32, 16),
        ((2, 2100), "uint64", 64, 32),
    ],
)
def test_sorts(shape, dtype, bits, scans):
    random = np.random.default_rng(bits)
    high, low = random.integers(0, 2**bits, (2, 30), dtype)
    keys = random.choice(high, shape) ^ random.choice(low, shape) >> bits // 2
    kinds = [node.kind for node in expanded_nodes(lambda x: graph.sort(x, bits), [keys], CPU)]
    assert "sort" not in kinds
    assert kinds.count("scan") == scans


@pytest.mark.parametrize("adds", [False, True])
@pytest.mark.parametrize("dtype", ["bool", "int8", "float32", "complex128"])
@pytest.mark.parametrize(("size", "count", "columns"), [(1, 1, 1), (1, 9, 2), (8, 50, 3), (63, 1000, 1), (500, 4, 2)])
def test_scatters(adds, dtype, size, count, columns):
    random = np.random.default_rng(count)
    target, updates = (random.integers(0, 3, (length, columns)).astype(dtype) for length in (size, count))
    arrays = [target, random.integers(-2, size + 2, count), updates]
    for device in (CPU, GPU):
        nodes = expanded_nodes(lambda *args: graph.scatter(Scatter(adds), *args), arrays, device)
        assert {node.attr.unique for node in nodes if node.kind == "scatter"} == {device.gpu}
        assert "sort" not in [node.kind for node in nodes]
