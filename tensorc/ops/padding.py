"""Growing a tensor at its edges."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..ir import index, updates, views
from ..tensor.tensor import Tensor, wrap
from .conversion import asarray
from .creation import arange, full
from .elementwise import clip, minimum
from .indexing import take
from .operands import common_device

_MODES = ("constant", "edge", "reflect", "symmetric", "wrap")


def pad(x: Any, /, pad_width: Any, mode: str = "constant", *, constant_values: Any = 0) -> Tensor:
    """`x` with elements added before and after each axis. The modes are NumPy's constant, edge, reflect, symmetric
    and wrap. `pad_width` and `constant_values` are one number, a (before, after) pair, or a pair for each axis.

    >>> import tensorc as tc
    >>> tc.pad(tc.asarray([1, 2, 3], device="reference"), (2, 1), mode="reflect").tolist()
    [3, 2, 1, 2, 3, 2]
    """
    x = asarray(x, device=common_device("pad", (x, constant_values)))
    if mode not in _MODES:
        raise ValueError(f"pad: mode {mode!r} is unknown; choose from {', '.join(_MODES)}")
    if mode != "constant" and not (constant_values.__class__ is int and constant_values == 0):
        raise ValueError(f'pad: constant_values is for the mode "constant", not {mode!r}')
    widths = _pairs("pad_width", pad_width, x)
    if not all(isinstance(width, int) for pair in widths for width in pair):
        raise TypeError(f"pad: pad_width holds integers, not {pad_width!r}")
    if any(width < 0 for pair in widths for width in pair):
        raise ValueError(f"pad: pad_width {pad_width} has a negative width")
    if mode == "constant" and np.ndim(constant_values) == 0:
        return _pad_constant(x, widths, constant_values)
    values = _pairs("constant_values", constant_values, x)
    for axis, (before, after) in enumerate(widths):
        if mode == "constant":
            for pair, value in zip([(before, 0), (0, after)], values[axis]):
                x = _pad_constant(x, [pair if each == axis else (0, 0) for each in range(x.ndim)], value)
        elif before or after:
            if x.shape[axis] == 0:
                raise ValueError(f"pad: axis {axis} of shape {x.shape} is empty, so only a constant can extend it")
            positions = arange(-before, x.shape[axis] + after, device=x.device)
            x = take(x, _fold_back(positions, x.shape[axis], mode), axis)
    return Tensor(x.node, x.device)


def _pairs(name: str, given: Any, x: Tensor) -> Any:
    try:
        return np.broadcast_to(np.asarray(given), (x.ndim, 2)).tolist()
    except ValueError:
        raise ValueError(f"pad: {name} {given} is not one pair, nor one for each axis of shape {x.shape}") from None


def _pad_constant(x: Tensor, widths: Any, value: Any) -> Tensor:
    grown = [range(-before, size + after) for size, (before, after) in zip(x.shape, widths)]
    background = full([len(steps) for steps in grown], value, x.dtype, device=x.device)
    if x.size == 0:
        return background
    if background.node.kind == "constant" and not any(background.node.attr):
        return wrap(views.window(x.node, grown), x.device)
    middle = tuple(i - steps.start for i, steps in zip(index.axes(x.shape), grown))
    return wrap(updates.updated(background.node, x.node, middle), x.device)


def _fold_back(positions: Tensor, size: int, mode: str) -> Tensor:
    """Where positions outside `range(size)` read from."""
    if mode == "edge" or size == 1:
        return clip(positions, 0, size - 1)
    if mode == "wrap":
        return positions % size
    period = 2 * size - 2 if mode == "reflect" else 2 * size
    phase = positions % period
    return minimum(phase, period - phase if mode == "reflect" else period - 1 - phase)
