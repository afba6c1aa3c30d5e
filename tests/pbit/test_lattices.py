"""Lattices with any bonds, edges and sides, packed or not, beside their matrices."""

import numpy as np
import pytest
import scipy.sparse
import scipy.stats
from pbit_oracles import CHANCE, DEVIATIONS, Case, assert_mean, fit

import tensorc as tc
from tensorc import pbit
from tensorc.pbit import bits, board

BONDS = {
    "uniform": lambda rng, shape: np.full(shape, -0.5),
    "signs": lambda rng, shape: rng.choice([-0.5, 0.5], shape),
    "diluted": lambda rng, shape: rng.choice([-0.5, 0, 0.5], shape),
    "normal": lambda rng, shape: rng.normal(size=shape) / 2,
}


def lattice(shape, bonds, periodic, h):
    """The model, and its sparse J."""
    given = BONDS[bonds](np.random.default_rng(0), (len(shape), *shape))
    sites, J = np.arange(np.prod(shape)).reshape(shape), 0
    for axis, (side, wraps) in enumerate(zip(shape, np.broadcast_to(periodic, len(shape)))):
        is_bond = (np.indices(shape)[axis] < side - 1) | (wraps and side > 1)
        ends = sites[is_bond], np.roll(sites, -1, axis)[is_bond]
        J = J + scipy.sparse.csr_array((given[axis][is_bond], ends), (sites.size,) * 2)
    return pbit.Model.lattice(shape, given, h, periodic=periodic), J + J.T


def colours(shape, periodic):
    along = [np.arange(side) % 2 for side in shape]
    for own, wraps in zip(along, np.broadcast_to(periodic, len(shape))):
        own[-1] = 2 if wraps and len(own) % 2 and len(own) > 1 else own[-1]
    return sum(np.ix_(*along)).ravel() % (1 + max(map(max, along)))


def assert_descends_as_its_matrix(shape, bonds, periodic):
    """Near T = 0 a spin takes the sign of its field, which h keeps from 0."""
    (model, J), rng = lattice(shape, bonds, periodic, 0.125), np.random.default_rng(1)
    states = rng.choice([-1, 1], (2, model.n))
    is_free, classes = rng.random(states.shape) < 0.9, colours(shape, periodic)
    run = pbit.sample(model, 1e-6, 1, initial=states, clamp=states * ~is_free, record=1, seed=0)
    for colour in range(3):
        states = np.where(is_free & (classes == colour), np.sign(states @ J + 0.125), states)
    energies = -np.sum(states * (states @ J / 2 + 0.125), axis=1)
    np.testing.assert_array_equal(run.states, states)
    np.testing.assert_allclose(run.history.energies[:, 0], energies, atol=1e-3)
    np.testing.assert_allclose(run.history.magnetisations[:, 0], states.mean(axis=1), atol=1e-7)
    np.testing.assert_allclose(run.energies, energies, atol=1e-3)
    i, j, couplings = model.edges()
    assert abs(scipy.sparse.triu(J) - scipy.sparse.csr_array((couplings, (i, j)), J.shape)).max() < 1e-12
    np.testing.assert_allclose(model.cut(run.states), (states[:, i] != states[:, j]) @ -couplings, atol=1e-3)


@pytest.mark.parametrize(
    ("shape", "bonds", "periodic"),
    [
        ((70,), "signs", True),
        ((8, 16), "uniform", True),
        ((7, 9), "diluted", True),
        ((5, 14), "signs", (False, True)),
        ((3, 1, 5, 7), "uniform", False),
        ((2, 6, 10), "diluted", (True, True, False)),
        ((4, 1030), "signs", True),
        ((3, 2, 288), "uniform", True),
        ((6, 10), "normal", False),
        ((5, 3, 45), "normal", True),
        ((4, 258), "normal", True),
    ],
    ids=str,
)
def test_a_cold_sweep_is_a_descent(shape, bonds, periodic, monkeypatch):
    for name, size in {"_CACHED": 100, "_CACHED_MASKED": 50, "_SHORTEST_MASKED_ROW": 512}.items():
        monkeypatch.setattr(board, name, size)
    with tc.options(device="reference"):
        assert_descends_as_its_matrix(shape, bonds, periodic)


@pytest.mark.slow
def test_a_cold_sweep_on_every_device(device):
    assert_descends_as_its_matrix((4, 1030), "signs", True)


