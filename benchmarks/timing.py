"""The time of a warm call, by the host's clock, with calls following each other directly."""

from __future__ import annotations

import contextlib
import math
import time
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any, NamedTuple

SLOW_SECONDS = 0.25
"""A call this long needs no other to wake the device, and takes few rounds."""
FAR_BEHIND = 2
"""A peer that takes this many times as long as another cannot decide a ratio, and takes few rounds too."""
FEW = 3
_SETTLING_SECONDS = 0.3


class Schedule(NamedTuple):
    rounds: int
    seconds: float
    """The least that one contender's turn lasts."""


TINY, USUAL, CAREFUL = Schedule(2, 0.001), Schedule(9, 0.03), Schedule(15, 0.03)

Turn = Callable[[int, bool], float | None]
"""Takes a number of calls and whether to wake the device first. Gives the seconds of one, or None if it has failed."""


def turn(call: Callable[[], Any], synchronize: Callable[[], None], repeats: int, wake: bool) -> float:
    if wake:
        call()
    synchronize()
    start = time.perf_counter()
    for _ in range(repeats):
        call()
    synchronize()
    seconds = (time.perf_counter() - start) / repeats
    settle()
    return seconds


def settle() -> None:
    """Wait for this process's threads to stop spinning, as they would take cores from the next contender."""
    deadline = time.perf_counter() + _SETTLING_SECONDS
    with contextlib.suppress(OSError):
        while time.perf_counter() < deadline:
            states = [path.read_bytes().rpartition(b") ")[2][:1] for path in Path("/proc/self/task").glob("*/stat")]
            if states.count(b"R") <= 1:
                return
            time.sleep(0.002)


def take_turns(turns: Mapping[str, Turn], schedule: Schedule, wanted: Collection[str] = ()) -> dict[str, list[float]]:
    """The seconds of a call in each round. The order is reversed from one round to the next.

    The first contender is the one that the others are measured against. It and the `wanted` are never far behind.
    """
    probes = {name: seconds for name, each in turns.items() if (seconds := _probe(each, schedule))}
    subject = next(iter(turns))
    best = min((seconds for name, seconds in probes.items() if name != subject), default=math.inf)
    rounds, times = {}, {}
    for name, seconds in probes.items():
        behind, slow = name not in (subject, *wanted) and seconds > FAR_BEHIND * best, seconds > SLOW_SECONDS
        rounds[name] = 0 if behind and slow else FEW if behind or slow else schedule.rounds
        times[name] = [] if rounds[name] else [seconds]
    for number in range(schedule.rounds):
        for name in [name for name in times if number < rounds[name]][:: -1 if number % 2 else 1]:
            if taken := turns[name](math.ceil(schedule.seconds / probes[name]), probes[name] < SLOW_SECONDS):
                times[name].append(taken)
            else:
                del times[name]
    return times


def _probe(each: Turn, schedule: Schedule) -> float | None:
    """About how long a call takes. One short call would show only the wait for the device."""
    once = each(1, False)
    if once is None or once > SLOW_SECONDS:
        return once
    again = each(math.ceil(schedule.seconds / once / 3), False)
    return again and min(once, again)
