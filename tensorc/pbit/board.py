"""Where a lattice's sites lie on a device, so that all their neighbours in one direction are a shift away.

A part holds sites in rows: one for each layer along the first axis, or just one if those would be short. The other axes
are flattened along the row, which makes it long whatever the sides are, and masks tell where each of them wraps round.
An element is one site, or a word of 32.

A lattice that has two colours and an even last side is a checkerboard, with a part for each colour. Any other is one
part, and each of its colours is updated under a mask. An odd periodic side needs three.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import tensorc as tc

from . import bits
from .checks import Array, Device
from .couplings import Lattice
from .tensors import Parts, send

_CACHED, _CACHED_MASKED = 32_768, 3072
"""In elements. Words that are updated under masks hold their random bits in the cache too."""
_SHORTEST_ROW = {True: 512, False: 128}
"""In sites, where they are packed and where they are not."""
_SHORTEST_MASKED_ROW = 2048
"""Of packed sites in one part, each of whose colours pays for the ends of the rows."""


class Shift(NamedTuple):
    """The way to the neighbours in one direction."""

    across_rows: bool
    distance: int
    edge: tc.Tensor | None = None
    """The sites whose neighbour lies at the `wrapped` distance instead."""
    wrapped: int = 0


class Turn(NamedTuple):
    """The update of one colour."""

    colour: Any
    part: Any
    spins: tc.Tensor
    neighbours: list[tc.Tensor]
    sites: tc.Tensor
    """A mask of the colour's own in its part."""

    def movable(self, free: Parts | None) -> tc.Tensor:
        return self.sites if free is None else self.sites & picked(free, self.part)


class Board(NamedTuple):
    is_packed: bool
    is_checkered: bool
    width: int
    """The sites in a row of a part."""
    shifts: tuple[Shift, ...]
    """Forwards and backwards along each axis."""
    rows: tc.Tensor
    """A column of their numbers."""
    row_colours: tc.Tensor
    colours: Parts
    """A mask for each, in a row of colour 0. A checkerboard's are those of its even columns."""

    @property
    def is_small(self) -> bool:
        """Whether it stays in a cache, where a copy costs little, and the length of the source matters more."""
        is_short_and_masked = len(self.shifts) <= 6 and self.is_packed and not self.is_checkered
        return len(self.rows) * self.colours[0].size <= (_CACHED_MASKED if is_short_and_masked else _CACHED)

    def swept(self, spins: Parts, update: Callable[[Turn], tc.Tensor]) -> Parts:
        """`update` gives the part that holds a colour after its turn."""

        def turn(colour: Any, spins: Parts) -> Parts:
            part = colour if self.is_checkered else 0
            own = Turn(colour, part, spins[0], self.neighbours(spins[-1], part), self.sites(colour))
            return *spins[1:], tc.materialize(update(own))

        if self.is_small and self.is_packed:
            return tuple(tc.fori_loop(0, len(self.colours), turn, spins))
        for colour in range(len(self.colours)):
            spins = turn(colour, spins)
        return spins

    def where(self, mask: tc.Tensor, chosen: tc.Tensor, other: tc.Tensor) -> tc.Tensor:
        return (bits.where if self.is_packed else tc.where)(mask, chosen, other)

    def sites(self, colour: Any = None) -> tc.Tensor:
        """The mask of a colour's sites in its part, or of all. The last word of a row may have room for more."""
        if colour is not None and not self.is_checkered:
            return self._coloured(colour)
        if not self.is_packed:
            return tc.asarray(True)
        words, rest = divmod(int(self.width), bits.WORD)
        full = tc.asarray(2**bits.WORD - 1, tc.uint32)
        return tc.where(tc.arange(words + 1, dtype=tc.int32) < words, full, (1 << rest) - 1) if rest else full

    def _coloured(self, colour: Any) -> tc.Tensor:
        count, mask = len(self.colours), picked(self.colours, colour)
        for lag in range(1, count if len(self.rows) > 1 else 1):
            mask = tc.where(self.row_colours == lag, picked(self.colours[-lag:] + self.colours[:-lag], colour), mask)
        return mask

    def arranged(self, values: tc.Tensor) -> Parts:
        """The parts of a value for each site, or of one for all. Only bools can be packed."""
        if not values.ndim:
            return (bits.filled(values) if self.is_packed else values,) * (1 + self.is_checkered)
        grid = values.reshape(len(self.rows), int(self.width), -1)
        columns = [bits.packed(x) if self.is_packed else x for x in tc.unstack(grid, axis=-1)]
        return self._traded(*columns) if self.is_checkered else (columns[0],)

    def restored(self, parts: Parts) -> tc.Tensor:
        columns = self._traded(*parts) if self.is_checkered else parts
        return tc.stack([bits.unpacked(x, int(self.width)) if self.is_packed else x for x in columns], axis=-1).ravel()

    def _traded(self, first: tc.Tensor, second: tc.Tensor) -> Parts:
        """The even and the odd columns as the two colours, or the other way round."""
        is_odd = self._coloured(1)
        return self.where(is_odd, second, first), self.where(is_odd, first, second)

    def neighbours(self, other: tc.Tensor, part: Any) -> list[tc.Tensor]:
        """Of a part's sites in each direction, from the part that holds them.

        In a checkerboard, one of them lies at the site's own place.
        """
        length = other.shape[1]
        twice = tc.materialize(tc.concat([other, other], axis=1)) if self.is_small else None

        def rolled(distance: int) -> tc.Tensor:
            start = distance % length
            return tc.roll(other, -start, 1) if twice is None else twice[:, start : start + length]

        def ahead(distance: int) -> tc.Tensor:
            return bits.ahead(rolled, distance) if self.is_packed else rolled(distance)

        def shifted(shift: Shift) -> tc.Tensor:
            if shift.across_rows:
                return tc.roll(other, -int(shift.distance), 0)
            near = ahead(int(shift.distance))
            return near if shift.edge is None else self.where(shift.edge, ahead(int(shift.wrapped)), near)

        *around, following, previous = map(shifted, self.shifts)
        if not self.is_checkered:
            return [*around, following, previous]
        is_odd = self._coloured(1 - part)
        return [*around, self.where(is_odd, following, other), self.where(is_odd, other, previous)]


