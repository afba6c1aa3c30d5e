"""`jvp`, `jacobian` and `hessian`. `check_gradient` takes forward mode through each kind of node."""

import dataclasses

import numpy as np
import pytest
from differences import leaves, sample, verified

import tensorc as tc
from tensorc.ir.walk import walk

RNG = np.random.default_rng(5)
X, V = sample(RNG, (3,)), sample(RNG, (3,))


def close(found, wanted, tolerance=1e-10):
    np.testing.assert_allclose(found, wanted, rtol=tolerance, atol=tolerance)


def differences(function, x, step=1e-6):
    """The Jacobian, by columns."""
    moves = np.eye(x.size).reshape(-1, *x.shape) * step
    columns = [np.asarray(function(tc.asarray(x + d)) - function(tc.asarray(x - d))) / (2 * step) for d in moves]
    return np.stack(columns, -1).reshape(*columns[0].shape, *x.shape)


def loops_in(*tensors):
    return [x.attr for x in walk([x.node for x in tensors]) if x.kind == "loop"]


@dataclasses.dataclass
class Spring:
    stiffness: float
    ends: np.ndarray
    count: int = 2


def test_jvp_takes_and_gives_pytrees():
    def energy(spring, more):
        value = spring.stiffness * tc.sum(spring.ends**spring.count) * more["scale"]
        return {"value": value, "place": tc.argmax(spring.ends), "fixed": 2.0}, "note"

    primals, tangents = (Spring(3.0, X), {"scale": 2.0}), [Spring(1, V), None]
    result, slope, aux = tc.jvp(energy, primals, tangents, has_aux=True)
    close(result["value"], 6 * X @ X)
    close(slope["value"], 2 * X @ X + 12 * X @ V)
    assert (slope["place"].item(), slope["fixed"].item(), aux) == (0, 0, "note")


@pytest.mark.parametrize("dtype", [tc.float16, tc.bfloat16, tc.float32, tc.tfloat32])
def test_tangents_have_the_dtype_of_their_results(dtype):
    x = tc.asarray([[1.0, 2.0], [0.5, -1.0]], tc.float32)
    y, slope = tc.jvp(lambda x: tc.sum(tc.cumsum((a := x.astype(dtype))[::-1] @ a, 1), 0), (x,), (x,))
    assert slope.dtype is y.dtype and verified(slope)[0].tolist() == (2 * y).tolist()


@pytest.mark.parametrize("rows", [1, 5])
def test_jacobian_has_the_blocks_of_jax(rows):
    jax = pytest.importorskip("jax")

    def model(xp, layer, scale, x):
        y = xp.tanh(x @ layer["w"] + layer["b"]) * scale
        return (y, {"total": xp.sum(y)}), x[0]

    args = {"b": sample(RNG, (2,)), "w": sample(RNG, (2, 2))}, 1.5, sample(RNG, (rows, 2))
    with jax.default_device(jax.devices("cpu")[0]):
        wanted = jax.jit(jax.jacobian(lambda *xs: model(jax.numpy, *xs), (0, 1), has_aux=True))(*args)
    found = tc.jacobian(lambda *xs: model(tc, *xs), (0, 1), has_aux=True)(*args)
    assert jax.tree.structure(jax.tree.map(np.asarray, found)) == jax.tree.structure(wanted)
    for own, theirs in zip(leaves(found), jax.tree.leaves(wanted)):
        assert own.shape == theirs.shape
        close(own, theirs, 1e-5)


def test_hessian_has_a_block_for_each_pair():
    ((xx, xs), (sx, ss)), aux = tc.hessian(lambda x, s: (s**3 * (x @ x), s), (0, 1), has_aux=True)(X, 2.0)
    for found, wanted in ((xx, 16 * np.eye(3)), (xs, 24 * X), (sx, 24 * X), (ss, 12 * X @ X), (aux, 2)):
        close(found, wanted)
    assert tc.hessian(lambda x: x[:2] ** 2)(X)[1].tolist() == np.diag([0, 2, 0]).tolist()
    assert tc.jacobian(tc.sum)(np.zeros((0, 2))).shape == (0, 2) and tc.jacobian(lambda x: x[:0])(X).shape == (0, 3)


