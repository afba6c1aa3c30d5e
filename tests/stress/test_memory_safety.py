"""Random programs touch no memory but their own. TENSORC_TEST_SEEDS multiplies how many are run."""

import ctypes
import dataclasses
import shutil
import subprocess

import numpy as np
import pytest
from edge_programs import Edges
from guard_bands import guarded
from isolation import run_alone
from joined_programs import Joins
from numpy_answers import FACTOR
from random_programs import Program
from tangled_programs import Tangle

import tensorc as tc
from tensorc.runtime.device import Buffer
from tensorc.runtime.pool import Block

on_gpus = pytest.mark.parametrize("device", ["opencl", "cuda"], indirect=True)
SEEDS = {"opencl": 4, "cuda": 100}
SANITISED = "gcc -g1 -fsanitize=address,undefined -fno-sanitize-recover=all -U__AVX__ -U__AVX512DQ__"
"""Without those two macros, masked moves are plain loops, which the sanitisers can follow."""


@on_gpus
@pytest.mark.parametrize("kind", [Program, Tangle])
def test_gpu_kernels_stay_between_guard_bands(device, kind):
    for seed in range(SEEDS[device] * FACTOR):
        print("seed", seed)
        with guarded(device):
            kind(seed).check()


@on_gpus
def test_guard_bands_notice_one_element(device):
    with pytest.raises(AssertionError, match="a write after"), guarded(device, short_by=4):
        tc.realize(tc.arange(10, dtype=tc.int32))


class ExactPool:
    """Memory from `malloc`, which the sanitiser bounds to the byte."""

    def __init__(self, device, short_by):
        self.device, self.short_by, self.library = device, short_by, ctypes.CDLL(None)

    def allocate(self, nbytes):
        address = ctypes.c_void_p()
        assert not self.library.posix_memalign(ctypes.byref(address), 64, ctypes.c_size_t(nbytes - self.short_by))
        block = Block(nbytes, address.value, (ctypes.c_char * nbytes).from_address(address.value))
        return Buffer(self.device, nbytes, address.value, block, lambda _: self.library.free(address))


def use_exact_memory(short_by=0):
    """A launch in a thread of its own has new scratch, which is no larger than it asked for."""
    device = tc.zeros((), device="cpu").device
    device._pool, load = ExactPool(device, short_by), device.load
    device.load = lambda launches: load([dataclasses.replace(each, may_run_long=True) for each in launches])


def run_random_programs(seeds):
    use_exact_memory()
    for seed in seeds:
        for kind in (Program, Tangle, Edges)[: 2 + (FACTOR > 1)]:
            print(kind.__name__, seed, flush=True)
            kind(seed).check()
        Joins(seed + 2).check()  # the first two join nothing that could stray


def overrun():
    use_exact_memory(short_by=4)
    tc.realize(tc.arange(10, dtype=np.int32))


def sanitised(function, **arguments):
    asked = ["gcc", "-print-file-name=libasan.so"]
    library = subprocess.check_output(asked, text=True).strip() if shutil.which("gcc") else ""
    if not library.startswith("/"):
        pytest.skip("there is no gcc with AddressSanitizer")
    compiler = f"env -u LD_PRELOAD {SANITISED}"
    options = "detect_leaks=0:detect_stack_use_after_return=0"  # GCC's fake stack misaligns vectors of 64 bytes
    return run_alone(function, arguments, cap=0, CC=compiler, LD_PRELOAD=library, ASAN_OPTIONS=options)


@pytest.mark.slow
def test_generated_c_passes_the_sanitisers():
    done = sanitised(run_random_programs, seeds=range(2 * FACTOR))
    assert done.returncode == 0, done.stdout


def test_the_sanitisers_notice_one_element():
    assert "AddressSanitizer" in sanitised(overrun).stdout
