"""The arrays and numbers of one jitted call: what its trace depends on, their buffers, and which share memory."""

from __future__ import annotations

import collections
import math
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from ..interop import borrowing
from ..ir.dtypes import as_dtype
from ..ir.updates import LEAST_SIZE
from ..ops.conversion import host_array
from ..ops.operands import common_device
from ..runtime import dlpack
from ..runtime.device import Array, Buffer
from ..runtime.devices import resolve
from ..runtime.donation import duplicate
from ..tensor.cells import Cell
from ..tensor.evaluation import compute, writable_buffer
from ..tensor.sharing import overwrite
from ..tensor.tensor import Tensor
from ..tensor.windows import Window
from .arguments import LEAVES, is_number

_MOST_PARTS = 64
_DIRECT = Tensor, np.ndarray
Source = Cell | Array


class Inputs:
    """A view is passed as a copy of its elements, unless its place is in `by_base`: then as a window on its base."""

    __slots__ = ("_suspects", "buffers", "device", "leaves", "links", "numbers", "signature", "sources")

    def __init__(self, leaves: Sequence[Any], by_base: Collection[int] = (), for_a_run: bool = True) -> None:
        self.leaves = leaves
        self._suspects: dict[int, Source] | None = None
        self.links: dict[int, tuple[int, Window | None]] = {}
        """For each leaf that is taken by its base, or came before: which source it is, or is a window on."""
        signature: list[Any] = []
        sources: list[Any] = []
        buffers: list[Any] = []
        self.signature, self.sources, self.buffers = signature, sources, buffers
        self.numbers: list[Any] = []
        seen: set[Any] = set()
        device, is_lazy = None, False
        for leaf in leaves:
            if type(leaf) is Tensor:
                device = device or leaf.device
                if leaf.device is device:
                    continue
            elif type(leaf) in LEAVES:
                continue
            leaves = [x if is_number(x) or isinstance(x, _DIRECT) else borrowing.in_place(x) for x in leaves]
            device = common_device("jit", leaves)
            break
        device = self.device = device or resolve()
        for place, leaf in enumerate(leaves):
            if type(leaf) is Tensor:
                cell = leaf._cell
                if by_base and place in by_base:
                    if self._link(place, cell := cell.base or cell, leaf._cell.window):
                        continue
                elif cell in seen and for_a_run and self._link(place, cell, None):
                    continue
                seen.add(cell)
                signature += cell.shape or (cell.is_array or cell.base is not None), cell.dtype.name
                sources.append(cell)
                buffers.append(buffer := cell.result or cell.buffer)
                if buffer is None:
                    is_lazy = True
            elif isinstance(leaf, np.ndarray):
                if (place in by_base or (id(leaf) in seen and for_a_run)) and self._link(place, leaf, None):
                    continue
                seen.add(id(leaf))
                plain = type(leaf) is np.ndarray and leaf.dtype.kind in "biufc" and leaf.dtype.isnative
                array = leaf if plain else host_array(leaf)
                signature.append((array.shape, array.dtype))
                sources.append(leaf)
                buffers.append(device.borrow(array) or device.upload(array))
            else:
                signature.append(type(leaf))
                self.numbers.append(leaf)
        if is_lazy and for_a_run:
            places = [place for place, source in enumerate(sources) if type(source) is Cell]
            for place in places:
                buffers[place] = None  # or a pending write could not be made in place
            buffer = None
            for place, buffer in zip(places, compute([sources[place] for place in places])):
                buffers[place] = buffer

    def _link(self, place: int, source: Source, window: Window | None) -> bool:
        """Note a leaf that is taken by its base, and tell whether that is a source already."""
        known = next((n for n, x in enumerate(self.sources) if _is_same(x, source)), len(self.sources))
        self.links[place] = known, window
        self.signature.append((place, known, window))
        return known < len(self.sources)

    def leaf_places(self) -> dict[int, int]:
        """Which source each array among the leaves has."""
        found: dict[int, int] = {}
        for place, leaf in enumerate(self.leaves):
            if not is_number(leaf):
                found[place] = self.links[place][0] if place in self.links else max(found.values(), default=-1) + 1
        return found

    def entangled(self, number: int, is_written: bool) -> list[int]:
        """The sources that must be taken by their base if that one is written to, or a view of it is returned."""
        source = self.sources[number]
        suspects = self._may_overlap() if is_written else {}
        others = [n for n, x in suspects.items() if n != number and overlap(x, source)] if number in suspects else []
        is_strided = type(source) is Cell and source.window is not None and not source.window.is_dense
        return [number, *others] if others or is_strided or (is_written and _is_large_part(source)) else []

    def _may_overlap(self) -> dict[int, Source]:
        """The sources that have a base in common, or memory that another library has. Mostly there are none."""
        if self._suspects is None:
            bases = [x.base or x if type(x) is Cell else None for x in self.sources]
            is_apart = len(set(bases)) == len(bases)
            counts = {} if is_apart else collections.Counter(bases)
            self._suspects = {
                n: self.sources[n] for n, x in enumerate(bases) if x is None or x.still_shared() or counts.get(x, 1) > 1
            }
        return self._suspects

    def require_writable(self, number: int) -> None:
        source = self.sources[number]
        if isinstance(source, Cell):
            source.require_writable()
        elif not source.flags.writeable:
            raise ValueError("jit: the function assigns into an argument whose memory is read-only; pass a copy")

    def donate(self, number: int) -> None:
        """Make a source's buffer one that the plan may write over."""
        source = self.sources[number]
        if isinstance(source, Cell):
            base = source.base or source
            if source is base or source.layout.covers(base.shape, base.dtype):
                self.buffers[number] = None
                self.buffers[number] = writable_buffer(base)
            else:
                self.buffers[number] = duplicate(self.buffers[number])

    def cell_of(self, number: int) -> Cell | None:
        """A source's cell, or for an array that the device reads where it lies, one over the same memory."""
        source, buffer = self.sources[number], self.buffers[number]
        if isinstance(source, Cell) or not (buffer.borrowed and buffer.memory is source):
            return source if isinstance(source, Cell) else None
        return borrowing.over(buffer, source.shape, as_dtype(source.dtype), self.device)._cell

    def write(self, number: int, result: Buffer) -> None:
        """Give a source the elements of a result."""
        source, own = self.sources[number], self.buffers[number]
        if isinstance(source, Cell):
            source.write_result(result)
        elif own.borrowed and own.memory is source:
            overwrite(own, result)
        else:
            np.copyto(source, result.read(source.shape, as_dtype(source.dtype), own=False))


