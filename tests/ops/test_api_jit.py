"""What `jit` traces again, what it passes as arguments, and what it refuses."""

import collections
import inspect
import io
import math

import numpy as np
import pytest
from api_checks import assert_same, sample

import tensorc as tc
from tensorc.ir.graph import Graph
from tensorc.runtime import execute
from tensorc.tensor import context
from tensorc.tensor.evaluation import MAX_DEPTH
from tensorc.tracing.trace import trace

A = sample((3, 4), "float32")


class Traces(io.StringIO):
    """Output is the one effect that a call does not repeat."""

    def __len__(self):
        return self.tell()


def counted(function):
    """The jitted function, and something whose length grows with each trace."""
    traces = Traces()
    return tc.jit(lambda *args, **keywords: traces.write(".") and function(*args, **keywords)), traces


def test_nests_go_in_and_come_out():
    Pair = collections.namedtuple("Pair", "left right")

    def function(pair, *, extra):
        return {"sum": pair.left + pair.right[0] * extra["k"], "rest": [Pair(pair.left, None), "text", 3]}

    result = tc.jit(function)(Pair(tc.asarray(A) * 2, [A.T.copy().T]), extra={"k": 2})
    assert result["sum"].node.kind == "input"
    pair, text, three = result["rest"]
    assert_same([result["sum"], pair.left], [A * 4, A * 2])
    assert (pair.right, text, three) == (None, "text", 3)


def test_shapes_dtypes_options_and_passes_are_in_the_key():
    class Quiet(tc.Suggester):
        name = "quiet"

        def suggest(self, subject, target):
            return ()

    f, traces = counted(lambda x: x + 1)
    for x in (A, A + 1, A[:2], A.astype("int32"), A.astype(">f4")):
        assert_same(f(x), x + 1)
    assert len(traces) == 3
    with tc.options(math="fast"):
        f(A)
    tc.register_suggester(Quiet())
    tc.unregister_suggester("quiet")
    f(A)
    assert len(traces) == 5


