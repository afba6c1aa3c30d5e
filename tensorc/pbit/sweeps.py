"""One sweep of one replica, for each form of J. No two neighbours are ever updated at once."""

from __future__ import annotations

from typing import Any, NamedTuple, Protocol

import numpy as np

import tensorc as tc

from .checks import Array, Device
from .colouring import colours
from .couplings import Couplings, Dense, Lattice, Matrix, Rows, Sparse, send_rows
from .lattices import lattice_sweeper
from .model import listed
from .noise import Noise
from .tensors import Parts, Sites, at, send, widest_float

_MOST_AXES = 6
"""A lattice with more is swept as any other graph, which compiles sooner."""
_BLOCK = 4
"""The random words that are drawn together."""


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
        words = tc.random.bits(noise.key, spins[0].shape)

        def update(site: tc.Tensor, spins: tc.Tensor) -> tc.Tensor:
            spin, field = at(spins, site), at(sites.h[0], site) + tc.sum(at(self.J.values, site) * spins)
            flips = noise.flips(spin * field, at(words, site))
            spins[site] = tc.where(flips if sites.free is None else flips & at(sites.free[0], site), -spin, spin)
            return spins

        spins = (tc.fori_loop(0, len(words), update, spins[0]),)
        return spins, self.energy(spins, sites)

    def energy(self, spins: Parts, sites: Sites) -> tc.Tensor:
        return -tc.sum(spins[0] * (sites.h[0] + self.J.times(spins[0]) / 2), dtype=self.wide)

    def total(self, spins: Parts) -> tc.Tensor:
        return tc.sum(spins[0], dtype=self.wide)


class Coloured(NamedTuple):
    """A sparse J with its sites numbered class by class, and each class cut into chunks.

    A chunk lies within the `width` sites from the start of its first block of random words. `width` more sites follow
    the last, which have no edges and a spin of 0, so that every such slice fits.
    """

    J: Rows
    earlier: tc.Tensor
    """J's values below its diagonal, and 0 for those above."""
    order: tc.Tensor
    places: tc.Tensor
    """The inverse of `order`."""
    bounds: tc.Tensor
    width: int
    dtype: tc.DType
    wide: tc.DType

    def _ordered(self, values: tc.Tensor) -> tc.Tensor:
        return tc.pad(at(values, self.order), (0, int(self.width))) if values.ndim else values

    def arranged(self, states: tc.Tensor) -> Parts:
        return (self._ordered(states).astype(self.dtype),)

    def restored(self, spins: Parts) -> tc.Tensor:
        return at(spins[0], self.places).astype(tc.int8)

    def sites(self, h: tc.Tensor, free: tc.Tensor | None) -> Sites:
        return Sites((self._ordered(h),), None if free is None else (self._ordered(free),))

    def swept(self, spins: Parts, sites: Sites, noise: Noise) -> tuple[Parts, tc.Tensor]:
        """Each bond's energy is counted when its second spin is settled."""
        width = int(self.width)

        def update(chunk: tc.Tensor, state: Parts) -> Parts:
            (spins, energies), first, stop = state, at(self.bounds, chunk), at(self.bounds, chunk + 1)
            start = first // _BLOCK * _BLOCK
            places = start + tc.arange(width, dtype=tc.uint32)
            is_own = (first <= places) & (places < stop)

            def sliced(x: tc.Tensor) -> tc.Tensor:
                return tc.dynamic_slice(x, [start], [width]) if x.ndim else x

            old, h = sliced(spins), sliced(sites.h[0])
            coupled, settled = tc.vmap(lambda site: self._sums(spins, site))(tc.where(is_own, places, len(self.order)))
            blocks = start // _BLOCK + tc.arange(width // _BLOCK, dtype=tc.uint32)
            words = tc.stack(tc.random.philox(noise.key, blocks, 0, 0, 0), axis=1).ravel()
            flips = is_own & noise.flips(old * (h + coupled), words)
            new = tc.where(flips if sites.free is None else flips & sliced(sites.free[0]), -old, old)
            return tc.dynamic_update_slice(spins, new, [start]), energies - tc.where(is_own, new * (h + settled), 0)

        new, energies = tc.fori_loop(0, len(self.bounds) - 1, update, (spins[0], tc.zeros(width, dtype=self.wide)))
        return (new,), tc.sum(energies)

    def _sums(self, spins: tc.Tensor, site: tc.Tensor) -> Any:
        """J s at a site, and the part of that from the sites before it."""

        def add(entry: tc.Tensor, sums: Parts) -> Parts:
            spin = at(spins, at(self.J.columns, entry))
            return sums[0] + at(self.J.values, entry) * spin, sums[1] + at(self.earlier, entry) * spin

        zero = tc.zeros((), dtype=self.dtype)
        return tc.fori_loop(at(self.J.starts, site), at(self.J.starts, site + 1), add, (zero, zero))

    def energy(self, spins: Parts, sites: Sites) -> tc.Tensor:
        coupled = self.J.products(spins[0], tc.arange(len(spins[0])))
        return -tc.sum(spins[0] * (sites.h[0] + coupled / 2), dtype=self.wide)

    def total(self, spins: Parts) -> tc.Tensor:
        return tc.sum(spins[0], dtype=self.wide)


def sweeper(J: Couplings, h: Array, device: Device, dtype: tc.DType) -> Sweeper:
    if isinstance(J, Lattice) and len(J.sides) <= _MOST_AXES:
        return lattice_sweeper(J, h, device, dtype)
    graph = listed(J)
    if isinstance(graph, Dense):
        return Sequential(graph.operator(device, exact=dtype is tc.float64), dtype, widest_float(device))
    return graph.kept(("coloured", device.name, dtype.name), lambda: _coloured(graph, device, dtype))


def _coloured(graph: Sparse, device: Device, dtype: tc.DType) -> Coloured:
    classes, degrees = graph.kept("colours", lambda: colours(graph)), graph.degrees
    sites = np.lexsort((degrees, classes))
    places = np.empty(graph.n, np.uint32)
    places[sites] = np.arange(graph.n)
    sizes = np.bincount(classes)
    width, ends = chunk_width(sizes, device.capabilities.gpu), np.cumsum(sizes)
    cuts = [np.arange(start // _BLOCK * _BLOCK, end, width).clip(start) for start, end in zip(ends - sizes, ends)]
    entries, starts = graph.entries(sites), np.cumsum(np.pad(degrees[sites], (1, width)))
    columns, values = places[graph.columns[entries]], graph.values[entries]
    rows = send_rows(starts, columns, values, dtype.name, device)
    earlier = send(np.append(values * (columns < places[graph.rows[entries]]), 0), dtype.name, device)
    order, inverse, bounds = (send(x, np.uint32, device) for x in (sites, places, np.concatenate([*cuts, [graph.n]])))
    return Coloured(rows, earlier, order, inverse, bounds, width, dtype, widest_float(device))


def chunk_width(sizes: Array, gpu: bool) -> int:
    """How many sites are updated at once, given the classes' sizes. It changes the speed, and never a state."""
    usual = max(1 << (int(sizes.mean()) - 1).bit_length(), _BLOCK)
    if not gpu:
        return min(usual, 8)
    return max(usual, 32) if usual > 16384 else min(max(usual, 32), 1024)
