"""A zero cotangent stays zero whatever the slope, and the higher derivatives still see through it."""

import numpy as np
import pytest

import tensorc as tc
from tensorc.ir.ops import CONVERSIONS, OPS
from tensorc.ops.elementwise import apply

MAPS = [name for name, op in OPS.items() if op.partials and name not in ("where", *CONVERSIONS)]
BAD = [0.0, -1.0, 1.0, 1e300, np.inf, -np.inf, np.nan]


def gradient(function):
    return tc.grad(lambda x: tc.sum(tc.real(function(x))))


def affine(earlier, later):
    return earlier[0] * later[0], later[0] * earlier[1] + later[1]


@pytest.mark.parametrize(("name", "kind"), [(name, kind) for name in MAPS for kind in "fc" if kind in OPS[name].kinds])
def test_every_operation_keeps_zeros(name, kind):
    def first(x):
        return apply(name, *[x, x * x, x][: OPS[name].arity])[:1]

    x = np.array([0.5, *BAD], {"f": float, "c": complex}[kind])
    for function in (gradient(first), gradient(lambda x: gradient(first)(x)[:1]), gradient(gradient(first))):
        assert function(x)[1:].tolist() == [0] * len(BAD)


ROWS = {
    "sum": lambda x, w: tc.log(tc.sum(tc.sqrt(x * w), 1)),
    "prod": lambda x, w: tc.prod(x * w, 1),
    "max": lambda x, w: tc.max(tc.log(x) * w, 1),
    "softmax": lambda x, w: tc.nn.log_softmax(tc.nn.layer_norm(x, w))[:, 0],
    "std": lambda x, w: tc.std(x * w, 1),
    "matrix and vector": lambda x, w: tc.tanh(x @ w),
    "vector and matrix": lambda x, w: tc.tanh(w @ x.T),
    "cumprod": lambda x, w: tc.cumprod(x * w, 1)[:, -1],
    "recurrence": lambda x, w: tc.associative_scan(affine, (x * w, tc.log(x)))[1][:, -1],
    "reduce": lambda x, w: tc.reduce(tc.logaddexp, x * w, -np.inf, axis=1),
    "loop": lambda x, w: tc.fori_loop(0, 3, lambda i, h: tc.sqrt(h * x[:, i]) * w[i], x[:, 0]),
}


@pytest.mark.parametrize("name", ROWS)
def test_rows_that_are_not_used_change_no_derivative(name):
    good, w = np.array([[0.5, 2, 1.5], [1, 3, 0.25]]), np.array([0.5, 1.5, 2])
    rows = np.concatenate([good, np.outer(BAD, np.ones(3)), [[1, np.nan, 0]]])

    def derivatives(x):
        first = gradient(lambda w: ROWS[name](tc.asarray(x), w)[:2])
        return [first(w).numpy(), gradient(first)(w).numpy()]

    np.testing.assert_allclose(derivatives(rows), derivatives(good), rtol=1e-12, equal_nan=False)
    assert not gradient(lambda x: ROWS[name](x, tc.asarray(w))[:2])(rows)[2:].any()


def test_the_end_of_a_scan_that_is_not_used(device):
    x = np.ones(5000, np.float32)
    x[3:] = np.resize([np.nan, 0, np.inf], 4997)
    assert gradient(lambda x: tc.cumprod(x)[:3])(x).tolist() == [3, 2, 1] + [0] * 4997


def test_pieces_that_share_a_value(device):
    def pieces(x):
        root = tc.sqrt(x)
        return tc.where(x > 0, root, 0) + tc.where(x > 1, x * root, 0)

    x = np.float32([-1, 0, 4])
    assert gradient(pieces)(x).tolist() == [0, 0, 3.25]
    assert gradient(gradient(pieces))(x).tolist() == [0, 0, 0.34375]


def test_a_cotangent_that_happens_to_be_zero_has_its_derivatives():
    function, found = lambda x: tc.sin(x) ** 2 + tc.expm1(x) ** 2 + tc.log1p(x) ** 2, []
    for _ in range(4):
        found.append((function := tc.grad(function))(0.0).item())
    assert found == [0, 6, 0, 28]
    _, pullback = tc.vjp(lambda x: tc.sqrt(x) * tc.exp(x), tc.asarray([1.0, 0.0]))
    (tangents,) = tc.vjp(pullback, tc.zeros(2))[1]((tc.ones(2),))
    assert tangents.tolist() == pytest.approx([1.5 * np.e, np.inf])


def test_what_is_used_keeps_its_nan():
    np.testing.assert_equal(gradient(lambda x: 2 * tc.sqrt(x))(np.array([-1.0, 0])).numpy(), [np.nan, np.inf])
    assert tc.isnan(tc.grad(lambda x: tc.log(tc.exp(x)))(-1000.0))


@pytest.mark.parametrize("function", [lambda x: 1 / (1 + tc.exp(x)), lambda x: tc.exp(-tc.cosh(x))])
def test_an_overflow_without_effect(function):
    assert tc.grad(function)(1000.0) == tc.grad(tc.grad(function))(1000.0) == 0


def test_a_singular_matrix_that_is_not_used():
    def slope(energies):
        return gradient(lambda a: tc.bk.green_diagonal(a, [1.0], [1.0], energies)[0])(np.zeros(2)).tolist()

    assert slope([0.5, 1.0]) == slope([0.5])


@pytest.mark.parametrize("dtype", [tc.float32, tc.float16])
def test_mapped_products_with_vectors_become_products_of_matrices(dtype):
    w, x = (tc.asarray(np.ones((512, 512), np.float32), dtype) for _ in range(2))
    kernels = tc.compile(tc.vmap(gradient(lambda x: tc.sin(x @ w)))(x), target="cuda:sm_90").kernels
    assert ["matmul" in kernel.name for kernel in kernels] == [True, True]
    assert all((kernel.schedule.instruction == "fma") == (dtype is tc.float32) for kernel in kernels)
