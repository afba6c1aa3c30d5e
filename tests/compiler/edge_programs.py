"""Seeded programs over the whole Array API, in every NumPy dtype, on NaN, infinities, zeros and the ends of each range.

A value that later lines read is exact, down to the sign of zero. So sums get small whole numbers among their NaNs and
infinities, and what NumPy leaves to the processor (the sign of a NaN, or of the greater of two zeros) is wiped out.
The result of a math function is only ever an output.
"""

# ruff: noqa: SIM905 - long lists of names
import math

import numpy as np
from numpy_answers import assert_agrees
from tangled_programs import Tangle

import tensorc as tc
from tools.floats import edge_values

FAMILIES = (
    ["float32"], ["float64", "float32", "int32", "bool"], ["float16", "int8", "uint8", "float32"],
    ["int8", "uint8", "int16", "uint16", "bool"], ["int32", "uint32", "int64"], ["uint64", "int64", "bool"],
    ["complex64", "float32", "int8"], ["complex128", "complex64", "float64"],
)  # fmt: skip
SCALARS = (
    "0",
    "1",
    "-1",
    "2",
    "3",
    "7",
    "-8",
    "33",
    "64",
    "True",
    "0.0",
    "-0.0",
    "0.1",
    "-2.5",
    "1e30",
    "m.inf",
    "m.nan",
)
UNARY = """abs bitwise_invert ceil conj floor imag isfinite isinf isnan logical_not negative positive real reciprocal
round sign sqrt square trunc""".split()
BINARY = """add bitwise_and bitwise_left_shift bitwise_or bitwise_right_shift bitwise_xor divide equal floor_divide
greater greater_equal less less_equal logical_and logical_or logical_xor multiply not_equal remainder
subtract""".split()
MATH = "acos acosh asin asinh atan atanh cos cosh exp expm1 log log10 log1p log2 sin sinh tan tanh".split()
ROUNDED_IF_COMPLEX = ("abs", "reciprocal", "sign", "sqrt", "square", "multiply", "divide")


def edges(shape, dtype, seed):
    """Small numbers, of which a few, some or all give way to edge values."""
    rng = np.random.default_rng(seed)
    real, imag = rng.integers(-12, 13, (2, *shape)) / 4
    ordinary = {"c": real + 1j * imag, "f": real}.get(np.dtype(dtype).kind, np.asarray(real * 2).astype(int))
    chosen = rng.random(shape) < rng.choice([0.01, 0.3, 1])
    return np.where(chosen, rng.choice(edge_values(dtype), shape), np.asarray(ordinary).astype(dtype))


def tame(m, x, limit=3, finite=False):
    """Whole numbers up to `limit`, with the NaNs and infinities among them unless they are to be `finite`."""
    if np.dtype(x.dtype).kind not in "fc":
        return x
    is_small = m.abs(m.real(x)) + m.abs(m.imag(x)) <= limit
    return m.where(is_small, m.round(x), 1 if finite else m.where(m.isfinite(x), 1, x))


def no_nan(m, x):
    return m.where(m.isnan(x), m.ones_like(x), x)


def no_minus_zero(m, x):
    return x + 0 if np.dtype(x.dtype).kind in "fc" else x


def assigned(x, key, value):
    """The value may be a function of the target, so that the two overlap."""
    x = x.copy()
    x[key] = value(x)
    return x


def added_at(m, x, positions, value):
    x = x.copy()
    m.add.at(x, positions, value)
    return x


HELPERS = {each.__name__: each for each in (edges, tame, no_nan, no_minus_zero, assigned, added_at)} | {"s": np.s_}


