"""What a sampler returns: its results, and all that is needed to go on from them."""

from __future__ import annotations

import dataclasses
import functools
import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import tensorc as tc

from ..files import write_atomically
from . import checks, storage
from .chains import Held
from .checks import Array, Device
from .couplings import digest
from .model import Snapshot
from .pages import Page, joined, paged
from .tensors import started, widest_float


@dataclasses.dataclass(frozen=True, eq=False)
class Settings:
    """The choices that a run keeps for good."""

    sampler: str
    temperatures: Array
    """A row for each replica, or one for all, as for `clamp`."""
    rule: str
    seed: int
    first_replica: int
    clamp: Array | None
    record: float | None
    method: str | None = None
    planned: int = 0
    """The sweeps that the temperatures of a schedule are spread over."""
    one_ladder: bool = False
    """The results have no axis for the replicas."""


class History(NamedTuple):
    """What a run recorded, as NumPy arrays whose last axis is time."""

    times: Array
    """The sweeps done, or the simulated time. Under `gillespie(steps=)` each replica has its own."""
    energies: Array
    magnetisations: Array
    """The mean spin."""
    weights: Array
    """For `np.average`. Under `gillespie(steps=)` it is the mean time that each state lasts, and otherwise 1."""


class Run:
    """The outcome of a sampler. It never changes, and its tensors stay on the device until they are read."""

    __module__ = "tensorc.pbit"

    def __init__(
        self, settings: Settings, held: Held, position: Any, pages: list[Page], source: Snapshot | _Saved
    ) -> None:
        """`position` counts sweeps or events, and as a float it is a time."""
        self._settings, self._held, self._position, self._pages, self._source = settings, held, position, pages, source

    def _shown(self, x: Any) -> Any:
        return (x[0] if self._settings.one_ladder else x).copy()

    def _require(self, name: str, *samplers: str) -> None:
        if self._settings.sampler not in samplers:
            raise AttributeError(f"a run of {self._settings.sampler} has no {name}; see {' or '.join(samplers)}")

    @property
    def states(self) -> tc.Tensor:
        """The last states, as int8 of shape (replicas, n)."""
        return checks.trust(self._shown(self._held["states"]))

    @property
    def energies(self) -> tc.Tensor:
        """The energy of each of `states`, under the fields that the model had during the run."""
        energies: tc.Tensor = self._shown(self._energies)
        return energies

    @functools.cached_property
    def _energies(self) -> tc.Tensor:
        states = self._held["states"]
        if isinstance(self._source, _Saved):
            return self._source.energies["energies"]
        return self._source.energies(states.reshape(-1, states.shape[-1])).reshape(states.shape[:-1])

    @property
    def best_states(self) -> tc.Tensor:
        """The state of the lowest energy that each replica of `anneal` has had, at its start or after any sweep."""
        self._require("best_states", "anneal")
        return checks.trust(self._shown(self._best[0]))

    @property
    def best_energies(self) -> tc.Tensor:
        """The energy of each of `best_states`."""
        self._require("best_energies", "anneal")
        return self._best[1].copy()

    @functools.cached_property
    def _best(self) -> tuple[tc.Tensor, tc.Tensor]:
        """A sweep's own energies are rounded, and may have passed over a last state that is lower by a hair."""
        is_lower = self._energies < self._kept
        states = tc.where(is_lower[:, None], self._held["states"], self._held["best"])
        return states, tc.where(is_lower, self._energies, self._kept)

    @functools.cached_property
    def _kept(self) -> tc.Tensor:
        """The energies of the states that the sweeps kept as the best."""
        if isinstance(self._source, _Saved):
            return self._source.energies["best_energies"]
        return self._source.energies(self._held["best"])

    @property
    def magnetisations(self) -> tc.Tensor:
        """The mean spin of each of `states`."""
        states = self.states
        return tc.mean(states, axis=-1, dtype=widest_float(states.device))

    @property
    def seed(self) -> int:
        """The seed that was given or drawn."""
        return self._settings.seed

    @property
    def sweeps(self) -> int:
        """The sweeps done so far."""
        self._require("sweeps", "sample", "anneal", "temper")
        return int(self._position)

    @property
    def steps(self) -> tc.Tensor:
        """Each replica's number of events."""
        self._require("steps", "gillespie")
        return self._held["steps"].copy()

    @property
    def times(self) -> tc.Tensor:
        """Each replica's simulated time, in the device's widest float: `until`, or else that of its last event."""
        self._require("times", "gillespie")
        clock = self._held["clock"]
        return tc.full_like(clock, self._position) if isinstance(self._position, float) else clock.copy()

    @property
    def swap_rates(self) -> tc.Tensor:
        """For each two neighbouring temperatures, the share of their swaps that were accepted."""
        self._require("swap_rates", "temper")
        swaps = self._held["swaps"][:, :-1]
        attempts = (self._position + 1 - tc.arange(swaps.shape[1], device=swaps.device) % 2) // 2
        rates: tc.Tensor = self._shown(swaps.astype(tc.float32) / tc.maximum(attempts, 1).astype(tc.float32))
        return rates

    @property
    def history(self) -> History:
        """What `record=` asked for, from the first sweep or event on."""
        if self._settings.record is None:
            raise AttributeError("this run has no history; pass record= to the sampler")
        logs, batch = joined(self._pages), self._held["states"].shape[:-1]
        logs = {name: np.moveaxis(log, 1, -1) for name, log in logs.items()}
        energies, totals = (self._shown(logs.get(name, np.zeros((*batch, 0)))) for name in ("energies", "totals"))
        return History(
            logs.get("times", np.arange(1, energies.shape[-1] + 1) * self._settings.record),
            energies + self._source.offset,
            totals / self._held["states"].shape[-1],
            logs.get("weights", np.ones_like(energies)),
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the run for `pbit.load`. The file is replaced at one stroke, or not at all."""
        write_atomically(path, self._encoded())

    def _encoded(self) -> bytes:
        settings = {field.name: getattr(self._settings, field.name) for field in dataclasses.fields(Settings)}
        arrays = {f"settings.{name}": settings.pop(name) for name in ("temperatures", "clamp")}
        arrays |= {f"held.{name}": np.asarray(x) for name, x in self._held.items()}
        arrays |= {f"logs.{name}": log for name, log in joined(self._pages).items()}
        arrays |= {"held.states": storage.packed(arrays["held.states"]), "energies": np.asarray(self._energies)}
        if "best" in self._held:
            arrays |= {"held.best": storage.packed(arrays["held.best"]), "best_energies": np.asarray(self._kept)}
        header = {"settings": settings, "position": self._position, "model": identity(self._source)}
        return storage.encoded(header, {name: x for name, x in arrays.items() if x is not None})

    def __reduce__(self) -> tuple[Any, ...]:
        return _decoded, (self._encoded(), None)

    def __repr__(self) -> str:
        unit = "sweeps" if self._settings.sampler != "gillespie" else "steps"
        reached = f"until={self._position}" if isinstance(self._position, float) else f"{unit}={self._position}"
        return f"Run({self._settings.sampler}, states of shape {self.states.shape}, {reached}, seed={self.seed})"


class _Saved(NamedTuple):
    """What a loaded run knows of its model."""

    identity: dict[str, Any]
    energies: Held

    @property
    def offset(self) -> float:
        return float(self.identity["offset"])


def identity(source: Snapshot | _Saved) -> dict[str, Any]:
    if isinstance(source, _Saved):
        return source.identity
    h = digest(source.h) if len(source.replica_fields) == 1 else digest(*map(np.asarray, source.replica_fields))
    return {"n": source.n, "J": source.J.digest, "h": h, "offset": source.offset}


def require_same_model(run: Run, model: Snapshot) -> None:
    own = run._source
    if isinstance(own, Snapshot) and own.J is model.J and own.h is model.h and own.offset == model.offset:
        return
    before, now = identity(own), identity(model)
    if before["n"] != now["n"]:
        raise ValueError(f"the run belongs to another model: that has {before['n']} spins, and this {now['n']}")
    for part in ("J", "h", "offset"):
        if before[part] != now[part]:
            raise ValueError(
                f"the run belongs to another model, whose {part} is different; "
                "to go on from its states under this one, pass initial=run.states to a sampler"
            )


def load(path: str | os.PathLike[str], *, device: Device = None) -> Run:
    """The run that `Run.save` wrote, on any device. A damaged file is a `ValueError`."""
    device = started(device)
    try:
        return _decoded(Path(path).read_bytes(), device)
    except ValueError as error:
        raise ValueError(f"cannot load the run {os.fspath(path)!r}: {error}") from None
    except (LookupError, TypeError, AttributeError) as error:
        raise ValueError(f"cannot load the run {os.fspath(path)!r}: its header is damaged ({error!r})") from None


def _decoded(content: bytes, device: Device) -> Run:
    header, arrays = storage.decoded(content)
    for name in arrays.keys() & {"held.states", "held.best"}:
        arrays[name] = storage.unpacked(arrays[name], header["model"]["n"])

    def group(prefix: str) -> dict[str, Array]:
        return {name.removeprefix(prefix): x for name, x in arrays.items() if name.startswith(prefix)}

    temperatures, clamp = arrays["settings.temperatures"], arrays.get("settings.clamp")
    settings, logs = Settings(temperatures=temperatures, clamp=clamp, **header["settings"]), group("logs.")
    energies = {name: arrays[name] for name in arrays.keys() & {"energies", "best_energies"}}
    source = _Saved(header["model"], _moved(energies, started(device)))
    return Run(settings, _moved(group("held."), started(device)), header["position"], paged(logs), source)


@np.errstate(over="ignore")  # a frozen replica's clock may be past what float32 holds
def _moved(arrays: dict[str, Array], device: Device) -> Held:
    """In the floats of a device, which may be wider or narrower than those of the one that saved them."""
    wide = np.dtype(widest_float(device).name)
    moved = {name: x.astype(wide) if x.dtype == np.float64 or name == "lowest" else x for name, x in arrays.items()}
    if "clock" in arrays and moved["clock"].dtype != arrays["clock"].dtype:
        clock = moved["clock"]
        moved["lag"] = np.subtract(arrays["clock"], clock, out=np.zeros_like(clock), where=np.isfinite(clock))
    return {name: tc.asarray(x, device=device) for name, x in moved.items()}
