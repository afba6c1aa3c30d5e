"""The local density of states of a disordered chain, at every site and every energy of a grid, in one call of BK-Core.

    python examples/density_of_states.py
    python examples/density_of_states.py --sites 4096 --disorder 1 --device cuda --picture density.png

The chain is Anderson's: a hopping of 1 between neighbours, and on each site a random potential within +-disorder / 2.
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


@tc.jit
def local_density(potential: tc.Tensor, energies: tc.Tensor, broadening: float) -> tc.Tensor:
    """Im G / pi, with a row for each energy and a column for each site. Each level is a Lorentzian of unit area."""
    hopping = tc.ones_like(potential[1:])
    return tc.bk.green_diagonal(potential, hopping, hopping, energies + 1j * broadening).imag / math.pi


def participation(density: tc.Tensor) -> tc.Tensor:
    """The share of the sites that hold each energy's weight: 1 if it is spread evenly, and 1 / N if one has it all."""
    return tc.mean(density, axis=1) ** 2 / tc.mean(density**2, axis=1)


def draw(file: str, energies: NDArray[Any], density: NDArray[Any]) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 3.4), dpi=90, layout="constrained")
    by_site, mean = figure.subplots(1, 2, sharey=True, width_ratios=(4, 1))
    extent = (-0.5, density.shape[1] - 0.5, energies[0], energies[-1])
    brightest = np.quantile(density, 0.998)
    image = by_site.imshow(density, "magma", aspect="auto", origin="lower", extent=extent, vmin=0, vmax=brightest)
    by_site.set(xlabel="site", ylabel="energy", title="Local density of states")
    figure.colorbar(image, ax=by_site, extend="max", pad=0.01)
    mean.plot(density.mean(axis=1), energies, linewidth=1)
    mean.set(xlabel="density", title="Mean over sites")
    figure.savefig(file)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--sites", type=int, default=200, help="default: %(default)s")
    parser.add_argument("--energies", type=int, default=401, help="points of the grid (default: %(default)s)")
    parser.add_argument("--disorder", type=float, default=2.0, help="default: %(default)s")
    parser.add_argument("--broadening", type=float, default=0.02, help="a level's half width (default: %(default)s)")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device", help="one that `tensorc devices` lists (default: TENSORC_DEVICE, or else cpu)")
    parser.add_argument("--picture", metavar="FILE", help="draw the result; needs matplotlib")
    options = parser.parse_args(arguments)
    if options.sites < 1 or options.energies < 2:
        parser.error("--sites must be 1 or more, and --energies 2 or more")
    if not (0 < options.broadening < math.inf and 0 <= options.disorder < math.inf):
        parser.error("--broadening must be above 0 and --disorder 0 or more, both finite")

    try:
        potential = options.disorder * np.random.default_rng(options.seed).uniform(-0.5, 0.5, options.sites)
        edge = 2.2 + options.disorder / 2  # just beyond every level
        energies = np.linspace(-edge, edge, options.energies)
        density = local_density(tc.asarray(potential, device=options.device), energies, options.broadening)
        table = np.column_stack([energies, tc.mean(density, axis=1), participation(density)])
        print("energy  mean density  share of sites")
        for row in table[:: max(len(table) // 10, 1)]:
            print("{:z6.2f}  {:12.4f}  {:14.3f}".format(*row))
        if options.picture:
            draw(options.picture, energies, density.numpy())
    except (ImportError, OSError, ValueError, MemoryError, tc.TensorcError) as error:
        sys.exit(f"{parser.prog}: error: {error}")


if __name__ == "__main__":
    main()
