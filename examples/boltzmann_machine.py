"""A Boltzmann machine with hidden units learns bars and stripes in batches, beside its exact likelihood.

    python examples/boltzmann_machine.py --picture machine.png

The gradient of the log-likelihood is the spins' correlations with an image clamped, less those with nothing clamped.
One call of the sampler gives both: each image of a batch has a replica of its own, and other replicas run free.
"""

from __future__ import annotations

import argparse
import itertools
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

import tensorc as tc
from tensorc import pbit

SIDE, VISIBLE, MOST_HIDDEN = 3, 9, 11
SWEEPS, FREE_REPLICAS, RATE, REPORTS = 10, 128, 0.1, 10


def every_state(n: int) -> NDArray[Any]:
    return np.array(list(itertools.product((-1, 1), repeat=n)), np.int8)


def bars_and_stripes() -> NDArray[Any]:
    """The images whose rows are all alike, or whose columns are."""
    bars = np.repeat(every_state(SIDE)[:, None], SIDE, axis=1)
    return np.unique(np.concatenate([bars, bars.mT]).reshape(-1, VISIBLE), axis=0)


def log_likelihood(J: NDArray[Any], h: NDArray[Any], images: NDArray[Any]) -> float:
    """The mean over the images, by a sum over every state."""
    visible, hidden = every_state(VISIBLE), every_state(len(h) - VISIBLE)

    def alone(states: NDArray[Any], sites: slice) -> Any:
        return np.sum(states * (h[sites] + states @ J[sites, sites] / 2), axis=1)

    def log_weights(states: NDArray[Any]) -> Any:
        joint = states @ J[:VISIBLE, VISIBLE:] @ hidden.T + alone(hidden, slice(VISIBLE, None))
        return np.logaddexp.reduce(joint, axis=1) + alone(states, slice(VISIBLE))

    return float(log_weights(images).mean() - np.logaddexp.reduce(log_weights(visible)))


def trained(
    hidden: int, batch: int, steps: int, seed: int
) -> Iterator[tuple[NDArray[Any], NDArray[Any], NDArray[Any]]]:
    """J, h and the free replicas' states, after each step. Those replicas go on from where they were."""
    rng, images, n = np.random.default_rng(seed), bars_and_stripes(), VISIBLE + hidden
    J, h, states = np.triu(rng.normal(0, 0.1, (n, n)), 1), np.zeros(n), None
    J, clamp = J + J.T, np.zeros((batch + FREE_REPLICAS, n), np.int8)
    for rate in np.linspace(RATE, 0, steps, endpoint=False):
        clamp[:batch, :VISIBLE] = rng.choice(images, batch)
        states = pbit.sample(
            pbit.Model(J, h), 1.0, SWEEPS, clamp=clamp, initial=states, seed=rng.integers(2**63)
        ).states
        clamped, free = np.split(states.numpy().astype(np.float64), [batch])
        J = J + rate * (clamped.T @ clamped / len(clamped) - free.T @ free / len(free))
        h = h + rate * (clamped.mean(axis=0) - free.mean(axis=0))
        yield J, h, free


def draw(file: str, curve: Sequence[tuple[int, float]], best: float, samples: NDArray[Any]) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 3), dpi=90, layout="constrained")
    learning, dreams = figure.subplots(1, 2)
    learning.plot(*zip(*curve), marker="o")
    learning.axhline(best, color="grey", linestyle="--")
    learning.set(xlabel="step", ylabel="exact log-likelihood")
    framed = np.pad(samples[:40, :VISIBLE].reshape(5, 8, SIDE, SIDE), [(0, 0), (0, 0), (1, 1), (1, 1)])
    dreams.imshow(np.block([list(row) for row in framed]), cmap="RdBu")
    dreams.set(title="free replicas", xticks=[], yticks=[])
    figure.savefig(file)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--hidden", type=int, default=6, help="default: %(default)s")
    parser.add_argument("--batch", type=int, default=64, help="default: %(default)s")
    parser.add_argument("--steps", type=int, default=500, help="default: %(default)s")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device", help="one that `tensorc devices` lists (default: TENSORC_DEVICE, or else cpu)")
    parser.add_argument("--picture", metavar="FILE", help="draw the result; needs matplotlib")
    options = parser.parse_args(arguments)
    if min(options.batch, options.steps) < 1:
        parser.error("--batch and --steps must be 1 or more")
    if not 0 <= options.hidden <= MOST_HIDDEN:
        parser.error(f"--hidden must be from 0 to {MOST_HIDDEN}, as the likelihood sums over every state")

    images, curve = bars_and_stripes(), []
    best = -float(np.log(len(images)))
    try:
        print(f"log-likelihood of a guess {-VISIBLE * np.log(2):.3f}, and at best {best:.3f}")
        with tc.options(**({"device": options.device} if options.device else {})):
            for step, (J, h, free) in enumerate(trained(options.hidden, options.batch, options.steps, options.seed), 1):
                if (options.steps - step) % max(options.steps // REPORTS, 1) == 0:
                    curve.append((step, log_likelihood(J, h, images)))
                    share = np.mean((free[:, :VISIBLE] @ images.T == VISIBLE).any(axis=1))
                    print(f"step {step:5}: log-likelihood {curve[-1][1]:.3f}; {share:.0%} of samples are images")
        if options.picture:
            draw(options.picture, curve, best, free)
    except (ImportError, OSError, ValueError, MemoryError, tc.TensorcError) as error:
        sys.exit(f"{parser.prog}: error: {error}")


if __name__ == "__main__":
    main()
