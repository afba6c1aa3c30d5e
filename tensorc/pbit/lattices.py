"""One sweep of a lattice: 32 spins to a word where a flip has one of a few chances, and otherwise spin by spin."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

import tensorc as tc

from . import bits
from .board import Board, Turn, board, picked
from .checks import Array, Device
from .couplings import Lattice
from .noise import Noise
from .tensors import Parts, Sites, send, widest_float

_STREAM = 3
"""The third word of Philox's counter starts here: `tc.random` uses those below."""


class Unpacked(NamedTuple):
    """Any couplings and fields. A spin is a byte, or on a small board a float, which needs no conversion."""

    board: Board
    bonds: tuple[Parts, ...]
    """The couplings in each direction."""
    wide: tc.DType

    def arranged(self, states: tc.Tensor) -> Parts:
        return self.board.arranged(states.astype(tc.float32) if self.board.is_small else states)

    def restored(self, spins: Parts) -> tc.Tensor:
        return self.board.restored(spins).astype(tc.int8)

    def sites(self, h: tc.Tensor, free: tc.Tensor | None) -> Sites:
        return Sites(self.board.arranged(h), None if free is None else self.board.arranged(free))

    def _terms(self, neighbours: list[tc.Tensor], part: int) -> list[tc.Tensor]:
        return [bonds[part] * other for bonds, other in zip(self.bonds, neighbours)]

    def swept(self, spins: Parts, sites: Sites, noise: Noise) -> tuple[Parts, tc.Tensor]:
        def drawn(part: int) -> tc.Tensor:
            numbers = self.board.rows[:, 0] * 2 + part
            keys = tc.vmap(tc.random.fold_in, (None, 0))(noise.key, numbers)
            words = tc.vmap(lambda key: tc.random.bits(key, int(self.board.width)))(keys)
            return tc.materialize(words) if self.board.is_small and self.board.is_checkered else tc.asarray(words)

        def update(turn: Turn) -> tc.Tensor:
            """Colours that lie in one part share its thresholds, of which each takes its own."""
            alignments = turn.spins * sum(self._terms(turn.neighbours, turn.part), sites.h[turn.part])
            if self.board.is_checkered:
                flips = noise.flips(alignments, drawn(turn.part))
            else:
                flips = alignments < tc.materialize(noise.thresholds(drawn(0)))
            return tc.where(turn.movable(sites.free) & flips, -turn.spins, turn.spins)

        spins = self.board.swept(spins, update)
        return spins, self.energy(spins, sites)

    def row_energies(self, spins: Parts, sites: Sites) -> tc.Tensor:
        """Each bond is counted at its end in the first part, or if that is the only one, at its first end."""
        terms = self._terms(self.board.neighbours(spins[-1], 0), 0)[:: 3 - len(spins)]
        shares = [spins[0] * sum(terms), *(own * h for own, h in zip(spins, sites.h))]
        return -tc.sum(sum(shares), axis=1, dtype=self.wide)

    def energy(self, spins: Parts, sites: Sites) -> tc.Tensor:
        return tc.sum(self.row_energies(spins, sites))

    def total(self, spins: Parts) -> tc.Tensor:
        return tc.sum(sum(spins), dtype=self.wide)


