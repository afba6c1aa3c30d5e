"""The samplers: each checks its arguments, and starts a chain or lets one go on."""

from __future__ import annotations

import time
from typing import Any

import numpy as np

import tensorc as tc

from . import checks, starting
from .checks import Device
from .clamps import clamps
from .cooling import cooling
from .model import RULES, Model, Snapshot
from .noise import METHODS
from .run import Run, Settings, require_same_model

_SWEEPS = 1000


def sample(
    model: Model,
    temperature: Any,
    sweeps: int = _SWEEPS,
    *,
    replicas: int | None = None,
    method: str = "gibbs",
    seed: int | None = None,
    rule: str = "boltzmann",
    initial: Any = None,
    clamp: Any = None,
    record: int | None = None,
    first_replica: int = 0,
    progress: bool | None = None,
    device: Device = None,
) -> Run:
    """Draw from exp(-E / T) by sweeps of "gibbs" or "metropolis", each of which visits every spin once.

    The temperature, the model's `h`, `initial` and `clamp` may each be given for every replica, along a first axis.
    All samplers take these:

    - `replicas`: the number of independent chains; by default, as many as those are given for, or one.
    - `seed`: by default one is drawn. Replica r's bits depend on the seed and on `first_replica + r` alone.
    - `rule`: "sigmoid" leaves the 2 out of sigmoid(2 f / T), and so samples at the temperature 2 T.
    - `initial`: one state for all replicas, or one for each; by default they are random.
    - `clamp`: spins to hold still, as {site: spin}, or as a state with 0 for the free ones.
    - `record`: note the energy and the magnetisation in `run.history` once in so many sweeps.
    - `progress`: whether a long run shows a bar on stderr; by default, if that is a terminal.
    - `device`: by default that of `initial`, or of a J that was a tensor, or the current one.

    >>> from tensorc import pbit
    >>> pbit.sample(pbit.Model.lattice(4, h=1.0), 0.01, sweeps=50, seed=0, device="reference").states.tolist()
    [[1, 1, 1, 1]]
    """
    snapshot, method = Snapshot(model, initial, device), checks.choice("method", method, METHODS)
    shared = _shared(snapshot, rule, seed, first_replica, clamp, _interval(record))
    settings = Settings("sample", checks.one_each(temperature), method=method, **shared)
    last = checks.count("sweeps", sweeps)
    return starting.driven(starting.started(snapshot, settings, replicas, initial), snapshot, last, progress)


def anneal(
    model: Model,
    sweeps: int | None = None,
    *,
    schedule: Any = None,
    seconds: float | None = None,
    stop: int | None = None,
    replicas: int | None = None,
    method: str = "metropolis",
    seed: int | None = None,
    rule: str = "boltzmann",
    initial: Any = None,
    clamp: Any = None,
    record: int | None = None,
    first_replica: int = 0,
    progress: bool | None = None,
    device: Device = None,
) -> Run:
    """Seek the lowest energy by sweeps at a falling temperature. See `sample` for the other arguments.

    `schedule` is a row of temperatures, which are spread evenly over the sweeps and joined geometrically; so
    `(hot, cold)` will do. Without `sweeps` there is one for each temperature, or 1,000 under the model's own schedule.
    `stop` pauses after so many of them, for `resume` to do the rest. Further sweeps keep the last temperature.

    With `seconds`, the schedule is laid over as many sweeps as fit in that time, but no more than `sweeps`. The clock
    then has a say in the result, which a seed does not repeat. `run.best_states` are the best that any sweep left.
    Given neither `sweeps` nor `schedule`, short trials choose how hot to start, and whether to reheat many times.
    """
    began, budget = time.monotonic(), None if seconds is None else _budget(seconds, stop)
    snapshot, method = Snapshot(model, initial, device), checks.choice("method", method, METHODS)
    shared = _shared(snapshot, rule, seed, first_replica, clamp, _interval(record))
    temperatures = checks.row_each("schedule", cooling(snapshot) * RULES[rule] / 2 if schedule is None else schedule)
    usual = _SWEEPS if schedule is None else temperatures.shape[1]
    planned = checks.count("sweeps", usual if sweeps is None else sweeps)
    settings = Settings("anneal", temperatures, method=method, planned=planned, **shared)
    run = starting.started(snapshot, settings, replicas, initial)
    if budget is not None and planned:
        most, rehearses = None if sweeps is None else planned, sweeps is None and schedule is None
        return starting.driven_until(run, snapshot, began + budget, most, progress, rehearses)
    last = planned if stop is None else min(checks.count("stop", stop), planned)
    return starting.driven(run, snapshot, last, progress)


