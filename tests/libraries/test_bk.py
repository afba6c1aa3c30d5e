"""`green_diagonal` and its gradients, against a dense inverse."""

import subprocess
import sys

import numpy as np
import pytest
from bk_oracles import Z, continued_fraction, dense, dense_gradients, diagonals, relative_error

import tensorc as tc
from tensorc.bk import green_diagonal

on_reference = pytest.mark.parametrize("host", ["reference"], indirect=True)


def gradients(inputs, weights, **settings):
    def loss(*inputs):
        return tc.sum((green_diagonal(*inputs, **settings) * weights).real)

    return [x.numpy() for x in tc.realize(tc.grad(loss, (0, 1, 2, 3))(*inputs))]


def weights_like(a):
    return diagonals(a.shape[:-1], a.shape[-1], "complex128", seed=9)[0]


def test_couplings_that_differ_along_the_chain(host):
    np.testing.assert_allclose(green_diagonal([2, 3, 4], [1, 2], [1, 2], 0), [2 / 3, 2 / 3, 5 / 12], rtol=1e-15)


@pytest.mark.parametrize("length", [1, 2, 3, 130])
@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_against_a_dense_inverse(host, length, dtype):
    inputs = *diagonals((2, 3), length, dtype), Z
    green = green_diagonal(*inputs)
    assert (green.shape, green.dtype) == ((2, 3, length), tc.complex128)
    assert relative_error(green, dense(*inputs)) < 1e-10


def test_every_device(device):
    inputs = *diagonals((3,), 300, "float32"), Z
    np.testing.assert_allclose(green_diagonal(*inputs), dense(*inputs), rtol=2e-7)


def test_an_energy_grid_broadcasts_with_the_batch(host):
    (a, _, _), (_, b, _), (_, _, c) = diagonals((3,), 20), diagonals((), 20, "complex128"), diagonals((1,), 20)
    grid = np.linspace(-2, 2, 5)[:, None] + 0.05j
    assert relative_error(green_diagonal(a, b, c, grid), dense(a, b, c, grid)) < 1e-10


@pytest.mark.parametrize(
    ("dtype", "z", "wanted"),
    [
        ("float32", Z, tc.complex64),
        ("float32", np.complex128(Z), tc.complex64),
        ("float32", np.array([Z]), tc.complex128),
        ("complex64", 0.5, tc.complex64),
        ("float16", Z, tc.complex64),
        ("int64", Z, tc.complex128),
    ],
)
def test_the_dtype_follows_the_arrays(dtype, z, wanted):
    assert green_diagonal(*diagonals((), 4, dtype), z).dtype == wanted


def test_empty_batches_and_rows(host):
    assert green_diagonal(*diagonals((0,), 5), Z).numpy().shape == (0, 5)
    assert green_diagonal([], [], [], Z).numpy().shape == (0,)


@pytest.mark.parametrize("length", [512, 4096])
def test_the_promised_error_in_random_trials(length):
    a, b, c = diagonals((425,), length, "float32", seed=length)
    want, ends = continued_fraction(a, b, c, Z), np.cumsum([1 + trial % 16 for trial in range(50)])
    for rows in map(slice, [0, *ends], ends):
        got = green_diagonal(*(tc.asarray(x[rows], device="cpu") for x in (a, b, c)), Z).numpy()
        error = abs(got - want[rows])
        assert np.max(error / abs(want[rows])) < 2e-7
        assert np.mean(error**2) < 1e-10
    assert relative_error(green_diagonal(a[:16], b[:16], c[:16], Z, precision="single"), want[:16]) < 1e-3


def test_a_million_sites():
    """The broadening makes G local, so windows of the chain are an oracle for their middles."""
    a, b, _ = diagonals((), 10**6)
    green = green_diagonal(tc.asarray(a, device="cpu"), b, b, 0.3 + 0.5j).numpy()
    assert np.isfinite(green).all()
    for start, kept in [(0, slice(100)), (499_900, slice(100, 200)), (10**6 - 300, slice(200, 300))]:
        sites, bonds = slice(start, start + 300), slice(start, start + 299)
        assert relative_error(green[sites][kept], dense(a[sites], b[bonds], b[bonds], 0.3 + 0.5j)[kept]) < 1e-10


@pytest.mark.parametrize("z", [0, 0j])
def test_zero_pivots_are_exact(host, z):
    _, b, c = diagonals((), 130)
    np.testing.assert_array_equal(green_diagonal(np.zeros(130), b, c, z), 0)


def test_zero_couplings_and_hard_walls(host):
    a, b, c = diagonals((3,), 130)
    b[0], c[1, ::7], a[2, [0, 40, 41, 90]] = 0, 0, 1e300
    np.testing.assert_allclose(green_diagonal(a, b, c, Z), dense(a, b, c, Z), rtol=1e-10)


@pytest.mark.parametrize(("precision", "decades", "tolerance"), [("double", 140, 1e-10), ("single", 15, 1e-3)])
@pytest.mark.parametrize("sign", [1, -1])
def test_huge_and_tiny_entries(host, precision, decades, tolerance, sign):
    inputs, scale = (*diagonals((3,), 130), Z), 10.0 ** (sign * decades)
    green = green_diagonal(*(x * scale for x in inputs), precision=precision)
    assert relative_error(green.numpy() * scale, dense(*inputs)) < tolerance


def test_a_singular_matrix_shows_and_a_nan_stays_in_its_row(host):
    a, b, c = diagonals((3,), 131)
    a[0], a[1, 60] = 0, np.nan
    green = green_diagonal(a, b, c, 0j).numpy()
    assert not np.isfinite(green[:2]).any()
    assert relative_error(green[2], dense(a[2], b[2], c[2], 0)) < 1e-10