class Packed(NamedTuple):
    """Couplings of one magnitude or 0, and one field for all sites, with a bit for each spin that is set if it is up.

    A bond is broken if it adds to the energy. A site's chance to flip follows from how many of its bonds are.
    """

    board: Board
    strength: float
    negative: tuple[Parts | None, ...]
    """In each direction, which couplings are; None if none is. So for the next."""
    missing: tuple[Parts | None, ...]
    has_field: bool
    wide: tc.DType

    def arranged(self, states: tc.Tensor) -> Parts:
        return self.board.arranged(states > 0)

    def restored(self, spins: Parts) -> tc.Tensor:
        return tc.where(self.board.restored(spins), 1, -1).astype(tc.int8)

    def sites(self, h: tc.Tensor, free: tc.Tensor | None) -> Sites:
        return Sites((h,), None if free is None else self.board.arranged(free))

    def _broken(self, spins: tc.Tensor, neighbours: list[tc.Tensor], part: Any) -> list[tc.Tensor]:
        found = []
        for other, negative, missing in zip(neighbours, self.negative, self.missing):
            broken = spins ^ other if negative is None else spins ^ other ^ picked(negative, part)
            found.append(broken if missing is None else broken & ~picked(missing, part))
        return found

    def _case(self, turn: Turn) -> list[tc.Tensor]:
        """Each site's place in `_alignments`. A missing bond is half a broken one."""
        halves = [picked(missing, turn.part) for missing in self.missing if missing is not None]
        broken = self._broken(turn.spins, turn.neighbours, turn.part)
        return [turn.spins] * self.has_field + (bits.added(halves, broken) if halves else bits.added(broken))

    def _alignments(self, h: tc.Tensor) -> tc.Tensor:
        """Every value that s f can have."""
        degree, step = len(self.missing), 1 if any(x is not None for x in self.missing) else 2
        coupled = tc.arange(degree, -degree - 1, -step).astype(h.dtype) * self.strength
        return tc.stack([coupled - h, coupled + h], axis=1).ravel() if self.has_field else coupled

    def swept(self, spins: Parts, sites: Sites, noise: Noise) -> tuple[Parts, tc.Tensor]:
        board, chances = self.board, bits.Chances(noise.chances(self._alignments(sites.h[0])))
        columns = tc.arange(spins[0].shape[1], dtype=tc.uint32)

        def drawn(colour: Any, *blocks: int) -> list[tc.Tensor]:
            stream = tc.asarray(_STREAM + colour).astype(tc.uint32)
            return [
                word for block in blocks for word in tc.random.philox(noise.key, columns, board.rows, stream, block)
            ]

        def update(turn: Turn) -> tc.Tensor:
            """Colours that lie in one part share its leading words, of which each takes its own lanes."""
            random = [*drawn(turn.part, 0, 1), *drawn(turn.colour, 2)]
            return turn.spins ^ chances.drawn(self._case(turn), turn.movable(sites.free), random)

        spins = board.swept(spins, update)
        return spins, self.energy(spins, sites)

    def _signs(self, negative: tc.Tensor, counted: Any = None) -> tc.Tensor:
        """For each word, the sum of -1 or +1 over its sites, or over those that are `counted`."""
        counted = self.board.sites() if counted is None else self.board.sites() & counted
        return bits.population(counted) - 2 * bits.population(negative & counted)

    def _spins(self, spins: Parts) -> Any:
        return sum(self._signs(~own) for own in spins)

    def row_energies(self, spins: Parts, sites: Sites) -> tc.Tensor:
        """Bonds are counted as in `Unpacked`."""
        each = zip(self._broken(spins[0], self.board.neighbours(spins[-1], 0), 0), self.missing)
        bonds = sum(
            self._signs(broken, None if missing is None else ~missing[0])
            for broken, missing in list(each)[:: 3 - len(spins)]
        )
        energies = tc.sum(bonds, axis=1, dtype=self.wide) * -self.strength
        return (
            energies - sites.h[0] * tc.sum(self._spins(spins), axis=1, dtype=self.wide) if self.has_field else energies
        )

    def energy(self, spins: Parts, sites: Sites) -> tc.Tensor:
        return tc.sum(self.row_energies(spins, sites))

    def total(self, spins: Parts) -> tc.Tensor:
        return tc.sum(self._spins(spins), dtype=self.wide)


def lattice_sweeper(J: Lattice, h: Array, device: Device, dtype: tc.DType) -> Packed | Unpacked:
    """`h` has a row for each replica, or is a column if each has one field for all sites."""
    if h.ndim > 1 or not J.has_one_magnitude:
        return J.kept(("unpacked", device.name, dtype.name), lambda: _unpacked(J, device, dtype))
    return J.kept(("packed", device.name), lambda: _packed(J, device))._replace(has_field=bool(h.any()))


def _unpacked(J: Lattice, device: Device, dtype: tc.DType) -> Unpacked:
    own = board(J, False, device)
    bonds = tuple(_arranged(own, send(x, dtype.name, device)) for x in _by_direction(J))
    return Unpacked(own, bonds, widest_float(device))


def _packed(J: Lattice, device: Device) -> Packed:
    own = board(J, True, device)

    def marked(flags: Array) -> Parts | None:
        return _arranged(own, send(np.asarray(flags), bool, device)) if flags.any() else None

    strength = max(float(band.max()) for band in J.magnitudes())
    negative, missing = zip(*((marked(x < 0), marked(abs(x) < strength)) for x in _by_direction(J)))
    return Packed(own, strength, negative, missing, False, widest_float(device))


def _by_direction(J: Lattice) -> Any:
    """Each site's coupling in each direction, or one for all sites."""
    for axis in range(len(J.sides)):
        bonds = J.bonds(axis)
        yield from (bonds.ravel(), np.roll(bonds, 1, axis).ravel()) if bonds.ndim else (bonds, bonds)


@tc.jit
def _arranged(own: Board, values: tc.Tensor) -> Parts:
    return own.arranged(values)
