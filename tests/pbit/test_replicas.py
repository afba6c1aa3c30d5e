"""Replicas with fields, clamps and temperatures of their own, and the best that annealing finds for each."""

import copy
import itertools
import pickle
import types

import numpy as np
import pytest
from pbit_oracles import CHANCE, Case, case, fit

import tensorc as tc
from tensorc import pbit
from tensorc.pbit import budget, rehearsal

STARTS = {
    "sample": lambda model, T, **more: pbit.sample(model, T, 2, **more),
    "anneal": lambda model, T, **more: pbit.anneal(model, 3, schedule=np.multiply.outer(T, [2, 1]), **more),
    "temper": lambda model, T, **more: pbit.temper(model, np.multiply.outer(T, [1, 2]), 2, **more),
    "gillespie": lambda model, T, **more: pbit.gillespie(model, T, 4, **more),
}


@pytest.fixture
def reference():
    with tc.options(device="reference"):
        yield


def with_h(model, h):
    own = copy.copy(model)
    own.h = h
    return own


@pytest.mark.parametrize(
    ("kind", "name"),
    [("sample", "lattice ring"), ("anneal", "sparse"), ("temper", "lattice"), ("gillespie", "dense")],
)
def test_each_replica_runs_as_it_would_alone(reference, kind, name):
    rng, model, T = np.random.default_rng(0), case(name).model, np.array([0.5, 3.0])
    h, clamps = rng.normal(size=(2, 1 if name == "lattice ring" else 8)) + np.zeros(8), [{0: 1}, {0: -1, 3: 1}]
    together = STARTS[kind](with_h(model, h), T, clamp=clamps, record=2, seed=1)
    for replica in range(2):
        options = {"clamp": clamps[replica], "first_replica": replica, "replicas": 1, "record": 2, "seed": 1}
        alone = STARTS[kind](with_h(model, h[replica]), T[replica], **options)
        np.testing.assert_array_equal(together.states[replica], alone.states[0])
        np.testing.assert_allclose(together.energies[replica], alone.energies[0])
        np.testing.assert_allclose(together.history.energies[replica], alone.history.energies[0], atol=1e-5)
    more = {"steps" if kind == "gillespie" else "sweeps": 1}
    later, reloaded = (
        pbit.resume(with_h(model, h), x, **more) for x in (together, pickle.loads(pickle.dumps(together)))
    )
    np.testing.assert_array_equal(later.states, reloaded.states)
    with pytest.raises(ValueError, match="h is different"):
        pbit.resume(with_h(model, h[::-1]), together, **more)


def test_each_replica_draws_from_its_own_distribution(fast_device):
    exact, count = case("sparse"), 4096
    h, T = np.array([exact.h, -2 * exact.h]), np.array([1.5, 2.5])
    model, held = with_h(exact.model, np.tile(h, (count, 1))), np.tile([1, -1], count)
    states = pbit.sample(model, np.tile(T, count), 40, clamp={5: held}, seed=0).states.numpy()
    for own in range(2):
        weights = Case(None, exact.J, h[own]).boltzmann(T[own]) * (exact.states[:, 5] == held[own])
        assert fit(states[own::2], weights / weights.sum()) > CHANCE


def test_a_batch_of_one_ladder_keeps_its_axis(reference):
    model = case("dense").model
    for run in (
        pbit.temper(model, [[1, 2]], 0),
        pbit.temper(with_h(model, np.ones((1, 8))), [1, 2], 0),
        *(pbit.temper(model, [1, 2], 0, clamp=clamp) for clamp in ([{0: 1}], {0: [1]}, np.ones((1, 8)))),
    ):
        assert run.states.shape == (1, 2, 8)
    assert pbit.temper(model, [1, 2], 0, clamp={0: 1}).states.shape == (2, 8)


