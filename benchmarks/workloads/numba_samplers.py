"""Gillespie's algorithm and Gibbs sweeps as loops in Numba."""

from __future__ import annotations

from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray


@numba.njit(fastmath=True, cache=True)
def gillespie(J: NDArray[Any], initial: NDArray[Any], temperature: float, steps: int, seed: int) -> NDArray[Any]:
    """Each event adds a row of J to the fields and finds all rates in one pass, and then walks along them."""
    np.random.seed(seed)
    n, one, gain = len(J), np.float32(1), np.float32(2 / temperature)
    spins, fields, rates = initial.astype(np.float32), np.zeros(n, np.float32), np.empty(n, np.float32)
    for i in range(n):
        for k in range(n):
            fields[k] += spins[i] * J[i, k]
    site, change = 0, np.float32(0)
    for _ in range(steps):
        total = np.float32(0)
        for i in range(n):
            fields[i] += change * J[site, i]
            rates[i] = one / (one + np.exp(gain * spins[i] * fields[i]))
            total += rates[i]
        site, left = 0, np.float32(np.random.random()) * total - rates[0]
        while left >= 0 and site < n - 1:
            site += 1
            left -= rates[site]
        spins[site] = -spins[site]
        change = spins[site] + spins[site]
    return spins.astype(np.int8)


@numba.njit(inline="always")
def _ising(initial: NDArray[Any], temperature: float, sweeps: int, seed: int) -> NDArray[Any]:
    """Checkerboard Gibbs sweeps, with a table of the probabilities and a xorshift generator for each row."""
    np.random.seed(seed)
    spins, (rows, columns) = initial.copy(), initial.shape
    limits = np.array([np.uint64(2.0**64 / (1 + np.exp(-2 * field / temperature))) for field in range(-4, 5)])
    generators = np.array([np.uint64(np.random.randint(1, 2**62)) for _ in range(rows)])
    for half in range(2 * sweeps):
        for turn in numba.prange(rows):
            row = np.int64(turn)
            own, above, below, bits = spins[row], spins[row - 1], spins[row + 1 - rows], generators[row]
            for i in range((row + half) % 2, columns, 2):
                bits ^= bits << np.uint64(13)
                bits ^= bits >> np.uint64(7)
                bits ^= bits << np.uint64(17)
                own[i] = 2 * (bits < limits[4 + above[i] + below[i] + own[i - 1] + own[i + 1 - columns]]) - 1
            generators[row] = bits
    return spins


@numba.njit(parallel=True, fastmath=True, cache=True)
def threaded_ising(initial: NDArray[Any], temperature: float, sweeps: int, seed: int) -> NDArray[Any]:
    return _ising(initial, temperature, sweeps, seed)


@numba.njit(fastmath=True, cache=True)
def serial_ising(initial: NDArray[Any], temperature: float, sweeps: int, seed: int) -> NDArray[Any]:
    return _ising(initial, temperature, sweeps, seed)
