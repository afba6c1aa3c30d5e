"""A computed index out of range is an `IndexError` under every transformation, and the device goes on working."""

import numpy as np
import pytest
from guard_bands import guarded
from isolation import isolated

import tensorc as tc
from benchmarks import stress

WRONG = (12, -13, 2**31, 2**32 + 1, -(2**62))


def assigned(x, places):
    x = x.copy()
    x[places] = 1
    return x


USES = {
    "read": lambda x, places: x[places],
    "assigned": assigned,
    "added": lambda x, places: tc.scatter_add(x, places, 1.0),
    "under vmap": lambda x, places: tc.vmap(lambda place: x[place])(places),
    "under grad": lambda x, places: tc.grad(lambda x: tc.sum(x[places]))(x),
    "written in a loop": lambda x, places: tc.fori_loop(0, 3, lambda i, x: assigned(x, places[i]), x),
}


@pytest.mark.parametrize("device", ["cpu", "opencl", "cuda"], indirect=True)
@isolated
def test_reads_and_writes(device):
    x = np.arange(12, dtype=np.float32)
    with guarded(device):
        stress.index_out_of_range()
        for name, use in USES.items():
            run = tc.jit(use)
            right = run(x, np.array([0, 11, -12])).numpy()
            for wrong in WRONG:
                with pytest.raises(IndexError):
                    run(x, np.array([0, wrong, 1])).numpy()
                    print(name, wrong)
            np.testing.assert_array_equal(run(x, np.array([0, 11, -12])).numpy(), right)


def test_a_fault_outlasts_the_segments_of_a_long_graph():
    x = tc.asarray([1, 2], device="cpu")
    y = stress.repeated(lambda m, y, _: y + 1, 5000, tc, x[x])
    with pytest.raises(IndexError):
        y.numpy()
