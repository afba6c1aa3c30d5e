"""Each rule of `grad` and `jvp` against finite differences, to second order, and each rule of `vmap` against a loop."""

import numpy as np
import pytest
from differences import check_gradient, check_vmap, sample, verified

import tensorc as tc
from tensorc.ir import graph, index
from tensorc.ir.ops import OPS
from tensorc.ops.elementwise import apply

APART = ("where", "needed", "surrogate", "cast", "narrow", "bitcast")
SMOOTH = [op for op in OPS.values() if op.partials and op.name not in APART]
OPERATIONS = [(op.name, kind) for op in SMOOTH for kind in "fc" if kind in op.kinds and op.name != "materialise"]


def test_every_operation_on_floats_has_a_rule():
    needed = {op.name: op.arity for op in OPS.values() if set(op.kinds) & set("fc") and op.result != "bool"}
    assert {op.name: len(op.partials) for op in OPS.values() if op.partials} == needed


@pytest.mark.parametrize(("name", "kind"), OPERATIONS)
def test_elementwise(name, kind):
    rng = np.random.default_rng(2)
    args = [sample(rng, (6,), kind) for _ in range(OPS[name].arity)]
    if kind == "f" and name in ("asin", "acos", "atanh", "log1p"):
        args[0] = 0.9 * np.tanh(args[0])
    elif kind == "f" and name in ("sqrt", "log", "log2", "log10", "pow", "acosh"):
        args[0] = 1.1 + np.abs(args[0])
    check_gradient(lambda *xs: apply(name, *xs), *args, order=2)


def viewed(shape, at):
    """The view of that shape whose index is `at(*axes)`."""
    return lambda x: tc.Tensor(graph.view(x.node, at(*index.axes(shape)), shape), x.device)


def assigned(key):
    def function(x, value):
        x = x.copy()
        x[key] = value
        return x

    return function


def affine(earlier, later):
    return earlier[0] * later[0], later[0] * earlier[1] + later[1]


def matrices(a, b):
    return a[0] * b[0] + a[1] * b[2], a[0] * b[1] + a[1] * b[3], a[2] * b[0] + a[3] * b[2], a[2] * b[1] + a[3] * b[3]


def online_softmax(a, b):
    top = tc.maximum(a[0], b[0])
    return top, a[1] * tc.exp(a[0] - top) + b[1] * tc.exp(b[0] - top)


def segmented(a, b):
    return a[0] | b[0], tc.where(b[0], b[1], a[1] + b[1]), a[2] + b[2]


def continued_fraction(a, z):
    lift = lambda x: (x - z, -1 + 0 * x * z, 1 + 0 * x * z, 0 * x * z)  # noqa: E731
    return tc.associative_scan(matrices, a, init=1 + 1j, apply=lambda h, x: x - z - 1 / h, lift=lift)


def serial(step, xs, init, reverse=False):
    """A recurrence with no way to pass over a stretch."""
    return tc.associative_scan(lambda a, b: a, xs, reverse=reverse, init=init, apply=step, lift=lambda x: {"x": -x})


