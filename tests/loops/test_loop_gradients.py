"""Gradients through loops, against finite differences and against the same loop unrolled in Python."""

import functools
from types import SimpleNamespace

import numpy as np
import pytest
from transforms.differences import check_gradient, leaves, sample, verified, weighted

import tensorc as tc
from tensorc.ir.builders import beneath_scatters
from tensorc.ir.walk import walk
from tensorc.tracing import pytree

RNG = np.random.default_rng(3)
CASES = {}


@pytest.fixture(autouse=True)
def _on_reference():
    with tc.options(device="reference"):
        yield


def unrolled_fori_loop(lower, upper, body, state):
    return functools.reduce(lambda state, i: body(tc.asarray(i), state), range(lower, upper), state)


def unrolled_scan(body, state, xs, reverse=False):
    rows = [pytree.map_leaves(lambda x, i=i: x[i], xs) for i in range(len(leaves(xs)[0]))]
    ys = []
    for x in rows[:: -1 if reverse else 1]:
        state, y = body(state, x)
        ys.insert(0 if reverse else len(ys), y)
    return state, pytree.unflatten(pytree.flatten(y)[1], [tc.stack(each) for each in zip(*map(leaves, ys))])


UNROLLED = SimpleNamespace(fori_loop=unrolled_fori_loop, scan=unrolled_scan)


def case(*shapes, kind="f"):
    def register(function):
        CASES[function.__name__] = function, [sample(RNG, shape, kind) * 0.7 for shape in shapes]
        return function

    return register


def assigned(x, where, value):
    x = x.copy()
    x[where] = value
    return x


@case((3,), (3, 3), (4, 3))
def recurrent_network(loops, h, w, xs):
    return loops.scan(lambda h, x: (tc.tanh(w @ h + x), tc.sum(h * x)), h, xs)


@case((2,), (4, 2), (4,))
def reversed_with_nests(loops, h, a, b):
    def body(state, x):
        return {"h": tc.sin(state["h"] * x["a"]) + x["b"]}, (state["h"], x["a"], b[0], x["b"] > 0)

    state, ys = loops.scan(body, {"h": h}, {"a": a, "b": b}, reverse=True)
    return state, ys[:3]


@case((), ())
def counter_from_a_lower_bound(loops, x, rate):
    return loops.fori_loop(2, 6, lambda i, x: tc.cos(x * i) * rate, x)


@case((2,), ())
def states_that_change_places(loops, x, scale):
    start = x, tc.ones(2), tc.zeros(2), x * scale
    return loops.fori_loop(0, 5, lambda i, s: (s[1], s[2] * s[1] + 1, s[0] * s[3], s[3]), start)[0]


@case((2,), (2,))
def state_that_is_overwritten(loops, x, y):
    return loops.fori_loop(0, 3, lambda i, s: (y * 2, s[0] * s[1], y), (x, x, x))


@case((5,), ())
def integers_among_the_floats(loops, table, x):
    def body(i, state):
        at, x, flag = state
        return (at * 2 + 1) % 5, tc.where(flag, x * table[at], x + table[-at]), ~flag

    return loops.fori_loop(0, 5, body, (tc.asarray(1), x, tc.asarray(True)))[1]


@case((2,), (2,), (3,), kind="c")
def complex_states(loops, z, c, xs):
    return loops.scan(lambda z, x: (z * tc.conj(z + x) * 0.5 + c, abs(z) * x.real), z, xs)


@case((6,), ())
def point_updates(loops, x, w):
    return loops.fori_loop(1, 6, lambda i, x: assigned(x, i, tc.tanh(x[i - 1] * w) * x[i]), x)


@case((12,), (3,))
def repeated_assignments(loops, x, v):
    ids = tc.asarray([1, 4, 1])
    return loops.fori_loop(0, 3, lambda i, x: tc.scatter_add(assigned(x, ids + i, x[ids] * v), ids * i, v), x)


@case((7,), (3, 7))
def views_of_captures(loops, x, m):
    padded = tc.pad(x, 2)

    def body(i, s):
        return tc.sin(s + x[1:][i] * padded[i] + m.T[i, 1]) * m[:, i] + m[:, tc.stack([i, i])][:, 0] * x[0]

    return loops.fori_loop(0, 4, body, x[:3])


