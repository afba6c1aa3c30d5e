"""The workloads as loops in Numba, with the outer loop shared among its threads."""

from __future__ import annotations

import math
from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
_threaded = numba.njit(parallel=True, fastmath=True, cache=True)
_serial = numba.njit(fastmath=True, cache=True)
_TILE = 32
_BANDS = 16


@_serial
def add_one(x: Array) -> Array:
    return x + np.float32(1)


@_threaded
def chain(x: Array, y: Array, z: Array) -> Array:
    return np.tanh(x * y + z) * np.exp(-x * x)


@_threaded
def complex_chain(a: Array, b: Array) -> Array:
    return np.exp(a * b) / (np.conj(a) + np.float32(2))


@_threaded
def softmax(x: Array) -> Array:
    out = np.empty_like(x)
    for row in numba.prange(len(x)):
        top, total = x[row, 0], np.float32(0)
        for i in range(x.shape[1]):
            top = max(top, x[row, i])
        for i in range(x.shape[1]):
            out[row, i] = np.exp(x[row, i] - top)
            total += out[row, i]
        for i in range(x.shape[1]):
            out[row, i] /= total
    return out


@_threaded
def layer_norm(x: Array, weight: Array, bias: Array, epsilon: np.float32) -> Array:
    out, length = np.empty_like(x), x.shape[1]
    for row in numba.prange(len(x)):
        total, squares = np.float32(0), np.float32(0)
        for i in range(length):
            total += x[row, i]
        mean = total / np.float32(length)
        for i in range(length):
            squares += (x[row, i] - mean) ** 2
        scale = np.float32(1) / np.sqrt(squares / np.float32(length) + epsilon)
        for i in range(length):
            out[row, i] = (x[row, i] - mean) * scale * weight[i] + bias[i]
    return out


@_threaded
def sum_rows(x: Array) -> Array:
    sums = np.zeros(len(x), x.dtype)
    for row in numba.prange(len(x)):
        total = sums[row]
        for i in range(x.shape[1]):
            total += x[row, i]
        sums[row] = total
    return sums


def sum_all(x: Array) -> Any:
    return sum_rows(x).sum()


