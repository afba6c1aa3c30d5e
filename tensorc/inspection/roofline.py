"""Draws kernels under a target's roofs: the rate of arithmetic against the arithmetic done for each byte."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from markupsafe import Markup

from ..runtime.debug import quantity
from .templates import render

_LEFT, _RIGHT, _TOP, _BOTTOM = 100, 780, 16, 340
_LABEL = (22, 12)


class Point(NamedTuple):
    number: int
    anchor: str
    note: str
    intensity: float
    """Operations a byte."""
    rate: float
    """Operations a second."""
    is_measured: bool


class _Axis:
    """Logarithmic, over whole powers of ten."""

    def __init__(self, values: Sequence[float], start: int, end: int) -> None:
        self.low, self.high = math.floor(math.log10(min(values) / 1.5)), math.ceil(math.log10(max(values) * 1.5))
        self.start, self.end = start, end
        self.ticks = [10.0**power for power in range(self.low, self.high + 1)]

    def __call__(self, value: float) -> float:
        return round(self.start + (math.log10(value) - self.low) / (self.high - self.low) * (self.end - self.start), 1)


def draw(points: Sequence[Point], bandwidth: float, peaks: Mapping[str, float]) -> Markup:
    """`peaks` are the rates of the arithmetic units, by name."""
    x = _Axis(
        [*(each.intensity for each in points), *(2 * peak / bandwidth for peak in peaks.values()), 1], _LEFT, _RIGHT
    )
    y = _Axis([*(each.rate for each in points), *peaks.values(), 1.5 * x.ticks[0] * bandwidth], _BOTTOM, _TOP)
    top = max(peaks.values())
    placed: list[tuple[float, float, Point, bool]] = []
    for point in points:
        across, down = x(point.intensity), y(point.rate)
        crowded = any(abs(across - a) < _LABEL[0] and abs(down - b) < _LABEL[1] for a, b, _, named in placed if named)
        placed.append((across, down, point, not crowded))
    return Markup(
        render(
            "roofline.svg.j2",
            frame=(_LEFT, _RIGHT, _TOP, _BOTTOM),
            columns=[(x(tick), f"{tick:g}") for tick in x.ticks],
            rows=[(y(tick), quantity(tick, "FLOP/s")) for tick in y.ticks],
            slope=(y(x.ticks[0] * bandwidth), x(top / bandwidth), y(top), f"memory, {quantity(bandwidth, 'B/s')}"),
            roofs=[
                (x(peak / bandwidth), y(peak), f"{name}, {quantity(peak, 'FLOP/s')}") for name, peak in peaks.items()
            ],
            points=placed,
        )
    )
