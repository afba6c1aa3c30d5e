"""The 8-bit floats, against ml_dtypes."""

import ml_dtypes
import numpy as np
import pytest

import tensorc as tc

FLOAT8 = pytest.mark.parametrize("dtype", [tc.float8_e4m3fn, tc.float8_e5m2], ids=str)


@FLOAT8
def test_every_value_and_every_tie(device, dtype):
    every = np.arange(256, dtype=np.uint8).view(dtype.dtype)
    wide = every.astype(np.float32)
    finite = np.unique(wide[np.isfinite(wide)])
    past = 2 * finite[-1] - finite[-2]
    steps = np.concatenate([[-past], finite, [past]])
    ties = (steps[:-1] + steps[1:]) / 2
    far = np.float32([np.inf, -np.inf, 3e38, -3e38, 1e-40, -1e-40, past, -past])
    numbers = np.concatenate([wide, ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf), far])
    np.testing.assert_array_equal(tc.asarray(every).astype(tc.float32).numpy(), wide)
    assert tc.asarray(numbers).astype(dtype).numpy().tobytes() == numbers.astype(dtype.dtype).tobytes()


@FLOAT8
@pytest.mark.parametrize("device", ["reference", "cpu", "cuda"], indirect=True)
def test_each_operation_rounds_and_a_sum_rounds_once(device, dtype):
    x = np.random.default_rng(0).normal(size=(5, 70)).astype(dtype.dtype)
    terms = (x * x[::-1] + x).astype(np.float32)
    given = tc.asarray(x)
    found = tc.sum(given * given[::-1] + given, axis=1)
    assert found.numpy().tobytes() == terms.sum(1).astype(dtype.dtype).tobytes()


def test_extremes_need_no_infinity():
    x = tc.asarray([[-3.0, np.nan], [-1.0, -2.0]], dtype=tc.float8_e4m3fn, device="reference")
    assert float(tc.max(x, where=x < -1, initial=-4)) == -2
    assert (float(tc.nanmin(x)), int(tc.nanargmax(x))) == (-3, 2)
    assert float(tc.nn.max_pool2d(x[None, 1:], 3, padding=1)[0, 0, 0]) == -1


@FLOAT8
def test_limits(dtype):
    ours, theirs = tc.finfo(dtype), ml_dtypes.finfo(dtype.dtype)
    for name in ("bits", "nmant", "minexp", "maxexp", "eps", "max", "min", "smallest_normal", "smallest_subnormal"):
        assert getattr(ours, name) == float(getattr(theirs, name)), name


@FLOAT8
def test_promotion(dtype):
    assert all(tc.result_type(dtype, x) is dtype for x in (dtype, 2.5, 1, tc.int64, tc.bool))
    assert all(tc.result_type(dtype, x) is x for x in (tc.float16, tc.bfloat16, tc.float32, tc.complex64))
    assert tc.result_type(tc.float8_e4m3fn, tc.float8_e5m2) is tc.float16
    assert tc.can_cast(dtype, tc.float16) and not tc.can_cast(tc.int8, dtype)


@FLOAT8
def test_dlpack_keeps_the_dtype_and_the_strides(dtype):
    x = np.arange(12).reshape(3, 4).astype(dtype.dtype)

    class Lender:
        lent = tc.asarray(x, device="cpu").T
        __dlpack__, __dlpack_device__ = lent.__dlpack__, lent.__dlpack_device__

    borrowed = tc.from_dlpack(Lender())
    assert borrowed.dtype is dtype and borrowed.numpy().tobytes() == x.T.tobytes()
