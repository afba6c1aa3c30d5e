"""What users call: nests and scalars, composition in every order, rules of their own, and bad input."""

import functools

import numpy as np
import pytest
from differences import check_gradient, verified

import tensorc as tc

X = np.array([[0.5, -1.0, 2.0], [1.5, 0.25, -0.75]])


def close(found, wanted):
    np.testing.assert_allclose(*verified(found), wanted, rtol=1e-12, atol=1e-14)


def test_nests_scalars_and_aux():
    def loss(parameters, scale, *, offset):
        total = tc.sum(parameters["w"] ** 2) * parameters["b"][0] * scale + offset
        return total, {"double": 2 * total, "note": "kept"}

    parameters = {"w": X.astype(np.float32), "b": [2.0, X], "none": None}
    (value, aux), (gradient, of_scale) = tc.value_and_grad(loss, (0, -1), has_aux=True)(parameters, 3.0, offset=1)
    squares = np.sum(X**2)
    assert (value.item(), aux["double"].item(), aux["note"]) == (6 * squares + 1, 12 * squares + 2, "kept")
    assert (gradient["w"].dtype, gradient["none"], of_scale.item()) == (tc.float32, None, 2 * squares)
    close(gradient["w"], 12 * X)
    close(gradient["b"][1], 0 * X)


def test_a_pullback_can_be_used_again():
    result, pullback = tc.vjp(lambda x, y: {"sum": x + y, "pair": (x * y, tc.argmax(x))}, X, 2 * X)
    close(result["sum"], 3 * X)
    close(pullback({"pair": [X, None], "sum": None})[0], 2 * X * X)
    close(pullback({"sum": X, "pair": None})[1], X)
    close(tc.grad(lambda g: tc.sum(pullback({"sum": g, "pair": (g, 0)})[1]))(X), 1 + X)


def test_transformations_are_lazy_and_leave_arguments_alone():
    def function(x):
        x[0] = 0
        x *= x
        return tc.sum(x)

    x = tc.asarray(X)
    gradient = tc.vmap(tc.grad(function))(x)
    assert gradient.node.kind != "input"
    close(gradient, 2 * X * [0, 1, 1])
    close(x, X)


def test_no_argument_is_mistaken_for_another():
    x = tc.asarray(3.0)
    assert tc.grad(lambda a, b: a * b * b * x)(x, x).item() == 27
    assert tc.grad(lambda a: a * tc.grad(lambda b: a + b)(a))(x).item() == 1
    assert tc.grad(lambda a: tc.grad(lambda b: a * b * b)(a))(x).item() == 12
    row = tc.asarray([1.0, 2.0])
    assert tc.vmap(lambda a: tc.vmap(lambda b: a - b)(row))(row).tolist() == [[0, -1], [1, 0]]


def test_jit_in_any_order():
    def cube(x, scale):
        return tc.sum(scale * x**3)

    for scale in (2.0, 5.0):
        close(tc.jit(tc.vmap(tc.grad(cube), (0, None)))(X, scale), 3 * scale * X**2)
        close(tc.vmap(tc.jit(tc.grad(tc.jit(cube))), (0, None))(X, scale), 3 * scale * X**2)
    of_scale = tc.jit(tc.grad(lambda scale: cube(X, scale * scale)))
    assert [of_scale(scale).item() for scale in (1.0, 2.0)] == [2 * np.sum(X**3), 4 * np.sum(X**3)]


def test_a_hessian_is_a_vmap_of_pullbacks():
    _, pullback = tc.vjp(tc.grad(tc.prod), np.array([2.0, 0.0, 3.0]))
    close(tc.vmap(pullback)(np.eye(3))[0], [[0, 3, 0], [3, 0, 2], [0, 2, 0]])


def test_a_deep_graph_needs_no_recursion():
    chain = lambda x: functools.reduce(lambda y, _: y + x, range(2500), x)  # noqa: E731
    assert tc.vmap(tc.grad(lambda x: chain(x) * x))(np.ones(2)).tolist() == [5002, 5002]


def test_vmap_axes():
    function = lambda p, s: {"y": p["a"] * p["b"] + s, "same": s, "fixed": 1.0}  # noqa: E731
    mapped = tc.vmap(function, in_axes=[{"b": None, "a": -1}, None], out_axes={"y": -1, "same": None, "fixed": 0})
    found = mapped({"a": X, "b": X[:, 0]}, 2.0)
    close(found["y"], X * X[:, :1] + 2)
    assert (found["same"].tolist(), found["fixed"].tolist()) == (2, [1, 1, 1])
    close(tc.vmap(lambda x, *, y: x + y)(X, y=X[:, 0]), X + X[:, :1])
    assert verified(tc.vmap(lambda x: tc.cumsum(x)[tc.argmax(x)])(X[:0]))[0].shape == (0,)


def test_vmap_checks_the_indices_of_each_row():
    with pytest.raises(IndexError):
        tc.vmap(lambda x, i: tc.scatter_add(x, i, 1.0))(X, np.array([[3], [0]])).numpy()


@tc.custom_vjp
def sine(x, factor=1.0):
    """Its value has no derivative but through its rule."""
    return tc.stop_gradient(tc.sin(x) * factor)


sine.defvjp(
    lambda x, factor: (sine(x, factor), (x, factor)),
    lambda saved, g: (g * sine(saved[0] + np.pi / 2, saved[1]), tc.sum(g * sine(saved[0]))),
)