@case((8,), (3,))
def sliding_blocks(loops, x, w):
    def body(i, y):
        return tc.dynamic_update_slice(y, tc.dynamic_slice(x, [i], [3]) * tc.dynamic_slice(y, [i * 3], [3]) * w, [i])

    return loops.fori_loop(0, 4, body, x)


@case((3, 2), ())
def nested_counters(loops, m, x):
    return loops.fori_loop(0, 3, lambda i, x: loops.fori_loop(0, 2, lambda j, y: tc.sin(y * m[i, j]) + x, x * 0.5), x)


@case((2, 3, 2), (2,))
def nested_scans(loops, xs, w):
    return loops.scan(lambda h, rows: loops.scan(lambda h, x: (tc.tanh(h * w + x),) * 2, h, rows), w, xs)


@case((3,), (2,))
def one_after_another(loops, xs, w):
    last, ys = loops.scan(lambda h, x: (tc.sin(h + x) * w, h), w, xs)
    return loops.scan(lambda h, y: (tc.cos(h * y) * w, h), last, ys)


@case((2, 3, 2), (2,), (3,))
def rows_that_share_little(loops, xs, w, gains):
    return tc.vmap(lambda row: loops.scan(lambda h, x: (tc.tanh(h * w + x[0]) * x[1], h), w, (row, gains)))(xs)


@case((2, 3, 9), (9, 9))
def rows_that_share_a_matrix(loops, xs, w):
    return tc.vmap(lambda row: loops.scan(lambda h, x: (tc.tanh(h @ w / 3 + x), h[0]), row[0], row))(xs)


@case((2,), (3,), (1,))
def grid_of_rows(loops, a, b, c):
    def one(a, b, c):
        return loops.fori_loop(0, 3, lambda i, x: tc.sin(x * a + b) * c, b)

    return tc.vmap(tc.vmap(tc.vmap(one, (0, None, None)), (None, 0, None)), (None, None, 0))(a, b, c)


@case((3,), (2,))
def rows_within_a_loop(loops, x, w):
    relax = tc.vmap(lambda x: loops.fori_loop(0, 2, lambda j, x: tc.sin(x * w[j]), x))
    return loops.fori_loop(0, 2, lambda i, x: relax(x) + tc.mean(x) * w[i], x)


@case((2, 2), (70,))
def loops_within_rows_that_share_much(loops, x, w):
    def row(x):
        return loops.fori_loop(0, 2, lambda i, x: loops.fori_loop(0, 2, lambda j, x: tc.sin(x * w[i + j]), x), x)

    return tc.vmap(row)(x)


@case((2,), (2,))
def gradient_within_a_loop(loops, x, w):
    energy = lambda x: tc.sum(loops.fori_loop(0, 2, lambda j, y: tc.sin(y * w), x))  # noqa: E731
    return loops.fori_loop(0, 2, lambda i, x: x - 0.3 * tc.grad(energy)(x), x)


@case((4,), ())
def scans_and_sorts(loops, x, scale):
    return loops.fori_loop(0, 2, lambda i, x: tc.sort(tc.sin(tc.cumsum(x) + scale * i)) * tc.max(x), x)


def gradients(function, args, loops):
    loss = weighted(functools.partial(function, loops), np.random.default_rng(0), args)
    return tc.value_and_grad(loss, tuple(range(len(args))))


def assert_same(found, expected, tolerance=1e-10):
    for x, y in zip(verified(found), verified(expected), strict=True):
        np.testing.assert_allclose(x, y, rtol=tolerance, atol=tolerance, strict=True)


@pytest.mark.parametrize("name", CASES)
def test_two_derivatives_match_finite_differences(name):
    function, args = CASES[name]
    check_gradient(functools.partial(function, tc), *args, order=2, tolerance=2e-5)


@pytest.mark.parametrize("name", CASES)
def test_gradients_of_rows_under_jit_match_the_unrolled_loop(name):
    function, args = CASES[name]
    stacks = [np.stack([x, x * 0.9]) for x in args]
    assert_same(
        tc.jit(tc.vmap(gradients(function, args, tc)))(*stacks), tc.vmap(gradients(function, args, UNROLLED))(*stacks)
    )


@pytest.mark.parametrize("name", ["recurrent_network", "point_updates", "nested_counters", "rows_that_share_a_matrix"])
def test_kernels_give_the_same_gradients(name):
    function, args = CASES[name]
    gradient = gradients(function, args, tc)
    assert_same(gradient(*(tc.asarray(x, device="cpu") for x in args)), gradient(*args))