@pytest.mark.parametrize(
    ("function", "values"),
    [
        (lambda x, s: x * s, [0.1, -0.0, math.inf, 1e300]),
        (lambda x, s: x * (s + 1e-9 - 1) - s**2 / 3, [1.0, 2.5]),
        (lambda x, s: x * s + s.real * abs(s), [1j, 2 - 1j]),
        (lambda x, n: x * (n // 2) + (n << 40) % 7, [3, -8, 2**50]),
        (lambda x, s: x * s, [np.float64(2), np.float64(0.1)]),
        (lambda x, s: x * np.sqrt(s), [2.0, 3.0]),
        (lambda x, s: x * s if s > 0 and isinstance(s, float) else x, [1.0, 2.0, 3.0]),
        (lambda x, n: (x * 30).astype("int8") < n, [3, -100, 127]),
    ],
)
def test_scalars_are_arguments_with_pythons_arithmetic(function, values):
    f, traces = counted(function)
    for value in values:
        with np.errstate(all="ignore"):
            assert_same(f(A, value), function(A, value))
    assert len(traces) == 1


@pytest.mark.parametrize(
    ("function", "values"),
    [
        (lambda x, n: x.sum(axis=n), [0, 1]),
        (lambda x, n: x.reshape(n * 2, -1), [1, 3]),
        (lambda x, n: x[:n] * n, [1, 2]),
        (lambda x, n: sum(x * step for step in range(n)), [2, 3]),
        (lambda x, n: x * (1 / n) if n else x, [2, 0]),
        (lambda x, n: x.astype("int32") * 2**n, [1, -1]),
        (lambda x, s: x * math.sqrt(s), [2.0, 3.0]),
        (lambda x, s: x * math.copysign(1, s), [0.0, -0.0]),
        (lambda x, s: x + A * s, [2.0, 3.0]),
        (lambda x, s: x.astype("int32") * s, [1, 1.0, True]),
        (lambda x, n: (x * 30).astype("int8") < n, [3, 300, -300]),
        (lambda x, name: getattr(x, name)(), ["sum", "max"]),
    ],
)
def test_a_scalar_that_decides_the_graph_is_specialised(function, values):
    f, traces = counted(function)
    for value in values * 2:
        assert_same(f(A, value), function(A, value), slack=4)
    assert len(traces) == len(values)


def test_scalars_reach_creation_functions():
    f, traces = counted(lambda s, n: (tc.full(2, s), tc.asarray([s, n]), tc.linspace(0, s, 3)))
    for s, n in [(1.0, 2), (3.0, 4)]:
        assert_same(f(s, n), (np.full(2, s), np.array([s, n]), np.linspace(0, s, 3)))
    assert len(traces) == 1


def test_a_later_scalar_out_of_range_raises():
    f, x = tc.jit(lambda x, n: x + n), np.ones(2, np.int8)
    assert f(x, 1).tolist() == [2, 2]
    with pytest.raises(OverflowError, match="300"):
        f(x, 300)


def test_a_returned_array_is_a_copy_and_a_returned_tensor_is_itself():
    def function(x, y):
        y += 1
        return x, y

    source, y = A.copy(), tc.asarray(A)
    same, larger = tc.jit(function)(source, y)
    source[:] = 0
    assert_same([same, larger, y], [A, A + 1, A + 1])
    assert larger is y


def test_one_tensor_given_twice_is_still_two_arguments():
    f, x = tc.jit(lambda a, b: a - b), tc.asarray(A)
    assert_same([f(x, x), f(x, x * 2)], [A - A, -A])


def test_closed_over_tensors_are_computed_once(monkeypatch):
    weights, planned, prepare = tc.exp(tc.asarray(A)).T, [], execute.prepare
    monkeypatch.setattr(execute, "prepare", lambda nodes, *rest: planned.append(nodes) or prepare(nodes, *rest))
    f = tc.jit(lambda x: x @ weights)
    assert_same([f(A), f(A * 2)], [A @ np.exp(A).T, 2 * A @ np.exp(A).T], slack=100)
    assert "exp" not in str(Graph(tuple(planned[-1])))


def test_a_nested_jit_is_inlined():
    inner, traces = counted(lambda x, s: x * s)
    outer = tc.jit(lambda x, s: inner(inner(x, s), s + 1))
    assert_same([outer(A, 2.0), outer(A, 3.0)], [A * 6, A * 12])
    assert len(traces) == 2


def test_a_trace_may_be_deep():
    def function(x):
        for _ in range(MAX_DEPTH + 1):
            x = x + 1
        return x

    assert tc.jit(function)(np.zeros(1)).item() == MAX_DEPTH + 1


@pytest.mark.parametrize("read", [np.asarray, tc.realize, tc.Tensor.tolist])
def test_reading_a_traced_value_points_at_the_line(read):
    function, line = lambda x: read(x.sum() > 0), inspect.currentframe().f_lineno
    with pytest.raises(tc.TraceError, match=rf"test_api_jit.py:{line} .*tc.where"):
        tc.jit(function)(A)


def test_inside_a_trace_known_values_can_be_read_and_traced_ones_shown():
    shown, result = tc.jit(lambda x: (repr(x), x * int(tc.arange(4).sum())))(A)
    assert shown == "Tensor(traced, shape=(3, 4), dtype=float32, device='reference')"
    assert_same(result, A * 6)


def test_a_tensor_that_escaped_is_refused():
    later, rate = tc.jit(lambda x, rate: (lambda: x, lambda: rate))(A, 0.5)
    uses = lambda: (later() + 1).numpy(), lambda: tc.jit(lambda x: x + later())(A), lambda: rate() * 2
    for use in (*uses, lambda: tc.jit(lambda x, gain: x * (gain * rate()))(A, 2.0)):
        with pytest.raises(tc.TraceError, match="escaped"):
            use()


def test_an_unhashable_argument_is_refused_by_name():
    with pytest.raises(TypeError, match="set"):
        tc.jit(lambda x: x)({1})


def test_trace_returns_the_graph_on_its_parameters():
    x = context.placeholder((), tc.float32)
    (logarithm,) = trace(lambda x: tc.log(1 + x), [x]).outputs
    assert (logarithm.op, logarithm.args[0].op, logarithm.args[0].args[1]) == ("log", "add", x)
