"""What captured loops become: axes, reductions and serial code, and what `explain` and the source say of them."""

import inspect
import re
import traceback

import numpy as np
import pytest
from same_source import assert_same, from_cell, loop_notes, under_tensorc

import tensorc as tc

RNG = np.random.default_rng(0)
AXIS, SERIAL = "captured, and its rounds are an axis", "captured, and takes its rounds in turn"


def compiled(function, *args, target="c"):
    return tc.compile(under_tensorc(function), *args, target=target)


def convolution(x, taps):
    y = np.zeros(len(x) - len(taps))
    for i in range(len(y)):
        for k in range(len(taps)):
            y[i] += x[i + k] * taps[k]
    return y


def smooth_rows(x):
    for i in range(x.shape[0]):
        for j in range(1, x.shape[1]):
            x[i, j] = (x[i, j] + x[i, j - 1]) / 2


def collect(x):
    found = []
    for i in range(300):
        found.append(x[i] * 2)
    return found[-1]


def test_explain_says_what_became_of_each_loop():
    assert loop_notes(convolution, np.ones(900), np.ones(300)) == [AXIS, AXIS]
    assert loop_notes(smooth_rows, np.ones((40, 50))) == [AXIS, SERIAL]
    (note,) = loop_notes(collect, np.ones(300))
    assert note.startswith("run, since") and "found" in note


@pytest.mark.parametrize("target", ["c", "cuda:sm_90"])
def test_independent_rounds_are_one_kernel_with_no_steps(target):
    (kernel,) = compiled(convolution, np.ones(90_000), np.ones(300), target=target).kernels
    assert not re.search(r"\bstep\b", kernel.source)


def test_kernels_and_tracebacks_name_the_users_lines():
    first = inspect.getsourcelines(smooth_rows)[1]
    lines = re.findall(r"test_kernels\.py:(\d+)", compiled(smooth_rows, np.ones((40, 50))).source)
    assert lines and {int(x) - first for x in lines} <= {1, 2, 3}
    source = "def f(x):\n    for i in range(400):\n        if x[i] > 0:\n            x[i] = x[i].no_such_name\n"
    with pytest.raises(AttributeError) as raised:
        tc.jit(from_cell(source, "<cell 1>")["f"])(np.ones(400))
    assert ("<cell 1>", 4) in [(x.filename, x.lineno) for x in traceback.extract_tb(raised.tb)]


def test_a_function_without_source_is_traced_by_running_it():
    exec("def f(x):\n    for i in range(1, 9):\n        x[i] += x[i - 1]\n    return x", scope := {})
    assert tc.jit(scope["f"])(np.ones(9)).tolist() == list(range(1, 10))


def test_a_function_that_needs_a_fixed_shape_is_named():
    with pytest.raises(tc.TraceError, match=r"test_kernels\.py:\d+: tile needs a fixed shape"):
        tc.jit(lambda x: tc.tile(x[x > 3], 2))(np.arange(9))


def with_gaps(x, by_data, by_position):
    for i in range(len(x)):
        if x[i] > 0.3:
            by_data[i] = 1
        if i % 4 != 1:
            by_position[i] = 1


@pytest.mark.parametrize("dtype", [np.int8, np.float32, np.complex64])
def test_a_condition_with_gaps_leaves_those_elements_alone(device, dtype):
    assert_same(with_gaps, (RNG.random(1 << 17), *np.zeros((2, 1 << 17), dtype)))


def insertion_sort(x, first):
    for i in range(1, len(x)):
        key, j = x[i], i - 1
        while j >= first and x[j] > key:
            x[j + 1] = x[j]
            j -= 1
        x[j + 1] = key


def test_serial_code_takes_negative_indices_and_finds_bad_ones(device):
    rising = np.arange(30.0)
    assert_same(insertion_sort, (RNG.random(30), 0), (RNG.random(30), -3), (rising[::-1].copy(), -40))


def counted_by_data(counts, weights):
    total = 0.0
    for i in range(len(counts)):
        for k in range(counts[i]):
            total += weights[k, i]
    return total


def sparse_product(starts, columns, values, x):
    y = np.empty(len(starts) - 1)
    for i in range(len(y)):
        y[i] = values[starts[i] : starts[i + 1]] @ x[columns[starts[i] : starts[i + 1]]]
    return y


def test_loops_run_to_lengths_far_below_their_bounds():
    """Each would take hours to reach its bound."""
    with tc.options(device="cpu"):
        assert_same(counted_by_data, (RNG.integers(0, 9, 5000, np.int32), RNG.random((9, 5000))))
        starts, columns = np.arange(0, 3_000_001, 6), RNG.integers(0, 50, 3_000_000)
        found = tc.jit(under_tensorc(sparse_product))(starts, columns, np.ones(len(columns)), np.arange(50.0))
    np.testing.assert_array_equal(found, columns.reshape(-1, 6).sum(axis=1))


def test_so_do_their_gradients():
    starts, columns = np.arange(0, 600_001, 6), RNG.integers(0, 50, 600_000)
    product = under_tensorc(sparse_product)
    with tc.options(device="cpu"):
        slope = tc.jit(tc.grad(lambda x, *matrix: product(*matrix, x).sum()))
        found = slope(np.ones(50), starts, columns, np.ones(len(columns)))
    np.testing.assert_array_equal(found, np.bincount(columns))


def life(cells):
    for _ in range(5):
        old, (n, m) = cells.copy(), cells.shape
        for i in range(n):
            for j in range(m):
                near = sum(old[(i + a) % n, (j + b) % m] for a in (-1, 0, 1) for b in (-1, 0, 1))
                cells[i, j] = 1 if near == 3 or (near == 4 and old[i, j] == 1) else 0


def relax_by_swapping(u, steps):
    v = u.copy()
    for _ in range(steps):
        for i in range(1, len(u) - 1):
            v[i] = (u[i - 1] + u[i + 1]) / 2
        u, v = v, u
    return u


def escape_times(c, places):
    times, z = np.zeros(c.shape, np.int64), np.zeros_like(c)
    for i in range(30):
        if not len(z):
            break
        z = z * z + c
        gone = np.abs(z) > 2
        times[places[gone]] = i + 1
        z, c, places = z[~gone], c[~gone], places[~gone]
    return times


def test_the_kernels_of_one_loop_have_workspaces_of_distinct_names():
    (kernel, *_) = compiled(escape_times, np.ones(40_000, complex), np.arange(40_000), target="cuda:sm_90").kernels
    names = re.findall(r"\* (?:__restrict__ )?(\w+)[,)]", kernel.source.partition("__global__")[2].partition("{")[0])
    assert len(set(names)) == len(names) > 5


@pytest.mark.parametrize(
    ("function", "args"),
    [
        (life, (RNG.integers(0, 2, (20, 21)),)),
        (relax_by_swapping, (RNG.random(400), 101)),
        (smooth_rows, (RNG.random((40, 50)),)),
        (escape_times, (np.linspace(-2.5, 1, 99), np.arange(99))),
    ],
    ids=lambda x: getattr(x, "__name__", ""),
)
def test_whole_programs(device, function, args):
    if device == "opencl" and function in (life, escape_times):
        pytest.skip("PoCL takes long to compile it")
    assert_same(function, args)
