"""A callback is called just when the plain Python would have been, and its errors leave everything working."""

import gc
import weakref

import numpy as np
import pytest

import tensorc as tc

X = np.arange(6, dtype=np.float32).reshape(2, 3)


class Spy:
    """Doubles an array, and keeps what it was given."""

    def __init__(self):
        self.seen = []

    def double(self, x):
        self.seen.append(x.tolist())
        return 2 * x

    def __call__(self, x):
        return tc.callback(self.double, x, x)


@pytest.fixture
def spy():
    return Spy()


@pytest.fixture(params=["reference", "cpu"])
def host(request):
    with tc.options(device=request.param):
        yield request.param


def test_pytrees_go_in_and_come_out_and_one_call_gives_them_all(device):
    calls = []

    def split(parts, scale):
        calls.append(type(parts["x"]))
        return {"rows": parts["x"].sum(1) * scale.item(), "rest": (parts["x"] > 2, 7, parts["none"])}

    x, none = tc.asarray(X), tc.zeros((0, 2))
    like = {"rows": x[:, 0], "rest": (x > 0, np.int32(0), none)}
    found = tc.callback(split, like, {"x": x + 1, "none": none}, 3)
    assert calls == []
    assert (found["rows"] + 1).tolist() == [19, 46]
    assert [y.tolist() for y in found["rest"]] == [(X > 1).tolist(), 7, []]
    assert calls == [np.ndarray]


def test_readers_that_are_read_apart_share_one_call(host, spy):
    y = spy(tc.asarray(X))
    a, b = y + 1, y + 2
    del y
    assert (a.tolist(), b.tolist(), len(spy.seen)) == ((2 * X + 1).tolist(), (2 * X + 2).tolist(), 1)


@pytest.mark.parametrize("wrapper", [lambda f: f, tc.jit, tc.cache_graph])
def test_equal_calls_are_all_made_and_in_order(host, wrapper):
    count = [0]

    def take():
        count[0] += 1
        return count[0]

    @wrapper
    def digits(like):
        a, b, c = (tc.callback(take, like) for _ in range(3))
        return c + 10 * b + 100 * a

    like = tc.asarray(0)
    assert [digits(like).item() for _ in range(3)] == [123, 456, 789]


def test_its_result_is_no_constant_of_a_trace(host):
    sign = [1]

    @tc.jit
    def choose():
        return tc.asarray(5) if tc.callback(lambda: sign[0], np.int64(0)) > 0 else tc.asarray(6)

    assert choose().item() == 5
    sign[0] = -1
    assert choose().item() == 6


def test_one_from_before_a_trace_is_called_once(host, spy):
    y = spy(tc.ones(2))
    add = tc.jit(lambda x: x + y)
    assert [add(tc.ones(2)).tolist() for _ in range(2)] == [[3, 3]] * 2 and len(spy.seen) == 1


def test_it_sees_variables_as_they_were_at_its_line(host):
    def shifted(x, scale, rounds):
        for i in range(rounds):
            x = tc.callback(lambda a: np.float32(a * scale + i), x, x)  # noqa: B023
        return x

    x, compiled = tc.asarray(1, tc.float32), tc.jit(shifted)
    found = [shifted(x, 2.0, 3), compiled(x, 2.0, 3), compiled(x, 3.0, 3), compiled(x, 1.0, 70)]
    assert [y.item() for y in found] == [12, 12, 32, 1 + 35 * 69]


def test_it_sees_what_other_callbacks_have_assigned(host):
    total = 0

    def add(x):
        nonlocal total
        total += x.item()

    @tc.jit
    def run(x):
        tc.callback(add, None, x)
        return tc.callback(lambda: total, x)

    assert [run(tc.asarray(5)).item() for _ in range(3)] == [5, 10, 15]


def test_it_reaches_the_objects_that_jit_was_given(host):
    @tc.jit
    def run(spy, log, x):
        tc.callback(lambda a: log.append(a.item()), None, x)
        return spy(x)

    spies, logs = [Spy(), Spy()], [[], []]
    for turn in range(4):
        run(spies[turn % 2], logs[turn % 2], tc.asarray(turn))
    assert [spy.seen for spy in spies] == logs == [[0, 2], [1, 3]]


def test_a_traced_tensor_must_be_an_argument():
    with pytest.raises(tc.TraceError) as caught:
        tc.jit(lambda x: tc.callback(lambda: np.asarray(x), x))(tc.asarray(X, device="reference"))
    assert "as its arguments" in caught.value.__notes__[-1]


def captured_for(step, x):
    for _ in range(70):
        x = step(x)
    return x


def captured_while(step, x):
    while x < 2.0**70:
        x = step(x)
    return x


