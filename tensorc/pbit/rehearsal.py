"""Fits the default schedule to a model and a time budget, from short anneals that are thrown away."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from .checks import Array

_KNOTS = 4096
"""Every schedule here has so many, so that all share their kernels."""
_SHARE, _FEWEST_SWEEPS, _FEWEST_REPLICAS = 1 / 48, 200, 4
_LATER_STARTS = (0.25, 0.5)
_AGREEING_SHARE, _FEWEST_AGREEING = 1 / 8, 3
_REHEATS, _REHEAT_KNOTS = 96, 32
_REHEAT = (0, 0.2, 0.95, 1), (0, 0.8, 0.93, 1)
"""From the time in a reheat to a place in the schedule. It hurries down, and lingers just before all freezes."""


def whole(temperatures: Array) -> Array:
    return _at(temperatures, np.linspace(0, 1, _KNOTS))


def fitted(temperatures: Array, sweeps: int, replicas: int, lowest: Callable[[Array, int], Array]) -> Array:
    """A schedule for so many sweeps. `lowest(schedule, sweeps)` anneals, and gives each replica's lowest energy.

    It starts colder if that does better, as on a flat lattice, which orders late. If replicas agree after a short
    anneal, a slow one finds the same valley, which is the widest and may not be the deepest. So most sweeps then go to
    quick reheats, which each fall into a valley of their own.
    """
    short = int(sweeps * _SHARE)
    if short < _FEWEST_SWEEPS or replicas < _FEWEST_REPLICAS:
        return whole(temperatures)
    start, energies = 0.0, lowest(whole(temperatures), short)
    if _agree(energies):
        reheats = np.tile(np.interp(np.linspace(0, 1, _REHEAT_KNOTS), *_REHEAT), _REHEATS)
        return _at(temperatures, np.concatenate([np.linspace(0, 1, _KNOTS - len(reheats)), reheats]))
    for later in _LATER_STARTS:
        found = lowest(_at(temperatures, np.linspace(later, 1, _KNOTS)), short)
        if not _are_lower(found, energies):
            break
        start, energies = later, found
    return _at(temperatures, np.linspace(start, 1, _KNOTS))


def _at(temperatures: Array, places: Array) -> Array:
    """At places from 0 to 1 along a schedule."""
    return np.asarray(np.exp(np.interp(places, np.linspace(0, 1, len(temperatures)), np.log(temperatures))))


def _agree(energies: Array) -> bool:
    count = np.isclose(energies, energies.min(), rtol=1e-6, atol=0).sum()
    return bool(count >= max(_AGREEING_SHARE * len(energies), _FEWEST_AGREEING))


def _are_lower(energies: Array, others: Array) -> bool:
    """On average, by more than a standard error."""
    gains = others - energies
    return bool(gains.mean() > gains.std(ddof=1) / np.sqrt(len(gains)))
