"""Pads and updates of long lines, whose interior has no masks, and stencils that write into what they read."""

import numpy as np
import pytest

import tensorc as tc

RNG = np.random.default_rng(0)


def relaxed(xp, u, steps):
    u = u.copy()
    for _ in range(steps):
        u[1:-1, 2:-1] += (u[:-2, 2:-1] + u[2:, 2:-1] + u[1:-1, :-3] + u[1:-1, 3:] - 4 * u[1:-1, 2:-1]) / 8
        u[0] = u[1]
    return u


def edged(xp, x):
    x = x.copy()
    x[:, -2:0:-1] = x[:, 2:] * 2
    return xp.pad(x, ((1, 2), (3, 17)), constant_values=5)[:, ::-1] + xp.concat([x[:1, :20], x[:1] * 3], axis=1)


@pytest.mark.parametrize(("dtype", "shape"), [("float64", (97, 1501)), ("float32", (3, 70001)), ("int8", (300, 600))])
def test_edges_of_long_lines(device, dtype, shape):
    x = RNG.integers(-9, 9, shape).astype(dtype)
    np.testing.assert_array_equal(edged(tc, tc.asarray(x, device=device)).numpy(), edged(np, x))


def test_a_captured_stencil_and_its_gradient(device):
    u, weights = RNG.random((2, 100, 203))
    step = tc.jit(lambda u: relaxed(tc, u, 30))
    np.testing.assert_allclose(step(tc.asarray(u, device=device)).numpy(), relaxed(np, u, 30), rtol=1e-12)
    gradient = tc.grad(lambda u: tc.sum(step(u) * weights))(tc.asarray(u, device=device)).numpy()
    assert np.sum(gradient * u) == pytest.approx(np.sum(relaxed(np, u, 30) * weights))  # it is linear


@pytest.mark.parametrize("target", ["c", "cuda:sm_90"])
def test_a_step_passes_over_its_grid_once(target):
    u = tc.asarray(np.ones((1000, 1000)))
    captured = tc.compile(lambda u: relaxed(tc, u, 100), u, target=target)
    assert sum(kernel.bytes for kernel in captured.kernels if "add" in kernel.name) < 2.1 * u.nbytes
    unrolled = tc.compile(relaxed(tc, u, 12), target=target)
    assert sum(kernel.bytes for kernel in unrolled.kernels) < 12 * 2.1 * u.nbytes