def test_complex_numbers():
    z = sample(RNG, (3,), "c")
    close(tc.jacobian(lambda x: tc.exp(1j * x[:1]))(X), [[1j * np.exp(1j * X[0]), 0, 0]])
    close(tc.jacobian(lambda z: abs(z) ** 2)(z), np.diag(2 * z))
    close(tc.jacobian(tc.sin, holomorphic=True)(z), np.diag(np.cos(z)))
    close(tc.hessian(lambda z: tc.sum(z**3), holomorphic=True)(z), np.diag(6 * z))
    close(tc.jvp(lambda z: tc.conj(z) * z.imag, (z,), (1j * V,))[1], -1j * V * z.imag + z.conj() * V)


def test_what_the_result_does_not_use_makes_no_nan():
    far = np.array([-1e4, 0, 200], np.float32)
    assert tc.jvp(lambda x: 1 / (1 + tc.exp(-x)), (far,), (far * 0 + 1,))[1].tolist() == [0, 0.25, 0]
    assert tc.jacobian(tc.sqrt)(np.array([0.0, 4.0])).tolist() == [[np.inf, 0], [0, 0.25]]
    assert tc.jvp(lambda x: tc.where(x > 0, tc.log(x), x), (-1.0,), (1.0,))[1].item() == 1
    assert tc.hessian(lambda x: tc.sum(abs(x) ** 2))(np.zeros(2)).tolist() == [[2, 0], [0, 2]]
    assert tc.hessian(lambda x: tc.sum(1 / (1 + tc.exp(-x))))(far).tolist() == [[0] * 3] * 3


def grown(x, rate=1.001):
    """It takes thousands of steps by default."""
    return tc.while_loop(lambda y: y @ y < 100, lambda y: y * rate + (rate - 1) * tc.sin(x[::-1]), x)


def test_a_while_loop_runs_once_and_keeps_no_record():
    (loop,) = loops_in(*tc.jvp(grown, (X,), (V,)))
    assert loop.most is None and sum(x.size for x in loop.states) == 7


def test_transformations_compose_in_any_order():
    def f(x):
        return tc.sum(tc.cos(grown(x, 1.5)))

    def slope(x):
        return tc.jvp(f, (x,), (V,))[1]

    rows, hessian = np.stack([X, 3 * V]), differences(tc.grad(f), X)
    close(tc.hessian(f)(X), hessian, 1e-5)
    close(tc.grad(slope)(X), hessian @ V, 1e-5)
    close(tc.jvp(tc.jit(tc.grad(f)), (X,), (V,))[1], hessian @ V, 1e-5)
    close(tc.jvp(slope, (X,), (X,))[1], X @ hessian @ V, 1e-5)
    close(tc.jit(tc.vmap(slope))(rows), [tc.grad(f)(x) @ V for x in rows])
    close(tc.jvp(tc.vmap(f), (rows,), (np.stack([V, V]),))[1], [slope(x) for x in rows])
    close(tc.vmap(tc.hessian(tc.checkpoint(f)))(rows)[0], hessian, 1e-5)


def test_nested_derivatives_keep_their_perturbations_apart():
    assert tc.jvp(lambda x: x * tc.jvp(lambda y: x + y, (1.0,), (1.0,))[1], (1.0,), (1.0,))[1].item() == 1
    assert tc.jvp(lambda x: x * tc.stop_gradient(x), (3.0,), (1.0,))[1].item() == 3


@tc.custom_vjp
def resolvent(a, b):
    """The x with x = a @ x + b. Its own code has no derivative."""
    a, b = tc.stop_gradient((a, b))
    return tc.while_loop(lambda x: tc.max(abs(a @ x + b - x)) > 1e-14, lambda x: a @ x + b, b)


def _resolvent_backward(residuals, g):
    a, x = residuals
    y = resolvent(a.T, g)
    return tc.outer(y, x), y


resolvent.defvjp(lambda a, b: ((x := resolvent(a, b)), (a, x)), _resolvent_backward)


