"""`device="auto"`, beside GPUs that are really the CPU under another name, and whose speed the test sets."""

import logging
import time

import numpy as np
import pytest

import tensorc as tc
from benchmarks.stress import in_a_fork
from tensorc import pbit, registry
from tensorc.renderers.c import CRenderer
from tensorc.renderers.c.device import CpuDevice
from tensorc.runtime import auto as auto_module
from tensorc.runtime import devices

LARGE = np.linspace(0, 1, 1 << 20, dtype=np.float32)


class Pretend(CpuDevice):
    is_accelerator, delay, failure, runs = True, 0.0, None, 0

    def prepare(self, graph, parameters):
        if self.failure:
            raise self.failure
        run = super().prepare(graph, parameters)

        def counted(values):
            assert all(x.device is self for x, node in zip(values, parameters) if node.kind == "input")
            self.runs += 1
            time.sleep(self.delay)
            return run(values)

        return counted


class PretendRenderer(CRenderer):
    def __init__(self, name, failure=None):
        self.name, self.failure, self.device = name, failure, None

    def open(self, number):
        if self.failure:
            raise self.failure
        self.device = Pretend()
        self.device.name = f"{self.name}:0"
        return self.device


@pytest.fixture
def gpus(monkeypatch):
    """Makes a new "auto" with these GPUs, the default device."""
    monkeypatch.setattr(registry, "device_kinds", {"cpu": "c"})
    monkeypatch.setattr(registry, "_renderers", dict(registry._renderers))
    monkeypatch.setattr(devices, "_started", {"cpu": devices.resolve("cpu"), "reference": devices.REFERENCE})
    monkeypatch.setattr(auto_module, "_CORE_RATE", 1e8)
    monkeypatch.setattr(devices.resolve("cpu"), "threads", 2)

    def install(**failures):
        renderers = [PretendRenderer(name, failure) for name, failure in failures.items()]
        for renderer in renderers:
            tc.register_renderer(renderer.name, renderer, device=renderer.name)
        return renderers

    with tc.options(device="auto"):
        yield install


def chain(x):
    return tc.tanh(x) * tc.exp(-x * x)


def test_small_work_stays_on_the_cpu_and_starts_nothing(gpus, caplog):
    (gpu,) = gpus(first=None)
    with caplog.at_level(logging.INFO, "tensorc"):
        assert (tc.asarray([1.0, 2.0]) * 2).tolist() == [2, 4]
    assert gpu.device is None
    assert '"auto" takes "cpu": it is small' in caplog.text


def test_large_work_goes_to_the_gpu_and_its_results_work_anywhere(gpus):
    (gpu,) = gpus(first=None)
    y = tc.realize(chain(tc.asarray(LARGE)))
    assert gpu.device.runs == 1
    assert y.device == "auto"
    expected = np.tanh(LARGE) * np.exp(-LARGE * LARGE)
    np.testing.assert_allclose(np.from_dlpack(y), expected, atol=1e-6)
    np.testing.assert_allclose(
        (y[:2] + tc.asarray([1, 2], tc.float32)).numpy(), np.add(expected[:2], [1, 2]), atol=1e-6
    )


def test_a_forked_child_keeps_to_the_cpu(gpus):
    (gpu,) = gpus(first=None)
    function, x = tc.jit(chain), tc.asarray(LARGE)
    expected, runs = function(x).numpy(), gpu.device.runs

    def child():
        np.testing.assert_array_equal(function(x).numpy(), expected)
        assert gpu.device.runs == runs == 1

    in_a_fork(child)


def test_a_gpu_that_proves_slower_is_left(gpus):
    (gpu,) = gpus(first=None)
    function, x = tc.jit(chain), tc.asarray(LARGE)
    function(x)
    gpu.device.delay = 1.0
    for _ in range(6):
        function(x)
    assert gpu.device.runs == 2


def test_a_gpu_is_waited_for_only_when_it_has_run_something(gpus):
    (gpu,), waits = gpus(first=None), []
    tc.realize(chain(tc.asarray(LARGE)))
    gpu.device.synchronize = lambda: waits.append(gpu.device.runs)
    tc.synchronize("auto")
    tc.realize(tc.asarray([1.0, 2.0]) * 2)
    tc.synchronize("auto")
    assert waits == [1]


def test_borrowed_memory_is_read_anew(gpus):
    gpus(first=None)
    function, array = tc.jit(lambda x: tc.sum(chain(x))), LARGE.copy()
    assert function(array).item() > 1000
    array[:] = 0
    assert function(array).item() == 0


