"""Tiles for the products in a loop's step, whose block has its number of threads already."""

from __future__ import annotations

import math

from ..ir.nest import Kernel
from ..ir.tiles import has_tiles, tiled
from .instructions import power_of_two

_LEAST_SIDE, _LEAST_TERMS = 4, 512


def is_worth_tiling(kernel: Kernel) -> bool:
    if not has_tiles(kernel) or tiled(kernel).is_swept:
        return False
    _, m, n, k = tiled(kernel).products[0].shape
    return min(m, n) >= _LEAST_SIDE and m * n * k >= _LEAST_TERMS


def team_tile(kernel: Kernel, members: int, sides: tuple[int, ...]) -> tuple[tuple[int, int], tuple[int, int]]:
    """The m and n of a tile, and the square of it that each member sums: of the first side that gives all work."""
    _, m, n, _ = tiled(kernel).products[0].shape
    side = next((x for x in sides if math.ceil(m / x) * math.ceil(n / x) > members // 2), sides[-1])
    across = math.gcd(members, power_of_two(n / side))
    return (members // across * side, across * side), (side, side)
