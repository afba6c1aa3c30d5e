"""BK-Core in tensorc and in its peers. Each takes the library's namespace first, and a, b and c of a batch of rows."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Z = 0.1 + 0.1j
_CHECKED_ROWS = 16


def shapes(rows: int, length: int) -> list[tuple[int, ...]]:
    return [(rows, length), (rows, length - 1), (rows, length - 1)]


def in_tensorc(tc: Any, a: Any, b: Any, c: Any) -> Any:
    return tc.bk.green_diagonal(a, b, c, Z)


def in_numpy(np: Any, a: Any, b: Any, c: Any) -> Any:
    d, k = (a - Z).T, (b * c).T
    return (1 / (d - _self_energies(d, k) - _self_energies(d[::-1], k[::-1])[::-1])).T


def in_numba(kernels: Any, a: Any, b: Any, c: Any) -> Any:
    return kernels.green_diagonal(a, b, c, np.complex64(Z))


def in_triton(torch: Any, a: Any, b: Any, c: Any) -> Any:
    from . import triton_kernels

    return triton_kernels.green_diagonal(a, b, c, Z)


def in_jax(jnp: Any, a: Any, b: Any, c: Any) -> Any:
    """One scan of rescaled 2x2 matrices serves both directions. They go entry by entry, which XLA fuses."""
    import jax

    def combine(earlier: Sequence[Any], later: Sequence[Any]) -> list[Any]:
        entries = [later[2 * i] * earlier[j] + later[2 * i + 1] * earlier[2 + j] for i in (0, 1) for j in (0, 1)]
        scale = 1 / functools.reduce(jnp.maximum, [abs(x.real) + abs(x.imag) for x in entries])
        return [jax.lax.complex(x.real * scale, x.imag * scale) for x in entries]

    d, k = a - Z, (b * c).astype(jnp.complex64)
    pivots, couplings = (jnp.stack([x, x[:, ::-1]]) for x in (d, k))
    steps = [jnp.zeros_like(couplings), couplings, -jnp.ones_like(couplings), pivots[..., :-1]]
    _, p, _, q = jax.lax.associative_scan(combine, steps, axis=2)
    left, right = jnp.pad(p / q, [(0, 0), (0, 0), (1, 0)])
    return 1 / (d - left - right[:, ::-1])


def value_and_gradient(tc: Any, a: Any, b: Any, c: Any, for_real: Any, for_imaginary: Any) -> Any:
    """Of a weighted sum of the real and imaginary parts, for a, b and c."""

    def loss(a: Any, b: Any, c: Any) -> Any:
        green = in_tensorc(tc, a, b, c)
        return tc.sum(for_real * green.real + for_imaginary * green.imag)

    value, gradients = tc.value_and_grad(loss, argnums=(0, 1, 2))(a, b, c)
    return value, *gradients


def gradient_pairs(inputs: Sequence[NDArray[Any]], ours: Any, green: Any) -> list[tuple[Any, Any]]:
    """The value beside the forward pass's, and the gradients of rows from first to last beside NumPy's."""
    if isinstance(green, tuple):  # from another revision, which gives the gradients too
        return list(zip(ours, green))
    value, *gradients = ours
    wanted = np.sum(inputs[3] * green.real + inputs[4] * green.imag, dtype=np.float64)
    rows = np.unique(np.linspace(0, len(green) - 1, _CHECKED_ROWS).astype(int))
    expected = _gradients(*(x[rows].T.astype(np.float64) for x in inputs))
    pairs = [(got[rows], want.T.astype(got.dtype)) for got, want in zip(gradients, expected)]
    return [(value, wanted.astype(np.float32)), *pairs]


def _self_energies(d: NDArray[Any], k: NDArray[Any]) -> NDArray[Any]:
    """The continued fraction down the first axis."""
    energies = np.zeros(d.shape, d.dtype)
    for i in range(len(k)):
        energies[i + 1] = k[i] / (d[i] - energies[i])
    return energies


def _gradients(a: Any, b: Any, c: Any, for_real: Any, for_imaginary: Any) -> list[NDArray[Any]]:
    """The chain rule back through both continued fractions, with positions down the first axis."""
    d, k = a - Z, b * c
    left, right = _self_energies(d, k), _self_energies(d[::-1], k[::-1])[::-1]
    for_energy = (for_real - 1j * for_imaginary) / (d - left - right) ** 2
    for_d, for_k = -for_energy, np.zeros(k.shape, d.dtype)
    for energies, way in ((left, 1), (right, -1)):
        inverses, carried = 1 / (d - energies)[::way], 0
        for i in reversed(range(len(k))):
            share = (for_energy[::way][i + 1] + carried) * inverses[i]
            carried = share * k[::way][i] * inverses[i]
            for_k[::way][i] += share
            for_d[::way][i] -= carried
    return [for_d.real, c * for_k.real, b * for_k.real]
