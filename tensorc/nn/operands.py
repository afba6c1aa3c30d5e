"""What the layers do with their arguments."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import tensorc as tc

Axes = int | tuple[int, ...]
Sizes = int | Sequence[int]


def tensors(*operands: Any) -> list[tc.Tensor]:
    """Arrays and lists go to the device of the first tensor among them."""
    device = next((x.device for x in operands if isinstance(x, tc.Tensor)), None)
    return [x if isinstance(x, tc.Tensor) else tc.asarray(x, device=device) for x in operands]


def widened(name: str, x: Any) -> tuple[tc.Tensor, tc.DType]:
    """`x` in the dtype to compute in, and the dtype of the result."""
    x = tc.asarray(x)
    if tc.isdtype(x.dtype, "complex floating"):
        raise TypeError(f"{name} takes real numbers, not {x.dtype}")
    dtype = tc.result_type(x, 1.0)
    return tc.asarray(x, tc.result_type(dtype, tc.float32)), dtype


def per_axis(name: str, value: Sizes, axes: int, least: int) -> tuple[int, ...]:
    """An integer for each of so many axes, from one for all of them or one for each."""
    given = tuple(operator.index(each) for each in (value if isinstance(value, Sequence) else [value]))
    if len(given) not in (1, axes) or min(given) < least:
        counts = "one integer," if axes == 1 else "one integer or two, each"
        raise ValueError(f"{name} is {counts} at least {least}, not {value!r}")
    return given * (axes // len(given))
