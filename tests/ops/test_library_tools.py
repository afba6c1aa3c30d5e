"""What the libraries are written with: `bitcast`, `complex` and `cache_graph`."""

import cProfile

import numpy as np
import pytest
from api_checks import assert_same, sample

import tensorc as tc


@pytest.mark.parametrize(("source", "result"), [("float16", "int16"), ("float32", "uint32"), ("int64", "uint64")])
def test_bitcast(source, result):
    x = sample((5,), source)
    assert_same(tc.bitcast(x, result), x.view(result))
    assert_same(tc.bitcast(x.view(result), source), x)


def test_bitcast_refuses_other_sizes_and_kinds():
    with pytest.raises(ValueError, match="64 bits, and int32 has 32"):
        tc.bitcast(1.0, tc.int32)
    with pytest.raises(TypeError, match="integers and real floats"):
        tc.bitcast(np.complex64(1), tc.int64)


def test_complex_keeps_its_parts_apart():
    assert_same(tc.complex(np.float32([1, 2]), np.inf), np.complex64([complex(1, np.inf), complex(2, np.inf)]))
    with pytest.raises(TypeError):
        tc.complex(1j, 1.0)


def test_cache_graph_serves_other_traces_too():
    """Only a function that reads nothing from outside does, so its calls are counted by a profiler."""
    cube, x = tc.cache_graph(lambda x: x * x * x), tc.asarray([1.0, 2.0], device="reference")
    with cProfile.Profile() as profile:
        assert tc.jit(lambda x: cube(cube(x)))(x).tolist() == [1, 512]
    assert [each.callcount for each in profile.getstats() if each.code is cube.__wrapped__.__code__] == [1]
    assert tc.grad(lambda x: tc.sum(cube(x)))(x).tolist() == [3, 12]


def test_a_loop_of_large_cached_graphs_is_cut_between_them():
    @tc.cache_graph
    def hundred_more(x):
        for _ in range(100):
            x = x + 1
        return x

    x, depths = tc.zeros(2, device="reference"), []
    for _ in range(5):
        x = hundred_more(x)
        depths.append(x.node.depth)
    assert depths == [100, 200, 100, 200, 100] and x.tolist() == [500, 500]


def test_cache_graph_traces_once_and_stays_lazy():
    traces = []

    @tc.cache_graph
    def scaled(x, factor):
        traces.append(factor)
        return {"scaled": x * factor}

    x, launches = tc.arange(3, device="cpu"), tc.stats().launches
    results = [scaled(x, 2), scaled(x + 1, 2), scaled(x, 2.0), scaled(x[:2], 2)]
    assert (len(traces), tc.stats().launches) == (3, launches)
    assert [result["scaled"].tolist() for result in results] == [[0, 2, 4], [2, 4, 6], [0, 2, 4], [0, 2]]
    assert tc.grad(lambda x: scaled(x, 5)["scaled"])(1.0).item() == 5
