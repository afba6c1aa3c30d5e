"""Cuts a chain of maps into tiles of their bands, each of which can go through all the maps by itself.

The arrays between the maps then shrink to one tile, and so stay in a CPU's cache or a GPU block's shared memory.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ..ir import index
from ..ir.nest import Array, Kernel, Store, load, rewritten
from ..ir.scalar import Expr, rebuild
from ..ir.statements import smaller
from ..ir.target import DeviceCapabilities
from .bands import Band

_LINE = 64
"""Bytes that come from memory together."""
_CACHED = 1 << 18
"""Bytes of one array, of which two fit a core's second-level cache."""
_BLOCK_ELEMENTS = 2048
_CONFLICTING = 8
"""Threads whose stores are a multiple of so many elements apart wait for each other's banks of shared memory."""


class Tile(NamedTuple):
    band: Band
    size: int

    @property
    def repeats(self) -> int:
        """How many cover the band."""
        return math.ceil(self.band.extent / self.size)


class Link(NamedTuple):
    """An array between two maps, as a tile has it."""

    arrays: tuple[Array, ...]
    """One, or one for each part of a complex number."""
    digits: tuple[tuple[int, Tile], ...]
    """Each band's stride in the whole array, the largest first."""
    skew: int
    """An element is left empty after each run of so many, unless this is 0."""

    def at(self, position: Expr) -> Expr:
        """Where an element of the first tile lies."""
        for stride, tile in self.digits:
            span = stride * tile.band.extent
            position = position // span * (stride * tile.size) + position % span
        return position + position // self.skew if self.skew else position


def tile_elements(whole: Array, tiles: Sequence[Tile]) -> int:
    return whole.size * math.prod(x.size for x in tiles) // math.prod(x.band.extent for x in tiles)


def choose_tiles(
    kernels: Sequence[Kernel], links: Sequence[Array], bands: Sequence[Band], device: DeviceCapabilities
) -> list[Tile] | None:
    """The least that keep neighbours on adjacent elements, if those fit the chip; and then as large as pays."""
    widest = max(links, key=lambda x: x.size * x.dtype.itemsize)
    itemsize = widest.dtype.itemsize
    room = _room(device) // itemsize
    run = _LINE // itemsize if device.gpu else device.vector_bytes * widest.dtype.parts // itemsize
    steps = {band: _innermost_step(kernels, band) for band in bands}
    tiles = [Tile(band, min(math.ceil(run / (steps[band] or run)), band.extent)) for band in bands]
    if tile_elements(widest, tiles) > room:
        return None
    is_strided = any(steps[band] and size < band.extent for band, size in tiles)  # and so gains by longer runs
    wanted = min(_BLOCK_ELEMENTS << is_strided, room) if device.gpu else room // 2
    for place in sorted(range(len(tiles)), key=lambda place: not steps[bands[place]]):
        band, size = tiles[place]
        while (device.gpu or steps[band]) and 2 * tile_elements(widest, tiles) <= wanted and _may_double(band, size):
            tiles[place] = Tile(band, size := 2 * size)
    return tiles


def _room(device: DeviceCapabilities) -> int:
    """The bytes of one array. A GPU's block has two, and their skew."""
    if not device.gpu:
        return _CACHED
    return (device.shared_bytes + device.scratch_bytes) // 3 if device.scratch_bytes else device.shared_bytes // 4


def _innermost_step(kernels: Sequence[Kernel], band: Band) -> int:
    """The shortest step that it makes in a loop which lanes run along, or 0 if it is in none."""
    return min((step for x, (var, step) in zip(kernels, band.digits) if var is x.axes[-1]), default=0)


def _may_double(band: Band, size: int) -> bool:
    """An uneven last tile repeats some work."""
    return band.extent % (2 * size) == 0 or band.extent >= 16 * size


def tile_starts(tiles: Sequence[Tile]) -> tuple[Expr, list[Expr]]:
    """A variable that counts the tiles, and where each begins in each band. An uneven last one starts early."""
    row = index.position("replica", math.prod(x.repeats for x in tiles))
    numbers = index.unflatten(row, tuple(x.repeats for x in tiles))
    starts = [number * x.size for number, x in zip(numbers, tiles)]
    lasts = [index.literal(x.band.extent - x.size) for x in tiles]
    return row, [x if x.bounds[1] <= last.attr else smaller(x, last) for x, last in zip(starts, lasts)]


