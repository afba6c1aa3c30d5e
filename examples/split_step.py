"""Two Bose-Einstein condensates collide in a trap: the Gross-Pitaevskii equation, by the split-step Fourier method.

    python examples/split_step.py --picture condensate.png
    python examples/split_step.py --side 1024 --device cuda

The potential is diagonal in space and the kinetic energy in momentum, so a step multiplies by a phase in each.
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

WIDTH = 20.0
FRAMES = 4
DURATION = math.pi / 2
"""A quarter of the trap's period, after which the clouds lie on each other."""


def grid(side: int, device: str | None) -> tuple[tc.Tensor, tc.Tensor, tc.Tensor]:
    """Two clouds at rest, the trap's potential, and the kinetic energy of each wave."""
    line = tc.linspace(-WIDTH / 2, WIDTH / 2, side, endpoint=False, device=device)
    x, y = tc.meshgrid(line, line)
    k = 2 * tc.pi * tc.fft.fftfreq(side, WIDTH / side, device=device)
    psi = tc.exp(-((abs(x) - 4) ** 2 + y**2) / 2).astype(tc.complex128)
    return psi / tc.sqrt(total(abs(psi) ** 2)), (x**2 + y**2) / 2, (k[:, None] ** 2 + k**2) / 2


def total(density: tc.Tensor) -> tc.Tensor:
    return tc.mean(density) * WIDTH**2


@tc.jit
def evolve(psi: tc.Tensor, trap: tc.Tensor, kinetic: tc.Tensor, repulsion: float, dt: float, steps: int) -> Any:
    """Strang's splitting: half a step in space, a whole one in momentum, and half a step in space."""
    drift = tc.exp(-1j * dt * kinetic)

    def kicked(psi: tc.Tensor) -> tc.Tensor:
        return psi * tc.exp(-0.5j * dt * (trap + repulsion * abs(psi) ** 2))

    return tc.fori_loop(0, steps, lambda _, psi: kicked(tc.fft.ifft2(drift * tc.fft.fft2(kicked(psi)))), psi)


@tc.jit
def measure(psi: tc.Tensor, trap: tc.Tensor, kinetic: tc.Tensor, repulsion: float) -> Any:
    """The norm and the energy, both of which the equation keeps."""
    density, momenta = abs(psi) ** 2, abs(tc.fft.fft2(psi, norm="ortho")) ** 2
    return total(density), total(kinetic * momenta + (trap + repulsion / 2 * density) * density)


def draw(file: str, densities: Sequence[NDArray[Any]]) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 2.4), dpi=90, layout="constrained")
    for frame, (axes, density) in enumerate(zip(figure.subplots(1, len(densities), sharey=True), densities)):
        axes.imshow(density, cmap="magma", extent=(-WIDTH / 2, WIDTH / 2) * 2, origin="lower")
        axes.set(xlim=(-7, 7), ylim=(-7, 7), xlabel="x", title=f"t = {frame * DURATION / (FRAMES - 1):.2f}")
    figure.axes[0].set(ylabel="y")
    figure.savefig(file)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--side", type=int, default=256, help="points of the grid; default: %(default)s")
    parser.add_argument("--steps", type=int, default=300, help="between two frames; default: %(default)s")
    parser.add_argument("--repulsion", type=float, default=10.0, help="default: %(default)s")
    parser.add_argument("--device", help="one that `tensorc devices` lists (default: TENSORC_DEVICE, or else cpu)")
    parser.add_argument("--picture", metavar="FILE", help="draw the result; needs matplotlib")
    options = parser.parse_args(arguments)
    if min(options.side, options.steps) < 1 or not np.isfinite(options.repulsion):
        parser.error("--side and --steps must be 1 or more, and --repulsion finite")

    try:
        psi, trap, kinetic = tc.realize(grid(options.side, options.device))
        dt, densities = DURATION / (FRAMES - 1) / options.steps, []
        for frame in range(FRAMES):
            psi = evolve(psi, trap, kinetic, options.repulsion, dt, options.steps) if frame else psi
            norm, energy = measure(psi, trap, kinetic, options.repulsion)
            print(f"t = {frame * options.steps * dt:.2f}: norm {float(norm):.12f}, energy {float(energy):.6f}")
            densities.append(abs(psi.numpy()) ** 2)
        if options.picture:
            draw(options.picture, densities)
    except (ImportError, OSError, ValueError, MemoryError, tc.TensorcError) as error:
        sys.exit(f"{parser.prog}: error: {error}")


if __name__ == "__main__":
    main()
