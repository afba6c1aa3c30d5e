"""The time of a call once it is compiled and warm, by the host's clock, with calls following each other directly."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Sequence
from typing import Any

import tensorc as tc

from . import data
from .cases import Case
from .contenders import CONTENDERS, Contender
from .results import Failure, Measurement, Timing
from .workloads import WORKLOADS

ROUNDS = 9
ROUND_SECONDS = 0.04


def measure(case: Case, device: str, tiny: bool) -> Measurement | Failure:
    with tc.options(device=device):  # for the workloads that have no input to say where they run
        return _measure(case, device, tiny)


def _measure(case: Case, device: str, tiny: bool) -> Measurement | Failure:
    """Compare the answers, and then let the two take turns."""
    inputs = data.inputs(case)
    contenders = [CONTENDERS[name](device) for name in ("tensorc", case.peer)]
    calls = [contender.bind(WORKLOADS[case.workload], case.size, inputs) for contender in contenders]
    try:
        difference = data.check(
            case, inputs, *(contender.download(call()) for contender, call in zip(contenders, calls))
        )
    except (data.WrongAnswerError, tc.CompileError) as error:  # these leave the process fit for the next case
        return Failure(case, f"{type(error).__name__}: {error}")
    return Measurement(case, *take_turns(contenders, calls, tiny), difference, allocated_bytes(calls[0]))


def take_turns(
    contenders: Sequence[Contender], calls: Sequence[Callable[[], Any]], tiny: bool
) -> tuple[Timing, Timing]:
    """Each goes first in every other round."""
    rounds, round_seconds = (2, 0.001) if tiny else (ROUNDS, ROUND_SECONDS)
    repeats = [math.ceil(round_seconds / _time(contender, call, 2)) for contender, call in zip(contenders, calls)]
    seconds: list[list[float]] = [[], []]
    for number in range(rounds):
        for turn in (number % 2, 1 - number % 2):
            seconds[turn].append(_time(contenders[turn], calls[turn], repeats[turn]))
    return Timing(seconds[0]), Timing(seconds[1])


def allocated_bytes(call: Callable[[], Any]) -> int:
    before = tc.stats().allocated_bytes
    call()
    tc.synchronize()
    return tc.stats().allocated_bytes - before


def _time(contender: Contender, call: Callable[[], Any], repeats: int) -> float:
    call()  # untimed: it wakes this library's threads, while the other's stop spinning
    contender.synchronize()
    start = time.perf_counter()
    for _ in range(repeats):
        call()
    contender.synchronize()
    return (time.perf_counter() - start) / repeats
