"""Large arrays whose last axis is a few elements, such as points in space, fill a CPU's vectors."""

import numpy as np
import pytest

import tensorc as tc
from tensorc.ir.nest import Kernel

DTYPES = ["float32", "float64", "float16", "int8", "complex64"]
MAPS = {
    "by column": lambda xp, x: x * x[0],
    "by line": lambda xp, x: x - x[:, :1],
    "backwards": lambda xp, x: x[::-1, ::-1] + x[1],
    "outer products": lambda xp, x: x[:, :, None] * x[:, None, :],
    "padded": lambda xp, x: xp.pad(x, ((1, 0), (0, 1))),
    "joined": lambda xp, x: xp.concat([x, x[:, :1] * 2], axis=1),
    "positions": lambda xp, x: xp.where(xp.arange(x.shape[0])[:, None] % 5 > xp.arange(x.shape[1]), x, 1),
    "gathered": lambda xp, x: x[xp.arange(x.shape[0]) * 7 % 11],
}
ROWS = {
    "centred": lambda xp, x: x - xp.sum(x, axis=1, keepdims=True, dtype=x.dtype),
    "scanned": lambda xp, x: xp.cumsum(x, axis=1, dtype=x.dtype),
    "scanned backwards": lambda xp, x: xp.cumsum(x[:, ::-1] * x[0], axis=1, dtype=x.dtype)[:, ::-1],
}


class Joining(tc.Suggester):
    name, subjects = "joining", (Kernel,)

    def suggest(self, kernel, target):
        if kernel.form == "map" and len(kernel.axes) > 1:
            lanes = target.capabilities.vector_bytes // 8
            yield tc.Suggestion("join", lambda: kernel.scheduled(joined=True, lanes=lanes), speedup=1e6)


def points(shape, dtype="float32"):
    """Small whole numbers, whose sums are exact however they are grouped."""
    real, imaginary = np.random.default_rng(0).integers(-3, 4, (2, *shape))
    return (real + 1j * imaginary if dtype == "complex64" else real).astype(dtype)


def checked(function, array):
    found = function(tc, tc.asarray(array, device="cpu"))
    program = tc.compile(found)
    np.testing.assert_array_equal(found.numpy(), function(np, array), strict=True)
    return program


@pytest.mark.parametrize(("name", "dtype"), [*((x, "float32") for x in MAPS), *(("by line", x) for x in DTYPES[1:])])
def test_joined_lines_give_numpys_answer(name, dtype):
    with tc.options(suggesters=[Joining()]):
        program = checked(MAPS[name], points((20011, 3), dtype))
    assert any(kernel.schedule.joined for kernel in program.kernels)


def test_only_lines_that_would_leave_a_vector_empty_are_joined():
    def is_joined(width, target):
        x = tc.asarray(points((50000, width)))
        return tc.compile(tc.exp(x * x[0]), target=target).kernels[0].schedule.joined

    assert is_joined(2, "c") and not is_joined(16, "c") and not is_joined(2, "cuda:sm_90")


@pytest.mark.parametrize(("name", "dtype"), [*((x, "float32") for x in ROWS), *(("centred", x) for x in DTYPES[1:])])
@pytest.mark.parametrize("width", [2, 3])
def test_short_rows_give_numpys_answer(name, dtype, width):
    checked(ROWS[name], points((20011, width), dtype))


@pytest.mark.parametrize(
    ("shape", "axis", "name", "dtype"),
    [
        ((100003, 3), 0, "sum", "float32"),
        ((131072, 3), 0, "max", "int8"),
        ((2, 70001, 2, 2), 1, "sum", "complex64"),
        ((301, 299, 5), (0, 1), "min", "float64"),
    ],
)
def test_a_few_long_columns_are_reduced_as_many(shape, axis, name, dtype):
    array = points(shape, dtype)
    array.flat[[0, -1, -2]] = 50, 60, -70
    program = checked(lambda xp, x: getattr(xp, name)(x + 1, axis=axis), array)
    assert "reduce a few long columns as many" in str(program.explain())


def test_a_few_long_lines_are_transposed_in_tiles():
    assert checked(lambda xp, x: x.T + 1, points((40009, 12))).kernels[0].schedule.tile
