"""Sorts and selections against NumPy's stable sort."""

import os

import numpy as np
import pytest
from api_checks import DTYPES, assert_same, check, sample

import tensorc as tc
from tensorc.ops.sort_keys import FloatWords

IS_BRIEF = os.environ.get("TENSORC_TEST_SEEDS", "1") == "1"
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


def test_a_complex_median_is_the_nan_that_sorts_last():
    found = tc.median(tc.asarray([1j, complex(2, np.nan), 3], device="reference")).item()
    assert found.real == 2 and np.isnan(found.imag)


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


@pytest.fixture
def not_pocl(device):
    """Every device, but for PoCL outside the long mode."""
    if device == "opencl" and IS_BRIEF:
        pytest.skip("PoCL takes long to compile it; set TENSORC_TEST_SEEDS")
    return device


def tied(shape, dtype="float32"):
    """With many equals, and if it can hold them, zeros of both signs and what is not finite."""
    x = (np.random.default_rng(0).standard_normal(shape) * 9).round().astype(dtype)
    if x.dtype.kind == "f":
        x.ravel()[3::50] = np.resize(SPECIAL, x.ravel()[3::50].size)
    return x


def assert_sorts(x, device, axis=-1):
    got, want = tc.sort(tc.asarray(x, device=device), axis).numpy(), np.sort(x, axis, stable=True)
    np.testing.assert_array_equal(got, want, strict=True)
    np.testing.assert_array_equal(np.signbit(got[got == 0]), np.signbit(want[want == 0]))


def test_runs_are_merged_on_every_device(not_pocl):
    assert_sorts(tied((2, 70001)), not_pocl)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int16"])
@pytest.mark.parametrize("shape", [(70000, 2), (40000, 3), (4000, 9), (300, 33), (40, 200), (9, 1000), (2, 9000)])
def test_networks_of_every_size(device, dtype, shape):
    if IS_BRIEF and device != "cuda" and (device, dtype, shape[1]) != ("cpu", "float64", 33):
        pytest.skip("each is compiled anew; set TENSORC_TEST_SEEDS")
    assert_sorts(tied(shape, dtype), device)
    assert_sorts(tied(shape[::-1], dtype), device, axis=0)


@pytest.mark.parametrize("dtype", [*DTYPES, tc.bfloat16])
@pytest.mark.parametrize("descending", [False, True])
def test_values_alone_come_out_as_their_positions_say(dtype, descending):
    x = tc.asarray(
        tied(5000, "float32" if tc.isdtype(tc.result_type(dtype), "real floating") else dtype),
        dtype,
        device="reference",
    )
    got, want = (
        y.astype(tc.complex128).numpy()
        for y in (tc.sort(x, descending=descending), x[tc.argsort(x, descending=descending)])
    )
    np.testing.assert_array_equal(got, want)
    np.testing.assert_array_equal(np.signbit(got[got == 0].real), np.signbit(want[want == 0].real))


def test_the_plainest_network_sorts_too():
    with tc.options(disable=["sorting_networks"]):
        assert_sorts(tied((9, 600)), "cpu")


def test_zeros_keep_their_order_where_a_word_has_no_room_for_it():
    words = FloatWords(tc.float32, descending=False, length=1 << 23, keeps_order=True)
    x = tc.asarray([SPECIAL], tc.float32, device="reference")
    got = words.decode(tc.sort(words.encode(x))).numpy()[0]
    assert words.bits == 64 and got[:-2].tobytes() == np.sort(x.numpy()[0], stable=True)[:-2].tobytes()


@pytest.mark.parametrize("target", ["c", "cuda:sm_90", "opencl"])
def test_a_row_is_sorted_in_the_kernel_of_its_neighbours(target):
    x = tc.asarray(np.ones((64, 1000), np.float32))
    assert len(tc.compile(tc.sort(x * x, descending=True) - x, target=target).kernels) == 1


def test_a_short_reduction_is_no_stage_beside_a_sort():
    x = tied((9000, 7), "int32")
    given = tc.asarray(x, device="cpu")
    assert_same(tc.sort(given - given.max(1, keepdims=True)), np.sort(x - x.max(1, keepdims=True)))


