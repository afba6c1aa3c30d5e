import threading

import numpy as np
import pytest
from isolation import isolated

import tensorc as tc
from benchmarks import stress

compiled = pytest.mark.parametrize("device", ["cpu", "opencl", "cuda"], indirect=True)


@compiled
@isolated
def test_eight_threads_with_their_own_options(device):
    stress.eight_threads()


@compiled
@isolated
def test_a_forked_child_works_on_the_cpu_and_says_why_not_elsewhere(device):
    stress.fork_after_use()


@isolated
def test_a_fork_while_another_thread_computes():
    done = threading.Event()

    def compute():
        while not done.is_set():
            stress.check_working()

    def child():
        assert (tc.asarray(np.arange(3)) + 1).tolist() == [1, 2, 3]

    stress.check_working()
    child()
    thread = threading.Thread(target=compute, daemon=True)
    thread.start()
    for _ in range(20):
        stress.in_a_fork(child)
    done.set()
    thread.join()
