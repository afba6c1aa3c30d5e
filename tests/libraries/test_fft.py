"""`tc.fft` and long convolutions, against NumPy's in long double."""

import inspect
import itertools
import os

import array_api_strict
import numpy as np
import pytest

import tensorc as tc
from tensorc.fft import convolution

IS_LONG = os.environ.get("TENSORC_TEST_SEEDS", "1") != "1"
ONE_AXIS = ["fft", "ifft", "rfft", "irfft", "hfft", "ihfft"]
MANY_AXES = ["fft2", "ifft2", "rfft2", "irfft2", "fftn", "ifftn", "rfftn", "irfftn"]
compiled = pytest.mark.parametrize("device", ["cpu", "opencl", "cuda"], indirect=True)


@pytest.fixture(autouse=True)
def _on_the_oracle():
    with tc.options(device="reference"):
        yield


def signal(name, shape, dtype=np.float64):
    real, imag = np.random.default_rng(0).normal(size=(2, *shape)).astype(dtype)
    return real if name.startswith("rfft") or name == "ihfft" else real + 1j * imag


def roundings(found, exact):
    return np.linalg.norm(np.asarray(found) - exact) / np.linalg.norm(exact) / np.finfo(np.asarray(found).dtype).eps


def check(name, x, device=None, **keywords):
    """Within twice the error of pocketfft in double precision."""
    found, theirs = getattr(tc.fft, name)(tc.asarray(x, device=device), **keywords), getattr(np.fft, name)
    assert (found.shape, found.dtype) == ((expected := theirs(x, **keywords)).shape, expected.dtype)
    exact, double = (theirs(x.astype(np.result_type(x, dtype)), **keywords) for dtype in (np.longdouble, float))
    assert roundings(found, exact) <= max(2 * roundings(double, exact), 2)


@pytest.mark.parametrize("n", [*range(1, 19), 30, 61, 64, 67, 134, 143, 323, 1000, 4096, 10_007])
def test_every_kind_of_length_is_as_accurate_as_pocketfft(n):
    for name, dtype in (("fft", np.float64), ("rfft", np.float32), ("irfft", np.float64))[: 1 if n > 4096 else 3]:
        check(name, signal(name, (2, n), dtype), n=n)


@pytest.mark.parametrize("name", ONE_AXIS)
def test_the_arguments_of_one_axis(name):
    x = signal(name, (5, 6, 3))
    for keywords in ({}, {"n": 4, "axis": 0, "norm": "ortho"}, {"n": 21, "axis": -2, "norm": "forward"}, {"n": 1}):
        check(name, x, **keywords)


@pytest.mark.parametrize("name", MANY_AXES)
def test_the_arguments_of_several_axes(name):
    x = signal(name, (3, 4, 2))
    check(name, x)
    check(name, x, s=(-1, 5), axes=(1, 0), norm="ortho")
    check(name, x, s=(2, 3), axes=(1, 1), norm="forward")
    assert getattr(tc.fft, name)(x, (2, 3)).shape == getattr(np.fft, name)(x, (2, 3), (1, 2)).shape


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint64", "float16", "float32", "complex64"])
def test_dtypes_and_empty_tensors(dtype):
    for name in ("fft", "irfft", "hfft", "rfft")[: 3 if dtype == "complex64" else 4]:
        for shape, n in (((2,), None), ((0, 2), None), ((2, 0), 2)):
            found, expected = (getattr(xp.fft, name)(np.ones(shape, dtype), n) for xp in (tc, np))
            assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
            np.testing.assert_array_equal(found, expected if all(shape) else 0)


