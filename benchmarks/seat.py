"""What happens in a library's own process. It holds one case at a time, and the arena calls these steps in order."""

from __future__ import annotations

import functools
import pickle
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from . import data, sampling, timing
from .cases import Case
from .contenders import CONTENDERS, Contender
from .workloads import WORKLOADS


@dataclass
class Entry:
    contender: Contender
    call: Callable[[], Any]
    find_answer: Callable[[], Any]
    compare: Callable[[Any, Any], float]
    """Takes tensorc's answer and this library's. Gives their difference, or raises."""


_held: list[Entry] = []


@functools.cache
def _contender(name: str, device: str) -> Contender:
    return CONTENDERS[name](device)


def start(name: str, device: str) -> None:
    """Raises unless the library and its device work."""
    contender = _contender(name, device)
    contender.download(contender.upload(np.ones(1, np.float32)))
    contender.synchronize()


def enter(name: str, device: str, case: Case, tiny: bool) -> None:
    """Make the inputs, and put them on the device."""
    _held.clear()
    contender = _contender(name, device)
    contender.use(case.dtype)
    if chain := sampling.CHAINS.get(case.workload):
        entrant, steps = sampling.Entrant(contender, chain.samplers, chain.problem(*case.size)), chain.length(tiny)
        call = functools.partial(entrant.run, steps, 0)
        _held.append(Entry(contender, call, lambda: entrant.statistics(steps), sampling.compare_means))
    else:
        inputs = data.inputs(case)
        call = contender.bind(WORKLOADS[case.workload], case.size, inputs)
        compare = functools.partial(data.check, case, inputs)
        _held.append(Entry(contender, call, lambda: contender.download(call()), compare))
    contender.synchronize()


def first_call() -> float:
    (entry,) = _held
    started = time.perf_counter()
    entry.call()
    entry.contender.synchronize()
    return time.perf_counter() - started


def answer(file: Path, is_subject: bool) -> float:
    """tensorc writes the answer of its second call to the file, and a peer gives the difference from its own."""
    (entry,) = _held
    own = entry.find_answer()
    timing.settle()
    with file.open("wb" if is_subject else "rb") as stream:
        if not is_subject:
            return entry.compare(pickle.load(stream), own)
        pickle.dump(own, stream, protocol=5)
    return 0.0


def turn(repeats: int, wake: bool) -> float:
    (entry,) = _held
    return timing.turn(entry.call, entry.contender.synchronize, repeats, wake)


def leave() -> int | None:
    """The peak memory of a call. It is found last, as finding it empties the library's pools."""
    entry = _held.pop()
    peak = entry.contender.peak_bytes(entry.call)
    entry.contender.synchronize()
    return peak
