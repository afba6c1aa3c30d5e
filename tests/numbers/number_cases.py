"""Turns a program that is written for any namespace into a test: its answers on each device are NumPy's."""

import warnings

import numpy as np
import pytest
from numpy_answers import FACTOR, assert_agrees

import tensorc as tc

NAN, INF = float("nan"), float("inf")
TOLERANCES = {16: 2e-3, 32: 1e-5, 64: 1e-12}
"""Relative, by the bits of one real part."""


def arr(xp, values, dtype):
    return xp.asarray(np.array(values, dtype=dtype))


def tiled(xp, values, dtype):
    """`values` repeated to 67 elements, to fill both a vector loop and its tail."""
    return xp.asarray(np.resize(np.array(values, dtype=dtype), 67))


def grid(shape, dtype):
    """A NumPy array of scrambled integers in -11..11, whose sums are exact in any order."""
    i = np.arange(np.prod(shape, dtype=np.int64), dtype=np.int64)
    return ((i * i * 5 + i * 7 + i // 23 + 3) % 23 - 11).reshape(shape).astype(dtype)


def only_in_long_mode(is_slow):
    if is_slow and FACTOR == 1:
        pytest.skip("slow to compile: set TENSORC_TEST_SEEDS above 1")


def as_numpy(tolerance=None, opencl=False):
    """PoCL is slow to compile, so outside the long mode it runs only the programs marked `opencl`."""

    def decorate(program):
        def test(device):
            only_in_long_mode(device == "opencl" and not opencl)
            with warnings.catch_warnings(action="ignore"):
                answers = [program(xp) for xp in (tc, np)]
            found, wanted = (each if isinstance(each, tuple) else (each,) for each in answers)
            tc.realize([x for x in found if isinstance(x, tc.Tensor)])
            for place, (x, y) in enumerate(zip(found, wanted, strict=True)):
                usual = TOLERANCES[np.finfo(y.dtype).bits] if y.dtype.kind in "fc" else 0
                assert_agrees(x, y, usual if tolerance is None else tolerance, f"output {place}")

        test.__doc__ = program.__doc__
        return test

    return decorate
