"""Your own sampler: Metropolis walkers in a tilted double well, from a loop, random keys and `vmap`.

    python examples/metropolis_walk.py --picture walk.png
    python examples/metropolis_walk.py --walkers 1000000 --device cuda

All steps of all walkers run in one kernel, and a new seed, temperature or number of steps compiles nothing.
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


def energy(x: Any) -> Any:
    return (x * x - 1) ** 2 + x / 4


@tc.jit
def walk(keys: tc.Tensor, temperature: float, steps: int) -> Any:
    """Where the walker of each key ends, drawn from exp(-energy / temperature)."""

    def walker(key: tc.Tensor) -> Any:
        def step(number: tc.Tensor, x: tc.Tensor) -> tc.Tensor:
            move, chance = tc.random.uniform(tc.random.fold_in(key, number), (2,))
            proposed = x + (2 * move - 1)
            return tc.where(chance < tc.exp((energy(x) - energy(proposed)) / temperature), proposed, x)

        return tc.fori_loop(0, steps, step, tc.asarray(0, tc.float32))

    return tc.vmap(walker)(keys)


def boltzmann(temperature: float) -> tuple[NDArray[Any], NDArray[Any]]:
    """A grid, and the exact density on it."""
    x = np.linspace(-1, 1, 4000) * (1.5 + (8 * temperature) ** 0.25)
    weights = np.exp((energy(x).min() - energy(x)) / temperature)
    return x, weights / np.trapezoid(weights, x)


def draw(file: str, positions: NDArray[Any], grid: NDArray[Any], density: NDArray[Any]) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 3), dpi=90, layout="constrained")
    axes = figure.subplots()
    axes.hist(positions, 120, range=grid[[0, -1]], density=True, alpha=0.6, label=f"{len(positions):,} walkers")
    axes.plot(grid, density, label="exp(-E / T), normalised")
    axes.set(xlabel="x", ylabel="density", title="Metropolis in a tilted double well")
    axes.legend()
    figure.savefig(file)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--walkers", type=int, default=50_000, help="default: %(default)s")
    parser.add_argument("--steps", type=int, default=500, help="default: %(default)s")
    parser.add_argument("--temperature", type=float, default=0.4, help="default: %(default)s")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device", help="one that `tensorc devices` lists (default: TENSORC_DEVICE, or else cpu)")
    parser.add_argument("--picture", metavar="FILE", help="draw the result; needs matplotlib")
    options = parser.parse_args(arguments)
    if min(options.walkers, options.steps) < 1 or not 0 < options.temperature < math.inf:
        parser.error("--walkers and --steps must be 1 or more, and --temperature finite and above 0")

    try:
        keys = tc.random.split(tc.random.key(options.seed, device=options.device), options.walkers)
        positions = walk(keys, options.temperature, options.steps).numpy()
        grid, density = boltzmann(options.temperature)
        exact = density[grid < 0].sum() / density.sum()
        print(f"In the left well: {np.mean(positions < 0):.4f} of the walkers, and by Boltzmann {exact:.4f}")
        if options.picture:
            draw(options.picture, positions, grid, density)
    except (ImportError, OSError, ValueError, MemoryError, tc.TensorcError) as error:
        sys.exit(f"{parser.prog}: error: {error}")


if __name__ == "__main__":
    main()
