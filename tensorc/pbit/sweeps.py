"""One sweep of one replica, for each form of J. No two neighbours are ever updated at once.

Each form keeps the spins in an order of its own: `arranged` puts a value for each site into it, and `restored` undoes
that. A spin flips where s f is below its threshold, so an infinite bias holds it still.
"""

from __future__ import annotations

import itertools
from typing import Any, NamedTuple

import numpy as np

import tensorc as tc

from .checks import Array, Device
from .colouring import colours
from .couplings import Couplings, Dense, Lattice, Matrix, Rows, Sparse, send_rows
from .model import listed
from .tensors import at, send

METHODS = ("gibbs", "metropolis")
_MOST_AXES = 4
"""A lattice with more has too many sublattices."""


class Noise(NamedTuple):
    """The randomness of one sweep."""

    key: tc.Tensor
    spread: tc.Tensor
    """Half the temperature."""
    method: str
    attempted: float
    """The share of its moves that Metropolis tries. If it tried all, those that cost nothing would cycle for ever."""

    def thresholds(self, shape: tuple[int, ...]) -> tc.Tensor:
        uniform = tc.random.uniform(self.key, shape)
        below, above = uniform + 2.0**-25, (1 - uniform) - 2.0**-25  # neither is ever 0
        with tc.options(math="fast"):
            if self.method == "gibbs":
                return self.spread * tc.log(below / above)
            return tc.where(above < self.attempted, -self.spread * tc.log(above * (1 / self.attempted)), -tc.inf)


def _updated(spins: tc.Tensor, fields: tc.Tensor, thresholds: tc.Tensor) -> tc.Tensor:
    return tc.where(spins * fields < thresholds, -spins, spins)


class Sequential(NamedTuple):
    """A dense J, one site after another."""

    J: Matrix
    dtype: tc.DType
    """What fields are summed in."""

    def arranged(self, values: tc.Tensor) -> tc.Tensor:
        return tc.broadcast_to(values.astype(self.dtype), (len(self.J.values),))

    def restored(self, spins: tc.Tensor) -> tc.Tensor:
        return spins.astype(tc.int8)

    def swept(self, spins: tc.Tensor, bias: tc.Tensor, noise: Noise) -> Any:
        thresholds = noise.thresholds(spins.shape)

        def update(site: tc.Tensor, spins: tc.Tensor) -> tc.Tensor:
            field = at(bias, site) + tc.sum(at(self.J.values, site) * spins)
            return tc.dynamic_update_slice(spins, _updated(at(spins, site), field, at(thresholds, site))[None], [site])

        return tc.fori_loop(0, len(spins), update, spins)

    def energy(self, spins: tc.Tensor, h: tc.Tensor, dtype: tc.DType) -> tc.Tensor:
        return -tc.sum(spins * (h + self.J.times(spins) / 2), dtype=dtype)


class Coloured(NamedTuple):
    """A sparse J with its sites numbered class by class, and each class cut into chunks of at most `width` sites.

    `width` more sites follow, which have no edges and a spin of 0, so that every chunk's slice fits.
    """

    J: Rows
    sites: tc.Tensor
    places: tc.Tensor
    """The inverse of `sites`."""
    bounds: tc.Tensor
    width: int
    dtype: tc.DType

    def arranged(self, values: tc.Tensor) -> tc.Tensor:
        ordered = at(values, self.sites) if values.ndim else tc.broadcast_to(values, self.sites.shape)
        return tc.pad(ordered.astype(self.dtype), (0, int(self.width)))

    def restored(self, spins: tc.Tensor) -> tc.Tensor:
        return at(spins, self.places).astype(tc.int8)

    def swept(self, spins: tc.Tensor, bias: tc.Tensor, noise: Noise) -> Any:
        thresholds, width = noise.thresholds(spins.shape), int(self.width)

        def update(chunk: tc.Tensor, spins: tc.Tensor) -> tc.Tensor:
            start, stop = at(self.bounds, chunk), at(self.bounds, chunk + 1)
            old, own, limits = (tc.dynamic_slice(x, [start], [width]) for x in (spins, bias, thresholds))
            places = start + tc.arange(width, dtype=tc.uint32)
            fields = own + self.J.products(spins, tc.where(places < stop, places, len(self.sites)))
            return tc.dynamic_update_slice(spins, tc.where(places < stop, _updated(old, fields, limits), old), [start])

        return tc.fori_loop(0, len(self.bounds) - 1, update, spins)

    def energy(self, spins: tc.Tensor, h: tc.Tensor, dtype: tc.DType) -> tc.Tensor:
        return -tc.sum(spins * (h + self.J.products(spins, tc.arange(len(spins))) / 2), dtype=dtype)


Parts = tuple[tc.Tensor, ...]


