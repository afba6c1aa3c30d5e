"""Floating-point errors are raised where NumPy raises them, and name the operation and the line."""

import inspect
import itertools
import json

import numpy as np
import pytest

import tensorc as tc

KINDS = ("divide", "over", "under", "invalid")
SPECIAL = [0.0, 1.0, -1.0, 2.5, 1e30, -1e30, 1e-30, np.inf, np.nan]


@pytest.fixture
def on_reference():
    with tc.options(device="reference"):
        yield


def raised(kind, function, *args):
    """NumPy's words for the error, without the operation."""
    try:
        with np.errstate(**{"all": "ignore", kind: "raise"}):
            function(*args)
    except FloatingPointError as error:
        return str(error).partition(" encountered")[0]
    return None


def assert_as_numpy(program, *arrays, kinds=KINDS):
    for kind in kinds:
        wanted = raised(kind, program, np, *arrays)
        assert raised(kind, program, tc, *map(tc.asarray, arrays)) == wanted, (kind, arrays)


def at(function, offset):
    """The pattern of a line, counted from the first of a function."""
    return rf"test_errstate.py:{inspect.unwrap(function).__code__.co_firstlineno + offset}\)"


@pytest.mark.parametrize(
    "name", ["sqrt", "exp", "log", "log1p", "sin", "acos", "cosh", "atanh", "square", "reciprocal"]
)
def test_functions_of_one_operand(name, on_reference):
    underflows = name in ("exp", "square", "reciprocal")  # NumPy's others may, in a step of their own
    kinds = [kind for kind in KINDS if underflows or kind != "under"]
    for value in SPECIAL:
        assert_as_numpy(lambda xp, x: getattr(xp, name)(x), np.float32([value]), kinds=kinds)


@pytest.mark.parametrize("name", ["subtract", "multiply", "divide", "pow", "remainder"])
def test_functions_of_two_operands(name, on_reference):
    for a, b in itertools.product([0.0, -2.5, 1e30, 1e-30, np.inf, np.nan], repeat=2):
        if name != "pow" or np.isfinite(b):  # where C leaves the flags open
            assert_as_numpy(lambda xp, x, y: getattr(xp, name)(x, y), np.float32([a]), np.float32([b]))


@pytest.mark.parametrize(
    ("program", "values", "dtype"),
    [
        ("x // 0", [3], "int32"),
        ("x % 0", [3], "uint8"),
        ("x // -1", [-128], "int8"),
        ("x / 0", [0, 1], "int64"),
        ("x * x", [2**40], "int64"),
        ("1 / x", [0], "complex64"),
        ("x * 0.5", [2.0**-140], "float32"),
        ("x * 0.3", [2.0**-140], "float32"),
        ("x * 1e300", [1], "float32"),
        ("x * x", [300], "float16"),
        ("x.astype('int32')", [np.nan], "float32"),
        ("x.astype('int32')", [3e9], "float64"),
        ("x.astype('int8')", [300], "float64"),
        ("x.astype('float32')", [1e300, 1e-300], "float64"),
        ("x.astype('float16')", [70000], "int32"),
        ("x.sum()", [3e38, 3e38], "float32"),
        ("x.sum(1)", [[np.inf, -np.inf], [np.nan, 1]], "float32"),
        ("x.sum(1)", [[np.inf, 1], [np.nan, 1]], "float32"),
        ("x.sum(where=x > 0)", [np.inf, -np.inf], "float32"),
        ("x.prod()", [1e-30, 1e-30], "float32"),
        ("x.prod()", [1e-30, 0], "float32"),
        ("x.cumsum()", [np.inf, -np.inf, np.nan], "float32"),
        ("x.cumsum()", [np.nan, np.inf, -np.inf], "float32"),
        ("x.cumprod()", [1e30, 1e30], "float32"),
        ("x @ x", [[1e30, 1], [1, 1]], "float32"),
        ("x @ x", [[np.inf, 0], [1, 1]], "float32"),
        ("x.std()", [np.inf, 1], "float32"),
        ("xp.where(x > 0, xp.sqrt(x), 0)", [-1, 1], "float32"),
        ("xp.pad(1 / x, 2)", [1, 2], "float32"),
        ("xp.divide(1, x, out=xp.zeros(2), where=x != 0)", [0, 2], "float64"),
        ("xp.log(x, out=xp.zeros(2), where=x != 0)", [0, -2], "float64"),
        ("xp.pow(2, x, out=x.copy(), where=x > 0)", [-1, 2], "int64"),
        ("xp.add.at(x, [0, 0], x[1])", [0, 3e38], "float32"),
        ("xp.add.reduce(x)", [3e38], "float32"),
        ("xp.logaddexp(x, x)", [-np.inf, np.inf, 3e38], "float32"),
        ("xp.isclose(x, x)", [np.inf], "float32"),
        ("xp.cbrt(x)", [0, np.inf], "float32"),
        ("xp.modf(x)", [np.inf], "float32"),
        ("xp.sinc(x)", [0, 1e-10], "float32"),
        ("xp.median(x)", [3e38], "float32"),
        ("xp.convolve(x, x)", [np.inf, 1], "float32"),
    ],
)
def test_other_operations(program, values, dtype, on_reference):
    assert_as_numpy(eval(f"lambda xp, x: {program}"), np.array(values, dtype))


