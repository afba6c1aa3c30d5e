"""Ctrl-C ends work that would never end by itself, and the next call works. The benchmark says how soon."""

import importlib.util
import signal
import threading
import weakref

import numpy as np
import pytest
from isolation import isolated

import tensorc as tc
from benchmarks import stress
from benchmarks.stress import ROW, interrupt
from tensorc import pbit, registry
from tensorc.planning.plan import make_plan
from tensorc.renderers.cuda import nvrtc
from tensorc.runtime.autotune.database import Records
from tensorc.runtime.cache import KernelCache
from tensorc.settings import Options

ENDLESS = 10**15


@pytest.mark.parametrize("device", ["cpu", "opencl", "cuda"], indirect=True)
@isolated
def test_counted_and_conditional_loops_resident_or_replayed(device):
    stress.ctrl_c_in_a_loop()
    counted = tc.jit(lambda x, steps: tc.fori_loop(0, steps, lambda _, x: tc.roll(x, 1), x))
    conditional = tc.jit(lambda x, end: tc.while_loop(lambda x: x[0] < end, lambda x: x / 2 + 1, x))
    for run, disabled in [(counted, ["resident_loops"]), (conditional, ["resident_loops"]), (conditional, [])]:
        with tc.options(disable=disabled):
            short = run(ROW, 1).numpy()
            interrupt(lambda run=run: run(ROW, ENDLESS).numpy(), after=0.1)
            np.testing.assert_array_equal(run(ROW, 1).numpy(), short)


@isolated
def test_an_inner_loop_and_a_single_kernel_on_the_cpu():
    def settle(x, end):
        return tc.fori_loop(0, 3, lambda _, x: tc.while_loop(lambda x: x < end, lambda x: x / 2 + 1, x), x)

    nested, rows = tc.jit(tc.vmap(settle, (0, None))), np.zeros(10**5, np.float32)
    assert (nested(rows, 1.7).numpy() == 1.75).all()
    interrupt(lambda: nested(rows, 3.0), after=0.1)
    assert (nested(rows, 1.7).numpy() == 1.75).all()
    interrupt(lambda: tc.max(tc.sin(tc.arange(10**7)[:, None] * tc.arange(10**7)), axis=1).numpy(), after=1)


@isolated
def test_pythons_own_while_on_the_cpu():
    @tc.jit
    def settle(x, end):
        for i in range(1, len(x)):
            x[i] = x[i - 1] / 4
            while x[i] < end:
                x[i] = x[i] / 2 + 1
        return x

    interrupt(lambda: settle(np.zeros(50), 3.0), after=1)
    assert settle(np.zeros(50), 1.1)[1] == 1.5


@pytest.mark.parametrize("device", ["cpu", "cuda"], indirect=True)
@isolated
def test_a_sampler_goes_on_from_where_it_was_stopped(device):
    ring, options = pbit.Model.from_edges(64, np.arange(64), np.arange(1, 65) % 64, np.ones(64)), {"seed": 0}
    pbit.sample(ring, 2.0, 1, **options).states.numpy()

    def sample():
        try:
            pbit.sample(ring, 2.0, 2**40, progress=True, **options)
        except KeyboardInterrupt as error:
            stopped.append(error.run)
            raise

    stopped = []
    interrupt(sample)
    whole = pbit.sample(ring, 2.0, stopped[0].sweeps + 9, **options)
    np.testing.assert_array_equal(pbit.resume(ring, stopped[0], sweeps=9).states.numpy(), whole.states.numpy())


@pytest.mark.skipif(not importlib.util.find_spec("cuda"), reason="NVRTC is not installed")
@isolated
def test_a_compile_by_nvrtc_which_changes_how_the_signal_arrives():
    """The build never ends, so only a wait that hears the signal does."""

    def build(source):
        nvrtc.compile_cubin(source, registry.target("cuda:sm_90"))
        threading.Event().wait()

    source = tc.source(tc.asarray(ROW) + 1, target="cuda:sm_90")
    interrupt(lambda: KernelCache(str, build, bytes).fetch([source]), after=1)


def test_a_long_kernel_can_still_be_stopped_under_a_tuned_schedule():
    cpu = tc.asarray(0, device="cpu").device
    (step,) = make_plan(tc.Graph((tc.arange(10**10, device=cpu).node,)), cpu.target).commands
    tuned = Records(cpu, Options()).rescheduled(step, step.kernel.scheduled(grain=2**20))
    assert tuned is not step and tuned.launch.may_run_long


@isolated
def test_a_handler_that_raises_nothing_stops_no_kernel():
    heard = []
    signal.signal(signal.SIGALRM, lambda *_: heard.append(True))
    signal.setitimer(signal.ITIMER_REAL, 0.002, 0.002)
    total = tc.fori_loop(0, 2, lambda _, x: tc.while_loop(lambda y: y % 10**7 != 0, lambda y: y + 1, x + 1), 0)
    assert total.item() == 2 * 10**7 and heard
    signal.setitimer(signal.ITIMER_REAL, 0)


@isolated
def test_a_loop_of_small_calls_never_loses_one():
    step, x = tc.jit(lambda x: x + 1), tc.asarray(ROW)

    def spin():
        while True:
            step(x)

    step(x)
    for _ in range(40):
        interrupt(spin, after=0.002)


@isolated
def test_one_that_lands_in_a_finaliser_comes_again():
    class Owner:
        pass

    signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        weakref.finalize(Owner(), signal.raise_signal, signal.SIGINT)
        while True:
            pass
