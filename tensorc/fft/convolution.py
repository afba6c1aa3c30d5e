"""`convolve` and `correlate`: by sliding one row along the other, or where that costs more, by transforms."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import tensorc as tc

from .stockham import fast_length
from .transforms import fft, ifft, irfft, rfft

Margins = tuple[int, int]
"""The zeros before the longer row, and those after it."""
_SHORTEST_TRANSFORMED = 256
"""With fewer terms in each sum, or fewer sums, sliding is as fast."""
_LEAST_TERMS = 1 << 24
"""Fewer in all do not repay the time that transforms take to compile."""
_BLOCK = 4
"""How many times as long as the shorter row a transform is. Only what it has beyond that row is of use."""


def _rows(name: str, a: Any, v: Any, mode: str) -> list[tc.Tensor]:
    device = next((x.device for x in (a, v) if isinstance(x, tc.Tensor)), None)
    given = [x if isinstance(x, tc.Tensor) else tc.asarray(x, device=device) for x in (a, v)]
    rows = [tc.array(x, ndmin=int(name == "convolve")) for x in given]
    if any(x.ndim != 1 or not x.size for x in rows):
        raise ValueError(f"{name} takes two rows that are not empty, not {rows[0].shape} and {rows[1].shape}")
    if mode not in ("full", "same", "valid"):
        raise ValueError(f'{name}: mode is "full", "same" or "valid", not {mode!r}')
    return rows


@tc.errstate(all="ignore")  # as in NumPy
def _slide(long: tc.Tensor, short: tc.Tensor, mode: str) -> tc.Tensor:
    """The sum of `short` times each window of `long`."""
    reach = short.size - 1
    margins = {"full": (reach, reach), "same": (reach - reach // 2, reach // 2), "valid": (0, 0)}[mode]
    count = long.size + sum(margins) - reach
    pays = min(count, short.size) >= _SHORTEST_TRANSFORMED and count * short.size >= _LEAST_TERMS
    if not pays or (dtype := tc.result_type(long, short)).kind not in "fc":
        return _by_windows(long, short, margins)
    sums: tc.Tensor = _cached_sums(long.astype(dtype.accumulator), short.astype(dtype.accumulator), margins)
    return sums.astype(dtype)


def _by_windows(long: tc.Tensor, short: tc.Tensor, margins: Margins) -> tc.Tensor:
    windows = tc.sliding_window_view(tc.pad(long, margins), short.size)
    dtype = tc.result_type(long, short)
    if not any(margins) or dtype.kind not in "fc":
        return windows @ short
    inside = tc.sliding_window_view(tc.pad(tc.ones_like(long, bool), margins), short.size)  # 0 * NaN is not 0
    return tc.where(inside, windows.astype(dtype.accumulator) * short, 0).sum(-1).astype(dtype)


def _without_zeros(long: tc.Tensor, short: tc.Tensor, margins: Margins) -> tc.Tensor:
    """For the backward pass, in which a zero cotangent stays zero beside a NaN."""
    windows = tc.sliding_window_view(tc.pad(long, margins), short.size)
    return tc.where((windows != 0) & (short != 0), windows * short, 0).sum(-1)


@functools.partial(tc.custom_vjp, nondiff_argnums=(0, 1))
def _sums(directly: Callable[..., tc.Tensor], margins: Margins, long: tc.Tensor, short: tc.Tensor) -> Any:
    """A transform spreads a NaN, an infinity or an overflow over a whole block. Then all are summed `directly`."""
    sums = _by_blocks(long, short, margins)
    return tc.cond(tc.all(tc.isfinite(sums)), lambda: sums, lambda: directly(long, short, margins))


def _cotangents(_: Any, margins: Margins, rows: tuple[tc.Tensor, tc.Tensor], cotangent: tc.Tensor) -> tuple[Any, Any]:
    """Each is a correlation with the other row."""
    long, short = map(tc.conj, rows)
    before, after = (short.size - 1 - margin for margin in margins)
    return _sums(_without_zeros, (before, after), cotangent, short[::-1]), _sums(
        _without_zeros, margins, long, cotangent
    )


_sums.defvjp(lambda directly, margins, *rows: (_sums(directly, margins, *rows), rows), _cotangents)


@tc.cache_graph
def _cached_sums(long: tc.Tensor, short: tc.Tensor, margins: Margins) -> Any:
    return _sums(_by_windows, margins, long, short)


def _by_blocks(long: tc.Tensor, short: tc.Tensor, margins: Margins) -> tc.Tensor:
    """Overlap-save: of each block's circular correlation, the sums that do not wrap round are kept."""
    reach, padded = short.size - 1, long.size + sum(margins)
    length = min(fast_length(_BLOCK * short.size), fast_length(padded))
    step, count = length - reach, padded - reach
    spare = math.ceil(count / step) * step - count
    blocks = tc.sliding_window_view(tc.pad(long, (margins[0], margins[1] + spare)), length)[::step]
    there, back = (fft, ifft) if long.dtype.kind == "c" else (rfft, irfft)
    response = tc.materialize(tc.conj(there(tc.conj(short), length)))
    return back(there(tc.materialize(blocks)) * response, length)[:, :step].reshape(-1)[:count]


def convolve(a: Any, v: Any, mode: str = "full") -> tc.Tensor:
    """The convolution of two rows: wherever they overlap, at the length of the longer, or where they overlap fully.

    Long rows of floats go [by FFT](fft.md#convolution).
    """
    long, short = sorted(_rows("convolve", a, v, mode), key=len, reverse=True)
    return _slide(long, short[::-1], mode)


def correlate(a: Any, v: Any, mode: str = "valid") -> tc.Tensor:
    """The sum of a[n + k] * conj(v[n]) for each shift k. The modes are those of `convolve`."""
    a, v = _rows("correlate", a, v, mode)
    return _slide(a, v.conj(), mode) if a.size >= v.size else tc.flip(_slide(v.conj(), a, mode)).copy()
