"""From a run's settings to its chain on a device, its first states, and its later ones."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np

import tensorc as tc

from . import budget, chains, checks, driving, precision, rehearsal
from .chains import Chain, Conditions, Held
from .checks import Array
from .events import Gillespie, events
from .model import Snapshot, gains
from .noise import Rule
from .pages import Page, extended
from .progress import Bar
from .run import Run, Settings
from .sweeps import sweeper
from .tensors import send

_ATTEMPTED = {"sample": 0.9, "temper": 0.9, "anneal": 0.98}
"""Skipping more of Metropolis's moves mixes a ring sooner, and skipping fewer finds lower energies."""


def started(snapshot: Snapshot, settings: Settings, replicas: Any, initial: Any, timed: bool = False) -> Run:
    """The run before its first step."""
    shape = (settings.temperatures.shape[1], snapshot.n) if settings.sampler == "temper" else (snapshot.n,)
    batch: tuple[int, ...] = ()
    if initial is not None:
        initial, batch = snapshot.rows("initial", initial)
        initial = initial.reshape(*batch, snapshot.n)
    rows = {"the temperature": len(settings.temperatures), "h": len(snapshot.replica_fields)}
    rows |= {} if settings.clamp is None else {"clamp": len(settings.clamp)}
    if replicas is None and max(rows.values()) == 1:
        has_axis = len(batch) >= len(shape)
        replicas = batch[0] if has_axis else 1
        settings = dataclasses.replace(settings, one_ladder=settings.one_ladder and not has_axis)
    wanted = (checks.replica_count(replicas, rows), *shape[:-1])
    if len(batch) > len(wanted) or any(given not in (1, size) for given, size in zip(batch[::-1], wanted[::-1])):
        raise ValueError(f"initial has the shape {initial.shape}, and the run's states have {(*wanted, snapshot.n)}")
    held = driving.begun(_chain(snapshot, settings, timed), _keys(snapshot, settings, wanted[0]), shape, initial)
    return Run(settings, held, 0.0 if timed else 0, [], snapshot)


def driven(run: Run, snapshot: Snapshot, last: Any, progress: bool | None) -> Run:
    """The run at the position `last`."""
    bar = Bar(run._settings.sampler, run._position, last, run._held["states"], progress)
    return _driven(run, snapshot, run._settings, last, bar)


def driven_until(
    run: Run, snapshot: Snapshot, deadline: float, most: int | None, progress: bool | None, rehearses: bool
) -> Run:
    """A run of `anneal` whose schedule ends at a time on the monotonic clock, or after `most` sweeps.

    If it `rehearses`, its schedule is fitted to the time first.
    """
    if driving.driver.get() is not driving.drive:
        raise ValueError("a run that processes share cannot take seconds=, as their clocks differ; pass sweeps=")
    temperatures, states = run._settings.temperatures[0], run._held["states"]

    def advanced(run: Run, planned: int, last: int) -> Run:
        return _driven(run, snapshot, dataclasses.replace(run._settings, planned=planned), last, None, waits=True)

    def under(schedule: Array) -> Run:
        return Run(dataclasses.replace(run._settings, temperatures=schedule[None]), run._held, 0, [], snapshot)

    def lowest(schedule: Array, sweeps: int) -> Array:
        return advanced(under(schedule), sweeps, sweeps)._held["lowest"].numpy()

    def fit(sweeps: int) -> Run:
        return under(rehearsal.fitted(temperatures, sweeps, len(states), lowest)) if rehearses else run

    first = under(rehearsal.whole(temperatures)) if rehearses else run
    return budget.within(deadline, most, first, advanced, fit, Bar("anneal", 0, 1, states, progress))


def _driven(run: Run, snapshot: Snapshot, settings: Settings, last: Any, bar: Bar | None, waits: bool = False) -> Run:
    """A Ctrl-C carries the run as far as it got, unless other processes share it."""
    chain, keys = (
        _chain(snapshot, settings, isinstance(last, float)),
        _keys(snapshot, settings, len(run._held["states"])),
    )
    drive = driving.driver.get()

    def continued(position: Any, held: Held, pages: list[Page]) -> Run:
        return Run(settings, held, position, extended(run._pages, pages), snapshot)

    try:
        later = continued(last, *drive(chain, keys, run._held, run._position, last, settings.record, bar))
        if waits:
            tc.synchronize(snapshot.device)
        return later
    except KeyboardInterrupt as interrupt:
        error: Any = KeyboardInterrupt()
        if drive is driving.drive:
            error.run = continued(*interrupt.args) if isinstance(interrupt, driving.Interrupted) else run
            error.add_note(f"This exception's .run is a {error.run!r}, which pbit.resume goes on from.")
        raise error from None


def _keys(snapshot: Snapshot, settings: Settings, replicas: int) -> tc.Tensor:
    with tc.options(device=snapshot.device):
        keys: tc.Tensor = driving.replica_keys(settings.seed, settings.first_replica, replicas)
    return keys


def _chain(snapshot: Snapshot, settings: Settings, timed: bool) -> Chain:
    sampler, device = settings.sampler, snapshot.device
    dtype, table = (
        snapshot.field_dtype(settings.temperatures, sampler == "anneal"),
        gains(settings.temperatures, settings.rule),
    )
    if sampler == "temper" and snapshot.wide is tc.float32:
        precision.require_true_swaps(snapshot.J, snapshot.replica_fields, settings.temperatures)
    conditions = Conditions(
        snapshot.fields(dtype),
        None if settings.clamp is None else send(settings.clamp, np.int8, device),
        send(
            chains.knots(table) if sampler == "anneal" else table,
            snapshot.wide.name if sampler == "temper" else np.float32,
            device,
        ),
    )
    if settings.method is None:
        return Gillespie(events(snapshot.J, device, dtype), conditions, snapshot.n, timed)
    moves = sweeper(snapshot.J, snapshot.replica_fields, device, dtype), Rule(settings.method, _ATTEMPTED[sampler])
    if sampler == "anneal":
        return chains.Annealing(*moves, conditions, table.shape[1] - 1, max(settings.planned - 1, 0))
    return (chains.Tempering if sampler == "temper" else chains.Sampling)(*moves, conditions)
