"""Holds a result to NumPy's: its dtype, its shape, its NaNs and infinities, and the signs of its zeros."""

import os

import numpy as np

FACTOR = int(os.environ.get("TENSORC_TEST_SEEDS", "1"))
"""How many times as many random programs to run. Above 1 is the long mode, in which OpenCL runs every case too."""


def disagreement(found, wanted, tolerance=0, signed_zeros=True):
    """Where the two differ by more than a relative `tolerance`. Subnormals count as the least normal number."""
    agrees = found == wanted
    if wanted.dtype.kind not in "fc":
        return ~agrees
    with np.errstate(all="ignore"):
        tiny, found, wanted = float(np.finfo(wanted.dtype).tiny), found.astype(complex), wanted.astype(complex)
        agrees |= np.isfinite(wanted) & (abs(found - wanted) <= tolerance * np.maximum(abs(wanted), tiny))
    same_parts = True
    for a, b in ((found.real, wanted.real), (found.imag, wanted.imag)):
        same_parts &= (a == b) | (np.isnan(a) & np.isnan(b))
        is_flipped = (a == 0) & (b == 0) & (np.signbit(a) != np.signbit(b)) & signed_zeros
        agrees, same_parts = agrees & ~is_flipped, same_parts & ~is_flipped
    return ~(agrees | same_parts)


def assert_agrees(found, wanted, tolerance=0, context="", signed_zeros=True):
    found, wanted = np.asarray(found), np.asarray(wanted)
    assert (found.dtype, found.shape) == (wanted.dtype, wanted.shape), context
    wrong = np.flatnonzero(disagreement(found, wanted, float(tolerance), signed_zeros))[:6]
    assert not wrong.size, f"{found.ravel()[wrong]} should be {wanted.ravel()[wrong]} at {wrong}: {context}"
