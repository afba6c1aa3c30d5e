"""Models in every form against plain NumPy, and what they refuse."""

import copy
import pickle
import subprocess
import sys

import numpy as np
import pytest
import scipy.sparse
from pbit_oracles import Case, case, lattice_matrix

import tensorc as tc
from tensorc import pbit
from tensorc.pbit.colouring import colours


@pytest.fixture(autouse=True)
def _on_reference():
    with tc.options(device="reference"):
        yield


def assert_agrees(exact):
    states = np.random.default_rng(0).choice([-1, 1], (2, 3, len(exact.h)))
    cuts = np.sum(np.triu(-exact.J, 1) * (states[..., None] != states[..., None, :]), axis=(-2, -1))
    np.testing.assert_allclose(exact.model.energy(states), exact.energy(states), atol=1e-12)
    np.testing.assert_allclose(exact.model.cut(states), cuts, atol=1e-12)
    np.testing.assert_allclose(pbit.propensities(exact.model, states, 0.7), exact.rates(states, 0.7), rtol=1e-5)


@pytest.mark.parametrize("name", ["dense", "sparse", "lattice"])
def test_energies_cuts_and_propensities(fast_device, name):
    with tc.options(device=fast_device):
        assert_agrees(case(name))


@pytest.mark.parametrize("name", ["dense", "sparse"])
def test_every_way_to_give_a_model_gives_the_same_one(name):
    _, J, h = exact = case(name)
    i, j, values = exact.model.edges()
    run = pbit.sample(exact.model, 1.0, 1, seed=0)
    for model in (
        *(pbit.Model(form(J + np.eye(8)), h) for form in (scipy.sparse.csr_array, scipy.sparse.lil_matrix, tc.asarray)),
        pbit.Model(J.tolist(), tc.asarray(h)),
        pbit.Model.from_edges(8, [*i, *j, 3], [*j, *i, 3], [*values / 2, *values / 2, 9], h),
        pickle.loads(pickle.dumps(exact.model)),
    ):
        assert_agrees(Case(model, J, h))
        assert pbit.resume(model, run, sweeps=0).sweeps == 1


@pytest.mark.parametrize("shape", [(1,), (2,), (5,), (1, 4), (2, 2), (3, 4), (2, 3, 4)], ids=str)
def test_lattices(shape):
    model, J = pbit.Model.lattice(shape, -0.3, h=0.2), lattice_matrix(shape, -0.3)
    assert_agrees(Case(model, J, np.full(len(J), 0.2)))
    assert_agrees(Case(pbit.Model.from_edges(model.n, *model.edges()), J, np.zeros(len(J))))
    assert model.energy(np.ones(shape)).item() == pytest.approx(-J.sum() / 2 - 0.2 * len(J))


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.coo_array])
@pytest.mark.parametrize("maximize", [False, True])
def test_the_energy_of_a_qubo_is_its_objective(form, maximize):
    rng = np.random.default_rng(0)
    Q, bits = rng.normal(size=(7, 7)) * (rng.random((7, 7)) < 0.6), rng.integers(0, 2, (20, 7))
    energies = pbit.Model.from_qubo(form(Q), maximize).energy(2 * bits - 1)
    np.testing.assert_allclose(energies, np.einsum("ri,ij,rj->r", bits, Q, bits) * (-1) ** maximize, atol=1e-12)


def test_the_sigmoid_rule_and_extreme_temperatures():
    exact = case("dense")
    states = exact.states[::37]
    rates = pbit.propensities(exact.model, states, 0.7, rule="sigmoid")
    np.testing.assert_allclose(rates, exact.rates(states, 1.4), rtol=1e-5)
    assert np.array_equal(pbit.propensities(exact.model, states, 1e-300), exact.rates(states, 1) > 0.5)
    assert (pbit.propensities(exact.model, states, np.inf) == 0.5).all()


def test_a_model_is_traceable():
    exact = case("dense")
    assert tc.jit(exact.model.energy)(exact.states[3]).item() == pytest.approx(exact.energy(exact.states[3]))


