"""One lattice over the ranks, in slabs of its rows.

A slab is swept together with a halo of its neighbours' rows. Each colour's turn spoils the outermost row of that, so
with two colours a halo of 2 k rows lasts for k sweeps. Random bits belong to a row's number in the whole lattice, so
a halo's sites do just what their owner's do.
"""

from __future__ import annotations

from typing import Any

import numpy as np

import tensorc as tc

from ..pbit.chains import Annealing, Chain, Held, Sampling, Search, sites_of
from ..pbit.lattices import Packed, Unpacked
from ..pbit.tensors import Parts, Sites
from . import messages, pytrees, rows, world

_MOST_SWEEPS = 32
_CPU_THINNESS, _GPU_THINNESS = 32, 8
"""A halo is this many times thinner than its slab. On a GPU an exchange costs more sweeps."""


def has_slabs(chain: Chain) -> bool:
    """Whether it sweeps a lattice with rows enough for two ranks."""
    if not (isinstance(chain, Sampling | Annealing) and isinstance(chain.sweeper, Packed | Unpacked)):
        return False
    return len(chain.sweeper.board.rows) >= 2 * (len(chain.sweeper.board.colours) + 1)


class Slab:
    """This rank's rows. `stride` is the sweeps between two exchanges.

    Annealing needs the energy of the whole lattice after every sweep, and one more row of the halo for that.
    """

    def __init__(self, chain: Any, key: tc.Tensor, held: Held) -> None:
        self.whole, self.key, self.is_annealing = chain, key, isinstance(chain, Annealing)
        height, colours = len(chain.sweeper.board.rows), len(chain.sweeper.board.colours)
        self.ring = min(world.size(), height // (colours + 1))
        self.is_idle, own = world.rank() >= self.ring, rows.piece(height, self.ring, world.rank() % self.ring)
        thinness = _GPU_THINNESS if key.device.capabilities.gpu else _CPU_THINNESS
        sweeps = min(max(height // self.ring // colours // thinness, 1), _MOST_SWEEPS)
        self.stride, self.depth = (1, colours + 1) if self.is_annealing else (sweeps, colours * sweeps)
        with_halo = np.arange(own.start - self.depth, own.stop + self.depth) % height

        def cut(tree: Any, taken: Any) -> Any:
            return pytrees.mapped(
                lambda x: tc.realize(x[taken]) if getattr(x, "shape", ())[:1] == (height,) else x, tree
            )

        state, sites = _unpacked(chain, held)
        self.state, self.sites = cut(state, own), cut(sites, with_halo)
        self.chain = chain._replace(sweeper=cut(chain.sweeper, with_halo))

    def advance(self, first: int, last: int) -> None:
        spins = self.state.spins if self.is_annealing else self.state
        halos = np.asarray(_edges(spins, self.depth))
        if not self.is_idle:
            halos = messages.across_ring(halos, *((world.rank() + step) % self.ring for step in (-1, 1)))
        if self.is_annealing:
            spins, energies = _annealed(self.chain, self.sites, self.key, spins, halos, first)
            self.state = _followed(self.state, spins, self._joined(energies))
        else:
            self.state = _sampled(self.chain, self.sites, self.key, spins, halos, first, last)

    def measured(self) -> dict[str, messages.Array]:
        """From the whole lattice, so that the sums are grouped as on one rank."""
        return {name: x.numpy() for name, x in _measured(self.whole, self._gathered()).items()}

    def held(self) -> Held:
        held: Held = _packed(self.whole, self._gathered())
        return held

    def _gathered(self) -> Any:
        return pytrees.mapped(lambda x: self._joined(x) if x.ndim else x, self.state)

    def _joined(self, own: tc.Tensor) -> tc.Tensor:
        return tc.asarray(messages.joined(np.asarray(own)[: 0 if self.is_idle else None]), device=self.key.device)


@tc.jit
def _unpacked(chain: Sampling | Annealing, held: Held) -> tuple[Any, Sites]:
    return chain.unpacked({name: x[0] for name, x in held.items()}), sites_of(chain)


@tc.jit
def _packed(chain: Chain, state: Any) -> Held:
    return {name: x[None] for name, x in chain.packed(state).items()}


@tc.jit
def _measured(chain: Chain, state: Any) -> Held:
    return chain.measured(state)


@tc.jit
def _edges(spins: Parts, depth: int) -> tc.Tensor:
    ends = slice(int(depth)), slice(-int(depth), None)
    return tc.stack([tc.stack([part[end] for part in spins]) for end in ends])


def _widened(spins: Parts, halos: tc.Tensor) -> Parts:
    return tuple(tc.concat([halos[0, place], part, halos[1, place]]) for place, part in enumerate(spins))


@tc.jit
def _sampled(
    chain: Sampling, sites: Sites, key: tc.Tensor, spins: Parts, halos: tc.Tensor, first: int, last: int
) -> Parts:
    def step(sweep: tc.Tensor, spins: Parts) -> Parts:
        return chain.sweeper.swept(spins, sites, chain.noise(key, sweep))[0]

    depth = halos.shape[2]
    return tuple(part[depth:-depth] for part in tc.fori_loop(first, last, step, _widened(spins, halos)))


@tc.jit
def _annealed(chain: Any, sites: Sites, key: tc.Tensor, spins: Parts, halos: tc.Tensor, sweep: int) -> Any:
    depth, (wide, _) = halos.shape[2], chain.sweeper.swept(_widened(spins, halos), sites, chain.noise(key, sweep))
    return tuple(part[depth:-depth] for part in wide), chain.sweeper.row_energies(wide, sites)[depth:-depth]


@tc.jit
def _followed(search: Search, spins: Parts, row_energies: tc.Tensor) -> Search:
    return search.followed(spins, tc.sum(row_energies))
