"""Several elements of a map, or several rows, in one thread or lane."""

import re

import numpy as np
import pytest
from test_schedules import Insisting

import tensorc as tc


def distances(xp, x, y):
    return xp.sum((x[:, None] - y[None]) ** 2, axis=-1)


def gaussian(xp, x, y, weights):
    return xp.exp(-distances(xp, x, y) / 2) @ weights


def convolution(xp, image, taps):
    rows, columns = image.shape[0] - 4, image.shape[1] - 4
    return sum(taps[i, j] * image[i : i + rows, j : j + columns] for i in range(5) for j in range(5))


def forces(xp, positions):
    offsets = positions[None] - positions[:, None]
    return xp.sum(offsets / xp.sqrt(xp.sum(offsets**2, axis=2) + 1)[:, :, None], axis=1)


def added_in_place(xp, x, y):
    x = xp.asarray(x * 2, copy=True)
    x[::3] += y
    return x


def compiled(function, *shapes, target):
    return tc.compile(function(tc, *(tc.asarray(np.zeros(shape, np.float32)) for shape in shapes)), target=target)


def whole_numbers(shapes):
    return [np.random.default_rng(seed).integers(-3, 4, x).astype(np.float32) for seed, x in enumerate(shapes)]


@pytest.mark.parametrize("device", ["cpu", "opencl", "cuda"], indirect=True)
@pytest.mark.parametrize(
    ("function", "shapes", "registers"),
    [
        (distances, [(13, 16), (37, 16)], (4, 3)),
        (distances, [(3, 3), (5, 3)], (4, 4)),
        (lambda xp, u: u[:-2, 1:] - xp.roll(u, 1, 1)[2:, :-1] * u[1:-1, 1:], [(13, 22)], (3, 2)),
        (lambda xp, x, y: xp.argmin(distances(xp, x, y), axis=1), [(41, 3), (19, 3)], (1, 4)),
        (added_in_place, [(20, 11), (7, 11)], (2, 2)),
    ],
)
def test_a_tile_that_does_not_divide_the_result_gives_numpys_answer(device, function, shapes, registers):
    arrays = whole_numbers(shapes)
    with tc.options(suggesters=[Insisting(registers=registers)]):
        found = function(tc, *map(tc.asarray, arrays)).numpy()
    np.testing.assert_array_equal(found, function(np, *arrays), strict=True)


def test_a_scan_has_no_register_tile():
    with tc.options(suggesters=[Insisting(registers=(1, 2))]), pytest.raises(tc.SuggesterError, match="a scan or"):
        compiled(lambda xp, x: xp.cumsum(x, axis=1), (9, 9), target="c")


def test_the_lines_of_a_convolution_share_their_loads():
    program = compiled(convolution, (1000, 1001), (5, 5), target="cuda:sm_90")
    assert program.kernels[0].schedule.registers == (8, 1)
    assert len(re.findall(r"= x\d\[", program.source)) == (8 + 4) * 5 + 25


@pytest.mark.parametrize("target", ["c", "cuda:sm_90"])
@pytest.mark.parametrize("depth", [3, 16])
def test_a_kernel_matrix_times_a_vector_is_one_tiled_kernel(target, depth):
    (kernel,) = compiled(gaussian, (4000, depth), (4001, depth), (4001,), target=target).kernels
    assert kernel.schedule.registers[1] >= 4


def test_random_draws_keep_their_lanes():
    def noisy(_, x, taps):
        return convolution(tc, x, taps) + tc.random.uniform(tc.random.key(0), (996, 1000))

    assert compiled(noisy, (1000, 1004), (5, 5), target="cuda:sm_90").kernels[0].schedule.lanes >= 4


def test_what_waits_for_memory_has_no_tile():
    for function in (lambda xp, x: x @ x[0], lambda xp, x: x[2:] + x[1:-1] + x[:-2]):
        assert "register_tiling" not in compiled(function, (3000, 3000), target="cuda:sm_90").applied


def test_a_forces_components_share_one_sweep(device):
    positions = np.random.default_rng(0).standard_normal((201, 3))
    result = forces(tc, tc.asarray(positions))
    program = tc.compile(result, target="cuda:sm_90")
    assert len(program.kernels) == 1 and program.source.count("sqrt(") == 1
    np.testing.assert_allclose(result.numpy(), forces(np, positions), atol=1e-12)


@pytest.mark.parametrize("target", ["c", "cuda:sm_90"])
def test_steps_of_a_simulation_store_nothing_for_each_pair(target):
    def leapfrog(xp, positions, speeds):
        for _ in range(3):
            speeds = speeds + 0.1 * forces(xp, positions)
            positions = positions + 0.1 * speeds
        return positions, xp.sum(xp.exp(-distances(xp, positions, positions)))

    assert max(kernel.bytes for kernel in compiled(leapfrog, (3000, 3), (3000, 3), target=target).kernels) < 3000**2


@pytest.mark.parametrize(("device", "across"), [("cpu", True), ("cpu", False), ("cuda", False)], indirect=["device"])
def test_components_share_a_sweep_inside_a_loop(device, across):
    def step(xp, positions):
        return positions + 0.01 * forces(xp, positions)

    systems = np.random.default_rng(0).standard_normal((2, 130, 3))
    with tc.options(
        cost_model=lambda x, device: tc.roofline(x, device) + (bool(x.repeat) and x.schedule.across != across)
    ):
        found = tc.vmap(lambda x: tc.fori_loop(0, 2, lambda _, x: step(tc, x), x))(
            tc.asarray(np.tile(systems, (32, 1, 1)))
        )
        assert re.search("taken +register_tiling: in its", tc.compile(found).explain())
        np.testing.assert_allclose(found.numpy()[-2:], [step(np, step(np, x)) for x in systems], atol=1e-12)
