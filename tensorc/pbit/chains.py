"""The Markov chains that move by sweeps, each written for one replica."""

from __future__ import annotations

from typing import Any, NamedTuple, Protocol

import numpy as np

import tensorc as tc

from .checks import Array
from .noise import Noise, Rule
from .sweeps import Sweeper
from .tensors import Parts, Sites, at

Held = dict[str, tc.Tensor]
"""All that a run holds of a chain between calls. "states" are int8, in the model's order."""
_LEAST_KNOTS = 128


class Conditions(NamedTuple):
    """What may differ between replicas. For a whole run each has a first axis, with a row for each or one for all."""

    h: tc.Tensor
    clamp: tc.Tensor | None
    gains: tc.Tensor
    """2 / T, at a schedule's knots or a ladder's rungs."""

    @property
    def free(self) -> tc.Tensor | None:
        return None if self.clamp is None else self.clamp == 0


class Chain(Protocol):
    """A nest of tensors and settings, so that `tc.jit` takes it. Its working state is a nest of its own choosing."""

    @property
    def conditions(self) -> Conditions: ...

    def _replace(self, *, conditions: Conditions) -> Chain: ...

    def begun(self, states: tc.Tensor) -> Held: ...

    def unpacked(self, held: Held) -> Any: ...

    def packed(self, state: Any) -> Held: ...

    def advanced(self, state: Any, key: tc.Tensor, first: Any, last: Any) -> Any:
        """The state at the position `last`, from that at `first`."""

    def measured(self, state: Any) -> Held:
        """What is recorded of a state. Energies lack the offset."""


class Sampling(NamedTuple):
    """Sweeps at one temperature."""

    sweeper: Sweeper
    rule: Rule
    conditions: Conditions

    def begun(self, states: tc.Tensor) -> Held:
        return {"states": states}

    def unpacked(self, held: Held) -> Parts:
        return self.sweeper.arranged(held["states"])

    def packed(self, state: Parts) -> Held:
        return {"states": self.sweeper.restored(state)}

    def advanced(self, state: Parts, key: tc.Tensor, first: Any, last: Any) -> Any:
        sites = sites_of(self)

        def step(sweep: tc.Tensor, spins: Parts) -> Parts:
            return self.sweeper.swept(spins, sites, self.noise(key, sweep))[0]

        return tc.fori_loop(first, last, step, state)

    def noise(self, key: tc.Tensor, sweep: Any) -> Noise:
        return Noise(tc.random.fold_in(key, sweep), self.conditions.gains[0], self.rule)

    def measured(self, state: Parts) -> Held:
        return _measured(self, state)


class Search(NamedTuple):
    spins: Parts
    best: Parts
    lowest: tc.Tensor
    """The energy of `best`."""

    def followed(self, spins: Parts, energy: tc.Tensor) -> Search:
        is_lower = energy < self.lowest
        best = tuple(tc.where(is_lower, new, old) for new, old in zip(_narrowed(spins), self.best))
        return Search(spins, best, tc.where(is_lower, energy, self.lowest))


def _narrowed(spins: Parts) -> Parts:
    """Spins that are only kept take less of the cache as bytes."""
    up, down = tc.asarray(1, tc.int8), tc.asarray(-1, tc.int8)
    return tuple(tc.where(part > 0, up, down) if part.dtype.kind == "f" else part for part in spins)


class Annealing(NamedTuple):
    """It keeps its best state. The gains are spread evenly up to the sweep `last`, and joined geometrically."""

    sweeper: Sweeper
    rule: Rule
    conditions: Conditions
    intervals: int
    last: int

    def begun(self, states: tc.Tensor) -> Held:
        lowest = self.sweeper.energy(self.sweeper.arranged(states), sites_of(self))
        return {"states": states, "best": states, "lowest": lowest}

    def unpacked(self, held: Held) -> Search:
        spins, best = (self.sweeper.arranged(held[name]) for name in ("states", "best"))
        return Search(spins, _narrowed(best), held["lowest"])

    def packed(self, state: Search) -> Held:
        states, best = map(self.sweeper.restored, (state.spins, state.best))
        return {"states": states, "best": best, "lowest": state.lowest}

    def advanced(self, state: Search, key: tc.Tensor, first: Any, last: Any) -> Any:
        sites = sites_of(self)

        def step(sweep: tc.Tensor, search: Search) -> Search:
            return search.followed(*self.sweeper.swept(search.spins, sites, self.noise(key, sweep)))

        return tc.fori_loop(first, last, step, state)

    def noise(self, key: tc.Tensor, sweep: Any) -> Noise:
        span = tc.maximum(tc.asarray(self.last), 1)
        knot, rest = divmod(tc.where(sweep < self.last, sweep, span) * self.intervals, span)
        before, after = (tc.log(at(self.conditions.gains, place)) for place in (knot, knot + 1))
        gain = tc.exp(before + (after - before) * (rest.astype(tc.float32) / span.astype(tc.float32)))
        return Noise(tc.random.fold_in(key, sweep), gain, self.rule)

    def measured(self, state: Search) -> Held:
        return _measured(self, state.spins)


