"""A sampler for dimod's binary quadratic models. It needs `pip install "tensorc[dimod]"`."""

from __future__ import annotations

from typing import Any

import numpy as np

try:
    import dimod
except ModuleNotFoundError as error:
    raise ModuleNotFoundError('tensorc.pbit.dimod needs dimod: pip install "tensorc[dimod]"', name="dimod") from error

from . import checks
from .checks import Array, Device
from .model import Model
from .samplers import anneal

__all__ = ["PBitSampler"]
_PARAMETERS = (
    "num_reads",
    "num_sweeps",
    "beta_range",
    "beta_schedule",
    "beta_schedule_type",
    "method",
    "initial_states",
    "initial_states_generator",
    "seed",
    "device",
)
_KINDS = ("linear", "geometric", "custom")
_SWEEPS, _MOST_KNOTS = 1000, 1 << 16


class PBitSampler(dimod.Sampler, dimod.Initialized):  # type: ignore[misc]
    """`pbit.anneal` as a dimod sampler, with a replica for each read."""

    @property
    def parameters(self) -> dict[str, list[str]]:
        return {name: [] for name in _PARAMETERS} | {"beta_schedule_type": ["beta_schedule_options"]}

    @property
    def properties(self) -> dict[str, Any]:
        return {"beta_schedule_options": _KINDS}

    def sample(
        self,
        bqm: dimod.BinaryQuadraticModel,
        *,
        num_reads: int | None = None,
        num_sweeps: int | None = None,
        beta_range: Any = None,
        beta_schedule: Any = None,
        beta_schedule_type: str | None = None,
        method: str = "metropolis",
        initial_states: Any = None,
        initial_states_generator: str = "random",
        seed: int | None = None,
        device: Device = None,
        **unknown: Any,
    ) -> dimod.SampleSet:
        """The last state of each read, with the model's own labels, vartype and energies.

        `beta_range` is the first and the last inverse temperature, and `beta_schedule` a row of them; by default the
        schedule is `anneal`'s own. `beta_schedule_type` says how a range is crossed: "geometric", or "linear", which
        is the default for one that starts or ends at 0. With one beta throughout, the reads follow exp(-beta E).
        `initial_states` and its generator are as in `dimod.Initialized`. The seed is kept in the result's `info`.
        """
        self.remove_unknown_kwargs(**unknown)
        labels, initial, seed = list(bqm.variables), None, checks.seed(seed)
        schedule = _schedule(beta_range, beta_schedule, beta_schedule_type, num_sweeps)
        if initial_states is not None or initial_states_generator != "random":
            parsed = self.parse_initial_states(bqm, initial_states, initial_states_generator, num_reads, seed % 2**32)
            given, num_reads = parsed.initial_states, parsed.num_reads
            initial = given.record.sample[:, [given.variables.index(label) for label in labels]]
            initial = 2 * initial.astype(np.float64) - 1 if bqm.vartype is dimod.BINARY else initial
        reads = checks.count("num_reads", 1 if num_reads is None else num_reads, 1)
        if not labels:
            return dimod.SampleSet.from_samples_bqm((np.empty((reads, 0), np.int8), labels), bqm, info={"seed": seed})
        model = _model(bqm, labels)
        run = anneal(
            model,
            num_sweeps,
            schedule=schedule,
            replicas=reads,
            method=method,
            seed=seed,
            initial=initial,
            device=device,
        )
        spins = run.states.numpy()
        samples = (spins + 1) // 2 if bqm.vartype is dimod.BINARY else spins
        return dimod.SampleSet.from_samples_bqm((samples, labels), bqm, info={"seed": run.seed})


def _model(bqm: dimod.BinaryQuadraticModel, labels: list[Any]) -> Model:
    """dimod's biases for spins have the opposite sign."""
    linear, (i, j, quadratic), offset = dimod.BQM(bqm, dtype=np.float64).to_numpy_vectors(labels)
    if bqm.vartype is dimod.SPIN:
        return Model.from_edges(len(labels), i, j, -quadratic, -linear, offset)
    sites = np.arange(len(labels))
    model = Model.from_qubo_entries(len(labels), np.r_[sites, i], np.r_[sites, j], np.r_[linear, quadratic])
    model.offset += offset
    return model


def _schedule(beta_range: Any, beta_schedule: Any, kind: str | None, sweeps: int | None) -> Array | None:
    """The temperatures, where they are not `anneal`'s own."""
    if kind is not None and (checks.choice("beta_schedule_type", kind, _KINDS) == "custom") != (
        beta_schedule is not None
    ):
        raise ValueError('beta_schedule and beta_schedule_type="custom" go together')
    if beta_range is None and beta_schedule is None:
        return None
    if beta_range is not None and beta_schedule is not None:
        raise ValueError("pass beta_range or beta_schedule, not both")
    name, given = ("beta_schedule", beta_schedule) if beta_range is None else ("beta_range", beta_range)
    betas = checks.real_array(name, given).astype(np.float64)
    if (betas < 0).any():
        raise ValueError(f"{name} must not be negative, and it holds {betas.min()}")
    if beta_range is not None:
        betas = _crossed(betas, kind, checks.count("num_sweeps", _SWEEPS if sweeps is None else sweeps))
    elif betas.ndim != 1 or not betas.size:
        raise ValueError(f"beta_schedule must be a row of at least one beta, not of shape {betas.shape}")
    elif sweeps is not None and not betas.all():
        sweeps = checks.count("num_sweeps", sweeps)
        betas = np.interp(np.linspace(0, len(betas) - 1, _knots(sweeps)), np.arange(len(betas)), betas)
    temperatures: Array = 1 / np.maximum(betas, 1 / checks.LARGEST)
    return temperatures


def _crossed(ends: Array, kind: str | None, sweeps: int) -> Array:
    if ends.shape != (2,):
        raise ValueError(f"beta_range is the first and the last beta, not an array of shape {ends.shape}")
    if kind == "geometric" and not ends.all():
        raise ValueError('a geometric beta_range cannot hold 0; pass beta_schedule_type="linear", or leave it out')
    space = np.geomspace if kind != "linear" and ends.all() else np.linspace
    return np.asarray(space(ends[1], ends[0], _knots(sweeps))[::-1])


def _knots(sweeps: int) -> int:
    return min(max(sweeps, 1), _MOST_KNOTS)
