"""How loops run: their launches, compiles and transfers, their slices, and updates in place."""

import numpy as np
import pytest
from loop_programs import INTEGERS, PROGRAMS, ROW, assigned, in_python

import tensorc as tc
from tensorc.runtime import loops

HOW = pytest.mark.parametrize("disabled", [[], ["resident_loops"]], ids=["resident", "replayed"])


@pytest.fixture
def device(device):
    if device == "reference":
        pytest.skip("it has no kernels")
    return device


def counted(work):
    """What `work` returns, realised, and how far it moved each counter."""
    before = tc.stats()
    result = tc.realize(work())
    after = tc.stats()
    names = ("launches", "compiles", "transfers", "allocated_bytes")
    return result, {name: getattr(after, name) - getattr(before, name) for name in names}


def walk(x, steps, seed):
    key = tc.random.key(seed)
    return tc.fori_loop(0, steps, lambda i, x: x - tc.mean(x) + tc.random.normal(tc.random.fold_in(key, i), x.shape), x)


def test_a_new_count_or_seed_is_one_launch_and_no_compile(device):
    x = tc.asarray(ROW)
    tc.realize(walk(x, 3, 0))
    costs = [counted(lambda: walk(x, steps, seed))[1] for steps, seed in ((0, 1), (100, 2), (1, 3))]  # noqa: B023
    assert {(cost["launches"], cost["compiles"]) for cost in costs} == {(1, 0)}
    assert len({cost["transfers"] for cost in costs}) == 1


def test_a_new_length_of_scan_compiles_nothing(device):
    def run(length):
        return tc.scan(lambda state, x: (state / 2 + x, state), tc.asarray(ROW[:20]), tc.asarray(ROW[:length]))

    tc.realize(run(50))
    assert [counted(lambda: run(length))[1]["compiles"] for length in (7, 20, 99)] == [0] * 3  # noqa: B023


@pytest.mark.parametrize("name", ["power_iteration", "point_updates", "collatz_rows", "scan_rows"])
def test_slices_change_no_bit(name, device, monkeypatch):
    whole, cost = counted(lambda: PROGRAMS[name]()[0])
    monkeypatch.setattr(loops, "SLICE_SECONDS", 0)
    sliced, sliced_cost = counted(lambda: PROGRAMS[name]()[0])
    assert sliced_cost["launches"] > cost["launches"] + 5
    for a, b in zip(*(x if isinstance(x, tuple) else (x,) for x in (whole, sliced))):
        np.testing.assert_array_equal(a.numpy(), b.numpy())


def test_a_long_replay_keeps_its_steps_states_and_records(device):
    def body(state, x):
        first, second, counts = state
        return (second, (first + tc.roll(second, 1) * x) % 101, assigned(counts, x, counts[x] + 1)), first[3]

    xs, first, second, counts, ys = np.resize(INTEGERS, 151), INTEGERS, INTEGERS[::-1], np.zeros(100, int), []
    with tc.options(disable=["resident_loops"]):
        given = (tc.asarray(first), tc.asarray(second), tc.asarray(counts)), tc.asarray(xs)
        (got, records), cost = counted(lambda: tc.scan(body, *given))
    for x in xs:
        ys.append(first[3])
        first, second = second, (first + np.roll(second, 1) * x) % 101
    for tensor, expected in zip((*got, records), (first, second, np.bincount(xs, minlength=100), ys)):
        np.testing.assert_array_equal(tensor.numpy(), expected)
    assert cost["transfers"] == 0


@HOW
def test_a_long_condition_is_seldom_read(device, disabled):
    x = tc.asarray(ROW)
    with tc.options(disable=disabled):
        (count, _), cost = counted(lambda: tc.while_loop(lambda s: s[0] < 300, lambda s: (s[0] + 1, -s[1]), (0, x)))
    assert count.item() == 300
    assert cost["transfers"] < 10


@HOW
def test_an_index_out_of_range_in_any_step_is_an_error(device, disabled):
    x = tc.asarray(ROW)
    with tc.options(disable=disabled):
        assert tc.fori_loop(0, 100, lambda i, top: tc.maximum(top, x[i]), -np.inf).item() == ROW.max()
        with pytest.raises(IndexError):
            tc.fori_loop(0, 101, lambda i, top: tc.maximum(top, x[i]), -np.inf).item()


