"""The square Ising lattice through its phase transition, beside Onsager's exact energy and magnetisation.

    python examples/ising_transition.py
    python examples/ising_transition.py --side 1024 --sweeps 10000 --device cuda --picture ising.png

A finite lattice rounds the transition off, and stays a little magnetised above it.
"""

from __future__ import annotations

import argparse
import math
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

import tensorc as tc
from tensorc import pbit

CRITICAL = 2 / math.log(1 + math.sqrt(2))


def measure(model: pbit.Model, temperature: float, sweeps: int, seed: int, device: str | None) -> tuple[float, float]:
    """The energy a spin and the size of the magnetisation, over the second half of a run that starts all up."""
    run = pbit.sample(model, temperature, sweeps, initial=np.ones(model.n), record=1, seed=seed, device=device)
    history, settled = run.history, np.s_[:, sweeps // 2 :]
    return history.energies[settled].mean() / model.n, abs(history.magnetisations[settled]).mean()


def onsager(temperatures: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """The same for an infinite lattice. The elliptic integral is found from an arithmetic-geometric mean."""
    sinh, tanh = np.sinh(2 / temperatures), np.tanh(2 / temperatures)
    arithmetic, geometric = 1.0, abs(2 * tanh**2 - 1)
    for _ in range(12):
        arithmetic, geometric = (arithmetic + geometric) / 2, np.sqrt(arithmetic * geometric)
    return -(1 + (2 * tanh**2 - 1) / arithmetic) / tanh, np.maximum(1 - sinh**-4, 0) ** 0.125


def draw(file: str, side: int, temperatures: NDArray[Any], measured: NDArray[Any]) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 3.2), dpi=90, layout="constrained")
    fine = np.linspace(temperatures[0], temperatures[-1], 2000)
    for axes, name, exact, found in zip(figure.subplots(1, 2), ("Energy", "|Magnetisation|"), onsager(fine), measured):
        axes.axvline(CRITICAL, color="0.8", linestyle=":")
        axes.plot(fine, exact, label="Onsager")
        axes.plot(temperatures, found, "o", markersize=4, label=f"{side} x {side} p-bits")
        axes.set(xlabel="temperature", title=f"{name} a spin")
    axes.legend()
    figure.savefig(file)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--side", type=int, default=128, help="default: %(default)s")
    parser.add_argument("--sweeps", type=int, default=4000, help="at each temperature (default: %(default)s)")
    parser.add_argument("--temperatures", type=int, default=21, help="points from 1.5 to 3.5 (default: %(default)s)")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device", help="one that `tensorc devices` lists (default: TENSORC_DEVICE, or else cpu)")
    parser.add_argument("--picture", metavar="FILE", help="draw the result; needs matplotlib")
    options = parser.parse_args(arguments)
    if min(options.side, options.sweeps, options.temperatures) < 1:
        parser.error("--side, --sweeps and --temperatures must be 1 or more")

    try:
        model, temperatures = pbit.Model.lattice((options.side,) * 2), np.linspace(1.5, 3.5, options.temperatures)
        print("temperature   energy  Onsager  magnetisation  Onsager")
        measured = []
        for seed, (temperature, *exact) in enumerate(zip(temperatures, *onsager(temperatures)), options.seed):
            energy, magnetisation = measure(model, temperature, options.sweeps, seed, options.device)
            print(f"{temperature:11.2f}  {energy:7.4f}  {exact[0]:7.4f}  {magnetisation:13.4f}  {exact[1]:7.4f}")
            measured.append((energy, magnetisation))
        if options.picture:
            draw(options.picture, options.side, temperatures, np.transpose(measured))
    except (ImportError, OSError, ValueError, MemoryError, tc.TensorcError) as error:
        sys.exit(f"{parser.prog}: error: {error}")


if __name__ == "__main__":
    main()
