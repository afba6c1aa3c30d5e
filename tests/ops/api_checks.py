"""Running one piece of array code on NumPy and on tensorc, and comparing what each gives or raises."""

import warnings

import numpy as np
import pytest

import tensorc as tc
from tensorc.ir.graph import Graph
from tensorc.ir.verify import verify_graph

DTYPES = [
    *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("float16", "float32", "float64", "complex64", "complex128"),
]
_TOLERANCE = {2: 4e-3, 4: 2e-6, 8: 1e-13}
_ERRORS = (OverflowError, IndexError, TypeError, ValueError, ZeroDivisionError)


def sample(shape, dtype="float64", seed=0):
    """Seeded small numbers, with fractions and signs where the dtype has them."""
    real, imag = np.random.default_rng(seed).uniform(-4, 4, (2, *shape))
    values = {"b": real > 0, "u": abs(real), "c": real + 1j * imag}.get(np.dtype(dtype).kind, real)
    return np.asarray(values).astype(dtype)


def assert_same(got, want, slack=0):
    """Equal shapes, dtypes and, up to rounding, elements. `slack` is an absolute error, in units of that rounding."""
    if isinstance(want, (tuple, list)):
        assert len(got) == len(want)
        for each, wanted in zip(got, want):
            assert_same(each, wanted, slack)
        return
    assert isinstance(got, tc.Tensor)
    want = np.asarray(want)
    assert (got.shape, got.dtype) == (want.shape, want.dtype)
    assert got.numpy().dtype == want.dtype
    if want.dtype.kind in "fc":
        tolerance = _TOLERANCE[want.real.itemsize]
        np.testing.assert_allclose(got.numpy(), want, rtol=tolerance, atol=slack * tolerance)
    else:
        np.testing.assert_array_equal(got.numpy(), want)


def check(program, *arguments, slack=0):
    """`program(xp, *arguments)` gives NumPy's answer, or raises NumPy's type of error while it is being built."""
    tensors = [tc.asarray(x) if isinstance(x, np.ndarray) else x for x in arguments]
    try:
        with warnings.catch_warnings(action="ignore"):
            want = program(np, *[x.copy() if isinstance(x, np.ndarray) else x for x in arguments])
    except _ERRORS as error:
        with pytest.raises(next(kind for kind in _ERRORS if isinstance(error, kind))):
            program(tc, *tensors)
        return
    got = program(tc, *tensors)
    verify_graph(Graph(tuple(x.node for x in (got if isinstance(got, (tuple, list)) else [got]))))
    assert_same(got, want, slack)


def outcome(program, xp, x, assigns=False):
    """What a line of `numpy_programs` gives, or the standard types of the error that it raises."""
    windows = (tc if xp is tc else np.lib.stride_tricks).sliding_window_view
    names = {"np": xp, "x": xp.array(x), "windows": windows}
    try:
        with warnings.catch_warnings(action="ignore"):
            return (exec(program, names) or names["x"]) if assigns else eval(program, names)
    except _ERRORS as error:
        return {kind for kind in _ERRORS if isinstance(error, kind)}


def assert_agrees(got, want):
    """As `assert_same`, for nests that may also hold Python's values and sets of errors."""
    if isinstance(want, (tuple, list)):
        assert type(got) in (tuple, list) or got._fields == want._fields
        for each, wanted in zip(got, want, strict=True):
            assert_agrees(each, wanted)
    elif isinstance(got, tc.Tensor) and not isinstance(want, set):
        assert_same(got, want, slack=8)
    elif isinstance(want, set):
        assert isinstance(got, set), f"NumPy raises {want}"
        assert got >= want
    else:
        assert (type(got), got) == (type(want), want)
