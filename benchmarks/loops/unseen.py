"""Programs that were written once the compiler was tuned, and were not profiled."""

import math

import numpy as np


def gram_schmidt(a):
    q, r = np.zeros_like(a), np.zeros((a.shape[1], a.shape[1]))
    for k in range(a.shape[1]):
        r[k, k] = np.sqrt(np.sum(a[:, k] ** 2))
        q[:, k] = a[:, k] / r[k, k]
        for j in range(k + 1, a.shape[1]):
            r[k, j] = np.sum(q[:, k] * a[:, j])
            a[:, j] -= q[:, k] * r[k, j]
    return q, r


def time_warp(first, second):
    cost = np.full((len(first) + 1, len(second) + 1), np.inf)
    cost[0, 0] = 0.0
    for i in range(1, len(first) + 1):
        for j in range(1, len(second) + 1):
            cost[i, j] = abs(first[i - 1] - second[j - 1]) + min(cost[i - 1, j], cost[i, j - 1], cost[i - 1, j - 1])
    return cost[-1, -1]


def lennard_jones(places, cutoff):
    forces = np.zeros_like(places)
    for i in range(len(places)):
        for j in range(len(places)):
            dx, dy, dz = places[i, 0] - places[j, 0], places[i, 1] - places[j, 1], places[i, 2] - places[j, 2]
            square = dx * dx + dy * dy + dz * dz
            if i != j and square < cutoff * cutoff:
                sixth = 1 / square**3
                pull = 24 * sixth * (2 * sixth - 1) / square
                forces[i, 0] += pull * dx
                forces[i, 1] += pull * dy
                forces[i, 2] += pull * dz
    return forces


def kepler_anomalies(means, eccentricity):
    anomalies = np.empty_like(means)
    for i in range(len(means)):
        anomaly, change = means[i], 1.0
        while abs(change) > 1e-12:
            change = (anomaly - eccentricity * math.sin(anomaly) - means[i]) / (1 - eccentricity * math.cos(anomaly))
            anomaly -= change
        anomalies[i] = anomaly
    return anomalies


def binomial_put(price, strike, steps, up, discount):
    prices = price * up ** (2.0 * np.arange(steps + 1) - steps)
    values = np.maximum(strike - prices, 0.0)
    for level in range(steps, 0, -1):
        prices[:level] *= up
        held = discount * (values[:level] + values[1 : level + 1]) / 2
        values[:level] = np.maximum(held, strike - prices[:level])
    return values[0]


def dijkstra(lengths):
    distance, done = np.full(len(lengths), np.inf), np.zeros(len(lengths), np.bool_)
    distance[0] = 0.0
    for _ in range(len(lengths)):
        nearest = np.argmin(np.where(done, np.inf, distance))
        done[nearest] = True
        for other in range(len(lengths)):
            if distance[nearest] + lengths[nearest, other] < distance[other]:
                distance[other] = distance[nearest] + lengths[nearest, other]
    return distance


def find_root(parents, member):
    while parents[member] != member:
        parents[member] = parents[parents[member]]
        member = parents[member]
    return member


def components(count, firsts, seconds):
    parents, left = np.arange(count), count
    for first, second in zip(firsts, seconds):
        a, b = find_root(parents, first), find_root(parents, second)
        if a != b:
            parents[max(a, b)] = min(a, b)
            left -= 1
    return left


def autocorrelation(signal, lags):
    found = np.empty(lags)
    centred = signal - signal.mean()
    for lag in range(lags):
        found[lag] = np.sum(centred[lag:] * centred[: len(signal) - lag]) / (len(signal) - lag)
    return found


def edge_strength(image):
    edges = np.zeros_like(image)
    for y in range(1, image.shape[0] - 1):
        for x in range(1, image.shape[1] - 1):
            across = image[y - 1, x + 1] + 2 * image[y, x + 1] + image[y + 1, x + 1]
            across -= image[y - 1, x - 1] + 2 * image[y, x - 1] + image[y + 1, x - 1]
            down = image[y + 1, x - 1] + 2 * image[y + 1, x] + image[y + 1, x + 1]
            down -= image[y - 1, x - 1] + 2 * image[y - 1, x] + image[y - 1, x + 1]
            edges[y, x] = math.sqrt(across * across + down * down)
    return edges


def wave_string(height, steps):
    before = height.copy()
    for _ in range(steps):
        after = 2 * height - before
        after[1:-1] += 0.25 * (height[2:] - 2 * height[1:-1] + height[:-2])
        before, height = height, after
    return height


def interpolate(knots, heights, wanted):
    found = np.empty_like(wanted)
    for i, x in enumerate(wanted):
        low, high = 0, len(knots) - 1
        while high - low > 1:
            middle = (low + high) // 2
            if knots[middle] <= x:
                low = middle
            else:
                high = middle
        found[i] = heights[low] + (heights[high] - heights[low]) * (x - knots[low]) / (knots[high] - knots[low])
    return found


def clipped_mean(samples):
    for _ in range(8):
        samples = samples[np.abs(samples - samples.mean()) < 2.5 * samples.std()]
    return samples.mean()


def _lattice(rng):
    return np.indices((10, 10, 10)).reshape(3, -1).T * 1.1 + rng.uniform(0, 0.1, (1000, 3))


INPUTS = {
    "gram_schmidt": lambda rng: (rng.standard_normal((240, 200)),),
    "time_warp": lambda rng: (rng.random(600), rng.random(700)),
    "lennard_jones": lambda rng: (np.ascontiguousarray(_lattice(rng)), 3.0),
    "kepler_anomalies": lambda rng: (rng.uniform(0, 6, 50_000), 0.6),
    "binomial_put": lambda rng: (100.0, 105.0, 3000, 1.004, 0.99998),
    "dijkstra": lambda rng: (rng.random((800, 800)),),
    "components": lambda rng: (60_000, *rng.integers(0, 60_000, (2, 80_000))),
    "autocorrelation": lambda rng: (rng.standard_normal(50_000), 400),
    "edge_strength": lambda rng: (rng.random((500, 600)),),
    "wave_string": lambda rng: (np.sin(np.linspace(0, np.pi, 2000)), 4000),
    "interpolate": lambda rng: (np.linspace(0, 1, 4000) ** 2, rng.random(4000), rng.random(60_000)),
    "clipped_mean": lambda rng: (rng.standard_t(3, 500_000),),
}
