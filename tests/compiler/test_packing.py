"""Operands that a CPU's tasks copy so that they lie along the lanes."""

import numpy as np
import pytest

import tensorc as tc

PROGRAMS = {
    "transposed": (lambda xp, a, b: a + b.T, (131, 301), (301, 131)),
    "transposed batches": (lambda xp, a: xp.swapaxes(a, 1, 2)[:, :, ::-1] * 2, (3, 150, 141)),
    "few coordinates": (lambda xp, x, y: xp.sum((x[:, None] - y) ** 2, axis=-1), (150, 3), (1100, 3)),
    "many coordinates": (lambda xp, x, y: xp.sum(x[:, :, None] + y[:, None], axis=-1), (2, 133, 70), (2, 141, 70)),
    "along the row": (lambda xp, a, b: xp.sum(a * b[::2], axis=1), (100, 301), (602,)),
    "every other": (lambda xp, a, b: a * b[::2], (200, 101), (201,)),
}


def inputs(shapes, dtype):
    """Small whole numbers, whose sums are exact however they are grouped."""
    parts = [np.random.default_rng(seed).integers(-3, 4, (2, *shape)) for seed, shape in enumerate(shapes)]
    return [(real + 1j * imaginary if dtype == "complex64" else real).astype(dtype) for real, imaginary in parts]


@pytest.mark.parametrize(
    ("name", "dtype"),
    [(name, "float32") for name in PROGRAMS]
    + [("transposed", dtype) for dtype in ("bool", "int8", "float16", "complex64")]
    + [("many coordinates", "float64"), ("few coordinates", "complex64")],
)
def test_one_kernel_packs_and_gives_numpys_answer(name, dtype):
    function, *shapes = PROGRAMS[name]
    arrays = inputs(shapes, dtype)
    found = function(tc, *(tc.asarray(x, device="cpu") for x in arrays))
    program = tc.compile(found)
    assert [kernel.schedule.packed for kernel in program.kernels] == [True]
    np.testing.assert_array_equal(found.numpy(), function(np, *arrays), strict=True)


def test_what_is_read_once_along_memory_is_not_packed():
    x = tc.asarray(np.ones((300, 300), np.float32))
    assert "packing" not in tc.compile(x * 2, tc.sum(x, axis=0), tc.cumsum(x, axis=1), target="c").applied
    assert "packing" not in tc.compile(x.T + x, target="cuda:sm_90").applied


@pytest.mark.parametrize("dtype", ["float32", "int64"])
def test_every_other_element_is_read_up_to_the_very_last(dtype):
    array = np.arange(128).astype(dtype) ** 2
    x = tc.asarray(array, device="cpu")
    np.testing.assert_array_equal((x[::2] * 3 - x[1::2]).numpy(), array[::2] * 3 - array[1::2], strict=True)


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64", "int8"])
def test_a_product_turns_transposed_operands_and_what_is_fused_with_them(dtype):
    def product(a, b, shift):
        return (a + shift).T @ (b.T * 2)

    arrays = inputs([(301, 77), (85, 301), (77,)], dtype)
    found = product(*(tc.asarray(x, device="cpu") for x in arrays))
    np.testing.assert_array_equal(found.numpy(), product(*arrays), strict=True)


@pytest.mark.parametrize("dtype", ["float32", "int64"])
@pytest.mark.parametrize("width", [2, 3, 7, 8])
def test_a_short_stride_is_loaded_in_whole_vectors(dtype, width):
    array = np.random.default_rng(width).integers(-99, 99, (1003, width)).astype(dtype)
    x = tc.asarray(array, device="cpu")
    result = tc.sum(x, axis=1) * x[:, -1]
    assert f"load_every_{width}_" in tc.source(result)
    np.testing.assert_array_equal(result.numpy(), array.sum(1) * array[:, -1])
