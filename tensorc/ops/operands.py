"""Checks that many functions share: one device, shapes that broadcast, axes and sizes in range."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ..ir import graph
from ..ir.builders import any_of, compare, size_node, where
from ..ir.dtypes import bool_
from ..ir.graph import Node
from ..ir.index import Shape
from ..runtime.device import Device
from ..runtime.devices import resolve
from ..tensor import context, intervals
from ..tensor.checks import checking, masked
from ..tensor.errstate import raising
from ..tensor.promotion import NUMBERS
from ..tensor.tensor import Axes, Tensor
from .conversion import asarray, cast

ACCEPTED = (Tensor, *NUMBERS, np.ndarray, list, tuple, range)
"""What an operator takes."""


class MixedDevices(ValueError):
    def __init__(self, name: str, first: Device, second: Device) -> None:
        super().__init__(
            f'{name}: the tensors are on different devices, "{first}" and "{second}"; '
            f'move one with x.to_device("{first}")'
        )
        self.devices = first, second


def common_device(name: str, operands: Iterable[Any]) -> Device:
    """The device of the tensors among `operands`, or with none, the default."""
    device = None
    for x in operands:
        if type(x) is Tensor and x.device is not device:
            if device is not None:
                raise MixedDevices(name, device, x.device)
            device = x.device
    return device or resolve()


def tensors(name: str, operands: Iterable[Any]) -> list[Tensor]:
    """`operands` as tensors on one device."""
    operands = list(operands)
    device = common_device(name, operands)
    return [x if type(x) is Tensor else asarray(x, device=device) for x in operands]


def broadcast(name: str, shapes: Sequence[Shape]) -> Shape:
    result: Shape = ()
    for shape in shapes:
        if not shape or shape == result:
            continue
        longer, shorter = (shape, result) if len(shape) > len(result) else (result, shape)
        pairs = list(zip(longer, (1,) * (len(longer) - len(shorter)) + shorter))
        if any(a != b and a != 1 and b != 1 for a, b in pairs):
            raise ValueError(f"{name}: the shapes {' and '.join(map(str, shapes))} do not broadcast together")
        result = tuple([b if a == 1 else a for a, b in pairs])
    return result


def require_broadcastable(name: str, shape: Shape, target: Shape) -> None:
    if len(shape) > len(target) or any(a not in (1, b) for a, b in zip(shape[::-1], target[::-1])):
        raise ValueError(f"{name}: the shape {shape} does not broadcast to {target}")


def is_several(values: Any) -> bool:
    return isinstance(values, (tuple, list, range)) or getattr(values, "ndim", 0) > 0


def integers(values: Any) -> tuple[int, ...]:
    """One integer or several, as a tuple."""
    return tuple([operator.index(value) for value in values]) if is_several(values) else (operator.index(values),)


def as_shape(name: str, sizes: int | Sequence[int]) -> Shape:
    shape = integers(sizes)
    if any(size < 0 for size in shape):
        raise ValueError(f"{name}: the shape {shape} has a negative size")
    return shape


def as_axis(name: str, axis: int, ndim: int) -> int:
    """`axis` counted from the front. Out of range it is NumPy's `AxisError`, both a ValueError and an IndexError."""
    axis = operator.index(axis)
    if not -ndim <= axis < ndim:
        raise np.exceptions.AxisError(axis, ndim, name)
    return axis % ndim


def as_axes(name: str, axes: Axes, ndim: int) -> tuple[int, ...]:
    """Distinct axes in the order given. None means all."""
    if axes is None:
        return tuple(range(ndim))
    if type(axes) is int:
        return (as_axis(name, axes, ndim),)
    found = tuple([as_axis(name, axis, ndim) for axis in integers(axes)])
    if len(set(found)) < len(found):
        raise ValueError(f"{name}: an axis is repeated in {axes}")
    return found


def reduced_axes(name: str, axes: Axes, ndim: int) -> tuple[int, ...]:
    """As `as_axes`, but as in NumPy, a 0-d tensor may be asked for its axis 0 or -1."""
    if not ndim and axes is not None and not is_several(axes) and integers(axes) in ((0,), (-1,)):
        return ()
    return as_axes(name, axes, ndim)


def in_range(x: Tensor, positions: Sequence[Node]) -> Sequence[Node]:
    """Positions along the axes of `x`. Where floating-point errors are raised, a bad one takes its turn among them.

    So it does in captured control flow, where it must end a loop, and count only if its branch is taken.
    """
    if not (raising() or context.is_captured()):
        return positions
    outside = [
        any_of(compare("less", at, -n), graph.elementwise("less_equal", size_node(n), at))
        for at, n in zip(positions, x.shape)
    ]
    with checking(x.device) as checks:
        for axis, fails in enumerate(outside):
            if intervals.possible([fails]):
                checks.add(fails, IndexError, f"an index is out of range for axis {axis} of shape {x.shape}")
    return [
        at if at.kind == "iota" else where(fails, graph.constant(0, at.dtype), at)
        for at, fails in zip(positions, outside)
    ]


def refuse_if(found: Tensor, error: Exception) -> None:
    """Raise what NumPy raises for certain elements. If they are traced, that is when the trace runs."""
    fails = masked(cast(found.node, bool_))
    if context.is_traced([fails]):
        with checking(found.device) as checks:
            checks.add(fails, type(error), str(error))
    elif Tensor(fails, found.device).any():
        raise error
