"""Recover the potential of a chain from its local density of states, by gradient descent through BK-Core.

    python examples/fit_potential.py
    python examples/fit_potential.py --sites 1024 --noise 0.05 --device cuda --picture fit.png

The hidden potential is two wells and a step. The fit starts from zero, and sees only the noisy densities.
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

ENERGIES = np.linspace(-3, 3, 16) + 0.4j  # broad levels keep the loss smooth
RATE, MOMENTUM = 0.25, 0.8


def hidden_potential(sites: int) -> NDArray[Any]:
    x = np.linspace(0, 1, sites)
    return 0.7 * (x > 0.75) - np.exp(-(((x - 0.2) / 0.06) ** 2)) - 0.6 * np.exp(-(((x - 0.5) / 0.1) ** 2))


def local_density(potential: tc.Tensor) -> tc.Tensor:
    hopping = tc.ones_like(potential[1:])
    energies = tc.asarray(ENERGIES, device=potential.device)
    return tc.bk.green_diagonal(potential, hopping, hopping, energies).imag / math.pi


def loss(potential: tc.Tensor, observed: tc.Tensor) -> tc.Tensor:
    """A sum, not a mean, so that one rate suits a chain of any length."""
    return tc.sum((local_density(potential) - observed) ** 2)


@tc.jit
def step(potential: tc.Tensor, velocity: tc.Tensor, observed: tc.Tensor) -> tuple[tc.Tensor, tc.Tensor, tc.Tensor]:
    value, gradient = tc.value_and_grad(loss)(potential, observed)
    velocity = MOMENTUM * velocity - RATE * gradient
    return potential + velocity, velocity, value


def fit(observed: tc.Tensor, steps: int) -> tuple[NDArray[Any], list[float]]:
    """The potential, and the loss before each step."""
    potential, velocity = tc.zeros_like(observed[0]), tc.zeros_like(observed[0])
    losses = []
    for _ in range(steps):
        potential, velocity, value = step(potential, velocity, observed)
        losses.append(value)
    return potential.numpy(), [float(value) for value in losses]  # read last, so that a GPU never waits


def draw(file: str, hidden: NDArray[Any], fitted: NDArray[Any], losses: list[float]) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 3), dpi=90, layout="constrained")
    potentials, progress = figure.subplots(1, 2, width_ratios=(2, 1))
    potentials.plot(hidden, color="0.6", label="hidden")
    potentials.plot(fitted, ".", markersize=4, label="fitted")
    potentials.set(xlabel="site", ylabel="potential")
    potentials.legend()
    progress.plot(losses)
    progress.set(xlabel="step", ylabel="loss", yscale="log")
    figure.savefig(file)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--sites", type=int, default=128, help="default: %(default)s")
    parser.add_argument("--steps", type=int, default=60, help="default: %(default)s")
    parser.add_argument("--noise", type=float, default=0.02, help="relative, in each density (default: %(default)s)")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device", help="one that `tensorc devices` lists (default: TENSORC_DEVICE, or else cpu)")
    parser.add_argument("--picture", metavar="FILE", help="draw the result; needs matplotlib")
    options = parser.parse_args(arguments)
    if options.sites < 1 or options.steps < 1:
        parser.error("--sites and --steps must be 1 or more")
    if not 0 <= options.noise <= 1:
        parser.error("--noise must be between 0 and 1")

    try:
        hidden = hidden_potential(options.sites)
        exact = local_density(tc.asarray(hidden, device=options.device))
        observed = exact * np.random.default_rng(options.seed).normal(1, options.noise, exact.shape)
        fitted, losses = fit(observed, options.steps)
        for number in range(0, options.steps, max(options.steps // 6, 1)):
            print(f"step {number:4}  loss {losses[number]:.3e}")
        print(f"largest error in the potential: {abs(fitted - hidden).max():.1e}")
        if options.picture:
            draw(options.picture, hidden, fitted, losses)
    except (ImportError, OSError, ValueError, MemoryError, tc.TensorcError) as error:
        sys.exit(f"{parser.prog}: error: {error}")


if __name__ == "__main__":
    main()
