"""The schedule that annealing takes when it is given none."""

from __future__ import annotations

import numpy as np

from .checks import Array
from .model import Snapshot


def cooling(model: Snapshot) -> Array:
    scale = np.sqrt(np.mean(model.J.power_sums(2) + model.h**2)) or 1.0
    return np.linspace(0.7, 0.02, 101) * scale
