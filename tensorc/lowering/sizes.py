"""Turns a kernel's extents, strides and offsets into arguments, so that another size is seldom another source.

A dump is called at other sizes than the one that it was written for. So a lowering gives a number that follows from
extents as a `Size`, and where its statements are right only for some extents, it says so with `Sizes.require`.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterable

from ..ir import index
from ..ir.scalar import Expr, variable
from ..ir.statements import Condition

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


class Size(int):
    """A number with its formula in the extents' symbols. Sums and products have one too; other results are plain."""

    formula: Expr

    def __new__(cls, value: int, formula: Expr | None = None) -> Size:
        """With no formula, it is a choice that serves any extents."""
        size = super().__new__(cls, value)
        size.formula = index.literal(value) if formula is None else formula
        return size

    def __add__(self, other: int) -> Size:
        return Size(int(self) + int(other), self.formula + _formula(other))

    def __mul__(self, other: int) -> Size:
        return Size(int(self) * int(other), self.formula * _formula(other))

    __radd__, __rmul__ = __add__, __mul__


def _formula(number: int) -> Expr:
    return number.formula if isinstance(number, Size) else index.literal(number)


def symbol(var: Expr) -> Expr:
    """What stands for its extent in a formula."""
    return variable(f"#{var.attr[0]}<{index.extent(var)}")


def size_of(*variables: Expr) -> Size:
    """How many values they take together."""
    return math.prod((Size(index.extent(x), symbol(x)) for x in variables if index.extent(x) != 1), start=Size(1))


def pieces(total: int, each: int) -> int:
    """How many of `each` it takes to cover `total`."""
    if each == 1:
        return total
    count = -(-total // each)
    return Size(count, (total.formula + (int(each) - 1)) // int(each)) if isinstance(total, Size) else count


def extent_name(var: Expr) -> str:
    return re.sub("^[a-z]+", lambda word: _EXTENT_NAMES.get(word[0], f"{word[0]}_count"), var.attr[0])


class Sizes:
    def __init__(self, variables: Iterable[Expr]) -> None:
        self.values: dict[Expr, int] = {}
        self.conditions: list[Condition] = []
        self._extents: dict[tuple[str, int], Expr] = {}
        self._numbers: dict[int, Expr] = {}
        self.literal_up_to = 1
        """Larger numbers are arguments."""
        self.meet(variables)

    def meet(self, variables: Iterable[Expr]) -> None:
        """Let a number that equals the extent of one of these be that extent."""
        self._with_extent = {index.extent(var): var for var in variables}

    def require(self, size: int, multiple: int = 1, least: int = 1, most: int | None = None) -> None:
        """Note what the statements take for granted of a `Size`, or of a stride."""
        self.conditions.append(Condition(size, multiple, least, most))

    def fix(self, var: Expr) -> None:
        """The statements serve no other extent of it."""
        self.require(size_of(var), least=index.extent(var), most=index.extent(var))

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
        if (key := var.attr[:2]) not in self._extents:
            self._extents[key] = self.new(extent_name(var), size_of(var))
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
