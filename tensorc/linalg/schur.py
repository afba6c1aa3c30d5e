"""The eigenvalues and eigenvectors of one general matrix: balancing, the complex Schur form, and back substitution."""

from __future__ import annotations

import tensorc as tc

from .batches import Tensors
from .condensed import hessenberg
from .elements import abs_squared, diagonal, identity_like, magnitude, positions, power_of_two, scaled
from .qr_iteration import MOST_SWEEPS

_MOST_BALANCING = 64
_MOST_RESIDUAL = 4
"""Roundings for each row."""
_EXCEPTIONAL = 10
"""After so many sweeps one takes another shift, which breaks the cycles of such matrices as permutations."""


def eigenvalues(a: tc.Tensor) -> tc.Tensor:
    """They are NaN if they were not found."""
    size = power_of_two(tc.max(magnitude(a)))
    return scaled(_eigenpairs(scaled(a, 1 / size), _MOST_BALANCING)[0], size)


def eigenpairs(a: tc.Tensor) -> Tensors:
    """The eigenvalues, and the eigenvectors as columns of length 1.

    Balancing mostly helps the values, but can spoil the vectors. If a residual is large, it tries again without.
    """
    size = power_of_two(tc.max(magnitude(a)))
    a, tolerance = scaled(a, 1 / size), _MOST_RESIDUAL * len(a) * float(tc.finfo(a.dtype).eps)

    def attempt(state: Tensors) -> Tensors:
        values, vectors = _eigenpairs(a, sweeps := state[2])
        is_spoilt = tc.max(magnitude(a @ vectors - vectors * values)) > tolerance
        return values, vectors, tc.where(is_spoilt & (sweeps > 0), 0, -1)

    blank = tc.zeros_like(a, dtype=tc.result_type(a.dtype, tc.complex64))
    state = blank[0], blank, tc.asarray(_MOST_BALANCING, device=a.device)
    values, vectors, _ = tc.while_loop(lambda x: x[2] >= 0, attempt, state)
    return scaled(values, size), vectors


def _eigenpairs(a: tc.Tensor, sweeps: tc.Tensor | int) -> Tensors:
    """For a matrix whose largest element is about 1, after so many `sweeps` of balancing at most."""
    balanced, factors = _balanced(a, sweeps)
    t, q = _schur(*(x.astype(tc.result_type(a.dtype, tc.complex64)) for x in hessenberg(balanced)))
    values = diagonal(t) if a.dtype.kind == "c" else _in_conjugate_pairs(diagonal(t), tc.max(magnitude(t)))
    vectors = scaled(q.T @ _triangular_eigenvectors(t), factors[:, None])
    vectors = scaled(vectors, 1 / tc.max(magnitude(vectors), axis=0))
    lengths = tc.sqrt(tc.sum(abs_squared(vectors), axis=0))
    return tc.where(tc.all(tc.isfinite(t)), values, tc.nan), scaled(vectors, 1 / lengths)


def _balanced(a: tc.Tensor, sweeps: tc.Tensor | int) -> Tensors:
    """A similar matrix each of whose rows is about as large as its column, and the powers of two that undo that."""

    def step(k: tc.Tensor, state: Tensors) -> Tensors:
        a, factors, has_changed = state
        column, row = tc.sum(magnitude(a[:, k])), tc.sum(magnitude(a[k]))
        factor = power_of_two(tc.sqrt(2 * row) / tc.sqrt(column))
        gains = (column * factor + row / factor < 0.95 * (column + row)) & (column > 0) & (row > 0)
        factor = tc.where(gains & (abs(tc.log2(factor * factors[k])) < widest), factor, 1)
        a[:, k] = scaled(a[:, k], factor)
        a[k] = scaled(a[k], 1 / factor)
        factors[k] *= factor
        return a, factors, has_changed | (factor != 1)

    def sweep(state: Tensors) -> Tensors:
        a, factors, _, count = state
        return *tc.fori_loop(0, len(a), step, (a, factors, ~yes)), count + 1

    widest, yes = 0.4 * tc.finfo(a.dtype).maxexp, tc.ones((), dtype=tc.bool, device=a.device)
    state = a, tc.ones_like(a[0].real), yes, tc.zeros((), dtype=tc.int64, device=a.device)
    return tuple(tc.while_loop(lambda x: x[2] & (x[3] < sweeps), sweep, state)[:2])


def _is_negligible(before: tc.Tensor, above: tc.Tensor, below: tc.Tensor, after: tc.Tensor) -> tc.Tensor:
    """Whether `below` is, in a 2 x 2 block, by the test of Ahues and Tisseur. So is NaN, which would never converge."""
    info, gap = tc.finfo(below.dtype), magnitude(before - after)
    before, above, below, after = map(magnitude, (before, above, below, after))
    eps, least = float(info.eps), float(info.smallest_normal / info.eps)
    moves_value = below * above > tc.maximum(eps * after * gap, least)
    return ~((below > tc.maximum(eps * (before + after), least)) | moves_value)


def _schur(h: tc.Tensor, q: tc.Tensor) -> Tensors:
    """The triangular T of a Hessenberg matrix, and `q` with its rows rotated along."""

    def has_converged(h: tc.Tensor, last: tc.Tensor) -> tc.Tensor:
        return _is_negligible(h[last - 1, last - 1], h[last - 1, last], h[last, last - 1], h[last, last])

    def deflate(number: tc.Tensor, state: Tensors) -> Tensors:
        last = len(h) - 1 - number
        start = *state, tc.zeros((), dtype=tc.int64, device=h.device)
        t, q, _ = tc.while_loop(
            lambda x: ~has_converged(x[0], last) & (x[2] < MOST_SWEEPS), lambda x: _sweep(last, *x), start
        )
        t[last, last - 1] = tc.where(has_converged(t, last), 0 * t[last, last - 1], tc.nan)
        return t, q

    return tuple(tc.fori_loop(0, len(h) - 1, deflate, (h, q)))


