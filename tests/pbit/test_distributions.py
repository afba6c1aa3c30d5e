"""Every sampler draws from exp(-E / T): against enumeration, the master equation and Onsager."""

import numpy as np
import pytest
import scipy.linalg
import scipy.special
from pbit_oracles import CHANCE, Case, assert_mean, case, fit, lattice_matrix, numbers

from tensorc import pbit

REPLICAS, T = 8192, 1.5
SAMPLERS = {
    "gibbs": lambda model, **more: pbit.sample(model, T, sweeps=60, **more),
    "metropolis": lambda model, **more: pbit.sample(model, T, sweeps=60, method="metropolis", **more),
    "anneal": lambda model, **more: pbit.anneal(model, sweeps=200, schedule=[4, T, T, T, T], **more),
    "gillespie": lambda model, **more: pbit.gillespie(model, T, until=40, **more),
}


def draw(sampler, model, **more):
    return SAMPLERS[sampler](model, replicas=REPLICAS, seed=1, **more)


@pytest.mark.parametrize("name", ["dense", "sparse", "ring", "lattice ring"])
@pytest.mark.parametrize("sampler", SAMPLERS)
def test_final_states_are_boltzmanns(fast_device, sampler, name):
    exact = case(name)
    run = draw(sampler, exact.model)
    assert fit(run.states, exact.boltzmann(T)) > CHANCE
    assert fit(run.states, exact.boltzmann(1.15 * T)) < CHANCE  # so the test can tell
    np.testing.assert_allclose(run.energies, exact.energy(run.states.numpy()), atol=1e-12)


def test_metropolis_leaves_the_cycles_of_a_ring(fast_device):
    """From this state every move in site order costs nothing, and at a high temperature every move is accepted."""
    exact = case("ring")
    for temperature in (T, 1e6):
        run = pbit.sample(
            exact.model, temperature, 80, method="metropolis", initial=[1, 1, -1, -1] * 2, replicas=REPLICAS, seed=2
        )
        assert fit(run.states, exact.boltzmann(temperature)) > CHANCE


@pytest.mark.slow
@pytest.mark.parametrize("name", ["dense", "lattice ring"])
def test_each_rung_of_a_ladder_is_boltzmanns(fast_device, name):
    exact, temperatures = case(name), [0.9, T, 3.0]
    run = pbit.temper(exact.model, temperatures, sweeps=40, replicas=REPLICAS, seed=1)
    for rung, temperature in enumerate(temperatures):
        assert fit(run.states.numpy()[:, rung], exact.boltzmann(temperature)) > CHANCE

    settled = 5 * pbit.resume(exact.model, run, 10).swap_rates.numpy() - 4 * run.swap_rates.numpy()  # of the last 10
    gaps = np.subtract.outer(*[exact.energy(exact.states)] * 2)
    for rates, cold, hot in zip(settled.T, temperatures, temperatures[1:]):
        assert_mean(
            rates, exact.boltzmann(cold) @ np.exp(np.minimum((1 / cold - 1 / hot) * gaps, 0)) @ exact.boltzmann(hot)
        )


@pytest.mark.parametrize("sampler", ["gibbs", "metropolis", "gillespie"])
def test_the_sigmoid_rule_samples_at_twice_the_temperature(fast_device, sampler):
    exact = case("dense")
    assert fit(draw(sampler, exact.model, rule="sigmoid").states, exact.boltzmann(2 * T)) > CHANCE


@pytest.mark.parametrize(
    ("sampler", "name"), [("gibbs", "dense"), ("metropolis", "sparse"), ("gibbs", "lattice"), ("gillespie", "sparse")]
)
def test_clamped_spins_condition_the_rest(fast_device, sampler, name):
    exact = case(name)
    weights = exact.boltzmann(T) * (exact.states[:, 0] == -1) * (exact.states[:, 5] == 1)
    assert fit(draw(sampler, exact.model, clamp={0: -1, 5: 1}).states, weights / weights.sum()) > CHANCE