class Checkerboard(NamedTuple):
    """A lattice with even sides, as one array for each choice of the coordinates' parities."""

    strength: float
    sides: tuple[int, ...]
    within: tuple[int, int] | None = None
    """If it is a slab of a larger lattice: where it starts along the first axis, and that axis, in pairs of rows."""

    @property
    def parities(self) -> list[tuple[int, ...]]:
        return list(itertools.product((0, 1), repeat=len(self.sides)))

    def arranged(self, values: tc.Tensor) -> Parts:
        if not values.ndim:
            return (values,) * len(self.parities)
        grid = values.reshape(self.sides)
        return tuple(grid[tuple(slice(odd, None, 2) for odd in parity)] for parity in self.parities)

    def restored(self, spins: Parts) -> tc.Tensor:
        for axis in reversed(range(len(self.sides))):
            spins = tuple(tc.stack(pair, axis=axis + 1) for pair in zip(spins[::2], spins[1::2]))
        return spins[0].ravel()

    def _around(self, spins: Parts, part: int) -> Any:
        """The sum of each site's neighbours."""
        total: Any = 0
        for axis, odd in enumerate(self.parities[part]):
            other = spins[part ^ (len(spins) >> (axis + 1))].astype(tc.int32)
            total = total + other + tc.roll(other, -1 if odd else 1, axis)
        return total

    def _products(self, spins: Parts, part: int, dtype: tc.DType) -> tc.Tensor:
        products: tc.Tensor = self._around(spins, part).astype(dtype) * self.strength
        return products

    def swept(self, spins: Parts, bias: Parts, noise: Noise) -> Parts:
        limits = self._limits(bias[0], noise.spread) if noise.method == "gibbs" and not bias[0].ndim else None
        shape = spins[0].shape if self.within is None else (int(self.within[1]), *spins[0].shape[1:])
        keys = tc.vmap(tc.random.fold_in, (None, 0))(noise.key, tc.arange(len(spins)))  # in one launch
        for part in sorted(range(len(spins)), key=lambda part: part.bit_count() % 2):
            own = noise._replace(key=keys[part])
            if limits is None:
                thresholds = self._own_rows(own.thresholds(shape))
                new = _updated(spins[part], bias[part] + self._products(spins, part, bias[0].dtype), thresholds)
            else:
                around, limit = self._around(spins, part), limits[0]
                for place in range(1, len(limits)):
                    limit = tc.where(around == 2 * place - 2 * len(self.sides), limits[place], limit)
                draws = (self._own_rows(tc.random.bits(own.key, shape)) >> 2).astype(tc.int32)
                new = tc.where(draws < limit, tc.asarray(1, tc.int8), tc.asarray(-1, tc.int8))
            spins = (*spins[:part], new, *spins[part + 1 :])
        return spins

    def _own_rows(self, draws: tc.Tensor) -> tc.Tensor:
        """A slab's part of what is drawn for the whole lattice, round whose ends it may reach. No other is computed."""
        if self.within is None:
            return draws
        start, height = int(self.within[0]), int(self.sides[0]) // 2
        return tc.broadcast_to(draws, (4, *draws.shape)).reshape(-1, *draws.shape[1:])[start : start + height]

    def _limits(self, bias: tc.Tensor, spread: tc.Tensor) -> tc.Tensor:
        """With one bias for all, a site has one of a few chances of being up: these, out of 2^30, by its neighbours."""
        sums = (tc.arange(2 * len(self.sides) + 1).astype(bias.dtype) - len(self.sides)) * 2
        exponents = (bias + sums * self.strength) / spread
        rare = tc.round(tc.nn.sigmoid(-abs(exponents)) * 2.0**30).astype(tc.int32)
        return tc.where(exponents < 0, rare, 2**30 - rare)

    def energy(self, spins: Parts, h: Parts, dtype: tc.DType) -> tc.Tensor:
        """Each bond has one end in an even part."""
        fields = (
            h[part] if part.bit_count() % 2 else h[part] + self._products(spins, part, h[0].dtype)
            for part in range(len(h))
        )
        return -tc.sum(sum(own * field for own, field in zip(spins, fields)), dtype=dtype)


Sweeper = Sequential | Coloured | Checkerboard


def sweeper(J: Couplings, device: Device, dtype: tc.DType) -> Sweeper:
    if isinstance(J, Lattice) and len(J.sides) <= _MOST_AXES and not any(side % 2 for side in J.sides):
        return Checkerboard(J.strength, J.sides)
    graph = listed(J)
    if isinstance(graph, Dense):
        return Sequential(graph.operator(device, exact=dtype is tc.float64), dtype)
    return graph.kept(("coloured", device.name, dtype.name), lambda: _coloured(graph, device, dtype))


def _coloured(graph: Sparse, device: Device, dtype: tc.DType) -> Coloured:
    classes, degrees = graph.kept("colours", lambda: colours(graph)), graph.degrees
    sites = np.lexsort((degrees, classes))
    places = np.empty(graph.n, np.uint32)
    places[sites] = np.arange(graph.n)
    sizes = np.bincount(classes)
    width, ends = chunk_width(sizes, device.capabilities.gpu), np.cumsum(sizes)
    bounds = np.concatenate([*(np.arange(end - size, end, width) for size, end in zip(sizes, ends)), [graph.n]])
    entries, starts = graph.entries(sites), np.cumsum(np.pad(degrees[sites], (1, width)))
    rows = send_rows(starts, places[graph.columns[entries]], graph.values[entries], dtype.name, device)
    order, inverse, chunks = (send(x, np.uint32, device) for x in (sites, places, bounds))
    return Coloured(rows, order, inverse, chunks, width, dtype)


def chunk_width(sizes: Array, gpu: bool) -> int:
    """How many sites are updated at once, given the classes' sizes. It changes the speed, and never a result."""
    usual = 1 << (int(sizes.mean()) - 1).bit_length()
    if not gpu:
        return min(usual, 8)
    return max(usual, 32) if usual > 16384 else min(max(usual, 32), 1024)
