"""Each kind of tile that a GPU can be given, forced on shapes with ragged edges."""

import numpy as np
import pytest

import tensorc as tc
from tensorc import settings
from tensorc.ir.tiles import shared_bytes
from tensorc.schedule.autotune import neighbours

RNG = np.random.default_rng(0)


class Forced(tc.Suggester):
    name = "forced"
    subjects = (tc.Kernel,)

    def __init__(self, form, **schedule):
        self.form, self.schedule = form, schedule

    def suggest(self, kernel, target):
        if kernel.form == self.form:
            yield tc.Suggestion("as the test wants it", lambda: kernel.scheduled(**self.schedule), 1e9)


@pytest.fixture(params=["opencl", "cuda"])
def gpu(request):
    if request.param not in [each.name.partition(":")[0] for each in tc.devices()]:
        pytest.skip(f"no {request.param} device starts on this machine")
    with tc.options(device=request.param):
        yield request.param


def whole_numbers(shape, dtype):
    real, imaginary = RNG.integers(-3, 4, (2, *shape))
    return (real + 1j * imaginary if "complex" in dtype else real > 2 if dtype == "bool" else real).astype(dtype)


@pytest.mark.parametrize(
    ("dtype", "tile", "own", "teams", "pipeline", "staged"),
    [
        ("float32", (64, 128, 8), (8, 16), 1, 2, True),
        ("float32", (64, 64, 16), (8, 8), 2, 2, True),
        ("float32", (16, 16, 128), (4, 4), 16, 1, True),
        ("complex64", (16, 8, 64), (2, 2), 8, 1, True),
        ("bool", (32, 32, 32), (4, 4), 4, 2, True),
        ("int32", (16, 16, 16), (2, 2), 4, 1, False),
    ],
)
def test_products(gpu, dtype, tile, own, teams, pipeline, staged):
    threads = tile[0] * tile[1] // (own[0] * own[1]) * teams
    schedule = {"tile": tile, "registers": own, "row_threads": teams, "pipeline": pipeline, "staged": staged}
    a, b = whole_numbers((2, 70, 301), dtype), whole_numbers((2, 301, 133), dtype)
    with tc.options(suggesters=[Forced("contraction", **schedule, threads=threads, lanes=min(own[0], 4))]):
        product = tc.asarray(a) @ tc.asarray(b)
        assert tc.compile(product).kernels[0].schedule.tile == tile
        np.testing.assert_array_equal(product.numpy(), a @ b)


def test_a_tile_may_be_narrower_than_the_vectors_that_its_operand_allows(gpu):
    schedule = {"tile": (16, 2, 128), "registers": (2, 2), "row_threads": 8, "threads": 64, "lanes": 2, "staged": True}
    a, b = whole_numbers((20, 132), "float32"), whole_numbers((132, 12), "float32")
    with tc.options(suggesters=[Forced("contraction", **schedule)]):
        np.testing.assert_array_equal((tc.asarray(a) @ tc.asarray(b)).numpy(), a @ b)


@pytest.mark.parametrize("name", ["cuda:sm_90", "wgsl"])
def test_tuning_moves_a_products_tiles_within_shared_memory(name):
    found = []

    class Noting(Forced):
        def suggest(self, kernel, target):
            found.extend((each, target) for each in neighbours.neighbours(kernel, target, settings.current()))

    x = tc.asarray(np.ones((48, 1024), "float32"))
    with tc.options(suggesters=[Noting("contraction")]):
        tc.compile(x @ (x + 1).T, target=name)
    assert len({each.schedule.row_threads for each, _ in found}) > 1
    assert all(shared_bytes(each, target.capabilities) <= target.capabilities.shared_bytes for each, target in found)


@pytest.mark.parametrize(
    ("dtype", "shape", "tile", "lanes", "staged"),
    [
        ("float32", (3, 70, 132), (64, 64), 4, True),
        ("complex64", (45, 71), (32, 32), 1, True),
        ("int8", (129, 72), (32, 64), 8, True),
        ("float16", (2, 33, 300), (8, 128), 1, False),
    ],
)
def test_maps(gpu, dtype, shape, tile, lanes, staged):
    a, b = whole_numbers(shape, dtype), whole_numbers((*shape[:-2], shape[-1], shape[-2] + 1), dtype)
    schedule = {"tile": tile, "threads": 256, "lanes": lanes, "unroll": tile[0] * tile[1] // (256 * lanes)}
    with tc.options(suggesters=[Forced("map", **schedule, staged=staged, order=())]):
        turned = tc.asarray(b).mT
        result = tc.asarray(a) * turned[..., 1:, :] + turned[..., :-1, ::-1]
        assert ("_tile[" in tc.source(result)) == staged
        turned = b.swapaxes(-1, -2)
        np.testing.assert_array_equal(result.numpy(), a * turned[..., 1:, :] + turned[..., :-1, ::-1])