def knots(gains: Array) -> Array:
    """Schedules are padded, so that few lengths need kernels of their own."""
    size = max(1 << (gains.shape[1] - 1).bit_length(), _LEAST_KNOTS)
    return np.pad(gains, ((0, 0), (0, size - gains.shape[1])), mode="edge")


class Ladder(NamedTuple):
    rungs: tc.Tensor
    """Where each state stands."""
    states: tc.Tensor
    """Which state stands on each rung."""
    swaps: tc.Tensor


class Tempering(NamedTuple):
    """A ladder of temperatures. After each sweep neighbouring rungs may swap states: the even pairs, then the odd.

    Spins stay where they are, and trade their rungs. Random bits belong to a rung.
    """

    sweeper: Sweeper
    rule: Rule
    conditions: Conditions

    def begun(self, states: tc.Tensor) -> Held:
        return {"states": states, "swaps": tc.zeros(len(states), dtype=tc.int64)}

    def unpacked(self, held: Held) -> tuple[Parts, Ladder]:
        order = tc.arange(len(held["swaps"]), dtype=tc.int32)
        return tc.vmap(self.sweeper.arranged)(held["states"]), Ladder(order, order, held["swaps"])

    def packed(self, state: tuple[Parts, Ladder]) -> Held:
        spins, ladder = state
        return {"states": at(tc.vmap(self.sweeper.restored)(spins), ladder.states), "swaps": ladder.swaps}

    def advanced(self, state: tuple[Parts, Ladder], key: tc.Tensor, first: Any, last: Any) -> Any:
        def step(sweep: tc.Tensor, state: tuple[Parts, Ladder]) -> tuple[Parts, Ladder]:
            (spins, ladder), now = state, tc.random.fold_in(key, sweep)
            spins, energies = self.swept(spins, now, ladder.rungs)
            return spins, self.exchanged(ladder, energies, now, sweep)

        return tc.fori_loop(first, last, step, state)

    def swept(self, spins: Parts, key: tc.Tensor, rungs: tc.Tensor) -> Any:
        """The states on these rungs after one sweep, and their energies."""
        sites, gains = sites_of(self), self.conditions.gains
        keys = tc.random.split(key, len(gains))

        def one(spins: Parts, key: tc.Tensor, gain: tc.Tensor) -> tuple[Parts, tc.Tensor]:
            return self.sweeper.swept(spins, sites, Noise(key, gain, self.rule))

        return tc.vmap(one)(spins, at(keys, rungs), at(gains, rungs).astype(tc.float32))

    def exchanged(self, ladder: Ladder, energies: tc.Tensor, key: tc.Tensor, sweep: Any) -> Ladder:
        gains, energies = self.conditions.gains, at(energies, ladder.states)
        rungs = tc.arange(len(gains), dtype=tc.int32)
        is_lower = rungs % 2 == tc.asarray(sweep % 2).astype(tc.int32)
        partners = tc.clip(tc.where(is_lower, rungs + 1, rungs - 1), 0, len(rungs) - 1)
        exponents = (gains - at(gains, partners)) / 2 * (energies - at(energies, partners))
        draws = at(1 - tc.random.uniform(key, rungs.shape), tc.minimum(rungs, partners))
        sources = tc.where(tc.log(draws) <= exponents, partners, rungs)
        return Ladder(at(sources, ladder.rungs), at(ladder.states, sources), ladder.swaps + (sources > rungs))

    def each_measured(self, spins: Parts) -> Any:
        return tc.vmap(lambda own: _measured(self, own))(spins)

    def measured(self, state: tuple[Parts, Ladder]) -> Held:
        return {name: at(x, state[1].states) for name, x in self.each_measured(state[0]).items()}


Sweeping = Sampling | Annealing | Tempering


def sites_of(chain: Sweeping) -> Sites:
    return chain.sweeper.sites(chain.conditions.h, chain.conditions.free)


def _measured(chain: Sweeping, spins: Parts) -> Held:
    return {"energies": chain.sweeper.energy(spins, sites_of(chain)), "totals": chain.sweeper.total(spins)}
