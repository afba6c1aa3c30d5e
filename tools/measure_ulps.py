"""Measure each math function's worst error in ulps on a device, and print a Markdown table.

Run `python -m tools.measure_ulps --device cuda`. The oracle is NumPy in a wider type: float64, or x86-64's long double
for float64 itself. The exit status is 1 if some error is above 4 ulp, and each such operand is named.
"""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

import tensorc as tc

from .floats import WIDER, Array, combinations, edge_values, sweep, to_complex, ulps

PROMISE = 4
DTYPES = ("float16", "bfloat16", "float32", "float64", "complex64", "complex128")
_EITHER = (
    *("sqrt", "exp", "expm1", "log", "log1p", "log2", "log10", "sin", "cos", "tan", "asin", "acos", "atan"),
    *("sinh", "cosh", "tanh", "asinh", "acosh", "atanh", "pow"),
)
FUNCTIONS = {
    "f": (*_EITHER, "exp2", "cbrt", "erf", "erfc", "atan2", "hypot", "logaddexp"),
    "c": (*_EITHER, "abs", "sign", "multiply", "divide"),
}
BINARY = ("pow", "atan2", "hypot", "logaddexp", "multiply", "divide")


class Worst(NamedTuple):
    error: float
    operands: tuple[Any, ...]


Errors = dict[tuple[str, str], Worst]
"""By function and dtype."""


def _neighbours(points: Array, dtype: Any, reach: int) -> Array:
    """The floats within `reach` steps of each point, of both signs."""
    bits = np.abs(points).astype(dtype).view(f"i{np.dtype(dtype).itemsize}")
    near = np.maximum(bits[:, None] + np.arange(-reach, reach + 1, dtype=bits.dtype), 0).view(dtype).ravel()
    return np.concatenate([near, -near])


