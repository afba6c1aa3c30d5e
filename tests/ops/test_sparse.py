"""Products of tensors with SciPy's sparse matrices, against the dense ones of NumPy."""

import copy
import functools
import operator
import os

import numpy as np
import pytest

import tensorc as tc

sparse = pytest.importorskip("scipy.sparse")
FORMATS = ["csr", "csc", "coo", "bsr", "dia", "lil", "dok"]
RNG = np.random.default_rng(0)
DENSE = RNG.normal(size=(6, 4)) * (RNG.random((6, 4)) < 0.6) * [[0], [1], [1], [0], [1], [0]]
X = RNG.normal(size=4)


def made(form, kind="array"):
    return getattr(sparse, f"{form}_{kind}")(DENSE, **{"blocksize": (3, 2)} if form == "bsr" else {})


def same(found, wanted):
    assert type(found) is tc.Tensor
    np.testing.assert_allclose(found.numpy(), wanted, rtol=1e-6, atol=1e-12, strict=True)


@pytest.mark.parametrize("kind", ["array", "matrix"])
@pytest.mark.parametrize("form", FORMATS)
def test_every_format_on_either_side(form, kind):
    matrix = made(form, kind)
    for shape in ((4,), (4, 1), (4, 3), (2, 4, 3), (4, 0)):
        x = RNG.normal(size=shape)
        same(matrix @ tc.asarray(x), DENSE @ x)
    for shape in ((6,), (3, 6), (2, 1, 6)):
        x = RNG.normal(size=shape)
        same(tc.asarray(x) @ matrix, x @ DENSE)
    same(tc.jit(lambda a, x: a.dot(x) @ a)(matrix, X), DENSE @ X @ DENSE)


def test_a_matrix_class_multiplies_by_its_star():
    matrix, x = made("csr", "matrix"), tc.asarray(X)
    same(matrix * x * matrix, DENSE @ X @ DENSE)
    np.testing.assert_array_equal((matrix * x[0] + x[1] * matrix).toarray(), DENSE * X[0] + X[1] * DENSE)


@pytest.mark.parametrize(("left", "right"), [("f4", "f4"), ("i4", "f4"), ("i1", "i8"), ("?", "?"), ("c8", "f8")])
def test_dtypes_are_scipys(left, right):
    matrix, x = sparse.csr_array((3 * DENSE).astype(left)), (3 * X).astype(right)
    same(matrix @ tc.asarray(x), matrix @ x)


def test_odd_matrices():
    repeats = sparse.csr_array(([1.0, 2.0, 4.0], [2, 0, 2], [0, 3, 3]), shape=(2, 4))
    for matrix in (repeats, repeats.tocoo(), sparse.csr_array((3, 4)), sparse.csr_array((0, 4)), sparse.eye(9, 4, -7)):
        same(matrix @ tc.asarray(X), matrix.toarray() @ X)
    same(repeats @ tc.asarray([1.0, np.nan, 1.0, np.inf]), np.array([7.0, 0.0]))
    for row in (sparse.coo_array(DENSE[1]), sparse.csr_array(DENSE[1])):
        same(row @ tc.asarray(DENSE.T), DENSE[1] @ DENSE.T)
        same(tc.asarray(DENSE) @ row, DENSE @ DENSE[1])
    with pytest.raises(ValueError, match=r"\(6, 4\) @ \(3,\): the inner sizes 4 and 3 differ"):
        made("coo") @ tc.ones(3)


def changes(matrix):
    """Of values, and then of where they lie."""
    yield
    for factor in (2, 3):
        if matrix.format in ("lil", "dok"):
            matrix[factor, 1] = factor
        else:
            matrix.data *= factor
        yield
    if matrix.format == "csr":
        vars(matrix).update(vars(sparse.csr_array(DENSE[::-1] + np.eye(6, 4))))
        yield


@pytest.mark.parametrize("form", ["csr", "coo", "lil", "dok"])
def test_jit_sees_changes(form, capsys):
    matrix = made(form)

    def product(a, x):
        print("traced")
        return a @ x

    def normal(a, x):
        return a.T @ (a @ x) / (1 + abs(a).sum())

    given, closed = tc.jit(product), tc.jit(lambda x: matrix @ x)
    with_scipy = [tc.jit(lambda x: normal(matrix, x)), functools.partial(tc.jit(normal), matrix)]
    for _ in changes(matrix):
        dense = matrix.toarray()
        same(given(matrix, X), dense @ X)
        same(closed(X), dense @ X)
        for function in with_scipy:
            same(function(X), normal(dense, X))
    assert form != "coo" or capsys.readouterr().out == "traced\n"


def test_a_lazy_product_keeps_the_values_that_it_was_written_with():
    matrix = made("csr")
    product = matrix @ tc.asarray(X)
    matrix.data[:] = 0
    same(product, DENSE @ X)


@pytest.mark.parametrize("form", ["csr", "dia"])
def test_transformations(form):
    matrix = made(form)

    def scaled(scale):
        other = copy.copy(matrix)
        other.data = scale * matrix.data
        return other @ tc.asarray(X)

    same(tc.jacobian(lambda x: matrix @ x)(X), DENSE)
    same(tc.jacobian(scaled)(2.0), DENSE @ X)
    same(tc.grad(tc.jit(lambda x, a: tc.sum(a @ x) + a.diagonal().sum()))(X, matrix), DENSE.sum(0))
    same(tc.vmap(lambda a, x: a @ x, (None, 0))(matrix, DENSE), DENSE @ DENSE.T)
    same(tc.fori_loop(0, 2, lambda i, x: matrix @ x @ matrix, X), X @ DENSE.T @ DENSE @ DENSE.T @ DENSE)


def test_a_product_runs_on_every_device(device):
    matrix, x = made("csr"), tc.asarray(X, device=device)
    product = tc.jit(operator.matmul)(matrix, x)
    assert product.device is x.device
    same(product, DENSE @ X)
    if device != "opencl" or os.environ.get("TENSORC_TEST_SEEDS", "1") != "1":
        same(tc.jit(tc.grad(lambda x: tc.sum((matrix @ x) ** 2)))(x), 2 * DENSE @ X @ DENSE)
