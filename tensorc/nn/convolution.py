"""Convolutions, as products with a view of the input's windows."""

from __future__ import annotations

import operator
from typing import Any

import tensorc as tc

from .operands import Sizes, per_axis, tensors
from .windows import Margins, Window

_FORMS = {
    1: ("(batch, channels, length) and (filters, channels, taps)", "...gcwj,gfcj->...gfw"),
    2: ("(batch, channels, height, width) and (filters, channels, rows, columns)", "...gchwij,gfcij->...gfhw"),
}
"""For each number of axes: the operands' shapes in words, and the product of the grouped windows and weights."""


def conv1d(
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: Sizes = 1,
    padding: str | Sizes = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> tc.Tensor:
    """PyTorch's cross-correlation of (batch, channels, length) with (filters, channels / groups, taps).

    The batch may be left out.

    >>> conv1d(tc.asarray([[1.0, 2.0, 4.0]], device="reference"), [[[-1.0, 1.0]]]).tolist()
    [[1.0, 2.0]]
    """
    return _convolve(1, input, weight, bias, stride, padding, dilation, groups)


def conv2d(
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: Sizes = 1,
    padding: str | Sizes = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> tc.Tensor:
    """PyTorch's cross-correlation of (batch, channels, height, width) with (filters, channels / groups, rows, columns).

    The batch may be left out. It is one matrix product, which reads the image through a view of its windows.

    >>> conv2d(tc.ones((1, 3, 3), device="reference"), [[[[1.0, 2.0]]]], stride=(2, 1)).tolist()
    [[[3.0, 3.0], [3.0, 3.0]]]
    """
    return _convolve(2, input, weight, bias, stride, padding, dilation, groups)


def _convolve(
    axes: int, x: Any, w: Any, bias: Any, stride: Sizes, padding: str | Sizes, dilation: Sizes, groups: int
) -> tc.Tensor:
    name, (shapes, subscripts) = f"conv{axes}d", _FORMS[axes]
    x, w, *_ = tensors(x, w, *([bias] if isinstance(bias, tc.Tensor) else []))
    problem = f"{name}: an input of shape {x.shape} and a weight of shape {w.shape}"
    if x.ndim - axes not in (1, 2) or w.ndim - axes != 2 or 0 in w.shape[2:]:
        raise ValueError(f"{problem} are not {shapes}")
    (filters, depth), (*batch, channels) = w.shape[:2], x.shape[:-axes]
    if operator.index(groups) < 1 or filters % groups or channels != depth * groups:
        raise ValueError(f"{problem} do not make groups={groups} of {depth} channels and equally many filters")
    window = Window(
        w.shape[2:], per_axis(f"{name}: stride", stride, axes, 1), per_axis(f"{name}: dilation", dilation, axes, 1)
    )
    windows = window.slide(problem, x.reshape(*batch, groups, depth, *x.shape[-axes:]), _margins(name, padding, window))
    y = tc.einsum(subscripts, windows, w.reshape(groups, filters // groups, *w.shape[1:]))
    y = y.reshape(*batch, filters, *y.shape[-axes:])
    if bias is None:
        return y
    bias = bias if isinstance(bias, tc.Tensor) else tc.asarray(bias, y.dtype, device=y.device)
    if bias.shape != (filters,):
        raise ValueError(f"{name}: a bias of shape {bias.shape} does not match the {filters} filters")
    return tc.add(y, bias.reshape(filters, *[1] * axes))


def _margins(name: str, padding: str | Sizes, window: Window) -> Margins:
    if padding == "same":
        if max(window.strides) > 1:
            raise ValueError(f'{name}: padding="same" needs a stride of 1, not {window.strides}')
        return [((span - 1) // 2, span // 2) for span in window.spans]
    if isinstance(padding, str) and padding != "valid":
        raise ValueError(f'{name}: padding is "same", "valid" or integers, not {padding!r}')
    widths = per_axis(f"{name}: padding", 0 if isinstance(padding, str) else padding, len(window.shape), 0)
    return [(width, width) for width in widths]
