"""The p-bit problems, and each library's way to sample them.

A sampler takes its contender and a problem, and returns `run(steps, seed)`, which gives final states on the device.
"""

from __future__ import annotations

import functools
import timeit
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from tensorc import pbit

from .base import ARRAYS, Workload

if TYPE_CHECKING:
    from ..contenders import Contender

Sampler = Callable[[int, int], Any]
TEMPERATURE = 2.0
REPLICAS = 64
INSTANCES = {(2000, 19_990): "G22", (5000, 12_498): "G55"}
"""The G-set's graphs, by their nodes and edges."""


@dataclass(frozen=True)
class Problem:
    model: pbit.Model
    statistic: Callable[[NDArray[Any]], NDArray[Any]]
    """One number for each row of states, computed by NumPy."""
    initial: NDArray[np.int8] | None = None
    arrays: tuple[NDArray[Any], ...] = ()
    """J, as the peers take it."""
    name: str = ""


def _random_state(n: int) -> NDArray[np.int8]:
    return np.random.default_rng(1).choice(np.array([-1, 1], np.int8), n)


def glass_couplings(normal: NDArray[Any]) -> NDArray[Any]:
    """Sherrington and Kirkpatrick's J, from a square of normal numbers."""
    upper = np.triu(normal, 1)
    upper *= len(upper) ** -0.5
    return np.asarray(upper + upper.T)


def dense_glass(n: int) -> Problem:
    J = glass_couplings(np.random.default_rng(0).standard_normal((n, n), np.float32))
    return Problem(pbit.Model(J), lambda s: -np.mean(s * (s @ J), axis=1) / 2, _random_state(n), (J,))


def sparse_glass(n: int) -> Problem:
    """Three random rings through all sites, so that each has six neighbours, with normal couplings."""
    rng = np.random.default_rng(0)
    rings, values = np.stack([rng.permutation(n) for _ in range(3)]), rng.standard_normal(3 * n, np.float32)
    i, j = rings.ravel(), np.roll(rings, 1, axis=1).ravel()
    by_site = np.argsort(np.concatenate([i, j])).reshape(n, 6)
    arrays = np.concatenate([j, i]).astype(np.int32)[by_site], np.tile(values, 2)[by_site]
    model = pbit.Model.from_edges(n, i, j, values)
    return Problem(model, lambda s: -(s[:, i] * s[:, j]) @ values / n, _random_state(n), arrays)


def lattice(rows: int, columns: int) -> Problem:
    def energies(states: NDArray[Any]) -> NDArray[Any]:
        grid = states.reshape(-1, rows, columns)
        return np.asarray(-np.mean(grid * (np.roll(grid, 1, 1) + np.roll(grid, 1, 2)), axis=(1, 2)))

    return Problem(pbit.Model.lattice((rows, columns)), energies, np.ones((rows, columns), np.int8))


def max_cut(n: int, edges: int, instances: Path | None) -> Problem:
    """The G-set's graph of this size if the folder is given, and otherwise a random one, as that is."""
    if instances and (n, edges) in INSTANCES:
        name = INSTANCES[n, edges]
        model = pbit.read(instances / name, "gset")
    else:
        i, j = np.triu_indices(n, 1)
        chosen = np.random.default_rng(0).choice(len(i), edges, replace=False)
        name, model = "a seeded random graph", pbit.Model.from_edges(n, i[chosen], j[chosen], -1.0)
    i, j, J = model.edges()
    return Problem(model, lambda s: (s[:, i] != s[:, j]) @ -J, arrays=(i, j, J), name=name)


def _in_tensorc(sampler: Callable[..., pbit.Run], tensorc: Contender, problem: Problem) -> Sampler:
    initial = tensorc.upload(problem.initial)
    return lambda steps, seed: (
        sampler(problem.model, TEMPERATURE, steps, seed=seed, initial=initial, progress=False).states
    )


def _gillespie_in_numba(numba: Contender, problem: Problem) -> Sampler:
    from .numba_samplers import gillespie

    return functools.partial(gillespie, *problem.arrays, problem.initial, TEMPERATURE)


def _ising_in_numba(numba: Contender, problem: Problem) -> Sampler:
    """Threads meet twice a sweep, which on a small lattice or a busy machine costs more than they gain."""
    from .numba_samplers import serial_ising, threaded_ising

    runs = [functools.partial(kernel, problem.initial, TEMPERATURE) for kernel in (serial_ising, threaded_ising)]
    return min(runs, key=lambda run: min(timeit.repeat(lambda: run(10, 0), number=1, repeat=4)))


def _in_jax(loop: str, contender: Contender, problem: Problem) -> Sampler:
    from . import jax_loops

    inputs = [contender.upload(array) for array in (*problem.arrays, problem.initial)]

    @functools.cache
    def compiled(steps: int) -> Callable[..., Any]:
        return contender.compile(functools.partial(getattr(jax_loops, loop), temperature=TEMPERATURE, steps=steps))

    return lambda steps, seed: compiled(steps)(*inputs, seed)


def _anneal_in_tensorc(tensorc: Contender, problem: Problem) -> Sampler:
    return lambda sweeps, seed: pbit.anneal(problem.model, sweeps, replicas=REPLICAS, seed=seed, progress=False).states


def _anneal_in_dwave(dwave: Contender, problem: Problem) -> Sampler:
    import dimod
    from dwave.samplers import SimulatedAnnealingSampler

    (i, j, J), n = problem.arrays, problem.model.n
    bqm, sampler = dimod.BQM.from_numpy_vectors(np.zeros(n), (i, j, -J), 0, "SPIN"), SimulatedAnnealingSampler()

    def run(sweeps: int, seed: int) -> Any:
        found = sampler.sample(bqm, num_reads=REPLICAS, num_sweeps=sweeps, seed=seed)
        return found.record.sample[:, np.argsort(list(found.variables))]

    return run


Samplers = dict[str, Callable[["Contender", Problem], Sampler]]
_gillespie_in_tensorc = functools.partial(_in_tensorc, pbit.gillespie)
DENSE_EVENTS: Samplers = {
    "tensorc": _gillespie_in_tensorc,
    "numba": _gillespie_in_numba,
    "jax": functools.partial(_in_jax, "dense_gillespie"),
}
SPARSE_EVENTS: Samplers = {"tensorc": _gillespie_in_tensorc, "jax": functools.partial(_in_jax, "sparse_gillespie")}
LATTICE_SWEEPS: Samplers = {
    "tensorc": functools.partial(_in_tensorc, pbit.sample),
    "numba": _ising_in_numba,
    "jax": functools.partial(_in_jax, "ising"),
}
ANNEALERS: Samplers = {"tensorc": _anneal_in_tensorc, "dwave": _anneal_in_dwave}


def propensities(xp: Any, J: Any, spins: Any) -> Any:
    return 1 / (1 + xp.exp(2 / TEMPERATURE * spins * (J @ spins)))


def propensities_in_tensorc(tensorc: Contender, J: NDArray[Any], spins: NDArray[Any]) -> Callable[[], Any]:
    return functools.partial(pbit.propensities, pbit.Model(J), tensorc.upload(spins), TEMPERATURE)


WORKLOADS = {
    "propensities": Workload(
        lambda n: [(n, n), (n,)],
        propensities,
        binders={"tensorc": propensities_in_tensorc},
        peers=(*ARRAYS, "tinygrad"),
        prepare=lambda square, row: [glass_couplings(square), np.copysign(1, row)],
        cost=lambda n: (n * n + 2 * n, 0),
    )
}
