"""Random programs against the same source under NumPy. Set TENSORC_TEST_SEEDS to a factor to run more of them."""

import os

import parallel_programs
import pytest
import python_programs
from same_source import assert_same, from_cell

import tensorc as tc

SEEDS = {"reference": 24, "cpu": 4, "opencl": 1, "cuda": 24}
ROUNDS_SEEDS = SEEDS | {"reference": 4}
FACTOR = int(os.environ.get("TENSORC_TEST_SEEDS", "1"))
ONCE_WRONG = (36, 39, 40, 64, 223, 259, 325, 357, 379, 398, 475)


def check(seed):
    program = from_cell(python_programs.source(seed), f"<program {seed}>")["program"]
    count = python_programs.arguments(seed)[-1]
    calls = [(*python_programs.arguments(3 * seed + call)[:-1], count) for call in range(3)]
    assert_same(program, *calls, jitted=tc.jit(program))


def check_rounds(seed):
    program = from_cell(parallel_programs.source(seed), f"<rounds {seed}>")["program"]
    assert_same(program, parallel_programs.arguments(seed), jitted=tc.jit(program))


@pytest.mark.parametrize("part", range(2 * FACTOR))
def test_random_programs_give_numpys_answers(device, part):
    for seed in range(part, SEEDS[device] * FACTOR, 2 * FACTOR):
        check(seed)


@pytest.mark.parametrize("part", range(FACTOR))
def test_random_independent_rounds_give_numpys_answers(device, part):
    for seed in range(part, ROUNDS_SEEDS[device] * FACTOR, FACTOR):
        check_rounds(seed)


@pytest.mark.parametrize("seed", ONCE_WRONG)
def test_swaps_and_writes_on_one_path(seed):
    with tc.options(device="reference"):
        check(seed)


@pytest.mark.parametrize("seed", [201, 218])
def test_two_conditional_writes_and_a_long_chain_of_conditional_counts(seed):
    with tc.options(device="reference"):
        check_rounds(seed)