def picked(options: Parts, place: Any) -> tc.Tensor:
    """`options[place]`, where that may be a loop's counter."""
    if isinstance(place, int):
        return options[place]
    found = options[0]
    for number, option in enumerate(options[1:], 1):
        found = tc.where(place == number, option, found)
    return found


def board(lattice: Lattice, is_packed: bool, device: Device) -> Board:
    is_periodic = [axis not in lattice.open_axes for axis in range(len(lattice.sides))]
    colours = [_colours(side, wraps) for side, wraps in zip(lattice.sides, is_periodic)]
    count, sides = 1 + max(map(np.max, colours)), list(lattice.sides)
    is_checkered = bool(count == 2 and sides[-1] % 2 == 0)
    if is_checkered:
        sides[-1] //= 2
        colours[-1] = np.zeros(sides[-1], np.int8)
    shortest = _SHORTEST_MASKED_ROW if is_packed and not is_checkered else _SHORTEST_ROW[is_packed]
    first = int(math.prod(sides[1:]) >= shortest)
    inner, row_colours = sides[first:], colours[0] if first else np.zeros(1, np.int8)
    width, shifts = math.prod(inner), [Shift(True, 1), Shift(True, -1)] * first

    def mask(flags: Array) -> tc.Tensor:
        row = np.broadcast_to(flags, inner).reshape(1, -1)
        if not is_packed:
            return send(row, bool, device)
        octets = np.packbits(np.pad(row, ((0, 0), (0, -width % bits.WORD))), axis=1, bitorder="little")
        return send(octets.view("<u4"), np.uint32, device)

    for axis, places in enumerate(np.indices(inner, np.int32, sparse=True)):
        stride, last = math.prod(inner[axis + 1 :]), inner[axis] - 1
        wraps_with_row = axis == 0 and not (is_packed and width % bits.WORD)
        for sign, edge in ((1, last), (-1, 0)):
            needs_mask = is_periodic[first + axis] and not wraps_with_row
            wrap = (mask(places == edge), -sign * stride * last) if needs_mask else ()
            shifts.append(Shift(False, sign * stride, *wrap))
    sums = sum(np.meshgrid(*colours[first:], indexing="ij", sparse=True)) % count
    numbers, lags = (send(x[:, None], np.uint32, device) for x in (np.arange(len(row_colours)), row_colours))
    return Board(
        is_packed, is_checkered, width, tuple(shifts), numbers, lags, tuple(mask(sums == c) for c in range(count))
    )


def _colours(side: int, is_periodic: bool) -> Array:
    """Along one axis. Their sums over the axes, modulo their number, colour the lattice."""
    colours = np.zeros(side, np.int8)
    colours[1::2] = 1
    if is_periodic and side % 2:
        colours[-1] = 2
    return colours
