"""Each rule against finite differences, in both modes and to second order."""

import numpy as np
import pytest
from hard_matrices import IS_LONG, adjoint, normal
from transforms.differences import check_gradient

import tensorc as tc
from tensorc import linalg

pytestmark = pytest.mark.usefixtures("on_reference")


def spectral(values, left, right):
    """It does not depend on the phases of the vectors."""
    return values, left * tc.cos(values)[..., None, :] @ right


def of_eigh(a):
    values, vectors = linalg.eigh(a, "U")
    return spectral(values, vectors, adjoint(vectors))


def of_svd(a):
    u, s, vh = linalg.svd(a)
    k = s.shape[-1]
    return spectral(s, u[:, :k], vh[:k]), u[:, k:] @ adjoint(u[:, k:]), adjoint(vh[k:]) @ vh[k:]


def of_complete_qr(a):
    q, r = linalg.qr(a, "complete")
    return q[:, :2], q[:, 2:] @ adjoint(q[:, 2:]), r


SQUARE, TALL, WIDE = (3, 3), (3, 2), (2, 3)
CASES = {
    "solve": (linalg.solve, (2, 1, 2, 2), (2, 2, 1)),
    "solve_triangular": (lambda a, b: linalg.solve_triangular(a, b, "C", lower=True), SQUARE, (3,)),
    "unit solve_triangular": (lambda a, b: linalg.solve_triangular(a, b, unit_diagonal=True), SQUARE, TALL),
    "inv": (linalg.inv, SQUARE),
    "cholesky": (lambda a: linalg.cholesky(a + 6 * np.eye(3)), SQUARE),
    "det": (linalg.det, (2, 3, 3)),
    "slogdet": (linalg.slogdet, SQUARE),
    "qr": (linalg.qr, TALL),
    "wide qr": (linalg.qr, WIDE),
    "complete qr": (of_complete_qr, TALL),
    "r": (lambda a: linalg.qr(a, "r"), TALL),
    "eigh": (of_eigh, (2, 2)),
    "eigvalsh": (linalg.eigvalsh, (2, 2)),
    "eig": (linalg.eig, (2, 2)),
    "eigvals": (linalg.eigvals, (2, 2)),
    "svd": (of_svd, TALL),
    "wide svd": (of_svd, WIDE),
    "svdvals": (linalg.svdvals, TALL),
    "pinv": (linalg.pinv, WIDE),
    "lstsq": (lambda a, b: linalg.lstsq(a, b)[0], TALL, (3,)),
    "wide lstsq": (lambda a, b: linalg.lstsq(a, b)[0], WIDE, (2, 2)),
    "expm": (lambda a: linalg.expm(2 * a), (2, 2)),
    "norms": (lambda a: [linalg.norm(a), linalg.norm(a, 3, axis=0), linalg.cond(a, 1)], SQUARE),
}


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("dtype", "dD" if IS_LONG else "D")
def test_against_finite_differences(name, dtype):
    function, *shapes = CASES[name]
    args = [normal(shape, dtype, seed) for seed, shape in enumerate(shapes)]
    check_gradient(function, *args, order=2 if IS_LONG or name == "cholesky" else 1, tolerance=2e-5)


def test_a_singular_matrix_has_its_cofactors():
    singular = np.array([[[0.0, 0], [3, 4]], [[1, 2], [2, 4]], [[0, 0], [0, 0]]])
    found = tc.vmap(tc.grad(linalg.det))(singular)
    np.testing.assert_allclose(found, singular[:, ::-1, ::-1] * [[1, -1], [-1, 1]], atol=1e-14)


def test_equal_values_and_zero_norms_have_finite_gradients():
    def loss(a):
        return tc.sum(linalg.eigh(a)[0] ** 2) + linalg.norm(a, "nuc") + tc.trace(linalg.pinv(a)) + linalg.norm(0 * a)

    np.testing.assert_allclose(tc.grad(loss)(2 * tc.eye(2)), (4 + 1 - 0.25) * np.eye(2), atol=1e-14)


@pytest.mark.parametrize("function", [of_eigh, lambda a: of_svd(a)[0]])
def test_the_vectors_of_equal_values_give_nan_and_no_wrong_number(function):
    assert np.isnan(tc.grad(lambda a: function(a)[1][0, 1])(tc.eye(2))).any()


def test_equal_values_do_not_matter_to_another_ones_vector():
    found = tc.grad(lambda a: (v := linalg.eigh(a)[1][:, 2])[0] * v[2])(np.diag([1.0, 1, 3]))
    np.testing.assert_allclose(found, [[0, 0, 0], [0, 0, 0], [0.5, 0, 0]], atol=1e-14)


def test_a_stiff_decay_chain_keeps_its_slow_rate():
    def survival(slow):
        return linalg.expm(tc.asarray([[-1e17, 0], [1e17, 0]]) - slow * tc.asarray([[0, 0], [0, 1]]))[1]

    np.testing.assert_allclose(survival(1.0), [np.exp(-1)] * 2, rtol=1e-12)
    np.testing.assert_allclose(tc.grad(lambda x: survival(x)[1])(1.0), -np.exp(-1), rtol=1e-12)


def test_the_hessian_of_a_log_determinant():
    a = normal((2, 2))
    found, inverse = tc.jit(tc.hessian(lambda a: linalg.slogdet(a).logabsdet))(a), np.linalg.inv(a)
    np.testing.assert_allclose(found, -np.einsum("jk,li->ijkl", inverse, inverse))
