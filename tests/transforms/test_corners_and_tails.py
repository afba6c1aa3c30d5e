"""Values and two derivatives against mpmath where a plain formula would cancel or overflow, and the slopes at kinks."""

import mpmath as mp
import numpy as np
import pytest

import tensorc as tc


def logistic(x):
    return 1 / (1 + mp.exp(-x))


def beside_zero(x):
    return tc.stack([x, tc.zeros_like(x)], -1)


def attended(x):
    keys = tc.asarray([[1], [0]], x.dtype)
    return tc.nn.attention(x[:, None], keys, keys, np.ones(2, bool))[:, 0]


TAILS, MIDDLE = [0, 0.4, 0.6, 3, 9, 20, 37, 70], [0, 1e-20, 1e-9, 1e-3, 0.3, 0.4, 0.6, 0.999]
FUNCTIONS = {
    "tanh": (tc.tanh, mp.tanh, [*MIDDLE, *TAILS]),
    "asin": (tc.asin, mp.asin, MIDDLE),
    "acos": (tc.acos, mp.acos, MIDDLE),
    "atanh": (tc.atanh, mp.atanh, MIDDLE),
    "sinc": (tc.sinc, mp.sincpi, [*MIDDLE[:-1], 7.25]),
    "erfc": (tc.erfc, mp.erfc, TAILS),
    "hypot": (lambda x: tc.hypot(x, 1), lambda x: mp.hypot(x, 1), [*MIDDLE, 1, 1e4, 1e9]),
    "softplus": (lambda x: tc.logaddexp(x, 0), lambda x: mp.log1p(mp.exp(x)), TAILS),
    "sigmoid": (tc.nn.sigmoid, logistic, TAILS),
    "silu": (tc.nn.silu, lambda x: x * logistic(x), TAILS),
    "gelu": (tc.nn.gelu, lambda x: x * mp.ncdf(x), [*TAILS, 5.5, 12]),
    "tanh gelu": (
        lambda x: tc.nn.gelu(x, approximate=True),
        lambda x: x * logistic(mp.sqrt(8 / mp.pi) * (x + mp.mpf("0.044715") * x**3)),
        [*TAILS, 10.05, 1e25],
    ),
    "log_softmax": (lambda x: tc.nn.log_softmax(beside_zero(x))[:, 0], lambda x: -mp.log1p(mp.exp(-x)), TAILS),
    "masked attention": (attended, logistic, TAILS),
}


def gradient(function):
    return tc.grad(lambda x: tc.sum(function(x)))


@pytest.mark.parametrize("name", FUNCTIONS)
def test_against_mpmath(name):
    function, exact, points = FUNCTIONS[name]
    points = np.float32([*points, *np.negative(points)])
    for order in range(3):
        with mp.workdps(80):
            wanted = [float(mp.diff(exact, float(x), order)) for x in points]
        for dtype, rtol, atol in ((np.float32, 5e-5, 1e-36), (np.float64, 1e-12, 1e-70)):
            np.testing.assert_allclose(function(tc.asarray(points.astype(dtype))).numpy(), wanted, rtol, atol)
        function = gradient(function)


def test_the_left_tail_of_gelu(device):
    x = np.float32([-5, -6, -9, -12])
    np.testing.assert_allclose(tc.nn.gelu(x).numpy(), [float(v * mp.ncdf(v)) for v in x.tolist()], rtol=2e-5)


def test_complex_tangents_far_from_their_poles():
    z = np.array([30 + 1j, -30 + 2j, 0.1 + 1j])
    for function, points, slope in ((tc.tanh, z, np.cosh(z) ** -2), (tc.tan, 1j * z, np.cos(1j * z) ** -2)):
        np.testing.assert_allclose(gradient(lambda z, f=function: f(z).real)(points).numpy(), slope.conj(), rtol=1e-13)


@pytest.mark.parametrize(
    ("function", "x", "slopes"),
    [
        (tc.nn.relu, [-1, -0.0, 0, 1], [0, 0, 0, 1]),
        (lambda x: tc.fmod(x, 1.5), [-3, -0.0, 0, 1.5], [1, 1, 1, 1]),
        (lambda x: tc.modf(x)[0], [-2, -0.0, 0, 1], [1, 1, 1, 1]),
        (tc.cbrt, [-0.0, 0, np.inf], [np.inf, np.inf, 0]),
        (tc.std, [2, 2, 2], [0, 0, 0]),
        (tc.nanstd, [2, np.nan, 2], [0, 0, 0]),
        (lambda x: tc.sqrt(x) ** 2, [0, 4], [1, 1]),
    ],
)
def test_slopes_at_corners(function, x, slopes):
    assert gradient(function)(np.array(x, float)).tolist() == slopes


@pytest.mark.parametrize(
    "square",
    [
        lambda x: abs(x) ** 2,
        lambda x: 4 * abs(x) * abs(x) / 4,
        lambda x: abs(x) ** tc.asarray(2.0),
        lambda x: abs(x[0] + 1j * x[1]) ** 2,
        lambda x: tc.square(tc.hypot(x[0], x[1])),
        lambda x: tc.sqrt(x @ x) ** 2,
        lambda x: tc.expm1(abs(x) ** 2 / 2) + x * x / 2,
    ],
)
def test_a_squared_magnitude_is_smooth_at_zero(square):
    slopes, pullback = tc.vjp(gradient(square), tc.zeros(2))
    assert slopes.tolist() == [0, 0] and tc.vmap(pullback)(tc.eye(2))[0].tolist() == [[2, 0], [0, 2]]