def stored(args: Sequence[Any]) -> tuple[list[Any], list[Buffer]] | None:
    """For distinct, stored tensors with axes: their device's name and the signature of `Inputs`, and their buffers."""
    signature: list[Any] = []
    buffers: list[Buffer] = []
    for x in args:
        if type(x) is not Tensor or x.device is not args[0].device:
            return None
        cell = x._cell
        if not cell.shape or (buffer := cell.result or cell.buffer) is None:
            return None
        signature += cell.shape, cell.dtype.name
        buffers.append(buffer)
    return ([args[0].device.name, *signature], buffers) if args and len(set(map(id, buffers))) == len(args) else None


def _is_large_part(source: Source) -> bool:
    """Whether it is one of a few large views of its base, such as a layer's of a cache. A copy would cost the most."""
    if not isinstance(source, Cell) or source.base is None or source.layout.shifts:
        return False
    size, whole = source.layout.size, math.prod(source.base.shape)
    return LEAST_SIZE <= size < whole <= _MOST_PARTS * size


def _is_same(first: Source, second: Source) -> bool:
    if isinstance(first, Cell) or isinstance(second, Cell):
        return first is second
    return first.__array_interface__ == second.__array_interface__


def overlap(first: Source, second: Source) -> bool:
    """Whether a write to one may change the other."""
    if isinstance(first, Cell) and isinstance(second, Cell) and (first.base or first) is (second.base or second):
        return True
    one, other = _addresses(first), _addresses(second)
    return one is not None and other is not None and np.shares_memory(one, other)


def _addresses(source: Source) -> Array | None:
    """An array at the addresses that another library has. It may be a GPU's, so it is never read."""
    if not isinstance(source, Cell):
        return source
    shared = (source.base or source).still_shared()
    if shared is None:
        return None
    buffer = shared.buffer
    return np.asarray(dlpack.Span(buffer.device.lend(buffer, None), buffer.nbytes, buffer))
