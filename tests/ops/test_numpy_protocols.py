"""NumPy's own functions and operators on tensors, other libraries' arrays as operands, and `ComplexWarning`."""

import collections
import json
import operator
import warnings

import numpy as np
import pytest
import scipy.special

import tensorc as tc

A = np.array([[0.5, 2.0, -1.0], [4.0, 0.25, 3.0]])
TRACEABLE = """
    np.sin(x); np.add(A, x); np.power(x, 2); np.abs(x).max(); np.add.reduce(x, axis=1); np.maximum.accumulate(x, 1)
    np.multiply.outer(x, A[0]); np.add(x, 1, dtype="float32"); np.sum(x); np.sum(a=x, axis=0)
    np.sum(x, 0, None, None, True); np.where(x > 1, x, 0); np.concatenate([x, A], 1); np.stack((A, x), axis=-1)
    np.einsum("ij,kj->ik", x, A, optimize=False); np.dot(A, x.T); np.matmul(x, A.T); np.clip(x, 0, 1)
    np.sort(x, axis=0); np.std(x, ddof=1); np.zeros_like(x, subok=True) + x; np.pad(x, 1, constant_values=2)
    np.gradient(x, 0.5, axis=1); np.block([[x, A]]); np.reshape(x, -1); np.roll(x, 1)
    np.lib.stride_tricks.sliding_window_view(x, 2, 1); np.divmod(x, 2)[1]; np.linalg.matmul(x, A.T)
    np.ones(3, like=x) * x; np.meshgrid(x[0], A[1], indexing="ij")[0]; np.linspace(x[0], 1, 3); np.take(x, [1, 0], 1)
    np.interp(x, [0, 5], [0, 1]); np.exp(x, out=x * 0, where=x > 1); np.cumsum(x, 1, out=x * 0)
    np.add.accumulate(x, out=x * 0); np.real(x); np.tile(x, 2)
    x.astype(np.result_type(x, "float32")) * np.shape(x)[1] * np.size(x); np.transpose(x, (1, 0))
    np.full_like(x, 2) * x
"""
WRITES = """
    np.copyto(x, A[::-1], where=A > 0); np.fill_diagonal(x, 7); np.put_along_axis(x, np.array([[0], [2]]), 9, 1)
    np.add.at(x, (0, [1, 1]), 2); np.multiply(A, 3, out=x); np.sqrt(abs(A), x, where=A > 1); np.cumsum(A, 1, out=x)
    np.nan_to_num(np.multiply(x, np.inf, out=x), copy=False, posinf=5, neginf=-5); np.sum(A, 0, out=x[0])
"""
HOST_WRITES = """
    np.put(x, [0, 4], 8); np.place(x, A > 1, [6, 7]); np.putmask(x, A > 1, -A); np.maximum.at(x, 0, 1)
    np.modf(A, out=(x, None)); scipy.special.erf(x, out=x); np.copyto(dst=x, src=2)
"""


def calls(table):
    return [call.strip() for line in table.strip().splitlines() for call in line.split(";")]


def function(call):
    return eval(f"lambda x: {call}", {"np": np, "tc": tc, "scipy": scipy, "operator": operator, "A": A})


@pytest.mark.parametrize("call", calls(TRACEABLE))
def test_numpys_functions_are_traced(call):
    f, x = function(call), tc.asarray(A)
    for found in (f(x), tc.jit(f)(x)):
        np.testing.assert_allclose(np.asarray(found), f(A), rtol=1e-12, strict=True)


def test_numpys_functions_have_gradients():
    slope = tc.grad(lambda x: np.sum(np.where(x > 0, np.sin(x), 0)) + np.einsum("ij,ij", A, x))(tc.asarray(A))
    np.testing.assert_allclose(slope, np.where(A > 0, np.cos(A), 0) + A)


@pytest.mark.parametrize(
    "call",
    calls("""
        np.sin(x); np.abs(x).max(); np.concatenate([x, A]); np.allclose(x, A); np.linalg.norm(x); np.fft.fft(x)
        np.add(x, A); np.polyfit(x[0], x[1], 1); scipy.special.erf(x); np.add.reduceat(x, [0, 2], 1)
        np.pad(x, 1, "mean"); np.median(x); np.add(x, 1, casting="unsafe", dtype=int); np.sum(x, 0, out=np.zeros(3))
        np.sin(A, where=x < 9, out=A.copy())
    """),
)
def test_known_values_give_what_numpy_gives(call):
    found, expected = function(call)(tc.asarray(A)), function(call)(A)
    assert type(found) is type(expected)
    np.testing.assert_array_equal(found, expected, strict=True)


def test_results_can_be_printed_and_stored():
    x = tc.asarray(A)
    assert json.dumps(np.abs(x).max()) == "4.0" and f"{np.mean(x):.2f}" == "1.46"


@pytest.mark.parametrize(
    ("call", "wrap"),
    [(call, wrap) for call in calls(WRITES) for wrap in (None, tc.jit)] + [(call, None) for call in calls(HOST_WRITES)],
)
def test_numpys_functions_write_through_views(call, wrap):
    f, expected = function(call), np.stack([A.T, A.T])
    x = tc.asarray(expected)
    f(expected[1].T)
    (wrap(f) if wrap else f)(x[1].T)
    np.testing.assert_allclose(x, expected, rtol=1e-12)


def test_out_is_returned():
    x = tc.zeros(3)
    assert np.exp(A[0], out=x) is x and np.dot(A[:, 0], A, out=x) is x


def test_operators_give_tensors_and_write_into_arrays():
    x, array = tc.asarray(A), np.ones((3, 3))
    assert all(type(y) is tc.Tensor for y in (A * x, operator.eq(A, x), A.T @ x, np.float64(2) ** x, divmod(A, x)[0]))
    rows = array[:2]
    rows -= x
    assert type(rows) is np.ndarray and array[:2].tolist() == (1 - A).tolist()