def test_custom_rules_hold_to_any_order():
    close(sine(X), np.sin(X))
    close(tc.grad(tc.grad(tc.grad(sine)))(0.3), -np.cos(0.3))
    check_gradient(lambda x, factor: sine(x * x, factor=factor), X, 1.5, order=2)


def test_custom_rules_under_vmap_and_jit():
    check_gradient(tc.vmap(sine, (1, None)), X, 1.5, order=2)
    check_gradient(tc.vmap(tc.jit(sine), (None, 0)), X, X[0], order=2)
    close(tc.jit(tc.vmap(tc.vmap(tc.grad(sine))))(X), np.cos(X))
    close(tc.grad(lambda x: x * float(tc.sum(tc.vmap(sine)(X))))(1.0), np.sum(np.sin(X)))


def test_custom_rules_with_fixed_arguments_and_several_results():
    @functools.partial(tc.custom_vjp, nondiff_argnums=(0, 2))
    def clipped(function, pair, limit):
        return function(pair["x"]), tc.sum(pair["y"]), tc.argmax(pair["x"])

    def backward(function, limit, _, cotangents):
        return ({"y": None, "x": tc.clip(cotangents[0] + cotangents[1], -limit, limit)},)

    clipped.defvjp(lambda *args: (clipped(*args), None), backward)

    def loss(x, limit):
        return tc.sum(clipped(tc.positive, {"x": x, "y": x}, limit)[0] * X[0])

    close(tc.vmap(tc.grad(loss))(X, np.array([0.75, 1.5])), [[0.5, -0.75, 0.75], [0.5, -1, 1.5]])


def test_a_residual_can_be_a_pullback():
    wrapped = tc.custom_vjp(tc.tanh)
    wrapped.defvjp(lambda x: tc.vjp(tc.tanh, x), lambda pullback, g: pullback(g))
    check_gradient(tc.vmap(wrapped), X, order=2)


def with_rule(bwd, fwd=lambda x: (x, None)):
    def identity(x):
        return x

    function = tc.custom_vjp(identity)
    function.defvjp(fwd, bwd)
    return tc.grad(lambda x: tc.sum(function(x)))(X)


def closing_over(x):
    scaled = tc.custom_vjp(lambda y: x * y)
    scaled.defvjp(lambda y: (x * y, None), lambda _, g: (x * g,))
    return scaled(x)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: tc.grad(tc.sin)(X), TypeError, r"grad of sin: .* real scalar, and it is float64\[2, 3\]"),
        (lambda: tc.grad(tc.sin)(1j), TypeError, "real scalar, and it is complex128"),
        (lambda: tc.grad(tc.argmax)(X), TypeError, "real scalar, and it is int64"),
        (lambda: tc.grad(lambda x: (x, x))(1.0), TypeError, "real scalar.*has_aux"),
        (lambda: tc.grad(lambda x: None)(1.0), TypeError, "real scalar, and it is None"),
        (lambda: tc.grad(tc.sum, has_aux=True)(X), TypeError, "has_aux needs a pair"),
        (lambda: tc.grad(tc.multiply, 1)(1.0, 2), TypeError, "argument 1 has dtype int64"),
        (lambda: tc.grad(tc.sum)("text"), TypeError, "argument 0 must be a tensor.*not str"),
        (lambda: tc.grad(tc.sum, 1)(X), TypeError, "argnums .* 1 positional"),
        (lambda: tc.grad(tc.sum, (0, -1))(X), ValueError, "repeated in argnums"),
        (lambda: tc.grad(X), TypeError, "grad takes a function"),
        (lambda: tc.grad(lambda x: x if x > 0 else -x)(1.0), tc.TraceError, "tc.where"),
        (lambda: tc.vjp(tc.sin, X)[1](X[0]), ValueError, r"cotangent has shape \(3,\).*\(2, 3\)"),
        (lambda: tc.vjp(tc.sin, X)[1]((X, X)), TypeError, "not nested like the result"),
        (lambda: with_rule(lambda _, g: g), TypeError, "identity: bwd must return a tuple"),
        (lambda: with_rule(lambda _, g: (g, g)), TypeError, "identity: bwd must return a tuple"),
        (lambda: with_rule(lambda _, g: (g[0],)), ValueError, r"identity: a cotangent from bwd has shape \(3,\)"),
        (lambda: with_rule(lambda _, g: (g,), fwd=lambda x: x), TypeError, "fwd must return a pair"),
        (lambda: tc.grad(tc.custom_vjp(tc.sin))(1.0), TypeError, "sin .* defvjp"),
        (lambda: tc.grad(closing_over)(1.0), TypeError, "closes over a value that is being differentiated"),
        (lambda: tc.vmap(tc.add)(X, X.T), ValueError, "vmap of add: .* different sizes: 2, 3"),
        (lambda: tc.vmap(tc.add, (0,))(X, X), ValueError, r"in_axes \(0,\) is not nested like"),
        (lambda: tc.vmap(tc.add)(X, 1.0), ValueError, r"in_axes, for shape \(\)"),
        (lambda: tc.vmap(tc.sin, "rows")(X), TypeError, "in_axes holds integers and None"),
        (lambda: tc.vmap(tc.sin, None)(X), ValueError, "no argument is mapped"),
        (lambda: tc.vmap(tc.sin, out_axes=2)(X), ValueError, "out_axes"),
        (lambda: tc.vmap(tc.sin, out_axes=None)(X), ValueError, "differs from row to row"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()
