"""What scans, `reduce` and the cumulative functions mean, against loops and NumPy, and what they refuse."""

import itertools
import operator

import numpy as np
import pytest
from api_checks import DTYPES, assert_same, check, sample

import tensorc as tc


def compose(earlier, later):
    return earlier[0] * later[0], later[0] * earlier[1] + later[1]


def affine(state, x):
    return x[0] * state + x[1]


def looped(step, xs, axis=-1, reverse=False, initial=None):
    """Each state of a loop along an axis, stacked. A state is a tuple or one array."""
    order = slice(None, None, -1 if reverse else 1)
    entries = zip(*(np.moveaxis(x, axis, 0)[order] for x in xs))
    states = list(itertools.accumulate(entries, step, initial=initial))[initial is not None :][order]
    return [np.stack(part, axis) for part in zip(*states)] if type(states[0]) is tuple else np.stack(states, axis)


def pair(shape, dtypes=("float64", "float64")):
    return sample(shape, dtypes[0]) / 4, sample(shape, dtypes[1], seed=1)


@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("reverse", [False, True])
def test_a_combine_that_does_not_commute_over_mixed_dtypes(axis, reverse):
    xs = pair((5, 1, 9), ("float64", "complex128"))
    assert_same(tc.associative_scan(compose, xs, axis, reverse), looped(compose, xs, axis, reverse), slack=10)


def test_a_recurrence_on_every_device(device):
    xs = pair((3, 700), ("float32", "float32"))
    got = tc.associative_scan(compose, [tc.asarray(x, device=device) for x in xs], init=2.0, apply=affine)
    assert_same(got, looped(affine, xs, initial=np.full(3, 2, np.float32)), slack=10)


def test_init_is_an_element_before_the_first():
    xs, first = pair((2, 6)), (np.ones(2), np.array([3.0, -1.0]))
    assert_same(tc.associative_scan(compose, xs, init=(1, first[1])), looped(compose, xs, initial=first), slack=10)


@pytest.mark.parametrize("length", [1, 7])
@pytest.mark.parametrize("advance", [None, affine])
def test_apply_and_lift_carry_a_state(length, advance):
    x = sample((2, length)) / 4

    def smooth(state, x):
        return x * state + (1 - x)

    got = tc.associative_scan(compose, x, -1, True, init=5.0, apply=smooth, lift=lambda x: (x, 1 - x), advance=advance)
    assert_same(got, looped(lambda state, xs: smooth(state, *xs), [x], -1, True, np.full(2, 5.0)), slack=10)


def test_lift_alone_makes_the_elements_and_dicts_keep_their_keys():
    def join(earlier, later):
        return {"count": earlier["count"] + later["count"], "top": tc.maximum(earlier["top"], later["top"])}

    got = tc.associative_scan(join, tc.asarray([2.0, -1.0, 5.0]), lift=lambda x: {"top": x, "count": (x > 0) * 1})
    assert {name: x.tolist() for name, x in got.items()} == {"top": [2, 2, 5], "count": [1, 1, 2]}


def test_combine_may_close_over_a_value_for_each_row():
    x, limits = abs(sample((3, 8))), np.array([2.0, 9.0, 99.0])
    for limit in (tc.asarray(limits), tc.asarray(limits[:, None])):
        got = tc.associative_scan(lambda a, b, limit=limit: tc.minimum(a + b, limit), np.minimum(x, 2))
        assert_same(got, np.minimum(np.minimum(x, 2).cumsum(axis=1), limits[:, None]))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(2, 4), (2, 1), (2, 0)])
def test_cumulative_sum_and_product(dtype, shape):
    x = sample(shape, dtype)
    check(lambda xp, x: [xp.cumulative_sum(x, axis=1, include_initial=True), xp.cumsum(x)], x, slack=4)
    check(lambda xp, x: [xp.cumulative_prod(x, axis=0), xp.cumprod(x, 1, dtype="complex128")], x)


def test_16_bit_floats_accumulate_in_32():
    assert tc.cumulative_sum(tc.ones(4096, dtype=tc.float16))[-1].item() == 4096


def test_reduce_keeps_the_order_of_its_operands():
    xs = pair((4, 5))
    assert_same(tc.reduce(compose, xs, (1, 0), axis=0), [x[-1] for x in looped(compose, xs, 0)], slack=10)
    whole = looped(compose, [x.ravel() for x in xs])
    assert_same(tc.reduce(compose, xs, (1, 0), None, keepdims=True), [x[None, -1:] for x in whole], slack=10)
    assert tc.reduce(operator.mul, tc.ones((2, 0)), 1).tolist() == [1, 1]


def splits(a, b):
    return a, b


def widens(a, b):
    return a + 1j * b


def stacks(a, b):
    return tc.stack([a, b])


def flips(a, b):
    return a + tc.flip(b)


@pytest.mark.parametrize(
    ("combine", "error", "words"),
    [
        (splits, TypeError, "changes the structure"),
        (widens, TypeError, "changes the dtype"),
        (stacks, ValueError, "changes the shape"),
        (flips, ValueError, "must be elementwise"),
    ],
)
def test_a_bad_combine_is_refused_by_name(combine, error, words):
    x = tc.ones((3, 4))
    with pytest.raises(error, match=rf"associative_scan: combine \({combine.__name__}\) {words}"):
        tc.associative_scan(combine, x)
    with pytest.raises(error, match=rf"reduce: combine \({combine.__name__}\) {words}"):
        tc.reduce(combine, x, 0)


def test_bad_arguments():
    x = tc.ones((3, 4))
    with pytest.raises(TypeError, match="apply needs init"):
        tc.associative_scan(operator.add, x, apply=operator.add)
    with pytest.raises(TypeError, match="init has 3 parts"):
        tc.associative_scan(compose, (x, x), init=(1, 0, 0))
    with pytest.raises(ValueError, match="do not broadcast"):
        tc.associative_scan(compose, (x, x.T))
    with pytest.raises(np.exceptions.AxisError):
        tc.associative_scan(operator.add, x, axis=2)
    with pytest.raises(ValueError, match="say which with axis="):
        tc.cumulative_sum(x)
    with pytest.raises(tc.TraceError):
        tc.associative_scan(lambda a, b: a if a > b else b, x[0])
