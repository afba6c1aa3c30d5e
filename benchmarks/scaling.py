"""`python -m benchmarks.scaling`: the same work on 1, 2, 4... MPI ranks of one thread each."""

from __future__ import annotations

import argparse
import hashlib
import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import tensorc as tc
from tensorc import distributed, pbit

from .machine import cores

Call = Callable[[], Any]
_ROUNDS = 3
_LONGEST_JOB = 600


def batch(scale: float) -> tuple[str, Call]:
    """BK-Core's density of states, split by energy."""
    energies, sites = round(16384 * scale), 4096
    a, b = np.random.default_rng(0).standard_normal(sites), np.ones(sites - 1)
    density = tc.jit(lambda z, a, b: tc.mean(tc.bk.green_diagonal(a, b, b, z).imag, axis=1))
    shared, z = distributed.split(density, (0, None, None)), np.linspace(-4, 4, energies) + 0.01j
    return f"BK-Core, {energies} x {sites}", lambda: shared(z, a, b)


def tempering(scale: float) -> tuple[str, Call]:
    model, temperatures, sweeps = pbit.Model.lattice((192, 192)), np.linspace(2, 2.6, 64), round(100 * scale)
    temper = distributed.spread(pbit.temper)
    return f"tempering, 64 of 192 x 192, {sweeps} sweeps", lambda: temper(model, temperatures, sweeps, seed=0).states


def lattice(scale: float) -> tuple[str, Call]:
    model, sweeps, sample = pbit.Model.lattice((2048, 2048)), round(128 * scale), distributed.spread(pbit.sample)
    return f"lattice, 2048 x 2048, {sweeps} sweeps", lambda: sample(model, 2.0, sweeps, seed=0).states


def measure(scale: float) -> None:
    """As one rank. A call takes as long as its slowest rank, and the fastest of the warm calls counts."""
    found = {}
    for name, call in (make(scale) for make in (batch, tempering, lattice)):
        digest, times = hashlib.sha256(np.asarray(call()).tobytes()).hexdigest(), []
        for _ in range(_ROUNDS):
            distributed.gather(np.zeros(1))  # so that all start together
            start = time.perf_counter()
            tc.realize(call())
            tc.synchronize()
            times.append(time.perf_counter() - start)
        found[name] = distributed.gather(np.array([times])).numpy().max(axis=0).min(), digest
    if distributed.rank() == 0:
        print(json.dumps(found))


def launched(mpiexec: str, ranks: int, options: argparse.Namespace) -> dict[str, Any]:
    command = [mpiexec, "-n", str(ranks), sys.executable, "-m", "benchmarks.scaling", f"--scale={options.scale}"]
    environment = os.environ | {"TENSORC_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "TENSORC_DEVICE": options.device}
    job = subprocess.run(
        [*command, "--as-rank"], env=environment, stdout=subprocess.PIPE, text=True, timeout=_LONGEST_JOB
    )
    if job.returncode:
        sys.exit(f"the job of {ranks} ranks failed\n{job.stdout}")
    return json.loads(job.stdout.splitlines()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scaling", description=__doc__)
    parser.add_argument("--ranks", type=int, default=cores(), help="the most ranks; by default, one for each core")
    parser.add_argument("--device", default="cpu", help="the kind of device that each rank takes")
    parser.add_argument("--scale", type=float, default=1.0, help="a factor for the rows and the sweeps")
    parser.add_argument("--as-rank", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.ranks < 1 or not 0.01 <= options.scale <= 1000:
        parser.error("--ranks must be at least 1, and --scale from 0.01 to 1000")
    if options.as_rank:
        return measure(options.scale)
    mpiexec = shutil.which("mpiexec", path=str(Path(sys.executable).parent)) or shutil.which("mpiexec")
    if mpiexec is None:
        sys.exit('there is no mpiexec; pip install "tensorc[mpi]"')
    counts = sorted({*(1 << power for power in range(options.ranks.bit_length())), options.ranks})
    jobs = [launched(mpiexec, ranks, options) for ranks in counts]
    print("| Work |", " | ".join(f"{ranks} rank{'s' * (ranks > 1)}" for ranks in counts), "|")
    print("|---" * (len(counts) + 1) + "|")
    for name, (alone, digest) in jobs[0].items():
        print(
            f"| {name} |", " | ".join(f"{job[name][0] * 1e3:.0f} ms ({alone / job[name][0]:.1f}x)" for job in jobs), "|"
        )
        if any(job[name][1] != digest for job in jobs):
            sys.exit(f"{name}: the ranks' bits differ from those of one rank")


if __name__ == "__main__":
    main()
