"""Small models as plain arrays, and their exact distributions by enumeration."""

import itertools
from typing import NamedTuple

import numpy as np
import scipy.stats

from tensorc import pbit

CHANCE = 1e-6
"""How often a correct sampler may fail one check, were its seed drawn afresh."""
DEVIATIONS = scipy.stats.norm.isf(CHANCE / 2)


class Case(NamedTuple):
    model: pbit.Model
    J: np.ndarray
    h: np.ndarray

    @property
    def states(self):
        return np.array(list(itertools.product((-1, 1), repeat=len(self.h))))

    def energy(self, states):
        return -states @ self.h - np.einsum("...i,ij,...j->...", states, np.triu(self.J, 1), states)

    def rates(self, states, temperature):
        return 1 / (1 + np.exp(2 * states * (self.h + states @ self.J) / temperature))

    def boltzmann(self, temperature):
        weights = np.exp(-self.energy(self.states) / temperature)
        return weights / weights.sum()


def lattice_matrix(shape, strength=1.0):
    J = np.zeros((np.prod(shape),) * 2)
    for site in np.ndindex(*shape):
        for axis, side in enumerate(shape):
            following = (*site[:axis], (site[axis] + 1) % side, *site[axis + 1 :])
            if side > 1:
                J[np.ravel_multi_index(site, shape), np.ravel_multi_index(following, shape)] += strength
    return J + J.T


def case(name):
    """Each has 8 spins. The frustrated ones have triangles with an odd number of negative couplings."""
    rng = np.random.default_rng(1)
    h, J = rng.normal(size=8) * 0.4, np.zeros((8, 8))
    if name == "dense":
        J = np.triu(rng.normal(size=(8, 8)) * 0.5, 1)
    elif name == "sparse":  # its last spin has no neighbour
        J[[0, 0, 1, 0, 0, 3, 0, 5, 2], [1, 2, 2, 3, 4, 4, 5, 6, 6]] = [-1, -0.9, -1.1, 0.7, 0.8, -0.6, 0.5, 1.2, -0.3]
    elif name == "ring":
        return Case(pbit.Model(lattice_matrix((8,))), lattice_matrix((8,)), np.zeros(8))
    elif name == "lattice ring":
        return Case(pbit.Model.lattice(8), lattice_matrix((8,)), np.zeros(8))
    else:
        return Case(pbit.Model.lattice((2, 4), -0.5, h), lattice_matrix((2, 4), -0.5), h)
    return Case(pbit.Model(J + J.T, h), J + J.T, h)


def numbers(states):
    """Each state's place in `Case.states`."""
    states = np.asarray(states)
    return (states > 0) @ (1 << np.arange(states.shape[-1])[::-1])


def fit(states, probabilities):
    """The p-value of Pearson's test, with the states that are expected fewer than 10 times counted as one."""
    counts = np.bincount(numbers(states), minlength=len(probabilities))
    expected = probabilities * counts.sum()
    assert not counts[expected == 0].any()
    rare = expected < 10
    counts, expected = (np.append(x[~rare], x[rare].sum()) for x in (counts, expected))
    return scipy.stats.chisquare(counts[expected > 0], expected[expected > 0]).pvalue


def assert_mean(samples, exact):
    """The samples are independent."""
    assert abs(np.mean(samples) - exact) < DEVIATIONS * scipy.stats.sem(samples)
