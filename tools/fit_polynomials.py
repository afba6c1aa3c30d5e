"""Derive the polynomials and constants of `tensorc.mathlib`, and write them to its `coefficients.py`.

Run `python tools/fit_polynomials.py`. Each polynomial is the weighted minimax fit that Remez's exchange finds on a
grid. The weight turns the polynomial's error into the relative error of the function that is built from it.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

from mpmath import mp

Real: TypeAlias = Any
mp.dps = 60
GRID = 1200
PRECISIONS = {"float32": 24, "float64": 53}
OUTPUT = Path(__file__).resolve().parent.parent / "tensorc" / "mathlib" / "coefficients.py"


@dataclass(frozen=True)
class Fit:
    """`function(x)` is about `head(x) + factor(x) * P(x ** power)` on `interval`."""

    name: str
    formula: str
    function: Callable[[Real], Real]
    head: Callable[[Real], Real]
    factor: Callable[[Real], Real]
    power: int
    interval: tuple[float, float]
    terms: dict[str, int]
    sensitivity: Callable[[Real], Real] | None = None
    """The final result's relative error for each unit of error in `function`, unless that is `1 / function`."""

    def sample(self, x: Real) -> tuple[Real, Real, Real]:
        """The polynomial's argument, the value that it should take there, and the weight of its error."""
        value, factor = self.function(x), self.factor(x)
        weight = self.sensitivity(x) if self.sensitivity else 1 / value
        return x**self.power, (value - self.head(x)) / factor, abs(factor * weight)


def terms(single: int, double: int) -> dict[str, int]:
    return {"float32": single, "float64": double}


def odd(name: str, function: Callable[[Real], Real], end: float, counts: dict[str, int]) -> Fit:
    formula = f"{name.lower()}(x) = x + x^3 P(x^2)"
    return Fit(name, formula, function, lambda x: x, lambda x: x**3, 2, (0, end), counts)


FITS = (
    Fit("EXP", "exp(x) = 1 + x + x^2 P(x)", mp.exp, lambda x: 1 + x, lambda x: x**2, 1, (-0.694, 0.694), terms(6, 12)),
    Fit("EXPM1", "expm1(x) = x + x^2 P(x)", mp.expm1, lambda x: x, lambda x: x**2, 1, (-0.347, 0.347), terms(5, 11)),
    odd("SINH", mp.sinh, 1, terms(3, 7)),
    Fit(
        "ERFC",
        "-log(erfc(x)) = x + x P(x)",
        lambda x: -mp.log(mp.erfc(x)),
        lambda x: x,
        lambda x: x,
        1,
        (0, 6),
        terms(10, 24),
        lambda x: mp.erfc(x) / mp.erf(x),
    ),
    Fit(
        "ERFCX",
        "(t + 2) exp(t^2) erfc(t) = 1 + P(x), where x = (t - 2) / (t + 2),",
        lambda x: ((t := 2 * (1 + x) / (1 - x)) + 2) * mp.exp(t * t) * mp.erfc(t),
        lambda x: 1,
        lambda x: 1,
        1,
        (-1, 0.865),
        terms(11, 24),
    ),
    Fit("LOG1P", "log1p(x) = x + x^2 P(x)", mp.log1p, lambda x: x, lambda x: x**2, 1, (-0.293, 0.4143), {"float32": 9}),
    odd("ATANH", mp.atanh, 0.1716, {"float64": 7}),
    Fit(
        "ATANH_TAIL",
        "atanh(x) = x + x^3 / 3 + x^5 P(x^2)",
        mp.atanh,
        lambda x: x + x**3 / 3,
        lambda x: x**5,
        2,
        (0, 0.1716),
        terms(3, 8),
    ),
    odd("SIN", mp.sin, 0.8, terms(3, 6)),
    Fit("COS", "cos(x) = 1 + x^2 P(x^2)", mp.cos, lambda x: 1, lambda x: x**2, 2, (0, 0.8), terms(4, 7)),
    odd("ASIN", mp.asin, 0.5, terms(5, 12)),
    odd("ATAN", mp.atan, 1, terms(8, 20)),
)
CONSTANTS = {
    "LN2": (mp.log(2), 2),
    "LOG2_E": (1 / mp.log(2), 2),
    "LOG10_2": (mp.log10(2), 2),
    "LOG10_E": (1 / mp.log(10), 2),
    "THIRD": (mp.mpf(1) / 3, 2),
    "HALF_PI": (mp.pi / 2, 3),
}