def test_a_gpu_that_does_not_start_warns_once(gpus):
    _, second = gpus(first=tc.DeviceError("its driver is too old"), second=None)
    with pytest.warns(UserWarning, match='goes on with "second:0"\nfirst: its driver is too old') as caught:
        for length in (len(LARGE), len(LARGE) - 1):
            tc.realize(chain(tc.asarray(LARGE[:length])))
    assert (len(caught), second.device.runs) == (1, 2)


def test_a_gpu_that_does_not_compile_warns_once(gpus, monkeypatch):
    gpus(first=None)
    monkeypatch.setattr(Pretend, "failure", tc.CompileError("its compiler crashed"))
    with pytest.warns(UserWarning, match='goes on with "cpu"\nfirst:0: its compiler crashed') as caught:
        found = [tc.max(chain(tc.asarray(LARGE[:length]))).item() for length in (len(LARGE), len(LARGE) - 1)]
    assert len(caught) == 1
    assert found == pytest.approx([np.max(np.tanh(LARGE) * np.exp(-LARGE * LARGE))] * 2)


def test_a_loop_moves_with_its_number_of_steps(gpus, monkeypatch):
    (gpu,) = gpus(first=None)
    monkeypatch.setattr(auto_module, "_CORE_RATE", 1e10)
    run, x = tc.jit(lambda x, steps: tc.fori_loop(0, steps, lambda _, x: x + 1, x)), tc.asarray(np.zeros(4096))
    assert run(x, 2)[0].item() == 2
    assert gpu.device is None
    assert run(x, 10**6)[0].item() == 10**6
    assert gpu.device.runs >= 1


def test_the_libraries_run_on_it(gpus):
    gpus()
    assert tc.bk.green_diagonal([2.0, 3.0, 4.0], [1.0, 2.0], [1.0, 2.0], 0)[0].item() == pytest.approx(2 / 3)
    assert pbit.anneal(pbit.Model.lattice((4, 4)), sweeps=50, replicas=8, seed=0).energies.min().item() == -32


def test_a_gpu_that_does_not_start_does_not_hide_the_next_of_its_kind(gpus, monkeypatch):
    (renderer,) = gpus(first=None)

    def open_second(number, open=renderer.open):
        if number == 0:
            raise MemoryError("it is full")
        return open(number)

    monkeypatch.setattr(renderer, "device_count", lambda: 2)
    monkeypatch.setattr(renderer, "open", open_second)
    with pytest.warns(UserWarning, match="first:0: it is full"):
        tc.realize(chain(tc.asarray(LARGE)))
    assert renderer.device.runs == 1


@pytest.mark.parametrize("error", [MemoryError, tc.DeviceError])
def test_data_that_the_gpu_cannot_hold_stays_on_the_cpu(gpus, monkeypatch, error):
    def upload(self, array):
        raise error("the buffer is too large")

    gpus(first=None)
    monkeypatch.setattr(Pretend, "upload", upload)
    np.testing.assert_allclose(chain(tc.asarray(LARGE)), np.tanh(LARGE) * np.exp(-LARGE * LARGE), 1e-5)


def test_a_rule_sees_a_constant_that_has_varied(gpus):
    x = tc.asarray(np.ones(3))
    with tc.options(suggesters=[tc.rewrite(lambda x: tc.log(1 + x), lambda x: -x)]):
        assert [tc.log(c + x).tolist()[0] == -1 for c in (2, 3, 1, 4, 1)] == [False, False, True, False, True]


def test_compiling_starts_no_gpu(gpus):
    (renderer,) = gpus(first=None)
    with tc.options(tune=True):
        tc.compile(chain(tc.asarray(LARGE)))
    assert renderer.device is None


def test_a_custom_kernel_for_the_gpu_alone_goes_there_and_a_broken_one_costs_no_gpu(gpus, monkeypatch):
    (gpu,) = gpus(first=None)
    monkeypatch.setattr(Pretend, "prepare", lambda self, *_: lambda values: [self.upload(np.float32(7))])
    assert tc.custom_kernel(like=lambda x: x, cuda="")(np.float32(1)).item() == 7
    monkeypatch.setattr(Pretend, "prepare", CpuDevice.prepare)
    with pytest.raises(tc.CompileError, match="does not compile"):
        tc.realize(chain(tc.custom_kernel(lambda x: x, c="nonsense")(LARGE)))
    assert devices.resolve("auto").gpu() is gpu.device
