"""The diagonal blocks of a strip's Green's function. A size is the energies, the slices and a block's side.

The peers take the same recursion as tensorc, with all the energies of a slice in each call.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from .base import Shape

BROADENING = 0.01


def shapes(energies: int, length: int, side: int) -> list[Shape]:
    return [(length, side, side), (length - 1, side, side), (energies,)]


def strip(slices: Any, bonds: Any, energies: Any) -> list[Any]:
    """A real symmetric matrix with full blocks, and a grid across its band."""
    scale = slices.shape[-1] ** -0.5
    a, b = (slices + slices.mT) * (scale / 2), bonds * scale
    return [a, b, np.ascontiguousarray(b.mT), np.linspace(-3, 3, len(energies))]


def in_tensorc(tc: Any, a: Any, b: Any, c: Any, energies: Any) -> Any:
    return tc.bk.green_blocks(a, b, c, energies + 1j * BROADENING)


def in_numpy(np: Any, a: Any, b: Any, c: Any, energies: Any) -> Any:
    shift = (energies + 1j * BROADENING)[:, None, None] * np.eye(a.shape[-1])
    green, right = np.zeros((len(a), *shift.shape), complex), 0
    for i in range(len(a) - 1):  # it holds the left self-energies at first
        green[i + 1] = c[i] @ np.linalg.solve(a[i] - shift - green[i], b[i])
    for i in reversed(range(len(a))):
        pivot = a[i] - shift - right
        green[i] = np.linalg.inv(pivot - green[i])
        if i:
            right = b[i - 1] @ np.linalg.solve(pivot, c[i - 1])
    return green.swapaxes(0, 1)


def in_jax(jnp: Any, a: Any, b: Any, c: Any, energies: Any) -> Any:
    """One scan serves both directions, and one call inverts all the blocks."""
    import jax

    def step(energy: Any, site: Any) -> Any:
        d, inward, outward = site
        return inward @ jnp.linalg.inv(d - energy) @ outward, energy

    d = a[:, None] - (energies + 1j * BROADENING)[:, None, None] * jnp.eye(a.shape[-1])
    inward, outward = (jnp.stack([x, y[::-1]], axis=1)[:, :, None] for x, y in ((c, b), (b, c)))
    pivots = jnp.stack([d, d[::-1]], axis=1)
    last, earlier = jax.lax.scan(step, jnp.zeros_like(pivots[0]), (pivots[:-1], inward, outward))
    both = jnp.concatenate([earlier, last[None]])
    return jnp.linalg.inv(d - both[:, 0] - both[::-1, 1]).swapaxes(0, 1)
