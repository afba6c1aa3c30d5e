"""Turns a kernel's extents, strides and offsets into arguments, so that another size is seldom another source."""

from __future__ import annotations

import re
from collections.abc import Iterable

from ..ir import index
from ..ir.scalar import Expr, variable

_EXTENT_NAMES = {
    "i": "n",
    "row": "rows",
    "replica": "replicas",
    "j": "length",
    "d": "width",
    "q": "terms",
    "batch": "batches",
    "m": "M",
    "n": "N",
    "k": "K",
}


class Sizes:
    def __init__(self, variables: Iterable[Expr]) -> None:
        self.values: dict[Expr, int] = {}
        self._extents: dict[tuple[str, int], Expr] = {}
        self._numbers: dict[int, Expr] = {}
        self.literal_up_to = 1
        """Larger numbers are arguments."""
        self.meet(variables)

    def meet(self, variables: Iterable[Expr]) -> None:
        """Let a number that equals the extent of one of these be that extent."""
        self._with_extent = {index.extent(var): var for var in variables}

    def new(self, role: str, value: int) -> Expr:
        """An argument of its own."""
        name, number = role, 1
        while variable(name) in self.values:
            number += 1
            name = f"{role}_{number}"
        self.values[variable(name)] = value
        return variable(name)

    def extent(self, var: Expr) -> Expr:
        if 1 < index.extent(var) <= self.literal_up_to:
            return index.literal(index.extent(var))
        name, extent = key = var.attr[:2]
        if key not in self._extents:
            role = re.sub("^[a-z]+", lambda word: _EXTENT_NAMES.get(word[0], f"{word[0]}_count"), name)
            self._extents[key] = self.new(role, extent)
        return self._extents[key]

    def number(self, role: str, value: int) -> Expr:
        """`value`, as the extent or the earlier number that equals it if there is one. The smallest stay literal."""
        if abs(value) <= self.literal_up_to:
            return index.literal(value)
        if value < 0:
            return -self.number(role, -value)
        if value in self._with_extent:
            return self.extent(self._with_extent[value])
        return self.argument(role, value)

    def argument(self, role: str, value: int) -> Expr:
        if value not in self._numbers:
            self._numbers[value] = self.new(role, value)
        return self._numbers[value]