@pytest.mark.parametrize(
    "call",
    [
        *("fft(x, 0)", "ifft(x, -2)", "fft(x[:, :0])", "irfft(x[:, :1])", "fft(x, 2.0)", "fft(x, axis=2)", "fft(1.0)"),
        *("rfft(x * 1j)", "ihfft(x * 1j)", "fft(x, norm='unit')", "fft2(x[0])", "fftn(x, (2,), (0, 1))", "fftn(x, 3)"),
        *("rfftn(x, axes=())", "fft(x, out=x[:1] * 1j)", "fft(x, out=x)", "fftfreq(2.5)", "fftfreq(-1)", "fftfreq(0)"),
        "fftshift(x, 2)",
    ],
)
def test_bad_input_is_numpys_error(call):
    with pytest.raises(Exception) as theirs:
        eval(call, {**vars(np.fft), "x": np.ones((2, 4))})
    with pytest.raises(next(x for x in theirs.type.__mro__ if x.__module__ == "builtins")):
        eval(call, {**vars(tc.fft), "x": tc.ones((2, 4))})


def test_frequencies_shifts_and_out():
    for name, n in (("fftfreq", 1), ("fftfreq", 6), ("fftfreq", 7), ("rfftfreq", 6), ("rfftfreq", 7)):
        np.testing.assert_array_equal(getattr(tc.fft, name)(n, 0.3), getattr(np.fft, name)(n, 0.3), strict=True)
    assert tc.fft.fftfreq(4, dtype=tc.float32).dtype == tc.float32
    x = np.arange(15).reshape(3, 5)
    for name, axes in (("fftshift", None), ("ifftshift", None), ("fftshift", -1), ("ifftshift", [0])):
        np.testing.assert_array_equal(getattr(tc.fft, name)(x, axes), getattr(np.fft, name)(x, axes), strict=True)
    out = tc.zeros((3, 5), tc.complex64)
    assert tc.fft.fft(x, out=out) is out and tc.allclose(out, np.fft.fft(x))


def test_the_standards_extension_is_whole():
    assert set(np.fft.__all__) == set(tc.fft.__all__) and tc.ones(1).__array_namespace__().fft is tc.fft
    for name in array_api_strict.fft.__all__:
        theirs = inspect.signature(getattr(array_api_strict.fft, name)).parameters.values()
        keywords = {x.name: None for x in theirs if x.kind is x.KEYWORD_ONLY}
        inspect.signature(getattr(tc.fft, name)).bind(1, **keywords)


def test_a_result_is_no_view_and_a_nan_stays_in_its_line():
    x = tc.asarray([[1j], [2j]])
    tc.fft.fft(x)[0] = 0
    assert x[0, 0] == 1j
    y = tc.fft.fft(tc.asarray([[np.nan, *range(31)], range(32)]))
    assert tc.isnan(y).all(axis=1).tolist() == [True, False] and tc.isfinite(y[1]).all()


@pytest.mark.parametrize(("name", "n"), [("fft", 6), ("ifft", 67), ("rfft", 5), ("rfft", 8), ("irfft", 5), ("hfft", 6)])
def test_derivatives_are_the_transform_and_its_adjoint(name, n):
    ours, theirs = (lambda x, xp=xp: getattr(xp.fft, name)(x, n, norm="ortho") for xp in (tc, np))
    x = signal(name, (7,))
    weights = np.random.default_rng(1).normal(size=(2, *theirs(x).shape)).T @ [1, 1j]

    def loss(y):
        return (y * weights).real.sum()

    by_part = [[loss(theirs(unit * part)) for unit in np.eye(7)] for part in (1, 1j)[: 1 + np.iscomplexobj(x)]]
    slope = tc.grad(lambda x: loss(ours(x)))(tc.asarray(x))
    np.testing.assert_allclose(slope, np.transpose(by_part) @ [1, 1j][: len(by_part)], atol=1e-13)
    np.testing.assert_allclose(tc.jvp(ours, (tc.asarray(x),), (tc.asarray(x[::-1]),))[1], theirs(x[::-1]), atol=1e-13)


def test_second_derivatives_vmap_and_numpys_own_functions():
    x = signal("rfft", (3, 4))
    power = tc.hessian(lambda x: tc.sum(abs(tc.fft.fft(x)) ** 2))(tc.asarray(x[0]))
    np.testing.assert_allclose(power, 8 * np.eye(4), atol=1e-13)
    np.testing.assert_allclose(tc.vmap(tc.fft.rfft, 1)(x), np.fft.rfft(x.T), atol=1e-13)
    spectrum = lambda x: np.fft.fftshift(np.fft.rfft2(a=x, s=(4, 4), axes=(0, 1)), 0)  # noqa: E731
    np.testing.assert_allclose(tc.jit(spectrum)(x), spectrum(x), atol=1e-13)


