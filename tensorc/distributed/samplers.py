"""The p-bit samplers over the ranks. They start and end as ever, and what drives their chains is replaced."""

from __future__ import annotations

import functools
import hashlib
import inspect
import secrets
from collections.abc import Callable
from typing import Any

import numpy as np

import tensorc as tc

from .. import pbit
from ..pbit import driving
from ..pbit.chains import Chain, Held, Sweeping, Tempering
from ..pbit.couplings import digest
from ..pbit.model import Snapshot
from ..pbit.pages import Page, joined, paged
from ..pbit.progress import Bar
from ..pbit.run import identity
from . import devices, messages, pytrees, rows, world
from .rungs import Rungs
from .slabs import Slab, has_slabs

_SAMPLERS = (pbit.sample, pbit.anneal, pbit.temper, pbit.gillespie, pbit.resume)


def spread(sampler: Callable[..., pbit.Run]) -> Callable[..., pbit.Run]:
    """One of pbit's samplers, or `resume`, with its work shared among the ranks. Each of them gets the whole run.

    Several replicas are dealt out. Of one ladder each rank takes some states, which then trade temperatures. Of one
    large lattice each takes a slab. The bits are those of the sampler alone under `batch_invariant=True`.

    >>> from tensorc import distributed, pbit
    >>> distributed.spread(pbit.anneal)(pbit.Model.lattice(4, h=1.0), sweeps=50, replicas=2, seed=0).energies.tolist()
    [-8.0, -8.0]
    """
    if sampler not in _SAMPLERS:
        names = ", ".join(each.__name__ for each in _SAMPLERS)
        raise TypeError(f"spread takes one of pbit's {names}, not {sampler!r}")
    label, signature = f"spread of {sampler.__name__}", inspect.signature(sampler)

    @functools.wraps(sampler)
    def shared(*args: Any, **keywords: Any) -> pbit.Run:
        with world.call():
            given = signature.bind(*args, **keywords).arguments
            device = _device(given)
            model = identity(Snapshot(given["model"], device=device)) if world.size() > 1 else {}
            if sampler is not pbit.resume:
                seed = _common_seed(label) if given.get("seed") is None else given["seed"]
                given |= {"device": device, "seed": seed}
            purpose = f"{label}, for the model {hashlib.sha256(repr(model).encode()).hexdigest()[:8]}"
            drive = functools.partial(_drive, purpose) if world.size() > 1 else driving.drive
            with devices.working(device), driving.replaced(drive):
                return sampler(**given)

    return shared


def _device(given: dict[str, Any]) -> Any:
    """Of the kind that the sampler would take alone. A run goes on where it is."""
    if isinstance(given.get("run"), pbit.Run):
        return given["run"].states.device
    if given.get("device") is not None:
        return devices.device(str(given["device"]))
    initial = given.get("initial")
    return devices.like(initial.device if isinstance(initial, tc.Tensor) else getattr(given["model"], "_device", None))


def _common_seed(label: str) -> int:
    seed = np.array([secrets.randbits(63)], np.int64)
    if world.size() > 1:
        with world.together(f"{label}, with no seed"):
            messages.from_first([seed])
    return int(seed[0])


def _drive(
    label: str, chain: Chain, keys: tc.Tensor, held: Held, first: Any, last: Any, every: Any, bar: Bar | None
) -> tuple[Held, list[Page]]:
    if first == last:
        return driving.drive(chain, keys, held, first, last, every, bar)
    bar, shape, key = None if world.rank() else bar, held["states"].shape, np.asarray(keys)[0]
    purpose = f"{label}, from {first} to {last}, with states of {shape}, record={every}, the key {key}"
    purpose += f" and the settings {_digest(chain, held)}"
    if len(keys) > 1 or not (has_slabs(chain) or isinstance(chain, Tempering)):
        taken, kept = rows.worked(len(keys))
        own = {name: x[taken] for name, x in held.items()}
        own, pages = driving.drive(driving.of_replicas(chain, taken), keys[taken], own, first, last, every, bar)
        own, logs = ({name: tc.asarray(x)[:kept] for name, x in each.items()} for each in (own, joined(pages)))
        held, logs = rows.gathered(purpose, (own, logs))
        return held, paged(logs)
    with world.together(purpose):
        part = (Slab if has_slabs(chain) else Rungs)(driving.of_replicas(chain, 0), keys[0], held)
        return _in_step(part, first, last, every, bar)


def _digest(chain: Chain, held: Held) -> str:
    """Of the states and of how they move. The couplings and the fields are compared as the model."""
    own: Any = chain
    conditions = own.conditions.clamp, own.conditions.gains.astype(tc.float32)
    settings = own._replace(sweeper=None, conditions=conditions) if isinstance(chain, Sweeping) else conditions
    return digest(*map(np.atleast_1d, map(np.asarray, pytrees.leaves((settings, held["states"])))))[:8]


def _in_step(part: Slab | Rungs, first: int, last: int, every: Any, bar: Bar | None) -> tuple[Held, list[Page]]:
    """Drive the ranks' parts of one replica."""
    records, shown = [], first
    while first < last:
        stop = min(first + part.stride, last, (first // every + 1) * every if every else last)
        part.advance(first, stop)
        first = stop
        if every and stop % every == 0:
            records.append(part.measured())
        if bar and shown + bar.stride <= stop < last:
            bar.reach(stop, stop - shown)
            shown = stop
    if bar:
        bar.erase()
    logs = {name: np.stack([record[name] for record in records])[None] for name in (records[0] if records else ())}
    return part.held(), paged(logs)
