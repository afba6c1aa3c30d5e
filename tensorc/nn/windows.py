"""The windows that convolutions and pools slide over the last axes of their input."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import tensorc as tc

Margins = Sequence[tuple[int, int]]
"""How much is added before and after each axis."""


@dataclass(frozen=True)
class Window:
    """Each field has a number for each axis that it slides along."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]

    @property
    def spans(self) -> tuple[int, ...]:
        return tuple((size - 1) * dilation + 1 for size, dilation in zip(self.shape, self.dilations))

    def slide(self, name: str, x: tc.Tensor, margins: Margins, fill: float = 0) -> tc.Tensor:
        """A view of the padded `x`, whose last axes are the window's places and then its own elements."""
        axes = len(self.shape)
        padded = tc.pad(x, [(0, 0)] * (x.ndim - axes) + list(margins), constant_values=fill)
        if any(span > size for span, size in zip(self.spans, padded.shape[-axes:])):
            raise ValueError(f"{name}: the window {self.spans} is larger than the padded image {padded.shape[-axes:]}")
        steps = (slice(None, None, step) for step in self.strides + self.dilations)
        return tc.sliding_window_view(padded, self.spans, tuple(range(-axes, 0)))[(..., *steps)]