def _hard_spots(dtype: Any, count: int) -> Array:
    """Around overflow, underflow, the ends of domains, the switches between formulas and the multiples of pi / 2."""
    info = np.finfo(dtype)
    limits = np.log(2) * np.array([info.maxexp, info.maxexp + 1, info.minexp, info.minexp - info.nmant - 1])
    switches = [0, info.tiny, np.log(2) / 2, 0.5, 0.5**0.5, 1, 2**0.5, 2, 2**18, 2.0 ** (info.nmant + 1), 2.0**44]
    quarters = np.arange(1, count // 64 + 2) * (2 * np.arctan(np.longdouble(1)))
    points = np.concatenate([limits, switches])
    return np.concatenate([_neighbours(points, dtype, count // 512), _neighbours(quarters, dtype, 1)])


def _reals(rng: np.random.Generator, dtype: tc.DType, count: int) -> Array:
    """Every value of a 16-bit dtype. Of a wider one, evenly spaced bit patterns, random ones and the hard spots."""
    if dtype.bits == 16:
        return np.tile(np.arange(2**16, dtype=np.uint16), max(count >> 18, 1)).view(dtype.dtype)
    step = 2**dtype.bits // (count // 4) - 1
    even = (np.arange(count // 4, dtype=f"u{dtype.itemsize}") * step).view(dtype.dtype)
    return np.concatenate([even, sweep(rng, dtype.dtype, count // 8 * 5), _hard_spots(dtype.dtype, count)])


def _plane(rng: np.random.Generator, dtype: tc.DType, count: int) -> Array:
    """Finite numbers anywhere, on the axes with both zeros, around the unit circle and around the branch points."""
    real, imag = (rng.permutation(_reals(rng, dtype.real, count // 2)) for _ in range(2))
    few, circle = real[: count // 32], np.exp(1j * rng.uniform(-np.pi, np.pi, count // 8))
    zeros = np.copysign(0 * few, imag[: len(few)])
    nearby = circle * 2 ** rng.uniform(-np.finfo(dtype).nmant, 1, len(circle))
    pieces = [to_complex(real, imag), to_complex(few, zeros), to_complex(zeros, few), circle, circle - 1]
    z = np.concatenate([*pieces, nearby + rng.choice([1, -1, 1j, -1j], len(circle))]).astype(dtype.dtype)
    return z[np.isfinite(z)]


def operands(dtype: tc.DType, count: int) -> tuple[Array, Array, Array]:
    """First operands, second operands, and exponents that spread the powers of the first over the whole range."""
    rng = np.random.default_rng(0)
    x = (_plane if dtype.kind == "c" else _reals)(rng, dtype, count)
    info = np.finfo(np.float32 if dtype is tc.bfloat16 else dtype)
    octaves = rng.uniform(info.minexp - info.nmant - 2, info.maxexp + 1, len(x))
    if dtype.kind == "c":
        exponents = to_complex(*rng.normal(0, 2, (2, len(x))))
    else:
        exponents = octaves / np.log2(np.abs(x.astype(np.float64)))
    exponents[::4] = np.rint(exponents[::4].real)
    found = x, rng.permutation(x), exponents.astype(dtype.dtype)
    if dtype.kind == "c":
        return found
    first, second = combinations(edge_values(dtype), 2)
    return np.append(found[0], first), np.append(found[1], second), np.append(found[2], second)


def _erf(x: Array) -> Array:
    """The series of exp(x^2) erf(x), whose terms all have one sign. Past 7, erf is 1 in any of these types."""
    x = np.clip(x, -7, 7)
    term, total, ratio = x.copy(), x.copy(), 2 * x * x
    for odd in range(3, 300, 2):
        term *= ratio / odd
        total += term
        term[np.abs(term) < 1e-30 * np.abs(total)] = 0  # subnormal terms would be slow
    return total * np.exp(-x * x) / np.sqrt(np.arctan(x.dtype.type(1)))


def _erfc(x: Array) -> Array:
    """Laplace's continued fraction, where 1 - erf(x) would cancel. The square is taken in two exact parts."""
    far = np.clip(x, 1, 30)
    fraction, high = far, np.round(far * 1024) / 1024
    for step in range(300, 0, -1):
        fraction = far + step / 2 / fraction
    tail = np.exp(-high * high) * np.exp((high - far) * (high + far)) / fraction
    return np.where(x > 1, tail / np.sqrt(4 * np.arctan(x.dtype.type(1))), 1 - _erf(x))


def _log1p(z: Array) -> Array:
    """NumPy's complex one rounds 1 + z, so near zero this takes 2 atanh(z / (2 + z))."""
    return np.where(np.abs(z) < 0.5, 2 * np.arctanh(z / (2 + z)), np.log1p(z)) if z.dtype.kind == "c" else np.log1p(z)


def _expm1(z: Array) -> Array:
    """NumPy's complex one is NaN where an overflow meets a zero."""
    return np.where(z.real > 100, np.exp(z), np.expm1(z))


_ORACLES: dict[str, Callable[..., Array]] = {"erf": _erf, "erfc": _erfc, "log1p": _log1p, "expm1": _expm1}


def errors(name: str, found: Array, *given: Array) -> Array:
    """The error at each operand. A wrong NaN, or a real zero of the wrong sign, is infinitely far off."""
    wide = [x.astype(WIDER[x.dtype.name]) for x in given]
    exact = (_ORACLES.get(name) or getattr(np, name))(*wide)
    error = ulps(found, exact, least=np.abs(np.maximum(*wide)) if name == "logaddexp" else 0)
    if found.dtype.kind != "c":
        return np.where((exact == 0) & (np.signbit(exact) != np.signbit(found.astype(exact.dtype))), np.inf, error)
    if name in BINARY:  # as in NumPy, a result that overflows may have a NaN, and so may the reciprocal of such a power
        size = np.maximum(np.abs(exact), 1 / np.abs(exact)) if name == "pow" else np.abs(exact)
        error = np.where(size < np.finfo(found.dtype).max / 4, error, 0)
    return error / np.fmax(1, 1 + np.abs(wide[1] * np.log(wide[0]))) if name == "pow" else error


def _worst(name: str, found: Array, given: tuple[Array, ...]) -> Worst:
    with np.errstate(all="ignore"):
        error = errors(name, found, *given)
    place = np.argmax(error)
    return Worst(float(error[place]), tuple(x[place] for x in given))


def _results(device: str, dtype: tc.DType, count: int) -> Iterator[tuple[str, Array, tuple[Array, ...]]]:
    """Each function's name, results and operands."""
    with np.errstate(all="ignore"):
        arrays = operands(dtype, count // 4 if dtype.kind == "c" else count)
    tensors = [tc.asarray(x, device=device) for x in arrays]
    places = {name: (0, 2) if name == "pow" else (0, 1) if name in BINARY else (0,) for name in FUNCTIONS[dtype.kind]}
    results = tc.realize([getattr(tc, name)(*(tensors[at] for at in own)) for name, own in places.items()])
    for (name, own), result in zip(places.items(), results):
        yield name, result.numpy(), tuple(arrays[at] for at in own)


def measure(device: str, count: int, dtypes: tuple[str, ...] = DTYPES) -> Errors:
    """The worst error of each function in each dtype, over about `count` operands."""
    with ThreadPoolExecutor(os.cpu_count()) as oracles:
        pending = {
            (name, dtype): oracles.submit(_worst, name, found, given)
            for dtype in dtypes
            for name, found, given in _results(device, tc.dtype(dtype), count)
        }
    return {key: future.result() for key, future in pending.items()}


def table(by_device: dict[str, Errors]) -> str:
    """A column for each device. A cell lists the wide dtypes in order; the 16-bit ones share the last row."""

    def cell(worst: Errors, names: Sequence[str], dtypes: Sequence[str]) -> str:
        found = [[worst[name, dtype].error for name in names if (name, dtype) in worst] for dtype in dtypes]
        return " / ".join(f"{max(each):.2f}" if each else "-" for each in found)

    names = list(dict.fromkeys(name for worst in by_device.values() for name, _ in worst))
    lines = {f"`{name}`": ([name], DTYPES[2:]) for name in names} | {"any, in float16 / bfloat16": (names, DTYPES[:2])}
    rows = [["Function", *(f"`{device}`" for device in by_device)], ["---"] * (1 + len(by_device))]
    rows += [[label, *(cell(worst, *line) for worst in by_device.values())] for label, line in lines.items()]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def main() -> str | None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", nargs="+", default=["cpu"])
    parser.add_argument("--samples", type=int, default=2**20, help="for a real function; a complex one has a quarter")
    parser.add_argument("--dtypes", nargs="+", choices=DTYPES, default=DTYPES)
    options = parser.parse_args()
    if options.samples < 1024:
        parser.error("--samples is at least 1024")
    if np.finfo(np.longdouble).nmant < 63 and {"float64", "complex128"} & set(options.dtypes):
        parser.error("long double is only a double here, and no oracle for float64 and complex128; give --dtypes")
    by_device = {device: measure(device, options.samples, tuple(options.dtypes)) for device in options.device}
    print(f"The worst error in ulps, in {' / '.join(DTYPES[2:])}.\n\n{table(by_device)}")
    excesses = [
        f"{device}: {name} in {dtype} is off by {error:.3g} ulp at {', '.join(map(repr, given))}"
        for device, worst in by_device.items()
        for (name, dtype), (error, given) in worst.items()
        if error > PROMISE
    ]
    return "\n".join(excesses) or None


if __name__ == "__main__":
    sys.exit(main())