ROWS = np.array([2, 0, 2, -1, 2])
CASES = {
    "scalar operand": (lambda x, s: x * s + s, (2, 3), ()),
    "real and complex": (lambda x, z: (x * z).astype(tc.float64) + x.astype(tc.complex128) * tc.abs(z), (3,), "3"),
    "where": (lambda x, y, s: tc.where(x > 0, tc.sin(y), s) * tc.where(s > 0, x, y), (7,), (7,), ()),
    "needed": (lambda x: tc.where(x > 0, apply("needed", x > 0, x**3), 0), (7,)),
    "powers": (lambda x: x**3 + x**2 + x**0 + (x * x) ** 1.5 + 2**x + x**-2, (4,)),
    "logaddexp": (tc.logaddexp, (5,), (5,)),
    "reshape": (lambda x: x.reshape(4, 6).T.reshape(2, 12) ** 2, (2, 3, 4)),
    "slices": (lambda x: x[1, ::-2, None, 1:] ** 2 * x[0, 0, 0], (2, 5, 4)),
    "empty slice": (lambda x: tc.sum(x[:0]) + x**2, (3,)),
    "broadcast": (lambda x, y: tc.sin(x * y), (3, 1, 2), (4, 1)),
    "roll": (lambda x: tc.roll(x, (2, -1), (0, 1)) ** 2, (5, 3)),
    "tile and repeat": (lambda x: tc.tile(tc.repeat(x, 2, 1), (2, 3)) ** 2, (2, 3)),
    "pad": (lambda x: [tc.pad(x, ((1, 2), (0, 1)), mode) ** 2 for mode in ("constant", "reflect")], (3, 3)),
    "pad with a value": (lambda x: tc.pad(x, 2, constant_values=3.0) ** 2, (3,)),
    "assign": (lambda x, v: assigned(np.s_[::-2, 1::3])(x, v) ** 2, (5, 7), (3, 2)),
    "diagonal": (lambda x: tc.einsum("iij->ji", x) ** 2, (3, 3, 2)),
    "windows": (lambda x: viewed((4, 3), lambda i, k: (2 * i + k - 1,))(x) ** 2, (8,)),
    "skewed": (lambda x: viewed((3, 4), lambda i, j: (i + j, i - j + 2))(x) ** 2, (5, 5)),
    "scrambled": (lambda x: viewed((9, 8), lambda i, j: ((7 * i + 3 * j) % 41 - 1,))(x) ** 2, (38,)),
    "concat": (lambda x, y: tc.concat([x, y, x], axis=1) ** 2, (2, 3), (2, 1)),
    "gather rows": (lambda x: x[ROWS] ** 2, (4, 3)),
    "gather elements": (lambda x: x[ROWS, 1:, ROWS] ** 2, "434"),
    "gather by data": (lambda x, y: tc.take_along_axis(x, tc.argmax(y, 1, keepdims=True), 1) ** 2, (3, 4), (3, 4)),
    "assign rows": (lambda x, v: assigned(ROWS)(x, v) ** 2, (4, 3), (5, 3)),
    "add rows": (lambda x, v: tc.scatter_add(x, ROWS, v) ** 2, (4, 3), (5, 3)),
    "segments by data": (lambda v, k: tc.segment_sum(v, (k > 0) + (k > 1) * 1, 3) ** 2, (6, 2), (6,)),
    "sort": (lambda x: tc.sort(x, axis=0) ** 2, (5, 2)),
    "matmul": (lambda a, b: tc.tanh(a @ b), (2, 3, 4), (4, 2)),
    "complex matmul": (lambda a, b, v: a @ b @ v, "23", "34", (4,)),
    "einsum": (lambda a, b: tc.einsum("bij,bkj->kbi", a, b) ** 2, (2, 3, 4), (2, 5, 4)),
    "statistics": (lambda x: (tc.sum(x, (0, 2)) ** 2, tc.var(x, 1), tc.std(x), tc.mean(x * x)), "232"),
    "extremes": (lambda x: (tc.max(x, (0, 2)) ** 2, tc.min(x) ** 2), (2, 3, 4)),
    "prod": (lambda x: (tc.prod(x, (0, 2)), tc.prod(x[:1], 0)), "232"),
    "layers": (lambda x, w: tc.nn.softmax(tc.nn.gelu(tc.nn.layer_norm(x, w))), (2, 5), (5,)),
    "attention": (lambda q, k, v: tc.nn.attention(q, k, v, causal=True), (3, 2), (3, 2), (3, 2)),
    "cumsum": (lambda x: tc.cumsum(x, 0) ** 2, (5, 2)),
    "cumprod": (lambda x: tc.cumulative_prod(x, axis=1, include_initial=True), "25"),
    "running maximum": (lambda x: tc.associative_scan(tc.maximum, x, reverse=True) ** 2, (2, 6)),
    "affine scan": (lambda a, b: tc.associative_scan(affine, (a, b), axis=0), (5, 2), (5, 2)),
    "mixed affine scan": (lambda a, b: tc.associative_scan(affine, (a, b), reverse=True), (2, 4), "24"),
    "scan with a state": (
        lambda a, b, h: tc.associative_scan(affine, (a, b), reverse=True, init=h, apply=lambda h, x: x[0] * h + x[1]),
        *("25", "25", "2"),
    ),
    "scan of one": (lambda a, h: tc.associative_scan(tc.multiply, a, init=h), (2, 1), ()),
    "matrix scan": (lambda *xs: tc.associative_scan(matrices, xs)[1], (4,), (4,), (4,), (4,)),
    "scan with captures": (
        lambda x, c, s: tc.associative_scan(lambda a, b: a + b + (c * s) * a * b * s, x),
        *((2, 4), (2, 1), ()),
    ),
    "scan with flags": (lambda x, k: tc.associative_scan(segmented, (k > 0, x, 1))[1] ** 2, (2, 7), (2, 7)),
    "continued fraction": (continued_fraction, (2, 5), ""),
    "conjugating scan": (lambda x, h: serial(lambda h, x: tc.conj(h) * x + tc.abs(h), x, h, True), "24", "2"),
    "rotating states": (lambda x, h: serial(lambda h, x: (h[1], h[2], h[0] + x * x), x, (h, h, 1.0))[0], (7,), ()),
    "forgetful scan": (lambda x, h: serial(lambda h, x: x * x, x, h), (4,), ()),
    "reduce": (lambda x: tc.reduce(online_softmax, (x, 1.0), (-np.inf, 0.0), axis=(0, 2)), (2, 3, 2)),
    "ordered reduce": (lambda a, b: tc.reduce(affine, (a, b), (1, 0), axis=0)[1], "42", "42"),
    "reduce with captures": (lambda x, c: tc.reduce(lambda a, b: a + b + c * a * b, x, 0.0), (2, 4), (2,)),
    "short reduce": (lambda x, h: [tc.reduce(tc.multiply, x[:, :n], h) for n in (0, 1)], (2, 3), ()),
}
"""A function and its arguments' shapes. A string of digits is the shape of a complex argument."""


