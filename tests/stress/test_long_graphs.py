"""Deep, wide and endless expressions, as Python loops build them."""

import numpy as np
import pytest
from isolation import isolated
from numpy_answers import FACTOR
from random_programs import Program
from tangled_programs import Tangle

import tensorc as tc
from benchmarks import stress
from benchmarks.stress import ROW, check_repeated, repeated
from tensorc.planning import segments
from tensorc.runtime import execute
from tensorc.tensor.evaluation import MAX_DEPTH

pytestmark = pytest.mark.slow

compiled = pytest.mark.parametrize("device", ["cpu", "opencl", "cuda"], indirect=True)
on_cpu_and_cuda = pytest.mark.parametrize("device", ["cpu", "cuda"], indirect=True)


@compiled
@isolated
def test_a_long_chain_and_sixty_levels(device):
    stress.chain_of_10000()
    stress.sixty_levels()
    check_repeated(lambda m, x, _: (x[1:] + x[:-1]) / 2, 60)
    check_repeated(lambda m, x, _: m.concat([x[1::2], x[::2]]), 60)
    assert tc.stats().compiles <= 12


@pytest.mark.parametrize("target", ["c", "opencl", "cuda:sm_90"])
def test_only_a_kernel_of_many_functions_keeps_them_as_calls(target):
    sources = [tc.source(repeated(lambda m, x, _: m.sin(x), n, tc, tc.asarray(ROW)), target=target) for n in (8, 200)]
    assert ["noinline" in source for source in sources] == [False, True]


def test_random_words_stay_inlined_so_that_they_share_their_block():
    keys = tc.random.split(tc.random.key(0), 12)
    source = tc.source(sum(tc.random.bits(key, (4096,)) for key in keys), target="c")
    assert "philox" in source and "noinline" not in source


@on_cpu_and_cuda
@isolated
def test_a_loop_that_never_reads(device):
    tc.synchronize(device)
    before = stress.memory("VmRSS")
    stress.unread_100000()
    assert tc.stats().compiles <= 20
    assert stress.memory("VmHWM") - before < 400e6


@on_cpu_and_cuda
def test_a_loop_of_assignments_at_python_ints(device):
    expected = np.zeros((40, 3, 20), np.float32)
    x = tc.asarray(expected)
    for i in range(300):
        x[i % 40, 1, -1] = expected[i % 40, 1, -1] = i
    for key, length in [((7, ..., 2), 3), ((None, 3, slice(1, 3)), 20), ((..., -4), 3), (5, 20)]:
        x[key] = expected[key] = np.arange(length)
    with pytest.raises(IndexError):
        x[40] = 1
    assert device == "cpu" or "scatter" in tc.source(x)  # a CPU has run the loop eagerly
    np.testing.assert_array_equal(x.numpy(), expected)


@isolated
def test_long_chains_of_other_kinds():
    order, turn = np.roll(np.arange(1000), 7), np.roll(np.eye(10), 1, axis=0)
    check_repeated(lambda m, x, _: m.tanh(x), 300, ROW + np.complex64(0.1j))
    check_repeated(lambda m, x, _: x[order], 300)
    check_repeated(lambda m, x, _: x @ turn, 1100, ROW.reshape(100, 10))
    check_repeated(lambda m, x, _: m.pad(x, 1)[2:], 300)
    assert tc.stats().compiles <= 30


@isolated
def test_a_long_chain_under_each_transformation():
    def chain(x, m=tc):
        return repeated(lambda m, x, _: m.sin(x), 2000, m, x)

    x = ROW.astype(np.float64)
    last, slope = repeated(lambda m, pair, _: (m.sin(pair[0]), m.cos(pair[0]) * pair[1]), 2000, np, (x, 1))
    np.testing.assert_allclose(tc.jit(chain)(x).numpy(), last, rtol=1e-10)
    np.testing.assert_allclose(tc.vmap(chain)(tc.asarray(x)).numpy(), last, rtol=1e-10)
    np.testing.assert_allclose(tc.grad(lambda x: chain(x).sum())(tc.asarray(x)).numpy(), slope, rtol=1e-9)
    assert tc.stats().compiles <= 20


@isolated
def test_a_sum_of_2000_inputs(device):
    stress.sum_of_2000()


