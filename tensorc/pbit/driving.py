"""Runs a chain for all replicas, with its records and its progress bar. Where it pauses changes no result."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

import tensorc as tc

from .chains import Chain, Conditions, Held
from .pages import Page, extended
from .progress import Bar

_LONGEST_PAGE = 1024
_PAGE_ELEMENTS = 1 << 20


@tc.jit
def replica_keys(seed: int, first_replica: int, replicas: int) -> tc.Tensor:
    keys: tc.Tensor = tc.vmap(tc.random.fold_in, (None, 0))(tc.random.key(seed), tc.arange(replicas) + first_replica)
    return keys


def of_replicas(chain: Chain, rows: Any) -> Chain:
    """The chain for a slice of the replicas, or at an index, for one."""
    shared = slice(None) if isinstance(rows, slice) else 0
    own = (None if x is None else x[rows if len(x) > 1 else shared] for x in chain.conditions)
    return chain._replace(conditions=Conditions(*own))  # type: ignore[arg-type]


def _each_replica(function: Callable[..., Any], chain: Chain, *rows: Any) -> Any:
    """`function` of each replica's own chain, and of its part of `rows`."""
    differing = {name: x for name, x in chain.conditions._asdict().items() if x is not None and len(x) > 1}
    shared = of_replicas(chain, 0).conditions
    return tc.vmap(lambda own, *row: function(chain._replace(conditions=shared._replace(**own)), *row))(
        differing, *rows
    )


@tc.jit
def begun(chain: Chain, keys: tc.Tensor, shape: tuple[int, ...], initial: tc.Tensor | None) -> Any:
    """Replicas that each hold states of this shape: `initial`, or else random ones."""
    if initial is None:
        is_up = tc.vmap(lambda key: tc.random.bernoulli(tc.random.split(key, 1)[0], shape=shape))(keys)
    else:
        is_up = tc.broadcast_to(initial > 0, (len(keys), *shape))

    def replica(chain: Chain, states: tc.Tensor) -> Held:
        clamp = chain.conditions.clamp
        return chain.begun(states if clamp is None else tc.where(clamp == 0, states, clamp))

    return _each_replica(replica, chain, tc.where(is_up, 1, -1).astype(tc.int8))


@tc.jit
def _advanced(chain: Chain, keys: tc.Tensor, held: Held, first: Any, last: Any) -> Any:
    def replica(chain: Chain, key: tc.Tensor, own: Held) -> Held:
        return chain.packed(chain.advanced(chain.unpacked(own), key, first, last))

    return _each_replica(replica, chain, keys, held)


@tc.jit
def _recorded(
    chain: Chain, keys: tc.Tensor, held: Held, span: tuple[Any, Any], every: Any, done: int, count: int, slots: int
) -> Any:
    """Advance through `count` multiples of `every` after the first `done`, measuring at each, and on to the end."""
    first, last = span
    unit = held["clock"].dtype if getattr(chain, "timed", False) else tc.int64

    def replica(chain: Chain, key: tc.Tensor, own: Held) -> Any:
        def interval(number: tc.Tensor, carried: Any) -> Any:
            start, stop = (tc.clip((done + number + end).astype(unit) * every, first, last) for end in (0, 1))
            state = chain.advanced(carried[0], key, start, tc.where(number < count, stop, last))
            found = chain.measured(state)
            return state, {name: tc.scatter(log, number, found[name], mode="drop") for name, log in carried[1].items()}

        state = chain.unpacked(own)
        logs = {name: tc.zeros((slots, *x.shape), dtype=x.dtype) for name, x in chain.measured(state).items()}
        state, logs = tc.fori_loop(0, count + 1, interval, (state, logs))
        return chain.packed(state), logs

    return _each_replica(replica, chain, keys, held)


class Interrupted(KeyboardInterrupt):
    """Its arguments are the position that `drive` had reached, and what it would have returned there."""


@tc.errstate(all="ignore")  # rates and waiting times may be zero or infinite
def drive(
    chain: Chain, keys: tc.Tensor, held: Held, first: Any, last: Any, every: Any, bar: Bar | None
) -> tuple[Held, list[Page]]:
    """Go from the position `first` to `last`, with a record at each multiple of `every`."""
    pages: list[Page] = []
    slots = max(min(_PAGE_ELEMENTS * held["states"].shape[-1] // held["states"].size, _LONGEST_PAGE), 1)
    reached = first, held, pages
    try:
        while first < last:
            stop = min(first + bar.stride, last) if bar else last
            if every is None:
                held = _advanced(chain, keys, held, first, stop)
            else:
                done = _multiples(first, every)
                stop = min(stop, (done + slots) * every)
                count = _multiples(stop, every) - done
                held, logs = _recorded(chain, keys, held, (first, stop), every, done, count, slots)
                if count:
                    pages = extended(pages, [(logs, count)])
            reached = stop, held, pages
            if bar and stop < last:
                bar.reach(stop, stop - first)
            first = stop
    except KeyboardInterrupt:
        raise Interrupted(*reached) from None
    finally:
        if bar:
            bar.erase()
    return held, pages


Driver = Callable[..., tuple[Held, list[Page]]]
driver: ContextVar[Driver] = ContextVar("pbit_driver", default=drive)


@contextlib.contextmanager
def replaced(other: Driver) -> Iterator[None]:
    """Let the samplers call something else in the place of `drive`, such as what shares a run among processes."""
    token = driver.set(other)
    try:
        yield
    finally:
        driver.reset(token)


def _multiples(position: Any, every: Any) -> int:
    """How many multiples of `every` a position has reached. A time of 0.3 has reached three tenths."""
    return int(position // every if isinstance(every, int) else position / every * (1 + 1e-12))
