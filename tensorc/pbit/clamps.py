"""The spins that a run holds still, in each of the ways that a user may name them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from . import checks
from .checks import Array
from .model import Snapshot


def clamps(model: Snapshot, clamp: Any) -> Array:
    """A spin for each site that is held and 0 for the others, with a first axis if it was given for replicas."""
    if isinstance(clamp, Mapping):
        return _by_site(model.n, clamp)
    if isinstance(clamp, Sequence) and clamp and all(isinstance(own, Mapping) for own in clamp):
        clamp = [_by_site(model.n, own) for own in clamp]
        if any(own.ndim > 1 for own in clamp):
            raise ValueError("clamp is a list with a dict for each replica, so each must give a site one spin")
    given = checks.unmasked("clamp", clamp, "0")
    states = checks.per_site(given, model.shape)
    if states is None or given.dtype.kind not in "iuf":
        raise ValueError(
            f"clamp is a dict of sites and spins, or {model.n} numbers with 0 for the free spins, or one of those for "
            f"each replica, not {given.dtype} of shape {given.shape}"
        )
    checks.host_spins("clamp's spins", given[given != 0])
    return states.astype(np.int8)


def _by_site(n: int, clamp: Mapping[Any, Any]) -> Array:
    sites, spins = checks.sites("clamp's sites", list(clamp), n), list(clamp.values())
    shapes = {np.shape(spin) for spin in spins} - {()}
    if shapes:
        (shape, *others) = shapes
        if others or len(shape) > 1 or not shape[0]:
            raise ValueError(f"clamp gives a site one spin, or one for each replica, not shapes of {sorted(shapes)}")
        spins = [np.broadcast_to(spin, shape) for spin in spins]
    held = checks.host_spins("clamp's spins", spins).T
    states = np.zeros((*held.shape[:-1], n), np.int8)
    states[..., sites] = held
    return states
