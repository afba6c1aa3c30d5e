"""Gillespie's algorithm for one replica: an event waits, picks a spin by its rate, flips it and mends the fields.

The sites lie in blocks under a tree of the rates' sums, and padding has a spin of 0. A sum is always computed anew from
its terms, so the tree does not drift. The sizes here depend on n alone, as saved runs hold the sums.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import tensorc as tc

from .chains import Conditions, Held
from .checks import Device
from .couplings import Couplings, Dense, Rows
from .model import listed
from .tensors import at, widest_float

_FROZEN = 80.0
"""A rate below exp(-80) counts as 0, before float32 runs out."""
_STREAM = 3
"""The third word of Philox's counter starts here: `tc.random` uses those below."""
_LARGEST_FAN = 64


class State(NamedTuple):
    spins: tc.Tensor
    fields: tc.Tensor
    sums: tuple[tc.Tensor, ...]
    """The levels of the tree, from the blocks' up."""
    clock: tc.Tensor
    """The time of the last event."""
    steps: tc.Tensor
    lag: tuple[tc.Tensor, ...] = ()
    """On a device without float64, what rounding has kept off the clock."""


class Kinetics(NamedTuple):
    gain: tc.Tensor
    free: tc.Tensor | None

    def rates(self, spins: tc.Tensor, fields: tc.Tensor, blocks: tc.Tensor | None = None) -> tc.Tensor:
        """The flip rates in some blocks, or in all."""
        free = None if self.free is None else _laid_out(self.free, spins.shape)
        if blocks is not None:
            spins, fields, free = at(spins, blocks), at(fields, blocks), None if free is None else at(free, blocks)
        with tc.options(math="fast"):
            cost = self.gain * spins * fields.astype(tc.float32)
            moves = (cost < _FROZEN) & (spins != 0)
            rates = 1 / (1 + tc.exp(cost))
        return tc.where(moves if free is None else moves & free, rates, 0)


class DenseEvents(NamedTuple):
    """One pass adds a row of J to the fields and sums the rates. Now and then it sheds the rounding of those adds."""

    rows: tc.Tensor
    """J, as (n, blocks, width)."""

    @property
    def shape(self) -> tuple[int, ...]:
        """The branching at each level of the tree, from its root down to the sites."""
        return self.rows.shape[1:]

    def fields(self, h: tc.Tensor, states: tc.Tensor) -> tc.Tensor:
        n = len(states)
        return h + tc.matmul(states.astype(h.dtype), self.rows.reshape(n, -1))[:n]

    def flipped(self, state: State, site: tc.Tensor, kinetics: Kinetics) -> State:
        spins, change = _flipped(state.spins, site)
        fields = state.fields + change * at(self.rows, site)
        return state._replace(spins=spins, fields=fields, sums=(tc.sum(kinetics.rates(spins, fields), axis=1),))

    def refreshed(self, state: State, h: tc.Tensor) -> State:
        n = len(self.rows)
        start = _laid_out(tc.broadcast_to(h, (n,)), self.shape)

        def add(site: tc.Tensor, fields: tc.Tensor) -> tc.Tensor:
            return tc.where(site == 0, start, fields) + at(state.spins.ravel(), site) * at(self.rows, site)

        return state._replace(fields=tc.fori_loop(0, tc.where(_is_stale(state, n), n, 0), add, state.fields))