def arguments(shapes):
    rng = np.random.default_rng(3)
    return [sample(rng, tuple(map(int, shape)), "c" if isinstance(shape, str) else "f") for shape in shapes]


@pytest.mark.parametrize("name", CASES)
def test_gradient(name):
    function, *shapes = CASES[name]
    check_gradient(function, *arguments(shapes), order=2)


@pytest.mark.parametrize("name", CASES)
def test_vmap(name):
    function, *shapes = CASES[name]
    check_vmap(function, *arguments(shapes))


def gradient_of_sum(function, *args):
    argnums = tuple(range(len(args)))
    found = verified(tc.grad(lambda *xs: tc.sum(function(*xs)), argnums)(*map(np.array, args)))
    return [x.tolist() for x in found]


def test_ties_share_equally():
    assert gradient_of_sum(tc.maximum, [1.0, 2.0, 3.0], [2.0, 2.0, 2.0]) == [[0, 0.5, 1], [1, 0.5, 0]]
    assert gradient_of_sum(tc.min, [1.0, 1.0, 3.0, 1.0, 1.0]) == [[0.25, 0.25, 0, 0.25, 0.25]]


def test_corners_have_finite_gradients():
    assert gradient_of_sum(tc.abs, [0.0, -2.0]) == [[0, -1]]
    assert gradient_of_sum(tc.abs, [0j, 2j]) == [[0, 1j]]
    assert gradient_of_sum(tc.hypot, 0.0, 0.0) == gradient_of_sum(tc.atan2, 0.0, 0.0) == [0, 0]
    assert gradient_of_sum(tc.pow, [0.0, 0.0, 0.0], [0.0, 1.0, 2.0]) == [[0, 1, 0], [0, 0, 0]]
    assert gradient_of_sum(lambda x: x**3 + x**0, 0.0) == [0]


def test_the_side_not_taken_leaks_no_nan():
    assert gradient_of_sum(lambda x: tc.where(x > 0, tc.sqrt(x), 0), [4.0, 0.0, -1.0]) == [[0.25, 0, 0]]
    assert gradient_of_sum(lambda x: tc.where(x == 0, 1, tc.expm1(x) / x), [0.0]) == [[0]]
    assert gradient_of_sum(lambda x, s: tc.where(x > 0, s * tc.log(x), 0), [1.0, -1.0], 2.0) == [[2, 0], 0]


