"""The schedule that annealing takes when it is given none."""

from __future__ import annotations

import numpy as np

from .checks import Array
from .couplings import Couplings
from .model import Snapshot

_FREEZING = np.linspace(0.1, 1.0, 64)
"""A site freezes somewhere in this range, in units of the typical field that random neighbours give it."""
_KNOTS, _QUENCH_KNOTS = 96, 5


def cooling(model: Snapshot) -> Array:
    """Temperatures that fall evenly through the range in which each site freezes, and then quench.

    Where all sites are alike that is a straight line. Where they are not, each scale gets its share of the sweeps.
    """
    fields = abs(model.h[model.h != 0])
    weakest = float(np.quantile(fields, 0.05)) if fields.size else np.inf
    falling = model.J.kept("cooling", lambda: _falling(model.J))
    if falling is None:
        falling = np.full(_KNOTS, weakest / 10 if fields.size else 1.0)
    coldest = max(min(falling[-1], weakest) / 30, falling[-1] * 1e-6)
    return np.concatenate([falling, np.geomspace(falling[-1], coldest, _QUENCH_KNOTS + 1)[1:]])


def _falling(J: Couplings) -> Array | None:
    squares = J.square_sums()
    if not squares.any():
        return None
    scales = np.sqrt(np.quantile(squares[squares > 0], (np.arange(64) + 0.5) / 64))
    return np.asarray(np.quantile(np.outer(scales, _FREEZING), np.linspace(0.995, 0, _KNOTS)))