def test_energies_and_rates_take_each_replicas_fields(reference):
    exact, rng = case("dense"), np.random.default_rng(0)
    h, states, T = rng.normal(size=(3, 8)), rng.choice([-1, 1], (3, 2, 8)), [1, 2, 3]
    model, own = with_h(exact.model, h), [Case(None, exact.J, row) for row in h]
    np.testing.assert_allclose(model.energy(states), [x.energy(s) for x, s in zip(own, states)])
    np.testing.assert_allclose(model.energy(states[0, 0]), [x.energy(states[0, 0]) for x in own])
    rates = [x.rates(s, t) for x, s, t in zip(own, states, T)]
    np.testing.assert_allclose(pbit.propensities(model, states, T), rates, rtol=1e-5)
    np.testing.assert_array_equal(pbit.anneal(with_h(pbit.Model(0 * exact.J), h), 30, seed=0).best_states, np.sign(h))


@pytest.mark.parametrize("name", ["dense", "sparse", "lattice", "lattice ring"])
def test_annealing_keeps_the_best_state_that_any_sweep_left(reference, name):
    exact, options = case(name), {"schedule": (3, 6), "replicas": 16, "seed": 0}
    run, start = pbit.anneal(exact.model, 5, record=1, **options), pbit.anneal(exact.model, 0, **options)
    lowest = np.minimum(run.history.energies.min(axis=1), start.energies.numpy())
    np.testing.assert_allclose(run.best_energies, lowest, atol=1e-5)
    np.testing.assert_allclose(exact.energy(run.best_states.numpy()), lowest, atol=1e-5)
    assert (run.best_energies < run.energies).any()


def test_a_budget_ends_on_time_though_the_pace_changes(monkeypatch):
    now, shares = [0.0], []

    def advanced(done, planned, last):
        now[0] += (last - done) * (1e-3 if now[0] < 20 else 3e-3) + 2 * (not now[0])  # the first call compiles
        shares.append(last / planned)
        return last

    monkeypatch.setattr(budget, "time", types.SimpleNamespace(monotonic=lambda: now[0]))
    bar = types.SimpleNamespace(show=lambda *_: None, erase=lambda: None)
    sweeps = budget.within(60, None, 0, advanced, lambda _: 0, bar)
    assert now[0] == pytest.approx(60, rel=0.01) and sweeps == pytest.approx(18_000 + 40_000 / 3, rel=0.02)
    shares = list(itertools.dropwhile(lambda share: share == 1, shares))
    assert shares[-1] == 1 and np.diff(shares).min() > 0 and np.diff(shares).max() < 0.03


def test_sweeps_that_fit_a_budget_are_the_plain_run(reference):
    model = case("dense").model
    timed, plain = (pbit.anneal(model, 3, record=1, seed=0, **more) for more in ({"seconds": 1000}, {}))
    np.testing.assert_array_equal(timed.history.energies, plain.history.energies)
    assert pbit.anneal(model, seconds=1e-9, seed=0).sweeps >= 1


@pytest.mark.parametrize(("best_start", "start"), [(9, 9), (7, 7), (1, 5)])
def test_a_rehearsal_starts_as_cold_as_gains(best_start, start):
    def lowest(schedule, sweeps):
        return np.arange(8.0) + abs(schedule[0] - best_start)

    schedule = rehearsal.fitted(np.linspace(9, 1, 101), 10**6, 8, lowest)
    assert schedule[[0, -1]] == pytest.approx([start, 1]) and (np.diff(schedule) < 0).all()


def test_replicas_that_agree_are_reheated_and_keep_their_best(reference, monkeypatch):
    def within(deadline, most, run, advanced, fit, bar):
        return advanced(fit(5 * 48), 40, 40)

    monkeypatch.setattr(rehearsal, "_FEWEST_SWEEPS", 1)
    monkeypatch.setattr(budget, "within", within)
    run = pbit.anneal(pbit.Model([[0, 1], [1, 0]], h=0.5), seconds=1, replicas=8, seed=0)
    assert (np.diff(run._settings.temperatures) > 0).sum() == 96
    assert run.best_energies.tolist() == [-2] * 8 and run.best_states.tolist() == [[1, 1]] * 8
