"""Time programs with Python's loops under tc.jit, beside NumPy and serial Numba, after checking their answers."""

from __future__ import annotations

import argparse
import statistics
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from .. import machine
from ..arena import empty_caches
from ..report import brief, duration, ratio
from ..worker import Worker, describe
from . import tuned, unseen
from .running import Measured, measure

PROGRAMS = {name: module.__name__ for module in (tuned, unseen) for name in module.INPUTS}
PEERS = ("numpy", "numba")
_TIMEOUT = 120


def _row(name: str, ours: str, peers: Sequence[str], device: str) -> dict[str, Measured]:
    """Every library starts in a new process, with empty caches."""
    row = {}
    for library in (ours, *peers):
        with tempfile.TemporaryDirectory() as folder, Worker(_TIMEOUT, empty_caches(Path(folder))) as worker:
            row[library] = worker.call(measure, PROGRAMS[name], name, library, device)
        for found, expected in zip(row[ours].answer, row[library].answer, strict=True):
            np.testing.assert_allclose(found, expected, rtol=1e-7 if expected.itemsize > 4 else 1e-3, atol=1e-9)
    return row


def _line(name: str, warm: float, ratios: Sequence[float], firsts: Sequence[float]) -> str:
    return "| " + " | ".join([name, duration(warm), *map(ratio, ratios), *map(duration, firsts)]) + " |"


def _summary(rows: Sequence[Mapping[str, Measured]], ours: str, peers: Sequence[str], compilers: Sequence[str]) -> str:
    ratios = [statistics.geometric_mean(row[peer].warm / row[ours].warm for row in rows) for peer in peers]
    firsts = [statistics.mean(row[library].first for row in rows) for library in compilers]
    return _line("mean", statistics.geometric_mean(row[ours].warm for row in rows), ratios, firsts)


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.loops", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(PROGRAMS)} (default: all)")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--without-numba", action="store_true")
    parser.add_argument("--without-jit", action="store_true", help="run tensorc's operations one at a time")
    options = parser.parse_args(arguments)
    if unknown := [name for name in options.names if name not in PROGRAMS]:
        parser.error(f"there is no program {unknown[0]!r}; choose from {', '.join(PROGRAMS)}")
    ours, peers = "unjitted" if options.without_jit else "tensorc", PEERS[: 1 if options.without_numba else 2]
    compilers, names, rows = [ours, *peers[1:]], options.names or list(PROGRAMS), []
    print(*(f"{name}: {fact}" for name, fact in machine.describe(options.device).items()), sep="\n")
    header = ["Program", ours, *peers, *(f"First call, {library}" for library in compilers)]
    print("", f"| {' | '.join(header)} |", "|---" * len(header) + "|", sep="\n")
    for name in names:
        try:
            rows.append(row := _row(name, ours, peers, options.device))
        except Exception as error:
            print(f"| `{name}` | FAILED: {brief(describe(error))} |", flush=True)
            continue
        ratios, firsts = [row[x].warm / row[ours].warm for x in peers], [row[x].first for x in compilers]
        print(_line(f"`{name}`", row[ours].warm, ratios, firsts), flush=True)
    if rows:
        print(_summary(rows, ours, peers, compilers))
    return int(len(rows) < len(names))


if __name__ == "__main__":
    sys.exit(main())
