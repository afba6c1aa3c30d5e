"""The programs that Numba refuses as they stand, with the least change that it takes."""

import numpy as np


def back_substitute(upper, b):
    x = np.empty(b.shape, dtype=b.dtype)
    for row in range(len(b) - 1, -1, -1):
        x[row] = (b[row] - upper[row, row + 1 :] @ x[row + 1 :]) / upper[row, row]
    return x


def page_rank(starts, sources, weights):
    rank = np.ones(len(starts) - 1)
    for _ in range(10):
        old = rank.copy()
        for page in range(len(rank)):
            first, last = starts[page], starts[page + 1]
            rank[page] = 0.15 + 0.85 * np.sum(weights[first:last] * old[sources[first:last]])
    return rank
