"""Jobs of the samplers that should cost as much for each update as a plainer job does."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tensorc import pbit

from .spins import TEMPERATURE, Problem, dense_glass, sparse_glass

_TORI = {800: ("G11", (100, 8)), 20_000: ("G81", (200, 100))}
"""The G-set's toroidal grids, by their nodes."""
_PLAIN_LATTICE = (256, 256)


class Job(NamedTuple):
    name: str
    spins: int
    """Over all replicas."""
    run: Callable[..., pbit.Run]
    """Takes the sweeps, and the keywords of every sampler."""


def _sampling(name: str, model: pbit.Model, replicas: int) -> Job:
    return Job(name, model.n * replicas, functools.partial(pbit.sample, model, TEMPERATURE, replicas=replicas))


def _ladder(problem: Callable[[int], Problem], n: int, rungs: int, instances: Path | None) -> tuple[Job, Job]:
    model = problem(n).model
    tempering = functools.partial(pbit.temper, model, np.geomspace(TEMPERATURE / 2, 2 * TEMPERATURE, rungs))
    return Job("temper", n * rungs, tempering), _sampling("sample", model, rungs)


def _glass(sides: tuple[int, ...], periodic: bool) -> pbit.Model:
    signs = np.random.default_rng(0).choice([-1, 1], (len(sides), *sides))
    return pbit.Model.lattice(sides, signs, periodic=periodic)


def _torus(n: int, replicas: int, instances: Path | None) -> Job:
    """The G-set's graph of this size if the folder is given, and otherwise a seeded one, given edge by edge."""
    name, sides = _TORI.get(n, ("", (n // 4, 4)))
    if instances and name:
        model = pbit.read(instances / name, "gset")
    else:
        name, model = f"a torus of {n:,}", pbit.Model.from_edges(math.prod(sides), *_glass(sides, True).edges())
    return Job(name, model.n * replicas, functools.partial(pbit.anneal, model, replicas=replicas))


def _tori(n: int, replicas: int, instances: Path | None) -> tuple[Job, Job]:
    return _torus(n, replicas, instances), _torus(min(_TORI), replicas, instances)


def _lattice(rows: int, columns: int, replicas: int, instances: Path | None) -> tuple[Job, Job]:
    plain = _sampling("one of {} x {}".format(*_PLAIN_LATTICE), pbit.Model.lattice(_PLAIN_LATTICE), 1)
    return _sampling("this lattice", pbit.Model.lattice((rows, columns)), replicas), plain


def _bonds(
    glass: Callable[[tuple[int, int]], pbit.Model], rows: int, columns: int, replicas: int, instances: Path | None
) -> tuple[Job, Job]:
    sides = rows, columns
    return _sampling("a glass", glass(sides), replicas), _sampling("a ferromagnet", pbit.Model.lattice(sides), replicas)


def _normal_glass(sides: tuple[int, ...]) -> pbit.Model:
    return pbit.Model.lattice(sides, np.random.default_rng(0).standard_normal((len(sides), *sides), np.float32))


PAIRS: dict[str, Callable[..., tuple[Job, Job]]] = {
    "temper": functools.partial(_ladder, sparse_glass),
    "dense_temper": functools.partial(_ladder, dense_glass),
    "large_graph": _tori,
    "lattice": _lattice,
    "open_glass": functools.partial(_bonds, functools.partial(_glass, periodic=False)),
    "normal_glass": functools.partial(_bonds, _normal_glass),
}
"""From a size, whose last number is the replicas, and any folder of instances: the job, and the plainer one."""
