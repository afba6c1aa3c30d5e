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


def blocks(batch, length, side, dtype="float64", seed=0):
    """a, b and c of a block-tridiagonal matrix."""
    drawn = diagonals((*batch, side, side), length, dtype, seed)
    return tuple(np.ascontiguousarray(np.moveaxis(x, -1, -3)) for x in drawn)


def dense_blocks(a, b, c, z):
    """The whole inverse, with the axes (..., N, N, m, m)."""
    (length, side, _), at = a.shape[-3:], np.arange(a.shape[-3])
    d = a.astype(complex) - np.asarray(z)[..., None, None, None] * np.eye(side)
    batch = np.broadcast_shapes(d.shape[:-3], b.shape[:-3], c.shape[:-3])
    matrix = np.zeros((*batch, length, length, side, side), complex)
    matrix[..., at, at, :, :], matrix[..., at[:-1], at[1:], :, :], matrix[..., at[1:], at[:-1], :, :] = d, b, c
    inverse = np.linalg.inv(matrix.swapaxes(-3, -2).reshape(*batch, length * side, length * side))
    return inverse.reshape(*batch, length, side, length, side).swapaxes(-3, -2)


def dense_diagonal_blocks(a, b, c, z):
    return np.einsum("...iijk->...ijk", dense_blocks(a, b, c, z))


def dense_block_solution(a, b, c, z, right):
    return np.einsum("...ijkl,...jl->...ik", dense_blocks(a, b, c, z), right)


def dense_solution(a, b, c, z, right):
    return np.einsum("...ij,...j->...i", dense_inverse(a, b, c, z), right)


def dense_log_corner(a, b, c, z):
    return np.log(dense_inverse(a, b, c, z)[..., 0, -1])


def strip(length, width):
    """A clean square lattice. At z = 0 and an odd width, every slice is singular, and so is every odd stretch."""
    hopping = np.tile(-np.eye(width), (length - 1, 1, 1))
    return np.tile(-np.eye(width, k=1) - np.eye(width, k=-1), (length, 1, 1)), hopping, hopping.copy()
