"""The limits of size and nesting that the interface refuses to pass."""

from __future__ import annotations

import math

from ..ir.index import Shape

MOST_AXES = 64
MOST_ELEMENTS = 2**62
MOST_NESTED = 128
MOST_FACTORS = 128


def require_shape(shape: Shape) -> None:
    if len(shape) > MOST_AXES:
        raise ValueError(f"a tensor has at most {MOST_AXES} axes, and this one would have {len(shape)}")
    if (math.prod(shape) or max(shape)) > MOST_ELEMENTS:
        raise ValueError(f"the shape {shape} is too large: positions have 64 bits, so 2**62 elements are the most")
