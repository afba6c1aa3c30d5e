"""The GPU threads that share a row, and how they pass values: by shuffles within a warp, or through shared memory."""

from __future__ import annotations

import collections
import contextlib
from collections.abc import Iterator, Sequence

from ..ir import index
from ..ir.dtypes import DType
from ..ir.scalar import Expr
from ..ir.schedule import Schedule
from ..ir.statements import THREAD, Barrier, shuffle
from ..ir.target import DeviceCapabilities
from .accumulators import Accumulators
from .cache import Cache, cache
from .emitter import Emitter

_EXCHANGED_AT_ONCE = 2048
"""Values of all threads that pass through shared memory between two barriers."""


class Team:
    def __init__(self, out: Emitter, schedule: Schedule, device: DeviceCapabilities) -> None:
        self.out, self.threads, self.size = out, schedule.threads, schedule.row_threads
        self.count = self.threads // self.size
        """Teams in a block."""
        self.shuffles = bool(device.shuffle_width) and not schedule.across
        self.width = min(self.size, device.shuffle_width) if self.shuffles else self.size
        """Members that can `fetch` from each other."""
        self.warps = self.size // self.width
        self._spacing = self.count if schedule.across else 1
        is_even = schedule.across and self.size > 1 and self.count.bit_count() == 1
        self._in_warp = device.shuffle_width // self.count if is_even else 0
        """The members that a warp has of each team, where teams lie across it."""
        if self.size == 1 or self.count == 1:
            member, self.place = (index.ZERO, THREAD) if self.size == 1 else (THREAD, index.ZERO)
        elif schedule.across:
            member, self.place = THREAD // self.count, THREAD % self.count
        else:
            member, self.place = THREAD % self.size, THREAD // self.size
        self.member = out.let("member", member)
        self.rank = out.let("rank", self.member % self.width) if self.warps > 1 else self.member
        self.warp = out.let("warp", self.member // self.width) if self.warps > 1 else index.ZERO

    def fetch(self, values: Sequence[Expr], offset: Expr) -> list[Expr]:
        """`values` as the member `offset` further on has them, or anything if it is out of reach. All must call it."""
        out = self.out
        if self.shuffles:
            source = out.let("source", THREAD + offset) if len(values) > 1 else THREAD + offset
            return [out.let("other", shuffle(value, source)) for value in values]
        source = out.let("source", (THREAD + offset * self._spacing + self.threads) % self.threads)
        fetched: list[Expr] = []
        while batch := values[len(fetched) :][: max(_EXCHANGED_AT_ONCE // self.threads, 1)]:
            exchange = self._room([value.dtype for value in batch])
            exchange.put(THREAD, batch)
            out.add(Barrier())
            fetched += [out.let("other", value) for value in exchange.get(source)]
            out.add(Barrier())
        return fetched

    def _room(self, dtypes: list[DType]) -> Cache:
        used: collections.Counter[DType] = collections.Counter()
        arrays = []
        for dtype in dtypes:
            used[dtype] += 1
            if (dtype, used[dtype]) not in self.out.exchanges:
                self.out.exchanges[dtype, used[dtype]] = self.out.array("exchange", dtype, self.threads, "shared")
            arrays.append(self.out.exchanges[dtype, used[dtype]])
        return Cache(self.out, arrays=tuple(arrays))

    @contextlib.contextmanager
    def doubling(self, width: int) -> Iterator[Expr]:
        """A loop over the distances 1, 2, 4 and so on, below `width`."""
        levels = (width - 1).bit_length()
        with self.out.loop("level", 0, levels, unroll=levels if self.shuffles else 1) as level:
            yield self.out.let("distance", index.literal(1) << level)

    def pool(self, values: Sequence[Expr], entries: int, entry: Expr, writer: Expr, into: Cache) -> None:
        """Have the member of each warp whose rank is `writer` put its `values` among the team's `entries`."""
        with self.out.when(self.rank.eq(writer)):
            into.put(self.place * entries + entry, values)

    def shared(self, role: str, like: Sequence[Expr], entries: int) -> Cache:
        """Room for `entries` sets of such values for each team."""
        return cache(self.out, like, role, self.count * entries, "shared")

    def join(self, totals: Accumulators) -> list[Expr]:
        """Combine the members' totals, and give every one the result."""
        if self._in_warp > 1:
            return self._join_across(totals)
        self._butterfly(totals, self.width)
        if self.warps > 1:
            shared = self.shared("warp_totals", totals.get(), self.warps)
            self.pool(totals.get(), self.warps, self.warp, index.ZERO, shared)
            self.out.add(Barrier())
            totals.set(shared.get(self.place * self.warps + self.rank % self.warps))
            self._butterfly(totals, self.warps)
        return totals.get()

    def _join_across(self, totals: Accumulators) -> list[Expr]:
        """Neighbouring threads have different rows, but each warp has several members of every team."""
        out, width = self.out, min(self._in_warp, self.size)

        def in_warp() -> None:
            with out.loop("level", 0, (levels := (width - 1).bit_length()), unroll=levels) as level:
                source = out.let("source", THREAD ^ (index.literal(self.count) << level))
                totals.add([out.let("other", shuffle(value, source)) for value in totals.get()])

        in_warp()
        if (warps := self.size // width) > 1:
            shared = self.shared("warp_totals", totals.get(), warps)
            with out.when((self.member % width).eq(0)):
                shared.put(self.member // width * self.count + self.place, totals.get())
            out.add(Barrier())
            totals.set(shared.get(self.member % min(width, warps) * self.count + self.place))
            if warps > width:
                with out.loop("other", width, warps, width) as other:
                    totals.add(shared.get((other + self.member % width) * self.count + self.place))
            width = min(width, warps)
            in_warp()
        return totals.get()

    def _butterfly(self, totals: Accumulators, width: int) -> None:
        own = THREAD if self._spacing == 1 else self.member
        if width > 1:
            with self.doubling(width) as distance:
                totals.add(self.fetch(totals.get(), (own ^ distance) - own))