def temper(
    model: Model,
    temperatures: Any,
    sweeps: int = _SWEEPS,
    *,
    replicas: int | None = None,
    method: str = "gibbs",
    seed: int | None = None,
    rule: str = "boltzmann",
    initial: Any = None,
    clamp: Any = None,
    record: int | None = None,
    first_replica: int = 0,
    progress: bool | None = None,
    device: Device = None,
) -> Run:
    """Replica exchange: a state for each temperature, which may swap with its neighbours after each sweep.

    `run.states[k]` belongs to `temperatures[k]`, and `run.swap_rates[k]` to it and the next. With `replicas`, there
    are so many independent ladders, along a first axis of every result; so there are if `temperatures`, `h` or
    `clamp` has a row for each. See `sample` for the other arguments.
    """
    snapshot, method = Snapshot(model, initial, device), checks.choice("method", method, METHODS)
    rungs, clamp = checks.row_each("temperatures", temperatures), None if clamp is None else clamps(snapshot, clamp)
    is_one = replicas is None and not snapshot.has_replica_axis and max(np.ndim(temperatures), np.ndim(clamp)) < 2
    shared = _shared(snapshot, rule, seed, first_replica, clamp, _interval(record))
    settings = Settings("temper", rungs, method=method, one_ladder=is_one, **shared)
    last = checks.count("sweeps", sweeps)
    return starting.driven(starting.started(snapshot, settings, replicas, initial), snapshot, last, progress)


def gillespie(
    model: Model,
    temperature: Any,
    steps: int | None = None,
    *,
    until: float | None = None,
    replicas: int | None = None,
    seed: int | None = None,
    rule: str = "boltzmann",
    initial: Any = None,
    clamp: Any = None,
    record: float | None = None,
    first_replica: int = 0,
    progress: bool | None = None,
    device: Device = None,
) -> Run:
    """Flip spins in continuous time at the rates of `propensities`, for `steps` events or up to the time `until`.

    Only the states at a fixed time follow exp(-E / T): those after a number of events favour the short-lived.
    `record` is a number of events with `steps`, and a time with `until`. See `sample` for the other arguments.
    """
    snapshot = Snapshot(model, initial, device)
    if (steps is None) == (until is None):
        raise ValueError("gillespie takes either steps= or until=")
    last = checks.count("steps", steps) if until is None else _time("until", until)
    shared = _shared(snapshot, rule, seed, first_replica, clamp, _interval(record, timed=until is not None))
    settings = Settings("gillespie", checks.one_each(temperature), **shared)
    run = starting.started(snapshot, settings, replicas, initial, timed=until is not None)
    return starting.driven(run, snapshot, last, progress)


def resume(
    model: Model,
    run: Run,
    sweeps: int | None = None,
    *,
    steps: int | None = None,
    until: float | None = None,
    progress: bool | None = None,
) -> Run:
    """The run after `sweeps` or `steps` more, or at the time `until`: bit for bit as if it had never stopped."""
    if not isinstance(run, Run):
        raise TypeError(f"resume takes a model and a pbit.Run, not {type(run).__name__}")
    snapshot, settings, first = Snapshot(model, run._held["states"]), run._settings, run._position
    require_same_model(run, snapshot)
    given = [name for name, x in (("sweeps", sweeps), ("steps", steps), ("until", until)) if x is not None]
    allowed = ("steps", "until") if settings.sampler == "gillespie" else ("sweeps",)
    if len(given) != 1 or given[0] not in allowed:
        raise ValueError(f"a run of {settings.sampler} is resumed with {'= or '.join(allowed)}=, and nothing else")
    if isinstance(first, float) != (until is not None):
        if settings.record is not None:
            raise ValueError("a run that records cannot change between steps= and until=")
        first = int(tc.min(run.steps)) if until is None else float(tc.max(run.times))
    last = (
        first + checks.count(given[0], steps if sweeps is None else sweeps) if until is None else _time("until", until)
    )
    if last < first:
        raise ValueError(f"until={last} lies before the time that the run has reached, {first}")
    return starting.driven(Run(settings, run._held, first, run._pages, snapshot), snapshot, last, progress)


def _shared(snapshot: Snapshot, rule: str, seed: Any, first_replica: int, clamp: Any, record: Any) -> dict[str, Any]:
    """The settings that every sampler has."""
    return {
        "rule": checks.choice("rule", rule, tuple(RULES)),
        "seed": checks.seed(seed),
        "first_replica": checks.count("first_replica", first_replica),
        "clamp": None if clamp is None else np.atleast_2d(clamps(snapshot, clamp)),
        "record": record,
    }


def _time(name: str, value: Any) -> float:
    span = checks.real_number(name, value)
    if span < 0:
        raise ValueError(f"{name} must not be negative, and it is {span}")
    return span


def _budget(seconds: Any, stop: int | None) -> float:
    if stop is not None:
        raise ValueError("anneal takes seconds= or stop=, not both: against the clock, no sweep is known beforehand")
    budget = checks.real_number("seconds", seconds)
    if budget <= 0:
        raise ValueError(f"seconds must be positive, not {seconds}")
    return budget


def _interval(record: Any, timed: bool = False) -> float | None:
    if record is None or record is False:
        return None
    interval = _time("record", record) if timed else checks.count("record", record, 1)
    if not interval:
        raise ValueError("record must be a positive time")
    return interval
