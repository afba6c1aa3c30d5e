"""What a user may hand to a loop or a dynamic slice, and what each mistake is answered with."""

import collections
import copy
import functools
import operator
import re
import sys

import numpy as np
import pytest

import tensorc as tc
from tensorc.runtime.devices import resolve

Particle = collections.namedtuple("Particle", "place speed")
LOOPS = {
    "fori_loop": lambda body, state: tc.fori_loop(0, 3, lambda i, state: body(state), state),
    "while_loop": lambda body, state: tc.while_loop(lambda s: s[0] < 3, lambda s: (s[0] + 1, body(s[1])), (0, state))[
        1
    ],
    "scan": lambda body, state: tc.scan(lambda state, x: (body(state), x), state, np.arange(3))[0],
}
each_loop = pytest.mark.parametrize("loop", LOOPS.values(), ids=LOOPS)


@pytest.fixture(autouse=True)
def _on_reference():
    with tc.options(device="reference"):
        yield


@each_loop
def test_the_body_is_traced_once_on_a_nest_of_anything(loop):
    calls = []

    def body(state):
        calls.append(state)
        place, speed = state["particle"]
        return {
            "none": None,
            "rest": [state["rest"][0] + 1, state["rest"][1] ^ True],
            "particle": Particle(place + speed, speed),
        }

    start = {"particle": Particle(np.zeros(2, np.float32), np.float32(2)), "rest": [0, True], "none": None}
    last = loop(body, start)
    assert len(calls) == 1 and list(last) == list(start) and type(last["particle"]) is Particle
    assert last["particle"].place.tolist() == [6, 6] and last["particle"].place.dtype == tc.float32
    assert [x.item() for x in last["rest"]] == [3, False] and last["none"] is None


@each_loop
def test_a_python_number_takes_the_dtype_that_the_body_gives_it(loop):
    row = tc.ones(2, dtype=tc.float32)
    total, time, scaled = loop(lambda s: (s[0] + row.sum(), s[1] + 0.5, s[2] * (s[1] + 1)), (0, 0, row))
    assert (total.dtype, time.dtype, scaled.dtype) == (tc.float32, tc.float64, tc.float32)
    assert (total.item(), time.item(), scaled.tolist()) == (6, 1.5, [3, 3])
    assert loop(lambda x: 7, np.int8(0)).dtype == tc.int8
    assert loop(lambda x: x * loop(lambda y: y + 0.5, 0.0), row).tolist() == [1.5**3] * 2
    with pytest.raises(OverflowError, match="300"):
        loop(lambda x: 300, np.int8(0))


@pytest.mark.parametrize("dtype", [tc.int8, tc.uint32, tc.float16, tc.float32, tc.complex64])
def test_the_counter_promotes_as_a_python_int(dtype):
    body = lambda i, x: tc.where(i % 2 == 0, x + (2 * i + 1), tc.maximum(i, 2) + x)  # noqa: E731
    last = tc.fori_loop(0, 4, body, tc.zeros(2, dtype=dtype))
    assert last.dtype == dtype and last.tolist() == [11, 11]


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "int64", "uint64"])
@pytest.mark.parametrize("compare", [operator.eq, operator.lt, operator.ge])
def test_the_counter_is_compared_exactly_with_any_integers(dtype, compare):
    values = np.array([0, 3, 127], dtype)
    x = tc.asarray(values)
    body = lambda i, counts: counts + compare(i, x) + 1000 * compare(x, i) + compare(i, 2 * i)  # noqa: E731
    got = tc.fori_loop(-2, 260, body, tc.zeros(3, dtype=tc.int64))
    assert got.tolist() == [
        sum(compare(i, v) + 1000 * compare(v, i) + compare(i, 2 * i) for i in range(-2, 260)) for v in values.tolist()
    ]


def _with_own_rule(x, i):
    scaled = tc.custom_vjp(lambda x, i: x * i)
    scaled.defvjp(lambda x, i: (x * i, i), lambda i, cotangent: (cotangent * i, None))
    return scaled(x, i)


