"""Annealing against the clock: the schedule is laid over as many sweeps as the time has room for."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import TypeVar

from .progress import Bar

R = TypeVar("R")
_TRIAL_SHARE, _LONGEST_TRIAL = 0.01, 0.1
_SLICES, _LONGEST_SLICE = 12, 0.25
_MOST_SWEEPS = 2**50


def within(
    deadline: float, most: int | None, run: R, advanced: Callable[[R, int, int], R], fit: Callable[[int], R], bar: Bar
) -> R:
    """`advanced(run, planned, last)` goes on to the sweep `last` of a schedule of `planned`, and waits for that.

    `fit(sweeps)` gives the run to start from, once it is known about how many there is time for.
    The plan is made again after each slice, from the pace so far, so that it ends on time though the pace changes.
    Compiling counts, but never takes more than half the time from the sweeps.
    """
    seconds, most = deadline - time.monotonic(), _MOST_SWEEPS if most is None else most
    advanced(run, 1, 1)
    deadline = max(deadline, time.monotonic() + seconds / 2)
    pace = _trial(run, advanced, min(seconds * _TRIAL_SHARE, _LONGEST_TRIAL), most)
    run = fit(min(int((deadline - time.monotonic()) * pace), most))
    done, planned, began = 0, most, time.monotonic()
    slice_seconds = min((deadline - began) / _SLICES, _LONGEST_SLICE)
    try:
        while done < planned:
            before = time.monotonic()
            planned = min(done + max(int((deadline - before) * pace), 1), most)
            last = min(done + max(int(slice_seconds * pace), 1), planned)
            run, moved, done = advanced(run, planned, last), last - done, last
            now = time.monotonic()
            pace = done / max(now - began, 1e-6)
            bar.show(done / planned, (planned - done) * (now - before) / moved)
    finally:
        bar.erase()
    return run


def _trial(run: R, advanced: Callable[[R, int, int], R], seconds: float, most: int) -> float:
    """The sweeps in a second, from runs that are thrown away."""
    sweeps = 1
    while True:
        began = time.monotonic()
        advanced(run, sweeps, sweeps)
        taken = max(time.monotonic() - began, 1e-6)
        if taken >= seconds / 2 or sweeps >= most:
            return sweeps / taken
        sweeps *= 3
