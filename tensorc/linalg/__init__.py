"""Linear algebra: the Array API's extension and NumPy's other names, for real and complex matrices in any batch."""

from numpy.linalg import LinAlgError

from tensorc import matmul, matrix_transpose, tensordot, vecdot

from .determinants import det, slogdet
from .eigen import eig, eigh, eigvals, eigvalsh
from .exponential import expm
from .least_squares import lstsq, matrix_rank, pinv
from .norms import cond, matrix_norm, norm, vector_norm
from .orthogonal import qr, svd, svdvals
from .products import cross, diagonal, matrix_power, multi_dot, outer, trace
from .solving import cholesky, inv, solve, solve_triangular, tensorinv, tensorsolve

__all__ = [  # noqa: RUF022 - grouped by subject
    "solve", "solve_triangular", "inv", "lstsq", "pinv", "tensorsolve", "tensorinv",
    "cholesky", "qr", "svd", "svdvals", "eigh", "eigvalsh", "eig", "eigvals",
    "det", "slogdet", "norm", "vector_norm", "matrix_norm", "cond", "matrix_rank", "trace",
    "matmul", "multi_dot", "matrix_power", "expm", "tensordot", "vecdot", "outer", "cross",
    "diagonal", "matrix_transpose", "LinAlgError",
]  # fmt: skip
