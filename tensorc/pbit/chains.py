"""The Markov chains that move by sweeps, each written for one replica."""

from __future__ import annotations

from typing import Any, NamedTuple, Protocol

import numpy as np

import tensorc as tc

from .checks import Array, Device
from .sweeps import Noise, Sweeper
from .tensors import at, send

Held = dict[str, tc.Tensor]
"""All that a run holds of a chain between calls. "states" are int8, in the model's order."""
_LEAST_KNOTS = 128


class Chain(Protocol):
    """A nest of tensors and settings, so that `tc.jit` takes it. Its working state is a nest of its own choosing."""

    def begun(self, states: tc.Tensor) -> Held: ...

    def unpacked(self, held: Held) -> Any: ...

    def packed(self, state: Any) -> Held: ...

    def advanced(self, state: Any, key: tc.Tensor, first: Any, last: Any) -> Any:
        """The state at the position `last`, from that at `first`."""

    def measured(self, state: Any) -> Held:
        """What is recorded of a state. Energies lack the offset."""


class Schedule(NamedTuple):
    """Temperatures spread evenly over the sweeps from 0 to `last`, and joined geometrically."""

    logarithms: tc.Tensor
    intervals: int
    last: int

    def spread(self, sweep: tc.Tensor) -> tc.Tensor:
        span = tc.maximum(tc.asarray(self.last), 1)
        knot, rest = divmod(tc.where(sweep < self.last, sweep, span) * self.intervals, span)
        before, after = at(self.logarithms, knot), at(self.logarithms, knot + 1)
        return tc.exp(before + (after - before) * (rest.astype(tc.float32) / span.astype(tc.float32)))


def schedule(gains: Array, sweeps: int, device: Device) -> Schedule:
    """The table is padded, so that few lengths need kernels of their own."""
    size = max(1 << (len(gains) - 1).bit_length(), _LEAST_KNOTS)
    table = np.pad(-np.log(gains), (0, size - len(gains)), mode="edge")
    return Schedule(send(table, np.float32, device), len(gains) - 1, max(sweeps - 1, 0))


class System(NamedTuple):
    """A model on a device, and how its spins are updated."""

    sweeper: Sweeper
    h: tc.Tensor
    clamp: tc.Tensor | None
    method: str
    attempted: float
    wide: tc.DType

    def swept(self, spins: Any, key: tc.Tensor, spread: tc.Tensor) -> Any:
        bias = self.h
        if self.clamp is not None:
            bias = tc.where(self.clamp > 0, tc.inf, tc.where(self.clamp < 0, -tc.inf, bias))
        sweeper: Any = self.sweeper
        return sweeper.swept(spins, sweeper.arranged(bias), Noise(key, spread, self.method, self.attempted))

    def energy(self, spins: Any) -> tc.Tensor:
        sweeper: Any = self.sweeper
        energy: tc.Tensor = sweeper.energy(spins, sweeper.arranged(self.h), self.wide)
        return energy

    def measured(self, spins: Any) -> Held:
        total = tc.sum(sum(spins) if isinstance(spins, tuple) else spins, dtype=self.wide)
        return {"energies": self.energy(spins), "totals": total}


class Sweeping(NamedTuple):
    """Sweeps at the temperatures of a schedule, which may all be one."""

    system: System
    schedule: Schedule

    def begun(self, states: tc.Tensor) -> Held:
        return {"states": states}

    def unpacked(self, held: Held) -> Any:
        return self.system.sweeper.arranged(held["states"])

    def packed(self, state: Any) -> Held:
        return {"states": self.system.sweeper.restored(state)}

    def advanced(self, state: Any, key: tc.Tensor, first: Any, last: Any) -> Any:
        def step(sweep: tc.Tensor, spins: Any) -> Any:
            return self.system.swept(spins, tc.random.fold_in(key, sweep), self.schedule.spread(sweep))

        return tc.fori_loop(first, last, step, state)

    def measured(self, state: Any) -> Held:
        return self.system.measured(state)


class Tempering(NamedTuple):
    """A ladder of temperatures. After each sweep neighbouring rungs may swap states: the even pairs, then the odd."""

    system: System
    gains: tc.Tensor

    def begun(self, states: tc.Tensor) -> Held:
        return {"states": states, "swaps": tc.zeros(len(states), dtype=tc.int64)}

    def unpacked(self, held: Held) -> Any:
        return tc.vmap(self.system.sweeper.arranged)(held["states"]), held["swaps"]

    def packed(self, state: Any) -> Held:
        return {"states": tc.vmap(self.system.sweeper.restored)(state[0]), "swaps": state[1]}

    def advanced(self, state: Any, key: tc.Tensor, first: Any, last: Any) -> Any:
        def step(sweep: tc.Tensor, state: Any) -> Any:
            now = tc.random.fold_in(key, sweep)
            spins, energies = self.swept(state[0], now)
            sources = self.sources(energies, now, sweep)
            spins = tuple(at(part, sources) for part in spins) if isinstance(spins, tuple) else at(spins, sources)
            return spins, state[1] + (sources > tc.arange(len(sources)))

        return tc.fori_loop(first, last, step, state)

    def swept(self, spins: Any, key: tc.Tensor, rungs: tc.Tensor | None = None) -> tuple[Any, tc.Tensor]:
        """The states on these rungs, or on all, after one sweep; and their energies."""
        own = tc.random.split(key, len(self.gains)), (1 / self.gains).astype(tc.float32)
        spins = tc.vmap(self.system.swept)(spins, *(x if rungs is None else at(x, rungs) for x in own))
        return spins, tc.vmap(self.system.energy)(spins)

    def sources(self, energies: tc.Tensor, key: tc.Tensor, sweep: Any) -> tc.Tensor:
        """The rung whose state each rung takes: its own, or that of a neighbour which takes its."""
        rungs = tc.arange(len(self.gains))
        partners = tc.clip(tc.where((rungs + sweep) % 2 == 0, rungs + 1, rungs - 1), 0, len(rungs) - 1)
        exponents = (self.gains - at(self.gains, partners)) / 2 * (energies - at(energies, partners))
        draws = at(1 - tc.random.uniform(key, rungs.shape), tc.minimum(rungs, partners))
        return tc.where(tc.log(draws) <= exponents, partners, rungs)

    def measured(self, state: Any) -> Held:
        measured: Held = tc.vmap(self.system.measured)(state[0])
        return measured
