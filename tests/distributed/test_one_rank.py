"""The interface in a process that is alone, which needs no MPI."""

import collections
import doctest

import numpy as np
import pytest
from launching import launch

import tensorc as tc
from tensorc import distributed, pbit
from tensorc.distributed import batches, rows, samplers
from tensorc.pbit import progress


@pytest.fixture(autouse=True)
def _without_compiling():
    with tc.options(device="reference"):
        yield


def test_it_runs_without_loading_mpi():
    script = """
import sys
from tensorc import distributed
assert (distributed.rank(), distributed.size(), distributed.share(3)) == (0, 1, slice(0, 3))
assert not [name for name in sys.modules if name.startswith("mpi4py")]
"""
    job = launch(None, "-c", script)
    assert job.returncode == 0, job.stdout


@pytest.mark.parametrize("module", [batches, rows, samplers], ids=lambda module: module.__name__)
def test_the_examples(module):
    failed, tried = doctest.testmod(module)
    assert tried and not failed


def test_axes_nests_and_shared_arguments():
    Pair = collections.namedtuple("Pair", ["first", "second"])
    x = np.arange(12.0).reshape(3, 4)

    def function(columns, pair, scale, *, shift):
        return {"sum": Pair(columns.T * scale + shift, pair.first + pair.second), "nothing": None}

    found = distributed.split(function, (-1, 0, 0))(x, Pair(x[0], tc.asarray(x[1])), 2.0, shift=np.ones(3))
    assert found["nothing"] is None
    np.testing.assert_array_equal(found["sum"].first, x.T * 2 + 1)
    np.testing.assert_array_equal(found["sum"].second, x[0] + x[1])


def test_the_arrays_of_other_libraries_are_split_too():
    class Dataset:
        shape = (3,)

        def __getitem__(self, rows):
            return np.array([1, 10, 100])[rows]

    assert distributed.total(tc.vecdot, parts=3)(np.array([1, 2, 3]), Dataset()).item() == 321


def test_an_empty_batch():
    assert distributed.split(lambda x: x + 1)(np.ones((0, 3))).shape == (0, 3)
    assert distributed.total(lambda x: tc.sum(x, axis=0))(np.ones((0, 3))).tolist() == [0, 0, 0]


def test_narrow_terms_are_added_widely():
    half = distributed.total(tc.sum)(np.array([2048, 1, 1, 0], np.float16))
    assert (half.item(), half.dtype) == (2050, tc.float16)
    assert distributed.total(tc.sum)(np.array([True, False, True])).item() == 2


X = np.ones((5, 2))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: distributed.split(3), TypeError, "split takes a function, not int"),
        (lambda: distributed.split(tc.add)(X, X[:3]), ValueError, "one length, and they have 3 and 5 rows"),
        (lambda: distributed.split(tc.add, None)(X, X), ValueError, "one length, and there is none"),
        (lambda: distributed.split(tc.add, (0,))(X, X), ValueError, "in_axes has 1 entries, and the call has 2"),
        (lambda: distributed.total(tc.add)(X, [1.0] * 5), TypeError, "argument 1 holds a sequence of Python numbers"),
        (lambda: distributed.split(dict)({"x": X, "y": range(5)}), TypeError, "make it an array"),
        (lambda: distributed.split(tc.abs, "0")(X), TypeError, "in_axes is an axis or None"),
        (lambda: distributed.split(tc.abs, 2)(X), ValueError, r"the shape \(5, 2\) has no axis 2"),
        (lambda: distributed.split(tc.sum)(X), ValueError, "use distributed.total"),
        (lambda: distributed.total(tc.abs, parts=2)(X), ValueError, "use distributed.split"),
        (lambda: distributed.total(tc.sum, parts=0), ValueError, "parts must be at least 1, not 0"),
        (lambda: distributed.total(tc.sum, parts=2.0), TypeError, "parts must be an integer"),
        (lambda: tc.grad(distributed.total(tc.sum))(X), tc.TraceError, "put tc.jit, tc.grad or tc.vmap inside it"),
        (lambda: distributed.split(distributed.split(tc.abs))(X), tc.TensorcError, "has only its own rows"),
        (lambda: distributed.gather(1.0), ValueError, "a 0-d value has none"),
        (lambda: distributed.share(-1), ValueError, "cannot be negative"),
        (lambda: distributed.share(X), TypeError, "share takes a number of rows"),
        (lambda: distributed.device("auto"), ValueError, "ranks would differ"),
        (lambda: distributed.device("gpu"), ValueError, "unknown device 'gpu'"),
        (lambda: distributed.device(0), TypeError, "device takes a kind"),
        (lambda: distributed.spread(pbit.load), TypeError, "spread takes one of pbit's sample, anneal"),
        (lambda: distributed.spread(pbit.sample)(X, 1.0), TypeError, "the model must be a pbit.Model"),
    ],
)
def test_bad_input_names_its_cause(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_ctrl_c_leaves_a_run_that_goes_on(monkeypatch):
    def interrupting(bar, position, moved):
        raise KeyboardInterrupt

    model, sample = pbit.Model.lattice(16), distributed.spread(pbit.sample)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt) as caught:
        patch.setattr(progress, "_FIRST_UNSEEN_SLICE", 5 * 16)
        patch.setattr(progress.Bar, "reach", interrupting)
        sample(model, 3.0, sweeps=12, seed=0)
    resumed = distributed.spread(pbit.resume)(model, caught.value.run, sweeps=7)
    assert np.array_equal(resumed.states, sample(model, 3.0, sweeps=12, seed=0).states)


def test_a_gradient_through_some_of_the_columns_is_a_sum():
    x, w = np.random.default_rng(0).normal(size=(2, 4, 4))
    slope = tc.grad(lambda w, x: tc.sum(tc.sin((tc.tanh(x @ w) @ w)[:, :2])))
    np.testing.assert_allclose(distributed.total(slope, (None, 0), parts=2)(w, x), slope(w, x))