class SparseEvents(NamedTuple):
    """Only the neighbours' blocks are summed again, `piece` at a time. Fields in float64 do not drift."""

    J: Rows
    piece: int

    @property
    def shape(self) -> tuple[int, ...]:
        n, depth = len(self.J.starts) - 1, 2
        while _LARGEST_FAN**depth < n:
            depth += 1
        fan = next(fan for fan in (4, 8, 16, 32, _LARGEST_FAN) if fan**depth >= n)
        return (-(-n // fan ** (depth - 1)), *(fan,) * (depth - 1))

    def fields(self, h: tc.Tensor, states: tc.Tensor) -> tc.Tensor:
        return h + self.J.products(states.astype(widest_float(states.device)), tc.arange(len(states)))

    def flipped(self, state: State, site: tc.Tensor, kinetics: Kinetics) -> State:
        spins, change = _flipped(state.spins, site)
        site, piece, fan = tc.maximum(site, 0).astype(tc.uint32), int(self.piece), self.shape[-1]
        start, stop = at(self.J.starts, site), at(self.J.starts, site + 1)

        def mend(number: tc.Tensor, mended: Any) -> Any:
            """The places past the row's end stand for the flipped site, whose own rate has changed."""
            fields, sums = mended[0].ravel(), list(mended[1])
            entries = start + number.astype(tc.uint32) * piece + tc.arange(piece, dtype=tc.uint32)
            nodes = tc.where(entries < stop, at(self.J.columns, entries), site)
            changes = tc.where(entries < stop, change * at(self.J.values, entries), 0)
            fields = _assigned(fields, nodes, at(fields, nodes) + changes).reshape(spins.shape)
            for level in range(len(sums)):
                nodes = nodes // fan
                terms = at(sums[level - 1].reshape(-1, fan), nodes) if level else kinetics.rates(spins, fields, nodes)
                sums[level] = _assigned(sums[level], nodes, tc.sum(terms, axis=1))
            return fields, tuple(sums)

        fields, sums = tc.fori_loop(0, (stop - start) // piece + 1, mend, (state.fields, state.sums))
        return state._replace(spins=spins, fields=fields, sums=sums)

    def refreshed(self, state: State, h: tc.Tensor) -> State:
        if state.fields.dtype is tc.float64:
            return state
        n = len(self.J.starts) - 1

        def anew(_: tc.Tensor, fields: tc.Tensor) -> tc.Tensor:
            return _laid_out(h + self.J.products(state.spins.ravel(), tc.arange(n)), fields.shape)

        return state._replace(fields=tc.fori_loop(0, tc.where(_is_stale(state, n), 1, 0), anew, state.fields))


def _is_stale(state: State, n: int) -> tc.Tensor:
    """Whether it is time to compute float32 fields anew."""
    period = max(1 << (32 * n).bit_length(), 1024)
    return state.steps & (period - 1) == period - 1


def events(J: Couplings, device: Device, dtype: tc.DType) -> DenseEvents | SparseEvents:
    graph = listed(J)
    exact = dtype is tc.float64
    if isinstance(graph, Dense):
        return graph.kept(
            ("events", device.name, exact), lambda: DenseEvents(_in_blocks(graph.operator(device, exact).values))
        )
    usual = len(graph.columns) // graph.n + 2
    return SparseEvents(
        graph.operator(device, exact), min(1 << usual.bit_length(), 32) if device.capabilities.gpu else 1
    )


@tc.jit
def _in_blocks(J: tc.Tensor) -> tc.Tensor:
    n = len(J)
    unit = 32 if n > 256 else 4
    width = max(-(-math.isqrt(n) // unit), 1) * unit
    return tc.pad(J, ((0, 0), (0, -n % width))).reshape(n, -1, width)


class Gillespie(NamedTuple):
    """Its positions are counts of events, or where it is `timed`, times."""

    events: DenseEvents | SparseEvents
    conditions: Conditions
    n: int
    timed: bool

    @property
    def h(self) -> tc.Tensor:
        return self.conditions.h

    @property
    def kinetics(self) -> Kinetics:
        return Kinetics(self.conditions.gains[0], self.conditions.free)

    @property
    def blocks(self) -> tuple[int, int]:
        return math.prod(self.events.shape[:-1]), self.events.shape[-1]

    def begun(self, states: tc.Tensor) -> Held:
        spins, fields = (_laid_out(x, self.blocks) for x in (states, self.events.fields(self.h, states)))
        sums = [tc.sum(self.kinetics.rates(spins.astype(tc.float32), fields), axis=1)]
        for fan in self.events.shape[-2:0:-1]:
            sums.append(tc.sum(sums[-1].reshape(-1, fan), axis=1))
        clock = tc.asarray(0, widest_float(states.device))
        lag = () if clock.dtype is tc.float64 else (clock,)
        return self.packed(State(spins, fields, tuple(sums), clock, tc.asarray(0, tc.int64), lag))

    def unpacked(self, held: Held) -> State:
        fields = held["fields"].astype(tc.result_type(held["fields"], self.h))
        spins, fields = (_laid_out(x, self.blocks) for x in (held["states"].astype(tc.float32), fields))
        sums = tuple(held[f"sums{level}"] for level in range(len(self.events.shape) - 1))
        return State(spins, fields, sums, held["clock"], held["steps"], (held["lag"],) if "lag" in held else ())

    def packed(self, state: State) -> Held:
        spins, fields = (x.ravel()[: int(self.n)] for x in (state.spins, state.fields))
        sums = {f"sums{level}": x for level, x in enumerate(state.sums)} | dict(zip(["lag"], state.lag))
        return {"states": spins.astype(tc.int8), "fields": fields, "clock": state.clock, "steps": state.steps, **sums}

    def advanced(self, state: State, key: tc.Tensor, first: Any, last: Any) -> Any:
        """The event that falls past the last time is left undone. Its draws are the same when the run goes on."""
        if self.timed:
            return tc.while_loop(lambda state: self._due(state, key) <= last, lambda x: self._event(x, key), state)
        return tc.fori_loop(first, last, lambda _, state: self._event(state, key), state)

    def measured(self, state: State) -> Held:
        spins, h = state.spins, _laid_out(tc.broadcast_to(self.h, (int(self.n),)), self.blocks)
        wide = state.clock.dtype
        energy = -tc.sum(spins * (state.fields.astype(wide) + h)) / 2
        found = {"energies": energy, "totals": tc.sum(spins, dtype=wide)}
        if self.timed:
            return found
        return {**found, "times": state.clock, "weights": 1 / tc.sum(state.sums[-1], dtype=wide)}

    def _due(self, state: State, key: tc.Tensor) -> tc.Tensor:
        """The time of the next event, which in a frozen state is infinite."""
        return state.clock + self._wait(state, key)

    def _wait(self, state: State, key: tc.Tensor) -> tc.Tensor:
        total, draw = tc.sum(state.sums[-1]), (_word(key, state.steps, 0).astype(tc.float32) + 0.5) * 2.0**-32
        return sum(state.lag, tc.where(total > 0, -tc.log(draw) / total, tc.inf))

    def _event(self, state: State, key: tc.Tensor) -> State:
        state = self.events.refreshed(state, self.h)
        after = self.events.flipped(state, self._picked(state, key), self.kinetics)
        wait, clock = self._wait(state, key), self._due(state, key)
        lag = tuple(tc.where(clock < tc.inf, wait - (clock - state.clock), 0) for _ in state.lag)
        return after._replace(clock=clock, steps=state.steps + 1, lag=lag)

    def _picked(self, state: State, key: tc.Tensor) -> tc.Tensor:
        """A site, or a negative number if none can flip. Each level has a draw of its own, so no bits run out."""
        node, total, sums = tc.asarray(0, tc.int32), tc.sum(state.sums[-1]), state.sums[::-1]
        for level, fan in enumerate(self.events.shape):
            if level < len(sums):
                weights = at(sums[level].reshape(-1, fan), node) if level else sums[0]
            else:
                weights = self.kinetics.rates(state.spins, state.fields, node)
            target = (_word(key, state.steps, level + 1) >> 8).astype(tc.int32).astype(tc.float32) * 2.0**-24 * total
            is_passed = (weights > 0) & (tc.cumsum(weights) - weights <= target)
            child = tc.max(tc.where(is_passed, tc.arange(fan, dtype=tc.int32), -1))
            node = tc.where(child < 0, -1, node * fan + child)
            total = at(sums[level], node) if level < len(sums) else total
        return node


def _word(key: tc.Tensor, step: tc.Tensor, number: int) -> tc.Tensor:
    """One of an event's random words."""
    low, high = (x.astype(tc.uint32) for x in (step, step >> 32))
    word: tc.Tensor = tc.random.philox(key, low, high, _STREAM + number // 4, 0)[number % 4]
    return word


def _flipped(spins: tc.Tensor, site: tc.Tensor) -> tuple[tc.Tensor, tc.Tensor]:
    """The spins after a flip, and that spin's change. A negative site changes nothing."""
    new = -at(spins.ravel(), site)
    return _assigned(spins.ravel(), site[None], new[None]).reshape(spins.shape), tc.where(site < 0, 0, 2 * new)


def _assigned(x: tc.Tensor, places: tc.Tensor, values: tc.Tensor) -> tc.Tensor:
    return tc.scatter(x, places, values, unique=True, mode="drop")


def _laid_out(row: tc.Tensor, shape: tuple[int, ...]) -> tc.Tensor:
    return tc.pad(row, (0, math.prod(shape) - len(row))).reshape(shape)
