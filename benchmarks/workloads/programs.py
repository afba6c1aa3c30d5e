"""Ten programs in a scientist's plain NumPy. tensorc runs each as it stands, under `jit`, with its Python loops.

A peer gets other code only where its users would need it or prefer it.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .base import ARRAYS, EVERY, Workload, in_numba

SOFTENING = 0.01
HEAT_STEPS, DIFFUSION = 10, 0.2
INTEREST, VOLATILITY = 0.02, 0.3
ITERATIONS = 30
GENERATIONS = 4
TAPS = 5


def n_body(np: Any, positions: Any, masses: Any) -> Any:
    offsets = positions[None, :, :] - positions[:, None, :]
    squares = (offsets**2).sum(axis=2) + SOFTENING
    pulls = masses / (squares * np.sqrt(squares))
    return masses[:, None] * (pulls[:, :, None] * offsets).sum(axis=1)


def _laplacian(u: Any) -> Any:
    return u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * u[1:-1, 1:-1]


def heat(np: Any, initial: Any) -> Any:
    u = np.asarray(initial, copy=True)
    for _ in range(HEAT_STEPS):
        u[1:-1, 1:-1] += DIFFUSION * _laplacian(u)
    return u


def k_means(np: Any, points: Any, centres: Any) -> Any:
    nearest = ((points[:, None, :] - centres[None, :, :]) ** 2).sum(axis=2).argmin(axis=1)
    members = (nearest[:, None] == np.arange(len(centres))).astype(points.dtype)
    return members.T @ points / np.maximum(members.sum(axis=0), 1)[:, None]


def _normal_cdf(np: Any, x: Any) -> Any:
    """Abramowitz and Stegun's 26.2.17."""
    t = 1 / (1 + 0.2316419 * np.abs(x))
    series = t * (0.31938153 + t * (-0.356563782 + t * (1.781477937 + t * (-1.821255978 + t * 1.330274429))))
    tail = np.exp(-0.5 * x * x) / math.sqrt(2 * math.pi) * series
    return np.where(x > 0, 1 - tail, tail)


def black_scholes(np: Any, price: Any, strike: Any, years: Any) -> Any:
    spread = VOLATILITY * np.sqrt(years)
    d1 = (np.log(price / strike) + (INTEREST + VOLATILITY**2 / 2) * years) / spread
    discounted = strike * np.exp(-INTEREST * years)
    call = price * _normal_cdf(np, d1) - discounted * _normal_cdf(np, d1 - spread)
    return call, call - price + discounted


def _orbit(np: Any, c: Any, z: Any, counts: Any) -> Any:
    inside = z.real**2 + z.imag**2 <= 4
    return np.where(inside, z * z + c, z), counts + inside


def mandelbrot(np: Any, c: Any) -> Any:
    z, counts = np.zeros_like(c), np.zeros_like(c.real, dtype=np.int32)
    for _ in range(ITERATIONS):
        z, counts = _orbit(np, c, z, counts)
    return counts


def covariance(np: Any, samples: Any) -> Any:
    centred = samples - samples.mean(axis=0)
    return centred.T @ centred / (samples.shape[0] - 1)


def distances(np: Any, a: Any, b: Any) -> Any:
    return np.sqrt(((a[:, None, :] - b[None, :, :]) ** 2).sum(axis=2))


def convolution(np: Any, image: Any, kernel: Any) -> Any:
    rows, columns = image.shape[0] - TAPS + 1, image.shape[1] - TAPS + 1
    return sum(kernel[i, j] * image[i : i + rows, j : j + columns] for i in range(TAPS) for j in range(TAPS))


def _generation(np: Any, cells: Any) -> Any:
    columns = cells + np.roll(cells, 1, 0) + np.roll(cells, -1, 0)
    block = columns + np.roll(columns, 1, 1) + np.roll(columns, -1, 1)
    return np.where(block == 4, cells, block == 3)


def life(np: Any, cells: Any) -> Any:
    for _ in range(GENERATIONS):
        cells = _generation(np, cells)
    return cells


def logistic(np: Any, features: Any, labels: Any, weights: Any) -> Any:
    """The gradient of a logistic regression's loss."""
    predicted = 1 / (1 + np.exp(-(features @ weights)))
    return features.T @ (predicted - labels) / features.shape[0]


def _loop_in_jax(count: int, step: Callable[[Any], Any], state: Any) -> Any:
    import jax

    return jax.lax.fori_loop(0, count, lambda _, state: step(state), state)


def _heat_in_jax(jnp: Any, initial: Any) -> Any:
    return _loop_in_jax(HEAT_STEPS, lambda u: u + jnp.pad(DIFFUSION * _laplacian(u), 1), initial)


