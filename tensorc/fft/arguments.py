"""NumPy's rules for the lengths, axes and scaling of a transform."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

import tensorc as tc

Integers = Sequence[int] | None
Norm = str | None
_FORWARD_POWERS = {None: 0, "backward": 0, "ortho": 0.5, "forward": 1}


def integer(name: str, what: str, value: Any) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise TypeError(f"{name}: {what} must be an integer, not {value!r}") from None


def as_axis(name: str, axis: Any, x: tc.Tensor) -> int:
    axis = integer(name, "an axis", axis)
    if not -x.ndim <= axis < x.ndim:
        raise np.exceptions.AxisError(axis, x.ndim, name)
    return int(axis % x.ndim)


def as_length(name: str, n: Any) -> int:
    if (length := integer(name, "a length", n)) < 1:
        raise ValueError(f"{name}: invalid number of FFT data points ({length}); a transform takes at least 1")
    return length


def lengths_and_axes(name: str, x: tc.Tensor, s: Integers, axes: Integers) -> list[tuple[int | None, int]]:
    """Each axis, after its length if one is given. A length of -1 is that of the axis."""
    for what, value in (("s", s), ("axes", axes)):
        if value is not None and not np.iterable(value):
            raise TypeError(f"{name}: {what} must be a sequence of integers, not {value!r}")
    if axes is None:
        axes = range(-(x.ndim if s is None else len(s)), 0)
    places = [as_axis(name, axis, x) for axis in axes]
    if s is None:
        return [(None, axis) for axis in places]
    if len(s) != len(places):
        raise ValueError(f"{name}: shape and axes have different lengths, {len(s)} and {len(places)}")
    return [(x.shape[axis] if n == -1 else n, axis) for n, axis in zip(s, places)]


def norm_power(name: str, norm: Norm, is_inverse: bool) -> float:
    """The power of its length by which a transform is divided."""
    if not isinstance(norm, str | None) or norm not in _FORWARD_POWERS:
        raise ValueError(f'{name}: invalid norm value {norm!r}; it is "backward", "ortho" or "forward"')
    return 1 - _FORWARD_POWERS[norm] if is_inverse else _FORWARD_POWERS[norm]


def delivered(name: str, result: tc.Tensor, out: tc.Tensor | None) -> tc.Tensor:
    """`result`, or `out` with its elements."""
    if out is None:
        return result
    if out.shape != result.shape:
        raise ValueError(f"{name}: the output array has the wrong shape, {out.shape} and not {result.shape}")
    if not tc.can_cast(result.dtype, out.dtype, casting="same_kind"):
        raise TypeError(f"{name}: a {result.dtype} result cannot be written to a {out.dtype} output")
    out[...] = result
    return out
