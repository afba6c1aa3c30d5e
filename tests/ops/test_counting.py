"""Histograms, sums into many bins, membership and repeats, at the sizes where each changes its method."""

import numpy as np
import pytest
from api_checks import assert_same

import tensorc as tc

RANDOM = np.random.default_rng(0)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32"])
@pytest.mark.parametrize(("low", "high", "bins"), [(-3, 7, 30), (1e6, 1e6 + 10, 100), (0.1, 900, 99999)])
def test_an_element_at_an_edge_is_counted_by_that_edge(dtype, low, high, bins):
    edges = np.linspace(low, high, bins + 1).astype(np.result_type(dtype, 1.0))
    x = np.concatenate([edges, np.nextafter(edges, np.inf), np.nextafter(edges, -np.inf)]).astype(dtype)
    x = np.append(x, np.array([np.nan, np.inf, -np.inf], dtype)) if dtype != "int32" else x
    counts, own = tc.histogram(tc.asarray(x, device="reference"), bins, (low, high))
    assert_same(counts, np.histogram(x, own.numpy())[0])


def test_terms_that_are_all_alike_are_all_counted(device):
    sums = tc.scatter_add(tc.zeros((3, 4), tc.int32), tc.ones(70000, tc.int64), 1)
    assert sums.tolist() == [[0] * 4, [70000] * 4, [0] * 4]


def test_more_bins_than_numbers_are_refused():
    with pytest.raises(ValueError, match="100 bins are too many for the range"):
        tc.histogram(tc.asarray([1, 1 + 2e-7], tc.float32, device="reference"), 100)


def test_a_large_histogram_on_every_device(device):
    x = RANDOM.standard_normal(70001, np.float32)
    counts, edges = tc.jit(lambda x: tc.histogram(x, 50, (-2, 2)))(x)
    assert_same(counts, np.histogram(x, edges.numpy())[0])


@pytest.mark.parametrize(("math", "size"), [("exact", 7), ("exact", 9000), ("fast", 9000)])
def test_many_floats_are_summed_on_every_device(device, math, size):
    if device == "opencl" and size > 7:
        pytest.skip("PoCL takes long to compile it")
    x, ids = RANDOM.standard_normal(70001, np.float32), RANDOM.integers(0, size, 70001)
    with tc.options(math=math):
        first, again = (tc.segment_sum(tc.asarray(x), ids, size).numpy() for _ in range(2))
    np.testing.assert_allclose(first, np.bincount(ids, x, size), rtol=2e-7, atol=1e-5 * (math == "fast") + 1e-11)
    assert math == "fast" or first.tobytes() == again.tobytes()


@pytest.mark.parametrize(
    ("math", "atomics"), [("exact", {"atomicMax", "atomicAdd((unsigned"}), ("fast", {"atomicAdd(&"})]
)
def test_floats_are_added_atomically_only_if_math_is_fast(math, atomics):
    with tc.options(math=math):
        sums = tc.segment_sum(tc.asarray(np.ones(5000, np.float32)), np.arange(5000) % 999, 999)
    source = tc.source(sums, target="cuda:sm_90")
    assert {name for name in ("atomicMax", "atomicAdd((unsigned", "atomicAdd(&") if name in source} == atomics


@pytest.mark.parametrize(("dtype", "least"), [("int8", -128), ("int64", -(2**63)), ("int64", 2**63 - 250)])
def test_members_that_lie_close_are_looked_up(dtype, least):
    limits = np.iinfo(dtype)
    members, x = (np.array([least + int(n) for n in RANDOM.integers(0, 250, n)], dtype) for n in (99, 20000))
    x[:3] = limits.min, limits.max, 0
    assert_same(tc.isin(tc.asarray(x, device="reference"), members), np.isin(x, members))


@pytest.mark.parametrize("counts", [[0, 0, 3, 0, 1, 2, 0, 0], [0] * 8, [1] * 8])
def test_elements_are_repeated_on_every_device(device, counts):
    assert_same(tc.repeat(tc.arange(8), tc.asarray(counts)), np.repeat(np.arange(8), counts))


def test_unsigned_words_are_found_among_signed_ones(device):
    words = np.array([1, 2, 2**63 + 5, 5], np.uint64)
    assert tc.isin(tc.asarray(words), [1, 5, -(2**63) + 5]).tolist() == [True, False, False, True]
