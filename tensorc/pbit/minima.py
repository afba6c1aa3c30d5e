"""The fields that spins feel in local minima. Where penalties cancel, these show the small costs that are left."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from .checks import Array
from .colouring import colours
from .couplings import Couplings, Dense, Lattice, Sparse

_SPINS = 1 << 12
"""A smaller model descends from more starts, and of a larger lattice a corner of about this size will do."""
_LEAST_STARTS, _MOST_STARTS, _MOST_SWEEPS = 3, 8, 6


class Minima(NamedTuple):
    gaps: Array
    """|f| for each minimum and site, and 0 where it is only rounding."""
    energies: Array


def local_minima(J: Couplings, h: Array) -> Minima:
    """Where a greedy descent takes a few random states, which are the same in every call."""
    if isinstance(J, Lattice):
        corner = tuple(min(side, max(round(_SPINS ** (1 / len(J.sides))), 2)) for side in J.sides)
        h = h.reshape(J.sides)[tuple(map(slice, corner))].ravel() if h.ndim else h
        J = J.corner(corner).listed
    assert isinstance(J, Dense | Sparse)
    h, starts = np.broadcast_to(h, J.n), min(max(_SPINS // J.n, _LEAST_STARTS), _MOST_STARTS)
    spins = np.random.default_rng(0).choice([-1.0, 1.0], (starts, J.n))
    groups = _independent_sets(J)
    for _ in range(_MOST_SWEEPS):
        before = spins.copy()
        for sites in groups:
            spins[:, sites] = np.copysign(1.0, h[sites] + _products(J, spins, sites))
        if np.array_equal(before, spins):
            break
    fields = np.empty(spins.shape)
    for sites in groups:
        fields[:, sites] = h[sites] + _products(J, spins, sites)
    gaps = np.where(abs(fields) > 2.0**-49 * (abs(h) + np.sqrt(J.squares)), abs(fields), 0.0)
    return Minima(gaps, -np.sum(spins * (fields + h), axis=1) / 2)


def _independent_sets(J: Dense | Sparse) -> list[Array]:
    if isinstance(J, Dense):
        return list(np.arange(J.n)[:, None])
    classes = J.kept("colours", lambda: colours(J))
    return np.split(np.argsort(classes, kind="stable"), np.cumsum(np.bincount(classes))[:-1])


def _products(J: Dense | Sparse, spins: Array, sites: Array) -> Array:
    """J s at these sites, for each state."""
    if isinstance(J, Dense):
        return np.asarray(spins @ J.values[sites].T)
    entries, owners = J.entries(sites), np.repeat(np.arange(len(sites)), J.starts[sites + 1] - J.starts[sites])
    terms = spins[:, J.columns[entries]] * J.values[entries]
    return np.array([np.bincount(owners, row, len(sites)) for row in terms])