@pytest.mark.parametrize(
    ("shape", "bonds", "periodic", "h", "method"),
    [
        ((2, 4), "signs", True, 0, "gibbs"),
        ((2, 4), "uniform", False, 0.3, "metropolis"),
        ((3, 3), "diluted", True, -0.3, "gibbs"),
        ((3, 3), "normal", (True, False), 0.3, "metropolis"),
    ],
    ids=str,
)
def test_final_states_are_boltzmanns(shape, bonds, periodic, h, method):
    model, J = lattice(shape, bonds, periodic, h)
    exact = Case(model, J.toarray(), np.full(model.n, h))
    states = pbit.sample(model, 1.5, 10, replicas=4096, method=method, seed=1, device="reference").states
    assert fit(states, exact.boltzmann(1.5)) > CHANCE > fit(states, exact.boltzmann(2.1))


def test_the_ways_to_give_bonds_agree():
    down, right = np.arange(8).reshape(2, 4), -np.arange(9).reshape(3, 3)
    padded = np.pad(down, ((0, 1), (0, 0)), constant_values=7), np.pad(right, ((0, 0), (0, 1)), constant_values=7)
    for first, second, periodic in (([down, right], np.array(padded), False), (2, np.full((2, 3, 4), 2), True)):
        one, other = (pbit.Model.lattice((3, 4), J, periodic=periodic) for J in (first, second))
        run = pbit.sample(one, 1.0, 0, device="reference")
        assert pbit.resume(other, run, 0).energies == run.energies
    assert pbit.Model.lattice((3, 4), (1, 10)).energy(tc.ones(12, device="reference")) == -132


def test_states_may_have_the_shape_of_a_lattice_of_one_row():
    model, states = pbit.Model.lattice((1, 4)), np.array([[[1, 1, 1, 1]], [[1, -1, 1, -1]]])
    with tc.options(device="reference"):
        assert model.energy(states).tolist() == [-4, 4] and model.energy(states[0]).tolist() == [-4]
        for run in (pbit.sample(model, 1, 0, initial=states), pbit.temper(model, [1, 2], 0, initial=states)):
            np.testing.assert_array_equal(run.states, states[:, 0])


def test_bonds_that_are_tensors_choose_the_device():
    bonds = tc.ones((2, 3, 4), device="reference")
    for J in (bonds, [2, bonds[0]]):
        assert pbit.sample(pbit.Model.lattice((3, 4), J), 1, 0).states.device == bonds.device


def test_sites_sweeps_and_replicas_have_bits_of_their_own():
    model = pbit.Model.lattice((4, 1024), 0.0, h=0.3)
    first = pbit.sample(model, 1.0, 1, replicas=16, seed=0, device="reference")
    noise = np.stack([first.states, pbit.resume(model, first, 1).states]) - np.tanh(0.3)
    assert_mean(noise.ravel(), 0)
    power = abs(np.fft.rfftn(noise)) ** 2
    correlations = np.fft.irfftn(power).ravel()
    assert abs(correlations[1:] / correlations[0]).max() * np.sqrt(noise.size / 2) < 1.3 * DEVIATIONS


def drawn(chances, number, random):
    with tc.options(device="reference"):
        table, active = bits.Chances(tc.asarray(chances, tc.float32)), tc.asarray(2**32 - 1, tc.uint32)
        flips = table.drawn([tc.asarray(number, tc.uint32)], active, list(tc.asarray(random, tc.uint32)))
        return bits.unpacked(flips[..., None], 32).numpy()


def test_a_tie_is_broken_by_all_32_bits():
    fraction = 0x5A000100
    leading = [(2**32 - 1) * int(digit) for digit in f"{fraction >> 24:08b}"]
    rest = fraction << 8 & 2**32 - 1
    flips = drawn([fraction / 2**32, 0], 0, [*leading, rest - 1, rest, 0, rest + 1])
    assert flips.tolist() == [True, False, True] + [False] * 29


def test_rare_flips_have_their_chances_and_come_alone():
    words, chances = 1 << 16, np.array([2.0**-9, 1 - 2.0**-11])
    flips = drawn(chances, 0xFFFF0000, np.random.default_rng(0).integers(0, 2**32, (bits.RANDOM_WORDS, words)))
    for rare, chance in ((flips[:, :16], chances[0]), (~flips[:, 16:], 1 - chances[1])):
        expected = scipy.stats.binom.pmf([0, 1], 16, chance) * words
        counts = np.bincount(rare.sum(axis=1).clip(max=2), minlength=3)
        assert scipy.stats.chisquare(counts, [*expected, words - expected.sum()]).pvalue > CHANCE
        assert scipy.stats.chisquare(rare.sum(axis=0)).pvalue > CHANCE
