"""Integers of 8 and 16 bits are wrapped only where their high bits would show."""

import numpy as np
import pytest

import tensorc as tc


def overflowing(xp, a, b):
    total = ~(a * b + a) ^ -(b - a * a)
    masked = (total & 0x71) * b + (total | a)
    return (
        masked,
        masked > b,
        (total >> 2) + a,
        total // 3 - b,
        xp.abs(masked + a) * b,
        xp.maximum(total, a + b),
        (total.astype(xp.int32) * 300 + b).astype(a.dtype) < a,
        (total.astype(xp.int8) + a).astype(xp.uint16) * 3 // 2,
        (masked.astype(xp.uint8) * 5).astype(xp.int16) - b,
        (a < total).astype(a.dtype) - b,
        masked.astype(xp.float32),
    )


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "uint16"])
def test_a_chain_that_overflows_at_each_step_gives_numpys_answer(device, dtype):
    limits = np.iinfo(dtype)
    a, b = np.random.default_rng(0).integers(limits.min, limits.max, (2, 1003), dtype, endpoint=True)
    a[:4], b[:4] = [limits.min, limits.max] * 2, [limits.min] * 2 + [limits.max] * 2
    found = tc.jit(lambda a, b: overflowing(tc, a, b))(tc.asarray(a), tc.asarray(b))
    for got, expected in zip(found, overflowing(np, a, b), strict=True):
        np.testing.assert_array_equal(got.numpy(), expected, strict=True)


def test_a_chain_of_arithmetic_is_wrapped_once():
    x = tc.asarray(np.arange(100, dtype=np.int8))
    short, long = (tc.source(y > 0, target="opencl") for y in (x + x, (x + x) * x - -(x * x)))
    assert short.count(">> 24") == long.count(">> 24") > 0
