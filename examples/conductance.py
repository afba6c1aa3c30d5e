"""The conductance of a disordered strip between two leads, and the localisation length of a wire, by BK-Core.

    python examples/conductance.py
    python examples/conductance.py --width 12 --disorder 0.5 --device cuda --picture conductance.png

Both are Anderson's: a hopping of -1 between neighbours, and on each site a random potential within +-disorder / 2.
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

SHARES = (0, 0.3, 1)
"""Of the disorder, in the three strips."""


def lead(width: int, energies: tc.Tensor) -> tc.Tensor:
    """The self-energy of an endless clean strip. Each of its transverse modes is an open or evanescent chain."""
    numbers = np.arange(1, width + 1)
    angles = np.pi * numbers / (width + 1)
    modes = math.sqrt(2 / (width + 1)) * np.sin(numbers[:, None] * angles)
    half = energies[:, None] / 2 + np.cos(angles)
    root = tc.sqrt(abs(1 - half**2))
    of_chains = tc.where(abs(half) < 1, half - 1j * root, half - tc.sign(half) * root)
    return of_chains[:, None, :] * modes @ modes.T


@tc.jit
def conductance(potential: tc.Tensor, energies: tc.Tensor) -> tc.Tensor:
    """In units of e^2 / h, for a potential of shape (length, width): what comes from the left and is not reflected."""
    length, width = potential.shape
    self_energy, slices = lead(width, energies), np.arange(length)
    leads = np.add(slices == 0, slices == length - 1, dtype=float)[:, None, None] * self_energy[:, None]
    a = potential[:, None] * np.eye(width) - np.eye(width, k=1) - np.eye(width, k=-1) + leads
    hopping = np.broadcast_to(-np.eye(width), (length - 1, width, width))
    first = tc.bk.green_blocks(a, hopping, hopping, energies)[:, 0]
    broadening, adjoint = -2 * self_energy.imag, first.conj().mT
    from_the_right = 1j * (adjoint - first) - first @ broadening @ adjoint
    return tc.linalg.trace(broadening @ from_the_right).real


@tc.jit
def localisation_length(potential: tc.Tensor, energies: tc.Tensor) -> tc.Tensor:
    """From one end of a wire to the other, |G| falls by exp(-N / length), which is far below the least float."""
    hopping = -tc.ones_like(potential[1:])
    return -len(potential) / tc.bk.log_green_corner(potential, hopping, hopping, energies).real


def weak_disorder_length(disorder: float, energies: NDArray[Any]) -> NDArray[Any]:
    """Thouless's formula. It fails at the band's edges, and is 9% short at its very centre."""
    return 24 * (4 - energies**2) / disorder**2


def draw(file: str, disorder: float, strips: NDArray[Any], wire: NDArray[Any]) -> None:
    """Each table has the energies in its first column."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 3.4), dpi=90, layout="constrained")
    left, right = figure.subplots(1, 2)
    left.plot(strips[:, 0], strips[:, 1:], linewidth=1, label=[f"{share * disorder:g}" for share in SHARES])
    left.set(xlabel="energy", ylabel="conductance (e²/h)", title="A strip")
    left.legend(title="disorder", loc="upper left", fontsize="small")
    band = np.linspace(-2, 2, 200)
    right.plot(band, weak_disorder_length(disorder, band), color="gray", linewidth=1, label="weak-disorder formula")
    right.plot(wire[:, 0], wire[:, 1], "o", markersize=4, label="from the corner of G")
    right.set(xlabel="energy", ylabel="localisation length (sites)", title=f"A wire, with disorder {disorder:g}")
    right.legend(loc="lower center", fontsize="small")
    figure.savefig(file)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--width", type=int, default=6, help="of the strip (default: %(default)s)")
    parser.add_argument("--length", type=int, default=60, help="of the strip (default: %(default)s)")
    parser.add_argument("--sites", type=int, default=1_000_000, help="of the wire (default: %(default)s)")
    parser.add_argument("--energies", type=int, default=400, help="points of the strip's grid (default: %(default)s)")
    parser.add_argument("--disorder", type=float, default=1.0, help="default: %(default)s")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device", help="one that `tensorc devices` lists (default: TENSORC_DEVICE, or else cpu)")
    parser.add_argument("--picture", metavar="FILE", help="draw the result; needs matplotlib")
    options = parser.parse_args(arguments)
    if min(options.width, options.length, options.sites, options.energies) < 1:
        parser.error("--width, --length, --sites and --energies must be 1 or more")
    if not 0 < options.disorder < math.inf:
        parser.error("--disorder must be above 0, and finite")

    def potential(*shape: int) -> tc.Tensor:
        noise = np.random.default_rng(options.seed).uniform(-0.5, 0.5, shape)
        return tc.asarray(options.disorder * noise, device=options.device)

    try:
        grid = np.linspace(-4.1, 4.1, options.energies)
        sample = potential(options.length, options.width)
        strips = np.column_stack([grid, *(conductance(share * sample, grid) for share in SHARES)])
        print("energy  conductance with disorder", ", ".join(f"{share * options.disorder:g}" for share in SHARES))
        for row in strips[:: max(len(strips) // 10, 1)]:
            print("{:z6.2f}  {:z9.3f}  {:z9.3f}  {:z9.3f}".format(*row))

        band = np.linspace(-1.8, 1.8, 19)
        lengths = localisation_length(potential(options.sites), band)
        wire = np.column_stack([band, lengths, weak_disorder_length(options.disorder, band)])
        print("\nenergy  localisation length  weak-disorder formula")
        for row in wire[::3]:
            print("{:z6.2f}  {:19.1f}  {:21.1f}".format(*row))
        if options.picture:
            draw(options.picture, options.disorder, strips, wire)
    except (ImportError, OSError, ValueError, MemoryError, tc.TensorcError) as error:
        sys.exit(f"{parser.prog}: error: {error}")


if __name__ == "__main__":
    main()