def test_activations_are_smooth_at_zero_and_finite_far_from_it():
    far = np.array([-1e4, -200, 0, 200], np.float32)
    assert gradient_of_sum(lambda x: 1 / (1 + tc.exp(-x)), far) == [[0, 0, 0.25, 0]]
    assert gradient_of_sum(tc.nn.silu, far) == [[0, 0, 0.5, 1]]
    assert gradient_of_sum(lambda x: tc.nn.gelu(x, approximate=True), far) == [[0, 0, 0.5, 1]]
    assert tc.grad(tc.grad(lambda x: tc.logaddexp(x, 0)))(0.0).item() == 0.25


@pytest.mark.parametrize("row", [[2.0, 0.0, 3.0, 4.0], [0.0, 2.0, 0.0, 4.0]])
def test_products_with_zeros(row):
    check_gradient(lambda x: (tc.prod(x), tc.cumprod(x)), row, order=2)


def test_the_last_assignment_gets_the_gradient():
    assert gradient_of_sum(assigned(np.array([1, 1, 0, 1])), [0.0] * 3, [0.0] * 4) == [[0, 0, 1], [0, 0, 1, 1]]


@pytest.mark.parametrize("dtype", [tc.float16, tc.bfloat16])
def test_16_bit_gradients_are_summed_in_float32(dtype):
    one = tc.ones(1, dtype)
    for spread in (lambda x: tc.broadcast_to(x, (4096,)), lambda x: x[np.zeros(4096, int)]):
        gradient = tc.grad(lambda x, spread=spread: tc.sum(spread(x)))(one)
        assert (gradient.dtype, gradient.tolist()) == (dtype, [4096])


def test_complex_gradients_are_pytorchs():
    torch = pytest.importorskip("torch")

    def loss(xp, z, w, x):
        y = xp.exp(z * x) @ xp.conj(w) / (2 + z[0, 0]) + xp.cumprod(z, 1)[:, :2]
        return xp.sum(xp.abs(y) + y.imag * y.real)

    args = arguments(["33", "32", (3,)])
    leaves = [torch.tensor(x, requires_grad=True) for x in args]
    loss(torch, *leaves).backward()
    for found, leaf in zip(verified(tc.grad(lambda *xs: loss(tc, *xs), (0, 1, 2))(*args)), leaves):
        np.testing.assert_allclose(found, leaf.grad.resolve_conj().numpy(), rtol=1e-11)


STEPS = [
    lambda x, y: tc.sin(x) * y,
    lambda x, y: x / (2 + tc.abs(y)),
    lambda x, y: tc.where(x.real > y.real, x, 0.5 * y),
    lambda x, y: tc.flip(x, 0) + tc.roll(y, 1, 1),
    lambda x, y: x.T.reshape(x.shape) - tc.mean(y, 0),
    lambda x, y: tc.concat([x[::2], y[1::2]]),
    lambda x, y: tc.pad(x[1:, :-1], ((0, 1), (1, 0))) + y[np.array([0, 0, 3, 1])],
    lambda x, y: 0.3 * x @ y.T @ x / (1 + tc.abs(tc.sum(y * y))),
    lambda x, y: tc.cumsum(x, 1) * tc.max(y.real, 0),
    lambda x, y: tc.associative_scan(affine, (x / (1 + tc.abs(x)), x + y), axis=0, reverse=True)[1],
    lambda x, y: assigned(np.array([2, 2]))(x + y, y[:2] * x[2:]),
    lambda x, y: tc.nn.softmax(x.real) * tc.conj(y),
]


@pytest.mark.parametrize("seed", range(6))
def test_random_programs(seed):
    rng = np.random.default_rng(seed)
    steps = [(STEPS[rng.integers(len(STEPS))], rng.integers(count)) for count in range(2, 7)]

    def program(*values):
        for step, other in steps:
            values = (*values, step(values[-1], values[other]))
        return values[-1]

    args = [sample(rng, (4, 3), kind) for kind in ("f", "fc"[seed % 2])]
    check_gradient(program, *args, order=2, tolerance=2e-5)
    check_vmap(tc.grad(lambda *xs: tc.sum(tc.abs(program(*xs))), (0, 1)), *args)
