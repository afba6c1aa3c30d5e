"""Random programs against NumPy. Set TENSORC_TEST_SEEDS to a factor to run that many times as many."""

import os

import pytest
from random_programs import Program
from tangled_programs import Tangle

import tensorc as tc

FACTOR = int(os.environ.get("TENSORC_TEST_SEEDS", "1"))
SEEDS = {"reference": 150, "cpu": 100, "opencl": 25, "cuda": 150}
BATCHES = 10
PASSES = ("loop_fusion", "view_folding", "contraction", "threading", "vectorising", "tiling", "staging")


@pytest.mark.parametrize("batch", range(BATCHES))
def test_random_programs_give_numpys_answers(device, batch):
    for seed in range(batch, SEEDS[device] * FACTOR, BATCHES):
        print("seed", seed)
        Program(seed).check()


@pytest.mark.parametrize("batch", range(BATCHES))
def test_tangled_programs_are_exact(device, batch):
    for seed in range(batch, SEEDS[device] * FACTOR // 2, BATCHES):
        Tangle(seed).check()


@pytest.mark.parametrize("target", ["c", "opencl", "cuda:sm_90"])
def test_tangled_programs_are_planned(target):
    for seed in range(200 * FACTOR):
        program = Tangle(f"{target} {seed}")
        assert all(kernel.source for kernel in tc.compile(program.build(), target=target).kernels), program


@pytest.mark.parametrize("name", PASSES)
def test_no_pass_is_needed_for_the_right_answer(device, name):
    start = 1_000_000 * (1 + PASSES.index(name))
    with tc.options(disable=[name]):
        for seed in range(start, start + SEEDS[device] * FACTOR // 25):
            print("seed", seed)
            Program(seed).check()
