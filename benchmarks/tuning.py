"""How much `tune=True` gains: the default schedules' time over the tuned ones', with nothing on record at the start."""

from __future__ import annotations

import contextvars
import functools
import logging
import logging.handlers
import math
import statistics
import tempfile
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

import tensorc as tc
from tensorc.runtime.autotune.validate import disagreement
from tensorc.runtime.debug import quantity

from . import data, machine, sampling, timing
from .cases import GROUPS, Case
from .contenders import Tensorc
from .worker import Worker, describe
from .workloads import WORKLOADS

TARGET = 1.15
_LEFT_OUT = ("call", "ten_lazy_ops", "import", "anneal", *GROUPS["cliffs"])
"""Three time Python and no kernel, and the samplers' rows search for a number of sweeps."""
_ROW = "{:16} {:20} {:>10} {:>10} {:>7} {:>10}"


class Gain(NamedTuple):
    default: float
    tuned: float
    tuning: float
    """The seconds that the first tuned call took."""
    changes: list[str]


def choose(cases: Sequence[Case], every_size: bool) -> list[Case]:
    """Each workload at its largest size, unless `every_size` is wanted."""
    own = [case for case in cases if not case.cold and case.workload not in _LEFT_OUT]
    by_size = {
        (case.workload, case.dtype, case.size if every_size else ()): case for case in sorted(own, key=_elements)
    }
    return [case for case in own if case in by_size.values()]


def _elements(case: Case) -> int:
    return math.prod(case.size)


def measure(case: Case, device: str, tiny: bool) -> Gain:
    contexts = []
    for tune in (False, True):
        with tc.options(device=device, tune=tune):
            contexts.append(contextvars.copy_context())
    contender = Tensorc(device)
    contender.use(case.dtype)
    call = contexts[0].run(_bind, case, contender, tiny)
    default, tuned = (functools.partial(context.run, call) for context in contexts)
    log, heard = logging.getLogger("tensorc"), logging.handlers.BufferingHandler(1000)
    log.setLevel(logging.INFO)
    log.addHandler(heard)
    try:
        expected, started = contender.download(default()), time.perf_counter()
        found = contender.download(tuned())
        seconds = time.perf_counter() - started
    finally:
        log.removeHandler(heard)
    if case.workload not in sampling.CHAINS:  # one rounding sends a chain another way
        _require_same(found, expected, data.tolerance(case) if WORKLOADS[case.workload].slack > 1 else None)
    calls = {"default": default, "tuned": tuned}
    turns = {name: functools.partial(timing.turn, call, contender.synchronize) for name, call in calls.items()}
    medians = map(statistics.median, timing.take_turns(turns, timing.TINY if tiny else timing.USUAL).values())
    changes = [record.getMessage() for record in heard.buffer if record.levelno == logging.INFO]
    return Gain(*medians, seconds, changes)


def _bind(case: Case, contender: Tensorc, tiny: bool) -> Callable[[], Any]:
    if case.workload not in sampling.CHAINS:
        return contender.bind(WORKLOADS[case.workload], case.size, data.inputs(case))
    chain = sampling.CHAINS[case.workload]
    run = chain.samplers["tensorc"](contender, chain.problem(*case.size))
    return functools.partial(run, chain.steps // (50 if tiny else 4), 0)


def _require_same(found: Any, expected: Any, tolerance: float | None) -> None:
    for ours, theirs in zip(found, expected) if isinstance(found, tuple) else [(found, expected)]:
        if (at := disagreement(np.asarray(ours), np.asarray(theirs), tolerance)) is not None:
            raise data.WrongAnswerError(f"at {at} the tuned kernels gave {ours.flat[at]}, and not {theirs.flat[at]}")


def main(cases: Sequence[Case], device: str, tiny: bool, timeout: float, every_size: bool) -> int:
    """Print a row for each case, and their geometric mean. It returns 1 if a row failed."""
    chosen, ratios = choose(cases, every_size), []
    if not chosen:
        raise SystemExit(
            f"--tuning leaves out the first calls, {', '.join(_LEFT_OUT)}, and {device} has no other of these"
        )
    with tempfile.TemporaryDirectory() as folder, Worker(timeout, {"TENSORC_CACHE_DIR": folder}) as worker:
        try:
            facts = worker.call(machine.describe, device)
        except Exception as error:
            raise SystemExit(f"the benchmarks cannot start: {error}") from None
        print(*(f"{name}: {fact}" for name, fact in facts.items()), "", sep="\n")
        print(_ROW.format("workload", "size", "default", "tuned", "ratio", "tuning"), flush=True)
        for case in chosen:
            size = case.shape
            try:
                gain = worker.call(measure, case, device, tiny)
            except Exception as error:
                print(f"{case.name:16} {size:20} FAILED {describe(error)}", flush=True)
                continue
            ratios.append(gain.default / gain.tuned)
            default, tuned, tuning = (quantity(seconds, "s") for seconds in gain[:3])
            row = _ROW.format(case.name, size, default, tuned, f"{ratios[-1]:.2f}", tuning)
            print(row, *gain.changes, sep="\n    ", flush=True)
    if ratios:
        mean = statistics.geometric_mean(ratios)
        print(f"\nDefault over tuned, geometric mean of {len(ratios)}: {mean:.3f}. The aim is at most {TARGET}.")
    return int(len(ratios) < len(chosen))