class Edges(Tangle):
    helpers = HELPERS

    def __init__(self, seed):
        self.rounded = set()
        super().__init__(seed, FAMILIES)

    def steps(self):
        common = [self.elementwise] * 5 + [self.cast, self.math, self.view, self.arrange, self.reduce, self.reduce]
        return [*common, self.create, self.scan, self.product, self.join, self.order, self.gather, self.assign]

    def check(self):
        for name, result in zip(self.results, tc.realize(self.build())):
            tolerance = 100 * np.finfo(result.dtype).eps if name in self.rounded else 0
            assert_agrees(result, self.values[name], min(tolerance, 4e-3), f"{name} of\n{self}")

    def is_exact(self, value):
        return True

    def readable(self):
        return [name for name in self.values if name not in self.rounded]

    def outputs(self):
        return [*super().outputs(), *sorted(self.rounded)]

    def output(self, line):
        """Keep a line whose rounding may differ from NumPy's. No other line reads it."""
        name = f"v{len(self.values)}"
        self.add(line)
        if name in self.values and self.values[name].dtype.kind in "fc":
            self.rounded.add(name)

    def input(self, shape):
        seed = self.random.randrange(10**6)
        return self.add(f"m.asarray(edges({tuple(shape)}, {self.pick(self.dtypes)!r}, {seed}))")

    def kinds(self, *names):
        return {self.values[name].dtype.kind for name in names if name in self.values}

    def operand(self, shape):
        return self.pick(SCALARS) if self.random.random() < 0.3 else self.mate(shape)

    def positions(self, size):
        """A computed row of positions in an axis, some counted from its end."""
        dtype = self.pick(["int32", "int64"])
        return (
            f"(m.asarray(edges(({size and self.pick(self.extents)},), {dtype!r}, {size})) % {2 * size or 1} - {size})"
        )

    def elementwise(self, x, shape, axis):
        y, z = self.operand(shape), self.mate(shape)
        a, b = self.random.sample([x, y], 2)
        name = self.pick(UNARY + BINARY * 2)
        if name in ROUNDED_IF_COMPLEX and "c" in self.kinds(x, y):
            operands = [f"tame(m, {x}, finite=True) + 0.25", f"tame(m, {z}, finite=True) + 0.5"]
            return self.output(f"m.{name}({', '.join(operands[: 1 + (name in BINARY)])})")
        if name == "reciprocal" and self.kinds(x) != {"f"}:
            return None
        others = [
            f"no_minus_zero(m, m.{self.pick(['maximum', 'minimum', 'nextafter'])}({a}, {b}))",
            f"no_minus_zero(m, m.clip({x}, {self.pick([y, None])}, {z}))" * ("c" not in self.kinds(x, y, z)),
            f"m.where({z}, {x}, {y.lstrip('-') if self.kinds(x) == {'u'} else y})",
            f"m.copysign({y}, no_nan(m, {x}))",
            f"m.signbit(no_nan(m, {x}))",
            f"m.pow({x}, {z} & 7)" * (self.kinds(x, z) <= set("biu") and "uint64" not in self.dtypes),
        ]
        return self.pick(others + [f"m.{name}({x})" if name in UNARY else f"m.{name}({a}, {b})"] * 16)

    def math(self, x, shape, axis):
        y = self.mate(shape)
        if "c" in self.kinds(x, y):
            return self.output(f"m.{self.pick(MATH)}(tame(m, {x}, finite=True) + 0.25 + 0.5j)")
        binary = [f"m.atan2({x}, {y})", f"m.hypot({x}, {y})", f"m.logaddexp(abs({x} * 1.0), {y})"]
        power = f"m.pow({x} * 1.0, m.where({y} == 0.5, 1, {y}))"  # NumPy takes a lone 0.5 for a square root
        return self.output(self.pick([*binary, power, power, *(f"m.{name}({x})" for name in MATH)]))

    def cast(self, x, shape, axis):
        """A float out of an integer's range has no defined cast."""
        dtype = np.dtype(self.pick(self.dtypes))
        if dtype.kind in "iu" and self.kinds(x) <= set("fc"):
            x = f"m.where(abs(m.real({x})) < 127, {'abs' * (dtype.kind == 'u')}(m.real({x})), 7)"
        return f"m.astype({x}, {dtype.name!r})"

    def create(self, x, shape, axis):
        size, dtype, value = shape[-1] if shape else 3, f"dtype={self.pick(self.dtypes)!r}", self.pick(SCALARS[:2])
        filled = [f"m.zeros({shape}, {dtype})", f"m.ones({shape}, {dtype})", f"m.full({shape}, {self.pick(SCALARS)})"]
        like = [f"m.zeros_like({x})", f"m.ones_like({x})", f"m.full_like({x}, {value})"]
        counted = [f"m.arange(-3, {size} - 3)", f"m.linspace(-1, 2, {size})", f"m.eye({size}, k={value}, {dtype})"]
        return self.pick([*filled, *like, *counted, f"m.arange({size}) * {self.pick([2**29, -(2**61)])}"])

    def arrange(self, x, shape, axis):
        y, k = self.mate(shape), self.random.randint(-3, 3)
        mode = self.pick(["constant", "edge", "reflect", "wrap"])
        return self.pick(
            [
                *(f"m.{name}({x}, axis={axis})" for name in ("flip", "expand_dims", "diff")),
                *(f"m.{name}({x}, k={k})" for name in ("tril", "triu")),
                f"m.squeeze({x}[None], axis=0)",
                f"m.matrix_transpose({x})",
                f"m.moveaxis({x}, {axis}, -1)",
                f"m.reshape(m.permute_dims({x}, {tuple(range(len(shape)))[::-1]}), {shape})",
                f"m.tile({x}, (2, 1))",
                f"m.roll({x}, {7 * k})",
                f"m.pad({x}, (1, {abs(k)}), {mode!r})",
                f"m.unstack({x}, axis={axis})[{k}]",
                f"m.broadcast_arrays({x}, {y})[1]",
                f"m.meshgrid({x}.ravel()[:9], {y}.ravel()[:5])[{k % 2}]",
            ]
        )

    def summand(self, x, limit=3):
        """NumPy's float16 sums round at every step, and a complex product with an infinity depends on its order."""
        finite = limit == 1 and self.kinds(x) == {"c"}
        wide = self.values[x].dtype == np.float16 and self.values[x].size > 600
        return f"tame(m, {x}, {limit}, {finite})" + ".astype('float32')" * wide

    def comparable(self, x):
        """Which of several complex NaNs wins is open."""
        return f"no_nan(m, {x})" if self.kinds(x) == {"c"} else x

    def reduce(self, x, shape, axis):
        keep = f"keepdims={self.random.random() < 0.6}"
        over = f"axis={tuple(each for each in range(len(shape)) if self.random.random() < 0.6)}, {keep}"
        if self.random.random() < 0.15:
            small = f"{x} % 4" if self.kinds(x) <= set("iu") else self.summand(x, 3 - 2 * (self.kinds(x) == {"c"}))
            name = self.pick(["mean", "var", "std"] if self.values[x].size < 200 else ["mean"])
            return self.output(f"m.{name}({small}, {over})")
        return self.pick(
            [
                *(f"m.{name}({x}, {over})" for name in ("any", "all", "count_nonzero")),
                *(f"m.{name}({x}, axis={self.pick([axis, None])}, {keep})" for name in ("argmax", "argmin")),
                *(f"no_minus_zero(m, m.{name}({self.comparable(x)}, {over}))" for name in ("max", "min")),
                *[f"m.sum({self.summand(x)}, {over})"] * 3,
                f"no_minus_zero(m, m.prod({self.summand(x, 1)}, {over}))",
            ]
        )

    def scan(self, x, shape, axis):
        along = f"axis={axis}, include_initial={self.random.random() < 0.3}"
        product = f"no_minus_zero(m, m.cumulative_prod({self.summand(x, 1)}, {along}))"
        return self.pick([f"m.cumulative_sum({self.summand(x)}, {along})", product])

    def product(self, x, shape, axis):
        y, z = self.input((*shape[-1:], self.pick(self.extents))), self.any(lambda other: other[-1:] == shape[-1:])
        finite = "c" in self.kinds(x, y, z) or shape[-1:] == (1,)  # BLAS passes over a lone factor of zero
        cut = " % 3" * (len(self.kinds(x, y, z)) > 1)  # large integers may meet as floats
        a, b, c = (f"tame(m, {each}{cut * (self.kinds(each) <= set('iu'))}, 2, {finite})" for each in (x, y, z))
        if math.prod(shape[-1:]) > 500:
            return None
        spellings = [f"m.matmul({a}, {b})", f"m.tensordot({a}, {b}, axes=1)", f"m.vecdot({a}, {c})"]
        return f"no_minus_zero(m, {self.pick([*spellings, f'm.sum({a}[..., None] * {b}, axis=-2)'])})"

    def join(self, x, shape, axis):
        return super().join(x, shape, axis).replace("concatenate", "concat")

    def order(self, x, shape, axis):
        y, side = self.any(), self.pick(["left", "right"])
        distinct = f"no_minus_zero(m, no_nan(m, {x}))"
        return self.pick(
            [
                *(f"m.{name}({x}, axis={axis}, stable=True)" for name in ("sort", "argsort") * 2),
                f"m.searchsorted(m.sort({x}.ravel()), {y}, side={side!r})",
                f"m.isin({x}, {y})",
                f"m.nonzero({x})[{axis}]",
                f"m.sort(m.unique_values({distinct}))",
                *(f"m.unique_{name}({distinct})[{self.pick([1, -1])}]" for name in ("all", "counts", "inverse")),
            ]
        )

    def key(self, x, shape, axis):
        before, size = ":, " * (axis or 0), shape[axis] if shape else 0
        mask = f"{self.any(lambda other: other == shape)} > 0"
        pair = ", ".join(map(self.positions, shape[:2]))
        parts = [self.positions(size), self.positions(size), "1:", "::-2", "-1", "None, ...", "1:-1:3"]
        return self.pick([mask, pair or "...", *(before + part for part in parts)])

    def gather(self, x, shape, axis):
        taken = f"m.take({x}, {self.positions(shape[axis] if shape else 1)}, axis={axis})"
        repeated = f"m.repeat({x}.ravel(), m.arange({math.prod(shape)}) % 3)"
        return self.pick([taken, repeated, *[f"{x}[{self.key(x, shape, axis)}]"] * 4])

    def assign(self, x, shape, axis):
        key, before = self.key(x, shape, axis), ":, " * (axis or 0)
        values = [self.pick(SCALARS[:2]), f"x[{key}] + x[{key}]", f"m.flip(x[{key}])", "x.ravel()[-1]"]
        target, source = self.random.sample(["1:", ":-1", "-2::-1"], 2)
        return self.pick(
            [
                *(f"assigned({x}, s[{key}], lambda x: {value})" for value in values),
                f"assigned({x}, s[{before}{target}], lambda x: x[{before}{source}])",
                f"added_at(m, tame(m, {x}), {self.positions(shape[0] if shape else 0)}, tame(m, {x})[-1])",
            ]
        )
