"""`green_blocks`, `log_green_corner` and `solve`, with their derivatives, against a dense inverse."""

import bk_oracles as oracles
import numpy as np
import pytest
from bk_oracles import Z, blocks, diagonals, relative_error, strip

import tensorc as tc
from tensorc.bk import green_blocks, log_green_corner, solve

GRID = np.array([Z, -0.4, 1.1 - 0.2j])


def with_right(a, b, c, z, seed=5):
    shape = a.shape[:-1] if a.shape[-1] == b.shape[-1] else a.shape
    return a, b, c, z, diagonals(shape[:-1], shape[-1], a.dtype, seed)[0]


CASES = {
    "blocks": (green_blocks, oracles.dense_diagonal_blocks, lambda n, dtype, z: (*blocks((), n, 2, dtype), z)),
    "corner": (log_green_corner, oracles.dense_log_corner, lambda n, dtype, z: (*diagonals((), n, dtype), z)),
    "solve": (solve, oracles.dense_solution, lambda n, dtype, z: with_right(*diagonals((), n, dtype), z)),
    "block_solve": (solve, oracles.dense_block_solution, lambda n, dtype, z: with_right(*blocks((), n, 2, dtype), z)),
}
every_function = pytest.mark.parametrize(("function", "oracle", "draw"), CASES.values(), ids=list(CASES))


@pytest.fixture(autouse=True)
def _on_reference_unless_said(request):
    with tc.options(**{} if "device" in request.fixturenames else {"device": "reference"}):
        yield


def error(function, got, want):
    """A logarithm's phase has no sign at pi."""
    if function is log_green_corner:
        return abs(np.exp(np.asarray(got) - want) - 1).max()
    return relative_error(got, want)


def directions(inputs):
    random = np.random.default_rng(3)
    return [random.normal(size=np.shape(x)) * (1 + 2j if np.iscomplexobj(x) else 1) for x in inputs]


def slope(oracle, inputs, steps, h=1e-6):
    after, before = (oracle(*(x + way * step for x, step in zip(inputs, steps))) for way in (h, -h))
    return (np.log(np.exp(after - before)) if oracle is oracles.dense_log_corner else after - before) / (2 * h)


def check_gradients(function, oracle, inputs):
    weights = directions([oracle(*inputs)])[0]

    def loss(*inputs):
        return tc.sum((function(*inputs) * weights).real)

    gradients = tc.realize(tc.grad(loss, tuple(range(len(inputs))))(*inputs))
    for place, (got, step) in enumerate(zip(gradients, directions(inputs))):
        want = slope(oracle, inputs, [step if other == place else 0 for other in range(len(inputs))])
        assert got.dtype == inputs[place].dtype
        assert np.vdot(got, step).real == pytest.approx((weights * want).real.sum(), rel=1e-5, abs=1e-7)


@every_function
@pytest.mark.parametrize(
    ("length", "dtype", "z"), [(1, "float64", Z), (2, "complex128", 0.3), (9, "float64", GRID.real)]
)
def test_against_a_dense_inverse(function, oracle, draw, length, dtype, z):
    inputs = draw(length, dtype, z)
    got, want = function(*inputs), oracle(*inputs)
    assert (got.shape, got.dtype) == (want.shape, tc.complex128)
    assert error(function, got, want) < 1e-11


@every_function
@pytest.mark.parametrize("device", ["cpu", "opencl", "cuda"], indirect=True)
def test_every_device(device, function, oracle, draw):
    inputs = draw(19, "float64", GRID)
    assert error(function, function(*inputs), oracle(*inputs)) < 1e-10


@every_function
@pytest.mark.parametrize(("dtype", "precision"), [("float16", "double"), ("complex64", "single")])
def test_narrow_dtypes(function, oracle, draw, dtype, precision):
    inputs = draw(4, dtype, Z)
    got = function(*inputs, precision=precision)
    assert got.dtype == tc.complex64
    assert error(function, got, oracle(*inputs)) < (1e-4 if precision == "single" else 1e-6)


@every_function
@pytest.mark.parametrize(("length", "dtype", "z"), [(1, "float64", GRID.real), (3, "complex128", GRID)])
def test_gradients(function, oracle, draw, length, dtype, z):
    check_gradients(function, oracle, draw(length, dtype, z))