@pytest.mark.parametrize("name", ["softmax", "log_softmax", "sigmoid", "silu", "gelu"])
def test_layers_and_their_gradients_keep_their_tails_to_themselves(name, on_reference):
    x, layer = tc.asarray([-1000.0, 0, 1000]), getattr(tc.nn, name)
    function = tc.value_and_grad(lambda x: layer(x)[1])
    with tc.errstate(all="raise"):
        value, gradient = function(x)
    assert (value.item(), gradient.tolist()) == tuple(each.tolist() for each in function(x))


def test_a_jitted_function_follows_the_block_that_it_is_called_in(device):
    @tc.jit
    def function(x):
        unused = tc.log(x + 2)  # noqa: F841
        return tc.pad(tc.sqrt(x)[1:], 1)

    x = np.float32([-1] + [4] * 36)
    for _ in range(2):
        assert function(x).sum() == 72
        with tc.errstate(invalid="raise"):
            assert function(abs(x)).sum() == 72
            with pytest.raises(FloatingPointError, match=rf"invalid value encountered in sqrt .*{at(function, 3)}"):
                function(x)
            with pytest.raises(FloatingPointError, match=rf"in log .*{at(function, 2)}"):
                function(3 * x)


def test_callers_that_share_a_plan_keep_their_own_lines():
    x = tc.asarray([-1.0])
    first = lambda x: tc.sqrt(x)  # noqa: E731
    second = lambda x: tc.sqrt(x)  # noqa: E731
    for transform, function in itertools.product((lambda f: f, tc.jit, tc.vmap, tc.cache_graph), (first, second)):
        with tc.errstate(all="raise"), pytest.raises(FloatingPointError, match=at(function, 0)):
            transform(function)(x)


def test_seterr_and_the_decorator(on_reference):
    @tc.jit
    @tc.errstate(divide="raise")
    def inverse(x):
        return 1 / x

    with pytest.raises(FloatingPointError, match="divide by zero encountered in divide"):
        inverse(tc.zeros(2))
    before = tc.seterr(over="raise")
    try:
        with pytest.raises(FloatingPointError, match="overflow encountered in exp"):
            tc.exp(tc.asarray(1e3))
    finally:
        tc.seterr(**before)
    assert tc.exp(tc.asarray(1e3)) == np.inf


@pytest.mark.parametrize("disable", [[], ["resident_loops"]])
def test_a_loop_raises_the_error_of_its_earliest_step(device, disable):
    def body(i, x):
        x = x - x * 0
        return x + 1 / (tc.ones(5, tc.float32) * (i - 2))

    with tc.options(disable=disable), tc.errstate(all="raise"):
        assert tc.fori_loop(0, 2, body, tc.zeros(5, tc.float32)).tolist() == [-1.5] * 5
        with pytest.raises(FloatingPointError, match=rf"divide by zero .*{at(body, 2)}"):
            tc.fori_loop(0, 9, body, tc.zeros(5, tc.float32))


