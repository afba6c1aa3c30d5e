"""Random programs of views and writes give what they give in NumPy, however they are run."""

import os

import numpy as np
import pytest
from view_programs import compiled, program

import tensorc as tc

SCALE = int(os.environ.get("TENSORC_TEST_SEEDS", "1"))
SHAPES = [(4, 6), (2, 3, 4), (12,), (5, 5)]


def drawn(seed, dtypes=("float32", "complex64", "int32"), shapes=SHAPES, **keywords):
    source, start = program(seed, shapes[seed % len(shapes)], dtypes[seed % len(dtypes)], **keywords)
    return source, compiled(source), start


def assert_all_equal(got, expected, source):
    for place, (x, y) in enumerate(zip(got, expected, strict=True)):
        assert np.array_equal(np.asarray(x), y), f"v{place} of\n{source}"


@pytest.fixture
def on_reference():
    with tc.options(device="reference"):
        yield


@pytest.mark.parametrize("kind", ["tensor", "borrowed"])
def test_outside_jit(kind, on_reference):
    for seed in range(60 * SCALE):
        source, run, start = drawn(seed)
        expected = run(np, start.copy(), 1)
        assert_all_equal(run(tc, tc.asarray(start, copy=kind == "tensor"), 1), expected, source)
        assert kind == "tensor" or np.array_equal(start, expected[0]), source


@pytest.mark.parametrize("given", [lambda x: x, lambda x: x.T, lambda x: x[1:], lambda x: x[..., ::2]])
def test_under_jit_the_caller_sees_the_writes_and_gets_views(given, on_reference):
    for seed in range(15 * SCALE):
        base = np.arange(48, dtype=np.float32).reshape(4, 3, 4)
        source, _ = program(seed, given(base).shape, "float32", counter="i")
        run, x = compiled(source), tc.asarray(base)
        jitted = tc.jit(lambda x, i: run(tc, x, i))  # noqa: B023
        for i in (1, 2):
            got, expected = jitted(given(x), i), run(np, given(base), i)
            assert_all_equal([x, *got], [base, *expected], source)
            x += 1
            base += 1
            assert_all_equal(got, expected, source)


def test_under_vmap_and_in_a_loop(on_reference):
    for seed in range(25 * SCALE):
        source, run, start = drawn(seed, counter="i")
        rows = np.stack([start, start + 3])
        expected = [np.stack(each) for each in zip(*[run(np, row.copy(), 1) for row in rows])]
        assert_all_equal(tc.vmap(lambda x: run(tc, x, 1))(rows), expected, source)  # noqa: B023
        looped = tc.fori_loop(0, 3, lambda i, x: run(tc, x, i)[0], tc.asarray(start))  # noqa: B023
        for i in range(3):
            run(np, start, i)
        assert_all_equal([looped], [start], source)


def test_under_grad(on_reference):
    """Each program is affine near a point that is no integer, so a difference is its derivative."""
    for seed in range(20 * SCALE):
        source, run, start = drawn(seed, dtypes=["float64"], shapes=[(2, 3), (6,)])
        start = start + 0.37

        def total(xp, x):
            results = run(xp, x.copy(), 1)  # noqa: B023
            return sum(xp.sum(y * xp.arange(1.0, y.size + 1).reshape(y.shape)) for y in results)

        steps = np.eye(6).reshape(6, *start.shape) * 2.0**-20
        expected = [(total(np, start + step) - total(np, start)) * 2.0**20 for step in steps]
        np.testing.assert_allclose(tc.grad(lambda x: total(tc, x))(start).ravel(), expected, atol=1e-3, err_msg=source)


@pytest.mark.parametrize("shape", [(4, 6), (64, 16, 32)], ids=["fused", "in_place"])
def test_kernels(shape, device):
    for seed in range(2 * SCALE):
        source, run, start = drawn(seed, shapes=[shape], length=9, counter="i")
        x, y = tc.asarray(start), tc.asarray(start)
        expected = run(np, start, 1)
        assert_all_equal(tc.realize(run(tc, x, 1)), expected, source)
        tc.jit(lambda y, i: run(tc, y, i) and None)(y, 1)  # noqa: B023
        assert_all_equal([y], expected[:1], source)
