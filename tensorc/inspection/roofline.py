"""Draws kernels under a target's roofs: the rate of arithmetic against the arithmetic done for each byte."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from markupsafe import Markup

from ..ir.target import DeviceCapabilities, Target
from ..runtime.debug import quantity
from ..runtime.devices import resolve
from .templates import render
from .text import counted

_LEFT, _RIGHT, _TOP, _BOTTOM = 100, 780, 16, 340
_RADIUS, _LETTER = 4, 7
_MOST_LABELLED = 24
_CORE_BANDWIDTH = 15e9
"""What one core draws from memory, in bytes a second."""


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


def roofs(target: Target, threads: int | None) -> tuple[DeviceCapabilities, str]:
    """The target's nominal rates, and whose they are. A CPU's are for a fixed number of cores, and so are scaled."""
    device = target.capabilities
    if device.gpu:
        return device, target.name
    threads = threads or getattr(resolve("cpu"), "threads", device.units)
    share = threads / device.units
    scaled = dataclasses.replace(
        device,
        units=threads,
        flops=device.flops * share,
        bandwidth=min(threads * _CORE_BANDWIDTH, device.bandwidth * max(share, 1)),
        matrix_instructions=tuple(dataclasses.replace(x, flops=x.flops * share) for x in device.matrix_instructions),
    )
    return scaled, counted(threads, "thread")


def draw(points: Sequence[Point], bandwidth: float, peaks: Mapping[str, float]) -> Markup:
    """`peaks` are the rates of the arithmetic units, by name. The first points are the first to get labels."""
    ridges = [2 * peak / bandwidth for peak in peaks.values()]
    x = _Axis([*(each.intensity for each in points), *ridges, 1], _LEFT, _RIGHT)
    y = _Axis([*(each.rate for each in points), *peaks.values(), 1.5 * x.ticks[0] * bandwidth], _BOTTOM, _TOP)
    top, start = max(peaks.values()), y(x.ticks[0] * bandwidth)
    places = [(x(point.intensity), y(point.rate)) for point in points]
    labels = _Labels(places)
    for name, peak in peaks.items():
        spots: list[tuple[float, float]] = [
            (_RIGHT - 4 - shift, y(peak) + rise) for shift in range(0, 480, 40) for rise in (-5, 14)
        ]
        labels.add(f"{name}, {quantity(peak, 'FLOP/s')}", spots, "end")
    along = [
        (_LEFT + t * (x(top / bandwidth) - _LEFT), start + t * (y(top) - start)) for t in (0.35, 0.6, 0.75, 0.9, 1)
    ]
    spots = [(across - gap, down - gap) for gap in (8, 24, 48) for across, down in along]
    labels.add(f"memory, {quantity(bandwidth, 'B/s')}", spots, "end")
    for point, (across, down) in zip(points[:_MOST_LABELLED], places):
        half = len(str(point.number)) * _LETTER / 2 + _RADIUS + 2
        spots = [(across + half, down + 4), (across - half, down + 4), (across, down - 8), (across, down + 16)]
        labels.add(str(point.number), spots, "middle")
    return Markup(
        render(
            "roofline.svg.j2",
            frame=(_LEFT, _RIGHT, _TOP, _BOTTOM),
            columns=[(x(tick), f"{tick:g}") for tick in x.ticks],
            rows=[(y(tick), quantity(tick, "FLOP/s")) for tick in y.ticks],
            slope=(start, x(top / bandwidth), y(top)),
            roofs=[(x(peak / bandwidth), y(peak)) for peak in peaks.values()],
            points=list(zip(places, points))[::-1],
            radius=_RADIUS,
            labels=labels.placed,
        )
    )


class _Labels:
    """Puts each label at the first of its spots where it covers no point and no other label, or else leaves it out."""

    def __init__(self, points: Sequence[tuple[float, float]]) -> None:
        self._boxes = [(x - _RADIUS, y - _RADIUS, x + _RADIUS, y + _RADIUS) for x, y in points]
        self.placed: list[tuple[float, float, str, str]] = []

    def add(self, text: str, spots: Sequence[tuple[float, float]], anchor: str) -> None:
        width = len(text) * _LETTER
        for x, y in spots:
            left = x - (width if anchor == "end" else width / 2)
            right, top, bottom = left + width, y - 11, y + 3
            is_free = not any(left < c and a < right and top < d and b < bottom for a, b, c, d in self._boxes)
            if is_free and left > _LEFT and top > 0 and bottom < _BOTTOM:
                self._boxes.append((left, top, right, bottom))
                self.placed.append((round(x, 1), round(y, 1), anchor, text))
                return
