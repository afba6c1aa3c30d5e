"""The samplers: each checks its arguments, and starts a chain or lets one go on."""

from __future__ import annotations

import dataclasses
import operator
import secrets
from collections.abc import Mapping
from typing import Any

import numpy as np

import tensorc as tc

from . import chains, checks, driving
from .chains import Chain, Held
from .checks import Array, Device
from .cooling import cooling
from .events import Gillespie, Kinetics, events
from .model import RULES, Model, Snapshot, gains, one_temperature
from .pages import Page, extended
from .progress import Bar
from .run import Run, Settings, require_same_model
from .sweeps import METHODS, sweeper
from .tensors import send

_SWEEPS = 1000
_ATTEMPTED = {"sample": 0.9, "temper": 0.9, "anneal": 0.98}
"""Skipping more of Metropolis's moves mixes a ring sooner, and skipping fewer finds lower energies."""


def sample(
    model: Model,
    temperature: float,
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

    All samplers take these:

    - `replicas`: the number of independent chains; by default, as many as `initial` has, or one.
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
    settings = Settings("sample", one_temperature(temperature)[None], method=method, **shared)
    return _started(snapshot, settings, replicas, initial, checks.count("sweeps", sweeps), progress)


def anneal(
    model: Model,
    sweeps: int | None = None,
    *,
    schedule: Any = None,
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
    """
    snapshot, method = Snapshot(model, initial, device), checks.choice("method", method, METHODS)
    shared = _shared(snapshot, rule, seed, first_replica, clamp, _interval(record))
    temperatures = cooling(snapshot) * RULES[rule] / 2 if schedule is None else _row("schedule", schedule)
    usual = _SWEEPS if schedule is None else len(temperatures)
    planned = checks.count("sweeps", usual if sweeps is None else sweeps)
    settings = Settings("anneal", temperatures, method=method, planned=planned, **shared)
    last = planned if stop is None else min(checks.count("stop", stop), planned)
    return _started(snapshot, settings, replicas, initial, last, progress)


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
    are so many independent ladders, along a first axis of every result. See `sample` for the other arguments.
    """
    snapshot, method = Snapshot(model, initial, device), checks.choice("method", method, METHODS)
    shared = _shared(snapshot, rule, seed, first_replica, clamp, _interval(record))
    settings = Settings("temper", _row("temperatures", temperatures), method=method, **shared)
    return _started(snapshot, settings, replicas, initial, checks.count("sweeps", sweeps), progress)


def gillespie(
    model: Model,
    temperature: float,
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
    settings = Settings("gillespie", one_temperature(temperature)[None], **shared)
    return _started(snapshot, settings, replicas, initial, last, progress)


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
    chain, _ = _chain(snapshot, settings, timed=until is not None)
    keys = _keys(snapshot, settings, len(run._held["states"]))
    return _driven(Run(settings, run._held, first, run._pages, snapshot), snapshot, chain, keys, last, progress)


def _started(snapshot: Snapshot, settings: Settings, replicas: Any, initial: Any, last: Any, progress: Any) -> Run:
    shape = (len(settings.temperatures), snapshot.n) if settings.sampler == "temper" else (snapshot.n,)
    batch: tuple[int, ...] = ()
    if initial is not None:
        initial, batch = snapshot.rows("initial", initial)
        initial = initial.reshape(*batch, snapshot.n)
    if replicas is None and len(batch) < len(shape):
        settings, replicas = dataclasses.replace(settings, one_ladder=len(shape) > 1), 1
    wanted = (checks.count("replicas", batch[0] if replicas is None else replicas, 1), *shape[:-1])
    if len(batch) > len(wanted) or any(given not in (1, size) for given, size in zip(batch[::-1], wanted[::-1])):
        raise ValueError(f"initial has the shape {initial.shape}, and the run's states have {(*wanted, snapshot.n)}")
    chain, clamp = _chain(snapshot, settings, timed=isinstance(last, float))
    keys = _keys(snapshot, settings, wanted[0])
    held, first = driving.begun(chain, keys, shape, initial, clamp), type(last)(0)
    return _driven(Run(settings, held, first, [], snapshot), snapshot, chain, keys, last, progress)


def _driven(run: Run, snapshot: Snapshot, chain: Chain, keys: tc.Tensor, last: Any, progress: bool | None) -> Run:
    """The run at the position `last`. A Ctrl-C carries it as far as it got, unless other processes share it."""
    settings, drive = run._settings, driving.driver.get()

    def continued(position: Any, held: Held, pages: list[Page]) -> Run:
        return Run(settings, held, position, extended(run._pages, pages), snapshot)

    bar = Bar(settings.sampler, run._position, last, run._held["states"], progress)
    try:
        return continued(last, *drive(chain, keys, run._held, run._position, last, settings.record, bar))
    except driving.Interrupted as reached:
        error: Any = KeyboardInterrupt()
        if drive is driving.drive:
            error.run = continued(*reached.args)
            error.add_note(f"This exception's .run is a {error.run!r}, which pbit.resume goes on from.")
        raise error from None


def _keys(snapshot: Snapshot, settings: Settings, replicas: int) -> tc.Tensor:
    with tc.options(device=snapshot.device):
        keys: tc.Tensor = driving.replica_keys(settings.seed, settings.first_replica, replicas)
    return keys


def _chain(snapshot: Snapshot, settings: Settings, timed: bool) -> tuple[Chain, tc.Tensor | None]:
    """The chain, and the clamp on its device."""
    dtype = snapshot.field_dtype(settings.temperatures, settings.sampler == "anneal")
    device, h, gain = snapshot.device, snapshot.fields(dtype), gains(settings.temperatures, settings.rule)
    clamp = None if settings.clamp is None else send(settings.clamp, np.int8, device)
    if settings.method is None:
        kinetics = Kinetics(float(gain[0]), None if clamp is None else clamp == 0)
        return Gillespie(events(snapshot.J, device, dtype), kinetics, h, snapshot.n, timed), clamp
    attempted = _ATTEMPTED[settings.sampler]
    system = chains.System(sweeper(snapshot.J, device, dtype), h, clamp, settings.method, attempted, snapshot.wide)
    if settings.sampler == "temper":
        return chains.Tempering(system, send(gain, snapshot.wide.name, device)), clamp
    return chains.Sweeping(system, chains.schedule(gain, settings.planned, device)), clamp


def _shared(snapshot: Snapshot, rule: str, seed: Any, first_replica: int, clamp: Any, record: Any) -> dict[str, Any]:
    """The settings that every sampler has."""
    return {
        "rule": checks.choice("rule", rule, tuple(RULES)),
        "seed": _seed(seed),
        "first_replica": checks.count("first_replica", first_replica),
        "clamp": None if clamp is None else _clamp(snapshot, clamp),
        "record": record,
    }


def _seed(seed: Any) -> int:
    if seed is None:
        return secrets.randbits(63)
    if not hasattr(seed, "__index__"):
        raise TypeError(f"seed must be an integer, not {seed!r}")
    if not -(2**63) <= operator.index(seed) < 2**64:
        raise ValueError(f"seed must fit in 64 bits, and {seed} does not")
    return operator.index(seed)


def _clamp(snapshot: Snapshot, clamp: Any) -> Array:
    """A spin for each site that is held, and 0 for the others."""
    if isinstance(clamp, Mapping):
        given = np.zeros(snapshot.n, np.int8)
        sites = checks.sites("clamp's sites", list(clamp), snapshot.n)
        given[sites] = checks.host_spins("clamp's spins", list(clamp.values()))
        return given
    given = np.asarray(clamp)
    if given.shape not in ((snapshot.n,), snapshot.shape) or given.dtype.kind not in "iuf":
        raise ValueError(
            f"clamp is a dict of sites and spins, or {snapshot.n} numbers with 0 for the free spins, "
            f"not {given.dtype} of shape {given.shape}"
        )
    checks.host_spins("clamp's spins", given[given != 0])
    return given.ravel().astype(np.int8)


def _row(name: str, temperatures: Any) -> Array:
    found = checks.temperatures(temperatures)
    if found.ndim != 1 or not found.size:
        raise ValueError(f"{name} must be a row of at least one temperature, not of shape {found.shape}")
    return found


def _time(name: str, value: Any) -> float:
    time = checks.real_number(name, value)
    if time < 0:
        raise ValueError(f"{name} must not be negative, and it is {time}")
    return time


def _interval(record: Any, timed: bool = False) -> float | None:
    if record is None or record is False:
        return None
    interval = _time("record", record) if timed else checks.count("record", record, 1)
    if not interval:
        raise ValueError("record must be a positive time")
    return interval