@pytest.mark.parametrize("target", ["c", "cuda:sm_90"])
def test_a_point_update_touches_no_other_element(target):
    def body(i, state):
        x, totals = state
        old = x[i * 7919 % len(x)]
        x = assigned(x, i, old + totals[0])
        return x, totals + old * x[:2]

    (kernel,) = tc.compile(tc.fori_loop(0, 10, body, (tc.asarray(np.ones(10**6)), np.ones(2))), target=target).kernels
    assert 0 < kernel.flops < 20
    assert "copy_map" not in kernel.source.partition("for (long long step")[2].partition("scatter_map")[0]


def test_replayed_updates_allocate_no_copy(device):
    x = tc.asarray(np.zeros(10**5))
    with tc.options(disable=["resident_loops"]):
        y, cost = counted(lambda: tc.fori_loop(1, 50, lambda i, x: assigned(x, i, x[i - 1] + 1), x))
    assert y.numpy()[:51].tolist() == [*range(50), 0]
    assert not x.numpy().any()
    assert cost["allocated_bytes"] < 1.1 * x.nbytes


def test_a_large_state_replays_and_says_why():
    x = tc.zeros((4096, 4096))
    program = tc.compile(tc.fori_loop(0, 9, lambda i, x: x + tc.roll(x, 1, 0), x), target="cuda:sm_90")
    assert "resident_loops" not in program.applied
    assert "replays its launches" in program.explain()


def test_rows_that_fill_large_states_piece_by_piece_get_the_whole_device():
    def swept(row):
        return tc.fori_loop(1, len(row), lambda i, x: assigned(x, i, tc.sin(x @ x)), row)

    def explained(length):
        x = tc.fori_loop(0, 9, lambda _, x: tc.roll(tc.vmap(swept)(x), 1, 0), tc.asarray(np.ones((32, length))))
        return tc.compile(x, target="cuda:sm_90").explain()

    assert "replays its launches" in explained(2000) and "replays its launches" not in explained(20)


def test_a_large_elementwise_loop_is_one_kernel(device):
    x = tc.asarray(np.resize(ROW, (300, 7000)))
    y, cost = counted(lambda: tc.fori_loop(0, 3, lambda i, y: y * 0.5 + x[0] + i, x))
    np.testing.assert_array_equal(y.numpy(), in_python(0, 3, lambda i, y: y * 0.5 + x.numpy()[0] + i, x.numpy()))
    assert cost["launches"] <= 2


def test_a_large_elementwise_loop_may_start_from_constants(device):
    def escape_counts(xp, c):
        z, counts = xp.zeros_like(c), xp.zeros_like(c.real, dtype=xp.int32)
        for _ in range(30):
            inside = z.real**2 + z.imag**2 <= 4
            z, counts = xp.where(inside, z * z + c, z), counts + inside
        return counts

    c = np.resize(np.complex64([0, 1, 1j, 3]), (750, 1000))
    np.testing.assert_array_equal(tc.jit(lambda c: escape_counts(tc, c))(c).numpy(), escape_counts(np, c))


@pytest.mark.parametrize("length", [9001, 14_000])
def test_a_state_past_the_declared_shared_memory_takes_more_at_launch(device, length):
    def step(xp, i, state):
        a, b = state
        return xp.roll(b, 1, axis=1) + i, (a + xp.max(b, axis=1, keepdims=True)) % 1009

    start = tuple(np.random.default_rng(0).integers(0, 1009, (2, 3, length), np.int32))
    found = tc.fori_loop(0, 5, lambda i, state: step(tc, i, state), tuple(map(tc.asarray, start)))
    assert "extern __shared__" in tc.source(*found, target="cuda:sm_90")
    for got, wanted in zip(tc.realize(*found), in_python(0, 5, lambda i, state: step(np, i, state), start)):
        np.testing.assert_array_equal(got.numpy(), wanted)


def test_a_replayed_branch_is_compiled_when_it_is_first_taken_and_runs_once(device):
    function = tc.jit(lambda x: tc.cond(x[0] > 0, lambda: tc.cumsum(x * 40_993), lambda: x))
    x = np.arange(5000) % 3
    with tc.options(disable=["resident_loops"]):
        same, skipped = counted(lambda: function(x))
        sums, taken = counted(lambda: function(x + 1))
    np.testing.assert_array_equal(same, x)
    np.testing.assert_array_equal(sums, np.cumsum((x + 1) * 40_993))
    assert taken["compiles"] > 0 and 0 < taken["launches"] - skipped["launches"] <= 4