def make_links(
    writers: Sequence[Kernel], wholes: Sequence[Array], tiles: Sequence[Tile], device: DeviceCapabilities
) -> list[Link]:
    """Every other one of a dtype shares its memory. A CPU keeps the parts of complex numbers apart, as its lanes do."""
    skews = [_skew(writer) * device.gpu for writer in writers]
    sizes = [tile_elements(whole, tiles) for whole in wholes]
    sizes = [size + (size // skew if skew else _LINE // 4 * (not device.gpu)) for size, skew in zip(sizes, skews)]
    links = []
    for place, (whole, skew) in enumerate(zip(wholes, skews)):
        name = f"{('even', 'odd')[place % 2]}_{whole.dtype.name}"
        size = max(n for x, n in list(zip(wholes, sizes))[place % 2 :: 2] if x.dtype is whole.dtype)
        is_split = whole.dtype.parts == 2 and not device.gpu
        parts = {f"{name}_{part}": whole.dtype.real for part in ("real", "imag")} if is_split else {name: whole.dtype}
        digits = sorted(((x.band.strides[place], x) for x in tiles), key=lambda digit: -digit[0])
        links.append(Link(tuple(Array(*part, size, written=True) for part in parts.items()), tuple(digits), skew))
    return links


def _skew(writer: Kernel) -> int:
    step = index.stride(writer.stores[0].at, writer.axes[-1]) if writer.axes else None
    return step if step and step % _CONFLICTING == 0 else 0


def in_tile(kernel: Kernel, place: int, tiles: Sequence[Tile], links: Mapping[Array, Link]) -> Kernel:
    """The map at this place of the chain, for one tile. Its last scalar is the tile's number, if there are several."""
    row, starts = tile_starts(tiles)
    marks = [index.position(f"#start{n}", x.band.extent - x.size + 1) for n, x in enumerate(tiles)]
    axes, values = _cut_axes(kernel, [(*x.band.digits[place], x, mark) for x, mark in zip(tiles, marks)])
    marks, starts = ([x for x, mark in zip(each, marks) if mark is not index.ZERO] for each in (marks, starts))
    cut = _on_links(_substituted(kernel, values), links, dict.fromkeys(marks, index.ZERO))
    arrays = tuple(array for each in kernel.arrays for array in (links[each].arrays if each in links else [each]))
    scalars = kernel.scalars + (row,) * (row is not index.ZERO)
    return dataclasses.replace(_substituted(cut, dict(zip(marks, starts))), arrays=arrays, scalars=scalars, axes=axes)


def _cut_axes(kernel: Kernel, cuts: list[tuple[Expr, int, Tile, Expr]]) -> tuple[tuple[Expr, ...], dict[Expr, Expr]]:
    """The loops within a tile, and each old variable in them. A cut is a variable, its step, a tile and its start."""
    axes, values = list[Expr](), dict[Expr, Expr]()
    for var in kernel.axes:
        value, extent, name = index.ZERO, index.extent(var), var.attr[0]
        for _, step, tile, start in sorted((x for x in cuts if x[0] is var), key=lambda cut: -cut[1]):
            span = step * tile.band.extent
            axes.append(outer := index.position(f"{name}_{len(axes)}", extent // span))
            value, extent = value + outer * span + start * step, step * tile.size
        axes.append(inner := index.position(name, extent))
        values[var] = value + inner
    return tuple(var for var in axes if var is not index.ZERO), values


def _substituted(kernel: Kernel, values: Mapping[Expr, Expr]) -> Kernel:
    return rewritten(kernel, lambda x, args: values[x] if x in values else rebuild(x, args))


def _on_links(kernel: Kernel, links: Mapping[Array, Link], first_tile: Mapping[Expr, Expr]) -> Kernel:
    def visit(x: Expr, args: tuple[Expr, ...]) -> Expr:
        if x.op != "load" or (link := links.get(x.attr[0])) is None:
            return rebuild(x, args)
        array, part = (link.arrays[x.attr[1]], 0) if len(link.arrays) > 1 else (link.arrays[0], x.attr[1])
        return load(array, link.at(*index.substitute(args[:1], first_tile)), part, args[1])

    def moved(store: Store) -> list[Store]:
        if (link := links.get(store.array)) is None:
            return [store]
        at = link.at(*index.substitute([store.at], first_tile))
        values = [(part,) for part in store.value] if len(link.arrays) > 1 else [store.value]
        return [Store(array, at, value, store.guard) for array, value in zip(link.arrays, values)]

    return rewritten(kernel, visit, moved)