@pytest.mark.parametrize("name", ["dense", "sparse"])
def test_gillespie_follows_the_master_equation(fast_device, name):
    exact, start = case(name), np.array([1, -1, 1, 1, -1, -1, 1, -1])
    rates, generator = exact.rates(exact.states, T), np.zeros((256, 256))
    generator[np.arange(256)[:, None], np.arange(256)[:, None] ^ (1 << np.arange(8)[::-1])] = rates
    generator -= np.diag(rates.sum(axis=1))
    run = pbit.gillespie(exact.model, T, until=0.7, initial=start, replicas=REPLICAS, seed=3)
    assert fit(run.states, scipy.linalg.expm(0.7 * generator)[numbers(start)]) > CHANCE
    assert run.times.tolist() == [0.7] * REPLICAS


def test_events_must_be_weighted_by_their_waiting_times(fast_device):
    exact = case("dense")
    history = pbit.gillespie(exact.model, T, steps=20_000, record=1, replicas=32, seed=4).history
    energies, chances = exact.energy(exact.states), exact.boltzmann(T)
    assert_mean(np.average(history.energies, weights=history.weights, axis=1), chances @ energies)
    assert_mean(np.average(history.energies[:, :-1], weights=np.diff(history.times), axis=1), chances @ energies)
    visits = chances * exact.rates(exact.states, T).sum(axis=1)
    assert_mean(history.energies.mean(axis=1), np.average(energies, weights=visits))


def test_gillespie_on_a_deep_tree_with_a_hub(fast_device):
    """A star's leaves are independent once its centre is known, and here a field holds that up."""
    n, rng = 4200, np.random.default_rng(0)
    couplings, h = rng.uniform(-1, 1, n - 1), np.append(3000, rng.uniform(-1, 1, n - 1))
    model = pbit.Model.from_edges(n, np.zeros(n - 1, int), np.arange(1, n), couplings, h)
    states = pbit.gillespie(model, T, until=14, replicas=2, initial=-np.ones(n), seed=5).states.numpy()
    means = np.tanh((couplings + h[1:]) / T)
    assert (states[:, 0] == 1).all()
    assert_mean((states[:, 1:] - means).ravel(), 0)
    assert_mean(((states[:, 1:] - means) * means).ravel(), 0)


@pytest.mark.parametrize("shape", [(2, 1, 2, 2), (3, 3)], ids=str)
def test_small_lattices_of_any_sides(shape):
    exact = Case(pbit.Model.lattice(shape, 0.3, h=0.2), lattice_matrix(shape, 0.3), np.full(np.prod(shape), 0.2))
    assert (
        fit(pbit.sample(exact.model, T, 12, replicas=4096, seed=1, device="reference").states, exact.boltzmann(T))
        > CHANCE
    )


@pytest.mark.slow
@pytest.mark.parametrize(("shape", "method"), [((32, 40), "gibbs"), ((33, 35), "metropolis")])
def test_onsager(fast_device, shape, method):
    """At T = 2 the correlation length is 2 sites, so these sides are as good as infinite."""
    model, k = pbit.Model.lattice(shape), 2 * np.sinh(1) / np.cosh(1) ** 2
    energy = -(1 + 2 / np.pi * (2 * np.tanh(1) ** 2 - 1) * scipy.special.ellipk(k**2)) / np.tanh(1)
    magnetisation = (1 - np.sinh(1) ** -4) ** (1 / 8)
    assert (round(energy, 4), round(magnetisation, 4)) == (-1.7456, 0.9113)
    run = pbit.sample(model, 2.0, 500, method=method, initial=np.ones(shape), replicas=24, record=4, seed=6)
    assert_mean(run.history.energies[:, 25:].mean(axis=1) / model.n, energy)
    assert_mean(run.history.magnetisations[:, 25:].mean(axis=1), magnetisation)


def test_on_every_device(device):
    exact = case("sparse")
    run = pbit.sample(exact.model, T, sweeps=20, replicas=2048, seed=1)
    assert run.states.device.name.startswith(device)
    assert fit(run.states, exact.boltzmann(T)) > CHANCE
