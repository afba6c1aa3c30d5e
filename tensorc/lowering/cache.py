"""The `cache` primitive: values that one loop computes and keeps in some memory space, for later ones to take up."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ..ir.nest import Array
from ..ir.scalar import Expr
from .emitter import Emitter


@dataclass(frozen=True)
class Cache:
    """An array for each of `values`. Where each element lies in them is the caller's layout, given as a slot."""

    out: Emitter
    values: tuple[Expr, ...] = ()
    arrays: tuple[Array, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.arrays)

    def put(self, slot: Expr, values: Sequence[Expr]) -> None:
        for array, value in zip(self.arrays, values):
            self.out.put(array, slot, value)

    def get(self, slot: Expr) -> list[Expr]:
        return [self.out.get(array, slot) for array in self.arrays]

    def keep(self, slot: Expr) -> None:
        """Compute the values where the loops now stand, and put them there."""
        out = self.out
        loads = {x: out.read(x) for x in self.values if x.op == "load" and x not in out.known}  # which need no name
        others = iter(out.values([x for x in self.values if x not in loads]))
        self.put(slot, [loads[x] if x in loads else next(others) for x in self.values])

    def recall(self, slot: Expr) -> None:
        """Let what was kept there stand for the values."""
        self.out.known.update(zip(self.values, self.get(slot)))


def cache(out: Emitter, values: Iterable[Expr], role: str, size: int, space: str = "private", lanes: int = 1) -> Cache:
    """Declare room for `size` elements of each value, in one of `Array`'s spaces. It lasts as long as this block."""

    def declare(x: Expr) -> Array:
        name = f"{x.attr[0].name}_{role}" if x.op == "load" and x.attr[0].space != "private" else role
        if space == "scratch":
            return out.scratch(name, x.dtype, size)
        return out.workspace(name, x.dtype, size) if space == "global" else out.array(name, x.dtype, size, space, lanes)

    values = tuple(values)
    return Cache(out, values, tuple(map(declare, values)))