@pytest.mark.parametrize("is_nested", [False, True])
def test_a_long_row_is_sorted_inside_a_loop(is_nested):
    def twice(step):
        return lambda x: tc.fori_loop(0, 2, lambda _, y: step(y), x)

    x, run = tied(300, "int32"), twice(lambda y: tc.sort(y * 7 % 101))
    got = (twice(run) if is_nested else run)(tc.asarray(x, device="cpu"))
    assert (len(tc.compile(got).kernels) == 1) == is_nested
    assert_same(got, np.sort(x * 7 ** (4 if is_nested else 2) % 101))


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int64", "float16", "float32", "float64"])
@pytest.mark.parametrize(("shape", "axis", "k"), [((3, 1001), -1, 7), ((5000, 2), 0, 1), ((6,), 0, 6), ((0, 99), 1, 2)])
def test_top_k(dtype, shape, axis, k):
    x = tied(shape, dtype)
    order = shape[axis] - 1 - np.flip(np.argsort(np.flip(x, axis), axis, stable=True), axis)
    for count in (k, 0):
        values, indices = tc.top_k(tc.asarray(x, device="reference"), count, axis=axis)
        assert_same(indices, want := np.take(order, range(count), axis))
        assert_same(values, np.take_along_axis(x, want, axis))


def test_top_k_on_every_device(not_pocl):
    x = np.random.default_rng(0).standard_normal((2, 3001), np.float32)
    assert_same(tc.jit(lambda x: tc.top_k(x, 5).indices)(x), np.argsort(-x, stable=True)[:, :5])


def test_a_median_of_a_long_row_on_every_device(not_pocl):
    x = np.random.default_rng(0).integers(-99, 99, 1 << 15).astype(np.int8)
    assert_same(tc.quantile(tc.asarray(x), 0.3, method="lower"), np.quantile(x, 0.3, method="lower"))


@pytest.mark.parametrize("dtype", ["int16", "float32"])
@pytest.mark.parametrize("kth", [0, 30000, -1])
def test_a_long_row_is_partitioned(dtype, kth):
    x = tied((1 << 16, 2), dtype)
    given, ordered = tc.asarray(x, device="reference"), np.sort(x, 0)
    parted, order = tc.partition(given, kth, 0).numpy(), tc.argpartition(given, kth, 0).numpy()
    np.testing.assert_array_equal(parted, np.take_along_axis(x, order, 0))
    np.testing.assert_array_equal(parted[kth], ordered[kth])
    np.testing.assert_array_equal(np.sort(parted[:kth], 0), ordered[:kth])
    assert (np.arange(len(x)) == np.sort(order, 0).T).all()


@pytest.mark.parametrize(
    ("function", "weights"),
    [
        (lambda x: tc.sort(x)[1], [0, 0, 0, 1]),
        (lambda x: tc.top_k(x, 2).values @ tc.asarray([3.0, 1.0]), [1, 0, 3, 0]),
        (tc.median, [0.5, 0, 0, 0.5]),
        (lambda x: tc.quantile(x, 0.25), [0, 0.25, 0, 0.75]),
    ],
)
def test_gradients_reach_the_chosen_elements_of_a_batch(function, weights):
    with tc.options(device="reference"):
        x = tc.asarray([[5.0, -1.0, 9.0, 2.0], [2.0, 9.0, -1.0, 5.0]])
        assert tc.vmap(tc.grad(function))(x).tolist() == [weights, weights[::-1]]
        assert tc.vmap(function)(x).tolist() == [float(np.dot(weights, [5, -1, 9, 2]))] * 2


def test_bad_arguments():
    with pytest.raises(ValueError, match="k is 3, and must be from 0 to the 2 elements along axis 0"):
        tc.top_k(tc.ones(2), 3)
    with pytest.raises(TypeError, match="top_k takes real numbers"):
        tc.top_k([1j], 1)
    with pytest.raises(np.exceptions.AxisError):
        tc.sort(tc.ones((2, 2)), axis=2)
    with pytest.raises(ValueError, match="kind 'bubble' is unknown"):
        tc.argsort(tc.ones(2), kind="bubble")