def loops_of(tree):
    return [node for node in walk([x.node for x in leaves(tree)]) if node.kind == "loop"]


def records_of(tree):
    pairs = [pair for node in loops_of(tree) for pair in zip(node.attr.states, node.attr.initial)]
    return sorted(state.shape for state, start in pairs if start is None)


def assert_steps_are_small(loop, length):
    """What has the length is a view, an argument, a formula of numbers, or a state that is written in place."""
    for node in walk(loop.results):
        if node.kind == "loop":
            assert_steps_are_small(node.attr, length)
        elif node.size >= length and node.kind == "scatter":
            assert beneath_scatters(node).kind in ("argument", "pick") and beneath_scatters(node) not in loop.captures
        elif node.size >= length:
            is_formula = node.kind == "map" and not any(x.shape for x in walk([node]) if x.kind == "argument")
            assert is_formula or node.kind in ("argument", "view", "pick", "iota"), node


LENGTH = 1000
LONG = {
    "scan": lambda xs: tc.sum(tc.scan(lambda h, x: (tc.sin(h * x[0]) + x[1], h * x), 1.0, xs)[1]),
    "half": lambda xs: tc.scan(lambda h, x: (h * x[0], None), 1.0, xs.astype(tc.float16))[0],
    "two reads": lambda xs: tc.fori_loop(1, LENGTH, lambda i, h: h * xs[i, 0] + xs[1:, 1][i - 1], 1.0),
    "padded": lambda xs: tc.fori_loop(0, LENGTH, lambda i, h: h * tc.pad(xs[:, 0], 1)[i], 1.0),
    "updates": lambda xs: tc.fori_loop(1, LENGTH, lambda i, x: assigned(x, i, x[i - 1] * x[i]), xs)[-1, 0],
    "lists": lambda xs: tc.fori_loop(2, LENGTH, lambda i, x: assigned(x, i - tc.arange(2), x[i] ** 2), xs)[-1, 0],
    "slices": lambda xs: tc.fori_loop(0, LENGTH, lambda i, h: h * tc.dynamic_slice(xs, (i, 0), (3, 2)).sum(), 1.0),
    "columns": lambda xs: tc.fori_loop(0, LENGTH, lambda i, h: h * (xs * 2).T[:, i + tc.arange(2)].sum(), 1.0),
    "nested": lambda xs: tc.fori_loop(0, LENGTH, lambda i, h: tc.fori_loop(0, 2, lambda j, h: h * xs[i, j], h), 1.0),
    "rows": lambda xs: tc.vmap(lambda row: tc.scan(lambda h, x: (h * x[0] * x[1], h), 1.0, (row, xs[:, 0]))[1], 1)(
        xs
    ).sum(),
}


@pytest.mark.parametrize("name", LONG)
def test_a_step_costs_nothing_for_the_length(name):
    gradient = tc.grad(LONG[name])
    for result in gradient(np.ones((LENGTH, 2))), tc.grad(lambda xs: gradient(xs).sum())(np.ones((LENGTH, 2))):
        assert loops_of(result) and all(np.prod(shape) <= 8 * LENGTH for shape in records_of(result))
        for node in loops_of(result):
            assert_steps_are_small(node.attr, LENGTH)


def test_the_gradient_of_a_scan_checks_no_index():
    bodies = [node.attr.results for node in loops_of(tc.grad(LONG["scan"])(np.ones((LENGTH, 2))))]
    assert {x.attr for body in bodies for x in walk(body) if x.kind == "gather"} == {True}


def test_only_what_the_backward_steps_read_is_recorded():
    def loss(x):
        body = lambda i, s: (tc.sin(s[0]), s[1] * 0.5 + tc.sum(s[0]), s[2] * s[2], s[3] + 1)  # noqa: E731
        return tc.fori_loop(0, 7, body, (x[:2], x[:3], x, 0))[1].sum()

    assert records_of(tc.grad(loss)(np.ones(4))) == [(7, 2)]
    assert records_of(tc.grad(lambda x: tc.fori_loop(0, 7, lambda i, y: y * i + x, x))(1.0)) == []


