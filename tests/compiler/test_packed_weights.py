"""Weights of 8 and 4 bits are unpacked inside their product, and read in whole vectors."""

import re

import numpy as np
import pytest

import tensorc as tc


def nibbles(xp, w, axis=1):
    shape = [n * (1 + (each == axis)) for each, n in enumerate(w.shape)]
    return xp.stack([w & 15, w >> 4], axis + 1).reshape(shape)


def in_groups(xp, x, w, scale):
    weights = xp.astype(nibbles(xp, w), x.dtype).reshape(len(w), -1, 32)
    return x @ ((weights - 8) * scale).reshape(len(w), -1).T


FORMS = {
    "8 bits": (lambda xp, x, w, s: x @ (xp.astype(w, x.dtype) * s).T, lambda n, k: [(n, k), (n, 1)]),
    "4 bits in groups": (in_groups, lambda n, k: [(n, k // 2), (n, k // 32, 1)]),
    "4 bits across": (
        lambda xp, x, w, s: x @ (xp.astype(nibbles(xp, w), x.dtype) * s),
        lambda n, k: [(k, n // 2), (n,)],
    ),
}


def operands(form, m, n, k, dtype=tc.float32):
    random, (packed, scales) = np.random.default_rng(0), FORMS[form][1](n, k)
    x, scale = (random.integers(-3, 4, shape).astype(dtype.dtype) for shape in ((m, k), scales))
    return x, random.integers(0, 256, packed, np.uint8), scale


@pytest.mark.parametrize("device", ["cpu", "opencl", "cuda"], indirect=True)
@pytest.mark.parametrize(("form", "rows"), [("4 bits in groups", 1), ("4 bits in groups", 9), ("4 bits across", 9)])
def test_against_numpy(device, form, rows):
    function, arrays = FORMS[form][0], operands(form, rows, 278, 544)
    np.testing.assert_array_equal(function(tc, *map(tc.asarray, arrays)).numpy(), function(np, *arrays))


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("rows", [1, 64])
@pytest.mark.parametrize("target", ["c", "cuda:sm_90"])
def test_nothing_unpacked_is_stored_and_no_byte_is_gathered(form, rows, target):
    result = FORMS[form][0](tc, *map(tc.asarray, operands(form, rows, 4608, 512, tc.float16)))
    (kernel,) = tc.compile(result, target=target).kernels
    if target == "c":
        assert "u8x" in kernel.source and not re.search(r"load_by_\w+_u8x", kernel.source)
    elif (form, rows) != ("4 bits across", 1):  # where neighbouring threads read neighbouring bytes
        (name,) = re.findall(r"unsigned char\* __restrict__ (\w+)", kernel.source)
        assert re.search(rf"copy<[48]>\(&{name}_loaded", kernel.source)


@pytest.mark.parametrize(("bits", "dtype"), [(4, np.int8), (2, np.uint8)])
def test_a_cpu_rounds_each_weight_and_widens_the_row_once(bits, dtype):
    def weights(xp, w, scale):
        fields = xp.stack([w >> shift & 2**bits - 1 for shift in range(0, 8, bits)], -1)
        return ((fields.astype(scale.dtype).reshape(len(w), -1, 40) - 5) * scale).reshape(len(w), -1)

    random, bfloat16 = np.random.default_rng(0), tc.bfloat16.dtype
    x, scale = random.integers(-3, 4, 360).astype(bfloat16), random.integers(128, 256, (500, 9, 1)).astype(bfloat16)
    w = random.integers(0, 256, (500, 45 * bits)).astype(dtype)
    row, *packed = (tc.asarray(each, device="cpu") for each in (x, w, scale))
    result = tc.matmul(weights(tc, *packed), row, dtype=tc.float32)
    (kernel,) = tc.compile(result).kernels
    assert kernel.schedule.packed and "prefetch_ahead" in kernel.source
    np.testing.assert_array_equal(result.numpy(), weights(np, w, scale).astype(float) @ x.astype(float))


def test_arithmetic_on_every_bfloat16_rounds_alike_without_a_test_for_nan():
    x = np.arange(1 << 16, dtype=np.uint16).view(tc.bfloat16.dtype)
    y = np.random.default_rng(0).permutation(x)
    a, b = tc.asarray(x, device="cpu"), tc.asarray(y, device="cpu")
    result = (a * b - a) / b
    assert "float_to_bfloat16" not in tc.compile(result).source
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(result.numpy().astype(np.float32), ((x * y - x) / y).astype(np.float32))
