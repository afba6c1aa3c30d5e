"""The QuASIM kernels against their formulas and exact sums."""

import math

import numpy as np
import pytest

import tensorc as tc
from tensorc.quasim import columnar_sum, contract, generate


def ragged(lengths, seed=0):
    random = np.random.default_rng(seed)
    return [random.uniform(size=length) + 1j * random.uniform(size=length) for length in lengths]


def test_generate(device):
    want = np.arange(7) * (2 + np.arange(3)[:, None] + 1) * (1 - 1j) / 6
    assert generate(2, 7, 3).dtype == tc.complex128
    np.testing.assert_allclose(generate(2, 7, 3), want, rtol=1e-15)


@pytest.mark.parametrize("dimension", [0, 1])
def test_short_tensors_are_zero(host, dimension):
    assert generate(4, dimension, 2).tolist() == [[0] * dimension] * 2
    assert contract(generate(4, dimension, 2)).tolist() == [0, 0]


@pytest.mark.parametrize(("batches", "dimension"), [(1, 2), (8, 256), (64, 4096)])
def test_contracting_what_is_generated(host, batches, dimension):
    want = (4 + np.arange(batches)) * dimension / 2 * (1 - 1j)
    np.testing.assert_allclose(contract(generate(3, dimension, batches)), want, rtol=1e-12)


def test_generated_tensors_are_never_stored():
    with tc.options(device="cpu"):
        before = tc.stats().allocated_bytes
        sums = contract(generate(3, 50_000_000, 2)).numpy()
    assert tc.stats().allocated_bytes - before < 1 << 20
    np.testing.assert_allclose(sums, [1e8 * (1 - 1j), 1.25e8 * (1 - 1j)], rtol=1e-12)


@pytest.mark.parametrize("dtype", ["int8", "float32", "complex64"])
def test_arrays_are_summed_in_double_precision(host, dtype):
    rows = np.random.default_rng(0).uniform(0, 100, (3, 5000)).astype(dtype)
    for given in (rows, tc.asarray(rows)):
        assert contract(given).dtype == tc.complex128
        np.testing.assert_allclose(contract(given), rows.astype(complex).sum(axis=1), rtol=1e-13)


@pytest.mark.parametrize("lengths", [[], [0, 0], [3, 0, 8, 9], [0, 70_000, 512, 1]])
def test_ragged_lists(host, lengths):
    rows = ragged(lengths)
    for given in (rows, [row.tolist() for row in rows], [tc.asarray(row) for row in rows]):
        assert (contract(given).shape, contract(given).dtype) == ((len(rows),), tc.complex128)
        np.testing.assert_allclose(contract(given), [row.sum() for row in rows], rtol=1e-13)


def test_ragged_lists_on_every_device_and_under_jit(device):
    rows = ragged([5, 0, 20])
    np.testing.assert_allclose(contract(rows), [row.sum() for row in rows], rtol=1e-13)
    np.testing.assert_allclose(tc.jit(contract)(rows), [row.sum() for row in rows], rtol=1e-13)


def test_many_lengths_share_a_few_kernels():
    with tc.options(device="cpu"):
        before = tc.stats().compiles, tc.stats().launches
        for count in range(200, 205):
            rows = ragged(range(count))
            np.testing.assert_allclose(contract(rows), [row.sum() for row in rows], rtol=1e-13)
    assert tc.stats().compiles - before[0] <= 6
    assert tc.stats().launches - before[1] <= 5 * 4


def test_columnar_sum(host):
    table = {"list": [1, 2, 3], "empty": [], 7: np.full(100_000, 0.1), "tensor": tc.arange(5), "flags": [True, True]}
    sums = columnar_sum(table)
    assert sums == {"list": 6, "empty": 0, 7: pytest.approx(math.fsum(table[7]), rel=1e-13), "tensor": 10, "flags": 2}
    assert list(sums) == list(table) and sums == columnar_sum(table)
    assert list(map(repr, columnar_sum({"z": [1j, 2], "x": [1.5]}).values())) == ["(2+1j)", "1.5"]
    assert columnar_sum({}) == {}


def test_long_columns_of_one_length_are_read_in_place_beside_others(host):
    random = np.random.default_rng(0)
    table = {"short": [1j], **dict(enumerate(random.normal(size=(70, 2100)))), "last": np.arange(5)}
    table |= {f"strided {n}": column for n, column in enumerate(random.integers(0, 99, (20_000, 4), np.int8).T)}
    table[3].flags.writeable = False
    sums = columnar_sum(table)
    assert list(sums) == list(table)
    assert sums == pytest.approx({name: np.sum(column) for name, column in table.items()}, rel=1e-11)
    np.testing.assert_array_equal(contract(table.values()), list(sums.values()))


def test_bad_input():
    with pytest.raises(ValueError, match="cannot be negative"):
        generate(1, -2)
    with pytest.raises(ValueError, match=r"2-D array .* \(3,\)"):
        contract(np.ones(3))
    with pytest.raises(ValueError, match="tensor 1 must have one axis"):
        contract([[1], 2])
    with pytest.raises(TypeError, match="column 'name' must hold numbers"):
        columnar_sum({"name": ["a"]})
    with pytest.raises(TypeError, match="column 'gaps' is a masked array"):
        columnar_sum({"gaps": np.ma.array([1, 2], mask=[False, True])})
    with pytest.raises(TypeError, match="mapping"):
        columnar_sum([1, 2])