def test_fields_change_and_nothing_else_does():
    J, h = np.ones((3, 3)), np.zeros(3)
    model = pbit.Model(J, h)
    run, twin = pbit.sample(model, 1.0, 0, initial=[1, 1, 1]), copy.copy(model)
    J[:], h[:] = 7, 7
    model.h[0] = 1
    assert model.energy([1, 1, 1]).item() == -4
    model.h += 1
    assert model.energy([1, 1, 1]).item() == -7
    model.h = -1
    assert model.energy([1, 1, 1]).item() == 0
    assert run.energies.item() == twin.energy([1, 1, 1]).item() == -3
    model.h[1] = np.nan
    with pytest.raises(ValueError, match="h must be finite"):
        model.energy([1, 1, 1])


def test_rounding_is_no_asymmetry():
    assert pbit.Model([[0, 0.1 + 0.2], [0.3, 0]]).energy([1, 1]).item() == pytest.approx(-0.3)


def test_colour_classes_hold_no_neighbours():
    rng = np.random.default_rng(0)
    hubs = pbit.Model.from_edges(3000, (3000 * rng.random(9000) ** 3).astype(int), rng.integers(0, 3000, 9000), 1.0)
    clique = pbit.Model.from_edges(300, *np.triu_indices(70, 1), 1.0)
    ring = pbit.Model.from_edges(50_001, *pbit.Model.lattice(50_001).edges())
    for model, most in ((hubs, 10), (clique, 70), (ring, 3), (pbit.Model.from_edges(5, [], [], []), 1)):
        found, (i, j, _) = colours(model._couplings), model.edges()
        assert found.min() == 0 and found.max() < most and (found[i] != found[j]).all()