@pytest.mark.slow
@every_function
@pytest.mark.parametrize("device", ["cpu", "cuda"], indirect=True)
def test_compiled_gradients(device, function, oracle, draw):
    check_gradients(function, oracle, draw(19, "float64", GRID))


@pytest.mark.slow
@pytest.mark.parametrize("device", ["cpu", "cuda"], indirect=True)
def test_a_grid_that_has_a_zero_pivot_at_one_energy(device):
    inputs = *strip(20, 7), np.arange(-8, 9) / 9
    assert relative_error(green_blocks(*inputs), oracles.dense_diagonal_blocks(*inputs)) < 1e-10


@pytest.mark.parametrize("distance", [1e-3, 1e-6, 1e-9, 1e-13])
def test_small_pivots(distance):
    inputs = *strip(4, 3), 2**0.5 + distance
    assert relative_error(green_blocks(*inputs), oracles.dense_diagonal_blocks(*inputs)) < 1e-9


@pytest.mark.slow
@every_function
def test_second_derivatives(function, oracle, draw):
    a, b, c, _, *right = draw(3, "float64", Z)
    first = tc.grad(lambda energy: tc.sum(function(a, b, c, energy + 0.5j, *right).imag))
    assert tc.grad(first)(0.2).item() == pytest.approx((first(0.2 + 1e-6) - first(0.2 - 1e-6)).item() / 2e-6, rel=1e-6)


@pytest.mark.slow
@every_function
def test_forward_mode_and_vmap(function, oracle, draw):
    inputs = draw(3, "float64", GRID)
    steps = directions(inputs)
    assert relative_error(tc.jvp(function, inputs, tuple(steps))[1], slope(oracle, inputs, steps)) < 1e-6

    def at(z):
        return function(*inputs[:3], z, *inputs[4:])

    assert error(function, tc.vmap(at)(GRID), oracle(*inputs)) < 1e-11


@pytest.mark.parametrize(
    ("case", "inputs"),
    [
        ("blocks", (*strip(4, 3), np.zeros(1))),
        ("block_solve", with_right(*strip(6, 3), np.zeros(1))),
        ("corner", (np.zeros(6), *diagonals((), 6)[1:], np.zeros(1))),
        ("solve", with_right(np.zeros(6), *diagonals((), 6)[1:], np.zeros(1))),
    ],
)
def test_zero_pivots(case, inputs):
    function, oracle, _ = CASES[case]
    assert error(function, function(*inputs), oracle(*inputs)) < 1e-13
    check_gradients(function, oracle, inputs)


@pytest.mark.parametrize("case", ["blocks", "solve", "block_solve"])
def test_zero_couplings_hard_walls_and_scales(case):
    function, oracle, draw = CASES[case]
    a, b, c, z, *right = draw(6, "float64", GRID[:1])
    b[1], c[1], c[3], b[4, ...].flat[:3] = 0, 0, 0, 0
    check_gradients(function, oracle, (a, b, c, z, *right))
    for scale in (1e-140, 1e140):
        got = function(a * scale, b * scale, c * scale, z * scale, *right)
        assert relative_error(got * scale, oracle(a, b, c, z, *right)) < 1e-11
    a[4, ...].flat[0] = 1e300
    assert relative_error(function(a, b, c, z, *right), oracle(a, b, c, z, *right)) < 1e-11


@pytest.mark.slow
@every_function
def test_a_singular_matrix_shows_and_adds_no_gradient_unless_used(function, oracle, draw):
    a, b, c, z, *right = draw(3, "float64", np.array([0, Z]))
    a[0], b[0] = 0, 0
    if function is log_green_corner:
        b[0], c[0] = 1, 0
    assert not np.isfinite(function(a, b, c, z, *right)[0].numpy()).any()

    def gradient(z, row):
        return tc.grad(lambda a: tc.sum(function(a, b, c, z, *right)[row].real))(a).numpy()

    np.testing.assert_allclose(gradient(z, 1), gradient(z[1:], 0), rtol=1e-12)
    assert not np.isfinite(gradient(z, 0)).all()


def test_leads_that_depend_on_the_energy_pass_a_clean_wire_whole():
    energies, hopping = np.linspace(-1.9, 1.9, 5), -np.ones(299)
    lead = (energies - 1j * np.sqrt(4 - energies**2)) / 2
    a = lead[:, None] * np.isin(np.arange(300), [0, 299])
    corner = log_green_corner(a, hopping, hopping, energies).numpy()
    np.testing.assert_allclose(4 * lead.imag**2 * np.exp(2 * corner.real), 1, rtol=1e-11)