@pytest.mark.parametrize(
    "times",
    [
        lambda x, i: x * i.copy(),
        lambda x, i: x * +i,
        lambda x, i: x * (i**2) ** 0.5,
        lambda x, i: x * copy.deepcopy(i),
        lambda x, i: x * tc.stop_gradient(i * 1.0),
        lambda x, i: x * tc.jit(lambda i: i)(i),
        tc.jit(lambda x, i: x * i),
        tc.vmap(lambda x, i: x * i, in_axes=(0, None)),
        _with_own_rule,
    ],
)
def test_the_counter_stays_a_python_int_when_it_is_handed_on(times):
    total, slope = tc.value_and_grad(lambda x: tc.sum(tc.fori_loop(1, 4, lambda i, x: times(x, i), x)))(
        tc.ones(2, dtype=tc.float32)
    )
    assert (total.dtype, total.item(), slope.tolist()) == (tc.float32, 12, [6, 6])


def test_bounds_of_every_kind():
    for kind in int, np.uint8, np.array, tc.asarray, functools.partial(tc.asarray, dtype=tc.uint16):
        totals = [tc.fori_loop(kind(a), kind(b), lambda i, x: x + i, 0).item() for a, b in ((2, 5), (5, 2), (3, 3))]
        assert totals == [9, 0, 0]
    assert tc.fori_loop(-(2**40), 2 - 2**40, lambda i, x: x + i, 0).item() == 1 - 2**41


@each_loop
def test_numbers_and_arrays_follow_the_tensors_that_the_body_captures(loop):
    elsewhere = tc.asarray([1.0, 2.0], tc.float32, device="cpu")
    total, row = loop(lambda s: (s[0] + elsewhere.sum(), s[1] + elsewhere), (0, np.zeros(2, np.float32)))
    assert total.device is row.device is resolve("cpu") and total.dtype == tc.float32
    with pytest.raises(ValueError, match="different devices"):
        loop(lambda x: x + elsewhere, tc.zeros(2))


def test_scans_without_steps_state_or_xs():
    last, ys = tc.scan(lambda h, x: (h + x, {"y": x * h}), np.ones(2), np.ones((0, 2)), reverse=True)
    assert last.tolist() == [1, 1] and ys["y"].numpy().shape == (0, 2)
    last, ys = tc.scan(lambda _, x: (None, (x * 2, 5, tc.zeros(0))), None, np.arange(3))
    assert last is None and [y.tolist() for y in ys] == [[0, 2, 4], [5, 5, 5], [[], [], []]]
    last, ys = tc.scan(lambda n, x: (n * 2, x), 1, length=4)
    assert last.item() == 16 and ys is None
    assert tc.scan(lambda n, x: (n + x.sum() + 1, None), 0.0, np.ones((3, 0)))[0].item() == 3


