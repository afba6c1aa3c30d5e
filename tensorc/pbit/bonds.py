"""A lattice's couplings and edges, as the user gives them."""

from __future__ import annotations

from typing import Any

import numpy as np

from . import checks
from .checks import Array
from .couplings import Couplings, Lattice, from_matrix


def lattice(shape: tuple[int, ...], J: Any, periodic: Any) -> Couplings:
    """Equal couplings are kept as one number, so that it is the same model however they were given."""
    is_periodic = _periodic(periodic, len(shape))
    along = [_along(shape, axis, given, is_periodic[axis]) for axis, given in enumerate(_by_axis(shape, J))]
    axes = [axis for axis, side in enumerate(shape) if side > 1]
    if not axes:
        return from_matrix(np.zeros((1, 1)))
    sides, bonds = tuple(shape[axis] for axis in axes), np.stack(np.broadcast_arrays(*(along[axis] for axis in axes)))
    open_axes = tuple(place for place, axis in enumerate(axes) if not is_periodic[axis])
    if bonds.ndim > 1:
        return Lattice(sides, bonds.reshape(-1, *sides), open_axes)
    return Lattice(sides, float(bonds[0]) if bonds.min() == bonds.max() else bonds, open_axes)


def _periodic(periodic: Any, axes: int) -> list[bool]:
    flags = np.asarray(periodic)
    if flags.dtype != bool or flags.shape not in ((), (axes,)):
        raise ValueError(f"periodic is True or False, or one of those for each of {axes} axes, not {periodic!r}")
    return list(np.broadcast_to(flags, axes))


def _by_axis(shape: tuple[int, ...], J: Any) -> list[Any]:
    given = J if isinstance(J, list | tuple) else checks.real_array("a lattice's J", J)
    if isinstance(given, np.ndarray) and not given.ndim:
        return [given] * len(shape)
    if len(shape) == 1 and len(given) != 1:
        return [given]
    if len(given) != len(shape):
        raise ValueError(
            f"a lattice's J is one number, or has a number or an array of bonds for each of its {len(shape)} axes, "
            f"and this has {len(given)} entries"
        )
    return list(given)


def _along(shape: tuple[int, ...], axis: int, given: Any, is_periodic: bool) -> Array:
    """One coupling, or an array of the lattice's shape."""
    bonds = checks.real_array("a lattice's J", given)
    inner = tuple(side - (place == axis and not is_periodic) for place, side in enumerate(shape))
    if bonds.shape not in ((), shape, inner):
        allowed = " or ".join(map(str, dict.fromkeys([shape, inner])))
        raise ValueError(f"a lattice's J along axis {axis} is one number or of shape {allowed}, not {bonds.shape}")
    used = bonds[tuple(map(slice, inner))] if bonds.ndim else bonds
    if not used.size or used.min() == used.max():
        return np.asarray(used.flat[0] if used.size else 0.0, np.float64)
    return np.pad(used + 0.0, [(0, side - length) for side, length in zip(shape, inner)])
