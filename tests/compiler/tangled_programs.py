"""Seeded programs whose values are shared in many ways among several results. They are exact, in mixed dtypes.

A program is lines of source that run under NumPy and under tensorc, so a failing one prints as its own reproducer.
"""

import random
import re
import warnings
from typing import ClassVar

import numpy as np

import tensorc as tc

EXTENTS = (1, 2, 3, 4, 6, 9, 12, 16, 20, 33, 70)
DTYPES = (["int32"], ["int32"], ["int64", "int8", "bool", "uint16", "int32"], ["float64", "int8", "bool", "float32"])
REDUCTIONS = ("sum", "sum", "sum", "max", "min", "argmax", "argmin", "any")


def numbers(shape, dtype, seed):
    return np.asarray(np.random.default_rng(seed).integers(-3, 4, shape)).astype(dtype)


class Tangle:
    helpers: ClassVar = {"numbers": numbers}

    def __init__(self, seed, families=DTYPES):
        self.random = random.Random(seed)
        self.pick = self.random.choice
        self.extents = self.random.sample(EXTENTS, self.pick([1, 2, 2, 3])) + [0] * (self.random.random() < 0.05)
        self.dtypes = self.pick(families)
        self.lines, self.values = {}, {}
        while not self.lines:
            self.input([self.pick(self.extents) for _ in range(self.pick([1, 2, 2, 2, 3]))])
        for _ in range(self.random.randint(4, 22)):
            name = self.last() if self.random.random() < 0.4 else self.any()
            shape = self.values[name].shape
            self.add(self.pick(self.steps())(name, shape, self.random.randrange(len(shape)) if shape else None))
        self.results = list(dict.fromkeys(self.outputs()))
        needed = set(self.results)
        for name in reversed(self.lines):
            needed |= set(re.findall(r"v\d+", self.lines[name])) if name in needed else set()
        self.lines = {name: line for name, line in self.lines.items() if name in needed}

    def __str__(self):
        return "\n".join([*(f"{name} = {line}" for name, line in self.lines.items()), ", ".join(self.results)])

    def steps(self):
        return [self.elementwise] * 3 + [self.reduce] * 2 + [self.view, self.view, self.product, self.join, self.scan]

    def readable(self):
        return list(self.values)

    def last(self):
        return self.readable()[-1] if self.lines else None

    def outputs(self):
        return [self.last(), *(self.any() for _ in range(self.pick([0, 1, 2, 5])))]

    def is_exact(self, value):
        return value.dtype.kind != "f" or (value.dtype != np.float16 and np.all(np.abs(value) < 2000))

    def build(self):
        names = {"m": tc, **self.helpers}
        for name, line in self.lines.items():
            names[name] = eval(line, names)
        return [names[name] for name in self.results]

    def check(self):
        for name, result in zip(self.results, tc.realize(self.build())):
            np.testing.assert_array_equal(result.numpy(), self.values[name], err_msg=str(self), strict=True)

    def add(self, line):
        """Keep a line that NumPy accepts, if its value is small and exact."""
        if not line:
            return self.last()
        try:
            with warnings.catch_warnings(action="ignore"):
                value = np.asarray(eval(line, {"m": np, **self.helpers, **self.values}))
        except (TypeError, ValueError, IndexError, OverflowError):
            return self.any() if self.lines else None
        if value.size <= 30_000 and value.ndim <= 5 and self.is_exact(value):
            self.values[name := f"v{len(self.values)}"], self.lines[name] = value, line
        return self.last()

    def input(self, shape):
        return self.add(f"m.asarray(numbers({tuple(shape)}, {self.pick(self.dtypes)!r}, {len(self.values)}))")

    def any(self, fits=lambda shape: True):
        return self.pick([name for name in self.readable() if fits(self.values[name].shape)] or self.readable())

    def mate(self, shape):
        if self.random.random() < 0.15:
            return self.input(shape[self.random.randint(0, len(shape)) :])
        return self.any(lambda other: all(a == b or 1 in (a, b) for a, b in zip(shape[::-1], other[::-1])))

    def elementwise(self, x, shape, axis):
        y = self.mate(shape)
        binary = [f"{x} + {y}", f"{x} - {y}", f"{x} * {y}", f"m.maximum({x}, {y})", f"m.where({y} > 0, {x}, {y})"]
        return self.pick([*binary, *binary, f"-{x}", f"abs({x})", f"{x} > 0", f"{x} * 5 // 3 % 7 // 2 + {x} % 3"])

    def reduce(self, x, shape, axis):
        function = self.pick(REDUCTIONS)
        several = tuple(place for place in range(len(shape)) if self.random.random() < 0.6)
        axes = self.pick([axis] * 6 + [None] + [several] * 3 * (not function.startswith("arg")))
        reduced = f"m.{function}({x}, axis={axes}, keepdims={self.random.random() < 0.6})"
        return self.pick([reduced, f"{x} + {self.add(reduced)}"])

    def scan(self, x, shape, axis):
        return f"m.cumsum({x}, axis={axis})"

    def view(self, x, shape, axis):
        extent, cut = self.pick(self.extents), self.pick(["0", "-1", "1:", "::-1", "::2", ":1", ":-1"])
        return self.pick(
            [
                f"m.transpose({x}, {self.random.sample(range(len(shape)), len(shape))})",
                f"{x}.reshape({self.pick([(-1,), (extent, -1), (-1, extent), self.values[self.any()].shape])})",
                f"{x}[{self.pick(['None', '..., None'])}]",
                f"{x}[{':, ' * (axis or 0)}{cut}]",
                f"m.broadcast_to({x}, {(extent, *shape)})",
                self.pick([f"m.repeat({x}, 2, axis={axis})", f"m.roll({x}, 1, axis={axis})", f"m.pad({x}, 1)"]),
                f"m.take_along_axis({x}, m.argmax({x}, axis={axis}, keepdims=True), axis={axis})",
                f"m.take({x}, {self.any()}.astype('int64') % {max([1, *shape[axis or 0 :][:1]])}, axis={axis})",
            ]
        )

    def product(self, x, shape, axis):
        y = self.any(lambda other: other[-2:][:1] == shape[-1:])
        y = y if self.random.random() < 0.5 else self.input((*shape[-1:], self.pick(self.extents)))
        spellings = [
            f"{x} @ {y}",
            f"{x} @ {y}",
            f"m.sum({x}[..., None] * {y}, axis=-2)",
            f"{x} @ m.swapaxes({x}, -1, -2)",
        ]
        return self.pick(spellings)

    def join(self, x, shape, axis):
        pieces = ", ".join(self.any(lambda other: other == shape) for _ in range(self.pick([2, 2, 3, 9])))
        return f"m.{self.pick(['concatenate', 'stack'])}([{pieces}], axis={axis})"