def test_a_rule_that_calls_its_function_is_transposed_to_any_order():
    def solved(solve):
        return lambda x: tc.sin(solve(0.02 * tc.outer(x, V), x))

    own, exact = solved(resolvent), solved(lambda a, b: tc.asarray(np.linalg.solve(np.eye(3) - a, b)))
    close(tc.jacobian(own)(X), differences(exact, X), 1e-7)
    second = differences(tc.jacobian(own), X)
    close(tc.hessian(own)(X), second, 1e-6)
    close(tc.hessian(lambda x: own(x)[0])(X), second[0], 1e-6)
    close(tc.grad(lambda x: tc.jvp(own, (x,), (V,))[1][0])(X), second[0] @ V, 1e-6)


def test_a_rule_with_a_loop_is_transposed_within_a_loop():
    cube = tc.custom_vjp(lambda x: tc.stop_gradient(x) ** 3)
    cube.defvjp(lambda x: (cube(x), x), lambda x, g: (tc.fori_loop(0, 2, lambda i, g: g * x, 3 * g),))
    slope = tc.jvp(lambda x: tc.fori_loop(0, 2, lambda i, x: tc.vmap(cube)(x), x), (X,), (V,))[1]
    close(slope, 9 * X**8 * V)


def test_a_rule_that_iterates_on_its_cotangent_serves_only_reverse_mode():
    def backward(_, g):
        return (tc.while_loop(lambda y: tc.max(abs(y / 2 - g)) > 1e-12, lambda y: y / 2 + g, g),)

    double = tc.custom_vjp(lambda x: 2 * x)
    double.defvjp(lambda x: (2 * x, None), backward)
    close(tc.jacobian(double)(X), 2 * np.eye(3))
    with pytest.raises(TypeError, match="forward mode transposes the bwd of <lambda>"):
        tc.jvp(double, (X,), (V,))


def test_a_long_loop_in_a_rule_is_never_cut_short():
    def backward(x, g):
        return tc.while_loop(lambda s: s[1] < 300, lambda s: (s[0] + x * g / 150, s[1] + 1), (0 * g, 0))[:1]

    square = tc.custom_vjp(tc.square)
    square.defvjp(lambda x: (square(x), x), backward)
    close(tc.hessian(square)(3.0), 2)
    with pytest.raises(TypeError, match="within the bwd of a custom_vjp"):
        tc.grad(tc.grad(square))(3.0)


@pytest.mark.parametrize("device", ["cpu", "cuda"], indirect=True)
def test_a_hessian_compiles(device):
    def f(x):
        return tc.sum(tc.fori_loop(0, 2, lambda i, y: y * y, x) * x[::-1])

    wanted = np.diag(12 * X**2 * X[::-1]) + np.diag(4 * X**3)[::-1] + np.diag(4 * X**3)[:, ::-1]
    close(tc.jit(tc.hessian(f))(X), wanted)


def test_errstate_sees_a_tangent():
    with tc.errstate(divide="raise"), pytest.raises(FloatingPointError, match="jvp of sqrt"):
        tc.jvp(tc.sqrt, (0.0,), (1.0,))[1].item()


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: tc.jvp(tc.sin, X, V), TypeError, r"write \(x,\) for x"),
        (lambda: tc.jvp(tc.add, (X, X), (V,)), TypeError, "not nested like the primals"),
        (lambda: tc.jvp(tc.sin, (X,), (V[:2],)), ValueError, r"a tangent has shape \(2,\)"),
        (lambda: tc.jvp(tc.sin, (X,), (1j * V,)), TypeError, "a tangent is complex"),
        (lambda: tc.jvp(tc.sin, (1,), (1,)), TypeError, "argument 0 has dtype int64"),
        (lambda: tc.jacobian(tc.argsort)(X), TypeError, "a result has dtype int64"),
        (lambda: tc.jacobian(tc.conj)(1j * X), TypeError, "pass holomorphic=True"),
        (lambda: tc.jacobian(abs, holomorphic=True)(1j * X), TypeError, "all complex"),
        (lambda: tc.hessian(tc.sum, 1)(X), TypeError, "hessian of sum: argnums is"),
    ],
)
def test_bad_input_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call()
