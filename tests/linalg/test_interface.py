"""NumPy's answers, result types, shapes and errors, with and without a trace."""

import inspect

import array_api_strict
import numpy as np
import pytest
import scipy.linalg
from hard_matrices import normal

import tensorc as tc
from tensorc import linalg

pytestmark = pytest.mark.usefixtures("on_reference")
NAMES = {"A": normal((3, 3)), "B": normal((2, 3, 3), "F"), "T": normal((3, 2), "d", 1), "v": normal((3,), "d", 2)}
NAMES |= {"N": np.array([[2, 1], [1, 3]]), "S": NAMES["A"] @ NAMES["A"].T, "np": np, "inf": np.inf}
CALLS = """
solve(A, v); solve(A, B); solve(B, v.astype("f")); inv(N); det(N > 1); slogdet(B); slogdet(0 * A)
cholesky(S, upper=True); det(np.diag([1e300, 1e300, 1e-300, 1e-299])); tensorinv(np.kron(N, N).reshape(2, 2, 4))
tensorsolve(A[None], v, (0, 1)); qr(T); qr(T.T); qr(T, "complete"); qr(T, "r"); qr(B, "raw"); eigvalsh(B, "U")
svdvals(T); svd(A, True, False, True); pinv(T); pinv(T, 0.9); pinv(A, hermitian=True); matrix_rank(T @ T.T)
matrix_rank(v); matrix_rank(T, rtol=0.9); lstsq(T, v); lstsq(T, A); lstsq(T.T, v[:2]); lstsq(T[:, [0, 0]], v); cond(T)
cond(A, -2); cond(A, 1); cond(0 * A, "fro"); norm(B); norm(N, axis=0); norm(v, 0); norm(v, 1); norm(v, -inf); norm(v, 3)
norm(v, -2); norm(A, inf); norm(T, "nuc"); norm(T, -2); norm(B, -1, (2, 0), True)
vector_norm(B, axis=(0, 2), ord=inf, keepdims=True); matrix_norm(B, keepdims=True); matrix_power(N, 11)
matrix_power(A, -3); matrix_power(B, 0); multi_dot([v, T, T.T, A, v]); multi_dot([A, T, N]); cross(A, v); outer(v, T[0])
trace(B, offset=1); trace(N, dtype="f"); diagonal(B, offset=-1); vecdot(B, v)
"""
EMPTY = "solve(x, x); inv(x); det(x); slogdet(x); cholesky(x); eigh(x); eigvalsh(x); matrix_power(x, -2)"
EMPTY_OBLONG = 'qr(x); qr(x, "complete"); qr(x, "r"); qr(x, "raw"); svd(x); svd(x, False); svdvals(x); pinv(x); norm(x)'


def calls(text):
    return [call.strip() for line in text.strip().splitlines() for call in line.split(";")]


def assert_as_numpy(call, **names):
    found, wanted = (eval(call, vars(module) | NAMES | names) for module in (linalg, np.linalg))
    assert getattr(found, "_fields", None) == getattr(wanted, "_fields", None)
    for x, y in zip(found, wanted, strict=True) if isinstance(wanted, tuple) else [(found, wanted)]:
        tolerance = 1e-5 if np.asarray(y).dtype.char in "fF" else 1e-11
        np.testing.assert_allclose(x.numpy(), y, rtol=tolerance, atol=tolerance, strict=True, err_msg=call)


@pytest.mark.parametrize("call", calls(CALLS))
def test_numpys_answer(call):
    assert_as_numpy(call)


@pytest.mark.parametrize("shape", [(0, 0), (2, 0, 0), (0, 3, 3), (3, 0), (0, 2), (0, 2, 3)])
def test_empty_matrices_and_batches(shape):
    for call in calls(EMPTY_OBLONG) + calls(EMPTY) * (shape[-1] == shape[-2]):
        assert_as_numpy(call, x=np.zeros(shape, np.float32))
    if len(shape) == 2:
        assert_as_numpy("lstsq(x, np.ones(len(x)))", x=np.zeros(shape))
    if shape[-1] == shape[-2]:
        x = tc.zeros(shape)
        assert [y.shape for y in (*linalg.eig(x), linalg.expm(x))] == [shape[:-1], shape, shape]


def test_every_name_of_numpys_and_of_the_standards_is_there():
    assert {*np.linalg.__all__, *array_api_strict.linalg.__all__} <= {*tc.ones(1).__array_namespace__().linalg.__all__}
    for name in array_api_strict.linalg.__all__:
        theirs = inspect.signature(getattr(array_api_strict.linalg, name)).parameters.values()
        keywords = {x.name: None for x in theirs if x.kind is not x.POSITIONAL_ONLY}
        inspect.signature(getattr(linalg, name)).bind(*[None] * (len(theirs) - len(keywords)), **keywords)


@pytest.mark.parametrize("options", [{}, {"trans": "C", "lower": True}, {"trans": 1, "unit_diagonal": True}])
def test_solve_triangular(options):
    a, b = normal((3, 3), "D"), normal((3, 70))
    found = linalg.solve_triangular(a, b, **options)
    np.testing.assert_allclose(found, scipy.linalg.solve_triangular(a, b, **options))