@each_loop
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x: x[:1], r"shape of state.*\['p'\]\.speed, from float32 of shape \(2,\) to float32 of shape \(1,\)"),
        (lambda x: x * np.float64(2), r"dtype of state.*\['p'\]\.speed, from float32 .* to float64"),
        (lambda x: (x, x), "structure of the state"),
        (lambda x: None, "structure of the state"),
        (lambda x: "fast", "made of tensors, arrays and scalars, not str"),
    ],
)
def test_a_body_that_changes_its_state_is_refused(loop, change, message):
    with pytest.raises(TypeError, match=message):
        loop(lambda s: {"p": s["p"]._replace(speed=change(s["p"].speed))}, {"p": Particle(0, np.ones(2, np.float32))})


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: tc.fori_loop(0, 2, lambda i, x: None, 0), TypeError, "must return the next state"),
        (lambda: tc.fori_loop(0, 2, lambda i, x: (i, i), (0, None)), TypeError, "structure"),
        (lambda: tc.fori_loop(0, 2, lambda i, x: x + tc.ones(2), 0.0), ValueError, "shape of state,"),
        (lambda: tc.fori_loop(0, 2.0, lambda i, x: x, 0), TypeError, "upper bound must be one integer, not float"),
        (lambda: tc.fori_loop(tc.arange(2), 2, lambda i, x: x, 0), TypeError, r"lower bound .* int64\[2\]"),
        (lambda: tc.fori_loop(0, 2, 0.0, abs), TypeError, "body must be a function, not float"),
        (lambda: tc.while_loop(True, abs, 0), TypeError, "condition must be a function"),
        (lambda: tc.while_loop(lambda x: x > 0, abs, np.ones(2)), TypeError, "one bool.*tc.any"),
        (lambda: tc.while_loop(lambda x: x, abs, 1), TypeError, "one bool, not int64"),
        (lambda: tc.scan(lambda h, x: h, 0, np.ones(2)), TypeError, "must return a pair"),
        (lambda: tc.scan(divmod, 0), ValueError, "xs or a length"),
        (lambda: tc.scan(divmod, 0, [1, 2]), ValueError, r"xs\[0\] is 0-d.*tc.asarray"),
        (lambda: tc.scan(divmod, 0, range(2)), TypeError, "xs is a range"),
        (lambda: tc.scan(divmod, 0, {"a": np.ones(2)}, 3), ValueError, r"len\(xs\['a'\]\) is 2 and length is 3"),
        (lambda: tc.scan(divmod, 0, length=-1), ValueError, "length is -1"),
        (lambda: tc.scan(divmod, 0, length=2.0), TypeError, "length must be an integer"),
        (lambda: tc.dynamic_slice(np.ones(3), [0], [4]), ValueError, "does not fit"),
        (lambda: tc.dynamic_slice(np.ones((3, 3)), [0], [1, 1]), ValueError, "1 starts"),
        (lambda: tc.dynamic_slice(np.ones(3), [0.0], [1]), TypeError, "one integer, not float64"),
        (lambda: tc.dynamic_slice(np.ones(3), [0], [-1]), ValueError, "negative size"),
        (lambda: tc.dynamic_update_slice(np.ones((3, 3)), np.ones(3), [0, 0]), ValueError, "does not fit"),
        (lambda: tc.scatter(np.ones(3), [0], 1, mode="clip"), ValueError, "raise, drop"),
        (lambda: tc.scatter(np.ones(3), [0.5], 1), IndexError, "integers"),
        (lambda: tc.scatter(np.ones(3), [0], [1, 2]), ValueError, "broadcast"),
        (lambda: tc.scatter(np.ones(3), [3], 1).numpy(), IndexError, "out of"),
        (lambda: tc.scatter(np.ones(3), np.uint64([2**64 - 1]), 1).numpy(), IndexError, "out of"),
    ],
)
def test_bad_input_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_a_body_may_assign_into_its_state():
    def body(i, state):
        state["x"][i] = i
        state["x"] += 1
        state["n"] += 1
        return state

    start = {"x": tc.zeros(3), "n": 0}
    last = tc.fori_loop(0, 3, body, start)
    assert last["x"].tolist() == [3, 3, 3] and last["n"].item() == 3
    assert start["x"].tolist() == [0, 0, 0] and start["n"] == 0


def test_the_condition_does_not_see_what_the_body_assigns():
    def body(x):
        x[0] += 1
        return x

    assert tc.while_loop(lambda x: x[0] < 3, body, np.zeros(1)).tolist() == [3]


class Recorder:
    def __init__(self):
        self.seen = {"x": tc.zeros(3)}

    def step(self, i, x):
        self.seen["x"][i] = x
        return x


def test_a_body_that_assigns_into_an_outer_tensor_is_refused_and_harms_nothing():
    out, recorder = tc.zeros(3), Recorder()

    def write(i, x):
        out[i] = x
        return x + out.sum()

    for body, name in (write, "out"), (lambda i, x: write(0, 1.0), "out"), (recorder.step, "self.seen['x']"):
        with pytest.raises(tc.TraceError, match=f"assigns into {re.escape(name)}, .* part of the state"):
            tc.fori_loop(0, 3, body, 1.0)
    assert out.tolist() == recorder.seen["x"].tolist() == [0, 0, 0]


def test_a_body_may_read_the_value_of_an_outer_tensor():
    lazy = tc.arange(3) + 1
    assert tc.fori_loop(0, 2, lambda i, x: x + lazy.tolist()[-1], 0).item() == 6


