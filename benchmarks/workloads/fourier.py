"""Fourier transforms. NumPy's users call SciPy's, on every core, and PyTorch's on a GPU are cuFFT's."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from .arrays import passes
from .base import EAGER, Shape, Workload


def _workload(formula: Callable[..., Any], shapes: Callable[..., list[Shape]] = lambda *size: [size]) -> Workload:
    """`formula` takes a library's `fft` module."""

    def in_scipy(_: Any, *inputs: Any) -> Any:
        import scipy.fft

        with scipy.fft.set_workers(-1):
            return formula(scipy.fft, *inputs)

    return Workload(
        shapes,
        lambda xp, *inputs: formula(xp.fft, *inputs),
        {"numpy": in_scipy},
        peers=EAGER,
        cost=passes(2),
        tiny=lambda *size: tuple(math.gcd(extent, 8) + extent % 2 * 2 for extent in size),
    )


WORKLOADS = {
    "fft": _workload(lambda fft, x: fft.fft(x)),
    "fft2": _workload(lambda fft, x: fft.fft2(x)),
    "fft_filter": _workload(lambda fft, x, h: fft.ifft(fft.fft(x) * h), lambda rows, n: [(rows, n), (n,)]),
}
