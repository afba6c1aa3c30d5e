"""Finds the elements that one thread reads side by side, which a single wide access can bring."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from . import index
from .nest import Array
from .scalar import Expr

RUN_BYTES = 16


class Run(NamedTuple):
    array: Array
    start: Expr
    length: int


def aligned_runs(accesses: Iterable[tuple[Array, Expr]]) -> dict[tuple[Array, Expr], Run]:
    """For each access that is in one."""
    narrow = dict.fromkeys((array, at) for array, at in accesses if array.dtype.itemsize <= 4)
    found: dict[tuple[Array, Expr], Run] = {}
    for size in (RUN_BYTES, RUN_BYTES // 2, RUN_BYTES // 4):
        for array, at in narrow:
            count, (parts, offset) = size // array.dtype.itemsize, index.terms(at)
            if count > 1 and (array, at) not in found and all(n % count == 0 for n in (offset, *parts.values())):
                members = [(array, at + place) for place in range(count)]
                found |= dict.fromkeys(members, Run(array, at, count)) if all(x in narrow for x in members) else {}
    return found
