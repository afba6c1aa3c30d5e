"""Arrays that are huge, arrays that are too large, and memory that must stay flat."""

import os

import numpy as np
import pytest
from isolation import isolated
from numpy_answers import FACTOR

import tensorc as tc
from benchmarks import stress

pytestmark = pytest.mark.slow

compiled = pytest.mark.parametrize("device", ["cpu", "opencl", "cuda"], indirect=True)


@pytest.mark.parametrize("device", ["cpu", "cuda"], indirect=True)
@isolated
def test_an_array_of_more_than_2_to_the_31_elements(device):
    stress.past_2_to_the_31()


@pytest.mark.parametrize("device", ["cpu", "cuda"] if FACTOR > 1 else ["cuda"], indirect=True)
@isolated
def test_writing_scanning_and_multiplying_past_2_to_the_31(device):
    rows, columns = 2**16 + 1, 2**15
    x, last = tc.realize(tc.ones(rows * columns, tc.int8)), rows * columns - 1
    assert tc.sum(x).item() == x.size
    assert tc.realize(tc.cumsum(x, dtype=tc.int8))[-3:].tolist() == [-2, -1, 0]
    x[tc.asarray([2**31, last])] = 5
    x = tc.realize(x).reshape(rows, columns)
    assert tc.sum(x, axis=1)[-2:].tolist() == [columns, columns + 8]
    assert tc.realize(tc.sum(x, axis=0))[-2:].tolist() == [rows, rows + 4]
    assert tc.realize(tc.matmul(x, tc.asarray(np.ones((columns, 2), np.int8))))[-2:].tolist() == [[0, 0], [8, 8]]


@compiled
def test_positions_past_32_bits_in_arrays_that_are_never_stored(device):
    table = np.arange(1009, dtype=np.int32)
    tiled, places = tc.tile(tc.asarray(table), 2**30), np.array([2**31, 2**32 + 1, 2**39 + 5, -1])
    np.testing.assert_array_equal(tiled[tc.asarray(places)].numpy(), places % 1009)
    np.testing.assert_array_equal(tiled[3 :: 2**33].numpy(), np.arange(3, tiled.size, 2**33) % 1009)
    square = tc.arange(2**40).reshape(2**20, 2**20)
    assert square.T[7, -2:].tolist() == [2**40 - 2**21 + 7, 2**40 - 2**20 + 7]


@compiled
@isolated
def test_a_result_of_8_terabytes_however_it_is_asked_for(device):
    stress.result_of_8_terabytes()
    x = tc.asarray(np.ones(10**6))
    for work in (
        lambda: tc.jit(tc.vmap(lambda each: each * x))(x),
        lambda: tc.grad(lambda y: tc.sum(y * y))(tc.broadcast_to(x, (10**6, 10**6))),
        lambda: tc.scan(lambda state, each: (state + each, state), x, x),
        lambda: tc.asarray(np.broadcast_to(1.0, 10**12)),
        lambda: tc.cumsum(tc.arange(10**12)),
        lambda: tc.arange(10**12) / tc.max(tc.sin(tc.arange(10**12))),
    ):
        with pytest.raises(MemoryError, match=r"7\.276 TiB"):
            tc.realize(work())
        stress.check_working()


@pytest.mark.parametrize(
    "device",
    [
        "cpu",
        "opencl",
        pytest.param("cuda", marks=pytest.mark.skipif("PYTEST_XDIST_WORKER" in os.environ, reason="it fills the GPU")),
    ],
    indirect=True,
)
@isolated
def test_a_full_device(device):
    stress.full_device()


@compiled
@isolated
def test_many_calls_keep_memory_flat(device):
    stress.million_calls(10**6 if device == "cuda" or FACTOR > 1 else {"cpu": 150_000, "opencl": 20_000}[device])


@isolated
def test_ever_new_numbers_and_traces_keep_memory_flat():
    x = tc.asarray(stress.ROW)

    def run(numbers):
        for number in numbers:
            tc.realize(tc.grad(lambda y, number=number: tc.sum(y * y * number))(x))
            tc.jit(lambda y, number=number: y + number)(x)
        return stress.memory("VmRSS")

    before = run(range(300))
    assert run(range(300, 1800)) - before < 1 << 21