LOOPS = {
    "for": lambda step, x: tc.jit(lambda x: captured_for(step, x))(x),
    "while": lambda step, x: tc.jit(lambda x: captured_while(step, x))(x),
    "fori_loop": lambda step, x: tc.fori_loop(0, 70, lambda i, x: step(x), x),
    "while_loop": lambda step, x: tc.while_loop(lambda x: x < 2.0**70, step, x),
    "scan": lambda step, x: tc.scan(lambda x, _: (step(x), x), x, tc.arange(70))[0],
    "nested": lambda step, x: tc.fori_loop(0, 7, lambda i, x: tc.fori_loop(0, 10, lambda j, y: step(y), x), x),
}


@pytest.mark.parametrize("loop", LOOPS)
def test_a_loop_calls_it_at_each_step(host, spy, loop):
    assert LOOPS[loop](spy, tc.asarray(1.0)).item() == 2.0**70
    assert spy.seen == [2.0**n for n in range(70)]


@pytest.mark.parametrize("loop", ["for", "fori_loop", "scan", "nested"])
def test_it_stays_in_a_loop_whose_steps_it_does_not_depend_on(host, spy, loop):
    one = tc.asarray(1.0)
    assert LOOPS[loop](lambda x: x + spy(one), one).item() == 141 and len(spy.seen) == 70


def test_a_condition_calls_it_before_each_step_and_after_the_last(host, spy):
    assert tc.while_loop(lambda x: spy(x) < 6, lambda x: x + 1, tc.asarray(0)).item() == 3 and spy.seen == [0, 1, 2, 3]


def test_independent_rounds_call_it_in_turn(host, spy):
    @tc.jit
    def last(x, n):
        y = x[0]
        for i in range(n):
            y = spy(x[i])
        return y

    assert last(tc.arange(100.0), tc.asarray(3)).item() == 4 and spy.seen == [0, 1, 2]


@pytest.mark.parametrize(
    "device", ["reference", "cpu", pytest.param("opencl", marks=pytest.mark.slow), "cuda"], indirect=True
)
def test_branches_and_rows_that_are_not_taken_call_nothing(device, spy):
    def either(x):
        return spy(x) if x > 0 else -x

    compiled = tc.jit(either)
    assert [compiled(tc.asarray(x)).item() for x in (-1.0, 2.0)] == [1, 4]
    assert tc.vmap(compiled)(tc.asarray([3.0, -4.0, 5.0])).tolist() == [6, 4, 10]
    assert spy.seen == [2, 3, 5]


def test_rows_end_their_loops_apart(host, spy):
    grow = tc.vmap(lambda x: tc.while_loop(lambda y: y < 8, spy, x))
    assert grow(tc.asarray([1.0, 5.0, 9.0])).tolist() == [8, 10, 9] and sorted(spy.seen) == [1, 2, 4, 5]


def test_vmap_shares_what_has_no_rows(host):
    inner = tc.vmap(lambda x, y: tc.callback(np.subtract, x, x, y), in_axes=(None, 0))
    assert tc.vmap(inner, in_axes=(0, None))(tc.asarray(X), tc.asarray(X)).tolist() == (X[:, None] - X).tolist()


def test_it_is_not_called_after_a_raise(host, spy):
    @tc.jit
    def guarded(x):
        if x < 0:
            raise ValueError("negative")
        return spy(x)

    with pytest.raises(ValueError, match="negative"):
        guarded(tc.asarray(-1.0))
    assert guarded(tc.asarray(1.0)).item() == 2 and spy.seen == [1]


def test_without_results_it_is_called_for_its_effects(host):
    log = []

    def note(x):
        log.append(x.item())

    def halve(x):
        tc.callback(note, None, -x)
        while x > 2:
            x = x / 2
            if x < 7:
                tc.callback(note, None, x)
        tc.callback(note, None, 0)
        return x

    for run in (halve, tc.jit(halve)):
        log.clear()
        run(tc.asarray(16.0))
        assert log == [-16, 4, 2, 0]


def test_a_derivative_needs_a_rule(host):
    def sine(x):
        return tc.callback(np.sin, x, x)

    x = tc.asarray(X)
    for refused in (tc.grad(lambda x: sine(x).sum()), lambda x: tc.jvp(sine, (x,), (x,))):
        with pytest.raises(TypeError, match=r"test_callbacks.py:\d+: sin has no derivative.*custom_vjp"):
            refused(x)
    np.testing.assert_allclose(tc.grad(lambda x: (x * sine(tc.stop_gradient(x))).sum())(x), np.sin(X))
    ruled = tc.custom_vjp(sine)
    ruled.defvjp(lambda x: (sine(x), x), lambda x, g: (g * tc.callback(np.cos, x, x),))
    twice = tc.jit(tc.grad(lambda x: tc.fori_loop(0, 2, lambda i, y: tc.vmap(ruled)(y), x).sum()))
    np.testing.assert_allclose(twice(x), np.cos(np.sin(X)) * np.cos(X), rtol=1e-6)


