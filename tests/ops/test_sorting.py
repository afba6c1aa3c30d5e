"""`sort` and `argsort` against NumPy's stable sort."""

import numpy as np
import pytest
from api_checks import DTYPES, assert_same, check, sample

import tensorc as tc

SPECIAL = [np.nan, 0.0, -np.inf, -0.0, 1.0, -np.nan, np.inf, 0.0, -1.0, 6e-8, -6e-8, -0.0, 1.0]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("axis", [0, 1, -1, None])
def test_every_dtype_and_axis(dtype, axis):
    x = np.concatenate([sample((3, 4, 5), dtype)] * 2, axis=1)
    check(lambda xp, x: (xp.sort(x, axis), xp.argsort(x, axis, kind="stable")), x)


@pytest.mark.parametrize("dtype", DTYPES)
def test_descending_keeps_the_order_of_ties(dtype):
    x = np.tile(sample((9,), dtype), 3)
    want = len(x) - 1 - np.argsort(x[::-1], stable=True)[::-1]
    assert_same(tc.argsort(x, descending=True), want)
    assert_same(tc.sort(x, descending=True), x[want])


@pytest.mark.parametrize("name", ["reference", "cpu"])
@pytest.mark.parametrize("dtype", [tc.float16, tc.bfloat16, tc.tfloat32, tc.float32, tc.float64])
def test_nan_is_last_and_zeros_tie(name, dtype):
    x = tc.asarray(SPECIAL, dtype, device=name)
    values = x.numpy().astype(np.float64)
    assert_same(tc.argsort(x), np.argsort(values, stable=True))
    assert_same(tc.argsort(x, descending=True), np.argsort(-values, stable=True))
    assert np.signbit(tc.sort(x).numpy()[3:7]).tolist() == [False, True, False, True]


def test_complex_nans_are_in_numpys_order():
    x = np.array([complex(real, imag) for real in SPECIAL[:7] for imag in SPECIAL[:7]])
    assert_same(tc.argsort(x), np.argsort(x, stable=True))


@pytest.mark.parametrize("dtype", ["int8", "int64", "uint64"])
def test_the_extremes_of_integers(dtype):
    limits = np.iinfo(dtype)
    check(lambda xp, x: xp.sort(x), np.array([limits.max, 0, limits.min, 1, limits.max - 1], dtype))


@pytest.mark.parametrize("shape", [(0,), (1,), (0, 3), (3, 0), (3, 1)])
def test_nothing_to_sort(shape):
    check(lambda xp, x: (xp.sort(x), xp.argsort(x)), sample(shape))


@pytest.mark.parametrize("length", [20, 3000])
def test_short_and_long_rows_on_every_device(device, length):
    x = sample((2, length), "float32").round(1)
    assert_same(tc.argsort(tc.asarray(x, device=device)), np.argsort(x, stable=True))


def test_bad_arguments():
    with pytest.raises(np.exceptions.AxisError):
        tc.sort(tc.ones((2, 2)), axis=2)
    with pytest.raises(ValueError, match="kind 'bubble' is unknown"):
        tc.argsort(tc.ones(2), kind="bubble")