def test_python_on_the_counter_points_to_the_line_and_says_what_to_write():
    table, line = np.arange(4), sys._getframe().f_lineno
    bodies = {
        "tc.where": lambda i, x: x if i > 1 else -x,
        "tc.fori_loop or tc.while_loop": lambda i, x: sum(x for _ in range(i)),
        r"tc.asarray\(table\)\[i\]": lambda i, x: table[i],
    }
    for number, (advice, body) in enumerate(bodies.items(), line + 2):
        with pytest.raises(tc.TraceError, match=f"test_loop_interface.py:{number} .*{advice}"):
            tc.fori_loop(0, 3, body, 0)


def test_a_tensor_that_escapes_from_a_body_says_so():
    seen = []
    tc.fori_loop(0, 3, lambda i, x: seen.append(x) or x, 0)
    with pytest.raises(tc.TraceError, match="escaped"):
        seen[0].item()


@pytest.mark.parametrize("kind", [int, np.int32])
def test_under_jit_new_bounds_starts_and_seeds_trace_nothing(kind, capsys):
    def walk(x, lower, upper, seed, start):
        print("traced")
        key = tc.random.key(seed)
        x = tc.fori_loop(lower, upper, lambda i, x: x + tc.random.uniform(tc.random.fold_in(key, i), 4), x)
        flags = tc.random.bernoulli(tc.random.fold_in(key, seed), 1 / upper, 2)
        return tc.dynamic_slice(x, start, [2]) + flags + tc.random.randint(key, 2, lower, upper + 2)

    compiled, calls = tc.jit(walk), [(0, 3, 1, 0), (2, 7, 99, 1), (4, 3, -5, -2)]
    found = [compiled(np.ones(4), *map(kind, call)).tolist() for call in calls]
    assert capsys.readouterr().out == "traced\n"
    assert found == [walk(np.ones(4), *map(kind, call)).tolist() for call in calls]


@pytest.mark.parametrize("wrap", [tc.jit, lambda function: function], ids=["jit", "lazy"])
def test_new_bounds_and_seeds_compile_nothing(wrap):
    @wrap
    def walk(x, steps, seed):
        key = tc.random.key(seed, device="cpu")
        return tc.fori_loop(0, steps, lambda i, x: x + tc.random.uniform(tc.random.fold_in(key, i), 4), x)

    x = tc.asarray(np.zeros(4, np.float32), device="cpu")
    first, before = walk(x, 3, 0).numpy(), tc.stats().compiles
    assert (walk(x, 50, 0).numpy() > first).all() and (walk(x, 3, 2**40).numpy() != first).all()
    assert tc.stats().compiles == before


def test_dynamic_slices_wrap_once_and_then_clamp():
    x = np.arange(20).reshape(4, 5)
    for start, at in ((1, 2), (1, 2)), ((9, -2), (2, 2)), ((-9, -5), (0, 0)), ((np.uint64(2**64 - 1), 0), (2, 0)):
        block, expected = (slice(at[0], at[0] + 2), slice(at[1], at[1] + 3)), x.copy()
        expected[block] = -1
        assert tc.dynamic_slice(x, start, (2, 3)).tolist() == x[block].tolist()
        assert tc.dynamic_update_slice(x, -np.ones((2, 3), int), start).tolist() == expected.tolist()
    assert tc.dynamic_slice(x, tc.asarray([3, 1]), (1, 2)).tolist() == [[16, 17]]
    assert tc.dynamic_slice(x, (1, 1), (0, 2)).shape == (0, 2) and tc.dynamic_slice(x[0, 1], (), ()).item() == 1
    assert tc.dynamic_update_slice(x[0, 1], 7, ()).item() == 7
    assert tc.dynamic_update_slice(x[0], [1], [tc.asarray(1, device="cpu")]).device is resolve("cpu")


def test_scatter_is_assignment_and_may_drop():
    x = np.zeros((3, 2))
    assert tc.scatter(x, [[-1, 0], [0, 2]], np.arange(4).reshape(2, 2, 1)).tolist() == [[2, 2], [0, 0], [3, 3]]
    assert tc.scatter(x, [-1, 1, 3], 5, mode="drop").tolist() == [[0, 0], [5, 5], [0, 0]]
    assert tc.scatter(x, [], 5).tolist() == x.tolist() and tc.scatter(x, 1, [1, 2]).tolist()[1] == [1, 2]
