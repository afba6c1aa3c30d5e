"""Gillespie's algorithm and Gibbs sweeps as JAX loops, each of which is compiled whole."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp


def dense_gillespie(J: Any, initial: Any, seed: Any, temperature: float, steps: int) -> Any:
    spins = initial.astype(jnp.float32)
    return _events(lambda fields, site, change: fields + change * J[site], spins, J @ spins, seed, temperature, steps)


def sparse_gillespie(neighbours: Any, J: Any, initial: Any, seed: Any, temperature: float, steps: int) -> Any:
    def mend(fields: Any, site: Any, change: Any) -> Any:
        return fields.at[neighbours[site]].add(change * J[site])

    spins = initial.astype(jnp.float32)
    return _events(mend, spins, jnp.sum(J * spins[neighbours], axis=1), seed, temperature, steps)


def _events(mend: Callable[..., Any], spins: Any, fields: Any, seed: Any, temperature: float, steps: int) -> Any:
    """The fields are incremental. All rates are summed at each event, as a tree of sums would take more launches."""

    def event(state: Any, draws: Any) -> Any:
        spins, fields, clock = state
        sums = jnp.cumsum(jax.nn.sigmoid(-2 / temperature * spins * fields))
        site = jnp.sum(sums[:-1] <= draws[0] * sums[-1])
        flipped = -spins[site]
        return (spins.at[site].set(flipped), mend(fields, site, 2 * flipped), clock - jnp.log(draws[1]) / sums[-1]), ()

    draws = jax.random.uniform(jax.random.key(seed), (steps, 2))
    (spins, _, _), _ = jax.lax.scan(event, (spins, fields, jnp.float32(0)), draws)
    return spins.astype(jnp.int8)


def ising(initial: Any, seed: Any, temperature: float, steps: int) -> Any:
    """The lattice is held as four int8 arrays, by the coordinates' parities, so that no random number is wasted."""
    order = ((0, 0), (1, 1), (0, 1), (1, 0))

    def sweep(parts: Any, key: Any) -> Any:
        parts = dict(parts)
        for (row, column), own in zip(order, jax.random.split(key, 4)):
            above, beside = parts[1 - row, column], parts[row, 1 - column]
            field = above + jnp.roll(above, 1 - 2 * row, 0) + beside + jnp.roll(beside, 1 - 2 * column, 1)
            is_up = jax.random.uniform(own, field.shape) < jax.nn.sigmoid(2 / temperature * field.astype(jnp.float32))
            parts[row, column] = jnp.where(is_up, jnp.int8(1), jnp.int8(-1))
        return parts, ()

    parts = {(row, column): initial[row::2, column::2] for row, column in order}
    parts, _ = jax.lax.scan(sweep, parts, jax.random.split(jax.random.key(seed), steps))
    rows = [jnp.stack([parts[row, 0], parts[row, 1]], axis=2) for row in (0, 1)]
    return jnp.stack(rows, axis=1).reshape(initial.shape)
