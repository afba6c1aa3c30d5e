"""Joins maps that each read only the rows which the one before has stored, so that those never leave the chip.

The result is a loop of one step and no states, whose calls are the maps. It is made where one of them is unrolled over
a stack: such a map mixes the elements of its rows, which is why fusion could not go through it.
"""

from __future__ import annotations

import collections
import dataclasses
import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

from ..fusion.bands import Band, extended, own_bands
from ..fusion.inline import scalar_variables
from ..fusion.kernels import Binding
from ..fusion.tiling import Tile, choose_tiles, in_tile, make_links, tile_starts
from ..ir import index
from ..ir.dtypes import int64
from ..ir.graph import Node
from ..ir.nest import FAULT, Array, Call, Kernel, Repeat, Window
from ..ir.scalar import Expr, constant
from ..ir.target import DeviceCapabilities
from ..passes.manager import Decision, PassManager
from .bufferize import Dispatch

_MOST_MAPS = 12
_MOST_GROWTH = 4
"""How many times as many elements a map may take as it reads of the chain. More need the whole device."""
_LEAST_STREAM, _MOST_AHEAD = 1 << 21, 1 << 17
"""The bytes of an array that no near cache holds, and of a tile of it that one has room for."""


class _Chain(NamedTuple):
    maps: tuple[Dispatch, ...]
    bands: Sequence[Band]
    tiles: Sequence[Tile] = ()

    @property
    def kernels(self) -> list[Kernel]:
        return [x.kernel for x in self.maps if x.kernel]

    @property
    def links(self) -> list[Array]:
        """The arrays between its maps, as their writers name them."""
        return [_array(x, x.binding.writes[0]) for x in self.maps[:-1]]

    @property
    def reads(self) -> tuple[Node, ...]:
        between = {x.binding.writes[0] for x in self.maps[:-1]}
        return tuple(dict.fromkeys(node for x in self.maps for node in x.binding.reads if node not in between))


def in_chains(manager: PassManager, dispatches: list[Dispatch], outputs: Collection[Node]) -> list[Dispatch]:
    """Each chain takes the place of its last map."""
    if manager.target.scope != "device" or all(x.copies == 1 for x in dispatches):
        return dispatches
    uses = collections.Counter(
        [*outputs, *(node for x in dispatches for node in (*x.binding.reads, *x.binding.writes))]
    )
    device, chains = manager.target.capabilities, list[_Chain]()
    for dispatch in dispatches:
        chain = _Chain((dispatch,), own_bands(dispatch.kernel) if dispatch.kernel else ())
        for place in reversed(range(len(chains)) if _is_plain_map(dispatch) else ()):
            may_follow = _may_follow(chains[place], chains[place + 1 :], dispatch, uses)
            if may_follow and (longer := _with_map(chains[place], dispatch, device)):
                chain = longer
                del chains[place]
                break
        chains.append(chain)
    for chain in (chain for chain in chains if len(chain.maps) > 1):
        description = f"take {len(chain.maps)} kernels through one tile at a time, which stays on the chip"
        manager.decisions.append(Decision("loop_fusion", description, taken=True))
    return [_as_one(chain, device) if len(chain.maps) > 1 else chain.maps[0] for chain in chains]


def _is_plain_map(dispatch: Dispatch) -> bool:
    """Whether it stores each element of its results once, so that tiles which overlap store the same."""
    kernel = dispatch.kernel
    if kernel is None or kernel.form != "map" or not kernel.axes:
        return False
    reads, writes, _, _ = dispatch.binding
    return all(x.size > 1 and x not in reads for x in writes) and "scatter" not in kernel.operations


def _array(dispatch: Dispatch, node: Node) -> Array:
    assert dispatch.kernel is not None
    return dispatch.kernel.arrays[(*dispatch.binding.reads, *dispatch.binding.writes).index(node)]


def _may_follow(chain: _Chain, later: Sequence[_Chain], dispatch: Dispatch, uses: collections.Counter[Node]) -> bool:
    """Whether it alone reads all that the chain stores, and the chain can wait for it."""
    last = chain.maps[-1]
    if len(last.binding.writes) != 1 or (link := last.binding.writes[0]) not in dispatch.binding.reads:
        return False
    if uses[link] != 2 or not _is_plain_map(last) or all(x.copies == 1 for x in (*chain.maps, dispatch)):
        return False
    written = {node for x in (dispatch, *(y for each in later for y in each.maps)) for node in x.binding.writes}
    largest = max(node.size for node in dispatch.binding.writes)
    return written.isdisjoint(chain.reads) and len(chain.maps) < _MOST_MAPS and largest <= _MOST_GROWTH * link.size


