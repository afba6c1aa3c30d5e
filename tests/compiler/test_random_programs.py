"""Random programs against NumPy. Set TENSORC_TEST_SEEDS to a factor to run that many times as many."""

import inspect
import re

import array_api_strict
import pytest
from edge_programs import Edges
from numpy_answers import FACTOR
from random_programs import Program
from tangled_programs import Tangle

import tensorc as tc

SEEDS = {"reference": 150, "cpu": 26, "opencl": 10, "cuda": 150}
EDGE_SEEDS = {"reference": 150, "cpu": 8, "opencl": 1, "cuda": 60}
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


@pytest.mark.parametrize("batch", range(BATCHES))
def test_programs_on_edge_values_give_numpys_answers(device, batch):
    for seed in range(batch, EDGE_SEEDS[device] * FACTOR, BATCHES):
        Edges(seed).check()


def test_programs_on_edge_values_reach_the_whole_standard():
    """But for what computes no elements, or leaves them open."""
    others = """broadcast_shapes can_cast finfo iinfo isdtype result_type empty empty_like from_dlpack"""
    names = {name for name, member in vars(array_api_strict).items() if inspect.isfunction(member)}
    missing = {name for name in names if "array_api" not in name and "array_namespace" not in name and name[0] != "_"}
    missing -= set(others.split())
    for seed in range(3000):
        missing -= set(re.findall(r"m\.(\w+)", str(Edges(seed))))
        if not missing:
            break
    assert not missing


@pytest.mark.parametrize("target", ["c", "opencl", "cuda:sm_90"])
def test_tangled_programs_are_planned(target):
    for seed in range(50 * FACTOR):
        program = Tangle(f"{target} {seed}")
        compiled = tc.compile(program.build(), target=target)
        assert all(x.launch.source for x in compiled._plan.launches()) and (seed % 10 or compiled.source), program


@pytest.mark.parametrize("name", PASSES)
def test_no_pass_is_needed_for_the_right_answer(device, name):
    start = 1_000_000 * (1 + PASSES.index(name))
    with tc.options(disable=[name]):
        for seed in range(start, start + max(SEEDS[device] * FACTOR // 25, 1)):
            print("seed", seed)
            Program(seed).check()
