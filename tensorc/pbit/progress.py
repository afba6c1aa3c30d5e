"""How long a run goes between pauses, and the progress bar that it shows in them."""

from __future__ import annotations

import math
import sys
import time
from typing import Any

import tensorc as tc

_FIRST_SLICE = 1 << 20
"""The spin updates before a progress bar first looks at the clock."""
_FIRST_UNSEEN_SLICE = 1 << 29
"""The same without a bar, where a run pauses only to have something to show for a Ctrl-C."""
_FIRST_GPU_STEPS = 256
"""Fewer would not repay recording their launches."""
_SLICE_SECONDS = 0.2
_QUIET_SECONDS = 0.5
_WIDTH = 30


class Bar:
    """A line on stderr, once a run has taken a while. It sizes the slices, and waits for each but the last."""

    def __init__(self, label: str, first: Any, last: Any, states: tc.Tensor, is_visible: bool | None) -> None:
        """By default it is visible where stderr is a terminal."""
        self.label, self.first, self.last, self.device = label, first, last, states.device
        self.is_visible = sys.stderr is not None and sys.stderr.isatty() if is_visible is None else is_visible
        stride = (_FIRST_SLICE if self.is_visible else _FIRST_UNSEEN_SLICE) / states.size
        self.stride: Any = max(stride, last * 1e-9) if isinstance(last, float) else math.ceil(stride)
        if self.device.is_accelerator and not (self.is_visible or isinstance(last, float)):
            self.stride = max(self.stride, _FIRST_GPU_STEPS)
        self.began = self.reached = time.monotonic()
        self.shown = 0

    def reach(self, position: Any, moved: Any) -> None:
        tc.synchronize(self.device)
        before, self.reached = self.reached, time.monotonic()
        seconds = max(self.reached - before, 1e-6)
        stride = min(moved * _SLICE_SECONDS / seconds, 8 * self.stride)
        self.stride = math.ceil(stride) if isinstance(self.stride, int) else max(stride, self.last * 1e-9)
        self.show((position - self.first) / (self.last - self.first), (self.last - position) * seconds / moved)

    def show(self, share: float, left: float) -> None:
        if self.is_visible and time.monotonic() - self.began >= _QUIET_SECONDS:
            line = f"{self.label} [{'#' * int(share * _WIDTH):.<{_WIDTH}}] {int(share * 100):3}%, {left:.0f} s left"
            print(f"\r{line:<{self.shown}}", end="", file=sys.stderr, flush=True)
            self.shown = max(self.shown, len(line))

    def erase(self) -> None:
        if self.shown:
            print(f"\r{'':<{self.shown}}\r", end="", file=sys.stderr, flush=True)