def test_an_array_from_outside_takes_a_traced_update():
    total = np.zeros(3)

    @tc.jit
    def add(x):
        rows = total
        rows += x
        np.add.at(total, [0, 0], x[1])

    for _ in range(3):
        add(tc.asarray(A[0]))
    assert total.tolist() == [13.5, 6, -3]


@pytest.mark.parametrize(
    ("call", "words"),
    [
        ("operator.iadd(np.zeros(3), x)", "into a NumPy array"),
        ("np.copyto(np.zeros(3), x)", "into a NumPy array"),
        ("np.roots(x)", "numpy.roots is not part of tensorc"),
        ("np.put(x, 0, 1)", "numpy.put is not part of tensorc"),
        ("scipy.special.gamma(x)", "gamma is not part of tensorc"),
    ],
)
def test_what_needs_the_host_is_refused_in_a_trace(call, words):
    with pytest.raises(tc.TraceError, match=words):
        tc.grad(function(call))(tc.ones(3))


def test_a_number_beside_a_tensor_stays_an_argument(capsys):
    scaled = tc.jit(lambda x, k: print("traced") or np.multiply(k, x))
    assert [scaled(tc.ones(1), k).item() for k in (2.0, 3.0)] == [2, 3]
    assert capsys.readouterr().out == "traced\n"


class HasArray:
    def __array__(self, dtype=None, copy=None):
        return np.array([1.0, 5.0])


class HasDLPack:
    def __dlpack__(self, **keywords):
        return np.array([1.0, 5.0]).__dlpack__(**keywords)

    def __dlpack_device__(self):
        return 1, 0


@pytest.mark.parametrize("make", [HasArray, HasDLPack, lambda: collections.deque([1, 5])])
def test_another_librarys_array_is_an_operand(make):
    x, other = tc.asarray([1.0, 2.0]), make()
    assert (x == other).tolist() == (other == x).tolist() == [True, False]
    assert (other != x).tolist() == (x < other).tolist() == [False, True]
    x += other
    assert (x - other).tolist() == [1, 2]
    with pytest.raises(TypeError, match="does not take a tensor"):
        other -= x


def test_an_array_that_overrides_numpys_operators_overrides_ours():
    class Labelled(HasArray):
        def __array_ufunc__(self, ufunc, method, *inputs):
            return ufunc.__name__

    assert (tc.ones(2) * Labelled(), tc.ones(2) == Labelled()) == ("multiply", "equal")


def test_what_is_no_array_is_unequal():
    x = tc.ones(2)
    assert (x == "a", x != "a") == (False, True)


@pytest.mark.parametrize("operation", [operator.add, operator.mul, operator.pow, operator.matmul])
def test_masked_arrays_are_refused(operation):
    x, masked = tc.ones(2), np.ma.array([1.0, 2.0], mask=[True, False])
    for pair in ((x, masked), (masked, x)):
        with pytest.raises(TypeError, match="mask"):
            operation(*pair)
    assert (masked == x).tolist() == [None, False]  # it never asks the tensor, and keeps its mask


def test_fractions_are_not_added_at_integers():
    with pytest.raises(TypeError, match="do not fit"):
        tc.add.at(tc.asarray([3]), [0], -0.5)


@pytest.mark.parametrize(
    "call",
    calls("""
        x.astype(float); tc.asarray(x, "int32"); tc.asarray(A * 1j, float); tc.array(np.complex64(1j), float)
        np.asarray(x, float); operator.setitem(tc.zeros(2), ..., x)
        operator.setitem(tc.zeros(2), [0, 1], A[0, :2] * 1j); tc.full(2, x[0], float); x.sum(dtype=float)
        tc.mean(x, dtype=float); tc.cumsum(x, dtype=float); tc.jit(lambda z: z.astype(float))(x)
    """),
)
def test_dropping_an_imaginary_part_warns_at_the_users_line(call):
    with pytest.warns(np.exceptions.ComplexWarning) as caught:
        function(call)(tc.asarray([1 + 2j, 3j]))
    assert [warning.filename for warning in caught] == ["<string>"]


def test_internal_casts_do_not_warn():
    x = tc.asarray(A[0])
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        slope = tc.grad(lambda x: tc.sum(tc.abs(x * 2j) ** 2) + 0 * tc.var(x * 1j))(x)
        assert (x * 1j).astype(bool).all() and slope.tolist() == pytest.approx(8 * A[0])


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("dtype", ["float16", "float32", "complex64", "int8"])
def test_searchsorted_does_not_round_a_number(dtype, side):
    row = np.array([-0.1, 0.1, 0.7, 1, 100]).astype(dtype)
    search = lambda x, key: tc.searchsorted(x, key, side)  # noqa: E731
    for f in (search, tc.jit(search)):
        keys = (-0.1, 0.1, 0.7, 1, 1e300, 1000, np.nan)
        assert [f(tc.asarray(row), key).item() for key in keys] == [np.searchsorted(row, key, side) for key in keys]


@pytest.mark.parametrize(
    "call", ["tc.concat([x[2:]], dtype='float32')", "tc.nanmean(x)", "tc.nanvar(x[1:])", "tc.nanstd(x[1:])"]
)
def test_errors_inside_a_function_are_raised(call):
    x = tc.asarray([-np.inf, np.inf, 1e300, np.nan])
    with tc.errstate(all="raise"):
        assert tc.isnan(tc.nanmean(x[3:])) and tc.isnan(tc.nanvar(x[3:]))
        with pytest.raises(FloatingPointError):
            function(call)(x)
