"""Assignment through index arrays, `scatter_add` and `segment_sum`, against NumPy."""

import numpy as np
import pytest
from api_checks import DTYPES, assert_same, check, sample

import tensorc as tc

ROWS = np.array([3, 0, 3, -1, 1])
KEYS = [
    ROWS,
    [],
    (slice(None), [4, 4, 0]),
    (..., np.array([[0, 1], [1, 5]])),
    (ROWS, slice(1, None, 2)),
    (ROWS, 2),
    (ROWS, slice(None), ROWS),
    (ROWS[:, None], np.array([0, 0, 2])),
    (None, slice(None, None, -1), ROWS, None),
    (np.array([True, False, True, True]), slice(None), 0),
    sample((4, 5), "bool"),
    np.array(2),
]


def assign(xp, x, key, values):
    x[key] = values
    return x


def added(x, key, values):
    x = x.copy()
    np.add.at(x, key, values)
    return x


@pytest.mark.parametrize("key", KEYS, ids=range(len(KEYS)))
def test_assignment_and_addition_follow_numpys_indexing(key):
    x = sample((4, 5, 6))
    shape = x[key].shape
    for values in (sample(shape, seed=1), sample(shape[-1:], seed=2), 7.5):
        check(lambda xp, x, values: assign(xp, x, key, values), x, values)
        assert_same(tc.scatter_add(x, key, values), added(x, key, np.broadcast_to(values, shape)), slack=10)


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype(dtype):
    x, values = sample((4, 3), dtype), sample((5, 3), dtype, seed=1)
    check(assign, x, ROWS, values)
    assert_same(tc.scatter_add(x, tc.asarray(ROWS), values), added(x, ROWS, values), slack=4)


def test_scatters_on_every_device(device):
    rows, values = np.random.default_rng(0).integers(-9, 9, 60), sample((60, 3), "float32")
    with tc.options(device=device):
        x = tc.zeros((9, 3), dtype=tc.float32)
        total = tc.scatter_add(x, tc.asarray(rows), values)
        x[tc.asarray(rows)] = values
    assert_same(total, added(np.zeros((9, 3), np.float32), rows, values), slack=10)
    assert_same(x, assign(np, np.zeros((9, 3), np.float32), rows, values))


def test_earlier_results_keep_their_values():
    x = tc.arange(4)
    doubled = x * 2
    x[[0, 0]] = [8, 9]
    assert (x.tolist(), doubled.tolist()) == ([9, 1, 2, 3], [0, 2, 4, 6])


def test_axis_says_where_the_indices_start():
    x, values = sample((2, 4, 4)), sample((2, 5))
    assert_same(tc.scatter_add(x, ROWS, 1.0, axis=-1), added(x, (..., ROWS), 1.0), slack=4)
    assert_same(tc.scatter_add(x, (ROWS, ROWS), values, axis=1), added(x, (..., ROWS, ROWS), values), slack=4)


def test_whole_axes_are_written_as_rows():
    result = tc.scatter_add(tc.zeros((3, 4, 6)), tc.asarray(ROWS), 1.0, axis=1)
    (scatter,) = [node for node in tc.Graph((result.node,)).nodes() if node.kind == "scatter"]
    assert [arg.shape for arg in scatter.args] == [(4, 18), (5,), (5, 18)]


@pytest.mark.parametrize("dtype", [tc.float16, tc.bfloat16])
def test_16_bit_floats_are_rounded_once(dtype):
    total = tc.segment_sum(tc.ones(4096, dtype=dtype), np.zeros(4096, int))
    assert (total.dtype, total.item()) == (dtype, 4096)


@pytest.mark.parametrize("name", ["reference", "cpu"])
@pytest.mark.parametrize("position", [(3, 0), (-4, 0), (0, 4), (1, -5)])
def test_an_index_out_of_range_is_an_index_error(name, position):
    x = tc.zeros((3, 4), device=name)
    with pytest.raises(IndexError, match="out of range"):
        x[[position[0]], [position[1]]] = 1
    with pytest.raises(IndexError):
        tc.scatter_add(x, tuple(tc.asarray([0, each], device=name) for each in position), 1.0).numpy()


def test_updates_that_do_not_fit_are_refused():
    x = tc.zeros((4, 3), dtype=tc.int32)
    with pytest.raises(ValueError, match=r"\(2,\) does not broadcast to \(5, 3\)"):
        x[ROWS] = [1, 2]
    with pytest.raises(TypeError, match="float64 do not fit in int32"):
        tc.scatter_add(x, ROWS, 0.5)
    with pytest.raises(IndexError, match="integers"):
        tc.scatter_add(x, [0.5], 1)


def test_segment_sum():
    data, ids = sample((6, 2)), np.array([4, 0, 4, 1, 1, 4])
    assert_same(tc.segment_sum(data, ids, 7), added(np.zeros((7, 2)), ids, data), slack=4)
    assert_same(tc.segment_sum(data, tc.asarray(ids, tc.uint8)), added(np.zeros((5, 2)), ids, data), slack=4)
    assert_same(tc.jit(tc.segment_sum)(data, ids, 5), added(np.zeros((5, 2)), ids, data), slack=4)
    assert tc.segment_sum([True, True, False], [1, 1, 0]).tolist() == [0, 2]
    assert tc.segment_sum(np.zeros((0, 2)), []).shape == (0, 2)


def test_segment_sum_refuses_bad_ids():
    for ids in ([0, -1], [0, 3], tc.asarray([0, -1]), tc.asarray([0, 3])):
        with pytest.raises(IndexError):
            tc.segment_sum([1.0, 2.0], ids, 3).numpy()
    with pytest.raises(ValueError, match=r"\(3,\) do not match"):
        tc.segment_sum([1.0, 2.0], [0, 1, 2])
    with pytest.raises(TypeError, match="integers"):
        tc.segment_sum([1.0, 2.0], [0.0, 1.0])
    with pytest.raises(tc.TraceError):
        tc.jit(tc.segment_sum)(np.ones(2), np.arange(2))


def test_an_index_is_checked_where_the_elements_do_not_depend_on_it(device):
    for source, element in ((tc.zeros(6), 0), (tc.asarray([1j]), 1j), (tc.broadcast_to(tc.asarray([True]), 6), True)):
        assert source[tc.asarray([-1, 0])].tolist() == [element] * 2
        with pytest.raises(IndexError):
            source[tc.asarray([0, 6])].numpy()