def _shift(h: tc.Tensor, last: tc.Tensor, count: tc.Tensor) -> tc.Tensor:
    """Wilkinson's: the eigenvalue of the last 2 x 2 block that is nearer to its corner."""
    corner, above, below = h[last, last], h[last - 1, last], h[last, last - 1]
    half = (h[last - 1, last - 1] - corner) / 2
    size = magnitude(half) + tc.sqrt(magnitude(above)) * tc.sqrt(magnitude(below))
    half, product = scaled(half, 1 / size), scaled(above, 1 / size) * scaled(below, 1 / size)
    root = tc.sqrt(half * half + product)
    divisor = half + tc.where((half.conj() * root).real < 0, -root, root)
    usual = corner - tc.where(magnitude(divisor) > 0, scaled(product / divisor, size), 0)
    return tc.where(count % _EXCEPTIONAL == _EXCEPTIONAL - 1, corner + (0.75 + 0.4j) * magnitude(below), usual)


def _rotation(f: tc.Tensor, g: tc.Tensor) -> Tensors:
    """The c and s for which conj(c) * g - conj(s) * f is zero. It is exactly the identity if `g` is zero."""
    inverse = 1 / power_of_two(tc.maximum(magnitude(f), magnitude(g)))
    x, y = scaled(f, inverse), scaled(g, inverse)
    factor = 1 / tc.sqrt(abs_squared(x) + abs_squared(y))
    return tc.where(g == 0, 1, scaled(x.conj(), factor)), tc.where(g == 0, 0, scaled(y.conj(), factor))


def _times(a: tc.Tensor, b: tc.Tensor) -> tc.Tensor:
    """Without the care for infinities that `*` takes."""
    return tc.complex(a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real)


def _rotate(rows: tc.Tensor, k: tc.Tensor, part: slice, c: tc.Tensor, s: tc.Tensor) -> None:
    """That part of row k and the next, in place."""
    x, y = rows[k], rows[k + 1]
    first, second = _times(c, x) + _times(s, y), _times(c.conj(), y) - _times(s.conj(), x)
    rows[k, part], rows[k + 1, part] = first[part], second[part]


def _sweep(last: tc.Tensor, h: tc.Tensor, q: tc.Tensor, count: tc.Tensor) -> Tensors:
    """Chase one bulge through the block that ends at `last`. Above it the rotations are identities."""
    at, own, shift = positions(h)[1:], diagonal(h), tc.materialize(_shift(h, last, count))
    splits = _is_negligible(own[:-1], h.diagonal(1), h.diagonal(-1), own[1:])
    first = tc.max(tc.where(splits & (at < last), at, 0))

    def step(k: tc.Tensor, state: Tensors) -> Tensors:
        (h, q), begins, before = state, k == first, tc.maximum(k - 1, 0)
        bulge = tc.where(begins, h[k + 1, k], tc.where(k > first, h[k + 1, before], 0))
        c, s = map(tc.materialize, _rotation(tc.where(begins, h[k, k] - shift, h[k, before]), bulge))
        h[k, before] = tc.where(begins & (k > 0), 0, h[k, before])
        _rotate(h, k, slice(before, None), c, s)
        h[k + 1, before] = tc.where(k > 0, 0, h[k + 1, before])
        _rotate(h.T, k, slice(k + 3), c.conj(), s.conj())
        _rotate(q, k, slice(None), c.conj(), s.conj())
        return h, q

    return *tc.fori_loop(0, last, step, (h, q)), count + 1


def _triangular_eigenvectors(t: tc.Tensor) -> tc.Tensor:
    """All columns at once. A gap that vanishes is widened, and a column that then grows is scaled down."""
    info, values, at = tc.finfo(t.dtype), diagonal(t), positions(t)
    least = tc.maximum(float(info.eps) * magnitude(values), float(info.smallest_normal / info.eps))

    def step(number: tc.Tensor, x: tc.Tensor) -> tc.Tensor:
        k = len(t) - 1 - number
        gaps = values - values[k]
        row = tc.where(at > k, (t[k, k + 1 :] @ x[k + 1 :]) / tc.where(magnitude(gaps) < least, least, gaps), at == k)
        x[k] = row
        return scaled(x, 1 / tc.maximum(magnitude(row), 1))

    return tc.fori_loop(0, len(t), step, identity_like(t))


def _in_conjugate_pairs(values: tc.Tensor, size: tc.Tensor) -> tc.Tensor:
    """Those of a real matrix, made exactly real or conjugate where that moves them by only a rounding error."""
    distances = magnitude(values[:, None] - values.conj())
    tolerance = 8 * len(values) ** 0.5 * float(tc.finfo(values.dtype).eps) * size
    partners = tc.argmin(distances, axis=1)
    is_mutual = tc.take(partners, partners, mode="clip") == positions(values)
    means = (values + tc.take(values, partners, mode="clip").conj()) / 2
    paired = tc.where(is_mutual & (tc.min(distances, axis=1) <= 2 * tolerance), means, values)
    return tc.where(abs(values.imag) <= tolerance, values.real, paired)
