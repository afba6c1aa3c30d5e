"""Whether two answers are the same, but for how their operations were grouped and rounded."""

from __future__ import annotations

import numpy as np

from ..device import Array

_TOLERANCES = {
    "float8_e5m2": 0.3,
    "float8_e4m3fn": 0.15,
    "float16": 4e-3,
    "bfloat16": 3e-2,
    "float32": 1e-4,
    "float64": 1e-10,
}
_CHUNK = 1 << 16


def disagreement(found: Array, expected: Array, tolerance: float | None = None) -> int | None:
    """The flat position of an element that differs, if one does.

    Integers, NaN and infinities must be equal. Other floats may differ by `tolerance` times the sum of their own size
    and the median size of their neighbours, since a sum's error does not shrink with a sum that happens to be small.
    """
    found, expected = found.reshape(-1), expected.reshape(-1)
    if expected.dtype.kind not in "biu" and tolerance is None:
        tolerance = _TOLERANCES[expected.real.dtype.name]
    for start in range(0, expected.size, _CHUNK):
        ours, theirs = found[start : start + _CHUNK], expected[start : start + _CHUNK]
        if ours.tobytes() == theirs.tobytes():
            continue
        close = ours == theirs if expected.dtype.kind in "biu" else _close(ours, theirs, tolerance or 0)
        if not close.all():
            return start + int(close.argmin())
    return None


def _close(ours: Array, theirs: Array, tolerance: float) -> Array:
    ours, theirs = (x.astype(np.promote_types(x.dtype, np.float32), copy=False) for x in (ours, theirs))
    with np.errstate(all="ignore"):
        sizes, is_finite = np.abs(theirs), np.isfinite(theirs)
        sample = sizes[is_finite][:: 1 + len(sizes) // 1024]
        allowed = tolerance * (sizes + (np.median(sample) if len(sample) else 0))
        is_near = is_finite & (np.abs(ours - theirs) <= allowed)
        return np.asarray(is_near | (ours == theirs) | (np.isnan(ours) & np.isnan(theirs)))
