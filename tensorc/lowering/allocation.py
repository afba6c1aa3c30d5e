"""Where the arrays of a loop's row are kept, and kernels rewritten to use them there."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from .. import mathlib
from ..ir import index
from ..ir.dtypes import INDEX, DType
from ..ir.nest import SMALL, Array, Kernel, Store, load, rewritten
from ..ir.scalar import TRUE, Expr, make, rebuild, select, variable
from ..ir.target import DeviceCapabilities
from .emitter import Emitter

_ALIGNED = 16
"""Elements that each thread's or block's part of a workspace is a multiple of."""


@dataclass(frozen=True)
class Place:
    arrays: tuple[Array, ...]
    """One, or one for each part of a complex number."""
    start: Expr = index.ZERO
    lane: Expr = index.ZERO
    """If each SIMD lane or GPU thread has elements of its own: they lie side by side, to be loaded together."""
    mask: Expr = TRUE
    """Whether its elements may change, in each lane."""
    varies: bool = False
    turn: Expr | None = None
    """If it trades places with others of its size: the variable that says which of those it has now."""

    @property
    def is_private(self) -> bool:
        return self.arrays[0].space == "private"

    @property
    def is_variable(self) -> bool:
        return self.arrays[0].is_variable

    def shifted(self, start: Expr, varies: bool) -> Place:
        return dataclasses.replace(self, start=self.start + start, varies=self.varies or varies, turn=None)

    def masked(self, mask: Expr) -> Place:
        return dataclasses.replace(self, mask=self.mask & mask)

    def at(self, position: Expr) -> Expr:
        return self.lane if self.is_variable else (self.start + position) * index.extent(self.lane) + self.lane

    def load(self, position: Expr, part: int, guard: Expr = TRUE) -> Expr:
        array, part = (self.arrays[part], 0) if len(self.arrays) > 1 else (self.arrays[0], part)
        return load(array, self.at(position), part, TRUE if self.is_variable else guard)

    def stores(self, position: Expr, value: tuple[Expr, ...], guard: Expr) -> list[Store]:
        if self.arrays[0].lanes > 1 and self.arrays[0].dtype.kind in "iu":  # no lane is narrower than an int32
            value = mathlib.round_to(value, self.arrays[0].dtype)
        changes, guard = (self.mask, guard) if self.varies else (TRUE, self.mask & guard)
        changes, guard = (changes & guard, TRUE) if self.is_variable else (changes, guard)
        value = tuple(select(changes, x, self.load(position, part, guard)) for part, x in enumerate(value))
        values = [(x,) for x in value] if len(self.arrays) > 1 else [value]
        return [Store(array, self.at(position), parts, guard) for array, parts in zip(self.arrays, values)]


class Rooms:
    """Makes places: in registers if they are small, and otherwise as near as there is room."""

    def __init__(self, out: Emitter, device: DeviceCapabilities, blocks: int, block: Expr, thread: Expr) -> None:
        self.out, self.device, self.blocks, self.block, self.thread = out, device, blocks, block, thread
        self.shared_bytes = device.shared_bytes * (9 if device.shuffle_width else 6) // 10
        """What arrays and products' tiles may take, beside the part that reductions and scans need."""
        is_chain = out.kernel is not None and out.kernel.is_chain  # whose tiles were chosen to fit
        self._scratch_bytes = device.scratch_bytes if blocks <= device.units or is_chain else 0

    def near(self, like: Array, in_team: bool, varies: bool) -> Place | None:
        """A place that is faster than global memory, if there is one. A team of GPU threads shares what is in it."""
        out, lane = self.out, self.out.lane if varies and self.out.lane is not None else index.ZERO
        lanes, nbytes = index.extent(lane), like.size * like.dtype.itemsize
        dtypes = [like.dtype.real] * 2 if like.dtype.parts == 2 else [like.dtype]
        if like.size == 1:
            return Place(tuple(out.array(like.name, x, lanes, lanes=lanes) for x in dtypes), lane=lane, varies=varies)
        if in_team and self.device.gpu:
            size = like.size + -like.size % 4
            if out.shared_bytes + nbytes <= self.shared_bytes:
                return Place((out.array(like.name, like.dtype, size, "shared"),))
            if out.scratch_bytes + size * like.dtype.itemsize <= self._scratch_bytes:
                return Place((out.scratch(like.name, like.dtype, size),))
            return None
        if like.size <= SMALL:
            return Place(tuple(out.array(like.name, x, like.size * lanes) for x in dtypes), lane=lane, varies=varies)
        if lanes > 1:
            return Place(tuple(out.scratch(like.name, x, like.size * lanes) for x in dtypes), lane=lane, varies=True)
        return None

    def new(self, like: Array, in_team: bool, varies: bool) -> Place:
        return self.near(like, in_team, varies) or self._far(like.name, like.dtype, like.size, in_team)

    def rotating(self, arrays: Sequence[Array]) -> dict[Array, Place]:
        """Double buffering: those of one size share a CPU's scratch array, in an order that changes as a loop runs."""
        found, out = dict[Array, Place](), self.out
        for dtype, size in dict.fromkeys((x.dtype, x.size) for x in arrays):
            group, room = [x for x in arrays if (x.dtype, x.size) == (dtype, size)], size + -size % _ALIGNED + _ALIGNED
            if room * len(group) < 2**31:
                pool = out.scratch("buffers", dtype, room * len(group))
                for place, array in enumerate(group):
                    own = out.mutable(f"{array.name}_buffer", index.literal(place), False)
                    out.known[turn := variable(f"#{pool.name}.{place}", INDEX, len(group))] = own
                    found[array] = Place((pool,), turn * room, turn=turn)
        return found

    def _far(self, role: str, dtype: DType, size: int, in_team: bool) -> Place:
        if not self.device.gpu:
            return Place((self.out.scratch(role, dtype, size),))
        size, threads = size + -size % _ALIGNED, 1 if in_team else index.extent(self.thread)
        array = self.out.workspace(role, dtype, size * self.blocks * threads, "team" if in_team else "global")
        return Place((array,), self.block * size, index.ZERO if in_team else self.thread)


def relocated(kernel: Kernel, places: Mapping[Array, Place], writer: Expr = TRUE) -> Kernel:
    """The kernel on these places. Unless they are a thread's own, it stores only where `writer` holds."""

    def visit(x: Expr, args: tuple[Expr, ...]) -> Expr:
        if x.op == "load":
            return places[x.attr[0]].load(args[0], x.attr[1], args[1])
        return make("check", args, x.dtype, places[x.attr].arrays[0]) if x.op == "check" else rebuild(x, args)

    def moved(store: Store) -> list[Store]:
        place = places[store.array]
        return place.stores(store.at, store.value, store.guard & (TRUE if place.is_private else writer))

    changed = rewritten(kernel, visit, moved)
    own = {*kernel.axes, *(sweep.position for sweep in kernel.sweeps)}
    given = {var for stage in changed.stages for x in stage.exprs for var in x.free} - own
    arrays = dict.fromkeys(array for each in kernel.arrays for array in places[each].arrays)
    return dataclasses.replace(changed, arrays=tuple(arrays), scalars=tuple(given))
