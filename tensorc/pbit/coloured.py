"""One sweep of a sparse J, colour class by colour class."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

import tensorc as tc

from .checks import Array, Device
from .colouring import colours
from .couplings import Rows, Sparse, send_rows
from .noise import Noise
from .tensors import Parts, Sites, at, send, widest_float

_BLOCK = 4
"""The random words that are drawn together."""


class ByRows(NamedTuple):
    """Each site runs through its own entries, as a GPU's thread does."""

    J: Rows

    def sums(self, spins: tc.Tensor, chunk: tc.Tensor, places: tc.Tensor) -> Any:
        """J s at a chunk's places, and the part of that from the sites before each."""

        def of_site(site: tc.Tensor) -> Any:
            def add(entry: tc.Tensor, sums: Parts) -> Parts:
                other = at(self.J.columns, entry)
                term = at(self.J.values, entry) * at(spins, other)
                return sums[0] + term, sums[1] + tc.where(other < site, term, 0)

            zero = tc.zeros((), dtype=spins.dtype)
            return tc.fori_loop(at(self.J.starts, site), at(self.J.starts, site + 1), add, (zero, zero))

        return tc.vmap(of_site)(places)


class BySlices(NamedTuple):
    """Sliced ELLPACK: a slice holds one entry for each site of a chunk, so a CPU overlaps their sums."""

    starts: tc.Tensor
    """Each chunk's first slice."""
    columns: tc.Tensor
    values: tc.Tensor
    earlier: tc.Tensor
    """The values below the diagonal, and 0 for those above."""

    def sums(self, spins: tc.Tensor, chunk: tc.Tensor, places: tc.Tensor) -> Any:
        def add(number: tc.Tensor, sums: Parts) -> Parts:
            others = at(spins, at(self.columns, number))
            return sums[0] + at(self.values, number) * others, sums[1] + at(self.earlier, number) * others

        zeros = tc.zeros(len(places), dtype=spins.dtype)
        return tc.fori_loop(at(self.starts, chunk), at(self.starts, chunk + 1), add, (zeros, zeros))


class Coloured(NamedTuple):
    """A sparse J with its sites numbered class by class, and each class cut into chunks.

    A chunk lies within the `width` sites from the start of its first block of random words. `width` more sites follow
    the last, which have no edges and a spin of 0, so that every such slice fits.
    """

    J: Rows
    entries: ByRows | BySlices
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
            coupled, settled = self.entries.sums(spins, chunk, tc.where(is_own, places, len(self.order)))
            blocks = start // _BLOCK + tc.arange(width // _BLOCK, dtype=tc.uint32)
            words = tc.stack(tc.random.philox(noise.key, blocks, 0, 0, 0), axis=1).ravel()
            flips = is_own & noise.flips(old * (h + coupled), words)
            new = tc.where(flips if sites.free is None else flips & sliced(sites.free[0]), -old, old)
            shares = tc.where(is_own, new * (h + settled), 0).reshape(len(energies), -1)
            return tc.dynamic_update_slice(spins, new, [start]), energies - tc.sum(shares, axis=1)

        totals = tc.zeros(width if isinstance(self.entries, ByRows) else 1, dtype=self.wide)  # one for each thread
        new, energies = tc.fori_loop(0, len(self.bounds) - 1, update, (spins[0], totals))
        return (new,), tc.sum(energies)

    def energy(self, spins: Parts, sites: Sites) -> tc.Tensor:
        coupled = self.J.products(spins[0], tc.arange(len(spins[0])))
        return -tc.sum(spins[0] * (sites.h[0] + coupled / 2), dtype=self.wide)

    def total(self, spins: Parts) -> tc.Tensor:
        return tc.sum(spins[0], dtype=self.wide)


def coloured(graph: Sparse, device: Device, dtype: tc.DType) -> Coloured:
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
    bounds = np.concatenate([*cuts, [graph.n]])
    if device.capabilities.gpu:
        found: ByRows | BySlices = ByRows(rows)
    else:
        found = _sliced(Sparse(starts[: graph.n + 1], columns, values), bounds, width, device, dtype)
    order, inverse, chunks = (send(x, np.uint32, device) for x in (sites, places, bounds))
    return Coloured(rows, found, order, inverse, chunks, width, dtype, widest_float(device))


def _sliced(graph: Sparse, bounds: Array, width: int, device: Device, dtype: tc.DType) -> BySlices:
    """With one slice more, so that no array is empty."""
    starts, rows = np.cumsum(np.pad(np.maximum.reduceat(graph.degrees, bounds[:-1]), (1, 0))), graph.rows
    chunks = np.repeat(np.arange(len(bounds) - 1), np.diff(bounds))[rows]
    places = starts[chunks] + np.arange(len(rows)) - graph.starts[rows], rows - bounds[chunks] // _BLOCK * _BLOCK

    def table(entries: Array, dtype: Any) -> tc.Tensor:
        found = np.zeros((starts[-1] + 1, width), dtype)
        found[places] = entries
        return send(found, dtype, device)

    values, earlier = (table(x, dtype.name) for x in (graph.values, graph.values * (graph.columns < rows)))
    return BySlices(send(starts, np.uint32, device), table(graph.columns, np.uint32), values, earlier)


def chunk_width(sizes: Array, gpu: bool) -> int:
    """How many sites are updated at once, given the classes' sizes. It changes the speed, and never a state."""
    usual = max(1 << (int(sizes.mean()) - 1).bit_length(), _BLOCK)
    if not gpu:
        return min(usual, 8)
    return max(usual, 32) if usual > 16384 else min(max(usual, 32), 1024)
