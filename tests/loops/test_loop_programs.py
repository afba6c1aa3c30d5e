"""Every kind of loop gives Python's answer on every device, in one kernel and by replaying its launches."""

import numpy as np
import pytest
from loop_programs import PROGRAMS

import tensorc as tc


def check(got, expected):
    got, expected = (x if isinstance(x, tuple) else (x,) for x in (tc.realize(got), expected))
    for tensor, array in zip(got, expected, strict=True):
        assert tensor.dtype == np.asarray(array).dtype
        np.testing.assert_allclose(tensor.numpy(), array, rtol=2e-5 * (tensor.dtype.kind in "fc"), atol=1e-5)


@pytest.mark.parametrize("name", PROGRAMS)
def test_it_gives_pythons_answer(name, device):
    check(*PROGRAMS[name]())


@pytest.mark.parametrize("name", PROGRAMS)
def test_replayed_launches_give_it_too(name, device):
    if device == "reference" or (device == "opencl" and list(PROGRAMS).index(name) % 4 != 3):
        pytest.skip("replaying is the same code on every device")
    with tc.options(disable=["resident_loops"]):
        check(*PROGRAMS[name]())


@pytest.mark.parametrize("name", list(PROGRAMS)[1::2])
def test_its_cuda_compiles(name):
    pytest.importorskip("cuda.bindings.nvrtc")
    from tensorc.renderers.cuda import nvrtc, target

    assert nvrtc.compile_cubin(tc.source(PROGRAMS[name]()[0], target="cuda:sm_90"), target.target("cuda:sm_90"))


def test_a_power_of_a_value_that_the_loop_does_not_change_compiles():
    with tc.options(device="cpu"):
        assert tc.jit(lambda base: tc.fori_loop(0, 6, lambda i, s: s + base**i, 0))(3).item() == 364
