"""Matrix instructions as data. A renderer has a table of them, which the passes choose from and lowering follows."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from .dtypes import DType

WARP = 32
"""The threads that run one instruction together."""
Layout = Callable[[Any, Any], tuple[Any, Any]]
"""From a thread of a warp and one of its elements to a place in a fragment. It takes ints or indices."""


class Layouts(NamedTuple):
    a: Layout
    """Gives m and k."""
    b: Layout
    """Gives n and k."""
    sums: Layout
    """Gives m and n. A thread's come in runs of adjacent columns, one in each of its evenly spaced rows."""


@dataclass(frozen=True)
class MatrixInstruction:
    """One way that the hardware multiplies tiles."""

    name: str
    dtype: DType
    shape: tuple[int, int, int]
    """The m, n and k of one instruction."""
    flops: float
    """The device's rate with it, in operations a second."""
    spelling: str = ""
    """What its renderer needs to print it."""
    layouts: Layouts | None = field(default=None, repr=False)
    """Without them, nothing can be done with its sums but to store them."""
    loads_matrices: bool = False
    """One more instruction loads a fragment from shared memory, as matrices of 8 lines, a word of each to a thread."""
    room: int = 0
    """The elements that a thread needs for a fragment of an operand, if threads hold copies."""
    needs_tensor_maps: bool = False
    """The operands arrive by TMA, so each must be a plain strided buffer, aligned to 16 bytes."""
    k_major_only: bool = False
    least_shape: tuple[int, int, int] = (1, 1, 1)
    least_terms: int = 0
    """Below this m, n or k, or so many multiply-adds a matrix, it does not pay."""

    @property
    def elements(self) -> tuple[int, int, int]:
        """A thread's, of a fragment of `a`, of `b` and of the sums."""
        m, n, k = self.shape
        return self.room or m * k // WARP, self.room or n * k // WARP, m * n // WARP

    @property
    def chains(self) -> bool:
        """Whether sums, rounded in pairs, lie in a warp's registers as the first operand of another product must."""
        if self.layouts is None or self.dtype.itemsize != 2:
            return False
        places = ((thread, element) for thread in range(WARP) for element in range(self.shape[2] // 2))
        a, sums = self.layouts.a, self.layouts.sums
        return all(a(t, e) == (sums(t, e % 4)[0], sums(t, e % 4)[1] + e // 4 * 8) for t, e in places)

    @property
    def run(self) -> int:
        """A thread's adjacent columns of the sums."""
        count, layouts = self.elements[2], self.layouts
        return sum(layouts.sums(0, each)[0] == 0 for each in range(count)) if layouts else count
