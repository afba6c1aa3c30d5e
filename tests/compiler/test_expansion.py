"""Sorts, selections and scatters mean the same once they are expanded into what kernels run."""

import dataclasses
import math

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

CPU = DeviceCapabilities(gpu=False, vector_bytes=16, units=1, bandwidth=1, flops=1)
GPU = dataclasses.replace(CPU, gpu=True, shared_bytes=400)
ATOMIC = dataclasses.replace(GPU, features=frozenset({"atomics"}))


def expanded(build, arrays, device, scope="device"):
    """The nodes that take the place of `build(*inputs)`, their result, and its own."""
    values = {graph.input_(Parameter(), x.shape, as_dtype(x.dtype)): x for x in arrays}
    before = Graph((build(*values),))
    after = PassManager(Target("any", device, scope), Options()).run("decompose", before)
    verify_graph(after, before)
    for node in after.nodes():
        if node.kind == "scatter" and node.attr.unique:
            (rows,) = evaluate([node.args[1]], values)
            written = rows[(rows >= 0) & (rows < node.shape[0])]
            assert len(set(written)) == len(written)
            assert not node.attr.covers or len(written) == node.shape[0]
        if node.kind == "sort" and node.attr.is_bitonic:
            (rows,) = evaluate([node.args[0]], values)
            has_fallen = np.logical_or.accumulate(rows[:, 1:] < rows[:, :-1], axis=1)
            assert not np.any(has_fallen & (rows[:, 1:] > rows[:, :-1]))
    return after.nodes(), evaluate(after.outputs, values)[0], evaluate(before.outputs, values)[0]


def expanded_nodes(*args):
    nodes, got, want = expanded(*args)
    np.testing.assert_array_equal(got, want)
    return nodes


def words(shape, dtype, bits):
    """With many equals, and the least and the greatest among them."""
    random = np.random.default_rng(bits)
    high, low = random.integers(0, 2**bits, (2, 30), dtype)
    found = random.choice(high, shape) ^ random.choice(low, shape) >> bits // 2
    found.ravel()[::17], found.ravel()[5::23] = 2**bits - 1, 0
    return found


@pytest.mark.parametrize(
    ("shape", "dtype", "sorts"),
    [
        ((0, 4), "uint32", 0),
        ((3, 1), "uint32", 0),
        ((5, 37), "uint32", 0),
        ((99, 64), "uint32", 1),
        ((70, 65), "uint32", 2),
        ((5, 1024), "uint32", 5),
        ((4, 1025), "uint32", 6),
        ((4, 2100), "uint64", 8),
    ],
)
def test_sorts(shape, dtype, sorts):
    given = [words(shape, dtype, as_dtype(dtype).bits)]
    assert [node.kind for node in expanded_nodes(graph.sort, given, GPU)].count("sort") == sorts
    assert "sort" not in [node.kind for node in expanded_nodes(graph.sort, given, GPU, "team")]


@pytest.mark.parametrize("device", [CPU, GPU])
@pytest.mark.parametrize(("dtype", "bits"), [("uint32", 1), ("uint32", 32), ("uint64", 64)])
def test_a_long_row_is_selected_from_without_a_sort(device, dtype, bits):
    length = 1 << 15
    given = words((4, length), dtype, bits), np.array([[0], [length // 3], [length - 2], [length - 1]])
    given[0][1] = np.random.default_rng(0).integers(0, 2**bits, length, dtype)
    nodes = expanded_nodes(lambda x, ranks: graph.select(x, ranks, bits), given, device)
    assert {"sort", "select"}.isdisjoint(node.kind for node in nodes)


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


def add_at(*args):
    return graph.scatter(Scatter(adds=True), *args)


@pytest.mark.parametrize("dtype", ["int32", "uint64", "float32", "float64"])
@pytest.mark.parametrize(("device", "count"), [(ATOMIC, 2000), (CPU, 70001)])
@pytest.mark.parametrize(("size", "columns"), [(3, 2), (5000, 1)])
def test_many_sums_are_shared_without_a_sort(device, count, dtype, size, columns):
    random = np.random.default_rng(size)
    target, updates = (random.integers(0, 9, (length, columns)).astype(dtype) for length in (size, count))
    nodes = expanded_nodes(add_at, [target, random.integers(-2, size + 2, count), updates], device)
    assert not any(x.kind == "sort" or (x.kind == "scatter" and x.attr.is_in_order) for x in nodes)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_sums_in_fixed_point_keep_every_scale_and_what_is_not_finite(dtype):
    limits, random = np.finfo(dtype), np.random.default_rng(0)
    bins = [random.standard_normal(600) * scale for scale in (1, limits.max / 1e3, limits.tiny, limits.tiny * 1e-5)]
    bins += [[1.0, *[limits.eps / 700] * 2000], [limits.max, -limits.max, limits.max], [-0.0, -0.0], [], [0.0]]
    odd = [[np.inf, 1.0, np.inf], [-np.inf, 2.0], [np.inf, -np.inf], [np.nan, 1.0], [limits.max] * 2]
    rows = np.repeat(np.arange(len(bins + odd)), list(map(len, bins + odd)))
    updates = np.concatenate(bins + odd).astype(dtype)[:, None]
    nodes, got, _ = expanded(add_at, [np.full((len(bins + odd), 1), -0.0, dtype), rows, updates], ATOMIC)
    exact = [math.fsum(updates[rows == row, 0].tolist()) for row in range(len(bins))]
    np.testing.assert_allclose(got[:, 0], [*exact, np.inf, -np.inf, np.nan, np.nan, np.inf], rtol=limits.eps)
    assert np.signbit(got[6:9, 0]).tolist() == [True, True, False]
    assert {x.dtype.kind for x in nodes if x.kind == "scatter"} == {"i", "u"}
