"""`tensorc anneal`: the best cut or objective that annealing finds for a file."""

from __future__ import annotations

import argparse
import time
from pathlib import Path

import numpy as np

from .. import host, pbit
from ..files import write_atomically
from ..pbit.checks import Array
from ..pbit.reading import FORMATS, Instance, read_instance
from ..pbit.tensors import started

_REPLICAS, _SWEEPS = 64, 2000


def _anneal(arguments: argparse.Namespace) -> int:
    instance = read_instance(arguments.file, arguments.format, arguments.maximize)
    if arguments.output:
        _require_place(arguments.output, arguments.file)
    model, start = instance.model, time.perf_counter()
    run = pbit.anneal(
        model,
        _SWEEPS if arguments.sweeps is None and arguments.seconds is None else arguments.sweeps,
        seconds=arguments.seconds,
        replicas=_replicas(arguments),
        seed=arguments.seed,
        device=arguments.device,
    )
    energies = run.best_energies.numpy()
    best, seconds = int(energies.argmin()), time.perf_counter() - start
    state = run.best_states.numpy()[best]
    if instance.is_graph:
        print(f"best cut: {model.cut(run.best_states).numpy()[best]:z.12g}")
    else:
        sign, name = (-1, "maximum") if arguments.maximize else (1, "minimum")
        print(f"best objective ({name}): {sign * energies[best]:z.12g}")
    print(
        f"found by {np.sum(energies == energies[best])} of {len(energies)} replicas in {run.sweeps} sweeps of "
        f"{model.n} spins; seed {run.seed}; {seconds:.2f} s on {run.states.device.name}"
    )
    if arguments.output:
        write_atomically(arguments.output, _solution(instance, state).encode())
    return 0


def _replicas(arguments: argparse.Namespace) -> int:
    """Within a time, a longer schedule gains more than further replicas, once there is one for each lane or block."""
    if arguments.replicas is not None or arguments.seconds is None:
        return _REPLICAS if arguments.replicas is None else int(arguments.replicas)
    device = started(arguments.device).capabilities
    return int(device.units if device.gpu else host.cores() * max(device.vector_bytes // 4, 1))


def _require_place(output: Path, file: Path) -> None:
    """Before the run, so that a slip does not cost its result."""
    if output.is_dir() or not output.parent.is_dir():
        raise ValueError(f"--output takes a file in a folder that exists, not {str(output)!r}")
    if output.exists() and output.samefile(file):
        raise ValueError(f"--output would overwrite the problem, {str(file)!r}")


def _solution(instance: Instance, state: Array) -> str:
    bits = ((state + 1) // 2).tolist()
    return "".join(f"{label} {bits[label - instance.base]}\n" for label in instance.labels)


def add_parser(commands: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    summary = "seek a graph's largest cut or a QUBO's best objective"
    parser = commands.add_parser("anneal", help=summary, description=f"By simulated annealing, {summary}.")
    parser.add_argument("file", type=Path, metavar="FILE", help="a graph (gset, mtx) or a QUBO (biqmac, qubo)")
    parser.add_argument("--format", choices=FORMATS, help="by default the file's content and name tell")
    parser.add_argument("--maximize", action="store_true", help="maximise a QUBO; a cut always is")
    parser.add_argument(
        "--replicas",
        type=int,
        metavar="N",
        help=f"independent runs (default: {_REPLICAS}, or with --seconds, what fills the device)",
    )
    parser.add_argument("--sweeps", type=int, metavar="N", help=f"for each replica (default: {_SWEEPS})")
    parser.add_argument("--seconds", type=float, metavar="S", help="take as many sweeps as fit, up to any --sweeps")
    parser.add_argument("--seed", type=int, metavar="N", help="by default one is drawn, and printed")
    parser.add_argument("--device", help="one that `tensorc devices` lists; by default TENSORC_DEVICE, or else cpu")
    parser.add_argument(
        "-o", "--output", type=Path, metavar="FILE", help="write a line for each label, with its 0 or 1"
    )
    parser.set_defaults(run=_anneal)
