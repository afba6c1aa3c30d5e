"""Which float a model's fields are summed in, so that rounding never makes another problem of it."""

from __future__ import annotations

import math

import numpy as np

import tensorc as tc

from .checks import LARGEST, Array
from .couplings import Couplings

_UNNOTICED, _TOLERATED = 2.0**-8, 2.0**-3
"""A field's rounding error as a share of the temperature: above these, float64 is taken and is needed."""
_QUENCHED = 16
"""A falling schedule seeks a minimum and no distribution, and ends about so far below the costs that it resolves."""
_SPARE_BITS = 4
"""An energy is summed from halves of fields, and from up to eight fields at once, before it is widened."""


def largest_field(J: Couplings, h: Array) -> float:
    """About the largest number that the sum of a field passes through."""
    largest = float(abs(h).max() + np.sqrt(J.squares.max()))
    if largest < 1 / LARGEST and (largest or any(band.any() for band in J.magnitudes())):
        raise ValueError(f"J and h are all below {1 / LARGEST:g}, and would be rounded to 0; rescale the model")
    return largest


def field_dtype(
    J: Couplings, h: Array, largest: float, temperatures: Array, is_annealing: bool, widest: tc.DType
) -> tc.DType:
    """float32, unless its rounding would show at the lowest temperature."""
    error, temperature = largest * 2.0**-24, temperatures.min()
    scale = temperature * (_QUENCHED if is_annealing and temperature < temperatures.max() else 1)
    if error <= _UNNOTICED * scale or _is_exact(J, h, 24 - _SPARE_BITS * (widest is tc.float64)):
        return tc.float32
    if widest is tc.float32 and error > _TOLERATED * scale:
        raise ValueError(
            f"this device has no float64, and float32 would round fields of {largest:.3g} by {error:.3g}, which makes "
            f"another problem at the temperature {temperature:.3g}; lower the largest penalties, raise the lowest "
            'temperature, or pass device="cpu"'
        )
    return widest


def _is_exact(J: Couplings, h: Array, bits: int) -> bool:
    """Whether all terms are multiples of a power of two, and no sum of them is more than 2^bits times that."""
    bound = abs(h).max() + math.sqrt(J.n * J.squares.max())
    unit = 2.0 ** (math.frexp(bound)[1] - bits)
    return not np.fmod(h, unit).any() and J.kept(
        ("in units of", unit), lambda: not any(np.fmod(band, unit).any() for band in J.magnitudes())
    )


def require_true_swaps(J: Couplings, h: Array, temperatures: Array) -> None:
    """Without float64 an energy is a float32 too, in which large fields drown the differences that decide a swap."""
    error = abs(h).reshape(len(h), -1).mean(axis=1).max() * J.n * 2.0**-24
    step = abs(np.diff(1 / np.maximum(temperatures, 1 / LARGEST))).max(initial=0)
    if error * step > _TOLERATED and not _is_exact(J, h, 23 - J.n.bit_length()):
        raise ValueError(
            f"this device has no float64, and float32 would round energies by {error:.3g}, which makes the swaps "
            'between these temperatures wrong; lower the largest fields, use clamp= to hold spins, or pass device="cpu"'
        )


def require_kept_costs(costs: Array, sums: Array) -> None:
    """A QUBO's diagonal is added to its rows, whose magnitudes have these sums, and even float64 may lose it there."""
    is_lost = (costs != 0) & (abs(costs) < sums * 2.0**-46)
    if is_lost.any():
        k = np.argmax(is_lost)
        raise ValueError(
            f"variable {k} has the cost {costs[k]:.3g} beside couplings of {sums[k]:.3g} in all, and float64 would "
            "round it away; lower the penalties, or if the cost is only noise, make it 0"
        )