def test_clip_limits_magnitudes_and_zeroes_the_rest(host):
    a, b, c = diagonals((2,), 21)
    want, a[1, 3] = dense(a[0], b[0], c[0], Z), np.nan
    assert abs(want).min() < 1 < abs(want).max()
    green = green_diagonal(a, b, c, Z, clip=1.0)
    np.testing.assert_allclose(green, [want / np.maximum(abs(want), 1), np.zeros(21)], rtol=1e-10)


def test_bad_input():
    a, b, c = diagonals((2,), 5)
    with pytest.raises(ValueError, match="a has length 5, so b and c need length 4, and they have 5 and 4"):
        green_diagonal(a, a, c, Z)
    with pytest.raises(ValueError, match=r"\(3,\), do not broadcast"):
        green_diagonal(a, b, c, np.ones(3))
    with pytest.raises(ValueError, match="need an axis"):
        green_diagonal(a, 1.0, 1.0, Z)
    with pytest.raises(ValueError, match="precision='half'"):
        green_diagonal(a, b, c, Z, precision="half")
    with pytest.raises(ValueError, match="clip must be positive"):
        green_diagonal(a, b, c, Z, clip=0)


@pytest.mark.parametrize("target", ["c", "cuda:sm_90"])
def test_the_forward_pass_is_one_kernel(target):
    green = green_diagonal(*diagonals((16,), 4096, "float32"), Z)
    assert len(tc.compile(green, target=target).kernels) == 1


def test_under_jit_a_new_z_compiles_nothing():
    inputs, function = diagonals((3,), 130), tc.jit(green_diagonal)
    with tc.options(device="cpu"):
        function(*inputs, Z)
        compiles = tc.stats().compiles
        assert relative_error(function(*inputs, 2j), dense(*inputs, 2j)) < 1e-10
    assert tc.stats().compiles == compiles


@pytest.mark.parametrize(("length", "dtype"), [(1, "float64"), (2, "float64"), (90, "float64"), (90, "complex128")])
@on_reference
def test_gradients(host, length, dtype):
    a, b, c = diagonals((2,), length, dtype)
    inputs = a, b, c, np.array([Z, -0.3j])
    for x, got, want in zip(inputs, gradients(inputs, weights_like(a)), dense_gradients(*inputs, weights_like(a))):
        assert got.dtype == x.dtype
        np.testing.assert_allclose(got, want if x.dtype.kind == "c" else want.real, rtol=1e-8, atol=1e-10)


def test_gradients_on_every_device(device):
    inputs = *diagonals((2,), 300, "float32"), np.array([Z, Z])
    weights = weights_like(inputs[0])
    for got, want in zip(gradients(inputs, weights), dense_gradients(*inputs, weights)):
        assert relative_error(got.real, want.real) < 1e-6


def test_gradients_at_zero_pivots_and_couplings(host):
    a, b, c = np.zeros((2, 90)), np.ones((2, 89)), np.ones((2, 89))
    b[1, 1::6] = 0
    inputs = a, b, c, np.zeros(2)
    for got, want in zip(gradients(inputs, weights_like(a)), dense_gradients(*inputs, weights_like(a))):
        np.testing.assert_allclose(got, want.real, atol=1e-10)


@pytest.mark.parametrize("clip", [None, 0.8])
@on_reference
def test_broadcast_gradients_match_finite_differences(host, clip):
    inputs = diagonals((3,), 12)[0], *diagonals((), 12, "complex128")[1:], np.array([[Z], [1j]])
    weights, random = weights_like(np.empty((2, 3, 12))), np.random.default_rng(1)

    def loss(place, step):
        green = dense(*(x + step if place == other else x for other, x in enumerate(inputs)))
        return (weights * green / np.maximum(abs(green) / (clip or np.inf), 1)).real.sum()

    for place, got in enumerate(gradients(inputs, weights, clip=clip)):
        step = 1e-6 * random.normal(size=got.shape) * (1 + 2j if got.dtype.kind == "c" else 1)
        assert np.vdot(got, step).real == pytest.approx((loss(place, step) - loss(place, -step)) / 2, rel=1e-5)


def test_a_row_that_clip_zeroes_has_no_gradient():
    a, b, c = diagonals((2,), 9)
    a[0] = 0
    with tc.options(device="reference"):
        found = gradients((a, b, c, 0j), weights_like(a), clip=1e9)
    want = dense_gradients(a[1], b[1], c[1], 0, weights_like(a)[1])
    np.testing.assert_allclose(found[0], [np.zeros(9), want[0].real], rtol=1e-9)
    np.testing.assert_allclose(found[3], want[3], rtol=1e-9)


def test_second_derivatives_and_vmap():
    a, b, c = diagonals((2,), 9)
    with tc.options(device="reference"):
        slope = tc.grad(lambda energy: tc.sum(green_diagonal(a[0], b[0], c[0], energy + 0.5j).imag))
        curvature = tc.grad(slope)(0.2).item()
        assert curvature == pytest.approx((slope(0.2 + 1e-6) - slope(0.2 - 1e-6)).item() / 2e-6, rel=1e-6)
        assert relative_error(tc.vmap(lambda *row: green_diagonal(*row, Z))(a, b, c), dense(a, b, c, Z)) < 1e-10


def test_pytorch_is_not_imported():
    code = "import sys, tensorc; tensorc.bk.green_diagonal, tensorc.quasim.contract; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