@pytest.mark.parametrize("name", ["recurrent_network", "rows_that_share_little", "rows_that_share_a_matrix"])
def test_the_value_and_the_gradient_share_the_forward_loop(name):
    function, args = CASES[name]
    assert len(loops_of(gradients(function, args, tc)(*args))) == 2


def test_counts_that_are_arguments_of_jit():
    def power(x, outer, inner):
        return tc.fori_loop(1, outer, lambda i, y: tc.fori_loop(0, inner, lambda j, y: y * x, y), 1.0)

    slope = tc.jit(tc.grad(power))
    for outer, inner in (3, 2), (4, 2), (3, 1), (1, 5), (-2, 2), (3, 0), (np.int32(3), np.uint8(3)):
        exponent = max(int(outer) - 1, 0) * int(inner)
        assert slope(2.0, outer, inner).item() == exponent * 2.0 ** (exponent - 1)


def test_a_gradient_that_records_nothing_is_traced_once(capsys):
    slope = tc.jit(tc.grad(lambda x, n: print("traced") or tc.fori_loop(0, n, lambda i, y: y * 2, x)))
    assert [slope(1.0, n).item() for n in (0, 3, 5)] == [1, 8, 32]
    assert capsys.readouterr().out == "traced\n"


def test_an_empty_scan_passes_the_cotangent_through():
    loss = lambda h, xs: tc.sum(tc.scan(lambda h, x: (h * h * x, h), h, xs)[0] * 3)  # noqa: E731
    of_state, of_xs = tc.grad(loss, (0, 1))(np.ones(2), np.ones((0, 2)))
    assert of_state.tolist() == [3, 3] and of_xs.shape == (0, 2)


@pytest.mark.parametrize("dtype", [tc.float16, tc.bfloat16, tc.tfloat32])
def test_a_captured_narrow_float_is_summed_in_float32(dtype):
    loss = lambda w: tc.fori_loop(0, 301, lambda i, x: x + w * (i < 300), tc.zeros((), dtype=w.dtype) + 0)  # noqa: E731
    gradient = tc.grad(loss)(tc.asarray(0.5, dtype))
    assert gradient.dtype == (tc.float32 if dtype is tc.tfloat32 else dtype) and gradient.item() == 300


@tc.custom_vjp
def cubed_with_half_the_slope(x, scale):
    return scale * x**3


cubed_with_half_the_slope.defvjp(
    lambda x, scale: (cubed_with_half_the_slope(x, scale), (x, scale)),
    lambda kept, g: (g * 1.5 * kept[1] * kept[0] ** 2, g * kept[0]),
)


def with_own_rules(loops, x, w):
    def inner(j, y):
        return tc.sin(cubed_with_half_the_slope(y, w[j]) + tc.stop_gradient(y) * y)

    return tc.vmap(lambda x: loops.fori_loop(0, 2, lambda i, x: loops.fori_loop(0, 2, inner, x) * w[i], x))(x)


@pytest.mark.parametrize("shared", [2, 70])
def test_rules_of_ones_own_hold_inside_a_body(shared):
    args = [sample(RNG, (3,)), sample(RNG, (shared,))]
    first, unrolled = (gradients(with_own_rules, args, loops) for loops in (tc, UNROLLED))
    assert_same(tc.jit(first)(*args), unrolled(*args))
    second = [tc.grad(lambda *args, f=f: tc.sum(f(*args)[1][0] ** 2), (0, 1)) for f in (first, unrolled)]
    assert_same(second[0](*args), second[1](*args))
    found, expected = (tc.vjp(functools.partial(with_own_rules, loops), *args) for loops in (tc, UNROLLED))
    assert_same((found[0], found[1](args[0])), (expected[0], expected[1](args[0])))


def test_a_loop_that_no_gradient_reaches_can_be_read_inside_one():
    def loss(x):
        return x * tc.fori_loop(0, 3, lambda i, y: tc.stop_gradient(y) * 2, 1.0).item()

    assert tc.grad(loss)(1.0).item() == 8


UNCOUNTED = {
    "while": lambda x: tc.while_loop(lambda y: y < 10, lambda y: y * 2, x),
    "tensor bound": lambda x: tc.fori_loop(0, (x * 4).astype(tc.int32), lambda i, y: y * 2, x),
    "bound from the counter": lambda x: tc.fori_loop(0, 3, lambda i, y: tc.fori_loop(i, 3, lambda j, y: y * 2, y), x),
    "bounds of rows": lambda x: tc.vmap(lambda n: tc.fori_loop(0, n, lambda i, y: y * 2, x))(tc.arange(3)).sum(),
}