@_threaded
def sum_columns(x: Array) -> Array:
    rows, columns = x.shape
    partial = np.zeros((_BANDS, columns), x.dtype)
    for band in numba.prange(_BANDS):
        for row in range(band * rows // _BANDS, (band + 1) * rows // _BANDS):
            for i in range(columns):
                partial[band, i] += x[row, i]
    return partial.sum(axis=0)


@_threaded
def transposed_add(a: Array, b: Array) -> Array:
    out, (rows, columns) = np.empty_like(a), a.shape
    for tile in numba.prange((rows + _TILE - 1) // _TILE):
        for left in range(0, columns, _TILE):
            for i in range(tile * _TILE, min((tile + 1) * _TILE, rows)):
                for j in range(left, min(left + _TILE, columns)):
                    out[i, j] = a[i, j] + b[j, i]
    return out


@_threaded
def stencil(u: Array) -> Array:
    out = np.empty((u.shape[0] - 2, u.shape[1] - 2), u.dtype)
    for i in numba.prange(out.shape[0]):
        above, row, below = u[i], u[i + 1], u[i + 2]
        for j in range(out.shape[1]):
            out[i, j] = np.float32(0.2) * (row[j + 1] + above[j + 1] + below[j + 1] + row[j] + row[j + 2])
    return out


@_serial
def cumulative_sum(x: Array) -> Array:
    return np.cumsum(x)


@_threaded
def green_diagonal(a: Array, b: Array, c: Array, z: np.complex64) -> Array:
    """A continued fraction from each end, in complex64. The result holds the first until the second comes back."""
    rows, length = a.shape
    green = np.empty((rows, length), np.complex64)
    for row in numba.prange(rows):
        left = np.complex64(0)
        for i in range(length - 1):
            green[row, i] = left
            left = b[row, i] * c[row, i] / (a[row, i] - z - left)
        green[row, length - 1] = left
        right = np.complex64(0)
        for i in range(length - 1, -1, -1):
            pivot = a[row, i] - z - right
            green[row, i] = np.complex64(1) / (pivot - green[row, i])
            if i:
                right = b[row, i - 1] * c[row, i - 1] / pivot
    return green


@_threaded
def recurrence(a: Array, b: Array) -> Array:
    states = np.empty_like(b)
    for row in numba.prange(a.shape[0]):
        h = np.float32(0)
        for i in range(a.shape[1]):
            h = a[row, i] * h + b[row, i]
            states[row, i] = h
    return states


@_threaded
def n_body(positions: Array, masses: Array, softening: np.float32) -> Array:
    forces = np.empty_like(positions)
    x, y, z = positions[:, 0].copy(), positions[:, 1].copy(), positions[:, 2].copy()
    for i in numba.prange(len(masses)):
        fx = fy = fz = np.float32(0)
        for j in range(len(masses)):
            dx, dy, dz = x[j] - x[i], y[j] - y[i], z[j] - z[i]
            square = dx * dx + dy * dy + dz * dz + softening
            pull = masses[j] / (square * np.sqrt(square))
            fx, fy, fz = fx + pull * dx, fy + pull * dy, fz + pull * dz
        forces[i, 0], forces[i, 1], forces[i, 2] = masses[i] * fx, masses[i] * fy, masses[i] * fz
    return forces


@_threaded
def heat(initial: Array, steps: int, diffusion: float) -> Array:
    u, following = initial.copy(), initial.copy()
    for _ in range(steps):
        for i in numba.prange(len(u) - 2):
            above, row, below, out = u[i], u[i + 1], u[i + 2], following[i + 1]
            for j in range(len(row) - 2):
                around = above[j + 1] + below[j + 1] + row[j] + row[j + 2]
                out[j + 1] = row[j + 1] + diffusion * (around - 4 * row[j + 1])
        u, following = following, u
    return u


@numba.njit(inline="always")
def _square_distance(a: Array, i: int, b: Array, j: int) -> Any:
    total = a.dtype.type(0)
    for k in range(a.shape[1]):
        total += (a[i, k] - b[j, k]) ** 2
    return total


@_threaded
def k_means(points: Array, centres: Array) -> Array:
    nearest = np.zeros(len(points), np.int64)
    for i in numba.prange(len(points)):
        least = _square_distance(points, i, centres, 0)
        for j in range(1, len(centres)):
            square = _square_distance(points, i, centres, j)
            if square < least:
                least, nearest[i] = square, j
    sums, counts = np.zeros_like(centres), np.zeros((len(centres), 1))
    for i in range(len(points)):
        counts[nearest[i], 0] += 1
        for k in range(points.shape[1]):
            sums[nearest[i], k] += points[i, k]
    return sums / np.maximum(counts, 1)


@_serial
def _normal_cdf(x: float) -> float:
    t, series = 1 / (1 + 0.2316419 * abs(x)), 0.0
    for coefficient in (1.330274429, -1.821255978, 1.781477937, -0.356563782, 0.31938153):
        series = t * (coefficient + series)
    tail = math.exp(-0.5 * x * x) / math.sqrt(2 * math.pi) * series
    return 1 - tail if x > 0 else tail


@_threaded
def black_scholes(price: Array, strike: Array, years: Array, interest: float, volatility: float) -> tuple[Array, Array]:
    calls, puts = np.empty_like(price), np.empty_like(price)
    for i in numba.prange(len(price)):
        spread = volatility * math.sqrt(years[i])
        d1 = (math.log(price[i] / strike[i]) + (interest + volatility**2 / 2) * years[i]) / spread
        discounted = strike[i] * math.exp(-interest * years[i])
        calls[i] = price[i] * _normal_cdf(d1) - discounted * _normal_cdf(d1 - spread)
        puts[i] = calls[i] - price[i] + discounted
    return calls, puts


@_threaded
def mandelbrot(c: Array, iterations: int) -> Array:
    counts = np.empty(c.shape, np.int32)
    for i in numba.prange(c.shape[0]):
        for j in range(c.shape[1]):
            z, count = np.complex64(0), 0
            while count < iterations and z.real * z.real + z.imag * z.imag <= 4:
                z, count = z * z + c[i, j], count + 1
            counts[i, j] = count
    return counts


@_threaded
def distances(a: Array, b: Array) -> Array:
    out = np.empty((len(a), len(b)), a.dtype)
    for i in numba.prange(len(a)):
        for j in range(len(b)):
            out[i, j] = np.sqrt(_square_distance(a, i, b, j))
    return out


@_threaded
def convolution(image: Array, kernel: Array) -> Array:
    taps = len(kernel)
    out = np.zeros((image.shape[0] - taps + 1, image.shape[1] - taps + 1), image.dtype)
    for row in numba.prange(len(out)):
        for i in range(taps):
            for j in range(taps):
                weight, shifted = kernel[i, j], image[row + i, j:]
                for column in range(out.shape[1]):
                    out[row, column] += weight * shifted[column]
    return out


@_threaded
def life(initial: Array, generations: int) -> Array:
    cells, following, (rows, columns) = initial.copy(), np.empty_like(initial), initial.shape
    for _ in range(generations):
        for turn in numba.prange(rows):
            i, sums = np.int64(turn), np.empty(columns + 2, initial.dtype)
            above, row, below, out = cells[i - 1], cells[i], cells[i + 1 - rows], following[i]
            for j in range(columns):
                sums[j + 1] = above[j] + row[j] + below[j]
            sums[0], sums[-1] = sums[-2], sums[1]
            for j in range(columns):
                block = sums[j] + sums[j + 1] + sums[j + 2]
                out[j] = (block == 3) | ((block == 4) & row[j])
        cells, following = following, cells
    return cells
