"""The schedule that annealing takes when it is given none."""

from __future__ import annotations

import numpy as np

from .checks import Array
from .couplings import Couplings
from .minima import Minima, local_minima
from .model import Snapshot

_FREEZING = np.linspace(0.1, 1.0, 64)
"""A site freezes somewhere in this range, in units of the typical field that random neighbours give it."""
_KNOTS, _QUENCH_KNOTS = 96, 5
_MOST_FIELDS = 8
_SEPARATION, _SOFT_SITES = 3.0, 5
"""Gaps have a scale of their own if all others are so many times as large, and so many sites have them."""
_LONE_SEPARATION = 30.0
"""A few sites must lie further below, as they may by chance. Only the quench serves them."""


def cooling(model: Snapshot) -> Array:
    """Temperatures that fall evenly through the range in which each site freezes, and then quench.

    Where all sites are alike that is a straight line. Where they are not, each scale gets its share of the sweeps.
    So do the costs that are left where penalties cancel, which freeze long after the penalties.
    """
    return model.kept("cooling", lambda: _common(model.J, model.replica_fields))


def _common(J: Couplings, fields: Array) -> Array:
    """One schedule for all replicas: of some of theirs, that which gets the coldest."""
    tried = fields[:: -(-len(fields) // _MOST_FIELDS)]
    return min((_cooling(J, np.asarray(h)) for h in tried), key=lambda temperatures: temperatures[-1])


def _cooling(J: Couplings, h: Array) -> Array:
    fields = abs(h[h != 0])
    weakest = float(np.quantile(fields, 0.05)) if fields.size else np.inf
    if not J.squares.any():
        falling = np.full(_KNOTS, weakest / 10 if fields.size else 1.0)
        return _quenched(falling, min(falling[-1], fields.min(initial=np.inf)) / 30)
    falling = _falling(np.sqrt(J.squares[J.squares > 0]), _KNOTS)
    coldest = max(min(falling[-1], weakest) / 30, falling[-1] * 1e-6)
    if not fields.size and J.has_one_magnitude:
        return _quenched(falling, coldest)
    minima = local_minima(J, h)
    is_soft = _are_soft(minima.gaps, falling[-1], _SEPARATION)
    if is_soft.any(axis=0).sum() < _SOFT_SITES:
        is_soft = _are_soft(minima.gaps, falling[-1], _LONE_SEPARATION)
        return _quenched(falling, min(coldest, minima.gaps[is_soft].min(initial=np.inf) / 10))
    colder = _falling(2 * minima.gaps[is_soft], _soft_knots(minima, is_soft))
    falling = np.concatenate([falling, colder[colder < falling[-1]]])
    return _quenched(falling, min(coldest, falling[-1] / 30))


def _soft_knots(minima: Minima, is_soft: Array) -> int:
    """Many, if the minima differ by no more than small costs explain. Otherwise the large terms are the hard part."""
    explained = 8 * np.sqrt(np.sum(minima.gaps[is_soft] ** 2) / len(is_soft))
    return _KNOTS * 2 // 3 if minima.energies.std() <= explained else _KNOTS // 12


def _falling(scales: Array, knots: int) -> Array:
    typical = np.sqrt(np.quantile(scales**2, (np.arange(64) + 0.5) / 64))
    return np.asarray(np.quantile(np.outer(typical, _FREEZING), np.linspace(0.995, 0, knots)))


def _quenched(falling: Array, coldest: float) -> Array:
    return np.concatenate([falling, np.geomspace(falling[-1], coldest, _QUENCH_KNOTS + 1)[1:]])


def _are_soft(gaps: Array, frozen: float, separation: float) -> Array:
    """Which gaps lie well below all the others, and are still crossed at the temperature `frozen`.

    A glass has small gaps too, but of every size, and cooling for their sake would only waste sweeps.
    """
    sizes = np.append(np.unique(gaps[gaps > 0]), np.inf)
    tops = sizes[:-1][(sizes[1:] > separation * sizes[:-1]) & (sizes[:-1] < frozen / _FREEZING[0])]
    return np.asarray((gaps > 0) & (gaps <= tops.max(initial=0)))