@pytest.mark.parametrize("options", [{"device": "auto"}, {"device": "cpu", "tune": True}])
def test_choosing_and_tuning_call_it_no_more_often(spy, options):
    with tc.options(**options):
        run, x = tc.jit(lambda x: tc.fori_loop(0, 2, lambda i, y: spy(y), spy(x + 1)) + 1), tc.asarray([1.0])
        assert [run(x).tolist() for _ in range(3)] == [[17]] * 3
    assert spy.seen == [[2], [4], [8]] * 3


def test_a_long_graph_keeps_its_calls_in_order(spy):
    x = tc.asarray(0, device="cpu")
    for _ in range(400):
        x = spy(x) - x + 1
    assert x.item() == 400 and spy.seen == list(range(400))


def test_it_is_a_rules_replacement(spy):
    rule = tc.rewrite(lambda x: x + x, spy)
    tc.testing.check_suggester(rule, trials=1)
    spy.seen.clear()
    with tc.options(suggesters=[rule], device="cpu"):
        assert tc.fori_loop(0, 3, lambda i, x: x + x, tc.asarray([1.0])).tolist() == [8]
    assert spy.seen == [[1], [2], [4]]


@pytest.mark.parametrize(
    ("function", "kind", "message"),
    [
        (lambda x: {}["key"], KeyError, "key"),
        (lambda x: x.T, ValueError, r"returned float32\[3, 2\], and `like` is float32\[2, 3\]"),
        (lambda x: x.astype(float), TypeError, r"returned float64\[2, 3\], and `like` is float32\[2, 3\]"),
        (lambda x: (x, x), TypeError, r"returned \(float32\[2, 3\], float32\[2, 3\]\), and `like` is float32"),
        (lambda x: None, TypeError, "returned None"),
    ],
)
def test_an_error_names_its_line_and_leaves_the_state_whole(device, function, kind, message):
    @tc.jit
    def update(state):
        state[0, 0] = 9
        return tc.callback(function, state, state)

    state = tc.realize(tc.asarray(X))
    with pytest.raises(kind, match=message) as caught:
        update(state)
    assert "test_callbacks.py" in caught.value.__notes__[0] and state.tolist() == X.tolist()


def test_an_error_frees_the_buffers_of_its_run(monkeypatch):
    device, buffers = tc.zeros(1, device="cpu").device, weakref.WeakSet()
    x, allocate = tc.realize(tc.asarray(X, device="cpu")), device.allocate
    monkeypatch.setattr(device, "allocate", lambda nbytes: buffers.add(made := allocate(nbytes)) or made)
    with pytest.raises(ZeroDivisionError):
        tc.realize(tc.callback(lambda x: 1 / 0, x, x + 1))
    gc.collect()
    assert not buffers


def test_a_plan_serves_other_functions_and_keeps_none_alive():
    x, spies = tc.asarray(X, device="cpu"), [Spy(), Spy()]
    assert [spy(x + 1).tolist() for spy in spies] == [(2 * X + 2).tolist()] * 2 and spies[0].seen == spies[1].seen
    first = weakref.ref(spies.pop(0))
    gc.collect()
    assert first() is None


def test_a_bad_index_is_raised_before_it_sees_the_values(spy):
    x, at = tc.asarray(X[0], device="cpu"), tc.asarray([7], device="cpu")
    for run in (lambda: spy(x[at]), lambda: tc.fori_loop(0, 2, lambda i, y: spy(x[at + i]), x[:1])):
        with pytest.raises(IndexError):
            run().tolist()
    assert spy.seen == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [((3, X), "a function first"), ((np.sin, (2, 3), X), "holds a int"), ((np.sin, X, "text"), "is given a str")],
)
def test_bad_arguments_are_refused(arguments, message):
    with pytest.raises(TypeError, match=message):
        tc.callback(*arguments)


def test_dumps_show_it_and_a_saved_program_refuses_it(spy, tmp_path):
    program = tc.compile(spy(tc.asarray(X) + 1) + 1, target="c")
    assert "double is called on the host" in program.explain() and "the callback double" in program.source
    assert "would call the callback double" in program.report(tmp_path / "report.html").read_text()
    assert len(program.kernels) == 2 and spy.seen == []
    with pytest.raises(tc.TensorcError, match="cannot call the callback double"):
        program.save(tmp_path / "saved")
    assert not (tmp_path / "saved").exists()


def test_it_may_return_the_same_array_each_time(host):
    kept = np.zeros(2)
    first, second = (tc.callback(lambda x: np.add(x, 0, out=kept), kept, np.full(2, n)) for n in (1.0, 2.0))
    assert (first + 10 * second).tolist() == [21, 21]
    kept[:] = 0
    assert first.tolist() == [1, 1]
