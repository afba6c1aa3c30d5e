"""Dependence analysis: whether a round of a loop touches an element that an earlier one has written."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from ..ir.graph import Node
from ..ir.index import Shape
from ..tensor.linear import Linear, linear


class Access(NamedTuple):
    """Some elements of an array: for each axis, their positions."""

    forms: tuple[Linear, ...]
    shape: Shape

    @classmethod
    def at(cls, positions: Sequence[Node]) -> Access:
        return cls(tuple(map(linear, positions)), positions[0].shape)


class Dependence:
    """In a loop of at most `bound` steps. The `changing` nodes differ from one step to another."""

    def __init__(self, step: Node, bound: int, changing: Collection[Node]) -> None:
        self._step, self._bound, self._changing = step, bound, changing

    def is_fixed(self, access: Access) -> bool:
        """Whether it takes the same elements in every step."""
        return not any(self._changes(atom) for form in access.forms for atom in form.terms)

    def are_apart(self, first: Access, second: Access) -> bool:
        """In one step."""
        return any(self._differ(a, b, False) for a, b in zip(first.forms, second.forms))

    def is_clear_of(self, earlier: Access, later: Access) -> bool:
        """In any two steps, in this order."""
        return any(self._differ(a, b, True) for a, b in zip(earlier.forms, later.forms))

    def _changes(self, atom: Any) -> bool:
        return (atom[0] if isinstance(atom, tuple) else atom) in self._changing

    def _differ(self, a: Linear, b: Linear, is_later: bool) -> bool:
        """The terms that both share cancel. Each side has its own value of the others."""

        def is_shared(atom: Any) -> bool:
            return type(atom) is Node and (atom is self._step or not (is_later and self._changes(atom)))

        gap = b.only(is_shared) - a.only(is_shared) + (b.offset - a.offset)
        ahead = [b.terms.get(self._step, 0) * distance * is_later for distance in (1, self._bound - 1)]
        low, high = gap.least() + min(ahead), gap.greatest() + max(ahead)
        own = [b.only(lambda x: not is_shared(x)), a.only(lambda x: not is_shared(x)) * -1]
        period = math.gcd(*(c for x in own for c in x.terms.values()))
        if period > 1 and low // period == high // period and low % period:
            return True
        return low + sum(x.least() for x in own) > 0 or high + sum(x.greatest() for x in own) < 0
