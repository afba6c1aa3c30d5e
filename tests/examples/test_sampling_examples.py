"""The examples that sample, against exact answers."""

import itertools

import numpy as np
import pytest
import scipy.integrate

import tensorc as tc
from examples import boltzmann_machine, invertible_logic, ising_transition, max_cut, metropolis_walk


def test_the_lattice_follows_onsager(capsys):
    exact = ising_transition.onsager(np.array([2.0, ising_transition.CRITICAL + 1e-9]))
    np.testing.assert_allclose(exact, [[-1.7456, -np.sqrt(2)], [0.9113, 0]], atol=5e-5)
    ising_transition.main(["--side", "32", "--sweeps", "1000", "--temperatures", "2", "--device", "cpu"])
    cold, hot = np.loadtxt(capsys.readouterr().out.splitlines()[1:])
    np.testing.assert_allclose([cold[1], cold[3], hot[1]], [cold[2], cold[4], hot[2]], atol=0.015)
    assert hot[3] < 0.1


def test_the_best_cut_is_the_largest_of_all(capsys):
    edges = max_cut.nearest_neighbours(np.random.default_rng(0).random((12, 2)))
    sides = np.array(list(itertools.product((0, 1), repeat=12)))
    max_cut.main(["--nodes", "12", "--sweeps", "10", "--device", "reference"])
    assert int(capsys.readouterr().out.split()[-1]) == np.ptp(sides[:, edges], axis=2).sum(axis=1).max()


def test_the_gate_runs_both_ways():
    rows = {"free": [0, 2, 4, 7], "A=1, B=0": [4], "C=1": [7], "C=0": [0, 2, 4]}
    for name, clamp in invertible_logic.CLAMPS.items():
        wanted = np.bincount(rows[name], minlength=8) / len(rows[name])
        np.testing.assert_allclose(invertible_logic.shares(clamp, 1.0, 2000, 0, "cpu"), wanted, atol=0.05)


def test_the_machine_learns_bars_and_stripes():
    images, states = boltzmann_machine.bars_and_stripes(), boltzmann_machine.every_state(15)
    with tc.options(device="cpu"):
        *_, (J, h, _) = boltzmann_machine.trained(6, 64, 200, 0)
    weights = np.exp(states @ h + np.sum(states @ np.triu(J, 1) * states, axis=1))
    chances = [weights[(states[:, :9] == image).all(axis=1)].sum() / weights.sum() for image in images]
    assert boltzmann_machine.log_likelihood(J, h, images) == pytest.approx(np.log(chances).mean())
    assert np.log(chances).mean() > -3


@pytest.mark.parametrize("device", ["cpu", "cuda"], indirect=True)
def test_the_walk_is_one_kernel_and_draws_from_boltzmann(device):
    keys = tc.realize(tc.random.split(tc.random.key(0), 5000))
    positions, before = metropolis_walk.walk(keys, 0.5, 300).numpy(), tc.stats()
    metropolis_walk.walk(keys, 0.7, 20).numpy()
    assert (tc.stats().launches - before.launches, tc.stats().compiles - before.compiles) == (1, 0)

    def weight(end):
        return scipy.integrate.quad(lambda x: np.exp(-metropolis_walk.energy(x) / 0.5), -4, end)[0]

    for end in (-1, 0, 1):
        assert np.mean(positions < end) == pytest.approx(weight(end) / weight(4), abs=0.025)
