"""Transforms so short that they are written out, and run in registers. They take axis 1 of a complex tensor."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

import tensorc as tc

from .roots import roots

PRIMES = (2, 3, 5, 7, 11, 13)
_FACTORS = {6: (2, 3), 8: (2, 4), 9: (3, 3), 10: (2, 5), 12: (3, 4), 14: (2, 7), 15: (3, 5), 16: (4, 4)}
RADICES = tuple(sorted((*PRIMES, 4, *_FACTORS)))


def butterfly(x: tc.Tensor) -> tc.Tensor:
    """The transform of a (batch, radix, columns) tensor. A composite radix takes one step of Cooley and Tukey's."""
    batch, radix, columns = x.shape
    if radix not in _FACTORS:
        return tc.stack(_written_out(tc.unstack(x, axis=1)), axis=1)
    first, second = _FACTORS[radix]
    head, *rest = _written_out(tc.unstack(x.reshape(batch, first, second, columns), axis=1))
    twiddled = [y * _constants(np.arange(second) * k, radix, x)[:, None] for k, y in enumerate(rest, 1)]
    halfway = tc.stack([head, *twiddled], axis=2)
    return tc.stack(_written_out(tc.unstack(halfway, axis=1)), axis=1).reshape(x.shape)


def _constants(steps: np.typing.NDArray[np.int64], n: int, like: tc.Tensor) -> tc.Tensor:
    """Roots of unity that kernels have as literals."""
    return tc.stack([tc.full((), w, like.dtype, device=like.device) for w in roots(steps, n, like.dtype).tolist()])


def _written_out(terms: Sequence[tc.Tensor]) -> list[tc.Tensor]:
    if len(terms) == 2:
        return [terms[0] + terms[1], terms[0] - terms[1]]
    if len(terms) % 2:
        return _of_odd_length(terms)
    (a, b), (c, d) = _written_out(terms[::2]), _written_out(terms[1::2])
    d = tc.complex(tc.imag(d), -tc.real(d))
    return [a + c, b + d, a - c, b - d]


def _of_odd_length(terms: Sequence[tc.Tensor]) -> list[tc.Tensor]:
    """Terms j and n - j have conjugate factors, so their sum takes a cosine and their difference a sine."""
    n, first = len(terms), terms[0]
    pairs = [_written_out((terms[j], terms[n - j])) for j in range(1, n // 2 + 1)]
    sums, differences = zip(*pairs)
    rising, falling = [], []
    for k in range(1, n // 2 + 1):
        w = roots(np.arange(1, n // 2 + 1) * k, n, first.dtype)
        even = _weighted_sum([first, *sums], [1, *w.real.tolist()])
        real, imag = _weighted_parts(differences, w.imag.tolist())
        odd = tc.complex(-imag, real)
        rising.append(even + odd)
        falling.append(even - odd)
    return [functools.reduce(tc.add, sums, first), *rising, *reversed(falling)]


def _weighted_sum(terms: Sequence[tc.Tensor], weights: Sequence[float]) -> tc.Tensor:
    return tc.complex(*_weighted_parts(terms, weights))


def _weighted_parts(terms: Sequence[tc.Tensor], weights: Sequence[float]) -> list[tc.Tensor]:
    """The real and the imaginary part of the sum of complex terms times real weights."""
    parts = []
    for part in (tc.real, tc.imag):
        total = part(terms[0]) * weights[0]
        for term, weight in zip(terms[1:], weights[1:]):
            total = tc.fma(part(term), weight, total)
        parts.append(total)
    return parts
