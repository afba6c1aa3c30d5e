"""Whole programs on "webgpu". Set TENSORC_TEST_SEEDS to a factor for more of them, and for every loop and sampler."""

import contextlib

import numpy as np
import pytest
from bk_oracles import Z, dense, diagonals
from edge_programs import Edges
from loop_programs import PROGRAMS
from numpy_answers import FACTOR
from pbit_oracles import CHANCE, case, fit
from random_programs import Program
from tangled_programs import Tangle

import tensorc as tc
from tensorc import pbit

pytestmark = pytest.mark.usefixtures("webgpu")
RNG = np.random.default_rng(0)
LOOPS = ["point_updates", "collatz_rows", "complex_rows", "rows_within_rows", "scan_with_outputs", "narrow_dtypes"]
LOOPS = LOOPS if FACTOR == 1 else [name for name in PROGRAMS if "newton" not in name]
SAMPLERS = {
    "gibbs": lambda model, **more: pbit.sample(model, 1.5, sweeps=30, **more).states,
    "metropolis": lambda model, **more: pbit.sample(model, 1.5, sweeps=60, method="metropolis", **more).states,
    "anneal": lambda model, **more: pbit.anneal(model, sweeps=100, schedule=[4, *[1.5] * 4], **more).states,
    "temper": lambda model, **more: pbit.temper(model, [1.5, 3.0], sweeps=40, **more).states.numpy()[:, 0],
    "gillespie": lambda model, **more: pbit.gillespie(model, 1.5, until=20, record=5.0, **more).states,
}
MODELS = ["dense", "sparse", "lattice"]


@contextlib.contextmanager
def unless_it_needs_float64():
    try:
        yield
    except tc.DeviceError as error:
        assert "no float64" in str(error)


def check_loop(name):
    got, expected = PROGRAMS[name]()
    got, expected = (x if isinstance(x, tuple) else (x,) for x in (tc.realize(got), expected))
    for tensor, array in zip(got, expected, strict=True):
        np.testing.assert_allclose(tensor.numpy(), array, rtol=2e-5 * (tensor.dtype.kind in "fc"), atol=1e-5)


@pytest.mark.parametrize(("kind", "count"), [(Program, 4), (Tangle, 2), (Edges, 1)])
def test_random_programs_give_numpys_answers(kind, count):
    for seed in range(count * FACTOR):
        print("seed", seed)
        with unless_it_needs_float64():
            kind(seed).check()


def test_rows_products_and_scans():
    x, w = RNG.standard_normal((2, 70, 300), np.float32)
    rows = tc.asarray(x)
    weights = np.exp(x - x.max(1, keepdims=True))
    np.testing.assert_allclose(tc.nn.softmax(rows), weights / weights.sum(1, keepdims=True), rtol=1e-5)
    np.testing.assert_array_equal(tc.argmax(rows, axis=1), x.argmax(1))
    np.testing.assert_allclose(tc.nn.relu(rows @ tc.asarray(w).T), np.maximum(x @ w.T, 0), atol=1e-4)
    np.testing.assert_allclose(tc.cumsum(rows * 1j, axis=1), np.cumsum(x * 1j, axis=1), atol=1e-4)


def test_an_index_out_of_range_is_an_error():
    with pytest.raises(IndexError):
        tc.arange(5)[tc.asarray([1, 2**32 + 1])].numpy()


@pytest.mark.parametrize("name", LOOPS)
def test_loops_give_pythons_answers(name):
    check_loop(name)


def test_loops_on_an_adapter_that_never_pauses(altered):
    with altered(features=frozenset()):
        check_loop("collatz_rows")
        check_loop("power_iteration")
        start = tc.asarray(np.repeat([[1], [3], [100]], 200, axis=1), tc.float32)
        spread = tc.vmap(lambda row: tc.while_loop(lambda v: tc.sum(v) < 1e4, lambda v: v + tc.roll(v, 1), row))(start)
        assert "workgroupUniformLoad" in tc.source(spread) and (spread.numpy().T == [64, 96, 100]).all()


def test_replayed_loops():
    with tc.options(disable=["resident_loops"]):
        check_loop("search_that_ends_at_the_last_element")


def test_bk_core_in_single_precision():
    a, b, _ = diagonals((3,), 100, "float32")
    green = tc.bk.green_diagonal(a, b, b, Z, precision="single")
    assert green.device == "webgpu" and green.dtype == tc.complex64
    np.testing.assert_allclose(green, dense(a, b, b, Z), rtol=1e-4)
    with pytest.raises(tc.DeviceError, match="no float64"):
        tc.bk.green_diagonal(a, b, b, Z).numpy()


@pytest.mark.parametrize(
    ("sampler", "name"), [(x, y) for x in SAMPLERS for y in MODELS] if FACTOR > 1 else [("gibbs", "lattice")]
)
def test_samplers_draw_from_boltzmanns_distribution(sampler, name):
    exact = case(name)
    states = SAMPLERS[sampler](exact.model, replicas=2048, seed=1, device="webgpu")
    assert fit(states, exact.boltzmann(1.5)) > CHANCE > fit(states, exact.boltzmann(3))


@pytest.mark.slow
@pytest.mark.parametrize(("first", "second"), [("reference", "webgpu"), ("webgpu", "reference")])
def test_a_saved_run_moves_between_float64_and_float32(first, second, tmp_path):
    def moved(run):
        run.save(tmp_path / "run")
        return pbit.load(tmp_path / "run", device=second)

    model = case("dense").model
    got = pbit.resume(model, moved(pbit.anneal(model, 6, stop=3, seed=0, device=first)), 3)
    wanted = pbit.anneal(model, 6, seed=0, device="reference")
    np.testing.assert_array_equal(got.best_states, wanted.best_states)
    np.testing.assert_allclose(got.best_energies, wanted.best_energies, rtol=1e-6)
    got = pbit.resume(model, moved(pbit.gillespie(model, 1.5, 3, seed=0, device=first)), steps=3)
    wanted = pbit.gillespie(model, 1.5, 6, seed=0, device="reference")
    np.testing.assert_array_equal(got.states, wanted.states)
    np.testing.assert_allclose(got.times, wanted.times, rtol=1e-6)


@pytest.mark.parametrize("name", MODELS[: 1 + (FACTOR > 1)])
def test_gillespies_clock_keeps_time_in_float32(name):
    """With the same draws, it takes the same events as in float64. A plain sum would be several times as far off."""
    got, wanted = (pbit.gillespie(case(name).model, 1.5, 3000, replicas=3, seed=1, device=x) for x in ("webgpu", "cpu"))
    np.testing.assert_array_equal(got.states, wanted.states)
    np.testing.assert_allclose(got.times, wanted.times, rtol=3e-7)