def rounded(value: Real, precision: int) -> float:
    with mp.workprec(precision):
        return float(+value)


def expansion(value: Real, count: int, precision: int) -> list[float]:
    """Floats of falling size that add up to `value`."""
    parts: list[float] = []
    for _ in range(count):
        parts.append(rounded(value - mp.fsum(parts), precision))
    return parts


def errors(coefficients: Sequence[Real], samples: Sequence[tuple[Real, Real, Real]]) -> list[Real]:
    return [(mp.polyval(coefficients[::-1], t) - wanted) * weight for t, wanted, weight in samples]


def alternating_peaks(error: Sequence[Real], count: int) -> list[int]:
    """Where the error peaks between its changes of sign, less the lower ends if there are too many."""
    runs = itertools.groupby(range(len(error)), key=lambda place: error[place] > 0)
    peaks = [max(run, key=lambda place: abs(error[place])) for _, run in runs]
    while len(peaks) > count:
        peaks.pop(0 if abs(error[peaks[0]]) < abs(error[peaks[-1]]) else -1)
    return peaks


def remez(samples: Sequence[tuple[Real, Real, Real]], count: int) -> list[Real]:
    """The `count` coefficients, lowest power first, whose greatest weighted error is least."""
    peaks = [(2 * k + 1) * len(samples) // (2 * count + 3) for k in range(count + 1)]
    for _ in range(60):
        chosen = [samples[place] for place in peaks]
        rows = [[t**j for j in range(count)] + [(-1) ** k / weight] for k, (t, _, weight) in enumerate(chosen)]
        coefficients = list(mp.lu_solve(rows, [wanted for _, wanted, _ in chosen]))[:count]
        previous, peaks = peaks, alternating_peaks(errors(coefficients, samples), count + 1)
        if peaks == previous:
            return coefficients
    raise ArithmeticError("the exchange did not settle")


def entry(dtype: str, values: Sequence[float], remark: str = "") -> Iterator[str]:
    yield f"    {dtype}: ({remark}"
    yield from (f"        {value!r}," for value in values)
    yield "    ),"


def polynomial_table(fit: Fit) -> Iterator[str]:
    low, high = fit.interval
    points = [low + (high - low) * mp.sin(mp.pi * (k + 0.5) / (2 * GRID)) ** 2 for k in range(GRID)]
    samples = [fit.sample(x) for x in points]
    yield f"\n# {fit.formula} on [{low}, {high}]"
    yield f"{fit.name}: Table = {{"
    for dtype, count in fit.terms.items():
        coefficients = [rounded(c, PRECISIONS[dtype]) for c in remez(samples, count)]
        worst = max(abs(error) for error in errors(coefficients, samples))
        yield from entry(dtype, coefficients, f"  # relative error 2^{float(mp.log(worst, 2)):.1f}")
    yield "}"


def module() -> Iterator[str]:
    yield '"""Polynomials, lowest power first, and constants as sums of floats. Written by tools/fit_polynomials.py."""'
    yield "\nfrom ..ir.dtypes import DType, float32, float64\n"
    yield "Table = dict[DType, tuple[float, ...]]\n"
    for name, (value, count) in CONSTANTS.items():
        yield f"{name}: Table = {{"
        yield from (f"    {dtype}: {tuple(expansion(value, count, bits))}," for dtype, bits in PRECISIONS.items())
        yield "}"
    for fit in FITS:
        yield from polynomial_table(fit)


if __name__ == "__main__":
    OUTPUT.write_text("\n".join(module()) + "\n")
