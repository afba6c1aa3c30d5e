"""A team scans one tile of a row: it finds the state at which each of its threads' vectors starts.

Each thread joins the elements of its own vector, each warp scans those, and then the warps' totals are scanned: by
every warp, or by the first alone where an element has many values. The grouping is fixed by the schedule, and earlier
elements always stay on the left.
"""

from __future__ import annotations

import functools
from collections.abc import Callable

from ..ir import index
from ..ir.scalar import Expr
from ..ir.statements import Barrier, smaller
from .cache import Cache, cache
from .scanner import Scanner, Values, chosen
from .team import Team
from .vectors import Locate, Vectors

_FEW_VALUES = 4


def scan_members(
    scanner: Scanner, team: Team, element: list[Expr], width: int, offset: int, exists: Callable[[Expr], Expr]
) -> None:
    """Turn each of `width` members' `element` into that of all up to it. Earlier ones lie in the direction `offset`."""
    with team.doubling(width) as distance:
        earlier = team.fetch(element, distance * offset)
        with scanner.out.when(exists(distance)):
            scanner.out.assign(element, scanner.combine(earlier, element))


class TileScan:
    def __init__(self, scanner: Scanner, team: Team, vectors: Vectors, base: Expr) -> None:
        self.out, self.scanner, self.team, self.vectors, self.base = scanner.out, scanner, team, vectors, base
        self.entries = vectors.steps * team.warps
        """The runs of a warp's width that the tile is made of."""
        self.run = team.width * vectors.lanes
        self.offset = 1 if scanner.reverse else -1
        self.is_first = scanner.opens(base, self.entries * self.run)
        self._in_warp = cache(self.out, scanner.blank(), "in_warp", vectors.steps)
        self._runs: list[Expr] = []
        self._scanned = Cache(self.out)
        self._entry = index.ZERO

    def _exists(self, place: Expr, count: int, start: Expr, length: int, distance: Expr | int = 1) -> Expr:
        """Of `count` stretches of `length`: whether there is one `distance` before that at `place` and `start`."""
        if not self.scanner.reverse:
            return place >= distance
        return (place + distance < count) & (start + distance * length < self.out.extent(self.scanner.position))

    def total(self, locate: Locate, recall: Callable[[Expr], None]) -> Values:
        """The element of the whole tile."""
        out, scanner, team, vectors = self.out, self.scanner, self.team, self.vectors
        lanes, last = vectors.lanes, index.literal(0 if scanner.reverse else team.width - 1)
        in_one_run = self.entries == 1
        shared = Cache(out) if in_one_run else team.shared("run_totals", scanner.blank(), self.entries)
        self._runs = scanner.variables("runs", scanner.blank())
        with vectors.step(locate) as step:
            element = scanner.variables("own", scanner.blank())
            with out.when(step.inside), vectors.lane(step) as lane:
                recall(step.number * lanes + lane)
                lifted = scanner.lift()
                opens = lane.eq(lanes - 1 if scanner.reverse else 0)
                opens = opens | scanner.opens(step.start + lane) if scanner.reverse and vectors.ragged else opens
                out.assign(element, lifted if lanes == 1 else chosen(opens, lifted, scanner.combine(element, lifted)))

            def exists(distance: Expr) -> Expr:
                return self._exists(team.rank, team.width, step.start, lanes, distance)

            scan_members(scanner, team, element, team.width, self.offset, exists)
            if in_one_run:
                out.assign(self._runs, team.fetch(element, last - team.rank))
            else:
                team.pool(element, self.entries, step.number * team.warps + team.warp, last, shared)
            self._in_warp.put(step.number, team.fetch(element, index.literal(self.offset)))
        if in_one_run:
            return self._runs
        out.add(Barrier())
        self._entry = out.let("entry", team.rank % (1 << (self.entries - 1).bit_length()))
        at = team.place * self.entries + smaller(self._entry, index.literal(self.entries - 1))
        if team.shuffles and team.warps > 4 and len(shared.arrays) > _FEW_VALUES:
            self._scanned = team.shared("scanned_runs", scanner.blank(), self.entries)
            with out.when(team.warp.eq(0)):
                out.assign(self._runs, shared.get(at))
                self._scan_runs()
                with out.when(team.rank < self.entries):
                    self._scanned.put(at, self._runs)
            out.add(Barrier())
        else:
            out.assign(self._runs, shared.get(at))
            out.add(Barrier())
            self._scan_runs()
        return self._runs_up_to(index.literal(0 if scanner.reverse else self.entries - 1))

    def _scan_runs(self) -> None:
        start = self.base + self._entry * self.run
        exists = functools.partial(self._exists, self._entry, self.entries, start, self.run)
        scan_members(self.scanner, self.team, self._runs, self.entries, self.offset, exists)

    def _runs_up_to(self, entry: Expr) -> Values:
        """The element of the runs as far as `entry`, or anything if there is no such run."""
        if not self._scanned:
            return self.team.fetch(self._runs, entry - self._entry)
        at = self.team.place * self.entries + (entry + self.entries) % self.entries
        return [self.out.let("runs", value) for value in self._scanned.get(at)]

    def starts(self, carry: Values) -> Cache:
        """The state before each of the thread's vectors, given that before the tile."""
        out, scanner, team, lanes = self.out, self.scanner, self.team, self.vectors.lanes
        starts = cache(out, carry, "starts", self.vectors.steps)
        with out.assuming(), out.unrolled("part", self.vectors.steps) as part:
            state, entry = scanner.variables("state", carry), part * team.warps + team.warp
            run_start = out.let("run_start", self.base + entry * self.run)
            if self.entries > 1:
                earlier = self._runs_up_to(entry + self.offset)
                with out.when(self._exists(entry, self.entries, run_start, self.run)):
                    out.assign(state, scanner.advance(state, earlier, self.is_first))
            with out.when(self._exists(team.rank, team.width, run_start + team.rank * lanes, lanes)):
                earlier = self._in_warp.get(part)
                out.assign(state, scanner.advance(state, earlier, scanner.opens(run_start, self.run)))
            starts.put(part, state)
        return starts
