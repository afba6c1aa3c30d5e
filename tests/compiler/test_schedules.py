"""Every schedule that is accepted is right, and no kernel is unrolled past its budget."""

import functools
import re

import numpy as np
import pytest
from numpy_answers import FACTOR
from random_programs import Program
from random_schedules import scheduled_at_random
from test_sources import compile_cuda, ones
from test_user_passes import Schedule

import tensorc as tc
from tensorc import registry
from tensorc.planning.plan import make_plan
from tensorc.runtime import kernel_device

SEEDS = {"cpu": 2, "opencl": 1, "cuda": 100}
WMMA = {"instruction": "wmma", "tile": (128, 128, 32), "registers": (64, 32), "threads": 256, "pipeline": 1}
WGMMA = {"instruction": "wgmma", "tile": (128, 128, 64), "registers": (16, 128), "threads": 384, "pipeline": 4}
DMMA = {"instruction": "dmma", "tile": (128, 64, 16), "registers": (32, 32), "threads": 256}
FMA = {"tile": (64, 64, 16), "registers": (4, 4), "lanes": 4, "threads": 256, "row_threads": 1, "staged": True}


class Insisting(Schedule):
    def suggest(self, subject, target):
        for suggestion in super().suggest(subject, target):
            yield tc.Suggestion(suggestion.description, suggestion.rewrite, speedup=1e9)


def product(dtype, target, changes):
    with tc.options(suggesters=[Insisting(**changes)]):
        return tc.compile(ones(512, 256, dtype=dtype) @ ones(256, 512, dtype=dtype), target=target).kernels[-1]


@pytest.mark.parametrize("device", SEEDS, indirect=True)
def test_random_schedules_give_numpys_answers(device):
    for seed in range(SEEDS[device] * FACTOR):
        print("seed", seed)
        with scheduled_at_random(seed):
            Program(seed).check()


@pytest.mark.parametrize("target", ["c", "opencl", "cuda:sm_90"])
def test_the_random_schedules_are_taken(target):
    with scheduled_at_random(0):
        assert "random schedules" in tc.compile(tc.cumsum(ones(9, 70) @ ones(70, 33), axis=1), target=target).applied


@pytest.mark.parametrize(
    ("dtype", "target", "changes", "message"),
    [
        (tc.float16, "cuda:sm_80", WMMA | {"tile": (256, 128, 32)}, "threads is 512, a warp for each 64 x 32"),
        (tc.float16, "cuda:sm_80", WMMA | {"tile": (64, 128, 32)}, "threads is 128"),
        (tc.float16, "cuda:sm_80", WMMA | {"tile": (128, 128, 24)}, "k is a multiple of 16"),
        (tc.float16, "cuda:sm_80", WMMA | {"tile": (128, 128, 128)}, "77,824 bytes of shared memory.* has 49,152"),
        (tc.float16, "cuda:sm_80", WMMA | {"tile": (48, 80, 16), "registers": (16, 16), "threads": 480}, "divides"),
        (tc.float64, "cuda:sm_90", DMMA | {"tile": (128, 128, 16)}, "threads is 512"),
        (tc.float64, "cuda:sm_90", DMMA | {"tile": (128, 64, 18)}, "k is a multiple of 4"),
        (tc.float16, "cuda:sm_90", WGMMA | {"threads": 256}, "threads is 384"),
        (tc.float16, "cuda:sm_90", WGMMA | {"tile": (256, 128, 64)}, "registers is a quarter or an eighth"),
        (tc.float16, "cuda:sm_90", WGMMA | {"registers": (16, 64)}, "by its n"),
        (tc.float16, "cuda:sm_90", WGMMA | {"tile": (128, 128, 32)}, "k is 64"),
        (tc.float16, "cuda:sm_90", WGMMA | {"tile": (128, 96, 64), "registers": (16, 96)}, "n is a multiple of 64"),
        (tc.float16, "cuda:sm_90", WGMMA | {"tile": (256, 256, 64), "registers": (32, 256)}, "at most 4096 sums"),
        (tc.float16, "cuda:sm_90", WGMMA | {"pipeline": 1}, "pipeline is at least 2"),
        (tc.float16, "cuda:sm_90", WGMMA | {"pipeline": 7}, "shared memory, and cuda:sm_90 has 232,448"),
        (tc.float16, "cuda:sm_90", WGMMA | {"cluster": 3}, "cluster is 1 or 2"),
        (tc.tfloat32, "cuda:sm_90", WGMMA | {"tile": (128, 128, 32)}, "k is adjacent in memory"),
        (tc.float32, "opencl", FMA | {"tile": (64, 64, 128)}, "shared memory, and opencl has 32,768"),
        (tc.float32, "wgsl", FMA | {"tile": (64, 64, 64)}, "shared memory, and wgsl has 16,384"),
        (tc.float32, "opencl", FMA | {"tile": (64, 64, 24)}, "k is at most 16, or a multiple of 16"),
        (tc.float32, "c", {"registers": (4,)}, "registers is a pair"),
    ],
)
def test_a_refusal_names_the_field_and_the_limit(dtype, target, changes, message):
    with pytest.raises(tc.SuggesterError, match=f"my schedule.*{message}"):
        product(dtype, target, changes)


