"""One lattice over the ranks, in slabs along its first axis.

A slab is swept together with a halo of its neighbours' rows. Each sweep spoils the two outermost rows of that, so a
halo of 2 k rows lasts for k sweeps. Random bits belong to a site's place in the whole lattice, so a halo's sites do
just what their owner's do. Lengths here count pairs of rows.
"""

from __future__ import annotations

from typing import Any

import numpy as np

import tensorc as tc

from ..pbit.chains import Held, Sweeping
from ..pbit.sweeps import Checkerboard, Parts
from . import messages, rows, world

_DEEPEST_HALO = 32
_CPU_THINNESS, _GPU_THINNESS = 32, 8
"""A halo is this many times thinner than its slab. On a GPU an exchange costs more sweeps."""


class Slab:
    """This rank's rows. `stride` is both the halo's depth and the sweeps between two exchanges."""

    def __init__(self, chain: Any, key: tc.Tensor, held: Held) -> None:
        system, self.whole, self.key = chain.system, chain, key
        strength, (height, *others), _ = system.sweeper
        pairs, self.ring = height // 2, min(world.size(), height // 2)
        taken, self.kept = rows.worked(pairs)
        thinness = _GPU_THINNESS if key.device.capabilities.gpu else _CPU_THINNESS
        self.stride = min(max(pairs // self.ring // thinness, 1), _DEEPEST_HALO)
        self.own = Checkerboard(strength, (2 * (taken.stop - taken.start), *others))
        start, stop = taken.start - self.stride, taken.stop + self.stride

        def with_halo(values: tc.Tensor | None) -> Any:
            if values is None or not values.ndim:
                return values
            return tc.realize(values.reshape(pairs, -1)[np.arange(start, stop) % pairs].ravel())

        sweeper = Checkerboard(strength, (2 * (stop - start), *others), (start % pairs, pairs))
        system = system._replace(sweeper=sweeper, h=with_halo(system.h), clamp=with_halo(system.clamp))
        self.chain = chain._replace(system=system)
        self.spins, self.edges = _begun(self.own, held["states"].reshape(pairs, -1)[taken], self.stride)

    def advance(self, first: int, last: int) -> None:
        if self.kept:
            neighbours = ((world.rank() + step) % self.ring for step in (-1, 1))
            halos = messages.across_ring(np.asarray(self.edges), *neighbours)
            self.spins, self.edges = _advanced(self.chain, self.key, self.spins, halos, first, last)

    def measured(self) -> dict[str, messages.Array]:
        """From the whole lattice, so that the sums are grouped as on one rank."""
        return {name: x.numpy() for name, x in _measured(self.whole, self.held()["states"]).items()}

    def held(self) -> Held:
        own = np.asarray(self.own.restored(self.spins))
        return {"states": tc.asarray(messages.joined(own if self.kept else own[:0])[None], device=self.key.device)}


def _edges(spins: Parts, depth: int) -> tc.Tensor:
    return tc.stack([tc.stack([part[end] for part in spins]) for end in (slice(depth), slice(-depth, None))])


@tc.jit
def _begun(own: Checkerboard, states: tc.Tensor, depth: int) -> tuple[Parts, tc.Tensor]:
    spins = own.arranged(states)
    return spins, _edges(spins, int(depth))


@tc.jit
def _advanced(chain: Sweeping, key: tc.Tensor, spins: Parts, halos: tc.Tensor, first: int, last: int) -> Any:
    depth = halos.shape[2]
    wide = tuple(tc.concat([halos[0, place], part, halos[1, place]]) for place, part in enumerate(spins))
    spins = tuple(part[depth:-depth] for part in chain.advanced(wide, key, first, last))
    return spins, _edges(spins, depth)


@tc.jit
def _measured(chain: Sweeping, states: tc.Tensor) -> Held:
    return chain.measured(chain.unpacked({"states": states[0]}))
