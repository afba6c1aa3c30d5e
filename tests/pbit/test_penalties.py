"""Small costs beside large penalties are neither left hot nor rounded away, and no change to a model is ignored."""

import itertools

import numpy as np
import pytest

import tensorc as tc
from tensorc import pbit
from tensorc.pbit import model as models
from tensorc.pbit.cooling import cooling


def objectives(Q, states):
    x = (np.asarray(states) > 0).astype(np.float64)
    return np.einsum("ri,ij,rj->r", x, Q, x)


def path(n, penalty):
    """Its minimum is the largest independent set."""
    return penalty * np.eye(n, k=1) - np.eye(n)


@pytest.mark.parametrize("penalty", [10, 1e3, 1e6, 1e9, 1e13])
def test_the_default_schedule_finds_the_largest_independent_set(fast_device, penalty):
    run = pbit.anneal(pbit.Model.from_qubo(path(60, penalty)), 2000, replicas=64, seed=0)
    found = objectives(path(60, penalty), run.states)
    assert found.min() == -30 and found.mean() < -28


def test_a_dense_model_with_uneven_costs(fast_device):
    rng = np.random.default_rng(0)
    Q = 1e10 * np.triu(rng.random((12, 12)) < 0.5, 1) - np.diag(rng.uniform(1, 2, 12))
    best = objectives(Q, list(itertools.product((0, 1), repeat=12))).min()
    found = objectives(Q, pbit.anneal(pbit.Model.from_qubo(Q), 1000, replicas=16, seed=0).states)
    assert np.median(found) == pytest.approx(best)


def test_the_dimod_sampler_finds_it_too(fast_device):
    dimod = pytest.importorskip("dimod")
    from tensorc.pbit.dimod import PBitSampler

    bqm = dimod.BQM(path(60, 1e9), "BINARY")
    for form in (bqm, bqm.change_vartype("SPIN", inplace=False)):
        assert PBitSampler().sample(form, num_reads=64, num_sweeps=2000, seed=0).first.energy == -30


def test_a_glass_spends_no_sweeps_below_its_freezing():
    J = np.triu(np.random.default_rng(0).normal(size=(100, 100)), 1)
    snapshot = models.Snapshot(pbit.Model(J + J.T, J[0]), device="reference")
    temperatures = cooling(snapshot)
    assert np.mean(temperatures > 0.8) > 0.94 and snapshot.field_dtype(temperatures, True) is tc.float32


PENALTY = 2.0**30 / 3
CROWDED = {
    "dense": lambda: pbit.Model.from_qubo(path(2, PENALTY)),
    "sparse": lambda: pbit.Model.from_qubo(np.kron(np.eye(2), path(2, PENALTY))),
    "lattice": lambda: pbit.Model.lattice(2, -PENALTY / 8, 0.5 - PENALTY / 4),
}


@pytest.mark.parametrize("form", CROWDED)
def test_every_sampler_feels_the_cost(form):
    """Of two spins at most one is up, and each such state has e times the weight of none."""
    model, occupied = CROWDED[form](), 2 * np.e / (1 + 2 * np.e)
    with tc.options(device="reference"):
        np.testing.assert_allclose(pbit.propensities(model, -np.ones(model.n), 1.0), 1 / (1 + np.exp(-1)), rtol=1e-5)
        for run in (
            pbit.sample(model, 1.0, 10, replicas=1000, seed=0),
            pbit.gillespie(model, 1.0, until=5.0, replicas=1000, seed=0),
        ):
            assert np.mean(run.states.numpy()[:, :2].max(axis=1) > 0) == pytest.approx(occupied, abs=0.04)


def test_whole_numbers_near_the_limit_of_float32_keep_their_energies():
    """Swaps and best states go by these. Each field fits in float32, and a sum of several does not."""
    sites, h = np.arange(16), np.resize([15_000_001, 15_000_001, 0, 15_000_001], 16)
    model = pbit.Model.from_edges(16, sites, (sites + 1) % 16, 1.0, h)
    options = {"schedule": [9], "replicas": 64, "seed": 0, "device": "reference"}
    runs = [pbit.anneal(model, sweeps, **options) for sweeps in range(5)]
    states = np.array([run.states for run in runs])
    energies = -np.sum(states * (h + np.roll(states, 1, -1)), axis=-1)
    np.testing.assert_array_equal(runs[-1].best_energies, energies.min(axis=0))


def test_a_device_without_float64_refuses_what_it_would_round(monkeypatch):
    monkeypatch.setattr(models, "widest_float", lambda device: tc.float32)
    with pytest.raises(ValueError, match="no float64, and float32 would round"):
        pbit.anneal(pbit.Model.from_qubo(path(20, 1e9)), 2, device="reference")
    with pytest.raises(ValueError, match="float32 would round energies"):
        pbit.temper(pbit.Model.lattice(100, h=np.resize([1e6, 0], 100)), [1, 2], 0, device="reference")
    assert pbit.temper(pbit.Model.lattice(4, h=3.0), [1e-20, 1], 0, device="reference").sweeps == 0
    assert pbit.sample(pbit.Model.lattice(4, h=3.0), 1e-20, 2, device="reference").states.tolist() == [[1] * 4]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: pbit.Model.from_qubo(path(4, 1e17)), "variable 0 has the cost -1 .* would round it away"),
        (lambda: pbit.Model.from_qubo_entries(2, [0, 1], [1, 1], [1e17, -1]), "variable 1 has the cost -1"),
        (lambda: pbit.Model.lattice(2, h=[2**53 + 1, 0]), "float64 would round"),
        (lambda: pbit.anneal(pbit.Model.lattice(4, 1e-50), device="reference"), "rescale the model"),
        (lambda: pbit.Model.lattice(2, h=np.ma.array([1, 2], mask=[0, 1])), "the mask would be lost"),
        (lambda: pbit.sample(pbit.Model.lattice(2), 1, clamp=np.ma.array([1, 1], mask=[0, 1])), "clamp is a masked"),
        (lambda: pbit.sample(pbit.Model.lattice(2), 1, clamp=[{0: [1, -1]}, {}]), "each must give a site one spin"),
        (lambda: pbit.Model.lattice(4).edges()[2].fill(0), "read-only"),
    ],
)
def test_what_would_be_lost_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("name", ["J", "Q", "couplings", "H", "n", "shape"])
def test_an_assignment_that_would_change_nothing_is_refused(name):
    with pytest.raises(AttributeError, match=name):
        setattr(pbit.Model.lattice(2), name, np.eye(2))


def test_the_fields_that_were_handed_out_stay_the_models():
    model = pbit.Model.lattice(2, 0.0)
    h = model.h
    model.h += 1
    with tc.options(device="reference"):
        assert model.energy([1, 1]).item() == -2
        h[0] = 5
        assert model.energy([1, 1]).item() == -6