@isolated
def test_2000_arguments_and_their_gradients():
    arrays = list(np.random.default_rng(0).uniform(size=(2000, 5)))
    slopes = tc.jit(tc.grad(lambda xs: tc.sum(sum(xs) ** 2)))(arrays)
    np.testing.assert_allclose([x.numpy() for x in slopes], [2 * sum(arrays)] * 2000)


@isolated
def test_a_step_too_large_to_store_may_be_the_one_that_passes_the_limit():
    x = tc.asarray(np.ones(10**6, np.int32))
    for _ in range(MAX_DEPTH - 4):
        x = -x
    pairs = x[:, None] + x
    for _ in range(9):
        pairs = pairs + 1
    assert (pairs.node.depth < MAX_DEPTH, pairs[5, :3].tolist()) == (True, [11] * 3)


def test_the_states_of_one_loop_are_computed_once_between_them():
    first, before = np.arange(32).reshape(8, 4), tc.stats().launches
    states, expected, launching = [tc.asarray(row, device="cpu") for row in first], list(first), []
    for number in range(MAX_DEPTH + 500):
        for each in (states, expected):
            each[number % 8] = each[number % 8] + each[number % 8 - 1]
        launching.append(tc.stats().launches - before)
    assert len(set(launching) - {0}) == 1
    np.testing.assert_array_equal(tc.realize(states), expected)


def test_what_borrowed_memory_gave_is_not_remembered():
    array, kept = np.zeros(2, np.int64), []
    x = tc.asarray(array, device="cpu", copy=False)
    for start in (0, 5):
        array[:], y = start, x
        for _ in range(MAX_DEPTH + 10):
            kept.append(y := y + 1)
        assert y.tolist() == [start + MAX_DEPTH + 10] * 2


def test_a_constant_that_only_some_segments_take_as_an_argument():
    x = tc.asarray(np.zeros(3, np.int32), device="cpu")
    for step in (3, 4, 5, 3):
        found = repeated(lambda m, x, number, step=step: x + step if number < 600 else x ^ number % 7, 1200, tc, x)
        assert found.tolist() == [np.bitwise_xor.reduce([600 * step, *np.arange(600, 1200) % 7])] * 3


def test_an_argument_or_a_constant_of_a_long_graph_may_also_be_its_result():
    def climb(x, step):
        return repeated(lambda m, x, _: x + step, 1100, tc, x)

    x = tc.asarray([0], device="cpu")
    assert [y.item() for y in tc.jit(lambda x, step: (climb(x, step), x.copy(), tc.asarray(step)))(x, 2)] == [
        2200,
        0,
        2,
    ]
    for step in (3, 4):
        assert [y.item() for y in tc.realize(climb(x, step), tc.full((), step, device="cpu"))] == [1100 * step, step]


def test_the_groups_of_a_wide_concat_share_a_plan():
    columns, planned = np.arange(2 * 1089).reshape(1089, 2, 1), []
    with execute.watching(lambda run, graph, *_: planned.append(len(graph.nodes())) or run):
        found = tc.concat([tc.asarray(column, device="cpu") for column in columns], axis=1).numpy()
    np.testing.assert_array_equal(found, np.concat(columns, axis=1))
    assert sum(planned) < 100


def test_a_number_that_changes_each_round_compiles_no_kernel_for_each():
    def descend(m, x, number):
        return x - x.sum() / (number + 100)

    before = tc.stats().compiles
    found = repeated(descend, 400, tc, tc.asarray(np.arange(50.0), device="cpu")).numpy()
    np.testing.assert_allclose(found, repeated(descend, 400, np, np.arange(50.0)), atol=1e-9)
    assert tc.stats().compiles - before <= 8


def test_a_users_rule_matches_across_cuts():
    rule = tc.rewrite(lambda x: -(x + 1), lambda x: x + 2, name="twice")
    with tc.options(device="cpu", suggesters=[rule]):
        assert repeated(lambda m, x, _: -(x + 1), 700, tc, tc.asarray([0.0])).item() == 1400


@pytest.mark.parametrize("kind", [Program, Tangle])
def test_a_cut_may_fall_anywhere(kind, monkeypatch):
    for name, value in {"MOST_WHOLE": 2, "_SHORTEST": 2, "_LONGEST": 5}.items():
        monkeypatch.setattr(segments, name, value)
    with tc.options(device="cpu"):
        for seed in range(3 * FACTOR):
            kind(2_000_000 + seed).check()