def _with_map(chain: _Chain, dispatch: Dispatch, device: DeviceCapabilities) -> _Chain | None:
    """The longer chain, if a tile of it fits the chip."""
    last, link = chain.maps[-1], chain.maps[-1].binding.writes[0]
    assert last.kernel is not None and dispatch.kernel is not None
    bands = extended(chain.bands, last.kernel, _array(last, link), dispatch.kernel, _array(dispatch, link))
    longer = _Chain((*chain.maps, dispatch), bands)
    if len(longer.reads) + len(dispatch.binding.writes) + 4 > device.max_buffers:
        return None
    tiles = choose_tiles(longer.kernels, longer.links, bands, device)
    return None if tiles is None else longer._replace(tiles=tiles)


def _as_one(chain: _Chain, device: DeviceCapabilities) -> Dispatch:
    last = chain.maps[-1].binding
    scalars = tuple(dict.fromkeys(node for x in chain.maps for node in x.binding.scalars))
    numbers = {x: scalar_variables(f"scalar{place}", x.dtype) for place, x in enumerate(scalars)}
    wholes = {x: Array(f"x{place}", x.dtype, x.size) for place, x in enumerate(chain.reads)}
    wholes |= {x: Array(f"out{place}", x.dtype, x.size, written=True) for place, x in enumerate(last.writes)}
    made = make_links(chain.kernels[:-1], chain.links, chain.tiles, device)
    links = {x.binding.writes[0]: link for x, link in zip(chain.maps, made)}
    row = tile_starts(chain.tiles)[0]
    rows, calls = (row,) * (row is not index.ZERO), []
    for place, (kernel, (reads, writes, own, _)) in enumerate(zip(chain.kernels, (x.binding for x in chain.maps))):
        nodes = (*reads, *writes)
        tiled = in_tile(kernel, place, chain.tiles, {x: links[y] for x, y in zip(kernel.arrays, nodes) if y in links})
        arrays = [array for x in nodes for array in (links[x].arrays if x in links else [wholes[x]])]
        given = (*(part for x in own for part in numbers[x]), *rows)
        calls.append(Call(tiled, (*arrays, *[FAULT] * (FAULT in kernel.arrays)), given))
    calls = calls if device.gpu else _with_prefetches(calls, row)
    captures, step = tuple(Window(x, x) for x in wholes.values()), scalar_variables("step", int64)[0]
    kernel = Kernel(
        name=f"{max(chain.kernels, key=lambda x: len(x.exprs)).name.rpartition('_')[0]}_chain",
        operations=tuple(op for x in chain.kernels for op in x.operations),
        arrays=(*wholes.values(), *[FAULT] * any(FAULT in call.arrays for call in calls)),
        scalars=tuple(part for parts in numbers.values() for part in parts),
        axes=rows,
        stages=(Repeat(step, None, constant(1, int64), captures, (), frozenset(), (), tuple(calls), False),),
    )
    return Dispatch(kernel, Binding(chain.reads, last.writes, scalars, last.origin))


def _with_prefetches(calls: Sequence[Call], row: Expr) -> list[Call]:
    """A butterfly's many short runs defeat the hardware's prefetcher, and memory is idle during the inner maps.

    So each map fetches a share of the next tile's operands and of this tile's results, where those are one run each.
    """
    runs: dict[Array, int] = {}
    for call in calls:
        for own, at in call.kernel.accesses:
            array, step = call.arrays[call.kernel.arrays.index(own)], index.stride(at, row) or 0
            is_run = step * index.extent(row) == array.size and step * array.dtype.itemsize <= _MOST_AHEAD
            runs |= {array: step} if is_run and array.size * array.dtype.itemsize >= _LEAST_STREAM else {}
    fetching = []
    for place, call in enumerate(calls):
        kernel, ahead = call.kernel, []
        for array, step in runs.items():
            if place < (sharers := len(calls) - array.written):
                share = math.ceil(step / sharers)
                start = (row + int(not array.written)) * step + place * share
                ahead.append((array, start + index.flatten(kernel.axes, kernel.shape) * math.ceil(share / kernel.rows)))
        fetching.append(dataclasses.replace(call, kernel=dataclasses.replace(kernel, ahead=tuple(ahead))))
    return fetching