RING = pbit.Model.lattice(4)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: pbit.Model([[0, 1], [2, 0]]), r"symmetric, and J\[0, 1\] = 1.0 but J\[1, 0\] = 2.0"),
        (lambda: pbit.Model(scipy.sparse.csr_array([[0, 0], [2, 0]])), r"J\[0, 1\] = 0.0 but J\[1, 0\] = 2.0"),
        (lambda: pbit.Model([[0, np.nan], [np.nan, 0]]), "J must be finite"),
        (lambda: pbit.Model(scipy.sparse.csr_array([[0, np.inf], [np.inf, 0]])), "J must be finite"),
        (lambda: pbit.Model([[0, 1e40], [1e40, 0]]), "rescale"),
        (lambda: pbit.Model([[0, 1j], [1j, 0]]), "real numbers"),
        (lambda: pbit.Model(np.zeros((2, 3))), "square"),
        (lambda: pbit.Model(np.zeros((0, 0))), "at least one spin"),
        (lambda: pbit.Model(np.zeros((2, 2)), [1, 2, 3]), "each of 2 spins"),
        (lambda: pbit.Model(np.zeros((2, 2)), offset=np.inf), "offset must be finite"),
        (lambda: pbit.Model.from_qubo([[np.nan]]), "Q must be finite"),
        (lambda: pbit.Model.from_edges(3, [0], [3], [1.0]), r"j holds 3, outside range\(3\)"),
        (lambda: pbit.Model.from_edges(3, [0.5], [1], [1.0]), "integers"),
        (lambda: pbit.Model.from_edges(3, [0, 1], [1], [1.0]), "one length"),
        (lambda: pbit.Model.lattice((4, 0)), "side must be at least 1"),
        (lambda: pbit.Model.lattice((10**6, 10**6)), "at most"),
        (lambda: RING.energy([0, 1, 1, 0]), r"-1 or \+1, not 0"),
        (lambda: RING.cut(tc.asarray([1, 1, 1, np.nan])), r"-1 or \+1, not nan"),
        (lambda: RING.energy(np.array([1, 1, 1, 255], np.uint8)), "not 255"),
        (lambda: RING.energy([1, 1, 1]), "4 spins"),
        (lambda: pbit.propensities(RING, [1] * 4, 0), "temperature must be positive"),
        (lambda: pbit.sample(RING, -1), "temperature must be positive"),
        (lambda: pbit.sample(RING, np.nan), "temperature must be positive"),
        (lambda: pbit.sample(RING, [[1, 2]]), "one number, or one for each replica"),
        (lambda: pbit.sample(RING, []), "one number, or one for each replica"),
        (lambda: pbit.sample(RING, [1, 2], replicas=3), "temperature is given for 2 replicas, and the run has 3"),
        (lambda: pbit.sample(RING, [1, 2], clamp={0: [1, 1, 1]}), "clamp is given for 3 replicas, and the temp"),
        (lambda: pbit.sample(RING, [1, 2], initial=np.ones((3, 4))), r"initial has the shape \(3, 4\)"),
        (lambda: pbit.sample(RING, 1, clamp={0: [1, 1], 1: [1, 1, 1]}), "one spin, or one for each replica"),
        (lambda: pbit.sample(RING, 1, clamp=np.zeros((2, 3))), "0 for the free spins"),
        (lambda: pbit.Model.lattice(4, h=np.zeros((4, 1))), "each of 4 spins"),
        (lambda: pbit.Model.lattice(4, h=np.zeros((0, 4))), "each of 4 spins"),
        (lambda: pbit.Model.lattice(4, h=np.eye(4)).energy(np.ones((2, 4))), "h is given for 4 replicas"),
        (lambda: pbit.Model.lattice((3, 4), np.ones((3, 4))), "each of its 2 axes"),
        (lambda: pbit.Model.lattice((3, 4), [1, np.ones((3, 3))]), r"along axis 1 is one number or of shape \(3, 4\)"),
        (lambda: pbit.Model.lattice((3, 4), [1, np.nan]), "J must be finite"),
        (lambda: pbit.Model.lattice((3, 4), periodic="open"), "periodic is True or False"),
        (lambda: pbit.anneal(RING, seconds=0), "seconds must be positive"),
        (lambda: pbit.anneal(RING, seconds=np.inf), "seconds must be finite"),
        (lambda: pbit.anneal(RING, seconds=1, stop=3), "not both"),
        (lambda: pbit.sample(RING, 1, sweeps=-1), "sweeps must be at least 0"),
        (lambda: pbit.sample(RING, 1, replicas=0), "replicas must be at least 1"),
        (lambda: pbit.sample(RING, 1, method="wolff"), "choose from gibbs, metropolis"),
        (lambda: pbit.sample(RING, 1, rule="tanh"), "choose from boltzmann, sigmoid"),
        (lambda: pbit.sample(RING, 1, seed=2**64), "64 bits"),
        (lambda: pbit.sample(RING, 1, record=0), "record must be at least 1"),
        (lambda: pbit.sample(RING, 1, initial=[1, 2, 1, 1]), r"initial must be -1 or \+1"),
        (lambda: pbit.sample(RING, 1, initial=np.ones((2, 4)), replicas=3), r"initial has the shape \(2, 4\)"),
        (lambda: pbit.sample(RING, 1, clamp={4: 1}), "outside range"),
        (lambda: pbit.sample(RING, 1, clamp={1: 0}), r"clamp's spins must be -1 or \+1"),
        (lambda: pbit.sample(RING, 1, clamp=[True] * 4), "0 for the free spins"),
        (lambda: pbit.anneal(RING, schedule=[1, 0]), "temperature must be positive"),
        (lambda: pbit.temper(RING, []), "at least one temperature"),
        (lambda: pbit.gillespie(RING, 1), "either steps= or until="),
        (lambda: pbit.gillespie(RING, 1, until=np.inf), "until must be finite"),
        (lambda: pbit.gillespie(RING, 1, until=-1), "not be negative"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_states_are_checked_again_once_they_change():
    states = pbit.sample(RING, 1.0, 1, seed=0).states
    RING.energy(states)
    states[0, 0] = 0
    with pytest.raises(ValueError, match="not 0"):
        RING.energy(states)


def test_it_is_imported_on_first_use_and_needs_no_scipy():
    script = """import sys, tensorc as tc
assert "tensorc.pbit" not in sys.modules
tc.pbit.anneal(tc.pbit.Model.lattice(9), 2, device="reference").energies.item()
assert "scipy" not in sys.modules"""
    subprocess.run([sys.executable, "-c", f"import sys; sys.path[:] = {sys.path!r}\n{script}"], check=True)
