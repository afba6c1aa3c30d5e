"""Which rows some maps have in common, where each reads what the one before it stores.

Write a loop's variable in mixed radix. A *band* is some of its digits, which are also digits of each position that the
map stores and of each that the next one reads. The elements with one value of those digits need no others.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..ir import index
from ..ir.nest import Array, Kernel
from ..ir.scalar import Expr


class Band(NamedTuple):
    extent: int
    digits: tuple[tuple[Expr, int], ...]
    """For each map, the variable that holds it, and how far that moves when the band grows by one."""
    strides: tuple[int, ...] = ()
    """The same for a position in each array that lies between two maps."""


def own_bands(kernel: Kernel) -> list[Band]:
    """The rows of one map are all independent."""
    return [Band(index.extent(var), ((var, 1),)) for var in kernel.axes]


def extended(bands: Sequence[Band], writer: Kernel, stored: Array, reader: Kernel, read: Array) -> list[Band]:
    """What is left of the bands that end with `writer`, when `reader` follows it and takes `stored` as `read`."""
    return list(_extended(bands, _digit_strides(writer, stored), _digit_strides(reader, read)))


def _extended(bands: Sequence[Band], written: dict[Expr, int], read: dict[Expr, int]) -> Iterator[Band]:
    for band in (band for band in bands if band.digits[-1][0] in written):
        own, step = band.digits[-1]
        start = written[own] * step
        for var, stride in read.items():
            low, high = math.lcm(start, stride), math.gcd(start * band.extent, stride * index.extent(var))
            if high > low and high % low == 0:
                scale = low // start
                digits = (*((each, n * scale) for each, n in band.digits), (var, low // stride))
                yield Band(high // low, digits, (*(n * scale for n in band.strides), low))


def _digit_strides(kernel: Kernel, array: Array) -> dict[Expr, int]:
    """The stride of each variable that is one digit of every position in `array`, which nothing else carries into."""
    places = [at for each, at in kernel.every_access if each == array]
    if any(at.bounds[0] < 0 or at.bounds[1] >= array.size for at in places):
        return {}
    found = {}
    for var in kernel.axes:
        stride, *others = {index.stride(at, var) for at in places}
        if others or stride is None or stride < 1 or array.size % (span := stride * index.extent(var)):
            continue
        if all(index.modulo(at - var * stride, span).bounds[1] < stride for at in places):
            found[var] = stride
    return found