def test_a_chained_scan_needs_a_warp():
    alone = Insisting(across=False, chained=True, threads=1, row_threads=1)
    with tc.options(suggesters=[alone]), pytest.raises(tc.SuggesterError, match="at least 32 threads"):
        tc.compile(tc.cumsum(ones(500)), target="cuda")


def test_a_tile_of_ones_own_is_taken_with_the_warps_that_cover_it():
    kernel = product(tc.float16, "cuda:sm_80", WMMA | {"tile": (256, 128, 32), "threads": 512})
    assert (kernel.schedule.tile, kernel.schedule.threads) == ((256, 128, 32), 512)
    compile_cuda(kernel.source, "cuda:sm_80")


def copies(source):
    """The most that any line is laid side by side."""
    around, most = {}, 1
    for line in source.splitlines():
        depth = len(line) - len(line.lstrip())
        if found := re.search(r"#pragma GCC unroll (\d+)", line):
            around = {outer: count for outer, count in around.items() if outer < depth} | {depth: int(found[1])}
            most = max(most, np.prod(list(around.values())))
        elif not line.lstrip().startswith("for"):
            around = {outer: count for outer, count in around.items() if outer < depth}
    return most


def test_the_sweeps_of_a_small_lattice_are_not_unrolled(monkeypatch):
    sources = []

    def plan_for_avx512_too(graph, target, parameters):
        sources.extend(step.launch.source for step in make_plan(graph, registry.target("c:amx")).launches())
        return make_plan(graph, target, parameters)

    monkeypatch.setattr(kernel_device, "make_plan", plan_for_avx512_too)
    run = tc.pbit.sample(tc.pbit.Model.lattice((20, 22)), 2.1, sweeps=2000, replicas=256, seed=5, device="cpu")
    assert run.energies.mean() / 440 == pytest.approx(-1.66, abs=0.04)  # Onsager's
    assert max(map(copies, sources)) <= 16


@pytest.mark.parametrize("target", ["c", "opencl", "cuda"])
def test_a_long_body_is_unrolled_less_than_a_short_one(target):
    def pragmas(rounds):
        x = ones(1 << 16)
        for _ in range(rounds):
            x = tc.erf(x) * x
        with tc.options(suggesters=[Insisting(unroll=64)]):
            return tc.source(x, target=target).count("#pragma" + " GCC" * (target == "c") + " unroll")

    assert pragmas(1) > pragmas(30)


def test_a_float64_total_does_not_halve_the_lanes_of_a_loop():
    def walk(key):
        def step(i, state):
            place = tc.sin(state[0]) + tc.random.uniform(tc.random.fold_in(key, i))
            return place, state[1] + place

        return tc.fori_loop(0, 100, step, (tc.zeros((), dtype=tc.float32), tc.zeros((), dtype=tc.float64)))

    keys = tc.realize(tc.random.split(tc.random.key(0, device="cpu"), 64))
    assert "f64x16" in tc.compile(tc.vmap(walk), keys, target="c:amx").source
    totals = tc.vmap(walk)(keys)[1]
    np.testing.assert_allclose(totals[:2], [walk(key)[1] for key in keys[:2]], rtol=1e-3)


def test_lanes_share_the_counter_of_a_loop_within_theirs():
    def powers(x):
        def step(i, total):
            return total + tc.fori_loop(0, tc.take(lengths, i), lambda _, y: tc.sin(y) * x, total)

        return tc.fori_loop(0, 3, step, x)

    lengths, xs = tc.asarray([2, 0, 3], device="cpu"), np.linspace(0, 1, 40, dtype=np.float32)
    expected = xs
    for length in lengths.tolist():
        expected = expected + functools.reduce(lambda y, _: np.sin(y) * xs, range(length), expected)
    found = tc.vmap(powers)(tc.asarray(xs, device="cpu"))
    source = tc.compile(found, target="c:amx").source
    assert "f32x16" in source and "i32x16 active" not in source
    np.testing.assert_allclose(found, expected, rtol=1e-5)


def test_long_bitwise_logic_stays_in_one_kernel():
    x = y = tc.asarray(np.arange(4096, dtype=np.uint32))
    for shifted in [x >> 1, x << 3, x >> 5] * 80:
        x, y = y ^ (x & shifted), x
    assert len(tc.compile(x, target="cuda:sm_90").kernels) == 1