@compiled
def test_on_each_device(device):
    check("fft", signal("fft", (19, 40), np.float32), device)
    if device != "opencl" or IS_LONG:
        check("irfft", signal("irfft", (3, 9)), device)
        check("rfft", signal("rfft", (24, 19), np.float32), device, axis=0)


@compiled
def test_every_kind_of_kernel_on_each_device(device):
    if not IS_LONG and device != "cuda":
        pytest.skip("they take long to compile; set TENSORC_TEST_SEEDS")
    for n in (5, 16, 61, 143, 256, 1000, 4096, 8192, 10_007):
        check("fft", signal("fft", (37, n), np.float32), device)
    for name, n in itertools.product(("ifft", "rfft", "irfft"), (67, 512, 1 << 17)):
        check(name, signal(name, (3, n)), device, n=n)
    for name in ("fft2", "rfft2", "irfft2"):
        check(name, signal(name, (512, 301), np.float32), device)


@pytest.mark.parametrize("target", ["c", "cuda:sm_90"])
def test_a_filter_is_one_kernel_that_moves_its_signal_once(target):
    x, response = (tc.asarray(np.zeros(shape, np.complex64)) for shape in ((64, 256), 256))
    (kernel,) = tc.compile(tc.fft.ifft(tc.fft.fft(x) * response), target=target).kernels
    assert kernel.bytes < 2.1 * x.nbytes


@pytest.fixture
def _short_rows_by_fft(monkeypatch):
    monkeypatch.setattr(convolution, "_SHORTEST_TRANSFORMED", 2)
    monkeypatch.setattr(convolution, "_LEAST_TERMS", 1)


@pytest.mark.usefixtures("_short_rows_by_fft")
@pytest.mark.parametrize(("name", "mode", "kind"), [("convolve", "same", "rfft"), ("correlate", "full", "fft")])
def test_convolving_by_fft(name, mode, kind):
    a, v = signal(kind, (50,)), signal(kind, (4,))
    spoilt = np.select([np.arange(50) == 3, np.arange(50) == 40], [np.nan, np.inf], a)
    for pair in ((a, v), (v, a), (spoilt, v), (a * 1e307, v / 8)):
        sums = (np.asarray(getattr(xp, name)(*pair, mode)) for xp in (tc, np))
        found, expected = (np.where(np.isfinite(x) | (x.dtype.kind == "f"), x, np.nan) for x in sums)
        np.testing.assert_allclose(found, expected, 1e-12, 1e-13)


@pytest.mark.parametrize("mode", ["same", "valid"])
def test_derivatives_by_fft_are_those_of_the_sums(mode, request):
    a, v = tc.asarray(signal("fft", (12,))), tc.asarray(signal("rfft", (4,)))
    spoilt = tc.where(tc.arange(12) == 11, tc.nan, a)

    def derivatives():
        slopes = tc.grad(lambda a, v: abs(tc.convolve(a, v, mode)[:5]).sum(), (0, 1))(
            spoilt if mode == "same" else a, v
        )
        return [*slopes, tc.jvp(lambda a, v: tc.convolve(a, v, mode), (a, v), (a[::-1], v * v))[1]]

    direct = derivatives()
    request.getfixturevalue("_short_rows_by_fft")
    for found, expected in zip(derivatives(), direct):
        np.testing.assert_allclose(found, expected, atol=1e-13, equal_nan=False)


def test_long_convolutions_are_accurate_and_those_of_integers_exact():
    integers = np.arange(4096) + 2**53
    np.testing.assert_array_equal(
        tc.convolve(tc.asarray(integers, device="cpu"), integers), np.convolve(integers, integers)
    )
    floats = np.random.default_rng(0).normal(size=(2, 4096))
    assert roundings(tc.convolve(*floats), np.convolve(*floats.astype(np.longdouble))) < 4
