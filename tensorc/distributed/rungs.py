"""One tempering ladder over the ranks. A state stays where it is: its energy travels, and its temperature changes."""

from __future__ import annotations

from typing import Any

import numpy as np

import tensorc as tc

from ..pbit.chains import Held, Ladder, Tempering
from . import messages, rows


class Rungs:
    """This rank's states, and the whole ladder."""

    stride = 1

    def __init__(self, chain: Any, key: tc.Tensor, held: Held) -> None:
        states, self.chain, self.key = held["states"][0], chain, key
        self.lengths, (self.taken, self.kept) = rows.lengths(len(states)), rows.worked(len(states))
        self.spins = tc.vmap(chain.sweeper.arranged)(states[self.taken])
        order = tc.arange(len(states), dtype=tc.int32, device=key.device)
        self.ladder = Ladder(order, order, held["swaps"][0])

    def advance(self, first: int, last: int) -> None:
        for sweep in range(first, last):
            own = self.taken.start, self.taken.stop
            self.spins, energies = _swept(self.chain, self.key, sweep, self.spins, self.ladder.rungs, own)
            self.ladder = _exchanged(self.chain, self.key, sweep, self.ladder, self._joined(energies))

    def measured(self) -> dict[str, messages.Array]:
        order = self.ladder.states.numpy()
        return {name: self._joined(x)[order] for name, x in _measured(self.chain, self.spins).items()}

    def held(self) -> Held:
        states = self._joined(tc.vmap(self.chain.sweeper.restored)(self.spins))[self.ladder.states.numpy()]
        return {"states": tc.asarray(states[None], device=self.key.device), "swaps": self.ladder.swaps[None]}

    def _joined(self, own: tc.Tensor) -> messages.Array:
        return messages.joined(np.asarray(own)[: self.kept], self.lengths)


@tc.jit
def _swept(chain: Tempering, key: tc.Tensor, sweep: int, spins: Any, rungs: tc.Tensor, own: tuple[int, int]) -> Any:
    return chain.swept(spins, tc.random.fold_in(key, sweep), rungs[own[0] : own[1]])


@tc.jit
def _exchanged(chain: Tempering, key: tc.Tensor, sweep: int, ladder: Ladder, energies: tc.Tensor) -> Ladder:
    return chain.exchanged(ladder, energies, tc.random.fold_in(key, sweep), sweep)


@tc.jit
def _measured(chain: Tempering, spins: Any) -> Any:
    return chain.each_measured(spins)
