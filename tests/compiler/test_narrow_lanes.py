"""A CPU's map of bools and short integers takes as many lanes as fit a vector, and gives NumPy's answers."""

import platform
import subprocess

import numpy as np
import pytest

import tensorc as tc
from tensorc import registry

VECTOR_BYTES = registry.target("c").capabilities.vector_bytes


def edges(dtype):
    """Two arrays of an odd length, with every pair of values near zero and near the ends and the middle."""
    bits = 8 * np.dtype(dtype).itemsize
    values = np.add.outer([0, 100, 2**7, 2 ** (bits - 1)], [-2, -1, 0, 1]).ravel()[:-1].astype(dtype)
    return [x.ravel() for x in np.meshgrid(values, values)]


def arithmetic(xp, a, b, shared):
    total = ~(a * b + a) ^ -(b - a * shared)
    return (
        total,
        (total > b) ^ (a + b <= shared) | (a - b == 1),
        (total >> 2) + (a << 3) + (b >> 7) + (b >> 20) + (a << 9) + a // 4 + b % 8,
        xp.where((a & b) < (a | 5), xp.abs(total), xp.sign(b) + a**3),
        xp.maximum(total, a + b) - xp.minimum(a, shared),
        (total.astype(xp.int8) < b.astype(xp.int8)).astype(a.dtype) - (total.astype(xp.uint8) > 200),
        xp.where(a != b, 300, -1).astype(a.dtype),
    )


def neighbours(xp, x):
    rolled = xp.roll(x, 1, 1) + xp.roll(x, (1, -45), (0, 1))
    return (
        xp.where(rolled > x[:, :1], xp.pad(x[:, 3:-37], ((0, 0), (35, 5))), xp.concat([x[:, 9:], x[:, :9]], axis=1)),
    )


def lanes_after_checking(function, *arrays):
    tensors = [tc.asarray(x, device="cpu") for x in arrays]
    results = function(tc, *tensors)
    lanes = {kernel.schedule.lanes for kernel in tc.compile(results).kernels}
    tc.realize(*results)
    for got, expected in zip(results, function(np, *arrays), strict=True):
        np.testing.assert_array_equal(got.numpy(), expected, strict=True)
    return lanes


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "uint16"])
def test_arithmetic_wraps_as_in_numpy(dtype):
    a, b = edges(dtype)
    assert lanes_after_checking(arithmetic, a, b, np.array(101, dtype)) == {VECTOR_BYTES // a.itemsize}


def test_lanes_are_as_wide_as_the_values_that_are_compared():
    (a, _), (_, b) = edges("int8"), edges("uint8")
    assert lanes_after_checking(lambda xp, a, b: (a < b, a + b > 300), a, b) == {VECTOR_BYTES // 2}
    assert lanes_after_checking(lambda xp, a, b: (a.astype("int32") * b * b > 0,), a, b) == {VECTOR_BYTES // 4}


@pytest.mark.parametrize("limit", [-129, -128, 0, 127, 128, 2**31 - 1])
def test_a_bound_that_all_lanes_share_need_not_fit_them(limit):
    def compared(xp, a, limit):
        return a < limit, limit <= a, a == limit

    assert lanes_after_checking(compared, edges("int8")[0], np.array(limit, np.int32)) == {VECTOR_BYTES}


@pytest.mark.parametrize(("dtype", "columns"), [("int8", 257), ("int8", 383), ("uint16", 301), ("bool", 320)])
def test_rolls_pads_and_joins(dtype, columns):
    x = np.random.default_rng(0).integers(-3, 3, (3, columns)).astype(dtype)
    assert lanes_after_checking(neighbours, x) == {VECTOR_BYTES // x.itemsize}


@pytest.mark.skipif(platform.machine() != "x86_64", reason="these are x86's extensions")
@pytest.mark.parametrize(("target", "processor"), [("c:amx", "skylake-avx512"), ("c", "x86-64")])
def test_it_compiles_for_other_processors(target, processor):
    x, (a, b) = tc.asarray(np.ones((3, 300), np.int8)), map(tc.asarray, edges("int16"))
    source = tc.source(neighbours(tc, x), arithmetic(tc, a, b, a[0]), target=target)
    assert target == "c" or ("u8x64" in source and "u16x32" in source)
    flags = [f"-march={processor}", "-Wall", "-Werror", "-Wno-psabi", "-S", "-o-", "-xc", "-"]
    subprocess.run(["cc", *flags], input=source.encode(), stdout=subprocess.DEVNULL, check=True)
