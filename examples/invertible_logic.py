"""An AND gate of three p-bits, which runs forwards when its inputs are clamped and backwards when its output is.

    python examples/invertible_logic.py --picture logic.png

The four rows of the truth table share the lowest energy, so the free p-bits wander among those that fit the clamp.
"""

from __future__ import annotations

import argparse
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

import tensorc as tc
from tensorc import pbit

A, B, C = range(3)
GATE = pbit.Model([[0, -1, 2], [-1, 0, 2], [2, 2, 0]], h=[1, 1, -2])
"""C = A and B, with +1 for true."""
CLAMPS = {"free": {}, "A=1, B=0": {A: 1, B: -1}, "C=1": {C: 1}, "C=0": {C: -1}}
ROWS = [f"{row:03b}" for row in range(8)]


def shares(clamp: Mapping[int, int], temperature: float, replicas: int, seed: int, device: str | None) -> NDArray[Any]:
    """The share of the replicas that end in each of the eight rows ABC."""
    run = pbit.sample(GATE, temperature, 500, replicas=replicas, clamp=clamp, seed=seed, device=device)
    return np.bincount((run.states.numpy() > 0) @ [4, 2, 1], minlength=8) / replicas


def draw(file: str, found: Mapping[str, NDArray[Any]]) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 2.8), dpi=90, layout="constrained")
    colours = ["tab:blue" if int(a) & int(b) == int(c) else "crimson" for a, b, c in ROWS]
    for axes, (name, heights) in zip(figure.subplots(1, len(found), sharey=True), found.items()):
        axes.bar(ROWS, heights, color=colours)
        axes.set(title=name, xlabel="A B C")
        axes.tick_params("x", rotation=90)
    figure.axes[0].set(ylabel="share of replicas")
    figure.suptitle("C = A and B; rows that break it are red")
    figure.savefig(file)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--replicas", type=int, default=4096, help="default: %(default)s")
    parser.add_argument("--temperature", type=float, default=1.0, help="default: %(default)s")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device", help="one that `tensorc devices` lists (default: TENSORC_DEVICE, or else cpu)")
    parser.add_argument("--picture", metavar="FILE", help="draw the result; needs matplotlib")
    options = parser.parse_args(arguments)
    if options.replicas < 1:
        parser.error("--replicas must be 1 or more")

    try:
        settings = options.temperature, options.replicas, options.seed, options.device
        found = {name: shares(clamp, *settings) for name, clamp in CLAMPS.items()}
        print(f"{'ABC':<9}", *(f"{row:>5}" for row in ROWS))
        for name, heights in found.items():
            print(f"{name:<9}", *(f"{share:5.3f}" for share in heights))
        if options.picture:
            draw(options.picture, found)
    except (ImportError, OSError, ValueError, MemoryError, tc.TensorcError) as error:
        sys.exit(f"{parser.prog}: error: {error}")


if __name__ == "__main__":
    main()