def test_a_loop_checks_only_the_steps_that_it_takes_and_ends_at_an_error(on_reference):
    descend = tc.vmap(lambda x: tc.while_loop(lambda x: x > 0, lambda x: x - 1 + 0 * tc.log(x), x))
    with tc.errstate(all="raise"):
        assert descend(tc.asarray([1.0, 3.0, -1.0])).tolist() == [0, 0, -1]
        with pytest.raises(FloatingPointError, match="in sqrt"):
            tc.while_loop(lambda x: tc.sqrt(x) != 7, lambda x: x - 1, tc.asarray(2.0))
        with pytest.raises(FloatingPointError, match="in log"):
            tc.scan(lambda total, x: (total, tc.log(x)), 0.0, tc.asarray([1.0, 0.0]))


def test_gradients(on_reference):
    def norm(x):
        return tc.sqrt(tc.sum(x))

    summed = lambda function: tc.grad(lambda x: tc.sum(function(x)))  # noqa: E731
    with tc.errstate(all="raise"):
        with pytest.raises(FloatingPointError, match=rf"divide by zero .* the gradient of sqrt .*{at(norm, 1)}"):
            tc.jit(tc.grad(norm))(tc.zeros(2))
        with pytest.raises(FloatingPointError, match="invalid value encountered in log"):
            summed(tc.log)(tc.asarray([-1.0]))
        assert summed(lambda x: tc.sqrt(tc.maximum(x, 0)))(tc.asarray([-1.0, 4.0])).tolist() == [0, 0.25]
    with tc.errstate(invalid="raise", divide="ignore"), pytest.raises(FloatingPointError, match="sum of the gradients"):
        summed(lambda x: tc.sqrt(x) - tc.sqrt(2 * x))(tc.zeros(1))


def test_a_saved_program_has_a_fault_flag_for_its_checks(tmp_path):
    def fault(folder):
        saved = tc.compile(tc.sqrt, np.ones(3), target="c").save(tmp_path / folder)
        return json.loads((saved / "manifest.json").read_text())["fault"]

    assert fault("plain") is None
    with tc.errstate(invalid="raise"):
        assert fault("checked") == "fault"


def test_a_long_graph():
    @tc.jit
    def countdown(x):
        for _ in range(300):
            x = x - 1 + 0 * tc.sqrt(x)
        return x

    with tc.errstate(invalid="raise"):
        assert countdown(np.float64([300, 400])).tolist() == [0, 100]
        with pytest.raises(FloatingPointError, match="in sqrt"):
            countdown(np.float64([300, 250]))


def test_a_bad_index_takes_its_turn(on_reference):
    lookup = tc.jit(lambda x, i: x[tc.log(x[i]).astype(int)])
    x = np.array([-1.0, 1.0])
    with tc.errstate(invalid="raise"):
        with pytest.raises(IndexError, match=at(lookup, 0)):
            lookup(x, np.array([2]))
        with pytest.raises(FloatingPointError, match="in log"):
            lookup(x, np.array([0]))


@pytest.mark.parametrize(
    ("program", "good", "bad"),
    [
        ("xp.unravel_index(x, (2, 3))[0]", [5], [6]),
        ("xp.ravel_multi_index((x, x), (2, 3))", [1], [2]),
        ("xp.average(x, weights=x)", [1, 1], [1, -1]),
        ("xp.quantile(xp.arange(4.0), x)", [1], [9]),
        ("xp.digitize(2, x)", [1, 3, 4], [1, 3, 2]),
        ("xp.histogram(x, x)[0]", [1, 3], [3, 1]),
        ("xp.histogram(x, 2)[0]", [1.0, 3.0], [1.0, np.inf]),
        ("xp.insert(xp.arange(3), x, 7)", [3], [4]),
        ("xp.geomspace(x[0], 1, 2)", [2], [0]),
        ("xp.nanargmax(x)", [np.nan, 1], [np.nan, np.nan]),
        ("2 ** x", [0, 3], [3, -1]),
    ],
)
def test_errors_from_data_are_raised_in_traces(program, good, bad, on_reference):
    function, good, bad = eval(f"lambda xp, x: {program}"), np.array(good), np.array(bad)
    with pytest.raises((ValueError, IndexError, ZeroDivisionError)) as wanted:
        function(np, bad)
    plain = lambda x: function(tc, tc.asarray(x))  # noqa: E731
    for traced in (plain, tc.jit(plain), lambda x: tc.vmap(plain)(np.stack([good, x]))[1]):
        assert traced(good).tolist() == function(np, good).tolist()
        with pytest.raises(wanted.type):
            traced(bad)
