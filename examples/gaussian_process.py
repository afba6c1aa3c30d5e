"""Fit a Gaussian process to noisy samples, by descending the gradient of its marginal likelihood.

    python examples/gaussian_process.py
    python examples/gaussian_process.py --points 1000 --device cuda --picture process.png

The samples leave a gap, in which the band of the prediction widens.
"""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

import tensorc as tc

NOISE = 0.2
RATE, MOMENTUM = 0.1, 0.8


def hidden(x: NDArray[Any]) -> NDArray[Any]:
    return np.sin(x) + 0.5 * np.sin(2.3 * x)


def samples(points: int, seed: int) -> tuple[NDArray[Any], NDArray[Any]]:
    generator = np.random.default_rng(seed)
    x = generator.uniform(0, 8, points)
    x += 2 * (x > 5)
    return x, generator.normal(hidden(x), NOISE)


def covariance(theta: tc.Tensor, a: tc.Tensor, b: tc.Tensor) -> tc.Tensor:
    """`theta` holds the logarithms of the length, the amplitude and the noise."""
    length, amplitude, _ = tc.exp(theta)
    return amplitude**2 * tc.exp(-0.5 * ((a[:, None] - b) / length) ** 2)


def factor(theta: tc.Tensor, x: tc.Tensor) -> tc.Tensor:
    return tc.linalg.cholesky(covariance(theta, x, x) + tc.exp(2 * theta[2]) * tc.eye(len(x), device=x.device))


def loss(theta: tc.Tensor, x: tc.Tensor, y: tc.Tensor) -> tc.Tensor:
    """The negative logarithm of the marginal likelihood, less a constant."""
    lower = factor(theta, x)
    whitened = tc.linalg.solve_triangular(lower, y, lower=True)
    return 0.5 * whitened @ whitened + tc.sum(tc.log(tc.diag(lower)))


@tc.jit
def step(theta: tc.Tensor, velocity: tc.Tensor, x: tc.Tensor, y: tc.Tensor) -> tuple[tc.Tensor, tc.Tensor, tc.Tensor]:
    """A steep gradient is cut short, so that one rate suits any number of points."""
    value, gradient = tc.value_and_grad(loss)(theta, x, y)
    velocity = MOMENTUM * velocity - RATE * gradient / tc.maximum(tc.linalg.norm(gradient), len(x) / 4)
    return theta + velocity, velocity, value


def fit(x: tc.Tensor, y: tc.Tensor, steps: int) -> tuple[tc.Tensor, list[float]]:
    """The logarithms of the parameters, and the loss before each step."""
    theta, velocity, losses = tc.zeros(3, device=x.device), tc.zeros(3, device=x.device), []
    for _ in range(steps):
        theta, velocity, value = step(theta, velocity, x, y)
        losses.append(float(value))
    return theta, losses


def predict(theta: tc.Tensor, x: tc.Tensor, y: tc.Tensor, at: tc.Tensor) -> tuple[tc.Tensor, tc.Tensor]:
    """The mean and the standard deviation of the process."""
    lower = factor(theta, x)
    weights, whitened = (tc.linalg.solve_triangular(lower, b, lower=True) for b in (covariance(theta, x, at), y))
    return whitened @ weights, tc.sqrt(tc.maximum(tc.exp(2 * theta[1]) - tc.sum(weights**2, axis=0), 0))


def draw(file: str, theta: tc.Tensor, x: tc.Tensor, y: tc.Tensor, losses: list[float]) -> None:
    from matplotlib.figure import Figure

    at = np.linspace(0, 10, 200)
    mean, deviation = map(np.asarray, predict(theta, x, y, tc.asarray(at, device=x.device)))
    figure = Figure(figsize=(8, 3), dpi=90, layout="constrained")
    curves, progress = figure.subplots(1, 2, width_ratios=(2, 1))
    curves.plot(x.numpy(), y.numpy(), ".", color="0.6", markersize=3, label="samples")
    curves.plot(at, hidden(at), "--", color="black", linewidth=1, label="hidden")
    curves.plot(at, mean, label="predicted")
    curves.fill_between(at, mean - 2 * deviation, mean + 2 * deviation, alpha=0.25)
    curves.set(xlabel="x", ylabel="y")
    curves.legend(loc="lower left")
    progress.plot(losses)
    progress.set(xlabel="step", ylabel="loss")
    figure.savefig(file)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--points", type=int, default=300, help="default: %(default)s")
    parser.add_argument("--steps", type=int, default=60, help="default: %(default)s")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device", help="one that `tensorc devices` lists (default: TENSORC_DEVICE, or else cpu)")
    parser.add_argument("--picture", metavar="FILE", help="draw the result; needs matplotlib")
    options = parser.parse_args(arguments)
    if options.points < 1 or options.steps < 1:
        parser.error("--points and --steps must be 1 or more")

    try:
        x, y = (tc.asarray(each, device=options.device) for each in samples(options.points, options.seed))
        theta, losses = fit(x, y, options.steps)
        for number in range(0, options.steps, max(options.steps // 6, 1)):
            print(f"step {number:4}  loss {losses[number]:.3f}")
        length, amplitude, noise = tc.exp(theta).tolist()
        print(f"length {length:.3f}, amplitude {amplitude:.3f}, noise {noise:.3f}; the samples' noise is {NOISE}")
        if options.picture:
            draw(options.picture, theta, x, y, losses)
    except (ImportError, OSError, ValueError, MemoryError, tc.TensorcError) as error:
        sys.exit(f"{parser.prog}: error: {error}")


if __name__ == "__main__":
    main()