def _mandelbrot_in_jax(jnp: Any, c: Any) -> Any:
    start = jnp.zeros_like(c), jnp.zeros(c.shape, jnp.int32)
    return _loop_in_jax(ITERATIONS, lambda state: _orbit(jnp, c, *state), start)[1]


def _life_in_jax(jnp: Any, cells: Any) -> Any:
    return _loop_in_jax(GENERATIONS, lambda cells: _generation(jnp, cells), cells)


def _mandelbrot_in_torch(torch: Any, c: Any) -> Any:
    """In real numbers, since `torch.compile` does not fuse complex ones."""
    a, b = torch.view_as_real(c).unbind(-1)
    x, y, counts = torch.zeros_like(a), torch.zeros_like(a), torch.zeros_like(a, dtype=torch.int32)
    for _ in range(ITERATIONS):
        counts = counts + (x * x + y * y <= 4)  # an orbit that has left overflows, and never comes back
        x, y = x * x - y * y + a, 2 * x * y + b
    return counts


def _k_means_in_torch(torch: Any, points: Any, centres: Any) -> Any:
    members = torch.nn.functional.one_hot(torch.cdist(points, centres).argmin(1), len(centres)).to(points.dtype)
    return members.T @ points / members.sum(0).clamp(min=1)[:, None]


def _plane(like: Any) -> list[Any]:
    rows, columns = like.shape
    return [(np.linspace(-2, 0.6, columns) + 1j * np.linspace(-1.2, 1.2, rows)[:, None]).astype(like.dtype)]


def _share_alike(inputs: Any, ours: Any, theirs: Any) -> list[tuple[Any, Any]]:
    """At the set's edge one rounding changes a count, so it is nearly all of the counts that must be equal."""
    return [(np.float64(np.mean(ours == theirs)), np.float64(1))]


_BUT_TINYGRAD = (*ARRAYS, "numba")
_BUT_NUMBA = (*ARRAYS, "tinygrad")  # its products are NumPy's

WORKLOADS = {
    "n_body": Workload(
        lambda n: [(n, 3), (n,)],
        n_body,
        {"numba": lambda kernels, *inputs: kernels.n_body(*inputs, np.float32(SOFTENING))},
        peers=EVERY,
        prepare=lambda positions, masses: [positions, 1 + np.abs(masses)],
        slack=3,  # thousands of pulls nearly cancel
    ),
    "heat": Workload(
        lambda *size: [size],
        heat,
        {"jax": _heat_in_jax, "numba": lambda kernels, u: kernels.heat(u, HEAT_STEPS, DIFFUSION)},
        peers=_BUT_TINYGRAD,
    ),
    "k_means": Workload(
        lambda points, centres, depth: [(points, depth), (centres, depth)],
        k_means,
        {"torch": _k_means_in_torch, "numba": in_numba("k_means")},
        peers=_BUT_TINYGRAD,
    ),
    "black_scholes": Workload(
        lambda options: [(options,)] * 3,
        black_scholes,
        {"numba": lambda kernels, *inputs: kernels.black_scholes(*inputs, INTEREST, VOLATILITY)},
        peers=EVERY,
        prepare=lambda price, strike, years: [100 * np.exp(price / 5), 100 * np.exp(strike / 5), 0.25 + np.abs(years)],
    ),
    "mandelbrot": Workload(
        lambda *size: [size],
        mandelbrot,
        {
            "jax": _mandelbrot_in_jax,
            "torch": _mandelbrot_in_torch,
            "numba": lambda kernels, c: kernels.mandelbrot(c, ITERATIONS),
        },
        peers=_BUT_TINYGRAD,
        prepare=_plane,
        pairs=_share_alike,
        slack=5,
    ),
    "covariance": Workload(lambda *size: [size], covariance, peers=_BUT_NUMBA),
    "distances": Workload(
        lambda m, n, depth: [(m, depth), (n, depth)],
        distances,
        {"torch": lambda torch, a, b: torch.cdist(a, b), "numba": in_numba("distances")},
        peers=EVERY,
    ),
    "convolution": Workload(
        lambda *size: [size, (TAPS, TAPS)], convolution, {"numba": in_numba("convolution")}, peers=EVERY
    ),
    "life": Workload(
        lambda *size: [size],
        life,
        {"jax": _life_in_jax, "numba": lambda kernels, cells: kernels.life(cells, GENERATIONS)},
        peers=_BUT_TINYGRAD,
        prepare=lambda noise: [(noise != 0).astype(noise.dtype)],
    ),
    "logistic": Workload(
        lambda samples, features: [(samples, features), (samples,), (features,)],
        logistic,
        peers=_BUT_NUMBA,
        prepare=lambda features, labels, weights: [features, (labels > 0).astype(labels.dtype), weights / 10],
        slack=10,  # a sum over all the samples, which some peers take in order
    ),
}
