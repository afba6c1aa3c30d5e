"""What WGSL has no type or no promise for: 64-bit integers, narrow elements, NaN, and accurate math."""

import itertools

import numpy as np
import pytest
from numpy_answers import assert_agrees

import tensorc as tc

pytestmark = pytest.mark.usefixtures("webgpu")
RNG = np.random.default_rng(0)
SPECIAL = np.array([0, -0.0, 1, -1, 2.5, 3e38, np.inf, -np.inf, np.nan], np.float32)


def check(function, *arrays, tolerance=0):
    """`function` takes the namespace and the arrays, and gives several results, which share a kernel if they can."""
    with np.errstate(all="ignore"):
        expected = function(np, *arrays)
    for place, tensor in enumerate(tc.realize(function(tc, *map(tc.asarray, arrays)))):
        assert_agrees(tensor.numpy(), expected[place], tolerance, f"result {place}")


def pairs(values):
    return np.array(list(itertools.product(values, repeat=2)), values.dtype).T.copy()


@pytest.mark.parametrize("dtype", ["int64", "uint64"])
def test_wide_integers_are_exact(dtype):
    ends = [0, 1, 3, 31, 32, 33, 63, 64, 2**31, 2**32 - 1, 2**32, 2**40 + 2**16, 2**63 - 1, 2**63, 2**64 - 7, 2**64 - 1]
    random = RNG.integers(0, 2**64, 63, np.uint64) >> np.arange(63, dtype=np.uint64)
    a, b = pairs(np.concatenate([np.array(ends, np.uint64), random, -random[::8]]).view(dtype))

    def operations(xp, a, b):
        arithmetic = a + b, a - b, a * b, -a, a // b, a % b, a << b, a >> b, xp.maximum(a, b), a ^ ~b
        floats = (a >> 2).astype("float32")
        return *arithmetic, a <= b, a != b, a.astype("int32"), a.astype("float32"), floats.astype(dtype)

    check(operations, a, b)


def test_positions_past_32_bits():
    check(
        lambda xp: [xp.arange(2**40, 2**40 + 7 * 2**33, 2**33)[::-1], xp.arange(-(2**35), 35 - 2**35).reshape(5, 7).T]
    )


@pytest.mark.parametrize("length", [1001, 4096])
def test_narrow_elements_share_words(length):
    """Neighbouring threads write parts of one word, or where vectors are aligned, one thread writes all of it."""
    a, b = RNG.integers(-128, 128, (2, length), np.int8)
    check(lambda xp, a, b: [a * b, a < b, a.astype("uint16") * 300, a.astype("float16") / 8, a % b], a, b)


def test_a_scatter_leaves_the_rest_of_a_word():
    x, places = RNG.integers(0, 256, 999, np.uint8), RNG.permutation(999)[:400]
    got = tc.scatter(tc.asarray(x), tc.asarray(places), tc.asarray(~x[places]), unique=True)
    x[places] = ~x[places]
    assert_agrees(got, x)


def test_nan_infinities_and_zeros():
    def operations(xp, a, b):
        tests = a != b, a == b, a < b, a >= b, ~(a < b), xp.isnan(a), xp.isfinite(a)
        return *tests, a - a, a * 0, a + 0, -a, xp.where(a < b, a, -xp.inf), xp.isnan(xp.maximum(a, b)), a + xp.nan

    check(operations, *pairs(SPECIAL))


def test_sums_round_as_they_are_written():
    a, b = RNG.standard_normal((2, 500), np.float32)
    check(lambda xp, a, b: [(a + 2.0**20) - 2.0**20, (a + b) - a - b, a * b + a], a, b)


def test_constants_may_overflow():
    def overflowing(xp, x):
        large, most = xp.full((), 3e38, dtype="float32"), xp.full((), 2**31 - 1, dtype="int32")
        return [x + large * large, x + large / (large - large), x.astype("int32") + most * most]

    with tc.options(disable=["algebra"]):
        check(overflowing, np.ones(3, np.float32))


def test_math_functions_are_accurate():
    x = RNG.standard_normal(3000) * 10.0 ** RNG.choice([-3, 0, 0, 1, 4, 9, 30], 3000)
    x = np.concatenate([x, SPECIAL]).astype(np.float32)
    x = x[(x > -80) | (x < -110) | np.isnan(x)]  # where exp is not subnormal

    def functions(xp, x):
        x, y = (each.astype("float32" if xp is tc else "float64") for each in (x, x[::-1]))
        return [f.astype("float32") for f in (xp.exp(x), xp.log(x), xp.sin(x), xp.cos(x), xp.tanh(x), x % y)]

    check(functions, x, tolerance=4 * 2.0**-23)


def test_random_bits_are_those_of_every_device():
    def draws():
        key = tc.random.fold_in(tc.random.key(2**40 + 7), 3)
        return tc.realize(tc.random.uniform(key, (37, 5)), tc.random.randint(key, (50,), -5, 2**40))

    got = draws()
    with tc.options(device="reference"):
        for found, wanted in zip(got, draws()):
            assert_agrees(found, wanted)


def test_scalars_of_every_width_are_arguments():
    scaled = tc.jit(lambda x, count, factor, shift: (x + count, x.astype(tc.float32) * factor + shift))
    for count, factor in ((3, 0.5), (-(2**40), np.inf)):
        whole, mixed = scaled(tc.arange(1, 4), count, factor, 2j)
        assert_agrees(whole, np.arange(1, 4) + count)
        assert_agrees(mixed, np.arange(1, 4, dtype=np.float32) * factor + 2j)
