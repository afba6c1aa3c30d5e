"""The time of a random program. Two of them share no bits, so it is the means of a statistic that must agree."""

from __future__ import annotations

import functools
import itertools
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .cases import Case
from .contenders import CONTENDERS, Contender
from .data import WrongAnswerError
from .results import Cell, Row
from .workloads import cliffs, spins

SEEDS = 12
ERRORS = 4.5
"""How many standard errors apart two means may lie."""
PEER_SWEEPS = 1000
ANNEALING_ROUNDS = 3
_PAIR_SECONDS, _PAIR_ROUNDS = 0.2, 5
_RUNG = 2 ** (1 / 8)


@dataclass(frozen=True)
class Chain:
    """Both libraries take the same steps from the same state."""

    problem: Callable[..., spins.Problem]
    samplers: spins.Samplers
    steps: int
    rate: Callable[[float, int], str]
    """Words for the seconds of a step, on so many spins."""

    def length(self, tiny: bool) -> int:
        return self.steps // (50 if tiny else 1)


def _per_event(seconds: float, n: int) -> str:
    return f"{seconds * 1e6:.3g} us an event"


def _per_nanosecond(seconds: float, n: int) -> str:
    return f"{n / seconds / 1e9:.3g} updates a nanosecond"


CHAINS = {
    "gillespie": Chain(spins.dense_glass, spins.DENSE_EVENTS, 10_000, _per_event),
    "sparse_events": Chain(spins.sparse_glass, spins.SPARSE_EVENTS, 10_000, _per_event),
    "ising": Chain(spins.lattice, spins.LATTICE_SWEEPS, 200, _per_nanosecond),
}


class Entrant:
    """One library, ready to sample one problem."""

    def __init__(self, contender: Contender, samplers: spins.Samplers, problem: spins.Problem) -> None:
        self.contender = contender
        self.run, self.problem = samplers[self.contender.library](self.contender, problem), problem

    def timed(self, steps: int, seed: int) -> tuple[float, NDArray[Any]]:
        """The seconds of one run, and the statistic of each of its replicas."""
        start = time.perf_counter()
        states = self.run(steps, seed)
        self.contender.synchronize()
        seconds = time.perf_counter() - start
        return seconds, self.problem.statistic(self.contender.download(states).reshape(-1, self.problem.model.n))

    def statistics(self, steps: int) -> NDArray[Any]:
        return np.concatenate([self.timed(steps, seed)[1] for seed in range(SEEDS)])


def rates(row: Row, tiny: bool) -> str:
    chain = CHAINS[row.case.workload]
    steps, spin_count = chain.length(tiny), math.prod(row.case.size)
    each = [f"{name} {chain.rate(cell.median / steps, spin_count)}" for name, cell in row.timed.items()]
    return f"{', '.join(each)}, in runs of {steps:,} steps"


def anneal(case: Case, device: str, tiny: bool, instances: Path | None) -> Row:
    """The seeds that are timed had no part in choosing the sweeps, and their mean cut must hold up."""
    problem, peer_sweeps = spins.max_cut(*case.size, instances), PEER_SWEEPS // (50 if tiny else 1)
    ours, peer = (Entrant(CONTENDERS[name](device), spins.ANNEALERS, problem) for name in ("tensorc", "dwave"))
    seeds = range(1, 1 + ANNEALING_ROUNDS)
    peer_seconds, peer_cuts = zip(*(peer.timed(peer_sweeps, seed) for seed in seeds))
    wanted = np.concatenate(peer_cuts)
    sweeps = fewest_sweeps(lambda sweeps: float(ours.timed(sweeps, 0)[1].mean()), wanted.mean(), peer_sweeps)
    seconds, cuts = zip(*(ours.timed(sweeps, seed) for seed in seeds))
    found = np.concatenate(cuts)
    difference = compare_means(found, wanted, may_exceed=True)
    note = f"{problem.name}: {sweeps:,} sweeps beside the peer's {peer_sweeps:,}; mean cut {_means(found, wanted)}"
    return Row(case, {"tensorc": Cell(list(seconds)), "dwave": Cell(list(peer_seconds), difference)}, note)


def pair(case: Case, device: str, tiny: bool, instances: Path | None) -> Row:
    """tensorc beside itself on a plainer job. The times are for a billion updates."""
    tensorc = CONTENDERS["tensorc"](device)
    jobs = dict(zip(("tensorc", "plain"), cliffs.PAIRS[case.workload](*case.size, instances)))

    def timed(job: cliffs.Job, sweeps: int) -> float:
        start = time.perf_counter()
        job.run(sweeps, seed=0, progress=False, device=device)
        tensorc.synchronize()
        return time.perf_counter() - start

    def length(job: cliffs.Job) -> int:
        timed(job, 1)
        return 1 if tiny else next(4**power for power in range(3, 32) if timed(job, 4**power) > _PAIR_SECONDS / 2)

    lengths, cells = {name: length(job) for name, job in jobs.items()}, {name: Cell() for name in jobs}
    for _, (name, job) in itertools.product(range(1 if tiny else _PAIR_ROUNDS), jobs.items()):
        cells[name].seconds.append(timed(job, lengths[name]) / (lengths[name] * job.spins) * 1e9)
    each = [f"{job.name} {1 / cells[name].median:.3g}" for name, job in jobs.items()]
    return Row(case, cells, f"{' and '.join(each)} updates a nanosecond")


def fewest_sweeps(mean_cut: Callable[[int], float], wanted: float, peer_sweeps: int) -> int:
    """The first of two rungs in a row that reach the cut, so that one lucky run does not decide."""
    rungs = sorted({math.ceil(peer_sweeps * _RUNG**power) for power in range(-32, 25)})
    reaches = functools.cache(lambda sweeps: mean_cut(sweeps) >= wanted)
    for sweeps, following in itertools.pairwise(rungs):
        if reaches(sweeps) and reaches(following):
            return sweeps
    raise WrongAnswerError(f"tensorc did not reach the peer's mean cut of {wanted:.1f} in {rungs[-1]} sweeps")


def compare_means(ours: NDArray[Any], theirs: NDArray[Any], may_exceed: bool = False) -> float:
    """The relative difference between two means. Raises if chance does not explain it."""
    gap = float(theirs.mean() - ours.mean())
    if not (gap if may_exceed else abs(gap)) <= ERRORS * math.hypot(_error(ours), _error(theirs)):
        raise WrongAnswerError(f"the means of tensorc and the peer are {_means(ours, theirs)}")
    return abs(gap / float(theirs.mean()))


def _error(values: NDArray[Any]) -> float:
    return float(values.std(ddof=1)) / math.sqrt(len(values))


def _means(*samples: NDArray[Any]) -> str:
    return " and ".join(f"{values.mean():.6g} +-{_error(values):.2g}" for values in samples)
