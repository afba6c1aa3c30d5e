"""Random tridiagonal matrices, and their Green's functions by other methods than the library's."""

import numpy as np

Z = 0.1 + 0.1j


def diagonals(batch, length, dtype="float64", seed=0):
    random = np.random.default_rng(seed)

    def draw(size):
        real, imag = random.normal(size=(2, *batch, size))
        return (real + 1j * imag if np.dtype(dtype).kind == "c" else real).astype(dtype)

    return draw(length), draw(length - 1), draw(length - 1)


def dense_inverse(a, b, c, z):
    at = np.arange(np.shape(a)[-1])
    d = np.asarray(a, complex) - np.asarray(z)[..., None]
    batch = np.broadcast_shapes(d.shape[:-1], np.shape(b)[:-1], np.shape(c)[:-1])
    matrix = np.zeros((*batch, len(at), len(at)), complex)
    matrix[..., at, at], matrix[..., at[:-1], at[1:]], matrix[..., at[1:], at[:-1]] = d, b, c
    return np.linalg.inv(matrix)


def dense(a, b, c, z):
    return np.diagonal(dense_inverse(a, b, c, z), axis1=-2, axis2=-1)


def dense_gradients(a, b, c, z, weights):
    """Of sum(real(weights * G)), for the batch's own a, b, c and z, by PyTorch's convention."""
    inverse = dense_inverse(a, b, c, z)
    whole = -((inverse * weights[..., None, :]) @ inverse).mT.conj()
    for_a, for_b, for_c = (np.diagonal(whole, offset, -2, -1) for offset in (0, 1, -1))
    return for_a, for_b, for_c, -for_a.sum(axis=-1)


def continued_fraction(a, b, c, z):
    """For rows too long to invert, that have no zero pivot."""
    d, k = a.T.astype(complex) - z, b.T.astype(complex) * c.T
    left, right = np.zeros_like(d), np.zeros_like(d)
    for i in range(1, len(d)):
        left[i] = k[i - 1] / (d[i - 1] - left[i - 1])
        right[-i - 1] = k[-i] / (d[-i] - right[-i])
    return (1 / (d - left - right)).T


def relative_error(got, want):
    return np.linalg.norm(np.asarray(got) - want) / np.linalg.norm(want)