@pytest.mark.parametrize(("dtype", "tolerance"), [("d", 1e-13), ("F", 3e-5)])
def test_expm(dtype, tolerance):
    hard = [[[1, 1e8], [0, -1]], [[-49, 24], [-64, 31]], [[0, 50], [-50, 0]], [[0, 0], [0, 0]], [[-1e4, 0], [0, 0]]]
    a = np.concatenate([hard, normal((1, 2, 2), dtype), np.full((1, 2, 2), np.inf)]).astype(dtype)
    found, wanted = linalg.expm(a).numpy(), scipy.linalg.expm(a[:-1].astype("D"))
    assert found.dtype == dtype and np.isnan(found[-1]).all()
    assert (abs(found[:-1] - wanted).max((1, 2)) <= tolerance * abs(wanted).max((1, 2))).all()


def test_the_eigenvalues_of_a_real_matrix_are_real_or_conjugate():
    roots = np.array([1e-4, 1 - 2j, 1 + 2j, 1e4])
    found = np.sort_complex(linalg.eigvals(scipy.linalg.companion(np.poly(roots))).numpy())
    np.testing.assert_allclose(found, roots, rtol=1e-10)
    assert found[0].imag == found[3].imag == 0 and found[1] == found[2].conj()


@pytest.mark.parametrize("transform", [lambda f: f, tc.jit, tc.vmap], ids=["plain", "jit", "vmap"])
@pytest.mark.parametrize(
    ("call", "value", "words"),
    [
        ("inv(x)", 1, "Singular matrix"),
        ("solve(x, x)", 1, "Singular matrix"),
        ("solve_triangular(x, x)", 0, "Singular matrix"),
        ("cholesky(x)", 1, "not positive definite"),
        ("eigh(x)", np.nan, "Eigenvalues did not converge"),
        ("eigvals(x)", np.inf, "Eigenvalues did not converge"),
        ("svdvals(x)", np.nan, "SVD did not converge"),
    ],
)
def test_a_bad_matrix_raises(transform, call, value, words):
    function = transform(eval(f"lambda x: {call}", dict(vars(linalg))))
    with pytest.raises(np.linalg.LinAlgError, match=words):
        function(tc.stack([tc.eye(2), tc.full((2, 2), float(value))]))


def test_a_branch_that_is_not_taken_raises_nothing():
    @tc.jit
    def guarded(a):
        if np.linalg.det(a) == 0:
            return a
        return np.linalg.inv(a)

    assert guarded(tc.ones((2, 2))).tolist() == [[1, 1], [1, 1]]
    assert guarded(2 * tc.eye(2)).tolist() == [[0.5, 0], [0, 0.5]]


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        ("inv(v)", linalg.LinAlgError, "at least two axes"),
        ("det(T)", linalg.LinAlgError, r"must be square.*\(3, 2\)"),
        ("solve(B, T.T)", ValueError, r"needs 3 rows.*b\[\.\.\., None\]"),
        ("lstsq(T, v[:2])", linalg.LinAlgError, "needs 3 rows"),
        ('inv(A.astype("e"))', TypeError, "float16 is unsupported"),
        ('qr(A, "full")', ValueError, "unknown"),
        ('eigh(A, "X")', ValueError, "UPLO"),
        ('norm(v, "fro")', ValueError, "is for matrices"),
        ("norm(A, 3)", ValueError, "unknown for matrices"),
        ("matrix_power(A, 0.5)", TypeError, "must be an integer"),
        ("cross(T, T)", ValueError, "3 elements"),
    ],
)
def test_bad_arguments(call, error, words):
    with pytest.raises(error, match=words):
        eval(call, vars(linalg) | NAMES)


def test_numpys_functions_take_traced_tensors():
    def program(a, b):
        return np.linalg.norm(np.linalg.solve(a, b), ord=1), np.linalg.pinv(a), np.linalg.qr(a, mode="r")

    a, b = normal((2, 3, 3)), NAMES["v"]
    for found, *rows in zip(tc.vmap(program, (0, None))(a, b), *(program(x, b) for x in a)):
        np.testing.assert_allclose(found, rows)


def test_norms_of_slices_with_traced_bounds():
    def program(a, k):
        return np.linalg.norm(a[k:, k]) + np.linalg.norm(a[k, :k], np.inf) + np.linalg.norm(a[:k, k:], "fro")

    a = normal((4, 4), "D")
    np.testing.assert_allclose(
        tc.vmap(program, (None, 0))(tc.asarray(a), np.arange(4)), [program(a, k) for k in range(4)]
    )


def test_the_arguments_stay_as_they_were_and_the_results_are_new():
    a = tc.asarray(NAMES["S"])
    for x in (linalg.cholesky(a), linalg.matrix_power(a, 1), linalg.matrix_power(a, 0), *linalg.qr(a)):
        x[...] = 0
    np.testing.assert_array_equal(a, NAMES["S"])


@pytest.mark.parametrize("target", ["c", "cuda:sm_90"])
def test_a_batch_of_small_matrices_is_one_loop_with_a_lane_or_a_thread_each(target):
    program = tc.compile(linalg.cholesky, tc.zeros((100_000, 16, 16)), target=target)
    assert len(program.kernels) == 2 and "taken     resident_loops: one row each" in program.explain()