@pytest.mark.parametrize("name", UNCOUNTED)
def test_a_gradient_passes_through_an_unknown_count(name):
    function = UNCOUNTED[name]
    value = function(tc.asarray(1.0)).item()
    assert tc.grad(function)(1.0).item() == value  # each only doubles
    for held in (tc.stop_gradient, tc.floor):
        assert tc.grad(lambda x, held=held: x * held(function(x)))(1.0).item() == value
        assert tc.grad(lambda x, held=held: x * function(held(x)))(1.0).item() == value


def test_a_while_loop_may_give_what_does_not_vary_or_have_a_rule():
    doublings = lambda x: tc.while_loop(lambda s: s[0] < 10, lambda s: (s[0] * 2, s[1] + 1), (x, 0.0))[1]  # noqa: E731
    assert tc.grad(lambda x: x * doublings(x))(1.0).item() == 4
    root = tc.custom_vjp(lambda a: tc.while_loop(lambda x: abs(x * x - a) > 1e-12, lambda x: (x + a / x) / 2, a))
    root.defvjp(lambda a: (root(a),) * 2, lambda x, g: (g / (2 * x),))
    assert tc.grad(lambda a: tc.fori_loop(0, 2, lambda i, x: root(x), a))(16.0).item() == pytest.approx(1 / 32)


INDEXED = {
    "slice": lambda x, u: tc.dynamic_slice(x, [tc.asarray(1), -9], [2, 3]),
    "slice of a view": lambda x, u: tc.dynamic_slice(x.T[::-1].reshape(-1), tc.asarray(17), [4]),
    "slices of rows": lambda x, u: tc.vmap(lambda row, at: tc.dynamic_slice(row, at, [2]))(x, tc.asarray([0, 9, 2, 2])),
    "slices of one": lambda x, u: tc.vmap(lambda at: tc.dynamic_slice(x, [at, at], [2, 2]))(tc.asarray([0, 1, 1])),
    "windows": lambda x, u: tc.sliding_window_view(tc.tile(x.ravel(), 2), 20)[tc.asarray([-1, 3, 3])],
    "update": lambda x, u: tc.dynamic_update_slice(x, u[:2, :3], [tc.asarray(7), 1]),
    "scatter": lambda x, u: tc.scatter(x, [2, -1, 2], u),
    "unique": lambda x, u: tc.scatter(x, [2, 0, 1], u[0], unique=True),
    "drop": lambda x, u: tc.scatter(x.ravel(), [[2, 20], [-1, 2]], u[:2, :2], mode="drop"),
    "clip": lambda x, u: tc.take(x, tc.asarray([-3, 1, 9, 9]), axis=1, mode="clip"),
    "wrap": lambda x, u: tc.take(x, tc.asarray([-3, 1, 9, 9]), axis=0, mode="wrap"),
    "along": lambda x, u: x[tc.arange(4), tc.asarray([-1, 4, 0, 0])],
}


@pytest.mark.parametrize("name", INDEXED)
def test_reads_and_writes_at_positions_that_are_data(name):
    check_gradient(lambda x, u: tc.sin(INDEXED[name](x, u)), sample(RNG, (4, 5)), sample(RNG, (3, 5)), order=2)


def test_the_gradient_of_a_slice_makes_no_windows():
    gradient = tc.grad(lambda x: tc.sum(tc.dynamic_slice(x, [tc.asarray(70)], [500])))(np.ones(1000))
    nodes = walk([gradient.node])
    assert max(node.size for node in nodes) == 1000 and all(x.attr.unique for x in nodes if x.kind == "scatter")
    assert np.flatnonzero(gradient.numpy()).tolist() == list(range(70, 570))


@pytest.mark.parametrize("rule", [tc.stop_gradient, lambda x: cubed_with_half_the_slope(x, 1.0)])
def test_a_rule_inside_a_combine_function_is_refused_by_name(rule):
    with pytest.raises(TypeError, match=r"calls (stop_gradient|cubed_with_half_the_slope) inside a gradient.*tc\.scan"):
        tc.grad(lambda x: tc.associative_scan(lambda a, b: rule(a) + b, x).sum())(np.ones(3))
