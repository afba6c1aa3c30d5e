"""Random loop programs against Python's loops. Set TENSORC_TEST_SEEDS to a factor to run that many times as many."""

import numpy as np
import pytest
from numpy_answers import FACTOR
from random_loops import WAYS, Aliased, check

import tensorc as tc

SEEDS = {"reference": 20, "cpu": 2, "opencl": 0.34, "cuda": 20}
"""For each way to run a loop."""


@pytest.mark.parametrize("way", WAYS)
def test_random_loops_give_pythons_answers(way, device):
    for number in range(int(SEEDS[device] * FACTOR)):
        check(number * len(WAYS) + list(WAYS).index(way), way)


@pytest.mark.parametrize("way", WAYS)
def test_a_batch_may_have_no_rows(way, device):
    def row(x):
        return tc.while_loop(lambda x: tc.sum(x) < 9, lambda x: x[::-1] + 1, x)

    def body(i, total):
        return total + i + tc.sum(tc.vmap(row)(none + total))

    none = tc.asarray(np.zeros((0, 3), np.int64))
    with tc.options(**WAYS[way]):
        assert tc.vmap(row)(none).numpy().shape == (0, 3)
        assert tc.fori_loop(0, 4, body, tc.asarray(1)).item() == 7


def test_short_integers_wrap_between_the_steps_of_each_lane(device):
    def body(i, state):
        signed, unsigned, total = state
        return signed * 7, unsigned * 77, total + signed.astype("int32") + unsigned.astype("int32")

    state = expected = [np.arange(11, dtype=dtype) for dtype in ("int8", "uint16", "int32")]
    for i in range(9):
        expected = body(i, expected)
    with tc.options(**WAYS["a row each"]):
        got = tc.vmap(lambda *state: tc.fori_loop(0, 9, body, state))(*map(tc.asarray, state))
        np.testing.assert_array_equal(got[2].numpy(), expected[2])


@pytest.mark.parametrize("way", WAYS)
def test_random_loops_with_aliased_states_give_pythons_answers(way, device):
    for number in range(int(SEEDS[device] * FACTOR / 2)):
        check(number * len(WAYS) + list(WAYS).index(way), way, room=0, kind=Aliased)


@pytest.mark.parametrize("way", WAYS)
def test_two_changed_copies_of_one_state_are_both_made_from_it(way, device):
    def body(i, state):
        a, b = state[0].copy(), state[0].copy()
        a[i], b[i + 1] = -1.0, -2.0
        return a, b

    start = tc.arange(6, dtype=tc.float32)
    with tc.options(**WAYS[way]):
        a, b = tc.realize(tc.fori_loop(0, 3, body, (start, start * 0 + 7)))
    assert (a.tolist(), b.tolist()) == ([-1, -1, -1, 3, 4, 5], [-1, -1, 2, -2, 4, 5])
