"""Seeded random programs, built side by side in NumPy and in tensorc.

Every step is continuous and keeps its values near 1, so that rounding differences stay small. Integer programs are
exact, which makes them the sharpest test of indexing.
"""

import functools
import math
from typing import NamedTuple

import numpy as np

import tensorc as tc

EXTENTS = (1, 2, 3, 4, 5, 7, 8, 12, 16, 17, 32, 33, 64, 70, 130)
DTYPES = ("float32", "float32", "int32", "int32", "float64", "complex64", "int8", "int64", "float16")
TOLERANCES = {"float16": 3e-2, "float32": 2e-4, "complex64": 2e-4, "float64": 1e-11}
LARGEST = 40_000


class Pair(NamedTuple):
    expected: np.ndarray
    tensor: tc.Tensor


class Program:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.dtype = np.dtype(DTYPES[seed % len(DTYPES)])
        self.values = [self.input(self.shape())]
        steps = [self.unary, self.binary, self.binary, self.choose, self.view, self.view, self.reduce, self.normalise]
        steps += [
            self.concat,
            self.gather,
            self.product,
            self.stencil,
            self.pad,
            self.scan,
            self.scan,
            self.fold,
            self.sort,
            self.scatter,
        ]
        for _ in range(self.rng.integers(3, 12)):
            x = self.values[-1] if self.rng.random() < 0.7 else self.pick(self.values)
            made = self.pick(steps)(x)
            if made is not None and made.expected.size <= LARGEST:
                self.values.append(made)
        self.outputs = [self.values[-1], *(self.pick(self.values) for _ in range(self.rng.integers(3)))]

    def check(self):
        tc.realize([pair.tensor for pair in self.outputs])
        for expected, tensor in self.outputs:
            assert (tensor.shape, tensor.dtype) == (expected.shape, expected.dtype)
            if self.dtype.kind == "i":
                np.testing.assert_array_equal(tensor.numpy(), expected)
            else:
                tolerance = TOLERANCES[self.dtype.name] * max(1, np.abs(expected).max())
                np.testing.assert_allclose(tensor.numpy(), expected, rtol=0, atol=tolerance)

    def pick(self, choices):
        return choices[self.rng.integers(len(choices))]

    def shape(self):
        while math.prod(shape := [self.pick(EXTENTS) for _ in range(self.rng.integers(1, 5))]) > LARGEST // 4:
            pass
        return tuple(shape)

    def input(self, shape):
        real, imaginary = self.rng.uniform(-1, 1, (2, *shape))
        values = {"i": real * 100, "f": real, "c": real + 1j * imaginary}[self.dtype.kind]
        array = np.asarray(values).astype(self.dtype)
        return Pair(array, tc.asarray(array))

    def both(self, function, *pairs):
        with np.errstate(over="ignore"):
            expected = np.asarray(function(np, *(pair.expected for pair in pairs)))
        return Pair(expected, function(tc, *(pair.tensor for pair in pairs)))

    def partner(self, x):
        """An earlier value or a new input, whose shape broadcasts to that of `x`."""
        shape = x.expected.shape
        known = [y for y in self.values if y.expected.shape == shape]
        if known and self.rng.random() < 0.5:
            return self.pick(known)
        return self.input(
            tuple(n if self.rng.random() < 0.7 else 1 for n in shape[self.rng.integers(len(shape) + 1) :])
        )

    def axis(self, x):
        return int(self.rng.integers(x.expected.ndim)) if x.expected.ndim else None

    def unary(self, x):
        exact = [lambda m, a: -a, lambda m, a: a + 1]
        by_kind = {
            "i": [lambda m, a: a * 3, lambda m, a: a // 7, lambda m, a: a % 5, lambda m, a: abs(a) ^ (a >> 2)],
            "f": [
                lambda m, a: m.tanh(a),
                lambda m, a: m.exp(-a * a),
                lambda m, a: m.sin(a),
                lambda m, a: m.sqrt(a * a + 1),
            ],
            "c": [lambda m, a: m.conj(a), lambda m, a: m.exp(a / (abs(a) + 1)), lambda m, a: a * 0.5j],
        }
        return self.both(self.pick(exact + by_kind[self.dtype.kind]), x)

    def binary(self, x):
        functions = [lambda m, a, b: a + b, lambda m, a, b: b - a]
        functions += [lambda m, a, b: a * b] if self.dtype.kind == "i" else [lambda m, a, b: a * b / (abs(b) + 1)]
        functions += [lambda m, a, b: m.maximum(a, b)] * (self.dtype.kind != "c")
        return self.both(self.pick(functions), x, self.partner(x))

    def choose(self, x):
        mask = self.input(x.expected.shape[-1:])
        return self.both(lambda m, c, a, b: m.where(c.real > 0, a, b), mask, x, self.partner(x))

    def view(self, x):
        shape, axis = x.expected.shape, self.axis(x)
        if axis is None:
            return self.both(lambda m, a: m.broadcast_to(a, (3, 5)), x)
        order = tuple(map(int, self.rng.permutation(len(shape))))
        divisor = self.pick([n for n in range(1, 40) if x.expected.size % n == 0])
        start = int(self.rng.integers(shape[axis]))
        cut = (slice(None),) * axis + (self.pick([slice(start, None, self.pick([1, 2, -1, -3])), start]),)
        functions = [
            lambda m, a: m.transpose(a, order),
            lambda m, a: a.reshape(-1, divisor),
            lambda m, a: a.reshape(divisor, 1, -1),
            lambda m, a: a[cut],
            lambda m, a: m.flip(a, axis=axis),
            lambda m, a: m.roll(a, start, axis=axis),
        ]
        return self.both(self.pick(functions), x)

    def reduce(self, x):
        axes = tuple(axis for axis in range(x.expected.ndim) if self.rng.random() < 0.5)
        keywords = {"axis": axes, "keepdims": bool(self.rng.integers(2))}
        if self.dtype.kind != "c" and self.rng.random() < 0.4:
            return self.both(lambda m, a: m.max(a, **keywords), x)
        if self.dtype.kind == "i":
            return self.both(lambda m, a: m.sum(a, dtype=self.dtype, **keywords), x)
        return self.both(lambda m, a: m.mean(a, **keywords), x)

    def normalise(self, x):
        keywords = {"axis": self.axis(x), "keepdims": True}
        if self.dtype.kind == "c" or (self.dtype.kind == "f" and self.rng.random() < 0.5):
            return self.both(lambda m, a: a - m.mean(a, **keywords), x)
        return self.both(lambda m, a: a - m.min(a, **keywords), x)

    def concat(self, x):
        if (axis := self.axis(x)) is None:
            return None
        others = [self.pick([x, self.unary(x), self.input(x.expected.shape)]) for _ in range(self.pick([1, 2, 9]))]
        return self.both(lambda m, *pieces: m.concatenate(pieces, axis=axis), x, *others)

    def gather(self, x):
        if (axis := self.axis(x)) is None:
            return None
        size = x.expected.shape[axis]
        positions = self.rng.integers(-size, size, self.pick(EXTENTS))
        return self.both(lambda m, a, i: m.take(a, i, axis=axis), x, Pair(positions, tc.asarray(positions)))

    def product(self, x):
        if x.expected.ndim == 0:
            return None
        k, n = x.expected.shape[-1], self.pick(EXTENTS)
        scale = 1 if self.dtype.kind == "i" else k**-0.5
        if x.expected.ndim > 1 and self.rng.random() < 0.3:
            return (
                self.both(lambda m, a: a @ m.swapaxes(a, -1, -2) * scale**2, x) if x.expected.shape[-2] < 200 else None
            )
        if self.rng.random() < 0.5:
            return self.both(lambda m, a, b: a @ b.T * scale, x, self.input((n, k)))
        return self.both(lambda m, a, b: a @ b * scale, x, self.input((k, n)))

    def stencil(self, x):
        if x.expected.ndim == 0 or x.expected.shape[-1] < 3:
            return None
        return self.both(lambda m, a: a[..., 2:] - a[..., :-2] + a[..., 1:-1], x)

    def pad(self, x):
        widths = [tuple(map(int, self.rng.integers(3, size=2))) for _ in x.expected.shape]
        return self.both(lambda m, a: m.pad(a, widths), x) if widths else None

    def scan(self, x):
        """A cumulative sum or maximum, or a linear recurrence, whose elements do not commute."""
        if (axis := self.axis(x)) is None:
            return None
        reverse, length, kind = bool(self.rng.integers(2)), x.expected.shape[axis], self.rng.integers(4)
        if kind == 0:
            scale = 1 if self.dtype.kind == "i" else 1 / length
            wide = "float32" if self.dtype == "float16" else self.dtype
            return self.both(lambda m, a: m.cumsum(a, axis=axis, dtype=wide).astype(self.dtype) * scale, x)
        rates = self.both(lambda m, a: a if self.dtype.kind == "i" else a / 2, self.input(x.expected.shape))
        states = np.moveaxis(x.expected.astype(np.result_type(self.dtype, np.int64)), axis, 0)[:: -1 if reverse else 1]
        factors = np.moveaxis(rates.expected, axis, 0)[:: -1 if reverse else 1]
        with np.errstate(over="ignore"):
            states[0] += factors[0] * (kind > 1)
            for position in range(1, length):
                states[position] += factors[position] * states[position - 1]
        expected = np.moveaxis(states[:: -1 if reverse else 1], 0, axis).astype(self.dtype)
        scan = functools.partial(tc.associative_scan, compose, (rates.tensor, x.tensor), axis, reverse)
        if kind == 1:
            return Pair(expected, scan()[1])
        serial = {"lift": lambda pair: (pair[0], pair[1] + 0)} if kind == 3 else {}
        return Pair(expected, scan(init=1, apply=lambda state, pair: pair[0] * state + pair[1], **serial))

    def fold(self, x):
        """Horner's rule along an axis."""
        if (axis := self.axis(x)) is None:
            return None
        rate = 3 if self.dtype.kind == "i" else 0.5
        with np.errstate(over="ignore"):
            terms = np.moveaxis(x.expected.astype(np.result_type(self.dtype, np.int64)), axis, 0)
            expected = np.asarray(functools.reduce(lambda total, term: total * rate + term, terms)).astype(self.dtype)
        return Pair(expected, tc.reduce(compose, (tc.full_like(x.tensor, rate), x.tensor), (1, 0), axis)[1])

    def sort(self, x):
        axis = self.axis(x)
        return None if axis is None or self.dtype.kind == "c" else self.both(lambda m, a: m.sort(a, axis=axis), x)

    def scatter(self, x):
        if x.expected.ndim == 0:
            return None
        positions = self.rng.integers(-len(x.expected), len(x.expected), self.pick(EXTENTS[:8]))
        updates = self.unary(self.input((len(positions), *x.expected.shape[1:])))
        expected, result = x.expected.copy(), x.tensor.copy()
        if self.rng.integers(2):
            np.add.at(expected, positions, updates.expected)
            return Pair(expected, tc.scatter_add(result, tc.asarray(positions), updates.tensor))
        for position, update in zip(positions, updates.expected):
            expected[position] = update
        result[tc.asarray(positions)] = updates.tensor
        return Pair(expected, result)


def compose(first, second):
    """Of two maps h -> a h + b."""
    return first[0] * second[0], second[0] * first[1] + second[1]