def test_a_corner_far_below_the_least_float():
    """The determinant of this chain is (2^(N + 1) - 2^-(N + 1)) / 1.5."""
    length = 100_000
    a, b = tc.full(length, 2.5, dtype=tc.float64, device="cpu"), -np.ones(length - 1)
    assert log_green_corner(a, b, b, 0).item() == pytest.approx(np.log(1.5) - (length + 1) * np.log(2), rel=1e-14)


def test_a_cut_wire_has_no_corner():
    a, b, c = diagonals((), 5)
    b[2] = 0
    assert log_green_corner(a, b, c, Z).item().real == -np.inf
    assert not tc.grad(lambda b: tc.exp(2 * log_green_corner(a, b, c, Z).real))(b).numpy().any()


def test_hopping_that_is_far_stronger_one_way():
    """The diagonal blocks depend only on the products of the two."""
    a, b, c = blocks((), 12, 2)
    a[0] = 0
    assert relative_error(green_blocks(a, b / 1e12, c * 1e12, 0), oracles.dense_diagonal_blocks(a, b, c, 0)) < 1e-9


@pytest.mark.parametrize("side", [1, 2])
def test_batch_axes_broadcast(side):
    a, b, c = blocks((2, 1), 3, side)[0], blocks((), 3, side, "complex128")[1], blocks((1, 1, 1), 3, side)[2]
    assert relative_error(green_blocks(a, b, c, GRID), oracles.dense_diagonal_blocks(a, b, c, GRID)) < 1e-11
    right = diagonals((4, 1, 1, 3), side, "complex128")[0]
    for inputs in ((a, b, c, GRID, right), (a, b.real, c, 0.3, right)):
        assert relative_error(solve(*inputs), oracles.dense_block_solution(*inputs)) < 1e-11


def test_empty_batches_and_matrices():
    assert green_blocks(*blocks((0,), 3, 2), Z).numpy().shape == (0, 3, 2, 2)
    assert green_blocks(*[np.ones((0, 2, 2))] * 3, Z).numpy().shape == (0, 2, 2)
    assert log_green_corner(*diagonals((0,), 3), Z).numpy().shape == (0,)
    assert solve([], [], [], GRID, []).numpy().shape == (3, 0)


def test_bad_input():
    a, b, c = blocks((), 5, 2)
    with pytest.raises(ValueError, match=r"green_blocks: .* must end in \(4, 2, 2\), and they are \(5, 2, 2\)"):
        green_blocks(a, a, c, Z)
    with pytest.raises(ValueError, match="a holds square blocks"):
        green_blocks(a[..., :1], b, c, Z)
    with pytest.raises(ValueError, match=r"green_blocks: .* do not broadcast"):
        green_blocks(np.stack([a, a]), b, c, GRID)
    with pytest.raises(ValueError, match="green_blocks and solve take blocks"):
        log_green_corner(a, b, c, Z)
    with pytest.raises(ValueError, match="no corner"):
        log_green_corner([], [], [], Z)
    with pytest.raises(ValueError, match=r"right must end in \(5, 2\), and it is \(10,\)"):
        solve(a, b, c, Z, np.ones(10))
    with pytest.raises(ValueError, match=r"\(3,\) and \(2,\), do not broadcast"):
        solve(*diagonals((), 5), GRID, np.ones((2, 5)))
    with pytest.raises(ValueError, match="solve: precision='half'"):
        solve(a, b, c, Z, a[..., 0], precision="half")


def test_a_hard_wall_costs_the_other_sites_no_digits():
    (a, b, c), weights = blocks((), 4, 2, seed=379), blocks((), 4, 2)[0]
    a[1, 1, 1] = 1e12
    green = oracles.dense_blocks(a, b, c, 0.3)
    want = -np.einsum("ijab,jcb,jicd->ida", green, weights, green).real
    assert relative_error(tc.grad(lambda a: tc.sum(green_blocks(a, b, c, 0.3).real * weights))(a), want) < 1e-11


def test_solve_says_what_blocks_would_need():
    a, b, _ = blocks((), 3, 2)
    with pytest.raises(ValueError, match=r"If a holds blocks, the shapes of b and c must end in \(2, 2, 2\)"):
        solve(a, b[0], b[0], Z, np.ones((3, 2)))
