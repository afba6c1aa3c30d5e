"""Programs on which the capture of loops was tuned. `INPUTS[name](rng)` makes a function's arguments."""

import numpy as np


def back_substitute(upper, b):
    x = np.ndarray(b.shape, dtype=b.dtype)
    for row in reversed(range(len(b))):
        x[row] = (b[row] - upper[row, row + 1 :] @ x[row + 1 :]) / upper[row, row]
    return x


def eliminate(a):
    n = a.shape[0]
    for k in range(n - 1):
        pivot = k + np.argmax(np.abs(a[k:, k]))
        if pivot != k:
            kept = a[k].copy()
            a[k] = a[pivot]
            a[pivot] = kept
        a[k + 1 :, k] /= a[k, k]
        a[k + 1 :, k + 1 :] -= np.outer(a[k + 1 :, k], a[k, k + 1 :])


def substitution_cost(left, right):
    if left == right:
        return 0
    return 1


def edit_distance(first, second):
    table = np.zeros((len(first) + 1, len(second) + 1), np.int32)
    table[:, 0] = np.arange(len(first) + 1)
    table[0] = np.arange(len(second) + 1)
    for i in range(1, len(first) + 1):
        for j in range(1, len(second) + 1):
            changed = table[i - 1, j - 1] + substitution_cost(first[i - 1], second[j - 1])
            table[i, j] = min(changed, table[i - 1, j] + 1, table[i, j - 1] + 1)
    return table[-1, -1]


def relax_until_still(u, tolerance):
    rounds, change = 0, 1.0
    while change > tolerance:
        old = u.copy()
        u[1:-1, 1:-1] = (old[2:, 1:-1] + old[:-2, 1:-1] + old[1:-1, 2:] + old[1:-1, :-2]) / 4
        change = np.abs(u - old).max()
        rounds += 1
        if rounds == 2000:
            break
    return rounds


def tridiagonal_columns(lower, middle, upper, right):
    for k in range(1, right.shape[-1]):
        ratio = lower[:, :, k] / middle[:, :, k - 1]
        middle[:, :, k] -= ratio * upper[:, :, k - 1]
        right[:, :, k] -= ratio * right[:, :, k - 1]
    right[:, :, -1] /= middle[:, :, -1]
    for k in range(right.shape[-1] - 2, -1, -1):
        right[:, :, k] = (right[:, :, k] - upper[:, :, k] * right[:, :, k + 1]) / middle[:, :, k]


def page_rank(starts, sources, weights):
    rank = np.ones(len(starts) - 1)
    for _ in range(10):
        old = rank.copy()
        for page in range(len(rank)):
            links = slice(starts[page], starts[page + 1])
            rank[page] = 0.15 + 0.85 * np.sum(weights[links] * old[sources[links]])
    return rank


def newton_fractal(z):
    steps = np.zeros(z.shape, np.int64)
    for _ in range(30):
        moving = np.abs(z**3 - 1) > 1e-6
        z[moving] -= (z[moving] ** 3 - 1) / (3 * z[moving] ** 2)
        steps[moving] += 1
    return steps


def class_means(values, labels, classes):
    means = np.empty(classes)
    for label in range(classes):
        chosen = values[labels == label]
        means[label] = chosen.mean() if chosen.size else 0.0
    return means


def patch_scores(images, patches):
    side = patches.shape[0]
    scores = np.empty((images.shape[0], images.shape[1] - side + 1, images.shape[2] - side + 1, patches.shape[-1]))
    for y in range(scores.shape[1]):
        for x in range(scores.shape[2]):
            window = images[:, y : y + side, x : x + side, None]
            scores[:, y, x] = (window * patches).sum(axis=1).sum(axis=1)
    return scores


def checksum(data):
    low, high = 1, 0
    for byte in data:
        if byte == 0:
            continue
        low = (low + int(byte)) % 65521
        high = (high + low) % 65521
    return (high << 16) | low


def viterbi(moves, emissions):
    best, back = emissions[0].copy(), np.zeros(emissions.shape, np.int64)
    for t, emitted in enumerate(emissions[1:], 1):
        scores = best[:, None] + moves
        back[t] = scores.argmax(axis=0)
        for state in range(len(best)):
            best[state] = scores[back[t, state], state] + emitted[state]
    path = np.zeros(len(emissions), np.int64)
    path[-1] = best.argmax()
    for t in range(len(path) - 1, 0, -1):
        path[t - 1] = back[t, path[t]]
    return path


def pair_energy(places, charges):
    energy = 0.0
    for i in range(1, len(places)):
        apart = places[:i] - places[i]
        energy += charges[i] * np.sum(charges[:i] / np.sqrt((apart * apart).sum(axis=1)))
    return energy


def sieve(limit):
    prime = np.ones(limit, np.bool_)
    prime[:2] = False
    for p in range(2, limit):
        if p * p >= limit:
            break
        if prime[p]:
            prime[p * p :: p] = False
    return prime


INPUTS = {
    "back_substitute": lambda rng: (rng.random((2000, 2000)) / 2000 + np.eye(2000), rng.random(2000)),
    "eliminate": lambda rng: (rng.standard_normal((250, 250)),),
    "edit_distance": lambda rng: (rng.integers(0, 4, 200), rng.integers(0, 4, 230)),
    "relax_until_still": lambda rng: (rng.random((130, 130)), 1e-4),
    "tridiagonal_columns": lambda rng: tuple(rng.random((64, 64, 80)) + shift for shift in (0, 3, 0, 0)),
    "page_rank": lambda rng: (
        np.cumsum(np.r_[0, rng.integers(0, 16, 1000)]),
        rng.integers(0, 1000, 16000),
        rng.random(16000) / 8,
    ),
    "newton_fractal": lambda rng: (rng.uniform(0.2, 2, 40000) + 1j * rng.uniform(-0.3, 0.3, 40000),),
    "class_means": lambda rng: (rng.random(200_000), rng.integers(0, 99, 200_000), 100),
    "patch_scores": lambda rng: (rng.random((16, 40, 40)), rng.random((5, 5, 16))),
    "checksum": lambda rng: (rng.integers(0, 256, 50_000).astype(np.uint8),),
    "viterbi": lambda rng: (rng.random((24, 24)), rng.random((1000, 24))),
    "pair_energy": lambda rng: (rng.random((1500, 3)), rng.standard_normal(1500)),
    "sieve": lambda rng: (2_000_000,),
}
