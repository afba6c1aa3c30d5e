"""One sweep of one replica, for each form of J. No two neighbours are ever updated at once."""

from __future__ import annotations

from typing import NamedTuple, Protocol

import tensorc as tc

from .checks import Array, Device
from .coloured import coloured
from .couplings import Couplings, Dense, Lattice, Matrix
from .lattices import lattice_sweeper
from .model import listed
from .noise import Noise
from .tensors import Parts, Sites, widest_float

_MOST_AXES, _FEWEST_SITES = 6, 16
"""Other lattices are swept as any graph: a stencil of more axes compiles slowly, and fewer sites waste its words."""


class Sweeper(Protocol):
    """A nest of tensors and settings. It keeps the spins in a form of its own, and its energies lack the offset."""

    def arranged(self, states: tc.Tensor) -> Parts: ...

    def restored(self, spins: Parts) -> tc.Tensor: ...

    def sites(self, h: tc.Tensor, free: tc.Tensor | None) -> Sites: ...

    def swept(self, spins: Parts, sites: Sites, noise: Noise) -> tuple[Parts, tc.Tensor]:
        """The spins after a sweep, and their energy, which costs nothing unless it is used."""

    def energy(self, spins: Parts, sites: Sites) -> tc.Tensor: ...

    def total(self, spins: Parts) -> tc.Tensor:
        """The sum of the spins."""


class Sequential(NamedTuple):
    """A dense J, one site after another."""

    J: Matrix
    dtype: tc.DType
    """What fields are summed in."""
    wide: tc.DType

    def arranged(self, states: tc.Tensor) -> Parts:
        return (tc.broadcast_to(states.astype(self.dtype), (len(self.J.values),)),)

    def restored(self, spins: Parts) -> tc.Tensor:
        return spins[0].astype(tc.int8)

    def sites(self, h: tc.Tensor, free: tc.Tensor | None) -> Sites:
        return Sites(self.arranged(h), None if free is None else (free,))

    def swept(self, spins: Parts, sites: Sites, noise: Noise) -> tuple[Parts, tc.Tensor]:
        """Each bond's energy is counted when its second spin is settled."""
        thresholds = noise.thresholds(tc.random.bits(noise.key, spins[0].shape))
        if sites.free is not None:
            thresholds = tc.where(sites.free[0], thresholds, -tc.inf)
        places = tc.arange(len(thresholds), dtype=tc.int32)

        def update(site: tc.Tensor, state: Parts) -> Parts:
            (spins, energy), h = state, sites.h[0][site]
            terms, old = self.J.values[site] * spins, spins[site]
            settled = tc.sum(tc.where(places < site.astype(tc.int32), terms, 0))
            spins[site] = new = tc.where(old * (h + tc.sum(terms)) < thresholds[site], -old, old)
            return spins, energy - new * (h + settled)

        new, energy = tc.fori_loop(0, len(thresholds), update, (spins[0], tc.zeros((), dtype=self.wide)))
        return (new,), energy

    def energy(self, spins: Parts, sites: Sites) -> tc.Tensor:
        return -tc.sum(spins[0] * (sites.h[0] + self.J.times(spins[0]) / 2), dtype=self.wide)

    def total(self, spins: Parts) -> tc.Tensor:
        return tc.sum(spins[0], dtype=self.wide)


def sweeper(J: Couplings, h: Array, device: Device, dtype: tc.DType) -> Sweeper:
    if isinstance(J, Lattice) and len(J.sides) <= _MOST_AXES and J.n >= _FEWEST_SITES:
        return lattice_sweeper(J, h, device, dtype)
    graph = listed(J)
    if isinstance(graph, Dense):
        return Sequential(graph.operator(device, exact=dtype is tc.float64), dtype, widest_float(device))
    return graph.kept(("coloured", device.name, dtype.name), lambda: coloured(graph, device, dtype))
