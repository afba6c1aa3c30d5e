"""Casts and bitcasts between every pair of dtypes."""

import numpy as np
import pytest
from scalar_evaluator import assert_same, run

from tensorc.ir.dtypes import ALL, FLOAT8, bfloat16, float16, float32, float64, round_to, tfloat32
from tools.floats import edge_values, sweep


def samples(dtype):
    rng = np.random.default_rng(5)
    if dtype.kind == "f":
        return np.concatenate([edge_values(dtype), round_to(sweep(rng, dtype.register.dtype, 1600), dtype)])
    if dtype.kind in "iu":
        shifts = rng.integers(0, dtype.bits, 1000).astype(dtype.dtype)
        return np.concatenate([edge_values(dtype), np.frombuffer(rng.bytes(1000 * dtype.itemsize), dtype) >> shifts])
    return edge_values(dtype)


def cast(x, source, result):
    return run("cast", x, dtype=source, result=result)


@pytest.mark.parametrize("source", ALL, ids=str)
def test_casts_are_numpys(source):
    for result in ALL:
        x = samples(source)
        if source.kind in "fc" and result.kind in "iu":
            real, limits = round_to(x.real, float64), np.iinfo(result.dtype)
            x = x[(np.trunc(real) >= limits.min) & (real < float(limits.max + 1))]
        if result is bfloat16 and source.kind != "b":
            # ml_dtypes rounds through float32, so only where that is exact is it a fair judge.
            x = x[round_to(x.real, float32).astype(np.longdouble) == round_to(x.real, float64)]
        wanted = round_to(x if result.kind in "bc" else x.real, result)
        assert_same(cast(x, source, result), wanted, source, result, x)


def test_a_float_out_of_range_becomes_the_lowest_integer():
    x = np.array([np.nan, np.inf, -np.inf, 1e30, -1e30], np.float32)
    for result in ("int32", "int64"):
        assert cast(x, float32, result).tolist() == [np.iinfo(result).min] * len(x)


@pytest.mark.parametrize("dtype", [float16, bfloat16, *FLOAT8], ids=str)
def test_every_short_float_and_every_tie_between_two(dtype):
    every = np.arange(2**dtype.bits, dtype=dtype.storage).view(dtype.dtype)
    assert_same(cast(every, dtype, float32), round_to(every, float32))

    finite = np.unique(round_to(every, float64)[np.isfinite(round_to(every, float32))])
    below, above = finite[:-1], finite[1:]
    ties = (below + above) / 2
    assert_same(cast(ties.astype(np.float32), float32, dtype), round_to(ties, dtype))
    for source in (float32, float64):
        for side in (below, above):
            beside = np.nextafter(ties.astype(source.dtype), side.astype(source.dtype))
            assert_same(cast(beside, source, dtype), round_to(side, dtype), beside, signed_zeros=False)


@pytest.mark.parametrize(("source", "places"), [("int32", 30), ("uint32", 31), ("int64", 62), ("uint64", 63)])
def test_an_integer_rounds_to_bfloat16_only_once(source, places):
    powers = [2**place for place in range(9, places + 1)]
    ties = np.array([power + power // 256 for power in powers], source)
    assert cast(ties, source, bfloat16).tolist() == powers
    assert cast(ties + 1, source, bfloat16).tolist() == [power + power // 128 for power in powers]


def test_bitcasts_keep_the_bits():
    numbers = [dtype for dtype in ALL if dtype.kind in "iuf" and dtype is not tfloat32]
    for source, result in ((a, b) for a in numbers for b in numbers if a.itemsize == b.itemsize):
        x = samples(source)
        found = run("bitcast", x, dtype=source, result=result)
        assert found.dtype == result.dtype
        assert found.tobytes() == x.tobytes(), (source, result)
